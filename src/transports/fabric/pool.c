#include "transports/fabric/pool.h"

#include "transports/fabric/credit.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/mman.h>

#define SLAB_BYTES (RMC_SLAB_OPS * (size_t)RMC_MESSAGE_MAX)

struct rmc_slab {
    rmc_list_t in_pool;
    rmc_pool_t *pool;
    uint8_t *buffers;
    rmc_exposure_t *registration;
    unsigned in_use;
    bool used_since_trim;
    rmc_op_t ops[RMC_SLAB_OPS];
};

void rmc_pool_init(rmc_pool_t *pool, rmc_device_t *device, rmc_pool_kind_t kind)
{
    *pool = (rmc_pool_t){.device = device, .kind = kind};
    rmc_list_init(&pool->idle);
    rmc_list_init(&pool->slabs);
}

static void destroy_slab(rmc_slab_t *slab)
{
    assert(slab->in_use == 0);
    for (size_t i = 0; i < RMC_SLAB_OPS; i++)
        rmc_list_remove(&slab->ops[i].in_queue);
    rmc_list_remove(&slab->in_pool);
    slab->pool->slab_count--;
    rmc_memory_deregister(slab->registration);
    if (slab->buffers != NULL)
        munmap(slab->buffers, SLAB_BYTES);
    free(slab);
}

void rmc_pool_fini(rmc_pool_t *pool)
{
    RMC_LIST_EACH (rmc_slab_t, slab, &pool->slabs, in_pool)
        destroy_slab(slab);
}

/* Pages of their own, since a provider may keep registered pages from a forked child. */
static int add_buffers(const rmc_pool_t *pool, rmc_slab_t *slab)
{
    void *buffers =
        mmap(NULL, SLAB_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffers == MAP_FAILED)
        return -FI_ENOMEM;

    slab->buffers = buffers;
    if (pool->kind == RMC_POOL_MESSAGES)
        return 0;
    uint64_t access = pool->kind == RMC_POOL_RECEIVES ? FI_RECV : FI_SEND | FI_READ | FI_WRITE;
    return rmc_memory_register(pool->device, buffers, SLAB_BYTES, access, &slab->registration);
}

static int grow(rmc_pool_t *pool)
{
    rmc_slab_t *slab = calloc(1, sizeof *slab);
    if (slab == NULL)
        return -FI_ENOMEM;

    slab->pool = pool;
    rmc_list_append(&pool->slabs, &slab->in_pool);
    pool->slab_count++;
    int rc = pool->kind != RMC_POOL_TRANSFERS ? add_buffers(pool, slab) : 0;
    if (rc != 0) {
        destroy_slab(slab);
        return rc;
    }
    for (size_t i = 0; i < RMC_SLAB_OPS; i++) {
        rmc_op_t *op = &slab->ops[i];
        op->slab = slab;
        op->bytes = slab->buffers != NULL ? slab->buffers + i * RMC_MESSAGE_MAX : NULL;
        op->descriptor = slab->registration != NULL ? slab->registration->descriptor : NULL;
        rmc_list_append(&pool->idle, &op->in_queue);
    }
    return 0;
}

rmc_op_t *rmc_pool_take(rmc_pool_t *pool, rmc_op_kind_t kind)
{
    if (rmc_list_empty(&pool->idle) && (pool->error = grow(pool)) != 0)
        return NULL;

    rmc_op_t *op = RMC_LIST_POP(&pool->idle, rmc_op_t, in_queue);
    assert(op != NULL);
    *op = (rmc_op_t){
        .slab = op->slab, .kind = kind, .bytes = op->bytes, .descriptor = op->descriptor};
    op->slab->in_use++;
    op->slab->used_since_trim = true;
    return op;
}

void rmc_pool_give(rmc_op_t *op)
{
    if (op == NULL)
        return;
    rmc_slab_t *slab = op->slab;

    assert(op->state == RMC_OP_UNPOSTED && op->bounce == NULL && slab->in_use > 0);
    rmc_list_remove(&op->in_queue);
    /* At the front, since its buffer is the likeliest to be in the cache. */
    rmc_list_insert_before(slab->pool->idle.next, &op->in_queue);
    if (--slab->in_use == 0 && slab->pool->kind == RMC_POOL_RECEIVES)
        destroy_slab(slab);
}

bool rmc_pool_trim(rmc_pool_t *pool)
{
    bool more = false;

    RMC_LIST_EACH (rmc_slab_t, slab, &pool->slabs, in_pool) {
        bool was_used = slab->used_since_trim;
        slab->used_since_trim = false;
        if (slab->in_use > 0 || pool->slab_count == 1)
            continue;
        more |= was_used;
        if (!was_used)
            destroy_slab(slab);
    }
    return more;
}
