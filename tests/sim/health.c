#include "health.h"

/* An outage of this many tenths of dead_after may end in removal: heartbeats that are lost on
 * either side of it add to the silence. */
#define REMOVABLE_TENTHS 7
/* A new node waits half a second for a host, and its last hello leaves somewhat before that. */
#define DISTURBING_NS (400 * RMC_MS)
/* A refusal is proof of death together with this much silence. With the wait for the next
 * heartbeat, any more would leave a killed process unreported for over 1.5 s. */
#define REFUSED_SILENCE_NS (900 * RMC_MS)
/* For this much of that time it must be unheard too. Its last heartbeat was before that. */
#define REFUSED_UNHEARD_NS (650 * RMC_MS)
/* A member that is silent for this long may not count towards its side of a partition. */
#define SUSPECT_NS RMC_SECOND
/* A new node looks for the job for at most this long before it founds a view. */
#define SEARCH_NS RMC_SECOND
#define FIRST_HOSTS 9U
/* A fault has effects for this long after its end, or dead_after longer if it allows removal. */
#define RECOVERY_NS (3 * RMC_SECOND)
/* A program needs up to this long to get through what it has held up. */
#define CATCH_UP_NS (2 * RMC_SECOND)

typedef struct graph {
    unsigned count;
    sim_process_t *running[SIM_PROCESSES_MAX];
    bool in_touch[SIM_PROCESSES_MAX][SIM_PROCESSES_MAX];
} graph_t;

static uint64_t dead_after_ns(const sim_t *sim)
{
    return sim->opts.dead_after_ms * RMC_MS;
}

static uint64_t removal_lasts_ns(const sim_t *sim)
{
    return dead_after_ns(sim) + RECOVERY_NS;
}

static bool is_recent(uint64_t at_ns, uint64_t lasts_ns, uint64_t since_ns)
{
    return at_ns != 0 && at_ns + lasts_ns >= since_ns;
}

/* Assessing one moment. */

/* When packets will pass again. */
static uint64_t blocked_until_ns(const sim_t *sim, unsigned from, unsigned to)
{
    const sim_host_t *a = &sim->hosts[from];
    const sim_host_t *b = &sim->hosts[to];
    sim_route_t route = sim_route(sim, from, to);

    if (from == to)
        return 0;
    return rmc_max(
        rmc_max(rmc_max(route.cut_until_ns, route.scripted_until_ns),
                rmc_max(a->crawling_until_ns, b->crawling_until_ns)),
        rmc_max(a->rejects_both_ways ? a->rejecting_until_ns : 0, b->rejecting_until_ns));
}

/* Whether something that ends at `until_ns` holds at the moment being assessed. If so, its end is
 * assessed too. */
static bool holds(sim_t *sim, uint64_t until_ns)
{
    if (until_ns <= sim->assessed_ns)
        return false;
    sim->reassess_ns = rmc_min(sim->reassess_ns, until_ns);
    return true;
}

static bool is_direct(sim_t *sim, const sim_process_t *a, const sim_process_t *b)
{
    return !holds(sim, rmc_max(blocked_until_ns(sim, a->host, b->host),
                               blocked_until_ns(sim, b->host, a->host)));
}

static void connect_graph(sim_t *sim, graph_t *graph)
{
    bool direct[SIM_PROCESSES_MAX][SIM_PROCESSES_MAX];

    for (unsigned a = 0; a < graph->count; a++) {
        for (unsigned b = 0; b <= a; b++)
            direct[a][b] = direct[b][a] = is_direct(sim, graph->running[a], graph->running[b]);
    }
    for (unsigned a = 0; a < graph->count; a++) {
        for (unsigned b = 0; b <= a; b++) {
            bool in_touch = direct[a][b];
            for (unsigned via = 0; via < graph->count && !in_touch; via++)
                in_touch = direct[a][via] && direct[b][via];
            graph->in_touch[a][b] = graph->in_touch[b][a] = in_touch;
        }
    }
}

