/* Runs a node's replicas: reads their wires, and runs each replica that has something to do. */
#include "agreed/endpoint.h"

#include <stdlib.h>

/* All replicas share the inbox. A message is for the one that is in its group. */
static void on_inbox_msg(const rmc_message_t *message, void *arg)
{
    rmc_replicas_t *replicas = arg;

    if (message->size < RMC_MSG_HEADER_SIZE)
        return;
    uint32_t group = rmc_epoch_group(rmc_msg_header_read(message->data).epoch);
    RMC_LIST_EACH (rmc_endpoint_t, endpoint, &replicas->endpoints, in_replicas) {
        if (rmc_replica_group(&endpoint->replica) != group)
            continue;
        rmc_replica_on_msg(&endpoint->replica, &message->sender, message->data, message->size);
        rmc_endpoint_schedule(endpoint);
        /* The next message is most likely for the same. */
        rmc_list_remove(&endpoint->in_replicas);
        rmc_list_insert_before(replicas->endpoints.next, &endpoint->in_replicas);
        return;
    }
}

/* `owner` is an endpoint, or anything else for a gap that may concern them all. */
static void report_gap(rmc_replicas_t *replicas, const void *owner, const rmc_name_t *peer)
{
    RMC_LIST_EACH (rmc_endpoint_t, endpoint, &replicas->endpoints, in_replicas) {
        if (owner == replicas || owner == endpoint) {
            rmc_replica_on_gap(&endpoint->replica, rmc_name_id(peer));
            rmc_endpoint_schedule(endpoint);
        }
    }
}

static void on_event(const rmc_event_t *event, void *replicas)
{
    if (event->kind == RMC_EVENT_LOSS)
        report_gap(replicas, event->channel->owner, &event->peer);
}

static void on_retry(rmc_timer_t *timer)
{
    RMC_OWNER(timer, rmc_replicas_t, retry)->dispatcher.out_of_memory = false;
}

rmc_replicas_t *rmc_replicas_create(rmc_links_t *links, uint64_t max_message_size,
                                    uint64_t log_size)
{
    rmc_membership_t *membership = rmc_membership_of(links);
    uint32_t most_members = (uint32_t)rmc_min(
        2 * (uint64_t)rmc_membership_max_peers(membership) + 2, RMC_EPOCH_MEMBERS_MAX);
    rmc_replicas_t *replicas = malloc(sizeof *replicas);
    if (replicas == NULL)
        return NULL;

    *replicas = (rmc_replicas_t){
        .ctx = rmc_links_context(links),
        .membership = membership,
        .streams = rmc_streams_of(links),
        .dispatcher = {.max_message_size =
                           rmc_max(max_message_size,
                                   RMC_MSG_CONTROL_MAX + rmc_epoch_encoded_size(most_members)),
                       .on_event = on_event,
                       .arg = replicas},
        .route_log_size = log_size,
        .retry.fire = on_retry,
    };
    rmc_list_init(&replicas->unflushed);
    rmc_list_init(&replicas->endpoints);
    rmc_list_init(&replicas->due);
    if (rmc_dispatcher_init(&replicas->dispatcher) == 0)
        replicas->inbox = rmc_wire_open(
            replicas, "rmcast.agreed", RMC_RECV,
            &(rmc_channel_settings_t){.number = RMC_CHANNEL_REPLICAS, .log_size = log_size},
            on_inbox_msg, replicas);
    if (replicas->inbox != NULL)
        return replicas;
    rmc_replicas_destroy(replicas);
    return NULL;
}

void rmc_replicas_close(rmc_replicas_t *replicas)
{
    assert(rmc_list_empty(&replicas->endpoints));
    rmc_wire_close(replicas, &replicas->inbox);
    rmc_news_collect_readable(replicas->streams, &replicas->dispatcher);
    rmc_news_report(&replicas->dispatcher);
    rmc_disarm(replicas->ctx, &replicas->retry);
}

void rmc_replicas_destroy(rmc_replicas_t *replicas)
{
    if (replicas == NULL)
        return;
    rmc_dispatcher_fini(&replicas->dispatcher);
    free(replicas);
}

void rmc_replicas_on_membership(rmc_replicas_t *replicas)
{
    uint64_t stamp = rmc_membership_view_stamp(replicas->membership);
    bool has_changed = stamp != replicas->view_stamp;

    replicas->view_stamp = stamp;
    replicas->must_vouch |= has_changed;
    RMC_LIST_EACH (rmc_endpoint_t, endpoint, &replicas->endpoints, in_replicas) {
        endpoint->job_has_changed |= has_changed;
        if (has_changed || endpoint->founding.watches_side)
            rmc_endpoint_schedule(endpoint);
    }
}

bool rmc_replicas_have_work(const rmc_replicas_t *replicas)
{
    const rmc_dispatcher_t *dispatcher = &replicas->dispatcher;

    return !rmc_list_empty(&replicas->due) || !rmc_stream_news_is_empty(rmc_news_of(dispatcher)) ||
           !rmc_list_empty(&dispatcher->reports) || replicas->must_vouch ||
           (rmc_dispatch_is_busy(dispatcher) && !dispatcher->out_of_memory);
}

static void on_route_news(rmc_replicas_t *replicas, rmc_channel_t *route)
{
    rmc_name_t target = route->target;

    if (rmc_send_stream_status(rmc_channel_send_stream(route)).target_gone) {
        rmc_wires_close_route(replicas, route);
        report_gap(replicas, replicas, &target);
    } else if (route->owes_writable) {
        route->owes_writable = false;
        RMC_LIST_EACH (rmc_endpoint_t, endpoint, &replicas->endpoints, in_replicas)
            rmc_endpoint_schedule(endpoint);
    }
}

static void read_wires(rmc_replicas_t *replicas)
{
    rmc_dispatcher_t *dispatcher = &replicas->dispatcher;
    rmc_send_stream_t *stream;

    rmc_news_collect_readable(replicas->streams, dispatcher);
    if (rmc_dispatch_is_busy(dispatcher)) {
        rmc_dispatch_run(dispatcher);
        rmc_dispatch_prepare_sleep(dispatcher);
    }
    if (dispatcher->out_of_memory)
        rmc_arm_in(replicas->ctx, &replicas->retry, RMC_AGREED_RETRY_NS);
    while ((stream = rmc_send_stream_take_news(&dispatcher->stream_news)) != NULL) {
        rmc_channel_t *wire = rmc_shared_handle(rmc_send_stream_channel(stream));
        rmc_channel_update_completions(wire);
        if (wire->owner != NULL)
            rmc_wiring_on_news(wire->owner, wire);
        else
            on_route_news(replicas, wire);
    }
}

void rmc_replicas_run(rmc_replicas_t *replicas)
{
    rmc_list_t round;
    rmc_endpoint_t *endpoint;

    read_wires(replicas);
    rmc_list_init(&round);
    rmc_list_splice(&round, &replicas->due);
    while ((endpoint = RMC_LIST_POP(&round, rmc_endpoint_t, in_due)) != NULL) {
        rmc_endpoint_run(endpoint);
        rmc_wires_flush(replicas);
        rmc_wiring_await(endpoint);
    }
    if (replicas->must_vouch)
        rmc_replicas_vouch(replicas);
    replicas->must_vouch = false;
    rmc_news_report(&replicas->dispatcher);
}
