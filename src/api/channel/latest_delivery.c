/* A latest channel's deliveries. In a round of the dispatcher it borrows one value at a time from
 * the table, under the engine's lock, and runs the callback without that lock. */
#include "api/channel/channel.h"
#include "core/latest/latest.h"

/* After this many values, other channels get their turn. */
#define VALUES_PER_RUN 1024U

static void raise_loss(const rmc_message_t *message, int status)
{
    message->channel->shared.messages_lost++;
    rmc_dispatch_queue(message->channel->dispatcher, &(rmc_event_t){.kind = RMC_EVENT_LOSS,
                                                                    .status = status,
                                                                    .channel = message->channel,
                                                                    .peer = message->sender,
                                                                    .tag = message->tag,
                                                                    .first_seq = message->seq,
                                                                    .last_seq = message->seq});
}

/* Returns 0 if the program has the value, or never will. */
static int deliver(rmc_channel_t *channel, const rmc_offered_value_t *offered)
{
    const rmc_message_t *message = &offered->message;
    rmc_posted_receive_t *posted = rmc_receive_table_match(channel, message->tag, &message->sender);
    int rc = RMC_EAGAIN;

    if (rmc_latest_refuses(channel->shared.latest, message))
        rc = RMC_EMSGSIZE;
    else if (posted != NULL && rmc_posted_receive_is_armed(posted) && !channel->paused)
        rc = rmc_dispatch_deliver(channel->dispatcher, posted, message);
    else if (offered->is_last)
        rc = rmc_pending_queue_add(message, posted, NULL);
    if (rc != RMC_EMSGSIZE && rc != RMC_EPROTO)
        return rc;
    raise_loss(message, rc);
    return 0;
}

/* Returns 0 if there may be more to deliver, and RMC_ENOENT if there is none. */
static int deliver_next(rmc_channel_t *channel)
{
    rmc_dispatcher_t *dispatcher = channel->dispatcher;
    rmc_offered_value_t offered;

    rmc_node_lock(channel->node);
    /* A receive that is posted takes the channel off that list. */
    if (!rmc_listed(&channel->in_blocked))
        rmc_latest_offer_again(channel->shared.latest);
    bool has_value = rmc_latest_lend(channel->shared.latest, &offered);
    rmc_node_unlock(channel->node);
    if (!has_value)
        return RMC_ENOENT;

    dispatcher->interrupted = false;
    int rc = deliver(channel, &offered);
    bool is_open = rmc_channel_is_latest(channel);
    rmc_node_lock_passive(channel->node);
    if (is_open && rc == 0)
        rmc_latest_consume(channel->shared.latest, offered.value);
    else if (is_open && rc == RMC_EAGAIN && !channel->paused && !dispatcher->interrupted)
        rmc_latest_set_aside(channel->shared.latest, offered.value);
    else
        rmc_value_unref(offered.value);
    rmc_node_unlock_passive(channel->node);
    if (!is_open || rc != RMC_EAGAIN)
        return is_open ? rc : RMC_ENOENT;
    rmc_list_append(&dispatcher->blocked, &channel->in_blocked);
    return offered.is_last || channel->paused ? RMC_ENOENT : 0;
}

void rmc_latest_deliver(rmc_delivery_source_t *source)
{
    rmc_channel_t *channel = rmc_channel_ref(RMC_OWNER(source, rmc_channel_t, latest_source));
    rmc_dispatcher_t *dispatcher = channel->dispatcher;
    int rc = 0;

    if (channel->owes_writable && !channel->reserved) {
        channel->owes_writable = false;
        rmc_dispatch_queue(dispatcher,
                           &(rmc_event_t){.kind = RMC_EVENT_WRITABLE, .channel = channel});
    }
    for (unsigned i = 0; rc == 0 && i < VALUES_PER_RUN && !rmc_dispatch_is_disabled(dispatcher) &&
                         !rmc_dispatch_must_yield(dispatcher);
         i++)
        rc = deliver_next(channel);
    dispatcher->out_of_memory |= rc == RMC_ENOMEM;
    if (rc != RMC_ENOENT)
        rmc_list_append(&dispatcher->due_sources, &source->in_due);
    rmc_channel_unref(channel);
}
