/* Membership finds the job's other nodes, knows who is in the job and what each member receives on,
 * and tells the program of joins and departures.
 *
 * Every node keeps a copy of the view, which is a numbered sequence of changes. A few links of each
 * node form the overlay, one tree over the job. Requests go up to its root, which numbers them, and
 * changes come down. Other links are made on demand. docs/membership.md has the protocol. */
#ifndef RMC_CORE_MEMBERSHIP_MEMBERSHIP_H
#define RMC_CORE_MEMBERSHIP_MEMBERSHIP_H

#include "core/link/links.h"

typedef struct rmc_membership rmc_membership_t;
typedef struct rmc_job_member rmc_job_member_t;
typedef struct rmc_remote_subscription rmc_remote_subscription_t;

typedef enum rmc_topology {
    RMC_TOPOLOGY_AUTO,
    RMC_TOPOLOGY_MESH,
    RMC_TOPOLOGY_TREE,
} rmc_topology_t;

typedef struct rmc_membership_settings {
    uint32_t max_peers;
    uint32_t job_size; /* 0: unknown */
    rmc_topology_t topology;
    char host[RMC_HOST_NAME_MAX + 1];
} rmc_membership_settings_t;

typedef enum rmc_peer_change {
    RMC_PEER_CREATED,
    RMC_PEER_USABLE, /* what has waited for a link to the peer may use this one */
    RMC_PEER_DESTROYED,
} rmc_peer_change_t;

/* What the layers above may be using a link for. */
typedef enum rmc_peer_use {
    RMC_USE_RECEIVING,    /* a stream from the peer has messages to deliver, or may get more */
    RMC_USE_STREAMS,      /* any stream, in either direction */
    RMC_USE_REQUEST,      /* the peer has yet to answer a request */
    RMC_USE_TRANSFERABLE, /* something that `on_peer_replaced` would move to a new link */
} rmc_peer_use_t;

typedef enum rmc_own_change {
    RMC_OWN_JOINED,       /* this node is a member for the first time */
    RMC_OWN_CAUGHT_UP,    /* rmc_membership_is_current has become true */
    RMC_OWN_VIEW_CLEARED, /* it has forgotten the job, and will meet it anew */
    RMC_OWN_LOST_RANK,    /* another node holds it, so this one is about to leave */
} rmc_own_change_t;

typedef struct rmc_membership_ops {
    /* Peers: the nodes that this one has links with. */
    void (*on_peer)(rmc_link_t *link, rmc_peer_change_t change);
    void (*on_peer_down)(rmc_link_t *link, rmc_departure_t how);
    void (*on_peer_replaced)(rmc_link_t *idle, rmc_link_t *next);
    bool (*uses_peer)(const rmc_link_t *link, rmc_peer_use_t use);

    /* A node whose streams have been waiting has joined. */
    void (*on_joined)(rmc_links_t *links, const rmc_job_member_t *member);
    /* `member` is NULL for a node that was known by its link alone. */
    void (*on_left)(rmc_links_t *links, rmc_job_member_t *member, const rmc_name_t *name);
    /* This node has proof that the member has ended, and `on_left` will follow. */
    void (*on_ended)(rmc_links_t *links, const rmc_job_member_t *member);
    /* Whether something is waiting for a link to the member. */
    bool (*awaits_member)(rmc_links_t *links, const rmc_job_member_t *member);

    void (*on_subscribed)(rmc_links_t *links, const rmc_remote_subscription_t *subscription);
    void (*on_unsubscribed)(rmc_links_t *links, const rmc_remote_subscription_t *subscription);

    void (*on_own_change)(rmc_links_t *links, rmc_own_change_t change);
} rmc_membership_ops_t;

/* `memory` has rmc_membership_size() bytes, and stays the caller's. */
size_t rmc_membership_size(void);
rmc_membership_t *rmc_membership_init(void *memory, rmc_links_t *links,
                                      const rmc_membership_ops_t *ops,
                                      const rmc_membership_settings_t *settings);

/* Asks for this node's departure, where its goodbye would not reach every member. */
void rmc_membership_withdraw(rmc_membership_t *membership);
bool rmc_membership_has_withdrawn(const rmc_membership_t *membership);

/* Says goodbye to every peer. */
void rmc_membership_leave(rmc_membership_t *membership);

/* Closes and destroys every link without a word. Comes before rmc_membership_fini. */
void rmc_membership_drop_links(rmc_membership_t *membership);
void rmc_membership_fini(rmc_membership_t *membership);

static inline rmc_membership_t *rmc_membership_of(const rmc_links_t *links)
{
    return rmc_links_layer(links, RMC_LAYER_MEMBERSHIP);
}

bool rmc_membership_has_work(const rmc_membership_t *membership);
void rmc_membership_run(rmc_membership_t *membership);

/* Whether this node has yet to join for the first time. Until then its channels are not ready. */
bool rmc_membership_is_discovering(const rmc_membership_t *membership);

/* Whether this node is sure to know of every subscription that is ready. It is not while it has yet
 * to join, has been stopped or out of touch, or is with a minority. */
bool rmc_membership_is_current(const rmc_membership_t *membership);

