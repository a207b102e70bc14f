/* The client side of a request, to one node, and of an ask, to many. Both wait for a reply from
 * each node in a list. */
#include "services/request/request.h"

#include <assert.h>
#include <stdlib.h>

/* Replies are merged if more of the ranks than this are on other hosts. */
#define DIRECT_REPLIES_MAX RMC_TREE_RADIX_MAX

/* An asker that has taken in this much since its last reminder is itself what replies wait for. */
#define BUSY_BYTES (1 << 20)

typedef struct client {
    rmc_operation_t operation;
    bool *is_final; /* for each answer */
    size_t outstanding;

    /* Only for an ask, which is sent again when new receivers appear. */
    rmc_ranks_t ranks;
    rmc_order_t order;
    bool awaits_join; /* it is for the whole job, which this node does not know yet */
    rmc_tag_t tag;
    rmc_wire_t data;       /* kept for retransmission */
    uint64_t previous_seq; /* seq of the last copy sent, plus 1 */
    uint32_t receivers;    /* of the last copy sent */
    uint64_t deadline_ns;
    uint64_t backoff_ns;
    uint64_t copy_ns;

    /* Only for an ask whose replies are merged. */
    uint32_t period_ms;
    uint64_t reminder_ns;
    size_t recent_bytes;
} client_t;

static bool is_ask(const client_t *client)
{
    return client->ranks.count > 0;
}

static void finish(client_t *client)
{
    rmc_results_t *results = client->operation.results;

    rmc_operation_finish(&client->operation,
                         is_ask(client) ? rmc_results_status(results) : results->answers[0].status);
}

static void set_final_status(client_t *client, size_t index, int status)
{
    client->operation.results->answers[index].status = status;
    assert(!client->is_final[index] && client->outstanding > 0);
    client->is_final[index] = true;
    if (--client->outstanding == 0)
        finish(client);
}

/* The index of the answer that is still expected of `peer`, or RMC_NOT_A_MEMBER. */
static uint32_t expected_of(const client_t *client, const rmc_name_t *peer)
{
    const rmc_results_t *results = client->operation.results;
    uint32_t index = is_ask(client) ? rmc_ranks_find(&client->ranks, peer->rank) : 0;

    return index != RMC_NOT_A_MEMBER && !client->is_final[index] &&
                   rmc_pattern_matches(&results->answers[index].peer, peer)
               ? index
               : RMC_NOT_A_MEMBER;
}

static void take_reply(client_t *client, const rmc_name_t *server, int status, rmc_bytes_t data)
{
    uint32_t index = expected_of(client, server);
    if (index == RMC_NOT_A_MEMBER)
        return;

    rmc_answer_t *answer = &client->operation.results->answers[index];
    int rc = rmc_answer_fill(answer, data.data, data.size);
    answer->peer = *server;
    client->recent_bytes += data.size;
    set_final_status(client, index, rc != 0 ? rc : status);
}

void rmc_request_on_reply(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                          rmc_wire_t *wire)
{
    client_t *client = rmc_operation_find(services, RMC_OPERATION_REQUEST, key);
    int status = rmc_wire_get_status(wire);

    if (client != NULL && wire->status == 0)
        take_reply(client, &message->sender, status, rmc_wire_rest(wire));
}

void rmc_request_on_replies(rmc_services_t *services, uint64_t key, rmc_wire_t *replies)
{
    client_t *client = rmc_operation_find(services, RMC_OPERATION_REQUEST, key);

    while (client != NULL && !client->operation.finished && rmc_wire_rest(replies).size > 0) {
        rmc_name_t server = rmc_wire_get_name(replies, services->self.job);
        int status = rmc_wire_get_status(replies);
        rmc_bytes_t data = rmc_wire_get_bytes(replies);
        if (replies->status != 0)
            return;
        take_reply(client, &server, status, data);
    }
}

/* Expects an answer of `peer`, unless it is gone. */
static int expect(client_t *client, rmc_name_t peer)
{
    rmc_operation_t *operation = &client->operation;

    peer.job = operation->services->self.job;
    int rc = rmc_node_lookup(operation->services->node, &peer, &peer);
    if (rc == RMC_EINVAL)
        return rc;
    client->is_final[operation->results->result.count] = rc == RMC_EPEER;
    client->outstanding += rc != RMC_EPEER;
    return rmc_results_add(operation->results, &peer, rc == RMC_EPEER ? rc : RMC_ETIMEDOUT) != NULL
               ? 0
               : RMC_ENOMEM;
}

