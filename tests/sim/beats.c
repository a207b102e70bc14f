#include "beats.h"

#include <stdio.h>
#include <string.h>

#define WARM_SECONDS 3U
#define MEASURED_SECONDS 3U

typedef struct member {
    sim_process_t *process;
    rmc_channel_t *channel;
    size_t idle_bytes;
    uint64_t received;
    beats_t *beats;
} member_t;

static void on_message(const rmc_message_t *message, void *arg)
{
    member_t *member = arg;
    uint64_t sent_ns;

    memcpy(&sent_ns, message->data, sizeof sent_ns);
    member->received++;
    member->beats->worst_delay_ns =
        rmc_max(member->beats->worst_delay_ns, rmc_excess(member->process->sim->now_ns, sent_ns));
}

static void on_event(const rmc_event_t *event, void *process)
{
    if (event->status != 0 && event->kind != RMC_EVENT_ROUTE)
        sim_fail(((sim_process_t *)process)->sim, "%s", event->text);
}

static void start(sim_t *sim, unsigned host, uint32_t rank, member_t *member)
{
    member->process = sim_spawn(sim, host, rank, on_event, 0);
    sim_enter(member->process);
    if (rmc_channel_open(member->process->node, "beats", RMC_BIDIR, NULL, &member->channel) != 0 ||
        rmc_subscribe(member->channel, RMC_TAG_FIRST, 0, on_message, member) != 0)
        sim_fail(sim, "rank %u cannot open the channel", rank);
    sim_leave(member->process);
}

/* The nodes' turns are spread evenly over the second. */
static void beat(sim_t *sim, const member_t *members, unsigned nodes, unsigned seconds)
{
    uint8_t payload[BEATS_SIZE] = {0};

    for (unsigned i = 0; i < nodes * seconds && !sim_failed(sim); i++) {
        const member_t *member = &members[i % nodes];
        memcpy(payload, &sim->now_ns, sizeof sim->now_ns);
        sim_enter(member->process);
        if (rmc_send(member->channel, RMC_TAG_FIRST, payload, sizeof payload, 0) != 0)
            sim_fail(sim, "rank %u cannot send", i % nodes);
        sim_leave(member->process);
        sim_run_for(sim, RMC_SECOND / nodes);
    }
}

static void add(census_figure_t *figure, double value, uint32_t rank, unsigned nodes)
{
    figure->mean += value / nodes;
    if (value > figure->max)
        *figure = (census_figure_t){figure->mean, value, rank};
}

static void measure(sim_t *sim, member_t *members, unsigned nodes, beats_t *beats)
{
    for (uint32_t rank = 0; rank < nodes; rank++) {
        sim_process_t *process = members[rank].process;
        members[rank].idle_bytes = process->heap_bytes + process->ring_bytes;
    }
    beat(sim, members, nodes, WARM_SECONDS);
    for (uint32_t rank = 0; rank < nodes; rank++)
        members[rank].process->usage =
            (sim_usage_t){.peak_bytes = members[rank].process->usage.peak_bytes};
    beat(sim, members, nodes, MEASURED_SECONDS);

    for (uint32_t rank = 0; rank < nodes; rank++) {
        const sim_usage_t *usage = &members[rank].process->usage;
        add(&beats->packets_sent, (double)usage->packets_out / MEASURED_SECONDS, rank, nodes);
        add(&beats->wire_share,
            (double)usage->bytes_in / MEASURED_SECONDS / BEATS_SIZE / (nodes - 1), rank, nodes);
        add(&beats->bytes_per_sender,
            (double)(usage->peak_bytes - members[rank].idle_bytes) / (nodes - 1), rank, nodes);
    }
    sim_run_for(sim, RMC_SECOND);
    for (uint32_t rank = 0; rank < nodes; rank++) {
        if (members[rank].received != (uint64_t)(WARM_SECONDS + MEASURED_SECONDS) * (nodes - 1))
            sim_fail(sim, "rank %u gets %u messages", rank, (unsigned)members[rank].received);
    }
}

beats_t beats_measure(const census_opts_t *opts)
{
    sim_t *sim = census_create_world(opts);
    member_t *members = sim_allocate(sim, opts->nodes * sizeof *members);
    beats_t beats = {0};

    for (uint32_t rank = 0; rank < opts->nodes; rank++) {
        members[rank].beats = &beats;
        start(sim, rank / opts->per_host, rank, &members[rank]);
    }
    sim_run_for(sim, 3 * RMC_SECOND);
    measure(sim, members, opts->nodes, &beats);
    snprintf(beats.failure, sizeof beats.failure, "%s", sim->failure);
    sim_destroy(sim);
    return beats;
}
