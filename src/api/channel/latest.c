/* The operations that a latest channel gives the public calls. */
#include "core/latest/latest.h"

#include "api/channel/channel.h"
#include "api/send/send.h"

static int open_direction(rmc_channel_t *channel, unsigned direction,
                          const rmc_channel_settings_t *settings)
{
    rmc_latest_opts_t opts = {
        .number = settings->number,
        .self_delivery = settings->self_delivery,
        .observer = settings->observer,
        .max_message_size = rmc_node_config(channel->node)->max_message_size,
        .table_bytes = settings->log_size,
        .evict_after_ns = settings->evict_after_ns,
        .expect = settings->expect.ranks,
        .expect_count = settings->expect.count,
    };

    int rc = rmc_latest_open(rmc_engine_links(rmc_node_engine(channel->node)), &channel->shared,
                             direction, &opts);
    channel->unready += rc == 0;
    return rc;
}

static int open_latest(rmc_channel_t *channel, unsigned direction,
                       const rmc_channel_settings_t *settings, const rmc_state_ops_t *state)
{
    int rc = 0;

    (void)state;
    if (channel->direction != 0 && !rmc_channel_is_latest(channel))
        return RMC_EEXIST;
    if ((direction & RMC_XMIT) && channel->completions.count > 0)
        return RMC_EAGAIN;
    if (channel->direction == 0 || (direction & RMC_RECV)) {
        channel->settings = *settings;
        channel->settings.expect = (rmc_rank_list_t){0};
    }

    rmc_engine_t *engine = rmc_node_lock(channel->node);
    if (direction & RMC_XMIT) {
        rmc_channel_restart_seq(channel);
        rc = open_direction(channel, RMC_XMIT, settings);
    }
    if (rc == 0 && (direction & RMC_RECV))
        rc = open_direction(channel, RMC_RECV, settings);
    if (rmc_channel_is_latest(channel)) {
        channel->ops = &rmc_latest_channel_ops;
        channel->latest_source.run = rmc_latest_deliver;
        channel->delivery_source = &channel->latest_source;
    }
    /* The engine's news is collected by the direction that the channel has. */
    channel->direction |= rc == 0 ? direction & RMC_BIDIR : 0;
    rmc_engine_run(engine);
    rmc_node_unlock(channel->node);
    return rc;
}

static rmc_close_wait_t prepare_close(rmc_channel_t *channel)
{
    return rmc_channel_is_settled(channel, rmc_channel_next_seq(channel)) ? RMC_CLOSE_READY
                                                                          : RMC_CLOSE_UNSETTLED;
}

static void shut_direction(rmc_channel_t *channel, unsigned direction)
{
    rmc_latest_close(channel->shared.latest, direction);
    rmc_channel_update_completions(channel);
}

static int shut(rmc_channel_t *channel)
{
    rmc_node_lock(channel->node);
    shut_direction(channel, RMC_BIDIR);
    rmc_latest_destroy(channel->shared.latest);
    rmc_node_unlock(channel->node);
    rmc_list_remove(&channel->latest_source.in_due);
    channel->delivery_source = NULL;
    channel->ops = channel->dispatcher->default_ops;
    return rmc_completion_queue_drain_status(&channel->completions, rmc_channel_next_seq(channel));
}

static int publish(rmc_channel_t *channel, const rmc_outgoing_t *outgoing, size_t length)
{
    if (length > RMC_VALUE_SIZE_MAX)
        return RMC_EMSGSIZE;
    rmc_value_t *value = rmc_value_create(length);
    if (value == NULL)
        return RMC_ENOMEM;
    rmc_outgoing_write(outgoing, NULL, rmc_value_payload(value));

    rmc_node_lock(channel->node);
    int rc = rmc_latest_publish(channel->shared.latest, value, outgoing->tag, outgoing->kind,
                                rmc_channel_next_seq(channel));
    rmc_value_unref(value);
    if (rc == 0) {
        rmc_channel_advance_seq(channel);
        rmc_node_transmit(channel->node, false);
    }
    rmc_node_unlock(channel->node);
    return rc;
}

static int send_message(rmc_channel_t *channel, const rmc_outgoing_t *outgoing, size_t length,
                        int timeout_ms)
{
    rmc_wait_t wait = {0};

    if (channel->reserved)
        wait.deadline_ns = rmc_node_deadline_ns(channel->node, timeout_ms);
    int rc = rmc_node_wait_for_window(channel, 0, &wait);
    if (rc == 0 && outgoing->done != NULL)
        rc = rmc_completion_queue_reserve(&channel->completions, 1);
    if (rc == 0 && (rc = publish(channel, outgoing, length)) == 0)
        rmc_outgoing_add_completion(channel, outgoing);
    return rc;
}

/* Only another thread's reservation makes a sender wait. */
static int try_for_window(rmc_channel_t *channel, uint64_t size, bool last_try)
{
    (void)size;
    channel->owes_writable |= channel->reserved && last_try;
    return channel->reserved ? RMC_EAGAIN : 0;
}

static int reserve(rmc_channel_t *channel, size_t size, void **room, int timeout_ms)
{
    return size > channel->dispatcher->max_message_size
               ? RMC_EMSGSIZE
               : rmc_reserve_outside_log(channel, size, room, timeout_ms);
}

static int commit(rmc_channel_t *channel, const rmc_outgoing_t *outgoing)
{
    return publish(channel, outgoing, outgoing->size);
}

static void await(rmc_channel_t *channel, uint64_t end_seq)
{
    if (channel->completions.acked.settled_seq >= end_seq)
        return;
    rmc_node_lock(channel->node);
    rmc_latest_await(channel->shared.latest, end_seq);
    rmc_channel_update_completions(channel);
    rmc_node_unlock(channel->node);
}

static int status_on_timeout(rmc_channel_t *channel, uint64_t end_seq)
{
    rmc_node_lock(channel->node);
    rmc_channel_update_completions(channel);
    int status = rmc_completion_queue_drain_status(&channel->completions, end_seq);
    rmc_latest_visit_behind(channel->shared.latest, end_seq, rmc_names_visit,
                            &channel->completions.missed);
    rmc_node_unlock(channel->node);
    return status;
}

static int evict(rmc_channel_t *channel, const rmc_name_t *receiver)
{
    rmc_node_lock(channel->node);
    int rc = rmc_latest_evict(channel->shared.latest, receiver);
    rmc_node_unlock(channel->node);
    return rc;
}

static rmc_latest_status_t status_of(rmc_channel_t *channel)
{
    rmc_node_lock_passive(channel->node);
    rmc_latest_status_t status = rmc_latest_status(channel->shared.latest);
    rmc_node_unlock_passive(channel->node);
    return status;
}

static uint32_t count_receivers(rmc_channel_t *channel)
{
    return status_of(channel).receivers;
}

static uint32_t count_senders(rmc_channel_t *channel)
{
    return status_of(channel).senders;
}

const rmc_channel_ops_t rmc_latest_channel_ops = {
    .open = open_latest,
    .prepare_close = prepare_close,
    .shut = shut,
    .shut_direction = shut_direction,
    .send = send_message,
    .try_for_window = try_for_window,
    .reserve = reserve,
    .commit = commit,
    .await = await,
    .status_on_timeout = status_on_timeout,
    .evict = evict,
    .receivers = count_receivers,
    .senders = count_senders,
    .failure = rmc_plain_failure,
};
