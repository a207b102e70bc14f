/* What the engine asks of a transport, and how a transport reports back. A transport moves bytes;
 * order, repair and flow control are the engine's. Every call is made under the engine's lock.
 * A transport that finds peers also uses core/membership/seeds.h, and one that maps logs calls
 * rmc_streams_on_notify. */
#ifndef RMC_CORE_LINK_TRANSPORT_H
#define RMC_CORE_LINK_TRANSPORT_H

#include "core/log/ring.h"
#include "core/wire/packet.h"

/* Multicast groups. Every node is in the job's; channels are spread over the others. */
#define RMC_GROUP_JOB 0U
#define RMC_GROUP_COUNT 17U

/* Sessions of mapped logs are numbered below this. */
#define RMC_MAPPED_SESSIONS 32768U

typedef struct rmc_transport rmc_transport_t;
typedef struct rmc_adapter rmc_adapter_t; /* the engine's side of a transport */

typedef enum rmc_traffic_class {
    RMC_CLASS_DATA,
    RMC_CLASS_CONTROL, /* never waits behind data */
    RMC_CLASS_SEARCH,  /* to nodes that may not be there, whose packets must not clog the others */
    RMC_CLASS_SEED,    /* the same, to an address that may be on none of the node's networks */
} rmc_traffic_class_t;

/* Packets of `segment` bytes each, end to end; the last may be shorter. */
typedef struct rmc_packet_batch {
    const rmc_address_t *to; /* NULL: `group` */
    unsigned group;
    unsigned network; /* for a group */
    rmc_traffic_class_t traffic_class;
    const uint8_t *bytes;
    size_t size;
    size_t segment;
} rmc_packet_batch_t;

#define RMC_HOST_ADDRESSES_MAX 8U

/* What a transport knows of one entry of `hosts`. */
typedef struct rmc_host {
    bool pending;  /* its name is being looked up for the first time */
    bool is_own;   /* it names this host */
    uint8_t count; /* of its addresses that are not this host's */
    rmc_address_t addresses[RMC_HOST_ADDRESSES_MAX]; /* with the port that any node may answer at */
} rmc_host_t;

#define RMC_HOST_INDEX_NONE UINT32_MAX

typedef struct rmc_transport_ops {
    /* Optional. Names, with rmc_seeds_add, the places where peers may be. */
    int (*start)(rmc_transport_t *transport);
    void (*destroy)(rmc_transport_t *transport);

    /* Returns how many bytes it took, always whole packets. Packets that it takes may still be
     * lost. Data that it leaves is offered again after rmc_adapter_on_writable. */
    size_t (*send)(rmc_transport_t *transport, const rmc_packet_batch_t *batch);

    /* Optional. The engine holds on to `address` from one to the other; such spans may overlap. */
    void (*connect)(rmc_transport_t *transport, const rmc_address_t *address);
    void (*disconnect)(rmc_transport_t *transport, const rmc_address_t *address);

    /* With `multicast`. Returns whether the node is now in the group. */
    bool (*set_member)(rmc_transport_t *transport, unsigned group, bool member);

    /* With a `host_count`. If `is_sought`, a name that has not been looked up lately is looked up
     * in the background, and rmc_seeds_on_host follows if that brings news. */
    void (*find_host)(rmc_transport_t *transport, uint32_t index, bool is_sought, rmc_host_t *host);

    /* Optional. Which of this node's networks leads to `address`, or -1 if none does now. */
    int (*find_network)(rmc_transport_t *transport, const rmc_address_t *address);

    /* Optional. The largest packet that the route to `address` is known to carry. */
    uint32_t (*path_mtu)(rmc_transport_t *transport, const rmc_address_t *address);

    /* Optional. Writes the host's address for people to read. */
    void (*print)(const rmc_address_t *address, char *text, size_t size);

    /* For a transport with a `locator`. It finds no peers itself, but carries data and
     * acknowledgements for those that another transport has linked. This makes an address for the
     * node `id` and holds it, as `connect` does. RMC_ENOENT: it cannot reach such a locator. */
    int (*locate)(rmc_transport_t *transport, uint64_t id, const rmc_locator_t *locator,
                  rmc_address_t *address);

    /* Optional, for a transport whose descriptors do not tell the whole story. The first is called
     * at every deep poll, and returns whether it found anything. The second is called before the
     * node sleeps, and returns when the first must be called at the latest: 0, a time, or
     * RMC_NEVER. */
    bool (*progress)(rmc_transport_t *transport, uint64_t now_ns);
    uint64_t (*arm)(rmc_transport_t *transport, uint64_t now_ns);
} rmc_transport_ops_t;

