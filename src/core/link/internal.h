/* The link layer's structs, and the calls between its files. */
#ifndef RMC_CORE_LINK_INTERNAL_H
#define RMC_CORE_LINK_INTERNAL_H

#include "core/link/links.h"
#include "core/link/timing.h"

#include <assert.h>

/* Where packets go: to a node, or to a multicast group. */
typedef struct rmc_target {
    rmc_address_t address;
    uint64_t beyond; /* if not 0, the node at `address` passes them on to the node with this id */
    bool is_group;
    uint8_t group;
    uint8_t network; /* for a group, unless it is data */
    rmc_traffic_class_t traffic_class;
} rmc_target_t;

struct rmc_adapter {
    rmc_links_t *links;
    rmc_transport_t *transport; /* NULL: the node has none in this role */
    rmc_adapter_role_t role;
    bool sealed;
    uint32_t mtu;
    uint32_t mtu_limit; /* the size of the buffers for one packet */
    rmc_address_t address;
    rmc_alternates_t alternates;
    rmc_address_t public_address;        /* its host is all zero unless NAT has shown one */
    uint32_t links_on[RMC_NETWORKS_MAX]; /* those that are up, by the network that they use */
    uint8_t group_network;               /* the one with most, which carries multicast data */
    uint64_t checked_ns;       /* when a failure last had it ask all peers on one network */
    uint64_t size_probe_ns;    /* when it last sent size probes */
    uint64_t unheard_quiet_ns; /* until then it reports no more nodes that do not hear this one */
    uint8_t *plain;            /* for a packet that has been opened */
    uint8_t
        *detoured; /* on the network: for a packet that enters a detour, and one that leaves it */

    uint8_t *batch;
    size_t batch_size;
    size_t segment;
    size_t taken; /* of the batch, for the target that is being served */
    rmc_target_t *targets;
    size_t target_count;
    size_t target_capacity;
    bool blocked;

    uint32_t group_users[RMC_GROUP_COUNT];
    bool cannot_join; /* joining a group has failed, so peers must not rely on multicast */

    rmc_timer_t recovery_timer; /* armed while sends count as failing */

    /* The last `expose` that failed. None with these rights and this size is tried for a while. */
    struct {
        size_t size;
        unsigned rights;
        uint64_t retry_ns;
    } refused;
    bool pin_failure_raised;
};

typedef enum rmc_fabric_state {
    RMC_FABRIC_UP,
    RMC_FABRIC_SUSPECT,    /* the peer does not answer there, but may not answer anywhere */
    RMC_FABRIC_DOWN,       /* the peer answers on the link alone */
    RMC_FABRIC_RECOVERING, /* the peer answers there again, and the hold-down is running */
} rmc_fabric_state_t;

typedef struct rmc_fabric_path {
    rmc_adapter_t *adapter; /* NULL: the two nodes share no fabric, and the rest is not used */
    rmc_address_t address;
    rmc_fabric_state_t state; /* as this node sees it */
    bool down_at_peer;
    bool can_fall_back; /* both nodes allow data on the link's own transport */
    bool echoed;        /* the link has answered since the last check */
    unsigned answers;   /* on the link, in a row, while the fabric is suspect */
    unsigned failures;
    uint64_t declared_ns; /* when this node last declared the fabric up or down */
    rmc_timer_t timer;
    char *cause; /* as the transport gave it, or NULL */
} rmc_fabric_path_t;

/* A question to the peer that is repeated until it is answered. */
typedef struct rmc_question {
    bool open;
    uint64_t renewed_ns; /* an answer to an earlier packet does not settle it */
    uint64_t last_ns, due_ns;
    unsigned tries;
    uint64_t waited_ns; /* since the last answer, less the time for which this node did not run */
    uint64_t credit_ns; /* how long the peer had been silent before that */
} rmc_question_t;

/* A path is one of the peer's addresses. Those that the peer has named are numbered in its order of
 * preference. The last number is for any other address that its packets have come from. */
#define RMC_PATH_SEEN (RMC_NETWORKS_MAX + 1)
#define RMC_PATHS (RMC_PATH_SEEN + 1)

/* By way of the node at `via` or, if its port is 0, directly on `path`. */
typedef struct rmc_way {
    rmc_address_t via;
    uint8_t path;
} rmc_way_t;

/* The way that the link's packets take. */
typedef struct rmc_route {
    rmc_address_t via;     /* its port is 0 unless the link has a detour */
    rmc_address_t address; /* of the path in use, or last in use */
    uint8_t network;       /* this node's, for that address */
    uint64_t changed_ns;
    bool has_candidate; /* a trial on `candidate` has been answered */
    rmc_way_t candidate;
    uint8_t awaited;            /* a bit for each path whose latest trial has no answer yet */
    uint8_t answers[RMC_PATHS]; /* in a row */
    unsigned rechecks;          /* direct trials at the start of a detour, */
    uint64_t rechecked_ns;      /* and the time of the last */
} rmc_route_t;

