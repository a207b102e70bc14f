#include "promises.h"

#include "core/base/identity.h"

/* Of two claims to a rank that are closer than this, either may reach the job first. */
#define SAME_AGE_NS RMC_SECOND
/* The answer to a claim may arrive this long after the other holder has ended. */
#define CLAIM_LASTS_NS (3 * RMC_SECOND)

sim_process_t *sim_process_named(const sim_t *sim, const rmc_name_t *name)
{
    for (unsigned i = 0; i < sim->process_count && rmc_name_id(name) != 0; i++) {
        if (sim->processes[i]->id == rmc_name_id(name))
            return sim->processes[i];
    }
    return NULL;
}

bool sim_either_was_removable(const sim_process_t *a, const sim_process_t *b, uint64_t since_ns)
{
    return sim_was_removable(a, since_ns) || sim_was_removable(b, since_ns);
}

static bool met_cleanly(const sim_process_t *a, const sim_process_t *b)
{
    return a == b ||
           (a->app->known_peers[b->index].met_cleanly && b->app->known_peers[a->index].met_cleanly);
}

bool sim_stayed_together(const sim_process_t *a, const sim_process_t *b, uint64_t since_ns)
{
    if (met_cleanly(a, b))
        return !sim_either_was_removable(a, b, since_ns);
    return !sim_was_disturbed(a, since_ns) && !sim_was_disturbed(b, since_ns) &&
           !sim_was_founded_apart(a->sim, since_ns);
}

bool sim_may_lose_rank(const sim_process_t *process)
{
    const sim_t *sim = process->sim;
    uint64_t since_ns = sim_raised_since_ns(process);

    if (process->lost_rank || process->rank == RMC_RANK_NONE)
        return process->lost_rank;
    for (unsigned i = 0; i < sim->process_count; i++) {
        const sim_process_t *other = sim->processes[i];
        if (other == process || other->rank != process->rank ||
            other->health.ended_ns <= process->health.born_ns ||
            rmc_excess(since_ns, CLAIM_LASTS_NS) > other->health.ended_ns)
            continue;
        if (other->health.born_ns < process->health.born_ns + SAME_AGE_NS ||
            sim_was_disturbed(process, since_ns))
            return true;
    }
    return false;
}

/* Returns whether the process had cause. */
static bool lose_rank(sim_process_t *process)
{
    if (!process->lost_rank && sim_may_lose_rank(process)) {
        sim_health_will_change(process->sim);
        process->lost_rank = true;
    }
    return process->lost_rank;
}

bool sim_judge_call(sim_process_t *process, const char *call, int rc)
{
    if (rc != 0 && !(rc == RMC_ENOMEM && process->starved) &&
        !(rc == RMC_ERANK && lose_rank(process)))
        sim_fail(process->sim, "p%u: %s fails: %s", process->index, call, rmc_strerror(rc));
    return rc == 0;
}

static const char *fault_in_join(sim_process_t *process, const sim_process_t *peer,
                                 uint32_t generation)
{
    sim_known_peer_t *known = &process->app->known_peers[peer->index];
    rmc_name_t own = rmc_node_name(process->node);
    uint32_t renewals = rmc_name_generation(&own) + 1;

    if (known->member)
        return "it is a member already";
    /* A removed node forgets the job, and may then receive stale member records. */
    bool forgetful = sim_was_removable(process, sim_raised_since_ns(process));
    uint64_t both_ns = rmc_max(process->health.born_ns, peer->health.born_ns);
    if (known->joins == 0)
        known->first_generation = generation;
    if (known->joins++ == 0)
        known->met_cleanly = !sim_was_disturbed(process, both_ns) &&
                             !sim_was_disturbed(peer, both_ns) &&
                             !sim_was_founded_apart(process->sim, both_ns);
    else if (rmc_serial_after(known->generation, generation) && !forgetful)
        return "a later generation has departed";
    else if (known->generation == generation && ++known->repeats > renewals && !process->starved)
        return "it had departed, and neither side is a new incarnation";

    known->member = true;
    known->generation = generation;
    return NULL;
}

static const char *fault_in_departure(sim_process_t *process, const sim_process_t *peer,
                                      const rmc_event_t *event)
{
    sim_known_peer_t *known = &process->app->known_peers[peer->index];

    if (!known->member || known->generation != rmc_name_generation(&event->peer))
        return "it is no member";
    known->member = false;
    if (event->kind == RMC_EVENT_LEFT)
        return peer->closing || sim_may_lose_rank(peer) ? NULL : "it has not closed its node";
    return !peer->alive || sim_either_was_removable(process, peer, sim_raised_since_ns(process))
               ? NULL
               : "both nodes are healthy";
}

