/* The receivers of a transfer. The sender repeats its offer until every receiver on the channel has
 * answered or is known to be silent, streams, and waits for a result from each that accepted or was
 * silent. */
#include "core/base/sized.h"
#include "services/files/sending.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* The statuses of an answer whose receiver has not sent its result yet. */
enum {
    AWAITED = 1, /* a named rank that has yet to accept */
    COMPARING,
    PENDING,
};

static void schedule_stream(rmc_sending_t *sending)
{
    if (sending->stage == RMC_SENDING_LIST || sending->stage == RMC_SENDING_DATA)
        rmc_operation_set_due(&sending->operation, 0);
}

static size_t *count_of(rmc_sending_t *sending, int status)
{
    return status == AWAITED ? &sending->awaited : &sending->pending;
}

static void set_status(rmc_sending_t *sending, rmc_answer_t *answer, int status)
{
    *count_of(sending, answer->status) -= answer->status > 0;
    sending->comparing -= answer->status == COMPARING;
    answer->status = status;
    *count_of(sending, status) += status > 0;
    sending->comparing += status == COMPARING;
}

static void start_streaming(rmc_sending_t *sending, const rmc_channel_info_t *info)
{
    sending->stage = RMC_SENDING_LIST;
    sending->stream_seq = info->next_seq;
    schedule_stream(sending);
}

static void schedule_silence_check(rmc_sending_t *sending)
{
    rmc_operation_t *operation = &sending->operation;
    uint64_t at_ns = rmc_node_clock_ns(operation->services->node) + RMC_FILE_SILENCE_CHECK_NS;

    if (at_ns < operation->due_ns)
        rmc_operation_set_due(operation, at_ns);
}

static void start_if_all_have_answered(rmc_sending_t *sending)
{
    rmc_channel_info_t info;

    rmc_channel_query(sending->topic->send_queue.channel, &info);
    if (!info.ready || sending->answered < info.receivers || sending->accepted < sending->wanted ||
        sending->awaited > 0)
        return;
    if (sending->pending == 0) {
        bool refused = sending->operation.results->result.count > 0;
        rmc_operation_finish(&sending->operation, refused ? RMC_EPARTIAL : RMC_ENORECEIVERS);
        return;
    }
    start_streaming(sending, &info);
}

static void offer(rmc_sending_t *sending)
{
    rmc_wire_t *draft = rmc_sending_begin_draft(sending);

    sending->answered = sending->accepted = 0;
    rmc_wire_put(draft, ++sending->round);
    rmc_wire_put(draft, sending->transfer.total_bytes);
    rmc_wire_put(draft, sending->source.manifest.count);
    rmc_wire_put_bytes(draft, sending->source.checksum.key, RMC_CHECKSUM_SIZE);
    rmc_wire_put_bytes(draft, sending->transfer.name, strlen(sending->transfer.name));
    int rc = rmc_sending_send_draft(sending, RMC_FILE_OFFER);
    if (rc != 0)
        rmc_sending_fail(sending, rc);
    else
        start_if_all_have_answered(sending);
}

static rmc_answer_t *answer_of(const rmc_sending_t *sending, const rmc_name_t *receiver)
{
    rmc_results_t *results = sending->operation.results;

    for (size_t i = 0; i < results->result.count; i++) {
        if (rmc_pattern_matches(receiver, &results->answers[i].peer) ||
            rmc_pattern_matches(&results->answers[i].peer, receiver))
            return &results->answers[i];
    }
    return NULL;
}

/* The receiver may have a result from an earlier offer, when it was full or stopped accepting. */
static int expect_result(rmc_sending_t *sending, const rmc_name_t *receiver, bool will_compare)
{
    rmc_answer_t *answer = answer_of(sending, receiver);

    sending->lists_digests |= will_compare;
    sending->source.needs_all |= !will_compare;
    if (answer != NULL && answer->status > AWAITED)
        return 0;
    if (answer == NULL &&
        (answer = rmc_results_add(sending->operation.results, receiver, 0)) == NULL)
        return RMC_ENOMEM;
    rmc_answer_empty(answer);
    answer->peer = *receiver;
    set_status(sending, answer, will_compare ? COMPARING : PENDING);
    return 0;
}

