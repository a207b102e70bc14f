/* A latest channel's life cycle, the order of its work, and the calls of its program and of the
 * layers below. */
#include "core/base/identity.h"
#include "core/latest/internal.h"

#include <stdlib.h>

/* What a value counts against `table_bytes`, besides its payload. */
#define VALUE_OVERHEAD 128U
/* A query for so many tags still fits in a value. */
#define TAGS_MAX (1U << 20)

static rmc_latest_channels_t *channels_of(const rmc_links_t *links)
{
    return rmc_links_layer(links, RMC_LAYER_LATEST);
}

void rmc_latest_init(rmc_latest_channels_t *channels, rmc_links_t *links)
{
    *channels = (rmc_latest_channels_t){
        .ctx = rmc_links_context(links),
        .links = links,
        .membership = rmc_membership_of(links),
        .next_session = RMC_SERIAL_FIRST,
    };
    rmc_list_init(&channels->all);
    rmc_list_init(&channels->due);
    rmc_list_init(&channels->blocked);
    rmc_links_add_layer(links, RMC_LAYER_LATEST, channels, 0);
}

void rmc_latest_fini(rmc_latest_channels_t *channels)
{
    assert(rmc_list_empty(&channels->all));
    rmc_map_fini(&channels->by_name, NULL);
    rmc_map_fini(&channels->by_number, NULL);
}

static void run(rmc_latest_t *latest)
{
    uint64_t now_ns = rmc_now_ns(latest->ctx);

    if (now_ns >= latest->retry_ns)
        latest->retry_ns = 0;
    if (now_ns >= latest->replan_ns)
        rmc_latest_replan(latest);
    if (now_ns >= latest->expiry_ns)
        rmc_table_expire(latest);
    uint64_t next_ns = latest->is_stale ? latest->replan_ns : rmc_drain_run(latest);
    rmc_list_remove(&latest->in_due);
    if (latest->roster.count > 0) {
        rmc_peers_route(latest);
        next_ns = rmc_min(next_ns, rmc_exchange_run(latest, false));
        next_ns = rmc_min(next_ns, rmc_peers_next_ns(latest));
    }
    if (latest->retry_ns != 0)
        next_ns = rmc_min(next_ns, latest->retry_ns);
    rmc_disarm(latest->ctx, &latest->timer);
    rmc_arm_at(latest->ctx, &latest->timer, rmc_min(next_ns, latest->expiry_ns));
}

void rmc_latest_run(rmc_latest_channels_t *channels)
{
    rmc_latest_t *latest;

    rmc_list_splice(&channels->due, &channels->blocked);
    while ((latest = RMC_LIST_POP(&channels->due, rmc_latest_t, in_due)) != NULL) {
        if (!rmc_context_is_leaving(channels->ctx))
            run(latest);
    }
}

static void on_timer(rmc_timer_t *timer)
{
    rmc_latest_wake(RMC_OWNER(timer, rmc_latest_t, timer));
}

static void make_stale(rmc_latest_t *latest)
{
    latest->is_stale = true;
    rmc_arm_at(latest->ctx, &latest->timer, latest->replan_ns);
}

/* From the layers below. */

void rmc_latest_on_packet(rmc_packet_t *packet)
{
    rmc_latest_channels_t *channels = channels_of(rmc_adapter_links(packet->adapter));
    rmc_values_t header;

    rmc_codec_values(&packet->codec, &header);
    if (packet->codec.failed || packet->link == NULL || !rmc_link_is_up(packet->link))
        return;
    const rmc_subscription_t *own =
        rmc_subscriptions_find(channels->membership, header.subscription);
    if (own == NULL || !(rmc_subscription_describe(own).flags & RMC_FLAG_LATEST))
        return;

    /* A participant that this node does not know yet sends the packet again. */
    rmc_latest_t *latest = rmc_shared_of(rmc_subscription_channel(own))->latest;
    rmc_latest_peer_t *peer = rmc_peers_get(latest, header.from);
    if (peer != NULL &&
        rmc_incarnation_id(&rmc_peer_participant(peer)->incarnation) == rmc_link_id(packet->link))
        rmc_exchange_on_packet(peer, packet, &header);
}

static rmc_latest_peer_t *find_peer(const rmc_latest_t *latest, const rmc_link_t *link)
{
    RMC_LIST_EACH (rmc_latest_peer_t, peer, &latest->peers, in_channel) {
        if (rmc_incarnation_id(&rmc_peer_participant(peer)->incarnation) == rmc_link_id(link))
            return peer;
    }
    return NULL;
}