/* The same for a node that is sending, and so wants to be current soon and to stay so. */
bool rmc_membership_stay_current(rmc_membership_t *membership);

/* Whether streams to other hosts go through relays, and links are made only on demand. */
bool rmc_membership_is_large(const rmc_membership_t *membership);
uint32_t rmc_membership_max_peers(const rmc_membership_t *membership);

/* For the link layer's table. */
void rmc_membership_on_link_up(rmc_link_t *link);
void rmc_membership_on_link_down(rmc_link_t *link, rmc_departure_t how, bool was_up);
void rmc_membership_on_link_change(rmc_link_t *link, rmc_link_change_t change);
void rmc_membership_on_moved(rmc_links_t *links);
int rmc_membership_on_frame(rmc_link_t *link, const rmc_frame_t *frame);
void rmc_membership_on_hello(rmc_packet_t *packet);
void rmc_membership_on_fence(rmc_packet_t *packet);
rmc_status_t rmc_membership_write_status(rmc_link_t *link);
void rmc_membership_on_status(rmc_link_t *link, const rmc_status_t *status, uint64_t written_ns,
                              uint64_t arrived_ns);
bool rmc_membership_find_witness(const rmc_link_t *link, rmc_address_t *address);
bool rmc_membership_find_addresses(rmc_links_t *links, uint64_t id, rmc_address_t *first,
                                   rmc_alternates_t *alternates);
rmc_opener_t *rmc_membership_find_opener(const rmc_packet_t *packet, bool *known);

/* Who is in the job, in members.c. */

/* Fills in what the program may know of a member, or with NULL of this node. */
void rmc_membership_describe(const rmc_membership_t *membership, const rmc_job_member_t *member,
                             rmc_member_t *out);

/* The view's number, or 0 until the view lists this node. */
uint64_t rmc_membership_view(const rmc_membership_t *membership);

/* Differs whenever the view does. */
uint64_t rmc_membership_view_stamp(const rmc_membership_t *membership);

/* Of the members that rmc_view_next gives. */
size_t rmc_membership_count(const rmc_membership_t *membership);

/* Turns `*name` into the whole name of a member. For a node that may yet come, leaves it as it is.
 *   RMC_EPEER   the node has left or failed
 *   RMC_ENOENT  no such incarnation is known
 *   RMC_EINVAL  the job has no such rank */
int rmc_membership_resolve(const rmc_membership_t *membership, rmc_name_t *name);

/* As rmc_node_locate. */
int rmc_membership_locate(const rmc_membership_t *membership, uint32_t rank, uint64_t *host);
/* The `host` of an rmc_label_t, for a member or a former one. */
void rmc_membership_host(const rmc_membership_t *membership, const rmc_name_t *pattern,
                         char host[RMC_HOST_NAME_MAX + 1]);
/* Whether this node raises, or has raised, RMC_EVENT_FAILED for that incarnation. */
bool rmc_membership_has_failed(const rmc_membership_t *membership, const rmc_name_t *name);

/* Whether at most half of the listed hosts have been heard from. RMC_ENOMEM if it cannot tell. */
int rmc_membership_lacks_most_hosts(const rmc_membership_t *membership);

/* The link to the node that `pattern` stands for, or NULL. It may be one that this call has begun
 * to make; see rmc_peer_is_usable. */
rmc_link_t *rmc_membership_reach(rmc_membership_t *membership, const rmc_name_t *pattern);
/* Whether there may be such a link later. A neighbour that is stopped gets one when it runs again.
 */
bool rmc_membership_may_reach(const rmc_membership_t *membership, const rmc_name_t *pattern);

/* The job's ranks, in size.c. */

typedef struct rmc_job_ranks {
    uint32_t size;     /* 0: unknown */
    uint32_t *retired; /* ascending */
    uint32_t retired_count;
} rmc_job_ranks_t;

const rmc_job_ranks_t *rmc_membership_ranks(const rmc_membership_t *membership);
bool rmc_ranks_has_retired(const rmc_job_ranks_t *ranks, uint32_t rank);

/* These take effect with RMC_EVENT_RESIZED. */
int rmc_membership_grow(rmc_membership_t *membership, uint32_t size);
int rmc_membership_retire(rmc_membership_t *membership, uint32_t rank);

/* What membership knows of a link's peer, in peer.c. */

/* NULL for this node itself, and for a peer that has departed. */
rmc_job_member_t *rmc_peer_member(const rmc_link_t *link);

/* Whether something new may be started on the link. */
bool rmc_peer_is_usable(const rmc_link_t *link);

/* The place in `hosts`, from 1, at which the peer has answered; 0 if there is none. */
uint32_t rmc_peer_host_entry(const rmc_link_t *link);

/* Whether an earlier link with the same node was reset. */
bool rmc_peer_is_relinked(const rmc_link_t *link);

/* The peer is using the link, so this node withdraws any offer to close it. */
void rmc_peer_keep_open(rmc_link_t *link);

/* Call when a stream from the peer has ended. A departure is raised only after the peer's last
 * message, so this may raise one, and destroy a closed link. */
void rmc_peer_on_stream_ended(rmc_link_t *link);

#endif