static int await_ranks(rmc_sending_t *sending, const uint32_t *ranks, size_t count)
{
    rmc_services_t *services = sending->operation.services;

    for (size_t i = 0; i < count; i++) {
        rmc_name_t name = {.job = services->self.job, .rank = ranks[i]};
        int rc = rmc_node_lookup(services->node, &name, &(rmc_name_t){0});
        if (rc == RMC_EINVAL || ranks[i] == services->self.rank ||
            answer_of(sending, &name) != NULL)
            return RMC_EINVAL;
        rmc_answer_t *answer = rmc_results_add(sending->operation.results, &name, 0);
        if (answer == NULL)
            return RMC_ENOMEM;
        set_status(sending, answer, rc == RMC_EPEER ? rc : AWAITED);
    }
    return 0;
}

/* Lists the members that have neither confirmed the offer nor accepted it. The caller frees
 * `*names`. */
static size_t list_silent(const rmc_sending_t *sending, rmc_name_t **names)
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
 * not wait for its answer. It may need everything, and it may have an older copy. */
static void start_without_the_silent(rmc_sending_t *sending)
{
    rmc_send_queue_t *send_queue = &sending->topic->send_queue;
    rmc_channel_info_t info;
    rmc_name_t *silent;
    int rc = 0;

    if (sending->pending == 0 || sending->accepted < sending->wanted || sending->awaited > 0)
        return;
    size_t count = list_silent(sending, &silent);
    rmc_channel_query(send_queue->channel, &info);
    /* A receiver may have accepted an earlier offer, and fallen silent since. */
    size_t heard = sending->answered > sending->pending ? sending->answered : sending->pending;
    bool starts =
        info.ready && rmc_send_queue_is_empty(send_queue) && heard + count == info.receivers;
    for (size_t i = 0; starts && rc == 0 && i < count; i++)
        rc = expect_result(sending, &silent[i], false);
    sending->lists_digests |= starts && count > 0;
    free(silent);
    if (rc != 0)
        rmc_sending_fail(sending, rc);
    else if (starts)
        start_streaming(sending, &info);
    else
        schedule_silence_check(sending);
}

static void settle(rmc_sending_t *sending)
{
    if (sending->pending == 0 && sending->stage != RMC_SENDING_OFFER)
        rmc_operation_finish(&sending->operation, rmc_results_status(sending->operation.results));
    else
        schedule_stream(sending);
}

/* A receiver that was silent does not accept, and so has no place in the result. */
static void excuse(rmc_sending_t *sending, const rmc_name_t *receiver)
{
    rmc_results_t *results = sending->operation.results;
    rmc_answer_t *answer = answer_of(sending, receiver);

    if (answer == NULL || answer->status <= 0)
        return;
    set_status(sending, answer, 0);
    *answer = results->answers[--results->result.count];
    settle(sending);
}

void rmc_file_on_accept(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                        rmc_wire_t *wire)
{
    rmc_sending_t *sending = rmc_operation_find(services, RMC_OPERATION_FILE_SEND, key);
    uint64_t round = rmc_wire_get(wire);
    uint64_t answer = rmc_wire_get(wire);
    bool accepts = answer != RMC_FILE_DECLINES;

    if (sending == NULL || wire->status != 0)
        return;
    /* A receiver that answers late still got the offer, and so gets every message after the
     * offer. */
    if (accepts && expect_result(sending, &message->sender, answer == RMC_FILE_WILL_COMPARE) != 0) {
        rmc_sending_fail(sending, RMC_ENOMEM);
        return;
    }
    if (sending->stage == RMC_SENDING_OFFER && round == sending->round) {
        sending->answered++;
        sending->accepted += accepts;
        schedule_silence_check(sending);
        start_if_all_have_answered(sending);
    } else if (sending->stage != RMC_SENDING_OFFER && !accepts) {
        excuse(sending, &message->sender);
    }
}

