#include "transports/fabric/progress.h"

#include "transports/fabric/completions.h"
#include "transports/fabric/connection.h"
#include "transports/fabric/messages.h"
#include "transports/fabric/receive.h"
#include "transports/fabric/timer.h"
#include "transports/fabric/timing.h"
#include "transports/fabric/transfers.h"
#include "transports/os.h"

#include <fcntl.h>
#include <sys/timerfd.h>

/* A watched descriptor slows every message down, so a program that finds work this often without
 * sleeping goes without. */
#define POLLING_ROUNDS 64U

static void on_events_ready(rmc_watch_t *watch, uint32_t events)
{
    (void)events;
    rmc_fabric_t *fabric = RMC_OWNER(watch, rmc_fabric_t, watches[RMC_WAIT_EVENTS]);
    fabric->signalled[RMC_WAIT_EVENTS] = fabric->events_due = true;
}

static void on_completions_ready(rmc_watch_t *watch, uint32_t events)
{
    (void)events;
    rmc_fabric_t *fabric = RMC_OWNER(watch, rmc_fabric_t, watches[RMC_WAIT_COMPLETIONS]);
    fabric->signalled[RMC_WAIT_COMPLETIONS] = true;
}

/* A provider's descriptor stays readable until it is asked whether the node may sleep, and the node
 * does not try to sleep while a descriptor is readable. Returns whether a queue has entries. */
static bool clear_signals(rmc_fabric_t *fabric)
{
    bool has_entries = false;

    for (rmc_wait_kind_t kind = 0; kind < RMC_WAIT_COUNT; kind++) {
        if (fabric->signalled[kind] && !rmc_device_may_sleep(&fabric->device, kind)) {
            fabric->events_due |= kind == RMC_WAIT_EVENTS;
            has_entries = true;
        }
        fabric->signalled[kind] = false;
    }
    return has_entries;
}

static int watch_queues(rmc_fabric_t *fabric)
{
    for (size_t i = 0; i < RMC_WAIT_COUNT; i++) {
        rmc_watch_t *watch = &fabric->watches[i];
        if (fabric->device.waits[i].fd < 0 || watch->fd >= 0)
            continue;
        /* A copy, since the poller closes what it watches. */
        watch->fd = fcntl(fabric->device.waits[i].fd, F_DUPFD_CLOEXEC, 0);
        if (fabric->library->poller_add(fabric->poller, watch) != 0) {
            rmc_close(&watch->fd);
            return -1;
        }
    }
    return 0;
}

int rmc_fabric_watch(rmc_fabric_t *fabric)
{
    fabric->watches[RMC_WAIT_COMPLETIONS].ready = on_completions_ready;
    fabric->watches[RMC_WAIT_EVENTS].ready = on_events_ready;
    fabric->timer.fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    return fabric->library->poller_add(fabric->poller, &fabric->timer) != 0 ? -1
                                                                            : watch_queues(fabric);
}

void rmc_fabric_unwatch_queues(rmc_fabric_t *fabric)
{
    for (size_t i = 0; i < RMC_WAIT_COUNT; i++)
        fabric->library->poller_close(fabric->poller, &fabric->watches[i]);
}

static bool is_unwatched(const rmc_fabric_t *fabric, rmc_wait_kind_t kind)
{
    return fabric->device.waits[kind].fd >= 0 && fabric->watches[kind].fd < 0;
}

static void check(rmc_fabric_t *fabric)
{
    bool again = false;

    fabric->check_ns = RMC_NEVER;
    RMC_LIST_EACH (rmc_fabric_peer_t, peer, &fabric->checked, in_checked)
        rmc_fabric_peer_check(peer);
    for (size_t i = 0; i < RMC_POOL_COUNT; i++)
        again |= rmc_pool_trim(&fabric->pools[i]);
    if (again || !rmc_list_empty(&fabric->checked))
        rmc_fabric_schedule_check(fabric);
}

