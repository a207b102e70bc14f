/* Wires: the plain channels that carry the replicas' protocol messages. The engine reads and writes
 * them itself, with a dispatcher of its own. A route is the wire to one other node's inbox. */
#include "agreed/endpoint.h"
#include "core/membership/view.h"

#define MSG_TAG RMC_TAG_FIRST

static rmc_channel_t *create(rmc_replicas_t *replicas, const char *name,
                             const rmc_channel_settings_t *settings)
{
    rmc_channel_t *wire = rmc_channel_create(&replicas->dispatcher, name);
    if (wire == NULL)
        return NULL;

    wire->settings = *settings;
    /* Votes answer entries, and entries votes, so the streams' acknowledgements ride on those. */
    wire->settings.unhurried = true;
    rmc_log_init(&wire->shared.log, settings->log_size, replicas->dispatcher.max_message_size);
    return wire;
}

rmc_channel_t *rmc_wire_open(rmc_replicas_t *replicas, const char *name, unsigned direction,
                             const rmc_channel_settings_t *settings, rmc_message_fn receive,
                             void *owner)
{
    rmc_channel_t *wire = create(replicas, name, settings);
    if (wire == NULL)
        return NULL;

    wire->owner = owner;
    if ((receive != NULL &&
         rmc_receive_table_subscribe(wire, MSG_TAG, NULL, false, receive, owner) != 0) ||
        rmc_channel_open_directions(replicas->streams, wire, &wire->settings, direction) != 0)
        rmc_wire_close(replicas, &wire);
    return wire;
}

void rmc_wire_close(rmc_replicas_t *replicas, rmc_channel_t **wire)
{
    rmc_channel_t *channel = *wire;
    if (channel == NULL)
        return;

    *wire = NULL;
    rmc_channel_shut(channel);
    if (rmc_listed(&channel->in_registry)) {
        rmc_wires_flush(replicas);
        rmc_streams_assign(replicas->streams);
        rmc_streams_transmit(replicas->streams);
    }
    if (rmc_channel_has_send_stream(channel))
        rmc_channel_close_stream(channel);
    rmc_channel_unsubscribe(channel);
    rmc_channel_unref(channel);
}

/* The replica may drop the message before the log has taken all of it, so the log gets a copy. */
static int send_long(rmc_channel_t *wire, const uint8_t *msg, size_t size)
{
    rmc_log_t *log = &wire->shared.log;
    uint8_t *copy = rmc_log_reserve_fragment_buffer(log, size);
    if (copy == NULL)
        return RMC_ENOMEM;

    rmc_log_append_first_fragment(log, MSG_TAG, RMC_PAYLOAD_BYTES, memcpy(copy, msg, size), size);
    rmc_send_stream_on_append(rmc_channel_send_stream(wire), false);
    rmc_send_stream_update(rmc_channel_send_stream(wire));
    return 0;
}

int rmc_wire_send(rmc_replicas_t *replicas, rmc_channel_t *wire, const uint8_t *msg, size_t size)
{
    rmc_log_t *log = &wire->shared.log;

    rmc_list_append(&replicas->unflushed, &wire->in_registry);
    if (RMC_UNLIKELY(!rmc_log_admits(log, size))) {
        bool is_long = size > log->max_length;
        int rc = rmc_send_stream_open_window(rmc_channel_send_stream(wire),
                                             is_long ? rmc_log_fragment_size(log)
                                                     : rmc_record_size(size));
        wire->owes_writable |= rc == RMC_EAGAIN;
        if (rc != 0 || is_long)
            return rc != 0 ? rc : send_long(wire, msg, size);
    }
    rmc_copy_by(&log->copier, rmc_log_payload(log), msg, size);
    rmc_log_commit(log, MSG_TAG, RMC_PAYLOAD_BYTES, size);
    return 0;
}

void rmc_wires_flush(rmc_replicas_t *replicas)
{
    rmc_channel_t *wire;

    while ((wire = RMC_LIST_POP(&replicas->unflushed, rmc_channel_t, in_registry)) != NULL)
        rmc_send_stream_on_append(rmc_channel_send_stream(wire), false);
}

static uint64_t route_key(const rmc_name_t *target)
{
    return rmc_target_key(RMC_CHANNEL_REPLICAS, target);
}

void rmc_wires_close_route(rmc_replicas_t *replicas, rmc_channel_t *route)
{
    rmc_map_remove(&replicas->routes, route_key(&route->target), route);
    rmc_wire_close(replicas, &route);
}

static void close_route(void *route)
{
    rmc_channel_t *wire = route;

    rmc_wire_close(RMC_OWNER(wire->dispatcher, rmc_replicas_t, dispatcher), &wire);
}

void rmc_wires_close_routes(rmc_replicas_t *replicas)
{
    rmc_map_fini(&replicas->routes, close_route);
}

static rmc_channel_t *open_route(rmc_replicas_t *replicas, const rmc_name_t *target)
{
    rmc_channel_t *route = create(replicas, replicas->inbox->name,
                                  &(rmc_channel_settings_t){.number = RMC_CHANNEL_REPLICAS,
                                                            .log_size = replicas->route_log_size,
                                                            .stall_after_ns = RMC_AGREED_POLL_NS});
    if (route == NULL)
        return NULL;

    route->target = *target;
    if (rmc_map_put(&replicas->routes, route_key(target), route) == 0 &&
        rmc_channel_open_direct_stream(replicas->streams, route, target) == 0)
        return route;
    rmc_wires_close_route(replicas, route);
    return NULL;
}

int rmc_wires_send_to(rmc_replicas_t *replicas, uint64_t id, const uint8_t *msg, size_t size)
{
    const rmc_job_member_t *member = rmc_view_find_id(replicas->membership, id);
    if (member == NULL || rmc_member_has_ended(member, NULL))
        return 0;

    rmc_name_t target = rmc_record_name(rmc_member_record(member), replicas->ctx);
    rmc_channel_t *route = rmc_map_get(&replicas->routes, route_key(&target));
    /* The rank may have passed to another node, or the node have rejoined the job. */
    if (route != NULL &&
        memcmp(&route->target.incarnation, &target.incarnation, sizeof target.incarnation) != 0) {
        rmc_wires_close_route(replicas, route);
        route = NULL;
    }
    if (route == NULL && (route = open_route(replicas, &target)) == NULL)
        return RMC_ENOMEM;
    return rmc_wire_send(replicas, route, msg, size);
}
