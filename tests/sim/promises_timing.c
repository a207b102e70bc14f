#include "promises.h"

#include "core/base/identity.h"

#include <inttypes.h>

#define DELAY_MAX_NS (250 * RMC_MS)
/* A network that fails under a sick host makes two faults, for which the whole promise is allowed.
 */
#define REWIRED_DELAY_MAX_NS (500 * RMC_MS)
/* Sending goes on as long as messages are no further apart than this. */
#define SENDING_GAP_NS (150 * RMC_MS)
#define READY_MAX_NS (2500 * RMC_MS)
#define STALL_AFTER_NS RMC_SECOND /* the default, which no channel here changes */

static double to_ms(uint64_t duration_ns)
{
    return (double)duration_ns / RMC_MS;
}

static bool went_on_sending(const sim_stream_t *stream, uint64_t seq, uint64_t until_ns)
{
    uint64_t last_ns = stream->messages[seq].sent_ns;

    while (++seq < stream->count && stream->messages[seq].sent_ns <= last_ns + SENDING_GAP_NS)
        last_ns = stream->messages[seq].sent_ns;
    return last_ns + SENDING_GAP_NS >= until_ns;
}

void sim_judge_delay(const sim_subscriber_t *subscriber, const sim_stream_t *stream, uint64_t seq)
{
    const sim_process_t *receiver = subscriber->process;
    const sim_message_t *message = &stream->messages[seq];
    sim_t *sim = receiver->sim;
    uint64_t due_ns = rmc_max(message->sent_ns, sim_last_held_ns(receiver)) +
                      (receiver->sim->opts.two_networks ? REWIRED_DELAY_MAX_NS : DELAY_MAX_NS);

    if (!sim->opts.bound_delay || sim->now_ns <= due_ns ||
        message->tick < rmc_max(subscriber->ready_tick, stream->ready_tick))
        return;
    bool log_was_full = stream->blocked || stream->last_full_ns >= message->sent_ns ||
                        message->size > sim_log_size(stream) / 4;
    if (!log_was_full && went_on_sending(stream, seq, due_ns) &&
        !sim_was_rough(sim, message->sent_ns) && !sim_was_unhealthy(receiver, message->sent_ns) &&
        !sim_was_unhealthy(stream->process, message->sent_ns))
        sim_fail(sim, "p%u gets %u:%" PRIu64 " after %.0f ms, but it and p%u are healthy",
                 receiver->index, stream->index, seq, to_ms(sim->now_ns - message->sent_ns),
                 stream->process->index);
}

/* A job that has lost its majority gives a silent holder's rank away only after dead_after. */
static uint64_t rank_is_free_ns(const sim_process_t *process)
{
    const sim_t *sim = process->sim;
    uint64_t free_ns = 0;

    for (unsigned i = 0; i < process->index && process->rank != RMC_RANK_NONE; i++) {
        const sim_process_t *holder = sim->processes[i];
        if (holder->rank == process->rank && !holder->alive &&
            sim_was_disturbed(holder, holder->health.ended_ns))
            free_ns = holder->health.ended_ns + sim->opts.dead_after_ms * RMC_MS;
    }
    return free_ns;
}

void sim_judge_readiness(const sim_process_t *process, uint64_t opened_ns)
{
    sim_t *sim = process->sim;

    if (sim->opts.bound_readiness &&
        sim->now_ns >
            rmc_max(rmc_max(opened_ns, rank_is_free_ns(process)), sim_last_held_ns(process)) +
                READY_MAX_NS &&
        !sim_was_rough(sim, opened_ns) && !sim_was_unhealthy(process, opened_ns))
        sim_fail(sim, "p%u's channel is not ready within %.0f ms, but p%u is healthy",
                 process->index, to_ms(sim->now_ns - opened_ns), process->index);
}

static bool may_hold_up(const sim_process_t *receiver, const sim_stream_t *stream,
                        uint64_t since_ns)
{
    const sim_subscriber_t *subscriber = receiver->app->subscribers[stream->channel];

    return !receiver->alive || subscriber == NULL || subscriber->opened_ns >= since_ns ||
           subscriber->end_tick != SIM_NOT_YET || subscriber->ready_tick == SIM_NOT_YET ||
           sim_last_held_ns(receiver) >= since_ns || sim_was_unhealthy(receiver, since_ns);
}

/* A bare rank is one that the stream still waits for. */
static bool may_be_absent(const sim_stream_t *stream, uint32_t rank, uint64_t since_ns)
{
    const sim_t *sim = stream->process->sim;

    if (rank != (stream->channel == SIM_DIRECT ? stream->target_rank : stream->expected))
        return false;
    for (unsigned i = 0; i < sim->process_count; i++) {
        const sim_process_t *holder = sim->processes[i];
        if (holder->rank == rank && holder->app != NULL &&
            !may_hold_up(holder, stream, since_ns - READY_MAX_NS) &&
            !holder->app->subscribers[stream->channel]->opts.observer)
            return false;
    }
    return true;
}

void sim_judge_stall(const sim_stream_t *stream, const rmc_event_t *event)
{
    sim_t *sim = stream->process->sim;
    const sim_process_t *named = sim_process_named(sim, &event->peer);
    uint64_t since_ns = sim_raised_since_ns(stream->process) - STALL_AFTER_NS;

    /* A stream that evicts names a receiver after a wait that is within the bound on delay. */
    if (!sim->opts.judge_stalls || stream->opts.evict_after_ms != 0 ||
        sim_was_rough(sim, since_ns) || sim_was_unhealthy(stream->process, since_ns))
        return;
    if (named != NULL ? !may_hold_up(named, stream, since_ns)
                      : !may_be_absent(stream, event->peer.rank, since_ns))
        sim_fail(sim, "p%u gets the event \"%s\", but that receiver is healthy and prompt",
                 stream->process->index, event->text);
}
