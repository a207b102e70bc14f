/* The program's deliveries. In a round of the dispatcher, an agreed channel takes what its replica
 * has committed, under the engine's lock, and runs the callbacks without that lock. */
#include "agreed/internal.h"

#include <stdlib.h>

/* After this many batches, other channels get their turn and the replica acknowledges. */
#define BATCHES_PER_RUN 8U

void rmc_agreed_on_wake(rmc_queued_event_t *wake, rmc_dispatcher_t *dispatcher)
{
    if (dispatcher != NULL)
        rmc_agreed_schedule(RMC_OWNER(wake, rmc_agreed_t, endpoint.wake));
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
    if (agreed->channel != NULL) {
        rc = rmc_replica_on_state_saved(rmc_agreed_lock(agreed), rc, data, size);
        rmc_agreed_unlock(agreed);
    }
    rmc_buffer_fini(&state);
    return rc;
}

static void load_state(rmc_agreed_t *agreed)
{
    const rmc_log_entry_t *msg = &agreed->delivery.entries[0];
    rmc_buffer_t state;

    rmc_buffer_view(&state, msg->bytes + RMC_MSG_HEADER_SIZE, msg->size - RMC_MSG_HEADER_SIZE);
    int rc = call_state_function(agreed, agreed->state_ops.load, &state);
    if (agreed->channel != NULL) {
        rmc_replica_on_state_loaded(rmc_agreed_lock(agreed), rc);
        rmc_agreed_unlock(agreed);
    }
}

/* Nothing may overtake a message that a receive matches, so the message stays in the log until that
 * receive is armed. RMC_EAGAIN says so. */
static int deliver_message(rmc_channel_t *channel, const rmc_epoch_t *epoch,
                           const rmc_log_entry_t *entry)
{
    rmc_msg_header_t header = rmc_msg_header_read(entry->bytes);
    rmc_message_t message = {
        .data = entry->bytes + RMC_MSG_HEADER_SIZE,
        .size = entry->size - RMC_MSG_HEADER_SIZE,
        .seq = header.number,
        .tag = header.tag,
        .kind = header.kind,
        .flags = header.number == 0 ? RMC_MESSAGE_RESTART : 0U,
        .channel = channel,
        .sender = epoch->members[header.sender].name,
    };

    assert(header.epoch == epoch->id);
    if (channel->paused || !(channel->listening || channel->dispatcher->any->listening))
        return RMC_EAGAIN;
    rmc_posted_receive_t *posted = rmc_receive_table_match(channel, message.tag, &message.sender);
    if (posted == NULL)
        return rmc_pending_queue_add(&message, NULL, NULL);
    if (!rmc_posted_receive_is_armed(posted))
        return RMC_EAGAIN;
    return rmc_dispatch_deliver(channel->dispatcher, posted, &message);
}

static bool may_deliver(const rmc_agreed_t *agreed)
{
    return rmc_agreed_may_call_back(agreed) && !rmc_dispatch_must_yield(agreed->dispatcher);
}

static int deliver_batch(rmc_agreed_t *agreed)
{
    const rmc_delivery_t *batch = &agreed->delivery;

    while (agreed->batch_consumed < batch->count && may_deliver(agreed)) {
        agreed->dispatcher->interrupted = false;
        int rc =
            deliver_message(agreed->channel, batch->epoch, &batch->entries[agreed->batch_consumed]);
        /* Every member finds the same iovec table malformed, and so skips the same message. */
        if (rc != 0 && rc != RMC_EPROTO)
            return rc;
        agreed->batch_consumed++;
    }
    return 0;
}

void rmc_agreed_end_batch(rmc_agreed_t *agreed)
{
    if (agreed->has_batch)
        rmc_replica_on_consumed(&agreed->endpoint.replica, agreed->batch_consumed);
    agreed->has_batch = false;
    agreed->batch_consumed = 0;
}

/* Whether the program must get an event before anything more is taken from the replica. */
static bool has_changes(const rmc_agreed_t *agreed)
{
    return agreed->known.loss != 0 || agreed->known.quorum_lost != agreed->reported.quorum_lost ||
           (agreed->known.receivers != agreed->reported.receivers &&
            (agreed->channel->direction & RMC_XMIT));
}

