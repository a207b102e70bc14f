/* An operation, from the call that starts it until its caller gets the result. */
#include "services/services.h"

#include <stdlib.h>

/* The lowest bit of a request's key is a flag. */
static size_t bucket_of(uint64_t key)
{
    return key / 2 % RMC_OPERATION_BUCKETS;
}

static void enter_bucket(rmc_operation_t *operation, uint64_t key)
{
    operation->key = key;
    LIST_INSERT_HEAD(&operation->services->buckets[bucket_of(key)], operation, in_bucket);
}

void rmc_operation_set_key(rmc_operation_t *operation, uint64_t key)
{
    LIST_REMOVE(operation, in_bucket);
    enter_bucket(operation, key);
}

void *rmc_operation_find(rmc_services_t *services, rmc_operation_type_t type, uint64_t key)
{
    rmc_operation_t *operation;

    LIST_FOREACH (operation, &services->buckets[bucket_of(key)], in_bucket) {
        if (operation->key == key && operation->kind->type == type && !operation->finished)
            break;
    }
    return operation;
}

void rmc_operation_set_due(rmc_operation_t *operation, uint64_t at_ns)
{
    operation->due_ns = at_ns;
    rmc_services_wake(operation->services, at_ns);
}

void rmc_operation_set_timer(rmc_operation_t *operation, int after_ms)
{
    rmc_node_t *node = operation->services->node;

    rmc_operation_set_due(operation, after_ms == RMC_FOREVER
                                         ? RMC_NO_DEADLINE
                                         : rmc_node_clock_ns(node) + after_ms * RMC_SERVICES_MS);
}

static void destroy(rmc_services_t *services, rmc_operation_t *operation)
{
    if (operation->kind->destroy != NULL)
        operation->kind->destroy(operation);
    TAILQ_REMOVE(&services->operations, operation, in_services);
    LIST_REMOVE(operation, in_bucket);
    services->operation_count--;
    rmc_result_free((rmc_result_t *)operation->results);
    free(operation);
}

void rmc_operation_finish(rmc_operation_t *operation, int status)
{
    if (operation->finished)
        return;
    operation->finished = true;
    operation->results->result.status = status;
    if (operation->kind->on_finish != NULL)
        operation->kind->on_finish(operation);
    rmc_results_conclude(operation->results, operation->services->node, status);
    if (operation->done != NULL) {
        STAILQ_INSERT_TAIL(&operation->services->finished, operation, in_finished);
        rmc_extension_wake(operation->services->attachment, 0);
    }
}

int rmc_operations_cancel(rmc_services_t *services,
                          bool (*matches)(const rmc_operation_t *operation, const void *wanted),
                          const void *wanted)
{
    rmc_operation_t *operation;
    int rc = RMC_ENOENT;

    TAILQ_FOREACH (operation, &services->operations, in_services) {
        if (!operation->finished && matches(operation, wanted)) {
            rmc_operation_finish(operation, RMC_ECANCELED);
            rc = 0;
        }
    }
    return rc;
}

static int create(rmc_services_t *services, const rmc_operation_kind_t *kind,
                  const rmc_service_caller_t *caller, rmc_operation_t **out)
{
    if (services->operation_count == RMC_OPERATIONS_MAX)
        return RMC_ELIMIT;
    rmc_operation_t *operation = calloc(1, kind->size);
    if (operation == NULL || (operation->results = rmc_results_create()) == NULL) {
        free(operation);
        return RMC_ENOMEM;
    }

    operation->kind = kind;
    operation->services = services;
    operation->id = services->next_id++;
    operation->timeout_ms = caller->timeout_ms;
    operation->done = caller->done;
    operation->arg = caller->arg;
    TAILQ_INSERT_TAIL(&services->operations, operation, in_services);
    services->operation_count++;
    enter_bucket(operation, operation->id);
    rmc_operation_set_timer(operation, caller->timeout_ms);
    *out = operation;
    return 0;
}

static int await(rmc_operation_t *operation, rmc_result_t **result)
{
    if (!operation->finished) {
        int rc = rmc_node_await(operation->services->node, &operation->finished, RMC_FOREVER);
        rmc_operation_finish(operation, rc);
    }
    int status = operation->results->result.status;
    if (result != NULL) {
        *result = &operation->results->result;
        operation->results = NULL;
    }
    return status;
}

int rmc_operation_run(rmc_services_t *services, const rmc_operation_kind_t *kind,
                      const void *arguments, const rmc_service_caller_t *caller)
{
    rmc_operation_t *operation;

    int rc = services->closing ? RMC_ECLOSED : create(services, kind, caller, &operation);
    if (rc != 0)
        return rc;
    rc = kind->start(operation, arguments);
    if (rc == 0 && !caller->waits)
        return 0;
    if (rc == 0)
        rc = await(operation, caller->result);
    destroy(services, operation);
    return rc;
}

void rmc_operations_on_due(rmc_services_t *services, uint64_t now_ns)
{
    rmc_operation_t *operation;

    TAILQ_FOREACH (operation, &services->operations, in_services) {
        if (!operation->finished && operation->due_ns <= now_ns)
            operation->kind->on_due(operation);
        if (!operation->finished)
            rmc_services_wake(services, operation->due_ns);
    }
}

void rmc_operations_notify(rmc_services_t *services)
{
    rmc_operation_t *operation = STAILQ_FIRST(&services->finished);

    if (operation != NULL) {
        /* One callback at a time, since each may disable the node. */
        STAILQ_REMOVE_HEAD(&services->finished, in_finished);
        operation->done(&operation->results->result, operation->arg);
        destroy(services, operation);
    }
    if (!STAILQ_EMPTY(&services->finished))
        rmc_extension_wake(services->attachment, 0);
}

void rmc_operations_destroy(rmc_services_t *services)
{
    for (rmc_operation_t *next, *each = TAILQ_FIRST(&services->operations); each != NULL;
         each = next) {
        next = TAILQ_NEXT(each, in_services);
        destroy(services, each);
    }
}
