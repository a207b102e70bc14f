#include "fixture.h"

#include "core/log/record.h"
#include "inspect.h"

#include <stdarg.h>
#include <stdio.h>

static char traces[SIM_PROCESSES_MAX][1 << 16];

void fixture_open(sim_process_t *process, unsigned channel, unsigned direction)
{
    rmc_channel_opts_t opts = RMC_CHANNEL_OPTS_INIT;

    opts.log_size = 64 * RMC_KIB;
    sim_open(process, channel, direction, &opts);
    if (process->app->subscribers[channel] != NULL)
        sim_receive(process->app->subscribers[channel]);
}

sim_process_t *fixture_join(sim_t *sim, unsigned host, uint32_t rank, unsigned direction)
{
    sim_process_t *process = sim_start(sim, host, rank, 0);
    cr_assert_not_null(process, "%s", sim->failure);
    fixture_open(process, 0, direction);
    return process;
}

sim_t *fixture_start(const sim_opts_t *opts, unsigned ranks)
{
    sim_t *sim = sim_create(opts);

    for (unsigned rank = 0; rank < ranks; rank++)
        fixture_join(sim, rank % opts->hosts, rank, rank == 0 ? RMC_XMIT : RMC_RECV);
    fixture_settle(sim, 2 * RMC_SECOND);
    sim_run_for(sim, 20 * RMC_MS); /* they find out that multicast works */
    return sim;
}

void fixture_list_hosts(sim_t *sim, unsigned first, unsigned count)
{
    unsigned *hosts = sim_allocate(sim, count * sizeof *hosts);

    for (unsigned i = 0; i < count; i++)
        hosts[i] = first + i;
    sim->seed_hosts = hosts;
    sim->seed_host_count = count;
}

sim_t *fixture_start_shape(fixture_shape_t shape, sim_opts_t opts)
{
    unsigned ranks = shape == FIXTURE_LARGE ? 40 : 8;

    opts.hosts += ranks;
    opts.tree = shape == FIXTURE_DEEP;
    sim_t *sim = sim_create(&opts);

    /* At first, a node of a flat overlay reaches only the root. One of a deep overlay knows only of
     * its parent in a binary heap. */
    for (unsigned from = 1; from < ranks && shape == FIXTURE_FLAT; from++) {
        for (unsigned to = 1; to < ranks; to++) {
            if (to != from)
                sim_cut(sim, from, to, RMC_MS);
        }
    }
    sim->faults.no_multicast |= shape == FIXTURE_DEEP;
    for (unsigned rank = 0; rank < ranks; rank++) {
        if (shape == FIXTURE_DEEP)
            fixture_list_hosts(sim, rank > 0 ? (rank - 1) / 2 : 0, 1);
        else
            fixture_list_hosts(sim, 0, ranks);
        fixture_join(sim, rank, rank, rank == 0 ? RMC_XMIT : RMC_RECV);
        if (shape == FIXTURE_DEEP)
            fixture_settle(sim, 2 * RMC_SECOND);
    }
    fixture_settle(sim, 2 * RMC_SECOND);
    sim->faults.no_multicast = opts.faults.no_multicast;
    fixture_list_hosts(sim, 0, ranks);
    sim_run_for(sim, 20 * RMC_MS);

    cr_assert_null(inspect_parent(sim->processes[0]));
    for (unsigned rank = 1; rank < ranks && shape == FIXTURE_FLAT; rank++)
        cr_assert_eq(inspect_depth(sim->processes[rank]), 1);
    cr_assert(shape != FIXTURE_DEEP || inspect_depth(sim->processes[ranks - 1]) == 3);
    return sim;
}

void fixture_settle(sim_t *sim, uint64_t within_ns)
{
    sim_settle(sim, within_ns);
    cr_assert_not(sim_failed(sim), "%s", sim->failure);
}

