/* The transport between processes on one host: packets in order, mapped rings, cursors and
 * doorbells. A process's address is its index. */
#include "world.h"

#include <stdlib.h>

/* A stopped process's socket takes this many packets from one neighbour. */
#define QUEUE_PACKETS 24U

static sim_process_t *process_of(rmc_transport_t *transport)
{
    return RMC_OWNER(transport, sim_process_t, local);
}

static sim_process_t *process_at(rmc_transport_t *transport, const rmc_address_t *address)
{
    return process_of(transport)->sim->processes[address->port - 1];
}

static sim_packet_t *packet_from(sim_process_t *process, sim_packet_kind_t kind,
                                 const uint8_t *bytes, size_t size)
{
    sim_packet_t *packet = sim_packet_create(kind, process, bytes, size);
    packet->local = true;
    packet->meta.from = process->local.address;
    return packet;
}

static const rmc_list_t *housemates(const sim_process_t *process)
{
    return &process->sim->hosts[process->host].processes;
}

static sim_control_block_t *control_block_for(sim_process_t *holder, const sim_process_t *other)
{
    sim_control_block_t **control = &holder->control_blocks;
    while (*control != NULL && (*control)->other != other)
        control = &(*control)->next;
    if (*control == NULL) {
        *control = sim_allocate(holder->sim, sizeof **control);
        (*control)->other = other;
    }
    return *control;
}

static void tell_neighbours(sim_process_t *process, sim_packet_kind_t kind)
{
    RMC_LIST_EACH (sim_process_t, other, housemates(process), in_host) {
        if (other != process)
            sim_post(other, packet_from(process, kind, NULL, 0));
    }
}

static int start(rmc_transport_t *transport)
{
    sim_process_t *process = process_of(transport);
    int rc = 0;

    RMC_LIST_EACH (sim_process_t, other, housemates(process), in_host) {
        if (rc == 0)
            rc = rmc_seeds_add(transport->adapter, RMC_SEED_NODE, &other->local.address, RMC_NEVER);
    }
    tell_neighbours(process, SIM_NEIGHBOUR);
    return rc;
}

void sim_local_hang_up(sim_process_t *process)
{
    tell_neighbours(process, SIM_REFUSAL);
}

static void destroy(rmc_transport_t *transport)
{
    (void)transport;
}

static size_t send_batch(rmc_transport_t *transport, const rmc_packet_batch_t *batch)
{
    sim_process_t *process = process_of(transport);
    sim_process_t *to = process_at(transport, batch->to);
    sim_control_block_t *control = control_block_for(process, to);
    size_t taken = 0;

    while (to->alive && control->queued < QUEUE_PACKETS && taken < batch->size) {
        size_t size = rmc_min(batch->segment, batch->size - taken);
        sim_packet_t *packet = packet_from(process, SIM_BYTES, batch->bytes + taken, size);
        packet->queued = &control->queued;
        sim_post(to, packet);
        taken += size;
    }
    return taken;
}

static rmc_cursor_t *cursor(rmc_transport_t *transport, const rmc_address_t *address,
                            rmc_side_t side, uint32_t session)
{
    sim_process_t *process = process_of(transport);
    sim_process_t *peer = process_at(transport, address);
    sim_control_block_t *control = side == RMC_SIDE_SENDER ? control_block_for(process, peer)
                                                           : control_block_for(peer, process);

    if (session >= SIM_SESSIONS_MAX) {
        sim_fail(process->sim, "p%u does not use its sessions again", process->index);
        session = 0;
    }
    if (control->cursors == NULL)
        control->cursors = sim_allocate(process->sim, SIM_SESSIONS_MAX * sizeof(void *));
    if (control->cursors[session] == NULL) {
        char *buffer = sim_allocate(process->sim, sizeof(rmc_cursor_t) + RMC_APART);
        control->cursors[session] = (void *)(buffer + RMC_APART - (uintptr_t)buffer % RMC_APART);
    }
    return control->cursors[session];
}

static int map(rmc_transport_t *transport, const rmc_address_t *peer, rmc_ring_t *ring)
{
    (void)peer;
    return sim_ring_map(process_of(transport), ring);
}

static void unmap(rmc_transport_t *transport, const rmc_address_t *peer, const rmc_ring_t *ring)
{
    (void)peer;
    sim_ring_unmap(process_of(transport), ring);
}

/* As with shared memory, a doorbell wakes only a process that has said that it will sleep. */
static bool ring_doorbell(rmc_transport_t *transport, const rmc_address_t *address, rmc_side_t side,
                          uint32_t session)
{
    sim_process_t *peer = process_at(transport, address);
    if (!peer->alive)
        return false;

    sim_packet_t *doorbell = packet_from(process_of(transport), SIM_DOORBELL, NULL, 0);
    doorbell->side = side;
    doorbell->session = session;
    rmc_list_append(&peer->doorbells, &doorbell->in_queue);
    peer->wake_flag = 1;
    if (!peer->sleeping)
        return false;

    peer->sleeping = false;
    peer->woken = true;
    sim_wake(peer);
    return true;
}

void sim_local_init(sim_process_t *process)
{
    static const rmc_transport_ops_t ops = {.start = start, .destroy = destroy, .send = send_batch};
    static const rmc_map_ops_t map_ops = {
        .cursor = cursor, .map = map, .unmap = unmap, .notify = ring_doorbell};

    process->local = (rmc_transport_t){
        .ops = &ops,
        .map = &map_ops,
        .name = "shm",
        .address.port = (uint16_t)(process->index + 1),
        .mtu = 4096,
        .batch_packets = 2,
        .receive_packets = 8,
        .local = true,
        .meets_neighbours = true,
        .host_id = 1 + process->host,
    };
}
