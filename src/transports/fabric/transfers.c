#include "transports/fabric/transfers.h"

#include "transports/fabric/completions.h"
#include "transports/fabric/connection.h"
#include "transports/fabric/messages.h"
#include "transports/fabric/timer.h"
#include "transports/fabric/timing.h"
#include "transports/os.h"

#include <rdma/fi_rma.h>

/* For each peer. */
#define TRANSFERS_POSTED_MAX 16U
#define TRANSFERS_MAX 65536U

/* Each piece that completes shows that the peer is there, and messages get a turn between two. */
#define PIECE_MAX (4 * RMC_MIB)

static int status_of(int error)
{
    return error == 0 ? 0 : error == -FI_ENOMEM || error == -EPERM ? RMC_ENOMEM : RMC_ESYSTEM;
}

static int expose(rmc_transport_t *transport, void *bytes, size_t size, unsigned rights,
                  rmc_exposure_t **exposure, rmc_remote_t *remote)
{
    rmc_device_t *device = &rmc_fabric_of(transport)->device;
    uint64_t access = FI_WRITE | (rights & RMC_PEERS_READ ? FI_REMOTE_READ : 0) |
                      (rights & RMC_PEERS_WRITE ? FI_REMOTE_WRITE : 0);
    bool ends_accesses = rights & (RMC_PEERS_WRITE | RMC_EXPOSE_REGION);

    /* Only closing its connection stops an access that is past the check of its key. */
    if (ends_accesses && rmc_device_has_quirk(device, RMC_QUIRK_KEY_CHECKED_ONCE) &&
        !rmc_device_has_connections(device))
        return RMC_ESYSTEM;
    int rc = rmc_memory_register_exactly(device, bytes, size, access | FI_READ, exposure);
    /* Hardware does not take read-only pages as the destination of reads. */
    if (status_of(rc) == RMC_ESYSTEM && (access & RMC_REMOTE_ACCESS) == FI_REMOTE_READ)
        rc = rmc_memory_register_exactly(device, bytes, size, access, exposure);
    if (rc != 0)
        return status_of(rc);
    (*exposure)->ends_accesses = ends_accesses;
    if (remote != NULL)
        *remote = (rmc_remote_t){
            .key = (*exposure)->mr != NULL ? fi_mr_key((*exposure)->mr) : 0,
            .address = device->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)bytes : 0,
        };
    return 0;
}

/* With RMC_QUIRK_KEY_CHECKED_ONCE, a read or write that has begun would go on after the revoke.
 * So the connections that may carry one are replaced. Closing one lets the provider read from the
 * others, which is why the key goes first. */
static void revoke_exposure(rmc_transport_t *transport, rmc_exposure_t *exposure)
{
    rmc_fabric_t *fabric = rmc_fabric_of(transport);
    bool ends_accesses = exposure->ends_accesses;

    rmc_memory_deregister(exposure);
    if (!ends_accesses)
        return;
    RMC_LIST_EACH (rmc_fabric_peer_t, peer, &fabric->initiators, in_initiators)
        rmc_fabric_peer_reset(peer);
}

static int start(rmc_transport_t *transport, const rmc_address_t *address, rmc_transfer_t *transfer)
{
    rmc_fabric_t *fabric = rmc_fabric_of(transport);
    rmc_fabric_peer_t *peer = rmc_fabric_peer_at(fabric, address);

    if (peer == NULL)
        return RMC_EPEER;
    if (peer->state == RMC_FABRIC_PEER_UNREACHABLE)
        return RMC_ETIMEDOUT;
    if (peer->queues[RMC_QUEUE_TRANSFERS].count >= TRANSFERS_MAX)
        return RMC_EAGAIN;
    rmc_op_t *op = rmc_pool_take(&fabric->pools[RMC_POOL_TRANSFERS], RMC_OP_TRANSFER);
    if (op == NULL)
        return RMC_ENOMEM;

    op->peer = peer;
    op->transfer = transfer;
    op->bytes = transfer->bytes;
    op->descriptor = transfer->exposure != NULL ? transfer->exposure->descriptor : NULL;
    rmc_queue_append(&peer->queues[RMC_QUEUE_TRANSFERS], op);
    rmc_fabric_peer_activate(peer);
    rmc_fabric_peer_post(peer);
    return 0;
}

