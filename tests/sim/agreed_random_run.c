/* A seed makes a job on an agreed channel, and a random run of sends and faults. Some faults are
 * triggered when a member reaches a chosen step of a view change. */
#include "agreed_app.h"
#include "random_run.h"

#include "runtime/node.h"

#include <stdio.h>

#define RANKS_MAX 9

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
    unsigned voters; /* the config names the ranks below this; 0: it names none */
    /* Each rank has a second slot, for a process that is started while the first is cut off. */
    sim_process_t *processes[2 * RANKS_MAX];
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

static void start_on(run_t *run, unsigned slot, unsigned host)
{
    sim_t *sim = run->sim;

    if (agreed_is_open(app_of(run, slot)))
        return;
    if (!is_alive(run, slot))
        run->processes[slot] = agreed_spawn(run->record, host, slot % run->ranks);
    if (!is_alive(run, slot) || !sim_is_free(run->processes[slot]))
        return;
    /* Some nodes are in the job for a while before they open the channel. */
    if (run->actions_left > 0 && sim_chance(sim, 100))
        return;
    unsigned direction = ONE_OF(sim, RMC_BIDIR, RMC_BIDIR, RMC_BIDIR, RMC_XMIT, RMC_RECV);
    bool keeps_state = (direction & RMC_RECV) && sim_chance(sim, 600);
    agreed_open(run->record, run->processes[slot], direction, keeps_state)->echoes =
        ONE_OF(sim, 0, 0, 5);
}

/* A launcher most often restarts a rank where it was, but may pick any host, on either side. */
static void start(run_t *run, unsigned rank)
{
    sim_t *sim = run->sim;
    bool moves = run->severity == ALL_FAULTS && run->processes[rank] != NULL &&
                 !is_alive(run, rank) && sim_chance(sim, 250);

    agreed_coverage.moved_ranks += moves;
    start_on(run, rank, moves ? sim_random(sim, sim->opts.hosts) : rank % sim->opts.hosts);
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

/* How many of the epoch's voters may yet die. */
static int margin_of(const run_t *run, const rmc_epoch_t *epoch)
{
    if (epoch == NULL)
        return RMC_VOTERS_MAX;
    int margin = -(int)rmc_max(epoch->voter_count / 2 + 1, epoch->least_quorum);
    for (uint32_t slot = 0; slot < epoch->voter_count; slot++) {
        const rmc_epoch_member_t *voter = &epoch->members[epoch->voters[slot]];
        margin += is_open(run, rmc_member_id(voter), voter->join_id);
    }
    return margin;
}

typedef struct dead_count {
    const run_t *run;
    const rmc_epoch_t *epoch;
    int count;
} dead_count_t;

static void count_dead_non_voter(const rmc_opener_info_t *opener, void *arg)
{
    dead_count_t *dead = arg;
    uint64_t id = rmc_name_id(&opener->name);

    dead->count += !is_open(dead->run, id, opener->note.join_id) &&
                   rmc_epoch_slot(dead->epoch, rmc_epoch_find_id(dead->epoch, id)) == RMC_NO_INDEX;
}

/* Whether the process can die and leave a quorum of every installed or proposed epoch. A dead node
 * that is still in the job's view may be made a voter, if there is a vacancy. */
static bool can_spare(const run_t *run, const sim_process_t *process)
{
    for (unsigned rank = 0; rank < run->ranks; rank++) {
        if (is_alive(run, rank) && run->processes[rank]->closing)
            return false;
        if (!agreed_is_open(app_of(run, rank)))
            continue;
        const rmc_replica_t *replica = agreed_replica(app_of(run, rank));
        dead_count_t dead = {run, replica->view.epoch, 0};
        if (dead.epoch == NULL)
            continue;
        bool is_full = dead.epoch->voter_count == RMC_DEFAULT_VOTERS;
        if (!is_full)
            rmc_wiring_visit_openers(replica, count_dead_non_voter, &dead);
        bool follows =
            run->voters != 0
                ? process->rank >= run->voters
                : is_full && replica->change.promised == 0 &&
                      rmc_epoch_slot(dead.epoch, rmc_epoch_find_id(dead.epoch, process->id)) ==
                          RMC_NO_INDEX;
        if (!follows && (margin_of(run, dead.epoch) <= dead.count ||
                         margin_of(run, replica->change.proposal) <= 0 ||
                         margin_of(run, replica->change.accepted) <= 0))
            return false;
    }
    return run->record->views > 0;
}

static bool is_ignorant(const run_t *run, unsigned rank, const agreed_group_t *group)
{
    const sim_process_t *second = run->processes[rank + run->ranks];

    return !is_alive(run, rank) || !agreed_knows_of(run->processes[rank], group) ||
           (is_alive(run, rank + run->ranks) && !agreed_knows_of(second, group));
}

/* Nothing is on disk. So if most ranks have only processes that never heard of a channel, those are
 * in just the state of a new job, and no protocol can tell. A rank is not restarted if that would
 * follow. `lost` is the process that ends for it, or NULL. */
static bool would_forget(const run_t *run, unsigned rank, const sim_process_t *lost)
{
    unsigned deciding = run->voters != 0 ? run->voters : run->ranks;

    for (const agreed_group_t *group = run->record->latest_group;
         group != NULL && !run->record->may_found_twice; group = group->earlier) {
        unsigned ignorant = 0;
        for (unsigned each = 0; each < deciding; each++)
            ignorant += each == rank || is_ignorant(run, each, group);
        if (2 * ignorant > deciding && rank < deciding && agreed_group_is_alive(group, lost))
            return true;
    }
    return false;
}

/* Majorities have a rank in common, but no process if that rank runs twice. So ranks that were
 * doubled before a founding may leave a majority that has not heard of it. */
static void excuse_doubled_majority(run_t *run)
{
    unsigned deciding = run->voters != 0 ? run->voters : run->ranks;

    for (const agreed_group_t *group = run->record->latest_group; group != NULL;
         group = group->earlier) {
        unsigned ignorant = 0, doubled = 0;
        for (unsigned rank = 0; rank < deciding; rank++) {
            ignorant += is_ignorant(run, rank, group);
            doubled += is_alive(run, rank) && is_alive(run, rank + run->ranks);
        }
        run->record->may_found_twice |= doubled > 0 && 2 * ignorant > deciding &&
                                        group->has_started && agreed_group_is_alive(group, NULL);
    }
}

static bool may_remove(const run_t *run, const sim_process_t *process)
{
    return (run->severity == ALL_FAULTS ||
            (run->severity == MINORITY_CRASHES && can_spare(run, process))) &&
           !would_forget(run, process->rank, process);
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
        changing |= replica->change.promised != 0 || (epoch != 0 && epoch != replica->view.id);
        epoch = replica->view.id;
    }
    return changing;
}

