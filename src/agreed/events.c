/* What the program hears of an agreed channel beside its messages: events, completions and the
 * protocol trace. */
#include "agreed/internal.h"

#include <stdlib.h>

/* Gives the completion queue the outbox's progress and, unless it is NULL, an undelivered range. */
static void update_completions(rmc_agreed_t *agreed, rmc_undelivered_t *range)
{
    rmc_outbox_progress_t progress = rmc_replica_outbox_progress(&agreed->replica);
    rmc_acked_state_t acked = {progress.settled_seq, progress.subscribed_from,
                               progress.subscribed_until};
    rmc_list_t ranges;

    rmc_list_init(&ranges);
    if (range != NULL)
        rmc_list_append(&ranges, &range->in_queue);
    rmc_completion_queue_update(agreed->channel, &acked, &ranges);
}

void rmc_agreed_update_completions(rmc_agreed_t *agreed)
{
    update_completions(agreed, NULL);
}

static void record_undelivered(rmc_agreed_t *agreed, const rmc_event_t *event)
{
    rmc_undelivered_t *range = malloc(sizeof *range);

    if (range == NULL) {
        rmc_completion_queue_add_unnamed(&agreed->channel->completions, event->first_seq,
                                         event->last_seq + 1);
        return;
    }
    *range = (rmc_undelivered_t){
        .receiver = event->peer, .first_seq = event->first_seq, .end_seq = event->last_seq + 1};
    update_completions(agreed, range);
}

void rmc_agreed_queue_event(rmc_replica_t *replica, const rmc_event_t *event)
{
    rmc_agreed_t *agreed = RMC_OWNER(replica, rmc_agreed_t, replica);
    rmc_event_t with_channel = *event;

    if (event->kind == RMC_EVENT_UNDELIVERED)
        record_undelivered(agreed, event);
    with_channel.channel = agreed->channel;
    rmc_dispatch_queue(agreed->dispatcher, &with_channel);
}

/* The log callback may call the library, so a line waits among the events until the replica has
 * returned. */
typedef struct trace_line {
    rmc_queued_event_t queued;
    char text[RMC_EVENT_TEXT_MAX];
} trace_line_t;

static void log_trace_line(rmc_queued_event_t *queued, rmc_dispatcher_t *dispatcher)
{
    if (dispatcher == NULL)
        return;
    rmc_dispatch_enter(dispatcher);
    dispatcher->on_log(RMC_LOG_DEBUG, RMC_OWNER(queued, trace_line_t, queued)->text,
                       dispatcher->arg);
    rmc_dispatch_leave(dispatcher);
}

/* Without memory the line is dropped. */
void rmc_agreed_queue_trace(rmc_replica_t *replica, const rmc_name_t *subject, const char *text)
{
    rmc_agreed_t *agreed = RMC_OWNER(replica, rmc_agreed_t, replica);
    trace_line_t *line = malloc(sizeof *line);
    if (line == NULL)
        return;

    line->queued = (rmc_queued_event_t){.run = log_trace_line};
    /* An error event has the wording that a line needs: the channel, the node, and the text. */
    rmc_event_describe(
        &(rmc_event_t){
            .kind = RMC_EVENT_ERROR, .channel = agreed->channel, .peer = *subject, .text = text},
        line->text);
    rmc_list_append(&agreed->dispatcher->events, &line->queued.in_queue);
}

/* Does nothing if an earlier callback has closed the channel. */
static void raise_now(rmc_agreed_t *agreed, rmc_event_t event)
{
    event.channel = agreed->channel;
    if (event.channel != NULL)
        rmc_dispatch_event(agreed->dispatcher, &event);
}

bool rmc_agreed_raise_changes(rmc_agreed_t *agreed)
{
    rmc_agreed_reported_t *reported = &agreed->reported;
    rmc_replica_t *replica = &agreed->replica;

    if (rmc_agreed_may_call_back(agreed) &&
        reported->quorum_lost != rmc_replica_has_lost_quorum(replica)) {
        reported->quorum_lost = !reported->quorum_lost;
        raise_now(agreed, (rmc_event_t){.kind = RMC_EVENT_QUORUM,
                                        .status = reported->quorum_lost ? RMC_ENOQUORUM : 0});
    }
    if (rmc_agreed_may_call_back(agreed) && rmc_replica_loss(replica) != 0) {
        rmc_event_t loss = {
            .kind = RMC_EVENT_LOSS,
            .status = rmc_replica_loss(replica),
            .peer = {.job = rmc_replica_settings(replica)->name.job, .rank = RMC_RANK_NONE},
            .last_seq = RMC_SEQ_OPEN,
        };
        rmc_replica_clear_loss(replica);
        raise_now(agreed, loss);
    }
    if (rmc_agreed_may_call_back(agreed) && reported->receivers != rmc_replica_receivers(replica) &&
        (agreed->channel->direction & RMC_XMIT)) {
        reported->receivers = rmc_replica_receivers(replica);
        raise_now(agreed,
                  (rmc_event_t){.kind = RMC_EVENT_RECEIVERS, .receivers = reported->receivers});
    }
    return rmc_agreed_may_call_back(agreed);
}

void rmc_agreed_raise_writable(rmc_agreed_t *agreed)
{
    rmc_agreed_window_t window = agreed->sending.window;

    if (window == RMC_AGREED_WINDOW_OPEN || !rmc_agreed_may_call_back(agreed) ||
        agreed->channel->reserved || !rmc_replica_is_half_empty(&agreed->replica))
        return;
    agreed->sending.window = RMC_AGREED_WINDOW_OPEN;
    if (window == RMC_AGREED_WINDOW_REFUSED)
        raise_now(agreed, (rmc_event_t){.kind = RMC_EVENT_WRITABLE});
}

void rmc_agreed_raise_view(rmc_agreed_t *agreed)
{
    const rmc_epoch_t *epoch = rmc_replica_delivered_epoch(&agreed->replica);
    rmc_agreed_reported_t *reported = &agreed->reported;
    rmc_view_t *view = &reported->view;
    bool first = !reported->has_view;

    reported->has_view = true;
    reported->senders = 0;
    view->number = epoch->view_number;
    view->fresh = epoch->state_origin == epoch->id;
    view->count = epoch->count;
    for (unsigned i = 0; i < epoch->count; i++) {
        const rmc_epoch_member_t *member = &epoch->members[i];
        view->members[i] = (rmc_view_member_t){
            .name = member->name,
            .joined = member->joined_at == epoch->position,
            .receives = member->flags & RMC_ROLE_RECEIVES,
        };
        reported->senders += (member->flags & RMC_ROLE_SENDS) != 0;
    }
    agreed->channel->unready = 0;
    raise_now(agreed, (rmc_event_t){.kind = RMC_EVENT_VIEW,
                                    .first_seq = view->number,
                                    .last_seq = view->number,
                                    .receivers = view->count});
    if (first)
        raise_now(agreed, (rmc_event_t){.kind = RMC_EVENT_READY});
}
