/* An agreed channel's turn in a round: runs the replica, and hands the program what it has. */
#include "agreed/inside.h"

#include <stdlib.h>

/* Then the replica acknowledges, and other channels get their turn. */
#define BATCH_BYTES (256 * RMC_KIB)
#define RETRY_NS (10 * RMC_MS)

void rmc_agreed_wake(rmc_agreed_t *agreed)
{
    rmc_list_append(&rmc_node_dispatcher(agreed->node)->due_sources,
                    &agreed->delivery_source.in_due);
}

void rmc_agreed_set_alarm(rmc_agreed_t *agreed, uint64_t at_ns)
{
    if (at_ns >= agreed->alarm_ns)
        return;
    agreed->alarm_ns = at_ns;
    rmc_alarm_set(&agreed->alarm, at_ns);
}

void rmc_agreed_on_alarm(rmc_alarm_t *alarm)
{
    rmc_agreed_t *agreed = RMC_OWNER(alarm, rmc_agreed_t, alarm);

    agreed->alarm_ns = RMC_NEVER;
    rmc_agreed_wake(agreed);
}

static rmc_acked_state_t standing_of(const rmc_replica_t *replica)
{
    return (rmc_acked_state_t){replica->outbox.first, replica->subscribed_from,
                               replica->subscribed_until};
}

void rmc_agreed_update_ledger(rmc_agreed_t *agreed)
{
    rmc_acked_state_t acked = standing_of(&agreed->replica);
    rmc_list_t none;

    rmc_list_init(&none);
    rmc_completion_queue_update(agreed->channel, &acked, &none);
}

static void record_miss(rmc_agreed_t *agreed, const rmc_event_t *event)
{
    rmc_acked_state_t acked = standing_of(&agreed->replica);
    rmc_undelivered_t *undelivered_range = malloc(sizeof *undelivered_range);
    rmc_list_t undelivered_ranges;

    if (undelivered_range == NULL) {
        rmc_completion_queue_add_unnamed(&agreed->channel->completions, event->first_seq,
                                         event->last_seq + 1);
        return;
    }
    *undelivered_range = (rmc_undelivered_t){
        .receiver = event->peer, .first_seq = event->first_seq, .end_seq = event->last_seq + 1};
    rmc_list_init(&undelivered_ranges);
    rmc_list_append(&undelivered_ranges, &undelivered_range->in_queue);
    rmc_completion_queue_update(agreed->channel, &acked, &undelivered_ranges);
}

void rmc_agreed_tell(rmc_replica_t *replica, const rmc_event_t *event)
{
    rmc_agreed_t *agreed = RMC_OWNER(replica, rmc_agreed_t, replica);
    rmc_event_t named = *event;

    if (event->kind == RMC_EVENT_UNDELIVERED)
        record_miss(agreed, event);
    named.channel = agreed->channel;
    rmc_dispatch_queue(rmc_node_dispatcher(agreed->node), &named);
}

/* Any callback may close the channel. */
static void raise_now(rmc_agreed_t *agreed, rmc_event_t event)
{
    event.channel = agreed->channel;
    if (event.channel != NULL)
        rmc_dispatch_event(rmc_node_dispatcher(agreed->node), &event);
}

static bool may_call(const rmc_agreed_t *agreed)
{
    return agreed->channel != NULL && !rmc_node_dispatcher(agreed->node)->disabled;
}

/* Returns whether the program has heard all that must come before the next delivery. */
static bool raise_news(rmc_agreed_t *agreed)
{
    rmc_replica_t *replica = &agreed->replica;
    const char *job = replica->settings.name.job;

    if (may_call(agreed) && agreed->told_blocked != replica->blocked) {
        agreed->told_blocked = replica->blocked;
        raise_now(agreed, (rmc_event_t){.kind = RMC_EVENT_QUORUM,
                                        .status = replica->blocked ? RMC_ENOQUORUM : 0});
    }
    if (may_call(agreed) && replica->loss != 0) {
        int status = replica->loss;
        replica->loss = 0;
        raise_now(agreed, (rmc_event_t){.kind = RMC_EVENT_LOSS,
                                        .status = status,
                                        .peer = {.job = job, .rank = RMC_RANK_NONE},
                                        .last_seq = RMC_SEQ_OPEN});
    }
    if (may_call(agreed) && agreed->told_receivers != rmc_replica_receivers(replica) &&
        (agreed->channel->direction & RMC_XMIT)) {
        agreed->told_receivers = rmc_replica_receivers(replica);
        raise_now(agreed,
                  (rmc_event_t){.kind = RMC_EVENT_RECEIVERS, .receivers = agreed->told_receivers});
    }
    return may_call(agreed);
}

