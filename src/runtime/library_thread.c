/* The library thread, which sleeps on the node's descriptor and runs the callbacks. */
#include "runtime/internal.h"
#include "transports/os.h"

#include <errno.h>

void rmc_library_thread_unlock(rmc_node_t *node)
{
    pthread_mutex_unlock(&node->library_thread.program_lock);
}

void rmc_library_thread_lock(rmc_node_t *node)
{
    pthread_mutex_lock(&node->library_thread.program_lock);
    if (node->library_thread.callback_waiters > 0)
        pthread_cond_broadcast(&node->library_thread.changed);
}

void rmc_library_thread_sleep(rmc_node_t *node, uint64_t deadline_ns)
{
    struct timespec until = rmc_ns_timespec(deadline_ns);

    if (node->program.dispatcher.yield_to_receivers) {
        node->program.dispatcher.yield_to_receivers = false;
        pthread_cond_broadcast(&node->library_thread.changed);
    }
    /* The caller may have posted a receive for something that is already here. */
    if (!node->program.dispatcher.running && (rmc_dispatch_is_busy(&node->program.dispatcher) ||
                                              !rmc_list_empty(&node->program.dispatcher.reports)))
        node->platform->ops->set_signal(node->platform, true);
    if (deadline_ns == RMC_NEVER)
        pthread_cond_wait(&node->library_thread.changed, &node->library_thread.program_lock);
    else
        pthread_cond_clockwait(&node->library_thread.changed, &node->library_thread.program_lock,
                               CLOCK_MONOTONIC, &until);
}

void rmc_library_thread_await_callback(rmc_node_t *node)
{
    uint64_t calls = node->program.dispatcher.calls;

    if (!rmc_node_has_thread(node) || rmc_node_in_callback(node))
        return;
    node->library_thread.callback_waiters++;
    while (node->program.dispatcher.calling && node->program.dispatcher.calls == calls)
        pthread_cond_wait(&node->library_thread.changed, &node->library_thread.program_lock);
    node->library_thread.callback_waiters--;
}

/* Leaves the lock to threads that are receiving, until one has to wait or the time is up. */
static void make_way(rmc_node_t *node)
{
    struct timespec until = rmc_ns_timespec(rmc_node_now_ns(node) + RMC_RECEIVER_TURN_NS);

    pthread_cond_clockwait(&node->library_thread.changed, &node->library_thread.program_lock,
                           CLOCK_MONOTONIC, &until);
    node->program.dispatcher.yield_to_receivers = false;
}

static void *run(void *arg)
{
    rmc_node_t *node = arg;

    pthread_mutex_lock(&node->library_thread.program_lock);
    while (!rmc_node_is_closed(node) || node->program.hold.active) {
        if (node->program.hold.active || node->program.hold.waiters > 0) {
            pthread_cond_wait(&node->library_thread.changed, &node->library_thread.program_lock);
            continue;
        }
        rmc_node_round(node, false);
        bool idle = rmc_node_prepare_sleep(node);
        pthread_cond_broadcast(&node->library_thread.changed);
        if (node->program.dispatcher.yield_to_receivers && !rmc_node_is_closed(node))
            make_way(node);
        if (rmc_node_is_closed(node))
            break;
        pthread_mutex_unlock(&node->library_thread.program_lock);
        if (idle)
            node->platform->ops->wait(node->platform, RMC_NEVER);
        pthread_mutex_lock(&node->library_thread.program_lock);
    }
    /* A holder may have closed the node. */
    if (node->program.dispatcher.flush_requested)
        rmc_dispatch_flush_events(&node->program.dispatcher);
    rmc_call_end(node, 0);
    return NULL;
}

int rmc_library_thread_start(rmc_node_t *node, rmc_error_t *error)
{
    /* The thread counts as a call that lasts until the node is closed. */
    pthread_mutex_lock(&node->library_thread.program_lock);
    errno = rmc_thread_start(&node->library_thread.id, "rmcast", run, node);
    int rc = errno == 0 ? 0 : rmc_fail_errno(error, "cannot start the library thread");
    node->library_thread.started = rc == 0;
    node->program.depth += rc == 0;
    pthread_mutex_unlock(&node->library_thread.program_lock);
    return rc;
}
