/* The side that owns the region. */
#include "rma/internal.h"

#include <stdlib.h>

/* Past this many, a doorbell fails at its initiator instead of waiting for the program. */
#define DOORBELLS_MAX 65536U

typedef struct doorbell {
    rmc_queued_event_t queued_event;
    rmc_region_t *region;
    rmc_access_t access;
} doorbell_t;

rmc_region_t *rmc_region_create(void *bytes, size_t size, unsigned rights,
                                rmc_access_fn on_doorbell, void *arg)
{
    rmc_region_t *region = malloc(sizeof *region);

    if (region != NULL)
        *region = (rmc_region_t){.bytes = bytes,
                                 .size = size,
                                 .rights = rights,
                                 .on_doorbell = on_doorbell,
                                 .arg = arg,
                                 .references = 1};
    return region;
}

int rmc_region_add(rmc_rma_t *rma, rmc_region_t *region)
{
    rmc_handle_fields_t fields = {*rmc_own_name(rma->ctx), rmc_context_random(rma->ctx),
                                  region->size};

    if (rma->regions.count >= RMC_REGIONS_MAX)
        return RMC_ELIMIT;
    region->rma = rma;
    region->node = rma->node;
    region->key = fields.key;
    rmc_codec_handle(rmc_codec_writer(region->handle.bytes, sizeof region->handle.bytes), &fields);
    return rmc_map_put(&rma->regions, region->key, region);
}

rmc_node_t *rmc_region_node(const rmc_region_t *region)
{
    return region->node;
}

rmc_handle_t rmc_region_get_handle(const rmc_region_t *region)
{
    return region->handle;
}

bool rmc_region_is_revoking(const rmc_region_t *region)
{
    return region->revoking;
}

void rmc_region_unref(rmc_region_t *region)
{
    if (--region->references > 0)
        return;
    free(region);
}

void rmc_region_deregister(rmc_region_t *region)
{
    rmc_adapter_revoke(region->adapter, &region->exposure);
}

static void finish_if_free(rmc_region_t *region)
{
    if (!region->revoking || region->keys_out > 0)
        return;
    rmc_region_deregister(region);
    rmc_context_post(region->rma->ctx, &region->revoked);
}

bool rmc_region_remove(rmc_region_t *region)
{
    if (region->keys_out > 0)
        return false;
    rmc_map_remove(&region->rma->regions, region->key, region);
    rmc_region_unref(region);
    return true;
}

void rmc_region_begin_revoking(rmc_region_t *region, rmc_queued_event_t *revoked)
{
    region->references++;
    region->on_doorbell = NULL;
    region->revoking = true;
    region->revoked = revoked;
    RMC_LIST_EACH (rmc_rma_channel_t, channel, &region->rma->channels, in_rma) {
        if (rmc_map_get(&channel->keyed_regions, region->key) != NULL)
            rmc_rma_channel_post(channel, RMC_RMA_REVOKE_KEY,
                                 &(rmc_rma_header_t){.key = region->key});
    }
    finish_if_free(region);
}

static void on_key_released(void *value)
{
    rmc_region_t *region = value;
    assert(region->keys_out > 0);
    region->keys_out--;
    finish_if_free(region);
}

void rmc_target_abandon(rmc_rma_channel_t *channel)
{
    rmc_map_fini(&channel->keyed_regions, on_key_released);
}

/* If anything here fails, the peer's accesses still go by message. */
static void give_remote_key(rmc_rma_channel_t *channel, rmc_region_t *region)
{
    rmc_adapter_t *adapter = rmc_link_data_adapter(channel->link);
    unsigned rights = RMC_EXPOSE_REGION | ((region->rights & RMC_READ) ? RMC_PEERS_READ : 0U) |
                      ((region->rights & RMC_WRITE) ? RMC_PEERS_WRITE : 0U);

    if (!rmc_adapter_allows_rma(adapter) || region->size == 0 ||
        rmc_map_get(&channel->keyed_regions, region->key))
        return;
    if (region->adapter == NULL) {
        region->adapter = adapter;
        rmc_adapter_expose(adapter, region->bytes, region->size, rights, &region->exposure,
                           &region->remote);
    }
    if (region->exposure == NULL || rmc_map_put(&channel->keyed_regions, region->key, region) != 0)
        return;
    region->keys_out++;
    rmc_rma_channel_post(channel, RMC_RMA_REMOTE_KEY,
                         &(rmc_rma_header_t){.key = region->key,
                                             .size = region->size,
                                             .flags = region->rights,
                                             .remote = region->remote});
}