static void record_needs(rmc_sending_t *sending, const rmc_name_t *receiver, rmc_bytes_t bits)
{
    rmc_answer_t *answer = answer_of(sending, receiver);

    if (answer == NULL || answer->status != COMPARING || sending->stage == RMC_SENDING_OFFER)
        return;
    rmc_source_add_needs(&sending->source, bits);
    set_status(sending, answer, PENDING);
    schedule_stream(sending);
}

void rmc_file_on_needs(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                       rmc_wire_t *wire)
{
    rmc_sending_t *sending = rmc_operation_find(services, RMC_OPERATION_FILE_SEND, key);

    if (sending != NULL)
        record_needs(sending, &message->sender, rmc_wire_rest(wire));
}

static void record_result(rmc_sending_t *sending, const rmc_name_t *receiver, int status,
                          rmc_bytes_t cause)
{
    rmc_answer_t *answer = answer_of(sending, receiver);

    if (answer == NULL || answer->status <= 0)
        return;
    set_status(sending, answer, status);
    rmc_answer_fill(answer, cause.data, cause.size);
    settle(sending);
}

void rmc_file_on_result(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                        rmc_wire_t *wire)
{
    rmc_sending_t *sending = rmc_operation_find(services, RMC_OPERATION_FILE_SEND, key);
    int status = rmc_wire_get_status(wire);

    if (sending != NULL && wire->status == 0)
        record_result(sending, &message->sender, status, rmc_wire_rest(wire));
}

/* The operation */

void rmc_file_send_opts_init(rmc_file_send_opts_t *opts, size_t size)
{
    rmc_opts_write(opts, size, &(rmc_file_send_opts_t)RMC_FILE_SEND_OPTS_INIT, sizeof *opts);
}

/* On RMC_EINVAL, `*problem` is the argument that was being checked. */
static int take_arguments(rmc_sending_t *sending, const char *path,
                          const rmc_file_send_opts_t *opts, rmc_topic_t **topic,
                          const char **problem)
{
    rmc_services_t *services = sending->operation.services;

    *problem = "without a path, the options need a name and an fd";
    if (path == NULL && (opts->name == NULL || opts->fd < 0))
        return RMC_EINVAL;
    *problem = "ranks must have each rank once, below the job's size, and not this node's";
    if (opts->ranks == NULL && opts->rank_count > 0)
        return RMC_EINVAL;
    int rc = rmc_services_check_data(services, "", 1);
    if (rc != 0 || (rc = await_ranks(sending, opts->ranks, opts->rank_count)) != 0)
        return rc;
    *problem = RMC_TOPIC_PROBLEM;
    return rmc_topic_get(services, opts->topic, topic);
}

static int start(rmc_operation_t *operation, const void *given)
{
    rmc_sending_t *sending = (rmc_sending_t *)operation;
    rmc_services_t *services = operation->services;
    const rmc_file_send_args_t *arguments = given;
    rmc_file_send_opts_t opts = RMC_FILE_SEND_OPTS_INIT;
    rmc_channel_opts_t channel_opts = RMC_CHANNEL_OPTS_INIT;
    rmc_topic_t *topic = NULL;

    const char *problem = rmc_opts_read(&opts, sizeof opts, arguments->opts);
    int rc = problem != NULL ? RMC_EINVAL
                             : take_arguments(sending, arguments->path, &opts, &topic, &problem);
    if (rc != 0)
        return rc == RMC_EINVAL ? rmc_services_refuse(services, opts.error, "file", problem) : rc;
    channel_opts.log_size = RMC_FILE_LOG_SIZE;
    channel_opts.error = &(rmc_error_t){0};
    rc = rmc_send_queue_open(services, &topic->send_queue, topic->channel_name, 0, &channel_opts);
    if (rc != 0) {
        rmc_topic_put(topic);
        return rc == RMC_EINVAL
                   ? rmc_services_refuse(services, opts.error, "file", RMC_TOPIC_PROBLEM)
                   : rc;
    }

    sending->topic = topic;
    sending->deadline_ns = operation->due_ns;
    sending->wanted = opts.receivers;
    sending->on_progress = opts.on_progress;
    sending->arg = opts.arg;
    sending->has_source = true;
    sending->bytes_per_second = opts.bytes_per_second;
    rc = rmc_source_open(&sending->source, arguments->path, &opts);
    if (rc != 0) {
        rmc_sending_fail(sending, rc);
        return 0;
    }
    sending->transfer =
        (rmc_file_transfer_t){.sender = rmc_node_name(services->node),
                              .name = rmc_manifest_name(&sending->source.manifest, 0),
                              .total_bytes = sending->source.total_bytes,
                              .cause = ""};
    offer(sending);
    return 0;
}

