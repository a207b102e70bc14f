#include "service_job.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

static void on_event(const rmc_event_t *event, void *process)
{
    sim_trace(process, "%s", event->text);
}

sim_process_t *service_job_spawn(const service_job_t *job, uint32_t rank, unsigned host)
{
    job->ranks[rank] = sim_spawn(job->sim, host, rank, on_event, 0);
    cr_assert_not_null(job->ranks[rank], "%s", job->sim->failure);
    return job->ranks[rank];
}

service_job_t service_job_start(sim_opts_t opts)
{
    opts.large_scale = true;
    service_job_t job = {.sim = sim_create(&opts), .size = opts.size};

    job.ranks = sim_allocate(job.sim, job.size * sizeof(sim_process_t *));
    for (uint32_t rank = 0; rank < job.size; rank++)
        service_job_spawn(&job, rank, rank % opts.hosts);
    for (uint32_t rank = 0; rank < job.size; rank++) {
        while (rmc_node_members(job.ranks[rank]->node, NULL, 0) < (int)job.size) {
            if (!sim_step(job.sim, 60 * RMC_SECOND + job.sim->opts.start_ns) || sim_failed(job.sim))
                cr_assert_fail("the job does not form: %s", job.sim->failure);
        }
    }
    return job;
}

void service_job_end(const service_job_t *job)
{
    for (uint32_t rank = 0; rank < job->size; rank++) {
        if (sim_is_free(job->ranks[rank]))
            sim_exit(job->ranks[rank], 100);
    }
    cr_assert_not(sim_failed(job->sim), "seed %u: %s", (unsigned)job->sim->opts.seed,
                  job->sim->failure);
    sim_destroy(job->sim);
}

rmc_node_t *service_job_enter(const service_job_t *job, uint32_t rank)
{
    sim_enter(job->ranks[rank]);
    return job->ranks[rank]->node;
}

void service_job_leave(const service_job_t *job, uint32_t rank, int rc)
{
    sim_leave(job->ranks[rank]);
    if (rc != 0)
        cr_assert_fail("seed %u: rank %u: %s", (unsigned)job->sim->opts.seed, rank,
                       rmc_strerror(rc));
}

void service_job_await(const service_job_t *job, const unsigned *count, unsigned wanted,
                       uint64_t within_ns)
{
    uint64_t limit_ns = job->sim->now_ns + within_ns;

    while (*count < wanted && !sim_failed(job->sim) && sim_step(job->sim, limit_ns))
        continue;
    cr_assert(*count == wanted && !sim_failed(job->sim), "seed %u: %u of %u. %s",
              (unsigned)job->sim->opts.seed, *count, wanted, job->sim->failure);
}

unsigned service_job_remote_links(const service_job_t *job, uint32_t rank)
{
    rmc_snapshot_t *snapshot;
    unsigned count = 0;

    int rc = rmc_node_snapshot(service_job_enter(job, rank), RMC_SNAPSHOT_PEERS, &snapshot);
    for (size_t i = 0; rc == 0 && i < snapshot->peer_count; i++)
        count += strcmp(snapshot->peers[i]->transport, "udp") == 0;
    rmc_snapshot_free(rc == 0 ? snapshot : NULL);
    service_job_leave(job, rank, rc);
    return count;
}

static unsigned from_environment(const char *name, unsigned otherwise)
{
    const char *text = getenv(name);
    return text != NULL ? (unsigned)strtoul(text, NULL, 10) : otherwise;
}

void service_job_for_each_seed(unsigned count, void (*story)(unsigned seed))
{
    unsigned first = from_environment("RMC_SIM_SEED", 0);

    for (unsigned seed = first; seed < first + from_environment("RMC_SIM_SEEDS", count); seed++)
        story(seed);
}
