/* Log lines that are not events. */
#include "api/internal.h"

#include <rmcast/extension.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct line {
    rmc_queued_event_t queued_event;
    rmc_log_level_t level;
    char text[];
} line_t;

void rmc_log_to_stderr(rmc_log_level_t level, const char *text, void *arg)
{
    (void)level;
    (void)arg;
    fprintf(stderr, "rmcast: %s\n", text);
}

static void log_line(rmc_queued_event_t *queued_event, rmc_dispatcher_t *dispatcher)
{
    const line_t *line = RMC_OWNER(queued_event, line_t, queued_event);

    if (dispatcher == NULL)
        return;
    rmc_dispatch_enter(dispatcher);
    dispatcher->on_log(line->level, line->text, dispatcher->arg);
    rmc_dispatch_leave(dispatcher);
}

void rmc_node_log(rmc_node_t *node, rmc_log_level_t level, const char *text)
{
    rmc_dispatcher_t *dispatcher = rmc_node_dispatcher(node);
    size_t size = strlen(text) + 1;

    if (size == 1 || !rmc_dispatch_logs(dispatcher, level))
        return;
    /* A program that exits on an error would never run a queued line. */
    if (dispatcher->on_log == rmc_log_to_stderr) {
        rmc_log_to_stderr(level, text, NULL);
        return;
    }
    line_t *line = calloc(1, sizeof *line + size);
    if (line == NULL)
        return;
    line->queued_event.run = log_line;
    line->level = level;
    memcpy(line->text, text, size);
    rmc_list_append(&dispatcher->events, &line->queued_event.in_queue);
}

int rmc_node_explain(rmc_node_t *node, rmc_error_t *error, int code, const char *text)
{
    if (error != NULL) {
        snprintf(error->text, sizeof error->text, "%s", text);
        return code;
    }
    if (rmc_call_begin(node, 0) == 0)
        rmc_node_log(node, RMC_LOG_ERROR, text);
    return rmc_call_end(node, code);
}