/* Lists all that are connected to `first` by any chain, and returns how many there are. */
static unsigned collect_side(const graph_t *graph, unsigned first, bool *seen, unsigned *side)
{
    unsigned size = 0;

    seen[first] = true;
    side[size++] = first;
    for (unsigned i = 0; i < size; i++) {
        for (unsigned other = 0; other < graph->count; other++) {
            if (!seen[other] && graph->in_touch[side[i]][other]) {
                seen[other] = true;
                side[size++] = other;
            }
        }
    }
    return size;
}

/* Only a process that is in touch with its whole side is in every largest group of that side. */
static void mark_healthy(const graph_t *graph)
{
    bool seen[SIM_PROCESSES_MAX] = {false};
    unsigned order[SIM_PROCESSES_MAX];
    unsigned *largest = order;
    unsigned listed = 0, largest_size = 0, second_size = 0, core_size = 0;

    for (unsigned i = 0; i < graph->count; i++) {
        unsigned size = seen[i] ? 0 : collect_side(graph, i, seen, order + listed);
        second_size = rmc_max(second_size, rmc_min(size, largest_size));
        if (size > largest_size) {
            largest = order + listed;
            largest_size = size;
        }
        listed += size;
    }
    for (unsigned i = 0; i < largest_size; i++) {
        unsigned touched = 0;
        for (unsigned other = 0; other < graph->count; other++)
            touched += graph->in_touch[largest[i]][other];
        if (touched == largest_size)
            largest[core_size++] = largest[i];
    }
    for (unsigned i = 0; i < core_size && core_size + (core_size < largest_size) > second_size; i++)
        graph->running[largest[i]]->health.is.unhealthy = false;
}

/* The larger side of a partition may change as processes start and end. A side that was once the
 * smaller stays unhealthy until the partition heals, as it may have been given up by then. A
 * process that starts on such a side takes over the side's view, and with it the length of the
 * outage. */
static void mark_sides(const graph_t *graph)
{
    bool any_healthy = false;

    for (unsigned a = 0; a < graph->count; a++)
        any_healthy |= !graph->running[a]->health.is.unhealthy;
    for (unsigned a = 0; a < graph->count; a++) {
        sim_health_t *own = &graph->running[a]->health;
        for (unsigned b = 0; b < graph->count; b++) {
            bool *cut = &own->cut_from[graph->running[b]->index];
            *cut = !graph->in_touch[a][b] &&
                   (*cut || (own->is.unhealthy &&
                             (!any_healthy || !graph->running[b]->health.is.unhealthy)));
        }
    }
    for (unsigned a = 0; a < graph->count; a++) {
        const sim_t *sim = graph->running[a]->sim;
        sim_health_t *own = &graph->running[a]->health;
        for (unsigned i = 0; i < sim->process_count; i++)
            own->is.unhealthy |= own->cut_from[i] && sim->processes[i]->alive &&
                                 !sim->processes[i]->health.is.claimant;
        for (unsigned b = 0; b < graph->count; b++) {
            const sim_health_t *other = &graph->running[b]->health;

            if (b >= a || !graph->in_touch[a][b] || !other->is.unhealthy ||
                own->born_ns + SEARCH_NS < graph->running[a]->sim->assessed_ns)
                continue;
            own->sum.unhealthy_ns = rmc_max(own->sum.unhealthy_ns, other->sum.split_ns);
            own->sum.split_ns = rmc_max(own->sum.split_ns, other->sum.split_ns);
            for (unsigned i = 0; i < SIM_PROCESSES_MAX; i++)
                own->cut_from[i] |= other->cut_from[i];
        }
    }
}

static bool lists(const sim_process_t *process, unsigned host)
{
    /* In a large job, a node that has met any other asks no more than the first hosts. */
    if (process->sim->opts.tree && host >= FIRST_HOSTS && host != process->host)
        return false;
    for (unsigned i = 0; process->seed_hosts != NULL && i < process->seed_host_count; i++) {
        if (process->seed_hosts[i] == host)
            return true;
    }
    return process->seed_hosts == NULL || host == process->host;
}

