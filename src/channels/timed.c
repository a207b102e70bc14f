#include "channels/timed.h"

#include "channels/dispatch.h"
#include "core/membership/subscriptions.h"

#include <rmcast/extension.h>
#include <stdlib.h>

#define BYTES_MAX (64 * RMC_MIB)

/* A due message looks for its link, and then for its receipt, with backoff between these. */
#define CHECK_FIRST_NS (250 * RMC_US)
#define CHECK_MAX_NS (16 * RMC_MS)

typedef struct outgoing {
    rmc_timed_t *timed;
    rmc_list_t in_timed;
    rmc_timer_t timer;
    uint64_t id;
    uint64_t check_ns;
    rmc_name_t to;
    const rmc_link_t *link; /* on which it has been queued, or NULL */
    uint32_t last_frame;
    rmc_tag_t tag;
    uint32_t size;
    uint8_t data[];
} outgoing_t;

typedef struct incoming {
    rmc_queued_event_t queued_event;
    rmc_message_t message;
    size_t filled;
    uint64_t data[];
} incoming_t;

void rmc_timed_init(rmc_timed_t *timed, rmc_context_t *ctx, rmc_membership_t *membership)
{
    *timed = (rmc_timed_t){.ctx = ctx, .membership = membership};
    rmc_list_init(&timed->waiting);
    rmc_list_init(&timed->due);
}

static void destroy(outgoing_t *outgoing)
{
    rmc_timed_t *timed = outgoing->timed;

    timed->bytes -= sizeof *outgoing + outgoing->size;
    rmc_map_remove(&timed->by_id, outgoing->id, outgoing);
    rmc_list_remove(&outgoing->in_timed);
    rmc_disarm(timed->ctx, &outgoing->timer);
    free(outgoing);
}

void rmc_timed_fini(rmc_timed_t *timed)
{
    RMC_LIST_EACH (outgoing_t, outgoing, &timed->waiting, in_timed)
        destroy(outgoing);
    RMC_LIST_EACH (outgoing_t, outgoing, &timed->due, in_timed)
        destroy(outgoing);
    rmc_map_fini(&timed->by_id, NULL);
    rmc_map_fini(&timed->arriving, free);
}

/* Sending */

static void queue_pieces(outgoing_t *outgoing, rmc_link_t *link)
{
    rmc_frame_t piece = {.kind = RMC_FRAME_TIMED, .number = outgoing->tag, .size = outgoing->size};
    size_t at = 0;

    do {
        piece.piece_size = (uint8_t)rmc_min(outgoing->size - at, RMC_FRAME_PIECE_MAX);
        memcpy(piece.name, outgoing->data + at, piece.piece_size);
        rmc_link_queue_frame(link, &piece);
        at += piece.piece_size;
    } while (at < outgoing->size);
    outgoing->link = link;
    outgoing->last_frame = rmc_frame_queue_next_number(rmc_link_frames(link)) - 1;
}

/* Returns whether the message needs nothing more. */
static bool advance(outgoing_t *outgoing)
{
    rmc_membership_t *membership = outgoing->timed->membership;
    rmc_name_t to = outgoing->to;

    if (outgoing->link != NULL)
        return !rmc_frame_queue_is_unconfirmed(rmc_link_frames(outgoing->link),
                                               outgoing->last_frame);
    if (rmc_membership_resolve(membership, &to) != 0)
        return true;
    rmc_link_t *link = rmc_membership_reach(membership, &to);
    if (link != NULL && rmc_peer_is_usable(link))
        queue_pieces(outgoing, link);
    return false;
}

static void on_timer(rmc_timer_t *timer)
{
    outgoing_t *outgoing = RMC_OWNER(timer, outgoing_t, timer);
    rmc_timed_t *timed = outgoing->timed;

    rmc_map_remove(&timed->by_id, outgoing->id, outgoing);
    rmc_list_remove(&outgoing->in_timed);
    rmc_list_append(&timed->due, &outgoing->in_timed);
    if (advance(outgoing)) {
        destroy(outgoing);
        return;
    }
    rmc_rearm_in(timed->ctx, timer, outgoing->check_ns);
    outgoing->check_ns = rmc_min(2 * outgoing->check_ns, CHECK_MAX_NS);
}

