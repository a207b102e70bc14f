/* rmcast top: shows a job's rates, and who holds it up. */
#include "cli/common/deadline.h"
#include "cli/common/interrupt.h"
#include "cli/common/report.h"
#include "cli/common/timing.h"
#include "cli/watch/rates.h"

#include <signal.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* The title, a blank line, the heading, and the cursor's line. */
#define FRAME_LINES 4
/* Unless a terminal says otherwise. */
#define FRAME_WIDTH 80

static const column_t columns[] = {
    {"CHANNEL", "channel", FORM_TEXT, 0},
    {"NODE", "node", FORM_TEXT, 0},
    {"SENT/s", "sent_per_s", FORM_AMOUNT, 0},
    {"BYTES/s", "bytes_per_s", FORM_AMOUNT, 2},
    {"RECV/s", "received_per_s", FORM_AMOUNT, 0},
    {"REPAIR/s", "repairs_per_s", FORM_AMOUNT, 3},
    {"LOST", "lost", FORM_AMOUNT, 0},
    {"WAIT", "waiting", FORM_PERCENT, 0},
    {"LAG", "lag_messages", FORM_AMOUNT, 1},
    {"LAGGARD", "laggard", FORM_TEXT, 0},
    {"CAUSE", "cause", FORM_TEXT, 0},
    {0},
};

static volatile sig_atomic_t wants_to_stop;

/* A stopped node would keep each newcomer on this host waiting, so top leaves the job first. */
static void on_stop_request(int number)
{
    (void)number;
    wants_to_stop = 1;
}

static bool is_stop_requested(void *arg)
{
    (void)arg;
    return wants_to_stop;
}

static style_t style_of(const json_t *row)
{
    if (json_is_true(json_object_get(row, "stalled")))
        return STYLE_BAD;
    return json_is_string(json_object_get(row, "laggard")) ? STYLE_WARNING : STYLE_PLAIN;
}

/* Makes a node "3@node7", or "guest@node7". */
static void add_host(json_t *row, const char *node_key, const char *host_key)
{
    const char *node = json_string_value(json_object_get(row, node_key));
    const char *host = json_string_value(json_object_get(row, host_key));

    if (node != NULL && host != NULL && *host != '\0')
        json_object_set_new(row, node_key,
                            json_sprintf("%.*s@%s", (int)strcspn(node, "-"), node, host));
}

static void print_frame(const monitor_t *monitor, const json_t *rows, bool is_first)
{
    table_t table = {
        .columns = columns, .rows = rows, .style_of = style_of, .max_width = FRAME_WIDTH};
    struct winsize window = {0};

    for (size_t i = 0; i < json_array_size(rows); i++) {
        add_host(json_array_get(rows, i), "node", "host");
        add_host(json_array_get(rows, i), "laggard", "laggard_host");
    }
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0)
        table.max_width = window.ws_col;
    if (display_is_terminal() && !(monitor->client.options->given & OPTION_COUNT)) {
        fputs("\033[H\033[J", stdout);
        if (window.ws_row > FRAME_LINES)
            table.max_rows = window.ws_row - FRAME_LINES;
    } else if (!is_first) {
        putchar('\n');
    }
    printf("job %s: %zu member%s", rmc_node_name(monitor->client.node).job, monitor->count,
           monitor->count == 1 ? "" : "s");
    if (monitor_unseen(monitor) > 0)
        printf(", and no answer from %zu", monitor_unseen(monitor));
    fputs("\n\n", stdout);
    display_table(&table);
}

static int show(const monitor_t *monitor, bool is_first)
{
    json_t *rows = rates_of(monitor);

    if (monitor->client.options->given & OPTION_JSON) {
        json_t *frame = json_pack("{ss sI sI sO}", "job", rmc_node_name(monitor->client.node).job,
                                  "members", (json_int_t)monitor->count, "unseen",
                                  (json_int_t)monitor_unseen(monitor), "channels", rows);
        display_json(frame);
        json_decref(frame);
    } else {
        print_frame(monitor, rows, is_first);
    }
    json_decref(rows);
    return display_flush();
}

static void watch(monitor_t *monitor)
{
    client_t *client = &monitor->client;
    const options_t *options = client->options;
    int interval_ms = options->given & OPTION_INTERVAL ? options->interval_ms : TOP_INTERVAL_MS;
    uint64_t frames = options->given & OPTION_COUNT ? options->count : UINT64_MAX;
    bool has_baseline = false;

    for (uint64_t shown = 0; shown < frames && client_is_running(client);) {
        int64_t next = deadline_after(interval_ms);
        monitor_poll(monitor, 0);
        if (has_baseline && client_is_running(client))
            client_fail(client, show(monitor, shown++ == 0));
        has_baseline = true;
        if (shown < frames && client_await(client, is_stop_requested, NULL, next)) {
            wants_to_stop = 0;
            has_baseline = false;
            monitor_suspend(monitor);
        }
    }
}

static int top(const options_t *options)
{
    /* A frame goes out in one write, so that it does not flicker. */
    setvbuf(stdout, NULL, _IOFBF, 0);
    sigaction(SIGTSTP, &(struct sigaction){.sa_handler = on_stop_request, .sa_flags = SA_RESTART},
              NULL);

    monitor_t monitor;
    if (monitor_open_one(&monitor, options))
        watch(&monitor);
    return monitor_close(&monitor);
}

const command_t command_top = {
    .name = "top",
    .summary = "show a job's rates, lag and repairs, and who holds it up",
    .details = "Shows each channel of each member, once a second, until Ctrl-C. WAIT is the share\n"
               "of the time that a sender waits for its receivers, and LAG is how many messages\n"
               "the last of them is behind. That one is the LAGGARD, and CAUSE says where to\n"
               "look: its program, the network to it, or a rank that is expected and absent.\n"
               "With --json, each line is an object for one interval.\n\n"
               "Examples:\n"
               "  rmcast top\n"
               "  rmcast top --config cluster.json --interval 5s\n"
               "  rmcast top --job demo --count 1 --json\n",
    .operands = OPERANDS_NONE,
    .options = MONITOR_OPTIONS | OPTION_COUNT | OPTION_INTERVAL,
    .run = top,
};