/* A new process must find an older one itself. Once it has missed them, they may find it too. */
static void mark_apart(sim_t *sim, sim_process_t *process)
{
    sim_health_t *health = &process->health;
    bool searching = sim->assessed_ns < health->born_ns + SEARCH_NS;
    bool has_elder = false;
    bool lists_elder = false;

    if (!searching && !is_recent(health->last.apart_ns, RECOVERY_NS, sim->assessed_ns))
        return;
    for (unsigned i = 0; i < process->index; i++) {
        const sim_process_t *elder = sim->processes[i];
        const sim_condition_t *is = &elder->health.is;

        has_elder |= elder->alive;
        if (!elder->alive || is->unlisted || is->claimant ||
            is_recent(elder->health.last.starved_ns, RECOVERY_NS, sim->assessed_ns) ||
            !(lists(process, elder->host) || (!searching && lists(elder, process->host))))
            continue;
        /* In a large job, a node that has met another does not go through its own list. */
        if (sim->opts.tree && elder->seed_hosts != NULL &&
            sim->assessed_ns < elder->health.born_ns + SEARCH_NS && searching)
            continue;
        if (!is->stopped && !is->apart && is_direct(sim, process, elder))
            return;
        lists_elder |= !holds(sim, sim->hosts[elder->host].rejecting_until_ns);
    }
    holds(sim, health->born_ns + SEARCH_NS);
    health->is.apart = has_elder;
    health->is.unlisted = has_elder && !lists_elder;
}

static bool is_mute(sim_t *sim, const sim_process_t *process)
{
    bool mute = false;
    for (unsigned host = 0; host < sim->opts.hosts; host++)
        mute |= holds(sim, blocked_until_ns(sim, process->host, host));
    return mute;
}

static void mark_claims(const sim_t *sim, sim_process_t *process)
{
    for (unsigned i = 0; i < process->index && process->rank != RMC_RANK_NONE; i++) {
        sim_process_t *elder = sim->processes[i];
        if (elder->alive && elder->rank == process->rank && !elder->lost_rank)
            process->health.is.claimant = elder->health.is.challenged = true;
    }
    process->health.is.claimant |= process->lost_rank;
}

static void assess(sim_t *sim)
{
    graph_t graph;

    graph.count = 0;
    sim->reassess_ns = RMC_NEVER;
    for (unsigned i = 0; i < sim->process_count; i++) {
        sim_process_t *process = sim->processes[i];
        sim_condition_t *is = &process->health.is;
        if (!process->alive)
            continue;

        *is = (sim_condition_t){.unhealthy = true};
        is->stopped = holds(sim, process->stopped_until_ns);
        mark_claims(sim, process);
        mark_apart(sim, process);
        if (!is->stopped && !is->claimant)
            graph.running[graph.count++] = process;
    }
    connect_graph(sim, &graph);
    mark_healthy(&graph);
    mark_sides(&graph);
    for (unsigned i = 0; i < sim->process_count; i++) {
        for (unsigned b = 0; b < graph.count && sim->processes[i]->health.is.stopped; b++)
            sim->processes[i]->health.cut_from[graph.running[b]->index] =
                !graph.running[b]->health.is.unhealthy;
    }
    for (unsigned i = 0; i < sim->process_count; i++) {
        sim_condition_t *is = &sim->processes[i]->health.is;
        if (sim->processes[i]->alive && is->unhealthy)
            is->unheard = is->stopped || is_mute(sim, sim->processes[i]);
    }
}

/* Recording the time between two assessments. */

/* Adds up an outage that has short breaks. A break takes twice its length off the sum. Returns
 * whether the outage goes on and has reached `threshold_ns`. */
static bool add_up(const sim_t *sim, uint64_t *sum_ns, bool goes_on, uint64_t elapsed_ns,
                   uint64_t threshold_ns)
{
    uint64_t most_ns = rmc_max(dead_after_ns(sim), 2 * REFUSED_SILENCE_NS);

    *sum_ns =
        goes_on ? rmc_min(*sum_ns + elapsed_ns, most_ns) : rmc_excess(*sum_ns, 2 * elapsed_ns);
    return goes_on && *sum_ns >= threshold_ns;
}