int rmc_timed_add(rmc_timed_t *timed, const rmc_name_t *to, rmc_tag_t tag, const void *data,
                  size_t size, uint64_t at_ns, uint64_t *id)
{
    if (timed->bytes > BYTES_MAX)
        return RMC_ELIMIT;
    outgoing_t *outgoing = malloc(sizeof *outgoing + size);
    if (outgoing == NULL || rmc_map_put(&timed->by_id, timed->next_id, outgoing) != 0) {
        free(outgoing);
        return RMC_ENOMEM;
    }

    *outgoing = (outgoing_t){
        .timed = timed,
        .timer.fire = on_timer,
        .id = timed->next_id++,
        .check_ns = CHECK_FIRST_NS,
        .to = *to,
        .tag = tag,
        .size = (uint32_t)size,
    };
    if (size > 0)
        memcpy(outgoing->data, data, size);
    timed->bytes += sizeof *outgoing + size;
    rmc_list_append(&timed->waiting, &outgoing->in_timed);
    rmc_arm_at(timed->ctx, &outgoing->timer, at_ns);
    *id = outgoing->id;
    return 0;
}

int rmc_timed_move(rmc_timed_t *timed, uint64_t id, uint64_t at_ns)
{
    outgoing_t *outgoing = rmc_map_get(&timed->by_id, id);

    if (outgoing == NULL)
        return RMC_ENOENT;
    if (at_ns == RMC_NEVER) {
        destroy(outgoing);
    } else {
        rmc_disarm(timed->ctx, &outgoing->timer);
        rmc_arm_at(timed->ctx, &outgoing->timer, at_ns);
    }
    return 0;
}

void rmc_timed_send_all(rmc_timed_t *timed)
{
    RMC_LIST_EACH (outgoing_t, outgoing, &timed->waiting, in_timed)
        on_timer(&outgoing->timer);
}

void rmc_timed_on_peer_down(rmc_timed_t *timed, const rmc_link_t *link)
{
    incoming_t *incoming = rmc_map_get(&timed->arriving, (uintptr_t)link);

    rmc_map_remove(&timed->arriving, (uintptr_t)link, incoming);
    free(incoming);
    RMC_LIST_EACH (outgoing_t, outgoing, &timed->due, in_timed) {
        if (outgoing->link == link)
            outgoing->link = NULL;
    }
}

/* Receiving */

static void deliver(rmc_queued_event_t *queued_event, rmc_dispatcher_t *dispatcher)
{
    const rmc_message_t *message = &RMC_OWNER(queued_event, incoming_t, queued_event)->message;

    if (dispatcher == NULL || message->channel->closed)
        return;
    const rmc_posted_receive_t *posted =
        rmc_receive_table_match(message->channel, message->tag, &message->sender);
    if (posted == NULL || posted->callback == NULL || posted->once)
        return;

    rmc_message_fn callback = posted->callback;
    void *arg = posted->arg;
    rmc_dispatch_enter(dispatcher);
    callback(message, arg);
    rmc_dispatch_leave(dispatcher);
}

static int begin_receiving(rmc_timed_t *timed, const rmc_link_t *link, const rmc_frame_t *frame,
                           incoming_t **out)
{
    if (frame->size > RMC_TIMED_SIZE_MAX)
        return RMC_EPROTO;
    incoming_t *incoming = malloc(sizeof *incoming + frame->size);
    if (incoming == NULL || rmc_map_put(&timed->arriving, (uintptr_t)link, incoming) != 0) {
        free(incoming);
        return RMC_ENOMEM;
    }

    *incoming = (incoming_t){
        .queued_event.run = deliver,
        .message = {.data = incoming->data,
                    .size = frame->size,
                    .tag = frame->number,
                    .sender = *rmc_link_name(link)},
    };
    *out = incoming;
    return 0;
}

int rmc_timed_on_frame(rmc_timed_t *timed, rmc_link_t *link, const rmc_frame_t *frame)
{
    const rmc_subscription_t *lane =
        rmc_subscriptions_find(timed->membership, RMC_SUBSCRIPTION_LANE);
    incoming_t *incoming = rmc_map_get(&timed->arriving, (uintptr_t)link);

    if (lane == NULL)
        return 0;
    int rc = incoming != NULL ? 0 : begin_receiving(timed, link, frame, &incoming);
    if (rc != 0)
        return rc;
    if (frame->piece_size > incoming->message.size - incoming->filled)
        return RMC_EPROTO;

    memcpy((char *)incoming->data + incoming->filled, frame->name, frame->piece_size);
    incoming->filled += frame->piece_size;
    if (incoming->filled == incoming->message.size) {
        rmc_map_remove(&timed->arriving, (uintptr_t)link, incoming);
        incoming->message.channel = rmc_subscription_channel(lane);
        rmc_context_post(timed->ctx, &(rmc_queued_event_t *){&incoming->queued_event});
    }
    return 0;
}
