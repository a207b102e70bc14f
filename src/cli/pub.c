/* rmcast pub: sends each line of standard input as a message. */
#include "cli/common/client.h"
#include "cli/common/deadline.h"
#include "cli/common/hosts.h"
#include "cli/common/interrupt.h"
#include "cli/common/json.h"
#include "cli/common/report.h"
#include "cli/common/timing.h"
#include "cli/input.h"
#include "cli/line.h"
#include "cli/marks.h"
#include "cli/newlines.h"

#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

typedef struct pub {
    client_t client;
    rmc_tag_t tag;
    bool is_json;
    input_t input;
    size_t scanned;                /* how much of the pending input is known to hold no newline */
    uint64_t line;                 /* the number of the line being read or sent */
    rmc_buffer_t packed;           /* that line, with --json */
    uint64_t sent;                 /* messages */
    bool is_input_sent;            /* all of it */
    bool is_drained, has_given_up; /* on the latest drain */

    rmc_channel_t *complaints, *ends;
    uint32_t receivers, evicted; /* the second have yet to come back */
    uint32_t most_receivers;     /* at any one time */
    name_list_t unwanting;       /* the receivers that want another tag */
    name_list_t unwriting;       /* those that may not have written what they confirmed */
} pub_t;

static void on_event(const rmc_event_t *event, void *arg)
{
    pub_t *pub = arg;
    if (event->channel != pub->client.channel)
        return;
    if (event->kind == RMC_EVENT_RECEIVERS) {
        pub->evicted -= MIN(pub->evicted, event->receivers - MIN(event->receivers, pub->receivers));
        pub->receivers = event->receivers;
        pub->most_receivers = MAX(pub->most_receivers, event->receivers);
    }
    pub->evicted += event->kind == RMC_EVENT_UNDELIVERED && event->status == RMC_ECANCELED &&
                    event->last_seq == RMC_SEQ_OPEN;
    /* A receiver that dies after its last confirmation may not have written its last lines. */
    if (event->kind == RMC_EVENT_UNDELIVERED)
        name_list_add(&pub->unwriting, rmc_node_label(pub->client.node, &event->peer).text);
}

static void on_complaint(const rmc_message_t *message, void *arg)
{
    pub_t *pub = arg;
    rmc_incarnation_t own = rmc_node_name(pub->client.node).incarnation;

    if (message->size == sizeof(own) && memcmp(message->data, &own, sizeof(own)) == 0)
        name_list_add(message->tag == COMPLAINT_UNWANTED ? &pub->unwanting : &pub->unwriting,
                      rmc_node_label(pub->client.node, &message->sender).text);
}

/* Even without --wait, the receivers that are already running must be found first. Those that were
 * evicted count, since evict_after asks to go on without them. */
static bool has_receivers(pub_t *pub, uint64_t wanted, uint32_t *receivers)
{
    rmc_channel_info_t info;
    rmc_channel_info_t complaints;

    rmc_channel_query(pub->client.channel, &info);
    rmc_channel_query(pub->complaints, &complaints);
    *receivers = info.receivers;
    pub->most_receivers = MAX(pub->most_receivers, info.receivers);
    return info.ready && complaints.ready && (uint64_t)info.receivers + pub->evicted >= wanted;
}

/* Returns an exit status. */
static int wait_for_receivers(pub_t *pub, uint64_t wanted)
{
    client_t *client = &pub->client;
    int64_t deadline = deadline_after(client->options->timeout_ms);
    int64_t notice = deadline_after(WAIT_NOTICE_MS);
    uint32_t noticed = UINT32_MAX;
    uint32_t receivers;

    while (client_progress(client) && !has_receivers(pub, wanted, &receivers)) {
        if (!client_is_running(client))
            return client->status != STATUS_OK ? client->status
                                               : STATUS_SIGNAL + interrupt_signal();
        if (deadline_left_ms(deadline) == 0)
            return receivers >= MAX(wanted, 1)
                       ? STATUS_OK
                       : client_report_wait(client, STATUS_TIMEOUT, receivers, MAX(wanted, 1));
        if (deadline_left_ms(notice) == 0) {
            if (receivers != noticed && receivers < wanted)
                client_report_wait(client, STATUS_OK, receivers, wanted);
            noticed = receivers;
            notice = deadline_after(WAIT_NOTICE_MS);
        }
        client_sleep(client, NULL, MIN(deadline, notice));
    }
    return client->status;
}

static inline int try_send(pub_t *pub, const char *text, size_t size, bool has_newline)
{
    rmc_channel_t *channel = pub->client.channel;
    if (pub->is_json)
        return rmc_send_buffer(channel, pub->tag, &pub->packed, WAIT_SLICE_MS);
    if (!has_newline)
        return line_send_unterminated(channel, pub->tag, text, size, WAIT_SLICE_MS);
    return rmc_send(channel, pub->tag, text, size, WAIT_SLICE_MS);
}

