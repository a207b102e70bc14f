/* The transport between hosts: datagrams, with the faults in `sim->faults`. As with UDP, a host's
 * processes share one port, at which a unicast reaches one of them, and each has two more. */
#include "health.h"

#include <stdlib.h>
#include <string.h>

#define SHARED_PORT 7470
#define HOST_PATIENCE_NS (500 * RMC_MS)
#define BLOCKAGE_NS (300 * RMC_US)
#define CRAWL_LOSS 950
/* A packet that a script holds for this long is as good as lost. */
#define SCRIPT_DELAY_MAX_NS (400 * RMC_MS)

static sim_process_t *process_of(rmc_transport_t *transport)
{
    return RMC_OWNER(transport, sim_process_t, network);
}

rmc_address_t sim_address(unsigned host, uint16_t port)
{
    return (rmc_address_t){.host = {10, (uint8_t)host, (uint8_t)(host >> 8)}, .port = port};
}

unsigned sim_host_at(const rmc_address_t *address)
{
    return (unsigned)address->host[2] << 8 | address->host[1];
}

enum { BYTE_NETWORK = 3, BYTE_NUMBERING = 4, PRIVATE = 172 };

/* As other hosts know it. */
static rmc_address_t public_address(const sim_t *sim, unsigned host, unsigned network,
                                    uint16_t port)
{
    rmc_address_t address = sim_address(host, port);

    address.host[BYTE_NETWORK] = (uint8_t)network;
    address.host[BYTE_NUMBERING] = sim->hosts[host].renumbered;
    return address;
}

static void take_addresses(sim_process_t *process)
{
    const sim_t *sim = process->sim;
    rmc_transport_t *transport = &process->network;

    for (unsigned network = 0; network < transport->network_count; network++) {
        rmc_address_t address = sim->hosts[process->host].behind_nat
                                    ? (rmc_address_t){.host = {PRIVATE, [BYTE_NETWORK] = network}}
                                    : public_address(sim, process->host, network, 0);
        memcpy(network == 0 ? transport->address.host : transport->alternates.hosts[network - 1],
               address.host, sizeof address.host);
    }
    transport->alternates.count = transport->network_count - 1;
}

static void on_renumbered(sim_process_t *process, const sim_packet_t *packet)
{
    (void)packet;
    sim_trace(process, "has new addresses");
    take_addresses(process);
    rmc_adapter_on_networks(process->network.adapter);
}

static sim_packet_t *create_call(sim_process_t *process,
                                 void (*call)(sim_process_t *, const sim_packet_t *))
{
    sim_packet_t *packet = sim_packet_create(SIM_CALL, process, NULL, 0);

    packet->call = call;
    return packet;
}

void sim_renumber(sim_t *sim, unsigned host)
{
    sim->hosts[host].renumbered++;
    RMC_LIST_EACH (sim_process_t, process, &sim->hosts[host].processes, in_host)
        sim_post(process, create_call(process, on_renumbered));
}

void sim_unplug(sim_t *sim, unsigned host, unsigned network, uint64_t duration_ns)
{
    sim->hosts[host].unplugged_until_ns[network] = sim->now_ns + duration_ns;
    RMC_LIST_EACH (sim_process_t, process, &sim->hosts[host].processes, in_host)
        sim_trace(process, "is off network %u for %.0f ms", network, (double)duration_ns / RMC_MS);
}

sim_route_t sim_route(const sim_t *sim, unsigned from, unsigned to)
{
    return sim->hosts[from].routes != NULL ? sim->hosts[from].routes[to] : (sim_route_t){0};
}

static bool is_cut(const sim_t *sim, unsigned from, unsigned to)
{
    return sim->now_ns < sim_route(sim, from, to).cut_until_ns;
}

static sim_route_t *change_route(sim_t *sim, unsigned from, unsigned to)
{
    sim_health_will_change(sim);
    if (sim->hosts[from].routes == NULL)
        sim->hosts[from].routes = sim_allocate(sim, sim->opts.hosts * sizeof(sim_route_t));
    return &sim->hosts[from].routes[to];
}

