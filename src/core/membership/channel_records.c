/* The records of agreed channels: merging them, and noting which of their voters have ended. */
#include "core/membership/internal.h"

#include <stdlib.h>

/* Beyond this many records, the oldest dead ones are forgotten. */
#define RECORDS_KEPT 1024U
/* As many as a node may have channels. */
#define RECORDS_MAX 16384U

/* No revision withdraws these. */
#define LASTING_FLAGS (RMC_RECORD_STARTED | RMC_RECORD_CHANGING)

typedef struct known {
    rmc_channel_record_t record;
    rmc_list_t in_membership;
    uint64_t view;        /* see rmc_channel_record_view */
    uint64_t changed_ns;  /* when the record last gained anything */
    uint64_t numbered_ns; /* when a change of the view last brought it */
} known_t;

static const known_t *known_of(const rmc_channel_record_t *record)
{
    return (const known_t *)(const void *)record;
}

const rmc_channel_record_t *rmc_channel_records_next(const rmc_membership_t *membership,
                                                     const rmc_channel_record_t *record)
{
    const rmc_list_t *all = &membership->channel_records.all;

    return rmc_list_owner(all, record != NULL ? known_of(record)->in_membership.next : all->next,
                          offsetof(known_t, in_membership));
}

/* The channel's record after `known`, or its first for NULL. */
static known_t *next_of(const rmc_membership_t *membership, uint64_t channel, const known_t *known)
{
    known_t *next =
        known != NULL
            ? RMC_LIST_NEXT(&membership->channel_records.all, known, known_t, in_membership)
            : rmc_map_get(&membership->channel_records.first_by_channel, channel);

    return next != NULL && next->record.channel == channel ? next : NULL;
}

const rmc_channel_record_t *rmc_channel_records_next_of(const rmc_membership_t *membership,
                                                        uint64_t channel,
                                                        const rmc_channel_record_t *record)
{
    const known_t *next = next_of(membership, channel, known_of(record));

    return next != NULL ? &next->record : NULL;
}

uint64_t rmc_channel_record_view(const rmc_channel_record_t *record)
{
    return known_of(record)->view;
}

static bool leaves_no_majority(const rmc_channel_record_t *record, unsigned gone)
{
    return 2 * __builtin_popcount(gone) >= record->voter_count;
}

bool rmc_channel_record_is_dead(const rmc_channel_record_t *record)
{
    return leaves_no_majority(record, record->closed | record->ended);
}

static uint32_t hash_address(const rmc_address_t *address)
{
    uint64_t halves[2];
    uint64_t state = address->port;

    memcpy(halves, address->host, sizeof halves);
    for (size_t i = 0; i < RMC_COUNT(halves); i++)
        state = rmc_random(&state) ^ le64toh(halves[i]);
    return address->port != 0 ? (uint32_t)rmc_random(&state) | 1 : 0;
}

rmc_recorded_voter_t rmc_channel_record_voter(const rmc_membership_t *membership, uint64_t id,
                                              uint32_t join_id)
{
    const rmc_job_member_t *member = rmc_map_get(&membership->view.by_id, id);

    return (rmc_recorded_voter_t){id, join_id,
                                  member != NULL ? hash_address(&member->record.address) : 0};
}

/* Voters that have closed the channel have each passed on the latest epoch that they knew. For any
 * other record, a node that drops out of touch may have been made a voter meanwhile. */
static void doubt(const rmc_membership_t *membership, known_t *known)
{
    rmc_channel_record_t *record = &known->record;
    bool is_long_dead =
        rmc_channel_record_is_dead(record) &&
        rmc_now_ns(membership->ctx) - known->changed_ns >= rmc_recent_ns(membership);
    bool is_last =
        leaves_no_majority(record, record->closed) && !(record->flags & RMC_RECORD_CHANGING);

    if (!is_last && !is_long_dead)
        record->flags |= RMC_RECORD_DOUBTED;
}

/* A successor to a voter's rank proves nothing, but a successor on its socket does. Only the
 * successor itself can be sure that it is the later of the two. */
static bool has_taken_socket(const rmc_membership_t *membership, const rmc_recorded_voter_t *voter)
{
    rmc_member_record_t own = rmc_view_own_record(membership);

    return voter->address != 0 && voter->address == hash_address(&own.address) &&
           voter->id != rmc_record_id(&own);
}

static void unlist(rmc_membership_t *membership, known_t *known)
{
    known->view = 0;
    rmc_requests_plan(membership, 0);
}

