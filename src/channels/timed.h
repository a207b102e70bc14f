/* Timed messages: see extension.h. The engine sends them, so they need neither the program nor a
 * stream. Each goes in pieces, as control frames. Everything here needs the engine's lock. */
#ifndef RMC_CHANNELS_TIMED_H
#define RMC_CHANNELS_TIMED_H

#include "core/membership/membership.h"

typedef struct rmc_timed {
    rmc_context_t *ctx;
    rmc_membership_t *membership;
    uint64_t next_id;
    size_t bytes;
    rmc_list_t waiting; /* for their time */
    rmc_list_t due;     /* until the receiver has confirmed them */
    rmc_map_t by_id;    /* those that are waiting */
    rmc_map_t arriving; /* by link */
} rmc_timed_t;

void rmc_timed_init(rmc_timed_t *timed, rmc_context_t *ctx, rmc_membership_t *membership);
void rmc_timed_fini(rmc_timed_t *timed);

int rmc_timed_add(rmc_timed_t *timed, const rmc_name_t *to, rmc_tag_t tag, const void *data,
                  size_t size, uint64_t at_ns, uint64_t *id);

/* RMC_NEVER cancels the message. */
int rmc_timed_move(rmc_timed_t *timed, uint64_t id, uint64_t at_ns);

/* For a node that closes: makes every message due. */
void rmc_timed_send_all(rmc_timed_t *timed);

static inline bool rmc_timed_is_sending(const rmc_timed_t *timed)
{
    return !rmc_list_empty(&timed->due);
}

int rmc_timed_on_frame(rmc_timed_t *timed, rmc_link_t *link, const rmc_frame_t *frame);
void rmc_timed_on_peer_down(rmc_timed_t *timed, const rmc_link_t *link);

#endif
