/* The ordinary channels under an agreed one. */
#include "agreed/inside.h"
#include "core/base/identity.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define MEMO_TAG RMC_TAG_FIRST
#define PROBE_ID 1U /* no node has it */

static void on_memo(const rmc_message_t *message, void *arg)
{
    rmc_node_t *node = arg;

    /* Another thread may have closed the channel since the callback was begun. */
    rmc_node_lock_program(node);
    rmc_delivery_source_t *delivery_source = message->channel->delivery_source;
    if (delivery_source != NULL) {
        rmc_agreed_t *agreed = RMC_OWNER(delivery_source, rmc_agreed_t, delivery_source);
        rmc_replica_on_memo(&agreed->replica, &message->sender, message->data, message->size);
        rmc_list_append(&rmc_node_dispatcher(node)->due_sources, &delivery_source->in_due);
    }
    rmc_node_unlock_program(node);
    if (!rmc_node_has_thread(node))
        rmc_node_dispatcher(node)
            ->calls--; /* rmc_progress waits for, and counts, the program's callbacks */
}

/* `id` is that of the inbox's node, or 0 for the carrier that reaches everyone. */
static int open_carrier(rmc_agreed_t *agreed, uint64_t id, unsigned direction, rmc_channel_t **out)
{
    rmc_channel_settings_t settings = {
        .log_size = agreed->replica.settings.window,
        .stall_after_ns = agreed->replica.settings.stall_after_ns,
    };
    char name[64];

    snprintf(name, sizeof name, "rmcast.agreed.%016" PRIx64 ".%" PRIx64,
             rmc_hash_text(agreed->channel->name), id);
    /* Entries are answered by votes, and votes by entries, so acknowledgements ride on those. */
    int rc = rmc_node_open_private(agreed->node, name, direction | RMC_UNHURRIED, &settings, out);
    if (rc != 0)
        return rc;
    (*out)->delivery_source = &agreed->delivery_source;
    if (!(direction & RMC_RECV))
        return 0;
    return rmc_receive_table_subscribe(*out, MEMO_TAG, NULL, false, on_memo, agreed->node);
}

static void close_carrier(rmc_channel_t *carrier)
{
    if (carrier == NULL)
        return;
    carrier->delivery_source = NULL;
    rmc_node_shut_channel(carrier->node, carrier);
}

int rmc_carriers_open(rmc_agreed_t *agreed)
{
    int rc = open_carrier(agreed, agreed->replica.id, RMC_RECV, &agreed->inbox);
    return rc != 0 ? rc : open_carrier(agreed, 0, RMC_BIDIR, &agreed->everyone);
}

static void close_route(rmc_route_t *route)
{
    rmc_list_remove(&route->in_agreed);
    close_carrier(route->channel);
    free(route);
}

void rmc_carriers_close(rmc_agreed_t *agreed)
{
    RMC_LIST_EACH (rmc_route_t, route, &agreed->routes, in_agreed)
        close_route(route);
    close_carrier(agreed->everyone);
    close_carrier(agreed->inbox);
    close_carrier(agreed->probe);
    agreed->everyone = agreed->inbox = agreed->probe = NULL;
}

static rmc_route_t *find_route(rmc_agreed_t *agreed, uint64_t id)
{
    RMC_LIST_EACH (rmc_route_t, route, &agreed->routes, in_agreed) {
        if (route->id == id)
            return route;
    }
    rmc_route_t *route = calloc(1, sizeof *route);
    if (route == NULL)
        return NULL;
    route->id = id;
    rmc_list_append(&agreed->routes, &route->in_agreed);
    if (open_carrier(agreed, id, RMC_XMIT, &route->channel) == 0)
        return route;
    close_route(route);
    return NULL;
}

bool rmc_carriers_send(rmc_replica_t *replica, uint64_t to, const uint8_t *memo, size_t size)
{
    rmc_agreed_t *agreed = RMC_OWNER(replica, rmc_agreed_t, replica);
    rmc_channel_t *carrier = agreed->everyone;

    if (carrier == NULL)
        return true; /* see withdraw */
    if (to != 0) {
        rmc_route_t *route = find_route(agreed, to);
        agreed->must_retry |= route == NULL;
        if (route == NULL)
            return false;
        route->open = route->open || rmc_channel_receivers(route->channel) > 0;
        if (!route->open)
            return false;
        carrier = route->channel;
    }
    int rc =
        rmc_node_send(carrier, &(rmc_outgoing_t){.tag = MEMO_TAG, .data = memo, .size = size}, 0);
    agreed->must_retry |= rc != 0 && rc != RMC_EAGAIN;
    return rc == 0;
}

