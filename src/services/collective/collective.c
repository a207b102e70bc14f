/* A collective as an operation: its start, its events and its end. */
#include "services/collective/collective.h"

#include "core/base/sized.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static uint64_t digest_name(const char *name)
{
    uint64_t digest = RMC_DIGEST_START;

    while (*name != '\0')
        digest = rmc_digest(digest, (uint8_t)*name++);
    return rmc_digest(digest, UINT32_MAX);
}

bool rmc_collective_has_name(const rmc_operation_t *operation, const void *name)
{
    return operation->kind == &rmc_collective_kind &&
           ((const rmc_collective_t *)operation)->name_digest == digest_name(name);
}

/* Copies what this rank contributes, and works out the signature. */
static int take_data(rmc_collective_t *collective, const rmc_collective_args_t *arguments,
                     const rmc_group_t *group)
{
    size_t size = arguments->count;
    int rc = 0;

    if (rmc_collective_reduces(collective)) {
        rc = rmc_reducer_init(&collective->reducer, arguments->reduction, arguments->count);
        size = collective->reducer.size;
    }
    if (rc == 0)
        rc = rmc_services_check_data(collective->operation.services, arguments->data, size);
    if (rc != 0)
        return rc;

    if (rmc_collective_reduces(collective)) {
        rmc_wire_put_rest(&collective->own_data, arguments->data, size);
        collective->signature = rmc_reducer_digest(&collective->reducer);
    } else if (rmc_collective_gathers(collective)) {
        rmc_wire_put_bytes(&collective->own_data, arguments->data, size);
        rc = rmc_order_init(&collective->order, group);
        collective->signature = collective->order.digest;
    }
    collective->signature = rmc_digest(collective->signature, arguments->root);
    return rc != 0 ? rc : collective->own_data.status;
}

/* On RMC_EINVAL, `*problem` is the argument that was being checked. */
static int take_arguments(rmc_collective_t *collective, const rmc_collective_args_t *arguments,
                          const rmc_collective_opts_t *opts, const char **problem)
{
    rmc_operation_t *operation = &collective->operation;
    rmc_ranks_t ranks;

    *problem = "the name is NULL, or longer than 255 bytes";
    if (arguments->name == NULL || strnlen(arguments->name, RMC_NAME_MAX + 1) > RMC_NAME_MAX)
        return RMC_EINVAL;
    collective->type = arguments->type;
    collective->name_digest = digest_name(arguments->name);
    collective->root_rank = arguments->root;
    collective->is_whole_job = opts->ranks == NULL && opts->group == NULL;
    collective->awaits_restarts = opts->await_restart;
    collective->on_answer = opts->on_answer;
    collective->arg = opts->arg;
    collective->deadline_ns = operation->due_ns;
    /* A provisional tree never releases. It only shortens an absentee search, so it is left unused
     * for half of the timeout. */
    collective->provisional_from_ns =
        operation->timeout_ms == RMC_FOREVER
            ? RMC_NO_DEADLINE
            : operation->due_ns - operation->timeout_ms * RMC_SERVICES_MS / 2;

    *problem = collective->is_whole_job
                   ? "the job's size is unknown, so the options need ranks or a group"
                   : "the options need ranks or a group, not both, with each rank once and below "
                     "the job's size";
    int rc = rmc_ranks_choose(&ranks, operation->services->node, opts->group, opts->ranks,
                              opts->rank_count);
    if (rc == 0) {
        *problem = "the data is NULL, or the reduction's op does not go with its type or callback";
        rc = take_data(collective, arguments, opts->group);
    }
    if (rc == 0) {
        *problem = "this node's rank, or the root, is not among the ranks";
        rc = rmc_collective_find_tree(collective, &ranks, &collective->tree);
    }
    rmc_ranks_fini(&ranks);
    return rc;
}

void rmc_collective_opts_init(rmc_collective_opts_t *opts, size_t size)
{
    rmc_opts_write(opts, size, &(rmc_collective_opts_t)RMC_COLLECTIVE_OPTS_INIT, sizeof *opts);
}

static int start(rmc_operation_t *operation, const void *given)
{
    rmc_collective_t *collective = (rmc_collective_t *)operation;
    const rmc_collective_args_t *arguments = given;
    rmc_collective_opts_t opts = RMC_COLLECTIVE_OPTS_INIT;

    const char *problem = rmc_opts_read(&opts, sizeof opts, arguments->opts);
    int rc = problem != NULL ? RMC_EINVAL : take_arguments(collective, arguments, &opts, &problem);
    if (rc == RMC_EINVAL)
        return rmc_services_refuse(operation->services, opts.error, "collective", problem);
    return rc != 0 ? rc : rmc_collective_begin(collective);
}

