/* A node's inner state, for tests that must set up or check what no public call can. */
#ifndef RMC_TESTS_SIM_INSPECT_H
#define RMC_TESTS_SIM_INSPECT_H

#include "promises.h"

#include "core/link/internal.h"
#include "core/membership/internal.h"
#include "core/stream/internal.h"
#include "runtime/node.h"

static inline rmc_link_t *inspect_link(const rmc_node_t *node, uint32_t rank)
{
    RMC_LINKS_EACH (link, rmc_node_links(node), RMC_LINKS_OPEN) {
        if (rmc_link_is_up(link) && rmc_link_name(link)->rank == rank)
            return link;
    }
    return NULL;
}

/* The process's parent in the overlay, or NULL. */
static inline sim_process_t *inspect_parent(const sim_process_t *process)
{
    const rmc_peer_t *parent = rmc_node_membership(process->node)->overlay.parent;
    return parent != NULL ? sim_process_named(process->sim, rmc_link_name(parent->link)) : NULL;
}

/* How many links of the overlay lie between the process and the root. */
static inline unsigned inspect_depth(const sim_process_t *process)
{
    unsigned depth = 0;

    while ((process = inspect_parent(process)) != NULL)
        depth++;
    return depth;
}

/* NULL if the node has none. */
static inline rmc_relay_t *inspect_first_relay(const rmc_node_t *node)
{
    return RMC_LIST_FIRST(&rmc_node_streams(node)->relays, rmc_relay_t, in_streams);
}

/* How many receivers the process relays to, directly or not. */
static inline unsigned inspect_receivers_below(const sim_process_t *process)
{
    const rmc_relay_t *relay = inspect_first_relay(process->node);
    return relay != NULL && relay->out.fanout != NULL ? relay->out.fanout->receivers.count : 0;
}

/* The sender's half of its first session with the receiver, or NULL if it has none. */
static inline rmc_receiver_state_t *inspect_receiver_state(const sim_process_t *sender,
                                                           const sim_process_t *receiver)
{
    rmc_link_t *link = inspect_link(sender->node, receiver->rank);
    return link != NULL
               ? RMC_LIST_FIRST(&rmc_peer_streams(link)->receivers, rmc_receiver_state_t, in_peer)
               : NULL;
}

#endif
