#include "soak/faults.h"

const network_t networks[NETWORKS] = {
    {.name = "calm"},
    {.name = "loss", .loss_permille = 300},
    {.name = "disorder", .duplication_permille = 200, .jitter_us = 3000},
    {.name = "delay", .delay_us = 20000, .jitter_us = 5000},
    {"severe", .loss_permille = 100, .duplication_permille = 100, .delay_us = 20000,
     .jitter_us = 5000},
};

void network_set(const job_t *job, const network_t *network)
{
    rmc_lab_set_loss(job->lab, network->loss_permille);
    rmc_lab_set_duplication(job->lab, network->duplication_permille);
    rmc_lab_set_delay(job->lab, network->delay_us, network->jitter_us);
}

static void let_time_pass(job_t *job, unsigned seconds)
{
    (void)job;
    fixture_sleep(seconds * RMC_LAB_SECOND);
}

static uint32_t kill_one(job_t *job)
{
    uint32_t rank = JOB_STEADY_RANKS + job_pick(job, JOB_RANKS - JOB_STEADY_RANKS);
    job_kill(job, rank);
    return rank;
}

static void kill_and_restart_at_once(job_t *job, unsigned seconds)
{
    let_time_pass(job, seconds);
    job_start_rank(job, kill_one(job));
}

/* The fault lasts until the other ranks have detected it. */
static void kill_until_noticed(job_t *job, unsigned seconds)
{
    (void)seconds;
    uint32_t dead = kill_one(job);
    for (uint32_t rank = 0; rank < JOB_RANKS; rank++)
        AWAIT(rank == dead || job->ranks[rank]->from[dead].open);
    job_start_rank(job, dead);
}

static void partition(job_t *job, unsigned seconds)
{
    int host = 1 + (int)job_pick(job, JOB_HOSTS);

    rmc_lab_cut(job->lab, host);
    let_time_pass(job, seconds);
    rmc_lab_heal(job->lab, host);
}

static void unplug(job_t *job, unsigned seconds)
{
    int host = 1 + (int)job_pick(job, JOB_HOSTS);

    rmc_lab_set_link(job->lab, host, false);
    let_time_pass(job, seconds);
    rmc_lab_set_link(job->lab, host, true);
}

static void compute(job_t *job, unsigned seconds)
{
    actor_t *actor = job->ranks[job_pick(job, JOB_RANKS)];

    actor->computing = true;
    let_time_pass(job, seconds);
    actor->computing = false;
}

static void cut_one_way(job_t *job, unsigned seconds)
{
    uint32_t from = job_pick(job, JOB_HOSTS);
    uint32_t to = (from + 1 + job_pick(job, JOB_HOSTS - 1)) % JOB_HOSTS;

    rmc_lab_cut_one_way(job->lab, 1 + (int)from, 1 + (int)to);
    let_time_pass(job, seconds);
    rmc_lab_heal(job->lab, 1 + (int)from);
}

const incident_t incidents[INCIDENTS] = {
    {"none", let_time_pass, 10, false},
    {"kill", kill_until_noticed, 0, true},
    {"restart", kill_and_restart_at_once, 1, true},
    {"short-partition", partition, 5, false},
    {"long-partition", partition, 30, true},
    {"one-way", cut_one_way, 15, true},
    {"link-down", unplug, 3, false},
    {"compute", compute, 60, false},
};
