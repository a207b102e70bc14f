/* A seed makes a job on an agreed channel, and a random run of sends and faults. Some faults are
 * triggered when a member reaches a chosen step of a view change. */
#include "agreed_app.h"
#include "random_run.h"

#include "core/base/identity.h"

#define RANKS_MAX 7

agreed_coverage_t agreed_coverage;

typedef enum severity {
    MINORITY_CRASHES, /* only minorities die, and nobody is cut off */
    PARTITIONS,       /* nobody dies, so there is only ever one group */
    ALL_FAULTS,
} severity_t;

typedef enum step {
    NEVER,
    WEDGED,
    FETCHING,
    PROPOSING,
    ACCEPTED,
    INSTALLED, /* and others have yet to */
    AWAITING_STATE,
    STEP_COUNT,
} step_t;

typedef struct run {
    sim_t *sim;
    agreed_record_t *record;
    rmc_timer_t timer;
    severity_t severity;
    unsigned ranks;
    sim_process_t *processes[RANKS_MAX];
    unsigned actions_left;
    uint64_t pace_ns;
    uint64_t healed_ns; /* when the last fault ends */
    step_t trigger;
    unsigned triggers_left; /* in a row */
} run_t;

static agreed_app_t *app_of(const run_t *run, unsigned rank)
{
    return run->processes[rank] != NULL ? run->processes[rank]->arg : NULL;
}

static bool is_alive(const run_t *run, unsigned rank)
{
    return run->processes[rank] != NULL && run->processes[rank]->alive;
}

static void start(run_t *run, unsigned rank)
{
    sim_t *sim = run->sim;

    if (agreed_is_open(app_of(run, rank)))
        return;
    if (!is_alive(run, rank))
        run->processes[rank] = agreed_spawn(run->record, rank % sim->opts.hosts, rank);
    if (!is_alive(run, rank) || !sim_is_free(run->processes[rank]))
        return;
    unsigned direction = ONE_OF(sim, RMC_BIDIR, RMC_BIDIR, RMC_BIDIR, RMC_XMIT, RMC_RECV);
    bool keeps_state = (direction & RMC_RECV) && sim_chance(sim, 600);
    agreed_open(run->record, run->processes[rank], direction, keeps_state)->echoes =
        ONE_OF(sim, 0, 0, 5);
}

static bool is_open(const run_t *run, uint64_t id, uint32_t join_id)
{
    for (unsigned rank = 0; rank < run->ranks; rank++) {
        const agreed_app_t *app = app_of(run, rank);
        if (agreed_is_open(app) && app->process->id == id &&
            agreed_replica(app)->admission.join_id == join_id)
            return true;
    }
    return false;
}

/* The epoch's live members less its dead ones. */
static int margin_of(const run_t *run, const rmc_epoch_t *epoch)
{
    int margin = epoch->count == 0 ? RMC_VIEW_MAX : 0;

    for (unsigned i = 0; i < epoch->count; i++)
        margin +=
            is_open(run, rmc_name_id(&epoch->members[i].name), epoch->members[i].join_id) ? 1 : -1;
    return margin;
}

/* Whether one more member can die and leave a majority of every installed or proposed view. */
static bool can_spare_one(const run_t *run)
{
    for (unsigned rank = 0; rank < run->ranks; rank++) {
        if (is_alive(run, rank) && run->processes[rank]->closing)
            return false;
        if (!agreed_is_open(app_of(run, rank)))
            continue;
        const rmc_replica_t *replica = agreed_replica(app_of(run, rank));
        int margin = margin_of(run, &replica->view.epoch);
        for (unsigned i = 0; i < replica->peers.count; i++) {
            const rmc_replica_peer_t *peer = replica->peers.all[i];
            margin -= peer->hello.epoch == 0 && !is_open(run, peer->id, peer->hello.join_id);
        }
        if (margin <= 2 || margin_of(run, &replica->change.proposal) <= 2 ||
            margin_of(run, &replica->change.accepted) <= 2)
            return false;
    }
    return run->record->views > 0;
}

