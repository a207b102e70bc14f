/* rmcast sub: prints each message as a line.
 *
 * A message counts as consumed once its callback returns, which under load is before its line is
 * written. So the callback writes at once wherever the message may be the last: the first after a
 * quiet spell, and the last of --count. After any failed write it leaves its message unconsumed,
 * and the sender learns that this receiver missed messages. */
#include "cli/common/client.h"
#include "cli/common/deadline.h"
#include "cli/common/interrupt.h"
#include "cli/common/json.h"
#include "cli/common/report.h"
#include "cli/line.h"
#include "cli/output.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

typedef enum format {
    FORMAT_LINES,
    FORMAT_ESCAPED, /* lines that are safe on a terminal */
    FORMAT_RAW,
    FORMAT_JSON,
} format_t;

typedef struct sub {
    client_t client;
    format_t format;
    uint64_t printed;
    uint64_t wanted; /* UINT64_MAX without --count */
    bool was_idle;
    bool owes_newline; /* the last line printed had none, and must not run into another */
    bool has_loss;
    bool is_finished;
    output_t output;
} sub_t;

/* Frees `text`. NULL stands for a lack of memory. */
static void print_line(sub_t *sub, char *text)
{
    if (text == NULL) {
        sub->output.error = ENOMEM;
        return;
    }
    output_write(&sub->output, text, strlen(text));
    output_write(&sub->output, "\n", 1);
    free(text);
}

static char *escape(const rmc_message_t *message)
{
    const char *data = message->data;
    bool ends_in_cr = message->size > 0 && data[message->size - 1] == '\r';
    char *text = NULL;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    if (stream == NULL)
        return NULL;
    print_escaped(stream, data, message->size - ends_in_cr);
    fclose(stream);
    return text;
}

static void print_message(sub_t *sub, const rmc_message_t *message)
{
    if (sub->owes_newline)
        output_write(&sub->output, "\n", 1);
    sub->owes_newline = false;

    if (sub->format == FORMAT_JSON) {
        print_line(sub, message_to_json(message));
    } else if (sub->format == FORMAT_RAW) {
        output_write(&sub->output, message->data, message->size);
    } else if (message->kind == RMC_PAYLOAD_BUFFER) {
        print_line(sub, payload_to_json(message));
    } else if (sub->format == FORMAT_ESCAPED) {
        print_line(sub, escape(message));
    } else {
        output_write(&sub->output, message->data, message->size);
        sub->owes_newline = line_is_unterminated(message);
        if (!sub->owes_newline)
            output_write(&sub->output, "\n", 1);
    }
}

/* Pausing, unlike cancelling, leaves the later messages unconsumed. */
static void finish(sub_t *sub)
{
    if (!sub->is_finished)
        rmc_channel_pause(sub->client.channel);
    sub->is_finished = true;
}

__attribute__((noinline)) static void print_slow_path(sub_t *sub, const rmc_message_t *message)
{
    print_message(sub, message);
    sub->printed++;
    if (sub->was_idle || sub->printed == sub->wanted)
        output_flush(&sub->output);
    sub->was_idle = false;

    if (sub->output.error != 0)
        rmc_message_defer(message);
    if (sub->output.error != 0 || sub->printed == sub->wanted)
        finish(sub);
}

static void on_message(const rmc_message_t *message, void *arg)
{
    sub_t *sub = arg;
    bool is_special = sub->format != FORMAT_LINES || sub->was_idle || sub->owes_newline ||
                      message->kind != RMC_PAYLOAD_BYTES;

    if (is_special || sub->printed + 1 == sub->wanted || sub->output.error != 0 ||
        !output_has_room(&sub->output, message->size + 1)) {
        print_slow_path(sub, message);
        return;
    }
    sub->printed++;
    output_add_line(&sub->output, message->data, message->size);
}

static bool has_senders(sub_t *sub)
{
    rmc_channel_info_t info;
    return rmc_channel_query(sub->client.channel, &info) == 0 && info.senders > 0;
}

static void on_event(const rmc_event_t *event, void *arg)
{
    sub_t *sub = arg;
    unsigned given = sub->client.options->given;
    if (sub->is_finished)
        return;
    if (event->kind == RMC_EVENT_LOSS) {
        sub->has_loss = true;
        if ((given & (OPTION_KEEP_GOING | OPTION_OBSERVER)) == 0)
            finish(sub);
    } else if (event->kind == RMC_EVENT_LEFT || event->kind == RMC_EVENT_FAILED ||
               event->kind == RMC_EVENT_VIEW) {
        if ((given & OPTION_UNTIL_EOF) && sub->printed > 0 && !has_senders(sub))
            finish(sub);
    }
}

