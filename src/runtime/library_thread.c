/* The library thread, which sleeps on the node's descriptor and runs the callbacks. */
#include "runtime/node.h"
#include "transports/os.h"

#include <errno.h>
#include <signal.h>

#define WAY_NS (100 * RMC_US)

int rmc_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg)
{
    sigset_t before;

    rmc_signals_block(&before);
    int rc = pthread_create(thread, NULL, run, arg);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (rc == 0)
        pthread_setname_np(*thread, name);
    return rc;
}

void rmc_library_thread_unlock(rmc_node_t *node)
{
    pthread_mutex_unlock(&node->program_lock);
}

void rmc_library_thread_lock(rmc_node_t *node)
{
    pthread_mutex_lock(&node->program_lock);
    if (node->callback_waiters > 0)
        pthread_cond_broadcast(&node->changed);
}

void rmc_library_thread_sleep(rmc_node_t *node, uint64_t deadline_ns)
{
    struct timespec until = rmc_ns_timespec(deadline_ns);

    if (node->dispatcher.yield_to_receivers) {
        node->dispatcher.yield_to_receivers = false;
        pthread_cond_broadcast(&node->changed);
    }
    /* The caller may have posted a receive for something that is already here. */
    if (!node->dispatcher.running &&
        (rmc_dispatch_is_busy(&node->dispatcher) || !rmc_list_empty(&node->dispatcher.reports)))
        node->platform->ops->set_signal(node->platform, true);
    if (deadline_ns == RMC_NEVER)
        pthread_cond_wait(&node->changed, &node->program_lock);
    else
        pthread_cond_clockwait(&node->changed, &node->program_lock, CLOCK_MONOTONIC, &until);
}

void rmc_library_thread_await_callback(rmc_node_t *node)
{
    uint64_t calls = node->dispatcher.calls;

    if (!node->threaded || rmc_node_in_callback(node))
        return;
    node->callback_waiters++;
    while (node->dispatcher.calling && node->dispatcher.calls == calls)
        pthread_cond_wait(&node->changed, &node->program_lock);
    node->callback_waiters--;
}

/* Leaves the lock to threads that are receiving, until one has to wait or the time is up. */
static void make_way(rmc_node_t *node)
{
    struct timespec until = rmc_ns_timespec(rmc_node_now_ns(node) + WAY_NS);

    pthread_cond_clockwait(&node->changed, &node->program_lock, CLOCK_MONOTONIC, &until);
    node->dispatcher.yield_to_receivers = false;
}

static void *run(void *arg)
{
    rmc_node_t *node = arg;

    pthread_mutex_lock(&node->program_lock);
    while (!node->closed || node->held) {
        if (node->held || node->hold_waiters > 0) {
            pthread_cond_wait(&node->changed, &node->program_lock);
            continue;
        }
        rmc_node_round(node);
        bool idle = rmc_node_prepare_sleep(node);
        pthread_cond_broadcast(&node->changed);
        if (node->dispatcher.yield_to_receivers && !node->closed)
            make_way(node);
        if (node->closed)
            break;
        pthread_mutex_unlock(&node->program_lock);
        if (idle)
            node->platform->ops->wait(node->platform, RMC_NEVER);
        pthread_mutex_lock(&node->program_lock);
    }
    /* A holder may have closed the node. */
    if (node->dispatcher.flush_requested)
        rmc_dispatch_flush_events(&node->dispatcher);
    rmc_call_end(node, 0);
    return NULL;
}

int rmc_library_thread_start(rmc_node_t *node, rmc_error_t *error)
{
    /* The thread counts as a call that lasts until the node is closed. */
    pthread_mutex_lock(&node->program_lock);
    errno = rmc_thread_start(&node->thread, "rmcast", run, node);
    int rc = errno == 0 ? 0 : rmc_fail_errno(error, "cannot start the library thread");
    node->thread_running = rc == 0;
    node->depth += rc == 0;
    pthread_mutex_unlock(&node->program_lock);
    return rc;
}
