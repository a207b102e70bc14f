#include "stats/request.h"

#include "core/membership/membership.h"

#include <stdlib.h>

typedef struct request {
    rmc_queued_event_t queued_event;
    rmc_snapshot_fn done;
    void *arg;
    rmc_encoded_snapshot_t reply;
    unsigned flags;
    bool sent;
    int status;
    rmc_snapshot_t *snapshot;
} request_t;

/* This layer's state for a link. */
typedef struct link_state {
    request_t *request; /* this node's, while it is open */
    bool has_replied;
    uint32_t last_reply_frame;
} link_state_t;

static link_state_t *state_of(const rmc_link_t *link)
{
    return rmc_link_state(link, RMC_LAYER_STATS);
}

void rmc_stats_init(rmc_links_t *links, rmc_snapshot_source_t *source)
{
    rmc_links_add_layer(links, RMC_LAYER_STATS, source, sizeof(link_state_t));
}

static void run_callback(rmc_queued_event_t *queued_event, rmc_dispatcher_t *dispatcher)
{
    request_t *request = RMC_OWNER(queued_event, request_t, queued_event);

    if (dispatcher == NULL) {
        free(request->snapshot);
        return;
    }
    rmc_dispatch_enter(dispatcher);
    request->done(request->status, request->snapshot, request->arg);
    rmc_dispatch_leave(dispatcher);
}

static void finish(rmc_link_t *link, int status)
{
    request_t *request = state_of(link)->request;

    state_of(link)->request = NULL;
    request->status = status;
    free(request->reply.bytes);
    rmc_context_post(rmc_link_context(link), &(rmc_queued_event_t *){&request->queued_event});
}

int rmc_stats_request_send(rmc_link_t *link, unsigned flags, rmc_snapshot_fn done, void *arg)
{
    link_state_t *state = state_of(link);

    if (state->request != NULL)
        return RMC_EAGAIN;
    if ((state->request = malloc(sizeof *state->request)) == NULL)
        return RMC_ENOMEM;
    *state->request = (request_t){.queued_event.run = run_callback,
                                  .done = done,
                                  .arg = arg,
                                  .reply.limit = RMC_ENCODED_SNAPSHOT_MAX,
                                  .flags = flags};
    rmc_stats_request_on_usable(link);
    return 0;
}

void rmc_stats_request_on_usable(rmc_link_t *link)
{
    request_t *request = state_of(link)->request;

    if (request == NULL || request->sent || !rmc_peer_is_usable(link))
        return;
    rmc_link_survey(link);
    request->sent = true;
    rmc_link_queue_frame(
        link, &(rmc_frame_t){.kind = RMC_FRAME_STATS_REQUEST, .flags = (uint8_t)request->flags});
}

static int on_request(rmc_link_t *link, unsigned flags)
{
    link_state_t *state = state_of(link);

    /* A peer asks only once it has the last reply, which bounds what is queued for it. */
    if (state->has_replied &&
        rmc_frame_queue_is_unconfirmed(rmc_link_frames(link), state->last_reply_frame))
        return RMC_EPROTO;

    rmc_encoded_snapshot_t reply = {.limit = RMC_ENCODED_SNAPSHOT_MAX};
    rmc_snapshot_take(rmc_link_links(link), flags, &reply);
    for (size_t at = 0; reply.status == 0 && at < reply.size; at += RMC_FRAME_PIECE_MAX) {
        rmc_frame_t piece = {
            .kind = RMC_FRAME_STATS_REPLY,
            .flags = reply.size - at <= RMC_FRAME_PIECE_MAX ? RMC_FLAG_LAST : 0,
            .piece_size = (uint8_t)rmc_min(reply.size - at, RMC_FRAME_PIECE_MAX),
        };
        memcpy(piece.name, reply.bytes + at, piece.piece_size);
        rmc_link_queue_frame(link, &piece);
    }
    state->has_replied = reply.status == 0;
    state->last_reply_frame = rmc_frame_queue_next_number(rmc_link_frames(link)) - 1;
    free(reply.bytes);
    return reply.status;
}

static int on_reply(rmc_link_t *link, const rmc_frame_t *frame)
{
    request_t *request = state_of(link)->request;
    if (request == NULL)
        return RMC_EPROTO;

    rmc_encoded_snapshot_add(&request->reply, frame->name, frame->piece_size);
    if (frame->flags & RMC_FLAG_LAST)
        finish(link, rmc_snapshot_decode(&request->reply, rmc_own_name(rmc_link_context(link))->job,
                                         &request->snapshot));
    return 0;
}

int rmc_stats_request_on_frame(rmc_link_t *link, const rmc_frame_t *frame)
{
    return frame->kind == RMC_FRAME_STATS_REQUEST ? on_request(link, frame->flags)
                                                  : on_reply(link, frame);
}

void rmc_stats_request_on_peer_down(rmc_link_t *link)
{
    if (rmc_stats_request_is_open(link))
        finish(link, RMC_EPEER);
}

bool rmc_stats_request_is_open(const rmc_link_t *link)
{
    return state_of(link)->request != NULL;
}

void rmc_stats_request_move(rmc_link_t *from, rmc_link_t *to)
{
    state_of(to)->request = state_of(from)->request;
    state_of(from)->request = NULL;
}
