#include "random_job.h"

/* Longer than this, refusals and silence together are proof of death. */
#define REJECTION_MAX_NS (850 * RMC_MS)

/* A fault of one host. */
typedef struct fault {
    rmc_timer_t timer;
    run_t *run;
    unsigned slot;
    unsigned host;
    uint64_t end_ns;

    /* If it flaps. */
    unsigned directions;
    uint64_t down_ns, up_ns;
} fault_t;

uint64_t run_draw_outage_ns(run_t *run)
{
    sim_t *sim = run->sim;
    uint64_t long_ns = run_dead_after_ns(run) / 4 * (3 + sim_random(sim, 3));
    return sim_chance(sim, 150) ? long_ns : sim_random(sim, ONE_OF(sim, 5, 50, 500) * RMC_MS);
}

void run_draw_network(sim_t *dice, sim_faults_t *faults)
{
    faults->loss = ONE_OF(dice, 0, 0, 10, 50, 100, 300);
    faults->duplication = ONE_OF(dice, 0, 0, 20, 200);
    faults->lateness = ONE_OF(dice, 0, 0, 20, 300);
    faults->late_ns = ONE_OF(dice, 100, 2000, 30000) * RMC_US;
    faults->blockage = ONE_OF(dice, 0, 0, 0, 50);
    faults->byte_ns = ONE_OF(dice, 0, 0, 1, 40);
    faults->queue_ns = ONE_OF(dice, 0, 2, 20) * RMC_MS;
}

void run_change_network(run_t *run)
{
    sim_t *sim = run->sim;

    sim->last_rough_ns = rmc_max(sim->last_rough_ns, sim->now_ns);
    run_draw_network(sim, &sim->faults);
    sim->faults.no_multicast = sim_chance(sim, 400);
    sim->faults.path_mtu = ONE_OF(sim, 0, 0, 0, 1280);
    sim->faults.black_hole = sim_chance(sim, 500);
}

/* Such a fault is no outage: the job must work throughout. */
void run_break_fabric(sim_process_t *process)
{
    sim_t *sim = process->sim;
    uint64_t until_ns = sim->now_ns + sim_random(sim, ONE_OF(sim, 100, 2000, 5000) * RMC_MS);
    unsigned directions = ONE_OF(sim, RMC_XMIT, RMC_RECV, RMC_BIDIR, 0);

    sim_trace(process, "has a fault of the fabric in direction %u", directions);
    sim->last_rough_ns = rmc_max(sim->last_rough_ns, until_ns);
    if (directions & RMC_XMIT)
        process->fabric.mute_until_ns = until_ns;
    if (directions & RMC_RECV)
        process->fabric.deaf_until_ns = until_ns;
    process->fabric.cannot_pin = directions == 0;
}

static uint64_t time_left_ns(const fault_t *fault)
{
    return rmc_excess(fault->end_ns, fault->run->sim->now_ns);
}

/* Directions are those of host `own`. */
static void cut_link(sim_t *sim, unsigned own, unsigned other, unsigned directions,
                     uint64_t duration_ns)
{
    if (own != other && (directions & RMC_XMIT))
        sim_cut(sim, own, other, duration_ns);
    if (own != other && (directions & RMC_RECV))
        sim_cut(sim, other, own, duration_ns);
}

static void cut_host(const fault_t *fault, unsigned directions, uint64_t duration_ns)
{
    sim_t *sim = fault->run->sim;
    for (unsigned other = 0; other < sim->opts.hosts; other++)
        cut_link(sim, fault->host, other, directions, duration_ns);
}

static unsigned draw_directions(sim_t *sim)
{
    return ONE_OF(sim, RMC_XMIT, RMC_RECV, RMC_BIDIR, RMC_BIDIR);
}

static void make_deaf(fault_t *fault)
{
    cut_host(fault, RMC_RECV, time_left_ns(fault));
}

static void make_mute(fault_t *fault)
{
    cut_host(fault, RMC_XMIT, time_left_ns(fault));
}

static void isolate(fault_t *fault)
{
    cut_host(fault, RMC_BIDIR, time_left_ns(fault));
}

static void on_flap(rmc_timer_t *timer)
{
    fault_t *fault = RMC_OWNER(timer, fault_t, timer);
    sim_t *sim = fault->run->sim;
    uint64_t down_ns = fault->down_ns / 2 + sim_random(sim, fault->down_ns);
    uint64_t period_ns = down_ns + fault->up_ns / 2 + sim_random(sim, fault->up_ns);

    cut_host(fault, fault->directions, rmc_min(down_ns, time_left_ns(fault)));
    if (period_ns < time_left_ns(fault))
        rmc_timer_arm(&sim->timers, timer, sim->now_ns + period_ns);
}

static void flap(fault_t *fault)
{
    sim_t *sim = fault->run->sim;

    fault->directions = draw_directions(sim);
    fault->down_ns = run_dead_after_ns(fault->run) / ONE_OF(sim, 3, 10, 40);
    fault->up_ns = run_dead_after_ns(fault->run) / ONE_OF(sim, 3, 10, 40);
    fault->timer.fire = on_flap;
    on_flap(&fault->timer);
}

