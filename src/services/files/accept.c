/* Receiving files. An acceptor is an operation that lasts until it is stopped. */
#include "services/files/sink.h"
#include "services/files/topic.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct receiving {
    uint64_t id;
    bool begun; /* false for an offer with no step, whose end is not reported */
    rmc_file_transfer_t transfer;
    uint64_t report_ns;
    char name[NAME_MAX + 1];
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

/* Removes any unfinished file before the sender or the program is told of the end. */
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
    end(acceptor, receiving, rmc_walk_fail(&receiving->sink.walk, status, why));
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

static void get_text(rmc_wire_t *wire, char *text, size_t capacity)
{
    rmc_bytes_t bytes = rmc_wire_get_bytes(wire);

    if (bytes.size >= capacity || memchr(bytes.data, '\0', bytes.size) != NULL) {
        rmc_wire_keep_error(wire, RMC_EPROTO);
        bytes.size = 0;
    }
    memcpy(text, bytes.data, bytes.size);
    text[bytes.size] = '\0';
}

static int admit(rmc_acceptor_t *acceptor, const rmc_name_t *sender, uint64_t id, rmc_wire_t *wire)
{
    rmc_services_t *services = acceptor->operation.services;

    if (acceptor->transfer_count == RMC_FILE_TRANSFERS_MAX)
        return RMC_ELIMIT;
    receiving_t *receiving = calloc(1, sizeof *receiving);
    if (receiving == NULL)
        return RMC_ENOMEM;

    receiving->id = id;
    receiving->transfer = (rmc_file_transfer_t){
        *sender, receiving->name, 0, rmc_wire_get(wire), 0, receiving->sink.walk.cause};
    get_text(wire, receiving->name, sizeof receiving->name);
    if (wire->status != 0) {
        free(receiving);
        return RMC_EPROTO;
    }
    rmc_sink_init(&receiving->sink, acceptor->directory, acceptor->opts.replace,
                  services->next_id++);
    LIST_INSERT_HEAD(&acceptor->transfers, receiving, in_acceptor);
    acceptor->transfer_count++;
    return 0;
}

static void on_offer(rmc_topic_t *topic, const rmc_name_t *sender, uint64_t id, rmc_wire_t *wire)
{
    rmc_acceptor_t *acceptor = topic->acceptor;
    rmc_wire_t *draft = rmc_draft_begin(topic->services, id);

    rmc_wire_put(draft, rmc_wire_get(wire));
    rmc_wire_put(draft, acceptor != NULL);
    rmc_draft_send_to(topic->services, sender, RMC_WIRE_ACCEPT, RMC_DRAFT_ANSWER);
    if (acceptor == NULL || find(acceptor, sender, &id) != NULL)
        return;
    int rc = admit(acceptor, sender, id, wire);
    if (rc != 0)
        send_result(topic->services, sender, id, rc,
                    rc == RMC_ELIMIT ? "too many transfers at once" : "");
}

/* Returns 1 after the last step, 0 after any other, or an error. */
static int apply_step(receiving_t *receiving, rmc_wire_t *wire)
{
    rmc_file_entry_t entry;

    entry.step = (rmc_step_t)rmc_wire_get(wire);
    entry.mode = (unsigned)rmc_wire_get(wire);
    entry.size = rmc_wire_get(wire);
    get_text(wire, entry.name, sizeof entry.name);
    get_text(wire, entry.target, sizeof entry.target);

    /* A transfer makes one entry at the top, under the name that it announced. */
    bool at_top = receiving->sink.walk.depth == 0;
    bool is_first = !receiving->begun;
    receiving->begun = true;
    if (wire->status != 0 || (at_top && is_first == (entry.step == RMC_STEP_END)) ||
        (is_first && strcmp(entry.name, receiving->name) != 0))
        return rmc_walk_fail(&receiving->sink.walk, RMC_EPROTO, "the sender broke the protocol");
    int rc = rmc_sink_step(&receiving->sink, &entry);
    return rc != 0 ? rc : entry.step == RMC_STEP_END;
}

static int apply_message(receiving_t *receiving, rmc_tag_t tag, rmc_wire_t *wire)
{
    switch (tag) {
    case RMC_FILE_STEP:
        return apply_step(receiving, wire);
    case RMC_FILE_DATA:
        receiving->transfer.bytes += rmc_wire_rest(wire).size;
        return rmc_sink_write(&receiving->sink, rmc_wire_rest(wire));
    case RMC_FILE_SUM:
        return rmc_sink_end_file(&receiving->sink, rmc_wire_rest(wire));
    default:
        return rmc_walk_fail(&receiving->sink.walk, RMC_ECANCELED, "the sender gave up");
    }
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

    int rc = apply_message(receiving, message->tag, &wire);
    if (rc != 0) {
        end(acceptor, receiving, rc < 0 ? rc : 0);
        return;
    }
    /* The callback gets a copy, because it may stop the acceptor, which frees `receiving`. */
    rmc_file_transfer_t transfer = receiving->transfer;
    char name[sizeof receiving->name];
    transfer.name = memcpy(name, receiving->name, sizeof name);
    transfer.cause = "";
    rmc_transfer_report(topic->services, &transfer, &receiving->report_ns,
                        acceptor->opts.on_progress, acceptor->opts.arg);
}

static int listen_on(rmc_topic_t *topic)
{
    rmc_node_t *node = topic->services->node;

    int rc = topic->in != NULL ? 0
                               : rmc_channel_open(node, topic->channel_name, RMC_RECV | RMC_PRIVATE,
                                                  NULL, &topic->in);
    if (rc == 0)
        rc = rmc_subscribe(topic->in, RMC_TAG_WILDCARD, 0, on_message, topic);
    return rc == RMC_EEXIST && topic->in != NULL ? 0 : rc;
}

static int start(rmc_operation_t *operation, const void *given)
{
    rmc_acceptor_t *acceptor = (rmc_acceptor_t *)operation;
    const rmc_file_accept_args_t *arguments = given;
    rmc_topic_t *topic;

    acceptor->directory = -1;
    acceptor->opts = *arguments->opts;
    if (arguments->directory == NULL || acceptor->opts.version != 1)
        return RMC_EINVAL;
    acceptor->directory = open(arguments->directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (acceptor->directory < 0 || faccessat(acceptor->directory, ".", W_OK, AT_EACCESS) != 0) {
        *arguments->cause = errno;
        return errno == ENOENT ? RMC_ENOENT : RMC_ESYSTEM;
    }

    int rc = rmc_topic_get(operation->services, acceptor->opts.topic, &topic);
    if (rc != 0)
        return rc;
    rc = topic->acceptor != NULL ? RMC_EEXIST : listen_on(topic);
    if (rc != 0) {
        rmc_topic_put(topic);
        return rc;
    }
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
