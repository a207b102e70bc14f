/* Which of the nodes that seek to join is to found the channel.
 *
 * A seeker stands if it hears none that is better, and the others back it. Each backs one candidacy
 * until that ends. So two that cannot hear each other cannot both win those that hear both. */
#include "agreed/parts.h"

/* Candidates whose backers are divided stand afresh, which frees all to back the best. */
#define DIVIDED_NS (100 * RMC_MS)

static bool is_better(const rmc_fellow_t *a, const rmc_fellow_t *b)
{
    bool further = rmc_greeting_is_further(&a->greeting, &b->greeting);

    if (further || rmc_greeting_is_further(&b->greeting, &a->greeting))
        return further;
    return a->name.rank != b->name.rank ? a->name.rank < b->name.rank : a->id < b->id;
}

/* What a seeker hears of the others. */
typedef struct field {
    const rmc_fellow_t *best; /* NULL: this node is */
    bool running;             /* one is a member */
    bool bound;               /* the candidacy that this node backs goes on */
    bool divided;             /* one backs another */
} field_t;

static field_t survey(const rmc_replica_t *replica)
{
    rmc_fellow_t self = {
        .name = replica->settings.name,
        .id = replica->id,
        .greeting = {.view_number = replica->view_number, .consumed = replica->consumed}};
    field_t field = {0};

    for (unsigned i = 0; i < replica->fellow_count; i++) {
        const rmc_fellow_t *fellow = replica->fellows[i];
        const rmc_greeting_t *greeting = &fellow->greeting;
        if (!fellow->heard)
            continue;
        bool same = greeting->candidacy == replica->candidacy;
        field.running |= greeting->epoch != 0;
        field.bound |= same && (greeting->flags & RMC_GREETING_STANDS);
        field.divided |= !same && greeting->candidacy != 0;
        if (is_better(fellow, field.best != NULL ? field.best : &self))
            field.best = fellow;
    }
    return field;
}

static void back(rmc_replica_t *replica, uint64_t candidacy, bool own)
{
    replica->owes_greeting |= replica->candidacy != candidacy;
    replica->candidacy = candidacy;
    replica->standing = own;
}

static void choose(rmc_replica_t *replica)
{
    field_t field = survey(replica);
    bool stuck = rmc_replica_has_lasted(replica, &replica->patience.divided,
                                        replica->standing && field.divided, 0, DIVIDED_NS);

    if (field.running)
        back(replica, 0, false);
    else if (field.bound)
        return;
    else if (field.best != NULL)
        back(replica,
             field.best->greeting.flags & RMC_GREETING_STANDS ? field.best->greeting.candidacy : 0,
             false);
    else if (!replica->standing || stuck)
        back(replica, rmc_random(&replica->random) | 1, true);
}

/* Whether the members that a seeker has lost touch with are a majority of their latest view. */
static bool may_go_on_elsewhere(const rmc_replica_t *replica)
{
    const rmc_greeting_t *latest = NULL;
    unsigned missed = 0;

    for (unsigned i = 0; i < replica->fellow_count; i++) {
        const rmc_fellow_t *fellow = replica->fellows[i];
        missed += !fellow->heard;
        if (!fellow->heard && (latest == NULL || fellow->greeting.epoch > latest->epoch))
            latest = &fellow->greeting;
    }
    return latest != NULL && 2 * missed > latest->members;
}

static bool is_elected(const rmc_replica_t *replica)
{
    unsigned heard = 0;

    for (unsigned i = 0; i < replica->fellow_count; i++) {
        const rmc_fellow_t *fellow = replica->fellows[i];
        if (fellow->heard &&
            (fellow->greeting.candidacy != replica->candidacy ||
             !rmc_greeting_lists(&fellow->greeting, replica->id, replica->session)))
            return false;
        heard += fellow->heard;
    }
    return replica->standing && heard >= rmc_min(replica->others, RMC_FELLOWS_MAX);
}

bool rmc_election_run(rmc_replica_t *replica)
{
    if (replica->state != RMC_REPLICA_SEEKING)
        return false;
    choose(replica);
    return replica->may_found && is_elected(replica) && !may_go_on_elsewhere(replica);
}
