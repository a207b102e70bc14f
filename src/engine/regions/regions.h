/* One-sided access, on any transport.
 *
 * Two nodes exchange requests, data and replies on a pair of streams that the engine itself reads,
 * so the target's program need not come by. Where the transport can reach into memory, the target
 * answers a peer's first access to a region with a grant, and later ones go by RDMA. Revoking
 * recalls the grants and waits for their return, so no transfer ever meets a closed registration.
 *
 * All of it runs under the engine's lock. */
#ifndef RMC_ENGINE_REGIONS_REGIONS_H
#define RMC_ENGINE_REGIONS_REGIONS_H

#include "channels/dispatch.h"
#include "engine/peers/peer.h"

#include <rmcast/region.h>

typedef struct rmc_regions {
    rmc_engine_t *engine;
    rmc_node_t *node;
    rmc_dispatcher_t dispatcher; /* of its own streams; whoever holds the lock is their program */
    rmc_channel_t *inbox;
    rmc_list_t inbound_news;
    rmc_list_t outbound_news;

    rmc_list_t couriers;
    rmc_list_t busy; /* couriers that may have something to write */
    rmc_map_t by_key;
    _Atomic uint32_t doorbells; /* waiting for the program */
    uint64_t next_access;
    _Atomic uint32_t accesses; /* whose callbacks have yet to run */
} rmc_regions_t;

struct rmc_region {
    rmc_regions_t *regions;
    rmc_node_t *node;
    uint64_t key;
    uint8_t *bytes;
    size_t size;
    unsigned rights;
    rmc_handle_t handle;
    rmc_access_fn on_doorbell; /* the program's: NULL once it has begun to revoke */
    void *arg;
    _Atomic unsigned references;

    rmc_port_t *port; /* that it is registered with, or NULL */
    rmc_exposure_t *exposure;
    rmc_remote_t remote;
    uint32_t grants;

    bool revoking;
    rmc_queued_event_t *revoked;   /* posted, and so NULL, once the last grant is back */
    void (*on_revoked)(void *arg); /* the program's, with `arg` */
};

/* Sets `engine->regions`. */
int rmc_regions_create(rmc_engine_t *engine, rmc_node_t *node);

/* Ends every access and takes every region back, without waiting. May be called twice. */
void rmc_regions_close(rmc_regions_t *regions);

/* After the peers have gone, and before the transports do. These two accept NULL. */
void rmc_regions_withdraw(rmc_regions_t *regions);
/* After the transports have gone. */
void rmc_regions_destroy(rmc_regions_t *regions);

bool rmc_regions_have_work(const rmc_regions_t *regions);
void rmc_regions_run(rmc_regions_t *regions);
void rmc_regions_on_departure(rmc_peer_t *peer);

/* target.c */

/* The caller has set `bytes`, `size`, `rights`, `on_doorbell` and `arg`. */
int rmc_region_add(rmc_regions_t *regions, rmc_region_t *region);

/* Refuses new accesses and recalls the grants. `revoked` is posted once the memory is free. */
void rmc_region_recall(rmc_region_t *region, rmc_queued_event_t *revoked);

/* If the memory is free, forgets the region and returns true. */
bool rmc_region_remove(rmc_region_t *region);

void rmc_region_unref(rmc_region_t *region);

/* initiator.c */

typedef struct rmc_access_request {
    const rmc_handle_t *handle;
    rmc_access_t access; /* without `status` and `peer` */
    unsigned flags;
    rmc_access_fn done;
    void *arg;
} rmc_access_request_t;

int rmc_regions_start(rmc_regions_t *regions, const rmc_access_request_t *request);

/* A handle's fields, to read or to write. */
typedef struct rmc_handle_fields {
    rmc_name_t owner;
    uint64_t key;
    uint64_t size;
} rmc_handle_fields_t;

static inline void rmc_codec_handle(rmc_codec_t codec, rmc_handle_fields_t *fields)
{
    rmc_codec_bytes(&codec, fields->owner.incarnation.bytes, sizeof fields->owner.incarnation);
    rmc_codec_u64(&codec, &fields->key);
    rmc_codec_u64(&codec, &fields->size);
}

static inline rmc_handle_fields_t rmc_handle_read(const rmc_handle_t *handle)
{
    rmc_handle_fields_t fields = {.owner.rank = RMC_RANK_NONE};
    rmc_codec_handle(rmc_codec_reader(handle->bytes, sizeof handle->bytes), &fields);
    return fields;
}

#endif
