/* Streaming a transfer: the list, the data that some receiver needs, and the end. */
#include "services/files/sending.h"

#include <jansson.h>
#include <stdio.h>
#include <sys/param.h>

/* After this many messages the node's other work gets a turn. */
#define TURN_MESSAGES 16

#define SECOND_NS (1000 * RMC_SERVICES_MS)

/* Replaces control characters with '?', including the C1 controls (0xc2 0x80 to 0x9f). Other bytes
 * above 0x7f are kept if the text is valid UTF-8. */
static void make_printable(char *text)
{
    json_t *utf8 = json_string(text);

    for (unsigned char *at = (unsigned char *)text; *at != '\0'; at++) {
        if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0)
            at[0] = at[1] = '?';
        if (*at < ' ' || *at == 0x7f || (*at > 0x7f && utf8 == NULL))
            *at = '?';
    }
    json_decref(utf8);
}

void rmc_sending_fail(rmc_sending_t *sending, int status)
{
    char *text = sending->operation.results->text;

    snprintf(text, sizeof sending->operation.results->text, "%s", sending->source.manifest.cause);
    make_printable(text);
    rmc_operation_finish(&sending->operation, status);
}

static size_t room_in_message(const rmc_sending_t *sending)
{
    uint64_t most = rmc_node_max_message_size(sending->operation.services->node);
    return MIN(most - RMC_SERVICE_OVERHEAD, RMC_CHUNK_SIZE);
}

static int send_list(rmc_sending_t *sending)
{
    rmc_source_t *source = &sending->source;

    int rc = rmc_source_put_entries(source, rmc_sending_begin_draft(sending),
                                    room_in_message(sending), sending->lists_digests);
    if (source->listed == source->manifest.count)
        sending->stage = RMC_SENDING_DATA;
    return rc != 0 ? rc : rmc_sending_send_draft(sending, RMC_FILE_LIST);
}

static int send_data(rmc_sending_t *sending, uint64_t now_ns)
{
    rmc_source_t *source = &sending->source;
    rmc_wire_t *draft = rmc_sending_begin_draft(sending);
    size_t empty_size = rmc_wire_rest(draft).size;
    uint64_t rate = sending->bytes_per_second;
    size_t room = room_in_message(sending);

    if (source->next == source->manifest.count) {
        sending->stage = RMC_SENDING_DONE;
        sending->report_ns = 0;
        return rmc_sending_send_draft(sending, RMC_FILE_END);
    }
    if (rate != 0)
        room = MIN(room, 1 + rate / (SECOND_NS / RMC_FILE_RATE_STEP_NS));
    int rc = rmc_source_put_data(source, draft, room);
    if (rc != 0)
        return rc;

    size_t size = rmc_wire_rest(draft).size - empty_size;
    if (size == 0 && draft->status == 0 && source->next < source->manifest.count) {
        sending->read_retry_ns = MIN(MAX(2 * sending->read_retry_ns, RMC_FILE_READ_RETRY_FIRST_NS),
                                     RMC_FILE_READ_RETRY_LIMIT_NS);
        sending->next_data_ns = now_ns + sending->read_retry_ns;
        return 0;
    }
    sending->read_retry_ns = 0;
    if (rate != 0)
        sending->next_data_ns =
            MAX(sending->next_data_ns, now_ns - MIN(now_ns, RMC_FILE_RATE_STEP_NS)) +
            size * SECOND_NS / rate;
    return rmc_sending_send_draft(sending, RMC_FILE_DATA);
}

/* When it cannot, an event or a receiver's message starts the stream again. */
static bool can_send(const rmc_sending_t *sending)
{
    if (!rmc_send_queue_is_empty(&sending->topic->send_queue))
        return false;
    return sending->stage == RMC_SENDING_LIST ||
           (sending->stage == RMC_SENDING_DATA &&
            (sending->comparing == 0 || sending->source.needs_all));
}

void rmc_sending_stream(rmc_sending_t *sending)
{
    rmc_operation_t *operation = &sending->operation;
    uint64_t now_ns = rmc_node_clock_ns(operation->services->node);
    int rc = 0;
    int sent = 0;

    for (; rc == 0 && sent < TURN_MESSAGES && can_send(sending) && sending->next_data_ns <= now_ns;
         sent++)
        rc = sending->stage == RMC_SENDING_LIST ? send_list(sending) : send_data(sending, now_ns);
    if (rc != 0) {
        rmc_sending_fail(sending, rc);
        return;
    }
    if (can_send(sending))
        rmc_operation_set_due(operation, MIN(sending->next_data_ns, sending->deadline_ns));
    if (sent == 0 || (sent == 1 && sending->read_retry_ns != 0))
        return;
    sending->transfer.bytes = rmc_source_progress(&sending->source);
    sending->transfer.sent_bytes = sending->source.sent_bytes;
    rmc_transfer_report(operation->services, &sending->transfer, &sending->report_ns,
                        sending->on_progress, sending->arg);
}
