/* Which of a flow's receivers a batch reaches by multicast, and which need a copy. */
#include "core/stream/internal.h"

/* Probes arriving this many times without the data before them means that multicast does not. */
#define NO_MULTICAST_ROUNDS 3U

static bool multicast_reaches(const rmc_flow_t *flow, const rmc_path_t *path)
{
    const rmc_receiver_state_t *receiver = rmc_path_receiver(path);

    if (flow->to_children && flow->stream->relay != NULL)
        return receiver->subtree->hears_multicast;
    return flow->group != RMC_GROUP_JOB && path->probe_only_rounds < NO_MULTICAST_ROUNDS &&
           (flow->to_children ? receiver->subtree->hears_multicast
                              : rmc_link_multicast_reaches(receiver->link));
}

/* Tells the program when a peer turns out to be reached otherwise than it was. */
static void report_route(rmc_receiver_state_t *receiver, bool multicast)
{
    rmc_peer_streams_t *peer = rmc_peer_streams(receiver->link);
    rmc_subtree_t *subtree = receiver->subtree;
    /* A subtree starts without multicast, and each sender's may fare differently. */
    bool changed = subtree == NULL || subtree->reported_multicast != multicast;

    if (subtree != NULL)
        subtree->reported_multicast = multicast;
    if (!changed || peer->reported_multicast == multicast)
        return;
    peer->reported_multicast = multicast;
    rmc_context_raise(
        peer->streams->ctx,
        &(rmc_event_t){.kind = RMC_EVENT_ROUTE,
                       .status = multicast ? 0 : RMC_ETIMEDOUT,
                       .peer = *rmc_link_name(receiver->link),
                       .text = multicast ? "multicast reaches it"
                                         : "multicast no longer reaches it, so it gets copies"});
}

/* The child should have had this batch from the sender's multicast. A probe in the batch's place
 * lets it find out if it has not. After a quiet batch, only a child that does not report gets one.
 */
static void send_probe_for(rmc_flow_t *flow, const rmc_batch_t *batch, rmc_path_t *path)
{
    rmc_receiver_state_t *child = rmc_path_receiver(path);
    bool has_reported = child->subtree->reported_released >= batch->end;

    path->data_in_flight = false;
    if (!rmc_data_is_quiet(batch->flags) ||
        !rmc_sender_withhold(&flow->sender, path, batch, has_reported)) {
        rmc_bundle_add(flow,
                       &(rmc_batch_t){.start = batch->end,
                                      .number = batch->number + batch->datagrams - 1,
                                      .datagrams = 1,
                                      .flags = batch->flags &
                                               (RMC_DATA_ACK_NOW | RMC_DATA_BULK | RMC_DATA_QUIET)},
                       child->link);
    } else if (has_reported) {
        rmc_receiver_state_advance(child, &(rmc_progress_t){.released = batch->end});
        rmc_relay_update(flow->stream->relay);
    }
}

static size_t count_reached(const rmc_flow_t *flow)
{
    size_t count = 0;

    RMC_LIST_EACH (rmc_path_t, path, &flow->sender.paths, in_sender)
        count += !rmc_path_is_apart(path) && multicast_reaches(flow, path);
    return count;
}

void rmc_route_mark_sample(rmc_flow_t *flow, rmc_batch_t *batch)
{
    uint64_t now_ns = rmc_now_ns(flow->stream->streams->ctx);

    if (!flow->to_children || flow->group == RMC_GROUP_JOB || (batch->flags & RMC_DATA_REPAIR) ||
        now_ns < flow->sample_ns || count_reached(flow) > 0)
        return;
    flow->sample_ns = now_ns + RMC_MULTICAST_SAMPLE_NS;
    batch->flags |= RMC_DATA_SAMPLE;
}

/* Whether the batch goes, or has gone from the stream's own sender, to the multicast group. */
static bool is_multicast(const rmc_flow_t *flow, const rmc_batch_t *batch)
{
    if (batch->to != NULL || (flow->to_children && (batch->flags & RMC_DATA_REPAIR)))
        return false;
    return (batch->flags & RMC_DATA_SAMPLE) || count_reached(flow) >= (flow->to_children ? 1U : 2U);
}

/* `link` is NULL for the flow's group. */
static void add_target(const rmc_flow_t *flow, const rmc_batch_t *batch, bool bundled,
                       rmc_link_t *link)
{
    if (bundled)
        rmc_bundle_add(flow, batch, link);
    else if (link != NULL)
        rmc_adapter_add_target(flow->adapter, link);
    else
        rmc_adapter_add_group_target(flow->adapter, flow->group);
}

void rmc_route_batch(rmc_flow_t *flow, const rmc_batch_t *batch, bool bundled)
{
    bool multicast = is_multicast(flow, batch);
    bool relays = flow->stream->relay != NULL;
    bool shows_route =
        !(batch->flags & RMC_DATA_REPAIR) && (relays || flow->group != RMC_GROUP_JOB);

    RMC_LIST_EACH (rmc_path_t, path, &flow->sender.paths, in_sender) {
        if (rmc_path_is_apart(path) && batch->to != path)
            continue;
        bool reached = multicast_reaches(flow, path);
        if (shows_route && (multicast || !reached))
            report_route(rmc_path_receiver(path), reached);
        if (multicast && reached && relays)
            send_probe_for(flow, batch, path);
        else if (batch->to != NULL ? batch->to == path : !multicast || !reached)
            add_target(flow, batch, bundled, rmc_path_receiver(path)->link);
    }
    if (multicast && !relays)
        add_target(flow, batch, bundled, NULL);
}
