/* A link is the control connection to one other node, or to this node itself through its local
 * transport. It does the handshake, delivers control frames once and in order, measures the peer's
 * silence, finds a detour if the direct route fails, and says which transport carries the peer's
 * streams.
 *
 * Membership creates and destroys links. Each layer above keeps its own state for a peer in the
 * link's allocation: see rmc_link_state. */
#ifndef RMC_CORE_LINK_LINK_H
#define RMC_CORE_LINK_LINK_H

#include "core/link/adapter.h"
#include "core/link/frame_queue.h"

#include <rmcast/snapshot.h>

typedef enum rmc_link_status {
    RMC_LINK_CONNECTING,
    RMC_LINK_UP,
    RMC_LINK_CLOSED, /* the peer's last messages may still be being delivered */
} rmc_link_status_t;

/* Why a link closed, or a member went. The first four are also values on the wire. */
typedef enum rmc_departure {
    RMC_DEPARTURE_LEFT,
    RMC_DEPARTURE_DIED,
    RMC_DEPARTURE_SILENT,
    RMC_DEPARTURE_RESET,
    RMC_DEPARTURE_IDLE, /* the peer stays a member, and only the link goes */
} rmc_departure_t;

/* Whether the peer may still be running and reading mapped logs, and may come back. */
static inline bool rmc_departure_may_return(rmc_departure_t how)
{
    return how != RMC_DEPARTURE_LEFT && how != RMC_DEPARTURE_DIED;
}

/* The cause, as a phrase about the peer; NULL if the peer did not fail. */
const char *rmc_departure_cause(rmc_departure_t how);

typedef enum rmc_layer {
    RMC_LAYER_MEMBERSHIP,
    RMC_LAYER_STREAMS,
    RMC_LAYER_LATEST,
    RMC_LAYER_RMA,
    RMC_LAYER_STATS,
    RMC_LAYERS
} rmc_layer_t;

/* A packet that has arrived, and is being read. */
typedef struct rmc_packet {
    rmc_adapter_t *adapter;
    const rmc_packet_meta_t *meta;
    rmc_prefix_t prefix;
    rmc_link_t *link; /* with its source, if there is one */
    rmc_codec_t codec;
    const uint8_t *bytes; /* as they arrived */
    size_t size;
    /* How many more packets of its size follow it directly, and how many of those its reader has
     * taken along with it. */
    size_t followers, followers_taken;
} rmc_packet_t;

/* Writes what comes after the header of a `follower` with the same prefix to `out`. Returns false,
 * with rubbish in `out`, if the follower is forged or replayed. */
bool rmc_packet_read_follower(const rmc_packet_t *packet, const uint8_t *follower, uint8_t *out);

/* Life cycle. */

/* A connecting link whose layers' states are zero, or NULL. It is on no list until enlisted. */
rmc_link_t *rmc_link_create(rmc_adapter_t *adapter, const rmc_name_t *name,
                            const rmc_address_t *address);
int rmc_link_enlist(rmc_link_t *link);
void rmc_link_destroy(rmc_link_t *link);

/* Closes the link at once, and calls `on_down`. The link may be freed on return. */
void rmc_link_close(rmc_link_t *link, rmc_departure_t how);

/* The same, after a FENCE to the peer in case it can hear. */
void rmc_link_abort(rmc_link_t *link, rmc_departure_t how);

/* Aborts the link at the next run of timers, for a caller that is still using it. */
void rmc_link_abort_later(rmc_link_t *link, rmc_departure_t how);

/* The same, for a fault of this node's own, such as a failed allocation. Both sides then report a
 * loss, where carrying on would let their states diverge. */
void rmc_link_reset(rmc_link_t *link, const char *reason);

/* The same for a fault of the peer's, such as a malformed message. Both reasons are for the trace.
 */
void rmc_link_reject(rmc_link_t *link, const char *reason);

/* Whether one of the last three is pending. If so, and `how` is not NULL, gives the cause. */
bool rmc_link_is_aborting(const rmc_link_t *link, rmc_departure_t *how);

rmc_link_status_t rmc_link_status(const rmc_link_t *link);

static inline bool rmc_link_is_up(const rmc_link_t *link)
{
    return rmc_link_status(link) == RMC_LINK_UP;
}

