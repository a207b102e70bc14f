/* What the program hears of an agreed channel beside its messages: events and completions. */
#include "agreed/internal.h"

static void queue_undelivered(rmc_agreed_t *agreed, rmc_name_t receiver, uint64_t first_seq,
                              uint64_t end_seq, int status)
{
    rmc_dispatch_queue(agreed->dispatcher, &(rmc_event_t){.kind = RMC_EVENT_UNDELIVERED,
                                                          .status = status,
                                                          .channel = agreed->channel,
                                                          .peer = receiver,
                                                          .first_seq = first_seq,
                                                          .last_seq = end_seq - 1});
}

static void update_completions(rmc_agreed_t *agreed)
{
    rmc_endpoint_t *endpoint = &agreed->endpoint;
    rmc_outbox_progress_t progress = rmc_replica_outbox_progress(&endpoint->replica);

    if (endpoint->unnamed_end_seq != 0) {
        rmc_completion_queue_add_unnamed(&agreed->channel->completions, endpoint->unnamed_first_seq,
                                         endpoint->unnamed_end_seq);
        queue_undelivered(agreed, rmc_rank_name(endpoint->replicas->ctx, RMC_RANK_NONE),
                          endpoint->unnamed_first_seq, endpoint->unnamed_end_seq, RMC_ENOMEM);
        endpoint->unnamed_end_seq = 0;
    }
    RMC_LIST_EACH (rmc_endpoint_undelivered_t, entry, &endpoint->undelivered, range.in_queue)
        queue_undelivered(agreed, entry->range.receiver, entry->range.first_seq,
                          entry->range.end_seq, entry->status);
    rmc_completion_queue_update(agreed->channel,
                                &(rmc_acked_state_t){progress.settled_seq, progress.subscribed_from,
                                                     progress.subscribed_until},
                                &endpoint->undelivered);
}

void rmc_agreed_sync(rmc_agreed_t *agreed)
{
    rmc_replica_t *replica = &agreed->endpoint.replica;
    int unraised_loss = agreed->known.loss;

    agreed->known = rmc_endpoint_take_summary(&agreed->endpoint);
    if (agreed->known.loss == 0)
        agreed->known.loss = unraised_loss;
    rmc_replica_clear_loss(replica);
    agreed->sending.room = rmc_replica_window(replica);
    update_completions(agreed);
}

/* Does nothing if an earlier callback has closed the channel. */
static void raise_now(rmc_agreed_t *agreed, rmc_event_t event)
{
    event.channel = agreed->channel;
    if (event.channel != NULL)
        rmc_dispatch_event(agreed->dispatcher, &event);
}

static void raise_quorum(rmc_agreed_t *agreed, bool is_lost)
{
    if (!rmc_agreed_may_call_back(agreed) || agreed->reported.quorum_lost == is_lost)
        return;
    agreed->reported.quorum_lost = is_lost;
    raise_now(agreed,
              (rmc_event_t){.kind = RMC_EVENT_QUORUM, .status = is_lost ? RMC_ENOQUORUM : 0});
}

bool rmc_agreed_raise_changes(rmc_agreed_t *agreed)
{
    rmc_endpoint_summary_t *known = &agreed->known;

    /* The replica may have rejoined while the program was away. */
    if (known->loss == RMC_ENOQUORUM)
        raise_quorum(agreed, true);
    if (rmc_agreed_may_call_back(agreed) && known->loss != 0) {
        rmc_event_t loss = {
            .kind = RMC_EVENT_LOSS,
            .status = known->loss,
            .peer = rmc_rank_name(agreed->endpoint.replicas->ctx, RMC_RANK_NONE),
            .last_seq = RMC_SEQ_OPEN,
        };
        known->loss = 0;
        agreed->reported.is_outside_view = true;
        agreed->channel->shared.messages_lost++;
        raise_now(agreed, loss);
    }
    raise_quorum(agreed, known->quorum_lost);
    if (rmc_agreed_may_call_back(agreed) && agreed->reported.receivers != known->receivers &&
        (agreed->channel->direction & RMC_XMIT)) {
        agreed->reported.receivers = known->receivers;
        raise_now(agreed,
                  (rmc_event_t){.kind = RMC_EVENT_RECEIVERS, .receivers = known->receivers});
    }
    return rmc_agreed_may_call_back(agreed);
}

void rmc_agreed_raise_writable(rmc_agreed_t *agreed)
{
    rmc_agreed_window_t window = agreed->sending.window;

    if (window == RMC_AGREED_WINDOW_OPEN || !rmc_agreed_may_call_back(agreed) ||
        agreed->channel->reserved || agreed->sending.room < agreed->window_bytes / 2)
        return;
    agreed->sending.window = RMC_AGREED_WINDOW_OPEN;
    if (window == RMC_AGREED_WINDOW_REFUSED)
        raise_now(agreed, (rmc_event_t){.kind = RMC_EVENT_WRITABLE});
}

void rmc_agreed_raise_view(rmc_agreed_t *agreed, bool is_first)
{
    const rmc_epoch_t *view = agreed->reported.view;

    agreed->channel->unready = 0;
    agreed->reported.is_outside_view = false;
    raise_now(agreed, (rmc_event_t){.kind = RMC_EVENT_VIEW,
                                    .peer = view->members[view->leader].name,
                                    .first_seq = view->view_number,
                                    .last_seq = view->view_number,
                                    .receivers = view->count});
    if (is_first)
        raise_now(agreed, (rmc_event_t){.kind = RMC_EVENT_READY});
}
