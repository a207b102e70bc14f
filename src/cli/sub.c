/* rmcast sub: prints each message as a line.
 *
 * A message counts as consumed once its callback returns, which under load is before its line is
 * written. So the callback writes at once wherever the message may be the last: the first after a
 * quiet spell, and the last of --count. After any failed write it leaves its message unconsumed.
 * marks.h says how a pub learns of the lines in between. */
#include "cli/common/client.h"
#include "cli/common/deadline.h"
#include "cli/common/hosts.h"
#include "cli/common/interrupt.h"
#include "cli/common/json.h"
#include "cli/common/report.h"
#include "cli/common/timing.h"
#include "cli/line.h"
#include "cli/marks.h"
#include "cli/output.h"
#include "cli/senders.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

typedef enum format {
    FORMAT_LINES,
    FORMAT_PREFIXED,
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
    bool is_unread;    /* the pipe was closed with every line written */
    bool has_loss;
    bool has_ended; /* --until-eof has seen its senders leave */
    bool is_finished;

    senders_t senders;
    sender_t *latest; /* the sender of the last message, or `nobody` */
    sender_t nobody;
    rmc_incarnation_t unwanted; /* a sender to complain to, while `has_unwanted` */
    bool has_unwanted;
    rmc_channel_t *complaints; /* opened when it is needed */
    output_t output;
} sub_t;

static void print_prefix(sub_t *sub)
{
    const rmc_label_t *label = &sub->latest->label;
    const char *host = *label->host != '\0' ? label->host : label->text;

    if (sub->client.options->given & OPTION_PREFIX) {
        output_write(&sub->output, host, strlen(host));
        output_write(&sub->output, ": ", 2);
    }
}

/* A message may hold several lines, and none of them may pass for another host's. */
static void print_prefixed(sub_t *sub, const char *line, size_t size)
{
    const char *end = line + size;
    do {
        const char *newline = memchr(line, '\n', (size_t)(end - line));
        size_t length = (size_t)((newline != NULL ? newline : end) - line);
        print_prefix(sub);
        output_write(&sub->output, line, length);
        output_write(&sub->output, "\n", 1);
        line += length + (newline != NULL);
    } while (line < end);
}