/* The state that `layer` registered a size for, with rmc_links_add_layer. */
void *rmc_link_state(const rmc_link_t *link, rmc_layer_t layer);

rmc_links_t *rmc_link_links(const rmc_link_t *link);
rmc_context_t *rmc_link_context(const rmc_link_t *link);

/* The peer. */

/* What the peer's hello said about it. */
typedef struct rmc_link_peer {
    rmc_name_t name;
    rmc_address_t network_address; /* differs from the link's address for a peer on this host */
    rmc_alternates_t alternates;
    uint64_t host_id;
    uint8_t newest_version;
    bool observer; /* the program hears nothing of it, and no channel waits for it */
} rmc_link_peer_t;

const rmc_link_peer_t *rmc_link_peer(const rmc_link_t *link);
const rmc_name_t *rmc_link_name(const rmc_link_t *link);
uint64_t rmc_link_id(const rmc_link_t *link);
bool rmc_link_is_self(const rmc_link_t *link);
bool rmc_link_is_local(const rmc_link_t *link);

/* Whether the peer is another node with this node's rank. */
bool rmc_link_claims_own_rank(const rmc_link_t *link);

rmc_counters_t *rmc_link_counters(rmc_link_t *link);

/* Fills in what the link knows. `address` has room for RMC_ADDRESS_TEXT_MAX bytes. */
void rmc_link_describe(const rmc_link_t *link, rmc_peer_stats_t *row, char *address);

/* Control frames. */

/* A frame that cannot be queued resets the link. */
void rmc_link_queue_frame(rmc_link_t *link, const rmc_frame_t *frame);

/* The same for a frame that goes to many. `frame` is NULL if there was no memory to encode it. */
void rmc_link_queue_encoded(rmc_link_t *link, rmc_encoded_frame_t *frame);

const rmc_frame_queue_t *rmc_link_frames(const rmc_link_t *link);

/* Sends the peer a control packet at the next run. */
void rmc_link_schedule_send(rmc_link_t *link);

/* The same, and the packet has this node's status even if it also has acknowledgements. */
void rmc_link_send_status(rmc_link_t *link);

/* If the next packet would only answer the peer, has it wait a moment for something to go with. */
void rmc_link_put_off_answer(rmc_link_t *link);

/* The streams that owe the peer an acknowledgement. Each control packet has `write_acks` take as
 * many off this list as fit. */
rmc_list_t *rmc_link_pending_acks(rmc_link_t *link);

/* Handshake, in handshake.c. */

/* While an answer is expected, the handshake is never given up. */
void rmc_link_expect_answer(rmc_link_t *link, bool expected);

/* This node's claim to its rank, as the link's hellos give it. */
void rmc_link_set_claim(rmc_link_t *link, uint32_t claim);
uint32_t rmc_link_claim(const rmc_link_t *link);

/* Sends a first hello. */
void rmc_link_start_handshake(rmc_link_t *link);

/* Takes in a hello on a connecting link. Returns whether it has brought this node's token back,
 * which only a node that is alive now can do. `*answer` says whether it needs a hello in return. */
bool rmc_link_read_hello(rmc_link_t *link, const rmc_packet_t *packet, const rmc_hello_t *hello,
                         bool *answer);

/* Completes the handshake after such a hello, and calls `on_up`. Returns false, with the link still
 * connecting, if the two nodes have no transport for data in common. */
bool rmc_link_accept(rmc_link_t *link, const rmc_packet_t *packet, const rmc_hello_t *hello);

/* Ends the handling of a hello: sends one back if `answer`, and sees that retries are running. */
void rmc_link_continue_handshake(rmc_link_t *link, const rmc_packet_t *packet, bool answer);

/* Takes in a hello without tokens, on a link that is up. */
void rmc_link_on_search(rmc_link_t *link, const rmc_packet_t *packet, const rmc_hello_t *hello);

uint64_t rmc_link_created_ns(const rmc_link_t *link);

/* Each side of a link picks a token, which the other puts in every packet. 0: not yet known. */
uint64_t rmc_link_own_token(const rmc_link_t *link);
uint64_t rmc_link_peer_token(const rmc_link_t *link);

/* Questions, in question.c. A control frame and a hello need an answer too. */

