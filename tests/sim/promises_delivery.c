#include "promises.h"

#include "core/base/identity.h"

#include <inttypes.h>
#include <string.h>

bool sim_was_delivered(const sim_ear_t *ear, const sim_stream_t *stream, uint64_t seq)
{
    const sim_tap_t *tap = ear->taps[stream->index];
    return tap != NULL && (tap->delivered[seq / 64] >> seq % 64 & 1);
}

bool sim_is_addressed(const sim_ear_t *ear, const sim_stream_t *stream)
{
    if (ear->channel != stream->channel)
        return false;
    if (stream->channel == SIM_DIRECT)
        return stream->target == ear->process;
    return ear->process != stream->process ||
           (ear->opts.self_delivery || stream->opts.self_delivery);
}

/* A loss event does not say which of its sender's openings of the channel it is about, so it counts
 * for any that there was by then. */
static bool was_reported(const sim_ear_t *ear, const sim_stream_t *stream, uint64_t seq, bool exact)
{
    for (const sim_loss_t *loss = ear->losses; loss != NULL; loss = loss->next) {
        if (loss->sender == stream->process && stream->index < loss->streams &&
            seq >= loss->first_seq && seq <= loss->last_seq &&
            !(exact && loss->last_seq == RMC_SEQ_OPEN))
            return true;
    }
    return false;
}

static uint64_t first_owed(const sim_ear_t *ear, const sim_stream_t *stream)
{
    const sim_tap_t *tap = ear->taps[stream->index];
    uint64_t seq = 0;

    if (tap != NULL)
        return tap->next_seq;
    while (seq < stream->count && stream->messages[seq].tick < ear->ready_tick)
        seq++;
    return seq;
}

static uint64_t skip_reported(const sim_ear_t *ear, const sim_stream_t *stream, uint64_t end_seq,
                              bool exact)
{
    uint64_t seq = first_owed(ear, stream);
    while (seq < end_seq && was_reported(ear, stream, seq, exact))
        seq++;
    return seq;
}

static bool has_lost_a_link(const sim_process_t *process)
{
    return process->app->events[RMC_EVENT_FAILED] + process->app->events[RMC_EVENT_EVICTED] > 0;
}

/* A failed allocation is no excuse in itself: it must have delayed their meeting, or parted them.
 */
static bool were_kept_apart(const sim_process_t *a, const sim_process_t *b)
{
    bool met_cleanly = a->app->views[b->index].met_cleanly && b->app->views[a->index].met_cleanly;
    return !sim_are_undisturbed(a, b) && (!met_cleanly || has_lost_a_link(a) || has_lost_a_link(b));
}

/* A stream that ended before the two were linked, or whose offer died with its sender, cannot be
 * heard of. */
static bool may_be_unknown(const sim_ear_t *ear, const sim_stream_t *stream)
{
    if (ear->taps[stream->index] != NULL)
        return false;
    if (stream->blind ||
        (stream->channel == SIM_DIRECT && were_kept_apart(ear->process, stream->process)))
        return true;
    return stream->closing && (!stream->process->alive || stream->ready_tick == SIM_NOT_YET ||
                               were_kept_apart(ear->process, stream->process));
}

uint64_t sim_first_unaccounted(const sim_ear_t *ear, const sim_stream_t *stream)
{
    if (!sim_is_addressed(ear, stream) || may_be_unknown(ear, stream))
        return stream->count;
    bool resumes = !stream->closing && stream->channel != SIM_DIRECT;
    return skip_reported(ear, stream, stream->count, resumes);
}

static bool is_only_stream(const sim_stream_t *stream)
{
    RMC_LIST_EACH (sim_stream_t, other, &stream->process->sim->streams, in_sim) {
        if (other != stream && other->process == stream->process &&
            other->channel == stream->channel)
            return false;
    }
    return true;
}

static bool has_heard_later_stream(const sim_ear_t *ear, const sim_stream_t *stream)
{
    const rmc_list_t *streams = &stream->process->sim->streams;
    const sim_stream_t *later = stream;

    while ((later = RMC_LIST_NEXT(streams, later, sim_stream_t, in_sim)) != NULL) {
        if (later->process == stream->process && ear->taps[later->index] != NULL)
            return true;
    }
    return false;
}

static const char *fault_in_content(const sim_stream_t *stream, const rmc_message_t *message)
{
    if (message->seq >= stream->count)
        return "it was never sent";
    if (rmc_name_id(&message->sender) != stream->process->id ||
        message->sender.rank != stream->process->rank)
        return "it names the wrong sender";
    if (message->size != stream->messages[message->seq].size ||
        memcmp(message->data, sim_payload(stream, message->seq), message->size) != 0)
        return "it is not what was sent";
    if (!(message->flags & RMC_MESSAGE_RESTART) != (message->seq != 0))
        return "its restart flag is wrong";
    return NULL;
}

