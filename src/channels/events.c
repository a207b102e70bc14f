#include "channels/events.h"

#include "channels/channel.h"
#include "core/base/names.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

static const struct {
    const char *name;
    rmc_log_level_t level;
    const char *phrase; /* follows the peer's name, if the kind has one */
    bool has_peer;
} kinds[] = {
    [RMC_EVENT_READY] = {"ready", RMC_LOG_DEBUG, "ready", false},
    [RMC_EVENT_WRITABLE] = {"writable", RMC_LOG_DEBUG, "writable", false},
    [RMC_EVENT_RECEIVERS] = {"receivers", RMC_LOG_DEBUG, "receivers:", false},
    [RMC_EVENT_JOINED] = {"joined", RMC_LOG_INFO, " joined", true},
    [RMC_EVENT_LEFT] = {"left", RMC_LOG_INFO, " left", true},
    [RMC_EVENT_FAILED] = {"failed", RMC_LOG_WARNING, " failed", true},
    [RMC_EVENT_UNREACHABLE] = {"unreachable", RMC_LOG_WARNING, " is unreachable", true},
    [RMC_EVENT_REACHABLE] = {"reachable", RMC_LOG_INFO, " is reachable again", true},
    [RMC_EVENT_STALLED] = {"stalled", RMC_LOG_WARNING, " has stalled the sender", true},
    [RMC_EVENT_LOSS] = {"loss", RMC_LOG_WARNING, ": lost its", true},
    [RMC_EVENT_UNDELIVERED] = {"undelivered", RMC_LOG_WARNING, " did not confirm", true},
    [RMC_EVENT_EVICTED] = {"evicted", RMC_LOG_WARNING,
                           ", this node, was given up by its peers and rejoins", true},
    [RMC_EVENT_NETWORK] = {"network", RMC_LOG_WARNING, "network", false},
    [RMC_EVENT_ROUTE] = {"route", RMC_LOG_INFO, "", true},
    [RMC_EVENT_ERROR] = {"error", RMC_LOG_ERROR, "", true},
    [RMC_EVENT_VIEW] = {"view", RMC_LOG_INFO, "view", false},
    [RMC_EVENT_QUORUM] = {"quorum", RMC_LOG_WARNING, "quorum", false},
    [RMC_EVENT_RESIZED] = {"resized", RMC_LOG_INFO, "the job's ranks are now", false},
};

const char *rmc_event_name(rmc_event_kind_t kind)
{
    return (size_t)kind < RMC_COUNT(kinds) ? kinds[kind].name : "unknown";
}

rmc_log_level_t rmc_event_level(const rmc_event_t *event)
{
    return event->kind == RMC_EVENT_ROUTE && event->status != 0 ? RMC_LOG_WARNING
                                                                : kinds[event->kind].level;
}

RMC_PRINTF(2, 3) static void append(char *text, const char *format, ...)
{
    size_t used = strlen(text);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text + used, RMC_EVENT_TEXT_MAX - used, format, arguments);
    va_end(arguments);
}

static void append_range(char *text, const rmc_event_t *event)
{
    if (event->last_seq == RMC_SEQ_OPEN)
        append(text, " messages from %" PRIu64 " on, if any", event->first_seq);
    else if (event->last_seq == event->first_seq)
        append(text, " message %" PRIu64, event->first_seq);
    else
        append(text, " messages %" PRIu64 " to %" PRIu64, event->first_seq, event->last_seq);
    if (event->tag != RMC_TAG_WILDCARD)
        append(text, " with tag %" PRIu32, event->tag);
}

static const char *cause_of(const rmc_event_t *event)
{
    if (event->text != NULL || event->status == 0)
        return event->text;
    switch (event->status) {
    case RMC_ELIMIT:
        return "no receive was posted for them in time";
    case RMC_ECANCELED:
        return "the receiver fell behind and was evicted";
    default:
        return rmc_strerror(event->status);
    }
}

void rmc_event_describe(const rmc_event_t *event, char text[RMC_EVENT_TEXT_MAX])
{
    text[0] = '\0';
    if (event->channel != NULL)
        append(text, "channel \"%s\": ", event->channel->name);
    if (kinds[event->kind].has_peer)
        append(text, "%s", rmc_name_label(&event->peer, event->host).text);
    append(text, "%s", kinds[event->kind].phrase);
    if (event->kind == RMC_EVENT_NETWORK && rmc_name_id(&event->peer) != 0)
        append(text, " to %s", rmc_name_label(&event->peer, event->host).text);
    if (event->kind == RMC_EVENT_RECEIVERS || event->kind == RMC_EVENT_RESIZED)
        append(text, " %" PRIu32, event->receivers);
    if (event->kind == RMC_EVENT_VIEW)
        append(text, " %" PRIu64 ", members: %" PRIu32, event->first_seq, event->receivers);
    if (event->kind == RMC_EVENT_QUORUM)
        append(text, event->status == 0 ? " regained" : " lost");
    if (event->kind == RMC_EVENT_LOSS || event->kind == RMC_EVENT_UNDELIVERED)
        append_range(text, event);
    if (cause_of(event) != NULL)
        append(text, ": %s", cause_of(event));
    if (event->kind == RMC_EVENT_FAILED)
        append(text, "; messages on their way from or to it are lost");
}
