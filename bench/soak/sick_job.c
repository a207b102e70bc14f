#include "soak/sick_job.h"

#include <stdatomic.h>

enum { MESSAGE_BYTES_MAX = 4096, RECEIVER_NAP_MS = 1000 };

/* No healthy rank may get one of these about a healthy rank, itself included. */
static const rmc_event_kind_t alarms[] = {
    RMC_EVENT_LEFT, RMC_EVENT_FAILED,      RMC_EVENT_UNREACHABLE, RMC_EVENT_STALLED,
    RMC_EVENT_LOSS, RMC_EVENT_UNDELIVERED, RMC_EVENT_EVICTED,     RMC_EVENT_ERROR,
};

void sick_job_start(sick_job_t *job)
{
    job->lab = fixture_open((int)job->size, "");
    fixture_seal((int)job->size);
    rmc_lab_split_batches(job->lab);
    rmc_lab_set_multicast(job->lab, !job->no_multicast);
    for (uint32_t rank = 0; rank < job->size; rank++) {
        bool sends = rank < job->senders;
        job->ranks[rank] =
            START(.host = host_of(rank), .rank = rank, .direction = sends ? RMC_BIDIR : RMC_RECV,
                  .receivers = job->size - 1, .quota = sends ? ENDLESS : 0, .rate = job->rate,
                  .size_max = MESSAGE_BYTES_MAX, .traced = true,
                  .nap_ms = sends ? 1 + 500 / (int)job->rate : RECEIVER_NAP_MS);
    }
    sick_job_catch_up(job);
}

void sick_job_catch_up(const sick_job_t *job)
{
    uint64_t sent[RANKS];

    for (uint32_t from = 0; from < job->senders; from++)
        sent[from] = job->ranks[from]->sent;
    for (uint32_t from = 0; from < job->senders; from++) {
        for (uint32_t to = 0; to < job->size; to++)
            AWAIT(to == from || job->ranks[to]->from[from].next_seq > sent[from]);
    }
}

void sick_job_set_sending(const sick_job_t *job, bool sending)
{
    for (uint32_t rank = 0; rank < job->senders; rank++)
        job->ranks[rank]->quota = sending ? ENDLESS : 0;
}

uint32_t sick_job_root(const sick_job_t *job)
{
    uint32_t root = 0;

    for (uint32_t rank = 1; rank < job->size; rank++) {
        if (job->ranks[rank]->root_since_ns > job->ranks[root]->root_since_ns)
            root = rank;
    }
    return root;
}

static void add_pair(harm_t *harm, const actor_t *actor, uint32_t peer)
{
    harm->delivered += actor->from[peer].delivered;
    harm->lost += actor->from[peer].lost + actor->from[peer].skipped;
    for (size_t i = 0; i < sizeof alarms / sizeof *alarms; i++)
        harm->false_events[alarms[i]] += actor->events[alarms[i]][peer];
}

harm_t sick_job_harm(const sick_job_t *job, uint32_t sick)
{
    harm_t harm = {0};

    for (uint32_t rank = 0; rank < job->size; rank++) {
        if (rank == sick)
            continue;
        harm.refused += job->ranks[rank]->refused;
        for (uint32_t peer = 0; peer < job->size; peer++) {
            if (peer != sick)
                add_pair(&harm, job->ranks[rank], peer);
        }
    }
    return harm;
}

delay_t sick_job_take_worst_delay(const sick_job_t *job, uint32_t sick)
{
    delay_t worst = {0};

    for (uint32_t from = 0; from < job->senders; from++) {
        for (uint32_t to = 0; to < job->size; to++) {
            uint64_t ns = atomic_exchange(&job->ranks[to]->from[from].worst_delay_ns, 0);
            if (from != sick && to != sick && ns > worst.ns)
                worst = (delay_t){ns, from, to};
        }
    }
    return worst;
}
