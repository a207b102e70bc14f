/* Which receivers relay: not a silent one, and not the same one for every stream. */
#include "steady.h"

#include "inspect.h"

#define HOSTS 24U

static void unplug(sim_process_t *process, uint64_t duration_ns)
{
    for (unsigned other = 0; other < HOSTS; other++) {
        if (other == process->host)
            continue;
        sim_cut(process->sim, other, process->host, duration_ns);
        sim_cut(process->sim, process->host, other, duration_ns);
    }
}

/* The sender's child whose subtree has the receiver. */
static sim_process_t *head_of_branch(const sim_process_t *receiver)
{
    const sim_t *sim = receiver->sim;
    const rmc_send_stream_t *stream = RMC_LIST_FIRST(
        &rmc_node_streams(sim->processes[0]->node)->sending, rmc_send_stream_t, in_streams);

    RMC_LIST_EACH (rmc_subtree_t, subtree, &stream->fanout->subtrees, in_fanout) {
        RMC_LIST_EACH (rmc_fanout_receiver_t, member, &subtree->receivers, in_list) {
            if (member->member.rank == receiver->rank)
                return sim->processes[rmc_subtree_child(subtree)->member.rank];
        }
    }
    cr_assert_fail("no subtree has p%u", receiver->index);
    return NULL;
}

static void check_bypass(void (*silence)(sim_process_t *process, uint64_t duration_ns))
{
    for (unsigned seed = 0; seed < 4; seed++) {
        sim_opts_t opts = {.seed = seed, .hosts = HOSTS, .tree = true, .unicast_only = seed % 2};
        sim_t *sim = steady_start(opts, RMC_MIB, 0);
        sim_process_t *relay = steady_busiest_relay(sim);

        steady_send(sim, RMC_SECOND, NULL);
        silence(relay, 3 * RMC_SECOND);
        uint64_t worst_ns = steady_send(sim, 4 * RMC_SECOND, relay);
        cr_expect_leq(worst_ns, STEADY_DELAY_MAX_NS, "seed %u: the others waited %.0f ms", seed,
                      (double)worst_ns / RMC_MS);
        cr_expect_eq(inspect_receivers_below(relay), 0, "seed %u: a suspect relays", seed);

        worst_ns = steady_send(sim, RMC_SUSPECT_NS + RMC_SECOND, NULL);
        cr_expect_leq(worst_ns, STEADY_INTERVAL_NS, "seed %u: its return took %.0f ms", seed,
                      (double)worst_ns / RMC_MS);
        fixture_settle(sim, RMC_SECOND);
        steady_expect_all(sim, NULL);

        /* It displaces no relay, but takes the next place that falls free. */
        sim_process_t *head = head_of_branch(relay);
        cr_assert_neq(head, relay, "seed %u: the sender still serves it", seed);
        sim_quit(head, 1000);
        fixture_flow(sim, 1);
        cr_expect_gt(inspect_receivers_below(relay), 0, "seed %u: it never relays again", seed);
        fixture_end(sim);
    }
}

Test(relay_choice, an_unplugged_relay_is_bypassed_and_later_relays_again)
{
    check_bypass(unplug);
}

Test(relay_choice, a_stopped_relay_is_bypassed_and_later_relays_again)
{
    check_bypass(sim_stop);
}

static unsigned parent_changes;

static void count_parent_changes(rmc_log_level_t level, const char *text, void *process)
{
    (void)process;
    parent_changes += level == RMC_LOG_DEBUG && strstr(text, "now comes through") != NULL;
}

/* The relay hears one former child again long before it hears that it has been bypassed. */
Test(relay_choice, a_bypassed_relay_does_not_compete_for_its_former_children)
{
    for (unsigned seed = 0; seed < 6; seed++) {
        sim_opts_t opts = {.seed = seed,
                           .hosts = HOSTS,
                           .tree = true,
                           .unicast_only = seed % 2,
                           .on_log = count_parent_changes,
                           .log_level = RMC_LOG_DEBUG};
        sim_t *sim = steady_start(opts, RMC_MIB, 0);
        const sim_process_t *relay = steady_busiest_relay(sim);
        unsigned child = 1;

        while (inspect_receiver_state(relay, sim->processes[child]) == NULL)
            child++;
        for (unsigned host = 0; host < HOSTS; host++) {
            if (host != relay->host)
                sim_cut(sim, host, relay->host, host == child ? 300 * RMC_MS : 2 * RMC_SECOND);
        }
        parent_changes = 0;
        cr_expect_leq(steady_send(sim, 3 * RMC_SECOND, relay), STEADY_DELAY_MAX_NS, "seed %u",
                      seed);
        cr_expect(parent_changes > 0 && parent_changes <= HOSTS, "seed %u: %u changes", seed,
                  parent_changes);
        fixture_settle(sim, 5 * RMC_SECOND);
        steady_expect_all(sim, NULL);
        fixture_end(sim);
    }
}

static uint64_t count_data_sent(const sim_packet_t *packet, void *bytes_from)
{
    fixture_datagram_t datagram = fixture_inspect(packet);

    if (datagram.is_data)
        ((uint64_t *)bytes_from)[packet->from->host] += datagram.size;
    return 0;
}

Test(relay_choice, no_host_sends_twice_its_share_when_all_send)
{
    for (unsigned seed = 0; seed < 2; seed++) {
        sim_t *sim = sim_create(
            &(sim_opts_t){.seed = seed, .hosts = HOSTS, .tree = true, .unicast_only = true});
        uint64_t bytes_from[HOSTS] = {0}, total = 0, most = 0;

        for (unsigned rank = 0; rank < HOSTS; rank++)
            fixture_join(sim, rank, rank, RMC_BIDIR);
        fixture_settle(sim, 2 * RMC_SECOND);
        sim->script = count_data_sent;
        sim->script_arg = bytes_from;
        for (unsigned rank = 0; rank < HOSTS; rank++)
            sim_send(sim->processes[rank]->app->streams[0], 5, 1000, 1000);
        fixture_settle(sim, 2 * RMC_SECOND);

        for (unsigned host = 0; host < HOSTS; host++) {
            total += bytes_from[host];
            most = rmc_max(most, bytes_from[host]);
        }
        cr_assert_geq(total, UINT64_C(5000) * HOSTS * (HOSTS - 1));
        cr_expect_lt(most * HOSTS, 2 * total, "seed %u: a host sends %.1f shares", seed,
                     (double)(most * HOSTS) / (double)total);
        fixture_end(sim);
    }
}
