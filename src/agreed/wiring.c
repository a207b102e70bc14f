/* One replica's wires, and the notes in the job's view by which replicas know of each other.
 *
 * The voters broadcast to each other on one wire. Every node that has the channel open subscribes
 * to the feed, and that subscription bears its note. Those that need the state subscribe to a
 * third. */
#include "agreed/endpoint.h"
#include "channels/stream_reader.h"
#include "core/membership/view.h"

#include <inttypes.h>
#include <stdio.h>

/* A stream reader's `owner_base` is one more than the position of its stream's first entry, or 0
 * until that is known, or this for a stream of another group. */
#define FOREIGN_STREAM UINT64_MAX

typedef struct wire_name {
    char text[RMC_WIRE_NAME_SIZE];
} wire_name_t;

static wire_name_t name_of(const rmc_endpoint_t *endpoint, const char *purpose)
{
    wire_name_t name = {0};

    snprintf(name.text, sizeof name.text, "rmcast.agreed.%016" PRIx64 ".%s", endpoint->key,
             purpose);
    return name;
}

static void on_msg(const rmc_message_t *message, void *arg)
{
    rmc_endpoint_t *endpoint = arg;

    rmc_replica_on_msg(&endpoint->replica, &message->sender, message->data, message->size);
    rmc_endpoint_schedule(endpoint);
}

static void on_feed_msg(const rmc_message_t *message, void *arg)
{
    const rmc_endpoint_t *endpoint = arg;
    rmc_msg_header_t header = {0};

    if (message->size >= RMC_MSG_HEADER_SIZE)
        header = rmc_msg_header_read(message->data);
    bool is_own = rmc_epoch_group(header.epoch) == rmc_replica_group(&endpoint->replica);
    RMC_LIST_EACH (rmc_stream_reader_t, reader, &message->channel->readers, in_channel) {
        if (reader->state == RMC_STREAM_READER_READING &&
            rmc_name_id(&reader->message.sender) == rmc_name_id(&message->sender))
            reader->owner_base = is_own ? header.position - message->seq + 1 : FOREIGN_STREAM;
    }
    on_msg(message, arg);
}

/* A joiner confirms nothing of its own group's feed, since it may have been admitted already. */
static void confirm_feed(rmc_endpoint_t *endpoint)
{
    uint64_t consumed = rmc_replica_consumed(&endpoint->replica);

    RMC_LIST_EACH (rmc_stream_reader_t, reader, &endpoint->wiring.feed_in->readers, in_channel) {
        if (reader->owner_base == FOREIGN_STREAM)
            rmc_stream_reader_confirm(reader, UINT64_MAX);
        else if (reader->owner_base != 0)
            rmc_stream_reader_confirm(reader, rmc_excess(consumed + 1, reader->owner_base));
    }
}

/* Only members may set the pace. */
static bool on_stalled(rmc_channel_t *wire, const rmc_name_t *receiver)
{
    rmc_endpoint_t *endpoint = wire->owner;
    const rmc_epoch_t *epoch = rmc_replica_epoch(&endpoint->replica);

    if (epoch == NULL || rmc_epoch_find_id(epoch, rmc_name_id(receiver)) == RMC_NO_INDEX)
        return true;
    if (wire == endpoint->wiring.feed_out) {
        rmc_replica_on_feed_stalled(&endpoint->replica, rmc_name_id(receiver));
        rmc_endpoint_schedule(endpoint);
    }
    return false;
}

static void on_ended(rmc_channel_t *wire, const rmc_name_t *receiver, uint64_t consumed_seq)
{
    rmc_endpoint_t *endpoint = wire->owner;

    if (wire == endpoint->wiring.feed_out)
        rmc_replica_on_feed_ended(&endpoint->replica, rmc_name_id(receiver), consumed_seq);
}

static rmc_channel_t *open_wire(rmc_endpoint_t *endpoint, const char *purpose, unsigned direction,
                                rmc_message_fn receive)
{
    static const rmc_receiver_watcher_t watcher = {.on_stalled = on_stalled, .on_ended = on_ended};
    const rmc_replica_settings_t *own = rmc_replica_settings(&endpoint->replica);
    uint64_t patience_ns = own->evict_after_ns != 0
                               ? rmc_min(own->evict_after_ns, own->stall_after_ns)
                               : own->stall_after_ns;
    rmc_channel_settings_t settings = {
        .log_size = own->window,
        .has_note = receive == on_feed_msg,
        .stall_after_ns = rmc_min(RMC_AGREED_LAGGARD_NS, patience_ns / 2),
    };
    rmc_channel_t *wire = rmc_wire_open(endpoint->replicas, name_of(endpoint, purpose).text,
                                        direction, &settings, receive, endpoint);

    endpoint->must_retry |= wire == NULL;
    if (wire != NULL) {
        wire->shared.watcher = &watcher;
        wire->confirms = receive == on_feed_msg;
    }
    return wire;
}

