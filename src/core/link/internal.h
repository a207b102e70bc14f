/* The link layer's structs, and the calls between its files. */
#ifndef RMC_CORE_LINK_INTERNAL_H
#define RMC_CORE_LINK_INTERNAL_H

#include "core/link/links.h"
#include "core/link/timing.h"

#include <assert.h>

/* Where a batch of data goes: to a node, or to a multicast group. */
typedef struct rmc_target {
    rmc_address_t address;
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

/* A peer that has to prove that it lives. */
typedef struct rmc_suspicion {
    uint64_t since_ns; /* 0: the peer is no suspect */
    uint64_t deadline_ns;
    rmc_departure_t how; /* the cause to give if the peer does not answer */
    uint64_t claimed_ns; /* when another node last claimed its rank */
} rmc_suspicion_t;

struct rmc_link {
    rmc_links_t *links;
    rmc_context_t *ctx;
    rmc_list_t in_links;
    rmc_link_status_t status;
    bool aborting;
    rmc_departure_t abort_cause;
    rmc_timer_t timer; /* for the handshake, retransmission, suspicion and aborting alike */
    unsigned tries;    /* hellos sent, or probes of a suspect */

    rmc_link_peer_t peer;
    uint64_t id;
    rmc_opener_t opener;
    rmc_counters_t counters;

    /* Paths. */
    rmc_adapter_t *adapter;
    rmc_address_t address;
    rmc_adapter_t *data_adapter;
    rmc_fabric_path_t fabric;
    uint32_t mtu;
    uint32_t offered_mtu;   /* the lesser of the two nodes' own */
    uint64_t black_hole_ns; /* when large packets were last found to vanish; 0: never */

    /* Handshake. */
    uint64_t own_token;
    uint64_t peer_token;
    uint32_t own_generation;
    uint64_t hello_sent_ns;
    bool answer_expected;

    /* Control packets. */
    rmc_frame_queue_t frames;
    rmc_list_t pending_acks;
    rmc_list_t in_sending;
    bool refused; /* the transport did not take the last packet */
    bool must_ask;
    bool must_echo;
    /* The peer's stamp less this node's when it came, so that the echo leaves out the wait here. */
    uint32_t echo_offset;

    /* Liveness. */
    uint64_t heard_ns;
    uint64_t answered_ns; /* when the peer last showed that it hears this node */
    uint64_t sent_ns;
    bool unreachable;
    rmc_suspicion_t suspicion;
    uint64_t multicast_heard_ns; /* when the peer's multicast last came; 0: never */
    bool multicast_reaches;      /* the peer hears this node's multicast */
};

struct rmc_links {
    rmc_context_t *ctx;
    const rmc_link_ops_t *ops;
    uint64_t dead_after_ns;
    uint32_t job_tag;
    rmc_sealer_t *sealer; /* NULL: the job has no key */
    rmc_adapter_t adapters[RMC_ADAPTER_ROLES];

    rmc_list_t sets[RMC_LINKS_CLOSED + 1];
    rmc_list_t sending; /* links with a control packet to send */
    rmc_map_t by_id;
    rmc_map_t by_rank;    /* those that are up */
    rmc_map_t by_address; /* the same, also by their addresses on the fabric */
    uint32_t up_count;

    bool in_tree; /* these two go in hellos */
    uint32_t host_index;

    void *layers[RMC_LAYERS];
    size_t state_offsets[RMC_LAYERS];
    size_t link_size;
};

static inline const rmc_address_t *rmc_link_data_address(const rmc_link_t *link)
{
    return link->data_adapter == link->adapter ? &link->address : &link->fabric.address;
}

/* A node that cannot hear the peer may be the one at fault. If the peer still heard it, the peer
 * would act on its reports that others have failed. So frames wait, but for a goodbye. */
static inline bool rmc_link_may_send_frames(const rmc_link_t *link)
{
    return rmc_frame_queue_has_output(&link->frames) &&
           (!link->unreachable || rmc_context_is_leaving(link->ctx));
}

/* Packets for a silent peer may pile up in the kernel, so they leave by a socket of their own. */
static inline rmc_traffic_class_t rmc_link_class(const rmc_link_t *link, rmc_traffic_class_t usual)
{
    bool on_fabric = usual == RMC_CLASS_DATA && link->data_adapter != link->adapter;
    return link->unreachable && !on_fabric ? RMC_CLASS_SEARCH : usual;
}

/* Has the peer answer at once. */
static inline void rmc_link_ask(rmc_link_t *link)
{
    link->must_ask = true;
    rmc_link_schedule_send(link);
}

/* adapter.c */
int rmc_adapter_init(rmc_adapter_t *adapter, rmc_links_t *links, rmc_adapter_role_t role,
                     rmc_transport_t *transport);
void rmc_adapter_fini(rmc_adapter_t *adapter);
/* The most that a packet may hold, before sealing, on a path that carries `mtu` bytes. */
uint32_t rmc_adapter_fit(const rmc_adapter_t *adapter, uint64_t mtu);
void rmc_adapter_send_fence(rmc_adapter_t *adapter, const rmc_address_t *to, uint64_t token,
                            unsigned flags);

/* link.c */
void rmc_link_update_mtu(rmc_link_t *link);
/* Lets go of the peer on the fabric. May be called twice. */
void rmc_link_release_fabric(rmc_link_t *link);

/* handshake.c */
void rmc_link_retry_handshake(rmc_link_t *link);

/* liveness.c */
void rmc_link_on_echo(rmc_link_t *link, uint32_t stamp, uint64_t arrived_ns);
void rmc_link_probe_suspect(rmc_link_t *link);
bool rmc_link_hears_multicast(const rmc_link_t *link);

/* fabric_path.c */
/* Picks the transport for a peer that is about to be linked. Returns false if there is none. */
bool rmc_link_choose_data_path(rmc_link_t *link, const rmc_locator_t *locator, bool control_only);
int rmc_link_on_fabric_frame(rmc_link_t *link, const rmc_frame_t *frame);

/* control.c */
void rmc_link_read_control(rmc_packet_t *packet);

#endif
