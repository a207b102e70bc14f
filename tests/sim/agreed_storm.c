/* A seed makes a job on an agreed channel, and a storm. Some faults lie in ambush, and strike when
 * a member is at a chosen point of a view change. */
#include "agreed_app.h"
#include "storm.h"

#include "core/base/identity.h"

#define RANKS_MAX 7

agreed_coverage_t agreed_coverage;

typedef enum temper {
    GENTLE,      /* only minorities die, and nobody is cut off */
    PARTITIONED, /* nobody dies, so there is only ever one group */
    WILD,
} temper_t;

typedef enum moment {
    NEVER,
    WEDGED,
    FETCHING,
    PROPOSING,
    ACCEPTED,
    INSTALLED, /* and others have yet to */
    AWAITING_STATE,
    MOMENTS,
} moment_t;

typedef struct storm {
    sim_t *sim;
    agreed_record_t *record;
    rmc_timer_t timer;
    temper_t temper;
    unsigned ranks;
    sim_process_t *processes[RANKS_MAX];
    unsigned actions_left;
    uint64_t pace_ns;
    uint64_t calm_ns; /* when the last fault ends */
    moment_t ambush;
    unsigned ambushes; /* in a row */
} storm_t;

static agreed_app_t *app_of(const storm_t *storm, unsigned rank)
{
    return storm->processes[rank] != NULL ? storm->processes[rank]->arg : NULL;
}

static bool is_alive(const storm_t *storm, unsigned rank)
{
    return storm->processes[rank] != NULL && storm->processes[rank]->alive;
}

static void start(storm_t *storm, unsigned rank)
{
    sim_t *sim = storm->sim;

    if (agreed_is_open(app_of(storm, rank)))
        return;
    if (!is_alive(storm, rank))
        storm->processes[rank] = agreed_spawn(storm->record, rank % sim->opts.hosts, rank);
    if (!is_alive(storm, rank) || !sim_is_free(storm->processes[rank]))
        return;
    unsigned direction = ONE_OF(sim, RMC_BIDIR, RMC_BIDIR, RMC_BIDIR, RMC_XMIT, RMC_RECV);
    bool keeps = (direction & RMC_RECV) && sim_chance(sim, 600);
    agreed_open(storm->record, storm->processes[rank], direction, keeps)->echoes =
        ONE_OF(sim, 0, 0, 5);
}

static bool is_open(const storm_t *storm, uint64_t id, uint32_t join_id)
{
    for (unsigned rank = 0; rank < storm->ranks; rank++) {
        const agreed_app_t *app = app_of(storm, rank);
        if (agreed_is_open(app) && app->process->id == id &&
            agreed_replica(app)->admission.join_id == join_id)
            return true;
    }
    return false;
}

/* By how many the living outnumber the dead. */
static int margin_of(const storm_t *storm, const rmc_epoch_t *epoch)
{
    int margin = epoch->count == 0 ? RMC_VIEW_MAX : 0;

    for (unsigned i = 0; i < epoch->count; i++)
        margin += is_open(storm, rmc_name_id(&epoch->members[i].name), epoch->members[i].join_id)
                      ? 1
                      : -1;
    return margin;
}

/* Whether one more can go with a majority left of every view there is, or may be about to be. */
static bool can_spare_one(const storm_t *storm)
{
    for (unsigned rank = 0; rank < storm->ranks; rank++) {
        if (is_alive(storm, rank) && storm->processes[rank]->closing)
            return false;
        if (!agreed_is_open(app_of(storm, rank)))
            continue;
        const rmc_replica_t *replica = agreed_replica(app_of(storm, rank));
        int margin = margin_of(storm, &replica->view.epoch);
        for (unsigned i = 0; i < replica->peers.count; i++) {
            const rmc_replica_peer_t *peer = replica->peers.all[i];
            margin -= peer->hello.epoch == 0 && !is_open(storm, peer->id, peer->hello.join_id);
        }
        if (margin <= 2 || margin_of(storm, &replica->change.proposal) <= 2 ||
            margin_of(storm, &replica->change.accepted) <= 2)
            return false;
    }
    return storm->record->views > 0;
}

