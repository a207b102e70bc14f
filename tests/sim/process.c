/* A process: the platform under its node, a program that calls rmc_progress only when the node's
 * descriptor is readable, so that a lost wake-up is a hang, and the standby thread. */
#include "world.h"

#include "api/node/create.h"
#include "core/base/identity.h"
#include "health.h"
#include "inspect.h"
#include "runtime/node.h"
#include "runtime/standby.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Reading the clock takes time, so that a node that spins for a while gets to the end of it. */
#define CLOCK_READ_NS 100
#define WAKE_NS (20 * RMC_US)
#define STANDBY_PATIENCE_NS RMC_MS
#define PACKETS_PER_POLL 64

static sim_process_t *process_of(rmc_platform_t *platform)
{
    return RMC_OWNER(platform, sim_process_t, platform);
}

static bool has_input(const sim_process_t *process)
{
    return !rmc_list_empty(&process->inbox) || process->woken ||
           process->platform.alarm_ns <= process->sim->now_ns;
}

static bool is_readable(const sim_process_t *process)
{
    return process->signalled || has_input(process);
}

static void take_turn_at(sim_process_t *process, uint64_t at_ns)
{
    if (process->alive)
        rmc_timer_arm(&process->sim->timers, &process->turn, at_ns);
}

uint64_t sim_spend(sim_process_t *process, uint64_t duration_ns)
{
    const sim_t *sim = process->sim;
    if (!sim->opts.large_scale)
        return sim->now_ns;
    return process->busy_until_ns = rmc_max(process->busy_until_ns, sim->now_ns) + duration_ns;
}

void sim_wake(sim_process_t *process)
{
    sim_t *sim = process->sim;
    if (!process->turn.armed || process->turn.due_ns > sim->now_ns + WAKE_NS)
        take_turn_at(process, sim->now_ns + 1 + sim_random(sim, WAKE_NS));
}

sim_packet_t *sim_packet_create(sim_packet_kind_t kind, sim_process_t *from, const uint8_t *bytes,
                                size_t size)
{
    sim_packet_t *packet = sim_malloc(sizeof *packet + size);
    *packet = (sim_packet_t){.kind = kind, .from = from, .size = size};
    if (size > 0)
        memcpy(packet->bytes, bytes, size);
    return packet;
}

void sim_post(sim_process_t *process, sim_packet_t *packet)
{
    if (!process->alive) {
        free(packet);
        return;
    }
    if (packet->queued != NULL)
        ++*packet->queued;
    packet->meta.arrived_ns = process->sim->now_ns;
    rmc_list_append(&process->inbox, &packet->in_queue);
    sim_wake(process);
}

/* The real transport hangs up on a neighbour that it has no memory for, which is not modelled. */
static void meet_neighbour(sim_process_t *process, const rmc_address_t *address)
{
    uint64_t starved_until_ns = process->starved_until_ns;
    unsigned fail_countdown = process->fail_countdown;

    process->starved_until_ns = process->fail_countdown = 0;
    rmc_seeds_add(process->local.adapter, RMC_SEED_NODE, address, RMC_NEVER);
    process->starved_until_ns = starved_until_ns;
    process->fail_countdown = fail_countdown;
}

/* Lets two traces show whether a change to the code has changed any byte on the wire. */
static uint32_t checksum(const sim_packet_t *packet)
{
    uint32_t sum = 0;
    for (size_t i = 0; i < packet->size; i++)
        sum = sum * 31 + packet->bytes[i];
    return sum;
}

static void hand_over(sim_process_t *process, sim_packet_t *packet)
{
    rmc_adapter_t *adapter = packet->local ? process->local.adapter : process->network.adapter;
    const rmc_address_t *from = &packet->meta.from;

    if (packet->queued != NULL)
        --*packet->queued;
    switch (packet->kind) {
    case SIM_BYTES:
        if (!packet->local) {
            process->usage.packets_in++;
            process->usage.bytes_in += packet->size;
            sim_spend(process, process->sim->opts.packet_ns);
        }
        if (packet->size > 3 && process->sim->tracing)
            sim_trace(process, "< p%u type %u flags %#x, %zu bytes, sum %08x", packet->from->index,
                      packet->bytes[2], packet->bytes[3], packet->size, checksum(packet));
        rmc_adapter_on_batch(adapter, &packet->meta, packet->bytes, packet->size,
                             packet->segment != 0 ? packet->segment : packet->size);
        break;
    case SIM_REFUSAL:
        sim_trace(process, "< refusal from host %u port %u", sim_host_at(from), from->port);
        rmc_membership_on_refused(adapter, from);
        break;
    case SIM_TOO_BIG:
        rmc_adapter_on_too_big(adapter);
        break;
    case SIM_WRITABLE:
        rmc_adapter_on_writable(adapter);
        break;
    case SIM_NEIGHBOUR:
        meet_neighbour(process, from);
        break;
    case SIM_DOORBELL:
        rmc_streams_on_notify(adapter, from, packet->side, packet->session);
        break;
    case SIM_CALL:
        packet->call(process, packet);
        break;
    }
    free(packet);
}

