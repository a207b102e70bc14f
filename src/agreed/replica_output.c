/* What every part of the replica uses to reach its owner: timers, sends, errors and the trace. */
#include "agreed/replica_parts.h"

#include <stdarg.h>
#include <stdio.h>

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

bool rmc_replica_send_control(rmc_replica_t *replica, uint64_t to, const rmc_msg_writer_t *writer)
{
    assert(!writer->codec.failed);
    return rmc_replica_send(replica, to, writer->bytes, rmc_msg_writer_size(writer));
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
