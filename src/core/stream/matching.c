/* Pairing this node's send streams with other nodes' subscriptions. A subscription matches a stream
 * by name or by number. */
#include "core/base/names.h"
#include "core/stream/internal.h"

static const uint32_t direct_numbers[] = {RMC_CHANNEL_DIRECT, RMC_CHANNEL_LANE};

static bool matches(const rmc_send_stream_t *stream, const rmc_remote_subscription_t *subscription)
{
    return strcmp(subscription->name, stream->channel->name) == 0 ||
           (subscription->number == stream->number && stream->number != RMC_CHANNEL_UNNUMBERED);
}

/* Whether a subscription that has the stream's name or its number differs in the other. A name of
 * digits agrees with any name. */
static bool clashes(const rmc_send_stream_t *stream, const rmc_remote_subscription_t *subscription)
{
    if (strcmp(stream->channel->name, subscription->name) != 0)
        return !rmc_channel_name_is_digits(stream->channel->name) &&
               !rmc_channel_name_is_digits(subscription->name);
    return stream->number != subscription->number && stream->number != RMC_CHANNEL_UNNUMBERED &&
           subscription->number != RMC_CHANNEL_UNNUMBERED;
}

static void raise_clash(rmc_context_t *ctx, const rmc_name_t *peer, rmc_channel_t *channel)
{
    rmc_context_raise(ctx, &(rmc_event_t){
                               .kind = RMC_EVENT_ERROR,
                               .status = RMC_EEXIST,
                               .channel = channel,
                               .peer = *peer,
                               .text = "it pairs this channel's name or number with another, so "
                                       "messages do not pass between the two",
                           });
}

void rmc_match_on_clash(rmc_link_t *link, uint32_t subscription)
{
    const rmc_streams_t *streams = rmc_peer_streams(link)->streams;
    const rmc_subscription_t *own = rmc_subscriptions_find(streams->membership, subscription);

    if (own != NULL)
        raise_clash(streams->ctx, rmc_link_name(link), rmc_subscription_channel(own));
}

static void admit(rmc_send_stream_t *stream, rmc_link_t *link, uint32_t subscription,
                  unsigned flags)
{
    rmc_receiver_state_admit(stream, link, subscription, flags);
    rmc_send_stream_update(stream);
}

static void pair_with_peer(rmc_send_stream_t *stream, const rmc_remote_subscription_t *subscription)
{
    rmc_link_t *link = subscription->link;
    unsigned flags = subscription->flags;

    if (rmc_link_is_self(link)) {
        if (!stream->self_delivery && !(flags & RMC_FLAG_SELF))
            return;
        /* A node need not wait to hear itself, so its log is kept until it has. */
        flags |= stream->awaits_self ? RMC_FLAG_OWED : 0U;
    }

    const rmc_receiver_state_t *other =
        rmc_map_get(&rmc_peer_streams(link)->receivers_by_stream, stream->id);
    if (clashes(stream, subscription) ||
        (other != NULL && rmc_peer_has_subscription(link, other->subscription))) {
        raise_clash(stream->streams->ctx, rmc_link_name(link), rmc_shared_handle(stream->channel));
        rmc_link_queue_frame(
            link, &(rmc_frame_t){.kind = RMC_FRAME_CLASH, .subscription = subscription->id});
        return;
    }
    admit(stream, link, subscription->id, flags);
}

/* A member that has the stream's name on one channel and its number on another gets the stream on
 * the one that it opened first. */
static bool is_second(const rmc_send_stream_t *stream,
                      const rmc_remote_subscription_t *subscription)
{
    rmc_remote_subscription_t earlier = {0};

    while (rmc_member_next_subscription(subscription->member, &earlier) &&
           earlier.id != subscription->id) {
        bool same_channel =
            earlier.number == subscription->number && strcmp(earlier.name, subscription->name) == 0;
        if (!same_channel && matches(stream, &earlier) && !clashes(stream, &earlier))
            return true;
    }
    return false;
}

static void pair_with_member(rmc_send_stream_t *stream,
                             const rmc_remote_subscription_t *subscription)
{
    const rmc_streams_t *streams = stream->streams;
    const rmc_member_record_t *record = rmc_member_record(subscription->member);

    /* A neighbour subscribes over its own link, and maps the log. */
    if (rmc_links_share_host(streams->links, record->host_id))
        return;
    if (clashes(stream, subscription) || is_second(stream, subscription)) {
        rmc_name_t name = rmc_record_name(record, streams->ctx);
        raise_clash(streams->ctx, &name, rmc_shared_handle(stream->channel));
        return;
    }
    /* News of this node may have been on the way when the subscription became ready. */
    bool owed = stream->ready != NULL && !(subscription->flags & RMC_FLAG_REPLAY);
    rmc_fanout_admit(stream, subscription->member, subscription->id,
                     subscription->flags | (owed ? RMC_FLAG_OWED : 0U));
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
                         subscription->link != NULL ? pair_with_peer : pair_with_member);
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

void rmc_match_stream(rmc_send_stream_t *stream)
{
    rmc_streams_t *streams = stream->streams;

    if (rmc_send_stream_is_direct(stream)) {
        rmc_send_stream_connect(stream, rmc_membership_reach(streams->membership, &stream->target));
        return;
    }
    RMC_LINKS_EACH (link, streams->links, RMC_LINKS_OPEN) {
        const rmc_remote_subscription_t *named =
            rmc_peer_subscription_named(link, stream->channel->name);
        const rmc_remote_subscription_t *numbered =
            rmc_peer_subscription_numbered(link, stream->number);
        if (named != NULL)
            pair_with_peer(stream, named);
        if (numbered != NULL && numbered != named)
            pair_with_peer(stream, numbered);
    }
    for (const rmc_job_member_t *at = NULL;
         (at = rmc_view_next(streams->membership, at)) != NULL;) {
        for (rmc_remote_subscription_t each = {0}; rmc_member_next_subscription(at, &each);) {
            if (matches(stream, &each))
                pair_with_member(stream, &each);
        }
    }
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
    return rmc_member_stream_state(member) != NULL;
}

void rmc_match_directs(rmc_link_t *link)
{
    const rmc_name_t *name = rmc_link_name(link);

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
        rmc_links_by_id(streams->links, id) != NULL ||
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
