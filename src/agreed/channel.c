/* The program's calls on an agreed channel: open, send, drain, close and the queries. */
#include "agreed/internal.h"

#include <stdlib.h>

int rmc_agreed_create(rmc_channel_t *channel, const rmc_agreed_node_t *node,
                      const rmc_channel_settings_t *settings, const rmc_state_ops_t *state)
{
    static const rmc_replica_ops_t replica_ops = {
        .send = rmc_agreed_transport_send,
        .report = rmc_agreed_queue_event,
        .trace = rmc_agreed_queue_trace,
    };
    rmc_dispatcher_t *dispatcher = channel->dispatcher;
    rmc_agreed_t *agreed = calloc(1, sizeof *agreed);
    if (agreed == NULL)
        return RMC_ENOMEM;

    agreed->delivery_source =
        (rmc_delivery_source_t){.run = rmc_agreed_run, .on_event = rmc_agreed_transport_on_event};
    agreed->ops = node->ops;
    agreed->node = channel->node;
    agreed->dispatcher = dispatcher;
    agreed->channel = channel;
    agreed->state_ops = state != NULL ? *state : (rmc_state_ops_t){0};
    agreed->alarm_ns = RMC_NEVER;
    agreed->ops->init_alarm(&agreed->alarm, agreed->node, rmc_agreed_on_alarm);
    rmc_replica_init(&agreed->replica, &(rmc_replica_settings_t){
                                           .ops = &replica_ops,
                                           .name = node->name,
                                           .seed = rmc_random(node->random),
                                           .window = settings->log_size,
                                           .max_size = dispatcher->max_message_size,
                                           .dead_after_ns = node->dead_after_ns,
                                           .stall_after_ns = settings->stall_after_ns,
                                           .evict_after_ns = settings->evict_after_ns,
                                           .flags = state != NULL ? RMC_ROLE_KEEPS_STATE : 0,
                                           .tracing = rmc_dispatch_logs(dispatcher, RMC_LOG_DEBUG),
                                       });
    channel->delivery_source = &agreed->delivery_source;
    channel->unready = 1;
    rmc_list_append(&dispatcher->sources, &agreed->delivery_source.in_dispatcher);
    return rmc_agreed_transport_open(agreed);
}

static int expect_ranks(rmc_agreed_t *agreed, const uint32_t *ranks, size_t count)
{
    rmc_agreed_sending_t *sending = &agreed->sending;

    if (count == 0)
        return 0;
    sending->expected = calloc(count, sizeof *ranks);
    if (sending->expected == NULL)
        return RMC_ENOMEM;
    memcpy(sending->expected, ranks, count * sizeof *ranks);
    sending->expected_count = count;
    rmc_replica_pause_outbox(&agreed->replica, true);
    agreed->transport.updated_epoch = 0;
    return 0;
}

int rmc_agreed_add_direction(rmc_agreed_t *agreed, unsigned direction,
                             const rmc_channel_settings_t *settings)
{
    rmc_replica_add_roles(&agreed->replica, (direction & RMC_RECV ? RMC_ROLE_RECEIVES : 0U) |
                                                (direction & RMC_XMIT ? RMC_ROLE_SENDS : 0U));
    rmc_agreed_schedule(agreed);
    return direction & RMC_XMIT ? expect_ranks(agreed, settings->expect, settings->expect_count)
                                : 0;
}

/* A close waits for the node's own messages, unless they cannot be settled: there is no quorum, or
 * they lie behind a message that the program is never going to receive. */
static bool is_done_sending(rmc_agreed_t *agreed)
{
    const rmc_replica_t *replica = &agreed->replica;
    uint64_t end_seq = rmc_replica_outbox_progress(replica).end_seq;

    rmc_agreed_await(agreed, end_seq);
    return agreed->channel->completions.acked.settled_seq >= end_seq ||
           (rmc_replica_has_lost_quorum(replica) && agreed->reported.has_view) ||
           (agreed->awaits_receive && rmc_replica_is_all_committed(replica));
}

bool rmc_agreed_prepare_close(rmc_agreed_t *agreed)
{
    rmc_replica_t *replica = &agreed->replica;
    uint64_t now_ns = agreed->ops->now_ns(agreed->node);

    if (rmc_dispatch_is_disabled(agreed->dispatcher))
        return true;
    if (agreed->close_phase == RMC_AGREED_OPEN) {
        if (!is_done_sending(agreed))
            return false;
        rmc_replica_leave(replica);
        agreed->close_phase = RMC_AGREED_LEAVING;
        agreed->close_deadline_ns = now_ns + rmc_replica_settings(replica)->dead_after_ns;
        rmc_agreed_schedule(agreed);
    }
    if (!rmc_replica_has_said_goodbye(replica))
        return now_ns >= agreed->close_deadline_ns;
    if (agreed->close_phase == RMC_AGREED_LEAVING) {
        agreed->close_phase = RMC_AGREED_SAID_GOODBYE;
        agreed->close_deadline_ns = now_ns + RMC_AGREED_GOODBYE_NS;
        rmc_agreed_set_alarm(agreed, agreed->close_deadline_ns);
    }
    return now_ns >= agreed->close_deadline_ns || rmc_agreed_transport_is_drained(agreed);
}

