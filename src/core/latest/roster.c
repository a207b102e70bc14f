/* The hosts form a trie by their hashes, so that a join or a departure changes only a few edges.
 * The first node of a host stands for it there, and the others hang below that node. */
#include "core/latest/roster.h"

#include "core/base/array.h"
#include "core/base/identity.h"

#include <stdlib.h>

#define DIGIT_BITS 3U
#define DEGREE (1U << DIGIT_BITS)
/* So many hosts below one are all its children, since another level would only add delay. */
#define FLAT_MAX 12U

static uint64_t make_key(uint64_t id, uint64_t state)
{
    state = rmc_random(&state) ^ id;
    return (rmc_random(&state) & ~UINT64_C(3)) | 2;
}

uint64_t rmc_subscription_key(const rmc_incarnation_t *incarnation, uint32_t subscription)
{
    return make_key(rmc_incarnation_id(incarnation),
                    (uint64_t)rmc_incarnation_generation(incarnation) << 32 | subscription);
}

uint64_t rmc_source_key(const rmc_incarnation_t *incarnation, uint32_t subscription)
{
    return make_key(rmc_incarnation_id(incarnation), subscription);
}

int rmc_roster_add(rmc_roster_t *roster, const rmc_member_record_t *record, uint64_t host,
                   uint32_t subscription, unsigned parts)
{
    rmc_participant_t *all =
        rmc_array_reserve(roster->all, &roster->capacity, roster->count + 1U, sizeof *all);
    if (all == NULL)
        return RMC_ENOMEM;
    roster->all = all;
    roster->all[roster->count++] = (rmc_participant_t){
        .incarnation = record->incarnation,
        .rank = record->rank,
        .subscription = subscription,
        .key = rmc_subscription_key(&record->incarnation, subscription),
        .host = rmc_random(&host),
        .has_network = record->address.port != 0,
        .parts = (uint8_t)parts,
        .parent = RMC_ROSTER_NONE,
        .first_child = RMC_ROSTER_NONE,
        .next_sibling = RMC_ROSTER_NONE,
    };
    return 0;
}

void rmc_roster_fini(rmc_roster_t *roster)
{
    free(roster->all);
    *roster = (rmc_roster_t){0};
}

static uint64_t id_of(const rmc_participant_t *participant)
{
    return rmc_incarnation_id(&participant->incarnation);
}

/* Other hosts do not know a node without a network, so such nodes come last on theirs. */
static int compare(const void *a, const void *b)
{
    const rmc_participant_t *left = a, *right = b;

    if (left->host != right->host)
        return left->host < right->host ? -1 : 1;
    if (left->has_network != right->has_network)
        return left->has_network ? -1 : 1;
    if (id_of(left) != id_of(right))
        return id_of(left) < id_of(right) ? -1 : 1;
    return rmc_serial_after(left->subscription, right->subscription) ? 1 : -1;
}

static void merge_subscriptions(rmc_roster_t *roster)
{
    uint32_t last = 0;

    qsort(roster->all, roster->count, sizeof *roster->all, compare);
    for (uint32_t i = 1; i < roster->count; i++) {
        if (id_of(&roster->all[i]) == id_of(&roster->all[last]))
            roster->all[last].parts |= roster->all[i].parts;
        else
            roster->all[++last] = roster->all[i];
    }
    roster->count = last + 1;

    rmc_participant_t *all = realloc(roster->all, roster->count * sizeof *all);
    if (all != NULL) {
        roster->all = all;
        roster->capacity = roster->count;
    }
}

static void attach(rmc_roster_t *roster, uint32_t child, uint32_t parent)
{
    roster->all[child].parent = parent;
    roster->all[child].next_sibling = roster->all[parent].first_child;
    roster->all[parent].first_child = child;
}