typedef enum rmc_side { RMC_SIDE_SENDER, RMC_SIDE_RECEIVER } rmc_side_t;

/* For a transport whose peers can map each other's rings. */
typedef struct rmc_map_ops {
    /* The cursor that the two nodes share for a session in which this node is on `side`. */
    rmc_cursor_t *(*cursor)(rmc_transport_t *transport, const rmc_address_t *peer, rmc_side_t side,
                            uint32_t session);
    /* Maps, read-only, the peer's ring with the `size` and `handle` in `ring`. */
    int (*map)(rmc_transport_t *transport, const rmc_address_t *peer, rmc_ring_t *ring);
    void (*unmap)(rmc_transport_t *transport, const rmc_address_t *peer, const rmc_ring_t *ring);
    /* Makes the peer, which is on `side`, look at a session. Returns whether it had to be woken. */
    bool (*notify)(rmc_transport_t *transport, const rmc_address_t *peer, rmc_side_t side,
                   uint32_t session);
} rmc_map_ops_t;

/* Memory that is registered with a transport. */
typedef struct rmc_exposure rmc_exposure_t;

enum {
    RMC_PEERS_READ = 1,
    RMC_PEERS_WRITE = 2,
    /* The memory is the program's, so a revoke must also end the reads that have begun. */
    RMC_EXPOSE_REGION = 4,
};

/* One read or write of a peer's memory. It is the transport's until `done` has run, which happens
 * exactly once: from `progress` or a descriptor's handler, or at the latest in `destroy`. */
typedef struct rmc_transfer rmc_transfer_t;
struct rmc_transfer {
    bool write;
    bool ordered;   /* it starts only after the earlier ones to this peer are done */
    bool region;    /* the peer exposed the memory with RMC_EXPOSE_REGION */
    uint8_t *bytes; /* this node's end */
    size_t size;
    rmc_exposure_t *exposure; /* which covers `bytes`; NULL has the transport register them */
    rmc_remote_t remote;
    void (*done)(rmc_transfer_t *transfer, int status);
};

/* For a transport that can reach into a peer's memory. */
typedef struct rmc_pull_ops {
    /* `rights` may be 0, for memory that only this node's own transfers use. `*remote` stands for
     * the first byte; add an offset to its address for any other. RMC_ENOMEM: the memory cannot be
     * pinned. It also fails if it could not hold peers to `rights`, or end their access. */
    int (*expose)(rmc_transport_t *transport, void *bytes, size_t size, unsigned rights,
                  rmc_exposure_t **exposure, rmc_remote_t *remote);
    void (*revoke)(rmc_transport_t *transport, rmc_exposure_t *exposure);
    /* If this fails, `done` does not run. A write is done when the bytes are in the peer's memory.
     */
    int (*transfer)(rmc_transport_t *transport, const rmc_address_t *peer,
                    rmc_transfer_t *transfer);
} rmc_pull_ops_t;

struct rmc_transport {
    const rmc_transport_ops_t *ops;
    const rmc_pull_ops_t *pull; /* or NULL */
    const rmc_map_ops_t *map;   /* or NULL */
    const char *name;
    const char *device;  /* the interface or provider that it uses, or NULL */
    const char *warning; /* a fault that it has worked round at its start, for an event; or NULL */
    rmc_adapter_t *adapter; /* set by the engine */

