/* Dividing a fan-out's receivers among subtrees, and the sessions of the children at their tops. */
#include "core/stream/internal.h"

#include <stdlib.h>

/* Without multicast, a node sends this many copies of a stream. */
#define CHILDREN_MAX 4U

static rmc_frame_t describe(const rmc_fanout_receiver_t *receiver, rmc_frame_kind_t kind,
                            uint32_t session)
{
    return (rmc_frame_t){
        .kind = (uint8_t)kind,
        .flags = receiver->flags & RMC_FLAG_OVERRUN,
        .session = session,
        .member = receiver->member,
        .subscription = receiver->subscription,
        .mark = receiver->start,
        .live_seq = receiver->live_seq,
        .term = receiver->term,
        .progress = receiver->known,
    };
}

static rmc_frame_t describe_offer(const rmc_send_stream_t *stream,
                                  const rmc_fanout_receiver_t *receiver, uint32_t session)
{
    const rmc_relay_t *relay = stream->relay;
    rmc_frame_t offer = describe(receiver, RMC_FRAME_RELAY, session);

    offer.member = relay != NULL ? *rmc_member_record(relay->sender)
                                 : rmc_view_own_record(stream->streams->membership);
    offer.origin_stream = relay != NULL ? relay->in->source.number : stream->id;
    offer.stream = stream->id;
    offer.log_size = stream->log->size;
    offer.group = relay != NULL || stream->multicast == RMC_MULTICAST_TO_CHILDREN ? stream->group
                                                                                  : RMC_GROUP_JOB;
    return offer;
}

void rmc_fanout_send_missed(const rmc_send_stream_t *stream, const rmc_fanout_receiver_t *receiver,
                            uint64_t end_seq)
{
    rmc_membership_t *membership = stream->streams->membership;
    rmc_job_member_t *member = rmc_view_get(membership, &receiver->member.incarnation);
    rmc_frame_t missed = describe_offer(stream, receiver, 0);

    missed.kind = RMC_FRAME_MISSED;
    missed.end_seq = end_seq;
    if (member != NULL && (receiver->was_assigned || receiver->start.seq < end_seq))
        rmc_view_send(membership, member, &missed);
}

static void send_graft(rmc_subtree_t *subtree, rmc_fanout_receiver_t *receiver)
{
    rmc_frame_t graft = describe(receiver, RMC_FRAME_GRAFT, subtree->session->session);

    receiver->was_offered = true;
    subtree->edits.grafts++;
    rmc_link_queue_frame(subtree->session->link, &graft);
}

/* The child has stopped reading, and the rest of its subtree must be assigned again. */
static void drop_child(rmc_subtree_t *subtree, const rmc_progress_t *progress, unsigned flags)
{
    rmc_fanout_t *fanout = subtree->fanout;
    rmc_fanout_receiver_t *child = rmc_subtree_child(subtree);
    rmc_context_t *ctx = fanout->stream->streams->ctx;
    rmc_name_t name = rmc_record_name(&child->member, ctx);

    RMC_TRACE(ctx, "channel \"%s\": child %s has %s, so %u receivers below it need a new relay",
              fanout->stream->channel->name, rmc_name_text(&name).text,
              flags & RMC_FLAG_FAILED ? "failed" : "stopped reading", subtree->size - 1);
    rmc_subtree_dissolve(subtree, &(rmc_frame_t){0});
    rmc_fanout_prune(fanout, child, progress, flags);
    rmc_send_stream_update(fanout->stream);
}

void rmc_subtree_on_release(rmc_subtree_t *subtree, const rmc_frame_t *release)
{
    if (release->flags & RMC_FLAG_REPARENT)
        rmc_subtree_dissolve(subtree, &(rmc_frame_t){.flags = RMC_FLAG_REPARENT});
    else
        drop_child(subtree, &release->progress,
                   release->flags & (RMC_FLAG_REJOIN | RMC_FLAG_NO_RING));
}

