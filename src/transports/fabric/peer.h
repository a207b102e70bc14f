/* A peer that the engine has located: its credit, its queues, and whether it can be reached. */
#ifndef RMC_TRANSPORTS_FABRIC_PEER_H
#define RMC_TRANSPORTS_FABRIC_PEER_H

#include "transports/fabric/credit.h"
#include "transports/fabric/state.h"

typedef enum rmc_fabric_peer_state {
    RMC_FABRIC_PEER_IDLE,       /* located; it has no buffers */
    RMC_FABRIC_PEER_CONNECTING, /* it is asked for credit; sends are queued */
    RMC_FABRIC_PEER_CONNECTED,
    RMC_FABRIC_PEER_UNREACHABLE, /* as connecting, but the engine has been told */
    RMC_FABRIC_PEER_CLOSING,     /* the engine has let go, but operations may still name it */
} rmc_fabric_peer_state_t;

typedef enum rmc_connection_state {
    RMC_CONNECTION_CLOSED,
    RMC_CONNECTION_REQUESTED,
    RMC_CONNECTION_ACCEPTED,
    RMC_CONNECTION_OPEN,
} rmc_connection_state_t;

/* With FI_EP_RDM, a connection is an entry in the address vector, and buffers for the window. */
typedef struct rmc_connection {
    rmc_connection_state_t state;
    rmc_endpoint_t own;       /* with FI_EP_MSG */
    fi_addr_t address;        /* with FI_EP_RDM; FI_ADDR_NOTAVAIL until first use */
    uint64_t generation;      /* how often it has been closed */
    uint64_t last_request;    /* the peer's requests up to this number are out of date */
    unsigned failures;        /* since the peer last answered */
    uint64_t reconnect_ns;    /* no new attempt before this */
    uint64_t accesses_number; /* of the first message with RMC_HEADER_ACCESSES, or 0 */
} rmc_connection_t;

/* Those before RMC_QUEUE_UNACKED wait to be sent, and are served in this order. */
typedef enum rmc_queue_kind {
    RMC_QUEUE_CONTROL,
    RMC_QUEUE_RESEND,
    RMC_QUEUE_DATA,
    RMC_QUEUE_UNACKED,
    RMC_QUEUE_TRANSFERS, /* in the order of the calls, posted or not */
    RMC_QUEUE_COUNT
} rmc_queue_kind_t;

typedef struct rmc_queue {
    rmc_list_t ops;
    size_t count;
} rmc_queue_t;

/* How far an attempt to post got, from best to worst. */
typedef enum rmc_outcome {
    RMC_OUTCOME_DONE, /* or it waits for a completion or an event */
    RMC_OUTCOME_NO_CREDIT,
    RMC_OUTCOME_REFUSED, /* by the provider */
} rmc_outcome_t;

struct rmc_fabric_peer {
    rmc_fabric_t *fabric;
    rmc_fabric_peer_state_t state;
    unsigned holds;
    uint64_t id;
    uint64_t secret; /* the peer's */
    rmc_device_name_t name;
    rmc_connection_t connection;

    rmc_credit_t credit;
    bool must_ask;
    bool must_answer;
    rmc_queue_t queues[RMC_QUEUE_COUNT];
    unsigned posted[RMC_OP_TRANSFER + 1]; /* by kind, until the completion is handled */

    char cause[RMC_CAUSE_MAX]; /* why it is unreachable */
    bool must_report;          /* the engine has located it anew, and must hear `cause` again */
    unsigned silent_checks;    /* since it acknowledged a queued message or served a transfer */
    unsigned recovery_checks;  /* how many more checks probe it, since it was unreachable */
    uint64_t no_credit_ns;     /* since when; 0: it has credit */
    uint64_t refused_ns;       /* likewise, for the provider's refusals */
    uint64_t retry_ns;         /* when to ask, post or connect again */
    rmc_list_t in_due;
    rmc_list_t in_waiting; /* or in `closing` */
    rmc_list_t in_checked;
    rmc_list_t in_initiators;
};

static inline rmc_address_t rmc_fabric_peer_address(uint64_t id)
{
    rmc_address_t address = {0};
    memcpy(address.host, &id, sizeof id);
    return address;
}

static inline rmc_fabric_peer_t *rmc_fabric_peer_at(const rmc_fabric_t *fabric,
                                                    const rmc_address_t *address)
{
    uint64_t id;
    memcpy(&id, address->host, sizeof id);
    return rmc_map_get(&fabric->peers, id);
}

/* Schedules rmc_fabric_peer_post for the end of this round of progress. */
static inline void rmc_fabric_peer_schedule(rmc_fabric_peer_t *peer)
{
    if (peer->state != RMC_FABRIC_PEER_CLOSING)
        rmc_list_append(&peer->fabric->due, &peer->in_due);
}

static inline void rmc_queue_append(rmc_queue_t *queue, rmc_op_t *op)
{
    rmc_list_append(&queue->ops, &op->in_queue);
    queue->count++;
}

static inline void rmc_queue_remove(rmc_queue_t *queue, rmc_op_t *op)
{
    rmc_list_remove(&op->in_queue);
    queue->count--;
}

/* Holds the peer with `id`, making it if need be. */
int rmc_fabric_peer_locate(rmc_fabric_t *fabric, uint64_t id, uint64_t secret,
                           const rmc_device_name_t *name);
/* The last release closes the connection and fails what is pending. */
void rmc_fabric_peer_release(rmc_fabric_peer_t *peer);
/* Frees the closing peers that no operation names any more. */
void rmc_fabric_peers_reap(rmc_fabric_t *fabric);

/* Gives an idle peer a window, and schedules a request for credit. */
void rmc_fabric_peer_activate(rmc_fabric_peer_t *peer);

/* Closes the connection. If anything is pending, another is opened, and messages that the peer has
 * not acknowledged are sent again. */
void rmc_fabric_peer_reset(rmc_fabric_peer_t *peer);

/* Closes the connection, fails what is pending, and reports the peer as unreachable, once. */
void rmc_fabric_peer_mark_unreachable(rmc_fabric_peer_t *peer, const char *cause);

/* Takes in a header that has the right secret. Returns whether to deliver the packets behind it. */
bool rmc_fabric_peer_on_header(rmc_fabric_t *fabric, const rmc_header_t *header);

/* Posts what can be posted, and arranges to come back for the rest. */
void rmc_fabric_peer_post(rmc_fabric_peer_t *peer);

/* Whether the provider may be handed another send or transfer. The last half of what may be posted
 * is for peers that have nothing posted, so that a few stuck peers cannot take it all. */
static inline bool rmc_fabric_peer_may_post(const rmc_fabric_peer_t *peer)
{
    const rmc_fabric_t *fabric = peer->fabric;
    size_t most = fabric->device.max_transmits;
    size_t own = peer->posted[RMC_OP_SEND] + peer->posted[RMC_OP_TRANSFER];

    return own < fabric->device.info->tx_attr->size &&
           fabric->transmits < (own > 0 ? most / 2 : most);
}

/* Runs every RMC_CHECK_INTERVAL_NS while the peer is in `checked`. */
void rmc_fabric_peer_check(rmc_fabric_peer_t *peer);

#endif
