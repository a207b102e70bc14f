/* Who is to be a member: founding a channel, drawing up the next epoch, and giving up. */
#include "agreed/parts.h"

/* A member that was busy reads of departures and of the views that dealt with them in any order,
 * so it draws no conclusion at once. */
#define BLOCKED_NS (50 * RMC_MS)
#define HOPELESS_NS (500 * RMC_MS)

#define OWN_FLAGS (RMC_SEAT_RECEIVES | RMC_SEAT_SENDS | RMC_SEAT_KEEPS)

/* The next epoch's members, with what each says of itself. */
typedef struct slate {
    rmc_epoch_t *epoch;
    const rmc_greeting_t *greetings[RMC_VIEW_MAX];
    rmc_greeting_t own;
} slate_t;

static void add_seat(slate_t *slate, rmc_seat_t seat, const rmc_greeting_t *greeting)
{
    seat.flags = greeting->flags & OWN_FLAGS;
    slate->greetings[slate->epoch->count] = greeting;
    slate->epoch->seats[slate->epoch->count++] = seat;
}

/* One that was admitted and left out again without noticing would be so without end. */
static bool is_seeker(const rmc_replica_t *replica, const rmc_fellow_t *fellow)
{
    return fellow->heard && !fellow->stale && fellow->greeting.epoch == 0 &&
           !(fellow->greeting.flags & RMC_GREETING_LEAVING) &&
           fellow->greeting.max_size == replica->settings.max_size;
}

/* A member that cannot hear another would only have it thrown out again. */
static bool fits(const slate_t *slate, const rmc_fellow_t *seeker)
{
    for (unsigned i = 0; i < slate->epoch->count; i++) {
        const rmc_seat_t *seat = &slate->epoch->seats[i];
        uint64_t id = rmc_name_id(&seat->name);
        if (!rmc_greeting_lists(slate->greetings[i], seeker->id, seeker->greeting.session) ||
            !rmc_greeting_lists(&seeker->greeting, id, seat->session))
            return false;
    }
    return slate->epoch->count < RMC_VIEW_MAX;
}

static void add_seekers(const rmc_replica_t *replica, slate_t *slate)
{
    for (unsigned i = 0; i < replica->fellow_count; i++) {
        const rmc_fellow_t *fellow = replica->fellows[i];
        const rmc_greeting_t *greeting = &fellow->greeting;
        if (is_seeker(replica, fellow) &&
            rmc_epoch_find(&replica->epoch, fellow->id, greeting->session) == RMC_UNSEATED &&
            fits(slate, fellow))
            add_seat(slate,
                     (rmc_seat_t){.name = fellow->name,
                                  .session = greeting->session,
                                  .since = slate->epoch->position},
                     greeting);
    }
}

/* Marks who needs the state, and picks who gives it. If nobody has it, the keeper that has come
 * furthest becomes its new origin: but only if none can be about to get it. */
static void choose_donor(const rmc_replica_t *replica, slate_t *slate)
{
    rmc_epoch_t *next = slate->epoch;
    uint8_t holder = RMC_UNSEATED;
    uint8_t furthest = RMC_UNSEATED;
    bool certain = replica->epoch.id == 0 || replica->epoch.donor == RMC_UNSEATED;

    for (uint8_t i = 0; i < next->count; i++) {
        const rmc_greeting_t *greeting = slate->greetings[i];
        if (!(greeting->flags & RMC_GREETING_KEEPS))
            continue;
        if (greeting->state_epoch >= next->origin) {
            holder = holder == RMC_UNSEATED || i == next->orderer ? i : holder;
            continue;
        }
        next->seats[i].flags |= RMC_SEAT_NEEDS;
        /* At an earlier view it may yet get the state, or become its origin. */
        certain &=
            next->seats[i].since == next->position ||
            (greeting->epoch == replica->epoch.id && greeting->consumed >= replica->epoch.position);
        if (furthest == RMC_UNSEATED ||
            rmc_greeting_is_further(greeting, slate->greetings[furthest]))
            furthest = i;
    }
    next->donor = furthest != RMC_UNSEATED ? holder : RMC_UNSEATED;
    if (furthest != RMC_UNSEATED && holder == RMC_UNSEATED && certain) {
        next->origin = next->id;
        next->donor = furthest;
    }
}

