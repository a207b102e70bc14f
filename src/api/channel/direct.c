/* Direct messages. Those for one node go on a channel of their own, made on first use and kept
 * until that node is gone. */
#include "api/channel/channel.h"
#include "api/internal.h"
#include "api/send/queue.h"

#include <rmcast/extension.h>

static uint64_t key_of(const rmc_channel_t *channel)
{
    return rmc_target_key(channel->settings.number, &channel->target);
}

bool rmc_node_keeps_direct(rmc_node_t *node, const rmc_channel_t *channel)
{
    return !channel->shared.is_private &&
           rmc_map_get(&rmc_node_directs(node)->by_target, key_of(channel)) == channel;
}

void rmc_node_forget_direct(rmc_node_t *node, const rmc_channel_t *channel)
{
    rmc_map_remove(&rmc_node_directs(node)->by_target, key_of(channel), channel);
}

static void retire(rmc_node_t *node, rmc_channel_t *channel)
{
    rmc_list_remove(&channel->in_target_lost);
    rmc_node_forget_direct(node, channel);
    rmc_send_queue_drop(channel, RMC_EPEER);
    if (channel->opens > 0)
        return;
    /* rmc_node_close returns any failure that no drain has reported. */
    bool reported = channel->completions.drained_seq == rmc_channel_end_seq(channel) &&
                    !channel->completions.has_unsent;
    int status = rmc_node_shut_channel(node, channel);
    if (!reported)
        rmc_node_directs(node)->retired_status =
            rmc_worse_status(rmc_node_directs(node)->retired_status, status);
}

void rmc_node_retire_directs(rmc_node_t *node)
{
    rmc_channel_t *channel;
    while ((channel = RMC_LIST_FIRST(&rmc_node_dispatcher(node)->target_lost, rmc_channel_t,
                                     in_target_lost)) != NULL)
        retire(node, channel);
}

int rmc_node_lookup(rmc_node_t *node, const rmc_name_t *pattern, rmc_name_t *name)
{
    if (node == NULL || pattern == NULL || name == NULL || !rmc_name_is_pattern(pattern))
        return RMC_EINVAL;

    rmc_name_t found = *pattern;
    rmc_node_lock_passive(node);
    int rc = rmc_membership_resolve(rmc_node_membership(node), &found);
    rmc_node_unlock_passive(node);
    if (rc == 0 && rmc_name_id(&found) == 0)
        return RMC_ENOENT;
    if (rc == 0)
        *name = found;
    return rc;
}

static int create(rmc_node_t *node, const rmc_channel_t *inbox, const rmc_name_t *target,
                  rmc_channel_t **out)
{
    const rmc_channel_settings_t *defaults = &rmc_node_config(node)->channel_defaults;

    if (rmc_node_directs(node)->by_target.count > 2 * (uint64_t)rmc_node_config(node)->max_peers)
        return RMC_ELIMIT;
    rmc_channel_t *channel = rmc_channel_create(rmc_node_dispatcher(node), inbox->name);
    if (channel == NULL)
        return RMC_ENOMEM;

    channel->direction = RMC_XMIT;
    channel->target = *target;
    channel->shared.is_private = inbox->shared.is_private;
    channel->settings = (rmc_channel_settings_t){
        .number = inbox->settings.number,
        .unhurried = inbox == rmc_node_directs(node)->lane,
        .log_size = defaults->log_size,
        .stall_after_ns = defaults->stall_after_ns,
    };
    channel->queued_sends.capacity = channel->shared.is_private ? 0 : defaults->send_queue_size;
    rmc_log_init(&channel->shared.log, defaults->log_size, rmc_node_config(node)->max_message_size);
    rmc_list_append(&rmc_node_directs(node)->senders, &channel->in_registry);
    int rc = rmc_map_put(&rmc_node_directs(node)->by_target, key_of(channel), channel);
    if (rc == 0) {
        rmc_node_lock(node);
        rc = rmc_channel_open_direct_stream(rmc_node_streams(node), channel, target);
        rmc_node_unlock(node);
    }
    if (rc == 0)
        *out = channel;
    else
        rmc_node_shut_channel(node, channel);
    return rc;
}

