/* Whether this node may found the channel, given that the job's view has no live record of it.
 *
 * Any two foundings must have a node in common that keeps the first one's record. And a record that
 * is dead must be the latest of its group: voters may have changed out of this side's sight. */
#include "agreed/endpoint.h"

/* The other nodes that have the channel open, and are in reach. */
typedef struct census {
    const rmc_endpoint_t *endpoint;
    uint32_t group; /* 0, or the one whose openers are to be counted in `in_group` */
    uint32_t openers, named, in_group;
    uint64_t better_id; /* of one that comes before this node as the founder, or 0 */
} census_t;

static bool may_be_founder(const rmc_replica_t *replica, uint32_t rank)
{
    return rmc_replica_settings(replica)->voter_count == 0 ||
           rmc_replica_names_voter(replica, rank);
}

static bool takes_part(const rmc_opener_info_t *opener)
{
    return !opener->is_unreachable && !(opener->note.flags & RMC_ROLE_LEAVING);
}

/* The lowest rank founds. */
static bool is_better(const rmc_replica_t *replica, const rmc_opener_info_t *opener)
{
    const rmc_name_t *own = &rmc_replica_settings(replica)->name;

    return takes_part(opener) && may_be_founder(replica, opener->name.rank) &&
           (opener->name.rank != own->rank ? opener->name.rank < own->rank
                                           : rmc_name_id(&opener->name) < rmc_name_id(own));
}

static void count(const rmc_opener_info_t *opener, void *arg)
{
    census_t *census = arg;
    const rmc_replica_t *replica = &census->endpoint->replica;

    if (!takes_part(opener))
        return;
    census->openers++;
    census->named += rmc_replica_names_voter(replica, opener->name.rank);
    census->in_group += opener->note.group == census->group;
    if (is_better(replica, opener))
        census->better_id = rmc_name_id(&opener->name);
}

/* This node counts too. */
static census_t take_census(const rmc_endpoint_t *endpoint, uint32_t group)
{
    const rmc_replica_t *replica = &endpoint->replica;
    census_t census = {.endpoint = endpoint, .group = group};

    count(&(rmc_opener_info_t){.name = rmc_replica_settings(replica)->name,
                               .note = rmc_replica_note(replica)},
          &census);
    rmc_wiring_visit_openers(replica, count, &census);
    return census;
}

/* Thousands may be waiting, so each remembers one better node instead of counting them all again.
 */
static bool is_founder(rmc_endpoint_t *endpoint)
{
    const rmc_replica_t *replica = &endpoint->replica;
    rmc_opener_info_t better;

    if (!may_be_founder(replica, rmc_replica_settings(replica)->name.rank) ||
        (rmc_wiring_find_opener(replica, endpoint->founding.better_id, &better) ==
             RMC_PRESENCE_NOTED &&
         is_better(replica, &better)))
        return false;
    endpoint->founding.better_id = take_census(endpoint, 0).better_id;
    return endpoint->founding.better_id == 0;
}

static uint32_t count_ranks(const rmc_endpoint_t *endpoint)
{
    const rmc_job_ranks_t *ranks = rmc_membership_ranks(endpoint->replicas->membership);

    return ranks->size - ranks->retired_count;
}

bool rmc_founding_has_quorum(const rmc_endpoint_t *endpoint)
{
    uint32_t named = rmc_replica_settings(&endpoint->replica)->voter_count;
    uint32_t ranks = count_ranks(endpoint);

    if (named > 0)
        return 2 * take_census(endpoint, 0).named > named;
    return ranks == 0 ||
           2 * (uint64_t)rmc_membership_ranks_in_touch(endpoint->replicas->membership) > ranks;
}

/* With neither a size nor voters, the list of hosts is the only hint of a partition. It may well
 * name hosts that are down, so a full set of voters waits for them only a little. */
static bool lacks_hosts(rmc_endpoint_t *endpoint)
{
    rmc_founding_t *founding = &endpoint->founding;

    if (count_ranks(endpoint) > 0 || rmc_replica_settings(&endpoint->replica)->voter_count > 0 ||
        rmc_membership_lacks_most_hosts(endpoint->replicas->membership) == 0)
        return false;
    if (take_census(endpoint, 0).openers < RMC_DEFAULT_VOTERS) {
        founding->ready_ns = 0;
        return true;
    }
    if (founding->ready_ns == 0)
        founding->ready_ns = rmc_now_ns(endpoint->replicas->ctx);
    return !rmc_founding_is_due(endpoint, founding->ready_ns + RMC_AGREED_MISSING_HOSTS_NS);
}

static bool is_half(const rmc_channel_record_t *record, unsigned voters)
{
    return 2 * __builtin_popcount(voters) >= record->voter_count;
}

static const char *obstacle_in(const rmc_endpoint_t *endpoint, const rmc_channel_record_t *dead)
{
    const rmc_membership_t *membership = endpoint->replicas->membership;

    /* Voters that have closed the channel would have published any later epoch that they knew. */
    bool is_sure = !(dead->flags & RMC_RECORD_CHANGING);
    if (is_sure && is_half(dead, dead->closed))
        return NULL;

    /* Survivors lose messages by a new founding, and a firewall can feign deaths. So they wait
     * until they outnumber the dead, as they do when those have been restarted. */
    census_t census = take_census(endpoint, rmc_epoch_group(dead->epoch));
    if (census.in_group > 0 &&
        census.openers <= (uint32_t)__builtin_popcount(dead->ended & ~dead->closed))
        return "most voters have died, and too few nodes have taken their place";

    /* No later epoch was decided without the voters that are here. Nor can one be running without a
     * majority of the named voters, which is here. */
    if ((is_sure && is_half(dead, dead->closed | rmc_endpoint_present_voters(endpoint, dead))) ||
        rmc_replica_settings(&endpoint->replica)->voter_count > 0)
        return NULL;
    if (!rmc_membership_is_whole(membership) ||
        ((dead->flags & RMC_RECORD_DOUBTED) &&
         rmc_membership_ranks_in_touch(membership) < count_ranks(endpoint)))
        return "most voters have died, but ranks that are out of reach may have replaced them";
    return NULL;
}

const char *rmc_founding_obstacle(rmc_endpoint_t *endpoint)
{
    bool forced = endpoint->founding.forced;

    if (!forced && !is_founder(endpoint))
        return "another node is to found the channel";
    endpoint->founding.watches_side = true;
    bool is_current = rmc_membership_stay_current(endpoint->replicas->membership);
    if (rmc_membership_view(endpoint->replicas->membership) == 0)
        return "this node has yet to join the job";
    if (forced)
        return NULL;
    if (!rmc_founding_has_quorum(endpoint))
        return rmc_replica_settings(&endpoint->replica)->voter_count > 0
                   ? "most of the named voters have yet to open the channel"
                   : "most of the job is out of reach";
    if (!is_current || lacks_hosts(endpoint))
        return "most of the job is out of reach";

    const char *why = NULL;
    for (const rmc_channel_record_t *at = NULL;
         why == NULL && (at = rmc_endpoint_next_record(endpoint, at)) != NULL;)
        why = obstacle_in(endpoint, at);
    return why;
}
