/* How far a receiver has come in a stream. Dispatch writes the cursor without a lock. For a mapped
 * log the cursor lies in shared memory, where the sender reads it; otherwise acks report it. */
#ifndef RMC_CORE_LOG_CURSOR_H
#define RMC_CORE_LOG_CURSOR_H

#include "core/log/record.h"

typedef struct rmc_cursor {
    /* The position below which the log's bytes may be reused. Moves once per batch. */
    _Alignas(RMC_APART) _Atomic uint64_t released;

    /* The program has finished with every message before this one. Moves with each message, and so
     * has its own cache line, which a sender that polls `released` does not touch. */
    _Alignas(RMC_APART) _Atomic uint64_t consumed_seq;
    _Atomic uint64_t refused_seq; /* one past the latest message that was too large to accept */

    /* Requests for a notification. The side that reaches the value clears it and wakes the other.
     */
    _Alignas(RMC_APART) _Atomic uint64_t notify_released; /* 0, or a position */
    _Atomic uint64_t notify_consumed_seq;                 /* 0, or a sequence number */
    _Atomic uint64_t notify_appended;                     /* the receiver has stopped polling */
} rmc_cursor_t;

/* A snapshot of a cursor. */
typedef struct rmc_progress {
    uint64_t released;
    uint64_t consumed_seq;
    uint64_t refused_seq;
} rmc_progress_t;

static inline rmc_progress_t rmc_cursor_read(const rmc_cursor_t *cursor)
{
    /* `refused_seq` is stored before `consumed_seq` and read after it, so a refused message is
     * never taken for a delivered one. */
    rmc_progress_t progress;
    progress.released = atomic_load(&cursor->released);
    progress.consumed_seq = atomic_load(&cursor->consumed_seq);
    progress.refused_seq = atomic_load(&cursor->refused_seq);
    return progress;
}

static inline void rmc_cursor_reset(rmc_cursor_t *cursor, rmc_mark_t start)
{
    cursor->released = start.position;
    cursor->consumed_seq = start.seq;
    cursor->refused_seq = cursor->notify_released = cursor->notify_consumed_seq = 0;
    cursor->notify_appended = 0;
}

/* Orders the stores before it against the loads after it. Two sides that each publish something,
 * fence, and then read what the other published cannot both miss the other's store. */
static inline void rmc_fence(void)
{
#ifdef __SANITIZE_THREAD__ /* which rejects a bare fence */
    _Atomic int word = 0;
    atomic_exchange(&word, 1);
#else
    atomic_thread_fence(memory_order_seq_cst);
#endif
}

/* Clears `*request` and returns true if a request is set and `reached` has come up to it. */
static inline bool rmc_cursor_take_request(_Atomic uint64_t *request, uint64_t reached)
{
    uint64_t requested = atomic_load(request);
    return requested != 0 && requested <= reached && atomic_exchange(request, 0) != 0;
}

#endif
