/* A transport that only carries data, as libfabric does: messages in order, and reads of memory
 * that a peer has exposed. A read takes its bytes as late as it can, when it completes. */
#include "world.h"

#include <stdlib.h>
#include <string.h>

#define LATENCY_NS (5 * RMC_US)
#define READ_MAX_NS (200 * RMC_US)
/* How long a peer's silence lasts before it is reported, and how often the peer is then tried. */
#define RETRY_NS (50 * RMC_MS)

struct rmc_exposure {
    sim_process_t *owner; /* NULL once revoked */
    uint8_t *bytes;
    size_t size;
    unsigned rights;
};

typedef struct read {
    rmc_list_t in_process;
    rmc_transfer_t *transfer;
    sim_process_t *target;
    uint64_t due_ns;
} read_t;

static sim_process_t *process_of(rmc_transport_t *transport)
{
    return RMC_OWNER(transport, sim_process_t, fabric.transport);
}

static rmc_address_t address_of(const sim_process_t *process)
{
    return (rmc_address_t){.port = (uint16_t)process->index};
}

static bool passes(const sim_process_t *from, const sim_process_t *to)
{
    uint64_t now_ns = from->sim->now_ns;
    return now_ns >= from->fabric.mute_until_ns && now_ns >= to->fabric.deaf_until_ns &&
           now_ns >= sim_route(from->sim, from->host, to->host).cut_until_ns;
}

static bool answers(const sim_process_t *process, const sim_process_t *peer)
{
    return peer->alive && process->sim->now_ns >= peer->stopped_until_ns && passes(process, peer) &&
           passes(peer, process);
}

static void call_later(sim_process_t *process, sim_process_t *about, uint64_t delay_ns,
                       void (*call)(sim_process_t *process, const sim_packet_t *packet))
{
    sim_packet_t *packet = sim_packet_create(SIM_CALL, about, NULL, 0);
    packet->call = call;
    sim_post_later(process, packet, delay_ns);
}

static void check_peer(sim_process_t *process, const sim_packet_t *packet)
{
    sim_process_t *peer = packet->from;
    sim_fabric_peer_t *state = &process->fabric.peers[peer->index];
    rmc_address_t address = address_of(peer);

    if (state->holds == 0 || answers(process, peer)) {
        if (state->reported && state->holds > 0)
            rmc_adapter_on_reachable(process->fabric.transport.adapter, &address);
        state->checking = state->reported = false;
        return;
    }
    if (!state->reported)
        rmc_adapter_on_unreachable(process->fabric.transport.adapter, &address, "its cable is cut");
    state->reported = true;
    state->failed |= !passes(process, peer) || !passes(peer, process);
    call_later(process, peer, RETRY_NS, check_peer);
}

static void watch_peer(sim_process_t *process, sim_process_t *peer)
{
    sim_fabric_peer_t *state = &process->fabric.peers[peer->index];

    if (state->checking || answers(process, peer))
        return;
    state->checking = true;
    call_later(process, peer, RETRY_NS, check_peer);
}

static void receive(sim_process_t *process, const sim_packet_t *packet)
{
    rmc_packet_meta_t meta = {.from = address_of(packet->from),
                              .arrived_ns = packet->meta.arrived_ns};

    process->fabric.bytes_in += packet->size;
    rmc_adapter_on_batch(process->fabric.transport.adapter, &meta, packet->bytes, packet->size,
                         packet->segment);
}

static size_t send_batch(rmc_transport_t *transport, const rmc_packet_batch_t *batch)
{
    sim_process_t *process = process_of(transport);
    sim_process_t *peer = process->sim->processes[batch->to->port];

    watch_peer(process, peer);
    if (passes(process, peer)) {
        sim_packet_t *packet = sim_packet_create(SIM_CALL, process, batch->bytes, batch->size);
        packet->call = receive;
        packet->segment = batch->segment;
        process->fabric.free_ns = rmc_max(process->fabric.free_ns, process->sim->now_ns) + 1;
        sim_post_later(peer, packet, process->fabric.free_ns - process->sim->now_ns + LATENCY_NS);
    }
    return batch->size;
}

static int locate(rmc_transport_t *transport, uint64_t id, const rmc_locator_t *locator,
                  rmc_address_t *address)
{
    sim_fabric_peer_t *state = &process_of(transport)->fabric.peers[locator->bytes[0]];

    (void)id;
    if (locator->bytes[1] != transport->locator.bytes[1]) {
        state->failed = true;
        return RMC_ENOENT;
    }
    *address = (rmc_address_t){.port = locator->bytes[0]};
    state->holds++;
    state->reported = false;
    return 0;
}

static void disconnect(rmc_transport_t *transport, const rmc_address_t *address)
{
    process_of(transport)->fabric.peers[address->port].holds--;
}