static uint64_t now_ns(rmc_platform_t *platform)
{
    sim_process_t *process = process_of(platform);
    if (process->sim->opts.large_scale)
        return sim_spend(process, CLOCK_READ_NS);
    return process->sim->now_ns += CLOCK_READ_NS;
}

static void pass_time(sim_process_t *process, sim_activity_t activity, uint64_t until_ns);

/* From here on, other processes can reach this one. */
static void come_alive(sim_process_t *process)
{
    sim_t *sim = process->sim;

    if (sim->create_ns != 0)
        pass_time(process, SIM_COMPUTING, sim->now_ns + sim->create_ns);
    sim_health_will_change(sim);
    process->alive = true;
    process->health.born_ns = sim->now_ns;
    process->health.ended_ns = RMC_NEVER;
    rmc_list_append(&sim->hosts[process->host].processes, &process->in_host);
}

static int start(rmc_platform_t *platform, rmc_links_t *links, const rmc_config_t *config,
                 rmc_error_t *error)
{
    sim_process_t *process = process_of(platform);
    (void)config;
    (void)error;

    come_alive(process);
    int rc = process->sim->opts.sealed ? rmc_links_set_keys(links, &(rmc_keys_t){1, {{1}}}) : 0;
    if (rc == 0)
        rc = rmc_links_add_transport(links, &process->local);
    if (rc != 0 || process->sim->opts.hosts == 1)
        return rc;
    rc = rmc_links_add_transport(links, &process->network);
    if (rc != 0 || process->sim->opts.fabric == SIM_FABRIC_NONE)
        return rc;
    return rmc_links_add_transport(links, &process->fabric.transport);
}

static bool poll_once(rmc_platform_t *platform, rmc_poll_t how)
{
    sim_process_t *process = process_of(platform);
    bool deep = how != RMC_POLL_MEMORY;
    sim_packet_t *packet;

    if (deep) {
        process->woken = false;
        if (platform->alarm_ns <= process->sim->now_ns)
            platform->alarm_ns = RMC_NEVER;
        for (int i = 0; i < PACKETS_PER_POLL && !rmc_list_empty(&process->inbox); i++)
            hand_over(process, RMC_LIST_POP(&process->inbox, sim_packet_t, in_queue));
    }
    process->wake_flag = 0;
    while ((packet = RMC_LIST_POP(&process->doorbells, sim_packet_t, in_queue)) != NULL)
        hand_over(process, packet);
    return deep && !rmc_list_empty(&process->inbox);
}

static bool prepare_wait(rmc_platform_t *platform)
{
    process_of(platform)->sleeping = true;
    return process_of(platform)->wake_flag == 0;
}

/* Steps the simulation from inside one of the process's calls. */
static void pass_time(sim_process_t *process, sim_activity_t activity, uint64_t until_ns)
{
    sim_t *sim = process->sim;
    bool waiting = activity == SIM_WAITING;

    sim_heap_switch(NULL);
    sim->nested = true;
    process->activity = activity;
    while (!(waiting && is_readable(process)) &&
           sim_step(sim, waiting ? rmc_min(until_ns, process->platform.alarm_ns) : until_ns))
        continue;
    process->activity = SIM_CALLING;
    sim->nested = false;
    sim_heap_switch(process);
}

static void wait_until(rmc_platform_t *platform, uint64_t until_ns)
{
    pass_time(process_of(platform), SIM_WAITING, until_ns);
}

static void set_alarm(rmc_platform_t *platform, uint64_t at_ns)
{
    platform->alarm_ns = rmc_min(platform->alarm_ns, at_ns);
}

static void set_signal(rmc_platform_t *platform, bool raised)
{
    process_of(platform)->signalled = raised;
}

static void destroy(rmc_platform_t *platform)
{
    (void)platform;
}

