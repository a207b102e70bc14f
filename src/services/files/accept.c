/* Receiving files. An acceptor is an operation that lasts until it is stopped. */
#include "core/base/sized.h"
#include "services/files/sink.h"
#include "services/files/topic.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

typedef struct receiving {
    uint64_t id;
    bool begun; /* false for an offer with no list, whose end is not reported */
    rmc_file_transfer_t transfer;
    uint64_t report_ns;
    uint64_t entry_count; /* that the offer announced */
    rmc_sink_t sink;
    LIST_ENTRY(receiving) in_acceptor;
} receiving_t;

struct rmc_acceptor {
    rmc_operation_t operation;
    rmc_topic_t *topic;
    rmc_file_accept_opts_t opts;
    int directory;
    LIST_HEAD(, receiving) transfers;
    size_t transfer_count;
};

static void send_result(rmc_services_t *services, const rmc_name_t *sender, uint64_t id, int status,
                        const char *cause)
{
    rmc_wire_t *draft = rmc_draft_begin(services, id);

    rmc_wire_put_status(draft, status);
    rmc_wire_put_rest(draft, cause, strlen(cause));
    rmc_draft_send_to(services, sender, RMC_WIRE_FILE_RESULT, RMC_DRAFT_ANSWER);
}

/* Removes any unfinished copy before the sender or the program is told of the end. */
static void end(rmc_acceptor_t *acceptor, receiving_t *receiving, int status)
{
    rmc_file_transfer_t *transfer = &receiving->transfer;

    LIST_REMOVE(receiving, in_acceptor);
    acceptor->transfer_count--;
    rmc_sink_fini(&receiving->sink);
    transfer->status = status;
    send_result(acceptor->operation.services, &transfer->sender, receiving->id, status,
                transfer->cause);
    if (receiving->begun && !acceptor->operation.finished && acceptor->opts.on_end != NULL)
        acceptor->opts.on_end(transfer, acceptor->opts.arg);
    free(receiving);
}

static void abort_transfer(rmc_acceptor_t *acceptor, receiving_t *receiving, int status,
                           const char *why)
{
    end(acceptor, receiving, rmc_sink_fail(&receiving->sink, status, why));
}

static receiving_t *find(rmc_acceptor_t *acceptor, const rmc_name_t *sender, const uint64_t *id)
{
    receiving_t *receiving;

    // NOLINTBEGIN(clang-analyzer-unix.Malloc): it does not see LIST_REMOVE unlink a freed one
    LIST_FOREACH (receiving, &acceptor->transfers, in_acceptor) {
        rmc_name_t from = receiving->transfer.sender;
        if ((id == NULL || receiving->id == *id) && rmc_pattern_matches(sender, &from))
            break;
    }
    // NOLINTEND(clang-analyzer-unix.Malloc)
    return receiving;
}

static int admit(rmc_acceptor_t *acceptor, const rmc_name_t *sender, uint64_t id, rmc_wire_t *wire,
                 receiving_t **out)
{
    if (acceptor->transfer_count == RMC_FILE_TRANSFERS_MAX)
        return RMC_ELIMIT;
    receiving_t *receiving = calloc(1, sizeof *receiving);
    if (receiving == NULL)
        return RMC_ENOMEM;

    rmc_sink_t *sink = &receiving->sink;
    receiving->id = id;
    receiving->transfer = (rmc_file_transfer_t){.sender = *sender,
                                                .name = sink->name,
                                                .total_bytes = rmc_wire_get(wire),
                                                .cause = sink->manifest.cause};
    receiving->entry_count = rmc_wire_get(wire);
    rmc_bytes_t key = rmc_wire_get_bytes(wire);
    rmc_wire_get_text(wire, sink->name, sizeof sink->name);
    if (wire->status != 0 || key.size != RMC_CHECKSUM_SIZE || receiving->entry_count == 0) {
        free(receiving);
        return RMC_EPROTO;
    }
    memcpy(sink->checksum.key, key.data, key.size);
    sink->replace = acceptor->opts.replace;
    rmc_sink_init(sink, acceptor->directory, acceptor->operation.services->next_id++);
    LIST_INSERT_HEAD(&acceptor->transfers, receiving, in_acceptor);
    acceptor->transfer_count++;
    *out = receiving;
    return 0;
}

static void on_offer(rmc_topic_t *topic, const rmc_name_t *sender, uint64_t id, rmc_wire_t *wire)
{
    rmc_acceptor_t *acceptor = topic->acceptor;
    uint64_t round = rmc_wire_get(wire);
    receiving_t *receiving = acceptor != NULL ? find(acceptor, sender, &id) : NULL;
    int rc =
        acceptor != NULL && receiving == NULL ? admit(acceptor, sender, id, wire, &receiving) : 0;
    bool needs_all = receiving != NULL && !receiving->sink.had_old;
    rmc_wire_t *draft = rmc_draft_begin(topic->services, id);

    rmc_wire_put(draft, round);
    rmc_wire_put(draft, acceptor == NULL ? RMC_FILE_DECLINES
                        : needs_all      ? RMC_FILE_NEEDS_ALL
                                         : RMC_FILE_WILL_COMPARE);
    rmc_draft_send_to(topic->services, sender, RMC_WIRE_ACCEPT, RMC_DRAFT_ANSWER);
    if (rc != 0)
        send_result(topic->services, sender, id, rc,
                    rc == RMC_ELIMIT ? "too many transfers at once" : "");
}

