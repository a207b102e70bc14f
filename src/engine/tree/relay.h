/* The receiver's half of a lease in a stream's tree. It outlives its lease: when the node above
 * goes, another offers the same stream, and reading goes on in the same ring.
 *
 * That ring is as large as the sender's log, which waits for the slowest listener of all. So it
 * holds whatever a listener below still needs, and serves as the log of an outbound. */
#ifndef RMC_ENGINE_TREE_RELAY_H
#define RMC_ENGINE_TREE_RELAY_H

#include "engine/receiving/inbound.h"
#include "engine/tree/canopy.h"

typedef struct rmc_relay {
    rmc_inbound_t *inbound;
    rmc_list_t in_tree;
    rmc_entry_t *origin;
    uint32_t origin_stream;
    uint32_t subscription;
    rmc_log_t log;
    rmc_outbound_t outbound;

    uint64_t held_from;
    uint64_t rest_position;
    rmc_edits_t edits;
    rmc_progress_t told; /* in the last acknowledgement */
    uint64_t own_told_seq;
    uint64_t overheard_ns; /* when the sender's multicast last came; 0: never */
    bool finished;         /* the program has done with it */
    bool released;         /* and the node above has been told so */
    rmc_timer_t timer;
} rmc_relay_t;

static inline uint64_t rmc_stream_key(uint64_t origin, uint32_t stream)
{
    uint64_t state = stream;
    return origin ^ rmc_random(&state);
}

int rmc_relay_on_offer(rmc_peer_t *peer, const rmc_notice_t *offer);
int rmc_relay_on_graft(rmc_peer_t *peer, const rmc_notice_t *graft);
void rmc_relay_on_over(rmc_peer_t *peer, const rmc_notice_t *over);
void rmc_relay_on_rest(rmc_peer_t *peer, const rmc_notice_t *notice);

/* These return whether that was all there is to do. If not, the inbound ends as any other. */
bool rmc_relay_on_end(rmc_relay_t *relay, const rmc_notice_t *end);
bool rmc_relay_on_departure(rmc_relay_t *relay);
bool rmc_relay_on_finished(rmc_relay_t *relay);

/* Has a finished relay give up its lease once nobody below is left, or it would hold the stream up,
 * or nothing has happened `anew` for a while. */
void rmc_relay_linger(rmc_relay_t *relay, bool anew);

/* The sender offers a plain lease: it has evicted this node from the tree, if it was in it. */
void rmc_relay_on_plain_offer(rmc_peer_t *peer, const rmc_notice_t *offer);

void rmc_relays_on_gone(rmc_tree_t *tree, const rmc_entry_t *entry);

/* Gives up every lease, for a node that cannot wait for the listeners below it. */
void rmc_relays_abandon(rmc_tree_t *tree);

/* For rmc_inbound_destroy. */
void rmc_relay_destroy(rmc_relay_t *relay);

/* The relay that takes the sender's own datagrams for that stream, or NULL. */
rmc_relay_t *rmc_relay_find(const rmc_tree_t *tree, uint64_t origin, uint32_t stream);

/* Offers that come too late, in stale.c. */

/* The stream has ended for good, so a later offer of it makes no relay. */
void rmc_relay_note_closed(const rmc_relay_t *relay);
bool rmc_offer_is_for_closed(const rmc_tree_t *tree, const rmc_notice_t *offer);

/* Keeps a new relay from the program if a later stream of its sender's has come first. */
void rmc_relay_check_overtaken(rmc_relay_t *relay);

/* Passing bytes down and word up, in merge.c. */

/* The ring's bytes from here on are in use. The caller may overwrite earlier ones, so this moves
 * the log's checkpoint past them. */
uint64_t rmc_relay_floor(rmc_relay_t *relay);

/* For the program's thread, between rounds: moves the log's checkpoint to where the feed is, which
 * saves parsing the records a second time. */
void rmc_relay_checkpoint(rmc_relay_t *relay);

void rmc_relay_on_bytes(rmc_relay_t *relay);

/* Call when this node or a listener below has moved on. */
void rmc_relay_review(rmc_relay_t *relay);

/* Turns an acknowledgement of this node's own progress into the branch's. */
void rmc_relay_merge(rmc_relay_t *relay, rmc_ack_t *ack);

/* Sends a PRUNE up. */
void rmc_relay_report(rmc_relay_t *relay, const rmc_card_t *card, uint32_t subscription,
                      const rmc_progress_t *progress, unsigned flags);

#endif
