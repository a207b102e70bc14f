/* The calls for timed messages. */
#include "api/internal.h"
#include "core/base/identity.h"

#include <rmcast/extension.h>

int rmc_timed_send(rmc_node_t *node, const rmc_name_t *to, rmc_tag_t tag, const void *data,
                   size_t size, uint64_t at_ns, uint64_t *id)
{
    if (node == NULL || to == NULL || rmc_name_id(to) == 0 || tag <= RMC_TAG_INVALID ||
        (data == NULL && size > 0) || id == NULL)
        return RMC_EINVAL;
    if (size > RMC_TIMED_SIZE_MAX)
        return RMC_EMSGSIZE;
    int rc = rmc_call_begin(node, 0);
    if (rc != 0 || rmc_node_config(node)->observer)
        return rmc_call_end(node, rc != 0 ? rc : RMC_EDIRECTION);

    rc = rmc_timed_add(rmc_engine_timed(rmc_node_lock(node)), to, tag, data, size, at_ns, id);
    rmc_node_unlock(node);
    return rmc_call_end(node, rc);
}

static int move(rmc_node_t *node, uint64_t id, uint64_t at_ns)
{
    if (node == NULL)
        return RMC_EINVAL;
    int rc = rmc_call_begin(node, 0);
    if (rc != 0)
        return rmc_call_end(node, rc);

    rc = rmc_timed_move(rmc_engine_timed(rmc_node_lock(node)), id, at_ns);
    rmc_node_unlock(node);
    return rmc_call_end(node, rc);
}

int rmc_timed_reschedule(rmc_node_t *node, uint64_t id, uint64_t at_ns)
{
    return move(node, id, rmc_min(at_ns, RMC_NEVER - 1));
}

int rmc_timed_cancel(rmc_node_t *node, uint64_t id)
{
    return move(node, id, RMC_NEVER);
}