const rmc_pull_ops_t rmc_transfers_ops = {
    .expose = expose, .revoke = revoke_exposure, .transfer = start};

static void finish(rmc_op_t *op, int status)
{
    rmc_fabric_t *fabric = op->peer->fabric;

    rmc_pool_give(op->bounce);
    op->bounce = NULL;
    rmc_memory_deregister(op->registration);
    op->status = status;
    rmc_queue_remove(&op->peer->queues[RMC_QUEUE_TRANSFERS], op);
    rmc_list_append(&fabric->finished, &op->in_queue);
}

/* No completion will follow, so nothing else would report the transfer. */
static void finish_unposted(rmc_op_t *op, int status)
{
    finish(op, status);
    rmc_fabric_wake_at(op->peer->fabric, 0);
}

/* Memory that the engine has not registered is never kept registered: nothing would say when its
 * pages have changed. A range that is short, or cannot be registered, goes through a pooled buffer.
 */
static int register_local(rmc_fabric_t *fabric, rmc_op_t *op)
{
    const rmc_transfer_t *transfer = op->transfer;

    if (!rmc_device_needs_descriptors(&fabric->device) || transfer->exposure != NULL ||
        op->bounce != NULL || op->registration != NULL)
        return 0;
    if (transfer->size > RMC_MESSAGE_MAX &&
        rmc_memory_register_exactly(&fabric->device, transfer->bytes, transfer->size,
                                    transfer->write ? FI_WRITE : FI_READ, &op->registration) == 0) {
        op->descriptor = op->registration->descriptor;
        return 0;
    }
    if ((op->bounce = rmc_pool_take(&fabric->pools[RMC_POOL_BOUNCES], RMC_OP_TRANSFER)) == NULL)
        return RMC_ENOMEM;
    op->descriptor = op->bounce->descriptor;
    return 0;
}

static size_t piece_size(const rmc_op_t *op)
{
    size_t most = rmc_min(op->peer->fabric->device.info->ep_attr->max_msg_size,
                          op->bounce != NULL ? RMC_MESSAGE_MAX : PIECE_MAX);
    return rmc_min(op->transfer->size - op->size, most);
}

static bool post_piece(rmc_op_t *op)
{
    rmc_endpoint_t *endpoint = rmc_connection_endpoint(op->peer);
    const rmc_transfer_t *transfer = op->transfer;
    struct iovec local = {op->bounce != NULL ? op->bounce->bytes : op->bytes + op->size,
                          piece_size(op)};
    struct fi_rma_iov remote = {transfer->remote.address + op->size, local.iov_len,
                                transfer->remote.key};
    struct fi_msg_rma message = {
        .msg_iov = &local,
        .desc = &op->descriptor,
        .iov_count = 1,
        .addr = op->peer->connection.address,
        .rma_iov = &remote,
        .rma_iov_count = 1,
        .context = &op->context,
    };

    if (op->bounce != NULL && transfer->write)
        memcpy(local.iov_base, op->bytes + op->size, local.iov_len);
    if ((transfer->write ? fi_writemsg(endpoint->ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE)
                         : fi_readmsg(endpoint->ep, &message, FI_COMPLETION)) != 0)
        return false;
    rmc_completions_expect(endpoint, op);
    op->peer->refused_ns = 0;
    return true;
}

/* The peer has to know of writes, and of reads of regions, before the first can begin: see
 * revoke_exposure. */
static rmc_outcome_t announce_accesses(rmc_fabric_peer_t *peer)
{
    rmc_connection_t *connection = &peer->connection;

    if (!rmc_device_has_quirk(&peer->fabric->device, RMC_QUIRK_KEY_CHECKED_ONCE))
        return RMC_OUTCOME_DONE;
    if (connection->accesses_number == 0) {
        connection->accesses_number = peer->credit.next;
        peer->must_ask = true;
        if (!rmc_messages_post_empty(peer, 0))
            return RMC_OUTCOME_REFUSED;
    }
    return peer->credit.acked >= connection->accesses_number ? RMC_OUTCOME_DONE
                                                             : RMC_OUTCOME_NO_CREDIT;
}

