#include "promises.h"

#include "core/base/identity.h"

#include <inttypes.h>
#include <string.h>

bool sim_was_delivered(const sim_subscriber_t *subscriber, const sim_stream_t *stream, uint64_t seq)
{
    const sim_progress_t *progress = subscriber->progress[stream->index];
    return progress != NULL && (progress->delivered[seq / 64] >> seq % 64 & 1);
}

uint64_t sim_sent_by_ns(const sim_stream_t *stream, uint64_t seq, uint64_t latest_ns)
{
    return seq < stream->count ? rmc_min(stream->messages[seq].sent_ns, latest_ns) : latest_ns;
}

bool sim_is_addressed(const sim_subscriber_t *subscriber, const sim_stream_t *stream)
{
    if (subscriber->channel != stream->channel)
        return false;
    if (stream->channel == SIM_DIRECT)
        return stream->target == subscriber->process;
    return subscriber->process != stream->process ||
           (subscriber->opts.self_delivery || stream->opts.self_delivery);
}

/* A loss event does not say which of its sender's openings of the channel it is about, so it counts
 * for any that there was by then. */
static bool was_reported(const sim_subscriber_t *subscriber, const sim_stream_t *stream,
                         uint64_t seq, bool exact)
{
    for (const sim_loss_t *loss = subscriber->losses; loss != NULL; loss = loss->next) {
        if (loss->sender == stream->process && stream->index < loss->streams &&
            seq >= loss->first_seq && seq <= loss->last_seq &&
            !(exact && loss->last_seq == RMC_SEQ_OPEN))
            return true;
    }
    return false;
}

static uint64_t first_owed(const sim_subscriber_t *subscriber, const sim_stream_t *stream)
{
    const sim_progress_t *progress = subscriber->progress[stream->index];
    uint64_t seq = 0;

    if (progress != NULL)
        return progress->next_seq;
    while (seq < stream->count && stream->messages[seq].tick < subscriber->ready_tick)
        seq++;
    return seq;
}

static uint64_t skip_reported(const sim_subscriber_t *subscriber, const sim_stream_t *stream,
                              uint64_t end_seq, bool exact)
{
    uint64_t seq = first_owed(subscriber, stream);
    while (seq < end_seq && was_reported(subscriber, stream, seq, exact))
        seq++;
    return seq;
}

static bool has_lost_a_link(const sim_process_t *process)
{
    return process->app->events[RMC_EVENT_FAILED] + process->app->events[RMC_EVENT_EVICTED] > 0;
}

/* A failed allocation is no excuse in itself: it must have delayed the link between the two nodes,
 * or broken it.
 */
static bool were_kept_apart(const sim_process_t *a, const sim_stream_t *stream)
{
    const sim_process_t *b = stream->process;
    bool met_cleanly =
        a->app->known_peers[b->index].met_cleanly && b->app->known_peers[a->index].met_cleanly;
    return !sim_stayed_together(a, b, stream->opened_ns) &&
           (!met_cleanly || has_lost_a_link(a) || has_lost_a_link(b));
}

/* A stream that ended before its sender could hear of the subscriber, or whose offer died with its
 * sender, is unknown to the receiver. */
static bool may_be_unknown(const sim_subscriber_t *subscriber, const sim_stream_t *stream)
{
    if (subscriber->progress[stream->index] != NULL)
        return false;
    if (stream->target_unknown ||
        (stream->channel == SIM_DIRECT && were_kept_apart(subscriber->process, stream)))
        return true;
    return stream->closing &&
           (!stream->process->alive || stream->ready_tick == SIM_NOT_YET ||
            were_kept_apart(subscriber->process, stream) || subscriber->ready_while_disturbed ||
            sim_was_disturbed(stream->process, subscriber->opened_ns));
}

