/* What every part of the replica uses to reach its owner: timers, sends, errors and the trace. */
#include "agreed/replica_parts.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define TRACE_LINE_MAX 160

bool rmc_replica_timer_expired(rmc_replica_t *replica, rmc_replica_timer_t *timer, bool condition,
                               uint64_t progress, uint64_t delay_ns)
{
    if (!condition) {
        timer->running = false;
        return false;
    }
    if (!timer->running || timer->progress != progress)
        *timer = (rmc_replica_timer_t){
            .since_ns = replica->now_ns, .progress = progress, .running = true};

    bool expired = replica->now_ns - timer->since_ns >= delay_ns << timer->expiries;
    if (expired) {
        timer->since_ns = replica->now_ns;
        timer->expiries += timer->expiries < RMC_AGREED_DOUBLINGS_MAX;
    }
    rmc_replica_run_by(replica, timer->since_ns + (delay_ns << timer->expiries));
    return expired;
}

bool rmc_replica_send_control(rmc_replica_t *replica, uint64_t to, rmc_msg_header_t header,
                              const uint64_t *ballot, const rmc_epoch_t *epoch)
{
    uint8_t small[RMC_MSG_CONTROL_MAX];
    size_t size = RMC_MSG_HEADER_SIZE + (ballot != NULL ? sizeof *ballot : 0) +
                  (epoch != NULL ? rmc_epoch_encoded_size(epoch->count) : 0);
    uint8_t *large = size > sizeof small ? malloc(size) : NULL;
    uint8_t *msg = size > sizeof small ? large : small;
    if (msg == NULL) {
        rmc_replica_retry_later(replica);
        return false;
    }

    rmc_codec_t codec = rmc_codec_writer(msg, size);
    rmc_codec_msg_header(&codec, &header);
    if (ballot != NULL)
        rmc_codec_u64(&codec, &(uint64_t){*ballot});
    if (epoch != NULL)
        rmc_epoch_encode(&codec, epoch);
    assert(!codec.failed && rmc_codec_left(&codec) == 0);
    bool sent = rmc_replica_send(replica, to, msg, size);
    free(large);
    return sent;
}

rmc_msg_header_t rmc_view_header(const rmc_epoch_t *epoch)
{
    return (rmc_msg_header_t){
        .type = RMC_MSG_VIEW, .epoch = epoch->id - 1, .position = epoch->position};
}

void rmc_replica_fail(rmc_replica_t *replica, const rmc_name_t *peer, int status, const char *text)
{
    replica->admission.failure = status;
    replica->settings.ops->report(
        replica,
        &(rmc_event_t){.kind = RMC_EVENT_ERROR, .status = status, .peer = *peer, .text = text});
}

void rmc_replica_trace(rmc_replica_t *replica, const rmc_name_t *subject, const char *format, ...)
{
    char text[TRACE_LINE_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    replica->settings.ops->trace(replica, subject, text);
}

void rmc_replica_trace_wait(rmc_replica_t *replica, const char *why)
{
    if (why != replica->admission.traced_wait)
        RMC_TRACE_SELF(replica, "waits to join: %s", why);
    replica->admission.traced_wait = why;
}