static const char *fault_in_order(const sim_ear_t *ear, const sim_stream_t *stream,
                                  const rmc_message_t *message)
{
    const sim_tap_t *tap = ear->taps[stream->index];
    const sim_view_t *view = &ear->process->app->views[stream->process->index];

    if (!sim_is_addressed(ear, stream))
        return "it is not meant for this node";
    if ((tap != NULL && message->seq < tap->next_seq) || has_heard_later_stream(ear, stream))
        return "it is a repeat, or out of order";
    if (skip_reported(ear, stream, message->seq, true) < message->seq)
        return "no loss event covers the gap before it exactly";
    if (was_reported(ear, stream, message->seq, true) && is_only_stream(stream))
        return "it was reported lost";
    if (view->joins > 0 && !view->member)
        return "its sender has been reported gone";
    if ((message->flags & RMC_MESSAGE_REPLAYED) && !ear->opts.replay)
        return "it is history, which was not asked for";
    return NULL;
}

static sim_stream_t *stream_tagged(const sim_t *sim, rmc_tag_t tag)
{
    RMC_LIST_EACH (sim_stream_t, stream, &sim->streams, in_sim) {
        if (RMC_TAG_FIRST + stream->index == tag)
            return stream;
    }
    return NULL;
}

static void record(sim_ear_t *ear, const sim_stream_t *stream, const rmc_message_t *message)
{
    sim_tap_t *tap = ear->taps[stream->index];

    if (tap == NULL) {
        tap = ear->taps[stream->index] = sim_allocate(ear->process->sim, sizeof *tap);
        tap->first_live_seq = UINT64_MAX;
    }
    if (!(message->flags & RMC_MESSAGE_REPLAYED))
        tap->first_live_seq = rmc_min(tap->first_live_seq, message->seq);
    tap->delivered[message->seq / 64] |= UINT64_C(1) << message->seq % 64;
    tap->next_seq = message->seq + 1;
    tap->count++;
}

void sim_judge_message(sim_ear_t *ear, const rmc_message_t *message)
{
    sim_process_t *process = ear->process;
    sim_stream_t *stream = stream_tagged(process->sim, message->tag);
    const char *fault = stream == NULL ? "it was never sent" : fault_in_content(stream, message);

    sim_trace(process, "gets %u:%" PRIu64, message->tag - RMC_TAG_FIRST, message->seq);
    if (fault == NULL && stream->channel == SIM_DIRECT && stream->target == NULL &&
        stream->target_rank == process->rank)
        stream->target = process;
    if (fault == NULL)
        fault = fault_in_order(ear, stream, message);

    if (fault == NULL)
        record(ear, stream, message);
    else
        sim_fail(process->sim, "p%u gets %u:%" PRIu64 ", but %s", process->index,
                 message->tag - RMC_TAG_FIRST, message->seq, fault);
}

static bool explains(const sim_stream_t *stream, const sim_ear_t *ear, const rmc_event_t *loss)
{
    const sim_process_t *sender = stream->process;
    bool unawaited = ear->opts.observer || ear->opts.replay;

    if (loss->last_seq != RMC_SEQ_OPEN && loss->last_seq >= stream->count)
        return false;
    for (uint64_t seq = loss->first_seq; seq <= loss->last_seq && seq < stream->count; seq++) {
        /* A channel that is closing has stopped keeping its place. */
        if (sim_was_delivered(ear, stream, seq) && ear->end_tick == SIM_NOT_YET)
            return false;
    }
    switch (loss->status) {
    case RMC_ECANCELED:
        return ear->opts.observer || stream->evicts;
    case RMC_ECLOSED:
        return stream->closing && (stream->handle != NULL || stream->verdict != 0 || unawaited);
    case RMC_EPEER:
        return !sender->alive || sender->closing || sim_may_part(ear->process, sender);
    case RMC_EMSGSIZE:
        return loss->first_seq == loss->last_seq &&
               stream->messages[loss->first_seq].size > ear->process->max_message_size;
    case RMC_ELOST:
        /* In a tree, the log may pass an observer by while the link to it is being made. */
        return !sim_are_undisturbed(ear->process, sender) ||
               (ear->opts.observer && sender->sim->opts.tree);
    default:
        return false;
    }
}

void sim_judge_loss(sim_ear_t *ear, const rmc_event_t *event)
{
    sim_t *sim = ear->process->sim;
    const sim_process_t *sender = sim_process_named(sim, &event->peer);
    bool explained = false;

    RMC_LIST_EACH (sim_stream_t, stream, &sim->streams, in_sim)
        explained |= stream->process == sender && stream->channel == ear->channel &&
                     explains(stream, ear, event);
    if (!explained)
        sim_fail(sim, "p%u hears \"%s\" without cause", ear->process->index, event->text);

    sim_loss_t *loss = sim_allocate(sim, sizeof *loss);
    *loss = (sim_loss_t){ear->losses, sender, sim->stream_count, event->first_seq, event->last_seq};
    ear->losses = loss;
}