/* How large a multicast reaches the peer. */
typedef struct rmc_multicast_size {
    uint8_t own_class;  /* of this node's largest size probe that has reached the peer; 0: none */
    uint8_t peer_class; /* and the reverse */
    unsigned probes;
    uint64_t due_ns;
} rmc_multicast_size_t;

struct rmc_link {
    rmc_links_t *links;
    rmc_context_t *ctx;
    rmc_list_t in_links;
    rmc_link_status_t status;
    bool aborting;
    rmc_departure_t abort_cause;
    rmc_timer_t timer; /* for the handshake, retransmission, questions and aborting alike */

    rmc_link_peer_t peer;
    uint64_t id;
    rmc_opener_t opener;
    rmc_counters_t counters;

    /* Paths. */
    rmc_adapter_t *adapter;
    rmc_address_t address; /* on the network, the peer's first */
    rmc_address_t seen;    /* of RMC_PATH_SEEN; its port is 0 if there is none */
    rmc_route_t route;
    uint8_t surveyed;           /* a bit for each path that has answered a survey */
    uint64_t trial_answered_ns; /* the peer was in touch then, by some route */
    uint64_t survey_ns;         /* when the last was sent */
    rmc_multicast_size_t multicast_size;
    rmc_adapter_t *data_adapter;
    rmc_fabric_path_t fabric;
    uint32_t mtu;
    uint32_t offered_mtu;   /* the peer's own */
    uint64_t black_hole_ns; /* when large packets were last found to vanish; 0: never */

    /* Handshake. */
    uint64_t own_token;
    uint64_t peer_token;
    uint8_t version; /* of the protocol */
    uint64_t created_ns;
    uint64_t hello_sent_ns;
    bool answer_expected;
    uint32_t claim;
    uint8_t peer_path; /* in its last hello, or RMC_PATHS if that took a detour */

    /* Control packets. */
    rmc_frame_queue_t frames;
    rmc_shortage_t shortage; /* of memory for the peer's next frame */
    rmc_list_t pending_acks;
    rmc_list_t in_sending;
    uint64_t asked_ns; /* when the last packet that needs an answer was sent */
    bool refused;      /* the transport did not take the last packet */
    bool must_ask;
    bool must_echo;
    bool has_put_off; /* that answer */
    bool owes_status;
    uint64_t packets_sent, packets_received;
    uint32_t newest_stamp; /* of the peer's packets, */
    uint64_t stamp_ns;     /* and when that came */
    /* The peer's stamp less this node's when it came, so that the echo leaves out the wait here. */
    uint32_t echo_offset;

    /* Liveness. */
    uint64_t heard_ns;
    uint64_t answered_ns; /* when the peer last showed that it hears this node */
    uint64_t status_ns;   /* when this node last sent its status */
    rmc_question_t question;
    uint64_t first_refused_ns, last_refused_ns; /* if `was_refused` */
    bool was_refused;            /* by the peer's host, since the peer was last heard */
    uint64_t multicast_heard_ns; /* when the peer's multicast last came; 0: never */
    bool multicast_reaches;      /* the peer hears this node's multicast */
};

struct rmc_links {
    rmc_context_t *ctx;
    const rmc_link_ops_t *ops;
    uint64_t dead_after_ns;
    uint64_t usual_wait_ns; /* about the median time that questions take */
    uint32_t job_tag;
    rmc_sealer_t *sealer; /* NULL: the job has no key */
    rmc_adapter_t adapters[RMC_ADAPTER_ROLES];

    rmc_list_t sets[RMC_LINKS_CLOSED + 1];
    rmc_list_t sending; /* links with a control packet to send */
    rmc_map_t by_id;
    rmc_map_t by_address; /* those that are up, also by their addresses on the fabric */

    void *layers[RMC_LAYERS];
    size_t state_offsets[RMC_LAYERS];
    size_t link_size;
};

static inline bool rmc_link_is_detoured(const rmc_link_t *link)
{
    return link->route.via.port != 0;
}

/* The peer on the link's own transport, by way of the node at `via` unless its port is 0. Packets
 * for a silent peer may pile up in the kernel, so they leave by a socket of their own. */
static inline rmc_target_t rmc_link_target(const rmc_link_t *link, const rmc_address_t *via,
                                           rmc_traffic_class_t usual)
{
    return (rmc_target_t){
        .address = via->port != 0 ? *via : link->route.address,
        .beyond = via->port != 0 ? link->id : 0,
        .traffic_class =
            link->question.waited_ns > RMC_ASK_SLOW_AFTER_NS ? RMC_CLASS_SEARCH : usual,
    };
}

/* The peer on the link's data adapter. */
static inline rmc_target_t rmc_link_data_target(const rmc_link_t *link, rmc_traffic_class_t usual)
{
    return link->data_adapter == link->adapter
               ? rmc_link_target(link, &link->route.via, usual)
               : (rmc_target_t){.address = link->fabric.address, .traffic_class = usual};
}