static bool is_true_of_fabric(const sim_process_t *process, const sim_process_t *peer,
                              const rmc_event_t *event)
{
    sim_fabric_use_t use = process->sim->opts.fabric;

    if (use == SIM_FABRIC_NONE ||
        (event->kind == RMC_EVENT_ERROR) != (use == SIM_FABRIC_ALONE && event->status != 0))
        return false;
    return peer == NULL ? process->fabric.failed_to_pin : sim_fabric_has_failed(process, peer);
}

static bool may_not_hear(const sim_process_t *process, const sim_process_t *peer)
{
    const sim_t *sim = process->sim;
    uint64_t since_ns = sim_raised_since_ns(process);

    return peer != NULL &&
           (sim_was_unhealthy(process, since_ns) || sim_was_unhealthy(peer, since_ns) ||
            sim_was_rough(sim, since_ns) ||
            sim_route(sim, process->host, peer->host).cut_until_ns + RMC_SECOND > since_ns);
}

static const char *fault_in_trouble(sim_process_t *process, const sim_process_t *peer,
                                    const rmc_event_t *event)
{
    if (event->kind == RMC_EVENT_ERROR && event->status == RMC_ENOMEM)
        return process->starved && peer == process ? NULL : "it has not lacked memory";
    if (event->status == RMC_ETIMEDOUT)
        return may_not_hear(process, peer) ? NULL : "packets pass both ways";
    if (event->kind == RMC_EVENT_NETWORK && process->sim->opts.two_networks)
        return peer != NULL && peer->host != process->host ? NULL : "it has no other address";
    if (event->status == RMC_ERANK)
        return lose_rank(process) ? NULL : "it has the better claim";
    return is_true_of_fabric(process, peer, event) ? NULL : "nothing is wrong";
}

static const char *fault_in(sim_process_t *process, const rmc_event_t *event)
{
    const sim_process_t *peer = sim_process_named(process->sim, &event->peer);

    switch (event->kind) {
    case RMC_EVENT_JOINED:
        return peer == NULL ? "there is no such node"
                            : fault_in_join(process, peer, rmc_name_generation(&event->peer));
    case RMC_EVENT_LEFT:
    case RMC_EVENT_FAILED:
        return peer == NULL ? "there is no such node" : fault_in_departure(process, peer, event);
    case RMC_EVENT_EVICTED:
        return sim_was_removable(process, sim_raised_since_ns(process)) ? NULL : "it is healthy";
    case RMC_EVENT_ERROR:
    case RMC_EVENT_NETWORK:
        return fault_in_trouble(process, peer, event);
    default:
        return NULL;
    }
}

void sim_judge_event(sim_process_t *process, const rmc_event_t *event, sim_stream_t *stream,
                     sim_subscriber_t *subscriber)
{
    sim_t *sim = process->sim;
    const char *fault = fault_in(process, event);

    if (fault != NULL)
        sim_fail(sim, "p%u gets the event \"%s\", but %s", process->index, event->text, fault);
    else if (event->kind == RMC_EVENT_JOINED || event->kind == RMC_EVENT_LEFT ||
             event->kind == RMC_EVENT_FAILED)
        sim_judge_view(process, sim_process_named(sim, &event->peer), event);
    if (event->kind == RMC_EVENT_STALLED && stream != NULL)
        sim_judge_stall(stream, event);
    if (event->kind == RMC_EVENT_READY && (stream != NULL || subscriber != NULL))
        sim_judge_readiness(process, rmc_max(stream != NULL ? stream->opened_ns : 0,
                                             subscriber != NULL ? subscriber->opened_ns : 0));
    if (event->kind == RMC_EVENT_READY && stream != NULL)
        stream->ready_tick = ++sim->tick;
    if (event->kind == RMC_EVENT_READY && subscriber != NULL) {
        subscriber->ready_tick = ++sim->tick;
        subscriber->ready_while_disturbed = sim_was_disturbed(process, subscriber->opened_ns);
    }
    if (event->kind == RMC_EVENT_LOSS && subscriber != NULL)
        sim_judge_loss(subscriber, event);
    if (event->kind == RMC_EVENT_UNDELIVERED && stream != NULL)
        sim_judge_undelivered(stream, event);
}
