#include "api/channel/agreed_census.h"

#include "runtime/node.h"

typedef struct census {
    const rmc_agreed_t *agreed;
    const char *channel_name;
    rmc_agreed_census_t result;
    uint32_t ranks; /* that are reachable, this node's included */
} census_t;

static void count_in(census_t *census, uint64_t token, uint32_t rank, bool reachable)
{
    census->result.fingerprint += rmc_random(&token);
    census->ranks += reachable && rank != RMC_RANK_NONE;
}

static void count_member(const rmc_member_info_t *info, void *arg)
{
    census_t *census = arg;

    count_in(census, info->serial, info->member.name.rank, info->member.reachable);
    census->result.incomplete |= !info->introduced;
    census->result.hello_missing |=
        info->link != NULL &&
        rmc_peer_subscription_named(info->link, census->channel_name) != NULL &&
        !rmc_agreed_reaches(census->agreed, rmc_link_id(info->link));
}

rmc_agreed_census_t rmc_agreed_take_census(const rmc_agreed_t *agreed,
                                           const rmc_channel_t *broadcast)
{
    rmc_node_t *node = broadcast->node;
    const rmc_name_t *own = rmc_own_name(rmc_node_context(node));
    uint32_t size = rmc_node_config(node)->size;
    census_t census = {.agreed = agreed, .channel_name = broadcast->name};

    rmc_node_lock_passive(node);
    count_in(&census, ~(uint64_t)rmc_name_generation(own), own->rank, true);
    rmc_membership_visit(rmc_node_membership(node), count_member, &census);
    int minority = size > 0 ? 2 * census.ranks <= size
                            : rmc_membership_lacks_most_hosts(rmc_node_membership(node));
    census.result.incomplete |= minority < 0;
    census.result.in_minority = minority > 0;
    census.result.others = rmc_send_stream_status(rmc_channel_send_stream(broadcast)).receivers;
    rmc_node_unlock_passive(node);
    return census.result;
}