void sim_cut(sim_t *sim, unsigned from, unsigned to, uint64_t duration_ns)
{
    sim_route_t *route = change_route(sim, from, to);
    route->cut_until_ns = rmc_max(route->cut_until_ns, sim->now_ns + duration_ns);
}

void sim_reject(sim_t *sim, unsigned host, bool both_ways, uint64_t duration_ns)
{
    sim_health_will_change(sim);
    sim->hosts[host].rejecting_until_ns = sim->now_ns + duration_ns;
    sim->hosts[host].rejects_both_ways = both_ways;
}

void sim_crawl(sim_t *sim, unsigned host, uint64_t crawl_ns, uint64_t duration_ns)
{
    sim_health_will_change(sim);
    sim->hosts[host].crawling_until_ns = sim->now_ns + duration_ns;
    sim->hosts[host].crawl_ns = crawl_ns;
}

static void launch(sim_t *sim, sim_packet_t *packet, void (*arrive)(rmc_timer_t *), uint64_t at_ns)
{
    packet->arrival.fire = arrive;
    rmc_timer_arm(&sim->timers, &packet->arrival, at_ns);
    rmc_list_append(&sim->flying, &packet->in_queue);
}

static sim_packet_t *land(rmc_timer_t *timer)
{
    sim_packet_t *packet = RMC_OWNER(timer, sim_packet_t, arrival);
    rmc_list_remove(&packet->in_queue);
    return packet;
}

static void on_delayed(rmc_timer_t *timer)
{
    sim_packet_t *packet = land(timer);
    sim_post(packet->to, packet);
}

void sim_post_later(sim_process_t *process, sim_packet_t *packet, uint64_t delay_ns)
{
    packet->to = process;
    launch(process->sim, packet, on_delayed, process->sim->now_ns + delay_ns);
}

static uint64_t draw_delay_ns(sim_t *sim)
{
    bool late = sim_chance(sim, sim->faults.lateness);
    return sim->faults.delay_ns + (late ? sim_random(sim, sim->faults.late_ns + 1) : 0);
}

static void on_notification(rmc_timer_t *timer)
{
    sim_packet_t *packet = land(timer);
    const rmc_address_t *about = &packet->meta.from;

    if (packet->kind == SIM_REFUSAL) {
        sim_t *sim = packet->from->sim;
        RMC_LIST_EACH (sim_process_t, process, &sim->hosts[sim_host_at(about)].processes, in_host) {
            const rmc_address_t *own = &process->network.address;
            if (own->port == about->port || own->data_port == about->port)
                process->health.last.refused_ns = packet->from->health.last.misled_ns = sim->now_ns;
        }
    }
    sim_post(packet->from, packet);
}

/* What the kernel tells a sender. */
static sim_packet_t *notify(sim_process_t *process, sim_packet_kind_t kind, uint64_t delay_ns)
{
    sim_packet_t *packet = sim_packet_create(kind, process, NULL, 0);
    launch(process->sim, packet, on_notification, process->sim->now_ns + delay_ns);
    return packet;
}

static bool is_listening(const sim_process_t *process, const sim_packet_t *packet)
{
    if (packet->port == 0)
        return process != packet->from && (process->groups >> packet->group & 1);
    return packet->port == SHARED_PORT || packet->port == process->network.address.port ||
           packet->port == process->network.address.data_port;
}

static void hand_over(sim_process_t *process, const sim_packet_t *packet)
{
    bool is_data = packet->port == process->network.address.data_port ||
                   (packet->port == 0 && packet->group != RMC_GROUP_JOB);
    if (is_data && process->queued_data >= process->network.receive_packets) {
        process->sim->overflows++;
        return;
    }

    sim_packet_t *copy = sim_packet_create(SIM_BYTES, packet->from, packet->bytes, packet->size);
    copy->meta.from = packet->source;
    copy->meta.to_group = packet->port == 0 || packet->port == SHARED_PORT;
    copy->queued = is_data ? &process->queued_data : NULL;
    sim_post(process, copy);
}

