#include "runtime/node.h"

#include <assert.h>

bool rmc_node_in_callback(const rmc_node_t *node)
{
    return node->program.dispatcher.calling &&
           (!rmc_node_has_thread(node) ||
            pthread_equal(node->program.hold.active ? node->program.hold.holder
                                                    : node->library_thread.id,
                          pthread_self()));
}

int rmc_call_begin(rmc_node_t *node, int timeout_ms)
{
    rmc_node_lock_program(node);
    node->program.depth++;
    if (timeout_ms != 0 && rmc_node_in_callback(node))
        return RMC_ECALLBACK;
    if (timeout_ms < RMC_FOREVER)
        return RMC_EINVAL;
    return rmc_node_is_closed(node) ? RMC_ECLOSED : 0;
}

int rmc_call_end(rmc_node_t *node, int rc)
{
    rmc_dispatcher_t *dispatcher = &node->program.dispatcher;

    if (rmc_node_uses_descriptor(node) && !dispatcher->running &&
        (rmc_dispatch_is_busy(dispatcher) || !rmc_list_empty(&dispatcher->reports)) &&
        !dispatcher->out_of_memory)
        node->platform->ops->set_signal(node->platform, true);

    if (RMC_UNLIKELY(rc == RMC_EINTR))
        rmc_node_heed_interrupts(node);

    assert(node->program.depth > 0);
    bool last = --node->program.depth == 0 && rmc_node_is_closed(node);
    if (rmc_node_has_thread(node)) {
        if (rmc_node_is_closed(node))
            pthread_cond_broadcast(&node->library_thread.changed);
        pthread_mutex_unlock(&node->library_thread.program_lock);
    }
    if (RMC_UNLIKELY(last))
        node->hooks->destroy(node);
    return rc;
}

static int check_channel(const rmc_channel_t *channel, unsigned direction)
{
    if (channel->closed)
        return RMC_ECLOSED;
    return (channel->direction & direction) == direction ? 0 : RMC_EDIRECTION;
}

int rmc_channel_call_begin(rmc_channel_t *channel, unsigned direction, int timeout_ms)
{
    int rc = rmc_call_begin(channel->node, timeout_ms);
    channel->calls++;
    return rc != 0 ? rc : check_channel(channel, direction);
}

int rmc_channel_call_end(rmc_channel_t *channel, int rc)
{
    rmc_node_t *node = channel->node;

    if (--channel->calls == 0 && channel->orphaned) {
        channel->orphaned = false;
        rmc_channel_unref(channel);
    }
    return rmc_call_end(node, rc);
}
