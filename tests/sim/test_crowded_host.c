/* Many nodes on one host. */
#include "plain.h"

#include "runtime/node.h"

#define RANKS 60U

static unsigned count_unread(const sim_process_t *from, const sim_process_t *to)
{
    for (const sim_control_block_t *block = from->control_blocks; block; block = block->next) {
        if (block->other == to)
            return block->queued;
    }
    return 0;
}

Test(crowded_host, nodes_seldom_repeat_a_packet_that_a_busy_neighbour_has_yet_to_read)
{
    sim_t *sim = sim_create(&(sim_opts_t){.seed = 1, .hosts = 1});
    plain_t *ranks[RANKS];
    unsigned unread = 0;

    for (unsigned rank = 0; rank < RANKS; rank++)
        ranks[rank] = plain_start(sim, 0, rank, RMC_RECV, NULL);
    sim_run_for(sim, 3 * RMC_SECOND);

    plain_t *busy = ranks[RANKS - 1];
    rmc_name_t name = rmc_node_name(busy->process->node);
    sim_stop(busy->process, RMC_SECOND);
    for (unsigned rank = 0; rank < RANKS - 1; rank++) {
        sim_process_t *process = ranks[rank]->process;
        sim_enter(process);
        cr_assert_eq(rmc_send_direct(process->node, &name, PLAIN_TAG, "x", 1, 0), 0);
        sim_leave(process);
    }
    sim_run_for(sim, 900 * RMC_MS);

    for (unsigned rank = 0; rank < RANKS - 1; rank++)
        unread += count_unread(ranks[rank]->process, busy->process);
    cr_assert_geq(unread, RANKS - 1);
    cr_assert_leq(unread, 6 * RANKS, "%u packets wait", unread);
    sim_run_for(sim, 3 * RMC_SECOND);
    plain_end(sim);
}

/* A parent keeps asking a child that lacks a change, and each question puts repeats off. */
Test(crowded_host, a_change_that_a_neighbour_had_no_memory_for_is_sent_again)
{
    sim_t *sim = sim_create(&(sim_opts_t){.seed = 1, .hosts = 1});
    plain_t *ranks[RANKS];
    rmc_channel_t *channel;

    for (unsigned rank = 0; rank < RANKS; rank++) {
        ranks[rank] = plain_start(sim, 0, rank, RMC_RECV, NULL);
        sim_run_for(sim, 10 * RMC_MS);
    }
    sim_process_t *root = ranks[0]->process, *child = ranks[1]->process;
    sim_run_for(sim, 3 * RMC_SECOND);

    sim_enter(root);
    cr_assert_eq(rmc_channel_open(root->node, "b", RMC_RECV, NULL, &channel), 0);
    sim_leave(root);
    while (rmc_membership_view(rmc_node_membership(root->node)) ==
           rmc_membership_view(rmc_node_membership(child->node)))
        cr_assert(sim_step(sim, RMC_NEVER));
    child->fail_countdown = 1;
    sim_run_for(sim, 500 * RMC_MS);

    cr_assert(child->starved);
    cr_assert_eq(rmc_membership_view(rmc_node_membership(child->node)),
                 rmc_membership_view(rmc_node_membership(root->node)));
    plain_end(sim);
}