static void raise_writable(rmc_agreed_t *agreed)
{
    const rmc_replica_t *replica = &agreed->replica;

    if (!agreed->sends_wait || !may_call(agreed) || agreed->channel->reserved ||
        replica->outbox.bytes > replica->settings.window / 2)
        return;
    bool owed = agreed->owes_writable;
    agreed->sends_wait = agreed->owes_writable = false;
    if (owed)
        raise_now(agreed, (rmc_event_t){.kind = RMC_EVENT_WRITABLE});
}

static void show_view(rmc_agreed_t *agreed)
{
    const rmc_epoch_t *epoch = &agreed->replica.shown;
    rmc_view_t *view = &agreed->view;
    bool first = !agreed->has_view;

    agreed->has_view = true;
    view->number = epoch->number;
    view->fresh = epoch->origin == epoch->id;
    view->count = epoch->count;
    for (unsigned i = 0; i < epoch->count; i++)
        view->members[i] = (rmc_view_member_t){
            .name = epoch->seats[i].name,
            .joined = epoch->seats[i].since == epoch->position,
            .receives = epoch->seats[i].flags & RMC_SEAT_RECEIVES,
        };
    agreed->senders = 0;
    for (unsigned i = 0; i < epoch->count; i++)
        agreed->senders += (epoch->seats[i].flags & RMC_SEAT_SENDS) != 0;
    agreed->channel->unready = 0;
    raise_now(agreed, (rmc_event_t){.kind = RMC_EVENT_VIEW,
                                    .first_seq = view->number,
                                    .last_seq = view->number,
                                    .receivers = view->count});
    if (first)
        raise_now(agreed, (rmc_event_t){.kind = RMC_EVENT_READY});
}

/* What one of the program's two functions for the state returns. */
static int call_for_state(rmc_agreed_t *agreed,
                          int (*function)(rmc_channel_t *, rmc_buffer_t *, void *),
                          rmc_buffer_t *state)
{
    rmc_channel_t *channel = agreed->channel;

    rmc_dispatch_enter(channel->dispatcher);
    int rc = function(channel, state, agreed->state.arg);
    rmc_dispatch_leave(channel->dispatcher);
    return rc < 0 ? rc : 0;
}

static int save(rmc_agreed_t *agreed)
{
    rmc_buffer_t state = {0};
    size_t size;

    int rc = call_for_state(agreed, agreed->state.save, &state);
    const void *data = rmc_buffer_unread(&state, &size);
    if (agreed->channel != NULL)
        rc = rmc_replica_give_state(&agreed->replica, rc, data, size);
    rmc_buffer_fini(&state);
    return rc;
}

static void load(rmc_agreed_t *agreed, const rmc_delivery_t *delivery)
{
    rmc_buffer_t state;

    rmc_buffer_view(&state, delivery->data, delivery->size);
    int rc = call_for_state(agreed, agreed->state.load, &state);
    if (agreed->channel != NULL)
        rmc_replica_took_state(&agreed->replica, rc);
}

/* Nothing overtakes a wanted message, so it waits where it is until its receive is posted. */
static int deliver(rmc_channel_t *channel, const rmc_delivery_t *delivery)
{
    rmc_message_t message = {
        .data = delivery->data,
        .size = delivery->size,
        .seq = delivery->head.number,
        .tag = delivery->head.tag,
        .kind = delivery->head.kind,
        .flags = delivery->head.number == 0 ? RMC_MESSAGE_RESTART : 0U,
        .channel = channel,
        .sender = *delivery->sender,
    };

    if (channel->paused || !(channel->listening || channel->dispatcher->any->listening))
        return RMC_EAGAIN;
    rmc_posted_receive_t *posted = rmc_receive_table_match(channel, message.tag, &message.sender);
    if (posted == NULL)
        return rmc_pending_queue_add(&message, NULL, NULL);
    if (!rmc_posted_receive_is_armed(posted))
        return RMC_EAGAIN;
    return rmc_dispatch_deliver(channel->dispatcher, posted, &message);
}

static int hand_over(rmc_agreed_t *agreed, rmc_delivery_kind_t kind, const rmc_delivery_t *delivery)
{
    int rc = 0;

    if (RMC_LIKELY(kind == RMC_DELIVERY_MESSAGE)) {
        rc = deliver(agreed->channel, delivery);
        /* Every member finds the same table of parts malformed, and so skips the same message. */
        agreed->replica.memos_invalid += rc == RMC_EPROTO;
        if (rc != 0 && rc != RMC_EPROTO)
            return rc;
        if (agreed->channel != NULL)
            rmc_replica_consume(&agreed->replica);
        return 0;
    }
    if (kind == RMC_DELIVERY_VIEW)
        show_view(agreed);
    else if (kind == RMC_DELIVERY_SAVE)
        rc = save(agreed);
    else
        load(agreed, delivery);
    return rc;
}