void fixture_flow(sim_t *sim, uint64_t count)
{
    sim_send(fixture_stream(sim), count, 1000, 1000);
    fixture_settle(sim, 30 * RMC_SECOND);
}

sim_stream_t *fixture_write_to(sim_process_t *process, uint32_t rank)
{
    sim_stream_t *stream = process->app->streams[SIM_DIRECT + rank];

    if (stream == NULL)
        stream = sim_open_direct(process, &(rmc_name_t){.rank = rank});
    sim_receive(process->sim->processes[rank]->app->subscribers[SIM_DIRECT]);
    sim_send(stream, 1, 100, 100);
    return stream;
}

void fixture_end(sim_t *sim)
{
    sim_finish(sim);
    cr_assert_not(sim_failed(sim), "%s", sim->failure);
    sim_destroy(sim);
}

sim_stream_t *fixture_stream(const sim_t *sim)
{
    return sim->processes[0]->app->streams[0];
}

uint64_t fixture_received(const sim_process_t *process, const sim_stream_t *stream)
{
    const sim_progress_t *progress =
        process->app->subscribers[stream->channel]->progress[stream->index];
    return progress != NULL ? progress->count : 0;
}

unsigned fixture_events(const sim_process_t *process, rmc_event_kind_t kind)
{
    return process->app->events[kind];
}

rmc_stats_t fixture_stats(sim_process_t *process)
{
    rmc_stats_t stats;
    cr_assert_eq(rmc_node_stats(process->node, &stats, sizeof stats), 0);
    return stats;
}

void fixture_keep_trace(rmc_log_level_t level, const char *text, void *process)
{
    char *kept = traces[((sim_process_t *)process)->index];
    size_t used = strlen(kept);

    if (level == RMC_LOG_DEBUG)
        snprintf(kept + used, sizeof traces[0] - used, "%s\n", text);
}

const char *fixture_trace(const sim_process_t *process)
{
    return traces[process->index];
}

unsigned fixture_count_in_trace(const sim_process_t *process, const char *text)
{
    unsigned count = 0;

    for (const char *at = fixture_trace(process); (at = strstr(at, text)) != NULL; at++)
        count++;
    return count;
}

void fixture_expect_trace(const sim_process_t *process, const char *format, ...)
{
    const char *trace = fixture_trace(process);
    char text[256];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    cr_expect_not_null(strstr(trace, text), "no \"%s\" in:\n%s", text, trace);
}

static void inspect_datagram(rmc_codec_t *codec, unsigned flags, fixture_datagram_t *sum)
{
    rmc_data_t data = {0};

    rmc_codec_data(codec, &data);
    if (flags & RMC_DATA_TRIM)
        rmc_codec_u64(codec, &(uint64_t){0});
    sum->offset = sum->is_data ? sum->offset : data.position - RMC_LOG_ORIGIN;
    sum->is_data = true;
    sum->is_repair |= flags & RMC_DATA_REPAIR;
    sum->size += rmc_codec_left(codec);
}

fixture_datagram_t fixture_inspect(const sim_packet_t *packet)
{
    rmc_codec_t codec = rmc_codec_reader(packet->bytes, packet->size);
    fixture_datagram_t sum = {0};
    rmc_prefix_t prefix = {0};

    rmc_codec_prefix(&codec, &prefix);
    if (prefix.type == RMC_PACKET_DATA)
        inspect_datagram(&codec, prefix.flags, &sum);
    if (prefix.type != RMC_PACKET_BUNDLE)
        return sum;

    rmc_codec_u64(&codec, &(uint64_t){0});
    for (uint8_t type = 0; rmc_codec_left(&codec) > RMC_FRAME_HEADER;) {
        rmc_codec_t body = rmc_codec_read_frame(&codec, &type);
        uint8_t flags = 0;
        rmc_codec_u8(&body, &flags);
        if (type == RMC_FRAME_TYPE_DATA)
            inspect_datagram(&body, flags, &sum);
    }
    return sum;
}
