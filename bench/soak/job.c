#include "soak/job.h"

#include "faults/usage.h"

#include <stdlib.h>

enum { BULK_RANK = JOB_RANKS - 1, BULK_SLOWER = 50, NAP_MS = 10 };

/* One rank sends rarely, but up to messages that are larger than its log. */
void job_start_rank(job_t *job, uint32_t rank)
{
    bool bulk = rank == BULK_RANK;

    job->ranks[rank] = START(.host = 1 + (int)rank % JOB_HOSTS, .rank = rank,
                             .direction = RMC_BIDIR, .quota = ENDLESS, .nap_ms = NAP_MS,
                             .rate = bulk ? (job->rate - 1) / BULK_SLOWER + 1 : job->rate,
                             .size_max = bulk ? 6 << 20 : 16 << 10);
}

void job_start(job_t *job, uint32_t rate, unsigned seed, bool sealed)
{
    *job = (job_t){.lab = fixture_open(JOB_HOSTS, ""), .rate = rate, .seed = seed};
    if (sealed)
        fixture_seal(JOB_HOSTS);
    rmc_lab_split_batches(job->lab);
    for (uint32_t rank = 0; rank < JOB_RANKS; rank++)
        job_start_rank(job, rank);
    job_catch_up(job);
}

void job_end(job_t *job)
{
    for (uint32_t rank = 0; rank < JOB_RANKS; rank++) {
        int rc = actor_quit(job->ranks[rank]);
        RMC_REQUIRE(rc == 0 || rc == RMC_EPARTIAL, "rank %u: %s", rank, rmc_strerror(rc));
    }
    fixture_close();
}

static void add(totals_t *totals, const actor_t *actor)
{
    for (uint32_t rank = 0; rank < JOB_RANKS; rank++) {
        totals->delivered += actor->from[rank].delivered;
        totals->lost += actor->from[rank].lost;
    }
    totals->delay_ns += actor->delay_sum_ns;
    totals->datagrams += actor->datagrams;
    totals->repairs += actor->repairs;
    totals->unreachable += actor_count(actor, RMC_EVENT_UNREACHABLE);
    totals->failed += actor_count(actor, RMC_EVENT_FAILED);
}

totals_t job_totals(const job_t *job)
{
    totals_t totals = job->of_killed_ranks;
    for (uint32_t rank = 0; rank < JOB_RANKS; rank++)
        add(&totals, job->ranks[rank]);
    return totals;
}

void job_kill(job_t *job, uint32_t rank)
{
    actor_kill(job->ranks[rank]);
    add(&job->of_killed_ranks, job->ranks[rank]);
}

void job_catch_up(const job_t *job)
{
    uint64_t sent[JOB_RANKS];

    for (uint32_t from = 0; from < JOB_RANKS; from++)
        sent[from] = job->ranks[from]->sent;
    for (uint32_t from = 0; from < JOB_RANKS; from++) {
        for (uint32_t to = 0; to < JOB_RANKS; to++) {
            const track_t *track = &job->ranks[to]->from[from];
            AWAIT(to == from ||
                  (track->id == job->ranks[from]->id && track->next_seq > sent[from]));
        }
    }
}

void job_quiesce(const job_t *job)
{
    for (uint32_t from = 0; from < JOB_RANKS; from++) {
        actor_stop_sending(job->ranks[from]);
        for (uint32_t to = 0; to < JOB_RANKS; to++)
            AWAIT(to == from || actor_has_caught_up(job->ranks[to], job->ranks[from]));
    }
    for (uint32_t rank = 0; rank < JOB_RANKS; rank++)
        AWAIT(usage_of(job->ranks[rank]->pid).log_bytes == 0);
    /* A node frees its other buffers in the same sweep or the next. */
    fixture_sleep(3 * RMC_LAB_SECOND);
}

void job_resume(const job_t *job)
{
    for (uint32_t rank = 0; rank < JOB_RANKS; rank++)
        job->ranks[rank]->quota = ENDLESS;
}

uint32_t job_pick(job_t *job, uint32_t limit)
{
    return (uint32_t)rand_r(&job->seed) % limit;
}
