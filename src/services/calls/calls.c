/* The public calls of the services. Each holds the node and hands over to its service. */

#include "services/calls/extension.h"
#include "services/collective/collective.h"
#include "services/files/topic.h"
#include "services/request/request.h"

#include <errno.h>

static int run(rmc_node_t *node, const rmc_operation_kind_t *kind, const void *arguments,
               const rmc_service_caller_t *caller)
{
    rmc_services_t *services;

    if (caller->result != NULL)
        *caller->result = NULL;
    if (caller->timeout_ms == 0 || caller->timeout_ms < RMC_FOREVER ||
        (!caller->waits && caller->done == NULL))
        return RMC_EINVAL;
    int in_callback = rmc_services_hold(node, &services);
    if (in_callback < 0)
        return in_callback;

    int rc = in_callback && caller->waits ? RMC_ECALLBACK
                                          : rmc_operation_run(services, kind, arguments, caller);
    rmc_node_release(node);
    return rc;
}

static int cancel(rmc_node_t *node, bool (*matches)(const rmc_operation_t *, const void *),
                  const void *wanted)
{
    rmc_services_t *services;
    int rc = rmc_services_hold(node, &services);

    if (rc < 0)
        return rc;
    rc = rmc_operations_cancel(services, matches, wanted);
    rmc_node_release(node);
    return rc;
}

typedef struct callback {
    rmc_result_fn done;
    const void *arg;
} callback_t;

static bool has_callback(const rmc_operation_t *operation, const void *wanted)
{
    const callback_t *callback = wanted;
    return operation->done == callback->done && operation->arg == callback->arg;
}

int rmc_operation_cancel(rmc_node_t *node, rmc_result_fn done, const void *arg)
{
    return cancel(node, has_callback, &(callback_t){done, arg});
}

/* Collectives */

int rmc_collective_cancel(rmc_node_t *node, const char *name)
{
    return name != NULL ? cancel(node, rmc_collective_has_name, name) : RMC_EINVAL;
}

int rmc_barrier(rmc_node_t *node, const char *name, const rmc_collective_opts_t *opts,
                rmc_result_t **result, int timeout_ms)
{
    rmc_collective_args_t arguments = {RMC_BARRIER, name, opts, 0, NULL, 0, NULL};
    return run(node, &rmc_collective_kind, &arguments, RMC_WAITING(result, timeout_ms));
}

int rmc_barrier_notify(rmc_node_t *node, const char *name, const rmc_collective_opts_t *opts,
                       rmc_result_fn done, void *arg, int timeout_ms)
{
    rmc_collective_args_t arguments = {RMC_BARRIER, name, opts, 0, NULL, 0, NULL};
    return run(node, &rmc_collective_kind, &arguments, RMC_NOTIFYING(done, arg, timeout_ms));
}

int rmc_allgather(rmc_node_t *node, const char *name, const void *data, size_t size,
                  const rmc_collective_opts_t *opts, rmc_result_t **result, int timeout_ms)
{
    rmc_collective_args_t arguments = {RMC_ALLGATHER, name, opts, 0, data, size, NULL};
    return run(node, &rmc_collective_kind, &arguments, RMC_WAITING(result, timeout_ms));
}

int rmc_allgather_notify(rmc_node_t *node, const char *name, const void *data, size_t size,
                         const rmc_collective_opts_t *opts, rmc_result_fn done, void *arg,
                         int timeout_ms)
{
    rmc_collective_args_t arguments = {RMC_ALLGATHER, name, opts, 0, data, size, NULL};
    return run(node, &rmc_collective_kind, &arguments, RMC_NOTIFYING(done, arg, timeout_ms));
}

int rmc_gather(rmc_node_t *node, const char *name, uint32_t root, const void *data, size_t size,
               const rmc_collective_opts_t *opts, rmc_result_t **result, int timeout_ms)
{
    rmc_collective_args_t arguments = {RMC_GATHER, name, opts, root, data, size, NULL};
    return run(node, &rmc_collective_kind, &arguments, RMC_WAITING(result, timeout_ms));
}