/* Ends the last batch and, if `takes`, takes the next delivery. */
static rmc_delivery_kind_t exchange(rmc_agreed_t *agreed, bool takes)
{
    rmc_replica_t *replica = rmc_agreed_lock(agreed);
    rmc_delivery_kind_t kind = RMC_DELIVERY_NONE;
    uint64_t consumed = rmc_replica_consumed(replica);
    bool had_batch = agreed->has_batch;

    rmc_agreed_end_batch(agreed);
    rmc_agreed_sync(agreed);
    takes = takes && may_deliver(agreed) && !has_changes(agreed);
    if (takes)
        kind = rmc_replica_next(replica, &agreed->delivery);
    else if (agreed->known.delivery_stamp != 0 && !agreed->awaits_receive)
        rmc_agreed_schedule(agreed);
    if (kind == RMC_DELIVERY_VIEW)
        rmc_epoch_hold(&agreed->reported.view, agreed->delivery.epoch);
    agreed->has_batch = kind == RMC_DELIVERY_MESSAGES;
    /* Whatever the replica did about a view, it may have found that the state is lost. */
    if (takes && !agreed->has_batch)
        rmc_agreed_sync(agreed);
    if (had_batch || rmc_replica_consumed(replica) != consumed ||
        (takes && !agreed->has_batch && agreed->known.delivery_stamp != 0) ||
        kind == RMC_DELIVERY_VIEW)
        rmc_endpoint_schedule(&agreed->endpoint);
    agreed->ops->unlock(agreed->node);
    return kind;
}

/* Returns 0 if there may be more to deliver. */
static int deliver_next(rmc_agreed_t *agreed)
{
    bool is_first = agreed->reported.view == NULL;
    rmc_delivery_kind_t kind = exchange(agreed, true);

    if (kind == RMC_DELIVERY_MESSAGES)
        return deliver_batch(agreed);
    if (kind == RMC_DELIVERY_NO_MEMORY)
        return RMC_ENOMEM;
    bool had_changes = has_changes(agreed);
    /* The replica gives these only once, so they go to the program even on a disabled node. */
    rmc_agreed_raise_changes(agreed);
    if (agreed->channel == NULL || kind == RMC_DELIVERY_NONE)
        return had_changes ? 0 : RMC_ENOENT;
    if (kind == RMC_DELIVERY_VIEW)
        rmc_agreed_raise_view(agreed, is_first);
    else if (kind == RMC_DELIVERY_LOAD)
        load_state(agreed);
    return kind == RMC_DELIVERY_SAVE ? save_state(agreed) : 0;
}

void rmc_agreed_update_awaited(rmc_agreed_t *agreed)
{
    rmc_agreed_sending_t *sending = &agreed->sending;
    bool is_awaited = sending->window != RMC_AGREED_WINDOW_OPEN ||
                      sending->awaited_seq > agreed->known.settled_seq;

    if (is_awaited == sending->is_awaited)
        return;
    sending->is_awaited = is_awaited;
    rmc_replica_set_awaited(rmc_agreed_lock(agreed), is_awaited);
    rmc_agreed_unlock(agreed);
}

void rmc_agreed_release(rmc_agreed_t *agreed)
{
    /* A running callback may still be reading its message from the replica's log. */
    if (agreed->running)
        return;
    rmc_list_remove(&agreed->delivery_source.in_due);
    rmc_epoch_hold(&agreed->reported.view, NULL);
    rmc_replica_fini(&agreed->endpoint.replica);
    free(agreed);
}

static void deliver_all(rmc_agreed_t *agreed)
{
    rmc_dispatcher_t *dispatcher = agreed->dispatcher;
    int rc = 0;

    agreed->awaits_receive = false;
    for (unsigned i = 0; i < BATCHES_PER_RUN && rc == 0 && may_deliver(agreed); i++)
        rc = deliver_next(agreed);
    if (agreed->channel == NULL || rc == RMC_ENOENT)
        return;

    agreed->awaits_receive = rc == RMC_EAGAIN;
    dispatcher->out_of_memory |= rc == RMC_ENOMEM;
    if (agreed->awaits_receive && !agreed->channel->paused)
        rmc_list_append(&dispatcher->blocked, &agreed->channel->in_blocked);
    exchange(agreed, false);
}

void rmc_agreed_run(rmc_delivery_source_t *source)
{
    rmc_agreed_t *agreed = RMC_OWNER(source, rmc_agreed_t, delivery_source);
    rmc_channel_t *channel = rmc_channel_ref(agreed->channel);

    agreed->running = true;
    deliver_all(agreed);
    rmc_agreed_raise_changes(agreed);
    rmc_agreed_raise_writable(agreed);
    if (agreed->channel != NULL) {
        rmc_agreed_update_awaited(agreed);
        if (rmc_dispatch_is_disabled(agreed->dispatcher))
            rmc_agreed_schedule(agreed);
    }
    agreed->running = false;
    if (agreed->channel == NULL)
        rmc_agreed_release(agreed);
    rmc_channel_unref(channel);
}
