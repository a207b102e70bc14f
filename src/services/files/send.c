/* Sending a file. The sender repeats its offer until every receiver on the channel has answered or
 * is known to be silent, streams the walk, and waits for a result from each that accepted or was
 * silent. */
#include "services/files/source.h"
#include "services/files/topic.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#define CHUNK_BYTES (128 << 10)

/* After this many messages the node's other work gets a turn. */
#define TURN_MESSAGES 16

/* The status of an answer whose receiver has not sent its result yet. */
#define PENDING 1

typedef enum stage { OFFERING, STREAMING, STREAMED } stage_t;

typedef struct sending {
    rmc_operation_t operation;
    rmc_topic_t *topic;
    stage_t stage;
    uint64_t deadline_ns;

    uint32_t wanted;
    uint64_t round; /* counts offers; a change of receivers causes a new one */
    uint32_t answered, accepted;
    size_t pending;
    uint64_t stream_seq; /* the first message after the last offer, once streaming */

    rmc_file_transfer_t transfer;
    rmc_file_transfer_fn on_progress;
    void *arg;
    uint64_t report_ns;

    bool has_source;
    rmc_source_t source;
} sending_t;

static rmc_wire_t *begin(sending_t *sending)
{
    return rmc_draft_begin(sending->operation.services, sending->operation.id);
}

static int send_draft(sending_t *sending, rmc_tag_t tag)
{
    return rmc_draft_send_on(sending->operation.services, &sending->topic->send_queue, tag, 0);
}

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

static void fail(sending_t *sending, int status)
{
    char *text = sending->operation.results->text;

    snprintf(text, sizeof sending->operation.results->text, "%s", sending->source.walk.cause);
    make_printable(text);
    rmc_operation_finish(&sending->operation, status);
}

static void schedule_stream(sending_t *sending)
{
    rmc_operation_set_due(&sending->operation, 0);
}

/* Streaming */

/* The file is read straight into the log. */
static int send_data(sending_t *sending)
{
    rmc_channel_t *channel = sending->topic->send_queue.channel;
    uint64_t size =
        rmc_node_max_message_size(sending->operation.services->node) - RMC_SERVICE_OVERHEAD;
    const rmc_wire_t *draft = begin(sending);
    rmc_bytes_t header = rmc_wire_rest(draft);
    void *data;

    size = size < CHUNK_BYTES ? size : CHUNK_BYTES;
    size = size < sending->source.left ? size : sending->source.left;
    int rc =
        draft->status != 0 ? draft->status : rmc_reserve(channel, header.size + size, &data, 0);
    if (rc != 0)
        return rc;
    memcpy(data, header.data, header.size);
    rc = rmc_source_read(&sending->source, (char *)data + header.size, size);
    if (rc != 0) {
        rmc_unreserve(channel);
        return rc;
    }
    sending->transfer.bytes += size;
    return rmc_commit(channel, RMC_FILE_DATA, header.size + size);
}

static int send_sum(sending_t *sending)
{
    uint8_t sum[RMC_CHECKSUM_SIZE];

    int rc = rmc_source_end_file(&sending->source, sum);
    if (rc != 0)
        return rc;
    rmc_wire_put_rest(begin(sending), sum, sizeof sum);
    return send_draft(sending, RMC_FILE_SUM);
}

static int send_step(sending_t *sending)
{
    const rmc_file_entry_t *entry = &sending->source.entry;

    int rc = rmc_source_next(&sending->source);
    if (rc != 0)
        return rc;
    rmc_wire_t *draft = begin(sending);
    rmc_wire_put(draft, entry->step);
    rmc_wire_put(draft, entry->mode);
    rmc_wire_put(draft, entry->size);
    rmc_wire_put_bytes(draft, entry->name, strlen(entry->name));
    rmc_wire_put_bytes(draft, entry->target, strlen(entry->target));
    rc = send_draft(sending, RMC_FILE_STEP);
    if (rc == 0 && entry->step == RMC_STEP_END)
        sending->stage = STREAMED;
    return rc;
}