/* Ends the draft with the tag, as many zeroes as will align the data, and the data. */
static void put_request(rmc_wire_t *draft, rmc_tag_t tag, const void *data, size_t size)
{
    rmc_wire_put(draft, tag);
    rmc_wire_put_rest(draft, &(uint64_t){0}, -rmc_wire_rest(draft).size % RMC_REQUEST_ALIGNMENT);
    rmc_wire_put_rest(draft, data, size);
}

static int start_request(client_t *client, const rmc_request_args_t *arguments)
{
    rmc_operation_t *operation = &client->operation;

    client->is_final = malloc(sizeof *client->is_final);
    int rc = client->is_final != NULL ? expect(client, *arguments->to) : RMC_ENOMEM;
    if (rc != 0 || client->outstanding == 0)
        return rc;

    rmc_wire_t *draft = rmc_draft_begin(operation->services, operation->key);
    put_request(draft, arguments->tag, arguments->data, arguments->size);
    rc = rmc_draft_send_to(operation->services, &operation->results->answers[0].peer,
                           RMC_WIRE_REQUEST, RMC_DRAFT_BOUNDED);
    if (rc == RMC_EPEER)
        set_final_status(client, 0, rc);
    return rc == RMC_EPEER ? 0 : rc;
}

/* A rank that is gone is left out of an ask, or its next incarnation would handle a request whose
 * reply is no longer wanted. */
static bool is_asked(const client_t *client, uint32_t index)
{
    return client->operation.results->answers[index].status != RMC_EPEER;
}

static bool is_missing(const client_t *client, uint32_t index)
{
    return !client->is_final[index] && !client->operation.finished;
}

/* Encodes some of the ranks as runs of count and first rank. */
static void put_ranks(rmc_wire_t *draft, const client_t *client,
                      bool (*is_wanted)(const client_t *client, uint32_t index))
{
    const rmc_ranks_t *ranks = &client->ranks;

    for (uint32_t first = 0; first < ranks->count;) {
        uint32_t rank = rmc_ranks_at(ranks, first);
        uint32_t count = 0;
        while (first + count < ranks->count && is_wanted(client, first + count) &&
               rmc_ranks_at(ranks, first + count) == rank + count)
            count++;
        if (count > 0) {
            rmc_wire_put(draft, count);
            rmc_wire_put(draft, rank);
        }
        first += count > 0 ? count : 1;
    }
    rmc_wire_put(draft, 0);
}

static void set_due(client_t *client)
{
    uint64_t next_ns =
        client->copy_ns < client->reminder_ns ? client->copy_ns : client->reminder_ns;

    rmc_operation_set_due(&client->operation,
                          next_ns < client->deadline_ns ? next_ns : client->deadline_ns);
}

/* Lists the ranks whose replies are missing, which is none once the ask has ended. */
static void send_reminder(client_t *client)
{
    rmc_services_t *services = client->operation.services;

    put_ranks(rmc_draft_begin(services, client->operation.key), client, is_missing);
    if (rmc_draft_send_on(services, &services->asks, RMC_WIRE_REMIND, 0) == 0)
        services->asks_sent++;
}

static void schedule_reminder(client_t *client)
{
    client->recent_bytes = 0;
    client->reminder_ns =
        rmc_node_clock_ns(client->operation.services->node) + client->period_ms * RMC_SERVICES_MS;
    set_due(client);
}

/* A server handles only the first copy that it receives. Each copy carries the previous copy's seq,
 * and the server ignores the copy if it was already receiving this sender's asks at that seq. */
static int send_copy(client_t *client)
{
    rmc_services_t *services = client->operation.services;
    rmc_bytes_t data = rmc_wire_rest(&client->data);
    rmc_wire_t *draft = rmc_draft_begin(services, client->operation.key);
    rmc_channel_info_t info;

    rmc_wire_put(draft, client->previous_seq);
    rmc_wire_put(draft, client->period_ms);
    put_ranks(draft, client, is_asked);
    put_request(draft, client->tag, data.data, data.size);
    rmc_channel_query(services->asks.channel, &info);
    int rc = rmc_draft_send_on(services, &services->asks, RMC_WIRE_ASK, RMC_DRAFT_BOUNDED);
    if (rc == 0) {
        client->previous_seq = ++services->asks_sent;
        client->receivers = info.receivers;
    }
    return rc;
}