static bool may_remove(const run_t *run)
{
    return run->severity == ALL_FAULTS || (run->severity == MINORITY_CRASHES && can_spare_one(run));
}

static bool is_changing_view(const run_t *run)
{
    bool changing = false;
    uint64_t epoch = 0;

    for (unsigned rank = 0; rank < run->ranks; rank++) {
        if (!agreed_is_open(app_of(run, rank)))
            continue;
        const rmc_replica_t *replica = agreed_replica(app_of(run, rank));
        if (replica->admission.state != RMC_REPLICA_MEMBER)
            continue;
        changing |=
            replica->change.promised != 0 || (epoch != 0 && epoch != replica->view.epoch.id);
        epoch = replica->view.epoch.id;
    }
    return changing;
}

static void crash(run_t *run, sim_process_t *process)
{
    if (process->activity != SIM_IDLE || !may_remove(run))
        return;
    agreed_coverage.crashes++;
    agreed_coverage.crashes_in_view_change += is_changing_view(run);
    sim_kill(process);
}

static uint64_t draw_outage_ns(run_t *run)
{
    sim_t *sim = run->sim;
    uint64_t duration_ns = ONE_OF(sim, 5, 80, 300, 1500, 2500) * sim->opts.dead_after_ms * RMC_US;

    run->healed_ns = rmc_max(run->healed_ns, sim->now_ns + duration_ns);
    return duration_ns;
}

static void split(run_t *run, const sim_process_t *process)
{
    sim_t *sim = run->sim;
    uint32_t others = sim_chance(sim, 500) ? sim_random(sim, 1U << sim->opts.hosts) : 0;

    if (run->severity == MINORITY_CRASHES)
        return;
    uint64_t duration_ns = draw_outage_ns(run);
    sim_trace(process, "is cut off with hosts %#x for %.0f ms", others,
              (double)duration_ns / RMC_MS);
    agreed_coverage.partitions++;
    agreed_coverage.partitions_in_view_change += is_changing_view(run);
    agreed_split(run->record, others | 1U << process->host, duration_ns);
}

static bool is_at(const run_t *run, const rmc_replica_t *replica, step_t step)
{
    const rmc_view_change_t *change = &replica->change;

    switch (step) {
    case WEDGED:
        return change->promised != 0;
    case FETCHING:
        return change->phase == RMC_BALLOT_FETCHING ||
               change->offered_ballot > change->accepted_ballot;
    case PROPOSING:
        return change->phase == RMC_BALLOT_ACCEPTING;
    case ACCEPTED:
        return change->accepted_ballot != 0 && change->phase == RMC_BALLOT_IDLE;
    case INSTALLED:
        return replica->admission.state == RMC_REPLICA_MEMBER && change->promised == 0 &&
               replica->view.epoch.position + 1 == replica->ordering.log.end &&
               is_changing_view(run);
    default:
        return replica->delivery.next.id != 0 && !replica->delivery.in_sync;
    }
}

static void fire_trigger(run_t *run)
{
    sim_t *sim = run->sim;

    for (unsigned rank = 0; rank < run->ranks && run->trigger != NEVER; rank++) {
        const agreed_app_t *app = app_of(run, rank);
        if (!agreed_is_open(app) || !is_at(run, agreed_replica(app), run->trigger))
            continue;
        /* The victim is that member, or the one that it depends on. */
        const rmc_replica_t *replica = agreed_replica(app);
        unsigned index = replica->change.promised != 0 ? replica->change.promised & 0xff
                                                       : replica->view.epoch.orderer;
        unsigned other = sim_chance(sim, 400) ? replica->view.epoch.members[index].name.rank : rank;
        sim_process_t *victim = run->processes[is_alive(run, other) ? other : rank];

        run->trigger = --run->triggers_left > 0 ? 1 + sim_random(sim, STEP_COUNT - 1) : NEVER;
        if (sim_chance(sim, 200))
            sim_stop(victim, (30 + sim_random(sim, 100)) * RMC_MS);
        else if (run->severity == PARTITIONS ||
                 (run->severity == ALL_FAULTS && sim_chance(sim, 300)))
            split(run, victim);
        else
            crash(run, victim);
        return;
    }
}

