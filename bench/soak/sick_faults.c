#include "soak/sick_faults.h"

#include <signal.h>

static void unplug(const sick_job_t *job, uint32_t victim)
{
    rmc_lab_cut(job->lab, host_of(victim));
}

static void heal(const sick_job_t *job, uint32_t victim)
{
    rmc_lab_heal(job->lab, host_of(victim));
}

static void drop_input(const sick_job_t *job, uint32_t victim, int percent)
{
    int status = rmc_lab_shell(job->lab, host_of(victim),
                               "nft 'add table ip sick;"
                               "add chain ip sick input { type filter hook input priority 0; };"
                               "add rule ip sick input ip protocol udp"
                               " numgen random mod 100 offset 1 <= %d drop'",
                               percent);
    RMC_REQUIRE(status == 0, "cannot filter the input of rank %u", victim);
}

static void drop_all_input(const sick_job_t *job, uint32_t victim)
{
    drop_input(job, victim, 100);
}

static void drop_most_input(const sick_job_t *job, uint32_t victim)
{
    drop_input(job, victim, 95);
}

static void accept_input(const sick_job_t *job, uint32_t victim)
{
    RMC_REQUIRE(rmc_lab_shell(job->lab, host_of(victim), "nft delete table ip sick") == 0,
                "cannot remove the filter of rank %u", victim);
}

static void stop(const sick_job_t *job, uint32_t victim)
{
    kill(job->ranks[victim]->pid, SIGSTOP);
}

static void resume(const sick_job_t *job, uint32_t victim)
{
    kill(job->ranks[victim]->pid, SIGCONT);
}

/* The victim stops hearing the root. The root, as victim, stops hearing a sender. */
static void cut_pair(const sick_job_t *job, uint32_t victim)
{
    uint32_t other = sick_job_root(job);

    if (other == victim)
        other = victim == 0 ? 1 : 0;
    rmc_lab_cut_one_way(job->lab, host_of(other), host_of(victim));
}

static void throttle(const sick_job_t *job, uint32_t victim)
{
    int status = rmc_lab_shell(job->lab, RMC_LAB_SWITCH,
                               "tc qdisc replace dev p%d root tbf rate 64kbit burst 4kb limit 16kb",
                               host_of(victim));
    RMC_REQUIRE(status == 0, "cannot slow the link of rank %u", victim);
}

static void unthrottle(const sick_job_t *job, uint32_t victim)
{
    rmc_lab_set_bottleneck(job->lab, host_of(victim), 0, 0);
}

const sick_fault_t sick_faults[SICK_FAULTS] = {
    {"unplugged", unplug, heal, false},
    {"deaf", drop_all_input, accept_input, false},
    {"lossy", drop_most_input, accept_input, false},
    {"stopped", stop, resume, false},
    {"pair", cut_pair, heal, true},
    {"slow", throttle, unthrottle, false},
};
