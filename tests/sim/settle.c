#include "promises.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define LOOK_FIRST_NS (200 * RMC_US)
#define IDLE_NS (6500 * RMC_MS)
#define CLOSE_MS 3000

typedef struct complaint {
    char text[200];
} complaint_t;

#define COMPLAIN(complaint, ...)                                                                   \
    (snprintf((complaint)->text, sizeof(complaint)->text, __VA_ARGS__), false)

static bool knows_everyone(const sim_process_t *process, complaint_t *complaint)
{
    const sim_t *sim = process->sim;
    rmc_member_t members[SIM_PROCESSES_MAX];
    int living = 0;

    for (unsigned i = 0; i < sim->process_count; i++) {
        const sim_process_t *other = sim->processes[i];
        living += other->alive;
        if (other != process && process->app->known_peers[i].member != other->alive)
            return COMPLAIN(complaint, "p%u has not heard that p%u has %s", process->index, i,
                            other->alive ? "joined" : "gone");
    }

    uint64_t skipped = sim_skipped_view(process);
    if (skipped != 0)
        return COMPLAIN(complaint, "p%u has skipped view %" PRIu64, process->index, skipped);
    if (process->app->requests > 0)
        return COMPLAIN(complaint, "p%u has a put, a get or a snapshot request open",
                        process->index);

    int count = rmc_node_members(process->node, members, RMC_COUNT(members));
    for (int i = 0; i < count; i++) {
        if (!members[i].reachable || !sim_process_named(sim, &members[i].name)->alive)
            return COMPLAIN(complaint, "p%u lists a member that it cannot reach", process->index);
    }
    return count == living ||
           COMPLAIN(complaint, "p%u lists %d members of %d", process->index, count, living);
}

static bool have_same_ranks(const sim_process_t *a, const sim_process_t *b, complaint_t *complaint)
{
    uint32_t retired[2][SIM_PROCESSES_MAX] = {{0}};

    rmc_node_retired(a->node, retired[0], SIM_PROCESSES_MAX);
    rmc_node_retired(b->node, retired[1], SIM_PROCESSES_MAX);
    return (rmc_node_size(a->node) == rmc_node_size(b->node) &&
            memcmp(retired[0], retired[1], sizeof *retired) == 0) ||
           COMPLAIN(complaint, "p%u and p%u disagree on the job's ranks", a->index, b->index);
}

static bool is_done(const sim_stream_t *stream, complaint_t *complaint)
{
    if (!stream->process->alive)
        return true;
    if (stream->backlog > 0)
        return COMPLAIN(complaint, "stream %u is not writable", stream->index);
    if (stream->pending > 0)
        return COMPLAIN(complaint, "stream %u has completions to run", stream->index);
    return stream->closing || stream->channel == SIM_DIRECT || stream->ready_tick != SIM_NOT_YET ||
           COMPLAIN(complaint, "stream %u is not ready", stream->index);
}

static bool is_content(const sim_subscriber_t *subscriber, complaint_t *complaint)
{
    if (subscriber->end_tick != SIM_NOT_YET)
        return true;
    if (subscriber->ready_tick == SIM_NOT_YET)
        return COMPLAIN(complaint, "p%u's channel %u is not ready", subscriber->process->index,
                        subscriber->channel);

    RMC_LIST_EACH (sim_stream_t, stream, &subscriber->process->sim->streams, in_sim) {
        const sim_process_t *sender = stream->process;
        if (subscriber->progress[stream->index] != NULL && sender != subscriber->process &&
            subscriber->process->app->known_peers[sender->index].joins == 0)
            return COMPLAIN(complaint, "p%u has had messages of p%u, which never joined",
                            subscriber->process->index, sender->index);

        uint64_t seq = sim_first_unaccounted(subscriber, stream);
        if (seq < stream->count)
            return COMPLAIN(complaint, "p%u has neither got %u:%" PRIu64 " nor heard of its loss",
                            subscriber->process->index, stream->index, seq);
    }
    return true;
}

static bool is_settled(const sim_t *sim, complaint_t *complaint)
{
    const sim_process_t *previous = NULL;

    for (unsigned i = 0; i < sim->process_count; i++) {
        const sim_process_t *process = sim->processes[i];
        if (!process->alive)
            continue;
        if (!knows_everyone(process, complaint) ||
            (previous != NULL && !have_same_ranks(previous, process, complaint)))
            return false;
        previous = process;
    }
    RMC_LIST_EACH (sim_stream_t, stream, &sim->streams, in_sim) {
        if (!is_done(stream, complaint))
            return false;
    }
    RMC_LIST_EACH (sim_subscriber_t, subscriber, &sim->subscribers, in_sim) {
        if (!is_content(subscriber, complaint))
            return false;
    }
    return true;
}

static void retry_sends(sim_t *sim)
{
    RMC_LIST_EACH (sim_stream_t, stream, &sim->streams, in_sim) {
        if (stream->backlog > 0 && !stream->blocked && sim_is_free(stream->process))
            sim_retry_send(stream);
    }
}

void sim_settle(sim_t *sim, uint64_t within_ns)
{
    uint64_t began_ns = sim->now_ns;
    complaint_t complaint;

    while (!sim_failed(sim) && !is_settled(sim, &complaint)) {
        if (sim->now_ns - began_ns >= within_ns)
            sim_fail(sim, "in the end, %s", complaint.text);
        retry_sends(sim);
        sim_run_for(sim, LOOK_FIRST_NS + (sim->now_ns - began_ns) / 8);
    }
}

void sim_idle(sim_t *sim)
{
    unsigned histories[SIM_PROCESSES_MAX] = {0};

    /* A relay frees its pages only after the sender has. */
    sim_run_for(sim, 2 * IDLE_NS);
    RMC_LIST_EACH (sim_stream_t, stream, &sim->streams, in_sim)
        histories[stream->process->index] += !stream->closing && stream->opts.history_size > 0;
    for (unsigned i = 0; i < sim->process_count; i++) {
        if (sim->processes[i]->alive && sim_rings_warm(sim->processes[i]) > histories[i])
            sim_fail(sim, "p%u keeps the pages of an idle stream", i);
    }
}

void sim_finish(sim_t *sim)
{
    for (unsigned i = 0; i < sim->process_count && !sim_failed(sim); i++) {
        if (sim->processes[i]->alive)
            sim_quit(sim->processes[i], CLOSE_MS);
    }
}
