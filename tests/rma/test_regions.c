#include "support/job.h"

#include <stdlib.h>
#include <string.h>

typedef struct counter {
    int count;
    rmc_access_t last;
} counter_t;

static void count(const rmc_access_t *access, void *arg)
{
    counter_t *counter = arg;
    counter->count++;
    counter->last = *access;
}

static void count_success(const rmc_access_t *access, void *arg)
{
    cr_assert_eq(access->status, 0, "%s", rmc_strerror(access->status));
    count(access, arg);
}

static uint8_t *pattern(size_t size, unsigned seed)
{
    uint8_t *bytes = malloc(size + 1);
    cr_assert_not_null(bytes);
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)((i * 2654435761U + seed) >> 11);
    return bytes;
}

/* Rank 0 accesses a region of rank 1's. */
typedef struct pair {
    rmc_node_t *initiator, *target;
    rmc_region_t *region;
    rmc_handle_t handle;
    counter_t doorbells;
} pair_t;

/* Such a node does nothing except while this thread drives it. */
static void start_without_standby(rmc_job_t *job, int slot)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;

    opts.config_json = "{\"standby\": false}";
    rmc_job_start(job, slot, &opts);
}

/* Starts the nodes that are missing. */
static void expose(rmc_job_t *job, pair_t *pair, void *memory, size_t size, unsigned rights)
{
    for (int slot = 0; slot < 2; slot++) {
        if (job->nodes[slot] == NULL)
            rmc_job_start(job, slot, NULL);
    }
    *pair = (pair_t){.initiator = job->nodes[0], .target = job->nodes[1]};
    cr_assert_eq(rmc_region_expose(pair->target, memory, size, rights, count, &pair->doorbells,
                                   &pair->region),
                 0);
    pair->handle = rmc_region_handle(pair->region);
    RMC_JOB_UNTIL(job, rmc_node_members(pair->initiator, NULL, 0) == 2);
}

static int access_once(rmc_job_t *job, pair_t *pair, bool put, uint64_t offset, void *data,
                       size_t size, unsigned flags)
{
    counter_t done = {0};
    cr_assert_eq(
        put ? rmc_put(pair->initiator, &pair->handle, offset, data, size, flags, count, &done, 0)
            : rmc_get(pair->initiator, &pair->handle, offset, data, size, flags, count, &done, 0),
        0);
    RMC_JOB_UNTIL(job, done.count == 1);
    cr_assert_eq(done.last.is_put, put);
    cr_assert_eq(done.last.peer.rank, 1);
    return done.last.status;
}

static uint64_t by_rdma(rmc_node_t *node)
{
    rmc_stats_t stats;
    cr_assert_eq(rmc_node_stats(node, &stats, sizeof stats), 0);
    return stats.accesses_by_rdma;
}

RMC_JOB_TEST(regions, any_size_goes_both_ways_while_the_targets_program_is_away, 2)
{
    static const size_t sizes[] = {1, 0, 7, 4096, 65535, 65536, 65537, 9000001};
    const size_t most = 9000001 + 3;
    uint8_t *memory = calloc(1, most);
    uint8_t *back = malloc(most);
    pair_t pair;

    expose(job, &pair, memory, most, RMC_READ | RMC_WRITE);
    job->driven[1] = false;
    for (unsigned i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        uint8_t *bytes = pattern(sizes[i], i);
        cr_assert_eq(access_once(job, &pair, true, 3, bytes, sizes[i], 0), 0);
        cr_assert_eq(access_once(job, &pair, false, 3, back, sizes[i], 0), 0);
        cr_assert_arr_eq(back, bytes, sizes[i]);
        free(bytes);
    }
    cr_assert_eq(by_rdma(pair.initiator) > 0, strcmp(job->transport.name, "fabric") == 0);
    cr_assert_eq(rmc_region_revoke(pair.region, RMC_JOB_PATIENCE_MS), 0);
    cr_assert_arr_eq(memory + 3, back, most - 3);
    cr_assert_arr_eq(memory, "\0\0\0", 3);
    cr_assert_eq(pair.doorbells.count, 0);
    free(memory);
    free(back);
}