static bool has_same_members(const rmc_epoch_t *a, const rmc_epoch_t *b)
{
    for (unsigned i = 0; i < a->count && i < b->count; i++) {
        if (a->seats[i].since != b->seats[i].since || a->seats[i].session != b->seats[i].session ||
            ((a->seats[i].flags ^ b->seats[i].flags) & OWN_FLAGS))
            return false;
    }
    return a->count == b->count;
}

void rmc_admission_draw_up(const rmc_replica_t *replica, uint64_t position, rmc_epoch_t *next)
{
    const rmc_epoch_t *epoch = &replica->epoch;
    slate_t slate = {.epoch = next, .own = rmc_fellows_own_greeting(replica)};

    *next = (rmc_epoch_t){
        .id = epoch->id + 1, .position = position, .origin = epoch->origin, .parted = position};
    for (unsigned i = 0; i < epoch->count; i++) {
        if (i == replica->seat) {
            next->orderer = next->count;
            add_seat(&slate, epoch->seats[i], &slate.own);
        } else if (!(replica->unwanted_seats & rmc_bit(i))) {
            add_seat(&slate, epoch->seats[i], &replica->seated[i]->greeting);
        } else if (replica->receiving_seats & rmc_bit(i)) {
            next->parted = rmc_min(next->parted, rmc_order_consumed_by(replica, i));
        }
    }
    add_seekers(replica, &slate);
    choose_donor(replica, &slate);
    next->number = epoch->number + (!has_same_members(epoch, next) || next->donor != RMC_UNSEATED);
}

bool rmc_admission_is_outdated(const rmc_replica_t *replica)
{
    rmc_epoch_t next;

    rmc_admission_draw_up(replica, replica->journal.end, &next);
    return !has_same_members(&replica->epoch, &next) ||
           (replica->epoch.donor == RMC_UNSEATED && next.donor != RMC_UNSEATED);
}

static void found(rmc_replica_t *replica)
{
    rmc_epoch_t first = {.position = replica->consumed, .number = replica->view_number + 1};
    slate_t slate = {.epoch = &first, .own = rmc_fellows_own_greeting(replica)};

    first.id = first.origin = rmc_max(rmc_random(&replica->random) >> 32, 1) << 32 | 1;
    add_seat(&slate,
             (rmc_seat_t){.name = replica->settings.name,
                          .session = replica->session,
                          .since = first.position},
             &slate.own);
    add_seekers(replica, &slate);
    choose_donor(replica, &slate);
    if (!rmc_install(replica, &first))
        replica->deadline_ns = rmc_min(replica->deadline_ns, replica->now_ns + BLOCKED_NS);
}

/* A seeker that can never be admitted says why, and goes. */
static void check_welcome(rmc_replica_t *replica)
{
    bool full = false;

    for (unsigned i = 0; i < replica->fellow_count && replica->failure == 0; i++) {
        const rmc_fellow_t *fellow = replica->fellows[i];
        const rmc_greeting_t *greeting = &fellow->greeting;
        if (!fellow->heard || !(greeting->flags & RMC_GREETING_WORKING))
            continue;
        if (greeting->max_size != replica->settings.max_size) {
            replica->failure = RMC_ECONFIG;
            rmc_replica_complain(replica, &fellow->name, RMC_ECONFIG,
                                 "it has another max_message_size, so this node cannot join");
        }
        full |= greeting->members == RMC_VIEW_MAX;
    }
    if (rmc_replica_has_lasted(replica, &replica->patience.full, full, 0, HOPELESS_NS)) {
        replica->failure = RMC_ELIMIT;
        rmc_replica_complain(replica, &replica->settings.name, RMC_ELIMIT,
                             "it cannot join, as an agreed channel has 64 members at most");
    }
}

