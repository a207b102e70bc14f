/* What a job of a given size costs each node, in the simulator. See docs/scale.md. */
#include "common/options.h"
#include "sim/beats.h"
#include "sim/replicated.h"

#include <stdio.h>
#include <stdlib.h>

static void print_time(const char *name, uint64_t duration_ns)
{
    printf("%-36s %10.3f\n", name, (double)duration_ns / RMC_MS);
}

static void print_figure(const char *name, census_figure_t figure, double unit)
{
    printf("%-36s %10.1f %10.1f  (rank %u)\n", name, figure.mean / unit, figure.max / unit,
           figure.max_rank);
}

static void print(const census_t *census)
{
    print_time("ms to form the job", census->form_ns);
    print_time("ms to broadcast the first 64 B", census->small_ns);
    print_time("ms to broadcast a later 1 KiB", census->steady_ns);
    print_time("ms to broadcast 1 MB", census->bulk_ns);
    if (census->recover_ns != 0)
        print_time("ms to broadcast 1 MB through kills", census->recover_ns);
    printf("%-36s %10s %10s\n", "per node:", "mean", "max");
    print_figure("packets in the first 2 s", census->form_packets, 1);
    print_figure("packets/s, idle", census->idle_packets, 1);
    print_figure("packets/s, 100 messages/s of 1 KiB", census->steady_packets, 1);
    print_figure("packets for 1 MB", census->bulk_packets, 1);
    print_figure("peak kB, heap", census->heap_bytes, 1000);
    print_figure("peak kB, heap and resident logs", census->resident_bytes, 1000);
    print_figure("peak kB, heap and whole logs", census->all_bytes, 1000);
}

static int print_beats(const census_opts_t *opts)
{
    beats_t beats = beats_measure(opts);
    if (beats.failure[0] != '\0') {
        fprintf(stderr, "scale: %s\n", beats.failure);
        return EXIT_FAILURE;
    }
    print_time("ms of the longest delay", beats.worst_delay_ns);
    printf("%-36s %10s %10s\n", "per node:", "mean", "max");
    print_figure("packets/s sent", beats.packets_sent, 1);
    print_figure("bytes received, in % of the payload", beats.wire_share, 0.01);
    print_figure("peak KiB for each sender", beats.bytes_per_sender, RMC_KIB);
    return EXIT_SUCCESS;
}

static int print_replicated(const census_opts_t *opts)
{
    if (opts->kills + 7 > opts->nodes) {
        fputs("scale: --agreed needs 7 nodes more than --kills\n", stderr);
        return 2;
    }
    replicated_t result = replicated_measure(opts);
    if (result.failure[0] != '\0') {
        fprintf(stderr, "scale: %s\n", result.failure);
        return EXIT_FAILURE;
    }
    print_time("ms until all are in one view", result.form_ns);
    printf("%-36s %10.1f\n", "packets per member for that", result.form_packets);
    print_time("ms for an update", result.update_ns);
    printf("%-36s %10.1f\n", "packets per member for that", result.update_packets);
    print_time("ms to replace a killed leader", result.leader_ns);
    print_time("ms for the killed to rejoin", result.rejoin_ns);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    census_opts_t opts = {.nodes = 64, .per_host = 1};
    unsigned seed = 1, spread_ms = 0, log_kib = 4096;
    bool beats = false, agreed = false;

    options_read(
        argc, argv, "Simulates a job in which rank 0 broadcasts. Times are virtual.",
        (const option_row_t[]){
            {"--nodes", "in the job", &opts.nodes, .least = 2, .most = SIM_HOSTS_MAX},
            {"--per-host", "nodes", &opts.per_host, .least = 1, .most = 64},
            {"--nomcast", "the network drops multicast", .flag = &opts.no_multicast},
            {"--beats", "instead, all send 256 B once a second", .flag = &beats},
            {"--agreed", "instead, all keep a copy on an agreed channel", .flag = &agreed},
            {"--loss", "per thousand packets", &opts.loss, .most = 500},
            {"--kills", "the busiest receivers die in a broadcast", &opts.kills, .most = 1000},
            {"--spread", "ms over which the nodes start", &spread_ms, .most = 60000},
            {"--log", "KiB of log", &log_kib, .least = 16, .most = 65536},
            {"--seed", "of the world", &seed, .most = UINT32_MAX},
            {"--config", "more settings, as JSON members", .text = &opts.config},
            {0},
        });
    if (opts.kills + 2 > opts.nodes) {
        fputs("scale: --kills must leave the sender and a receiver\n", stderr);
        return 2;
    }
    opts.seed = seed;
    opts.spread_ns = spread_ms * RMC_MS;
    opts.log_size = log_kib * RMC_KIB;
    if (beats)
        return print_beats(&opts);
    if (agreed)
        return print_replicated(&opts);

    census_t census = census_take(&opts);
    if (census.failure[0] != '\0') {
        fprintf(stderr, "scale: %s\n", census.failure);
        return EXIT_FAILURE;
    }
    print(&census);
    return EXIT_SUCCESS;
}