void rmc_subtree_on_departure(rmc_subtree_t *subtree, rmc_departure_t how)
{
    const rmc_membership_t *membership = subtree->fanout->stream->streams->membership;
    const rmc_job_member_t *child =
        rmc_view_get(membership, &rmc_subtree_child(subtree)->member.incarnation);

    /* A child whose link alone has gone is assigned again. If it is this node that goes, its parent
     * finds the child alive. */
    if (rmc_view_is_rejoining(membership) || (child != NULL && !rmc_member_has_ended(child, NULL)))
        rmc_subtree_dissolve(subtree, &(rmc_frame_t){.flags = RMC_FLAG_REPARENT});
    else
        drop_child(subtree, &(rmc_progress_t){0}, how == RMC_DEPARTURE_LEFT ? 0 : RMC_FLAG_FAILED);
}

void rmc_subtrees_on_gone(rmc_streams_t *streams, const rmc_job_member_t *member)
{
    rmc_departure_t how = RMC_DEPARTURE_LEFT;
    rmc_subtree_t *subtree;

    rmc_member_is_gone(member, &how);
    while ((subtree = rmc_map_get(&streams->waiting_subtrees, (uintptr_t)member)) != NULL)
        rmc_subtree_on_departure(subtree, how);
}

/* Gives the subtree's only receiver an ordinary session, and takes it out of the fan-out. */
static void offer_plain_session(rmc_subtree_t *subtree, rmc_link_t *link)
{
    rmc_fanout_t *fanout = subtree->fanout;
    rmc_send_stream_t *stream = fanout->stream;
    rmc_fanout_receiver_t *child = rmc_subtree_child(subtree);
    rmc_admission_t admission = {.flags = child->flags,
                                 .start = child->start,
                                 .live_seq = child->live_seq,
                                 .term = child->term};

    if (child->evicted) {
        admission = (rmc_admission_t){.flags = child->was_observer ? RMC_FLAG_OBSERVER : 0U,
                                      .start = child->start,
                                      .is_overwritten = true};
    } else if ((child->flags & RMC_FLAG_OBSERVER) &&
               !rmc_send_stream_still_has(stream, child->start.position)) {
        /* The log was not kept for an observer. */
        admission = (rmc_admission_t){.flags = child->flags | RMC_FLAG_OVERRUN,
                                      .start = rmc_log_end(stream->log)};
    }
    rmc_receiver_state_t *receiver =
        rmc_receiver_state_offer(stream, link, child->subscription, &admission);
    if (receiver == NULL) {
        rmc_subtree_on_departure(subtree, RMC_DEPARTURE_RESET);
        return;
    }
    /* The session ends before it gets a byte, and the receiver rejoins as any evicted one does. */
    if (child->evicted) {
        receiver->progress.consumed_seq = child->known.consumed_seq;
        if (!receiver->observer)
            rmc_send_stream_count(stream, child->member.rank, child->known.consumed_seq, true);
        rmc_receiver_state_evict(receiver);
    }
    rmc_subtree_dissolve(subtree, &(rmc_frame_t){0});
    rmc_fanout_forget(fanout, child);
    rmc_send_stream_update(stream);
}

static void offer(rmc_subtree_t *subtree, rmc_link_t *link)
{
    rmc_send_stream_t *stream = subtree->fanout->stream;
    rmc_fanout_receiver_t *child = rmc_subtree_child(subtree);

    rmc_subtree_stop_waiting(subtree);
    if (!child->plain && rmc_fanout_receiver_observes(child) &&
        !rmc_send_stream_still_has(stream, subtree->progress.released)) {
        rmc_subtree_dissolve(subtree, &(rmc_frame_t){0});
        return;
    }
    if (child->plain) {
        offer_plain_session(subtree, link);
        return;
    }
    /* A relay may be behind the start of a receiver, and must not count on bytes that it lacks. */
    subtree->session = rmc_receiver_state_for_child(
        subtree, link, rmc_min(subtree->start, rmc_log_tail(stream->log)));
    if (subtree->session == NULL) {
        rmc_subtree_on_departure(subtree, RMC_DEPARTURE_RESET);
        return;
    }
    subtree->session->progress = subtree->progress;
    child->was_offered = true;

    rmc_frame_t frame = describe_offer(stream, child, subtree->session->session);
    rmc_link_queue_frame(link, &frame);
    RMC_LIST_EACH (rmc_fanout_receiver_t, receiver, &subtree->receivers, in_list) {
        if (receiver != child)
            send_graft(subtree, receiver);
    }
    rmc_streams_plan_trim(stream->streams);
}

