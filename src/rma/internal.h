/* What the files of this folder share. An RMA channel carries one-sided traffic to one peer, as
 * messages on a stream of its own. */
#ifndef RMC_RMA_INTERNAL_H
#define RMC_RMA_INTERNAL_H

#include "channels/stream_news.h"
#include "core/base/window_queue.h"
#include "rma/rma.h"

struct rmc_rma {
    rmc_context_t *ctx;
    rmc_links_t *links;
    rmc_node_t *node;
    rmc_dispatcher_t dispatcher; /* of its own streams; whoever holds the lock is their program */
    rmc_channel_t *inbox;

    rmc_list_t channels;
    rmc_list_t busy; /* channels that may have something to write */
    rmc_map_t regions;
    _Atomic uint32_t doorbells; /* waiting for the program */
    uint64_t next_access;
    _Atomic uint32_t accesses; /* whose callbacks have yet to run */
};

struct rmc_region {
    /* Fixed once added. */
    rmc_rma_t *rma;
    rmc_node_t *node;
    uint64_t key;
    uint8_t *bytes;
    size_t size;
    unsigned rights;
    rmc_handle_t handle;

    /* The program's. `on_doorbell` is NULL once it has begun to revoke. */
    rmc_access_fn on_doorbell;
    void *arg;

    _Atomic unsigned references;

    rmc_adapter_t *adapter; /* that the memory is registered with, or NULL */
    rmc_exposure_t *exposure;
    rmc_remote_t remote;
    uint32_t keys_out; /* remote keys that peers have yet to release */
    bool revoking;
    rmc_queued_event_t *revoked; /* posted, and so NULL, once the last key is released */
};

/* A message's kind is its record's tag. */
typedef enum rmc_rma_kind {
    /* To the target. */
    RMC_RMA_PUT = 2, /* with the bytes from `at` on; the last piece is answered */
    RMC_RMA_GET,
    RMC_RMA_RELEASE_KEY, /* key: a revoked remote key is no longer in use */
    /* To the initiator. */
    RMC_RMA_DATA,       /* access, at: bytes of a get */
    RMC_RMA_DONE,       /* access, status */
    RMC_RMA_REMOTE_KEY, /* key, size, flags (the rights), remote */
    RMC_RMA_REVOKE_KEY, /* key */
} rmc_rma_kind_t;

typedef struct rmc_rma_header {
    uint64_t access;
    uint64_t key; /* of the region */
    uint64_t offset;
    uint64_t size;
    uint64_t at;
    uint32_t flags;
    uint32_t status; /* an RMC_E* code, negated */
    rmc_remote_t remote;
} rmc_rma_header_t;

#define RMC_RMA_HEADER_SIZE 64U

/* The most bytes of a put or a get in one message. */
#define RMC_RMA_PIECE_MAX (64 * RMC_KIB)

void rmc_codec_rma_header(rmc_codec_t *codec, rmc_rma_header_t *header);

/* Why a region of this size and these rights refuses the access in `header`, or 0. */
static inline int rmc_access_check(uint64_t size, unsigned rights, const rmc_rma_header_t *header,
                                   unsigned right)
{
    if (!(rights & right))
        return RMC_EACCESS;
    return header->offset <= size && header->size <= size - header->offset ? 0 : RMC_ERANGE;
}

/* Something to write, in one message or several. */
typedef struct rmc_rma_operation {
    rmc_list_t in_channel;
    rmc_rma_kind_t kind;
    rmc_rma_header_t header;
    const uint8_t *bytes; /* of a put */
    bool owned;           /* by the channel, which frees it */
} rmc_rma_operation_t;

typedef struct rmc_rma_channel {
    rmc_rma_t *rma;
    rmc_link_t *link;
    rmc_channel_t *sender;
    rmc_list_t in_rma;
    rmc_list_t in_busy;
    rmc_window_queue_t operations;
    uint32_t owned_operations;
    uint64_t notified_position; /* the log's tail when the stream last heard of an append */

    /* As initiator. */
    rmc_list_t waiting; /* behind an ordered access */
    rmc_list_t running;
    rmc_map_t accesses;
    rmc_map_t remote_keys;

    /* As target. */
    rmc_map_t keyed_regions; /* those whose remote keys the peer holds */
} rmc_rma_channel_t;

/* This layer's state for a link: its channel, or NULL. */
static inline rmc_rma_channel_t **rmc_rma_channel_slot(const rmc_link_t *link)
{
    return rmc_link_state(link, RMC_LAYER_RMA);
}

/* channel.c */

/* The link's channel, made if need be. NULL if memory runs out. */
rmc_rma_channel_t *rmc_rma_channel_for(rmc_rma_t *rma, rmc_link_t *link);
void rmc_rma_channel_destroy(rmc_rma_channel_t *channel, int status);

void rmc_rma_channel_add(rmc_rma_channel_t *channel, rmc_rma_operation_t *operation);

/* Adds an operation that the channel owns. A failure resets the link. */
void rmc_rma_channel_post(rmc_rma_channel_t *channel, rmc_rma_kind_t kind,
                          const rmc_rma_header_t *header);

/* Writes as much as the stream's window allows. */
void rmc_rma_channel_run(rmc_rma_channel_t *channel);

/* initiator.c */

void rmc_initiator_read(rmc_rma_channel_t *channel, rmc_rma_kind_t kind,
                        const rmc_rma_header_t *header, const uint8_t *bytes, size_t size);
void rmc_initiator_abandon(rmc_rma_channel_t *channel, int status);

/* target.c */

void rmc_target_read(rmc_rma_channel_t *channel, rmc_rma_kind_t kind,
                     const rmc_rma_header_t *header, const uint8_t *bytes, size_t size);
void rmc_target_abandon(rmc_rma_channel_t *channel);

/* For the answer to a get: the region's bytes from the header's `at` on. When there are no more to
 * send, returns NULL and turns the operation into its RMC_RMA_DONE. */
const uint8_t *rmc_target_next_piece(rmc_rma_channel_t *channel, rmc_rma_operation_t *operation);

/* Ends the registration of the region's memory at once. */
void rmc_region_deregister(rmc_region_t *region);

#endif
