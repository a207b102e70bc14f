#include "faults/fixture.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ACTORS_MAX = 4096 };
#define PATIENCE_NS (90 * RMC_LAB_SECOND)

static struct {
    rmc_lab_t *lab;
    char config[sizeof((actor_t *)NULL)->config];
    actor_t *actors[ACTORS_MAX];
    size_t count;
} fixture;

rmc_lab_t *fixture_open(int hosts, const char *settings)
{
    fixture.lab = rmc_lab_create(hosts);
    if (hosts == 1)
        fixture_configure("{%s}", settings);
    else
        fixture_configure("{\"hosts\": \"10.77.0.[1-%d]\", \"security\": \"none\"%s%s}", hosts,
                          settings[0] != '\0' ? ", " : "", settings);
    return fixture.lab;
}

void fixture_configure(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fixture.config, sizeof fixture.config, format, arguments);
    va_end(arguments);
}

void fixture_seal(int hosts)
{
    int fd = memfd_create("key", MFD_CLOEXEC);

    RMC_REQUIRE(fchmod(fd, S_IRUSR) == 0 && dprintf(fd, "%064" PRIx64 "\n", rmc_lab_now_ns()) > 0,
                "cannot write a key: %s", strerror(errno));
    fixture_configure("{\"hosts\": \"10.77.0.[1-%d]\", \"key_file\": \"/proc/%d/fd/%d\"}", hosts,
                      getpid(), fd);
}

const char *fixture_config(void)
{
    return fixture.config;
}

void fixture_close(void)
{
    rmc_lab_destroy(fixture.lab);
    fixture.lab = NULL;
    while (fixture.count > 0)
        munmap(fixture.actors[--fixture.count], sizeof(actor_t));
}

actor_t *fixture_start(role_t role)
{
    RMC_REQUIRE(fixture.count < ACTORS_MAX, "too many actors");
    int fd = memfd_create("actor", MFD_CLOEXEC);
    RMC_REQUIRE(fd > 0 && ftruncate(fd, sizeof(actor_t)) == 0, "memfd: %s", strerror(errno));
    actor_t *actor = mmap(NULL, sizeof *actor, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    RMC_REQUIRE(actor != MAP_FAILED, "mmap: %s", strerror(errno));

    actor->role = role;
    actor->quota = role.quota;
    actor->anchor = (uintptr_t)actor_main;
    memcpy(actor->config, fixture.config, sizeof actor->config);

    char program[32];
    snprintf(program, sizeof program, "/proc/%d/exe", getpid());
    rmc_lab_command_t command = {
        .argv = (const char *[]){program, NULL},
        .env = (const char *[]){ACTOR_VARIABLE "=1", NULL},
        .stdin_fd = fd,
    };
    actor->pid = rmc_lab_spawn(fixture.lab, role.host, &command);
    close(fd);
    return fixture.actors[fixture.count++] = actor;
}

static bool is_in_state(const actor_t *actor, int state)
{
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)actor->pid, &info, state | WNOHANG | WNOWAIT) == 0 &&
           info.si_pid != 0;
}

bool actor_has_ended(const actor_t *actor)
{
    return actor->pid == 0 || is_in_state(actor, WEXITED);
}

bool actor_is_stopped(const actor_t *actor)
{
    return is_in_state(actor, WSTOPPED);
}

static void reap(actor_t *actor, int expected)
{
    int status = rmc_lab_wait(fixture.lab, actor->pid);
    actor->pid = 0;
    RMC_REQUIRE(status == expected, "rank %u ended with status %d", actor->role.rank, status);
}

int actor_join(actor_t *actor)
{
    AWAIT(actor_has_ended(actor));
    reap(actor, EXIT_SUCCESS);
    return actor->result;
}

int actor_quit(actor_t *actor)
{
    actor->quit = true;
    return actor_join(actor);
}

void actor_kill(actor_t *actor)
{
    RMC_REQUIRE(actor->pid != 0, "rank %u has ended already", actor->role.rank);
    kill(actor->pid, SIGKILL);
    reap(actor, 128 + SIGKILL);
}

uint32_t actor_count(const actor_t *actor, rmc_event_kind_t kind)
{
    uint32_t count = 0;
    for (size_t rank = 0; rank < RANKS; rank++)
        count += actor->events[kind][rank];
    return count;
}

void actor_await_turn(actor_t *actor)
{
    actor->computing = true;
    AWAIT(actor->away);
    actor->computing = false;
    AWAIT(!actor->away);
}

void actor_stop_sending(actor_t *sender)
{
    sender->quota = 0;
    actor_await_turn(sender);
}

bool actor_has_caught_up(const actor_t *receiver, const actor_t *sender)
{
    const track_t *track = &receiver->from[sender->role.rank];
    return track->id == sender->id && track->next_seq == sender->sent && !track->open;
}

void actor_await_all(const actor_t *receiver, const actor_t *sender)
{
    const track_t *track = &receiver->from[sender->role.rank];

    AWAIT((sender->pid == 0 || sender->sent >= sender->quota) &&
          actor_has_caught_up(receiver, sender));
    RMC_REQUIRE(track->lost == 0 && track->skipped == 0,
                "rank %u lost %" PRIu64 " messages of rank %u, and began after %" PRIu64,
                receiver->role.rank, (uint64_t)track->lost, sender->role.rank,
                (uint64_t)track->skipped);
}

static void describe(const actor_t *actor)
{
    fprintf(stderr, "rank %u%s: sent %" PRIu64 " to %u;", actor->role.rank,
            actor_has_ended(actor) ? " (ended)" : "", (uint64_t)actor->sent,
            (unsigned)actor->receivers);
    for (unsigned rank = 0; rank < RANKS; rank++) {
        if (actor->from[rank].id != 0)
            fprintf(stderr, " %u is at %" PRIu64 ";", rank, (uint64_t)actor->from[rank].next_seq);
    }
    for (rmc_event_kind_t kind = 0; kind <= RMC_EVENT_ERROR; kind++) {
        if (actor_count(actor, kind) != 0)
            fprintf(stderr, " %s %u", rmc_event_name(kind), actor_count(actor, kind));
    }
    fputc('\n', stderr);
}

static void check_promises(void)
{
    for (size_t i = 0; i < fixture.count; i++)
        RMC_REQUIRE(!fixture.actors[i]->broken, "rank %u saw a promise broken",
                    fixture.actors[i]->role.rank);
}

void fixture_await_step(uint64_t since_ns, const char *condition, const char *file, int line)
{
    check_promises();
    if (rmc_lab_now_ns() - since_ns > PATIENCE_NS) {
        for (size_t i = 0; i < fixture.count; i++) {
            if (fixture.actors[i]->pid != 0)
                describe(fixture.actors[i]);
        }
        rmc_lab_fail("%s:%d: waited in vain for %s", file, line, condition);
    }
    rmc_lab_sleep(2 * RMC_LAB_MS);
}

void fixture_sleep(uint64_t span_ns)
{
    for (uint64_t end_ns = rmc_lab_now_ns() + span_ns; rmc_lab_now_ns() < end_ns;) {
        check_promises();
        rmc_lab_sleep(20 * RMC_LAB_MS);
    }
}