void rmc_agreed_shut(rmc_agreed_t *agreed)
{
    const rmc_dispatcher_t *dispatcher = agreed->dispatcher;

    /* As on any channel, the message whose callback is running counts as consumed. */
    if (agreed->running && dispatcher->delivery.message != NULL && !dispatcher->delivery.deferred)
        rmc_replica_consume(&agreed->replica);
    rmc_replica_leave_now(&agreed->replica);
    if (agreed->transport.broadcast != NULL)
        rmc_replica_run(&agreed->replica, agreed->ops->now_ns(agreed->node));
    rmc_agreed_update_completions(agreed);
    rmc_agreed_transport_close(agreed);
    agreed->ops->cancel_alarm(&agreed->alarm);
    rmc_list_remove(&agreed->delivery_source.in_dispatcher);
    agreed->channel->delivery_source = NULL;
    agreed->channel = NULL;
    rmc_agreed_release(agreed);
}

int rmc_agreed_check_window(rmc_agreed_t *agreed, bool last_try)
{
    const rmc_replica_t *replica = &agreed->replica;

    if (rmc_replica_failure(replica) != 0)
        return rmc_replica_failure(replica);
    if (rmc_replica_is_leaving(replica))
        return RMC_ECLOSED;
    if (rmc_replica_has_window(replica) && !agreed->channel->reserved)
        return 0;
    if (agreed->sending.window == RMC_AGREED_WINDOW_OPEN) {
        agreed->sending.window = RMC_AGREED_WINDOW_AWAITED;
        rmc_agreed_schedule(agreed);
    }
    if (last_try)
        agreed->sending.window = RMC_AGREED_WINDOW_REFUSED;
    return RMC_EAGAIN;
}

uint8_t *rmc_agreed_compose(rmc_agreed_t *agreed, rmc_tag_t tag, rmc_payload_kind_t kind,
                            size_t size)
{
    return rmc_replica_compose(&agreed->replica, tag, kind, size);
}

void rmc_agreed_submit(rmc_agreed_t *agreed)
{
    rmc_channel_advance_seq(agreed->channel);
    rmc_replica_submit(&agreed->replica);
    rmc_agreed_schedule(agreed);
}

void *rmc_agreed_reserve(rmc_agreed_t *agreed, size_t size)
{
    return agreed->sending.reservation = malloc(size + 1);
}

int rmc_agreed_commit(rmc_agreed_t *agreed, rmc_tag_t tag, size_t size)
{
    if (rmc_replica_is_leaving(&agreed->replica))
        return RMC_ECLOSED;
    uint8_t *payload = rmc_agreed_compose(agreed, tag, RMC_PAYLOAD_BYTES, size);
    if (payload == NULL)
        return RMC_ENOMEM;
    memcpy(payload, agreed->sending.reservation, size);
    rmc_agreed_submit(agreed);
    return 0;
}

void rmc_agreed_unreserve(rmc_agreed_t *agreed)
{
    free(agreed->sending.reservation);
    agreed->sending.reservation = NULL;
    rmc_agreed_schedule(agreed);
}

void rmc_agreed_await(rmc_agreed_t *agreed, uint64_t end_seq)
{
    if (end_seq <= agreed->sending.awaited_seq)
        return;
    agreed->sending.awaited_seq = end_seq;
    rmc_agreed_schedule(agreed);
}

void rmc_agreed_name_behind(const rmc_agreed_t *agreed, rmc_names_t *names)
{
    const rmc_replica_t *replica = &agreed->replica;
    const rmc_epoch_t *epoch = rmc_replica_epoch(replica);
    const char *job = rmc_replica_settings(replica)->name.job;

    for (unsigned i = 0; i < epoch->count; i++) {
        if (rmc_replica_is_behind(replica, i))
            rmc_names_add(names, &epoch->members[i].name);
    }
    for (size_t i = 0; i < agreed->sending.expected_count; i++)
        rmc_names_add(names, &(rmc_name_t){.job = job, .rank = agreed->sending.expected[i]});
}

int rmc_agreed_evict(rmc_agreed_t *agreed, const rmc_name_t *member)
{
    rmc_agreed_schedule(agreed);
    return rmc_replica_evict(&agreed->replica, member);
}

rmc_agreed_status_t rmc_agreed_status(const rmc_agreed_t *agreed)
{
    const rmc_replica_t *replica = &agreed->replica;

    return (rmc_agreed_status_t){
        .max_length = rmc_replica_settings(replica)->max_size - RMC_MSG_HEADER_SIZE,
        .senders = agreed->reported.senders,
        .receivers = rmc_replica_receivers(replica),
        .failure = rmc_replica_failure(replica),
        .has_window = rmc_replica_has_window(replica),
    };
}

int rmc_agreed_view(const rmc_agreed_t *agreed, rmc_view_t *view)
{
    if (!agreed->reported.has_view)
        return RMC_ENOENT;
    *view = agreed->reported.view;
    return 0;
}

int rmc_agreed_orderer(const rmc_agreed_t *agreed, rmc_name_t *name)
{
    const rmc_epoch_t *epoch = rmc_replica_epoch(&agreed->replica);

    if (!rmc_replica_has_quorum(&agreed->replica))
        return RMC_ENOQUORUM;
    *name = epoch->members[epoch->orderer].name;
    return 0;
}

bool rmc_agreed_reaches(const rmc_agreed_t *agreed, uint64_t id)
{
    return rmc_replica_reaches(&agreed->replica, id);
}
