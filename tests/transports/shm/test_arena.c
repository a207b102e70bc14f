/* Under `ulimit -f`, a file of shared memory has room for only a few logs. */
#include "transports/traffic.h"

#include "core/stream/backing.h"
#include "transports/shm/arena.h"

#include <glob.h>
#include <sys/resource.h>

TestSuite(arena, .timeout = 120);

#define RING_SIZE (64 * RMC_KIB)

static rmc_arena_t arena;

static void limit_file_size(rlim_t size)
{
    cr_assert_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){size, size}), 0);
}

static void open_arena(unsigned rings)
{
    limit_file_size(rings * RING_SIZE);
    cr_assert_eq(rmc_arena_init(&arena), 0);
}

static bool is_filled_with(const rmc_ring_t *ring, uint8_t value)
{
    return ring->bytes[0] == value && memcmp(ring->bytes, ring->bytes + 1, ring->size - 1) == 0;
}

/* No ring is exposed here, so none is retired, and the pool needs no timer. */
static rmc_context_t context;
static rmc_ring_pool_t pool = {.ctx = &context, .memory = &arena.memory};

static rmc_backing_t *create_filled(uint64_t size, uint8_t value)
{
    rmc_backing_t *backing;

    cr_assert_eq(rmc_backing_create(&pool, size, true, &backing), 0);
    cr_assert(is_filled_with(&backing->ring, 0));
    memset(backing->ring.bytes, value, size);
    return backing;
}

static int count_descriptors(void)
{
    glob_t found;

    cr_assert_eq(glob("/proc/self/fd/*", 0, NULL, &found), 0);
    int count = (int)found.gl_pathc;
    globfree(&found);
    return count;
}

Test(arena, rings_that_stay_keep_their_bytes_while_others_come_and_go)
{
    rmc_backing_t *kept[5];
    rmc_backing_t *refused;

    open_arena(2);
    cr_assert_eq(rmc_backing_create(&pool, 4 * RING_SIZE, true, &refused), RMC_ENOMEM);
    for (size_t i = 0; i < RMC_COUNT(kept); i++) {
        kept[i] = create_filled(RING_SIZE, (uint8_t)(i + 1));
        for (int j = 0; j < 5; j++)
            rmc_backing_unref(create_filled(RING_SIZE << j % 2, 99));
    }
    for (size_t i = 0; i < RMC_COUNT(kept); i++) {
        cr_assert(is_filled_with(&kept[i]->ring, (uint8_t)(i + 1)));
        rmc_backing_clear(kept[i]);
        cr_assert(is_filled_with(&kept[i]->ring, 0));
        rmc_backing_unref(kept[i]);
    }
    rmc_arena_fini(&arena);
}

Test(arena, a_peer_that_maps_an_abandoned_ring_never_sees_a_new_one)
{
    open_arena(3);
    rmc_backing_t *old = create_filled(RING_SIZE, 1);
    rmc_ring_t peers_view = {.size = RING_SIZE};
    cr_assert_eq(rmc_ring_map(arena.fd, old->ring.handle, false, &peers_view), 0);

    rmc_backing_span_abandon(&(rmc_backing_span_t){old, old}, RMC_LATE_BY_MAPPING);
    rmc_backing_unref(old);
    for (int i = 0; i < 10; i++) {
        rmc_backing_t *fresh = create_filled(RING_SIZE << i % 2, 2);
        cr_assert(is_filled_with(&peers_view, 1));
        rmc_backing_unref(fresh);
    }
    rmc_ring_unmap(&peers_view);
    rmc_arena_fini(&arena);
}

