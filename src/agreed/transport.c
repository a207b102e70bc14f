/* The private plain channels that carry an agreed channel's protocol messages: one that every
 * replica receives, and an inbox for each. */
#include "agreed/internal.h"
#include "core/base/identity.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define MSG_TAG RMC_TAG_FIRST

/* A transport channel's name ends in the id of its inbox's node, or in one that no node has. */
#define BROADCAST_ID 0U
#define PROBE_ID 1U

/* The channel that sends to one node's inbox. */
typedef struct route {
    rmc_list_t in_transport;
    uint64_t id;
    rmc_channel_t *channel;
    bool connected; /* it has had a receiver */
} route_t;

/* The dispatcher runs this as a callback, so without the program's lock. */
static void on_msg(const rmc_message_t *message, void *arg)
{
    rmc_dispatcher_t *dispatcher = arg;

    if (dispatcher->lock != NULL)
        dispatcher->lock(dispatcher->node);
    /* Another thread may have closed the channel since the callback began. */
    rmc_delivery_source_t *source = message->channel->delivery_source;
    if (source != NULL) {
        rmc_agreed_t *agreed = RMC_OWNER(source, rmc_agreed_t, delivery_source);
        rmc_replica_on_msg(&agreed->replica, &message->sender, message->data, message->size);
        rmc_agreed_schedule(agreed);
    }
    if (dispatcher->unlock != NULL)
        dispatcher->unlock(dispatcher->node);
    else
        dispatcher->calls--; /* rmc_progress counts, and waits for, only the program's callbacks */
}

static int open_channel(rmc_agreed_t *agreed, uint64_t id, unsigned direction, rmc_channel_t **out)
{
    rmc_channel_settings_t settings = {
        .log_size = rmc_replica_settings(&agreed->replica)->window,
        .stall_after_ns = rmc_replica_settings(&agreed->replica)->stall_after_ns,
    };
    char name[64];

    snprintf(name, sizeof name, "rmcast.agreed.%016" PRIx64 ".%" PRIx64,
             rmc_hash_text(agreed->channel->name), id);
    /* Votes answer entries, and entries votes, so the streams' acknowledgements ride on those. */
    int rc = agreed->ops->open(agreed->node, name, direction | RMC_UNHURRIED, &settings, out);
    if (rc != 0)
        return rc;
    (*out)->delivery_source = &agreed->delivery_source;
    if (!(direction & RMC_RECV))
        return 0;
    return rmc_receive_table_subscribe(*out, MSG_TAG, NULL, false, on_msg, agreed->dispatcher);
}

static void close_channel(rmc_agreed_t *agreed, rmc_channel_t **channel)
{
    if (*channel == NULL)
        return;
    (*channel)->delivery_source = NULL;
    agreed->ops->close(agreed->node, *channel);
    *channel = NULL;
}

int rmc_agreed_transport_open(rmc_agreed_t *agreed)
{
    rmc_agreed_transport_t *transport = &agreed->transport;
    uint64_t own_id = rmc_name_id(&rmc_replica_settings(&agreed->replica)->name);

    rmc_list_init(&transport->routes);
    int rc = open_channel(agreed, own_id, RMC_RECV, &transport->inbox);
    return rc != 0 ? rc : open_channel(agreed, BROADCAST_ID, RMC_BIDIR, &transport->broadcast);
}

static void close_route(rmc_agreed_t *agreed, route_t *route)
{
    rmc_list_remove(&route->in_transport);
    close_channel(agreed, &route->channel);
    free(route);
}

void rmc_agreed_transport_close(rmc_agreed_t *agreed)
{
    rmc_agreed_transport_t *transport = &agreed->transport;

    RMC_LIST_EACH (route_t, route, &transport->routes, in_transport)
        close_route(agreed, route);
    close_channel(agreed, &transport->broadcast);
    close_channel(agreed, &transport->inbox);
    close_channel(agreed, &transport->probe);
}

static route_t *find_or_open_route(rmc_agreed_t *agreed, uint64_t id)
{
    RMC_LIST_EACH (route_t, route, &agreed->transport.routes, in_transport) {
        if (route->id == id)
            return route;
    }
    route_t *route = calloc(1, sizeof *route);
    if (route == NULL)
        return NULL;
    route->id = id;
    rmc_list_append(&agreed->transport.routes, &route->in_transport);
    if (open_channel(agreed, id, RMC_XMIT, &route->channel) == 0)
        return route;
    close_route(agreed, route);
    return NULL;
}

/* A message that cannot be sent now stays owed in the replica. A WRITABLE or RECEIVERS event of the
 * transport channel, or else the retry alarm, runs the replica again. */
bool rmc_agreed_transport_send(rmc_replica_t *replica, uint64_t to, const uint8_t *msg, size_t size)
{
    rmc_agreed_t *agreed = RMC_OWNER(replica, rmc_agreed_t, replica);
    rmc_channel_t *channel = agreed->transport.broadcast;

    if (channel == NULL)
        return true; /* see close_after_failure */
    if (to != 0) {
        route_t *route = find_or_open_route(agreed, to);
        agreed->must_retry |= route == NULL;
        if (route == NULL)
            return false;
        route->connected = route->connected || agreed->ops->receivers(route->channel) > 0;
        if (!route->connected)
            return false;
        channel = route->channel;
    }
    int rc = agreed->ops->send(channel, MSG_TAG, msg, size);
    agreed->must_retry |= rc != 0 && rc != RMC_EAGAIN;
    return rc == 0;
}

bool rmc_agreed_transport_is_drained(rmc_agreed_t *agreed)
{
    rmc_channel_t *broadcast = agreed->transport.broadcast;

    return broadcast == NULL || agreed->ops->is_settled(broadcast, rmc_channel_next_seq(broadcast));
}

