/* Snapshots of this node and of its peers. */
#include "core/base/identity.h"
#include "runtime/node.h"
#include "stats/request.h"

#include <stdlib.h>

int rmc_node_snapshot(rmc_node_t *node, unsigned flags, rmc_snapshot_t **out)
{
    if (node == NULL || out == NULL || (flags & ~(unsigned)RMC_SNAPSHOT_PEERS))
        return RMC_EINVAL;
    int rc = rmc_call_begin(node, 0);
    if (rc != 0)
        return rmc_call_end(node, rc);

    rmc_encoded_snapshot_t encoded = {.limit = SIZE_MAX};
    rmc_node_lock(node);
    rmc_snapshot_take(rmc_node_links(node), flags, &encoded);
    rmc_node_unlock(node);
    rc = rmc_snapshot_decode(&encoded, rmc_node_config(node)->job, out);
    free(encoded.bytes);
    return rmc_call_end(node, rc);
}

int rmc_snapshot_request(rmc_node_t *node, const rmc_name_t *of, unsigned flags,
                         rmc_snapshot_fn done, void *arg)
{
    if (node == NULL || of == NULL || !rmc_name_is_pattern(of) || done == NULL ||
        (flags & ~(unsigned)RMC_SNAPSHOT_PEERS))
        return RMC_EINVAL;
    int rc = rmc_call_begin(node, 0);
    if (rc != 0)
        return rmc_call_end(node, rc);

    rmc_engine_t *engine = rmc_node_lock(node);
    rmc_link_t *link = rmc_membership_reach(rmc_node_membership(node), of);
    if (link != NULL)
        rc = rmc_stats_request_send(link, flags, done, arg);
    else
        rc = rmc_membership_may_reach(rmc_node_membership(node), of) ? RMC_EAGAIN : RMC_ENOENT;
    rmc_engine_run(engine);
    rmc_node_unlock(node);
    return rmc_call_end(node, rc);
}

void rmc_snapshot_free(rmc_snapshot_t *snapshot)
{
    free(snapshot);
}