int rmc_gather_notify(rmc_node_t *node, const char *name, uint32_t root, const void *data,
                      size_t size, const rmc_collective_opts_t *opts, rmc_result_fn done, void *arg,
                      int timeout_ms)
{
    rmc_collective_args_t arguments = {RMC_GATHER, name, opts, root, data, size, NULL};
    return run(node, &rmc_collective_kind, &arguments, RMC_NOTIFYING(done, arg, timeout_ms));
}

int rmc_allreduce(rmc_node_t *node, const char *name, const void *items, size_t count,
                  const rmc_reduction_t *reduction, const rmc_collective_opts_t *opts,
                  rmc_result_t **result, int timeout_ms)
{
    rmc_collective_args_t arguments = {RMC_ALLREDUCE, name, opts, 0, items, count, reduction};
    return run(node, &rmc_collective_kind, &arguments, RMC_WAITING(result, timeout_ms));
}

int rmc_allreduce_notify(rmc_node_t *node, const char *name, const void *items, size_t count,
                         const rmc_reduction_t *reduction, const rmc_collective_opts_t *opts,
                         rmc_result_fn done, void *arg, int timeout_ms)
{
    rmc_collective_args_t arguments = {RMC_ALLREDUCE, name, opts, 0, items, count, reduction};
    return run(node, &rmc_collective_kind, &arguments, RMC_NOTIFYING(done, arg, timeout_ms));
}

int rmc_reduce(rmc_node_t *node, const char *name, uint32_t root, const void *items, size_t count,
               const rmc_reduction_t *reduction, const rmc_collective_opts_t *opts,
               rmc_result_t **result, int timeout_ms)
{
    rmc_collective_args_t arguments = {RMC_REDUCE, name, opts, root, items, count, reduction};
    return run(node, &rmc_collective_kind, &arguments, RMC_WAITING(result, timeout_ms));
}

int rmc_reduce_notify(rmc_node_t *node, const char *name, uint32_t root, const void *items,
                      size_t count, const rmc_reduction_t *reduction,
                      const rmc_collective_opts_t *opts, rmc_result_fn done, void *arg,
                      int timeout_ms)
{
    rmc_collective_args_t arguments = {RMC_REDUCE, name, opts, root, items, count, reduction};
    return run(node, &rmc_collective_kind, &arguments, RMC_NOTIFYING(done, arg, timeout_ms));
}

/* Requests */

/* Matches no node, so a request to it is refused. */
static const rmc_name_t nobody = {.rank = RMC_RANK_NONE};

int rmc_request(rmc_node_t *node, const rmc_name_t *to, rmc_tag_t tag, const void *data,
                size_t size, rmc_result_t **result, int timeout_ms)
{
    rmc_request_args_t arguments = {to != NULL ? to : &nobody, NULL, NULL, 0, tag, data, size};
    return run(node, &rmc_request_kind, &arguments, RMC_WAITING(result, timeout_ms));
}

int rmc_request_notify(rmc_node_t *node, const rmc_name_t *to, rmc_tag_t tag, const void *data,
                       size_t size, rmc_result_fn done, void *arg, int timeout_ms)
{
    rmc_request_args_t arguments = {to != NULL ? to : &nobody, NULL, NULL, 0, tag, data, size};
    return run(node, &rmc_request_kind, &arguments, RMC_NOTIFYING(done, arg, timeout_ms));
}

int rmc_ask(rmc_node_t *node, const uint32_t *ranks, size_t rank_count, rmc_tag_t tag,
            const void *data, size_t size, rmc_result_t **result, int timeout_ms)
{
    rmc_request_args_t arguments = {NULL, NULL, ranks, rank_count, tag, data, size};
    return run(node, &rmc_request_kind, &arguments, RMC_WAITING(result, timeout_ms));
}

