/* The side that puts and gets. */
#include "rma/internal.h"

#include <stdlib.h>

typedef struct remote_key {
    uint64_t key;
    uint64_t size;
    unsigned rights;
    rmc_remote_t remote;
    uint32_t transfers; /* under way */
    bool revoked;
} remote_key_t;

/* An access's result for the program. Separate from access_t, which a transport may hold longer. */
typedef struct outcome {
    rmc_queued_event_t queued_event;
    rmc_rma_t *rma;
    rmc_access_t access;
    rmc_access_fn done;
    void *arg;
} outcome_t;

typedef struct access {
    rmc_list_t in_channel;
    rmc_rma_channel_t *channel; /* NULL once abandoned to the transport */
    outcome_t *outcome;
    rmc_rma_operation_t operation;
    remote_key_t *remote_key; /* while its transfer is under way */
    rmc_transfer_t transfer;
} access_t;

static void run_callback(rmc_queued_event_t *queued_event, rmc_dispatcher_t *dispatcher)
{
    outcome_t *outcome = RMC_OWNER(queued_event, outcome_t, queued_event);

    outcome->rma->accesses--;
    if (dispatcher == NULL || outcome->done == NULL)
        return;
    rmc_dispatch_enter(dispatcher);
    outcome->done(&outcome->access, outcome->arg);
    rmc_dispatch_leave(dispatcher);
}

static void report(access_t *access, int status)
{
    outcome_t *outcome = access->outcome;

    if (outcome == NULL)
        return;
    access->outcome = NULL;
    outcome->access.status = status;
    rmc_context_post(outcome->rma->ctx, &(rmc_queued_event_t *){&outcome->queued_event});
}

static void forget(access_t *access)
{
    rmc_map_remove(&access->channel->accesses, access->operation.header.access, access);
    rmc_list_remove(&access->in_channel);
    rmc_list_remove(&access->operation.in_channel);
    access->channel = NULL;
}

static void finish(access_t *access, int status)
{
    forget(access);
    report(access, status);
    free(access);
}

static void release_if_unused(rmc_rma_channel_t *channel, remote_key_t *remote_key)
{
    if (!remote_key->revoked || remote_key->transfers > 0)
        return;
    rmc_rma_channel_post(channel, RMC_RMA_RELEASE_KEY, &(rmc_rma_header_t){.key = remote_key->key});
    rmc_map_remove(&channel->remote_keys, remote_key->key, remote_key);
    free(remote_key);
}

static void start_next(rmc_rma_channel_t *channel);

static void on_transfer(rmc_transfer_t *transfer, int status)
{
    access_t *access = RMC_OWNER(transfer, access_t, transfer);
    rmc_rma_channel_t *channel = access->channel;
    remote_key_t *remote_key = access->remote_key;

    if (channel == NULL) {
        report(access,
               status == 0 && !(access->operation.header.flags & RMC_DOORBELL) ? 0 : RMC_EPEER);
        free(access);
        return;
    }
    access->remote_key = NULL;
    if (status != 0) {
        /* The fabric has failed, so the access goes by message instead. */
        rmc_rma_channel_add(channel, &access->operation);
    } else if (access->operation.header.flags & RMC_DOORBELL) {
        /* RDMA has moved the bytes, so the message carries none and only signals the doorbell. */
        access->operation.header.at = access->operation.header.size;
        rmc_rma_channel_add(channel, &access->operation);
    } else {
        finish(access, 0);
    }
    assert(remote_key->transfers > 0);
    remote_key->transfers--;
    release_if_unused(channel, remote_key);
    start_next(channel);
}

/* Returns false if the access cannot go by RDMA. It then goes by message, so that the target
 * reports any error. */
static bool start_transfer(access_t *access)
{
    rmc_link_t *link = access->channel->link;
    const rmc_rma_header_t *header = &access->operation.header;
    const rmc_access_t *wanted = &access->outcome->access;
    remote_key_t *remote_key = rmc_map_get(&access->channel->remote_keys, header->key);

    if (remote_key == NULL || remote_key->revoked || header->size == 0 ||
        !rmc_adapter_allows_rma(rmc_link_data_adapter(link)) ||
        rmc_access_check(remote_key->size, remote_key->rights, header,
                         wanted->is_put ? RMC_WRITE : RMC_READ))
        return false;
    access->transfer = (rmc_transfer_t){
        .write = wanted->is_put,
        .region = true,
        .bytes = wanted->data,
        .size = wanted->size,
        .remote = {remote_key->remote.key, remote_key->remote.address + header->offset},
        .done = on_transfer,
    };
    if (rmc_link_transfer(link, &access->transfer) != 0)
        return false;
    rmc_context_stats(access->channel->rma->ctx)->accesses_by_rdma++;
    access->remote_key = remote_key;
    remote_key->transfers++;
    return true;
}

