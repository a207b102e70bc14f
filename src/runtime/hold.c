/* Holding a node: the holder runs as a callback does, and no other callback runs meanwhile. */
#include "runtime/internal.h"

#include <sched.h>

#define YIELD_BACKOFF_MAX 255U

/* Under `program_lock`, from outside any callback. */
static void begin_hold(rmc_node_t *node)
{
    rmc_dispatcher_t *dispatcher = &node->program.dispatcher;

    node->program.hold.waiters++;
    while (rmc_node_has_thread(node) && dispatcher->running)
        pthread_cond_wait(&node->library_thread.changed, &node->library_thread.program_lock);
    node->program.hold.waiters--;
    node->program.hold.active = dispatcher->running = dispatcher->calling = true;
    node->program.hold.holder = pthread_self();
}

static void end_hold(rmc_node_t *node)
{
    node->program.hold.active = node->program.dispatcher.running =
        node->program.dispatcher.calling = false;
    rmc_node_wake_waiters(node);
}

int rmc_hold_acquire(rmc_node_t *node)
{
    /* The hold counts as a call under way, so a close frees nothing before the release. */
    node->program.depth++;
    if (rmc_node_in_callback(node)) {
        node->program.hold.nested++;
        return 1;
    }
    begin_hold(node);
    return 0;
}

void rmc_hold_release(rmc_node_t *node)
{
    node->program.depth--;
    if (node->program.hold.nested > 0) {
        node->program.hold.nested--;
        return;
    }
    end_hold(node);
    if (rmc_node_is_closed(node) && !rmc_node_has_thread(node))
        rmc_dispatch_flush_events(&node->program.dispatcher);
}

void rmc_hold_run(rmc_node_t *node, void (*run)(rmc_node_t *node))
{
    bool outermost = !rmc_node_in_callback(node);

    if (outermost)
        begin_hold(node);
    rmc_node_unlock_program(node);
    run(node);
    rmc_node_lock_program(node);
    if (outermost)
        end_hold(node);
}

static int take_turn(rmc_node_t *node, rmc_wait_t *wait)
{
    end_hold(node);
    int rc = node->program.dispatcher.disabled ? RMC_EDISABLED : rmc_node_wait(node, wait);
    begin_hold(node);
    return rc;
}

/* A turn is long if other processes ran in it, and longer still if one of them computes. */
static uint64_t yield_limit_ns(uint64_t longest_turn_ns)
{
    return longest_turn_ns >= RMC_SHARED_TURN_NS && longest_turn_ns < RMC_COMPUTING_TURN_NS
               ? RMC_YIELD_SHARED_NS
               : RMC_YIELD_NS;
}

/* Yields the processor until `*flag` is set or the limit has passed. Backs off exponentially
 * while that fails, as when the processor goes to a long computation. */
static int yield_until(rmc_node_t *node, const bool *flag)
{
    uint64_t start_ns = rmc_node_now_ns(node);
    uint64_t now_ns = start_ns;
    uint64_t longest_turn_ns = 0;
    bool in_time = true;
    int rc = 0;

    if (node->program.hold.yield_skips > 0) {
        node->program.hold.yield_skips--;
        return 0;
    }
    rmc_node_report(node);
    while (rc == 0 && !*flag && in_time) {
        if (!rmc_dispatch_is_busy(&node->program.dispatcher) || !node->program.networked)
            sched_yield();
        rc = take_turn(node, &(rmc_wait_t){0});
        uint64_t turn_ns = rmc_node_now_ns(node) - now_ns;
        now_ns += turn_ns;
        longest_turn_ns = rmc_max(longest_turn_ns, turn_ns);
        in_time = now_ns - start_ns < yield_limit_ns(longest_turn_ns);
    }
    node->program.hold.yield_backoff =
        in_time ? node->program.hold.yield_backoff / 2
                : (2 * node->program.hold.yield_backoff + 1) & YIELD_BACKOFF_MAX;
    node->program.hold.yield_skips = in_time ? 0 : node->program.hold.yield_backoff / 2;
    return rc;
}

int rmc_hold_await(rmc_node_t *node, const bool *flag, int timeout_ms)
{
    if (!rmc_node_in_callback(node))
        return RMC_EINVAL;
    if (!node->program.hold.active || node->program.hold.nested > 0)
        return RMC_ECALLBACK;

    rmc_wait_t wait = {.deadline_ns = rmc_node_deadline_ns(node, timeout_ms)};
    int rc = rmc_node_has_thread(node) || timeout_ms == 0 || *flag ? 0 : yield_until(node, flag);

    while (rc == 0 && !*flag)
        rc = take_turn(node, &wait);
    return *flag ? 0 : rc;
}