/* All nodes learn of a departure together, but they remember different ones from before a merge. */
static void seek_proofs(rmc_membership_t *membership, known_t *known, bool on_departure)
{
    rmc_channel_record_t *record = &known->record;

    for (unsigned i = 0; i < record->voter_count; i++) {
        const rmc_recorded_voter_t *voter = &record->voters[i];
        if ((record->closed | record->ended) >> i & 1)
            continue;
        bool is_proven = rmc_view_proves_end(membership, voter->id);
        if (!is_proven && !rmc_is_listed(rmc_map_get(&membership->view.by_id, voter->id)))
            doubt(membership, known);
        if (!is_proven && !has_taken_socket(membership, voter))
            continue;
        record->ended |= (uint16_t)(1U << i);
        known->changed_ns = rmc_now_ns(membership->ctx);
        if (!is_proven || !on_departure)
            unlist(membership, known);
    }
}

void rmc_channel_records_on_departure(rmc_membership_t *membership, rmc_departure_t how)
{
    RMC_LIST_EACH (known_t, known, &membership->channel_records.all, in_membership) {
        if (known->view == 0)
            continue;
        if (rmc_departure_may_return(how))
            doubt(membership, known);
        seek_proofs(membership, known, true);
    }
}

/* A node that forgets the job has been out of touch with the rest of it. */
void rmc_channel_records_unlist(rmc_membership_t *membership, bool is_forgetting)
{
    membership->channel_records.complete_view = 0;
    RMC_LIST_EACH (known_t, known, &membership->channel_records.all, in_membership) {
        known->view = known->numbered_ns = 0;
        if (is_forgetting)
            doubt(membership, known);
    }
}

static bool is_same_founding(const rmc_channel_record_t *a, const rmc_channel_record_t *b)
{
    return a->channel == b->channel && a->epoch >> 32 == b->epoch >> 32;
}

/* After most of a job has been restarted, generations count from 1 again. So a dead record that a
 * survivor brings back must not replace one that may be running. */
static bool replaces(const rmc_channel_record_t *a, const rmc_channel_record_t *b)
{
    return a->channel == b->channel && !is_same_founding(a, b) && (a->flags & RMC_RECORD_STARTED) &&
           a->generation > b->generation &&
           (!rmc_channel_record_is_dead(a) || rmc_channel_record_is_dead(b));
}

/* Whether `a` says all that `b` does. Both are of one founding. */
static bool covers(const rmc_channel_record_t *a, const rmc_channel_record_t *b)
{
    if (a->generation < b->generation || (b->flags & ~a->flags & RMC_RECORD_STARTED))
        return false;
    if (a->epoch != b->epoch)
        return a->epoch > b->epoch;
    if ((b->closed & ~a->closed) || (b->flags & ~a->flags & LASTING_FLAGS))
        return false;
    if (a->revision != b->revision)
        return a->revision > b->revision;
    return !(b->ended & ~a->ended) && !(b->flags & ~a->flags);
}

static void merge(rmc_channel_record_t *own, const rmc_channel_record_t *other)
{
    bool is_later =
        other->epoch != own->epoch ? other->epoch > own->epoch : other->revision > own->revision;
    rmc_channel_record_t earlier = is_later ? *own : *other;

    if (is_later)
        *own = *other;
    own->generation = (uint32_t)rmc_max(own->generation, earlier.generation);
    own->flags |= earlier.flags & RMC_RECORD_STARTED;
    if (own->epoch != earlier.epoch)
        return;
    own->closed |= earlier.closed;
    own->flags |= earlier.flags & LASTING_FLAGS;
    if (own->revision != earlier.revision)
        return;
    own->ended |= earlier.ended;
    own->flags |= earlier.flags;
}

static void forget(rmc_membership_t *membership, known_t *known)
{
    rmc_map_t *firsts = &membership->channel_records.first_by_channel;
    uint64_t channel = known->record.channel;
    known_t *next = next_of(membership, channel, known);

    if (next != NULL && rmc_map_get(firsts, channel) == known)
        rmc_map_put(firsts, channel, next);
    rmc_map_remove(firsts, channel, known);
    rmc_list_remove(&known->in_membership);
    membership->channel_records.count--;
    free(known);
}

/* The known record of the same founding, or one that replaces it, or NULL. */
static known_t *find(const rmc_membership_t *membership, const rmc_channel_record_t *record)
{
    known_t *replacement = NULL;

    for (known_t *known = NULL; (known = next_of(membership, record->channel, known)) != NULL;) {
        if (is_same_founding(&known->record, record))
            return known;
        if (replacement == NULL && replaces(&known->record, record))
            replacement = known;
    }
    return replacement;
}