/* Sends this node's status, again and again and by other routes, until the peer answers. Does
 * nothing unless the link is up. */
void rmc_link_ask(rmc_link_t *link);
bool rmc_link_is_asking(const rmc_link_t *link);

/* For how long this node has been asking in vain; and that plus how long the peer had been unheard.
 */
uint64_t rmc_link_unanswered_ns(const rmc_link_t *link);
/* How much of such a wait the load on the job's hosts explains. */
uint64_t rmc_link_allowance_ns(const rmc_link_t *link);
uint64_t rmc_link_silent_ns(const rmc_link_t *link);

/* The latest time at which packets are known to have passed both ways. */
uint64_t rmc_link_answered_ns(const rmc_link_t *link);

/* Another node has found the peer silent for this long. That counts if this one has not heard it.
 */
void rmc_link_backdate(rmc_link_t *link, uint64_t silence_ns);

/* Liveness, in liveness.c. */

/* Call every heartbeat interval on a link that is up. Unless `must_send`, the caller is expected to
 * send a status about as often by itself. */
void rmc_link_heartbeat(rmc_link_t *link, bool must_send);
/* Whether it has a detour, a lesser path or small packets, which only heartbeats undo. */
bool rmc_link_is_impaired(const rmc_link_t *link);

/* The peer has sent something under the link's token, or is not expected to. */
void rmc_link_on_heard(rmc_link_t *link);
uint64_t rmc_link_unheard_ns(const rmc_link_t *link);

/* Whether the peer's host has refused a packet since the peer was last heard. */
bool rmc_link_was_refused(const rmc_link_t *link);
/* For how long the peer has not answered since the first such refusal, or 0. */
uint64_t rmc_link_refused_ns(const rmc_link_t *link);
/* The time between the first and the last. */
uint64_t rmc_link_refusing_ns(const rmc_link_t *link);

/* A multicast of the peer's has arrived. */
void rmc_link_on_multicast(rmc_link_t *link);

/* Whether the peer reports hearing this node's multicast. */
bool rmc_link_multicast_reaches(const rmc_link_t *link);

/* Paths to the peer. */

rmc_adapter_t *rmc_link_adapter(const rmc_link_t *link);
const rmc_address_t *rmc_link_address(const rmc_link_t *link);

/* The one of the peer's addresses that direct packets go to. */
const rmc_address_t *rmc_link_route_address(const rmc_link_t *link);

/* These are the peer's addresses on the network from now on. */
void rmc_link_set_addresses(rmc_link_t *link, const rmc_address_t *address,
                            const rmc_alternates_t *alternates);

/* Tests the data port at each of them, for rmc_link_describe. */
void rmc_link_survey(rmc_link_t *link);

/* As rmc_link_mtu, for a flow that may use multicast. Has the size probed while it is in doubt. */
uint32_t rmc_link_fit_multicast(rmc_link_t *link);

/* The adapter for the peer's streams: the fabric while that works, and else the link's own. */
rmc_adapter_t *rmc_link_data_adapter(const rmc_link_t *link);

/* Starts a read or a write over the fabric, which the two nodes share. */
int rmc_link_transfer(rmc_link_t *link, rmc_transfer_t *transfer);

/* With a key, opens in place a range that was read from the peer. Returns whether it is sound. */
bool rmc_link_open_range(rmc_link_t *link, uint8_t *bytes, size_t size, const uint8_t *trailer);

/* The largest packet that reaches the peer over the link's own adapter, before sealing. */
uint32_t rmc_link_mtu(const rmc_link_t *link);

/* Small packets reach the peer and large ones vanish, so send smaller ones for a while. */
void rmc_link_on_black_hole(rmc_link_t *link);

/* For a peer that shares memory with this node: the transport's rmc_map_ops_t. */

bool rmc_link_can_map(const rmc_link_t *link);
rmc_cursor_t *rmc_link_cursor(const rmc_link_t *link, rmc_side_t own_side, uint32_t session);
int rmc_link_map(const rmc_link_t *link, rmc_ring_t *ring);
void rmc_link_unmap(const rmc_link_t *link, const rmc_ring_t *ring);
void rmc_link_notify(const rmc_link_t *link, rmc_side_t peer_side, uint32_t session);

#endif