static void stream(sending_t *sending)
{
    const rmc_source_t *source = &sending->source;
    int rc = 0;

    for (int i = 0; rc == 0 && i < TURN_MESSAGES && sending->stage == STREAMING; i++) {
        if (!rmc_send_queue_is_empty(&sending->topic->send_queue))
            rc = RMC_EAGAIN;
        else if (source->file < 0)
            rc = send_step(sending);
        else
            rc = source->left > 0 ? send_data(sending) : send_sum(sending);
    }
    if (rc == RMC_EDISABLED || (rc == 0 && sending->stage == STREAMING))
        schedule_stream(sending);
    else if (rc != 0 && rc != RMC_EAGAIN)
        fail(sending, rc);
    if (!sending->operation.finished)
        rmc_transfer_report(sending->operation.services, &sending->transfer, &sending->report_ns,
                            sending->on_progress, sending->arg);
}

/* The receivers */

static void start_streaming(sending_t *sending, const rmc_channel_info_t *info)
{
    sending->stage = STREAMING;
    sending->stream_seq = info->next_seq;
    schedule_stream(sending);
}

static void schedule_silence_check(sending_t *sending)
{
    rmc_operation_t *operation = &sending->operation;
    uint64_t at_ns = rmc_node_clock_ns(operation->services->node) + RMC_FILE_SILENCE_CHECK_NS;

    if (at_ns < operation->due_ns)
        rmc_operation_set_due(operation, at_ns);
}

static void start_if_all_have_answered(sending_t *sending)
{
    rmc_channel_info_t info;

    rmc_channel_query(sending->topic->send_queue.channel, &info);
    if (!info.ready || sending->answered < info.receivers || sending->accepted < sending->wanted)
        return;
    if (sending->pending == 0) {
        bool refused = sending->operation.results->result.count > 0;
        rmc_operation_finish(&sending->operation, refused ? RMC_EPARTIAL : RMC_ENORECEIVERS);
        return;
    }
    start_streaming(sending, &info);
}

static void offer(sending_t *sending)
{
    rmc_wire_t *draft = begin(sending);

    sending->answered = sending->accepted = 0;
    rmc_wire_put(draft, ++sending->round);
    rmc_wire_put(draft, sending->transfer.total_bytes);
    rmc_wire_put_bytes(draft, sending->source.name, strlen(sending->source.name));
    int rc = send_draft(sending, RMC_FILE_OFFER);
    if (rc != 0)
        fail(sending, rc);
    else
        start_if_all_have_answered(sending);
}

static rmc_answer_t *answer_of(const sending_t *sending, const rmc_name_t *receiver)
{
    rmc_results_t *results = sending->operation.results;

    for (size_t i = 0; i < results->result.count; i++) {
        if (rmc_pattern_matches(receiver, &results->answers[i].peer))
            return &results->answers[i];
    }
    return NULL;
}

/* The receiver may have a result from an earlier offer, when it was full or stopped accepting. */
static int expect_result(sending_t *sending, const rmc_name_t *receiver)
{
    rmc_answer_t *answer = answer_of(sending, receiver);

    if (answer != NULL && answer->status == PENDING)
        return 0;
    if (answer == NULL &&
        (answer = rmc_results_add(sending->operation.results, receiver, 0)) == NULL)
        return RMC_ENOMEM;
    rmc_answer_empty(answer);
    answer->status = PENDING;
    sending->pending++;
    return 0;
}

/* Lists the members that have neither confirmed the offer nor accepted it. The caller frees
 * `*names`. */
static size_t list_silent(const sending_t *sending, rmc_name_t **names)
{
    rmc_channel_t *channel = sending->topic->send_queue.channel;
    int listed =
        rmc_channel_drain(channel, 0) == RMC_EAGAIN ? rmc_channel_missed(channel, NULL, 0) : 0;
    size_t count = 0;

    *names = listed > 0 ? calloc((size_t)listed, sizeof **names) : NULL;
    if (*names == NULL || rmc_channel_missed(channel, *names, (size_t)listed) != listed)
        return 0;
    for (int i = 0; i < listed; i++) {
        rmc_name_t name = (*names)[i];
        if (answer_of(sending, &name) == NULL &&
            rmc_node_lookup(sending->operation.services->node, &name, &(*names)[count]) == 0)
            count++;
    }
    return count;
}