static known_t *add(rmc_membership_t *membership, const rmc_channel_record_t *record)
{
    RMC_LIST_EACH (known_t, known, &membership->channel_records.all, in_membership) {
        if (membership->channel_records.count < RECORDS_KEPT)
            break;
        if (known->view != 0 && rmc_channel_record_is_dead(&known->record))
            forget(membership, known);
    }
    known_t *last = NULL;
    for (known_t *at = NULL; (at = next_of(membership, record->channel, at)) != NULL;)
        last = at;

    known_t *known = membership->channel_records.count < RECORDS_MAX ? malloc(sizeof *known) : NULL;
    if (known == NULL || (last == NULL && rmc_map_put(&membership->channel_records.first_by_channel,
                                                      record->channel, known) != 0)) {
        free(known);
        return NULL;
    }
    *known = (known_t){.record = *record, .changed_ns = rmc_now_ns(membership->ctx)};
    rmc_list_insert_before(last != NULL ? last->in_membership.next
                                        : &membership->channel_records.all,
                           &known->in_membership);
    membership->channel_records.count++;
    return known;
}

/* Whoever claims a channel takes its other records to be dead, or has dropped them as replaced. So
 * a node that holds one that may be running has it numbered again, before the claim is stable. */
static void contest_claim(rmc_membership_t *membership, const rmc_channel_record_t *claim)
{
    for (known_t *known = NULL; (known = next_of(membership, claim->channel, known)) != NULL;) {
        if (!rmc_channel_record_is_dead(&known->record))
            unlist(membership, known);
    }
}

/* `view` is the one that has the record, or 0. */
static int learn(rmc_membership_t *membership, const rmc_channel_record_t *record, uint64_t view)
{
    known_t *known = find(membership, record);
    bool is_news = known == NULL;

    if (known == NULL && (uint32_t)record->epoch == 0 && !rmc_channel_record_is_dead(record))
        contest_claim(membership, record);
    if (known == NULL && (known = add(membership, record)) == NULL)
        return RMC_ENOMEM;
    if (!is_same_founding(&known->record, record))
        return 0;
    if (!covers(&known->record, record)) {
        merge(&known->record, record);
        known->changed_ns = rmc_now_ns(membership->ctx);
        known->view = 0;
        is_news = true;
    }
    if (view != 0 && known->view == 0 && covers(record, &known->record)) {
        known->view = view;
        seek_proofs(membership, known, false);
    }
    if (view != 0)
        known->numbered_ns = rmc_now_ns(membership->ctx);
    else if (is_news)
        rmc_requests_plan(membership, 0);
    for (known_t *other = next_of(membership, known->record.channel, NULL), *next; other != NULL;
         other = next) {
        next = next_of(membership, known->record.channel, other);
        if (replaces(&known->record, &other->record))
            forget(membership, other);
    }
    return 0;
}

int rmc_channel_records_publish(rmc_membership_t *membership, const rmc_channel_record_t *record)
{
    return learn(membership, record, 0);
}

int rmc_channel_records_apply(rmc_membership_t *membership, const rmc_channel_record_t *record)
{
    int rc = learn(membership, record, membership->view.number);

    if (rmc_channel_records_are_ahead(membership))
        rmc_requests_plan(membership, rmc_span_ns(membership, RMC_SPAN_RETRY));
    return rc;
}

bool rmc_channel_records_answer(const rmc_membership_t *membership, rmc_channel_record_t *request)
{
    const known_t *known = find(membership, request);

    if (known == NULL)
        return true;
    bool is_same = is_same_founding(&known->record, request);
    bool is_news = known->view == 0 || (is_same && !covers(&known->record, request));
    if (is_same)
        merge(request, &known->record);
    else
        *request = known->record;
    /* After a merge of two sides, many nodes ask for the same. */
    return is_news || !rmc_is_within(membership, known->numbered_ns, RMC_SPAN_STEP);
}

bool rmc_channel_records_are_ahead(const rmc_membership_t *membership)
{
    RMC_LIST_EACH (known_t, known, &membership->channel_records.all, in_membership) {
        if (known->view == 0)
            return true;
    }
    return false;
}

bool rmc_channel_records_request(rmc_membership_t *membership)
{
    RMC_LIST_EACH (known_t, known, &membership->channel_records.all, in_membership) {
        if (known->view == 0)
            rmc_ask_root(membership,
                         &(rmc_frame_t){.kind = RMC_FRAME_CHANNEL, .record = known->record});
    }
    return rmc_channel_records_are_ahead(membership);
}

void rmc_channel_records_fini(rmc_membership_t *membership)
{
    RMC_LIST_EACH (known_t, known, &membership->channel_records.all, in_membership)
        forget(membership, known);
    rmc_map_fini(&membership->channel_records.first_by_channel, NULL);
}
