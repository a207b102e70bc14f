/* Membership's structs, and the calls between its files. */
#ifndef RMC_CORE_MEMBERSHIP_INTERNAL_H
#define RMC_CORE_MEMBERSHIP_INTERNAL_H

#include "core/membership/seeds.h"
#include "core/membership/subscriptions.h"
#include "core/membership/timing.h"
#include "core/membership/view.h"

#include <assert.h>

#define RMC_WAVES_MAX 8U

typedef struct rmc_wave {
    uint64_t theirs; /* the peer's ticket for it, */
    uint64_t ours;   /* and this node's */
} rmc_wave_t;

/* What a link holds while it is part of the overlay. */
typedef struct rmc_overlay_link {
    rmc_list_t in_overlay;
    uint64_t asked;                  /* the latest ticket passed to the peer, */
    uint64_t done;                   /* and the latest that it has given back */
    uint64_t id_sum;                 /* of the members that it reached */
    rmc_wave_t waves[RMC_WAVES_MAX]; /* that the peer waits for, oldest first */
    unsigned wave_count;
} rmc_overlay_link_t;

typedef enum rmc_idle_state {
    RMC_IDLE_IN_USE,
    RMC_IDLE_CLOSING, /* this node has offered to close the link, and must not start to use it */
    RMC_IDLE_KEPT,    /* the peer has declined, and will offer when it is done */
} rmc_idle_state_t;

/* Membership's state for one link. */
typedef struct rmc_peer {
    rmc_link_t *link;
    rmc_membership_t *membership;
    bool relinked;   /* an earlier link with the same node was reset */
    bool returned;   /* the peer had departed */
    unsigned claims; /* the peer's hellos that claimed this node's rank */

    bool set_up;          /* the peer has sent all its subscriptions and introductions */
    bool owed_set_up;     /* this node has yet to send its own */
    uint32_t sync_number; /* readiness waits until the peer has confirmed the frames before this */

    rmc_map_t subscriptions; /* the peer's, by id */
    rmc_map_t subscriptions_by_name;
    rmc_map_t subscriptions_by_number;

    /* In a mesh. Allocated in advance, so that neither can be dropped. */
    rmc_queued_event_t *joined; /* NULL once raised */
    rmc_queued_event_t *departed;

    /* In a tree. */
    bool in_view;
    rmc_job_member_t *member;
    rmc_overlay_link_t overlay;
    rmc_idle_state_t idle;
    unsigned idle_heartbeats;
} rmc_peer_t;

struct rmc_job_member {
    rmc_member_record_t record;
    rmc_list_t in_view;
    uint64_t serial;     /* how many members had joined before it */
    uint32_t references; /* from links and streams */
    /* Another member holds its rank. This stays set if it goes before that member does. */
    bool second_claimant;
    bool gone;
    uint8_t departure;
    bool returned;
    bool watched; /* by this node, whose successor it is */
    bool has_subscribed;
    uint64_t unmet_ns; /* how long a neighbour has been watched without a link */
    uint32_t last_subscription;
    struct rmc_member_subscription *subscriptions; /* oldest first */
    void *stream_state;
    struct rmc_pending_frame *pending_frames;
    rmc_opener_t *opener;       /* for its multicast, once some has come */
    rmc_queued_event_t *joined; /* NULL once raised */
};

typedef struct rmc_view_state {
    rmc_list_t members;
    rmc_list_t departed; /* whose last messages are still being delivered */
    rmc_map_t by_id;
    rmc_map_t by_rank;         /* the oldest claim */
    uint32_t second_claimants; /* among `members` */
    uint64_t joins;            /* so far */
    uint64_t id_sum;           /* without observers */
    rmc_map_t topics;
} rmc_view_state_t;

typedef struct rmc_overlay {
    rmc_list_t peers; /* the parent and the children */
    rmc_peer_t *parent;
    bool searching;       /* for a parent, and some hosts have yet to be tried */
    bool has_prospects;   /* the view may hold a parent that has not been connected to */
    bool asked_children;  /* the hosts below this one */
    unsigned asked_below; /* how many such hosts, in all */
    unsigned asked_above; /* how many hosts, in this search */
    uint32_t swept;       /* the last host tried by a node that has no parent */
    rmc_timer_t search_timer;
} rmc_overlay_t;

typedef struct rmc_waves {
    uint64_t ticket;       /* of the latest request for one */
    uint64_t given_ticket; /* the latest that this node has given back */

    /* This node's own wave. */
    uint64_t own_ticket; /* 0 until this node has met its surroundings */
    uint64_t own_done;   /* the latest that came back with every member counted */
    bool has_news;       /* this node has flooded a subscription since the wave left */
    uint64_t back_ns;    /* when it last came back, whole or not */
    uint64_t joins;      /* the view's at that time, or when a retry was last put off */
    unsigned tries;
    rmc_timer_t timer;
} rmc_waves_t;

