#include "transports/fabric/peer.h"

#include "core/link/timing.h"
#include "transports/fabric/connection.h"
#include "transports/fabric/messages.h"
#include "transports/fabric/timer.h"
#include "transports/fabric/timing.h"
#include "transports/fabric/transfers.h"
#include "transports/os.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

/* With its spare receives, each window fills whole slabs. Peers get a wide one until so many
 * buffers are promised, and a less wide one where buffers are pinned. */
#define WINDOW_WIDE (RMC_CONNECTION_RECEIVES - RMC_SPARE_RECEIVES)
#define WINDOW_WIDE_PINNED (3 * RMC_SLAB_OPS - RMC_SPARE_RECEIVES)
#define WINDOW_NARROW (2 * RMC_SLAB_OPS - RMC_SPARE_RECEIVES)
#define WIDE_BUDGET 512U
static_assert(WINDOW_NARROW >= 2 * RMC_RESERVE_CONTROL, "data alone must make credit go back");

#define CHECKS_PER_PROBE (RMC_PROBE_INTERVAL_NS / RMC_CHECK_INTERVAL_NS)
#define CHECKS_AFTER_RECOVERY (RMC_FABRIC_HOLD_DOWN_MAX_NS / RMC_CHECK_INTERVAL_NS)

static rmc_fabric_peer_t *create(rmc_fabric_t *fabric, uint64_t id, uint64_t secret,
                                 const rmc_device_name_t *name)
{
    rmc_fabric_peer_t *peer = malloc(sizeof *peer);
    if (peer == NULL || rmc_map_put(&fabric->peers, id, peer) != 0) {
        free(peer);
        return NULL;
    }
    *peer = (rmc_fabric_peer_t){.fabric = fabric, .id = id, .secret = secret, .name = *name};
    rmc_connection_init(&peer->connection);
    for (size_t i = 0; i < RMC_QUEUE_COUNT; i++)
        rmc_list_init(&peer->queues[i].ops);
    return peer;
}

static void answer_early_request(rmc_fabric_peer_t *peer)
{
    rmc_fabric_t *fabric = peer->fabric;

    for (size_t i = 0; i < RMC_COUNT(fabric->early_requests); i++) {
        rmc_early_request_t *request = &fabric->early_requests[i];
        if (request->id != peer->id)
            continue;
        rmc_fabric_peer_activate(peer);
        peer->credit.seen = rmc_max(peer->credit.seen, request->number);
        *request = (rmc_early_request_t){0};
    }
    rmc_fabric_peer_post(peer);
}

int rmc_fabric_peer_locate(rmc_fabric_t *fabric, uint64_t id, uint64_t secret,
                           const rmc_device_name_t *name)
{
    rmc_fabric_peer_t *peer = rmc_map_get(&fabric->peers, id);

    if (peer == NULL && (peer = create(fabric, id, secret, name)) == NULL)
        return RMC_ENOMEM;
    peer->holds++;
    peer->must_report = peer->state == RMC_FABRIC_PEER_UNREACHABLE;
    answer_early_request(peer);
    return 0;
}

/* From here on, only an answer to a message that is yet to be sent gives credit. */
static void restart_credit(rmc_fabric_peer_t *peer)
{
    peer->credit.first = peer->credit.next = peer->fabric->highest_number + 1;
    peer->credit.limit = 0;
    peer->must_ask = true;
    peer->no_credit_ns = peer->refused_ns = 0;
    if (peer->state != RMC_FABRIC_PEER_UNREACHABLE)
        peer->state = RMC_FABRIC_PEER_CONNECTING;
}

void rmc_fabric_peer_activate(rmc_fabric_peer_t *peer)
{
    rmc_fabric_t *fabric = peer->fabric;

    if (peer->state != RMC_FABRIC_PEER_IDLE)
        return;
    restart_credit(peer);
    peer->credit.window = fabric->granted >= WIDE_BUDGET                  ? WINDOW_NARROW
                          : rmc_device_needs_descriptors(&fabric->device) ? WINDOW_WIDE_PINNED
                                                                          : WINDOW_WIDE;
    fabric->granted += peer->credit.window;
}

static bool is_active(const rmc_fabric_peer_t *peer)
{
    return peer->state != RMC_FABRIC_PEER_IDLE && peer->state != RMC_FABRIC_PEER_CLOSING;
}