/* Called for each piece of an access, since the region may be revoked between two pieces. */
static int find(const rmc_rma_channel_t *channel, const rmc_rma_header_t *header, unsigned right,
                rmc_region_t **out)
{
    rmc_region_t *region = rmc_map_get(&channel->rma->regions, header->key);

    if (region == NULL || region->revoking)
        return RMC_ENOENT;
    *out = region;
    return rmc_access_check(region->size, region->rights, header, right);
}

static void run_doorbell(rmc_queued_event_t *queued_event, rmc_dispatcher_t *dispatcher)
{
    doorbell_t *doorbell = RMC_OWNER(queued_event, doorbell_t, queued_event);
    rmc_region_t *region = doorbell->region;
    rmc_access_fn on_doorbell = region->on_doorbell;
    void *arg = region->arg;

    if (dispatcher != NULL && on_doorbell != NULL) {
        rmc_dispatch_enter(dispatcher);
        on_doorbell(&doorbell->access, arg);
        rmc_dispatch_leave(dispatcher);
    }
    region->rma->doorbells--;
    rmc_region_unref(region);
}

static int queue_doorbell(rmc_rma_channel_t *channel, rmc_region_t *region,
                          const rmc_rma_header_t *header, bool is_put)
{
    if (!(header->flags & RMC_DOORBELL))
        return 0;
    doorbell_t *doorbell = region->rma->doorbells < DOORBELLS_MAX ? malloc(sizeof *doorbell) : NULL;
    if (doorbell == NULL)
        return RMC_ELIMIT;

    *doorbell = (doorbell_t){
        .queued_event.run = run_doorbell,
        .region = region,
        .access = {0, *rmc_link_name(channel->link), is_put, region->bytes + header->offset,
                   header->offset, header->size},
    };
    region->references++;
    region->rma->doorbells++;
    rmc_context_post(channel->rma->ctx, &(rmc_queued_event_t *){&doorbell->queued_event});
    return 0;
}

static void on_put(rmc_rma_channel_t *channel, const rmc_rma_header_t *header, const uint8_t *bytes,
                   size_t size)
{
    rmc_region_t *region = NULL;
    int status = find(channel, header, RMC_WRITE, &region);

    if (header->at > header->size || size > header->size - header->at) {
        rmc_link_reject(channel->link, "its put has more bytes than it said");
        return;
    }
    if (status == 0 && size > 0)
        memcpy(region->bytes + header->offset + header->at, bytes, size);
    if (header->at + size < header->size)
        return;
    if (status == 0) {
        give_remote_key(channel, region);
        status = queue_doorbell(channel, region, header, true);
    }
    rmc_rma_channel_post(
        channel, RMC_RMA_DONE,
        &(rmc_rma_header_t){.access = header->access, .status = (uint32_t)-status});
}

const uint8_t *rmc_target_next_piece(rmc_rma_channel_t *channel, rmc_rma_operation_t *operation)
{
    rmc_rma_header_t *header = &operation->header;
    rmc_region_t *region = NULL;

    int status = find(channel, header, RMC_READ, &region);
    if (status == 0 && header->at < header->size)
        return region->bytes + header->offset + header->at;
    if (status == 0)
        status = queue_doorbell(channel, region, header, false);
    operation->kind = RMC_RMA_DONE;
    header->status = (uint32_t)-status;
    return NULL;
}

void rmc_target_read(rmc_rma_channel_t *channel, rmc_rma_kind_t kind,
                     const rmc_rma_header_t *header, const uint8_t *bytes, size_t size)
{
    rmc_region_t *region = NULL;

    if (kind == RMC_RMA_PUT) {
        on_put(channel, header, bytes, size);
    } else if (kind == RMC_RMA_GET) {
        if (find(channel, header, RMC_READ, &region) == 0)
            give_remote_key(channel, region);
        rmc_rma_channel_post(channel, RMC_RMA_DATA, header);
    } else if ((region = rmc_map_get(&channel->keyed_regions, header->key)) != NULL) {
        rmc_map_remove(&channel->keyed_regions, header->key, region);
        on_key_released(region);
    }
}
