#include "engine/receiving/pull.h"

#include <stdlib.h>

/* More than a sender that keeps to its credit can cause. */
#define WAITING_MAX 4096U

typedef struct waiting {
    rmc_list_t in_inbound;
    rmc_inbound_t *inbound; /* NULL once abandoned */
    rmc_backing_t *backing; /* held while the read is under way */
    rmc_transfer_t transfer;
    size_t read_size; /* so far */
    rmc_arrival_t arrival;
    uint8_t bytes[]; /* a datagram's, or a sealed range's counter and tag */
} waiting_t;

static void take_finished(rmc_inbound_t *inbound)
{
    RMC_LIST_EACH (waiting_t, waiting, &inbound->pulls, in_inbound) {
        if (waiting->backing != NULL)
            return;
        rmc_intake_take(inbound, &waiting->arrival);
        rmc_list_remove(&waiting->in_inbound);
        inbound->pull_count--;
        free(waiting);
    }
}

/* Turns the announcement into a probe, so that the range is asked for at once. */
static void leave_gap(rmc_arrival_t *arrival)
{
    arrival->header.position += arrival->size;
    arrival->size = 0;
    arrival->flags |= RMC_DATA_ACK_NOW;
}

/* Only the ring's first mapping is registered, so a range that wraps takes two reads. */
static int read_next_part(waiting_t *waiting)
{
    const rmc_inbound_t *inbound = waiting->inbound;
    const rmc_data_path_t *path = &inbound->peer->data_path;
    rmc_transport_t *transport = path->fabric->transport;
    uint64_t position = waiting->arrival.header.position + waiting->read_size;

    waiting->transfer.bytes = rmc_ring_at(&inbound->ring, position);
    waiting->transfer.size = rmc_min(waiting->arrival.size - waiting->read_size,
                                     rmc_ring_until_wrap(&inbound->ring, position));
    return transport->pull->transfer(transport, &path->address, &waiting->transfer);
}

static bool open_range(const waiting_t *waiting)
{
    rmc_peer_t *peer = waiting->inbound->peer;
    rmc_engine_t *engine = peer->engine;

    if (!peer->data_path.fabric->sealed)
        return true;
    int rc =
        rmc_unseal_range(engine->sealer, &peer->opener, peer->id,
                         rmc_ring_at(&waiting->inbound->ring, waiting->arrival.header.position),
                         waiting->arrival.size, waiting->bytes);
    engine->stats.packets_unauthentic += rc == RMC_EAUTH;
    return rc == 0;
}

static void on_done(rmc_transfer_t *transfer, int status)
{
    waiting_t *waiting = RMC_OWNER(transfer, waiting_t, transfer);
    rmc_inbound_t *inbound = waiting->inbound;

    if (status == 0) {
        waiting->read_size += transfer->size;
        transfer->remote.address += transfer->size;
    }
    bool whole = waiting->read_size == waiting->arrival.size;
    if (inbound != NULL && status == 0 && !whole && read_next_part(waiting) == 0)
        return;

    rmc_backing_unref(waiting->backing);
    waiting->backing = NULL;
    if (inbound == NULL) {
        free(waiting);
        return;
    }
    if (whole && open_range(waiting))
        inbound->engine->stats.bytes_pulled += waiting->arrival.size;
    else
        leave_gap(&waiting->arrival);
    take_finished(inbound);
}

static bool start_read(waiting_t *waiting, const rmc_remote_t *remote)
{
    rmc_inbound_t *inbound = waiting->inbound;

    /* A read must never land on bytes that may be in use. */
    if (waiting->arrival.header.position <
            rmc_max(inbound->receiver.highest, inbound->pulled_end) ||
        rmc_backing_expose(inbound->backing, inbound->peer->data_port, 0) != 0)
        return false;
    waiting->transfer = (rmc_transfer_t){
        .exposure = inbound->backing->exposure, .remote = *remote, .done = on_done};
    if (read_next_part(waiting) != 0)
        return false;
    waiting->backing = rmc_backing_ref(inbound->backing);
    inbound->warm = true;
    return true;
}

bool rmc_pulls_add(rmc_inbound_t *inbound, const rmc_arrival_t *arrival)
{
    const rmc_port_t *port = inbound->peer->data_port;
    bool announced = arrival->flags & RMC_DATA_PULL;
    uint64_t start = arrival->header.position;
    rmc_codec_t codec = rmc_codec_reader(arrival->bytes, arrival->size);
    rmc_pull_t pull = {0};

    if (announced) {
        rmc_codec_pull(&codec, &pull);
        if (codec.failed || port->transport->pull == NULL || pull.size == 0 ||
            rmc_codec_left(&codec) != (port->sealed ? RMC_SEAL_OVERHEAD : 0) ||
            pull.size > rmc_min(inbound->ring.size,
                                rmc_excess(inbound->cursor->released + inbound->ring.size, start)))
            return false;
    }
    /* What is dropped here is repaired. */
    if (inbound->pull_count == WAITING_MAX || arrival->size == 0)
        return true;
    waiting_t *waiting = malloc(sizeof *waiting + rmc_codec_left(&codec));
    if (waiting == NULL)
        return true;

    *waiting = (waiting_t){.inbound = inbound, .arrival = *arrival};
    waiting->arrival.bytes = memcpy(waiting->bytes, codec.at, rmc_codec_left(&codec));
    if (announced) {
        waiting->arrival.bytes = NULL;
        waiting->arrival.size = pull.size;
    }
    uint64_t end = start + waiting->arrival.size;
    if (announced && !start_read(waiting, &pull.remote))
        leave_gap(&waiting->arrival);
    inbound->pulled_end = rmc_max(inbound->pulled_end, end);
    inbound->pull_count++;
    rmc_list_append(&inbound->pulls, &waiting->in_inbound);
    take_finished(inbound);
    return true;
}

void rmc_pulls_abandon(rmc_inbound_t *inbound)
{
    RMC_LIST_EACH (waiting_t, waiting, &inbound->pulls, in_inbound) {
        rmc_list_remove(&waiting->in_inbound);
        waiting->inbound = NULL;
        if (waiting->backing == NULL)
            free(waiting);
    }
}
