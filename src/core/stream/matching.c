/* Pairing this node's send streams with other nodes' subscriptions. A subscription matches a stream
 * by name or by number. */
#include "core/stream/internal.h"

static const uint32_t direct_numbers[] = {RMC_CHANNEL_DIRECT, RMC_CHANNEL_LANE,
                                          RMC_CHANNEL_REPLICAS};

static bool matches(const rmc_send_stream_t *stream, const rmc_remote_subscription_t *subscription)
{
    return strcmp(subscription->name, stream->channel->name) == 0 ||
           (subscription->number == stream->number && stream->number != RMC_CHANNEL_UNNUMBERED);
}

static bool clashes(const rmc_send_stream_t *stream, const rmc_remote_subscription_t *subscription)
{
    return (subscription->flags & RMC_FLAG_LATEST) ||
           rmc_subscription_clashes(subscription, stream->channel->name, stream->number);
}

static void admit(rmc_send_stream_t *stream, rmc_link_t *link, uint32_t subscription,
                  unsigned flags)
{
    rmc_receiver_state_admit(stream, link, subscription, flags);
    rmc_send_stream_update(stream);
}

static void pair_with_self(rmc_send_stream_t *stream, const rmc_remote_subscription_t *subscription)
{
    const rmc_streams_t *streams = stream->streams;
    rmc_link_t *link = rmc_links_by_id(streams->links, rmc_own_id(streams->ctx));

    if (link == NULL || !rmc_peer_is_usable(link) ||
        (!stream->self_delivery && !(subscription->flags & RMC_FLAG_SELF)))
        return;
    /* A node need not wait to hear itself, so its log is kept until it has. */
    admit(stream, link, subscription->id,
          subscription->flags | (stream->awaits_self ? RMC_FLAG_SELF_AWAITED : 0U));
}

/* A member that has the stream's name on one channel and its number on another gets the stream on
 * the one that it opened first. */
static bool is_second(const rmc_send_stream_t *stream,
                      const rmc_remote_subscription_t *subscription)
{
    rmc_remote_subscription_t earlier;

    for (uint32_t i = 0; stream->number != RMC_CHANNEL_UNNUMBERED &&
                         rmc_member_subscription_at(subscription->member, i, &earlier) &&
                         earlier.id != subscription->id;
         i++) {
        bool same_channel =
            earlier.number == subscription->number && strcmp(earlier.name, subscription->name) == 0;
        if (!same_channel && matches(stream, &earlier) && !clashes(stream, &earlier))
            return true;
    }
    return false;
}

/* A copy of the view may tell again of a subscription that the stream serves already. */
static bool is_served(const rmc_send_stream_t *stream,
                      const rmc_remote_subscription_t *subscription, const rmc_link_t *link)
{
    RMC_LIST_EACH (rmc_receiver_state_t, receiver, &stream->receiver_states, in_stream) {
        if (link == NULL)
            break;
        if (receiver->link == link && receiver->subtree == NULL &&
            receiver->subscription == subscription->id)
            return true;
    }
    return rmc_fanout_find(stream->fanout, &rmc_member_record(subscription->member)->incarnation,
                           subscription->id) != NULL;
}

static void pair_with_member(rmc_send_stream_t *stream,
                             const rmc_remote_subscription_t *subscription)
{
    rmc_membership_t *membership = stream->streams->membership;
    rmc_job_member_t *member = subscription->member;
    const rmc_member_record_t *record = rmc_member_record(member);
    rmc_link_t *link = rmc_links_by_id(stream->streams->links, rmc_record_id(record));

    if (link != NULL && rmc_peer_member(link) != member)
        link = NULL;
    if (clashes(stream, subscription) || is_second(stream, subscription)) {
        if (!rmc_flags_are_senders(subscription->flags))
            rmc_subscription_report_clash(membership, subscription,
                                          rmc_shared_handle(stream->channel),
                                          subscription->flags & RMC_FLAG_LATEST);
        return;
    }
    if (rmc_member_has_ended(member, NULL) || is_served(stream, subscription, link))
        return;

    /* A neighbour maps the log. */
    bool is_neighbour = rmc_record_is_neighbour(record, membership);
    bool plain = is_neighbour || stream->unrelayed || record->observer ||
                 !rmc_membership_is_large(membership);
    if (!is_neighbour && stream->multicast == RMC_MULTICAST_UNDECIDED)
        stream->multicast = plain ? RMC_MULTICAST_TO_PLAIN : RMC_MULTICAST_TO_CHILDREN;
    if (plain && link != NULL && rmc_peer_is_usable(link))
        admit(stream, link, subscription->id, subscription->flags);
    else
        rmc_fanout_admit(stream, member, subscription->id, subscription->flags, plain);
}

/* Calls `act` for the stream that has the subscription's name, and the one that has its number. */
static void
for_matching_streams(const rmc_streams_t *streams, const rmc_remote_subscription_t *subscription,
                     void (*act)(rmc_send_stream_t *, const rmc_remote_subscription_t *))
{
    rmc_send_stream_t *named = rmc_map_get(&streams->by_name, rmc_hash_text(subscription->name));
    rmc_send_stream_t *numbered = rmc_map_get(&streams->by_number, subscription->number);

    if (named != NULL)
        act(named, subscription);
    if (numbered != NULL && numbered != named)
        act(numbered, subscription);
}

