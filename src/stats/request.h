/* Asking a peer for its snapshot, and answering. Both go as control frames, without the program. */
#ifndef RMC_STATS_REQUEST_H
#define RMC_STATS_REQUEST_H

#include "stats/snapshot.h"

/* Registers this layer. `source` lives as long as the links. */
void rmc_stats_init(rmc_links_t *links, rmc_snapshot_source_t *source);

/* RMC_EAGAIN: the peer has yet to answer an earlier request. */
int rmc_stats_request_send(rmc_link_t *link, unsigned flags, rmc_snapshot_fn done, void *arg);

/* From the link layer: STATS_REQUEST and STATS_REPLY. */
int rmc_stats_request_on_frame(rmc_link_t *link, const rmc_frame_t *frame);

/* From membership. */
void rmc_stats_request_on_usable(rmc_link_t *link);
void rmc_stats_request_on_peer_down(rmc_link_t *link);
bool rmc_stats_request_is_open(const rmc_link_t *link);
void rmc_stats_request_move(rmc_link_t *from, rmc_link_t *to);

#endif
