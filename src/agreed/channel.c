/* The program's calls on an agreed channel: open, send, drain and close. */
#include "agreed/internal.h"

#include <stdlib.h>

/* In a burst of sends the engine runs after this many bytes: a few batches of datagrams. */
#define STRIDE_BYTES (256 * RMC_KIB)

static_assert(RMC_VOTERS_MAX == RMC_RECORD_VOTERS_MAX, "a channel's record lists all its voters");

static uint8_t roles_of(unsigned direction)
{
    return (direction & RMC_RECV ? RMC_ROLE_RECEIVES : 0U) |
           (direction & RMC_XMIT ? RMC_ROLE_SENDS : 0U);
}

int rmc_agreed_create(rmc_channel_t *channel, const rmc_agreed_node_t *node,
                      const rmc_channel_settings_t *settings, const rmc_state_ops_t *state,
                      unsigned direction)
{
    rmc_dispatcher_t *dispatcher = channel->dispatcher;
    rmc_replica_settings_t replica = {
        .window = settings->log_size,
        .max_size = dispatcher->max_message_size,
        .dead_after_ns = node->dead_after_ns,
        .stall_after_ns = settings->stall_after_ns,
        .evict_after_ns = settings->evict_after_ns,
        .voter_count = (uint32_t)settings->voters.count,
        .flags = roles_of(direction) | (state != NULL ? RMC_ROLE_KEEPS_STATE : 0U),
        .tracing = rmc_dispatch_logs(dispatcher, RMC_LOG_DEBUG),
    };
    rmc_agreed_t *agreed = calloc(1, sizeof *agreed);
    if (agreed == NULL)
        return RMC_ENOMEM;

    assert(settings->voters.count <= RMC_VOTERS_MAX);
    for (uint32_t i = 0; i < replica.voter_count; i++)
        replica.voters[i] = settings->voters.ranks[i];
    agreed->delivery_source.run = rmc_agreed_run;
    agreed->ops = node->ops;
    agreed->node = channel->node;
    agreed->dispatcher = dispatcher;
    agreed->channel = channel;
    agreed->state_ops = state != NULL ? *state : (rmc_state_ops_t){0};
    agreed->window_bytes = agreed->sending.room = settings->log_size;
    agreed->max_length = dispatcher->max_message_size - RMC_MSG_HEADER_SIZE;
    channel->delivery_source = &agreed->delivery_source;
    channel->unready = 1;

    agreed->ops->lock(agreed->node);
    rmc_endpoint_init(&agreed->endpoint, node->replicas, channel, replica, rmc_agreed_on_wake);
    agreed->own_id = rmc_own_id(node->replicas->ctx);
    agreed->ops->unlock(agreed->node);
    return 0;
}

int rmc_agreed_add_direction(rmc_agreed_t *agreed, unsigned direction,
                             const rmc_channel_settings_t *settings)
{
    rmc_replica_t *replica = rmc_agreed_lock(agreed);
    int rc = direction & RMC_XMIT
                 ? rmc_replica_expect(replica, settings->expect.ranks, settings->expect.count)
                 : 0;

    if (rc == 0)
        rmc_replica_add_roles(replica, roles_of(direction));
    rmc_agreed_unlock(agreed);
    rmc_agreed_schedule(agreed);
    return rc;
}

/* A close waits for the node's own messages, unless they cannot be settled: there is no quorum, or
 * they lie behind a message that the program is never going to receive. */
static bool is_done_sending(rmc_agreed_t *agreed)
{
    uint64_t end_seq = rmc_channel_next_seq(agreed->channel);

    rmc_agreed_await(agreed, end_seq);
    return agreed->known.settled_seq >= end_seq ||
           (agreed->known.quorum_lost && agreed->reported.view != NULL) ||
           (agreed->awaits_receive && agreed->known.is_all_committed);
}

bool rmc_agreed_prepare_close(rmc_agreed_t *agreed)
{
    if (rmc_dispatch_is_disabled(agreed->dispatcher))
        return true;
    if (!agreed->is_closing) {
        rmc_agreed_lock(agreed);
        agreed->is_closing = agreed->endpoint.is_closing = true;
        rmc_agreed_unlock(agreed);
    }
    /* In a callback the close does not wait, and the replica has yet to hear what was consumed. */
    if (!agreed->is_leaving && !agreed->running && is_done_sending(agreed)) {
        agreed->is_leaving = true;
        rmc_replica_leave(rmc_agreed_lock(agreed));
        rmc_agreed_unlock(agreed);
    }
    return agreed->known.has_left;
}

