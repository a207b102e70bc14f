/* Choosing a collective's tree, and taking this node's place in it. */
#include "services/collective/collective.h"

/* A node forwards the whole result to each child, so an allgather's tree is narrow. */
#define ALLGATHER_RADIX 2U
#define ALLGATHER_LOCAL_RADIX 4U

/* A longer result is worth waiting for its channel, lest the root send many copies. */
#define SHORT_RESULT_MAX (256 << 10)

/* The tree does not depend on whether the ranks are the whole job, since members learn of a new
 * size at different times. */
int rmc_collective_find_tree(const rmc_collective_t *collective, const rmc_ranks_t *ranks,
                             rmc_tree_t **out)
{
    rmc_services_t *services = collective->operation.services;
    bool is_narrow = collective->type == RMC_ALLGATHER;
    uint32_t root =
        rmc_collective_is_rooted(collective) ? rmc_ranks_find(ranks, collective->root_rank) : 0;

    if (root == RMC_NOT_A_MEMBER || rmc_ranks_find(ranks, services->self.rank) == RMC_NOT_A_MEMBER)
        return RMC_EINVAL;
    *out = rmc_tree_get(&services->trees, ranks,
                        (rmc_tree_shape_t){
                            .root = root,
                            .radix = is_narrow ? ALLGATHER_RADIX : RMC_TREE_RADIX_MAX,
                            .local_radix = is_narrow ? ALLGATHER_LOCAL_RADIX : RMC_TREE_RADIX_MAX,
                            .may_be_flat = root == 0 && ranks->run_count == 0,
                        });
    return *out != NULL ? 0 : RMC_ENOMEM;
}

static bool expects_long_result(const rmc_collective_t *collective)
{
    uint64_t parts = collective->type == RMC_ALLGATHER ? collective->tree->ranks.count
                                                       : collective->type == RMC_ALLREDUCE;
    return parts * rmc_wire_rest(&collective->own_data).size > SHORT_RESULT_MAX;
}

static int listen_for_release(rmc_collective_t *collective)
{
    rmc_services_t *services = collective->operation.services;
    const rmc_tree_t *tree = collective->tree;
    bool has_siblings = tree->places[collective->place].size + 1 < tree->ranks.count;
    /* The job may be larger than this node alone. Any other collective waits for a member's
     * message, and so for this node's join. A channel becomes ready with that join. */
    bool awaits_join =
        collective->is_whole_job && tree->ranks.count == 1 && rmc_node_view(services->node) == 0;

    collective->route = awaits_join ? RMC_BY_SHORT_CHANNEL : RMC_BY_LANE;
    if (tree->is_flat && !tree->is_provisional && has_siblings &&
        rmc_collective_parent_place(collective) == 0)
        collective->route =
            expects_long_result(collective) ? RMC_BY_LONG_CHANNEL : RMC_BY_SHORT_CHANNEL;
    /* A sick rank delays readiness, which only a call that needs that rank can afford. */
    collective->awaits_channel =
        awaits_join || (collective->is_whole_job && collective->route == RMC_BY_LONG_CHANNEL);
    if (collective->route == RMC_BY_LANE || services->releases[collective->route].in != NULL)
        return 0;
    return rmc_services_listen(services, rmc_release_channel_name(collective->route), NULL,
                               &services->releases[collective->route].in);
}

static uint64_t key_of(const rmc_collective_t *collective)
{
    const rmc_ranks_t *ranks = &collective->tree->ranks;
    uint64_t key = rmc_digest(collective->name_digest, collective->type);

    return rmc_digest_wide(rmc_digest(key, ranks->count), ranks->digest);
}

int rmc_collective_begin(rmc_collective_t *collective)
{
    rmc_operation_t *operation = &collective->operation;
    rmc_services_t *services = operation->services;
    uint64_t key = key_of(collective);

    if (rmc_operation_find(services, RMC_OPERATION_COLLECTIVE, key) != NULL)
        return RMC_EEXIST;
    collective->place = rmc_tree_find(collective->tree, services->self.rank);
    collective->child_count =
        rmc_tree_children(collective->tree, collective->place, collective->children);
    int rc = listen_for_release(collective);
    if (rc != 0)
        return rc;
    rmc_operation_set_key(operation, key);
    if (collective->tree->is_provisional)
        rmc_operation_set_due(operation, collective->provisional_from_ns);
    rc = rmc_collective_look_up_members(collective);
    if (rc == RMC_EPEER) {
        rmc_operation_finish(operation, rc);
        return 0;
    }
    if (rc == 0) {
        if (collective->child_count > 0)
            rmc_collectives_note_activity(services);
        rmc_collective_attach_all(collective);
        rmc_collective_advance(collective);
    }
    return rc;
}
