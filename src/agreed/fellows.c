/* Who else has the channel open, and what each last said of itself. */
#include "agreed/parts.h"

#include <stdlib.h>

/* A greeting is repeated until it is seen to have arrived, and by a seeker until it is a member. */
#define GREET_AGAIN_NS (20 * RMC_MS)
/* What was lost may have been a farewell, so a fellow must answer within this time. */
#define MUFFLED_NS (250 * RMC_MS)

rmc_fellow_t *rmc_fellows_find(const rmc_replica_t *replica, uint64_t id)
{
    for (unsigned i = 0; i < replica->fellow_count; i++) {
        if (replica->fellows[i]->id == id)
            return replica->fellows[i];
    }
    return NULL;
}

bool rmc_replica_hears(const rmc_replica_t *replica, uint64_t id)
{
    const rmc_fellow_t *fellow = rmc_fellows_find(replica, id);
    return fellow != NULL && fellow->heard;
}

uint8_t rmc_epoch_find(const rmc_epoch_t *epoch, uint64_t id, uint32_t session)
{
    for (uint8_t i = 0; i < epoch->count; i++) {
        if (rmc_name_id(&epoch->seats[i].name) == id && epoch->seats[i].session == session)
            return i;
    }
    return RMC_UNSEATED;
}

uint8_t rmc_replica_find_seat(const rmc_replica_t *replica, const rmc_name_t *pattern)
{
    for (uint8_t i = 0; i < replica->epoch.count; i++) {
        if (rmc_name_matches(pattern, &replica->epoch.seats[i].name))
            return i;
    }
    return RMC_UNSEATED;
}

bool rmc_greeting_lists(const rmc_greeting_t *greeting, uint64_t id, uint32_t session)
{
    for (unsigned i = 0; i < greeting->heard_count; i++) {
        if (greeting->heard[i] == rmc_session_token(id, session))
            return true;
    }
    return false;
}

rmc_greeting_t rmc_fellows_own_greeting(const rmc_replica_t *replica)
{
    bool seated = replica->epoch.id != 0;
    bool working = rmc_is_established(replica);
    rmc_greeting_t greeting = {
        .session = replica->session,
        .flags = (uint8_t)(replica->settings.flags | (working ? RMC_GREETING_WORKING : 0U) |
                           (replica->leaving ? RMC_GREETING_LEAVING : 0U) |
                           (replica->standing ? RMC_GREETING_STANDS : 0U) |
                           (replica->state == RMC_REPLICA_LEFT ? RMC_GREETING_GONE : 0U)),
        .members = replica->epoch.count,
        .epoch = replica->epoch.id,
        .state_epoch = replica->state_epoch,
        .since = seated ? replica->epoch.seats[replica->seat].since : 0,
        .view_number = replica->view_number,
        .consumed = replica->consumed,
        .max_size = replica->settings.max_size,
        .candidacy = replica->candidacy,
    };

    for (unsigned i = 0; i < replica->fellow_count; i++) {
        const rmc_fellow_t *fellow = replica->fellows[i];
        if (fellow->heard && !fellow->muffled)
            greeting.heard[greeting.heard_count++] =
                rmc_session_token(fellow->id, fellow->greeting.session);
    }
    return greeting;
}

/* A rank has one holder at a time, so a successor proves the death of its predecessor. */
static bool is_succeeded(const rmc_replica_t *replica, const rmc_name_t *name)
{
    if (name->rank == RMC_RANK_NONE)
        return false;
    for (unsigned i = 0; i < replica->fellow_count; i++) {
        const rmc_fellow_t *fellow = replica->fellows[i];
        if (fellow->heard && fellow->name.rank == name->rank && fellow->id != rmc_name_id(name))
            return true;
    }
    return name->rank == replica->settings.name.rank;
}

