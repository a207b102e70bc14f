/* Any bytes as another process's log, which may also change while it is read. Every message must
 * lie in readable memory, within the limit and in order, and the reader must terminate. */
#undef NDEBUG
#include "channels/dispatch.h"
#include "channels/stream_reader.h"

#include <assert.h>
#include <stdlib.h>

#define RING_SIZE RMC_LOG_SIZE_MIN

/* A log can be made to go round for ever, so the sender is gone after this much. */
#define LAPS 2

/* The input starts with this, and the rest is the log. */
typedef struct plan {
    uint8_t once : 1;      /* so that messages are held between receives */
    uint8_t every_tag : 1; /* otherwise most go to the unexpected queue */
    uint8_t scribble : 1;  /* each callback changes the log */
    uint8_t tiny_limit : 1;
    uint8_t live_seq : 4;
    uint8_t words_before_wrap;
    uint16_t cut; /* bytes short of the last lap */
} plan_t;

typedef struct reading {
    plan_t plan;
    rmc_stream_reader_t stream_reader;
    uint64_t next_seq;
    uint64_t noise;
} reading_t;

static void put(const rmc_ring_t *ring, uint64_t position, uint8_t byte)
{
    uint8_t *at = rmc_ring_at(ring, position);
    at[0] = at[RING_SIZE] = byte;
}

static void touch(reading_t *reading, const uint8_t *bytes, size_t size)
{
    if (size > 0)
        reading->noise += bytes[0] + bytes[size - 1];
}

static void on_message(const rmc_message_t *message, void *arg)
{
    reading_t *reading = arg;
    size_t in_parts = 0;

    assert(message->seq >= reading->next_seq && (uintptr_t)message->data % 8 == 0);
    reading->next_seq = message->seq + 1;
    touch(reading, message->data, message->size);
    if (message->kind == RMC_PAYLOAD_IOVEC) {
        for (size_t i = 0; i < message->iov_count; i++) {
            touch(reading, message->iov[i].iov_base, message->iov[i].iov_len);
            in_parts += message->iov[i].iov_len;
        }
        assert(in_parts == message->size);
    }
    assert(message->size <= message->channel->dispatcher->max_message_size);
    if (reading->plan.scribble) {
        uint64_t noise = rmc_random(&reading->noise);
        put(&reading->stream_reader.ring, reading->stream_reader.at.position + noise % 64,
            (uint8_t)(noise >> 8));
    }
}

static void read_to_end(reading_t *reading, rmc_channel_t *channel)
{
    rmc_tag_t tag = reading->plan.every_tag ? RMC_TAG_WILDCARD : RMC_TAG_FIRST;

    rmc_stream_reader_attach(&reading->stream_reader);
    rmc_stream_reader_wake(&reading->stream_reader);
    for (size_t rounds = 0; reading->stream_reader.state != RMC_STREAM_READER_FINISHED; rounds++) {
        assert(rounds < LAPS * RING_SIZE);
        rmc_receive_table_subscribe(channel, tag, NULL, reading->plan.once, on_message, reading);
        rmc_dispatch_run(channel->dispatcher);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    reading_t reading = {0};
    if (size < sizeof reading.plan)
        return 0;
    const plan_t *plan = memcpy(&reading.plan, data, sizeof *plan);

    rmc_dispatcher_t dispatcher = {.max_message_size = plan->tiny_limit ? 24 : RMC_MIB};
    rmc_channel_t *channel = NULL;
    rmc_ring_t ring = {.bytes = calloc(2, RING_SIZE), .size = RING_SIZE};
    if (ring.bytes == NULL || rmc_dispatcher_init(&dispatcher) != 0 ||
        (channel = rmc_channel_create(&dispatcher, "fuzz")) == NULL)
        abort();
    channel->direction = RMC_RECV;
    channel->settings = (rmc_channel_settings_t){.hold_size = 1024, .lookback_size = 1024};

    uint64_t start = RING_SIZE - 8 * plan->words_before_wrap;
    for (size_t i = sizeof *plan; i < size; i++)
        put(&ring, start + i - sizeof *plan, data[i]);
    reading.stream_reader = (rmc_stream_reader_t){
        .ring = ring,
        .log_size = RING_SIZE,
        .max_length = rmc_record_max_length(RING_SIZE),
        .available = start + rmc_excess(LAPS * RING_SIZE, plan->cut),
        .cursor = &(rmc_cursor_t){0},
        .message.channel = channel,
        .at.position = start,
        .live_seq = plan->live_seq,
        .ending = {.known = true, .status = RMC_EPEER, .end_seq = RMC_SEQ_OPEN},
    };
    read_to_end(&reading, channel);

    rmc_channel_shut(channel);
    rmc_stream_reader_fini(&reading.stream_reader);
    rmc_channel_unref(channel);
    rmc_dispatcher_fini(&dispatcher);
    free(ring.bytes);
    return 0;
}