static bool may_remove(const storm_t *storm)
{
    return storm->temper == WILD || (storm->temper == GENTLE && can_spare_one(storm));
}

static bool is_recovering(const storm_t *storm)
{
    bool recovering = false;
    uint64_t epoch = 0;

    for (unsigned rank = 0; rank < storm->ranks; rank++) {
        if (!agreed_is_open(app_of(storm, rank)))
            continue;
        const rmc_replica_t *replica = agreed_replica(app_of(storm, rank));
        if (replica->admission.state != RMC_REPLICA_MEMBER)
            continue;
        recovering |=
            replica->change.promised != 0 || (epoch != 0 && epoch != replica->view.epoch.id);
        epoch = replica->view.epoch.id;
    }
    return recovering;
}

static void crash(storm_t *storm, sim_process_t *process)
{
    if (process->activity != SIM_IDLE || !may_remove(storm))
        return;
    agreed_coverage.crashes++;
    agreed_coverage.crashes_in_recovery += is_recovering(storm);
    sim_kill(process);
}

static uint64_t draw_outage_ns(storm_t *storm)
{
    sim_t *sim = storm->sim;
    uint64_t duration_ns = ONE_OF(sim, 5, 80, 300, 1500, 2500) * sim->opts.dead_after_ms * RMC_US;

    storm->calm_ns = rmc_max(storm->calm_ns, sim->now_ns + duration_ns);
    return duration_ns;
}

static void split(storm_t *storm, const sim_process_t *process)
{
    sim_t *sim = storm->sim;
    uint32_t others = sim_chance(sim, 500) ? sim_random(sim, 1U << sim->opts.hosts) : 0;

    if (storm->temper == GENTLE)
        return;
    uint64_t duration_ns = draw_outage_ns(storm);
    sim_trace(process, "is cut off with hosts %#x for %.0f ms", others,
              (double)duration_ns / RMC_MS);
    agreed_coverage.partitions++;
    agreed_coverage.partitions_in_recovery += is_recovering(storm);
    agreed_split(storm->record, others | 1U << process->host, duration_ns);
}

static bool is_at(const storm_t *storm, const rmc_replica_t *replica, moment_t moment)
{
    const rmc_view_change_t *change = &replica->change;

    switch (moment) {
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
               is_recovering(storm);
    default:
        return replica->delivery.next.id != 0 && !replica->delivery.in_sync;
    }
}

static void spring_ambush(storm_t *storm)
{
    sim_t *sim = storm->sim;

    for (unsigned rank = 0; rank < storm->ranks && storm->ambush != NEVER; rank++) {
        const agreed_app_t *app = app_of(storm, rank);
        if (!agreed_is_open(app) || !is_at(storm, agreed_replica(app), storm->ambush))
            continue;
        /* The victim is that member, or the one that it depends on. */
        const rmc_replica_t *replica = agreed_replica(app);
        unsigned index = replica->change.promised != 0 ? replica->change.promised & 0xff
                                                       : replica->view.epoch.orderer;
        unsigned other = sim_chance(sim, 400) ? replica->view.epoch.members[index].name.rank : rank;
        sim_process_t *victim = storm->processes[is_alive(storm, other) ? other : rank];

        storm->ambush = --storm->ambushes > 0 ? 1 + sim_random(sim, MOMENTS - 1) : NEVER;
        if (sim_chance(sim, 200))
            sim_stop(victim, (30 + sim_random(sim, 100)) * RMC_MS);
        else if (storm->temper == PARTITIONED || (storm->temper == WILD && sim_chance(sim, 300)))
            split(storm, victim);
        else
            crash(storm, victim);
        return;
    }
}

