#include "api/channel/agreed_census.h"

#include "core/membership/subscriptions.h"
#include "core/membership/view.h"
#include "runtime/node.h"

typedef struct census {
    const rmc_agreed_t *agreed;
    const char *channel_name;
    rmc_agreed_census_t result;
    const rmc_job_ranks_t *job;
    uint32_t ranks; /* that are reachable, this node's included */
} census_t;

static void count_in(census_t *census, uint64_t token, uint32_t rank, bool reachable)
{
    census->result.fingerprint += rmc_random(&token);
    census->ranks +=
        reachable && rank != RMC_RANK_NONE && !rmc_ranks_has_retired(census->job, rank);
}

static void count_member(census_t *census, const rmc_membership_t *membership,
                         const rmc_job_member_t *member)
{
    const rmc_member_record_t *record = rmc_member_record(member);

    count_in(census, rmc_member_serial(member), record->rank, !rmc_member_is_unreachable(member));
    /* A large job may have more subscribers than a replica has room for. */
    census->result.hello_missing |= !rmc_membership_is_large(membership) &&
                                    rmc_member_receives_on(member, census->channel_name) &&
                                    !rmc_agreed_reaches(census->agreed, rmc_record_id(record));
}

rmc_agreed_census_t rmc_agreed_take_census(const rmc_agreed_t *agreed,
                                           const rmc_channel_t *broadcast)
{
    rmc_node_t *node = broadcast->node;
    const rmc_name_t *own = rmc_own_name(rmc_node_context(node));
    rmc_membership_t *membership = rmc_node_membership(node);
    census_t census = {
        .agreed = agreed, .channel_name = broadcast->name, .job = rmc_membership_ranks(membership)};

    rmc_node_lock(node);
    count_in(&census, ~(uint64_t)rmc_name_generation(own), own->rank, true);
    for (const rmc_job_member_t *at = NULL; (at = rmc_view_next(membership, at)) != NULL;)
        count_member(&census, membership, at);
    uint32_t size = census.job->size - census.job->retired_count;
    int minority =
        size > 0 ? 2 * census.ranks <= size : rmc_membership_lacks_most_hosts(membership);
    census.result.incomplete = minority < 0 || !rmc_membership_stay_current(membership);
    census.result.in_minority = minority > 0;
    census.result.others = rmc_send_stream_status(rmc_channel_send_stream(broadcast)).receivers;
    rmc_node_unlock(node);
    return census.result;
}