RMC_JOB_TEST(regions, bounds_and_rights_are_checked, 2)
{
    char memory[8] = "secrets";
    char got[16] = "";
    pair_t pair;

    expose(job, &pair, memory, sizeof memory, RMC_READ);
    for (int round = 0; round < 2;
         round++) { /* round 2 has the remote key, on transports with RDMA */
        cr_assert_eq(access_once(job, &pair, true, 0, got, 1, 0), RMC_EACCESS);
        cr_assert_eq(access_once(job, &pair, false, 1, got, 8, 0), RMC_ERANGE);
        cr_assert_eq(access_once(job, &pair, false, UINT64_MAX, got, 2, 0), RMC_ERANGE);
        cr_assert_eq(access_once(job, &pair, false, 8, got, 0, 0), 0);
        cr_assert_eq(access_once(job, &pair, false, 0, got, 8, 0), 0);
    }
    cr_assert_str_eq(got, "secrets");

    rmc_region_t *sink;
    cr_assert_eq(rmc_region_expose(pair.target, memory, 4, RMC_WRITE, NULL, NULL, &sink), 0);
    pair.handle = rmc_region_handle(sink);
    cr_assert_eq(access_once(job, &pair, true, 0, got, 4, RMC_DOORBELL), 0);
    cr_assert_eq(access_once(job, &pair, false, 0, got, 4, 0), RMC_EACCESS);
    /* The target checks bounds itself, whatever size the handle states. */
    pair.handle.bytes[24] = 0xff;
    cr_assert_eq(access_once(job, &pair, true, 0, got + 8, 5, 0), RMC_ERANGE);
    cr_assert_eq(rmc_job_close(job, 1, RMC_JOB_PATIENCE_MS), 0);
    cr_assert_str_eq(memory, "secrets");
}

RMC_JOB_TEST(regions, the_doorbell_rings_after_the_bytes_are_in_place, 2)
{
    const size_t size = 300000;
    uint8_t *memory = calloc(1, size + 16);
    pair_t pair;

    expose(job, &pair, memory, size + 16, RMC_READ | RMC_WRITE);
    for (int i = 1; i <= 3; i++) {
        uint8_t *bytes = pattern(size, (unsigned)i << 20);
        counter_t done = {0};
        cr_assert_eq(rmc_put(pair.initiator, &pair.handle, 16, bytes, size, RMC_DOORBELL,
                             count_success, &done, 0),
                     0);
        while (pair.doorbells.count < i)
            cr_assert_gt(rmc_progress(pair.target, RMC_JOB_PATIENCE_MS), 0);
        cr_assert_eq(pair.doorbells.last.peer.rank, 0);
        cr_assert_eq(pair.doorbells.last.data, memory + 16);
        cr_assert_eq(pair.doorbells.last.size, size);
        cr_assert_arr_eq(memory + 16, bytes, size);
        /* This takes the target's lock. ThreadSanitizer sees no order through shared memory, and
         * would take the next put for a race with the comparison. */
        cr_assert_eq(rmc_node_members(pair.target, NULL, 0), 2);
        RMC_JOB_UNTIL(job, done.count == 1);
        free(bytes);
    }
    cr_assert_eq(access_once(job, &pair, false, 2, (char[4]){0}, 4, RMC_DOORBELL), 0);
    RMC_JOB_UNTIL(job, pair.doorbells.count == 4);
    cr_assert(!pair.doorbells.last.is_put && pair.doorbells.last.offset == 2);
    cr_assert_eq(rmc_region_revoke(pair.region, RMC_JOB_PATIENCE_MS), 0);
    free(memory);
}

