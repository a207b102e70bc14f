#include "core/base/context.h"

#include "core/base/timing.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define EVENTS_MAX 65536U
/* Trace lines leave most of the queue to events. */
#define EVENTS_MAX_FOR_TRACE (EVENTS_MAX / 4)

/* Room for a transport's error message and a sentence around it. */
#define TEXT_MAX 640U

void rmc_context_init(rmc_context_t *ctx, const rmc_name_t *name, bool observer, uint64_t seed,
                      uint64_t now_ns)
{
    *ctx = (rmc_context_t){
        .name = *name,
        .id = rmc_name_id(name),
        .observer = observer,
        .random = seed,
        .born_ns = now_ns,
        .now_ns = now_ns,
    };
    rmc_list_init(&ctx->events);
}

void rmc_context_fini(rmc_context_t *ctx)
{
    RMC_LIST_EACH (rmc_queued_event_t, event, &ctx->events, in_queue)
        rmc_queued_event_destroy(event);
}

void rmc_context_post(rmc_context_t *ctx, rmc_queued_event_t **event)
{
    rmc_list_append(&ctx->events, &(*event)->in_queue);
    ctx->event_count++;
    *event = NULL;
}

void rmc_context_raise(rmc_context_t *ctx, const rmc_event_t *event)
{
    rmc_queued_event_t *queued =
        ctx->event_count < EVENTS_MAX ? rmc_queued_event_create(event) : NULL;

    if (queued != NULL)
        rmc_context_post(ctx, &queued);
    else
        ctx->stats.events_dropped++;
}

/* Queues a copy of `model` with a formatted text. Returns whether there was room. */
RMC_PRINTF(3, 0)
static bool post_formatted(rmc_context_t *ctx, const rmc_queued_event_t *model, const char *format,
                           va_list arguments)
{
    rmc_queued_event_t *queued =
        ctx->event_count < EVENTS_MAX ? malloc(sizeof *queued + TEXT_MAX) : NULL;
    if (queued == NULL)
        return false;

    char *text = (char *)(queued + 1);
    vsnprintf(text, TEXT_MAX, format, arguments);
    *queued = *model;
    queued->event.text = text;
    rmc_context_post(ctx, &queued);
    return true;
}

void rmc_context_raise_text(rmc_context_t *ctx, const rmc_event_t *event, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    ctx->stats.events_dropped +=
        !post_formatted(ctx, &(rmc_queued_event_t){.event = *event}, format, arguments);
    va_end(arguments);
}

void rmc_context_complain(rmc_context_t *ctx, const rmc_name_t *peer, int status,
                          const char *format, ...)
{
    rmc_queued_event_t model = {
        .event = {.kind = RMC_EVENT_ERROR, .status = status, .peer = *peer}};
    va_list arguments;

    va_start(arguments, format);
    if (rmc_context_may_complain(ctx) && post_formatted(ctx, &model, format, arguments))
        ctx->quiet_until_ns = ctx->now_ns + RMC_COMPLAINT_INTERVAL_NS;
    va_end(arguments);
}

bool rmc_context_note_shortage(rmc_context_t *ctx, const char *cause)
{
    bool lasting = rmc_shortage_note(&ctx->shortage, ctx->now_ns) >= RMC_SHORTAGE_PATIENCE_NS;

    if (lasting && !ctx->shortage_reported)
        ctx->shortage_cause = cause;
    ctx->shortage_reported = lasting;
    return lasting;
}

bool rmc_context_take_shortage(rmc_context_t *ctx, rmc_event_t *event)
{
    if (RMC_LIKELY(ctx->shortage_cause == NULL))
        return false;
    *event = (rmc_event_t){.kind = RMC_EVENT_ERROR,
                           .status = RMC_ENOMEM,
                           .peer = ctx->name,
                           .text = ctx->shortage_cause};
    ctx->shortage_cause = NULL;
    return true;
}

void rmc_context_inform(rmc_context_t *ctx, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    if (ctx->log_info != NULL)
        post_formatted(ctx, &(rmc_queued_event_t){.run = ctx->log_info}, format, arguments);
    va_end(arguments);
}

RMC_PRINTF(2, 3) static bool post_line(rmc_context_t *ctx, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    bool posted =
        post_formatted(ctx, &(rmc_queued_event_t){.run = ctx->log_trace}, format, arguments);
    va_end(arguments);
    return posted;
}

void rmc_context_add_trace(rmc_context_t *ctx, const char *format, ...)
{
    va_list arguments;

    if (ctx->event_count >= EVENTS_MAX_FOR_TRACE) {
        ctx->trace_dropped++;
        return;
    }
    if (ctx->trace_dropped > 0 &&
        post_line(ctx, "%" PRIu64 " lines of the trace were dropped", ctx->trace_dropped))
        ctx->trace_dropped = 0;
    va_start(arguments, format);
    ctx->trace_dropped +=
        !post_formatted(ctx, &(rmc_queued_event_t){.run = ctx->log_trace}, format, arguments);
    va_end(arguments);
}
