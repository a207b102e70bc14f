/* The transport for nodes on one host, this node included. The nodes connect over Unix sockets,
 * which carry control packets, and map each other's logs. */
#ifndef RMC_TRANSPORTS_SHM_SHM_H
#define RMC_TRANSPORTS_SHM_SHM_H

#include "transports/poller.h"
#include "transports/shm/arena.h"
#include "transports/shm/control_block.h"
#include "transports/shm/settings.h"

/* The most nodes of one job on one host. */
#define RMC_SHM_NODES_MAX 1024U
#define RMC_SHM_CONNECTIONS (3 * RMC_SHM_NODES_MAX)
#define RMC_LISTENER_NONE UINT32_MAX

/* The wake flag's memfd is named with this prefix and the job. rmc_jobs_list finds the nodes of
 * every release by this name, so it must not change. */
#define RMC_WAKE_FLAG_PREFIX "rmcast-door "

typedef struct rmc_shm {
    rmc_transport_t transport;
    rmc_poller_t *poller;
    uint64_t job_hash; /* with the page size, since a ring is mapped in whole pages */
    uint32_t series;   /* of abstract names */
    uid_t user;
    const rmc_shm_settings_t *settings;

    /* What every peer is given. */
    const rmc_arena_t *arena;
    int arena_fd; /* of its first segment, read-only */
    int wake_flag_fd;
    rmc_wake_flag_t *wake_flag;

    rmc_watch_t timer; /* for rmc_connections_sweep */
    bool sweep_scheduled;
    rmc_watch_t listener;
    int directory_fd;     /* -1 unless a path is configured */
    uint32_t listener_id; /* the number in the listener's name */
    int rank_fd;          /* holds the name that claims this node's rank */
    int spare_fd;         /* closed to accept and drop a peer when out of descriptors */

    /* A connection's index, plus one, is its address's port. */
    struct rmc_connection *connections[RMC_SHM_CONNECTIONS];
    uint32_t connection_count;
    uint8_t *receive_buffer;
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

/* Reports the sessions that peers have marked as changed. Makes no system call. Returns whether
 * a peer has sent packets since the last call. */
bool rmc_shm_poll_notifications(rmc_shm_t *shm);

#endif