static void on_due(rmc_operation_t *operation)
{
    rmc_sending_t *sending = (rmc_sending_t *)operation;

    operation->due_ns = sending->deadline_ns;
    if (rmc_node_clock_ns(operation->services->node) < sending->deadline_ns) {
        if (sending->stage == RMC_SENDING_OFFER)
            start_without_the_silent(sending);
        else
            rmc_sending_stream(sending);
        return;
    }
    if (sending->stage == RMC_SENDING_OFFER && sending->awaited == 0)
        snprintf(operation->results->text, sizeof operation->results->text,
                 sending->accepted < sending->wanted
                     ? "timed out with %" PRIu32 " of %" PRIu32 " receivers"
                     : "timed out with %" PRIu32 " receivers, and others that do not answer",
                 sending->accepted, sending->wanted);
    rmc_operation_finish(operation, RMC_ETIMEDOUT);
}

static void on_event(rmc_operation_t *operation, const rmc_event_t *event)
{
    rmc_sending_t *sending = (rmc_sending_t *)operation;
    bool ours = event->channel == sending->topic->send_queue.channel;
    bool missed_offer =
        ours && event->kind == RMC_EVENT_UNDELIVERED && event->first_seq < sending->stream_seq;

    if (rmc_is_departure(event) || missed_offer)
        record_result(sending, &event->peer, RMC_EPEER, (rmc_bytes_t){0});
    if (operation->finished)
        return;
    /* The others do not wait to hear what an unreachable receiver needs. */
    if (event->kind == RMC_EVENT_UNREACHABLE)
        record_needs(sending, &event->peer, (rmc_bytes_t){0});
    if (ours && event->kind == RMC_EVENT_WRITABLE)
        schedule_stream(sending);
    /* If one receiver joins as another leaves, the count does not change. The departure, or the
     * undelivered messages, then cause the new offer. */
    if (sending->stage == RMC_SENDING_OFFER &&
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
    rmc_sending_t *sending = (rmc_sending_t *)operation;
    rmc_results_t *results = operation->results;
    int status = results->result.status;

    for (size_t i = 0; i < results->result.count; i++) {
        if (results->answers[i].status > 0)
            results->answers[i].status = status == RMC_ETIMEDOUT ? status : RMC_ECANCELED;
    }
    if (results->result.count > 0)
        qsort(results->answers, results->result.count, sizeof *results->answers, compare_answers);
    if (sending->round > 0 && sending->stage != RMC_SENDING_DONE) {
        rmc_sending_begin_draft(sending);
        rmc_sending_send_draft(sending, RMC_FILE_ABORT);
    }
}

static void destroy(rmc_operation_t *operation)
{
    rmc_sending_t *sending = (rmc_sending_t *)operation;

    if (sending->has_source)
        rmc_source_fini(&sending->source);
}

const rmc_operation_kind_t rmc_file_send_kind = {
    RMC_OPERATION_FILE_SEND, sizeof(rmc_sending_t), start, on_due, on_event, on_finish, destroy,
};