/* A silent receiver gets the offer and the file from the log when it returns, so the others need
 * not wait for its answer. */
static void start_without_the_silent(sending_t *sending)
{
    rmc_send_queue_t *send_queue = &sending->topic->send_queue;
    rmc_channel_info_t info;
    rmc_name_t *silent;
    int rc = 0;

    if (sending->pending == 0 || sending->accepted < sending->wanted)
        return;
    size_t count = list_silent(sending, &silent);
    rmc_channel_query(send_queue->channel, &info);
    /* A receiver may have accepted an earlier offer, and fallen silent since. */
    size_t heard = sending->answered > sending->pending ? sending->answered : sending->pending;
    bool starts =
        info.ready && rmc_send_queue_is_empty(send_queue) && heard + count == info.receivers;
    for (size_t i = 0; starts && rc == 0 && i < count; i++)
        rc = expect_result(sending, &silent[i]);
    free(silent);
    if (rc != 0)
        fail(sending, rc);
    else if (starts)
        start_streaming(sending, &info);
    else
        schedule_silence_check(sending);
}

static void count_result(sending_t *sending)
{
    if (--sending->pending == 0 && sending->stage != OFFERING)
        rmc_operation_finish(&sending->operation, rmc_results_status(sending->operation.results));
}

/* A receiver that was silent does not accept, and so has no place in the result. */
static void excuse(sending_t *sending, const rmc_name_t *receiver)
{
    rmc_results_t *results = sending->operation.results;
    rmc_answer_t *answer = answer_of(sending, receiver);

    if (answer == NULL || answer->status != PENDING)
        return;
    *answer = results->answers[--results->result.count];
    count_result(sending);
}

void rmc_file_on_accept(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                        rmc_wire_t *wire)
{
    sending_t *sending = rmc_operation_find(services, RMC_OPERATION_FILE_SEND, key);
    uint64_t round = rmc_wire_get(wire);
    bool accepts = rmc_wire_get(wire);

    if (sending == NULL || wire->status != 0)
        return;
    /* A receiver that answers late still got the offer, and so gets every message after the
     * offer. */
    if (accepts && expect_result(sending, &message->sender) != 0) {
        fail(sending, RMC_ENOMEM);
        return;
    }
    if (sending->stage == OFFERING && round == sending->round) {
        sending->answered++;
        sending->accepted += accepts;
        schedule_silence_check(sending);
        start_if_all_have_answered(sending);
    } else if (sending->stage != OFFERING && !accepts) {
        excuse(sending, &message->sender);
    }
}

static void record_result(sending_t *sending, const rmc_name_t *receiver, int status,
                          rmc_bytes_t cause)
{
    rmc_answer_t *answer = answer_of(sending, receiver);

    if (answer == NULL || answer->status != PENDING)
        return;
    answer->status = status;
    rmc_answer_fill(answer, cause.data, cause.size);
    count_result(sending);
}

void rmc_file_on_result(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                        rmc_wire_t *wire)
{
    sending_t *sending = rmc_operation_find(services, RMC_OPERATION_FILE_SEND, key);
    int status = rmc_wire_get_status(wire);

    if (sending != NULL && wire->status == 0)
        record_result(sending, &message->sender, status, rmc_wire_rest(wire));
}

/* The operation */

