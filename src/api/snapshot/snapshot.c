/* Snapshots of this node and of its peers. */
#include "core/base/identity.h"
#include "engine/snapshot/request.h"
#include "engine/snapshot/take.h"
#include "runtime/node.h"

#include <stdlib.h>

int rmc_node_snapshot(rmc_node_t *node, unsigned flags, rmc_snapshot_t **out)
{
    if (node == NULL || out == NULL || (flags & ~(unsigned)RMC_SNAPSHOT_PEERS))
        return RMC_EINVAL;
    int rc = rmc_call_begin(node, 0);
    if (rc != 0)
        return rmc_call_end(node, rc);

    rmc_sheet_t sheet = {.limit = SIZE_MAX};
    rmc_snapshot_take(rmc_node_lock(node), flags, &sheet);
    rmc_node_unlock(node);
    rc = rmc_sheet_read(&sheet, rmc_node_config(node)->job, out);
    free(sheet.bytes);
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
    rmc_peer_t *peer = rmc_peer_reach(engine, of);
    rc = peer != NULL ? rmc_request_send(peer, flags, done, arg) : RMC_ENOENT;
    rmc_engine_run(engine);
    rmc_node_unlock(node);
    return rmc_call_end(node, rc);
}

void rmc_snapshot_free(rmc_snapshot_t *snapshot)
{
    free(snapshot);
}