static void record(sim_process_t *process, uint64_t until_ns)
{
    sim_t *sim = process->sim;
    sim_health_t *health = &process->health;
    const sim_condition_t *is = &health->is;
    uint64_t elapsed_ns = until_ns - sim->assessed_ns;
    uint64_t long_ns = dead_after_ns(sim) / 10 * REMOVABLE_TENTHS;

    /* On one host nobody is removed for silence. */
    bool silent = add_up(sim, &health->sum.unhealthy_ns, is->unhealthy, elapsed_ns,
                         is->challenged ? long_ns / 10 : long_ns) &&
                  sim->opts.hosts > 1;
    bool refused =
        add_up(sim, &health->sum.unheard_ns, is->unheard, elapsed_ns, REFUSED_UNHEARD_NS) &&
        health->sum.unhealthy_ns >= REFUSED_SILENCE_NS &&
        is_recent(health->last.refused_ns, health->sum.unhealthy_ns + RMC_SECOND, sim->assessed_ns);
    /* The same the other way round: it has given up a member, and has to rejoin for that. */
    refused |=
        is->unhealthy && health->sum.unhealthy_ns >= REFUSED_SILENCE_NS &&
        is_recent(health->last.misled_ns, health->sum.unhealthy_ns + RMC_SECOND, sim->assessed_ns);
    /* A listed host that refuses, as one with no member does, is not waited for. */
    bool apart =
        add_up(sim, &health->sum.apart_ns, is->apart, elapsed_ns, is->unlisted ? 0 : DISTURBING_NS);

    if (add_up(sim, &health->sum.split_ns, is->unhealthy && !is->claimant && sim->opts.hosts > 1,
               elapsed_ns, long_ns))
        health->last.split_ns = until_ns;
    if (silent || refused || is->claimant)
        health->last.removable_ns = until_ns;
    if (apart)
        health->last.apart_ns = sim->last_apart_ns = until_ns;
    if (apart || (is->unhealthy && health->sum.unhealthy_ns >= DISTURBING_NS))
        health->last.disturbed_ns = until_ns;
    if (is->unhealthy)
        health->last.unhealthy_ns = until_ns;
}

static bool has_split_off(const sim_process_t *process)
{
    const sim_t *sim = process->sim;
    return process->alive &&
           is_recent(process->health.last.split_ns, removal_lasts_ns(sim), sim->assessed_ns);
}

/* The sides of a long partition have removed each other, so one must rejoin. That may be the side
 * that was healthy, if it has shrunk or the other has grown by the time that they meet. */
static void record_lost_majority(sim_t *sim)
{
    uint64_t split_ns = 0;
    int lead = 0;

    for (unsigned i = 0; i < sim->process_count; i++) {
        if (has_split_off(sim->processes[i]))
            split_ns = rmc_max(split_ns, sim->processes[i]->health.last.split_ns);
    }
    for (unsigned i = 0; i < sim->process_count && split_ns != 0; i++) {
        const sim_process_t *process = sim->processes[i];
        const sim_health_t *health = &process->health;
        bool suspect = health->sum.unhealthy_ns >= SUSPECT_NS || health->is.claimant ||
                       is_recent(health->last.starved_ns, RECOVERY_NS, sim->assessed_ns);
        bool may_have_joined_them = health->born_ns >= split_ns || health->is.apart ||
                                    (health->is.unhealthy && !health->is.stopped);

        if (process->alive)
            lead += has_split_off(process) || may_have_joined_them ? -1 : !suspect;
    }
    for (unsigned i = 0; i < sim->process_count && split_ns != 0 && lead <= 0; i++) {
        sim_health_t *health = &sim->processes[i]->health;
        health->last.removable_ns = rmc_max(health->last.removable_ns, split_ns);
    }
}

