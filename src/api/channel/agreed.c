/* Joins src/agreed to the node: the operations that an agreed channel needs from its node, those
 * that it gives the public calls, and the calls that only it has. */
#include "agreed/agreed.h"
#include "api/channel/channel.h"
#include "api/send/send.h"
#include "core/base/sized.h"

static void lock(rmc_node_t *node)
{
    rmc_node_lock(node);
}

static const rmc_agreed_node_ops_t node_ops = {
    .lock = lock,
    .unlock = rmc_node_unlock,
    .lock_passive = rmc_node_lock_passive,
    .unlock_passive = rmc_node_unlock_passive,
    .transmit = rmc_node_transmit,
};

static int create(rmc_channel_t *channel, const rmc_channel_settings_t *settings,
                  const rmc_state_ops_t *state, unsigned direction)
{
    const rmc_config_t *config = rmc_node_config(channel->node);
    rmc_agreed_node_t node = {.ops = &node_ops, .dead_after_ns = config->dead_after_ns};

    node.replicas = rmc_engine_start_replicas(
        rmc_node_lock(channel->node), config->max_message_size, config->channel_defaults.log_size);
    rmc_node_unlock(channel->node);
    int rc = node.replicas != NULL ? rmc_agreed_create(channel, &node, settings, state, direction)
                                   : RMC_ENOMEM;
    if (rc == 0)
        channel->ops = &rmc_agreed_channel_ops;
    return rc;
}

static int open_agreed(rmc_channel_t *channel, unsigned direction,
                       const rmc_channel_settings_t *settings, const rmc_state_ops_t *state)
{
    bool is_new = channel->direction == 0;

    if (!is_new && (rmc_agreed_of(channel) == NULL || state != NULL))
        return RMC_EEXIST;
    int rc = is_new ? create(channel, settings, state, direction) : 0;
    if (rc == 0)
        rc = rmc_agreed_add_direction(rmc_agreed_of(channel), direction, settings);
    if (rc == 0 && (is_new || (direction & RMC_RECV)))
        channel->settings.lookback_size = settings->lookback_size;
    return rc;
}

static rmc_close_wait_t prepare_close(rmc_channel_t *channel)
{
    return rmc_agreed_prepare_close(rmc_agreed_of(channel)) ? RMC_CLOSE_READY : RMC_CLOSE_UNSETTLED;
}

static int shut(rmc_channel_t *channel)
{
    rmc_agreed_shut(rmc_agreed_of(channel));
    channel->ops = channel->dispatcher->default_ops;
    return rmc_completion_queue_drain_status(&channel->completions, rmc_channel_next_seq(channel));
}

static rmc_agreed_status_t status_of(const rmc_channel_t *channel)
{
    return rmc_agreed_status(rmc_agreed_of(channel));
}

static void write_outgoing(const void *outgoing, uint8_t *payload, size_t size)
{
    (void)size;
    rmc_outgoing_write(outgoing, NULL, payload);
}

static int send_message(rmc_channel_t *channel, const rmc_outgoing_t *outgoing, size_t length,
                        int timeout_ms)
{
    rmc_agreed_status_t status = status_of(channel);
    rmc_wait_t wait = {0};

    if (length > status.max_length)
        return RMC_EMSGSIZE;
    /* Every send comes here, so the clock is read only by one that may have to wait. */
    if (!status.has_window || channel->reserved)
        wait.deadline_ns = rmc_node_deadline_ns(channel->node, timeout_ms);
    int rc = rmc_node_wait_for_window(channel, 0, &wait);
    if (rc == 0 && outgoing->done != NULL)
        rc = rmc_completion_queue_reserve(&channel->completions, 1);
    if (rc != 0)
        return rc;

    rc = rmc_agreed_send(rmc_agreed_of(channel), outgoing->tag, outgoing->kind, length,
                         write_outgoing, outgoing);
    if (rc == 0)
        rmc_outgoing_add_completion(channel, outgoing);
    return rc;
}

static int try_for_window(rmc_channel_t *channel, uint64_t size, bool last_try)
{
    (void)size; /* a window that is not full takes a message of any size */
    return rmc_agreed_check_window(rmc_agreed_of(channel), last_try);
}

static int reserve(rmc_channel_t *channel, size_t size, void **room, int timeout_ms)
{
    if (size > status_of(channel).max_length)
        return RMC_EMSGSIZE;
    return rmc_reserve_outside_log(channel, size, room, timeout_ms);
}

