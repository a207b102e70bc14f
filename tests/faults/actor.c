#include "faults/actor.h"

#include "faults/audit.h"
#include "support/lab_clock.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { BURST = 64, NAP_MS = 2, CLOSE_TIMEOUT_MS = 30000 };
#define REPORT_NS (50 * RMC_LAB_MS)

typedef struct process {
    actor_t *actor;
    rmc_node_t *node;
    rmc_channel_t *channel;
    draft_t draft;
    bool may_send;
    uint64_t due_ns; /* of the next message */
    uint64_t reported_ns;
} process_t;

void actor_fail(actor_t *actor, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "rank %u: ", actor->role.rank);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    actor->broken = true;
    _exit(EXIT_FAILURE);
}

static void call_hook(const process_t *process, hook_fn *hook)
{
    uintptr_t shift = (uintptr_t)actor_main - process->actor->anchor;
    if (hook != NULL) /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        ((hook_fn *)((uintptr_t)hook + shift))(process->actor, process->node);
}

static int nap_ms(const actor_t *actor)
{
    return actor->role.nap_ms != 0 ? actor->role.nap_ms : NAP_MS;
}

static bool is_message_due(process_t *process, uint64_t now_ns)
{
    const actor_t *actor = process->actor;

    /* Time that was spent blocked is not made up for. */
    if (process->due_ns + 100 * RMC_LAB_MS < now_ns)
        process->due_ns = now_ns;
    return process->may_send && actor->sent < actor->quota && process->due_ns <= now_ns;
}

/* Returns whether more could go at once. */
static bool send_burst(process_t *process)
{
    actor_t *actor = process->actor;

    if (!process->may_send && (actor->role.direction & RMC_XMIT))
        process->may_send = rmc_channel_wait(process->channel, actor->role.receivers, 0) == 0;
    for (int i = 0; i < BURST; i++) {
        if (!is_message_due(process, rmc_lab_now_ns()))
            return false;
        draft_write(&process->draft, actor);
        int rc =
            rmc_send(process->channel, RMC_TAG_FIRST, process->draft.words, process->draft.size, 0);
        actor->refused += rc == RMC_EAGAIN;
        if (rc == RMC_EAGAIN || rc == RMC_ERANK)
            return false;
        if (rc != 0)
            actor_fail(actor, "rmc_send: %s", rmc_strerror(rc));
        actor->sent++;
        if (actor->role.rate != 0)
            process->due_ns += RMC_LAB_SECOND / actor->role.rate;
    }
    return true;
}

static void report(const process_t *process)
{
    actor_t *actor = process->actor;
    struct mallinfo2 heap = mallinfo2();
    rmc_stats_t stats = {0};

    rmc_node_stats(process->node, &stats, sizeof stats);
    actor->datagrams = stats.datagrams_sent;
    actor->repairs = stats.repairs_sent;
    actor->naks = stats.naks_sent;
    actor->duplicates = stats.duplicates;
    actor->heap_bytes = heap.uordblks + heap.hblkhd;
}

static int play(process_t *process)
{
    actor_t *actor = process->actor;
    int rc = 0;

    while (rc >= 0 && !actor->quit) {
        call_hook(process, actor->role.each_turn);
        bool more = send_burst(process);
        if (actor->role.leaves && actor->sent == actor->quota)
            break;
        /* This comes straight after a burst, whose tail is then left to the standby thread. */
        while (actor->computing) {
            actor->away = true;
            rmc_lab_sleep(NAP_MS * RMC_LAB_MS);
        }
        actor->away = false;
        rc = rmc_progress(process->node, more ? 0 : nap_ms(actor));
        if (rmc_lab_now_ns() - process->reported_ns > REPORT_NS) {
            process->reported_ns = rmc_lab_now_ns();
            report(process);
        }
    }
    if (rc >= 0 && actor->role.drains)
        rc = rmc_channel_drain(process->channel, CLOSE_TIMEOUT_MS);
    report(process);
    return rc < 0 ? rc : 0;
}

static int take_stage(process_t *process)
{
    actor_t *actor = process->actor;
    rmc_error_t error;
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;

    opts.rank = actor->role.rank;
    opts.config_json = actor->config;
    opts.thread = actor->role.thread;
    opts.on_event = audit_event;
    if (actor->role.traced) {
        opts.on_log = audit_trace;
        opts.log_level = RMC_LOG_DEBUG;
    }
    opts.arg = actor;
    opts.error = &error;
    int rc = rmc_node_create(&opts, &process->node);
    if (rc != 0 && rc != RMC_ERANK)
        actor_fail(actor, "%s", error.text);
    if (rc != 0)
        return rc;

    rmc_name_t name = rmc_node_name(process->node);
    actor->id = audit_id(&name);
    rc = rmc_channel_open(process->node, ACTOR_CHANNEL, actor->role.direction, NULL,
                          &process->channel);
    if (rc != 0 || !(actor->role.direction & RMC_RECV))
        return rc;
    return rmc_subscribe(process->channel, RMC_TAG_FIRST, 0, audit_message, actor);
}

int actor_main(void)
{
    actor_t *actor = mmap(NULL, sizeof *actor, PROT_READ | PROT_WRITE, MAP_SHARED, STDIN_FILENO, 0);
    if (actor == MAP_FAILED)
        return EXIT_FAILURE;

    process_t process = {.actor = actor};
    call_hook(&process, actor->role.before);
    int rc = take_stage(&process);
    if (rc == 0)
        rc = play(&process);

    int timeout_ms = actor->role.close_timeout_ms;
    uint64_t start_ns = rmc_lab_now_ns();
    int result = rmc_node_close(process.node, timeout_ms != 0 ? timeout_ms : CLOSE_TIMEOUT_MS);
    actor->close_ns = rmc_lab_now_ns() - start_ns;
    actor->result = rc != 0 ? rc : result;
    free(process.draft.words);
    return EXIT_SUCCESS;
}

__attribute__((constructor)) static void become_actor(void)
{
    if (getenv(ACTOR_VARIABLE) != NULL)
        exit(actor_main());
}