void rmc_latest_on_usable(rmc_link_t *link)
{
    RMC_LIST_EACH (rmc_latest_t, latest, &channels_of(rmc_link_links(link))->all, in_all) {
        if (find_peer(latest, link) != NULL)
            rmc_latest_wake(latest);
    }
}

bool rmc_latest_uses_peer(const rmc_link_t *link)
{
    RMC_LIST_EACH (rmc_latest_t, latest, &channels_of(rmc_link_links(link))->all, in_all) {
        const rmc_latest_peer_t *peer = find_peer(latest, link);
        if (peer != NULL && (peer->role != RMC_EDGE_NONE || !rmc_outbox_is_settled(&peer->outbox)))
            return true;
    }
    return false;
}

/* Calls `act` for the channel that has the subscription's name, and the one that has its number. */
static void for_matching(rmc_links_t *links, const rmc_remote_subscription_t *subscription,
                         void (*act)(const rmc_remote_subscription_t *subscription, void *latest))
{
    const rmc_latest_channels_t *channels = channels_of(links);

    if (rmc_list_empty(&channels->all) || subscription->member == NULL)
        return;
    rmc_latest_t *named = rmc_map_get(&channels->by_name, rmc_hash_text(subscription->name));
    rmc_latest_t *numbered = rmc_map_get(&channels->by_number, subscription->number);
    if (named != NULL)
        act(subscription, named);
    if (numbered != NULL && numbered != named)
        act(subscription, numbered);
}

static bool belongs(const rmc_remote_subscription_t *subscription, const rmc_latest_t *latest)
{
    return (subscription->flags & RMC_FLAG_LATEST) &&
           !rmc_subscription_clashes(subscription, latest->channel->name, latest->number);
}

static void on_subscribed(const rmc_remote_subscription_t *subscription, void *arg)
{
    rmc_latest_t *latest = arg;

    if (belongs(subscription, latest))
        make_stale(latest);
    else if (latest->sending != NULL && !rmc_flags_are_senders(subscription->flags))
        rmc_subscription_report_clash(latest->channels->membership, subscription,
                                      rmc_shared_handle(latest->channel),
                                      !(subscription->flags & RMC_FLAG_LATEST));
}

static void on_unsubscribed(const rmc_remote_subscription_t *subscription, void *latest)
{
    if (!belongs(subscription, latest))
        return;
    make_stale(latest);
    if (!(subscription->flags & (RMC_FLAG_SENDER | RMC_FLAG_OBSERVER)))
        rmc_drain_on_receiver_gone(latest, subscription->member);
}

void rmc_latest_on_subscribed(rmc_links_t *links, const rmc_remote_subscription_t *subscription)
{
    for_matching(links, subscription, on_subscribed);
}

void rmc_latest_on_unsubscribed(rmc_links_t *links, const rmc_remote_subscription_t *subscription)
{
    for_matching(links, subscription, on_unsubscribed);
}

void rmc_latest_on_joined(rmc_links_t *links)
{
    RMC_LIST_EACH (rmc_latest_t, latest, &channels_of(links)->all, in_all)
        make_stale(latest);
}

void rmc_latest_on_own_change(rmc_links_t *links, rmc_own_change_t change)
{
    RMC_LIST_EACH (rmc_latest_t, latest, &channels_of(links)->all, in_all) {
        if (change == RMC_OWN_VIEW_CLEARED) {
            rmc_peers_clear(latest);
            rmc_roster_fini(&latest->roster);
            rmc_table_end_departed(latest);
        }
        if (change == RMC_OWN_CAUGHT_UP)
            rmc_latest_wake(latest);
        else
            make_stale(latest);
    }
}

/* The program's calls. */

void rmc_latest_destroy(rmc_latest_t *latest)
{
    rmc_latest_channels_t *channels = latest->channels;

    rmc_map_remove(&channels->by_name, rmc_hash_text(latest->channel->name), latest);
    rmc_map_remove(&channels->by_number, latest->number, latest);
    rmc_list_remove(&latest->in_all);
    rmc_list_remove(&latest->in_due);
    rmc_list_remove(&latest->in_news);
    rmc_disarm(latest->ctx, &latest->timer);
    assert(latest->sending == NULL && latest->receiving == NULL);
    rmc_peers_clear(latest);
    rmc_table_fini(latest);
    rmc_drain_fini(latest);
    rmc_roster_fini(&latest->roster);
    latest->channel->latest = NULL;
    free(latest);
}

