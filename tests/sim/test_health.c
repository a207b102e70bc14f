/* The record of who was healthy, which every excuse of the checker rests on. */
#include "health.h"

#include <criterion/criterion.h>

#define DEAD_AFTER_MS 2000
#define LONG_NS (3 * RMC_SECOND)

static sim_t *sim;

static void ignore(const rmc_event_t *event, void *arg)
{
    (void)event;
    (void)arg;
}

static void begin(unsigned hosts)
{
    sim = sim_create(&(sim_opts_t){.hosts = hosts, .dead_after_ms = DEAD_AFTER_MS});
    for (unsigned host = 0; host < hosts; host++)
        sim_spawn(sim, host, host, ignore, 0);
    sim_run_for(sim, 2 * RMC_SECOND);
}

static void end(void)
{
    sim_destroy(sim);
}

/* Cuts each host in the first set off from each in the second, in that direction. */
static void cut(unsigned from_set, unsigned to_set, uint64_t duration_ns)
{
    for (unsigned from = 0; from < sim->opts.hosts; from++) {
        for (unsigned to = 0; to < sim->opts.hosts; to++) {
            if ((from_set >> from & 1) && (to_set >> to & 1))
                sim_cut(sim, from, to, duration_ns);
        }
    }
}

static unsigned removable_after(uint64_t duration_ns)
{
    unsigned set = 0;

    sim_run_for(sim, duration_ns);
    for (unsigned i = 0; i < sim->process_count; i++)
        set |= (unsigned)sim_was_removable(sim->processes[i], sim->now_ns) << i;
    return set;
}

TestSuite(health, .fini = end);

Test(health, a_cut_link_excuses_nobody_while_a_detour_runs)
{
    begin(3);
    cut(0x1, 0x2, 2 * LONG_NS);
    cr_assert_eq(removable_after(LONG_NS), 0);
    sim_stop(sim->processes[2], LONG_NS);
    cr_assert_eq(removable_after(LONG_NS), 0x7);
}

Test(health, a_long_partition_excuses_the_smaller_side_for_a_time)
{
    begin(5);
    cut(0x03, 0x1c, LONG_NS);
    cr_assert_eq(removable_after(RMC_SECOND), 0);
    cr_assert_eq(removable_after(LONG_NS), 0x03);
    cr_assert_eq(removable_after(5 * RMC_SECOND), 0);
}

Test(health, a_side_that_loses_its_majority_before_the_sides_meet_is_excused)
{
    begin(5);
    cut(0x03, 0x1c, LONG_NS);
    sim_run_for(sim, LONG_NS);
    sim_kill(sim->processes[3]);
    sim_kill(sim->processes[4]);
    cr_assert_eq(removable_after(RMC_MS) & 0x07, 0x07);
}

Test(health, two_nodes_that_no_single_detour_joins_are_both_excused)
{
    begin(5);
    cut(0x1, 0x1c, LONG_NS);
    cut(0x2, 0x8, LONG_NS);
    cr_assert_eq(removable_after(LONG_NS), 0x9);
}

Test(health, short_outages_with_breaks_between_them_excuse_nobody)
{
    begin(3);
    for (int i = 0; i < 10; i++) {
        cut(0x6, 0x1, RMC_SECOND);
        cr_assert_eq(removable_after(2 * RMC_SECOND), 0);
    }
}

Test(health, a_failed_allocation_excuses_only_its_own_process)
{
    begin(3);
    sim->processes[1]->fail_countdown = 1;
    cr_assert(sim_heap_refuses(sim->processes[1]));
    cr_assert_eq(removable_after(RMC_SECOND), 0x2);
    cr_assert_eq(removable_after(5 * RMC_SECOND), 0);
}