void rmc_subtrees_on_usable(rmc_link_t *link)
{
    rmc_subtree_t *subtree;

    while (rmc_peer_is_usable(link) &&
           (subtree = rmc_map_get(&rmc_peer_streams(link)->streams->waiting_subtrees,
                                  (uintptr_t)rmc_peer_member(link))) != NULL)
        offer(subtree, link);
}

static void add_to(rmc_subtree_t *subtree, rmc_fanout_receiver_t *receiver)
{
    assert(subtree->start <= receiver->known.released);
    rmc_list_remove(&receiver->in_list);
    rmc_list_append(&subtree->receivers, &receiver->in_list);
    receiver->subtree = subtree;
    receiver->was_assigned = true;
    subtree->size++;
    subtree->reported_released = 0;
    rmc_progress_lower(rmc_subtree_progress(subtree), &receiver->known);
    /* If this fails, a host's nodes are merely spread over more subtrees. */
    if (!subtree->leaf)
        rmc_map_put(&subtree->fanout->subtrees_by_host, rmc_record_host(&receiver->member),
                    subtree);
}

static void add_child(rmc_fanout_t *fanout, rmc_fanout_receiver_t *receiver, bool leaf)
{
    rmc_streams_t *streams = fanout->stream->streams;
    rmc_job_member_t *member = NULL;
    rmc_departure_t how = RMC_DEPARTURE_RESET;

    int rc = rmc_view_learn(streams->membership, &receiver->member, &member);
    if (rc == 0 && (member == NULL || rmc_member_is_gone(member, &how))) {
        rmc_view_has_departed(streams->membership, &receiver->member.incarnation, &how);
        rmc_fanout_prune(fanout, receiver, &receiver->known,
                         how == RMC_DEPARTURE_LEFT ? 0 : RMC_FLAG_FAILED);
        return;
    }
    rmc_subtree_t *next_waiting = rmc_map_get(&streams->waiting_subtrees, (uintptr_t)member);
    rmc_subtree_t *subtree = rc == 0 ? malloc(sizeof *subtree) : NULL;
    if (subtree == NULL ||
        rmc_map_put(&streams->waiting_subtrees, (uintptr_t)member, subtree) != 0) {
        free(subtree);
        rmc_view_rejoin(streams->membership, "no memory for a stream's child");
        return;
    }
    *subtree = (rmc_subtree_t){
        .fanout = fanout,
        .leaf = leaf,
        .start = receiver->known.released,
        .awaited = member,
        .next_waiting = next_waiting,
        .progress = receiver->known,
        .stall.since_ns = rmc_now_ns(streams->ctx),
        .laggard = rmc_record_id(&receiver->member),
    };
    rmc_list_init(&subtree->receivers);
    rmc_list_append(&fanout->subtrees, &subtree->in_fanout);
    add_to(subtree, receiver);

    rmc_link_t *link = rmc_view_connect(streams->membership, member);
    if (link != NULL)
        rmc_subtrees_on_usable(link);
}

/* Observers have subtrees of their own, for which the sender does not wait. Only the sender knows
 * that, so within such a subtree they are receivers like any other. */
static bool is_alike(const rmc_subtree_t *subtree, const rmc_fanout_receiver_t *receiver)
{
    return rmc_fanout_receiver_observes(rmc_subtree_child(subtree)) ==
           rmc_fanout_receiver_observes(receiver);
}

