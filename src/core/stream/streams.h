/* Streams: a node's logs on their way to its peers, and theirs on the way to it. This header is for
 * the engine, which feeds the layer. Channels use send_stream.h and recv_stream.h.
 *
 * A session is one receiver's place in one stream, from the sender's OFFER to the receiver's
 * RELEASE. The sender's half is a receiver state, and the receiver's half a receive stream.
 * internal.h lists the files.
 */
#ifndef RMC_CORE_STREAM_STREAMS_H
#define RMC_CORE_STREAM_STREAMS_H

#include "core/membership/subscriptions.h"
#include "core/stream/shared.h"

typedef struct rmc_streams rmc_streams_t;

/* Each receive stream is allocated together with the channel layer's reader for it. */
typedef struct rmc_stream_reader_ops {
    size_t size;
    /* Takes a reader that has been attached off the program's lists. */
    void (*fini)(void *reader);
} rmc_stream_reader_ops_t;

/* `memory` has rmc_streams_size() bytes, and stays the caller's. A budget of 0 is the default one.
 */
size_t rmc_streams_size(void);
rmc_streams_t *rmc_streams_init(void *memory, rmc_membership_t *membership, rmc_links_t *links,
                                rmc_memory_t *rings, uint64_t ring_budget_bytes,
                                const rmc_stream_reader_ops_t *reader_ops);

/* Comes after the links have been dropped, and before rmc_membership_fini. */
void rmc_streams_destroy_relays(rmc_streams_t *streams);
/* Comes after the transports have gone. */
void rmc_streams_fini(rmc_streams_t *streams);

static inline rmc_streams_t *rmc_streams_of(const rmc_links_t *links)
{
    return rmc_links_layer(links, RMC_LAYER_STREAMS);
}

rmc_context_t *rmc_streams_context(const rmc_streams_t *streams);

/* Doing the work. */

/* Gives new receivers their places in the fan-outs. */
void rmc_streams_assign(rmc_streams_t *streams);
/* Sends data, for a bounded time. */
void rmc_streams_transmit(rmc_streams_t *streams);

bool rmc_streams_can_transmit(const rmc_streams_t *streams);

/* When one of the two has work next, counting a burst as work once its flush is due. */
uint64_t rmc_streams_deadline_ns(const rmc_streams_t *streams);

/* Ends every burst, so that the next transmission sends all that has been appended. */
void rmc_streams_flush(rmc_streams_t *streams, bool by_program);

/* 0 if no burst is open. Otherwise the sum grows with each append to one. */
uint64_t rmc_streams_sum_burst_tails(const rmc_streams_t *streams);

/* Lets bursts go unflushed until then; 0 has them flushed at once. */
void rmc_streams_defer_flush(rmc_streams_t *streams, uint64_t flush_ns);

/* Whether a burst is open, or data has gone out within `span_ns`. */
bool rmc_streams_are_sending(const rmc_streams_t *streams, uint64_t span_ns);

/* Whether any session goes in datagrams, in either direction. */
bool rmc_streams_use_datagrams(const rmc_streams_t *streams);

/* Whether other nodes count on this one to pass a stream on, or to say how far it came. */
bool rmc_streams_are_relaying(const rmc_streams_t *streams);

/* Gives up every relay's session, for a node that cannot wait for the receivers below it. */
void rmc_streams_abandon_relays(rmc_streams_t *streams);

/* Trimming: streams give back the memory that they no longer need, on the program's thread. */

bool rmc_streams_trim_is_due(const rmc_streams_t *streams);
void rmc_streams_begin_trim(rmc_streams_t *streams);
/* Some stream holds memory that it should give back once it is idle. */
void rmc_streams_plan_trim(rmc_streams_t *streams);

/* From the link layer. */

void rmc_streams_on_data(rmc_packet_t *packet);
void rmc_streams_on_bundle(rmc_packet_t *packet);
void rmc_streams_read_ack(rmc_packet_t *packet);
void rmc_streams_write_acks(rmc_link_t *link, rmc_codec_t *codec);
void rmc_streams_on_link_change(rmc_link_t *link, rmc_link_change_t change);
int rmc_streams_on_frame(rmc_link_t *link, const rmc_frame_t *frame);

/* From membership: see rmc_membership_ops_t. */

void rmc_streams_on_peer(rmc_link_t *link, rmc_peer_change_t change);
void rmc_streams_on_peer_down(rmc_link_t *link, rmc_departure_t how);
bool rmc_streams_use_peer(const rmc_link_t *link, rmc_peer_use_t use);
void rmc_streams_on_left(rmc_links_t *links, rmc_job_member_t *member, const rmc_name_t *name);
void rmc_streams_on_joined(rmc_links_t *links, const rmc_job_member_t *member);
/* No stream waits any longer for a link to the member in order to have it relay. */
void rmc_streams_bypass(rmc_links_t *links, const rmc_job_member_t *member);
bool rmc_streams_await_member(rmc_links_t *links, const rmc_job_member_t *member);
void rmc_streams_on_subscribed(rmc_links_t *links, const rmc_remote_subscription_t *subscription);
void rmc_streams_on_unsubscribed(rmc_links_t *links, const rmc_remote_subscription_t *subscription);
void rmc_streams_on_own_change(rmc_links_t *links, rmc_own_change_t change);

/* From a transport that maps logs: the peer asks this node, on `side`, to look at a session. */
void rmc_streams_on_notify(rmc_adapter_t *adapter, const rmc_address_t *peer, rmc_side_t side,
                           uint32_t session);

/* For snapshots, in describe.c. The standby thread may take one, so these read nothing that is the
 * program's alone. */

/* Visits a row for each channel. */
void rmc_streams_describe_channels(rmc_streams_t *streams,
                                   void (*visit)(const rmc_channel_stats_t *row, void *arg),
                                   void *arg);

/* Visits a row for each of this node's streams that the peer reads, and adds them to `*peer`. */
void rmc_streams_describe_receivers(const rmc_link_t *link, rmc_peer_stats_t *peer,
                                    void (*visit)(const rmc_receiver_stats_t *row, void *arg),
                                    void *arg);

#endif
