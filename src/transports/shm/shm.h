/* The transport for nodes on one host, this node included. They meet on Unix sockets,
 * which carry control packets, and map each other's logs. */
#ifndef RMC_TRANSPORTS_SHM_SHM_H
#define RMC_TRANSPORTS_SHM_SHM_H

#include "transports/poller.h"
#include "transports/shm/arena.h"
#include "transports/shm/bells.h"
#include "transports/shm/settings.h"

/* The most nodes of one job on one host. */
#define RMC_SHM_BOOTHS 1024U
#define RMC_SHM_CONNECTIONS (3 * RMC_SHM_BOOTHS)
#define RMC_BOOTH_NONE UINT32_MAX

/* The door's memfd is named with this and the job, for rmc_jobs_list. */
#define RMC_DOOR_PREFIX "rmcast-door "

typedef struct rmc_shm {
    rmc_transport_t transport;
    rmc_poller_t *poller;
    uint64_t job_hash;
    uid_t user;
    const rmc_shm_settings_t *settings;

    /* What every peer is given. */
    const rmc_arena_t *arena;
    int arena_fd; /* of its first segment, read-only */
    int door_fd;
    rmc_door_t *door;

    rmc_watch_t timer; /* for rmc_connections_patrol */
    bool patrolling;
    rmc_watch_t listener;
    int folder_fd;  /* -1 unless a path is configured */
    uint32_t booth; /* the number in the listener's name */
    int rank_fd;    /* holds the name that claims this node's rank */
    int spare_fd;   /* given up to turn a peer away when no descriptor is left */

    /* A connection's index, plus one, is its address's port. */
    struct rmc_connection *connections[RMC_SHM_CONNECTIONS];
    uint32_t connection_count;
    uint8_t *inbox;
} rmc_shm_t;

typedef struct rmc_shm_opts {
    rmc_poller_t *poller;
    const rmc_arena_t *arena;
    const rmc_shm_settings_t *settings; /* this and the arena must outlive the transport */
    const char *job;
    uint32_t rank;
    bool observer;
    bool meets_neighbours; /* otherwise the node reaches only itself this way */
} rmc_shm_opts_t;

int rmc_shm_create(const rmc_shm_opts_t *opts, rmc_shm_t **out, rmc_error_t *error);

/* Reports the bells that have been rung. Makes no system call. */
void rmc_shm_answer(rmc_shm_t *shm);

#endif
