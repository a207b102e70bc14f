/* Rank 1 is a process of its own, and gets a signal in the midst of a stream at full speed. */
#include "traffic.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define SETTINGS "{\"dead_after\": \"3s\"}"
#define GROWTH_MAX_KIB (48 * 1024)

/* AddressSanitizer keeps what is freed resident, as when a fabric's endpoint is opened anew. */
#ifdef __SANITIZE_ADDRESS__
size_t __sanitizer_get_current_allocated_bytes(void);
#define MEMORY_KIB(usage) ((long)(__sanitizer_get_current_allocated_bytes() / 1024))
#else
#define MEMORY_KIB(usage) ((usage).ru_maxrss)
#endif

static bool failed;
static bool lost;
static uint64_t received;

static void on_event(const rmc_event_t *event, void *arg)
{
    (void)arg;
    failed |= event->kind == RMC_EVENT_FAILED;
    lost |= event->kind == RMC_EVENT_LOSS && event->last_seq == RMC_SEQ_OPEN;
}

static void on_message(const rmc_message_t *message, void *arg)
{
    (void)arg;
    if (message->seq != received++)
        cr_assert_fail("message %lu is out of turn", message->seq);
}

static rmc_node_t *start_survivor(rmc_job_t *job)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;

    opts.config_json = SETTINGS;
    opts.on_event = on_event;
    return rmc_job_start(job, 0, &opts);
}

/* `rmcast pub` has endless lines to send, and `rmcast sub` throws what it gets away. */
static pid_t start_victim(rmc_job_t *job, const char *command)
{
    char *config = rmc_job_config(job, SETTINGS);
    const char *script = "exec \"$0\" \"$1\" traffic $2 </dev/urandom >/dev/null";
    const char *waits = strcmp(command, "pub") == 0 ? "--wait=1" : "";
    int file = memfd_create("config", MFD_CLOEXEC);
    char variable[64];

    dprintf(file, "%s", config);
    free(config);
    snprintf(variable, sizeof variable, "RMCAST_CONFIG=/proc/%d/fd/%d", getpid(), file);
    return rmc_lab_spawn(
        job->lab, rmc_job_host(job, job->transport.networked ? 1 : 0),
        &(rmc_lab_command_t){
            .argv = (const char *[]){"sh", "-c", script, RMC_CLI, command, waits, NULL},
            .env = (const char *[]){variable, "RMCAST_RANK=1", NULL},
        });
}

typedef struct usage {
    long cpu_ms;
    long memory_kib;
    long wall_ms;
} usage_t;

static usage_t usage_now(void)
{
    struct rusage usage;

    getrusage(RUSAGE_SELF, &usage);
    return (usage_t){(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000 +
                         (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1000,
                     MEMORY_KIB(usage), (long)rmc_job_now_ms()};
}

static bool is_mostly_asleep(usage_t before)
{
    usage_t now = usage_now();
    return now.cpu_ms - before.cpu_ms < (now.wall_ms - before.wall_ms) / 2;
}

/* Sleeps in the library, and goes on offering messages if there is a source, until the victim has
 * failed and for a while after. A stopped peer on this host is known to be alive, and never fails.
 */
static void outlast(rmc_job_t *job, source_t *source, pid_t victim, int signal)
{
    bool stays = signal == SIGSTOP && !job->transport.networked;
    usage_t before = usage_now();

    cr_assert_eq(kill(victim, signal), 0);
    for (long calm_since_ms = before.wall_ms; usage_now().wall_ms < calm_since_ms + 600;) {
        if (source != NULL)
            traffic_offer(source, source->sent + 50);
        cr_assert_geq(rmc_progress(job->nodes[0], 50), 0);
        calm_since_ms = failed || stays ? calm_since_ms : usage_now().wall_ms;
        cr_assert_lt(calm_since_ms, before.wall_ms + RMC_JOB_PATIENCE_MS, "nothing was noticed");
    }

    /* On an emulated processor, closing one connection can take most of that time. */
    while (job->rdma_host != NULL && !is_mostly_asleep(before) &&
           usage_now().wall_ms < before.wall_ms + RMC_JOB_PATIENCE_MS)
        cr_assert_geq(rmc_progress(job->nodes[0], 50), 0);
    cr_assert(is_mostly_asleep(before), "it spins");
    cr_assert_lt(usage_now().memory_kib - before.memory_kib, GROWTH_MAX_KIB);
    cr_assert_eq(kill(victim, SIGKILL), 0);
    cr_assert_eq(rmc_lab_wait(job->lab, victim), 128 + SIGKILL);
    RMC_JOB_UNTIL(job, failed);
}

static void lose_receiver(rmc_job_t *job, int signal)
{
    source_t source;

    if (job->lab == NULL)
        job->lab = rmc_lab_create(1);
    pid_t victim = start_victim(job, "sub");
    traffic_open(job, &source, start_survivor(job), traffic_mixed_size, 1);
    RMC_JOB_UNTIL(job, traffic_offer(&source, 5000));

    outlast(job, &source, victim, signal);
    cr_assert_eq(rmc_channel_drain(source.channel, RMC_JOB_PATIENCE_MS), RMC_EPARTIAL);
}

static void lose_sender(rmc_job_t *job, int signal)
{
    rmc_channel_t *channel;

    if (job->lab == NULL)
        job->lab = rmc_lab_create(1);
    pid_t victim = start_victim(job, "pub");
    cr_assert_eq(rmc_channel_open(start_survivor(job), "traffic", RMC_RECV, NULL, &channel), 0);
    cr_assert_eq(rmc_subscribe(channel, RMC_TAG_WILDCARD, 0, on_message, NULL), 0);
    RMC_JOB_UNTIL(job, received > 50000);

    outlast(job, NULL, victim, signal);
    cr_assert(lost);
}

RMC_JOB_TEST(deaths, a_receiver_is_killed, 2)
{
    lose_receiver(job, SIGKILL);
}

RMC_JOB_TEST(deaths, a_receiver_is_stopped, 2)
{
    lose_receiver(job, SIGSTOP);
}

RMC_JOB_TEST(deaths, a_sender_is_killed, 2)
{
    lose_sender(job, SIGKILL);
}

RMC_JOB_TEST(deaths, a_sender_is_stopped, 2)
{
    lose_sender(job, SIGSTOP);
}
