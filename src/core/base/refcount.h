/* A reference count that any thread may change, for an object whose type the holder cannot see. */
#ifndef RMC_CORE_BASE_REFCOUNT_H
#define RMC_CORE_BASE_REFCOUNT_H

#include <assert.h>
#include <stdatomic.h>

typedef struct rmc_refcount rmc_refcount_t;
struct rmc_refcount {
    _Atomic unsigned count;
    void (*destroy)(rmc_refcount_t *refcount);
};

static inline void rmc_refcount_ref(rmc_refcount_t *refcount)
{
    refcount->count++;
}

static inline void rmc_refcount_unref(rmc_refcount_t *refcount)
{
    assert(refcount->count > 0);
    if (--refcount->count == 0)
        refcount->destroy(refcount);
}

#endif