static void on_due(rmc_operation_t *operation)
{
    rmc_collective_t *collective = (rmc_collective_t *)operation;

    if (operation->due_ns >= collective->deadline_ns) {
        rmc_absentee_search_on_due(collective);
        return;
    }
    rmc_operation_set_due(operation, collective->deadline_ns);
    collective->provisional_from_ns = 0;
    rmc_collective_advance(collective);
}

static void on_member_event(rmc_collective_t *collective, const rmc_event_t *event)
{
    uint32_t place = rmc_tree_find(collective->tree, event->peer.rank);
    if (place == RMC_NOT_A_MEMBER)
        return;

    uint64_t *identity = rmc_collective_identity(collective, place);
    rmc_name_t current;
    if (rmc_is_departure(event)) {
        if (rmc_collective_counts_on(collective, place, event))
            rmc_collective_on_departure(collective, place);
    } else if (identity != NULL && *identity == RMC_AWAITING_RESTART &&
               rmc_node_lookup(collective->operation.services->node, &event->peer, &current) == 0) {
        *identity = rmc_identity(&current);
        rmc_collective_attach_all(collective);
        rmc_collective_advance(collective);
    }
}

static void on_event(rmc_operation_t *operation, const rmc_event_t *event)
{
    rmc_collective_t *collective = (rmc_collective_t *)operation;
    bool is_of_route = collective->route != RMC_BY_LANE &&
                       event->channel == operation->services->releases[collective->route].in;

    /* An open-ended loss is followed by the root's departure. */
    if (event->kind == RMC_EVENT_LOSS && is_of_route && event->last_seq != RMC_SEQ_OPEN &&
        collective->phase != RMC_GATHERING)
        rmc_operation_finish(operation, RMC_ELOST);
    if (event->kind == RMC_EVENT_READY && is_of_route)
        rmc_collective_advance(collective);
    if ((event->kind == RMC_EVENT_RESIZED && collective->is_whole_job) ||
        (event->kind == RMC_EVENT_JOINED && collective->tree->is_outdated))
        rmc_collective_check_tree(collective);
    if ((event->kind == RMC_EVENT_JOINED || rmc_is_departure(event)) && !operation->finished)
        on_member_event(collective, event);
}

static void explain(rmc_results_t *results)
{
    if (results->result.status == RMC_ERANGE)
        snprintf(results->text, sizeof results->text, "a sum does not fit its type");
    if (results->result.status == RMC_EINVAL && results->result.count == 2)
        snprintf(results->text, sizeof results->text,
                 "rank %" PRIu32 ", rank %" PRIu32
                 ": the calls differ in root, order, count, type or operation",
                 results->answers[0].peer.rank, results->answers[1].peer.rank);
}

static void on_finish(rmc_operation_t *operation)
{
    rmc_collective_t *collective = (rmc_collective_t *)operation;
    rmc_results_t *results = operation->results;

    if (results->result.status == 0)
        return;
    /* A failed result lists the ranks at fault, and none of the data that was delivered. */
    if (results->result.count > 0 && results->answers[0].status == 0)
        rmc_results_clear(results);
    explain(results);
    if (results->result.status == RMC_ECANCELED)
        rmc_collective_withdraw(collective);
    else
        rmc_collective_propagate_failure(collective);
}

static void destroy(rmc_operation_t *operation)
{
    rmc_collective_t *collective = (rmc_collective_t *)operation;

    rmc_tree_release(&operation->services->trees, collective->tree);
    rmc_order_fini(&collective->order);
    rmc_buffer_fini(&collective->own_data.buffer);
    free(collective->search);
}

const rmc_operation_kind_t rmc_collective_kind = {
    RMC_OPERATION_COLLECTIVE, sizeof(rmc_collective_t), start, on_due, on_event, on_finish, destroy,
};

void rmc_release_channels_on_event(rmc_services_t *services, const rmc_event_t *event)
{
    for (size_t i = 0; event->kind == RMC_EVENT_READY && i < RMC_RELEASE_CHANNELS; i++)
        services->releases[i].is_ready |= event->channel == services->releases[i].in;
}

void rmc_collectives_on_event(rmc_services_t *services, const rmc_event_t *event)
{
    if (rmc_is_departure(event)) {
        rmc_contributions_on_departure(services, &event->peer);
        rmc_collectives_note_departure(services, event->peer.rank);
    }
}

static void drop(rmc_services_t *services, rmc_contribution_t *contribution, const void *arg)
{
    (void)arg;
    rmc_contribution_drop(services, contribution);
}

void rmc_collectives_fini(rmc_services_t *services)
{
    rmc_contributions_visit(services, drop, NULL);
    for (size_t i = 0; i < RMC_RELEASE_CHANNELS; i++)
        rmc_send_queue_clear(&services->releases[i].out);
    free(services->departed);
}