/* The larger view prevails, then the lineage with more epochs behind it. A member that is without
 * its majority for now yields no sooner for that, and one whose first view has yet to be voted for
 * has nothing to lose. */
static bool yields_to(const rmc_replica_t *replica, const rmc_greeting_t *rival)
{
    const rmc_epoch_t *own = &replica->epoch;

    if (replica->committed <= own->position)
        return true;
    if (rival->members != own->count)
        return rival->members > own->count;
    if ((uint32_t)rival->epoch != (uint32_t)own->id)
        return (uint32_t)rival->epoch > (uint32_t)own->id;
    return rival->epoch < own->id;
}

/* Two lineages arise only if nodes that could not hear each other both founded the channel. */
static bool is_outrivalled(const rmc_replica_t *replica)
{
    for (unsigned i = 0; i < replica->fellow_count; i++) {
        const rmc_greeting_t *rival = &replica->fellows[i]->greeting;
        if (replica->fellows[i]->heard && (rival->flags & RMC_GREETING_WORKING) &&
            !rmc_same_lineage(rival->epoch, replica->epoch.id) && yields_to(replica, rival))
            return true;
    }
    return false;
}

static bool is_hopeless(const rmc_replica_t *replica)
{
    uint64_t everyone = UINT64_MAX >> (64 - replica->epoch.count);

    return !replica->working && !rmc_repair_is_overtaken(replica, true) &&
           (rmc_repair_is_overtaken(replica, false) ||
            !rmc_is_majority(replica, everyone & ~replica->gone_seats));
}

static void watch_quorum(rmc_replica_t *replica)
{
    bool working = replica->state == RMC_REPLICA_MEMBER && replica->working;
    /* Those that it hears again may have gone on without it. */
    working = working && !(replica->blocked && rmc_repair_is_overtaken(replica, false));
    bool news = replica->blocked ? working : !working && replica->epoch.id != 0;

    if (rmc_replica_has_lasted(replica, &replica->patience.blocked, news, replica->blocked,
                               working || replica->state == RMC_REPLICA_DOOMED ? 0 : BLOCKED_NS))
        replica->blocked = !working;
    /* The job may merely be starting, so one that has yet to join is told no sooner. */
    replica->blocked |= rmc_replica_has_lasted(replica, &replica->patience.outnumbered,
                                               replica->state == RMC_REPLICA_SEEKING &&
                                                   replica->outnumbered && !replica->blocked,
                                               0, replica->settings.dead_after_ns);
}

/* A member that leaves stays for the vote on that, if there can be one and anyone is left. */
static bool is_needed(const rmc_replica_t *replica)
{
    return replica->state == RMC_REPLICA_MEMBER && replica->working &&
           (replica->heard_seats & ~replica->unwanted_seats) != rmc_bit(replica->seat);
}

void rmc_admission_run(rmc_replica_t *replica)
{
    if (replica->state == RMC_REPLICA_SEEKING)
        check_welcome(replica);
    if (replica->failure != 0)
        rmc_replica_leave(replica);
    if (replica->leaving && !is_needed(replica))
        rmc_replica_quit(replica);
    if (rmc_election_run(replica))
        found(replica);

    bool member = replica->state == RMC_REPLICA_MEMBER;
    if (rmc_replica_has_lasted(replica, &replica->patience.doomed, member && is_hopeless(replica),
                               replica->journal.end, HOPELESS_NS) ||
        (member && is_outrivalled(replica)))
        replica->state = RMC_REPLICA_DOOMED;
    if (replica->state != RMC_REPLICA_LEFT)
        watch_quorum(replica);
    if (replica->state == RMC_REPLICA_DOOMED &&
        (replica->consumed >= replica->committed || !replica->in_step))
        rmc_install_give_up(replica);
}