static bool owes_answer(const rmc_fabric_peer_t *peer)
{
    for (size_t i = 0; i < RMC_QUEUE_COUNT; i++) {
        if (peer->queues[i].count > 0)
            return true;
    }
    return peer->state == RMC_FABRIC_PEER_UNREACHABLE;
}

static bool needs_checks(const rmc_fabric_peer_t *peer)
{
    return owes_answer(peer) || peer->recovery_checks > 0;
}

static void deactivate(rmc_fabric_peer_t *peer, rmc_fabric_peer_state_t state)
{
    rmc_connection_close(peer);
    peer->state = state;
    assert(peer->fabric->granted >= peer->credit.window);
    peer->fabric->granted -= peer->credit.window;
    peer->credit = (rmc_credit_t){0};
    peer->must_ask = peer->must_answer = false;
    peer->silent_checks = peer->recovery_checks = 0;
    rmc_list_remove(&peer->in_due);
    rmc_list_remove(&peer->in_waiting);
    rmc_list_remove(&peer->in_checked);
    rmc_messages_drop(peer);
    rmc_transfers_fail(peer, RMC_EPEER);
}

/* The peer is freed later, since the engine may call this while one of its messages is read. */
void rmc_fabric_peer_release(rmc_fabric_peer_t *peer)
{
    rmc_fabric_t *fabric = peer->fabric;

    assert(peer->holds > 0);
    if (--peer->holds > 0)
        return;
    if (peer->state == RMC_FABRIC_PEER_CONNECTED && !rmc_device_has_connections(&fabric->device))
        rmc_messages_post_empty(peer, RMC_HEADER_BYE);
    deactivate(peer, RMC_FABRIC_PEER_CLOSING);
    rmc_map_remove(&fabric->peers, peer->id, peer);
    rmc_list_append(&fabric->closing, &peer->in_waiting);
    rmc_fabric_schedule_check(fabric);
}

void rmc_fabric_peers_reap(rmc_fabric_t *fabric)
{
    RMC_LIST_EACH (rmc_fabric_peer_t, peer, &fabric->closing, in_waiting) {
        if (peer->posted[RMC_OP_RECEIVE] + peer->posted[RMC_OP_SEND] +
                peer->posted[RMC_OP_TRANSFER] >
            0)
            continue;
        rmc_connection_fini(peer);
        rmc_list_remove(&peer->in_waiting);
        free(peer);
    }
}

static void delay_reconnect(rmc_fabric_peer_t *peer)
{
    rmc_connection_t *connection = &peer->connection;
    uint64_t delay_ns = peer->state == RMC_FABRIC_PEER_UNREACHABLE
                            ? RMC_PROBE_INTERVAL_NS
                            : rmc_min(RMC_RECONNECT_MIN_NS << rmc_min(connection->failures, 16),
                                      RMC_RECONNECT_MAX_NS);

    connection->failures++;
    connection->reconnect_ns =
        rmc_max(connection->reconnect_ns, rmc_clock_ns(CLOCK_MONOTONIC) + delay_ns);
    rmc_fabric_peer_schedule(peer);
    rmc_fabric_wake_at(peer->fabric, 0);
}

void rmc_fabric_peer_reset(rmc_fabric_peer_t *peer)
{
    assert(is_active(peer));
    if (!needs_checks(peer)) {
        deactivate(peer, RMC_FABRIC_PEER_IDLE);
        return;
    }
    rmc_connection_close(peer);
    restart_credit(peer);
    rmc_messages_requeue_unacked(peer);
    delay_reconnect(peer);
}

static void report_unreachable(rmc_fabric_peer_t *peer)
{
    rmc_fabric_t *fabric = peer->fabric;
    rmc_address_t address = rmc_fabric_peer_address(peer->id);

    peer->must_report = false;
    fabric->library->on_unreachable(fabric->transport.adapter, &address, peer->cause);
}

void rmc_fabric_peer_mark_unreachable(rmc_fabric_peer_t *peer, const char *cause)
{
    assert(is_active(peer));
    snprintf(peer->cause, sizeof peer->cause, "%s", cause);
    if (peer->state != RMC_FABRIC_PEER_UNREACHABLE)
        report_unreachable(peer);
    peer->state = RMC_FABRIC_PEER_UNREACHABLE;
    peer->silent_checks = 0;
    rmc_messages_drop(peer);
    rmc_fabric_peer_reset(peer);
    rmc_transfers_fail(peer, RMC_ETIMEDOUT);
}