int rmc_ask_notify(rmc_node_t *node, const uint32_t *ranks, size_t rank_count, rmc_tag_t tag,
                   const void *data, size_t size, rmc_result_fn done, void *arg, int timeout_ms)
{
    rmc_request_args_t arguments = {NULL, NULL, ranks, rank_count, tag, data, size};
    return run(node, &rmc_request_kind, &arguments, RMC_NOTIFYING(done, arg, timeout_ms));
}

int rmc_ask_group(rmc_node_t *node, const rmc_group_t *group, rmc_tag_t tag, const void *data,
                  size_t size, rmc_result_t **result, int timeout_ms)
{
    rmc_request_args_t arguments = {
        group != NULL ? NULL : &nobody, group, NULL, 0, tag, data, size};
    return run(node, &rmc_request_kind, &arguments, RMC_WAITING(result, timeout_ms));
}

int rmc_ask_group_notify(rmc_node_t *node, const rmc_group_t *group, rmc_tag_t tag,
                         const void *data, size_t size, rmc_result_fn done, void *arg,
                         int timeout_ms)
{
    rmc_request_args_t arguments = {
        group != NULL ? NULL : &nobody, group, NULL, 0, tag, data, size};
    return run(node, &rmc_request_kind, &arguments, RMC_NOTIFYING(done, arg, timeout_ms));
}

int rmc_serve(rmc_node_t *node, rmc_tag_t tag, rmc_request_fn handler, void *arg)
{
    rmc_services_t *services;

    int rc =
        tag > RMC_TAG_INVALID && handler != NULL ? rmc_services_hold(node, &services) : RMC_EINVAL;
    if (rc < 0)
        return rc;
    rc = rmc_server_add(services, tag, handler, arg);
    rmc_node_release(node);
    return rc;
}

int rmc_reply(const rmc_request_t *request, int status, const void *data, size_t size)
{
    rmc_services_t *services;

    int rc =
        request != NULL && status <= 0 ? rmc_services_hold(request->node, &services) : RMC_EINVAL;
    if (rc < 0)
        return rc;
    rc = rmc_services_check_data(services, data, size);
    if (rc == 0)
        rc = rmc_server_reply(services, request, status, data, size);
    rmc_node_release(request->node);
    return rc;
}

int rmc_unserve(rmc_node_t *node, rmc_tag_t tag)
{
    rmc_services_t *services;
    int rc = rmc_services_hold(node, &services);

    if (rc < 0)
        return rc;
    rc = rmc_server_remove(services, tag);
    rmc_node_release(node);
    return rc;
}

/* Files */

int rmc_file_send(rmc_node_t *node, const char *path, const rmc_file_send_opts_t *opts,
                  rmc_result_t **result, int timeout_ms)
{
    return run(node, &rmc_file_send_kind, &(rmc_file_send_args_t){path, opts},
               RMC_WAITING(result, timeout_ms));
}

int rmc_file_send_notify(rmc_node_t *node, const char *path, const rmc_file_send_opts_t *opts,
                         rmc_result_fn done, void *arg, int timeout_ms)
{
    return run(node, &rmc_file_send_kind, &(rmc_file_send_args_t){path, opts},
               RMC_NOTIFYING(done, arg, timeout_ms));
}

static void on_stopped(const rmc_result_t *result, void *arg)
{
    (void)result;
    (void)arg;
}

int rmc_file_accept(rmc_node_t *node, const char *directory, const rmc_file_accept_opts_t *opts,
                    rmc_acceptor_t **out)
{
    int cause = 0;
    rmc_file_accept_args_t arguments = {directory, opts, out, &cause};

    int rc =
        run(node, &rmc_file_accept_kind, &arguments, RMC_NOTIFYING(on_stopped, NULL, RMC_FOREVER));
    if (cause != 0)
        errno = cause;
    return rc;
}