Test(arena, small_rings_share_a_mapping_and_only_an_abandoned_one_is_not_used_again)
{
    enum { SMALL = 2048, COUNT = RMC_SLAB_SIZE / 2 / SMALL };
    rmc_backing_t *rings[COUNT];

    cr_assert_eq(rmc_arena_init(&arena), 0);
    for (size_t i = 0; i < COUNT; i++)
        rings[i] = create_filled(SMALL, (uint8_t)(i + 1));
    cr_assert_eq(arena.slabs.count, 1);

    rmc_ring_t abandoned = rings[0]->ring;
    uint64_t freed = rings[1]->ring.handle;
    rmc_backing_span_abandon(&(rmc_backing_span_t){rings[0], rings[0]}, RMC_LATE_BY_MAPPING);
    for (size_t i = 0; i < 2; i++)
        rmc_backing_unref(rings[i]);
    for (size_t i = 0; i < 2; i++)
        rings[i] = create_filled(SMALL, (uint8_t)(i + 1 + COUNT));
    cr_assert(rings[0]->ring.handle == freed && arena.slabs.count == 2);
    cr_assert(is_filled_with(&abandoned, 1) && is_filled_with(&rings[2]->ring, 3));

    for (size_t i = 0; i < COUNT; i++)
        rmc_backing_unref(rings[i]);
    cr_assert(arena.slabs.count == 0 && rmc_context_stats(&context)->ring_bytes == 0);
    rmc_arena_fini(&arena);
}

/* A ring that cannot be made or mapped resets the link. */
static unsigned failures;

static void count_failure(const rmc_event_t *event, void *arg)
{
    (void)arg;
    failures += event->kind == RMC_EVENT_FAILED;
}

static rmc_node_t *start_node(rmc_job_t *job, int slot)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;

    opts.on_event = count_failure;
    return rmc_job_start(job, slot, &opts);
}

static size_t short_size(uint64_t seq)
{
    return 100 + seq % 100;
}

RMC_JOB_TEST_OVER(RMC_JOB_BASIC_TRANSPORTS, arena, streams_open_and_close_without_end, 2)
{
    enum { STREAMS = 300, MESSAGES = 20 };
    sink_t sink;
    source_t source;

    /* Not a whole number of logs, nor of pages. */
    limit_file_size(33 * RMC_MIB + 512);
    traffic_listen(&sink, start_node(job, 1), short_size);
    rmc_node_t *sender = start_node(job, 0);
    int descriptors = 0;
    for (int i = 0; i < STREAMS; i++) {
        sink.next[0] = 0;
        traffic_open(job, &source, sender, short_size, 1);
        traffic_complete(job, &source, MESSAGES);
        cr_assert_eq(sink.next[0], MESSAGES);
        cr_assert_eq(rmc_channel_close(source.channel, RMC_JOB_PATIENCE_MS), 0);
        if (i == 0)
            descriptors = count_descriptors();
    }
    /* Old segments stay open only until the receiver has let go of their streams. */
    cr_assert_lt(count_descriptors(), descriptors + STREAMS / 10);
    cr_assert_eq(failures, 0);
}

static void count_message(const rmc_message_t *message, void *count)
{
    cr_assert_str_eq(message->data, rmc_channel_name(message->channel));
    ++*(unsigned *)count;
}

RMC_JOB_TEST_OVER(RMC_JOB_BASIC_TRANSPORTS, arena,
                  late_receiver_reads_more_logs_than_one_file_holds, 3)
{
    enum { STREAMS = 26 };
    rmc_channel_t *out[STREAMS];
    unsigned count = 0;

    limit_file_size(32 * RMC_MIB);
    job->size = 0;
    rmc_node_t *sender = start_node(job, 0);
    for (int slot = 1; slot < job->slots; slot++) {
        rmc_node_t *receiver = start_node(job, slot);
        count = 0;
        for (int i = 0; i < STREAMS; i++) {
            const char name[] = {(char)('a' + i), '\0'};
            rmc_channel_t *in;

            cr_assert(slot > 1 || rmc_channel_open(sender, name, RMC_XMIT, NULL, &out[i]) == 0);
            cr_assert_eq(rmc_channel_open(receiver, name, RMC_RECV, NULL, &in), 0);
            cr_assert_eq(rmc_subscribe(in, RMC_TAG_FIRST, 0, count_message, &count), 0);
            RMC_JOB_UNTIL(job, rmc_channel_wait(out[i], (uint32_t)slot, 0) == 0);
            cr_assert_eq(rmc_send(out[i], RMC_TAG_FIRST, name, sizeof name, 0), 0);
        }
        RMC_JOB_UNTIL(job, count == (unsigned)slot * STREAMS);
    }
    cr_assert_eq(failures, 0);
}