void rmc_fabric_peer_check(rmc_fabric_peer_t *peer)
{
    char cause[RMC_CAUSE_MAX];

    /* The engine sends nothing during its hold-down, so only probes can show a new failure. */
    if (peer->recovery_checks > 0 && --peer->recovery_checks % CHECKS_PER_PROBE == 0 &&
        !owes_answer(peer)) {
        peer->silent_checks = 0;
        peer->must_ask |= rmc_messages_queue_probe(peer);
    }
    if (!owes_answer(peer)) {
        peer->silent_checks = 0;
        if (peer->recovery_checks == 0)
            rmc_list_remove(&peer->in_checked);
        return;
    }
    if (peer->must_report && peer->state == RMC_FABRIC_PEER_UNREACHABLE)
        report_unreachable(peer);
    if (++peer->silent_checks <= RMC_UNREACHABLE_CHECKS) {
        /* A send completes in a black hole too, so only an answer shows that the peer is there. */
        peer->must_ask |= peer->silent_checks % CHECKS_PER_PROBE == 2;
        rmc_fabric_peer_schedule(peer);
    } else if (peer->state == RMC_FABRIC_PEER_UNREACHABLE) {
        /* The attempt is made afresh. One that is yet to begin is left to its time. */
        peer->silent_checks = 0;
        if (peer->connection.state != RMC_CONNECTION_CLOSED) {
            rmc_fabric_peer_reset(peer);
            peer->connection.reconnect_ns = 0;
        }
    } else {
        snprintf(cause, sizeof cause,
                 "no answer over provider %.32s for %u s; check the fabric's links, addresses and "
                 "firewall on both hosts",
                 peer->fabric->transport.device,
                 (unsigned)(RMC_UNREACHABLE_CHECKS * RMC_CHECK_INTERVAL_NS / RMC_SECOND));
        rmc_fabric_peer_mark_unreachable(peer, cause);
    }
}

/* A fabric with an MTU mismatch passes short messages, so only the longest shows that it works. */
static void on_answer_while_unreachable(rmc_fabric_peer_t *peer, size_t longest_acked)
{
    rmc_fabric_t *fabric = peer->fabric;
    rmc_address_t address = rmc_fabric_peer_address(peer->id);

    if (longest_acked < RMC_MESSAGE_MAX) {
        peer->must_ask |= rmc_messages_queue_probe(peer);
        return;
    }
    fabric->library->on_reachable(fabric->transport.adapter, &address);
    peer->state = RMC_FABRIC_PEER_CONNECTED;
    peer->recovery_checks = CHECKS_AFTER_RECOVERY;
}

static void take_credit(rmc_fabric_peer_t *peer, const rmc_header_t *header)
{
    uint64_t limit = header->seen + 1 + header->window;
    size_t longest_acked = 0;

    if (header->seen > peer->credit.acked) {
        peer->credit.acked = header->seen;
        peer->connection.failures = 0;
        peer->connection.reconnect_ns = 0;
        longest_acked = rmc_messages_free_acked(peer);
        if (longest_acked > 0)
            peer->silent_checks = 0;
    }
    if (RMC_UNLIKELY(peer->state == RMC_FABRIC_PEER_UNREACHABLE))
        on_answer_while_unreachable(peer, longest_acked);
    else
        peer->state = RMC_FABRIC_PEER_CONNECTED;
    if (limit > peer->credit.limit) {
        peer->credit.limit = limit;
        peer->no_credit_ns = 0;
    }
}

