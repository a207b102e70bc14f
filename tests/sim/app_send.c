/* Sending, and asking what became of it. */
#include "app.h"

#include "promises.h"

#include <inttypes.h>
#include <string.h>

#define OFFSETS 65521U
#define DEFAULT_LOG_SIZE (16 * RMC_KIB) /* as process.c configures it */

/* A message is a slice of one long random text, which makes it cheap to produce and to check. */
const uint8_t *sim_payload(const sim_stream_t *stream, uint64_t seq)
{
    static uint64_t text[(SIM_SIZE_MAX + OFFSETS) / 8 + 1];
    uint64_t state = 0;

    for (size_t i = 0; text[RMC_COUNT(text) - 1] == 0; i++)
        text[i] = rmc_random(&state);
    state = (uint64_t)stream->index << 32 | seq;
    return (const uint8_t *)text + rmc_random(&state) % OFFSETS;
}

size_t sim_log_size(const sim_stream_t *stream)
{
    return stream->opts.log_size != 0 ? stream->opts.log_size : DEFAULT_LOG_SIZE;
}

static void on_completion(const rmc_completion_t *completion, void *arg)
{
    sim_stream_t *stream = arg;
    sim_begin_callback(stream->process);
    sim_judge_completion(stream, completion);
}

static int send_in_place(rmc_channel_t *handle, rmc_tag_t tag, const uint8_t *data, size_t size)
{
    void *buffer;
    int rc = rmc_reserve(handle, size, &buffer, 0);
    if (rc != 0)
        return rc == RMC_EMSGSIZE ? rmc_send(handle, tag, data, size, 0) : rc;
    memcpy(buffer, data, size);
    return rmc_commit(handle, tag, size);
}

static int send_one(sim_stream_t *stream, size_t size)
{
    rmc_tag_t tag = RMC_TAG_FIRST + stream->index;
    const uint8_t *data = sim_payload(stream, stream->count);
    struct iovec halves[] = {{(void *)data, size / 2},
                             {(void *)(data + size / 2), size - size / 2}};
    int rc;

    switch (stream->varied ? sim_random(stream->process->sim, 6) : UINT64_MAX) {
    case 0:
        return rmc_sendv(stream->handle, tag, halves, RMC_COUNT(halves), 0);
    case 1:
        return send_in_place(stream->handle, tag, data, size);
    case 2:
    case 3:
        rc = rmc_send_notify(stream->handle, tag, data, size, on_completion, stream, 0);
        stream->pending += rc == 0;
        return rc;
    default:
        return rmc_send(stream->handle, tag, data, size, 0);
    }
}

static void record(sim_stream_t *stream, size_t size)
{
    sim_t *sim = stream->process->sim;

    if (stream->count == stream->capacity) {
        stream->capacity = 4 * stream->capacity + 64;
        sim_message_t *messages = sim_allocate(sim, stream->capacity * sizeof *messages);
        if (stream->count > 0)
            memcpy(messages, stream->messages, stream->count * sizeof *messages);
        stream->messages = messages;
    }
    sim_trace(stream->process, "sends %u:%" PRIu64 ", %zu bytes", stream->index, stream->count,
              size);
    stream->messages[stream->count++] = (sim_message_t){++sim->tick, sim->now_ns, (uint32_t)size};
    stream->bytes += size;
}

void sim_send_backlog(sim_stream_t *stream)
{
    sim_process_t *process = stream->process;

    while (stream->backlog > 0 && !stream->blocked && stream->reservation == NULL) {
        size_t size = stream->least_size +
                      sim_random(process->sim, stream->most_size - stream->least_size + 1);
        int rc = send_one(stream, size);

        stream->blocked = rc == RMC_EAGAIN;
        if (rc == RMC_EPEER && stream->channel == SIM_DIRECT) {
            stream->closing = true;
            stream->backlog = 0;
        } else if (stream->blocked || !sim_judge_call(process, "send", rc)) {
            return;
        } else {
            record(stream, size);
            stream->backlog--;
        }
    }
}

void sim_retry_send(sim_stream_t *stream)
{
    sim_enter(stream->process);
    sim_send_backlog(stream);
    sim_leave(stream->process);
}

void sim_send(sim_stream_t *stream, uint64_t count, size_t least_size, size_t most_size)
{
    stream->backlog = rmc_min(count, SIM_MESSAGES_MAX - stream->count);
    stream->most_size = rmc_min(most_size, stream->process->max_message_size);
    stream->least_size = rmc_min(least_size, stream->most_size);
    sim_retry_send(stream);
}

void sim_reserve(sim_stream_t *stream, size_t size)
{
    sim_process_t *process = stream->process;
    void *buffer;

    sim_enter(process);
    int rc = rmc_reserve(stream->handle, size, &buffer, 0);
    sim_trace(process, "reserves %zu bytes of stream %u: %d", size, stream->index, rc);
    stream->blocked |= rc == RMC_EAGAIN;
    if (rc != RMC_EAGAIN && sim_judge_call(process, "reserve", rc)) {
        stream->reservation = buffer;
        stream->reserved_size = size;
        if (rmc_send(stream->handle, RMC_TAG_FIRST + stream->index, "", 0, 0) == 0)
            sim_fail(process->sim, "stream %u sends past an open reservation", stream->index);
    }
    sim_leave(process);
}

/* The bytes are written only now, so the memory must have stayed valid through every fault. */
void sim_end_reservation(sim_stream_t *stream, bool commit)
{
    sim_process_t *process = stream->process;
    size_t size = stream->reserved_size;

    commit &= stream->count + stream->backlog < SIM_MESSAGES_MAX;
    memcpy(stream->reservation, sim_payload(stream, stream->count), size);
    stream->reservation = NULL;
    sim_enter(process);
    int rc = commit ? rmc_commit(stream->handle, RMC_TAG_FIRST + stream->index, size)
                    : rmc_unreserve(stream->handle);
    if (sim_judge_call(process, "the end of a reservation", rc) && commit)
        record(stream, size);
    sim_send_backlog(stream);
    sim_leave(process);
}

void sim_drain_later(sim_stream_t *stream)
{
    sim_trace(stream->process, "asks about stream %u", stream->index);
    sim_enter(stream->process);
    int rc = rmc_channel_drain_notify(stream->handle, on_completion, stream);
    sim_leave(stream->process);
    stream->pending += sim_judge_call(stream->process, "drain_notify", rc);
}

int sim_drain(sim_stream_t *stream, int timeout_ms)
{
    rmc_name_t missed[SIM_PROCESSES_MAX];
    rmc_completion_t result = {.seq = stream->count, .missed = missed};

    sim_trace(stream->process, "drains stream %u within %d ms", stream->index, timeout_ms);
    sim_enter(stream->process);
    result.status = rmc_channel_drain(stream->handle, timeout_ms);
    result.missed_count = rmc_channel_missed(stream->handle, missed, RMC_COUNT(missed));
    sim_leave(stream->process);

    if (result.status != RMC_EAGAIN)
        sim_judge_drain(stream, &result, timeout_ms > 0);
    return result.status;
}

void sim_evict(sim_stream_t *stream, uint32_t rank)
{
    sim_enter(stream->process);
    int rc = rmc_channel_evict(stream->handle, &(rmc_name_t){.rank = rank});
    sim_leave(stream->process);
    sim_trace(stream->process, "evicts rank %" PRIu32 " from stream %u: %d", rank, stream->index,
              rc);
    stream->evicts |= rc == 0;
}