static bool is_spread(const client_t *client)
{
    const rmc_services_t *services = client->operation.services;
    uint64_t own_host = 0;
    uint64_t host;
    uint32_t remote = 0;

    if (client->ranks.count <= DIRECT_REPLIES_MAX)
        return false;
    bool has_host = rmc_node_locate(services->node, services->self.rank, &own_host) == 0;
    for (uint32_t i = 0; i < client->ranks.count && remote <= DIRECT_REPLIES_MAX; i++)
        remote += !has_host ||
                  rmc_node_locate(services->node, rmc_ranks_at(&client->ranks, i), &host) != 0 ||
                  host != own_host;
    return remote > DIRECT_REPLIES_MAX;
}

static int send_first_copy(client_t *client)
{
    rmc_operation_t *operation = &client->operation;
    int period_ms = operation->timeout_ms / RMC_REMINDERS_PER_TIMEOUT;

    if (operation->timeout_ms == RMC_FOREVER || period_ms > RMC_REMINDER_PERIOD_MS)
        period_ms = RMC_REMINDER_PERIOD_MS;
    if (period_ms >= RMC_REMINDER_PERIOD_MIN_MS && is_spread(client)) {
        client->period_ms = (uint32_t)period_ms;
        rmc_operation_set_key(operation, operation->key + 1);
        schedule_reminder(client);
    }
    return send_copy(client);
}

/* The other ranks of the job, or of its members. The caller frees `*list`. */
static int list_others(rmc_services_t *services, uint32_t **list, size_t *count)
{
    rmc_ranks_t job = {0};
    bool has_size = rmc_node_size(services->node) != 0;
    int rc = has_size ? rmc_ranks_init(&job, services->node, NULL, 0) : 0;
    size_t most = has_size ? job.count : (size_t)rmc_node_members(services->node, NULL, 0);
    rmc_member_t *members = has_size ? NULL : calloc(most, sizeof *members);

    *count = 0;
    *list = rc == 0 && (has_size || members != NULL) ? malloc(most * sizeof **list) : NULL;
    if (*list != NULL && members != NULL) {
        size_t now = (size_t)rmc_node_members(services->node, members, most);
        most = now < most ? now : most;
    }
    for (uint32_t i = 0; *list != NULL && i < most; i++) {
        uint32_t rank = members != NULL ? members[i].name.rank : rmc_ranks_at(&job, i);
        if (rank != services->self.rank && rank != RMC_RANK_NONE)
            (*list)[(*count)++] = rank;
    }
    free(members);
    rmc_ranks_fini(&job);
    return rc != 0 || *list != NULL ? rc : RMC_ENOMEM;
}

static int choose_others(client_t *client)
{
    rmc_services_t *services = client->operation.services;
    uint32_t *others;
    size_t count;

    int rc = list_others(services, &others, &count);
    if (rc == 0)
        rc = count > 0 ? rmc_ranks_init(&client->ranks, services->node, others, count)
                       : RMC_ENORECEIVERS;
    free(others);
    return rc;
}

static int expect_ranks(client_t *client)
{
    int rc = 0;

    client->is_final = malloc(client->ranks.count * sizeof *client->is_final);
    if (client->is_final == NULL)
        return RMC_ENOMEM;
    for (uint32_t i = 0; rc == 0 && i < client->ranks.count; i++)
        rc = expect(client, (rmc_name_t){.rank = rmc_ranks_at(&client->ranks, i)});
    return rc;
}

static int start_ask(client_t *client, const rmc_request_args_t *arguments)
{
    rmc_services_t *services = client->operation.services;
    bool is_whole_job =
        arguments->group == NULL && arguments->ranks == NULL && arguments->rank_count == 0;

    client->awaits_join = is_whole_job && rmc_node_view(services->node) == 0;
    int rc = is_whole_job ? choose_others(client)
                          : rmc_ranks_choose(&client->ranks, services->node, arguments->group,
                                             arguments->ranks, arguments->rank_count);
    if (rc == 0)
        rc = rmc_order_init(&client->order, arguments->group);
    if (rc == 0)
        rc = expect_ranks(client);
    client->tag = arguments->tag;
    rmc_wire_put_rest(&client->data, arguments->data, arguments->size);
    client->backoff_ns = RMC_ASK_BACKOFF_FIRST_NS;
    if (rc != 0 || (rc = client->data.status) != 0 || client->outstanding == 0)
        return rc;
    rc = rmc_send_queue_open(services, &services->asks, RMC_ASKS, 0, RMC_ASKS_OPTS);
    return rc != 0 || client->awaits_join ? rc : send_first_copy(client);
}

