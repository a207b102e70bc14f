/* An RMA channel: the operations that wait for one peer, and writing them to its stream. */
#include "rma/internal.h"
#include "rma/timing.h"

#include <stdlib.h>

#define LOG_SIZE (2 * RMC_MIB)

/* Only a peer that exceeds its limits on regions and accesses can cause more replies than this. */
#define OWNED_OPERATIONS_MAX (2 * RMC_REGIONS_MAX + 4 * RMC_ACCESSES_MAX)

void rmc_codec_rma_header(rmc_codec_t *codec, rmc_rma_header_t *header)
{
    rmc_codec_u64(codec, &header->access);
    rmc_codec_u64(codec, &header->key);
    rmc_codec_u64(codec, &header->offset);
    rmc_codec_u64(codec, &header->size);
    rmc_codec_u64(codec, &header->at);
    rmc_codec_u32(codec, &header->flags);
    rmc_codec_u32(codec, &header->status);
    rmc_codec_u64(codec, &header->remote.key);
    rmc_codec_u64(codec, &header->remote.address);
}

static int open_stream(rmc_rma_channel_t *channel)
{
    rmc_rma_t *rma = channel->rma;
    rmc_channel_t *sender = channel->sender =
        rmc_channel_create(&rma->dispatcher, rma->inbox->name);
    if (sender == NULL)
        return RMC_ENOMEM;

    sender->settings = (rmc_channel_settings_t){
        .number = RMC_CHANNEL_RMA, .log_size = LOG_SIZE, .stall_after_ns = RMC_RMA_STALL_AFTER_NS};
    rmc_log_init(&sender->shared.log, LOG_SIZE, LOG_SIZE);
    return rmc_channel_open_direct_stream(rmc_streams_of(rma->links), sender,
                                          rmc_link_name(channel->link));
}

rmc_rma_channel_t *rmc_rma_channel_for(rmc_rma_t *rma, rmc_link_t *link)
{
    rmc_rma_channel_t **slot = rmc_rma_channel_slot(link);
    if (*slot != NULL)
        return *slot;
    rmc_rma_channel_t *channel = malloc(sizeof *channel);
    if (channel == NULL)
        return NULL;

    *channel = (rmc_rma_channel_t){.rma = rma, .link = link};
    rmc_list_init(&channel->waiting);
    rmc_list_init(&channel->running);
    rmc_list_append(&rma->channels, &channel->in_rma);
    *slot = channel;
    if (open_stream(channel) == 0)
        return channel;
    rmc_rma_channel_destroy(channel, RMC_ENOMEM);
    return NULL;
}

static void release_operation(rmc_list_t *entry, void *arg)
{
    rmc_rma_operation_t *operation = RMC_OWNER(entry, rmc_rma_operation_t, in_channel);
    rmc_rma_channel_t *channel = arg;

    if (operation->owned) {
        channel->owned_operations--;
        free(operation);
    }
}

void rmc_rma_channel_destroy(rmc_rma_channel_t *channel, int status)
{
    rmc_window_queue_clear(&channel->operations, release_operation, channel);
    rmc_initiator_abandon(channel, status);
    rmc_target_abandon(channel);
    if (channel->sender != NULL && rmc_channel_has_send_stream(channel->sender))
        rmc_channel_close_stream(channel->sender);
    rmc_channel_unref(channel->sender);
    rmc_list_remove(&channel->in_rma);
    rmc_list_remove(&channel->in_busy);
    *rmc_rma_channel_slot(channel->link) = NULL;
    free(channel);
}

void rmc_rma_channel_add(rmc_rma_channel_t *channel, rmc_rma_operation_t *operation)
{
    rmc_window_queue_push(&channel->operations, &operation->in_channel);
    rmc_list_append(&channel->rma->busy, &channel->in_busy);
}

void rmc_rma_channel_post(rmc_rma_channel_t *channel, rmc_rma_kind_t kind,
                          const rmc_rma_header_t *header)
{
    rmc_rma_operation_t *operation =
        channel->owned_operations < OWNED_OPERATIONS_MAX ? malloc(sizeof *operation) : NULL;
    if (operation == NULL) {
        rmc_link_reset(channel->link, "an RMA message cannot be queued");
        return;
    }
    *operation = (rmc_rma_operation_t){.kind = kind, .header = *header, .owned = true};
    channel->owned_operations++;
    rmc_rma_channel_add(channel, operation);
}

/* Writes the operation's next message. Returns whether the operation is complete. */
static bool write_message(rmc_rma_channel_t *channel, rmc_rma_operation_t *operation)
{
    rmc_log_t *log = &channel->sender->shared.log;
    rmc_rma_header_t *header = &operation->header;
    const uint8_t *bytes = operation->kind == RMC_RMA_DATA
                               ? rmc_target_next_piece(channel, operation)
                           : operation->bytes != NULL ? operation->bytes + header->at
                                                      : NULL;
    size_t size = bytes != NULL ? rmc_min(header->size - header->at, RMC_RMA_PIECE_MAX) : 0;

    rmc_codec_t codec = rmc_codec_writer(rmc_log_payload(log), RMC_RMA_HEADER_SIZE);
    rmc_codec_rma_header(&codec, header);
    if (size > 0)
        rmc_copy_by(&log->copier, codec.at, bytes, size);
    rmc_log_commit(log, operation->kind, RMC_PAYLOAD_BYTES, RMC_RMA_HEADER_SIZE + size);
    header->at += size;
    return operation->kind != RMC_RMA_DATA && (bytes == NULL || header->at == header->size);
}

/* Long operations take turns, a piece each, so that they do not hold up the short ones. */
static rmc_entry_progress_t write_operation(rmc_list_t *entry, void *arg)
{
    rmc_rma_channel_t *channel = arg;
    rmc_send_stream_t *stream = rmc_channel_send_stream(channel->sender);
    rmc_log_t *log = &channel->sender->shared.log;
    rmc_rma_operation_t *operation = RMC_OWNER(entry, rmc_rma_operation_t, in_channel);
    size_t most = RMC_RMA_HEADER_SIZE + rmc_min(operation->header.size, RMC_RMA_PIECE_MAX);

    int rc =
        rmc_log_admits(log, most) ? 0 : rmc_send_stream_open_window(stream, rmc_record_size(most));
    if (rc != 0 && rc != RMC_EAGAIN)
        rmc_link_reset(channel->link, "the RMA stream cannot take a message");
    if (rc != 0)
        return RMC_ENTRY_BLOCKED;

    bool done = write_message(channel, operation);
    if (rmc_log_tail(log) - channel->notified_position >= RMC_RMA_PIECE_MAX) {
        channel->notified_position = rmc_log_tail(log);
        rmc_send_stream_on_append(stream, false);
    }
    return done ? RMC_ENTRY_DONE : RMC_ENTRY_PARTIAL;
}

void rmc_rma_channel_run(rmc_rma_channel_t *channel)
{
    channel->notified_position = rmc_log_tail(&channel->sender->shared.log);
    rmc_window_queue_flush(&channel->operations, write_operation, release_operation, channel);
    rmc_send_stream_on_append(rmc_channel_send_stream(channel->sender), false);
}
