/* The memory that two nodes on one host both write: cursors, and bitmaps of the sessions that have
 * changed.
 *
 * A node has one wake flag, which all its peers share, and a control block for each peer. To notify
 * the node, a peer sets the session's bit in the control block and then sets the wake flag. That
 * takes a system call only if the node has said that it is asleep. A polling node reads one word,
 * however many peers and streams it has. */
#ifndef RMC_TRANSPORTS_SHM_CONTROL_BLOCK_H
#define RMC_TRANSPORTS_SHM_CONTROL_BLOCK_H

#include "core/link/transport.h"

#define RMC_SESSION_BITMAP_WORDS (RMC_MAPPED_SESSIONS / 64)

typedef struct rmc_wake_flag {
    _Alignas(RMC_APART) _Atomic uint32_t raised;
    _Atomic uint32_t asleep;
    _Atomic uint32_t has_packets; /* a socket is worth reading */
} rmc_wake_flag_t;

/* A bit for each session, and a summary bit for each word of those. */
typedef struct rmc_session_bitmap {
    _Atomic uint64_t summary[RMC_SESSION_BITMAP_WORDS / 64];
    _Atomic uint64_t words[RMC_SESSION_BITMAP_WORDS];
} rmc_session_bitmap_t;

typedef struct rmc_control_block {
    _Atomic uint32_t notified;
    rmc_session_bitmap_t changed[2];           /* by the side that the block's owner is on */
    rmc_cursor_t cursors[RMC_MAPPED_SESSIONS]; /* of the streams that the owner sends */
} rmc_control_block_t;

/* Returns whether the owner is asleep, and the caller must wake it. */
bool rmc_control_block_notify(rmc_control_block_t *control_block, rmc_wake_flag_t *wake_flag,
                              rmc_side_t side, uint32_t session);

/* Clears the bit of each session that has changed, and reports the session to the engine. */
void rmc_control_block_poll(rmc_control_block_t *control_block, rmc_adapter_t *adapter,
                            const rmc_address_t *peer);

#endif