static void on_channel_event(rmc_agreed_t *agreed, const rmc_event_t *event)
{
    rmc_replica_t *replica = &agreed->replica;

    if (event->kind == RMC_EVENT_LOSS)
        rmc_replica_on_gap(replica, rmc_name_id(&event->peer));
    else if (event->kind == RMC_EVENT_RECEIVERS && event->channel == agreed->transport.broadcast)
        rmc_replica_schedule_hello(replica);
    else if (event->kind == RMC_EVENT_STALLED &&
             rmc_replica_find_member(replica, &event->peer) == RMC_NO_INDEX)
        agreed->ops->evict(event->channel, &event->peer); /* only members may set the pace */
}

void rmc_agreed_transport_on_event(rmc_delivery_source_t *source, const rmc_event_t *event)
{
    rmc_agreed_t *agreed = RMC_OWNER(source, rmc_agreed_t, delivery_source);

    if (event->channel != NULL &&
        (event->channel->delivery_source != source || !event->channel->is_private))
        return;
    if (event->channel != NULL)
        on_channel_event(agreed, event);
    else if (event->kind == RMC_EVENT_LEFT || event->kind == RMC_EVENT_FAILED)
        rmc_replica_on_peer_lost(&agreed->replica, rmc_name_id(&event->peer),
                                 event->kind == RMC_EVENT_LEFT);
    else if (event->kind == RMC_EVENT_JOINED)
        rmc_replica_schedule_hello(&agreed->replica);
    if (event->kind != RMC_EVENT_WRITABLE)
        agreed->transport.updated_epoch = 0;
    rmc_agreed_schedule(agreed);
}

/* Tells a joiner whether it may found the channel, which needs a recent answer from every peer. A
 * new channel becomes ready once every peer has answered, so the probe is opened for that alone.
 * Its answers lapse if a peer comes or goes, and well before a peer could have declared this node
 * dead. */
static void probe_job(rmc_agreed_t *agreed)
{
    rmc_agreed_transport_t *transport = &agreed->transport;
    uint64_t now_ns = agreed->ops->now_ns(agreed->node);
    rmc_agreed_census_t census = agreed->ops->take_census(agreed, transport->broadcast);
    bool possible = transport->broadcast->unready == 0 && !census.in_minority;

    if (!possible || census.fingerprint != transport->probe_fingerprint ||
        now_ns - transport->probe_ns > rmc_replica_settings(&agreed->replica)->dead_after_ns / 2)
        close_channel(agreed, &transport->probe);
    if (possible && transport->probe == NULL) {
        transport->probe_fingerprint = census.fingerprint;
        transport->probe_ns = now_ns;
        if (open_channel(agreed, PROBE_ID, RMC_RECV, &transport->probe) != 0) {
            close_channel(agreed, &transport->probe);
            agreed->must_retry = true;
        }
    }
    bool answered = transport->probe != NULL && transport->probe->unready == 0;
    agreed->must_retry |= answered && census.incomplete; /* no event says when it is complete */
    rmc_replica_set_job(&agreed->replica,
                        (rmc_replica_job_t){
                            .others = census.others,
                            .may_found = answered && !census.incomplete && !census.hello_missing,
                            .in_minority = census.in_minority,
                        });
}

static void update_expected_ranks(rmc_agreed_t *agreed)
{
    rmc_agreed_sending_t *sending = &agreed->sending;

    for (size_t i = sending->expected_count; i-- > 0;) {
        rmc_name_t pattern = {.rank = sending->expected[i]};
        if (rmc_replica_find_member(&agreed->replica, &pattern) != RMC_NO_INDEX)
            sending->expected[i] = sending->expected[--sending->expected_count];
    }
    rmc_replica_pause_outbox(&agreed->replica, sending->expected_count > 0);
}

/* The program may keep a channel open after an error has made the replica leave. Others would wait
 * for a hello from it, so the transport channels close once the goodbye is confirmed. */
static void close_after_failure(rmc_agreed_t *agreed)
{
    if (agreed->transport.broadcast == NULL)
        return;
    if (rmc_replica_has_said_goodbye(&agreed->replica) && rmc_agreed_transport_is_drained(agreed))
        rmc_agreed_transport_close(agreed);
    else
        agreed->must_retry = true;
}

void rmc_agreed_transport_update(rmc_agreed_t *agreed)
{
    rmc_agreed_transport_t *transport = &agreed->transport;
    rmc_replica_t *replica = &agreed->replica;
    uint64_t epoch = rmc_replica_epoch(replica)->id;
    bool joining = rmc_replica_state(replica) == RMC_REPLICA_JOINING;
    bool current = transport->updated_epoch == epoch;

    transport->updated_epoch = epoch;
    if (RMC_UNLIKELY(rmc_replica_state(replica) == RMC_REPLICA_LEFT &&
                     rmc_replica_failure(replica) != 0)) {
        close_after_failure(agreed);
        return;
    }
    if (current && !joining)
        return;
    if (joining) {
        probe_job(agreed);
    } else {
        close_channel(agreed, &transport->probe);
        rmc_replica_set_others(replica, agreed->ops->receivers(transport->broadcast));
    }
    update_expected_ranks(agreed);
    /* A member that was removed for not reading would hold up the very view that removes it. */
    for (const rmc_name_t *removed; (removed = rmc_replica_take_removed(replica)) != NULL;)
        agreed->ops->evict(transport->broadcast, removed);
    RMC_LIST_EACH (route_t, route, &transport->routes, in_transport) {
        if (agreed->ops->receivers(route->channel) == 0 &&
            (route->connected || !rmc_replica_reaches(replica, route->id)))
            close_route(agreed, route);
    }
}