static int expose(rmc_transport_t *transport, void *bytes, size_t size, unsigned rights,
                  rmc_exposure_t **exposure, rmc_remote_t *remote)
{
    sim_process_t *process = process_of(transport);

    process->fabric.failed_to_pin |= process->fabric.cannot_pin;
    if (process->fabric.cannot_pin)
        return RMC_ENOMEM;
    *exposure = sim_allocate(process->sim, sizeof **exposure);
    **exposure = (rmc_exposure_t){process, bytes, size, rights};
    *remote = (rmc_remote_t){.key = (uintptr_t)*exposure};
    process->fabric.pinned_bytes += size;
    return 0;
}

static void withdraw(rmc_transport_t *transport, rmc_exposure_t *exposure)
{
    process_of(transport)->fabric.pinned_bytes -= exposure->size;
    exposure->owner = NULL;
}

static int copy(sim_process_t *process, const read_t *read)
{
    const rmc_transfer_t *transfer = read->transfer;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the key is the exposure's address
    const rmc_exposure_t *from = (const rmc_exposure_t *)(uintptr_t)transfer->remote.key;
    const rmc_exposure_t *to = transfer->exposure;

    if (from->owner != read->target || !read->target->alive || !passes(process, read->target) ||
        !passes(read->target, process))
        return RMC_ESYSTEM;
    if (!(from->rights & RMC_PEERS_READ) ||
        transfer->remote.address + transfer->size > from->size || to->owner != process ||
        transfer->bytes + transfer->size > to->bytes + to->size) {
        sim_fail(process->sim, "p%u reads outside registered memory", process->index);
        return RMC_ESYSTEM;
    }
    memcpy(transfer->bytes, from->bytes + transfer->remote.address, transfer->size);
    if (process->fabric.reads_to_damage > 0) {
        process->fabric.reads_to_damage--;
        transfer->bytes[transfer->size / 2] ^= 1;
    }
    return 0;
}

static void finish(read_t *read, int status)
{
    rmc_list_remove(&read->in_process);
    read->transfer->done(read->transfer, status);
}

static void finish_due_reads(sim_process_t *process, const sim_packet_t *packet)
{
    (void)packet;
    RMC_LIST_EACH (read_t, read, &process->fabric.reads, in_process) {
        if (read->due_ns <= process->sim->now_ns)
            finish(read, copy(process, read));
    }
}

static int start_read(rmc_transport_t *transport, const rmc_address_t *peer,
                      rmc_transfer_t *transfer)
{
    sim_process_t *process = process_of(transport);
    sim_t *sim = process->sim;
    read_t *read = sim_allocate(sim, sizeof *read);
    uint64_t delay_ns = 2 * LATENCY_NS + sim_random(sim, READ_MAX_NS);

    *read = (read_t){.transfer = transfer, .target = sim->processes[peer->port]};
    watch_peer(process, read->target);
    if (!answers(process, read->target))
        delay_ns += 2 * RETRY_NS;
    read->due_ns = sim->now_ns + delay_ns;
    rmc_list_append(&process->fabric.reads, &read->in_process);
    call_later(process, read->target, delay_ns, finish_due_reads);
    return 0;
}

static void destroy(rmc_transport_t *transport)
{
    sim_process_t *process = process_of(transport);

    RMC_LIST_EACH (read_t, read, &process->fabric.reads, in_process)
        finish(read, RMC_ECLOSED);
    if (process->fabric.pinned_bytes != 0)
        sim_fail(process->sim, "p%u leaves memory registered", process->index);
}

bool sim_fabric_has_failed(const sim_process_t *a, const sim_process_t *b)
{
    return a->fabric.peers[b->index].failed || b->fabric.peers[a->index].failed;
}

void sim_fabric_init(sim_process_t *process)
{
    static const rmc_transport_ops_t ops = {
        .destroy = destroy, .send = send_batch, .disconnect = disconnect, .locate = locate};
    static const rmc_pull_ops_t pull = {
        .expose = expose, .revoke = withdraw, .transfer = start_read};
    sim_t *sim = process->sim;

    process->fabric = (sim_fabric_t){
        .transport = {.ops = &ops,
                      .pull = &pull,
                      .name = "fabric",
                      .address = address_of(process),
                      .mtu = 2048,
                      .batch_packets = 8,
                      .receive_packets = 128,
                      .locator = {2, {(uint8_t)process->index, sim->provider}},
                      .pull_least = 2048,
                      .pull_most = 8192,
                      .reliable = true},
        .peers = sim_allocate(sim, SIM_PROCESSES_MAX * sizeof *process->fabric.peers),
    };
    rmc_list_init(&process->fabric.reads);
    process->network.control_only = sim->opts.fabric == SIM_FABRIC_ALONE;
}