/* Events, and messages that were fetched back from the look-back, are older than the next one. */
static bool is_turn_over(const rmc_dispatcher_t *dispatcher)
{
    return dispatcher->yielding || !rmc_list_empty(&dispatcher->events) ||
           !rmc_list_empty(&dispatcher->due);
}

/* Returns whether the replica has something new to act on. */
static bool deliver_batch(rmc_agreed_t *agreed)
{
    rmc_dispatcher_t *dispatcher = rmc_node_dispatcher(agreed->node);
    rmc_replica_t *replica = &agreed->replica;
    uint64_t consumed = replica->consumed;
    uint64_t bytes = 0;
    int rc = 0;

    agreed->stuck = false;
    raise_news(agreed);
    while (rc == 0 && may_call(agreed) && replica->consumed < replica->committed) {
        rmc_delivery_t delivery = {0};
        if (bytes > BATCH_BYTES || is_turn_over(dispatcher)) {
            rmc_agreed_wake(agreed);
            break;
        }
        rmc_delivery_kind_t kind = rmc_replica_next(replica, &delivery);
        /* A view does not come again, so its event is queued if the node has been disabled. */
        if (RMC_UNLIKELY(replica->loss != 0) && !raise_news(agreed) &&
            (agreed->channel == NULL || kind != RMC_DELIVERY_VIEW))
            break;
        if (kind == RMC_DELIVERY_NONE)
            return true;
        bytes += RMC_MEMO_HEAD + delivery.size;
        dispatcher->interrupted = false;
        rc = hand_over(agreed, kind, &delivery);
    }
    agreed->must_retry |= rc == RMC_ENOMEM;
    if (rc == RMC_EAGAIN && agreed->channel != NULL) {
        agreed->stuck = true;
        if (!agreed->channel->paused)
            rmc_list_append(&dispatcher->blocked, &agreed->channel->in_blocked);
    }
    return replica->consumed != consumed || (bytes > 0 && rc == 0);
}

/* Entries that were ordered together leave together. Else the first would go in its own packet, and
 * each member would vote twice. */
static uint64_t run_in_one_burst(rmc_agreed_t *agreed, uint64_t now_ns)
{
    rmc_node_t *node = agreed->node;

    if (!rmc_replica_has_burst(&agreed->replica))
        return rmc_replica_run(&agreed->replica, now_ns);
    rmc_node_begin_burst(node, now_ns);
    uint64_t deadline_ns = rmc_replica_run(&agreed->replica, now_ns);
    rmc_engine_t *engine = rmc_node_lock(node);
    rmc_engine_flush(engine, true);
    rmc_engine_run(engine);
    rmc_node_unlock(node);
    return deadline_ns;
}

static void run_replica(rmc_agreed_t *agreed)
{
    rmc_replica_t *replica = &agreed->replica;
    uint64_t now_ns = rmc_node_now_ns(agreed->node);

    rmc_carriers_tend(agreed);
    replica->awaited = agreed->sends_wait || agreed->awaited_seq > replica->outbox.first;
    rmc_replica_state_t state = replica->state;
    uint64_t deadline_ns = run_in_one_burst(agreed, now_ns);

    if (agreed->tended_epoch != replica->epoch.id || state != replica->state)
        rmc_agreed_wake(agreed);
    if (agreed->must_retry)
        deadline_ns = rmc_min(deadline_ns, now_ns + RETRY_NS);
    if (agreed->leave_by_ns > now_ns)
        deadline_ns = rmc_min(deadline_ns, agreed->leave_by_ns);
    agreed->must_retry = false;
    rmc_agreed_set_alarm(agreed, deadline_ns);
    if (agreed->channel->completions.acked.settled_seq != replica->outbox.first)
        rmc_agreed_update_ledger(agreed);
}

void rmc_agreed_run(rmc_delivery_source_t *delivery_source)
{
    rmc_agreed_t *agreed = RMC_OWNER(delivery_source, rmc_agreed_t, delivery_source);
    rmc_channel_t *channel = rmc_channel_ref(agreed->channel);
    rmc_replica_t *replica = &agreed->replica;

    agreed->running = true;
    run_replica(agreed);
    if ((deliver_batch(agreed) || agreed->must_retry) && agreed->channel != NULL) {
        uint64_t committed = replica->committed;
        bool giving = replica->given.memo != NULL;
        run_replica(agreed);
        if (replica->committed != committed || (giving && replica->given.memo == NULL))
            rmc_agreed_wake(agreed);
    }
    raise_news(agreed);
    raise_writable(agreed);
    if (agreed->channel != NULL && rmc_node_dispatcher(agreed->node)->disabled)
        rmc_agreed_wake(agreed);
    agreed->running = false;
    if (agreed->channel == NULL)
        rmc_agreed_destroy(agreed);
    rmc_channel_unref(channel);
}