void rmc_streams_on_subscribed(rmc_links_t *links, const rmc_remote_subscription_t *subscription)
{
    for_matching_streams(rmc_streams_of(links), subscription,
                         subscription->member == NULL ? pair_with_self : pair_with_member);
}

static void withdraw(rmc_send_stream_t *stream, const rmc_remote_subscription_t *subscription)
{
    rmc_fanout_withdraw(stream, subscription->member, subscription->id);
}

void rmc_streams_on_unsubscribed(rmc_links_t *links, const rmc_remote_subscription_t *subscription)
{
    for_matching_streams(rmc_streams_of(links), subscription, withdraw);
}

void rmc_send_stream_connect(rmc_send_stream_t *stream, rmc_link_t *link)
{
    if (link == NULL || stream->target_state != RMC_TARGET_AWAITED || !rmc_peer_is_usable(link))
        return;
    stream->target = *rmc_link_name(link);
    admit(stream, link, rmc_implied_subscription(stream->number), RMC_FLAG_OWED);
}

static void pair(const rmc_remote_subscription_t *subscription, void *stream)
{
    pair_with_member(stream, subscription);
}

static void pair_again(const rmc_remote_subscription_t *subscription, void *stream)
{
    rmc_remote_subscription_t owed = *subscription;

    owed.flags |= RMC_FLAG_OVERRUN;
    if (!clashes(stream, subscription) && !is_second(stream, subscription))
        pair_with_member(stream, &owed);
}

void rmc_match_on_timer(rmc_timer_t *timer)
{
    rmc_send_stream_t *stream = RMC_OWNER(timer, rmc_send_stream_t, rematch_timer);

    rmc_subscribers_visit(stream->streams->membership, stream->channel->name, stream->number,
                          pair_again, stream);
}

static void match_own(rmc_send_stream_t *stream, unsigned flags)
{
    if (stream->channel->subscription == NULL || rmc_send_stream_is_direct(stream))
        return;
    rmc_remote_subscription_t own = rmc_subscription_describe(stream->channel->subscription);
    own.flags |= flags;
    pair_with_self(stream, &own);
}

void rmc_match_stream(rmc_send_stream_t *stream)
{
    rmc_membership_t *membership = stream->streams->membership;

    match_own(stream, 0);
    if (rmc_send_stream_is_direct(stream))
        rmc_send_stream_connect(stream, rmc_membership_reach(membership, &stream->target));
    else
        rmc_subscribers_visit(membership, stream->channel->name, stream->number, pair, stream);
}

/* The direct stream under that number for the node's rank or id, or NULL. */
static rmc_send_stream_t *direct_to(const rmc_streams_t *streams, const rmc_name_t *name,
                                    uint32_t number)
{
    return rmc_map_get(&streams->by_target, rmc_target_key(number, name));
}

bool rmc_streams_await_member(rmc_links_t *links, const rmc_job_member_t *member)
{
    const rmc_streams_t *streams = rmc_streams_of(links);
    rmc_name_t name = rmc_record_name(rmc_member_record(member), streams->ctx);

    for (size_t i = 0; i < RMC_COUNT(direct_numbers); i++) {
        const rmc_send_stream_t *stream = direct_to(streams, &name, direct_numbers[i]);
        if (stream != NULL && stream->target_state == RMC_TARGET_AWAITED &&
            rmc_name_matches(&stream->target, &name))
            return true;
    }
    return rmc_map_get(&streams->waiting_subtrees, (uintptr_t)member) != NULL;
}

void rmc_match_peer(rmc_link_t *link)
{
    const rmc_name_t *name = rmc_link_name(link);

    RMC_LIST_EACH (rmc_send_stream_t, stream, &rmc_peer_streams(link)->streams->sending,
                   in_streams) {
        if (!rmc_link_is_self(link))
            break;
        match_own(stream, rmc_peer_is_relinked(link) ? RMC_FLAG_OWED : 0);
    }
    for (size_t i = 0; i < RMC_COUNT(direct_numbers); i++) {
        rmc_send_stream_t *stream =
            direct_to(rmc_peer_streams(link)->streams, name, direct_numbers[i]);
        if (stream != NULL && rmc_name_matches(&stream->target, name))
            rmc_send_stream_connect(stream, link);
    }
}

void rmc_match_check_target(rmc_send_stream_t *stream)
{
    const rmc_streams_t *streams = stream->streams;
    uint64_t id = rmc_name_id(&stream->target);

    if (stream->target_state != RMC_TARGET_AWAITED || id == 0 ||
        rmc_membership_is_discovering(streams->membership) ||
        rmc_links_by_id(streams->links, id) != NULL || id == rmc_own_id(streams->ctx) ||
        rmc_view_find(streams->membership, &stream->target) != NULL)
        return;
    stream->target_state = RMC_TARGET_KNOWN;
    stream->target_gone = true;
    rmc_send_stream_make_news(stream);
    rmc_send_stream_update(stream);
}

void rmc_match_on_left(rmc_streams_t *streams, const rmc_name_t *name)
{
    for (size_t i = 0; i < RMC_COUNT(direct_numbers); i++) {
        rmc_send_stream_t *stream = direct_to(streams, name, direct_numbers[i]);
        if (stream != NULL)
            rmc_match_check_target(stream);
    }
}
