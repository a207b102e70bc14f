#include "faults/audit.h"

#include "support/lab_clock.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A message is these words, then filler that depends on them. */
enum { SENT_NS, PREVIOUS_SENT_NS, HEADER_WORDS };
enum { SIZE_MIN = 32, SIZE_USUAL_MAX = 4096, WORD = sizeof(uint64_t) };

#define ODD UINT64_C(0x9e3779b97f4a7c15)

static uint64_t mix(uint64_t state, uint64_t value)
{
    state = (state ^ value) * ODD;
    return state ^ state >> 29;
}

static uint64_t checksum_of(const uint64_t *header, uint64_t id, uint64_t seq, size_t size)
{
    return mix(mix(mix(mix(id, seq), size), header[SENT_NS]), header[PREVIOUS_SENT_NS]);
}

static size_t pick_size(size_t least, size_t most, uint64_t seq)
{
    uint64_t random = mix(mix(ODD, seq), seq);
    size_t top = most >> random % (uint64_t)(64 - __builtin_clzll(most / least));
    size_t size = top - (random >> 16) % (top / 2);
    return size > least ? size : least;
}

void draft_write(draft_t *draft, actor_t *actor)
{
    size_t least = actor->role.size_min != 0 ? actor->role.size_min : SIZE_MIN;
    size_t most = actor->role.size_max != 0 ? actor->role.size_max : SIZE_USUAL_MAX;

    if (draft->words == NULL && (draft->words = calloc(most / WORD + 1, WORD)) == NULL)
        actor_fail(actor, "out of memory");
    if (draft->seq != actor->sent)
        draft->words[PREVIOUS_SENT_NS] = draft->words[SENT_NS];
    draft->seq = actor->sent;
    draft->size = pick_size(least, most, draft->seq);
    draft->words[SENT_NS] = rmc_lab_now_ns();

    uint64_t checksum = checksum_of(draft->words, actor->id, draft->seq, draft->size);
    for (size_t i = HEADER_WORDS; i <= draft->size / WORD; i++)
        draft->words[i] = checksum + i * ODD;
}

uint64_t audit_id(const rmc_name_t *name)
{
    uint64_t id;
    memcpy(&id, name->incarnation.bytes, sizeof id);
    return id;
}

static bool is_whole(const rmc_message_t *message)
{
    const uint64_t *words = message->data;
    size_t count = message->size / WORD;

    if (message->size < SIZE_MIN)
        return false;
    uint64_t checksum = checksum_of(words, audit_id(&message->sender), message->seq, message->size);
    for (size_t i = HEADER_WORDS; i < count; i++) {
        if (words[i] != checksum + i * ODD)
            return false;
    }
    uint64_t last = checksum + count * ODD;
    return memcmp(words + count, &last, message->size % WORD) == 0;
}

/* Returns whether this is the first message or event from the sender's process. */
static bool follow(actor_t *actor, const rmc_name_t *sender, uint64_t seq)
{
    track_t *track = &actor->from[sender->rank];

    if (track->id == audit_id(sender)) {
        if (seq != track->next_seq)
            actor_fail(actor, "rank %u went on at %" PRIu64 ", not %" PRIu64, sender->rank, seq,
                       (uint64_t)track->next_seq);
        return false;
    }
    if (track->id != 0 && !track->open && !track->left)
        actor_fail(actor, "rank %u started again, and its last stream never ended", sender->rank);
    track->left = track->departed = false;
    track->skipped += seq;
    track->next_seq = seq;
    track->id = audit_id(sender);
    return true;
}

void audit_message(const rmc_message_t *message, void *arg)
{
    actor_t *actor = arg;
    uint32_t rank = message->sender.rank;
    track_t *track = &actor->from[rank];
    const uint64_t *words = message->data;

    if (actor->role.stops_at != 0 && message->seq == actor->role.stops_at)
        raise(SIGSTOP);
    if (actor->role.read_us != 0)
        rmc_lab_sleep(actor->role.read_us * UINT64_C(1000));
    if (!is_whole(message))
        actor_fail(actor, "message %" PRIu64 " of rank %u is damaged", message->seq, rank);
    if (follow(actor, &message->sender, message->seq) && actor->ready_ns != 0 &&
        words[PREVIOUS_SENT_NS] > actor->ready_ns)
        actor_fail(actor, "it was ready, yet rank %u began at %" PRIu64, rank, message->seq);
    if (track->departed)
        actor_fail(actor, "message %" PRIu64 " came after rank %u had gone", message->seq, rank);

    uint64_t delay_ns = rmc_lab_now_ns() - words[SENT_NS];
    actor->delay_sum_ns += delay_ns;
    if (delay_ns > track->worst_delay_ns)
        track->worst_delay_ns = delay_ns;
    track->open = false;
    track->delivered++;
    track->next_seq++;
}

static void audit_loss(actor_t *actor, const rmc_event_t *loss)
{
    track_t *track = &actor->from[loss->peer.rank];

    follow(actor, &loss->peer, loss->first_seq);
    track->open = loss->last_seq == RMC_SEQ_OPEN;
    if (!track->open) {
        track->lost += loss->last_seq + 1 - loss->first_seq;
        track->next_seq = loss->last_seq + 1;
    }
}

static void audit_membership(actor_t *actor, const rmc_event_t *event)
{
    track_t *track = &actor->from[event->peer.rank];

    if (track->id != audit_id(&event->peer))
        return;
    track->departed = event->kind != RMC_EVENT_JOINED;
    track->left = event->kind == RMC_EVENT_LEFT;
}

void audit_event(const rmc_event_t *event, void *arg)
{
    actor_t *actor = arg;

    if (event->kind != RMC_EVENT_WRITABLE && getenv(AUDIT_TRACE_VARIABLE) != NULL)
        fprintf(stderr, "%.3f rank %u: %s\n", (double)rmc_lab_now_ns() / 1e9, actor->role.rank,
                event->text);
    if (event->peer.job != NULL && event->peer.rank == RMC_RANK_NONE)
        return;
    switch (event->kind) {
    case RMC_EVENT_READY:
        actor->ready_ns = rmc_lab_now_ns();
        break;
    case RMC_EVENT_RECEIVERS:
        actor->receivers = event->receivers;
        break;
    case RMC_EVENT_JOINED:
    case RMC_EVENT_LEFT:
    case RMC_EVENT_FAILED:
        audit_membership(actor, event);
        break;
    case RMC_EVENT_LOSS:
        audit_loss(actor, event);
        break;
    case RMC_EVENT_UNDELIVERED:
        actor->unconfirmed_from[event->peer.rank] = event->first_seq;
        break;
    case RMC_EVENT_NETWORK:
        actor->network_status = event->status;
        break;
    default:
        break;
    }
    /* An event that has no peer counts under rank 0. */
    actor->events[event->kind][event->peer.job != NULL ? event->peer.rank : 0]++;
}

void audit_trace(rmc_log_level_t level, const char *text, void *arg)
{
    actor_t *actor = arg;

    if (level == RMC_LOG_DEBUG && getenv(AUDIT_TRACE_VARIABLE) != NULL)
        fprintf(stderr, "%.3f rank %u: %s\n", (double)rmc_lab_now_ns() / 1e9, actor->role.rank,
                text);
    if (strstr(text, "this node is the root") != NULL)
        actor->root_since_ns = rmc_lab_now_ns();
}
