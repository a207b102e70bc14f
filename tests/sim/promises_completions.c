#include "promises.h"

#include "core/base/identity.h"

#include <inttypes.h>

static bool names(const rmc_completion_t *result, const sim_process_t *process)
{
    for (size_t i = 0; i < result->missed_count; i++) {
        if (rmc_name_id(&result->missed[i]) == process->id)
            return true;
    }
    return false;
}

static void note_named(sim_stream_t *stream, const rmc_name_t *name)
{
    const sim_process_t *named = sim_process_named(stream->process->sim, name);
    if (named != NULL)
        stream->named[named->index] = true;
}

/* Whether the sender must have counted the subscriber as a receiver of this message. */
static bool was_counted(const sim_subscriber_t *subscriber, const sim_stream_t *stream,
                        uint64_t seq)
{
    const sim_progress_t *progress = subscriber->progress[stream->index];
    uint64_t tick = stream->messages[seq].tick;

    if (subscriber->opts.observer || !sim_is_addressed(subscriber, stream) ||
        tick > subscriber->end_tick)
        return false;
    /* A node that loses its rank leaves the job before its program hears of that. */
    if (sim_may_lose_rank(subscriber->process))
        return false;
    if (progress != NULL && progress->first_live_seq <= seq)
        return true;
    /* A node that is cut off goes on by itself, and no sender can know of a channel that it opens,
     * or that it opened while the sender was cut off. */
    if ((subscriber->ready_while_disturbed ||
         (progress == NULL && sim_was_disturbed(stream->process, subscriber->opened_ns))) &&
        sim_was_disturbed(subscriber->process, stream->messages[seq].sent_ns))
        return false;
    /* Nor can a sender that is cut off know of a channel that is opened and closed meanwhile. */
    if (subscriber->end_tick != SIM_NOT_YET &&
        sim_was_disturbed(stream->process, subscriber->opened_ns))
        return false;
    /* A receiver that ends before a new sender has found it never counted as that sender's
     * receiver. */
    return subscriber->ready_tick < tick &&
           sim_stayed_together(subscriber->process, stream->process,
                               stream->messages[seq].sent_ns) &&
           (subscriber->end_tick == SIM_NOT_YET || stream->ready_tick < tick);
}

static const char *fault_about_subscriber(const sim_stream_t *stream,
                                          const rmc_completion_t *result,
                                          const sim_subscriber_t *subscriber, uint64_t seq)
{
    const sim_process_t *receiver = subscriber->process;
    uint64_t since_ns = stream->messages[seq].sent_ns;

    /* A receiver that was declared failed is reported once, and does not count until it rejoins. */
    if (stream->named[receiver->index] &&
        sim_either_was_removable(receiver, stream->process, since_ns))
        return NULL;
    if (result->status == 0)
        return "the result is success";
    /* A sender that is removed from the job loses all its receivers at once, and is told who they
     * were later.
     */
    if (result->status == RMC_ENORECEIVERS && sim_was_removable(stream->process, since_ns))
        return NULL;
    /* A close gives no list. A stream that is not ready has yet to learn whom to name, and so may
     * one whose node has been cut off since the subscriber came. */
    bool listed = stream->handle != NULL && stream->ready_tick != SIM_NOT_YET &&
                  !stream->process->starved &&
                  (subscriber->progress[stream->index] != NULL ||
                   !sim_was_disturbed(stream->process, subscriber->opened_ns));
    return listed && !names(result, receiver) ? "the result does not name it" : NULL;
}

static void judge_message(sim_stream_t *stream, const rmc_completion_t *result, uint64_t seq)
{
    sim_t *sim = stream->process->sim;
    bool heard = false;
    bool expected_is_served = stream->expected == RMC_RANK_NONE;

    for (unsigned i = 0; i < sim->process_count; i++)
        expected_is_served |= stream->named[i] && sim->processes[i]->rank == stream->expected;

    RMC_LIST_EACH (sim_subscriber_t, subscriber, &sim->subscribers, in_sim) {
        bool delivered = sim_was_delivered(subscriber, stream, seq);
        const char *fault = !delivered && was_counted(subscriber, stream, seq)
                                ? fault_about_subscriber(stream, result, subscriber, seq)
                                : NULL;
        if (fault != NULL)
            sim_fail(sim, "p%u has not consumed %u:%" PRIu64 ", but %s", subscriber->process->index,
                     stream->index, seq, fault);
        heard |= delivered;
        expected_is_served |= subscriber->process->rank == stream->expected &&
                              subscriber->channel == stream->channel &&
                              (delivered || subscriber->end_tick != SIM_NOT_YET);
    }
    if (result->status == 0 && (!heard || !expected_is_served))
        sim_fail(sim, "%u:%" PRIu64 " is a success, but %s has not consumed it", stream->index, seq,
                 heard ? "the expected rank" : "any receiver");
}