static void review_seat(rmc_replica_t *replica, unsigned index)
{
    const rmc_seat_t *seat = &replica->epoch.seats[index];
    rmc_fellow_t *fellow = rmc_fellows_find(replica, rmc_name_id(&seat->name));
    bool changed =
        fellow != NULL && (fellow->greeting.session != seat->session ||
                           (fellow->greeting.epoch != 0 &&
                            !rmc_same_lineage(fellow->greeting.epoch, replica->epoch.id)));

    fellow = replica->seated[index] = changed ? NULL : fellow;
    bool heard = fellow != NULL && fellow->heard;
    if (heard)
        replica->heard_seats |= rmc_bit(index);
    else if (changed || (fellow != NULL && fellow->departed) || is_succeeded(replica, &seat->name))
        replica->gone_seats |= rmc_bit(index);
    if (!heard || fellow->shunned || (fellow->greeting.flags & RMC_GREETING_LEAVING))
        replica->unwanted_seats |= rmc_bit(index);
}

/* A seeker remembers the members that it has lost touch with, as they may be going on. */
static bool is_missed(const rmc_replica_t *replica, const rmc_fellow_t *fellow)
{
    return replica->state != RMC_REPLICA_MEMBER && fellow->greeting.epoch != 0 &&
           !fellow->departed && !is_succeeded(replica, &fellow->name);
}

static void forget_strangers(rmc_replica_t *replica)
{
    for (unsigned i = replica->fellow_count; i-- > 0;) {
        rmc_fellow_t *fellow = replica->fellows[i];
        if (fellow->heard || is_missed(replica, fellow) ||
            rmc_replica_find_seat(replica, &fellow->name) != RMC_UNSEATED)
            continue;
        replica->fellows[i] = replica->fellows[--replica->fellow_count];
        free(fellow);
    }
}

void rmc_fellows_review(rmc_replica_t *replica)
{
    bool was_working = replica->working;

    forget_strangers(replica);
    memset((void *)replica->seated, 0, sizeof replica->seated);
    replica->heard_seats = replica->epoch.count > 0 ? rmc_bit(replica->seat) : 0;
    replica->gone_seats = replica->unwanted_seats = 0;
    for (unsigned i = 0; i < replica->epoch.count; i++) {
        if (i != replica->seat)
            review_seat(replica, i);
    }
    replica->working = rmc_is_majority(replica, replica->heard_seats);
    replica->owes_greeting |= replica->working != was_working;
    replica->reviewed = false;
}

static rmc_fellow_t *meet(rmc_replica_t *replica, const rmc_name_t *name)
{
    if (replica->fellow_count == RMC_FELLOWS_MAX)
        return NULL;
    rmc_fellow_t *fellow = calloc(1, sizeof *fellow);
    if (fellow != NULL) {
        fellow->id = rmc_name_id(name);
        replica->fellows[replica->fellow_count++] = fellow;
    }
    return fellow;
}

void rmc_fellows_on_greeting(rmc_replica_t *replica, const rmc_name_t *from, rmc_codec_t *body)
{
    rmc_greeting_t greeting = {0};
    rmc_fellow_t *fellow = rmc_fellows_find(replica, rmc_name_id(from));

    rmc_codec_greeting(body, &greeting);
    if (body->failed || rmc_name_id(from) == replica->id)
        return;
    if (greeting.flags & RMC_GREETING_GONE) {
        rmc_replica_on_lost(replica, rmc_name_id(from), true);
        return;
    }
    if (fellow == NULL && (fellow = meet(replica, from)) == NULL)
        return;

    if (fellow->greeting.session != greeting.session)
        *fellow = (rmc_fellow_t){.id = fellow->id};
    /* It may have missed what this member said while the two were apart. */
    if (!fellow->heard || fellow->muffled ||
        !rmc_greeting_lists(&greeting, replica->id, replica->session))
        replica->owes_greeting = replica->owes_ack = true;
    fellow->name = *from;
    fellow->heard = true;
    fellow->departed = fellow->muffled = fellow->stale = false;
    fellow->greeting = greeting;
    rmc_repair_note_reach(fellow, greeting.epoch, 0);
    rmc_fellows_review(replica);
}

/* A greeting that leaves it out makes it greet, and acknowledge, again. */
void rmc_replica_on_gap(rmc_replica_t *replica, uint64_t id)
{
    rmc_fellow_t *fellow = rmc_fellows_find(replica, id);

    if (fellow != NULL)
        fellow->muffled = fellow->heard;
    rmc_replica_greet(replica);
}