/* Puts the hosts of `leaders` below the first of them. Their hashes differ only below `bits`. */
// NOLINTNEXTLINE(misc-no-recursion): each call uses up a digit of 64 bits
static void join_hosts(rmc_roster_t *roster, const uint32_t *leaders, uint32_t count, unsigned bits)
{
    bool is_flat = count - 1 <= FLAT_MAX || bits < DIGIT_BITS;
    unsigned shift = is_flat ? 0 : bits - DIGIT_BITS;

    for (uint32_t first = 1, end; first < count; first = end) {
        uint64_t prefix = roster->all[leaders[first]].host >> shift;
        for (end = first + 1; end < count && roster->all[leaders[end]].host >> shift == prefix;)
            end++;
        attach(roster, leaders[first], leaders[0]);
        join_hosts(roster, leaders + first, end - first, shift);
    }
}

static bool may_relay(const rmc_participant_t *participant)
{
    return participant->parts != RMC_PART_OBSERVES;
}

/* `order` has room for every index. Returns how many hosts there are, whose leaders start `order`.
 */
static uint32_t join_neighbours(rmc_roster_t *roster, uint32_t *order)
{
    uint32_t hosts = 0, place = 0;

    for (uint32_t i = 0; i < roster->count; i++) {
        if (!may_relay(&roster->all[i]))
            continue;
        if (hosts == 0 || roster->all[order[hosts - 1]].host != roster->all[i].host) {
            order[hosts++] = i;
            place = 0;
            continue;
        }
        uint32_t *on_host = &order[hosts - 1];
        attach(roster, i, on_host[place / DEGREE]);
        on_host[++place] = i;
    }
    return hosts;
}

/* An observer hangs from the leader of its own host, or else of the one before. */
static void attach_observers(rmc_roster_t *roster, const uint32_t *leaders, uint32_t hosts)
{
    for (uint32_t i = 0, at = 0; i < roster->count; i++) {
        while (at + 1 < hosts && roster->all[leaders[at + 1]].host <= roster->all[i].host)
            at++;
        if (!may_relay(&roster->all[i]))
            attach(roster, i, leaders[at]);
    }
}

int rmc_roster_build(rmc_roster_t *roster, uint64_t own_id)
{
    merge_subscriptions(roster);

    uint32_t *order = malloc(roster->count * sizeof *order);
    if (order == NULL)
        return RMC_ENOMEM;
    uint32_t hosts = join_neighbours(roster, order);
    if (hosts > 0) {
        join_hosts(roster, order, hosts, 64);
        attach_observers(roster, order, hosts);
    }
    free(order);

    for (uint32_t i = 0; i < roster->count; i++) {
        const rmc_participant_t *participant = &roster->all[i];
        if (id_of(participant) == own_id)
            roster->self = i;
        roster->senders += (participant->parts & RMC_PART_SENDS) != 0;
        roster->receivers += (participant->parts & RMC_PART_RECEIVES) != 0;
        if (!rmc_participant_reads(participant))
            continue;
        roster->readers++;
        for (uint32_t at = i; at != RMC_ROSTER_NONE; at = roster->all[at].parent)
            roster->all[at].readers_below++;
    }
    return 0;
}

uint32_t rmc_roster_find(const rmc_roster_t *roster, uint64_t key)
{
    for (uint32_t i = 0; i < roster->count; i++) {
        if (roster->all[i].key == key)
            return i;
    }
    return RMC_ROSTER_NONE;
}

uint32_t rmc_roster_next_neighbour(const rmc_roster_t *roster, uint32_t index, uint32_t after)
{
    const rmc_participant_t *participant = &roster->all[index];

    if (after == participant->parent)
        return participant->first_child;
    return after == RMC_ROSTER_NONE ? participant->parent : roster->all[after].next_sibling;
}

uint32_t rmc_roster_branch_to(const rmc_roster_t *roster, uint32_t index)
{
    for (uint32_t at = index; at != RMC_ROSTER_NONE; at = roster->all[at].parent) {
        if (roster->all[at].parent == roster->self)
            return at;
    }
    return roster->all[roster->self].parent;
}

uint32_t rmc_roster_readers_at(const rmc_roster_t *roster, uint32_t index, uint32_t from)
{
    return roster->all[index].parent == from ? roster->all[index].readers_below
                                             : roster->readers - roster->all[from].readers_below;
}
