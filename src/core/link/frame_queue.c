#include "core/link/frame_queue.h"

#include "core/link/timing.h"

#include <assert.h>
#include <rmcast/error.h>
#include <stdlib.h>

/* Many peers may start at once, so each starts small. The most fits a default socket buffer. */
#define WINDOW_MIN_BYTES (8 * RMC_KIB)
#define WINDOW_MAX_BYTES (64 * RMC_KIB)

#define CAPACITY_MIN 8U

/* A frame's type, length and number. */
#define FRAME_HEADER (RMC_FRAME_HEADER + 4U)

struct rmc_encoded_frame {
    uint32_t references;
    uint32_t size;
    uint8_t bytes[];
};

rmc_encoded_frame_t *rmc_encoded_frame_create(const rmc_frame_t *decoded)
{
    uint8_t bytes[RMC_FRAME_MAX - FRAME_HEADER];
    rmc_codec_t codec = rmc_codec_writer(bytes, sizeof bytes);
    rmc_frame_t fields = *decoded; /* the codec stores each field that it writes */

    rmc_codec_frame(&codec, &fields);
    uint32_t size = (uint32_t)(codec.at - bytes);
    rmc_encoded_frame_t *frame = malloc(sizeof *frame + size);
    if (frame != NULL) {
        *frame = (rmc_encoded_frame_t){.references = 1, .size = size};
        memcpy(frame->bytes, bytes, size);
    }
    return frame;
}

void rmc_encoded_frame_decode(const rmc_encoded_frame_t *frame, rmc_frame_t *decoded)
{
    rmc_codec_t codec = rmc_codec_reader(frame->bytes, frame->size);

    *decoded = (rmc_frame_t){0};
    rmc_codec_frame(&codec, decoded);
}

void rmc_encoded_frame_unref(rmc_encoded_frame_t *frame)
{
    if (frame != NULL && --frame->references == 0)
        free(frame);
}

static rmc_encoded_frame_t *frame_at(const rmc_frame_queue_t *queue, uint32_t number)
{
    assert(rmc_frame_queue_is_unconfirmed(queue, number));
    return queue->frames[number & (queue->capacity - 1)];
}

void rmc_frame_queue_init(rmc_frame_queue_t *queue, uint32_t first)
{
    *queue = (rmc_frame_queue_t){.sent = first,
                                 .next_number = first,
                                 .confirmed = first,
                                 .window_bytes = WINDOW_MIN_BYTES,
                                 .resend_ns = RMC_NEVER};
}

void rmc_frame_queue_fini(rmc_frame_queue_t *queue)
{
    for (uint32_t number = queue->confirmed; number != queue->next_number; number++)
        rmc_encoded_frame_unref(frame_at(queue, number));
    free(queue->frames);
    rmc_frame_queue_init(queue, queue->next_number);
}

static int grow(rmc_frame_queue_t *queue)
{
    uint32_t capacity = (uint32_t)rmc_max(CAPACITY_MIN, 2 * (uint64_t)queue->capacity);
    rmc_encoded_frame_t **frames = calloc(capacity, sizeof(rmc_encoded_frame_t *));
    if (frames == NULL)
        return RMC_ENOMEM;

    for (uint32_t number = queue->confirmed; number != queue->next_number; number++)
        frames[number & (capacity - 1)] = frame_at(queue, number);
    free(queue->frames);
    queue->frames = frames;
    queue->capacity = capacity;
    return 0;
}

int rmc_frame_queue_add(rmc_frame_queue_t *queue, rmc_encoded_frame_t *frame)
{
    uint32_t backlog = queue->next_number - queue->confirmed;

    if (backlog >= RMC_FRAME_BACKLOG_MAX)
        return RMC_ELIMIT;
    if (frame == NULL || (backlog == queue->capacity && grow(queue) != 0))
        return RMC_ENOMEM;
    frame->references++;
    queue->frames[queue->next_number++ & (queue->capacity - 1)] = frame;
    return 0;
}

uint64_t rmc_frame_queue_patience_ns(const rmc_frame_queue_t *queue, unsigned tries)
{
    return rmc_backoff_ns(RMC_FRAME_RESEND_MIN_NS + rmc_rtt_timeout_ns(&queue->rtt), tries,
                          RMC_FRAME_RESEND_MAX_NS);
}

bool rmc_frame_queue_has_output(const rmc_frame_queue_t *queue)
{
    return queue->sent != queue->next_number && queue->flight_bytes < queue->window_bytes;
}

void rmc_frame_queue_write(rmc_frame_queue_t *queue, rmc_codec_t *codec, uint64_t now_ns)
{
    while (rmc_frame_queue_has_output(queue)) {
        rmc_encoded_frame_t *frame = frame_at(queue, queue->sent);
        if (FRAME_HEADER + frame->size > rmc_codec_left(codec))
            return;
        uint8_t *body = rmc_codec_begin_frame(codec, RMC_FRAME_TYPE_CONTROL);
        rmc_codec_u32(codec, &queue->sent);
        rmc_codec_bytes(codec, frame->bytes, frame->size);
        rmc_codec_end_frame(codec, body);
        queue->sent++;
        queue->flight_bytes += FRAME_HEADER + frame->size;
        if (queue->resend_ns == RMC_NEVER)
            queue->resend_ns = now_ns + rmc_frame_queue_patience_ns(queue, queue->tries);
    }
}

bool rmc_frame_queue_read(const rmc_frame_queue_t *queue, rmc_codec_t *codec, rmc_frame_t *decoded)
{
    uint32_t number = 0;
    rmc_codec_u32(codec, &number);
    rmc_codec_frame(codec, decoded);
    return !codec->failed && number == queue->expected;
}

bool rmc_frame_queue_on_receipt(rmc_frame_queue_t *queue, uint32_t receipt, uint64_t now_ns)
{
    if (!rmc_serial_after(receipt, queue->confirmed) ||
        rmc_serial_after(receipt, queue->next_number))
        return false;

    size_t flight_bytes = queue->flight_bytes;

    /* After a timeout, confirmed frames may be waiting to be sent again. */
    for (; queue->confirmed != receipt; queue->confirmed++) {
        rmc_encoded_frame_t *frame = frame_at(queue, queue->confirmed);
        if (queue->sent == queue->confirmed)
            queue->sent++;
        else
            queue->flight_bytes -= FRAME_HEADER + frame->size;
        rmc_encoded_frame_unref(frame);
    }
    if (2 * flight_bytes >= queue->window_bytes)
        queue->window_bytes =
            rmc_min(queue->window_bytes + flight_bytes - queue->flight_bytes, WINDOW_MAX_BYTES);
    if (rmc_frame_queue_is_settled(queue) && queue->capacity > CAPACITY_MIN) {
        free(queue->frames);
        queue->frames = NULL;
        queue->capacity = 0;
    }
    assert(queue->sent - queue->confirmed <= queue->next_number - queue->confirmed);
    assert((queue->flight_bytes == 0) == (queue->sent == queue->confirmed));
    queue->tries = 0;
    queue->resend_ns =
        queue->flight_bytes > 0 ? now_ns + rmc_frame_queue_patience_ns(queue, 0) : RMC_NEVER;
    return true;
}

void rmc_frame_queue_on_timeout(rmc_frame_queue_t *queue)
{
    queue->sent = queue->confirmed;
    queue->flight_bytes = 0;
    queue->window_bytes = WINDOW_MIN_BYTES;
    queue->resend_ns = RMC_NEVER;
    queue->tries++;
}