static int commit(rmc_channel_t *channel, const rmc_outgoing_t *outgoing)
{
    return rmc_agreed_send(rmc_agreed_of(channel), outgoing->tag, outgoing->kind, outgoing->size,
                           write_outgoing, outgoing);
}

static void await(rmc_channel_t *channel, uint64_t end_seq)
{
    rmc_agreed_await(rmc_agreed_of(channel), end_seq);
}

static int status_on_timeout(rmc_channel_t *channel, uint64_t end_seq)
{
    int status = rmc_completion_queue_drain_status(&channel->completions, end_seq);
    rmc_agreed_name_behind(rmc_agreed_of(channel), &channel->completions.missed);
    return status;
}

static int evict(rmc_channel_t *channel, const rmc_name_t *member)
{
    return rmc_agreed_evict(rmc_agreed_of(channel), member);
}

static uint32_t count_receivers(rmc_channel_t *channel)
{
    return channel->direction & RMC_XMIT ? status_of(channel).receivers : 0;
}

static uint32_t count_senders(rmc_channel_t *channel)
{
    return channel->direction & RMC_RECV ? status_of(channel).senders : 0;
}

static int failure(rmc_channel_t *channel)
{
    return status_of(channel).failure;
}

const rmc_channel_ops_t rmc_agreed_channel_ops = {
    .open = open_agreed,
    .prepare_close = prepare_close,
    .shut = shut,
    .send = send_message,
    .try_for_window = try_for_window,
    .reserve = reserve,
    .commit = commit,
    .await = await,
    .status_on_timeout = status_on_timeout,
    .evict = evict,
    .receivers = count_receivers,
    .senders = count_senders,
    .failure = failure,
};

/* rmc_channel_call_begin, for a call that needs an agreed channel. */
static int begin_call(rmc_channel_t *channel)
{
    int rc = rmc_channel_call_begin(channel, 0, 0);
    return rc == 0 && rmc_agreed_of(channel) == NULL ? RMC_EINVAL : rc;
}

int rmc_channel_view_sized(rmc_channel_t *channel, rmc_view_t *view, size_t size)
{
    rmc_view_t own = {0};

    if (channel == NULL || view == NULL)
        return RMC_EINVAL;
    int rc = begin_call(channel);
    if (rc == 0 && (rc = rmc_agreed_view(rmc_agreed_of(channel), &own)) == 0)
        rmc_sized_write(view, size, &own, sizeof own);
    return rmc_channel_call_end(channel, rc);
}

int rmc_channel_members(rmc_channel_t *channel, rmc_view_member_t *members, size_t capacity)
{
    if (channel == NULL || (members == NULL && capacity > 0))
        return RMC_EINVAL;
    int rc = begin_call(channel);
    return rmc_channel_call_end(
        channel, rc != 0 ? rc : rmc_agreed_members(rmc_agreed_of(channel), members, capacity));
}

int rmc_channel_leader_sized(rmc_channel_t *channel, rmc_leader_t *leader, size_t size)
{
    rmc_leader_t own = {0};

    if (channel == NULL || leader == NULL)
        return RMC_EINVAL;
    int rc = begin_call(channel);
    if (rc == 0 && (rc = rmc_agreed_leader(rmc_agreed_of(channel), &own)) == 0)
        rmc_sized_write(leader, size, &own, sizeof own);
    return rmc_channel_call_end(channel, rc);
}

int rmc_channel_voters(rmc_channel_t *channel, rmc_name_t *names, size_t capacity)
{
    if (channel == NULL || (names == NULL && capacity > 0))
        return RMC_EINVAL;
    int rc = begin_call(channel);
    return rmc_channel_call_end(
        channel, rc != 0 ? rc : rmc_agreed_voters(rmc_agreed_of(channel), names, capacity));
}

int rmc_channel_refound(rmc_channel_t *channel)
{
    if (channel == NULL)
        return RMC_EINVAL;
    int rc = begin_call(channel);
    return rmc_channel_call_end(channel, rc != 0 ? rc : rmc_agreed_refound(rmc_agreed_of(channel)));
}

int rmc_channel_orderer(rmc_channel_t *channel, rmc_name_t *name)
{
    if (channel == NULL || name == NULL)
        return RMC_EINVAL;
    int rc = begin_call(channel);
    return rmc_channel_call_end(channel,
                                rc != 0 ? rc : rmc_agreed_orderer(rmc_agreed_of(channel), name));
}