static int start(rmc_operation_t *operation, const void *given)
{
    static const rmc_file_send_opts_t defaults = RMC_FILE_SEND_OPTS_INIT;
    sending_t *sending = (sending_t *)operation;
    rmc_services_t *services = operation->services;
    const rmc_file_send_args_t *arguments = given;
    const rmc_file_send_opts_t *opts = arguments->opts != NULL ? arguments->opts : &defaults;
    rmc_channel_opts_t channel_opts = {.version = 1, .log_size = RMC_FILE_LOG_SIZE};
    rmc_topic_t *topic;

    if (arguments->path == NULL || opts->version != 1)
        return RMC_EINVAL;
    int rc = rmc_services_check_data(services, "", 1);
    if (rc != 0 || (rc = rmc_topic_get(services, opts->topic, &topic)) != 0)
        return rc;
    rc = rmc_send_queue_open(services, &topic->send_queue, topic->channel_name, 0, &channel_opts);
    if (rc != 0) {
        rmc_topic_put(topic);
        return rc;
    }

    sending->topic = topic;
    sending->deadline_ns = operation->due_ns;
    sending->wanted = opts->receivers;
    sending->on_progress = opts->on_progress;
    sending->arg = opts->arg;
    sending->has_source = true;
    rc = rmc_source_open(&sending->source, arguments->path, opts->name);
    sending->transfer = (rmc_file_transfer_t){
        rmc_node_name(services->node), sending->source.name, 0, sending->source.total_bytes, 0, ""};
    if (rc != 0)
        fail(sending, rc);
    else
        offer(sending);
    return 0;
}

static void on_due(rmc_operation_t *operation)
{
    sending_t *sending = (sending_t *)operation;

    operation->due_ns = sending->deadline_ns;
    if (rmc_node_clock_ns(operation->services->node) < sending->deadline_ns) {
        if (sending->stage == OFFERING)
            start_without_the_silent(sending);
        else
            stream(sending);
        return;
    }
    if (sending->stage == OFFERING)
        snprintf(operation->results->text, sizeof operation->results->text,
                 sending->accepted < sending->wanted
                     ? "timed out with %" PRIu32 " of %" PRIu32 " receivers"
                     : "timed out with %" PRIu32 " receivers, and others that do not answer",
                 sending->accepted, sending->wanted);
    rmc_operation_finish(operation, RMC_ETIMEDOUT);
}

static void on_event(rmc_operation_t *operation, const rmc_event_t *event)
{
    sending_t *sending = (sending_t *)operation;
    bool ours = event->channel == sending->topic->send_queue.channel;
    bool missed_offer =
        ours && event->kind == RMC_EVENT_UNDELIVERED && event->first_seq < sending->stream_seq;

    if (rmc_is_departure(event) || missed_offer)
        record_result(sending, &event->peer, RMC_EPEER, (rmc_bytes_t){0});
    if (operation->finished)
        return;
    if (sending->stage == STREAMING && ours && event->kind == RMC_EVENT_WRITABLE)
        schedule_stream(sending);
    /* If one receiver joins as another leaves, the count does not change. The departure, or the
     * undelivered messages, then cause the new offer. */
    if (sending->stage == OFFERING &&
        (rmc_is_departure(event) ||
         (ours && (event->kind == RMC_EVENT_RECEIVERS || event->kind == RMC_EVENT_READY ||
                   event->kind == RMC_EVENT_UNDELIVERED))))
        offer(sending);
}

static int compare_answers(const void *a, const void *b)
{
    const rmc_name_t *left = &((const rmc_answer_t *)a)->peer;
    const rmc_name_t *right = &((const rmc_answer_t *)b)->peer;

    if (left->rank != right->rank)
        return left->rank < right->rank ? -1 : 1;
    return memcmp(&left->incarnation, &right->incarnation, sizeof left->incarnation);
}

static void on_finish(rmc_operation_t *operation)
{
    sending_t *sending = (sending_t *)operation;
    rmc_results_t *results = operation->results;
    int status = results->result.status;

    for (size_t i = 0; i < results->result.count; i++) {
        if (results->answers[i].status == PENDING)
            results->answers[i].status = status == RMC_ETIMEDOUT ? status : RMC_ECANCELED;
    }
    if (results->result.count > 0)
        qsort(results->answers, results->result.count, sizeof *results->answers, compare_answers);
    if (sending->round > 0 && sending->stage != STREAMED) {
        begin(sending);
        send_draft(sending, RMC_FILE_ABORT);
    }
}

static void destroy(rmc_operation_t *operation)
{
    sending_t *sending = (sending_t *)operation;

    if (sending->has_source)
        rmc_source_fini(&sending->source);
}

const rmc_operation_kind_t rmc_file_send_kind = {
    RMC_OPERATION_FILE_SEND, sizeof(sending_t), start, on_due, on_event, on_finish, destroy,
};
