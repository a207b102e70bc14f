#include "core/stream/backing.h"

#include "core/stream/timing.h"

#include <assert.h>
#include <stdlib.h>

/* The budget, unless the config sets one. A log that is larger than a quarter of this counts on
 * four times its own size, so that a large `log_size` needs no second setting. */
#define DEFAULT_BUDGET_BYTES (256 * RMC_MIB)
#define DEFAULT_BUDGET_LOGS 4U

/* A log that outgrows this takes its whole size at once, so that no later step copies more. */
#define STEPPED_SIZE_MAX (4 * RMC_MIB)

static void clear_retired(rmc_ring_pool_t *pool, struct rmc_retired_ring *retired)
{
    if (retired->must_clear)
        pool->memory->clear(pool->memory, &retired->ring);
    retired->must_clear = false;
}

static void on_clear_timer(rmc_timer_t *timer)
{
    rmc_ring_pool_t *pool = RMC_OWNER(timer, rmc_ring_pool_t, clear_timer);

    for (size_t i = 0; i < RMC_RETIRED_RINGS; i++)
        clear_retired(pool, &pool->retired[i]);
}

static void retire(rmc_ring_pool_t *pool, struct rmc_retired_ring retired)
{
    struct rmc_retired_ring *oldest = &pool->retired[pool->next_retired++ % RMC_RETIRED_RINGS];

    clear_retired(pool, oldest);
    if (oldest->ring.bytes != NULL)
        pool->memory->destroy(pool->memory, &oldest->ring, oldest->abandoned);
    *oldest = retired;
    if (retired.must_clear)
        rmc_rearm_in(pool->ctx, &pool->clear_timer, RMC_LATE_READ_NS);
}

void rmc_ring_pool_init(rmc_ring_pool_t *pool, rmc_context_t *ctx, rmc_memory_t *memory,
                        uint64_t budget_bytes)
{
    *pool = (rmc_ring_pool_t){.ctx = ctx,
                              .memory = memory,
                              .budget_bytes = budget_bytes,
                              .clear_timer.fire = on_clear_timer};
}

void rmc_ring_pool_fini(rmc_ring_pool_t *pool)
{
    for (size_t i = 0; i < RMC_RETIRED_RINGS; i++)
        retire(pool, (struct rmc_retired_ring){0});
}

uint64_t rmc_ring_size_for(uint64_t bytes, uint64_t log_size)
{
    uint64_t size = RMC_RING_SIZE_MIN;

    while (size < 2 * bytes && size <= STEPPED_SIZE_MAX)
        size *= 2;
    return size <= STEPPED_SIZE_MAX ? rmc_min(size, log_size) : log_size;
}

uint64_t rmc_ring_pool_allowance(const rmc_ring_pool_t *pool, uint64_t log_size)
{
    uint64_t budget = pool->budget_bytes != 0
                          ? pool->budget_bytes
                          : rmc_max(DEFAULT_BUDGET_BYTES, DEFAULT_BUDGET_LOGS * log_size);
    uint64_t share = rmc_excess(budget, rmc_context_stats(pool->ctx)->ring_bytes) / 2;
    uint64_t size = log_size;

    while (size > 0 && rmc_ring_footprint(size) > share)
        size /= 2;
    return size;
}

int rmc_backing_create(rmc_ring_pool_t *pool, uint64_t size, bool shared, rmc_backing_t **out)
{
    bool on_heap = !shared && rmc_ring_is_small(size);
    rmc_backing_t *backing = malloc(sizeof *backing + (on_heap ? rmc_ring_footprint(size) : 0));
    if (backing == NULL)
        return RMC_ENOMEM;

    *backing = (rmc_backing_t){.pool = pool, .on_heap = on_heap, .references = 1};
    if (on_heap)
        backing->ring = (rmc_ring_t){.bytes = (uint8_t *)(backing + 1), .size = size};
    int rc = on_heap ? 0 : pool->memory->create(pool->memory, size, &backing->ring);
    if (rc != 0) {
        free(backing);
        return rc;
    }
    rmc_context_stats(pool->ctx)->ring_bytes += rmc_ring_footprint(size);
    *out = backing;
    return 0;
}

