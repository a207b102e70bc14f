/* A flow's receivers, and the probes that find out whether they have all that was sent. */
#include "core/stream/internal.h"

#include <stdlib.h>

/* Probes arriving this many times without the data before them means that the data is too large. */
#define BLACK_HOLE_ROUNDS 12U

/* Such a receiver may have room by now, or may make some once a probe tells it what to drop. */
static bool is_short_of_room(const rmc_flow_t *flow, const rmc_path_t *path)
{
    return path->max_position <= flow->sender.sent &&
           path->max_position < rmc_log_tail(flow->stream->log);
}

void rmc_flow_ask_for_room(rmc_flow_t *flow)
{
    RMC_LIST_EACH (rmc_path_t, path, &flow->sender.paths, in_sender) {
        if (is_short_of_room(flow, path))
            rmc_arm_at(flow->stream->streams->ctx, &flow->timer, path->probe_due_ns);
    }
}

void rmc_flow_end_backoff(rmc_receiver_state_t *receiver)
{
    rmc_context_t *ctx = receiver->flow->stream->streams->ctx;
    rmc_path_t *path = &receiver->path;

    if (path->unanswered == 0)
        return;
    path->probes = 0;
    path->probe_due_ns = rmc_now_ns(ctx);
    rmc_arm_at(ctx, &receiver->flow->timer, path->probe_due_ns);
}

static bool owes_answer(const rmc_flow_t *flow, const rmc_receiver_state_t *receiver)
{
    const rmc_path_t *path = &receiver->path;
    return rmc_path_is_behind(&flow->sender, path) || path->window == 0 ||
           receiver->progress.released < path->received || is_short_of_room(flow, path) ||
           (!receiver->observer && receiver->progress.consumed_seq < flow->stream->wanted_seq);
}

/* A relay that is slow to take the bytes, while its siblings are not, holds up all those below it.
 */
static void check_relay(rmc_flow_t *flow, rmc_receiver_state_t *relay)
{
    rmc_context_t *ctx = flow->stream->streams->ctx;
    rmc_path_t *path = &relay->path;
    uint64_t patience_ns = RMC_NEVER;

    if (path->received >= path->lag_position) {
        path->lag_position = flow->sender.sent;
        path->lag_ns = rmc_now_ns(ctx);
        return;
    }
    RMC_LIST_EACH (rmc_path_t, sibling, &flow->sender.paths, in_sender) {
        if (sibling->received >= path->lag_position)
            patience_ns =
                rmc_min(patience_ns, RMC_BYPASS_AFTER_NS + rmc_link_allowance_ns(relay->link) +
                                         RMC_BYPASS_ROUND_TRIPS * sibling->rtt.smoothed_ns);
    }
    if (patience_ns == RMC_NEVER)
        return;
    if (rmc_now_ns(ctx) - path->lag_ns >= patience_ns)
        rmc_fanout_suspect(rmc_subtree_child(relay->subtree));
    else
        rmc_arm_at(ctx, &flow->timer, path->lag_ns + patience_ns);
}

/* Returns whether the path's probe may go now. If not, puts it off for about as long as probes for
 * all of the peer's streams would take. */
static bool pace_probe(rmc_receiver_state_t *receiver, rmc_context_t *ctx)
{
    rmc_peer_streams_t *peer = rmc_peer_streams(receiver->link);
    uint64_t now_ns = rmc_now_ns(ctx);

    if (peer->probes_paced_ns <= now_ns + RMC_PROBE_BURST_NS) {
        peer->probes_paced_ns = rmc_max(peer->probes_paced_ns, now_ns) + RMC_PROBE_INTERVAL_NS;
        return true;
    }
    uint64_t round_ns =
        rmc_min(peer->receivers_by_session.count * RMC_PROBE_INTERVAL_NS, RMC_PROBE_MAX_NS);
    receiver->path.probe_due_ns = now_ns + round_ns / 2 + rmc_context_random(ctx) % round_ns;
    return false;
}

