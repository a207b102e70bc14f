/* Nodes are compared only while they live and have been healthy since the event: a node that dies,
 * leaves or is cut off may have been told of a change that the job then numbered differently. */
#include "promises.h"

#include "core/base/identity.h"

#include <inttypes.h>

/* A departure waits this long for a program to consume the peer's last messages, less a margin. */
#define OVERTAKEN_AFTER_NS (900 * RMC_MS)

/* A join or a departure, under one number. */
struct sim_change {
    struct sim_change *next;
    uint64_t view;
    rmc_event_kind_t kind;
    const sim_process_t *peer;
    uint32_t generation;

    uint64_t raised_ns[SIM_PROCESSES_MAX]; /* at the earliest, at each process; 0: it was not */
};

static bool is_steady(const sim_process_t *process, uint64_t since_ns)
{
    return since_ns != 0 && process->alive && !process->closing &&
           !sim_was_disturbed(process, since_ns) && !sim_was_founded_apart(process->sim, since_ns);
}

static const sim_process_t *find_witness(const sim_t *sim, const struct sim_change *change)
{
    for (unsigned i = 0; i < sim->process_count; i++) {
        if (is_steady(sim->processes[i], change->raised_ns[i]))
            return sim->processes[i];
    }
    return NULL;
}

static struct sim_change *note_change(sim_t *sim, const sim_process_t *peer,
                                      const rmc_event_t *event)
{
    uint32_t generation = rmc_name_generation(&event->peer);
    struct sim_change *change = sim->changes;

    while (change != NULL && (change->view != event->view || change->kind != event->kind ||
                              change->peer != peer || change->generation != generation))
        change = change->next;
    if (change != NULL)
        return change;

    change = sim_allocate(sim, sizeof *change);
    *change = (struct sim_change){sim->changes, event->view, event->kind, peer, generation, {0}};
    return sim->changes = change;
}

static bool is_join(const struct sim_change *change)
{
    return change->kind == RMC_EVENT_JOINED;
}

static void judge_number(const sim_process_t *process, const struct sim_change *change)
{
    sim_t *sim = process->sim;

    for (const struct sim_change *other = sim->changes; other != NULL; other = other->next) {
        bool same_change = other->peer == change->peer && other->generation == change->generation &&
                           is_join(other) == is_join(change);
        const sim_process_t *witness =
            other != change && (same_change || other->view == change->view)
                ? find_witness(sim, other)
                : NULL;
        if (witness != NULL)
            sim_fail(sim, "p%u has p%u %s in view %" PRIu64 ", but p%u has p%u %s in view %" PRIu64,
                     process->index, change->peer->index, rmc_event_name(change->kind),
                     change->view, witness->index, other->peer->index, rmc_event_name(other->kind),
                     other->view);
    }
}

static bool may_be_overtaken(const sim_process_t *process, const struct sim_change *change)
{
    const sim_t *sim = process->sim;
    sim_known_peer_t *known = process->app->known_peers;

    if (sim_raised_since_ns(process) + OVERTAKEN_AFTER_NS > sim->now_ns)
        return false;
    if (!is_join(change))
        return known[change->peer->index].overtaken = true;
    for (unsigned i = 0; i < sim->process_count; i++) {
        if (known[i].overtaken && sim->processes[i]->rank == change->peer->rank)
            return true;
    }
    return false;
}

/* The joins of earlier members come in the order of the member list, so only a change that is
 * surely later than the process's own join must have a higher number than all before it. */
static void judge_order(const sim_process_t *process, const struct sim_change *change)
{
    sim_views_seen_t *seen = &process->app->views;
    bool live = !is_join(change) || change->peer->health.born_ns > seen->first_event_ns;

    if (!is_steady(process, seen->since_ns)) {
        seen->since_ns = change->raised_ns[process->index];
        seen->highest = seen->first_live = 0;
    }
    if (live && change->view <= seen->highest && !may_be_overtaken(process, change))
        sim_fail(process->sim, "p%u has p%u %s in view %" PRIu64 ", after view %" PRIu64,
                 process->index, change->peer->index, rmc_event_name(change->kind), change->view,
                 seen->highest);
    if (live && seen->first_live == 0)
        seen->first_live = change->view;
    seen->highest = rmc_max(seen->highest, change->view);
}

void sim_judge_view(const sim_process_t *process, const sim_process_t *peer,
                    const rmc_event_t *event)
{
    if (event->view == 0)
        return;

    struct sim_change *change = note_change(process->sim, peer, event);
    change->raised_ns[process->index] = sim_raised_since_ns(process);
    if (process->app->views.first_event_ns == 0)
        process->app->views.first_event_ns = process->sim->now_ns;
    if (is_steady(process, change->raised_ns[process->index])) {
        judge_number(process, change);
        judge_order(process, change);
    }
}

/* A view from which on the process has been a healthy member, or 0 if none is known. */
static uint64_t member_since_view(const sim_process_t *process)
{
    const sim_t *sim = process->sim;
    const sim_views_seen_t *seen = &process->app->views;

    if (is_steady(process, process->health.born_ns)) {
        for (const struct sim_change *change = sim->changes; change != NULL;
             change = change->next) {
            if (change->peer == process && is_join(change) && find_witness(sim, change) != NULL)
                return change->view;
        }
    }
    return is_steady(process, seen->since_ns) ? seen->first_live : 0;
}

uint64_t sim_skipped_view(const sim_process_t *process)
{
    const sim_t *sim = process->sim;
    uint64_t since = member_since_view(process);

    for (const struct sim_change *change = sim->changes; change != NULL; change = change->next) {
        const sim_process_t *witness = find_witness(sim, change);
        if (since == 0 || change->view <= since || change->peer == process ||
            change->raised_ns[process->index] != 0 || witness == NULL)
            continue;
        /* A node starts from the members at the time at which it gets the view. */
        const sim_known_peer_t *known = &process->app->known_peers[change->peer->index];
        if ((known->joins > 0 && !rmc_serial_after(known->first_generation, change->generation)) ||
            change->peer->health.born_ns > process->app->views.first_event_ns)
            return change->view;
    }
    return 0;
}
