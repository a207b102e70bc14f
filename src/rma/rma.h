/* One-sided access (remote memory access), on any transport.
 *
 * Two nodes exchange requests, data and replies on a pair of streams that the engine itself reads,
 * so the target's program need not run. Where the transport can reach into memory, the target
 * answers a peer's first access to a region with a remote key, and later accesses go by RDMA.
 * Revoking a region revokes those keys and waits until each peer has released its own, so no
 * transfer ever meets a closed registration.
 *
 * Everything here needs the engine's lock, unless it says otherwise. */
#ifndef RMC_RMA_RMA_H
#define RMC_RMA_RMA_H

#include "core/base/queued_event.h"
#include "core/link/links.h"

#include <rmcast/region.h>

typedef struct rmc_rma rmc_rma_t;

/* `memory` has rmc_rma_size() bytes, and stays the caller's. */
size_t rmc_rma_size(void);
rmc_rma_t *rmc_rma_init(void *memory, rmc_links_t *links, rmc_node_t *node);

/* Starts to receive requests. */
int rmc_rma_open(rmc_rma_t *rma);
/* Ends every access, and takes every region back without waiting. May be called twice. */
void rmc_rma_close(rmc_rma_t *rma);

/* Comes after the links have gone, and before the transports do. */
void rmc_rma_withdraw(rmc_rma_t *rma);
/* Comes after the transports have gone. */
void rmc_rma_fini(rmc_rma_t *rma);

bool rmc_rma_has_work(const rmc_rma_t *rma);
void rmc_rma_run(rmc_rma_t *rma);

/* From membership. */
void rmc_rma_on_peer_up(rmc_link_t *link);
void rmc_rma_on_peer_down(rmc_link_t *link);
bool rmc_rma_has_channel(const rmc_link_t *link);
void rmc_rma_move_channel(rmc_link_t *from, rmc_link_t *to);

/* The target's side, in target.c. */

/* Makes a region with one reference, or NULL if memory runs out. Needs no lock. */
rmc_region_t *rmc_region_create(void *bytes, size_t size, unsigned rights,
                                rmc_access_fn on_doorbell, void *arg);

/* On success, takes over the caller's reference. */
int rmc_region_add(rmc_rma_t *rma, rmc_region_t *region);

/* These three are for the program, once the region is added. They need no lock. */
rmc_node_t *rmc_region_node(const rmc_region_t *region);
rmc_handle_t rmc_region_get_handle(const rmc_region_t *region);
bool rmc_region_is_revoking(const rmc_region_t *region);

/* Refuses new accesses, silences the doorbell and revokes the remote keys. `revoked` is posted once
 * the memory is free, and holds a reference that its `run` must drop. */
void rmc_region_begin_revoking(rmc_region_t *region, rmc_queued_event_t *revoked);

/* If the memory is free, forgets the region and returns true. */
bool rmc_region_remove(rmc_region_t *region);

/* Needs no lock. */
void rmc_region_unref(rmc_region_t *region);

/* The initiator's side, in initiator.c. */

typedef struct rmc_access_request {
    const rmc_handle_t *handle;
    rmc_access_t access; /* without `status` and `peer` */
    unsigned flags;
    rmc_access_fn done;
    void *arg;
} rmc_access_request_t;

int rmc_rma_start(rmc_rma_t *rma, const rmc_access_request_t *request);

/* The accesses whose callbacks have yet to run. Needs no lock. */
uint32_t rmc_rma_open_accesses(const rmc_rma_t *rma);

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
