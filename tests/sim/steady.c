#include "steady.h"

#include "inspect.h"

sim_t *steady_start(sim_opts_t opts, size_t log_size, unsigned evict_after_ms)
{
    sim_t *sim = sim_create(&opts);
    rmc_channel_opts_t channel = RMC_CHANNEL_OPTS_INIT;

    channel.log_size = log_size;
    channel.evict_after_ms = evict_after_ms;
    sim_open(sim_start(sim, 0, 0, 0), 0, RMC_XMIT, &channel);
    for (unsigned rank = 1; rank < opts.hosts; rank++)
        fixture_join(sim, rank, rank, RMC_RECV);
    fixture_settle(sim, 2 * RMC_SECOND);
    sim_run_for(sim, 20 * RMC_MS); /* they find out that multicast works */
    fixture_flow(sim, 1);
    return sim;
}

static uint64_t oldest_missing_age_ns(const sim_t *sim, const sim_process_t *except)
{
    const sim_stream_t *stream = fixture_stream(sim);
    uint64_t least = stream->count;

    for (unsigned i = 1; i < sim->process_count; i++) {
        if (sim->processes[i] != except)
            least = rmc_min(least, fixture_received(sim->processes[i], stream));
    }
    return least < stream->count ? sim->now_ns - stream->messages[least].sent_ns : 0;
}

uint64_t steady_send(sim_t *sim, uint64_t duration_ns, const sim_process_t *except)
{
    sim_stream_t *stream = fixture_stream(sim);
    uint64_t worst_ns = 0;

    for (uint64_t passed_ns = 0; passed_ns < duration_ns; passed_ns += RMC_MS) {
        if (passed_ns % STEADY_INTERVAL_NS == 0) {
            sim_send(stream, 1, 1000, 1000);
            cr_assert_not(stream->blocked, "the log is full");
        }
        sim_run_for(sim, RMC_MS);
        cr_assert_not(sim_failed(sim), "%s", sim->failure);
        worst_ns = rmc_max(worst_ns, oldest_missing_age_ns(sim, except));
    }
    return worst_ns;
}

void steady_expect_all(const sim_t *sim, const sim_process_t *except)
{
    const sim_stream_t *stream = fixture_stream(sim);

    for (unsigned i = 1; i < sim->process_count; i++) {
        const sim_process_t *process = sim->processes[i];
        if (process == except)
            continue;
        cr_assert_eq(fixture_received(process, stream), stream->count, "p%u lacks messages", i);
        cr_assert_eq(fixture_events(process, RMC_EVENT_LOSS), 0, "p%u has had a loss", i);
    }
}

sim_process_t *steady_busiest_relay(const sim_t *sim)
{
    sim_process_t *found = sim->processes[1];

    for (unsigned i = 2; i < sim->process_count; i++) {
        if (inspect_receivers_below(sim->processes[i]) > inspect_receivers_below(found))
            found = sim->processes[i];
    }
    cr_assert_gt(inspect_receivers_below(found), 0, "nobody relays");
    return found;
}

sim_process_t *steady_relayed_leaf(const sim_t *sim)
{
    sim_process_t *found = NULL;

    for (unsigned i = 1; i < sim->process_count && found == NULL; i++) {
        sim_process_t *process = sim->processes[i];
        if (inspect_receivers_below(process) == 0 &&
            inspect_receiver_state(sim->processes[0], process) == NULL)
            found = process;
    }
    cr_assert_not_null(found, "the sender serves every leaf itself");
    return found;
}