    rmc_address_t address; /* this node's */
    rmc_alternates_t alternates;
    uint8_t network_count;
    uint32_t mtu;           /* bytes in a packet */
    uint32_t batch_packets; /* in a batch */
    /* If those two may change, the most bytes that a packet and a batch will ever have. Else 0. */
    uint32_t mtu_limit, batch_limit;
    uint32_t receive_packets; /* how many can wait to be read without loss */
    rmc_locator_t locator;    /* empty unless it has `locate` */
    uint32_t pull_least; /* with `pull`: ranges of a log from this long are pulled (0: none), */
    uint32_t pull_most;  /* in pieces of at most this */
    bool reliable;       /* it paces itself, and loses packets only when something breaks */
    bool control_only;   /* it links peers, but their data must take another transport */
    bool multicast;
    bool local; /* it reaches this host alone, and reports every death, so silence means nothing */
    bool meets_neighbours; /* a local transport that looks for the job's other nodes */
    uint64_t host_id;      /* not 0, and the same for just those nodes that it would meet */

    /* For a transport that links hosts: how many are listed, and which of them this host seems to
     * be before any name is looked up, or RMC_HOST_INDEX_NONE. */
    uint32_t host_count;
    uint32_t own_host_index;
};

typedef struct rmc_packet_meta {
    rmc_address_t from; /* the ports count only on a local transport */
    uint64_t arrived_ns;
    bool to_group; /* it came in where multicast does */
    rmc_address_t
        via; /* set by the engine: the node that passed it on; its port is 0 if none did */
} rmc_packet_meta_t;

void rmc_adapter_on_packet(rmc_adapter_t *adapter, const rmc_packet_meta_t *meta,
                           const uint8_t *bytes, size_t size);
/* The same for packets of `segment` bytes each, end to end; the last may be shorter. */
void rmc_adapter_on_batch(rmc_adapter_t *adapter, const rmc_packet_meta_t *meta,
                          const uint8_t *bytes, size_t size, size_t segment);
void rmc_adapter_on_writable(rmc_adapter_t *adapter);

/* A transport whose calls take a while keeps the engine's time fresh, for its timestamps. */
void rmc_adapter_set_time(rmc_adapter_t *adapter, uint64_t now_ns);

/* The transport's addresses or sizes have changed, or one of its networks has gone down or up. */
void rmc_adapter_on_networks(rmc_adapter_t *adapter);

/* A packet to this host was too large: `path_mtu` has news. */
void rmc_adapter_on_too_big(rmc_adapter_t *adapter);

/* A send failed for a reason that waiting for room will not cure. `cause` is static. */
void rmc_adapter_on_failure(rmc_adapter_t *adapter, const char *cause);

/* For a transport with a `locator`. The first says that a peer has stopped answering there, or
 * cannot be served; `cause` is copied, and names the cure too. Every transfer to that peer must end
 * soon afterwards. The second says that a message of the largest size has been acknowledged
 * again. The transport then checks the peer for RMC_FABRIC_HOLD_DOWN_MAX_NS, even if it is idle. */
void rmc_adapter_on_unreachable(rmc_adapter_t *adapter, const rmc_address_t *address,
                                const char *cause);
void rmc_adapter_on_reachable(rmc_adapter_t *adapter, const rmc_address_t *address);

/* The transport turned a node away before any packet of its was read: RMC_EVERSION, or RMC_EAUTH.
 * `fault` goes on from "it is on this host and ...". */
void rmc_adapter_on_stranger(rmc_adapter_t *adapter, int status, const char *fault);

/* Writes the host's address for people to read, or nothing for a local transport. Returns `text`.
 */
static inline const char *rmc_transport_print(const rmc_transport_t *transport,
                                              const rmc_address_t *address,
                                              char text[RMC_ADDRESS_TEXT_MAX])
{
    *text = '\0';
    if (!transport->local && transport->ops->print != NULL)
        transport->ops->print(address, text, RMC_ADDRESS_TEXT_MAX);
    return text;
}

#endif
