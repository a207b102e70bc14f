/* All of a node's links and adapters, and the table through which they call the layers above. */
#ifndef RMC_CORE_LINK_LINKS_H
#define RMC_CORE_LINK_LINKS_H

#include "core/link/link.h"

typedef enum rmc_link_change {
    RMC_LINK_UNANSWERED,   /* rmc_link_unanswered_ns has grown, and is longer than usual */
    RMC_LINK_ANSWERED,     /* after that, the peer has answered */
    RMC_LINK_RESETTING,    /* rmc_link_reset was called */
    RMC_LINK_REJECTING,    /* rmc_link_reject was called */
    RMC_LINK_DATA_LEAVING, /* rmc_link_data_adapter is about to change, */
    RMC_LINK_DATA_MOVED,   /* and has changed */
} rmc_link_change_t;

typedef struct rmc_link_ops {
    void (*on_up)(rmc_link_t *link);
    /* The link is closed, and membership destroys it when it has no more use. */
    void (*on_down)(rmc_link_t *link, rmc_departure_t how, bool was_up);
    void (*on_change)(rmc_link_t *link, rmc_link_change_t change);
    /* rmc_adapter_address or rmc_adapter_alternates has changed, on the network. */
    void (*on_moved)(rmc_links_t *links);

    /* RMC_ENOMEM: nothing changed, and the frame will come again. Any other error resets the link.
     */
    int (*on_frame)(rmc_link_t *link, const rmc_frame_t *frame);
    /* An authentic DATA, BUNDLE, HELLO or FENCE packet. */
    void (*on_packet)(rmc_packet_t *packet);
    void (*read_ack)(rmc_packet_t *packet);
    void (*write_acks)(rmc_link_t *link, rmc_codec_t *codec);

    rmc_status_t (*write_status)(rmc_link_t *link);
    /* The status was written no earlier than `written_ns`, by this node's clock. */
    void (*on_status)(rmc_link_t *link, const rmc_status_t *status, uint64_t written_ns,
                      uint64_t arrived_ns);

    /* Gives the address of a member that might pass packets on to the peer, another at each call.
     * Returns whether there is one. */
    bool (*find_witness)(const rmc_link_t *link, rmc_address_t *address);
    /* Gives the addresses of the node with this id. Returns whether it is known to have any. */
    bool (*find_addresses)(rmc_links_t *links, uint64_t id, rmc_address_t *first,
                           rmc_alternates_t *alternates);
    /* For a multicast without a link: says whether its source is known, and gives the opener for
     * that source, if any. */
    rmc_opener_t *(*find_opener)(const rmc_packet_t *packet, bool *known);
} rmc_link_ops_t;

/* `memory` has rmc_links_size() bytes, and stays the caller's. */
size_t rmc_links_size(void);
rmc_links_t *rmc_links_init(void *memory, rmc_context_t *ctx, const rmc_link_ops_t *ops,
                            uint64_t dead_after_ns);

/* Every link has been destroyed. Destroys the transports. */
void rmc_links_fini(rmc_links_t *links);

/* Registers a layer's state for the node, and the size of its state for each link. */
void rmc_links_add_layer(rmc_links_t *links, rmc_layer_t layer, void *state,
                         size_t link_state_size);
void *rmc_links_layer(const rmc_links_t *links, rmc_layer_t layer);

/* Seals everything that leaves this host. The first call comes before any transport is added, and
 * later ones replace the keys. */
int rmc_links_set_keys(rmc_links_t *links, const rmc_keys_t *keys);

/* Takes the transport, even on failure. The local one comes first. */
int rmc_links_add_transport(rmc_links_t *links, rmc_transport_t *transport);

/* NULL if the node has no transport in that role. */
rmc_adapter_t *rmc_links_adapter(const rmc_links_t *links, rmc_adapter_role_t role);

rmc_context_t *rmc_links_context(const rmc_links_t *links);
uint64_t rmc_links_dead_after_ns(const rmc_links_t *links);
uint64_t rmc_links_unreachable_after_ns(const rmc_links_t *links);
uint64_t rmc_links_heartbeat_interval_ns(const rmc_links_t *links);

/* The same number at all nodes that meet through shared memory; 0 if this one meets none. */
uint64_t rmc_links_host_id(const rmc_links_t *links);

static inline bool rmc_links_share_host(const rmc_links_t *links, uint64_t host_id)
{
    return host_id != 0 && host_id == rmc_links_host_id(links);
}

/* Lookups, which give NULL if there is none. The first also finds a link that is connecting. */
rmc_link_t *rmc_links_by_id(const rmc_links_t *links, uint64_t id);
rmc_link_t *rmc_links_by_address(const rmc_adapter_t *adapter, const rmc_address_t *address);

/* Counts this node's link to itself too. */
uint32_t rmc_links_open_count(const rmc_links_t *links);

typedef enum rmc_link_set {
    RMC_LINKS_OPEN, /* connecting or up */
    RMC_LINKS_CLOSED,
} rmc_link_set_t;

/* The link after `link` in the set, oldest first; the first if `link` is NULL. */
rmc_link_t *rmc_links_next(const rmc_links_t *links, rmc_link_set_t set, const rmc_link_t *link);

/* The body may close or destroy `link`, but no other. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define RMC_LINKS_EACH(link, links, set)                                                           \
    for (rmc_link_t * link, *link##_next = rmc_links_next((links), (set), NULL);                   \
         (link = link##_next) != NULL &&                                                           \
         (link##_next = rmc_links_next((links), (set), link), true);)
// NOLINTEND(bugprone-macro-parentheses)

/* Hellos outside a handshake, in handshake.c. */

/* Tells the node with this id that there is no room for it. */
void rmc_adapter_turn_away(rmc_adapter_t *adapter, const rmc_address_t *to, uint64_t id);

/* Sends a hello without tokens, which any node of the job answers. `to` is NULL for the job's
 * group. Unless `host_entry` is 0, a node that would not be known by that address also sends an
 * RMC_HELLO_FOUND. */
void rmc_adapter_search(rmc_adapter_t *adapter, const rmc_address_t *to, uint32_t host_entry);
void rmc_adapter_answer_search(const rmc_packet_t *packet, const rmc_hello_t *hello);

/* Nothing listens at `address`. Closes the links there if they are local, or else asks their
 * peers to answer. */
void rmc_links_on_refused(rmc_adapter_t *adapter, const rmc_address_t *address);

/* Control packets, in control.c. */

bool rmc_links_have_output(const rmc_links_t *links);
void rmc_links_send(rmc_links_t *links);

/* Queues BYE on every link. */
void rmc_links_say_goodbye(rmc_links_t *links);

/* Whether every peer that can answer has confirmed all frames, and so the goodbye. */
bool rmc_links_are_flushed(const rmc_links_t *links);

/* Sends what is unconfirmed once more, for a node that cannot wait for the retransmission timer. */
void rmc_links_resend_now(rmc_links_t *links);

#endif