static void send_burst(run_t *run, agreed_app_t *app)
{
    sim_t *sim = run->sim;

    for (uint64_t left = ONE_OF(sim, 1, 1, 3, 12); left > 0 && (app->direction & RMC_XMIT); left--)
        agreed_send(app,
                    1 + sim_random(sim, sim_chance(sim, 30) ? 40000 : ONE_OF(sim, 16, 200, 3000)));
}

static void inject_fault(run_t *run, agreed_app_t *app)
{
    sim_t *sim = run->sim;
    sim_process_t *process = app->process;

    switch (sim_random(sim, 12)) {
    case 0:
    case 1:
    case 2:
        crash(run, process);
        break;
    case 3:
    case 4:
        split(run, process);
        break;
    case 5:
        if (run->severity != MINORITY_CRASHES)
            sim_cut(sim, process->host, sim_random(sim, sim->opts.hosts), draw_outage_ns(run));
        break;
    case 6:
        if (!sim->nested && may_remove(run))
            agreed_close(app, ONE_OF(sim, 0, 1, 300));
        break;
    case 7:
        if (!sim->nested && may_remove(run))
            sim_exit(process, ONE_OF(sim, 0, 1, 300));
        break;
    case 8:
        sim_keep_away(process, draw_outage_ns(run) / 2);
        break;
    case 9:
        if (app->direction & RMC_RECV)
            agreed_pause(app, !app->paused);
        break;
    case 10:
        if (run->severity != MINORITY_CRASHES)
            sim_stop(process, draw_outage_ns(run));
        break;
    default:
        if (run->severity == ALL_FAULTS)
            process->starved_until_ns = sim->now_ns + ONE_OF(sim, 1, 20) * RMC_MS;
    }
}

static void act(rmc_timer_t *timer)
{
    run_t *run = RMC_OWNER(timer, run_t, timer);
    sim_t *sim = run->sim;
    unsigned rank = sim_random(sim, run->ranks);
    agreed_app_t *app = app_of(run, rank);

    if (run->actions_left == 0)
        return;
    run->actions_left--;
    uint64_t pause_ns = sim_chance(sim, 30) ? sim->opts.dead_after_ms * RMC_MS : run->pace_ns;
    rmc_timer_arm(&sim->timers, timer, sim->now_ns + 1 + sim_random(sim, 2 * pause_ns));

    if (!agreed_is_open(app)) {
        if (sim_chance(sim, 500))
            start(run, rank);
    } else if (sim_is_free(app->process)) {
        if (run->trigger == NEVER && sim_chance(sim, 100)) {
            run->trigger = 1 + sim_random(sim, STEP_COUNT - 1);
            run->triggers_left = ONE_OF(sim, 1, 1, 2, 3);
        }
        (sim_chance(sim, 750) ? send_burst : inject_fault)(run, app);
    }
}

static sim_t *create_world(uint64_t seed, bool tree, run_t *run)
{
    sim_t generator = {.random = ~seed};
    sim_t *sim = &generator;

    run->severity =
        ONE_OF(sim, MINORITY_CRASHES, MINORITY_CRASHES, PARTITIONS, ALL_FAULTS, ALL_FAULTS);
    run->ranks = ONE_OF(sim, 2, 3, 3, 3, 4, 4, 4, 5, 5, 5, 7);
    sim_opts_t opts = {.seed = seed, .tree = tree};
    opts.hosts = ONE_OF(sim, run->ranks, run->ranks, run->ranks, 2, 1);
    opts.size = run->severity != ALL_FAULTS || sim_chance(sim, 600) ? run->ranks : 0;
    opts.dead_after_ms = run->severity == MINORITY_CRASHES ? 2000 : ONE_OF(sim, 300, 1000);
    opts.unicast_only = sim_chance(sim, 200);
    opts.faults.loss = ONE_OF(sim, 0, 0, 20, 100);
    opts.faults.duplication = ONE_OF(sim, 0, 20);
    opts.faults.lateness = ONE_OF(sim, 0, 50);
    opts.faults.late_ns = ONE_OF(sim, 1, 10) * RMC_MS;
    opts.faults.delay_ns = ONE_OF(sim, 20, 200, 3000) * RMC_US;
    opts.faults.no_refusals = sim_chance(sim, 150);
    if (run->severity == ALL_FAULTS && sim_chance(sim, 200))
        opts.config = "\"channels\": {\"table\": {\"evict_after\": \"60ms\"}}";
    return sim_create(&opts);
}

