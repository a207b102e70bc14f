#include "transports/fabric/messages.h"

#include "transports/fabric/completions.h"
#include "transports/fabric/connection.h"
#include "transports/fabric/timer.h"
#include "transports/fabric/timing.h"
#include "transports/os.h"

#include <assert.h>

/* The shared endpoint's receives beyond the credits, for nodes that ask to connect. */
#define SHARED_SPARE_RECEIVES 16U

#define SENDS_POSTED_MAX 32U

/* In messages. Packets that wait share a message, so short ones take little room. */
static const size_t queue_limits[RMC_QUEUE_COUNT] = {
    [RMC_QUEUE_CONTROL] = 8,
    [RMC_QUEUE_DATA] = RMC_PACKETS_AHEAD,
};

static rmc_op_t *begin_message(rmc_fabric_peer_t *peer)
{
    rmc_op_t *op = rmc_pool_take(&peer->fabric->pools[RMC_POOL_MESSAGES], RMC_OP_SEND);
    if (op != NULL) {
        op->peer = peer;
        op->size = RMC_HEADER_SIZE;
    }
    return op;
}

static rmc_op_t *message_with_room(rmc_fabric_peer_t *peer, rmc_queue_kind_t kind, size_t size)
{
    rmc_queue_t *queue = &peer->queues[kind];
    rmc_op_t *op = RMC_OWNER(queue->ops.prev, rmc_op_t, in_queue);

    if (queue->count > 0 && op->size + RMC_LENGTH_SIZE + size <= RMC_MESSAGE_MAX)
        return op;
    if (size > RMC_PACKET_MAX || queue->count >= queue_limits[kind] ||
        (op = begin_message(peer)) == NULL)
        return NULL;
    rmc_queue_append(queue, op);
    return op;
}

void rmc_messages_queue(rmc_fabric_peer_t *peer, const rmc_packet_batch_t *batch)
{
    rmc_queue_kind_t kind =
        batch->traffic_class == RMC_CLASS_DATA ? RMC_QUEUE_DATA : RMC_QUEUE_CONTROL;

    for (size_t at = 0; at < batch->size; at += batch->segment) {
        size_t size = rmc_min(batch->segment, batch->size - at);
        rmc_op_t *op = message_with_room(peer, kind, size);
        if (op == NULL)
            return;
        rmc_codec_t codec = rmc_codec_writer(op->bytes + op->size, RMC_LENGTH_SIZE);
        rmc_codec_u16(&codec, &(uint16_t){(uint16_t)size});
        memcpy(codec.at, batch->bytes + at, size);
        op->size += RMC_LENGTH_SIZE + size;
    }
}

/* A message that is posted is freed at its completion. */
static void discard(rmc_queue_t *queue, rmc_op_t *op)
{
    rmc_queue_remove(queue, op);
    if (op->state == RMC_OP_UNPOSTED)
        rmc_pool_give(op);
}

void rmc_messages_drop(rmc_fabric_peer_t *peer)
{
    for (size_t i = 0; i <= RMC_QUEUE_UNACKED; i++) {
        RMC_LIST_EACH (rmc_op_t, op, &peer->queues[i].ops, in_queue)
            discard(&peer->queues[i], op);
    }
}

bool rmc_messages_queue_probe(rmc_fabric_peer_t *peer)
{
    for (size_t i = 0; i <= RMC_QUEUE_UNACKED; i++) {
        RMC_LIST_EACH (rmc_op_t, op, &peer->queues[i].ops, in_queue) {
            if (op->size == RMC_MESSAGE_MAX)
                return true;
        }
    }
    rmc_op_t *probe = begin_message(peer);
    if (probe == NULL)
        return false;
    /* The padding reads as a length that overruns the message, so the receiver stops there. */
    memset(probe->bytes + RMC_HEADER_SIZE, 0xff, RMC_MESSAGE_MAX - RMC_HEADER_SIZE);
    probe->size = RMC_MESSAGE_MAX;
    rmc_queue_append(&peer->queues[RMC_QUEUE_CONTROL], probe);
    return true;
}