/* What a node of a large job keeps. */
typedef struct rmc_tree {
    rmc_membership_t *membership;
    uint32_t host_index;
    bool must_rejoin;
    bool has_rejoined;
    rmc_view_state_t view;
    rmc_overlay_t overlay;
    rmc_waves_t waves;

    rmc_job_member_t *successor; /* the member with the next id, which this node watches */
    uint32_t watch_width;
    uint32_t pending_frames;
} rmc_tree_t;

struct rmc_subscription {
    rmc_membership_t *membership;
    rmc_channel_t *channel;
    const char *name;
    uint32_t id;
    uint32_t number;
    unsigned flags;
    rmc_queued_event_t *ready; /* NULL once raised */
    uint64_t joins_at_ready;   /* the view's */
    rmc_list_t in_membership;
    rmc_list_t in_round;
};

/* A node that has gone, so that its old generation is never linked again. */
typedef struct rmc_tombstone {
    rmc_list_t in_membership;
    rmc_name_t name;
    uint32_t own_generation; /* by which it knew this node */
    rmc_departure_t how;
    bool unwitnessed; /* this node gave it up while doubting itself */
} rmc_tombstone_t;

struct rmc_membership {
    rmc_links_t *links;
    rmc_context_t *ctx;
    const rmc_membership_ops_t *ops;
    rmc_membership_settings_t settings;
    rmc_tree_t *tree; /* NULL in a mesh */
    bool recheck;     /* something that readiness depends on has changed */

    rmc_timer_t heartbeat;
    uint64_t heartbeat_ns; /* when it last ran */
    bool doubts_itself;    /* some peer is silent, and no other answers: see failure.c */
    bool dropping_links;   /* all at once, for that reason */
    uint64_t renewed_ns;   /* when this node last took a new generation; 0: never */

    struct {
        rmc_list_t all; /* oldest first */
        rmc_map_t by_id;
        rmc_map_t by_rank;
        uint32_t silent; /* how many are for nodes that fell silent */
    } tombstones;

    struct {
        bool under_way;
        rmc_map_t seeds;
        uint32_t awaited_seeds;
        uint32_t awaited_neighbours; /* those of them that are on this host */
        rmc_timer_t limit;
    } discovery;

    struct {
        rmc_list_t all;
        rmc_map_t by_id;
        uint32_t next_id;
        rmc_list_t next_round; /* those whose round of confirmation has yet to start */
        rmc_list_t this_round;
    } subscriptions;
};

static inline rmc_peer_t *rmc_peer_of(const rmc_link_t *link)
{
    return link != NULL ? rmc_link_state(link, RMC_LAYER_MEMBERSHIP) : NULL;
}

static inline rmc_membership_t *rmc_membership_at(const rmc_adapter_t *adapter)
{
    return rmc_membership_of(rmc_adapter_links(adapter));
}

static inline rmc_adapter_t *rmc_membership_network(const rmc_membership_t *membership)
{
    return rmc_links_adapter(membership->links, RMC_ADAPTER_NETWORK);
}

static inline bool rmc_record_is_neighbour(const rmc_member_record_t *record,
                                           const rmc_membership_t *membership)
{
    return rmc_links_share_host(membership->links, record->host_id);
}

/* The heartbeat timer stops by itself when nothing needs it. */
static inline void rmc_heartbeat_start(rmc_membership_t *membership)
{
    if (membership->heartbeat.armed)
        return;
    membership->heartbeat_ns = rmc_now_ns(membership->ctx);
    rmc_arm_in(membership->ctx, &membership->heartbeat,
               rmc_links_heartbeat_interval_ns(membership->links));
}

static inline void rmc_departure_describe(rmc_departure_t how, rmc_event_t *event)
{
    event->kind = how == RMC_DEPARTURE_LEFT ? RMC_EVENT_LEFT : RMC_EVENT_FAILED;
    event->text = rmc_departure_cause(how);
}

static inline void rmc_membership_report_full(rmc_membership_t *membership, const rmc_name_t *name)
{
    rmc_context_complain(membership->ctx, name, RMC_ELIMIT,
                         "it was turned away, as max_peers is %u", membership->settings.max_peers);
}

/* tombstone.c */
void rmc_tombstone_add(rmc_membership_t *membership, const rmc_name_t *name,
                       uint32_t own_generation, rmc_departure_t how);