static void on_timer(rmc_fabric_t *fabric, uint64_t now_ns)
{
    rmc_fabric_set_timer(fabric, RMC_NEVER);
    fabric->events_due = true;
    if (now_ns >= fabric->check_ns)
        check(fabric);
    rmc_fabric_wake_at(fabric, fabric->check_ns);
    rmc_messages_post_receives(fabric, NULL);
    RMC_LIST_EACH (rmc_fabric_peer_t, peer, &fabric->waiting, in_waiting) {
        if (now_ns >= peer->retry_ns)
            rmc_fabric_peer_schedule(peer);
        else
            rmc_fabric_wake_at(fabric, peer->retry_ns);
    }
}

static void handle_completion(rmc_fabric_t *fabric, rmc_op_t *op, uint64_t now_ns)
{
    rmc_list_remove(&op->in_state);
    /* After any error a queue pair is in the error state, and a socket is closed. */
    if (op->error != 0 && rmc_device_has_connections(&fabric->device) &&
        rmc_connection_is_current(op))
        rmc_fabric_peer_reset(op->peer);
    rmc_completions_finish(fabric, op);

    if (op->kind == RMC_OP_RECEIVE)
        rmc_fabric_on_received(fabric, op, now_ns);
    else if (op->kind == RMC_OP_SEND)
        rmc_messages_on_sent(op);
    else
        rmc_transfers_on_completion(op, now_ns);
}

void rmc_fabric_handle_completions(rmc_fabric_t *fabric, uint64_t now_ns)
{
    rmc_op_t *op;

    while ((op = RMC_LIST_FIRST(&fabric->completed, rmc_op_t, in_state)) != NULL)
        handle_completion(fabric, op, now_ns);
}

bool rmc_fabric_progress(rmc_transport_t *transport, uint64_t now_ns)
{
    rmc_fabric_t *fabric = rmc_fabric_of(transport);
    rmc_fabric_peer_t *peer;

    bool found = rmc_completions_read(fabric);
    if (found) {
        fabric->active_ns = now_ns;
        if (++fabric->busy_rounds == POLLING_ROUNDS)
            rmc_fabric_unwatch_queues(fabric);
    }
    rmc_fabric_handle_completions(fabric, now_ns);
    if (now_ns >= fabric->timer_ns)
        on_timer(fabric, now_ns);
    if (RMC_UNLIKELY(fabric->events_due)) {
        fabric->events_due = false;
        found |= rmc_connections_read_events(fabric);
        /* The completions of the connections that have just been closed. */
        rmc_fabric_handle_completions(fabric, now_ns);
    }
    found = found || clear_signals(fabric);
    if (is_unwatched(fabric, RMC_WAIT_COMPLETIONS) || is_unwatched(fabric, RMC_WAIT_EVENTS))
        rmc_fabric_wake_at(fabric, now_ns + RMC_UNWATCHED_TICK_NS);
    while ((peer = RMC_LIST_POP(&fabric->due, rmc_fabric_peer_t, in_due)) != NULL)
        rmc_fabric_peer_post(peer);
    rmc_fabric_peers_reap(fabric);
    if (rmc_list_empty(&fabric->finished))
        return found;
    rmc_transfers_report(fabric);
    return true;
}

uint64_t rmc_fabric_arm(rmc_transport_t *transport, uint64_t now_ns)
{
    rmc_fabric_t *fabric = rmc_fabric_of(transport);

    /* Looking at the event queue can make a software provider complete operations. */
    fabric->events_due |= !rmc_device_may_sleep(&fabric->device, RMC_WAIT_EVENTS);
    if (fabric->events_due || !rmc_device_may_sleep(&fabric->device, RMC_WAIT_COMPLETIONS))
        return 0;
    fabric->busy_rounds = 0;
    memset(fabric->signalled, 0, sizeof fabric->signalled);
    if (watch_queues(fabric) == 0 && fabric->device.waits[RMC_WAIT_COMPLETIONS].fd >= 0)
        return RMC_NEVER;
    return now_ns +
           rmc_clamp(rmc_excess(now_ns, fabric->active_ns) / 8, RMC_POLL_MIN_NS, RMC_POLL_MAX_NS);
}