static rmc_outcome_t post_transfer(rmc_op_t *op)
{
    rmc_fabric_peer_t *peer = op->peer;
    rmc_outcome_t outcome =
        op->transfer->write || op->transfer->region ? announce_accesses(peer) : RMC_OUTCOME_DONE;

    if (outcome != RMC_OUTCOME_DONE)
        return outcome;
    if (!rmc_fabric_peer_may_post(peer) ||
        (op->failures > 0 && rmc_clock_ns(CLOCK_MONOTONIC) < op->retry_ns))
        return RMC_OUTCOME_REFUSED;

    int rc = op->transfer->size > 0 ? register_local(peer->fabric, op) : 0;
    if (rc != 0 || op->transfer->size == 0)
        finish_unposted(op, rc);
    else if (!post_piece(op))
        return RMC_OUTCOME_REFUSED;
    return RMC_OUTCOME_DONE;
}

/* A transfer that the peer refuses can break the connection, and so fail the others on it. Each
 * that has failed therefore runs alone, and only the one at fault uses up its tries. */
rmc_outcome_t rmc_transfers_post(rmc_fabric_peer_t *peer)
{
    rmc_queue_t *queue = &peer->queues[RMC_QUEUE_TRANSFERS];

    if (queue->count == peer->posted[RMC_OP_TRANSFER])
        return RMC_OUTCOME_DONE;
    if (peer->state != RMC_FABRIC_PEER_CONNECTED)
        return RMC_OUTCOME_NO_CREDIT;

    RMC_LIST_EACH (rmc_op_t, op, &queue->ops, in_queue) {
        if (op->state == RMC_OP_UNPOSTED) {
            bool alone = op->transfer->ordered || op->failures > 0;
            if (peer->posted[RMC_OP_TRANSFER] >= (alone ? 1 : TRANSFERS_POSTED_MAX))
                break;
            rmc_outcome_t outcome = post_transfer(op);
            if (outcome != RMC_OUTCOME_DONE)
                return outcome;
        }
        if (op->failures > 0 && op->state != RMC_OP_UNPOSTED)
            break;
    }
    return RMC_OUTCOME_DONE;
}

void rmc_transfers_on_completion(rmc_op_t *op, uint64_t now_ns)
{
    rmc_fabric_peer_schedule(op->peer);
    if (op->error == 0) {
        if (op->bounce != NULL && !op->transfer->write)
            memcpy(op->bytes + op->size, op->bounce->bytes, piece_size(op));
        op->size += piece_size(op);
        op->failures = op->peer->silent_checks = 0;
    }

    if (op->size == op->transfer->size)
        finish(op, 0);
    else if (op->status != 0)
        finish(op, op->status);
    else if (op->error == FI_EACCES || (op->error != 0 && ++op->failures >= RMC_FAILURES_MAX))
        finish(op, RMC_ESYSTEM);
    else if (op->error != 0)
        op->retry_ns = now_ns + (RMC_TRANSFER_RETRY_NS << op->failures);
}

void rmc_transfers_fail(rmc_fabric_peer_t *peer, int status)
{
    RMC_LIST_EACH (rmc_op_t, op, &peer->queues[RMC_QUEUE_TRANSFERS].ops, in_queue) {
        if (op->state == RMC_OP_UNPOSTED)
            finish_unposted(op, status);
        else if (op->status == 0)
            op->status = status;
    }
}

/* Those that end meanwhile wait for the next round, or the engine's retries could go on for ever.
 */
void rmc_transfers_report(rmc_fabric_t *fabric)
{
    rmc_list_t finished;
    rmc_op_t *op;

    rmc_list_init(&finished);
    rmc_list_splice(&finished, &fabric->finished);
    while ((op = RMC_LIST_POP(&finished, rmc_op_t, in_queue)) != NULL) {
        op->transfer->done(op->transfer, op->status);
        rmc_pool_give(op);
    }
}
