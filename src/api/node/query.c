/* Queries about a node and its channels. */
#include "api/channel/channel.h"
#include "core/base/names.h"
#include "core/base/sized.h"
#include "core/membership/view.h"

const char *rmc_version(void)
{
    return RMC_VERSION;
}

rmc_name_t rmc_node_name(rmc_node_t *node)
{
    if (node == NULL)
        return (rmc_name_t){.rank = RMC_RANK_NONE};
    rmc_node_lock_passive(node);
    rmc_name_t name = *rmc_own_name(rmc_node_context(node));
    rmc_node_unlock_passive(node);
    return name;
}

uint64_t rmc_node_max_message_size(const rmc_node_t *node)
{
    return node != NULL ? rmc_node_config(node)->max_message_size : 0;
}

uint64_t rmc_node_view(rmc_node_t *node)
{
    if (node == NULL)
        return 0;
    rmc_node_lock_passive(node);
    uint64_t view = rmc_membership_view(rmc_node_membership(node));
    rmc_node_unlock_passive(node);
    return view;
}

int rmc_node_members_sized(rmc_node_t *node, rmc_member_t *members, size_t capacity,
                           size_t member_size)
{
    if (node == NULL || (members == NULL && capacity > 0))
        return RMC_EINVAL;

    const rmc_membership_t *membership = rmc_node_membership(node);
    const rmc_job_member_t *member = NULL;
    rmc_node_lock_passive(node);
    size_t count = 1 + rmc_membership_count(membership);
    for (size_t i = 0; i < rmc_min(count, capacity); i++) {
        rmc_member_t own;
        rmc_membership_describe(membership, member, &own);
        rmc_sized_write((char *)members + i * member_size, member_size, &own, sizeof own);
        member = rmc_view_next(membership, member);
    }
    rmc_node_unlock_passive(node);
    return (int)count;
}

rmc_label_t rmc_node_label(rmc_node_t *node, const rmc_name_t *name)
{
    char host[RMC_HOST_NAME_MAX + 1];

    if (node == NULL || name == NULL)
        return rmc_name_label(&(rmc_name_t){.rank = RMC_RANK_NONE}, NULL);
    rmc_node_lock_passive(node);
    rmc_membership_host(rmc_node_membership(node), name, host);
    rmc_node_unlock_passive(node);
    return rmc_name_label(name, host);
}

int rmc_node_stats(rmc_node_t *node, rmc_stats_t *stats, size_t size)
{
    if (node == NULL || stats == NULL)
        return RMC_EINVAL;

    int rc = rmc_call_begin(node, 0);
    rmc_node_lock_passive(node);
    rmc_stats_t *own = rmc_context_stats(rmc_node_context(node));
    own->lookback_dropped = rmc_node_dispatcher(node)->lookback_dropped;
    rmc_sized_write(stats, size, own, sizeof *own);
    rmc_node_unlock_passive(node);
    return rmc_call_end(node, rc);
}

int rmc_channel_query_sized(rmc_channel_t *channel, rmc_channel_info_t *info, size_t size)
{
    if (channel == NULL || info == NULL)
        return RMC_EINVAL;
    int rc = rmc_channel_call_begin(channel, 0, 0);
    if (rc != 0)
        return rmc_channel_call_end(channel, rc);

    rmc_channel_info_t own = {
        .node = channel->node,
        .name = channel->name,
        .number = channel->settings.number,
        .direction = channel->direction,
        .ready = channel->unready == 0,
        .paused = channel->paused,
        .receivers = channel->ops->receivers(channel),
        .senders = channel->ops->senders(channel),
        .next_seq = rmc_channel_end_seq(channel),
        .queued_bytes = channel->queued_sends.bytes,
    };
    rmc_sized_write(info, size, &own, sizeof own);
    return rmc_channel_call_end(channel, 0);
}

const char *rmc_channel_name(const rmc_channel_t *channel)
{
    return channel != NULL ? channel->name : "INVALID";
}

int rmc_channel_on_event(rmc_channel_t *channel, rmc_event_fn on_event, void *arg)
{
    if (channel == NULL || channel == channel->dispatcher->any)
        return RMC_EINVAL;
    int rc = rmc_channel_call_begin(channel, 0, 0);
    if (rc == 0) {
        channel->on_event = on_event;
        channel->arg = arg;
        /* The caller may free the former `arg` as soon as this returns. */
        rmc_library_thread_await_callback(channel->node);
    }
    return rmc_channel_call_end(channel, rc);
}

void *rmc_channel_arg(rmc_channel_t *channel)
{
    if (channel == NULL)
        return NULL;
    rmc_node_lock_program(channel->node);
    void *arg = channel->arg;
    rmc_node_unlock_program(channel->node);
    return arg;
}

int rmc_channel_list(rmc_node_t *node, rmc_channel_t **channels, size_t capacity)
{
    if (node == NULL || (channels == NULL && capacity > 0))
        return RMC_EINVAL;

    size_t count = 0;
    int rc = rmc_call_begin(node, 0);
    RMC_LIST_EACH (rmc_channel_t, channel, &rmc_node_channels(node)->channels, in_registry) {
        if (channel->shared.is_private)
            continue;
        if (count < capacity)
            channels[count] = channel;
        count++;
    }
    return rmc_call_end(node, rc != 0 ? rc : (int)count);
}

rmc_channel_t *rmc_channel_any(rmc_node_t *node)
{
    return node != NULL ? rmc_node_dispatcher(node)->any : NULL;
}