static int create(rmc_latest_channels_t *channels, rmc_shared_channel_t *channel,
                  const rmc_latest_opts_t *opts)
{
    rmc_latest_t *latest = malloc(sizeof *latest);
    if (latest == NULL)
        return RMC_ENOMEM;

    *latest = (rmc_latest_t){
        .channels = channels,
        .ctx = channels->ctx,
        .channel = channel,
        .number = opts->number,
        .max_message_size = opts->max_message_size,
        .timer.fire = on_timer,
        .expiry_ns = RMC_NEVER,
        .drain.unrecorded_seq = UINT64_MAX,
    };
    rmc_list_t *lists[] = {
        &latest->sources, &latest->order, &latest->peers, &latest->news,
        &latest->aside,   &latest->ends,  &latest->last,  &latest->drain.undelivered};
    for (size_t i = 0; i < RMC_COUNT(lists); i++)
        rmc_list_init(lists[i]);
    rmc_list_append(&channels->all, &latest->in_all);
    channel->latest = latest;
    if (latest->number != RMC_CHANNEL_UNNUMBERED &&
        rmc_map_put(&channels->by_number, latest->number, latest) != 0)
        return RMC_ENOMEM;
    return rmc_map_put(&channels->by_name, rmc_hash_text(channel->name), latest);
}

static int subscribe(rmc_latest_t *latest, unsigned flags, rmc_subscription_t **out)
{
    return rmc_subscription_create(latest->channels->membership, rmc_shared_handle(latest->channel),
                                   latest->channel->name, latest->number, RMC_FLAG_LATEST | flags,
                                   out);
}

static int open_to_send(rmc_latest_t *latest, const rmc_latest_opts_t *opts)
{
    rmc_membership_t *membership = latest->channels->membership;

    int rc = rmc_drain_init(latest, opts);
    if (rc != 0 || (rc = subscribe(latest, RMC_FLAG_SENDER, &latest->sending)) != 0)
        return rc;
    latest->own =
        rmc_table_source(latest, rmc_source_key(&rmc_own_name(latest->ctx)->incarnation,
                                                rmc_subscription_describe(latest->sending).id));
    if (latest->own == NULL) {
        rmc_subscription_destroy(latest->sending);
        latest->sending = NULL;
        return RMC_ENOMEM;
    }
    rmc_table_list(latest, latest->own, NULL);
    latest->table_bytes = opts->table_bytes;
    latest->own_bytes = latest->next_seq = 0;
    rmc_subscribers_visit(membership, latest->channel->name, latest->number, on_subscribed, latest);
    return 0;
}

int rmc_latest_open(rmc_links_t *links, rmc_shared_channel_t *channel, unsigned direction,
                    const rmc_latest_opts_t *opts)
{
    int rc = channel->latest != NULL ? 0 : create(channels_of(links), channel, opts);
    rmc_latest_t *latest = channel->latest;

    if (rc == 0)
        rc = direction == RMC_XMIT
                 ? open_to_send(latest, opts)
                 : subscribe(latest, opts->observer ? RMC_FLAG_OBSERVER : 0U, &latest->receiving);
    if (rc != 0)
        return rc;
    latest->self_delivery |= opts->self_delivery;
    if (direction == RMC_RECV)
        latest->observer = opts->observer;
    latest->is_stale = true;
    rmc_latest_replan(latest);
    return 0;
}

static void stop_sending(rmc_latest_t *latest)
{
    rmc_drain_end(latest);
    rmc_subscription_destroy(latest->sending);
    latest->sending = NULL;
    rmc_table_destroy_source(latest, latest->own);
    latest->own = NULL;
}

void rmc_latest_close(rmc_latest_t *latest, unsigned directions)
{
    if (latest->sending == NULL && latest->receiving == NULL)
        return;
    rmc_latest_replan(latest);
    if (latest->roster.count > 0 && !rmc_context_is_leaving(latest->ctx)) {
        rmc_peers_route(latest);
        rmc_exchange_run(latest, true);
    }
    if ((directions & RMC_XMIT) && latest->sending != NULL)
        stop_sending(latest);
    if ((directions & RMC_RECV) && latest->receiving != NULL) {
        rmc_subscription_destroy(latest->receiving);
        latest->receiving = NULL;
        rmc_offers_withdraw(latest);
    }
    latest->is_stale = true;
    if (latest->sending != NULL || latest->receiving != NULL)
        rmc_latest_replan(latest);
}

