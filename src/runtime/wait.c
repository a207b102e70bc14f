/* Waiting inside a call. */
#include "runtime/internal.h"

/* A call with a timeout of 0 runs up to this many rounds while the packets of a long message
 * arrive. */
#define RECEIVE_ROUNDS_MAX 16U

uint64_t rmc_node_deadline_ns(const rmc_node_t *node, int timeout_ms)
{
    if (timeout_ms <= 0)
        return timeout_ms == 0 ? 0 : RMC_NEVER;
    return rmc_node_now_ns(node) + (uint64_t)timeout_ms * RMC_MS;
}

/* Waiting on the caller's own thread. */
static void sleep_or_spin(rmc_node_t *node, const rmc_wait_t *wait, uint64_t now_ns)
{
    if (wait->turns == 2)
        rmc_spin_begin(&node->program.spin, node->config.spin_ns, now_ns);
    if (rmc_spin_goes_on(&node->program.spin, now_ns) || !rmc_node_prepare_sleep(node))
        return;
    node->platform->ops->wait(node->platform, wait->deadline_ns);
    rmc_spin_goes_on(&node->program.spin, rmc_node_now_ns(node));
    atomic_store(&node->shared.poll_due, true);
}

/* An event_base polls by keeping the descriptor readable, so its other events are not held up. */
static bool keep_loop_turning(rmc_node_t *node)
{
    uint64_t now_ns = rmc_node_now_ns(node);
    bool goes_on = rmc_spin_goes_on(&node->program.spin, now_ns);

    if (node->program.spin_calls != node->program.dispatcher.calls) {
        node->program.spin_calls = node->program.dispatcher.calls;
        rmc_spin_begin(&node->program.spin, node->config.spin_ns, now_ns);
        goes_on = rmc_spin_goes_on(&node->program.spin, now_ns);
    }
    if (goes_on)
        node->platform->ops->set_signal(node->platform, true);
    return goes_on;
}

void rmc_node_raise_interrupt(rmc_node_t *node)
{
    node->shared.interrupts++;
    node->platform->ops->interrupt(node->platform);
}

/* Why the wait must end instead of sleeping, or 0. */
static int check_end(const rmc_node_t *node, const rmc_wait_t *wait, uint64_t now_ns)
{
    if (now_ns >= wait->deadline_ns)
        return RMC_ETIMEDOUT;
    return node->shared.interrupts != wait->interrupts ? RMC_EINTR : 0;
}

RMC_NOINLINE int rmc_node_wait(rmc_node_t *node, rmc_wait_t *wait)
{
    bool first = wait->turns++ == 0;
    int rc;

    if (!wait->has_begun)
        wait->interrupts = node->program.interrupts_heeded;
    wait->has_begun = true;
    if (rmc_node_is_closed(node))
        return RMC_ECLOSED;
    if (node->program.fatal != 0 && (!first || rmc_node_has_thread(node)))
        return node->program.fatal;
    if (rmc_node_has_thread(node) && !rmc_node_in_callback(node)) {
        if ((rc = check_end(node, wait, rmc_node_now_ns(node))) == 0)
            rmc_library_thread_sleep(node, wait->deadline_ns);
        return rc;
    }
    if (!first) {
        uint64_t now_ns = wait->deadline_ns == 0 ? 0 : rmc_node_now_ns(node);
        if ((rc = check_end(node, wait, now_ns)) != 0)
            return rc;
        sleep_or_spin(node, wait, now_ns);
    }
    rmc_node_round(node, wait->deadline_ns == 0);
    /* The program may sleep on the descriptor as soon as this call returns. */
    if (rmc_node_uses_descriptor(node) && !node->program.dispatcher.running &&
        !(node->program.event != NULL && wait->deadline_ns == 0 && keep_loop_turning(node)))
        rmc_node_prepare_sleep(node);
    return 0;
}

int rmc_node_progress(rmc_node_t *node, int timeout_ms)
{
    int rc = rmc_call_begin(node, timeout_ms);
    uint64_t calls = node->program.dispatcher.calls;
    rmc_wait_t wait = {.deadline_ns = rmc_node_deadline_ns(node, timeout_ms)};

    for (unsigned rounds = 1; rc == 0 && node->program.dispatcher.calls == calls; rounds++) {
        rc = rmc_node_wait(node, &wait);
        if (timeout_ms == 0 && node->program.arriving && node->program.networked &&
            !rmc_node_uses_descriptor(node) && rounds < RECEIVE_ROUNDS_MAX)
            wait.turns = 0;
    }
    if (rc == 0 || rc == RMC_ETIMEDOUT)
        rc = (int)rmc_min(node->program.dispatcher.calls - calls, INT32_MAX);
    return rmc_call_end(node, rc);
}

int rmc_node_use_descriptor(rmc_node_t *node)
{
    int rc = rmc_call_begin(node, 0);
    if (rc != 0 || rmc_node_has_thread(node))
        return rmc_call_end(node, rc != 0 ? rc : RMC_EINVAL);

    if (!rmc_node_uses_descriptor(node))
        node->platform->ops->set_signal(node->platform, true);
    node->program.mode = RMC_DRIVE_DESCRIPTOR;
    return rmc_call_end(node, node->platform->fd);
}

void rmc_node_flush_events(rmc_node_t *node)
{
    rmc_dispatcher_t *dispatcher = &node->program.dispatcher;

    if (rmc_node_in_callback(node)) {
        dispatcher->flush_requested = true;
    } else if (!rmc_node_has_thread(node)) {
        rmc_dispatch_flush_events(dispatcher);
    } else {
        dispatcher->flush_requested = true;
        node->platform->ops->set_signal(node->platform, true);
        while (dispatcher->flush_requested && !dispatcher->disabled && !rmc_node_is_closed(node))
            rmc_library_thread_sleep(node, RMC_NEVER);
        rmc_library_thread_await_callback(node);
    }
}
