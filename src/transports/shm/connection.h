/* The connection to one peer on this host: its socket, and the memory that the two nodes exchanged
 * in the handshake. */
#ifndef RMC_TRANSPORTS_SHM_CONNECTION_H
#define RMC_TRANSPORTS_SHM_CONNECTION_H

#include "transports/shm/shm.h"

#define RMC_SHM_MTU 16384U

/* A packet of this size only wakes its receiver. */
#define RMC_SHM_WAKE_SIZE 1

typedef enum rmc_connection_state {
    RMC_CONNECTION_ACTIVE,
    RMC_CONNECTION_FAILED, /* set-up has failed, and the engine has yet to be told */
    RMC_CONNECTION_ENDED,  /* the engine has been told */
} rmc_connection_state_t;

/* This node's side of set-up. The peer's handshake may arrive before this node has sent its own. */
typedef enum rmc_connection_setup {
    RMC_SETUP_DISCONNECTED,
    RMC_SETUP_CONNECTED,
    RMC_SETUP_HANDSHAKE_SENT,
} rmc_connection_setup_t;

typedef struct rmc_connection {
    rmc_shm_t *shm;
    rmc_address_t address;
    uint32_t listener_id; /* the peer's; RMC_LISTENER_NONE until known */
    bool outgoing;
    rmc_connection_state_t state;
    rmc_connection_setup_t setup;
    bool handshake_received;
    unsigned references; /* by the engine, which may read a dead peer's logs to their end */

    rmc_watch_t socket;
    int send_fd; /* for the connection to this node itself, the socket's other end */
    /* A child that the peer forked keeps the socket open after the peer has died. */
    rmc_watch_t process;

    int control_block_fd; /* until the handshake is complete */
    rmc_control_block_t *control_block;
    rmc_control_block_t *peer_control_block;
    rmc_wake_flag_t *peer_wake_flag;
    int peer_arena_fd;
    uint64_t peer_arena_size;
    rmc_segments_t peer_segments;
    rmc_map_t peer_slabs;
    bool lost_segment; /* the kernel has dropped the descriptor of one of those */
    uint64_t last_segment_sent;
} rmc_connection_t;

/* These take `fd`, even if they fail. */
int rmc_connection_add_outgoing(rmc_shm_t *shm, int fd, uint32_t listener_id, bool connected);
void rmc_connection_add_incoming(rmc_shm_t *shm, int fd);

int rmc_connection_add_self(rmc_shm_t *shm);

/* Takes the next step of set-up that failed or had to wait. */
void rmc_connection_retry(rmc_connection_t *connection);

/* Ends the connections whose set-up has failed, and sets the wake flag so that every control block
 * is read. Sets the timer for the next sweep. */
void rmc_connections_sweep(rmc_shm_t *shm);

/* Frees the connection if it has ended and the engine holds no reference. */
void rmc_connection_collect(rmc_connection_t *connection);
void rmc_connection_destroy(rmc_connection_t *connection);

#endif
