/* A receiver that runs into a resource limit says so, and lets the sender go on. */
#include "faults/suite.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

FAULTS_SUITE(limits);

enum { LOCAL = 1, REMOTE = 2 };

#define SMALL_MESSAGES .size_min = 64, .size_max = 64

/* Sets the soft limit, and returns the one before. */
static rlim_t limit(const actor_t *actor, int resource, rlim_t value)
{
    struct rlimit old;

    CHECK_EQ(prlimit(actor->pid, resource, NULL, &old), 0);
    CHECK_EQ(prlimit(actor->pid, resource, &(struct rlimit){value, old.rlim_max}, NULL), 0);
    return old.rlim_cur;
}

/* Sanitizers cannot run with their address space limited. */
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

/* Room for the heap to grow, but not for the two mappings of a ring that holds one message. */
#define HEADROOM_BYTES (6UL << 20)
#define LARGE_MESSAGES .size_min = 3 << 20, .size_max = 3 << 20

static rlim_t address_space(const actor_t *actor)
{
    char path[32], text[32];

    snprintf(path, sizeof path, "/proc/%d/statm", (int)actor->pid);
    FILE *file = fopen(path, "r");
    CHECK(file != NULL && fgets(text, sizeof text, file) != NULL);
    fclose(file);
    return strtoul(text, NULL, 10) * (rlim_t)sysconf(_SC_PAGESIZE);
}

static void lack_address_space(int host)
{
    fixture_open(2, "\"channel_defaults\": {\"log_size\": \"64 MiB\"}");
    actor_t *starved = RECEIVER(host, 1);
    actor_t *other = RECEIVER(LOCAL, 2);
    actor_t *sender = SENDER(LOCAL, 0, .receivers = 2, .rate = 5, LARGE_MESSAGES);
    AWAIT(starved->ready_ns != 0 && other->ready_ns != 0 && sender->receivers == 2);
    rlim_t before = limit(starved, RLIMIT_AS, address_space(starved) + HEADROOM_BYTES);
    sender->quota = ENDLESS;

    AWAIT(actor_count(starved, RMC_EVENT_ERROR) > 0 && starved->from[0].open);
    AWAIT(sender->events[RMC_EVENT_UNDELIVERED][1] > 0 && sender->receivers == 1);
    limit(starved, RLIMIT_AS, before);
    AWAIT(starved->from[0].delivered > 0);
    actor_stop_sending(sender);
    AWAIT(actor_has_caught_up(starved, sender));
    actor_await_all(other, sender);
}

Test(limits, a_receiver_that_cannot_map_a_log_says_so_and_resumes)
{
    lack_address_space(LOCAL);
}

Test(limits, a_receiver_that_cannot_make_a_ring_says_so_and_resumes)
{
    lack_address_space(REMOTE);
}

#endif

Test(limits, a_receiver_without_descriptors_says_so_and_meets_its_neighbour_later)
{
    fixture_open(1, "");
    actor_t *starved = RECEIVER(LOCAL, 1);
    actor_t *other = RECEIVER(LOCAL, 2);
    AWAIT(starved->events[RMC_EVENT_JOINED][2] > 0 && other->ready_ns != 0);
    rlim_t before = limit(starved, RLIMIT_NOFILE, 16);
    actor_t *sender =
        SENDER(LOCAL, 0, .receivers = 1, .quota = ENDLESS, .rate = 500, SMALL_MESSAGES);

    AWAIT(starved->network_status == RMC_ESYSTEM);
    await_flow(other, sender);
    limit(starved, RLIMIT_NOFILE, before);
    await_flow(starved, sender);
    actor_stop_sending(sender);
    actor_await_all(other, sender);
}