RMC_JOB_TEST(regions, an_ordered_access_follows_the_earlier_ones, 2)
{
    const size_t size = 3000000;
    uint8_t *memory = calloc(1, size);
    uint8_t *bytes = pattern(size, 1);
    pair_t pair;

    expose(job, &pair, memory, size, RMC_READ | RMC_WRITE);
    for (uint32_t word = 1; word <= 3; word++) {
        counter_t done = {0};
        uint32_t got = 0;
        cr_assert_eq(
            rmc_put(pair.initiator, &pair.handle, 0, bytes, size, 0, count_success, &done, 0), 0);
        cr_assert_eq(rmc_put(pair.initiator, &pair.handle, size - 4, &word, 4, RMC_ORDERED,
                             count_success, &done, 0),
                     0);
        cr_assert_eq(rmc_get(pair.initiator, &pair.handle, size - 4, &got, 4, RMC_ORDERED,
                             count_success, &done, 0),
                     0);
        RMC_JOB_UNTIL(job, done.count == 3);
        cr_assert_eq(got, word);
    }
    cr_assert_eq(rmc_region_revoke(pair.region, RMC_JOB_PATIENCE_MS), 0);
    free(memory);
    free(bytes);
}

static void set_flag(void *flag)
{
    *(bool *)flag = true;
}

RMC_JOB_TEST(regions, memory_is_untouched_once_revoked, 2)
{
    const size_t size = 1 << 20;
    uint8_t *memory = calloc(1, size);
    uint8_t *bytes = pattern(size, 1);
    counter_t done = {0};
    bool revoked = false;
    pair_t pair;

    expose(job, &pair, memory, size, RMC_WRITE);
    cr_assert_eq(access_once(job, &pair, true, 0, bytes, 1, 0), 0);
    for (int i = 0; i < 16; i++)
        cr_assert_eq(rmc_put(pair.initiator, &pair.handle, 0, bytes, size, 0, count, &done, 0), 0);
    cr_assert_eq(rmc_region_revoke_notify(pair.region, set_flag, &revoked), 0);
    RMC_JOB_UNTIL(job, revoked);
    memset(memory, 0, size);

    RMC_JOB_UNTIL(job, done.count == 16);
    cr_assert_eq(access_once(job, &pair, true, 0, bytes, size, RMC_DOORBELL), RMC_ENOENT);
    cr_assert_arr_eq(memory, memset(bytes, 0, size), size);
    cr_assert_eq(pair.doorbells.count, 0);
    free(memory);
    free(bytes);
}

RMC_JOB_TEST(regions, accesses_under_way_are_capped, 2)
{
    uint64_t memory = 42;
    static uint64_t got[3 * RMC_ACCESSES_MAX];
    counter_t done = {0};
    pair_t pair;
    int started = 0;

    expose(job, &pair, &memory, sizeof memory, RMC_READ);
    while (rmc_get(pair.initiator, &pair.handle, 0, &got[started], 8, 0, count_success, &done, 0) ==
           0)
        cr_assert_leq(++started, RMC_ACCESSES_MAX);
    for (; started < 3 * RMC_ACCESSES_MAX; started++)
        cr_assert_eq(rmc_get(pair.initiator, &pair.handle, 0, &got[started], 8, 0, count_success,
                             &done, RMC_JOB_PATIENCE_MS),
                     0);

    cr_assert_eq(rmc_job_close(job, 0, RMC_JOB_PATIENCE_MS), 0);
    cr_assert_eq(done.count, started);
    for (int i = 0; i < started; i++)
        cr_assert_eq(got[i], 42);
    cr_assert_eq(rmc_region_revoke(pair.region, RMC_JOB_PATIENCE_MS), 0);
}

