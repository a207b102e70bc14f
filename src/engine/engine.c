#include "engine/engine.h"

#include "core/base/identity.h"
#include "engine/peers/control.h"
#include "engine/peers/discovery.h"
#include "engine/peers/liveness.h"
#include "engine/peers/tombstone.h"
#include "engine/receiving/subscription.h"
#include "engine/regions/regions.h"
#include "engine/sending/flow.h"
#include "engine/sending/outbound.h"
#include "engine/tree/overlay.h"
#include "engine/tree/relay.h"
#include "engine/tree/wave.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define EVENTS_MAX 65536U
#define CAUSE_MAX 640U
#define COMPLAINT_INTERVAL_NS (60 * RMC_SECOND)

/* Long enough for any store to have left a processor's buffer. */
#define SECOND_LOOK_NS RMC_MS

static void on_sweep_timer(rmc_timer_t *timer)
{
    RMC_OWNER(timer, rmc_engine_t, sweep_timer)->sweep_due = true;
}

static void on_second_look(rmc_timer_t *timer)
{
    rmc_engine_t *engine = RMC_OWNER(timer, rmc_engine_t, second_look_timer);
    rmc_outbound_t *outbound;

    while ((outbound = RMC_LIST_POP(&engine->second_look, rmc_outbound_t, in_second_look)) != NULL)
        rmc_outbound_publish(outbound);
}

void rmc_engine_init(rmc_engine_t *engine, const rmc_engine_settings_t *settings, uint64_t now_ns)
{
    *engine = (rmc_engine_t){
        .name = settings->name,
        .id = rmc_name_id(&settings->name),
        .dead_after_ns = settings->dead_after_ns,
        .max_peers = settings->max_peers,
        .job_size = settings->job_size,
        .topology = settings->topology,
        .memory = settings->memory,
        .random = settings->seed,
        .job_tag = (uint32_t)rmc_hash_text(settings->name.job),
        .born_ns = now_ns,
        .now_ns = now_ns,
        .next_subscription = RMC_SERIAL_FIRST,
        .next_stream = RMC_SERIAL_FIRST,
        .second_look_timer.fire = on_second_look,
        .sweep_timer.fire = on_sweep_timer,
    };
    rmc_list_t *lists[] = {
        &engine->peers,         &engine->departed,    &engine->talking,       &engine->tombstones,
        &engine->unsynced,      &engine->syncing,     &engine->subscriptions, &engine->outbounds,
        &engine->bursting,      &engine->second_look, &engine->events,        &engine->inbound_news,
        &engine->outbound_news,
    };
    for (size_t i = 0; i < RMC_COUNT(lists); i++)
        rmc_list_init(lists[i]);
    rmc_discovery_init(engine);
    rmc_liveness_init(engine);
}

int rmc_engine_set_key(rmc_engine_t *engine, const uint8_t key[RMC_KEY_SIZE])
{
    return rmc_sealer_create(key, engine->name.job, engine->id, rmc_random(&engine->random),
                             &engine->sealer);
}

int rmc_engine_add_transport(rmc_engine_t *engine, rmc_transport_t *transport)
{
    int rc = rmc_port_init(&engine->ports[engine->port_count++], engine, transport);

    if (transport->notice != NULL)
        rmc_engine_raise_text(engine,
                              &(rmc_event_t){.kind = RMC_EVENT_NETWORK, .status = RMC_ESYSTEM},
                              "%s", transport->notice);
    return rc != 0 || transport->ops->start == NULL ? rc : transport->ops->start(transport);
}

uint64_t rmc_engine_place(const rmc_engine_t *engine)
{
    const rmc_transport_t *local = engine->ports[0].transport;

    if (!local->meets_neighbours || engine->port_count < 2)
        return 0;
    if (local->meeting_place != 0)
        return local->meeting_place;
    rmc_address_t host = engine->ports[1].transport->address;
    host.port = 0;
    return rmc_port_key(&engine->ports[1], &host);
}

