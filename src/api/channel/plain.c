/* The table of operations of a plain channel, which every channel has until it is opened as another
 * kind. */
#include "api/channel_ops.h"
#include "channels/stream_reader.h"

/* rmc_node_shut_channel closes the streams, which is all that a plain channel has. */
static int shut(rmc_channel_t *channel)
{
    (void)channel;
    return 0;
}

static uint32_t count_senders(rmc_channel_t *channel)
{
    uint32_t senders = 0;

    RMC_LIST_EACH (rmc_stream_reader_t, reader, &channel->readers, in_channel)
        senders += reader->state < RMC_STREAM_READER_EXHAUSTED;
    return senders;
}

int rmc_plain_failure(rmc_channel_t *channel)
{
    (void)channel;
    return 0;
}

const rmc_channel_ops_t rmc_plain_channel_ops = {
    .open = rmc_plain_open,
    .prepare_close = rmc_plain_prepare_close,
    .shut = shut,
    .shut_direction = rmc_plain_shut_direction,
    .send = rmc_plain_send,
    .try_for_window = rmc_plain_try_for_window,
    .reserve = rmc_plain_reserve,
    .await = rmc_plain_await,
    .status_on_timeout = rmc_plain_status_on_timeout,
    .evict = rmc_plain_evict,
    .receivers = rmc_plain_receivers,
    .senders = count_senders,
    .failure = rmc_plain_failure,
};