RMC_JOB_TEST(regions, every_access_ends_when_either_node_closes, 2)
{
    const size_t size = 8 << 20;
    uint8_t *memory = calloc(1, size);
    uint8_t *got = malloc(size);

    for (int closing = 0; closing < 2; closing++) {
        counter_t done = {0};
        pair_t pair;
        /* Otherwise the gets could all end before the close. An RDMA card serves a get without the
         * target's node, so every second get also rings the doorbell, which takes both nodes. */
        start_without_standby(job, !closing);
        expose(job, &pair, memory, size, RMC_READ);
        cr_assert_eq(access_once(job, &pair, false, 0, got, 1, 0), 0);
        for (int i = 0; i < 64; i++)
            cr_assert_eq(rmc_get(pair.initiator, &pair.handle, 0, got, size,
                                 RMC_ORDERED | (i % 2 == 1 ? RMC_DOORBELL : 0), count, &done, 0),
                         0);

        cr_assert_eq(rmc_job_close(job, closing, 0), closing == 0 ? RMC_EPARTIAL : 0);
        RMC_JOB_UNTIL(job, done.count == 64);
        cr_assert_neq(done.last.status, 0);
        RMC_JOB_UNTIL(job, rmc_node_members(job->nodes[!closing], NULL, 0) == 1);
        rmc_job_close(job, !closing, 0);
    }
    free(memory);
    free(got);
}

RMC_JOB_TEST(regions, a_node_can_close_in_the_middle_of_a_get, 2)
{
    const size_t size = 32 << 20;
    uint8_t *memory = memset(malloc(size), 1, size);
    uint8_t *got = calloc(1, size);
    counter_t done = {0};
    pair_t pair;

    start_without_standby(job, 0);
    start_without_standby(job, 1);
    expose(job, &pair, memory, size, RMC_READ);
    cr_assert_eq(access_once(job, &pair, false, 0, got + 1, 1, 0), 0);
    cr_assert_eq(rmc_get(pair.initiator, &pair.handle, 0, got, size, 0, count, &done, 0), 0);
    RMC_JOB_UNTIL(job, got[0] == 1);

    cr_assert_eq(rmc_job_close(job, 0, 0), RMC_EPARTIAL);
    cr_assert(done.count == 1 && done.last.status != 0);
    rmc_job_close(job, 1, 0);
    free(memory);
    free(got);
}

RMC_JOB_TEST(regions, a_handle_travels_in_a_buffer_and_works_at_home, 1)
{
    rmc_node_t *node = rmc_job_start(job, 0, NULL);
    char memory[] = "home";
    char got[sizeof memory];
    rmc_region_t *region;
    rmc_buffer_t buffer;
    rmc_handle_t handle;
    counter_t done = {0};

    cr_assert_eq(rmc_region_expose(node, memory, sizeof memory, 0, NULL, NULL, &region),
                 RMC_EINVAL);
    cr_assert_eq(rmc_region_expose(node, memory, sizeof memory, RMC_READ, NULL, NULL, &region), 0);
    handle = rmc_region_handle(region);
    rmc_buffer_init(&buffer);
    cr_assert_eq(rmc_pack_bytes(&buffer, "short", 5), 0);
    cr_assert_eq(rmc_pack_handle(&buffer, &handle), 0);
    memset(&handle, 0, sizeof handle);
    cr_assert_eq(rmc_unpack_handle(&buffer, &handle), RMC_ETYPE);
    cr_assert_eq(rmc_skip(&buffer), 0);
    cr_assert_eq(rmc_unpack_handle(&buffer, &handle), 0);
    rmc_buffer_fini(&buffer);

    cr_assert_eq(rmc_handle_size(&handle), sizeof memory);
    cr_assert_eq(
        rmc_get(node, &handle, 0, got, sizeof got, 0, count_success, &done, RMC_JOB_PATIENCE_MS),
        0);
    RMC_JOB_UNTIL(job, done.count == 1);
    cr_assert_str_eq(got, "home");
    handle.bytes[0] ^= 1;
    cr_assert_eq(rmc_get(node, &handle, 0, got, 1, 0, count, &done, RMC_JOB_PATIENCE_MS),
                 RMC_EPEER);
    cr_assert_eq(rmc_region_revoke(region, RMC_JOB_PATIENCE_MS), 0);
}