/* The node, or another with its rank, is back. */
void rmc_tombstone_remove(rmc_membership_t *membership, const rmc_name_t *name);
const rmc_tombstone_t *rmc_tombstone_find(const rmc_membership_t *membership,
                                          const rmc_name_t *pattern);
void rmc_tombstones_clear(rmc_membership_t *membership);

/* member_events.c */
/* Raises the joins and departures of the record's rank that are due, and frees the departed. */
void rmc_member_events_raise(rmc_tree_t *tree, rmc_member_record_t record);
/* Raises the departures that there was no memory for, and lets go of second claimants that went. */
void rmc_member_events_catch_up(rmc_tree_t *tree);

/* peer.c */
/* A peer whose link is connecting, or NULL if memory runs out. */
rmc_peer_t *rmc_peer_create(rmc_adapter_t *adapter, const rmc_name_t *name,
                            const rmc_address_t *address);
void rmc_peer_destroy(rmc_peer_t *peer);
/* Raises the joins and departures of the peer's rank that are due, and frees the departed. */
void rmc_peer_raise_events(rmc_peer_t *peer);

/* peer_subscriptions.c */
int rmc_peer_on_subscribe(rmc_peer_t *peer, const rmc_frame_t *frame);
void rmc_peer_on_unsubscribe(rmc_peer_t *peer, uint32_t id);
void rmc_peer_forget_subscriptions(rmc_peer_t *peer);

/* subscriptions.c */
/* Tells a new peer of each of this node's subscriptions. */
void rmc_subscriptions_send_all(rmc_peer_t *peer);
/* Makes ready those that every peer has confirmed. */
void rmc_subscriptions_check(rmc_membership_t *membership);

/* Writes its SUBSCRIBE frame. Returns false if it needs none. */
static inline bool rmc_subscription_describe(const rmc_subscription_t *subscription,
                                             rmc_frame_t *frame)
{
    *frame = (rmc_frame_t){
        .kind = RMC_FRAME_SUBSCRIBE,
        .flags = (uint8_t)(subscription->flags | (subscription->ready ? 0U : RMC_FLAG_OWED)),
        .subscription = subscription->id,
        .number = subscription->number,
    };
    memcpy(frame->name, subscription->name, strlen(subscription->name) + 1);
    return !rmc_subscription_is_implied(subscription->id);
}

/* Queues the frame on every overlay link but `source`'s, which may be NULL. */
static inline void rmc_overlay_flood(rmc_tree_t *tree, const rmc_peer_t *source, rmc_frame_t *frame)
{
    rmc_encoded_frame_t *encoded = rmc_encoded_frame_create(frame);

    RMC_LIST_EACH (rmc_peer_t, peer, &tree->overlay.peers, overlay.in_overlay) {
        if (peer != source)
            rmc_link_queue_encoded(peer->link, encoded);
    }
    rmc_encoded_frame_unref(encoded);
}

/* subscription_table.c */
/* Floods one of this node's SUBSCRIBE or UNSUBSCRIBE frames. */
void rmc_subscription_table_publish(rmc_tree_t *tree, const rmc_frame_t *frame);
/* Sends a new overlay link every member and every subscription that this node knows. */
void rmc_subscription_table_send_all(rmc_peer_t *peer);
int rmc_subscription_table_on_subscribe(rmc_peer_t *peer, const rmc_frame_t *frame);
void rmc_subscription_table_on_unsubscribe(rmc_peer_t *peer, const rmc_frame_t *frame);
void rmc_subscription_table_forget(rmc_tree_t *tree, rmc_job_member_t *member);

/* wave.c */
/* Starts one for this node, which has at most one out, unless the last still answers for all its
 * news and every member. */
void rmc_wave_start(rmc_tree_t *tree);
/* Passes waves on, and gives back those that are done. */
void rmc_waves_check(rmc_tree_t *tree);
void rmc_wave_on_frame(rmc_peer_t *peer, const rmc_frame_t *frame);

static inline bool rmc_wave_is_back(const rmc_tree_t *tree)
{
    return tree->waves.own_ticket != 0 && tree->waves.own_done == tree->waves.own_ticket;
}

/* seeds.c */
void rmc_seeds_fini(rmc_membership_t *membership);
/* Asks every seed at once. */
void rmc_seeds_hurry(rmc_membership_t *membership);
/* Stops asking the job's group and every listed host, as only a mesh does. */
void rmc_seeds_remove_hosts(rmc_membership_t *membership);
/* Returns whether the node at the peer's address has been linked before. */
bool rmc_seeds_were_linked(const rmc_peer_t *peer);
void rmc_seeds_on_link_up(const rmc_peer_t *peer);
void rmc_seeds_on_link_down(const rmc_peer_t *peer);
/* Returns whether the address was a host's that was being asked once. */
bool rmc_seeds_on_refused(rmc_adapter_t *adapter, const rmc_address_t *address);
/* How many listed hosts have neither a linked node nor lately refused. */
size_t rmc_seeds_silent_hosts(const rmc_adapter_t *network);