static void on_arrival(rmc_timer_t *timer)
{
    sim_packet_t *packet = land(timer);
    sim_t *sim = packet->from->sim;
    bool rejected = packet->host != packet->from->host &&
                    sim->now_ns < sim->hosts[packet->host].rejecting_until_ns;
    bool wanted = true;

    const rmc_list_t *processes = &sim->hosts[packet->host].processes;
    for (rmc_list_t *at = processes->prev; at != processes && wanted && !rejected; at = at->prev) {
        sim_process_t *process = RMC_OWNER(at, sim_process_t, in_host);
        if (is_listening(process, packet)) {
            hand_over(process, packet);
            wanted = packet->port == 0;
        }
    }
    if (wanted && packet->port != 0 && (rejected || !sim->faults.no_refusals) &&
        !is_cut(sim, packet->host, packet->from->host) && !sim_chance(sim, sim->faults.loss))
        notify(packet->from, SIM_REFUSAL, draw_delay_ns(sim))->meta.from = packet->destination;
    free(packet);
}

/* What the host's link adds to a packet's time, or RMC_NEVER if it loses the packet. */
static uint64_t draw_crawl_ns(sim_t *sim, const sim_host_t *host)
{
    if (sim->now_ns >= host->crawling_until_ns)
        return 0;
    if (host->crawl_ns == 0)
        return sim_chance(sim, CRAWL_LOSS) ? RMC_NEVER : 0;
    return host->crawl_ns / 2 + sim_random(sim, host->crawl_ns / 2 + 1);
}

/* A route on which the script loses a packet counts as cut until it lets one pass, or for a few
 * heartbeats. */
static uint64_t run_script(sim_t *sim, const sim_packet_t *packet)
{
    unsigned from = packet->from->host;
    uint64_t extra_ns = sim->script != NULL ? sim->script(packet, sim->script_arg) : 0;

    if (extra_ns != 0)
        sim->last_rough_ns = sim->now_ns;
    if (extra_ns >= SCRIPT_DELAY_MAX_NS)
        change_route(sim, from, packet->host)->scripted_until_ns =
            sim->now_ns + sim->opts.dead_after_ms * RMC_MS / 5;
    else if (sim_route(sim, from, packet->host).scripted_until_ns > sim->now_ns)
        change_route(sim, from, packet->host)->scripted_until_ns = 0;
    return extra_ns;
}

static unsigned network_of(const rmc_packet_batch_t *batch)
{
    return batch->to != NULL ? batch->to->host[BYTE_NETWORK] : batch->network;
}

/* Whether both hosts are on the packet's network, and the packet is for an address that is there.
 */
static bool is_deliverable(const sim_process_t *process, const rmc_packet_batch_t *batch,
                           unsigned host)
{
    const sim_t *sim = process->sim;
    const sim_host_t *own = &sim->hosts[process->host], *far = &sim->hosts[host];
    unsigned network = network_of(batch);

    if (own != far &&
        sim->now_ns < rmc_max(own->unplugged_until_ns[network], far->unplugged_until_ns[network]))
        return false;
    if (batch->to == NULL)
        return !own->behind_nat && !far->behind_nat &&
               (sim->faults.multicast_mtu == 0 || batch->size <= sim->faults.multicast_mtu);
    return batch->to->host[0] == PRIVATE ? own->behind_nat
                                         : batch->to->host[BYTE_NUMBERING] == far->renumbered;
}

/* Sends one copy of a packet that leaves its host at `left_ns`. */
static void fly(sim_process_t *process, const rmc_packet_batch_t *batch, unsigned host,
                uint64_t left_ns)
{
    sim_t *sim = process->sim;
    if (!is_deliverable(process, batch, host) || is_cut(sim, process->host, host) ||
        sim_chance(sim, sim->faults.loss))
        return;

    uint64_t crawl_ns = 0;
    if (host != process->host) {
        const sim_host_t *own = &sim->hosts[process->host];
        if (own->rejects_both_ways && sim->now_ns < own->rejecting_until_ns)
            return;
        crawl_ns = draw_crawl_ns(sim, own);
        uint64_t far_ns = draw_crawl_ns(sim, &sim->hosts[host]);
        crawl_ns = rmc_max(crawl_ns, far_ns);
    }
    if (crawl_ns == RMC_NEVER)
        return;

    sim_packet_t *packet = sim_packet_create(SIM_BYTES, process, batch->bytes, batch->size);
    packet->host = host;
    packet->group = batch->group;
    packet->source = public_address(sim, process->host, network_of(batch), 0);
    if (batch->to != NULL) {
        packet->destination = *batch->to;
        packet->destination.port = packet->port =
            batch->traffic_class == RMC_CLASS_DATA ? batch->to->data_port : batch->to->port;
    }

    uint64_t extra_ns = run_script(sim, packet);
    if (extra_ns == RMC_NEVER)
        free(packet);
    else
        launch(sim, packet, on_arrival, left_ns + draw_delay_ns(sim) + crawl_ns + extra_ns);
}

