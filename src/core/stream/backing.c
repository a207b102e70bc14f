#include "core/stream/backing.h"

#include "core/stream/timing.h"

#include <assert.h>
#include <stdlib.h>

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

static void retire(rmc_ring_pool_t *pool, const rmc_ring_t *ring, bool must_clear)
{
    struct rmc_retired_ring *oldest = &pool->retired[pool->next_retired++ % RMC_RETIRED_RINGS];

    clear_retired(pool, oldest);
    if (oldest->ring.bytes != NULL)
        pool->memory->destroy(pool->memory, &oldest->ring);
    *oldest = (struct rmc_retired_ring){*ring, must_clear};
    if (must_clear)
        rmc_rearm_in(pool->ctx, &pool->clear_timer, RMC_LATE_READ_NS);
}

void rmc_ring_pool_init(rmc_ring_pool_t *pool, rmc_context_t *ctx, rmc_memory_t *memory)
{
    *pool = (rmc_ring_pool_t){.ctx = ctx, .memory = memory, .clear_timer.fire = on_clear_timer};
}

void rmc_ring_pool_fini(rmc_ring_pool_t *pool)
{
    for (size_t i = 0; i < RMC_RETIRED_RINGS; i++)
        retire(pool, &(rmc_ring_t){0}, false);
}

int rmc_backing_create(rmc_ring_pool_t *pool, uint64_t size, rmc_backing_t **out)
{
    rmc_backing_t *backing = malloc(sizeof *backing);
    if (backing == NULL)
        return RMC_ENOMEM;

    *backing = (rmc_backing_t){.pool = pool, .references = 1};
    int rc = pool->memory->create(pool->memory, size, &backing->ring);
    if (rc != 0) {
        free(backing);
        return rc;
    }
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
        rmc_backing_create(log->pool, log->ring.size, &log->sealed) != 0)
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
    /* A network card would go on using the old pages. */
    rmc_backing_end_reads(backing);
    backing->pool->memory->clear(backing->pool->memory, &backing->ring);
}

static void destroy(rmc_backing_t *backing)
{
    rmc_ring_pool_t *pool = backing->pool;
    bool under_read = backing->late_reader == RMC_LATE_BY_RDMA && backing->adapter != NULL;

    rmc_adapter_revoke(backing->adapter, &backing->exposure);
    if (!under_read && backing->late_reader != RMC_LATE_BY_MAPPING)
        pool->memory->clear(pool->memory, &backing->ring);
    if (backing->adapter != NULL)
        retire(pool, &backing->ring, under_read);
    else
        pool->memory->destroy(pool->memory, &backing->ring);
    free(backing);
}

void rmc_backing_unref(rmc_backing_t *backing)
{
    while (backing != NULL && --backing->references == 0) {
        rmc_backing_t *next = backing->next;
        if (backing->sealed != NULL)
            destroy(backing->sealed);
        destroy(backing);
        backing = next;
    }
}

void rmc_backing_abandon(rmc_backing_t *backing, rmc_late_reader_t how)
{
    for (; backing != NULL; backing = backing->next)
        backing->late_reader = (rmc_late_reader_t)rmc_max(backing->late_reader, how);
}