static int refuse_long_line(const pub_t *pub)
{
    return report(STATUS_FAILED,
                  "line %" PRIu64 " is longer than max_message_size (%" PRIu64 " bytes)", pub->line,
                  pub->client.max_message_size);
}

/* Goes on from a first attempt that gave `rc`. Returns an exit status. */
__attribute__((cold)) static int retry_send(pub_t *pub, const char *text, size_t size,
                                            bool has_newline, int rc)
{
    int64_t deadline = deadline_after(pub->client.options->timeout_ms);
    while (rc == RMC_EAGAIN && deadline_left_ms(MIN(deadline, interrupt_deadline())) != 0)
        rc = try_send(pub, text, size, has_newline);
    if (rc == 0)
        return STATUS_OK;
    if (!client_progress(&pub->client))
        return pub->client.status;
    if (rc == RMC_EMSGSIZE)
        return refuse_long_line(pub);
    if (rc == RMC_EAGAIN)
        return report(interrupt_signal() != 0 ? STATUS_LOST : STATUS_TIMEOUT,
                      "gave up at line %" PRIu64 ": a receiver is not keeping up", pub->line);
    return report(STATUS_FAILED, "cannot send line %" PRIu64 ": %s", pub->line, rmc_strerror(rc));
}

static inline int send_line(pub_t *pub, const char *text, size_t size, bool has_newline)
{
    if (pub->is_json) {
        size_t packed_size;
        int status = line_to_buffer(text, size, pub->line, &pub->packed);
        rmc_buffer_unread(&pub->packed, &packed_size);
        if (status != STATUS_OK || packed_size == 0)
            return status;
    }
    int rc = try_send(pub, text, size, has_newline);
    int status = rc == 0 ? STATUS_OK : retry_send(pub, text, size, has_newline, rc);
    pub->sent += status == STATUS_OK;
    return status;
}

/* Sends the whole lines that have been read, and at the end of the input whatever is left. */
static int send_lines(pub_t *pub)
{
    input_t *input = &pub->input;
    const char *line = input->data + input->start;
    const char *end = input->data + input->end;
    newlines_t newlines = {.next = line + pub->scanned, .end = end};
    for (const char *newline; (newline = newlines_next(&newlines)) != NULL;) {
        int status = send_line(pub, line, (size_t)(newline - line), true);
        if (status != STATUS_OK)
            return status;
        pub->line++;
        line = newline + 1;
    }
    input->start = (size_t)(line - input->data);
    pub->scanned = input_pending(input);

    if (pub->scanned > pub->client.max_message_size)
        return refuse_long_line(pub);
    return input->at_eof && line < end ? send_line(pub, line, pub->scanned, false) : STATUS_OK;
}

/* With --raw, all of the input is one message. */
static int send_whole(pub_t *pub)
{
    const input_t *input = &pub->input;
    if (input_pending(input) > pub->client.max_message_size)
        return report(STATUS_FAILED,
                      "the input is longer than max_message_size (%" PRIu64 " bytes)",
                      pub->client.max_message_size);
    return input->at_eof ? send_line(pub, input->data + input->start, input_pending(input), true)
                         : STATUS_OK;
}

static bool has_message(const pub_t *pub)
{
    return pub->client.options->given & OPTION_RAW ? pub->input.at_eof
                                                   : input_pending(&pub->input) > 0;
}

static void send_input(pub_t *pub)
{
    client_t *client = &pub->client;
    while (client_is_running(&pub->client) && !pub->input.at_eof) {
        struct pollfd readable = {.fd = STDIN_FILENO, .events = POLLIN};
        client_sleep(client, &readable, DEADLINE_NEVER);
        if (readable.revents != 0) {
            int status = input_read(&pub->input);
            if (status == STATUS_OK && client->options->wait > 0 && has_message(pub))
                status = wait_for_receivers(pub, client->options->wait);
            if (status == STATUS_OK)
                status = client->options->given & OPTION_RAW ? send_whole(pub) : send_lines(pub);
            pub->is_input_sent = status == STATUS_OK && pub->input.at_eof;
            client_fail(client, status);
        }
        client_progress(client);
    }
}

static int report_missed(pub_t *pub, const rmc_completion_t *completion)
{
    name_list_t names = {0};

    for (size_t i = 0; i < completion->missed_count; i++)
        name_list_add(&names, rmc_node_label(pub->client.node, &completion->missed[i]).text);
    return report(STATUS_LOST, "%s did not get everything",
                  names.count > 0 ? names.text : "some receivers");
}

static void on_drained(const rmc_completion_t *completion, void *arg)
{
    pub_t *pub = arg;
    client_t *client = &pub->client;

    pub->is_drained = true;
    if (completion->status == RMC_ENORECEIVERS && client->status == STATUS_OK)
        client_fail(client,
                    report(STATUS_NO_RECEIVERS, "%s; --wait N waits for some",
                           pub->most_receivers > 0 ? "some messages were sent with no receivers"
                                                   : "no receivers"));
    else if (completion->status != 0 && completion->status != RMC_ENORECEIVERS)
        client_fail(client, report_missed(pub, completion));
}

