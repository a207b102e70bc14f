/* The run loop. In each round of the dispatcher, an agreed channel runs its replica and gives the
 * program a batch of deliveries. */
#include "agreed/internal.h"

#include <stdlib.h>

/* After a batch of this size the replica acknowledges, and other channels get their turn. */
#define BATCH_BYTES (256 * RMC_KIB)

void rmc_agreed_set_alarm(rmc_agreed_t *agreed, uint64_t at_ns)
{
    if (at_ns >= agreed->alarm_ns)
        return;
    agreed->alarm_ns = at_ns;
    agreed->ops->set_alarm(&agreed->alarm, at_ns);
}

void rmc_agreed_on_alarm(rmc_alarm_t *alarm)
{
    rmc_agreed_t *agreed = RMC_OWNER(alarm, rmc_agreed_t, alarm);

    agreed->alarm_ns = RMC_NEVER;
    rmc_agreed_schedule(agreed);
}

/* Calls the program's `save` or `load`. Returns 0 or its error. */
static int call_state_function(rmc_agreed_t *agreed,
                               int (*function)(rmc_channel_t *, rmc_buffer_t *, void *),
                               rmc_buffer_t *state)
{
    rmc_channel_t *channel = agreed->channel;

    rmc_dispatch_enter(agreed->dispatcher);
    int rc = function(channel, state, agreed->state_ops.arg);
    rmc_dispatch_leave(agreed->dispatcher);
    return rc < 0 ? rc : 0;
}

static int save_state(rmc_agreed_t *agreed)
{
    rmc_buffer_t state = {0};
    size_t size;

    int rc = call_state_function(agreed, agreed->state_ops.save, &state);
    const void *data = rmc_buffer_unread(&state, &size);
    if (agreed->channel != NULL)
        rc = rmc_replica_on_state_saved(&agreed->replica, rc, data, size);
    rmc_buffer_fini(&state);
    return rc;
}

static void load_state(rmc_agreed_t *agreed, const rmc_delivery_t *delivery)
{
    rmc_buffer_t state;

    rmc_buffer_view(&state, delivery->data, delivery->size);
    int rc = call_state_function(agreed, agreed->state_ops.load, &state);
    if (agreed->channel != NULL)
        rmc_replica_on_state_loaded(&agreed->replica, rc);
}

/* Nothing may overtake a message that a receive matches, so the message stays in the log until that
 * receive is armed. RMC_EAGAIN says so. */