/* A child has no bytes from before its subtree's start, and never relays to itself. */
static bool can_serve(const rmc_subtree_t *subtree, const rmc_fanout_receiver_t *receiver)
{
    return is_alike(subtree, receiver) && subtree->start <= receiver->known.released &&
           rmc_record_id(&rmc_subtree_child(subtree)->member) != rmc_record_id(&receiver->member);
}

/* The subtree for the receiver, or NULL if it should be a child of this node's. */
static rmc_subtree_t *choose(const rmc_fanout_t *fanout, const rmc_fanout_receiver_t *receiver,
                             const char **reason)
{
    rmc_subtree_t *best =
        rmc_map_get(&fanout->subtrees_by_host, rmc_record_host(&receiver->member));
    unsigned children = 0;

    *reason = "that subtree has its host, so the bytes go there once";
    if (best != NULL && can_serve(best, receiver))
        return best;
    best = NULL;
    RMC_LIST_EACH (rmc_subtree_t, subtree, &fanout->subtrees, in_fanout) {
        children += !subtree->leaf && is_alike(subtree, receiver);
        if (!subtree->leaf && can_serve(subtree, receiver) &&
            (best == NULL || subtree->size < best->size))
            best = subtree;
    }
    *reason = children < CHILDREN_MAX ? "this node has room for another child"
              : best == NULL          ? "no child has the bytes that it needs"
                                      : "that subtree is the smallest";
    return children < CHILDREN_MAX ? NULL : best;
}

static rmc_name_text_t text_of(const rmc_fanout_receiver_t *receiver, const rmc_context_t *ctx)
{
    rmc_name_t name = rmc_record_name(&receiver->member, ctx);
    return rmc_name_text(&name);
}

static void assign(rmc_fanout_t *fanout, rmc_fanout_receiver_t *receiver)
{
    const rmc_send_stream_t *stream = fanout->stream;
    rmc_context_t *ctx = stream->streams->ctx;
    const rmc_membership_t *membership = stream->streams->membership;
    const rmc_job_member_t *member = rmc_view_get(membership, &receiver->member.incarnation);
    bool plain = receiver->plain;
    rmc_departure_t how;

    /* A graft may arrive before the receiver's join. */
    if (member != NULL ? rmc_member_is_unreachable(member) || rmc_member_has_ended(member, NULL)
                       : rmc_view_has_departed(membership, &receiver->member.incarnation, &how))
        receiver->suspected_ns = rmc_now_ns(ctx);
    else if (!rmc_fanout_receiver_is_suspect(receiver, ctx))
        receiver->suspected_ns = 0;
    bool is_doubtful = receiver->suspected_ns != 0;
    bool leaf = plain || is_doubtful || rmc_record_is_neighbour(&receiver->member, membership);
    const char *reason = plain         ? "it gets a session of its own"
                         : is_doubtful ? "it may be slow or out of reach"
                                       : "it is on this host";
    rmc_subtree_t *subtree = leaf ? NULL : choose(fanout, receiver, &reason);

    RMC_TRACE(ctx, "channel \"%s\": %s is served by %s: %s", stream->channel->name,
              text_of(receiver, ctx).text,
              subtree != NULL ? text_of(rmc_subtree_child(subtree), ctx).text : "this node",
              reason);
    if (subtree == NULL) {
        add_child(fanout, receiver, leaf);
        return;
    }
    add_to(subtree, receiver);
    if (subtree->session != NULL)
        send_graft(subtree, receiver);
}

typedef struct placed {
    uint64_t distance;
    rmc_fanout_receiver_t *receiver;
} placed_t;

static int compare_places(const void *a, const void *b)
{
    uint64_t first = ((const placed_t *)a)->distance, second = ((const placed_t *)b)->distance;
    return (first > second) - (first < second);
}