static void crash(run_t *run, sim_process_t *process)
{
    if (process->activity != SIM_IDLE || !may_remove(run, process))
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

/* A launcher takes ranks on the other side of a partition for dead, and starts them on its own. */
static void double_ranks(run_t *run, uint32_t cut_hosts)
{
    sim_t *sim = run->sim;
    unsigned host = sim_random(sim, sim->opts.hosts);

    for (unsigned rank = 0; rank < run->ranks && sim->process_count < SIM_PROCESSES_MAX / 2;
         rank++) {
        if (!is_alive(run, rank) || is_alive(run, rank + run->ranks) ||
            !((cut_hosts >> host ^ cut_hosts >> run->processes[rank]->host) & 1) ||
            would_forget(run, rank, NULL))
            continue;
        agreed_coverage.doubled_ranks++;
        start_on(run, rank + run->ranks, host);
    }
}

/* When two holders of a rank meet, the program of one gets RMC_ERANK, and ends. */
static void end_losers(run_t *run)
{
    for (unsigned slot = 0; slot < 2 * run->ranks; slot++) {
        sim_process_t *process = run->processes[slot];
        if (is_alive(run, slot) && process->activity == SIM_IDLE &&
            rmc_node_fatal_error(process->node) != 0)
            sim_kill(process);
    }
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
    others |= 1U << process->host;
    agreed_split(run->record, others, duration_ns);
    if (run->severity == ALL_FAULTS && sim_chance(sim, 400))
        double_ranks(run, others);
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
               replica->view.epoch->position + 1 == replica->ordering.log.end &&
               is_changing_view(run);
    default:
        return replica->delivery.next != NULL && !replica->delivery.in_sync;
    }
}

static void watch_groups(void *arg)
{
    run_t *run = arg;
    unsigned foundings = run->record->foundings;

    agreed_watch_groups(run->record);
    if (run->record->foundings != foundings)
        excuse_doubled_majority(run);
}