static int deliver_message(rmc_channel_t *channel, const rmc_delivery_t *delivery)
{
    rmc_message_t message = {
        .data = delivery->data,
        .size = delivery->size,
        .seq = delivery->header.number,
        .tag = delivery->header.tag,
        .kind = delivery->header.kind,
        .flags = delivery->header.number == 0 ? RMC_MESSAGE_RESTART : 0U,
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

static int deliver(rmc_agreed_t *agreed, rmc_delivery_kind_t kind, const rmc_delivery_t *delivery)
{
    int rc = 0;

    if (RMC_LIKELY(kind == RMC_DELIVERY_MESSAGE)) {
        rc = deliver_message(agreed->channel, delivery);
        /* Every member finds the same iovec table malformed, and so skips the same message. */
        if (rc == RMC_EPROTO)
            rmc_replica_count_invalid(&agreed->replica);
        else if (rc != 0)
            return rc;
        if (agreed->channel != NULL)
            rmc_replica_consume(&agreed->replica);
        return 0;
    }
    if (kind == RMC_DELIVERY_VIEW)
        rmc_agreed_raise_view(agreed);
    else if (kind == RMC_DELIVERY_SAVE)
        rc = save_state(agreed);
    else
        load_state(agreed, delivery);
    return rc;
}

/* Returns whether the replica has something new to act on. */
static bool deliver_batch(rmc_agreed_t *agreed)
{
    rmc_dispatcher_t *dispatcher = agreed->dispatcher;
    rmc_replica_t *replica = &agreed->replica;
    uint64_t consumed = rmc_replica_consumed(replica);
    uint64_t bytes = 0;
    int rc = 0;

    agreed->awaits_receive = false;
    rmc_agreed_raise_changes(agreed);
    while (rc == 0 && rmc_agreed_may_call_back(agreed) &&
           rmc_replica_consumed(replica) < rmc_replica_committed(replica)) {
        rmc_delivery_t delivery = {0};
        if (bytes > BATCH_BYTES || rmc_dispatch_must_yield(dispatcher)) {
            rmc_agreed_schedule(agreed);
            break;
        }
        rmc_delivery_kind_t kind = rmc_replica_next(replica, &delivery);
        /* The replica returns a view only once, so its event is queued even on a disabled node. */
        if (RMC_UNLIKELY(rmc_replica_loss(replica) != 0) && !rmc_agreed_raise_changes(agreed) &&
            (agreed->channel == NULL || kind != RMC_DELIVERY_VIEW))
            break;
        if (kind == RMC_DELIVERY_NONE)
            return true;
        bytes += RMC_MSG_HEADER_SIZE + delivery.size;
        dispatcher->interrupted = false;
        rc = deliver(agreed, kind, &delivery);
    }
    agreed->must_retry |= rc == RMC_ENOMEM;
    if (rc == RMC_EAGAIN && agreed->channel != NULL) {
        agreed->awaits_receive = true;
        if (!agreed->channel->paused)
            rmc_list_append(&dispatcher->blocked, &agreed->channel->in_blocked);
    }
    return rmc_replica_consumed(replica) != consumed || (bytes > 0 && rc == 0);
}

/* Entries that were ordered together are sent together. Otherwise the first would go in a packet of
 * its own, and each member would vote twice. */
static uint64_t run_in_one_burst(rmc_agreed_t *agreed, uint64_t now_ns)
{
    if (!rmc_replica_has_burst(&agreed->replica))
        return rmc_replica_run(&agreed->replica, now_ns);
    agreed->ops->begin_burst(agreed->node, now_ns);
    uint64_t deadline_ns = rmc_replica_run(&agreed->replica, now_ns);
    agreed->ops->end_burst(agreed->node);
    return deadline_ns;
}

static void run_replica(rmc_agreed_t *agreed)
{
    rmc_replica_t *replica = &agreed->replica;
    uint64_t now_ns = agreed->ops->now_ns(agreed->node);

    rmc_agreed_transport_update(agreed);
    rmc_replica_set_awaited(replica, agreed->sending.window != RMC_AGREED_WINDOW_OPEN ||
                                         agreed->sending.awaited_seq >
                                             rmc_replica_outbox_progress(replica).settled_seq);
    rmc_replica_state_t state = rmc_replica_state(replica);
    uint64_t deadline_ns = run_in_one_burst(agreed, now_ns);

    if (agreed->transport.updated_epoch != rmc_replica_epoch(replica)->id ||
        state != rmc_replica_state(replica))
        rmc_agreed_schedule(agreed);
    if (agreed->must_retry)
        deadline_ns = rmc_min(deadline_ns, now_ns + RMC_AGREED_RETRY_NS);
    if (agreed->close_deadline_ns > now_ns)
        deadline_ns = rmc_min(deadline_ns, agreed->close_deadline_ns);
    agreed->must_retry = false;
    rmc_agreed_set_alarm(agreed, deadline_ns);
    if (agreed->channel->completions.acked.settled_seq !=
        rmc_replica_outbox_progress(replica).settled_seq)
        rmc_agreed_update_completions(agreed);
}

void rmc_agreed_release(rmc_agreed_t *agreed)
{
    /* A running callback may still be reading its message from the replica's log. */
    if (agreed->running)
        return;
    rmc_list_remove(&agreed->delivery_source.in_due);
    rmc_replica_fini(&agreed->replica);
    free(agreed->sending.expected);
    free(agreed->sending.reservation);
    free(agreed);
}

void rmc_agreed_run(rmc_delivery_source_t *source)
{
    rmc_agreed_t *agreed = RMC_OWNER(source, rmc_agreed_t, delivery_source);
    rmc_channel_t *channel = rmc_channel_ref(agreed->channel);
    rmc_replica_t *replica = &agreed->replica;

    agreed->running = true;
    run_replica(agreed);
    if ((deliver_batch(agreed) || agreed->must_retry) && agreed->channel != NULL) {
        uint64_t committed = rmc_replica_committed(replica);
        bool was_sending_state = rmc_replica_is_sending_state(replica);
        run_replica(agreed);
        if (rmc_replica_committed(replica) != committed ||
            (was_sending_state && !rmc_replica_is_sending_state(replica)))
            rmc_agreed_schedule(agreed);
    }
    rmc_agreed_raise_changes(agreed);
    rmc_agreed_raise_writable(agreed);
    if (agreed->channel != NULL && rmc_dispatch_is_disabled(agreed->dispatcher))
        rmc_agreed_schedule(agreed);
    agreed->running = false;
    if (agreed->channel == NULL)
        rmc_agreed_release(agreed);
    rmc_channel_unref(channel);
}
