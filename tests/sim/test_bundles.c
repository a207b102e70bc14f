/* Small messages of different streams share packets. */
#include "plain.h"

#define CHANNELS 200U
#define ROUNDS 20U
#define RANKS 4U

static uint64_t next_seq[RANKS][CHANNELS];
static rmc_channel_t *channels[CHANNELS];

static void on_message(const rmc_message_t *message, void *next)
{
    uint64_t seq;

    memcpy(&seq, (const char *)message->data + message->size - sizeof seq, sizeof seq);
    cr_assert_eq(seq, (*(uint64_t *)next)++);
}

static void open_channels(sim_process_t *process)
{
    rmc_channel_opts_t opts = RMC_CHANNEL_OPTS_INIT;

    opts.log_size = 256 * RMC_KIB;
    sim_enter(process);
    for (unsigned i = 0; i < CHANNELS; i++) {
        rmc_channel_t *channel;
        cr_assert_eq(rmc_channel_open_number(process->node, RMC_CHANNEL_FIRST + i,
                                             process->rank == 0 ? RMC_XMIT : RMC_RECV, &opts,
                                             &channel),
                     0);
        next_seq[process->rank][i] = 0;
        if (process->rank == 0)
            channels[i] = channel;
        else
            rmc_subscribe(channel, PLAIN_TAG, 0, on_message, &next_seq[process->rank][i]);
    }
    sim_leave(process);
}

/* Returns how many packets all nodes have sent for the messages. */
static uint64_t spread(sim_opts_t opts, unsigned ranks, sim_faults_t faults, size_t most_size)
{
    static uint64_t words[512];
    uint64_t packets = 0;

    opts.hosts = ranks;
    sim_t *sim = sim_create(&opts);
    for (unsigned rank = 0; rank < ranks; rank++)
        open_channels(plain_start(sim, rank, rank, RMC_RECV, NULL)->process);
    sim_run_for(sim, 3 * RMC_SECOND);
    faults.delay_ns = sim->faults.delay_ns;
    sim->faults = faults;

    for (unsigned rank = 0; rank < ranks; rank++)
        sim->processes[rank]->usage.packets_out = 0;
    for (uint64_t round = 0; round < ROUNDS; round++) {
        sim_enter(sim->processes[0]);
        for (unsigned i = 0; i < CHANNELS; i++) {
            size_t count = 1 + sim_random(sim, most_size / sizeof *words);
            words[count - 1] = round;
            cr_assert_eq(rmc_send(channels[i], PLAIN_TAG, words, count * sizeof *words, 0), 0);
        }
        sim_leave(sim->processes[0]);
        sim_run_for(sim, 20 * RMC_MS);
    }
    for (unsigned rank = 0; rank < ranks; rank++)
        packets += sim->processes[rank]->usage.packets_out;
    sim_run_for(sim, 20 * RMC_SECOND);
    cr_assert_not(sim_failed(sim), "%s", sim->failure);

    for (unsigned i = CHANNELS; i < ranks * CHANNELS; i++)
        cr_assert_eq(next_seq[i / CHANNELS][i % CHANNELS], ROUNDS, "rank %u", i / CHANNELS);
    sim->faults = (sim_faults_t){.delay_ns = faults.delay_ns};
    plain_end(sim);
    return packets;
}

Test(bundles, small_messages_and_their_acknowledgements_share_packets)
{
    const sim_opts_t jobs[] = {{0}, {.sealed = true}, {.fabric = SIM_FABRIC_AND_UDP}};

    for (size_t i = 0; i < RMC_COUNT(jobs); i++) {
        uint64_t packets = spread(jobs[i], 2, (sim_faults_t){0}, 32);
        cr_assert_lt(packets, CHANNELS * ROUNDS / 4, "job %zu: %u packets", i, (unsigned)packets);
    }
}

Test(bundles, datagrams_that_are_split_between_packets_survive_loss_and_reordering)
{
    const sim_faults_t rough = {
        .loss = 100, .duplication = 100, .lateness = 200, .blockage = 50, .late_ns = RMC_MS};

    for (unsigned seed = 0; seed < 4; seed++)
        spread((sim_opts_t){.seed = seed, .tree = seed & 1, .unicast_only = seed & 2}, RANKS, rough,
               3000);
}

Test(bundles, small_messages_get_through_a_path_on_which_full_packets_vanish)
{
    spread((sim_opts_t){0}, 2, (sim_faults_t){.path_mtu = 1000, .black_hole = true}, 32);
}