/* Opens the wire to an RMC_TO_* if need be. */
static rmc_channel_t *wire_to(rmc_endpoint_t *endpoint, uint64_t to)
{
    rmc_wiring_t *wiring = &endpoint->wiring;

    if (to == RMC_TO_VOTERS && wiring->voters == NULL)
        wiring->voters = open_wire(endpoint, "voters", RMC_BIDIR, on_msg);
    else if (to == RMC_TO_FEED && wiring->feed_out == NULL)
        wiring->feed_out = open_wire(endpoint, "feed", RMC_XMIT, NULL);
    else if (to == RMC_TO_JOINERS && wiring->state_out == NULL)
        wiring->state_out = open_wire(endpoint, "state", RMC_XMIT, NULL);
    return to == RMC_TO_VOTERS ? wiring->voters
           : to == RMC_TO_FEED ? wiring->feed_out
                               : wiring->state_out;
}

/* A message that cannot be sent now stays owed in the replica. */
bool rmc_wiring_send_msg(rmc_replica_t *replica, uint64_t to, const uint8_t *msg, size_t size)
{
    rmc_endpoint_t *endpoint = rmc_endpoint_of(replica);
    rmc_channel_t *wire;
    int rc = RMC_ENOMEM;

    if (to > RMC_TO_JOINERS)
        rc = rmc_wires_send_to(endpoint->replicas, to, msg, size);
    else if ((wire = wire_to(endpoint, to)) != NULL)
        rc = rmc_wire_send(endpoint->replicas, wire, msg, size);
    endpoint->must_retry |= rc != 0 && rc != RMC_EAGAIN;
    return rc == 0;
}

void rmc_wiring_close_feed(rmc_replica_t *replica)
{
    rmc_endpoint_t *endpoint = rmc_endpoint_of(replica);

    rmc_wire_close(endpoint->replicas, &endpoint->wiring.feed_out);
}

static rmc_opener_info_t describe(const rmc_endpoint_t *endpoint, const rmc_job_member_t *member,
                                  const rmc_note_t *note)
{
    rmc_opener_info_t opener = {
        .name = rmc_record_name(rmc_member_record(member), endpoint->replicas->ctx),
        .is_unreachable = rmc_member_is_unreachable(member),
    };

    if (note != NULL) {
        rmc_codec_t codec = rmc_codec_reader(note->bytes, sizeof note->bytes);
        rmc_codec_member_note(&codec, &opener.note);
    }
    return opener;
}

rmc_presence_t rmc_wiring_find_opener(const rmc_replica_t *replica, uint64_t id,
                                      rmc_opener_info_t *opener)
{
    const rmc_endpoint_t *endpoint = rmc_endpoint_of(replica);
    const rmc_membership_t *membership = endpoint->replicas->membership;
    const rmc_job_member_t *member = rmc_view_find_id(membership, id);

    if (member == NULL || rmc_member_has_ended(member, NULL))
        return rmc_view_proves_end(membership, id) ? RMC_PRESENCE_ENDED : RMC_PRESENCE_UNLISTED;
    const rmc_note_t *note = rmc_member_find_note(membership, member, endpoint->wiring.feed_name);
    *opener = describe(endpoint, member, note);
    return note != NULL ? RMC_PRESENCE_NOTED : RMC_PRESENCE_UNNOTED;
}

typedef struct opener_visit {
    const rmc_endpoint_t *endpoint;
    rmc_opener_fn visit;
    void *arg;
} opener_visit_t;

static void visit_subscriber(const rmc_remote_subscription_t *subscription, void *arg)
{
    const opener_visit_t *visit = arg;

    if (subscription->note == NULL || rmc_member_has_ended(subscription->member, NULL))
        return;
    rmc_opener_info_t opener = describe(visit->endpoint, subscription->member, subscription->note);
    visit->visit(&opener, visit->arg);
}