static void heal(run_t *run)
{
    sim_t *sim = run->sim;

    sim_run_for(sim, rmc_excess(run->healed_ns, sim->now_ns) + 150 * RMC_MS);
    sim->faults.loss = rmc_min(sim->faults.loss, 20);
    for (unsigned rank = 0; rank < run->ranks && !sim_failed(sim); rank++) {
        start(run, rank);
        if (agreed_is_open(app_of(run, rank)) && app_of(run, rank)->paused)
            agreed_pause(app_of(run, rank), false);
    }
}

/* Each member sends once more, and closes in turn, the last of them alone. */
static void finish(run_t *run, uint64_t timeout_ns)
{
    sim_t *sim = run->sim;

    for (unsigned rank = 0; rank < run->ranks && !sim_failed(sim); rank++) {
        if (app_of(run, rank)->direction & RMC_XMIT)
            agreed_send(app_of(run, rank), 100);
    }
    agreed_settle(run->record, timeout_ns);
    /* Ranks that were cut off before they had opened the channel cannot know of it. */
    bool known = run->severity == MINORITY_CRASHES ||
                 (run->severity == PARTITIONS && 2 * run->record->founders > run->ranks);
    if (known && run->record->groups != 1)
        sim_fail(sim, "the channel was founded %u times", run->record->groups);
    bool orderly = sim_chance(sim, 200);
    for (unsigned rank = 0; rank < run->ranks && orderly && !sim_failed(sim); rank++) {
        sim_exit(run->processes[rank], 5000);
        if (run->severity == MINORITY_CRASHES)
            agreed_settle(run->record, timeout_ns);
    }
}

sim_t *agreed_random_run(uint64_t seed, bool tree)
{
    run_t plan = {.timer.fire = act};
    sim_t *sim = plan.sim = create_world(seed, tree, &plan);
    run_t *run = memcpy(sim_allocate(sim, sizeof *run), &plan, sizeof plan);
    agreed_record_t *record = run->record = agreed_record_create(sim);

    record->majority_survives = run->severity == MINORITY_CRASHES;
    run->actions_left = 20 + sim_random(sim, 70);
    run->pace_ns = ONE_OF(sim, 100, 2000, 20000) * RMC_US;
    for (unsigned rank = 0; rank < run->ranks; rank++) {
        if (sim_chance(sim, 850))
            start(run, rank);
    }
    rmc_timer_arm(&sim->timers, &run->timer, sim->now_ns + ONE_OF(sim, 0, 600, 600, 600) * RMC_MS);
    while (run->actions_left > 0 && sim_step(sim, RMC_NEVER))
        fire_trigger(run);
    run->actions_left = 0;
    for (uint64_t end_ns = sim->now_ns + 100 * RMC_MS; sim_step(sim, end_ns);)
        fire_trigger(run);

    uint64_t timeout_ns = 3 * sim->opts.dead_after_ms * RMC_MS + 20 * RMC_SECOND;
    heal(run);
    agreed_settle(record, timeout_ns);
    if (!sim_failed(sim))
        finish(run, timeout_ns);

    agreed_coverage.groups += record->groups;
    agreed_coverage.views += record->views;
    agreed_coverage.messages += record->messages;
    agreed_coverage.losses += record->losses;
    agreed_coverage.transfers += record->transfers;
    return sim;
}
