/* The side that owns the region. */
#include "engine/regions/courier.h"

#include <stdlib.h>

/* Past this many, a doorbell fails at its initiator instead of waiting for the program. */
#define DOORBELLS_MAX 65536U

typedef struct doorbell {
    rmc_queued_event_t queued_event;
    rmc_region_t *region;
    rmc_access_t access;
} doorbell_t;

int rmc_region_add(rmc_regions_t *regions, rmc_region_t *region)
{
    rmc_engine_t *engine = regions->engine;
    rmc_handle_fields_t fields = {engine->name, rmc_random(&engine->random), region->size};

    if (regions->by_key.count >= RMC_REGIONS_MAX)
        return RMC_ELIMIT;
    region->regions = regions;
    region->node = regions->node;
    region->key = fields.key;
    region->references = 1;
    rmc_codec_handle(rmc_codec_writer(region->handle.bytes, sizeof region->handle.bytes), &fields);
    return rmc_map_put(&regions->by_key, region->key, region);
}

void rmc_region_unref(rmc_region_t *region)
{
    if (--region->references > 0)
        return;
    free(region);
}

void rmc_region_release(rmc_region_t *region)
{
    if (region->exposure != NULL)
        region->port->transport->pull->revoke(region->port->transport, region->exposure);
    region->exposure = NULL;
}

static void finish_if_free(rmc_region_t *region)
{
    if (!region->revoking || region->grants > 0)
        return;
    rmc_region_release(region);
    rmc_engine_post(region->regions->engine, &region->revoked);
}

bool rmc_region_remove(rmc_region_t *region)
{
    if (region->grants > 0)
        return false;
    rmc_map_remove(&region->regions->by_key, region->key, region);
    rmc_region_unref(region);
    return true;
}

void rmc_region_recall(rmc_region_t *region, rmc_queued_event_t *revoked)
{
    region->revoking = true;
    region->revoked = revoked;
    RMC_LIST_EACH (rmc_courier_t, courier, &region->regions->couriers, in_regions) {
        if (rmc_map_get(&courier->granted, region->key) != NULL)
            rmc_courier_post(courier, RMC_LETTER_RECALL, &(rmc_letter_t){.key = region->key});
    }
    finish_if_free(region);
}

static void take_grant_back(void *value)
{
    rmc_region_t *region = value;
    region->grants--;
    finish_if_free(region);
}

void rmc_target_abandon(rmc_courier_t *courier)
{
    rmc_map_fini(&courier->granted, take_grant_back);
}

/* If anything here fails, the peer's accesses simply go on by letter. */
static void grant(rmc_courier_t *courier, rmc_region_t *region)
{
    rmc_port_t *port = courier->peer->data_port;
    unsigned rights = ((region->rights & RMC_READ) ? RMC_PEERS_READ : 0U) |
                      ((region->rights & RMC_WRITE) ? RMC_PEERS_WRITE : 0U);

    if (!rmc_port_allows_rma(port) || region->size == 0 ||
        rmc_map_get(&courier->granted, region->key))
        return;
    if (region->port == NULL) {
        region->port = port;
        rmc_port_expose(port, region->bytes, region->size, rights, &region->exposure,
                        &region->remote);
    }
    if (region->exposure == NULL || rmc_map_put(&courier->granted, region->key, region) != 0)
        return;
    region->grants++;
    rmc_courier_post(courier, RMC_LETTER_GRANT,
                     &(rmc_letter_t){.key = region->key,
                                     .size = region->size,
                                     .flags = region->rights,
                                     .remote = region->remote});
}

/* Each piece is checked afresh, since the region may be revoked between two. */
static int find(const rmc_courier_t *courier, const rmc_letter_t *letter, unsigned right,
                rmc_region_t **out)
{
    rmc_region_t *region = rmc_map_get(&courier->regions->by_key, letter->key);

    if (region == NULL || region->revoking)
        return RMC_ENOENT;
    *out = region;
    return rmc_access_check(region->size, region->rights, letter, right);
}

static void ring(rmc_queued_event_t *queued_event, rmc_dispatcher_t *dispatcher)
{
    doorbell_t *doorbell = RMC_OWNER(queued_event, doorbell_t, queued_event);
    rmc_region_t *region = doorbell->region;
    rmc_access_fn on_doorbell = region->on_doorbell;
    void *arg = region->arg;

    if (dispatcher != NULL && on_doorbell != NULL) {
        rmc_dispatch_enter(dispatcher);
        on_doorbell(&doorbell->access, arg);
        rmc_dispatch_leave(dispatcher);
    }
    region->regions->doorbells--;
    rmc_region_unref(region);
}

static int queue_doorbell(rmc_courier_t *courier, rmc_region_t *region, const rmc_letter_t *letter,
                          bool is_put)
{
    if (!(letter->flags & RMC_DOORBELL))
        return 0;
    doorbell_t *doorbell =
        region->regions->doorbells < DOORBELLS_MAX ? malloc(sizeof *doorbell) : NULL;
    if (doorbell == NULL)
        return RMC_ELIMIT;

    *doorbell = (doorbell_t){
        .queued_event.run = ring,
        .region = region,
        .access = {0, courier->peer->name, is_put, region->bytes + letter->offset, letter->offset,
                   letter->size},
    };
    region->references++;
    region->regions->doorbells++;
    rmc_engine_post(courier->regions->engine, &(rmc_queued_event_t *){&doorbell->queued_event});
    return 0;
}

static void on_put(rmc_courier_t *courier, const rmc_letter_t *letter, const uint8_t *bytes,
                   size_t size)
{
    rmc_region_t *region = NULL;
    int status = find(courier, letter, RMC_WRITE, &region);

    if (letter->at > letter->size || size > letter->size - letter->at) {
        rmc_peer_break(courier->peer);
        return;
    }
    if (status == 0 && size > 0)
        memcpy(region->bytes + letter->offset + letter->at, bytes, size);
    if (letter->at + size < letter->size)
        return;
    if (status == 0) {
        grant(courier, region);
        status = queue_doorbell(courier, region, letter, true);
    }
    rmc_courier_post(courier, RMC_LETTER_DONE,
                     &(rmc_letter_t){.access = letter->access, .status = (uint32_t)-status});
}

const uint8_t *rmc_target_next_piece(rmc_courier_t *courier, rmc_errand_t *errand)
{
    rmc_letter_t *letter = &errand->letter;
    rmc_region_t *region = NULL;

    int status = find(courier, letter, RMC_READ, &region);
    if (status == 0 && letter->at < letter->size)
        return region->bytes + letter->offset + letter->at;
    if (status == 0)
        status = queue_doorbell(courier, region, letter, false);
    errand->kind = RMC_LETTER_DONE;
    letter->status = (uint32_t)-status;
    return NULL;
}

void rmc_target_read(rmc_courier_t *courier, rmc_letter_kind_t kind, const rmc_letter_t *letter,
                     const uint8_t *bytes, size_t size)
{
    rmc_region_t *region = NULL;

    if (kind == RMC_LETTER_PUT) {
        on_put(courier, letter, bytes, size);
    } else if (kind == RMC_LETTER_GET) {
        if (find(courier, letter, RMC_READ, &region) == 0)
            grant(courier, region);
        rmc_courier_post(courier, RMC_LETTER_PIECE, letter);
    } else if ((region = rmc_map_get(&courier->granted, letter->key)) != NULL) {
        rmc_map_remove(&courier->granted, letter->key, region);
        take_grant_back(region);
    }
}