static void on_carrier_event(rmc_agreed_t *agreed, const rmc_event_t *event)
{
    rmc_replica_t *replica = &agreed->replica;

    if (event->kind == RMC_EVENT_LOSS)
        rmc_replica_on_gap(replica, rmc_name_id(&event->peer));
    else if (event->kind == RMC_EVENT_RECEIVERS && event->channel == agreed->everyone)
        rmc_replica_greet(replica);
    else if (event->kind == RMC_EVENT_STALLED &&
             rmc_replica_find_seat(replica, &event->peer) == RMC_UNSEATED)
        rmc_node_evict(event->channel, &event->peer); /* only members may set the pace */
}

void rmc_carriers_on_event(rmc_delivery_source_t *delivery_source, const rmc_event_t *event)
{
    rmc_agreed_t *agreed = RMC_OWNER(delivery_source, rmc_agreed_t, delivery_source);

    if (event->channel != NULL &&
        (event->channel->delivery_source != delivery_source || !event->channel->is_private))
        return;
    if (event->channel != NULL)
        on_carrier_event(agreed, event);
    else if (event->kind == RMC_EVENT_LEFT || event->kind == RMC_EVENT_FAILED)
        rmc_replica_on_lost(&agreed->replica, rmc_name_id(&event->peer),
                            event->kind == RMC_EVENT_LEFT);
    else if (event->kind == RMC_EVENT_JOINED)
        rmc_replica_greet(&agreed->replica);
    agreed->tended_epoch = event->kind == RMC_EVENT_WRITABLE ? agreed->tended_epoch : 0;
    rmc_agreed_wake(agreed);
}

void rmc_carriers_close_probe(rmc_agreed_t *agreed)
{
    close_carrier(agreed->probe);
    agreed->probe = NULL;
}

void rmc_carriers_open_probe(rmc_agreed_t *agreed)
{
    if (open_carrier(agreed, PROBE_ID, RMC_RECV, &agreed->probe) == 0)
        return;
    rmc_carriers_close_probe(agreed);
    agreed->must_retry = true;
}

static void strike_expected(rmc_agreed_t *agreed)
{
    for (size_t i = agreed->expected_count; i-- > 0;) {
        if (rmc_replica_find_seat(&agreed->replica, &(rmc_name_t){.rank = agreed->expected[i]}) !=
            RMC_UNSEATED)
            agreed->expected[i] = agreed->expected[--agreed->expected_count];
    }
    agreed->replica.holding = agreed->expected_count > 0;
}

/* A member that was evicted for not reading would hold up the very view that says so. */
static void shake_off_outcasts(rmc_agreed_t *agreed)
{
    rmc_replica_t *replica = &agreed->replica;

    for (unsigned i = 0; i < replica->fellow_count; i++) {
        rmc_fellow_t *fellow = replica->fellows[i];
        if (fellow->outcast && fellow->heard && !(fellow->greeting.flags & RMC_GREETING_LEAVING))
            rmc_node_evict(agreed->everyone, &fellow->name);
        fellow->outcast = false;
    }
}

/* The program may keep open a channel that this node has had to leave. Others would then wait for
 * its greeting, so the carriers go once they have taken its farewell. */
static void withdraw(rmc_agreed_t *agreed)
{
    rmc_channel_t *everyone = agreed->everyone;

    if (everyone == NULL)
        return;
    if (!agreed->replica.owes_greeting && rmc_channel_is_settled(everyone, everyone->log.next_seq))
        rmc_carriers_close(agreed);
    else
        agreed->must_retry = true;
}

void rmc_carriers_tend(rmc_agreed_t *agreed)
{
    rmc_replica_t *replica = &agreed->replica;
    bool seeking = replica->state == RMC_REPLICA_SEEKING;

    if (RMC_UNLIKELY(replica->state == RMC_REPLICA_LEFT && replica->failure != 0)) {
        agreed->tended_epoch = replica->epoch.id;
        withdraw(agreed);
        return;
    }
    if (!seeking && agreed->tended_epoch == replica->epoch.id)
        return;
    agreed->tended_epoch = replica->epoch.id;
    if (seeking) {
        rmc_roll_call(agreed);
    } else {
        rmc_carriers_close_probe(agreed);
        replica->others = rmc_channel_receivers(agreed->everyone);
    }
    strike_expected(agreed);
    shake_off_outcasts(agreed);
    RMC_LIST_EACH (rmc_route_t, route, &agreed->routes, in_agreed) {
        if (rmc_channel_receivers(route->channel) == 0 &&
            (route->open || !rmc_replica_hears(replica, route->id)))
            close_route(route);
    }
}