static void on_timer(rmc_timer_t *timer)
{
    rmc_flow_t *flow = RMC_OWNER(timer, rmc_flow_t, timer);
    rmc_context_t *ctx = flow->stream->streams->ctx;
    uint64_t now_ns = rmc_now_ns(ctx);

    RMC_LIST_EACH (rmc_path_t, path, &flow->sender.paths, in_sender) {
        if (!owes_answer(flow, rmc_path_receiver(path)))
            continue;
        if (rmc_path_receiver(path)->subtree != NULL && rmc_path_receiver(path)->subtree->size > 1)
            check_relay(flow, rmc_path_receiver(path));
        /* While this host holds a batch back, the receiver's silence is this host's doing. */
        if (path->probe_due_ns <= now_ns && rmc_adapter_holds_batch(flow->adapter)) {
            path->probe_due_ns = now_ns + RMC_PROBE_BLOCKED_NS;
        } else if (path->probe_due_ns <= now_ns && pace_probe(rmc_path_receiver(path), ctx)) {
            rmc_batch_t probe = rmc_sender_probe(&flow->sender, path, now_ns);
            /* The link finds out whether the receiver can be reached by another route. */
            if (path->unanswered > 1 && now_ns - path->unanswered_ns >= RMC_ASK_LINK_AFTER_NS &&
                !rmc_link_is_asking(rmc_path_receiver(path)->link))
                rmc_link_ask(rmc_path_receiver(path)->link);
            rmc_flow_update_trim_for(rmc_path_receiver(path));
            rmc_bundle_add(flow, &probe, rmc_path_receiver(path)->link);
            rmc_context_stats(ctx)->probes_sent++;
        }
        rmc_arm_at(ctx, timer, path->probe_due_ns);
    }
    rmc_flow_wake(flow);
}

static bool is_exclusive(const rmc_receiver_state_t *receiver, const rmc_adapter_t *adapter)
{
    /* An observer's bytes may be overwritten at any time, so it must not read them by RDMA. */
    return (receiver->observer && rmc_adapter_transport(adapter)->pull != NULL) ||
           rmc_send_stream_is_direct(receiver->stream) ||
           rmc_adapter_role(adapter) == RMC_ADAPTER_LOCAL;
}

uint8_t rmc_flow_group_for(const rmc_receiver_state_t *receiver, const rmc_adapter_t *adapter)
{
    const rmc_send_stream_t *stream = receiver->stream;
    bool multicasts =
        !is_exclusive(receiver, adapter) && rmc_adapter_transport(adapter)->multicast &&
        stream->relay == NULL &&
        (receiver->subtree != NULL) == (stream->multicast == RMC_MULTICAST_TO_CHILDREN);

    return multicasts ? stream->group : RMC_GROUP_JOB;
}

static rmc_flow_t *find_or_create(rmc_receiver_state_t *receiver, uint64_t position)
{
    rmc_send_stream_t *stream = receiver->stream;
    rmc_adapter_t *adapter = rmc_link_data_adapter(receiver->link);
    const rmc_transport_t *transport = rmc_adapter_transport(adapter);
    bool exclusive = is_exclusive(receiver, adapter);
    bool is_child = receiver->subtree != NULL;

    if (rmc_adapter_reserve_targets(adapter, stream->receiver_state_count + 2) != 0)
        return NULL;
    RMC_LIST_EACH (rmc_flow_t, flow, &stream->flows, in_stream) {
        if (flow->adapter == adapter && !flow->exclusive && !exclusive &&
            flow->to_children == is_child)
            return flow;
    }
    rmc_flow_t *flow = malloc(sizeof *flow);
    if (flow == NULL)
        return NULL;
    *flow = (rmc_flow_t){
        .stream = stream,
        .adapter = adapter,
        .exclusive = exclusive,
        .to_children = is_child,

        .pulled = transport->pull != NULL && transport->pull_least != 0 && !receiver->observer &&
                  !is_child,
        .group = rmc_flow_group_for(receiver, adapter),
        .timer.fire = on_timer,
    };
    rmc_sender_init(&flow->sender, position);
    flow->sender.reliable = transport->reliable;
    rmc_list_append(&stream->flows, &flow->in_stream);
    return flow;
}