static bool may_be_short(const sim_stream_t *stream, const sim_process_t *receiver,
                         uint64_t since_ns)
{
    if (stream->closing || stream->evicts || sim_may_lose_rank(receiver) ||
        sim_may_lose_rank(stream->process) ||
        receiver->max_message_size < stream->process->max_message_size ||
        sim_either_was_removable(stream->process, receiver, since_ns))
        return true;
    RMC_LIST_EACH (sim_subscriber_t, subscriber, &stream->process->sim->subscribers, in_sim) {
        if (subscriber->process == receiver && subscriber->channel == stream->channel &&
            subscriber->end_tick != SIM_NOT_YET)
            return true;
    }
    return false;
}

/* The blame is for messages from `seq` on. */
static void judge_blame(sim_stream_t *stream, const rmc_name_t *name, uint64_t seq)
{
    uint64_t since_ns = sim_sent_by_ns(stream, seq, sim_raised_since_ns(stream->process));
    sim_t *sim = stream->process->sim;
    const sim_process_t *receiver = sim_process_named(sim, name);

    if (receiver != NULL && !may_be_short(stream, receiver, since_ns))
        sim_fail(sim, "stream %u blames p%u without cause", stream->index, receiver->index);
    note_named(stream, name);
}

void sim_judge_undelivered(sim_stream_t *stream, const rmc_event_t *event)
{
    /* A sender without memory can say only that someone has missed out. */
    if (event->status == RMC_ENOMEM && stream->process->starved)
        memset(stream->named, true, sizeof stream->named);
    judge_blame(stream, &event->peer, event->first_seq);
    const sim_process_t *receiver = sim_process_named(stream->process->sim, &event->peer);
    if (receiver != NULL)
        stream->owes_report[receiver->index] = true;
}

static void judge_range(sim_stream_t *stream, const rmc_completion_t *result, uint64_t first_seq,
                        uint64_t end_seq)
{
    sim_trace(stream->process, "result for %u:%" PRIu64 " up to %" PRIu64 ": %d, %zu missed",
              stream->index, first_seq, end_seq, result->status, result->missed_count);
    for (uint64_t seq = first_seq; seq < end_seq; seq++)
        judge_message(stream, result, seq);
}

void sim_judge_drain(sim_stream_t *stream, const rmc_completion_t *result, bool timed)
{
    judge_range(stream, result, stream->judged, result->seq);
    for (size_t i = 0; i < result->missed_count; i++) {
        /* A drain repeats what no complete drain has reported, and that has been judged. */
        const sim_process_t *missed = sim_process_named(stream->process->sim, &result->missed[i]);
        if (timed || (missed != NULL && stream->owes_report[missed->index]))
            note_named(stream, &result->missed[i]);
        else
            judge_blame(stream, &result->missed[i], rmc_excess(stream->judged, 1));
    }
    stream->judged = rmc_max(stream->judged, result->seq);
    stream->result = result->status;
}

void sim_judge_completion(sim_stream_t *stream, const rmc_completion_t *completion)
{
    bool is_drain = completion->tag == RMC_TAG_WILDCARD;
    uint64_t end_seq = completion->seq + !is_drain;

    if (stream->pending-- == 0 || end_seq < stream->completed + !is_drain ||
        end_seq > stream->count) {
        sim_fail(stream->process->sim, "stream %u has a completion out of turn", stream->index);
        return;
    }
    stream->completed = end_seq;

    if (is_drain) {
        sim_judge_drain(stream, completion, false);
        return;
    }
    judge_range(stream, completion, completion->seq, end_seq);
    for (size_t i = 0; i < completion->missed_count; i++)
        judge_blame(stream, &completion->missed[i], completion->seq);
}

void sim_judge_close(sim_stream_t *stream, int result)
{
    stream->handle = NULL;
    sim_judge_drain(stream, &(rmc_completion_t){.status = result, .seq = stream->count}, true);
    if (stream->pending > 0 && (stream->channel != SIM_DIRECT || !stream->process->alive))
        sim_fail(stream->process->sim, "stream %u is closed with completions to run",
                 stream->index);
}