uint64_t sim_first_unaccounted(const sim_subscriber_t *subscriber, const sim_stream_t *stream)
{
    if (!sim_is_addressed(subscriber, stream) || may_be_unknown(subscriber, stream))
        return stream->count;
    bool resumes = !stream->closing && stream->channel != SIM_DIRECT;
    return skip_reported(subscriber, stream, stream->count, resumes);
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

static bool has_heard_later_stream(const sim_subscriber_t *subscriber, const sim_stream_t *stream)
{
    const rmc_list_t *streams = &stream->process->sim->streams;
    const sim_stream_t *later = stream;

    while ((later = RMC_LIST_NEXT(streams, later, sim_stream_t, in_sim)) != NULL) {
        if (later->process == stream->process && subscriber->progress[later->index] != NULL)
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

/* A join waits for the departure of the rank's last holder, and so for that one's unread messages.
 */
static bool has_earlier_holder(const sim_process_t *process, const sim_process_t *peer)
{
    const sim_t *sim = process->sim;

    for (unsigned i = 0; i < sim->process_count && peer->rank != RMC_RANK_NONE; i++) {
        if (sim->processes[i]->rank == peer->rank && process->app->known_peers[i].member)
            return true;
    }
    return false;
}

static const char *fault_in_order(const sim_subscriber_t *subscriber, const sim_stream_t *stream,
                                  const rmc_message_t *message)
{
    const sim_progress_t *progress = subscriber->progress[stream->index];
    const sim_known_peer_t *known = &subscriber->process->app->known_peers[stream->process->index];

    if (!sim_is_addressed(subscriber, stream))
        return "it is not meant for this node";
    if ((progress != NULL && message->seq < progress->next_seq) ||
        has_heard_later_stream(subscriber, stream))
        return "it is a repeat, or out of order";
    if (skip_reported(subscriber, stream, message->seq, true) < message->seq)
        return "no loss event covers the gap before it exactly";
    if (was_reported(subscriber, stream, message->seq, true) && is_only_stream(stream))
        return "it was reported lost";
    if (known->joins > 0 && !known->member &&
        !has_earlier_holder(subscriber->process, stream->process))
        return "its sender has been reported gone";
    if ((message->flags & RMC_MESSAGE_REPLAYED) && !subscriber->opts.replay)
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

static void record(sim_subscriber_t *subscriber, const sim_stream_t *stream,
                   const rmc_message_t *message)
{
    sim_progress_t *progress = subscriber->progress[stream->index];

    if (progress == NULL) {
        progress = subscriber->progress[stream->index] =
            sim_allocate(subscriber->process->sim, sizeof *progress);
        progress->first_live_seq = UINT64_MAX;
    }
    if (!(message->flags & RMC_MESSAGE_REPLAYED))
        progress->first_live_seq = rmc_min(progress->first_live_seq, message->seq);
    progress->delivered[message->seq / 64] |= UINT64_C(1) << message->seq % 64;
    progress->next_seq = message->seq + 1;
    progress->count++;
}

void sim_judge_message(sim_subscriber_t *subscriber, const rmc_message_t *message)
{
    sim_process_t *process = subscriber->process;
    sim_stream_t *stream = stream_tagged(process->sim, message->tag);
    const char *fault = stream == NULL ? "it was never sent" : fault_in_content(stream, message);

    sim_trace(process, "gets %u:%" PRIu64, message->tag - RMC_TAG_FIRST, message->seq);
    if (fault == NULL && stream->channel == SIM_DIRECT && stream->target == NULL &&
        stream->target_rank == process->rank)
        stream->target = process;
    if (fault == NULL)
        fault = fault_in_order(subscriber, stream, message);

    if (fault != NULL) {
        sim_fail(process->sim, "p%u gets %u:%" PRIu64 ", but %s", process->index,
                 message->tag - RMC_TAG_FIRST, message->seq, fault);
        return;
    }
    record(subscriber, stream, message);
    sim_judge_delay(subscriber, stream, message->seq);
}

static bool explains(const sim_stream_t *stream, const sim_subscriber_t *subscriber,
                     const rmc_event_t *loss)
{
    const sim_process_t *sender = stream->process;
    const sim_process_t *receiver = subscriber->process;
    uint64_t since_ns = sim_sent_by_ns(stream, loss->first_seq, sim_raised_since_ns(receiver));
    bool unawaited = subscriber->opts.observer || subscriber->opts.replay;

    if (loss->last_seq != RMC_SEQ_OPEN && loss->last_seq >= stream->count)
        return false;
    for (uint64_t seq = loss->first_seq; seq <= loss->last_seq && seq < stream->count; seq++) {
        /* A channel that is closing no longer tracks its position in the stream. */
        if (sim_was_delivered(subscriber, stream, seq) && subscriber->end_tick == SIM_NOT_YET)
            return false;
    }
    switch (loss->status) {
    case RMC_ECANCELED:
        return subscriber->opts.observer || stream->evicts;
    case RMC_ECLOSED:
        return stream->closing && (stream->handle != NULL || stream->result != 0 || unawaited);
    case RMC_EPEER:
        return !sender->alive || sender->closing || sim_may_lose_rank(sender) ||
               sim_either_was_removable(receiver, sender, since_ns);
    case RMC_EMSGSIZE:
        return loss->first_seq == loss->last_seq &&
               stream->messages[loss->first_seq].size > subscriber->process->max_message_size;
    case RMC_ELOST:
        /* The log, or the ring that a small budget allows, may overtake an observer before the
         * stream has reached it. */
        return sim_was_disturbed(receiver, since_ns) || sim_was_disturbed(sender, since_ns) ||
               sim_was_founded_apart(sender->sim, since_ns) ||
               (stream->evicts && subscriber->end_tick != SIM_NOT_YET) ||
               (subscriber->opts.observer &&
                (stream->bytes > sim_log_size(stream) / 2 || sender->sim->opts.small_budget));
    default:
        return false;
    }
}

void sim_judge_loss(sim_subscriber_t *subscriber, const rmc_event_t *event)
{
    sim_t *sim = subscriber->process->sim;
    const sim_process_t *sender = sim_process_named(sim, &event->peer);
    bool explained = sender != NULL && subscriber->channel < SIM_CHANNELS &&
                     sender->app->may_have_offered[subscriber->channel] &&
                     event->status == RMC_EPEER && event->first_seq == 0 &&
                     event->last_seq == RMC_SEQ_OPEN &&
                     sim_was_removable(sender, sim_raised_since_ns(subscriber->process));

    RMC_LIST_EACH (sim_stream_t, stream, &sim->streams, in_sim)
        explained |= sender != NULL && stream->process == sender &&
                     stream->channel == subscriber->channel && explains(stream, subscriber, event);
    if (!explained)
        sim_fail(sim, "p%u gets the event \"%s\" without cause", subscriber->process->index,
                 event->text);

    sim_loss_t *loss = sim_allocate(sim, sizeof *loss);
    *loss = (sim_loss_t){subscriber->losses, sender, sim->stream_count, event->first_seq,
                         event->last_seq};
    subscriber->losses = loss;
}