static void add_path(rmc_flow_t *flow, rmc_receiver_state_t *receiver, uint64_t position)
{
    rmc_streams_t *streams = flow->stream->streams;
    const rmc_frame_queue_t *frames = rmc_link_frames(receiver->link);

    assert(receiver->flow == NULL && receiver->cursor == NULL);
    receiver->flow = flow;
    rmc_sender_add(&flow->sender, &receiver->path, position, *rmc_frame_queue_rtt(frames));
    receiver->path.unawaited = receiver->observer;
    receiver->path.probe_due_ns = rmc_now_ns(streams->ctx) + rmc_frame_queue_patience_ns(frames, 0);
    rmc_arm_at(streams->ctx, &flow->timer, receiver->path.probe_due_ns);
    streams->datagram_sessions++;
    if (flow->pulled && receiver->rings.first == NULL)
        rmc_backing_span_extend(&receiver->rings, flow->stream->backing);
}

int rmc_flow_join(rmc_receiver_state_t *receiver, uint64_t position)
{
    rmc_flow_t *flow = find_or_create(receiver, position);
    if (flow == NULL)
        return RMC_ENOMEM;
    add_path(flow, receiver, position);
    return 0;
}

void rmc_flow_leave(rmc_receiver_state_t *receiver)
{
    rmc_flow_t *flow = receiver->flow;
    rmc_streams_t *streams = flow->stream->streams;

    receiver->flow = NULL;
    streams->datagram_sessions--;
    rmc_sender_remove(&flow->sender, &receiver->path);
    if (!rmc_list_empty(&flow->sender.paths)) {
        rmc_flow_wake(flow);
        return;
    }
    rmc_disarm(streams->ctx, &flow->timer);
    rmc_list_remove(&flow->in_stream);
    rmc_list_remove(&flow->in_ready);
    rmc_sender_fini(&flow->sender);
    free(flow);
}

int rmc_flow_rejoin(rmc_receiver_state_t *receiver)
{
    uint64_t position = receiver->path.received;

    if (receiver->flow->adapter == rmc_link_data_adapter(receiver->link))
        return 0;
    rmc_flow_t *flow = find_or_create(receiver, position);
    if (flow == NULL)
        return RMC_ENOMEM;
    rmc_flow_leave(receiver);
    add_path(flow, receiver, position);
    return 0;
}

/* After a quiet message, the timer would most likely be the only reason to wake up. */
static void disarm_if_answered(rmc_flow_t *flow)
{
    RMC_LIST_EACH (rmc_path_t, path, &flow->sender.paths, in_sender) {
        if (owes_answer(flow, rmc_path_receiver(path)))
            return;
    }
    rmc_disarm(flow->stream->streams->ctx, &flow->timer);
}

void rmc_flow_on_acked(rmc_receiver_state_t *receiver, bool has_progressed)
{
    rmc_flow_t *flow = receiver->flow;
    rmc_path_t *path = &receiver->path;
    rmc_context_t *ctx = flow->stream->streams->ctx;

    if (path->probe_only_rounds >= BLACK_HOLE_ROUNDS &&
        flow->adapter == rmc_link_adapter(receiver->link)) {
        path->probe_only_rounds = 0;
        rmc_link_on_black_hole(receiver->link);
    }
    rmc_flow_release_old_rings(receiver);

    if (has_progressed)
        path->probes = 0;
    if (!rmc_path_is_behind(&flow->sender, path))
        path->probe_due_ns =
            rmc_now_ns(ctx) + rmc_backoff_ns(RMC_WATCH_NS + rmc_rtt_timeout_ns(&path->rtt),
                                             path->probes, RMC_WATCH_MAX_NS);
    if (owes_answer(flow, receiver))
        rmc_arm_at(ctx, &flow->timer, path->probe_due_ns);
    else if (path->quiet)
        disarm_if_answered(flow);
    rmc_flow_wake(flow);
}
