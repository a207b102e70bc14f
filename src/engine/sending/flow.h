/* A flow sends one stream in datagrams to its readers on one transport: once by multicast to those
 * that it reaches, and a copy to each of the rest. An observer has a flow to itself, so that it
 * holds nobody up. */
#ifndef RMC_ENGINE_SENDING_FLOW_H
#define RMC_ENGINE_SENDING_FLOW_H

#include "engine/sending/reader.h"

typedef struct rmc_flow {
    rmc_outbound_t *outbound;
    rmc_port_t *port;
    rmc_sender_t sender;
    bool exclusive;
    bool branched;      /* its readers are the heads of branches */
    uint64_t sample_ns; /* when it next multicasts to learn whether that arrives */
    bool pulled;        /* its readers fetch long ranges themselves */
    uint8_t group;      /* RMC_GROUP_JOB: it does not multicast */
    rmc_timer_t timer;
    rmc_list_t in_outbound;
    rmc_list_t in_ready;
} rmc_flow_t;

static inline rmc_reader_t *rmc_path_reader(const rmc_path_t *path)
{
    return RMC_OWNER((uintptr_t)path, rmc_reader_t, path);
}

int rmc_flow_join(rmc_reader_t *reader, uint64_t position);
void rmc_flow_leave(rmc_reader_t *reader);

/* Moves the reader to a flow on its peer's present `data_port`. A failure leaves it where it is. */
int rmc_flow_rejoin(rmc_reader_t *reader);

/* The multicast group that would carry the reader's stream on `port`; RMC_GROUP_JOB for none. */
uint8_t rmc_flow_group_for(const rmc_reader_t *reader, const rmc_port_t *port);

/* It may have something to send. */
static inline void rmc_flow_wake(rmc_flow_t *flow)
{
    rmc_list_append(&flow->port->ready, &flow->in_ready);
}

/* The program waits on this reader, so keep asking in case its word was lost. */
void rmc_flow_watch(rmc_reader_t *reader);

/* Lets go of the log's earlier rings from which the reader has pulled all that it needs. */
void rmc_flow_release_old_rings(rmc_reader_t *reader);

void rmc_flow_on_ack(rmc_reader_t *reader, const rmc_ack_t *ack, uint64_t arrived_ns);

void rmc_flow_send_probe(const rmc_flow_t *flow, const rmc_peer_t *peer, const rmc_batch_t *probe);

/* Now and then, has a batch multicast to a tree whose heads are not known to hear it. */
void rmc_flow_mark_sample(rmc_flow_t *flow, rmc_batch_t *batch);

/* Gives the port the targets of the batch that it holds. In route.c. */
void rmc_flow_address(rmc_flow_t *flow, const rmc_batch_t *batch);

/* Serves the port's ready flows in turn, a batch each, for a bounded time. */
void rmc_flows_transmit(rmc_port_t *port);

#endif