static void start_next(rmc_rma_channel_t *channel)
{
    RMC_LIST_EACH (access_t, access, &channel->waiting, in_channel) {
        if ((access->operation.header.flags & RMC_ORDERED) && !rmc_list_empty(&channel->running))
            return;
        rmc_list_remove(&access->in_channel);
        rmc_list_append(&channel->running, &access->in_channel);
        if (!start_transfer(access))
            rmc_rma_channel_add(channel, &access->operation);
    }
}

int rmc_rma_start(rmc_rma_t *rma, const rmc_access_request_t *request)
{
    rmc_handle_fields_t handle = rmc_handle_read(request->handle);
    rmc_link_t *link = rmc_membership_reach(rmc_membership_of(rma->links), &handle.owner);
    if (link == NULL)
        return rmc_membership_may_reach(rmc_membership_of(rma->links), &handle.owner) ? RMC_EAGAIN
                                                                                      : RMC_EPEER;

    rmc_rma_channel_t *channel = rmc_rma_channel_for(rma, link);
    access_t *access = malloc(sizeof *access);
    outcome_t *outcome = malloc(sizeof *outcome);
    uint64_t id = rma->next_access++;
    if (channel == NULL || access == NULL || outcome == NULL ||
        rmc_map_put(&channel->accesses, id, access) != 0) {
        free(access);
        free(outcome);
        return RMC_ENOMEM;
    }

    const rmc_access_t *wanted = &request->access;
    *outcome = (outcome_t){{.run = run_callback}, rma, *wanted, request->done, request->arg};
    outcome->access.peer = *rmc_link_name(link);
    *access = (access_t){
        .channel = channel,
        .outcome = outcome,
        .operation = {.kind = wanted->is_put ? RMC_RMA_PUT : RMC_RMA_GET,
                      .header = {id, handle.key, wanted->offset, wanted->size,
                                 .flags = request->flags},
                      .bytes = wanted->is_put ? wanted->data : NULL},
    };
    rma->accesses++;
    rmc_list_append(&channel->waiting, &access->in_channel);
    start_next(channel);
    return 0;
}

uint32_t rmc_rma_open_accesses(const rmc_rma_t *rma)
{
    return rma->accesses;
}

static void on_remote_key(rmc_rma_channel_t *channel, const rmc_rma_header_t *header)
{
    if (!rmc_adapter_allows_rma(rmc_link_data_adapter(channel->link)) ||
        channel->remote_keys.count >= RMC_REGIONS_MAX ||
        rmc_map_get(&channel->remote_keys, header->key) != NULL)
        return;
    remote_key_t *remote_key = malloc(sizeof *remote_key);
    if (remote_key == NULL || rmc_map_put(&channel->remote_keys, header->key, remote_key) != 0) {
        free(remote_key);
        return;
    }
    *remote_key =
        (remote_key_t){header->key, header->size, header->flags, header->remote, 0, false};
}

static void on_revoke(rmc_rma_channel_t *channel, uint64_t key)
{
    remote_key_t *remote_key = rmc_map_get(&channel->remote_keys, key);

    if (remote_key == NULL) {
        rmc_rma_channel_post(channel, RMC_RMA_RELEASE_KEY, &(rmc_rma_header_t){.key = key});
        return;
    }
    remote_key->revoked = true;
    release_if_unused(channel, remote_key);
}

void rmc_initiator_read(rmc_rma_channel_t *channel, rmc_rma_kind_t kind,
                        const rmc_rma_header_t *header, const uint8_t *bytes, size_t size)
{
    access_t *access = rmc_map_get(&channel->accesses, header->access);

    if (kind == RMC_RMA_REMOTE_KEY) {
        on_remote_key(channel, header);
    } else if (kind == RMC_RMA_REVOKE_KEY) {
        on_revoke(channel, header->key);
    } else if (access == NULL || access->remote_key != NULL) {
        return;
    } else if (kind == RMC_RMA_DONE) {
        finish(access, -(int)rmc_min(header->status, INT32_MAX));
        start_next(channel);
    } else {
        const rmc_access_t *wanted = &access->outcome->access;
        if (wanted->is_put || size == 0 || size > rmc_excess(wanted->size, header->at))
            rmc_link_reject(channel->link, "it sends data that no get asked for");
        else
            memcpy((uint8_t *)wanted->data + header->at, bytes, size);
    }
}

void rmc_initiator_abandon(rmc_rma_channel_t *channel, int status)
{
    rmc_list_splice(&channel->running, &channel->waiting);
    RMC_LIST_EACH (access_t, access, &channel->running, in_channel) {
        if (access->remote_key == NULL) {
            finish(access, status);
            continue;
        }
        /* The transport still uses the caller's memory, so on_transfer reports the access later. A
         * closing node reports it now; the transport ends the transfer before the close returns. */
        forget(access);
        if (status == RMC_ECLOSED)
            report(access, status);
    }
    rmc_map_fini(&channel->accesses, NULL);
    rmc_map_fini(&channel->remote_keys, free);
}