int rmc_latest_publish(rmc_latest_t *latest, rmc_value_t *value, rmc_tag_t tag,
                       rmc_payload_kind_t kind, uint64_t seq)
{
    rmc_source_t *own = latest->own;
    const rmc_value_t *old = rmc_map_get(&own->by_tag, tag);
    uint64_t own_bytes = old != NULL ? latest->own_bytes - old->header.size + value->header.size
                                     : latest->own_bytes + VALUE_OVERHEAD + value->header.size;

    if (VALUE_OVERHEAD + value->header.size > latest->table_bytes)
        return RMC_EMSGSIZE;
    if (own_bytes > latest->table_bytes || (old == NULL && own->by_tag.count >= TAGS_MAX))
        return RMC_ELIMIT;
    rmc_value_set_header(
        value,
        (rmc_value_header_t){.source = own->key, .seq = seq, .tag = tag, .kind = (uint8_t)kind});
    if (rmc_table_put(latest, own, value) != 0)
        return RMC_ENOMEM;
    latest->own_bytes = own_bytes;
    latest->next_seq = seq + 1;
    latest->bytes_sent += rmc_record_size(value->header.size);
    rmc_latest_wake(latest);
    return 0;
}

static unsigned is_unready(const rmc_subscription_t *subscription)
{
    return subscription != NULL && !rmc_subscription_is_ready(subscription);
}

rmc_latest_status_t rmc_latest_status(rmc_latest_t *latest)
{
    const rmc_roster_t *roster = &latest->roster;
    bool leaves_out_self = roster->count > 0 && !rmc_latest_hears_itself(latest);
    unsigned own = leaves_out_self ? roster->all[roster->self].parts : 0U;

    return (rmc_latest_status_t){
        .receivers =
            latest->sending != NULL ? roster->receivers - ((own & RMC_PART_RECEIVES) != 0) : 0,
        .senders = latest->receiving != NULL ? roster->senders - ((own & RMC_PART_SENDS) != 0) : 0,
        .unready = is_unready(latest->sending) + is_unready(latest->receiving),
    };
}

void rmc_latest_await(rmc_latest_t *latest, uint64_t end_seq)
{
    if (end_seq <= latest->drain.wanted_seq)
        return;
    latest->drain.wanted_seq = end_seq;
    rmc_latest_replan(latest);
    rmc_latest_wake(latest);
}

void rmc_latest_visit_behind(rmc_latest_t *latest, uint64_t end_seq,
                             void (*visit)(const rmc_name_t *name, void *arg), void *arg)
{
    rmc_latest_replan(latest);
    rmc_drain_visit_behind(latest, end_seq, visit, arg);
}

int rmc_latest_evict(rmc_latest_t *latest, const rmc_name_t *receiver)
{
    rmc_latest_replan(latest);
    for (uint32_t i = 0; i < latest->roster.count; i++) {
        const rmc_participant_t *participant = &latest->roster.all[i];
        rmc_name_t name = rmc_participant_name(participant, latest->ctx);
        if (!(participant->parts & RMC_PART_RECEIVES) || !rmc_name_matches(receiver, &name))
            continue;
        if (i != latest->roster.self &&
            rmc_map_get(&latest->drain.receipts, participant->key) == NULL)
            rmc_drain_give_up(latest, &name, RMC_ECANCELED);
        return 0;
    }
    return RMC_ENOENT;
}

void rmc_latest_describe(rmc_links_t *links,
                         void (*visit)(const rmc_channel_stats_t *row, void *arg), void *arg)
{
    RMC_LIST_EACH (rmc_latest_t, latest, &channels_of(links)->all, in_all) {
        rmc_latest_status_t status = rmc_latest_status(latest);
        visit(&(rmc_channel_stats_t){.name = latest->channel->name,
                                     .sends = latest->sending != NULL,
                                     .receives = latest->receiving != NULL,
                                     .log_bytes = latest->table_bytes,
                                     .receivers = status.receivers,
                                     .senders = status.senders,
                                     .messages_sent = latest->next_seq,
                                     .bytes_sent = latest->bytes_sent,
                                     .messages_lost = latest->channel->messages_lost,
                                     .lookback_dropped = latest->channel->lookback_dropped,
                                     .counters = latest->channel->counters},
              arg);
    }
}