static bool fits_path(sim_process_t *process, size_t size)
{
    const sim_faults_t *faults = &process->sim->faults;
    if (faults->path_mtu == 0 || size <= faults->path_mtu)
        return true;
    if (!faults->black_hole) {
        process->known_mtu = faults->path_mtu;
        notify(process, SIM_TOO_BIG, faults->delay_ns);
    }
    return false;
}

static bool is_rough(const sim_faults_t *faults)
{
    return faults->loss > 0 || faults->delay_ns > RMC_MS || faults->byte_ns > 8 ||
           (faults->lateness > 0 && faults->late_ns > 2 * RMC_MS) ||
           (faults->path_mtu != 0 && faults->black_hole);
}

static void send_packet(sim_process_t *process, const rmc_packet_batch_t *batch)
{
    sim_t *sim = process->sim;
    const sim_faults_t *faults = &sim->faults;
    sim_host_t *own = &sim->hosts[process->host];
    uint64_t now_ns = sim_spend(process, sim->opts.packet_ns);

    if (is_rough(faults))
        sim->last_rough_ns = rmc_max(sim->last_rough_ns, sim->now_ns);
    process->usage.packets_out++;
    process->usage.bytes_out += batch->size;
    sim->bytes_on[network_of(batch)] += batch->size;
    if (!fits_path(process, batch->size) ||
        (faults->queue_ns != 0 && own->free_ns > now_ns + faults->queue_ns))
        return;
    own->free_ns = rmc_max(own->free_ns, now_ns) + batch->size * faults->byte_ns + 1;
    if (batch->to == NULL && faults->no_multicast)
        return;

    unsigned first = batch->to == NULL               ? 0
                     : batch->to->host[0] == PRIVATE ? process->host
                                                     : sim_host_at(batch->to);
    unsigned end = batch->to != NULL ? rmc_min(first + 1, sim->opts.hosts) : sim->opts.hosts;
    for (unsigned host = first; host < end; host++) {
        do
            fly(process, batch, host, own->free_ns);
        while (sim_chance(sim, faults->duplication));
    }
}

static size_t send_batch(rmc_transport_t *transport, const rmc_packet_batch_t *batch)
{
    sim_process_t *process = process_of(transport);
    rmc_packet_batch_t one = *batch;
    size_t taken = 0;

    for (; taken < batch->size; taken += one.size) {
        if (batch->traffic_class == RMC_CLASS_DATA &&
            sim_chance(process->sim, process->sim->faults.blockage)) {
            notify(process, SIM_WRITABLE, BLOCKAGE_NS);
            break;
        }
        one.bytes = batch->bytes + taken;
        one.size = rmc_min(batch->segment, batch->size - taken);
        if (one.size > transport->mtu)
            sim_fail(process->sim, "p%u sends a packet of %zu bytes", process->index, one.size);
        send_packet(process, &one);
    }
    return taken;
}

static unsigned listed_host(const sim_process_t *process, uint32_t index)
{
    return process->seed_hosts != NULL ? process->seed_hosts[index] : index;
}

static void on_looked_up(sim_process_t *process, const sim_packet_t *packet)
{
    process->names[packet->session] = SIM_NAME_KNOWN;
    rmc_seeds_on_host(process->network.adapter, packet->session);
}

/* Returns whether the name is known. */
static bool look_up(sim_process_t *process, uint32_t index, bool is_sought)
{
    if (is_sought && process->names[index] == SIM_NAME_UNSOUGHT) {
        sim_packet_t *packet = create_call(process, on_looked_up);
        packet->session = index;
        process->names[index] = SIM_NAME_PENDING;
        process->sim->lookups++;
        sim_post_later(process, packet, process->lookup_ns);
    }
    return process->names[index] == SIM_NAME_KNOWN;
}