/* discovery.c */
void rmc_discovery_init(rmc_membership_t *membership);
/* Ends discovery if nothing is awaited any more. */
void rmc_discovery_check(rmc_membership_t *membership);
/* Sends a new peer its introductions and SETUP_DONE, now or once this node has met its neighbours.
 */
void rmc_discovery_set_up(rmc_peer_t *peer);
/* A linked peer is searching, and has `members` links. */
void rmc_discovery_on_search(rmc_peer_t *peer, uint32_t members);
void rmc_discovery_on_introduction(rmc_peer_t *peer, const rmc_address_t *address);

/* connect.c */
/* Whether this node needs a link to the member. */
bool rmc_connect_is_wanted(const rmc_tree_t *tree, const rmc_job_member_t *member);
/* Queues the member's pending frames on the peer's link, or with NULL throws them away. */
void rmc_connect_flush(rmc_tree_t *tree, rmc_job_member_t *member, rmc_peer_t *peer);
void rmc_connect_on_member(rmc_tree_t *tree, rmc_job_member_t *member);

/* How far round the ring of ids the member is from `id`. */
static inline uint64_t rmc_member_distance(const rmc_job_member_t *member, uint64_t id)
{
    return rmc_record_id(&member->record) - id - 1;
}

/* overlay.c */
void rmc_overlay_init(rmc_tree_t *tree);
/* Starts to look for a parent. */
void rmc_overlay_search(rmc_tree_t *tree);
/* Takes the search on, if a host has answered. */
void rmc_overlay_check(rmc_tree_t *tree);
/* Makes the peer this node's parent if it is a better one. */
void rmc_overlay_consider(rmc_peer_t *peer);
/* The member has joined or gone. */
void rmc_overlay_on_member(rmc_tree_t *tree, const rmc_job_member_t *member);
/* No node is on a host that was asked. */
void rmc_overlay_on_refused(rmc_tree_t *tree, const rmc_address_t *host);
void rmc_overlay_set_child(rmc_peer_t *peer, bool child);
void rmc_overlay_on_link_down(rmc_peer_t *peer);

/* view.c */
/* Removes the member, and tells every overlay link but `source`'s. It may be freed on return. */
void rmc_view_remove(rmc_tree_t *tree, rmc_job_member_t *member, rmc_departure_t how,
                     const rmc_peer_t *source);
/* Tells the program that every member has failed, and tells nobody else. */
void rmc_view_clear(rmc_tree_t *tree);
/* Whether this node should rejoin, rather than a node with that `host_id` which it has given up. It
 * should if it has given up more members than it has left, or if its host seems to be cut off. */
bool rmc_view_is_outnumbered(const rmc_tree_t *tree, uint64_t host_id);
int rmc_view_on_member(rmc_peer_t *peer, const rmc_frame_t *frame);
int rmc_view_on_gone(rmc_peer_t *peer, const rmc_frame_t *frame);

/* view_links.c */
void rmc_view_links_on_up(rmc_peer_t *peer);
void rmc_view_links_on_down(rmc_peer_t *peer, rmc_departure_t how);
void rmc_view_links_on_heartbeat(rmc_tree_t *tree, uint64_t elapsed_ns);
void rmc_view_links_on_close_offer(rmc_peer_t *peer);
/* Whether all that the link carries is streams between these two nodes, and none is waited for. It
 * then needs no heartbeats, since the view tells of a death. Closing it would end the sessions, and
 * a receiver without one could not report what a dying sender had yet to send. */
bool rmc_peer_is_dormant(const rmc_peer_t *peer);

/* tree.c */
/* A node that was given only a way in takes the job's shape from the first member that it meets. */
void rmc_tree_adopt(rmc_membership_t *membership, uint64_t member_id);
void rmc_tree_destroy(rmc_tree_t *tree);
/* Rejoins the job, if that has been asked for. */
void rmc_tree_run(rmc_tree_t *tree);
/* Peers have given up this `generation` of the node. If it is still the present one, the node goes
 * on as the next. */
void rmc_membership_on_evicted(rmc_membership_t *membership, uint32_t generation);

/* failure.c */
void rmc_heartbeat_init(rmc_membership_t *membership);

#endif