static void send_burst(storm_t *storm, agreed_app_t *app)
{
    sim_t *sim = storm->sim;

    for (uint64_t left = ONE_OF(sim, 1, 1, 3, 12); left > 0 && (app->direction & RMC_XMIT); left--)
        agreed_send(app,
                    1 + sim_random(sim, sim_chance(sim, 30) ? 40000 : ONE_OF(sim, 16, 200, 3000)));
}

static void trouble(storm_t *storm, agreed_app_t *app)
{
    sim_t *sim = storm->sim;
    sim_process_t *process = app->process;

    switch (sim_random(sim, 12)) {
    case 0:
    case 1:
    case 2:
        crash(storm, process);
        break;
    case 3:
    case 4:
        split(storm, process);
        break;
    case 5:
        if (storm->temper != GENTLE)
            sim_cut(sim, process->host, sim_random(sim, sim->opts.hosts), draw_outage_ns(storm));
        break;
    case 6:
        if (!sim->nested && may_remove(storm))
            agreed_close(app, ONE_OF(sim, 0, 1, 300));
        break;
    case 7:
        if (!sim->nested && may_remove(storm))
            sim_exit(process, ONE_OF(sim, 0, 1, 300));
        break;
    case 8:
        sim_keep_away(process, draw_outage_ns(storm) / 2);
        break;
    case 9:
        if (app->direction & RMC_RECV)
            agreed_pause(app, !app->paused);
        break;
    case 10:
        if (storm->temper != GENTLE)
            sim_stop(process, draw_outage_ns(storm));
        break;
    default:
        if (storm->temper == WILD)
            process->starved_until_ns = sim->now_ns + ONE_OF(sim, 1, 20) * RMC_MS;
    }
}

static void act(rmc_timer_t *timer)
{
    storm_t *storm = RMC_OWNER(timer, storm_t, timer);
    sim_t *sim = storm->sim;
    unsigned rank = sim_random(sim, storm->ranks);
    agreed_app_t *app = app_of(storm, rank);

    if (storm->actions_left == 0)
        return;
    storm->actions_left--;
    uint64_t pause_ns = sim_chance(sim, 30) ? sim->opts.dead_after_ms * RMC_MS : storm->pace_ns;
    rmc_timer_arm(&sim->timers, timer, sim->now_ns + 1 + sim_random(sim, 2 * pause_ns));

    if (!agreed_is_open(app)) {
        if (sim_chance(sim, 500))
            start(storm, rank);
    } else if (sim_is_free(app->process)) {
        if (storm->ambush == NEVER && sim_chance(sim, 100)) {
            storm->ambush = 1 + sim_random(sim, MOMENTS - 1);
            storm->ambushes = ONE_OF(sim, 1, 1, 2, 3);
        }
        (sim_chance(sim, 750) ? send_burst : trouble)(storm, app);
    }
}

static sim_t *create_world(uint64_t seed, bool tree, storm_t *storm)
{
    sim_t dice = {.random = ~seed};
    sim_t *sim = &dice;

    storm->temper = ONE_OF(sim, GENTLE, GENTLE, PARTITIONED, WILD, WILD);
    storm->ranks = ONE_OF(sim, 2, 3, 3, 3, 4, 4, 4, 5, 5, 5, 7);
    sim_opts_t opts = {.seed = seed, .tree = tree};
    opts.hosts = ONE_OF(sim, storm->ranks, storm->ranks, storm->ranks, 2, 1);
    opts.size = storm->temper != WILD || sim_chance(sim, 600) ? storm->ranks : 0;
    opts.dead_after_ms = storm->temper == GENTLE ? 2000 : ONE_OF(sim, 300, 1000);
    opts.unicast_only = sim_chance(sim, 200);
    opts.weather.loss = ONE_OF(sim, 0, 0, 20, 100);
    opts.weather.duplication = ONE_OF(sim, 0, 20);
    opts.weather.lateness = ONE_OF(sim, 0, 50);
    opts.weather.late_ns = ONE_OF(sim, 1, 10) * RMC_MS;
    opts.weather.delay_ns = ONE_OF(sim, 20, 200, 3000) * RMC_US;
    opts.weather.no_refusals = sim_chance(sim, 150);
    if (storm->temper == WILD && sim_chance(sim, 200))
        opts.config = "\"channels\": {\"table\": {\"evict_after\": \"60ms\"}}";
    return sim_create(&opts);
}