/* A sub that has left in good order, as with --count, misses the mark and has no need of it. */
static void on_end_drained(const rmc_completion_t *completion, void *arg)
{
    pub_t *pub = arg;

    pub->is_drained = true;
    for (size_t i = 0; pub->has_given_up && i < completion->missed_count; i++)
        name_list_add(&pub->unwriting,
                      rmc_node_label(pub->client.node, &completion->missed[i]).text);
}

static void drain(pub_t *pub, rmc_channel_t *channel, rmc_completion_fn done)
{
    client_t *client = &pub->client;

    pub->is_drained = false;
    int rc = rmc_channel_drain_notify(channel, done, pub);
    if (rc != 0)
        client_fail(client, report(STATUS_FAILED, "cannot drain: %s", rmc_strerror(rc)));

    bool can_wait = rc == 0 && client->status != STATUS_TIMEOUT;
    int64_t deadline = deadline_after(can_wait ? client->options->timeout_ms : 0);
    for (;;) {
        bool is_alive = client_progress(client);
        deadline = MIN(deadline, interrupt_deadline());
        if (pub->is_drained || !is_alive || deadline_left_ms(deadline) == 0)
            break;
        client_sleep(client, NULL, deadline);
    }
    /* If time ran out, closing the channel completes the drain with its result. Otherwise the
     * channel is left to rmc_node_close, which has the time to leave an agreed channel cleanly. */
    pub->has_given_up = !pub->is_drained;
    if (pub->has_given_up)
        rmc_channel_close(channel, 0);
}

/* Runs after a failure too, so that the lines sent before the failure reach their receivers. Each
 * failure leaves the end mark to rmc_node_close, whose wait is short. */
static void finish(pub_t *pub)
{
    client_t *client = &pub->client;
    uint64_t sent = htole64(pub->sent);

    if (pub->sent > 0)
        drain(pub, client->channel, on_drained);
    int rc = rmc_send(pub->ends, pub->is_input_sent ? MARK_WHOLE : MARK_CUT_SHORT, &sent,
                      sizeof(sent), LEAVE_MS);
    if (rc != 0 && client->status == STATUS_OK)
        client_fail(client, report(STATUS_FAILED, "cannot mark the end: %s", rmc_strerror(rc)));
    if (client->status == STATUS_OK && pub->is_input_sent) {
        drain(pub, pub->ends, on_end_drained);
        client_progress(client);
    }

    if (client->status == STATUS_OK && pub->sent > 0 && pub->unwriting.count > 0)
        client_fail(client,
                    report(STATUS_LOST, "%s did not write everything", pub->unwriting.text));
    if (client->status == STATUS_OK && pub->unwanting.count >= MAX(pub->most_receivers, 1))
        client_fail(client, report(STATUS_NO_RECEIVERS,
                                   "no receivers of tag %" PRIu32 ": it is not wanted by %s",
                                   pub->tag, pub->unwanting.text));
}

static int publish(const options_t *options)
{
    pub_t pub = {
        .client = {.options = options, .on_event = on_event, .arg = &pub},
        .tag = options->given & OPTION_TAG ? options->tag : RMC_TAG_FIRST,
        .is_json = options->given & OPTION_JSON,
        .input = {.fd = STDIN_FILENO},
        .line = 1,
    };
    client_t *client = &pub.client;

    pub.complaints = marks_join(client, RMC_XMIT, on_complaint, &pub);
    if (pub.complaints != NULL && (pub.ends = marks_open(client, MARKS_ENDS, NULL, NULL)) != NULL) {
        client_fail(client, wait_for_receivers(&pub, options->wait));
        send_input(&pub);
        finish(&pub);
        if (interrupt_signal() != 0)
            client_fail(client, STATUS_SIGNAL + interrupt_signal());
    }
    client_leave(client);
    free(pub.input.data);
    rmc_buffer_fini(&pub.packed);
    return client_close(client);
}

const command_t command_pub = {
    .name = "pub",
    .summary = "send each line of standard input as a message",
    .details = "Sends each line of standard input as a message on CHANNEL, with tag 100 unless\n"
               "--tag says otherwise. Exits with 0 only if every receiver got every line.\n"
               "With --wait N, it pauses whenever it has fewer than N receivers.\n"
               "With --json, each line is packed as a DSS buffer. With --raw, all of the input\n"
               "is one message.\n\n"
               "Examples:\n"
               "  echo hello | rmcast pub news --wait 1\n"
               "  rmcast pub logs --wait 3 --config cluster.json < app.log\n"
               "  echo '{\"load\": 0.7}' | rmcast pub stats --json --tag 101\n",
    .operands = OPERANDS_CHANNEL,
    .options = CLIENT_OPTIONS | OPTION_WAIT | OPTION_RAW,
    .run = publish,
};
