/* The election, among joiners, of the one that founds the channel.
 *
 * A joiner becomes a candidate if it reaches no better one, and the others back it. A joiner backs
 * one candidacy until that ends. So two candidates that cannot reach each other cannot both win the
 * joiners that reach both. */
#include "agreed/replica_parts.h"

/* The joiner that came furthest in an earlier membership is the best founder; then the lowest rank.
 */
static bool is_better(const rmc_replica_peer_t *a, const rmc_replica_peer_t *b)
{
    bool further = rmc_hello_is_further(&a->hello, &b->hello);

    if (further || rmc_hello_is_further(&b->hello, &a->hello))
        return further;
    return a->name.rank != b->name.rank ? a->name.rank < b->name.rank : a->id < b->id;
}

/* A summary of the hellos of the reachable peers. */
typedef struct electorate {
    const rmc_replica_peer_t *best; /* NULL: this node is the best */
    bool has_member;                /* the channel is running already */
    bool candidate_runs;            /* the peer that this node backs is still a candidate */
    bool split;                     /* a peer backs another candidacy */
} electorate_t;

static electorate_t summarise_peers(const rmc_replica_t *replica)
{
    rmc_replica_peer_t self = {.name = replica->settings.name,
                               .id = replica->id,
                               .hello = {.view_number = replica->delivery.view_number,
                                         .consumed = replica->ordering.consumed}};
    electorate_t electorate = {0};

    for (unsigned i = 0; i < replica->peers.count; i++) {
        const rmc_replica_peer_t *peer = replica->peers.all[i];
        if (!rmc_is_reachable(peer))
            continue;
        bool same = peer->hello.candidacy == replica->election.candidacy;
        electorate.has_member |= peer->hello.epoch != 0;
        electorate.candidate_runs |= same && (peer->hello.flags & RMC_HELLO_CANDIDATE);
        electorate.split |= !same && peer->hello.candidacy != 0;
        if (is_better(peer, electorate.best != NULL ? electorate.best : &self))
            electorate.best = peer;
    }
    return electorate;
}

static void back(rmc_replica_t *replica, uint64_t candidacy, bool own)
{
    replica->peers.owes_hello |= replica->election.candidacy != candidacy;
    replica->election = (rmc_replica_election_t){.candidacy = candidacy, .is_candidate = own};
}

static void choose_candidacy(rmc_replica_t *replica, const electorate_t *electorate)
{
    const rmc_replica_peer_t *best = electorate->best;
    bool stuck = rmc_replica_timer_expired(replica, &replica->timers.split_vote,
                                           replica->election.is_candidate && electorate->split, 0,
                                           RMC_AGREED_SPLIT_VOTE_NS);

    if (electorate->has_member)
        back(replica, 0, false);
    else if (electorate->candidate_runs)
        return;
    else if (best != NULL)
        back(replica, best->hello.flags & RMC_HELLO_CANDIDATE ? best->hello.candidacy : 0, false);
    else if (!replica->election.is_candidate || stuck)
        back(replica, rmc_random(&replica->random) | 1, true);
}

/* Whether the members that this joiner no longer reaches are a majority of their latest view. */
static bool may_run_elsewhere(const rmc_replica_t *replica)
{
    const rmc_replica_hello_t *latest = NULL;
    unsigned unreachable = 0;

    for (unsigned i = 0; i < replica->peers.count; i++) {
        const rmc_replica_peer_t *peer = replica->peers.all[i];
        if (rmc_is_reachable(peer))
            continue;
        unreachable++;
        if (latest == NULL || peer->hello.epoch > latest->epoch)
            latest = &peer->hello;
    }
    return latest != NULL && 2 * unreachable > latest->member_count;
}

/* A candidate needs the vote of every node that has the channel open. */
static const char *why_not_elected(const rmc_replica_t *replica)
{
    unsigned voters = 0;

    if (!replica->election.is_candidate)
        return "another joiner is to found the channel";
    for (unsigned i = 0; i < replica->peers.count; i++) {
        const rmc_replica_peer_t *peer = replica->peers.all[i];
        if (!rmc_is_reachable(peer))
            continue;
        if (peer->hello.candidacy != replica->election.candidacy ||
            !rmc_hello_lists(&peer->hello, replica->id, replica->admission.join_id))
            return "a joiner has yet to back it as the founder";
        voters++;
    }
    if (voters < rmc_min(replica->job.others, RMC_REPLICA_PEERS_MAX))
        return "a node that has the channel open has yet to send a hello";
    return NULL;
}

const char *rmc_election_run(rmc_replica_t *replica)
{
    assert(rmc_replica_state(replica) == RMC_REPLICA_JOINING);
    electorate_t electorate = summarise_peers(replica);

    choose_candidacy(replica, &electorate);
    if (electorate.has_member)
        return "the channel is running; its members need a quorum, and must all hear the joiner";
    if (!replica->job.may_found)
        return replica->job.in_minority ? "most of the job is out of reach"
                                        : "a peer has yet to say whether it is a member";
    if (may_run_elsewhere(replica))
        return "a majority of the last known view is out of reach, and may still run the channel";
    return why_not_elected(replica);
}
