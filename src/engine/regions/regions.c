/* Reading and writing the couriers' streams, as a program would its channels. */
#include "engine/regions/regions.h"

#include "engine/program.h"
#include "engine/receiving/inbound.h"
#include "engine/receiving/subscription.h"
#include "engine/regions/courier.h"
#include "engine/sending/outbound.h"

#include <stdlib.h>

static void on_letter(const rmc_message_t *message, void *arg)
{
    rmc_regions_t *regions = arg;
    rmc_peer_t *peer = rmc_peer_find(regions->engine, &message->sender);
    if (peer == NULL || peer->broken)
        return;

    rmc_courier_t *courier = rmc_courier_for(regions, peer);
    rmc_codec_t codec = rmc_codec_reader(message->data, message->size);
    rmc_letter_t letter;
    rmc_codec_letter(&codec, &letter);
    if (courier == NULL || codec.failed || message->tag > RMC_LETTER_RECALL)
        rmc_peer_condemn(peer, RMC_DEPARTURE_RESET);
    else if (message->tag < RMC_LETTER_PIECE)
        rmc_target_read(courier, message->tag, &letter, codec.at, rmc_codec_left(&codec));
    else
        rmc_initiator_read(courier, message->tag, &letter, codec.at, rmc_codec_left(&codec));
}

/* Accesses would wait for good on a letter that never came. */
static void on_event(const rmc_event_t *event, void *arg)
{
    rmc_regions_t *regions = arg;
    rmc_peer_t *peer = rmc_peer_find(regions->engine, &event->peer);

    if (peer != NULL && (event->status == RMC_EPROTO || event->status == RMC_EMSGSIZE))
        rmc_peer_break(peer);
}

int rmc_regions_create(rmc_engine_t *engine, rmc_node_t *node)
{
    rmc_regions_t *regions = malloc(sizeof *regions);
    if (regions == NULL)
        return RMC_ENOMEM;

    *regions = (rmc_regions_t){
        .engine = engine,
        .node = node,
        .dispatcher = {.max_message_size = RMC_LETTER_SIZE + RMC_LETTER_PIECE_MAX,
                       .on_event = on_event,
                       .arg = regions},
    };
    rmc_list_init(&regions->inbound_news);
    rmc_list_init(&regions->outbound_news);
    rmc_list_init(&regions->couriers);
    rmc_list_init(&regions->busy);
    engine->regions = regions;
    if (rmc_dispatcher_init(&regions->dispatcher) != 0 ||
        (regions->inbox = rmc_channel_create(&regions->dispatcher, "COURIER")) == NULL)
        return RMC_ENOMEM;

    regions->inbox->settings.number = RMC_CHANNEL_RMA;
    int rc = rmc_receive_table_subscribe(regions->inbox, RMC_TAG_WILDCARD, NULL, false, on_letter,
                                         regions);
    return rc != 0 ? rc : rmc_subscription_open(engine, regions->inbox);
}

bool rmc_regions_have_work(const rmc_regions_t *regions)
{
    return !rmc_list_empty(&regions->inbound_news) || !rmc_list_empty(&regions->outbound_news) ||
           !rmc_list_empty(&regions->busy) || !rmc_list_empty(&regions->dispatcher.active);
}

void rmc_regions_run(rmc_regions_t *regions)
{
    rmc_inbound_t *inbound;
    rmc_outbound_t *outbound;
    rmc_courier_t *courier;

    while ((inbound = RMC_LIST_POP(&regions->inbound_news, rmc_inbound_t, in_news)) != NULL)
        rmc_inbound_deliver_news(inbound);
    rmc_dispatch_run(&regions->dispatcher);
    rmc_dispatch_prepare_sleep(&regions->dispatcher);
    rmc_program_report(&regions->dispatcher);

    while ((outbound = RMC_LIST_POP(&regions->outbound_news, rmc_outbound_t, in_news)) != NULL) {
        rmc_peer_t *peer = rmc_peer_find(regions->engine, &outbound->target);
        if (peer != NULL && peer->courier != NULL)
            rmc_list_append(&regions->busy, &peer->courier->in_busy);
    }
    while ((courier = RMC_LIST_POP(&regions->busy, rmc_courier_t, in_busy)) != NULL) {
        /* A peer that is closing lets go of the stream before it says goodbye. */
        if (!courier->channel->outbound->target_gone)
            rmc_courier_run(courier);
    }
}

void rmc_regions_on_departure(rmc_peer_t *peer)
{
    if (peer->courier != NULL)
        rmc_courier_destroy(peer->courier, RMC_EPEER);
}

void rmc_regions_close(rmc_regions_t *regions)
{
    if (regions->inbox == NULL || regions->inbox->closed)
        return;
    RMC_LIST_EACH (rmc_courier_t, courier, &regions->couriers, in_regions)
        rmc_courier_destroy(courier, RMC_ECLOSED);
    rmc_channel_shut(regions->inbox);
    if (regions->inbox->subscription != NULL)
        rmc_subscription_close(regions->inbox->subscription);
}

static void withdraw(void *region)
{
    rmc_region_release(region);
    rmc_region_unref(region);
}

void rmc_regions_withdraw(rmc_regions_t *regions)
{
    if (regions != NULL)
        rmc_map_fini(&regions->by_key, withdraw);
}

void rmc_regions_destroy(rmc_regions_t *regions)
{
    if (regions == NULL)
        return;
    rmc_channel_unref(regions->inbox);
    rmc_dispatcher_fini(&regions->dispatcher);
    free(regions);
}