static void fire_trigger(run_t *run)
{
    sim_t *sim = run->sim;

    end_losers(run);
    for (unsigned rank = 0; rank < run->ranks && run->trigger != NEVER; rank++) {
        const agreed_app_t *app = app_of(run, rank);
        if (!agreed_is_open(app) || !is_at(run, agreed_replica(app), run->trigger))
            continue;
        /* The victim is that member, or the one that it depends on. */
        const rmc_replica_t *replica = agreed_replica(app);
        const rmc_epoch_t *epoch = replica->view.epoch;
        unsigned index = replica->change.promised != 0
                             ? epoch->voters[replica->change.promised & 0xff]
                             : epoch->orderer;
        unsigned other = sim_chance(sim, 400) ? epoch->members[index].name.rank : rank;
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
        if (!sim->nested && may_remove(run, process))
            agreed_close(app, ONE_OF(sim, 0, 1, 300));
        break;
    case 7:
        if (!sim->nested && may_remove(run, process))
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
    bool is_second = is_alive(run, rank + run->ranks) && sim_chance(sim, 500);
    agreed_app_t *app = app_of(run, is_second ? rank + run->ranks : rank);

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
    run->ranks = ONE_OF(sim, 2, 3, 3, 3, 4, 4, 4, 5, 5, 6, 7, 7, 9);
    run->voters = sim_chance(sim, 300) ? rmc_min(ONE_OF(sim, 1, 2, 3, 3, 3, 5), run->ranks) : 0;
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
    static char config[100];
    char voters[16] = "[]";
    if (run->voters != 0)
        snprintf(voters, sizeof voters, "\"0-%u\"", run->voters - 1);
    snprintf(config, sizeof config,
             "\"channels\": {\"table\": {\"voters\": %s, \"evict_after\": \"%s\"}}", voters,
             run->severity == ALL_FAULTS && sim_chance(sim, 200) ? "60ms" : "never");
    opts.config = config;
    return sim_create(&opts);
}

static void run_for(run_t *run, uint64_t duration_ns, bool until_settled)
{
    uint64_t end_ns = run->sim->now_ns + duration_ns;

    while (!(until_settled && agreed_is_settled(run->record)) && sim_step(run->sim, end_ns))
        fire_trigger(run);
}

static void heal(run_t *run)
{
    sim_t *sim = run->sim;

    run->trigger = NEVER;
    run_for(run, rmc_excess(run->healed_ns, sim->now_ns) + 150 * RMC_MS, false);
    sim->faults.loss = rmc_min(sim->faults.loss, 20);
    for (unsigned rank = 0; rank < run->ranks; rank++) {
        if (is_alive(run, rank + run->ranks))
            sim_kill(run->processes[rank + run->ranks]);
    }
    /* A claim that is still on its way can end the first holder too. */
    run_for(run, 50 * RMC_MS, false);
    end_losers(run);
    for (unsigned rank = 0; rank < run->ranks && !sim_failed(sim); rank++) {
        start(run, rank);
        if (agreed_is_open(app_of(run, rank)) && app_of(run, rank)->paused)
            agreed_pause(app_of(run, rank), false);
    }
}

/* Voters that died out of touch, and were restarted elsewhere, leave no proof. The operator then
 * refounds the channel, but only if they really are dead. */
static void recover(run_t *run, uint64_t timeout_ns)
{
    run_for(run, timeout_ns, true);
    if (run->severity == ALL_FAULTS && !sim_failed(run->sim) && !agreed_is_settled(run->record) &&
        !agreed_any_group_can_run(run->record) && agreed_is_open(app_of(run, 0)) &&
        agreed_refound(app_of(run, 0)) == 0) {
        agreed_coverage.forced_foundings++;
        run_for(run, timeout_ns, true);
    }
    agreed_settle(run->record, 0);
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
    if (run->severity != ALL_FAULTS && run->record->groups != 1)
        sim_fail(sim, "the channel was founded %u times", run->record->groups);
    bool orderly = sim_chance(sim, 200);
    for (unsigned rank = 0; rank < run->ranks && orderly && !sim_failed(sim); rank++) {
        bool leaves_quorum = run->voters == 0 || 2 * (rank + 1) < run->voters;
        sim_exit(run->processes[rank], 5000);
        if (run->severity == MINORITY_CRASHES && leaves_quorum)
            agreed_settle(run->record, timeout_ns);
    }
}

sim_t *agreed_random_run(uint64_t seed, bool tree)
{
    run_t plan = {.timer.fire = act};
    sim_t *sim = plan.sim = create_world(seed, tree, &plan);
    run_t *run = memcpy(sim_allocate(sim, sizeof *run), &plan, sizeof plan);
    agreed_record_t *record = run->record = agreed_record_create(sim);

    sim->after_step = watch_groups;
    sim->after_step_arg = run;
    record->majority_survives = run->severity == MINORITY_CRASHES;
    record->may_found_twice &= run->voters == 0;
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
    run_for(run, 100 * RMC_MS, false);

    uint64_t timeout_ns = 3 * sim->opts.dead_after_ms * RMC_MS + 20 * RMC_SECOND;
    heal(run);
    recover(run, timeout_ns);
    if (!sim_failed(sim))
        finish(run, timeout_ns);

    agreed_coverage.runs_with_one_history += !record->may_found_twice;
    agreed_coverage.groups += record->groups;
    agreed_coverage.views += record->views;
    agreed_coverage.messages += record->messages;
    agreed_coverage.losses += record->losses;
    agreed_coverage.transfers += record->transfers;
    return sim;
}
