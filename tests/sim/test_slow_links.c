/* A receiver on a slow link is served apart, and a stream keeps its speed under loss and after
 * long delays. */
#include "steady.h"

#include "inspect.h"

#define LOG_SIZE (4 * RMC_MIB)
#define SLOW_BYTE_NS (125 * RMC_US) /* 64 kbit/s */
#define SLOW_QUEUE_NS RMC_SECOND

/* The link into one host. It drops what would wait for longer than its queue holds. */
typedef struct slow_link {
    const sim_process_t *victim;
    uint64_t until_ns;
    uint64_t free_ns;
    uint64_t repair_bytes; /* that were sent to the victim */
} slow_link_t;

static uint64_t cross_slow_link(const sim_packet_t *packet, void *arg)
{
    slow_link_t *link = arg;
    uint64_t now_ns = link->victim->sim->now_ns;
    fixture_datagram_t datagram = fixture_inspect(packet);

    if (packet->host != link->victim->host || packet->from == link->victim)
        return 0;
    if (datagram.is_data && datagram.is_repair)
        link->repair_bytes += datagram.size;
    if (now_ns >= link->until_ns)
        return 0;
    if (link->free_ns > now_ns + SLOW_QUEUE_NS)
        return RMC_NEVER;
    link->free_ns = rmc_max(link->free_ns, now_ns) + packet->size * SLOW_BYTE_NS;
    return rmc_min(link->free_ns, link->until_ns) - now_ns;
}

static void slow_down(slow_link_t *link, const sim_process_t *victim, uint64_t duration_ns)
{
    sim_t *sim = victim->sim;

    *link = (slow_link_t){.victim = victim, .until_ns = sim->now_ns + duration_ns};
    sim->script = cross_slow_link;
    sim->script_arg = link;
}

static bool is_served_apart(const sim_process_t *receiver)
{
    for (unsigned i = 0; i < receiver->sim->process_count; i++) {
        const rmc_receiver_state_t *state =
            inspect_receiver_state(receiver->sim->processes[i], receiver);
        if (state != NULL && state->flow != NULL && rmc_path_is_apart(&state->path))
            return true;
    }
    return false;
}

/* Returns whether the victim was served apart. */
static bool check_steady_stream(sim_t *sim, const sim_process_t *victim)
{
    const unsigned seed = (unsigned)sim->opts.seed;
    uint64_t worst_ns = 0;
    bool was_apart = false;
    slow_link_t link;

    slow_down(&link, victim, 6 * RMC_SECOND);
    while (sim->now_ns < link.until_ns) {
        worst_ns = rmc_max(worst_ns, steady_send(sim, STEADY_INTERVAL_NS, victim));
        was_apart |= is_served_apart(victim);
    }
    cr_assert_lt(fixture_received(victim, fixture_stream(sim)), fixture_stream(sim)->count / 2);
    worst_ns = rmc_max(worst_ns, steady_send(sim, 2 * RMC_SECOND, victim));
    cr_expect_leq(worst_ns, STEADY_DELAY_MAX_NS, "seed %u: the others waited %.0f ms", seed,
                  (double)worst_ns / RMC_MS);

    link.repair_bytes = 0;
    cr_expect_leq(steady_send(sim, RMC_SECOND, NULL), STEADY_INTERVAL_NS, "seed %u", seed);
    cr_expect(!is_served_apart(victim) && link.repair_bytes == 0, "seed %u: still apart", seed);
    fixture_settle(sim, RMC_SECOND);
    steady_expect_all(sim, NULL);
    fixture_end(sim);
    return was_apart;
}

Test(slow_links, a_slow_receiver_delays_no_other_and_returns_without_loss)
{
    for (unsigned seed = 0; seed < 6; seed++) {
        sim_opts_t opts = {.seed = seed, .hosts = 5, .unicast_only = seed % 2};
        sim_t *sim = steady_start(opts, LOG_SIZE, 0);
        cr_assert(check_steady_stream(sim, sim->processes[1 + seed % 4]), "seed %u", seed);
    }
}

static void check_tree(sim_process_t *(*choose)(const sim_t *sim))
{
    for (unsigned seed = 0; seed < 4; seed++) {
        sim_opts_t opts = {.seed = seed, .hosts = 20, .tree = true, .unicast_only = seed % 2};
        sim_t *sim = steady_start(opts, LOG_SIZE, 0);
        check_steady_stream(sim, choose(sim));
    }
}

Test(slow_links, a_slow_leaf_of_a_tree_delays_no_other)
{
    check_tree(steady_relayed_leaf);
}

Test(slow_links, a_slow_relay_delays_no_other)
{
    check_tree(steady_busiest_relay);
}

/* Runs until `until_ns`, or until `count` messages have reached the receiver. Returns the longest
 * time for which it got none. */
static uint64_t longest_gap_ns(const sim_process_t *receiver, uint64_t until_ns, uint64_t count)
{
    sim_t *sim = receiver->sim;
    uint64_t had = 0, had_ns = sim->now_ns, longest_ns = 0;

    while (sim->now_ns < until_ns && had < count && !sim_failed(sim)) {
        sim_run_for(sim, RMC_MS);
        longest_ns = rmc_max(longest_ns, sim->now_ns - had_ns);
        if (fixture_received(receiver, fixture_stream(sim)) > had)
            had_ns = sim->now_ns;
        had = fixture_received(receiver, fixture_stream(sim));
    }
    cr_assert_not(sim_failed(sim), "%s", sim->failure);
    return longest_ns;
}

/* The sender's link is always busy, and the program keeps the log full. The bytes that are in the
 * log when the fault starts last the others for longer than the fault. */
