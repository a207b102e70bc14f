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
    rmc_traffic_class_t traffic_class;
} rmc_target_t;

struct rmc_adapter {
    rmc_links_t *links;
    rmc_transport_t *transport; /* NULL: the node has none in this role */
    rmc_adapter_role_t role;
    bool sealed;
    uint32_t mtu;
    uint8_t *plain; /* for a packet that has been opened */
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

/* The way to the peer. An address whose port is 0 stands for the direct route. */
typedef struct rmc_route {
    rmc_address_t via;
    uint64_t changed_ns;
    bool has_candidate; /* a trial by way of `candidate` has been answered */
    rmc_address_t candidate;
    unsigned rechecks;                      /* direct trials at the start of a detour, */
    uint64_t rechecked_ns;                  /* and the time of the last */
    unsigned direct_trials, direct_answers; /* in a row */
} rmc_route_t;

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
    rmc_address_t address;
    rmc_route_t route;
    rmc_adapter_t *data_adapter;
    rmc_fabric_path_t fabric;
    uint32_t mtu;
    uint32_t offered_mtu;   /* the lesser of the two nodes' own */
    uint64_t black_hole_ns; /* when large packets were last found to vanish; 0: never */

    /* Handshake. */
    uint64_t own_token;
    uint64_t peer_token;
    uint8_t version; /* of the protocol */
    uint64_t created_ns;
    uint64_t hello_sent_ns;
    bool answer_expected;

    /* Control packets. */
    rmc_frame_queue_t frames;
    rmc_shortage_t shortage; /* of memory for the peer's next frame */
    rmc_list_t pending_acks;
    rmc_list_t in_sending;
    bool refused; /* the transport did not take the last packet */
    bool must_ask;
    bool must_echo;
    bool has_put_off; /* that answer */
    bool owes_status;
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
        .address = via->port != 0 ? *via : link->address,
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
/* The peer has answered something that was sent at `sent_ns`. */
void rmc_question_on_answer(rmc_link_t *link, uint64_t sent_ns);

/* route.c */
void rmc_route_set(rmc_link_t *link, const rmc_address_t *via);
/* For a question that is being repeated: takes a route that has answered, and returns whether
 * `*via` is another to try. */
bool rmc_route_find_other(rmc_link_t *link, rmc_address_t *via);
/* Sends a packet that tests the route by way of `via`, or answers such a test. */
void rmc_route_send_trial(rmc_link_t *link, const rmc_address_t *via, unsigned flags);
void rmc_route_on_trial(rmc_link_t *link, const rmc_packet_t *packet);
/* The peer's newest packet has come by way of `via`. */
void rmc_route_follow(rmc_link_t *link, const rmc_address_t *via);
void rmc_route_on_send(rmc_link_t *link);
void rmc_route_on_heartbeat(rmc_link_t *link);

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