rmc_backing_t *rmc_backing_ref(rmc_backing_t *backing)
{
    assert(backing->references > 0);
    backing->references++;
    return backing;
}

int rmc_backing_expose(rmc_backing_t *backing, rmc_adapter_t *adapter, unsigned rights)
{
    assert(!rmc_ring_is_small(backing->ring.size));
    if (backing->exposure != NULL)
        return 0;
    backing->adapter = adapter;
    return rmc_adapter_expose(adapter, backing->ring.bytes, backing->ring.size, rights,
                              &backing->exposure, &backing->remote);
}

const rmc_backing_t *rmc_backing_for_reads(rmc_backing_t *log, rmc_adapter_t *adapter)
{
    bool sealed = rmc_adapter_is_sealed(adapter);

    if (sealed && log->sealed == NULL &&
        rmc_backing_create(log->pool, log->ring.size, false, &log->sealed) != 0)
        return NULL;

    rmc_backing_t *source = sealed ? log->sealed : log;
    return rmc_backing_expose(source, adapter, RMC_PEERS_READ) == 0 ? source : NULL;
}

void rmc_backing_end_reads(rmc_backing_t *backing)
{
    rmc_backing_t *sealed = backing->sealed;

    rmc_adapter_revoke(backing->adapter, &backing->exposure);
    if (sealed != NULL) {
        rmc_adapter_revoke(sealed->adapter, &sealed->exposure);
        backing->pool->memory->clear(backing->pool->memory, &sealed->ring);
    }
}

void rmc_backing_clear(rmc_backing_t *backing)
{
    assert(!backing->on_heap);
    /* A network card would go on using the old pages. */
    rmc_backing_end_reads(backing);
    backing->pool->memory->clear(backing->pool->memory, &backing->ring);
}

static void give_back(rmc_backing_t *backing)
{
    rmc_ring_pool_t *pool = backing->pool;
    bool under_read = backing->late_reader == RMC_LATE_BY_RDMA && backing->adapter != NULL;
    bool abandoned = backing->late_reader == RMC_LATE_BY_MAPPING;

    rmc_adapter_revoke(backing->adapter, &backing->exposure);
    if (!under_read && !abandoned)
        pool->memory->clear(pool->memory, &backing->ring);
    if (backing->adapter != NULL)
        retire(pool, (struct rmc_retired_ring){backing->ring, under_read, abandoned});
    else
        pool->memory->destroy(pool->memory, &backing->ring, abandoned);
}

static void destroy(rmc_backing_t *backing)
{
    rmc_context_stats(backing->pool->ctx)->ring_bytes -= rmc_ring_footprint(backing->ring.size);
    if (!backing->on_heap)
        give_back(backing);
    free(backing);
}

void rmc_backing_unref(rmc_backing_t *backing)
{
    if (backing == NULL || --backing->references > 0)
        return;
    if (backing->sealed != NULL)
        destroy(backing->sealed);
    destroy(backing);
}

void rmc_backing_span_extend(rmc_backing_span_t *span, rmc_backing_t *backing)
{
    assert(span->first == NULL || span->last->next == backing);
    span->last = rmc_backing_ref(backing);
    if (span->first == NULL)
        span->first = backing;
}

void rmc_backing_span_release(rmc_backing_span_t *span, const rmc_backing_t *kept)
{
    for (rmc_backing_t *old; (old = span->first) != kept;) {
        span->first = rmc_backing_span_next(span, old);
        rmc_backing_unref(old);
    }
}

void rmc_backing_span_abandon(const rmc_backing_span_t *span, rmc_late_reader_t how)
{
    for (rmc_backing_t *at = span->first; at != NULL; at = rmc_backing_span_next(span, at))
        at->late_reader = (rmc_late_reader_t)rmc_max(at->late_reader, how);
}