void rmc_engine_renew(rmc_engine_t *engine)
{
    rmc_name_set_generation(&engine->name, rmc_name_generation(&engine->name) + 1);
    rmc_engine_raise(engine, &(rmc_event_t){.kind = RMC_EVENT_EVICTED, .peer = engine->name});
    rmc_discovery_hurry(engine);
}

bool rmc_engine_has_handed_over(const rmc_engine_t *engine)
{
    return engine->tree == NULL || engine->leaving ||
           (rmc_list_empty(&engine->tree->relays) && engine->tree->mail_count == 0);
}

void rmc_engine_leave(rmc_engine_t *engine)
{
    if (engine->tree != NULL)
        rmc_relays_abandon(engine->tree);
    engine->leaving = true;
    rmc_discovery_fini(engine);
    RMC_LIST_EACH (rmc_peer_t, peer, &engine->peers, in_engine) {
        /* One that is still connecting may already count this node as linked. */
        if (peer->state == RMC_PEER_LINKED || peer->their_token != 0)
            rmc_peer_tell(peer, &(rmc_notice_t){.kind = RMC_NOTICE_BYE});
    }
}

bool rmc_engine_has_left(const rmc_engine_t *engine)
{
    RMC_LIST_EACH (rmc_peer_t, peer, &engine->peers, in_engine) {
        /* What a local transport has taken, it delivers. */
        bool told = peer->port->transport->local
                        ? peer->link.sent == peer->link.next_number && !peer->clogged
                        : rmc_link_is_settled(&peer->link) || peer->unreachable;
        if (peer->state == RMC_PEER_LINKED && peer->id != engine->id && !told)
            return false;
    }
    return true;
}

void rmc_engine_repeat_goodbye(rmc_engine_t *engine)
{
    RMC_LIST_EACH (rmc_peer_t, peer, &engine->peers, in_engine) {
        if (!peer->port->transport->local && !rmc_link_is_settled(&peer->link)) {
            rmc_link_on_timeout(&peer->link);
            rmc_peer_talk(peer);
        }
    }
    rmc_control_send(engine);
}

void rmc_engine_fini(rmc_engine_t *engine)
{
    engine->leaving = true;
    rmc_discovery_fini(engine);
    RMC_LIST_EACH (rmc_peer_t, peer, &engine->peers, in_engine)
        rmc_peer_drop(peer, RMC_DEPARTURE_RESET);
    RMC_LIST_EACH (rmc_peer_t, peer, &engine->departed, in_engine)
        rmc_peer_destroy(peer);
    rmc_tree_destroy(engine->tree);
    rmc_regions_withdraw(engine->regions);
    rmc_tombstones_fini(engine);
    for (size_t i = 0; i < engine->port_count; i++)
        rmc_port_fini(&engine->ports[i]);
    RMC_LIST_EACH (rmc_queued_event_t, queued_event, &engine->events, in_queue)
        rmc_queued_event_destroy(queued_event);
    rmc_regions_destroy(engine->regions);
    rmc_sealer_destroy(engine->sealer);

    rmc_map_t *maps[] = {
        &engine->peers_by_id,         &engine->peers_by_rank,     &engine->peers_by_address,
        &engine->subscriptions_by_id, &engine->outbounds_by_name, &engine->outbounds_by_number,
        &engine->outbounds_by_target,
    };
    for (size_t i = 0; i < RMC_COUNT(maps); i++)
        rmc_map_fini(maps[i], NULL);
}

static void check_readiness(rmc_engine_t *engine)
{
    engine->recheck = false;
    if (engine->tree != NULL) {
        rmc_overlay_check(engine->tree);
        rmc_waves_check(engine->tree);
    }
    rmc_discovery_check(engine);
    rmc_subscriptions_check(engine);
}

void rmc_engine_run(rmc_engine_t *engine)
{
    rmc_timers_run(&engine->timers, engine->now_ns);
    if (engine->recheck)
        check_readiness(engine);
    if (engine->tree != NULL)
        rmc_tree_run(engine->tree);
    if (RMC_UNLIKELY(rmc_regions_have_work(engine->regions)))
        rmc_regions_run(engine->regions);
    /* Data goes first, so that acknowledgements can ride on it. */
    for (size_t i = 0; i < engine->port_count; i++)
        rmc_flows_transmit(&engine->ports[i]);
    rmc_control_send(engine);
}