void sim_enter(sim_process_t *process)
{
    process->activity = SIM_CALLING;
    sim_heap_switch(process);
}

void sim_leave(sim_process_t *process)
{
    sim_heap_switch(NULL);
    process->activity = SIM_IDLE;
    if (is_readable(process))
        sim_wake(process);
    else
        take_turn_at(process, process->platform.alarm_ns);
}

bool sim_is_free(const sim_process_t *process)
{
    return process->alive && process->activity == SIM_IDLE &&
           process->sim->now_ns >= rmc_max(process->away_until_ns, process->stopped_until_ns);
}

static void stand_by(sim_process_t *process)
{
    uint64_t now = process->sim->now_ns;

    if (now < process->standby_from_ns) {
        take_turn_at(process, process->standby_from_ns);
    } else if (process->standby_from_ns != 0 || has_input(process)) {
        sim_heap_switch(process);
        process->standby_from_ns = rmc_node_run_standby(process->node) ? now + RMC_US : 0;
        sim_heap_switch(NULL);
        if (process->standby_from_ns != 0 || has_input(process))
            sim_wake(process);
    }
    if (process->platform.alarm_ns > now)
        take_turn_at(process, process->platform.alarm_ns);
    if (process->away_until_ns > now)
        take_turn_at(process, process->away_until_ns);
}

static void on_turn(rmc_timer_t *timer)
{
    sim_process_t *process = RMC_OWNER(timer, sim_process_t, turn);
    uint64_t held_until_ns = rmc_max(process->stopped_until_ns, process->busy_until_ns);

    if (process->sim->now_ns < held_until_ns) {
        take_turn_at(process, held_until_ns);
    } else if (sim_is_free(process)) {
        sim_enter(process);
        if (is_readable(process))
            rmc_progress(process->node, 0);
        sim_leave(process);
    } else if (process->activity != SIM_WAITING) {
        stand_by(process);
    }
}

void sim_keep_away(sim_process_t *process, uint64_t duration_ns)
{
    sim_trace(process, "computes for %.3f ms", (double)duration_ns / RMC_MS);
    sim_hold_for(process, duration_ns);
    process->away_until_ns = process->sim->now_ns + duration_ns;
    process->standby_from_ns = process->sim->now_ns + STANDBY_PATIENCE_NS;
    sim_wake(process);
}

void sim_compute(sim_process_t *process, uint64_t duration_ns)
{
    sim_keep_away(process, duration_ns);
    pass_time(process, SIM_COMPUTING, process->away_until_ns);
}

void sim_stop(sim_process_t *process, uint64_t duration_ns)
{
    sim_trace(process, "is stopped for %.3f ms", (double)duration_ns / RMC_MS);
    sim_health_will_change(process->sim);
    sim_hold_for(process, duration_ns);
    process->stopped_until_ns = process->sim->now_ns + duration_ns;
    process->sim->hosts[process->host].had_fault = true;
}

/* What libcrypto allocates is not charged to the process. */
static void release_keys(sim_process_t *process)
{
    rmc_links_t *links = rmc_node_links(process->node);
    const rmc_map_t *openers = &rmc_node_membership(process->node)->view.openers;

    sim_heap_switch(process);
    rmc_sealer_destroy(links->sealer);
    RMC_LINKS_EACH (link, links, RMC_LINKS_OPEN)
        rmc_opener_fini(&link->opener);
    RMC_LINKS_EACH (link, links, RMC_LINKS_CLOSED)
        rmc_opener_fini(&link->opener);
    for (uint32_t i = 0; i < openers->capacity; i++) {
        if (openers->entries[i].value != NULL)
            rmc_opener_fini(openers->entries[i].value);
    }
    sim_heap_switch(NULL);
}

void sim_kill(sim_process_t *process)
{
    if (!process->alive)
        return;

    sim_trace(process, "ends");
    if (process->node != NULL)
        release_keys(process);
    sim_health_will_change(process->sim);
    process->alive = false;
    process->health.ended_ns = process->sim->now_ns;
    rmc_list_remove(&process->in_host);
    process->node = NULL;
    rmc_timer_cancel(&process->sim->timers, &process->turn);
    rmc_list_splice(&process->inbox, &process->doorbells);
    RMC_LIST_EACH (sim_packet_t, packet, &process->inbox, in_queue)
        free(packet);
    rmc_list_init(&process->inbox);
    sim_local_hang_up(process);
    sim_rings_release(process);
    sim_heap_release(process);
}

