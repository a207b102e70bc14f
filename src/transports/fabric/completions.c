#include "transports/fabric/completions.h"

#include "transports/fabric/connection.h"

#include <assert.h>

#define BATCH 64

void rmc_completions_expect(rmc_endpoint_t *endpoint, rmc_op_t *op)
{
    rmc_fabric_peer_t *peer = op->peer;

    assert(op->state == RMC_OP_UNPOSTED);
    op->state = RMC_OP_POSTED;
    rmc_list_append(&endpoint->posted, &op->in_state);
    if (peer == NULL)
        return;
    op->generation = peer->connection.generation;
    peer->posted[op->kind]++;
    peer->fabric->transmits += op->kind != RMC_OP_RECEIVE;
}

static void complete(rmc_fabric_t *fabric, void *context, size_t size, int error)
{
    /* The failure of an injected message, or of a peer's transfer, names no operation. */
    if (context == NULL)
        return;
    rmc_op_t *op = RMC_OWNER(context, rmc_op_t, context);
    if (op->state != RMC_OP_POSTED)
        return;

    op->state = RMC_OP_COMPLETED;
    op->error = error;
    if (op->kind == RMC_OP_RECEIVE)
        op->size = size;
    rmc_list_remove(&op->in_state);
    rmc_list_append(&fabric->completed, &op->in_state);
}

bool rmc_completions_read(rmc_fabric_t *fabric)
{
    struct fi_cq_msg_entry entries[BATCH];
    ssize_t count = fi_cq_read(fabric->device.cq, entries, BATCH);

    for (ssize_t i = 0; i < count; i++)
        complete(fabric, entries[i].op_context, entries[i].len, 0);
    if (count != -FI_EAVAIL)
        return count > 0;

    struct fi_cq_err_entry failure = {0};
    if (fi_cq_readerr(fabric->device.cq, &failure, 0) != 1)
        return false;
    complete(fabric, failure.op_context, 0, failure.err != 0 ? failure.err : FI_EOTHER);
    return true;
}

void rmc_completions_finish(rmc_fabric_t *fabric, rmc_op_t *op)
{
    rmc_fabric_peer_t *peer = op->peer;

    op->state = RMC_OP_UNPOSTED;
    if (peer == NULL)
        return;
    assert(peer->posted[op->kind] > 0);
    peer->posted[op->kind]--;
    fabric->transmits -= op->kind != RMC_OP_RECEIVE;
}

void rmc_completions_cancel(rmc_fabric_t *fabric, rmc_endpoint_t *endpoint)
{
    RMC_LIST_EACH (rmc_op_t, op, &endpoint->posted, in_state)
        complete(fabric, &op->context, 0, FI_ECANCELED);
    /* Unused receives are unpinned at once, since the next connection may need the memory. */
    RMC_LIST_EACH (rmc_op_t, op, &fabric->completed, in_state) {
        if (op->kind == RMC_OP_RECEIVE && op->error != 0 && !rmc_connection_is_current(op)) {
            rmc_list_remove(&op->in_state);
            rmc_completions_finish(fabric, op);
            rmc_pool_give(op);
        }
    }
}