void rmc_engine_flush(rmc_engine_t *engine, bool by_program)
{
    rmc_outbound_t *outbound;

    while ((outbound = RMC_LIST_POP(&engine->bursting, rmc_outbound_t, in_bursting)) != NULL) {
        atomic_store(&outbound->log->notify_at, 0);
        rmc_outbound_publish(outbound);
        /* The program appends with no fence. An append that crosses with this one may have read the
         * old `notify_at` while its new tail was not yet visible here. */
        if (!by_program) {
            rmc_list_append(&engine->second_look, &outbound->in_second_look);
            rmc_timer_cancel(&engine->timers, &engine->second_look_timer);
            rmc_engine_arm(engine, &engine->second_look_timer, engine->now_ns + SECOND_LOOK_NS);
        }
    }
}

uint64_t rmc_engine_deadline_ns(const rmc_engine_t *engine)
{
    bool busy = engine->recheck || rmc_regions_have_work(engine->regions) ||
                rmc_tree_has_work(engine->tree) || !rmc_list_empty(&engine->talking);
    for (size_t i = 0; i < engine->port_count; i++)
        busy |= rmc_port_has_work(&engine->ports[i]);
    uint64_t flush_ns = rmc_list_empty(&engine->bursting) ? RMC_NEVER : engine->flush_ns;
    return busy ? 0 : rmc_min(flush_ns, rmc_timers_next_ns(&engine->timers));
}

bool rmc_engine_has_news(const rmc_engine_t *engine)
{
    return !rmc_list_empty(&engine->events) || !rmc_list_empty(&engine->inbound_news) ||
           !rmc_list_empty(&engine->outbound_news) || engine->sweep_due;
}

void rmc_engine_raise(rmc_engine_t *engine, const rmc_event_t *event)
{
    rmc_queued_event_t *queued_event =
        engine->event_count < EVENTS_MAX ? rmc_queued_event_create(event) : NULL;
    if (queued_event != NULL)
        rmc_engine_post(engine, &queued_event);
    else
        engine->stats.events_dropped++;
}

/* Returns whether the event was queued. */
RMC_PRINTF(3, 0)
static bool raise_formatted(rmc_engine_t *engine, const rmc_event_t *event, const char *format,
                            va_list arguments)
{
    rmc_queued_event_t *queued_event =
        engine->event_count < EVENTS_MAX ? malloc(sizeof *queued_event + CAUSE_MAX) : NULL;
    if (queued_event == NULL)
        return false;

    char *text = (char *)(queued_event + 1);
    vsnprintf(text, CAUSE_MAX, format, arguments);
    *queued_event = (rmc_queued_event_t){.event = *event};
    queued_event->event.text = text;
    rmc_engine_post(engine, &queued_event);
    return true;
}

void rmc_engine_raise_text(rmc_engine_t *engine, const rmc_event_t *event, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    engine->stats.events_dropped += !raise_formatted(engine, event, format, arguments);
    va_end(arguments);
}

void rmc_engine_complain(rmc_engine_t *engine, const rmc_name_t *peer, int status,
                         const char *format, ...)
{
    rmc_event_t event = {.kind = RMC_EVENT_ERROR, .status = status, .peer = *peer};
    va_list arguments;

    va_start(arguments, format);
    if (engine->now_ns >= engine->quiet_until_ns &&
        raise_formatted(engine, &event, format, arguments))
        engine->quiet_until_ns = engine->now_ns + COMPLAINT_INTERVAL_NS;
    va_end(arguments);
}

void rmc_engine_post(rmc_engine_t *engine, rmc_queued_event_t **queued_event)
{
    rmc_list_append(&engine->events, &(*queued_event)->in_queue);
    engine->event_count++;
    *queued_event = NULL;
}