static void end_cleanly(sim_process_t *process)
{
    if (process->blocks.count > 0 || sim_rings_held(process) > 0)
        sim_fail(process->sim, "p%u leaks %u blocks of %zu bytes in all, and %u rings",
                 process->index, process->blocks.count, process->heap_bytes,
                 sim_rings_held(process));
    /* A node may fail to be created before its process has come alive. */
    if (process->alive)
        sim_kill(process);
    else
        sim_heap_release(process);
}

int sim_exit(sim_process_t *process, int timeout_ms)
{
    sim_t *sim = process->sim;
    uint64_t deadline_ns = sim->now_ns + (timeout_ms + 1) * RMC_MS;

    sim_trace(process, "closes its node within %d ms", timeout_ms);
    process->closing = true;
    sim_enter(process);
    int rc = rmc_node_close(process->node, timeout_ms);
    process->node = NULL;
    sim_leave(process);
    if (sim->now_ns > deadline_ns + 5 * RMC_MS)
        sim_fail(sim, "p%u overruns the timeout of its close", process->index);
    end_cleanly(process);
    return rc;
}

static int create_node(sim_process_t *process, rmc_event_fn on_event)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    rmc_error_t error;
    const char *more = process->sim->opts.config;
    char config[1024];

    snprintf(config, sizeof config,
             "{\"standby\": false, \"dead_after\": \"%ums\", \"max_message_size\": %zu, "
             "\"channel_defaults\": {\"log_size\": 16384}%s%s%s}",
             process->sim->opts.dead_after_ms, process->max_message_size,
             process->sim->opts.tree ? ", \"topology\": \"tree\"" : "", more != NULL ? ", " : "",
             more != NULL ? more : "");
    opts.size = process->sim->opts.size;
    opts.rank = process->rank;
    opts.job = "sim";
    opts.config_json = config;
    opts.on_event = on_event;
    opts.on_log = process->sim->opts.on_log;
    if (opts.on_log != NULL)
        opts.log_level = process->sim->opts.log_level;
    opts.arg = process;

    sim_enter(process);
    int rc = rmc_node_create_on(&opts, &process->platform, &process->node, &error);
    if (rc == 0) {
        rmc_name_t name = rmc_node_name(process->node);
        process->id = rmc_name_id(&name);
        rmc_node_fd(process->node);
    }
    sim_leave(process);
    if (rc != 0 && !process->starved)
        sim_fail(process->sim, "p%u cannot create a node: %s", process->index, error.text);
    return rc;
}

sim_process_t *sim_spawn(sim_t *sim, unsigned host, uint32_t rank, rmc_event_fn on_event,
                         unsigned fail_countdown)
{
    static const rmc_platform_ops_t ops = {
        .now_ns = now_ns,
        .start = start,
        .poll = poll_once,
        .prepare_wait = prepare_wait,
        .wait = wait_until,
        .set_alarm = set_alarm,
        .set_signal = set_signal,
        .destroy = destroy,
    };
    if (sim->process_count == sim->process_capacity)
        abort();

    sim_process_t *process = sim_allocate(sim, sizeof *process);
    process->sim = sim;
    process->index = sim->process_count++;
    process->host = host;
    process->rank = rank;
    process->max_message_size = sim->max_message_size;
    process->turn.fire = on_turn;
    process->fail_countdown = fail_countdown;
    process->platform = (rmc_platform_t){
        .ops = &ops,
        .memory = &process->memory,
        .seed = rmc_random(&sim->random),
        .wake_flag = &process->wake_flag,
        .alarm_ns = RMC_NEVER,
    };
    uint64_t id = rmc_random(&sim->random);
    memcpy(process->platform.incarnation.bytes, &id, sizeof id);
    rmc_name_t name = {.incarnation = process->platform.incarnation};
    rmc_name_set_generation(&name, UINT32_MAX); /* the first eviction crosses the wrap */
    process->platform.incarnation = name.incarnation;
    rmc_list_init(&process->inbox);
    rmc_list_init(&process->doorbells);
    sim_rings_init(process);
    sim_local_init(process);
    sim_network_init(process);
    if (sim->opts.fabric != SIM_FABRIC_NONE)
        sim_fabric_init(process);
    sim->processes[process->index] = process;

    sim_trace(process, "starts on host %u as rank %d", host, (int)rank);
    if (create_node(process, on_event) == 0)
        return process;
    end_cleanly(process);
    return NULL;
}