static void crawl(fault_t *fault)
{
    sim_t *sim = fault->run->sim;
    sim_crawl(sim, fault->host, ONE_OF(sim, 0, 0, 400, 2000) * RMC_MS, time_left_ns(fault));
}

static void stop(sim_process_t *process, uint64_t duration_ns)
{
    if (process != NULL && sim_is_free(process))
        sim_stop(process, duration_ns);
}

static void stop_process(fault_t *fault)
{
    stop(fault->run->processes[fault->slot], time_left_ns(fault));
}

static void stop_host(fault_t *fault)
{
    RMC_LIST_EACH (sim_process_t, process, &fault->run->sim->hosts[fault->host].processes, in_host)
        stop(process, time_left_ns(fault));
}

/* The other end is often a steady sender or the first host, whose links surely carry traffic. */
static void cut_one_link(fault_t *fault)
{
    const run_t *run = fault->run;
    sim_t *sim = run->sim;
    unsigned any = sim_random(sim, sim->opts.hosts);
    unsigned other = ONE_OF(sim, any, any, 0, run->steady_senders[0] % sim->opts.hosts);

    cut_link(sim, fault->host, other, draw_directions(sim), time_left_ns(fault));
}

static void partition(fault_t *fault)
{
    sim_t *sim = fault->run->sim;
    unsigned chance = ONE_OF(sim, 150, 300, 450);
    bool inside[SLOTS_MAX] = {false};

    for (unsigned host = 0; host < sim->opts.hosts; host++)
        inside[host] = host == fault->host || sim_chance(sim, chance);
    for (unsigned a = 0; a < sim->opts.hosts; a++) {
        for (unsigned b = 0; b < sim->opts.hosts; b++) {
            if (inside[a] != inside[b])
                sim_cut(sim, a, b, time_left_ns(fault));
        }
    }
}

static void reject(fault_t *fault)
{
    sim_t *sim = fault->run->sim;
    uint64_t duration_ns = 1 + sim_random(sim, REJECTION_MAX_NS);

    sim_reject(sim, fault->host, sim_chance(sim, 500), rmc_min(duration_ns, time_left_ns(fault)));
}

static const struct {
    const char *name;
    void (*inject)(fault_t *fault);
} kinds[] = {
    {"deaf", make_deaf},
    {"mute", make_mute},
    {"isolated", isolate},
    {"flapping", flap},
    {"crawling", crawl},
    {"stopped process", stop_process},
    {"stopped host", stop_host},
    {"cut link", cut_one_link},
    {"cut link", cut_one_link},
    {"partition", partition},
    {"rejecting firewall", reject},
};

static void on_strike(rmc_timer_t *timer)
{
    fault_t *fault = RMC_OWNER(timer, fault_t, timer);
    sim_t *sim = fault->run->sim;
    const sim_process_t *victim = fault->run->processes[fault->slot];
    size_t index = sim_random(sim, RMC_COUNT(kinds));

    if (victim == NULL)
        return;
    fault->host = victim->host;
    sim_trace(victim, "has a fault on host %u for %.3f ms: %s", fault->host,
              (double)time_left_ns(fault) / RMC_MS, kinds[index].name);
    kinds[index].inject(fault);
}

void run_plan_fault(run_t *run, unsigned slot, uint64_t delay_ns, uint64_t duration_ns)
{
    sim_t *sim = run->sim;
    fault_t *fault = sim_allocate(sim, sizeof *fault);

    fault->timer.fire = on_strike;
    fault->run = run;
    fault->slot = slot;
    fault->end_ns = sim->now_ns + delay_ns + duration_ns;
    run->faults_end_ns = rmc_max(run->faults_end_ns, fault->end_ns);
    rmc_timer_arm(&sim->timers, &fault->timer, sim->now_ns + delay_ns);
}

/* One change at a time leaves every host in touch, so none of them excuses anything. */
static void rewire(rmc_timer_t *timer)
{
    run_t *run = RMC_OWNER(timer, run_t, rewiring);
    sim_t *sim = run->sim;
    unsigned victim = sim_random(sim, sim->opts.hosts);
    unsigned network = sim_chance(sim, 200);
    uint64_t duration_ns = ONE_OF(sim, 30, 300, 3000, 8000) * RMC_MS;
    bool everywhere = sim_chance(sim, 500);

    if (run->actions_left == 0)
        return;
    if (sim_chance(sim, 250)) {
        sim_renumber(sim, victim);
    } else {
        for (unsigned host = 0; host < sim->opts.hosts; host++) {
            if (everywhere || host == victim)
                sim_unplug(sim, host, network, duration_ns);
        }
    }
    rmc_timer_arm(&sim->timers, timer, sim->now_ns + duration_ns + RMC_SECOND);
}

void run_begin_rewiring(run_t *run)
{
    run->rewiring.fire = rewire;
    rmc_timer_arm(&run->sim->timers, &run->rewiring,
                  run->sim->now_ns + sim_random(run->sim, 300 * RMC_MS));
}
