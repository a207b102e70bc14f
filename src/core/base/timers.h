/* Deadlines, in an intrusive pairing heap: arming a timer never allocates, so it never fails. */
#ifndef RMC_CORE_BASE_TIMERS_H
#define RMC_CORE_BASE_TIMERS_H

#include "core/base/base.h"

typedef struct rmc_timer rmc_timer_t;

/* To initialise a timer, zero it and set `fire`. */
struct rmc_timer {
    void (*fire)(rmc_timer_t *timer);
    uint64_t due_ns;
    bool armed;
    rmc_timer_t *child, *sibling;
    rmc_timer_t *before; /* the previous sibling, or the parent of a first child */
};

typedef struct rmc_timers {
    rmc_timer_t *root;
} rmc_timers_t;

/* Makes the timer fire no later than `due_ns`. An armed timer is never postponed, which keeps this
 * cheap on hot paths; so `fire` checks what is really due and arms the timer again. */
void rmc_timer_arm(rmc_timers_t *timers, rmc_timer_t *timer, uint64_t due_ns);
void rmc_timer_cancel(rmc_timers_t *timers, rmc_timer_t *timer);

/* Fires every timer that is due. A timer that arms itself again must pick a time after `now_ns`. */
void rmc_timers_run(rmc_timers_t *timers, uint64_t now_ns);

static inline uint64_t rmc_timers_next_ns(const rmc_timers_t *timers)
{
    return timers->root == NULL ? RMC_NEVER : timers->root->due_ns;
}

#endif