void rmc_agreed_shut(rmc_agreed_t *agreed)
{
    const rmc_dispatcher_t *dispatcher = agreed->dispatcher;

    /* As on any channel, the message whose callback is running counts as consumed. */
    agreed->batch_consumed +=
        agreed->has_batch && dispatcher->delivery.message != NULL && !dispatcher->delivery.deferred;
    agreed->ops->lock(agreed->node);
    rmc_agreed_end_batch(agreed);
    rmc_endpoint_shut(&agreed->endpoint);
    rmc_agreed_sync(agreed);
    agreed->ops->unlock(agreed->node);
    agreed->channel->delivery_source = NULL;
    agreed->channel = NULL;
    rmc_agreed_release(agreed);
}

int rmc_agreed_check_window(rmc_agreed_t *agreed, bool last_try)
{
    rmc_agreed_sending_t *sending = &agreed->sending;

    if (agreed->known.failure != 0)
        return agreed->known.failure;
    if (agreed->is_leaving)
        return RMC_ECLOSED;
    if (sending->room == 0) {
        /* Nothing more is coming for now, and acknowledgements may be waiting to be read. */
        const rmc_replica_t *replica = rmc_agreed_lock(agreed);
        agreed->ops->transmit(agreed->node, true);
        sending->room = rmc_replica_window(replica);
        agreed->ops->unlock(agreed->node);
    }
    if (sending->room > 0 && !agreed->channel->reserved)
        return 0;
    if (last_try || sending->window == RMC_AGREED_WINDOW_OPEN)
        sending->window = last_try ? RMC_AGREED_WINDOW_REFUSED : RMC_AGREED_WINDOW_AWAITED;
    rmc_agreed_update_awaited(agreed);
    return RMC_EAGAIN;
}

int rmc_agreed_send(rmc_agreed_t *agreed, rmc_tag_t tag, rmc_payload_kind_t kind, size_t size,
                    rmc_agreed_write_fn write, const void *source)
{
    rmc_endpoint_t *endpoint = &agreed->endpoint;
    rmc_agreed_sending_t *sending = &agreed->sending;

    if (agreed->is_leaving)
        return RMC_ECLOSED;
    agreed->ops->lock_passive(agreed->node);
    int rc = rmc_replica_failure(&endpoint->replica);
    uint8_t *payload = rc == 0 ? rmc_replica_compose(&endpoint->replica, tag, kind, size) : NULL;
    if (payload != NULL)
        write(source, payload, size);
    sending->room = rmc_replica_window(&endpoint->replica);
    bool is_due = rmc_listed(&endpoint->in_due);
    agreed->ops->unlock_passive(agreed->node);
    if (payload == NULL)
        return rc != 0 ? rc : RMC_ENOMEM;

    rmc_channel_advance_seq(agreed->channel);
    sending->unsent_bytes =
        (is_due && sending->is_in_burst ? sending->unsent_bytes : 0) + RMC_MSG_HEADER_SIZE + size;
    bool urgent = sending->unsent_bytes >= rmc_min(STRIDE_BYTES, agreed->window_bytes / 4);
    /* In a burst the replica is due already, and the engine is sure to run it. */
    if (is_due && sending->is_in_burst && !urgent)
        return 0;
    rmc_agreed_lock(agreed);
    rmc_endpoint_schedule(endpoint);
    sending->is_in_burst = !agreed->ops->transmit(agreed->node, urgent);
    agreed->ops->unlock(agreed->node);
    return 0;
}

void rmc_agreed_await(rmc_agreed_t *agreed, uint64_t end_seq)
{
    agreed->sending.awaited_seq = rmc_max(agreed->sending.awaited_seq, end_seq);
    rmc_agreed_update_awaited(agreed);
}

void rmc_agreed_name_behind(const rmc_agreed_t *agreed, rmc_names_t *names)
{
    agreed->ops->lock_passive(agreed->node);
    rmc_replica_visit_behind(&agreed->endpoint.replica, rmc_names_visit, names);
    agreed->ops->unlock_passive(agreed->node);
}

int rmc_agreed_evict(rmc_agreed_t *agreed, const rmc_name_t *member)
{
    int rc = rmc_replica_evict(rmc_agreed_lock(agreed), member);

    rmc_agreed_unlock(agreed);
    return rc;
}

int rmc_agreed_refound(rmc_agreed_t *agreed)
{
    if (agreed->known.failure != 0 || agreed->is_leaving)
        return agreed->is_leaving ? RMC_ECLOSED : agreed->known.failure;
    rmc_agreed_lock(agreed);
    int rc = rmc_founding_force(&agreed->endpoint);
    rmc_agreed_unlock(agreed);
    return rc;
}