/* adapter.c */
int rmc_adapter_init(rmc_adapter_t *adapter, rmc_links_t *links, rmc_adapter_role_t role,
                     rmc_transport_t *transport);
void rmc_adapter_fini(rmc_adapter_t *adapter);
/* The most that a packet may hold, before sealing, on a path that carries `mtu` bytes. */
uint32_t rmc_adapter_fit(const rmc_adapter_t *adapter, uint64_t mtu);
/* Seals and sends one packet of at most RMC_CONTROL_MAX bytes. Returns whether the transport took
 * it. */
bool rmc_adapter_send(rmc_adapter_t *adapter, const rmc_target_t *to, const uint8_t *bytes,
                      size_t size);
/* Sends a sealed packet on one leg of a detour. `flags` are RMC_DETOUR_*. */
bool rmc_adapter_send_leg(rmc_adapter_t *adapter, const rmc_target_t *to, unsigned flags,
                          const uint8_t *bytes, size_t size);
void rmc_adapter_send_fence(rmc_adapter_t *adapter, const rmc_target_t *to, uint64_t token);

/* link.c */
void rmc_link_update_mtu(rmc_link_t *link);
/* Lets go of the peer on the fabric. May be called twice. */
void rmc_link_release_fabric(rmc_link_t *link);

/* question.c */
/* A packet that needs an answer has gone to the peer. */
void rmc_question_open(rmc_link_t *link);
/* Returns whether the question is to be repeated now. */
bool rmc_question_is_due(rmc_link_t *link);
/* The earliest time at which an unanswered hello, question or frame may be sent again. */
uint64_t rmc_question_next_repeat_ns(const rmc_link_t *link);
/* The peer has answered something that was sent at `sent_ns`. */
void rmc_question_on_answer(rmc_link_t *link, uint64_t sent_ns);

/* paths.c */
/* Gives the path's address. Returns whether the peer has such a path, and this node a way there. */
bool rmc_path_find(const rmc_link_t *link, unsigned path, rmc_address_t *address);
/* The path on the host of `address`, which is RMC_PATH_SEEN if the peer has not named that. */
unsigned rmc_path_at(const rmc_link_t *link, const rmc_address_t *address);
/* Notes where a packet of the peer's has come from. Returns whether that is news. */
bool rmc_path_note_source(rmc_link_t *link, const rmc_packet_meta_t *meta);
/* Makes the path the one for direct packets, if rmc_path_find does. */
void rmc_path_take(rmc_link_t *link, unsigned path);
/* Takes a path on the network that most links use, if the peer has one. */
void rmc_path_take_usual(rmc_link_t *link);
/* Counts the link on its network as it comes up, with 1, and as it closes, with -1. */
void rmc_path_count(const rmc_link_t *link, int change);
/* Of a node's addresses, the one on the same network as `like`, or else the first. */
rmc_address_t rmc_adapter_pick_address(const rmc_adapter_t *adapter, const rmc_address_t *first,
                                       const rmc_alternates_t *alternates,
                                       const rmc_address_t *like);
/* A peer has reached this node at `host`. */
void rmc_adapter_on_reached(rmc_adapter_t *adapter, const uint8_t host[16]);

/* route.c */
rmc_target_t rmc_way_target(const rmc_link_t *link, const rmc_way_t *way,
                            rmc_traffic_class_t usual);
rmc_way_t rmc_route_way(const rmc_link_t *link);
void rmc_route_set(rmc_link_t *link, const rmc_way_t *way);
/* For a question that is being repeated: takes a way that has answered, or else calls `send` for
 * each of some others. */
void rmc_route_try_others(rmc_link_t *link, void (*send)(rmc_link_t *link, const rmc_way_t *way));
void rmc_route_send_trial(rmc_link_t *link, const rmc_way_t *way);
void rmc_route_on_trial(rmc_link_t *link, const rmc_packet_t *packet,
                        const rmc_link_header_t *header);
/* The peer's newest packet has come this way. */
void rmc_route_follow(rmc_link_t *link, const rmc_packet_meta_t *meta);
/* Whether heartbeats are to try a way that is better than the link's. */
bool rmc_route_seeks_better(const rmc_link_t *link);
void rmc_route_on_send(rmc_link_t *link);
void rmc_route_on_heartbeat(rmc_link_t *link);

/* multicast_size.c */
void rmc_link_on_size_probe(rmc_packet_t *packet);

/* handshake.c */
void rmc_link_retry_handshake(rmc_link_t *link);

/* liveness.c */
void rmc_link_on_echo(rmc_link_t *link, uint32_t stamp, uint64_t arrived_ns);
bool rmc_link_hears_multicast(const rmc_link_t *link);

/* fabric_path.c */
/* Picks the transport for a peer that is about to be linked. Returns false if there is none. */
bool rmc_link_choose_data_path(rmc_link_t *link, const rmc_locator_t *locator, bool control_only);
int rmc_link_on_fabric_frame(rmc_link_t *link, const rmc_frame_t *frame);

/* control.c */
void rmc_link_read_control(rmc_packet_t *packet);

#endif