/* A message with no bits asks for everything, and stands in for one that cannot be made. */
static int send_needs(rmc_services_t *services, receiving_t *receiving)
{
    const rmc_manifest_t *manifest = &receiving->sink.manifest;
    size_t size = howmany(manifest->count, NBBY);
    uint8_t *bits = rmc_services_check_data(services, "", size) == 0 ? calloc(size, 1) : NULL;
    rmc_wire_t *draft = rmc_draft_begin(services, receiving->id);

    for (uint32_t i = 0; bits != NULL && i < manifest->count; i++) {
        if (manifest->entries[i].state == RMC_ENTRY_MISSING)
            bits[i / NBBY] |= (uint8_t)(1U << i % NBBY);
    }
    if (bits != NULL)
        rmc_wire_put_rest(draft, bits, size);
    free(bits);
    int rc = rmc_draft_send_to(services, &receiving->transfer.sender, RMC_WIRE_FILE_NEEDS,
                               RMC_DRAFT_ANSWER);
    return rc == 0 ? 0 : rmc_sink_fail(&receiving->sink, rc, rmc_strerror(rc));
}

static int apply_list(rmc_services_t *services, receiving_t *receiving, rmc_wire_t *wire)
{
    rmc_sink_t *sink = &receiving->sink;
    rmc_manifest_t *manifest = &sink->manifest;
    int rc;

    receiving->begun = true;
    do {
        rc = rmc_manifest_get_entry(manifest, wire);
        if (rc == 0 &&
            (manifest->count > receiving->entry_count ||
             (manifest->count == 1 && strcmp(rmc_manifest_name(manifest, 0), sink->name) != 0)))
            rc = rmc_sink_fail_protocol(sink);
    } while (rc == 0 && (rc = rmc_sink_compare(sink)) == 0 && rmc_wire_rest(wire).size > 0);

    if (rc != 0 || manifest->count < receiving->entry_count || (rc = rmc_sink_prepare(sink)) != 0)
        return rc;
    return sink->had_old ? send_needs(services, receiving) : 0;
}

static int apply_data(receiving_t *receiving, rmc_wire_t *wire)
{
    int rc = 0;

    while (rc == 0 && rmc_wire_rest(wire).size > 0)
        rc = rmc_sink_apply(&receiving->sink, wire);
    receiving->transfer.bytes = receiving->sink.passed_bytes + receiving->sink.position;
    receiving->transfer.sent_bytes = receiving->sink.sent_bytes;
    return rc;
}

static int apply_message(rmc_services_t *services, receiving_t *receiving, rmc_tag_t tag,
                         rmc_wire_t *wire)
{
    rmc_file_transfer_t *transfer = &receiving->transfer;
    bool has_list = receiving->sink.manifest.count == receiving->entry_count;

    if (tag == RMC_FILE_ABORT)
        return rmc_sink_fail(&receiving->sink, RMC_ECANCELED, "the sender gave up");
    if (tag == RMC_FILE_LIST && !has_list)
        return apply_list(services, receiving, wire);
    if (tag == RMC_FILE_DATA && has_list)
        return apply_data(receiving, wire);
    if (tag != RMC_FILE_END || !has_list)
        return rmc_sink_fail_protocol(&receiving->sink);
    transfer->bytes = transfer->total_bytes = MAX(transfer->bytes, transfer->total_bytes);
    return rmc_sink_commit(&receiving->sink);
}

static void on_message(const rmc_message_t *message, void *arg)
{
    rmc_topic_t *topic = arg;
    rmc_acceptor_t *acceptor = topic->acceptor;
    rmc_wire_t wire = rmc_wire_view((rmc_bytes_t){message->data, message->size});
    uint64_t id = rmc_wire_get(&wire);

    if (wire.status != 0)
        return;
    if (message->tag == RMC_FILE_OFFER) {
        on_offer(topic, &message->sender, id, &wire);
        return;
    }
    receiving_t *receiving = acceptor != NULL ? find(acceptor, &message->sender, &id) : NULL;
    if (receiving == NULL)
        return;

    int rc = apply_message(topic->services, receiving, message->tag, &wire);
    if (rc != 0 || message->tag == RMC_FILE_END) {
        end(acceptor, receiving, rc);
        return;
    }
    /* The callback gets a copy, because it may stop the acceptor, which frees `receiving`. */
    rmc_file_transfer_t transfer = receiving->transfer;
    char name[sizeof receiving->sink.name];
    transfer.name = memcpy(name, receiving->sink.name, sizeof name);
    transfer.cause = "";
    rmc_transfer_report(topic->services, &transfer, &receiving->report_ns,
                        acceptor->opts.on_progress, acceptor->opts.arg);
}