void rmc_wiring_visit_openers(const rmc_replica_t *replica, rmc_opener_fn visit, void *arg)
{
    const rmc_endpoint_t *endpoint = rmc_endpoint_of(replica);

    rmc_subscribers_visit(endpoint->replicas->membership, endpoint->wiring.feed_name,
                          RMC_CHANNEL_UNNUMBERED, visit_subscriber,
                          &(opener_visit_t){endpoint, visit, arg});
}

void rmc_wiring_init(rmc_endpoint_t *endpoint)
{
    memcpy(endpoint->wiring.feed_name, name_of(endpoint, "feed").text, RMC_WIRE_NAME_SIZE);
}

void rmc_wiring_on_news(rmc_endpoint_t *endpoint, rmc_channel_t *wire)
{
    rmc_wiring_t *wiring = &endpoint->wiring;
    uint64_t settled_seq = wire->completions.acked.settled_seq;
    uint32_t receivers = rmc_send_stream_status(rmc_channel_send_stream(wire)).receivers;

    rmc_endpoint_schedule(endpoint);
    if (wire == wiring->feed_out) {
        rmc_replica_on_feed_settled(&endpoint->replica, settled_seq);
    } else if (wire == wiring->voters && receivers != wire->reported_receivers) {
        wire->reported_receivers = receivers;
        rmc_replica_repeat_ack(&endpoint->replica);
    } else if (wire == wiring->state_out && settled_seq == rmc_channel_next_seq(wire)) {
        rmc_wire_close(endpoint->replicas, &wiring->state_out);
        rmc_replica_set_providing(&endpoint->replica, false);
    }
}

void rmc_wiring_await(rmc_endpoint_t *endpoint)
{
    rmc_channel_t *feed = endpoint->wiring.feed_out;
    rmc_channel_t *state = endpoint->wiring.state_out;

    if (feed != NULL && feed->completions.acked.settled_seq < rmc_channel_next_seq(feed))
        rmc_send_stream_await(rmc_channel_send_stream(feed),
                              feed->completions.acked.settled_seq + 1);
    if (state != NULL)
        rmc_send_stream_await(rmc_channel_send_stream(state), rmc_channel_next_seq(state));
}

/* Each join id has a subscription of its own, so that nothing confirmed under one counts for the
 * next. */
static void update_feed(rmc_endpoint_t *endpoint, bool is_wanted)
{
    rmc_wiring_t *wiring = &endpoint->wiring;
    rmc_member_note_t note = rmc_replica_note(&endpoint->replica);
    uint8_t bytes[RMC_NOTE_SIZE] = {0};
    rmc_codec_t codec = rmc_codec_writer(bytes, sizeof bytes);

    if (!is_wanted || wiring->subscribed_join_id != note.join_id)
        rmc_wire_close(endpoint->replicas, &wiring->feed_in);
    bool is_new = is_wanted && wiring->feed_in == NULL;
    if (is_new)
        wiring->feed_in = open_wire(endpoint, "feed", RMC_RECV, on_feed_msg);
    if (wiring->feed_in == NULL)
        return;

    wiring->subscribed_join_id = note.join_id;
    rmc_codec_member_note(&codec, &note);
    if (is_new || memcmp(wiring->note, bytes, sizeof bytes) != 0) {
        memcpy(wiring->note, bytes, sizeof bytes);
        rmc_subscription_set_note(wiring->feed_in->shared.subscription, bytes);
    }
    confirm_feed(endpoint);
}

void rmc_wiring_update(rmc_endpoint_t *endpoint)
{
    rmc_wiring_t *wiring = &endpoint->wiring;
    rmc_replica_t *replica = &endpoint->replica;
    rmc_replica_state_t state = rmc_replica_state(replica);
    bool takes_part = state == RMC_REPLICA_JOINING || state == RMC_REPLICA_MEMBER;

    if (!rmc_replica_is_voter(replica))
        rmc_wire_close(endpoint->replicas, &wiring->voters);
    if (!takes_part) {
        rmc_wire_close(endpoint->replicas, &wiring->state_out);
        rmc_replica_set_providing(replica, false);
    }
    /* This comes before the note, so that a provider that has the note has this too. */
    if (!takes_part || !rmc_replica_needs_state(replica))
        rmc_wire_close(endpoint->replicas, &wiring->state_in);
    else if (wiring->state_in == NULL)
        wiring->state_in = open_wire(endpoint, "state", RMC_RECV, on_msg);
    /* The next founder waits for a member that yields, as its state may be the best. */
    update_feed(endpoint, takes_part || state == RMC_REPLICA_YIELDING);
}