RMC_NOINLINE static int find_or_create(rmc_node_t *node, const rmc_channel_t *inbox,
                                       const rmc_name_t *to, rmc_channel_t **out)
{
    rmc_name_t target = *to;

    if (!rmc_name_is_pattern(to))
        return RMC_EINVAL;
    if (rmc_node_config(node)->observer)
        return RMC_EDIRECTION;
    rmc_node_lock(node);
    int rc = rmc_membership_resolve(rmc_node_membership(node), &target);
    rmc_channel_t *channel = rmc_map_get(&rmc_node_directs(node)->by_target,
                                         rmc_target_key(inbox->settings.number, &target));
    bool stale = false;
    if (rc == 0 && channel != NULL) {
        rmc_send_stream_check_target(rmc_channel_send_stream(channel), &target);
        stale = rmc_send_stream_status(rmc_channel_send_stream(channel)).target_gone;
    }
    rmc_node_unlock(node);
    if (rc != 0)
        return rc;

    if (stale)
        retire(node, channel);
    if (channel == NULL || stale)
        return rmc_node_is_closing(node) ? RMC_ECLOSED : create(node, inbox, &target, out);
    channel->target = target;
    *out = channel;
    return 0;
}

static int find(rmc_node_t *node, const rmc_name_t *to, rmc_channel_t **out)
{
    rmc_channel_t *channel =
        rmc_map_get(&rmc_node_directs(node)->by_target, rmc_target_key(RMC_CHANNEL_DIRECT, to));

    /* A limit of 0 may mean that the node has gone. */
    if (channel == NULL || channel->shared.log.limit == 0 ||
        (rmc_name_id(to) != 0 &&
         memcmp(&to->incarnation, &channel->target.incarnation, sizeof to->incarnation) != 0))
        return find_or_create(node, rmc_node_directs(node)->inbox, to, out);
    *out = channel;
    return 0;
}

RMC_FLATTEN int rmc_send_direct(rmc_node_t *node, const rmc_name_t *to, rmc_tag_t tag,
                                const void *data, size_t size, int timeout_ms)
{
    rmc_channel_t *channel = NULL;

    if (node == NULL || to == NULL)
        return RMC_EINVAL;
    int rc = rmc_call_begin(node, timeout_ms);
    if (rc != 0 || (rc = find(node, to, &channel)) != 0)
        return rmc_call_end(node, rc);

    channel->calls++;
    rc = rmc_node_send(channel, &(rmc_outgoing_t){.tag = tag, .data = data, .size = size},
                       timeout_ms);
    return rmc_channel_call_end(channel,
                                rc == RMC_ECLOSED && !rmc_node_is_closing(node) ? RMC_EPEER : rc);
}

static int open_direct(rmc_node_t *node, const rmc_channel_t *inbox, const rmc_name_t *to,
                       rmc_channel_t **out)
{
    if (to == NULL || out == NULL)
        return RMC_EINVAL;
    int rc = rmc_call_begin(node, 0);
    if (rc == 0 && (rc = find_or_create(node, inbox, to, out)) == 0)
        (*out)->opens++;
    return rmc_call_end(node, rc);
}

int rmc_channel_open_direct(rmc_node_t *node, const rmc_name_t *to, rmc_channel_t **out)
{
    return node != NULL ? open_direct(node, rmc_node_directs(node)->inbox, to, out) : RMC_EINVAL;
}

int rmc_channel_open_lane(rmc_node_t *node, const rmc_name_t *to, rmc_channel_t **out)
{
    return node != NULL ? open_direct(node, rmc_node_directs(node)->lane, to, out) : RMC_EINVAL;
}

rmc_channel_t *rmc_channel_direct(rmc_node_t *node)
{
    return node != NULL ? rmc_node_directs(node)->inbox : NULL;
}

rmc_channel_t *rmc_channel_lane(rmc_node_t *node)
{
    return node != NULL ? rmc_node_directs(node)->lane : NULL;
}
