/* What the parts of a random run share. */
#ifndef TESTS_SIM_RANDOM_JOB_H
#define TESTS_SIM_RANDOM_JOB_H

#include "promises.h"
#include "random_run.h"

#define SLOTS_MAX 100
/* In a storm, this channel carries small messages all the time, to prompt receivers. */
#define STEADY_CHANNEL 0

typedef enum run_kind {
    RUN_CALM,  /* calls in quick succession, and no faults of hosts */
    RUN_MIXED, /* the same, with faults of hosts among them */
    RUN_STORM, /* long faults of hosts under steady traffic, with calls now and then */
} run_kind_t;

typedef struct run {
    sim_t *sim;
    run_kind_t kind;
    rmc_timer_t rewiring;
    rmc_timer_t timer;
    sim_process_t *processes[SLOTS_MAX]; /* by rank; NULL while nobody is there */
    sim_process_t *rivals[SLOTS_MAX];    /* second holders of those ranks */
    unsigned slot_count;
    unsigned channel_count;
    unsigned actions_left;
    uint64_t pace_ns;
    uint32_t enabled; /* which of the actions this seed uses */
    bool last_is_guest;
    bool unusual_options; /* channels have unusual options */
    bool had_rival;
    bool starting; /* a node is being created */

    /* If not 0, hosts lists differ, and name no host from this one on but the node's own. */
    unsigned listed_hosts;
    uint64_t faults_end_ns; /* of all that have been injected or planned */

    rmc_timer_t steady_timer;
    unsigned steady_senders[2]; /* their slots */
} run_t;

static inline uint64_t run_dead_after_ns(const run_t *run)
{
    return run->sim->opts.dead_after_ms * RMC_MS;
}

/* random_players.c: starting and ending the job's processes. */

unsigned run_ranked_slots(const run_t *run);
/* Whether the program can make any call now. Accepts NULL. */
bool run_can_call(const sim_process_t *process);
/* Whether the world has room for one more stream. */
bool run_can_open(const run_t *run);
/* Whether every slot can still be filled in the end, if one more process is used up. */
bool run_can_replace(const run_t *run);
void run_open_channel(run_t *run, unsigned slot, sim_process_t *process, unsigned channel);
void run_start_player(run_t *run, unsigned slot, unsigned fail_countdown);
/* Starts a second holder of the slot's rank, on another host. */
void run_start_rival(run_t *run, unsigned slot);
/* Closes the nodes that have lost their ranks, and gives each slot to its survivor. Returns how
 * many ranks still have two holders. */
unsigned run_settle_claims(run_t *run);

/* random_actions.c: what the programs do. */

/* One random action of one random process. */
void run_act(run_t *run);

/* random_faults.c: what happens to hosts and networks. */

uint64_t run_draw_outage_ns(run_t *run);
void run_draw_network(sim_t *dice, sim_faults_t *faults);
/* Until the actions end, unplugs a network or renumbers a host now and then. */
void run_begin_rewiring(run_t *run);
void run_change_network(run_t *run);
void run_break_fabric(sim_process_t *process);
/* After the delay, a random fault strikes the host of the slot's process. */
void run_plan_fault(run_t *run, unsigned slot, uint64_t delay_ns, uint64_t duration_ns);

#endif