size_t rmc_messages_free_acked(rmc_fabric_peer_t *peer)
{
    rmc_queue_t *unacked = &peer->queues[RMC_QUEUE_UNACKED];
    size_t longest = 0;

    RMC_LIST_EACH (rmc_op_t, op, &unacked->ops, in_queue) {
        if (op->number > peer->credit.acked)
            break;
        longest = rmc_max(longest, op->size);
        discard(unacked, op);
    }
    return longest;
}

/* Some of these may have arrived, but the engine drops duplicates. */
void rmc_messages_requeue_unacked(rmc_fabric_peer_t *peer)
{
    rmc_queue_t *unacked = &peer->queues[RMC_QUEUE_UNACKED];
    rmc_queue_t *resend = &peer->queues[RMC_QUEUE_RESEND];

    rmc_list_splice(&unacked->ops, &resend->ops);
    rmc_list_splice(&resend->ops, &unacked->ops);
    resend->count += unacked->count;
    unacked->count = 0;
}

static void write_header(const rmc_fabric_peer_t *peer, rmc_op_t *op, unsigned flags)
{
    rmc_codec_t codec = rmc_codec_writer(op->bytes, RMC_HEADER_SIZE);
    rmc_header_t header = {
        .secret = peer->secret,
        .source = peer->fabric->id,
        .number = peer->credit.next,
        .seen = peer->credit.seen,
        .window = peer->credit.window,
        .flags = (uint8_t)(flags | (peer->must_ask ? RMC_HEADER_ASK : 0U) |
                           (peer->connection.accesses_number != 0 ? RMC_HEADER_ACCESSES : 0U)),
    };
    rmc_codec_header(&codec, &header);
}

/* Messages wait in memory that is not pinned, and are copied only for the time of the send. */
static bool post_send(rmc_fabric_peer_t *peer, rmc_op_t *op)
{
    rmc_fabric_t *fabric = peer->fabric;
    rmc_endpoint_t *endpoint = rmc_connection_endpoint(peer);
    rmc_op_t *bounce = NULL;

    if (rmc_device_needs_descriptors(&fabric->device)) {
        if ((bounce = rmc_pool_take(&fabric->pools[RMC_POOL_BOUNCES], RMC_OP_SEND)) == NULL)
            return false;
        memcpy(bounce->bytes, op->bytes, op->size);
    }
    const rmc_op_t *source = bounce != NULL ? bounce : op;
    if (fi_send(endpoint->ep, source->bytes, op->size, source->descriptor, peer->connection.address,
                &op->context) != 0) {
        rmc_pool_give(bounce);
        return false;
    }
    op->bounce = bounce;
    rmc_completions_expect(endpoint, op);
    return true;
}

/* A goodbye is not injected, since its completion says when the peer's address can go. */
static bool post_message(rmc_fabric_peer_t *peer, rmc_op_t *op, unsigned flags)
{
    rmc_fabric_t *fabric = peer->fabric;
    bool inject =
        op->size <= fabric->device.info->tx_attr->inject_size && !(flags & RMC_HEADER_BYE);

    assert(peer->connection.state == RMC_CONNECTION_OPEN);
    if (op->state != RMC_OP_UNPOSTED || !rmc_fabric_peer_may_post(peer))
        return false;
    write_header(peer, op, flags);
    if (inject ? fi_inject(rmc_connection_endpoint(peer)->ep, op->bytes, op->size,
                           peer->connection.address) != 0
               : !post_send(peer, op))
        return false;

    op->number = peer->credit.next++;
    fabric->highest_number = rmc_max(fabric->highest_number, op->number);
    peer->credit.told = peer->credit.seen;
    peer->must_ask = peer->must_answer = false;
    peer->refused_ns = 0;
    return true;
}

bool rmc_messages_post_empty(rmc_fabric_peer_t *peer, unsigned flags)
{
    rmc_op_t *op = peer->posted[RMC_OP_SEND] < SENDS_POSTED_MAX ? begin_message(peer) : NULL;
    if (op == NULL)
        return false;

    bool posted = post_message(peer, op, flags);
    if (op->state == RMC_OP_UNPOSTED)
        rmc_pool_give(op);
    return posted;
}