/* Frees `text`. NULL stands for a lack of memory. */
static void print_line(sub_t *sub, char *text)
{
    if (text == NULL) {
        sub->output.error = ENOMEM;
        return;
    }
    print_prefix(sub);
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
        print_line(sub, message_to_json(message, sub->latest->label.host));
    } else if (sub->format == FORMAT_RAW) {
        output_write(&sub->output, message->data, message->size);
    } else if (message->kind == RMC_PAYLOAD_BUFFER) {
        print_line(sub, payload_to_json(message));
    } else if (sub->format == FORMAT_ESCAPED) {
        print_line(sub, escape(message));
    } else if (sub->format == FORMAT_PREFIXED) {
        print_prefixed(sub, message->data, message->size);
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

static sender_t *sender_of(sub_t *sub, const rmc_message_t *message)
{
    sender_t *sender = senders_get(&sub->senders, sub->client.node, &message->sender);

    /* An agreed channel numbers the messages of all senders together. */
    if (sender->taken == 0 && rmc_channel_view(message->channel, &(rmc_view_t){0}) == RMC_EINVAL)
        sender->missed = message->seq;
    return sender;
}

static inline bool is_from_latest(const sub_t *sub, const rmc_message_t *message)
{
    return memcmp(&message->sender.incarnation, &sub->latest->incarnation,
                  sizeof(rmc_incarnation_t)) == 0;
}

__attribute__((noinline)) static void print_slow_path(sub_t *sub, const rmc_message_t *message)
{
    if (!is_from_latest(sub, message))
        sub->latest = sender_of(sub, message);
    sub->latest->taken++;
    sub->latest->has_wanted_tag = true;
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
                      message->kind != RMC_PAYLOAD_BYTES || !is_from_latest(sub, message);

    if (is_special || sub->printed + 1 == sub->wanted || sub->output.error != 0 ||
        !output_has_room(&sub->output, message->size + 1)) {
        print_slow_path(sub, message);
        return;
    }
    sub->printed++;
    sub->latest->taken++;
    output_add_line(&sub->output, message->data, message->size);
}

/* With --tag. The first such message of a sender waits until the sender has been told. */
static void on_other_tag(const rmc_message_t *message, void *arg)
{
    sub_t *sub = arg;
    sender_t *sender = sender_of(sub, message);
    bool must_tell = !sender->has_other_tag && !sub->client.is_observer;

    sender->has_other_tag = true;
    if (!must_tell) {
        sender->taken++;
        return;
    }
    sub->has_unwanted = true;
    sub->unwanted = sender->incarnation;
    rmc_message_defer(message);
}

static void on_end_mark(const rmc_message_t *message, void *arg)
{
    sub_t *sub = arg;
    sender_t *sender = senders_get(&sub->senders, sub->client.node, &message->sender);

    if (message->size == sizeof(sender->sent) && sender->end != END_LOST) {
        sender->sent = le64toh(*(const uint64_t *)message->data);
        sender->end = message->tag == MARK_WHOLE ? END_WHOLE : END_CUT_SHORT;
    }
    output_flush(&sub->output);
    if (sub->output.error != 0)
        rmc_message_defer(message);
}

static void complain(sub_t *sub, rmc_tag_t tag, const rmc_incarnation_t *about)
{
    if (sub->complaints == NULL)
        sub->complaints = marks_open(&sub->client, MARKS_COMPLAINTS, NULL, NULL);
    rmc_send(sub->complaints, tag, about, sizeof(*about), 0);
}

static void complain_of_tag(sub_t *sub)
{
    complain(sub, COMPLAINT_UNWANTED, &sub->unwanted);
    rmc_channel_drain(sub->complaints, COMPLAINT_PATIENCE_MS);
    sub->has_unwanted = false;
    if (!sub->is_finished)
        rmc_channel_resume(sub->client.channel);
}

static void complain_of_output(sub_t *sub)
{
    const sender_t *sender;

    LIST_FOREACH (sender, &sub->senders.all, in_senders) {
        if (sender->has_wanted_tag)
            complain(sub, COMPLAINT_UNWRITTEN, &sender->incarnation);
    }
    rmc_channel_drain(sub->complaints, COMPLAINT_PATIENCE_MS);
}

static bool has_senders(sub_t *sub)
{
    rmc_channel_info_t info;
    return rmc_channel_query(sub->client.channel, &info) == 0 && info.senders > 0;
}

/* The other senders need not suffer for one that has died, unless its messages were counted on. */
static void on_loss(sub_t *sub, const rmc_event_t *event)
{
    unsigned given = sub->client.options->given;
    bool has_died = event->status == RMC_EPEER && event->last_seq == RMC_SEQ_OPEN;

    sub->has_loss = true;
    if (given & OPTION_UNTIL_EOF)
        senders_get(&sub->senders, sub->client.node, &event->peer)->end = END_LOST;
    if ((given & (OPTION_KEEP_GOING | OPTION_OBSERVER)) == 0 &&
        (!has_died || (given & OPTION_COUNT)))
        finish(sub);
}

static void on_event(const rmc_event_t *event, void *arg)
{
    sub_t *sub = arg;
    const options_t *options = sub->client.options;
    bool is_departure = event->kind == RMC_EVENT_LEFT || event->kind == RMC_EVENT_FAILED;

    if (sub->is_finished)
        return;
    if (event->kind == RMC_EVENT_LOSS) {
        on_loss(sub, event);
    } else if (options->given & OPTION_UNTIL_EOF) {
        sub->has_ended = (is_departure || event->kind == RMC_EVENT_VIEW) &&
                         senders_count(&sub->senders) >= options->senders && !has_senders(sub);
        if (sub->has_ended)
            finish(sub);
    } else if (is_departure) {
        sub->latest = &sub->nobody;
        senders_forget(&sub->senders, &event->peer);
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
    sub->is_unread = closed.revents != 0;
    if (sub->is_unread)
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
        if (sub->has_unwanted) {
            complain_of_tag(sub);
            continue;
        }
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
    /* The log has already named a loss. */
    if ((sub->has_ended && senders_judge(&sub->senders) != STATUS_OK) || sub->has_loss)
        return STATUS_LOST;
    if (timed_out)
        return report(STATUS_TIMEOUT, "timed out after %" PRIu64 " messages%s", sub->printed,
                      hosts_attendance(sub->client.node, sub->client.config).text);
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
    if (options->given & OPTION_PREFIX)
        return FORMAT_PREFIXED;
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
        .latest = &sub.nobody,
    };
    client_t *client = &sub.client;
    if (marks_join(client, RMC_RECV, on_end_mark, &sub) == NULL || sub.wanted == 0)
        return client_close(client);

    int rc = rmc_subscribe(client->channel, options->tag, 0, on_message, &sub);
    if (rc == 0 && options->tag != RMC_TAG_WILDCARD)
        rc = rmc_subscribe(client->channel, RMC_TAG_WILDCARD, 0, on_other_tag, &sub);
    if (rc != 0)
        client_fail(client, report(STATUS_SETUP, "cannot subscribe: %s", rmc_strerror(rc)));
    bool timed_out = !receive(&sub);
    output_flush(&sub.output);
    client_fail(client, exit_status(&sub, timed_out));
    finish(&sub);
    if (sub.output.error != 0 && !sub.is_unread && !client->is_observer)
        complain_of_output(&sub);
    client_leave(client);
    senders_fini(&sub.senders);
    return client_close(client);
}

const command_t command_sub = {
    .name = "sub",
    .summary = "print each message as a line",
    .details =
        "Prints each message on CHANNEL as a line, whatever its tag unless --tag names one.\n"
        "Events go to standard error. After a loss it exits with 4, but it outlives a\n"
        "killed sender. --until-eof exits with 0 only if each stream is there whole.\n"
        "With --json, each line is an object with the sender, tag, seq and payload.\n"
        "With --raw, the payloads are written end to end, unless to a terminal.\n\n"
        "Examples:\n"
        "  rmcast sub news\n"
        "  rmcast sub logs --until-eof --config cluster.json > copy.log\n"
        "  rmcast sub logs --senders 7 --prefix --config cluster.json > all.log\n"
        "  rmcast sub stats --json --observer --count 10\n",
    .operands = OPERANDS_CHANNEL,
    .options = CLIENT_OPTIONS | OPTION_COUNT | OPTION_UNTIL_EOF | OPTION_OBSERVER | OPTION_REPLAY |
               OPTION_KEEP_GOING | OPTION_RAW | OPTION_PREFIX,
    .run = subscribe,
};
