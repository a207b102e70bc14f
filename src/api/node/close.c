/* Closing a node. The last call to return then destroys it. */
#include "api/channel/channel.h"
#include "api/internal.h"

static int shut_all(rmc_node_t *node, rmc_list_t *channels, int status)
{
    rmc_channel_t *channel;
    while ((channel = RMC_LIST_FIRST(channels, rmc_channel_t, in_registry)) != NULL) {
        bool counts = !channel->is_private;
        int own = rmc_node_shut_channel(node, channel);
        status = counts ? rmc_worse_status(status, own) : status;
    }
    return status;
}

int rmc_node_close(rmc_node_t *node, int timeout_ms)
{
    if (node == NULL)
        return 0;
    /* A forked child shares the sockets, and anything it said on them would be in our name. */
    if (rmc_node_is_inherited(node))
        return RMC_ECLOSED;

    int rc = rmc_call_begin(node, timeout_ms < 0 ? RMC_FOREVER : timeout_ms);
    if (rc != 0 || rmc_node_is_closing(node))
        return rmc_call_end(node, rc != 0 ? rc : RMC_ECLOSED);

    uint64_t deadline_ns = rmc_node_deadline_ns(node, timeout_ms);
    rmc_node_begin_close(node, deadline_ns);
    rmc_node_close_extensions(node);
    rmc_node_drain_for_close(node, NULL, deadline_ns);
    rc = rmc_node_end_accesses(node, deadline_ns);
    rc = shut_all(node, &rmc_node_channels(node)->channels,
                  rmc_worse_status(rc, rmc_node_directs(node)->retired_status));
    rc = shut_all(node, &rmc_node_directs(node)->senders, rc);
    rmc_channel_shut(rmc_node_directs(node)->inbox);
    rmc_channel_shut(rmc_node_directs(node)->lane);
    rmc_channel_shut(rmc_node_dispatcher(node)->any);
    rmc_node_flush_events(node);

    rmc_node_end_close(node);
    return rmc_call_end(node, rc);
}
