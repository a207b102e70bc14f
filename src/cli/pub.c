/* rmcast pub: sends each line of standard input as a message. */
#include "cli/common/client.h"
#include "cli/common/deadline.h"
#include "cli/common/interrupt.h"
#include "cli/common/json.h"
#include "cli/common/report.h"
#include "cli/common/timing.h"
#include "cli/input.h"
#include "cli/line.h"
#include "cli/newlines.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define MISSED_NAMED 32

typedef struct pub {
    client_t client;
    rmc_tag_t tag;
    bool is_json;
    input_t input;
    size_t scanned;      /* how much of the pending input is known to hold no newline */
    uint64_t line;       /* the number of the line being read or sent */
    rmc_buffer_t packed; /* that line, with --json */
    bool is_drained;
} pub_t;

static void wait_for_receivers(pub_t *pub)
{
    client_t *client = &pub->client;
    const options_t *options = client->options;
    int64_t deadline = deadline_after(options->timeout_ms);
    rmc_channel_info_t info;
    for (;;) {
        client_progress(client);
        rmc_channel_query(client->channel, &info);
        /* Even without --wait, the receivers that are already running must be found first. */
        if (!client_is_running(&pub->client) || (info.ready && info.receivers >= options->wait))
            return;
        if (deadline_left_ms(deadline) == 0)
            break;
        client_sleep(client, NULL, deadline);
    }
    if (info.receivers < MAX(options->wait, 1))
        client_fail(client,
                    report(STATUS_TIMEOUT, "timed out with %" PRIu32 " of %" PRIu64 " receivers",
                           info.receivers, MAX(options->wait, 1)));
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
    return rc == 0 ? STATUS_OK : retry_send(pub, text, size, has_newline, rc);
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

static void send_input(pub_t *pub)
{
    client_t *client = &pub->client;
    while (client_is_running(&pub->client) && !pub->input.at_eof) {
        struct pollfd readable = {.fd = STDIN_FILENO, .events = POLLIN};
        client_sleep(client, &readable, DEADLINE_NEVER);
        if (readable.revents != 0) {
            int status = input_read(&pub->input);
            if (status == STATUS_OK)
                status = client->options->given & OPTION_RAW ? send_whole(pub) : send_lines(pub);
            client_fail(client, status);
        }
        client_progress(client);
    }
}

static int report_missed(const rmc_name_t *missed, size_t count)
{
    char names[MISSED_NAMED * 20 + 32] = "some receivers";
    size_t used = 0;
    for (size_t i = 0; i < MIN(count, MISSED_NAMED); i++) {
        const char *comma = i > 0 ? ", " : "";
        char *at = names + used;
        size_t room = sizeof(names) - used;
        if (missed[i].rank != RMC_RANK_NONE)
            used += (size_t)snprintf(at, room, "%srank %" PRIu32, comma, missed[i].rank);
        else
            used += (size_t)snprintf(at, room, "%sguest %.8s", comma,
                                     incarnation_to_text(&missed[i].incarnation).text);
    }
    if (count > MISSED_NAMED)
        snprintf(names + used, sizeof(names) - used, " and %zu more", count - MISSED_NAMED);
    return report(STATUS_LOST, "%s did not get everything", names);
}

static void on_drained(const rmc_completion_t *completion, void *arg)
{
    pub_t *pub = arg;
    pub->is_drained = true;
    if (completion->status == RMC_ENORECEIVERS && pub->client.status == STATUS_OK)
        client_fail(&pub->client,
                    report(STATUS_NO_RECEIVERS, "no receivers; --wait N waits for some"));
    else if (completion->status != 0 && completion->status != RMC_ENORECEIVERS)
        client_fail(&pub->client, report_missed(completion->missed, completion->missed_count));
}

/* Runs after a failure too, so that the lines sent before the failure reach their receivers. */
static void drain(pub_t *pub)
{
    client_t *client = &pub->client;
    int rc = rmc_channel_drain_notify(client->channel, on_drained, pub);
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
    if (!pub->is_drained)
        rmc_channel_close(client->channel, 0);
}

static int publish(const options_t *options)
{
    pub_t pub = {
        .client = {.options = options},
        .tag = options->given & OPTION_TAG ? options->tag : RMC_TAG_FIRST,
        .is_json = options->given & OPTION_JSON,
        .input = {.fd = STDIN_FILENO},
        .line = 1,
    };
    if (client_open(&pub.client, RMC_XMIT)) {
        wait_for_receivers(&pub);
        bool has_begun = client_is_running(&pub.client);
        send_input(&pub);
        if (has_begun)
            drain(&pub);
        if (interrupt_signal() != 0)
            client_fail(&pub.client, STATUS_SIGNAL + interrupt_signal());
    }
    free(pub.input.data);
    rmc_buffer_fini(&pub.packed);
    return client_close(&pub.client);
}

const command_t command_pub = {
    .name = "pub",
    .summary = "send each line of standard input as a message",
    .details = "Sends each line of standard input as a message on CHANNEL, with tag 100 unless\n"
               "--tag says otherwise. Exits with 0 only if every receiver got every line.\n"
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