/* The first to be assigned become relays. Ids form a ring, and each node starts after its own. So
 * every host relays as much as any other, and to the same few hosts whoever the sender is. */
static void sort_unassigned(rmc_fanout_t *fanout, size_t count)
{
    uint64_t own = rmc_own_id(fanout->stream->streams->ctx);
    placed_t *order = count > 1 ? malloc(count * sizeof *order) : NULL;
    size_t i = 0;

    if (order == NULL)
        return;
    RMC_LIST_EACH (rmc_fanout_receiver_t, receiver, &fanout->unassigned, in_list)
        order[i++] = (placed_t){rmc_record_id(&receiver->member) - own, receiver};
    qsort(order, count, sizeof *order, compare_places);
    for (i = 0; i < count; i++) {
        rmc_list_remove(&order[i].receiver->in_list);
        rmc_list_append(&fanout->unassigned, &order[i].receiver->in_list);
    }
    free(order);
}

static void review(rmc_subtree_t *subtree)
{
    rmc_context_t *ctx = subtree->fanout->stream->streams->ctx;

    if (subtree->has_suspect && subtree->size == 1) {
        rmc_subtree_forget_hosts(subtree);
        subtree->leaf = true;
        subtree->has_suspect = false;
    } else if (subtree->has_suspect || rmc_subtree_is_cleared(subtree)) {
        RMC_TRACE(ctx, "channel \"%s\": the subtree of %s is assigned again: %s",
                  subtree->fanout->stream->channel->name,
                  text_of(rmc_subtree_child(subtree), ctx).text,
                  subtree->has_suspect ? "it has a slow or silent member" : "it has caught up");
        /* The fault is as likely the child's host's. */
        const rmc_fanout_receiver_t *child = rmc_subtree_child(subtree);
        RMC_LIST_EACH (rmc_fanout_receiver_t, receiver, &subtree->receivers, in_list) {
            if (rmc_record_host(&receiver->member) == rmc_record_host(&child->member))
                receiver->suspected_ns = rmc_max(receiver->suspected_ns, child->suspected_ns);
        }
        if (subtree->has_suspect && child->suspected_ns != 0)
            rmc_subtree_check_receivers(subtree);
        rmc_subtree_dissolve(subtree, &(rmc_frame_t){.flags = RMC_FLAG_REPARENT});
    }
}

void rmc_fanout_assign(rmc_fanout_t *fanout)
{
    rmc_send_stream_t *stream = fanout->stream;
    uint64_t tail = rmc_log_tail(stream->log);
    size_t count = 0;

    if (rmc_view_is_rejoining(stream->streams->membership))
        return;
    RMC_LIST_EACH (rmc_subtree_t, subtree, &fanout->subtrees, in_fanout)
        review(subtree);
    /* Receivers that wait their turn stay on the list, where their progress counts. Any that come
     * back to it meanwhile are assigned by the next call. */
    RMC_LIST_EACH (rmc_fanout_receiver_t, receiver, &fanout->unassigned, in_list)
        count++;
    sort_unassigned(fanout, count);
    for (; count > 0 && !rmc_list_empty(&fanout->unassigned); count--) {
        rmc_fanout_receiver_t *receiver =
            RMC_LIST_FIRST(&fanout->unassigned, rmc_fanout_receiver_t, in_list);
        if (rmc_view_is_rejoining(stream->streams->membership))
            break;
        if (rmc_fanout_receiver_is_due(receiver, tail)) {
            assign(fanout, receiver);
        } else {
            rmc_list_remove(&receiver->in_list);
            rmc_fanout_unassign(fanout, receiver);
        }
    }
    fanout->unassigned_least = (rmc_progress_t){UINT64_MAX, UINT64_MAX, 0};
    RMC_LIST_EACH (rmc_fanout_receiver_t, receiver, &fanout->unassigned, in_list)
        rmc_progress_lower(&fanout->unassigned_least, &receiver->known);
    rmc_send_stream_update(stream);
}