/* A name has an address on each network. */
static void find_host(rmc_transport_t *transport, uint32_t index, bool is_sought, rmc_host_t *host)
{
    sim_process_t *process = process_of(transport);
    const sim_t *sim = process->sim;
    unsigned listed = listed_host(process, index);

    *host = (rmc_host_t){0};
    if (process->lookup_ns != 0 && !look_up(process, index, is_sought)) {
        host->pending = process->names[index] == SIM_NAME_PENDING;
        return;
    }
    host->is_own = listed == process->host && !sim->hosts[listed].behind_nat;
    for (; !host->is_own && host->count < transport->network_count; host->count++)
        host->addresses[host->count] = listed < sim->opts.hosts
                                           ? public_address(sim, listed, host->count, SHARED_PORT)
                                           : sim_address(listed, SHARED_PORT);
}

static int find_network(rmc_transport_t *transport, const rmc_address_t *address)
{
    (void)transport;
    return address->host[BYTE_NETWORK];
}

static int start(rmc_transport_t *transport)
{
    const sim_process_t *process = process_of(transport);

    transport->host_count = process->seed_host_count;
    transport->own_host_index = RMC_HOST_INDEX_NONE;
    for (uint32_t i = transport->host_count; i-- > 0;)
        transport->own_host_index =
            listed_host(process, i) == process->host ? i : transport->own_host_index;
    int rc = rmc_seeds_add_hosts(transport->adapter, HOST_PATIENCE_NS);
    if (rc != 0 || !transport->multicast)
        return rc;
    return rmc_seeds_add(transport->adapter, RMC_SEED_GROUP, NULL, 0);
}

static void destroy(rmc_transport_t *transport)
{
    (void)transport;
}

static bool set_member(rmc_transport_t *transport, unsigned group, bool member)
{
    sim_process_t *process = process_of(transport);
    process->groups = (process->groups & ~(1U << group)) | (uint32_t)member << group;
    return member;
}

static uint32_t path_mtu(rmc_transport_t *transport, const rmc_address_t *address)
{
    (void)address;
    return process_of(transport)->known_mtu;
}

/* Takes the lowest free ports, so that a restarted process has its predecessor's. */
static uint16_t free_port(const sim_process_t *process)
{
    bool taken[SIM_PROCESSES_MAX] = {false};
    unsigned pair = 0;

    RMC_LIST_EACH (sim_process_t, other, &process->sim->hosts[process->host].processes, in_host)
        taken[(other->network.address.port - SHARED_PORT) / 2] = true;
    while (taken[pair]) {
        if (++pair == SIM_PROCESSES_MAX)
            abort();
    }
    return (uint16_t)(SHARED_PORT + 1 + 2 * pair);
}

void sim_network_init(sim_process_t *process)
{
    static const rmc_transport_ops_t ops = {
        .start = start,
        .destroy = destroy,
        .send = send_batch,
        .set_member = set_member,
        .find_host = find_host,
        .find_network = find_network,
        .path_mtu = path_mtu,
    };
    const sim_opts_t *opts = &process->sim->opts;

    process->seed_hosts = process->sim->seed_hosts;
    process->seed_host_count =
        process->seed_hosts != NULL ? process->sim->seed_host_count : opts->hosts;
    process->lookup_ns = process->sim->lookup_ns;
    if (process->lookup_ns != 0)
        process->names =
            sim_allocate(process->sim, process->seed_host_count * sizeof *process->names);
    process->groups = 1U << RMC_GROUP_JOB;
    process->known_mtu = opts->mtu;
    process->network = (rmc_transport_t){
        .ops = &ops,
        .name = "udp",
        .address = sim_address(process->host, free_port(process)),
        .network_count = 1 + opts->two_networks,
        .mtu = opts->mtu,
        .batch_packets = 16,
        .receive_packets = opts->receive_packets,
        .multicast = !opts->unicast_only,
    };
    process->network.address.data_port = process->network.address.port + 1;
    take_addresses(process);
}