static rmc_outcome_t post_queue(rmc_fabric_peer_t *peer, rmc_queue_kind_t kind)
{
    rmc_queue_t *queue = &peer->queues[kind];
    unsigned reserve = kind == RMC_QUEUE_CONTROL ? RMC_RESERVE_EMPTY : RMC_RESERVE_CONTROL;

    while (queue->count > 0 && peer->posted[RMC_OP_SEND] < SENDS_POSTED_MAX) {
        rmc_op_t *op = RMC_LIST_FIRST(&queue->ops, rmc_op_t, in_queue);
        if (!rmc_credit_allows(&peer->credit, reserve))
            return RMC_OUTCOME_NO_CREDIT;
        if (!post_message(peer, op, 0))
            return RMC_OUTCOME_REFUSED;
        rmc_queue_remove(queue, op);
        rmc_queue_append(&peer->queues[RMC_QUEUE_UNACKED], op);
    }
    return RMC_OUTCOME_DONE;
}

rmc_outcome_t rmc_messages_post(rmc_fabric_peer_t *peer)
{
    rmc_outcome_t outcome = RMC_OUTCOME_DONE;
    bool lacks_receives = rmc_device_has_connections(&peer->fabric->device) &&
                          rmc_messages_post_receives(peer->fabric, peer) != 0;

    for (rmc_queue_kind_t kind = 0; kind < RMC_QUEUE_UNACKED && outcome == RMC_OUTCOME_DONE; kind++)
        outcome = post_queue(peer, kind);

    bool header_is_due = peer->must_ask || peer->must_answer || rmc_credit_is_owed(&peer->credit);
    if (outcome != RMC_OUTCOME_REFUSED && header_is_due && !rmc_messages_post_empty(peer, 0))
        return RMC_OUTCOME_REFUSED;
    return lacks_receives ? RMC_OUTCOME_REFUSED : outcome;
}

void rmc_messages_on_sent(rmc_op_t *op)
{
    rmc_fabric_peer_t *peer = op->peer;

    rmc_pool_give(op->bounce);
    op->bounce = NULL;
    rmc_fabric_peer_schedule(peer);
    if (!rmc_listed(&op->in_queue)) {
        rmc_pool_give(op);
    } else if (op->error != 0 && rmc_connection_is_current(op)) {
        /* With FI_EP_RDM, a send fails alone. */
        rmc_queue_remove(&peer->queues[RMC_QUEUE_UNACKED], op);
        if (++op->failures < RMC_FAILURES_MAX)
            rmc_queue_append(&peer->queues[RMC_QUEUE_RESEND], op);
        else
            rmc_pool_give(op);
    }
}

static int post_receives(rmc_fabric_t *fabric, rmc_endpoint_t *endpoint, rmc_fabric_peer_t *peer,
                         size_t wanted)
{
    rmc_pool_t *pool = &fabric->pools[RMC_POOL_RECEIVES];

    for (; endpoint->ep != NULL && endpoint->receives < wanted; endpoint->receives++) {
        rmc_op_t *op = rmc_pool_take(pool, RMC_OP_RECEIVE);
        if (op == NULL)
            return pool->error;
        ssize_t rc = fi_recv(endpoint->ep, op->bytes, RMC_MESSAGE_MAX, op->descriptor,
                             FI_ADDR_UNSPEC, &op->context);
        if (rc != 0) {
            rmc_pool_give(op);
            return (int)rc;
        }
        op->peer = peer;
        rmc_completions_expect(endpoint, op);
    }
    return 0;
}

int rmc_messages_post_receives(rmc_fabric_t *fabric, rmc_fabric_peer_t *peer)
{
    if (peer != NULL && rmc_device_has_connections(&fabric->device))
        return post_receives(fabric, &peer->connection.own, peer,
                             peer->credit.window + RMC_SPARE_RECEIVES);

    int rc = post_receives(
        fabric, &fabric->shared, NULL,
        rmc_min(fabric->granted + SHARED_SPARE_RECEIVES, fabric->device.max_receives));
    if (rc == -FI_EAGAIN)
        rmc_fabric_wake_at(fabric, rmc_clock_ns(CLOCK_MONOTONIC) + RMC_RECEIVE_RETRY_NS);
    return rc;
}