bool rmc_fabric_peer_on_header(rmc_fabric_t *fabric, const rmc_header_t *header)
{
    rmc_fabric_peer_t *peer = rmc_map_get(&fabric->peers, header->source);
    bool asks = header->flags & RMC_HEADER_ASK;

    if (peer == NULL && asks)
        fabric->early_requests[fabric->early_request_count++ % RMC_COUNT(fabric->early_requests)] =
            (rmc_early_request_t){header->source, header->number};
    if (peer == NULL || (peer->state == RMC_FABRIC_PEER_IDLE && !asks))
        return false;

    rmc_fabric_peer_activate(peer);
    bool answers = rmc_credit_is_answer(&peer->credit, header);
    if (answers)
        take_credit(peer, header);
    if (header->flags & RMC_HEADER_BYE) {
        if (answers && (peer->state == RMC_FABRIC_PEER_UNREACHABLE || peer->recovery_checks > 0))
            rmc_fabric_peer_reset(peer);
        else if (answers)
            deactivate(peer, RMC_FABRIC_PEER_IDLE);
        return false;
    }
    if (header->flags & RMC_HEADER_ACCESSES)
        rmc_list_append(&fabric->initiators, &peer->in_initiators);
    peer->credit.seen = rmc_max(peer->credit.seen, header->number);
    peer->must_answer |= asks;
    /* The peer got through, so the provider is likely to take a post by now. */
    if (peer->refused_ns != 0)
        peer->retry_ns = 0;
    rmc_fabric_peer_schedule(peer);
    return true;
}

static void retry_at(rmc_fabric_peer_t *peer, uint64_t at_ns)
{
    peer->retry_ns = at_ns;
    rmc_list_append(&peer->fabric->waiting, &peer->in_waiting);
    rmc_fabric_wake_at(peer->fabric, at_ns);
}

/* Comes back after a share of the time for which the trouble has lasted. */
static void back_off(rmc_fabric_peer_t *peer, rmc_outcome_t outcome)
{
    uint64_t now_ns = rmc_clock_ns(CLOCK_MONOTONIC);
    bool refused = outcome == RMC_OUTCOME_REFUSED;
    uint64_t *since_ns = refused ? &peer->refused_ns : &peer->no_credit_ns;

    if (*since_ns != 0 && now_ns < peer->retry_ns)
        return;
    if (*since_ns == 0)
        *since_ns = now_ns;
    uint64_t lasted_ns = now_ns - *since_ns;
    uint64_t most_ns = refused && peer->state != RMC_FABRIC_PEER_UNREACHABLE
                           ? RMC_REPOST_MAX_NS
                           : RMC_PROBE_INTERVAL_NS;
    retry_at(peer, now_ns + (refused ? rmc_clamp(lasted_ns / 4, RMC_REPOST_MIN_NS, most_ns)
                                     : rmc_clamp(lasted_ns, RMC_CREDIT_REQUEST_MIN_NS, most_ns)));
}

/* Returns whether the connection is open. */
static bool connect_when_due(rmc_fabric_peer_t *peer)
{
    rmc_connection_t *connection = &peer->connection;

    rmc_list_remove(&peer->in_waiting);
    if (connection->state == RMC_CONNECTION_CLOSED &&
        rmc_clock_ns(CLOCK_MONOTONIC) >= connection->reconnect_ns)
        rmc_connection_open(peer);
    if (connection->state == RMC_CONNECTION_CLOSED && is_active(peer))
        retry_at(peer, connection->reconnect_ns);
    return connection->state == RMC_CONNECTION_OPEN;
}

void rmc_fabric_peer_post(rmc_fabric_peer_t *peer)
{
    if (!is_active(peer))
        return;
    if (!rmc_listed(&peer->in_checked) && owes_answer(peer)) {
        rmc_list_append(&peer->fabric->checked, &peer->in_checked);
        rmc_fabric_schedule_check(peer->fabric);
    }
    if (RMC_UNLIKELY(peer->connection.state != RMC_CONNECTION_OPEN) && !connect_when_due(peer))
        return;
    if (RMC_UNLIKELY(peer->refused_ns != 0 || peer->no_credit_ns != 0)) {
        bool time_is_up = rmc_clock_ns(CLOCK_MONOTONIC) >= peer->retry_ns;
        if (peer->refused_ns != 0 && !time_is_up)
            return;
        peer->must_ask |= peer->no_credit_ns != 0 && time_is_up;
    }

    rmc_outcome_t outcome = rmc_messages_post(peer);
    if (outcome != RMC_OUTCOME_REFUSED) {
        rmc_outcome_t transfers = rmc_transfers_post(peer);
        outcome = (rmc_outcome_t)rmc_max(outcome, transfers);
    }
    if (outcome != RMC_OUTCOME_REFUSED)
        peer->refused_ns = 0;
    if (outcome != RMC_OUTCOME_DONE) {
        back_off(peer, outcome);
        return;
    }
    peer->no_credit_ns = 0;
    rmc_list_remove(&peer->in_waiting);
}
