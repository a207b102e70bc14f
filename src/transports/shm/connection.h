/* One peer on this host: its socket, and the memory that the two exchanged on greeting. */
#ifndef RMC_TRANSPORTS_SHM_CONNECTION_H
#define RMC_TRANSPORTS_SHM_CONNECTION_H

#include "transports/shm/shm.h"

#define RMC_SHM_MTU 16384U

/* A packet of this size only wakes its receiver. */
#define RMC_SHM_WAKE_SIZE 1

typedef struct rmc_connection {
    rmc_shm_t *shm;
    rmc_address_t address;
    uint32_t booth; /* the peer's; RMC_BOOTH_NONE until known */
    bool outgoing;
    bool connected;
    bool greeted; /* our greeting is sent */
    bool open;    /* and theirs has come */
    bool doomed;  /* set-up has failed, and the engine has yet to be told */
    bool gone;
    unsigned holds; /* by the engine, which may read a dead peer's logs to their end */

    rmc_watch_t socket;
    int send_fd; /* for the connection to this node itself, the socket's other end */
    /* A child that the peer forked keeps the socket open after the peer has died. */
    rmc_watch_t process;

    int desk_fd; /* until it is sent */
    rmc_desk_t *desk;
    rmc_desk_t *their_desk;
    rmc_door_t *their_door;
    int their_arena_fd;
    uint64_t their_arena_size;
    rmc_segments_t their_segments;
    uint64_t last_segment_sent;
} rmc_connection_t;

/* These take `fd`, even if they fail. */
int rmc_connection_add_outgoing(rmc_shm_t *shm, int fd, uint32_t booth, bool connected);
void rmc_connection_add_incoming(rmc_shm_t *shm, int fd);

int rmc_connection_add_self(rmc_shm_t *shm);

/* Takes the next step of set-up that failed or had to wait. */
void rmc_connection_retry(rmc_connection_t *connection);

/* Ends the doomed ones, and looks at every desk whether or not anyone has knocked. It sets the
 * timer for its own next run. */
void rmc_connections_patrol(rmc_shm_t *shm);

/* Frees it if it is gone and the engine has let go. */
void rmc_connection_collect(rmc_connection_t *connection);
void rmc_connection_destroy(rmc_connection_t *connection);

#endif