static bool is_running(const sub_t *sub)
{
    return !sub->is_finished && sub->output.error == 0 && sub->client.status == STATUS_OK;
}

/* Flushes the output and sleeps. Returns false if the deadline has passed. */
static bool flush_and_sleep(sub_t *sub, int64_t deadline)
{
    output_flush(&sub->output);
    sub->was_idle = true;
    if (sub->output.error != 0)
        return true;
    if (deadline_left_ms(deadline) == 0)
        return false;

    /* A pipe reports that its reader has gone without being written to. */
    struct pollfd closed = {.fd = STDOUT_FILENO};
    client_sleep(&sub->client, &closed, deadline);
    if (closed.revents != 0)
        sub->output.error = EPIPE;
    return true;
}

/* Returns false if it timed out. */
static bool receive(sub_t *sub)
{
    int timeout_ms = sub->client.options->timeout_ms;
    int64_t deadline = deadline_after(timeout_ms);
    while (is_running(sub)) {
        /* After an interrupt, one more round prints what had arrived by then. */
        bool is_last_round = interrupt_signal() != 0;
        uint64_t before = sub->printed;
        client_progress(&sub->client);
        if (is_last_round)
            break;
        if (sub->printed != before)
            deadline = deadline_after(timeout_ms);
        else if (is_running(sub) && !flush_and_sleep(sub, deadline))
            return false;
    }
    return true;
}

static int exit_status(const sub_t *sub, bool timed_out)
{
    bool is_short = sub->wanted != UINT64_MAX && sub->printed < sub->wanted;
    bool is_early = !sub->is_finished && (sub->client.options->given & OPTION_UNTIL_EOF);
    if (sub->output.error == EPIPE)
        return STATUS_SIGNAL + SIGPIPE;
    if (sub->output.error != 0)
        return report(STATUS_FAILED, "cannot write the output, so messages are missing from it: %s",
                      strerror(sub->output.error));
    if (sub->has_loss) /* the log has already named the loss */
        return STATUS_LOST;
    if (timed_out)
        return report(STATUS_TIMEOUT, "timed out after %" PRIu64 " messages", sub->printed);
    if (interrupt_signal() != 0 && (is_short || is_early))
        return STATUS_SIGNAL + interrupt_signal();
    if (is_short && sub->client.status == STATUS_OK)
        return report(STATUS_FAILED, "the senders left after %" PRIu64 " of %" PRIu64 " messages",
                      sub->printed, sub->wanted);
    return STATUS_OK;
}

static format_t choose_format(const options_t *options)
{
    if (options->given & OPTION_JSON)
        return FORMAT_JSON;
    if (isatty(STDOUT_FILENO))
        return FORMAT_ESCAPED;
    return options->given & OPTION_RAW ? FORMAT_RAW : FORMAT_LINES;
}

static int subscribe(const options_t *options)
{
    sub_t sub = {
        .client = {.options = options,
                   .is_observer = options->given & OPTION_OBSERVER,
                   .on_event = on_event,
                   .arg = &sub},
        .format = choose_format(options),
        .wanted = options->given & OPTION_COUNT ? options->count : UINT64_MAX,
        .was_idle = true,
    };
    client_t *client = &sub.client;
    if (!client_open(client, RMC_RECV) || sub.wanted == 0)
        return client_close(client);

    int rc = rmc_subscribe(client->channel, options->tag, 0, on_message, &sub);
    if (rc != 0)
        client_fail(client, report(STATUS_SETUP, "cannot subscribe: %s", rmc_strerror(rc)));
    bool timed_out = !receive(&sub);
    output_flush(&sub.output);
    client_fail(client, exit_status(&sub, timed_out));
    finish(&sub);
    return client_close(client);
}

const command_t command_sub = {
    .name = "sub",
    .summary = "print each message as a line",
    .details =
        "Prints each message on CHANNEL as a line, whatever its tag unless --tag names one.\n"
        "Events go to standard error. After a loss it stops, and exits with 4.\n"
        "With --json, each line is an object with the sender, tag, seq and payload.\n"
        "With --raw, the payloads are written end to end, unless to a terminal.\n\n"
        "Examples:\n"
        "  rmcast sub news\n"
        "  rmcast sub logs --until-eof --config cluster.json > copy.log\n"
        "  rmcast sub stats --json --observer --count 10\n",
    .operands = OPERANDS_CHANNEL,
    .options = CLIENT_OPTIONS | OPTION_COUNT | OPTION_UNTIL_EOF | OPTION_OBSERVER | OPTION_REPLAY |
               OPTION_KEEP_GOING | OPTION_RAW,
    .run = subscribe,
};