static int listen_on(rmc_topic_t *topic)
{
    rmc_node_t *node = topic->services->node;
    rmc_channel_opts_t opts = RMC_CHANNEL_OPTS_INIT;

    opts.error = &(rmc_error_t){0};
    int rc = topic->in != NULL ? 0
                               : rmc_channel_open(node, topic->channel_name, RMC_RECV | RMC_PRIVATE,
                                                  &opts, &topic->in);
    if (rc == 0)
        rc = rmc_subscribe(topic->in, RMC_TAG_WILDCARD, 0, on_message, topic);
    return rc == RMC_EEXIST && topic->in != NULL ? 0 : rc;
}

void rmc_file_accept_opts_init(rmc_file_accept_opts_t *opts, size_t size)
{
    rmc_opts_write(opts, size, &(rmc_file_accept_opts_t)RMC_FILE_ACCEPT_OPTS_INIT, sizeof *opts);
}

static int refuse(const rmc_acceptor_t *acceptor, const char *problem)
{
    return rmc_services_refuse(acceptor->operation.services, acceptor->opts.error, "file", problem);
}

static int start(rmc_operation_t *operation, const void *given)
{
    rmc_acceptor_t *acceptor = (rmc_acceptor_t *)operation;
    const rmc_file_accept_args_t *arguments = given;
    rmc_topic_t *topic;

    acceptor->directory = -1;
    acceptor->opts = (rmc_file_accept_opts_t)RMC_FILE_ACCEPT_OPTS_INIT;
    const char *problem = rmc_opts_read(&acceptor->opts, sizeof acceptor->opts, arguments->opts);
    if (problem != NULL || arguments->directory == NULL)
        return refuse(acceptor, problem != NULL ? problem : "the directory is NULL");
    acceptor->directory = open(arguments->directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (acceptor->directory < 0 || faccessat(acceptor->directory, ".", W_OK, AT_EACCESS) != 0) {
        *arguments->cause = errno;
        return errno == ENOENT ? RMC_ENOENT : RMC_ESYSTEM;
    }

    int rc = rmc_topic_get(operation->services, acceptor->opts.topic, &topic);
    if (rc != 0)
        return rc == RMC_EINVAL ? refuse(acceptor, RMC_TOPIC_PROBLEM) : rc;
    rc = topic->acceptor != NULL ? RMC_EEXIST : listen_on(topic);
    if (rc != 0) {
        rmc_topic_put(topic);
        return rc == RMC_EINVAL ? refuse(acceptor, RMC_TOPIC_PROBLEM) : rc;
    }
    rmc_sink_sweep(acceptor->directory);
    topic->acceptor = acceptor;
    acceptor->topic = topic;
    if (arguments->out != NULL)
        *arguments->out = acceptor;
    return 0;
}

static void on_event(rmc_operation_t *operation, const rmc_event_t *event)
{
    rmc_acceptor_t *acceptor = (rmc_acceptor_t *)operation;
    bool lost = event->kind == RMC_EVENT_LOSS && event->channel == acceptor->topic->in;
    receiving_t *receiving;

    while ((lost || rmc_is_departure(event)) &&
           (receiving = find(acceptor, &event->peer, NULL)) != NULL)
        abort_transfer(acceptor, receiving, RMC_EPEER, "the sender has gone");
}

static void on_finish(rmc_operation_t *operation)
{
    rmc_acceptor_t *acceptor = (rmc_acceptor_t *)operation;

    for (receiving_t *next, *each = LIST_FIRST(&acceptor->transfers); each != NULL; each = next) {
        next = LIST_NEXT(each, in_acceptor);
        abort_transfer(acceptor, each, RMC_ECANCELED, "the receiver stopped accepting");
    }
    acceptor->topic->acceptor = NULL;
    rmc_topic_put(acceptor->topic);
}

static void destroy(rmc_operation_t *operation)
{
    rmc_acceptor_t *acceptor = (rmc_acceptor_t *)operation;

    if (acceptor->directory >= 0)
        close(acceptor->directory);
}

/* An acceptor has no timeout, and so no on_due. */
const rmc_operation_kind_t rmc_file_accept_kind = {
    RMC_OPERATION_FILE_ACCEPT, sizeof(rmc_acceptor_t), start, NULL, on_event, on_finish, destroy,
};

int rmc_file_accept_stop(rmc_acceptor_t *acceptor)
{
    if (acceptor == NULL)
        return RMC_EINVAL;
    rmc_node_t *node = acceptor->operation.services->node;
    int rc = rmc_node_hold(node);
    if (rc < 0)
        return rc;
    rmc_operation_finish(&acceptor->operation, RMC_ECANCELED);
    rmc_node_release(node);
    return 0;
}