void rmc_replica_on_lost(rmc_replica_t *replica, uint64_t id, bool for_good)
{
    rmc_fellow_t *fellow = rmc_fellows_find(replica, id);

    replica->owes_greeting |= replica->state != RMC_REPLICA_LEFT;
    if (fellow == NULL)
        return;
    fellow->heard = fellow->muffled = fellow->repairing = false;
    fellow->departed |= for_good;
    fellow->owed = 0;
    rmc_fellows_review(replica);
}

void rmc_replica_greet(rmc_replica_t *replica)
{
    if (replica->state != RMC_REPLICA_LEFT)
        replica->owes_greeting = replica->owes_ack = true;
}

void rmc_replica_add_flags(rmc_replica_t *replica, unsigned flags)
{
    replica->settings.flags |= (uint8_t)flags;
    replica->reviewed = false;
    rmc_replica_greet(replica);
}

int rmc_replica_evict(rmc_replica_t *replica, const rmc_name_t *member)
{
    uint8_t seat = rmc_replica_find_seat(replica, member);
    if (seat == RMC_UNSEATED || replica->seated[seat] == NULL)
        return RMC_ENOENT;
    replica->seated[seat]->shunned = true;
    rmc_fellows_review(replica);
    return 0;
}

void rmc_replica_leave(rmc_replica_t *replica)
{
    if (!replica->leaving)
        rmc_replica_greet(replica);
    replica->leaving = true;
}

void rmc_replica_quit(rmc_replica_t *replica)
{
    if (replica->state == RMC_REPLICA_LEFT)
        return;
    rmc_replica_leave(replica);
    /* Senders are told of all that it has consumed. */
    replica->owes_greeting = false;
    replica->owes_ack = true;
    if (replica->state == RMC_REPLICA_MEMBER)
        rmc_order_acknowledge(replica);
    rmc_tally_abandon(replica);
    replica->state = RMC_REPLICA_LEFT;
    replica->owes_greeting = true;
}

/* Whether some node that has the channel open and this one do not hear each other. */
static bool lacks_answer(const rmc_replica_t *replica)
{
    unsigned mutual = 0;
    unsigned heard = 0;

    for (unsigned i = 0; i < replica->fellow_count; i++) {
        const rmc_fellow_t *fellow = replica->fellows[i];
        heard += fellow->heard;
        mutual += fellow->heard && !fellow->muffled &&
                  rmc_greeting_lists(&fellow->greeting, replica->id, replica->session);
    }
    return mutual < rmc_min(rmc_max(heard, replica->others), RMC_FELLOWS_MAX);
}

static void watch_the_muffled(rmc_replica_t *replica)
{
    uint64_t latest = 0;

    for (unsigned i = 0; i < replica->fellow_count; i++)
        latest = replica->fellows[i]->muffled ? replica->fellows[i]->id : latest;
    if (rmc_replica_has_lasted(replica, &replica->patience.muffled, latest != 0, latest,
                               MUFFLED_NS)) {
        rmc_replica_on_lost(replica, latest, false);
        replica->deadline_ns = replica->now_ns; /* the other parts have yet to see it */
    }
}

void rmc_fellows_run(rmc_replica_t *replica)
{
    watch_the_muffled(replica);

    bool doubtful = replica->state == RMC_REPLICA_SEEKING ||
                    (replica->state != RMC_REPLICA_LEFT && lacks_answer(replica));

    replica->owes_greeting |= rmc_replica_has_lasted(replica, &replica->patience.greeting, doubtful,
                                                     replica->others, GREET_AGAIN_NS);
    if (!replica->owes_greeting)
        return;

    rmc_greeting_t greeting = rmc_fellows_own_greeting(replica);
    rmc_draft_t draft;
    rmc_draft_begin(&draft, (rmc_head_t){.type = RMC_MEMO_GREETING});
    rmc_codec_greeting(&draft.codec, &greeting);
    replica->owes_greeting = !rmc_replica_post(replica, 0, &draft);
}
