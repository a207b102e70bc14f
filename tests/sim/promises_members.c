#include "promises.h"

#include "core/base/identity.h"

sim_process_t *sim_process_named(const sim_t *sim, const rmc_name_t *name)
{
    for (unsigned i = 0; i < sim->process_count && rmc_name_id(name) != 0; i++) {
        if (sim->processes[i]->id == rmc_name_id(name))
            return sim->processes[i];
    }
    return NULL;
}

static uint64_t outage_ns(const sim_process_t *a, const sim_process_t *b)
{
    return rmc_max(sim_route(a->sim, a->host, b->host).outage_ns,
                   sim_route(a->sim, b->host, a->host).outage_ns);
}

static bool may_lose_touch(const sim_process_t *a, const sim_process_t *b)
{
    uint64_t silence_ns = outage_ns(a, b) + a->stopped_ns + b->stopped_ns;
    uint64_t dead_after_ns = a->sim->opts.dead_after_ms * RMC_MS;

    /* Lost heartbeats on either side of an outage add to it. A node that seems to have refused a
     * packet gets only a moment to contradict that. */
    uint64_t bearable_ns = a->falsely_refused || b->falsely_refused ? 0 : dead_after_ns / 10 * 7;
    return a->starved || b->starved || (a->host != b->host && silence_ns > bearable_ns);
}

/* In a tree, any member may tell the job that another has failed. */
static bool may_be_given_up(const sim_process_t *process)
{
    for (unsigned i = 0; i < process->sim->process_count; i++) {
        if (may_lose_touch(process, process->sim->processes[i]))
            return true;
    }
    return false;
}

bool sim_may_part(const sim_process_t *a, const sim_process_t *b)
{
    return a->sim->opts.tree ? may_be_given_up(a) || may_be_given_up(b) : may_lose_touch(a, b);
}

bool sim_are_undisturbed(const sim_process_t *a, const sim_process_t *b)
{
    const sim_host_t *hosts = a->sim->hosts;
    if (sim_may_part(a, b))
        return false;
    return a == b ||
           (a->app->known_peers[b->index].met_cleanly &&
            b->app->known_peers[a->index].met_cleanly) ||
           (outage_ns(a, b) == 0 && !hosts[a->host].had_fault && !hosts[b->host].had_fault);
}

bool sim_judge_call(sim_process_t *process, const char *call, int rc)
{
    if (rc != 0 && !(rc == RMC_ENOMEM && process->starved))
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
    /* In a tree, a removed node forgets the job, and may then receive stale member records. */
    bool forgetful = process->sim->opts.tree && sim_may_part(process, process);
    if (known->joins++ == 0)
        known->met_cleanly = sim_are_undisturbed(process, peer);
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
        return peer->closing ? NULL : "it has not closed its node";
    return !peer->alive || sim_may_part(process, peer) ? NULL : "it is alive and within reach";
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
    case RMC_EVENT_ERROR:
    case RMC_EVENT_NETWORK:
        return is_true_of_fabric(process, peer, event) ? NULL : "nothing is wrong";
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
    if (event->kind == RMC_EVENT_READY && stream != NULL)
        stream->ready_tick = ++sim->tick;
    if (event->kind == RMC_EVENT_READY && subscriber != NULL)
        subscriber->ready_tick = ++sim->tick;
    if (event->kind == RMC_EVENT_LOSS && subscriber != NULL)
        sim_judge_loss(subscriber, event);
    if (event->kind == RMC_EVENT_UNDELIVERED && stream != NULL)
        sim_judge_undelivered(stream, event);
}