Test(slow_links, a_slow_receiver_returns_to_a_stream_at_full_speed)
{
    enum { COUNT = 4000, SIZE = 6000 };

    for (unsigned seed = 0; seed < 6; seed++) {
        sim_opts_t opts = {.seed = seed, .hosts = 4, .unicast_only = seed % 2};
        /* 5, 2.5 or 1.25 MB/s to each receiver. */
        opts.faults.byte_ns = (opts.unicast_only ? 67U : 200U) << seed / 2;
        sim_t *sim = steady_start(opts, LOG_SIZE, 0);
        const sim_process_t *healthy = sim->processes[1], *victim = sim->processes[3];
        slow_link_t link;

        sim_send(fixture_stream(sim), COUNT, SIZE, SIZE);
        sim_run_for(sim, 200 * RMC_MS);
        slow_down(&link, victim, 350 * RMC_MS);
        uint64_t gap_ns = longest_gap_ns(healthy, link.until_ns, COUNT);
        cr_assert(is_served_apart(victim), "seed %u", seed);
        for (uint64_t had = 0; is_served_apart(victim);) {
            cr_assert_lt(had, COUNT - 200, "seed %u: it stays apart", seed);
            had = fixture_received(healthy, fixture_stream(sim));
            gap_ns = rmc_max(gap_ns, longest_gap_ns(healthy, sim->now_ns + RMC_SECOND, had + 1));
            cr_assert_lt(gap_ns, RMC_SECOND, "seed %u: the stream has stopped", seed);
        }
        cr_expect_leq(gap_ns, STEADY_DELAY_MAX_NS, "seed %u: a gap of %.0f ms", seed,
                      (double)gap_ns / RMC_MS);

        /* Behind a long queue any path may be set apart by mistake, but only for a moment. */
        uint64_t rest_bytes = (COUNT - fixture_received(victim, fixture_stream(sim))) * SIZE;
        link.repair_bytes = 0;
        fixture_settle(sim, 30 * RMC_SECOND);
        cr_expect_lt(link.repair_bytes, rest_bytes / 20, "seed %u: it is apart again", seed);
        steady_expect_all(sim, NULL);
        fixture_end(sim);
    }
}

/* Returns how long 1 MB takes to reach every receiver. */
static uint64_t send_megabyte(sim_t *sim)
{
    sim_stream_t *stream = fixture_stream(sim);
    uint64_t start_ns = sim->now_ns, count = stream->count + 1000;

    sim_send(stream, 1000, 1000, 1000);
    for (unsigned i = 1; i < sim->process_count; i++)
        longest_gap_ns(sim->processes[i], start_ns + 60 * RMC_SECOND, count);
    steady_expect_all(sim, NULL);
    return sim->now_ns - start_ns;
}

/* Every packet is lost with the same chance, whatever its kind and direction. An exchange then
 * takes 1 / (1 - loss)^2 tries, so the loss explains that factor in the time. Probes wait longer
 * than a round trip, and the unluckiest receiver sets the pace, for which the bound allows. */
static void check_loss(sim_opts_t opts, unsigned loss)
{
    enum { RUNS = 3, ALLOWANCE = 4 };
    const double passing = 1 - loss / 1000.0;

    opts.faults.byte_ns = 8;
    sim_t *sim = steady_start(opts, LOG_SIZE, 0);
    double clean_ms = (double)send_megabyte(sim) / RMC_MS, mean_ms = 0;
    double explained_ms = clean_ms / (passing * passing);

    sim->faults.loss = loss;
    for (unsigned run = 0; run < RUNS; run++)
        mean_ms += (double)send_megabyte(sim) / RMC_MS / RUNS;
    cr_expect_leq(mean_ms, ALLOWANCE * explained_ms,
                  "%u hosts, seed %u: 1 MB takes %.0f ms, and the loss explains %.0f ms",
                  opts.hosts, (unsigned)opts.seed, mean_ms, explained_ms);
    sim->faults.loss = 0;
    fixture_end(sim);
}

static void check_loss_in_jobs(unsigned loss)
{
    for (unsigned seed = 0; seed < 4; seed++) {
        check_loss((sim_opts_t){.seed = seed, .hosts = 2}, loss);
        check_loss((sim_opts_t){.seed = seed, .hosts = 5, .unicast_only = seed % 2}, loss);
        check_loss((sim_opts_t){.seed = seed, .hosts = 20, .unicast_only = seed % 2}, loss);
    }
}

Test(slow_links, no_stream_crawls_at_30_percent_loss)
{
    check_loss_in_jobs(300);
}

Test(slow_links, no_stream_crawls_at_50_percent_loss)
{
    check_loss_in_jobs(500);
}

Test(slow_links, a_stream_recovers_at_once_after_seconds_of_long_delay)
{
    for (unsigned seed = 0; seed < 8; seed++) {
        sim_opts_t opts = {
            .seed = seed, .hosts = seed < 4 ? 2 : 5, .unicast_only = seed % 2, .faults.byte_ns = 8};
        sim_t *sim = steady_start(opts, LOG_SIZE, 0);
        const sim_process_t *victim = sim->processes[1];
        const uint64_t delay_ns = seed % 4 < 2 ? 300 * RMC_MS : 1500 * RMC_MS;
        uint64_t clean_ns = send_megabyte(sim);

        sim_crawl(sim, victim->host, delay_ns, 5 * RMC_SECOND);
        /* By the end of this, the last delayed packet has arrived. */
        steady_send(sim, 5 * RMC_SECOND + delay_ns, victim);
        uint64_t took_ns = send_megabyte(sim);
        cr_expect_leq(took_ns, clean_ns + STEADY_DELAY_MAX_NS, "seed %u: 1 MB took %.0f ms", seed,
                      (double)took_ns / RMC_MS);
        fixture_end(sim);
    }
}