/* Two views that were founded apart may each have a holder of one rank. When they merge, one side
 * has to give up a member. */
static void record_split_claim(sim_t *sim)
{
    bool has_claim = false;

    if (!is_recent(sim->last_apart_ns, RECOVERY_NS, sim->assessed_ns))
        return;
    for (unsigned i = 0; i < sim->process_count; i++) {
        const sim_process_t *elder = sim->processes[i];
        for (unsigned j = i + 1; j < sim->process_count && elder->rank != RMC_RANK_NONE; j++)
            has_claim |= sim->processes[j]->rank == elder->rank && sim->processes[j]->alive &&
                         (elder->alive || is_recent(elder->health.ended_ns, removal_lasts_ns(sim),
                                                    sim->assessed_ns));
    }
    for (unsigned i = 0; i < sim->process_count && has_claim; i++)
        sim->processes[i]->health.last.removable_ns = sim->assessed_ns;
}

static void catch_up(sim_t *sim)
{
    while (sim->assessed_ns < sim->now_ns && !sim->opts.large_scale) {
        if (sim->reassess_ns <= sim->assessed_ns)
            assess(sim);

        uint64_t until_ns = rmc_min(sim->reassess_ns, sim->now_ns);
        for (unsigned i = 0; i < sim->process_count; i++) {
            if (sim->processes[i]->alive)
                record(sim->processes[i], until_ns);
        }
        record_lost_majority(sim);
        record_split_claim(sim);
        sim->assessed_ns = until_ns;
    }
}

void sim_health_will_change(sim_t *sim)
{
    catch_up(sim);
    sim->reassess_ns = 0;
}

/* Programs that take their events late. */

uint64_t sim_last_held_ns(const sim_process_t *process)
{
    const sim_health_t *health = &process->health;
    return health->holding ? process->sim->now_ns
                           : rmc_min(health->held_until_ns, process->sim->now_ns);
}

uint64_t sim_raised_since_ns(const sim_process_t *process)
{
    uint64_t now_ns = process->sim->now_ns;
    return is_recent(sim_last_held_ns(process), CATCH_UP_NS, now_ns) ? process->health.held_from_ns
                                                                     : now_ns;
}

void sim_hold_for(sim_process_t *process, uint64_t duration_ns)
{
    sim_health_t *health = &process->health;
    health->held_from_ns = sim_raised_since_ns(process);
    health->held_until_ns = rmc_max(health->held_until_ns, process->sim->now_ns + duration_ns);
}

void sim_hold(sim_process_t *process, bool holding)
{
    if (holding != process->health.holding)
        sim_hold_for(process, 0);
    process->health.holding = holding;
}

/* Questions. */

bool sim_was_removable(const sim_process_t *process, uint64_t since_ns)
{
    const sim_health_t *health = &process->health;

    catch_up(process->sim);
    /* A test that sets `starved` itself has given no time. */
    if (process->lost_rank || (process->starved && health->last.starved_ns == 0))
        return true;
    return is_recent(rmc_max(health->last.removable_ns, health->last.starved_ns),
                     removal_lasts_ns(process->sim), since_ns);
}

bool sim_was_disturbed(const sim_process_t *process, uint64_t since_ns)
{
    return sim_was_removable(process, since_ns) ||
           is_recent(process->health.last.disturbed_ns, RECOVERY_NS, since_ns);
}

bool sim_was_unhealthy(const sim_process_t *process, uint64_t since_ns)
{
    return sim_was_disturbed(process, since_ns) ||
           is_recent(process->health.last.unhealthy_ns, RECOVERY_NS, since_ns);
}

bool sim_was_founded_apart(sim_t *sim, uint64_t since_ns)
{
    catch_up(sim);
    return is_recent(sim->last_apart_ns, RECOVERY_NS, since_ns);
}

bool sim_was_rough(const sim_t *sim, uint64_t since_ns)
{
    return is_recent(sim->last_rough_ns, RECOVERY_NS, since_ns);
}