/* Replaces the ranks that the node assumed with the job's, and sends the first copy. */
static void on_joined(client_t *client)
{
    client->awaits_join = false;
    client->outstanding = 0;
    rmc_results_clear(client->operation.results);
    rmc_ranks_fini(&client->ranks);
    free(client->is_final);
    client->is_final = NULL;

    int rc = choose_others(client);
    if (rc == 0)
        rc = expect_ranks(client);
    if (rc == 0 && client->outstanding > 0)
        rc = send_first_copy(client);
    if (rc != 0)
        rmc_operation_finish(&client->operation, rc);
    else if (client->outstanding == 0)
        finish(client);
}

static int start(rmc_operation_t *operation, const void *given)
{
    client_t *client = (client_t *)operation;
    const rmc_request_args_t *arguments = given;

    client->deadline_ns = operation->due_ns;
    client->copy_ns = client->reminder_ns = RMC_NO_DEADLINE;
    rmc_operation_set_key(operation, 2 * operation->id);
    int rc = arguments->tag > RMC_TAG_INVALID
                 ? rmc_services_check_data(operation->services, arguments->data, arguments->size)
                 : RMC_EINVAL;
    if (rc == 0)
        rc =
            arguments->to != NULL ? start_request(client, arguments) : start_ask(client, arguments);
    if (rc == 0 && client->outstanding == 0)
        finish(client);
    return rc;
}

static void schedule_copy(client_t *client)
{
    if (client->copy_ns != RMC_NO_DEADLINE)
        return;
    client->copy_ns = rmc_node_clock_ns(client->operation.services->node) + client->backoff_ns;
    set_due(client);
    if (client->backoff_ns < RMC_ASK_BACKOFF_LIMIT_NS)
        client->backoff_ns *= 2;
}

static void on_due(rmc_operation_t *operation)
{
    client_t *client = (client_t *)operation;

    if (operation->due_ns == client->deadline_ns) {
        finish(client);
    } else if (operation->due_ns == client->copy_ns) {
        client->copy_ns = RMC_NO_DEADLINE;
        set_due(client);
        if (send_copy(client) != 0)
            schedule_copy(client);
    } else {
        if (client->recent_bytes < BUSY_BYTES &&
            rmc_send_queue_is_empty(&operation->services->asks))
            send_reminder(client);
        schedule_reminder(client);
    }
}

static void on_event(rmc_operation_t *operation, const rmc_event_t *event)
{
    client_t *client = (client_t *)operation;
    bool recounted = event->kind == RMC_EVENT_RECEIVERS &&
                     event->channel == operation->services->asks.channel &&
                     event->receivers != client->receivers;

    /* A first join makes the channel of asks ready, and a later one introduces the members. */
    if (client->awaits_join) {
        if (rmc_node_view(operation->services->node) != 0)
            on_joined(client);
        return;
    }
    /* If one receiver joins as another leaves, the count does not change. */
    if (is_ask(client) && (recounted || rmc_is_departure(event)))
        schedule_copy(client);
    uint32_t index = rmc_is_departure(event) ? expected_of(client, &event->peer) : RMC_NOT_A_MEMBER;
    if (index != RMC_NOT_A_MEMBER)
        set_final_status(client, index, RMC_EPEER);
}

/* Follows each cycle of the permutation, and uses the order up. */
static void put_in_order(rmc_answer_t *answers, size_t count, uint32_t *indices)
{
    for (uint32_t start = 0; start < count; start++) {
        rmc_answer_t first = answers[start];
        uint32_t at = start;
        while (indices[at] != start) {
            uint32_t from = indices[at];
            answers[at] = answers[from];
            indices[at] = at;
            at = from;
        }
        answers[at] = first;
        indices[at] = at;
    }
}

static void on_finish(rmc_operation_t *operation)
{
    client_t *client = (client_t *)operation;
    rmc_results_t *results = operation->results;

    for (size_t i = 0; results->result.status != RMC_EPARTIAL && i < results->result.count; i++) {
        if (!client->is_final[i])
            results->answers[i].status = results->result.status;
    }
    if (rmc_key_is_merged(operation->key))
        send_reminder(client);
    if (client->order.indices != NULL)
        put_in_order(results->answers, results->result.count, client->order.indices);
}

static void destroy(rmc_operation_t *operation)
{
    client_t *client = (client_t *)operation;

    rmc_ranks_fini(&client->ranks);
    rmc_order_fini(&client->order);
    rmc_buffer_fini(&client->data.buffer);
    free(client->is_final);
}

const rmc_operation_kind_t rmc_request_kind = {
    RMC_OPERATION_REQUEST, sizeof(client_t), start, on_due, on_event, on_finish, destroy,
};