static void heal(storm_t *storm)
{
    sim_t *sim = storm->sim;

    sim_run_for(sim, rmc_excess(storm->calm_ns, sim->now_ns) + 150 * RMC_MS);
    sim->weather.loss = rmc_min(sim->weather.loss, 20);
    for (unsigned rank = 0; rank < storm->ranks && !sim_failed(sim); rank++) {
        start(storm, rank);
        if (agreed_is_open(app_of(storm, rank)) && app_of(storm, rank)->paused)
            agreed_pause(app_of(storm, rank), false);
    }
}

/* Each member sends once more, and closes in turn, the last of them alone. */
static void finish(storm_t *storm, uint64_t patience_ns)
{
    sim_t *sim = storm->sim;

    for (unsigned rank = 0; rank < storm->ranks && !sim_failed(sim); rank++) {
        if (app_of(storm, rank)->direction & RMC_XMIT)
            agreed_send(app_of(storm, rank), 100);
    }
    agreed_settle(storm->record, patience_ns);
    /* Ranks that were cut off before they had opened the channel cannot know of it. */
    bool known = storm->temper == GENTLE ||
                 (storm->temper == PARTITIONED && 2 * storm->record->founders > storm->ranks);
    if (known && storm->record->groups != 1)
        sim_fail(sim, "the channel was founded %u times", storm->record->groups);
    bool orderly = sim_chance(sim, 200);
    for (unsigned rank = 0; rank < storm->ranks && orderly && !sim_failed(sim); rank++) {
        sim_exit(storm->processes[rank], 5000);
        if (storm->temper == GENTLE)
            agreed_settle(storm->record, patience_ns);
    }
}

sim_t *agreed_storm(uint64_t seed, bool tree)
{
    storm_t plan = {.timer.fire = act};
    sim_t *sim = plan.sim = create_world(seed, tree, &plan);
    storm_t *storm = memcpy(sim_allocate(sim, sizeof *storm), &plan, sizeof plan);
    agreed_record_t *record = storm->record = agreed_record_create(sim);

    record->gentle = storm->temper == GENTLE;
    storm->actions_left = 20 + sim_random(sim, 70);
    storm->pace_ns = ONE_OF(sim, 100, 2000, 20000) * RMC_US;
    for (unsigned rank = 0; rank < storm->ranks; rank++) {
        if (sim_chance(sim, 850))
            start(storm, rank);
    }
    rmc_timer_arm(&sim->timers, &storm->timer,
                  sim->now_ns + ONE_OF(sim, 0, 600, 600, 600) * RMC_MS);
    while (storm->actions_left > 0 && sim_step(sim, RMC_NEVER))
        spring_ambush(storm);
    storm->actions_left = 0;
    for (uint64_t end_ns = sim->now_ns + 100 * RMC_MS; sim_step(sim, end_ns);)
        spring_ambush(storm);

    uint64_t patience_ns = 3 * sim->opts.dead_after_ms * RMC_MS + 20 * RMC_SECOND;
    heal(storm);
    agreed_settle(record, patience_ns);
    if (!sim_failed(sim))
        finish(storm, patience_ns);

    agreed_coverage.groups += record->groups;
    agreed_coverage.views += record->views;
    agreed_coverage.messages += record->messages;
    agreed_coverage.losses += record->losses;
    agreed_coverage.transfers += record->transfers;
    return sim;
}
