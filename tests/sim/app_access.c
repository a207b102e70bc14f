/* Puts, gets and snapshots: the calls that another node answers without its program. */
#include "app.h"

#include "core/base/identity.h"
#include "promises.h"

#include <string.h>

typedef struct request {
    sim_process_t *process;
    const sim_process_t *target;
    uint64_t began_ns;
    bool answered;
    uint8_t *source, *destination; /* of a put or a get */
} request_t;

static request_t *create_request(sim_process_t *process, const sim_process_t *target)
{
    request_t *request = sim_allocate(process->sim, sizeof *request);
    *request = (request_t){.process = process, .target = target, .began_ns = process->sim->now_ns};
    return request;
}

static bool may_fail(const request_t *request)
{
    return !request->target->alive || request->target->closing || request->process->closing ||
           sim_either_was_removable(request->process, request->target, request->began_ns);
}

static void judge_start(const request_t *request, const char *call, int rc)
{
    sim_process_t *process = request->process;
    bool known = process->app->known_peers[request->target->index].member;

    sim_trace(process, "%s to p%u: %d", call, request->target->index, rc);
    if (rc == RMC_EAGAIN ||
        ((rc == RMC_EPEER || rc == RMC_ENOENT) && (!known || may_fail(request))))
        return;
    process->app->requests += sim_judge_call(process, call, rc);
}

static void judge_answer(request_t *request, const char *call, int status, bool right)
{
    sim_process_t *process = request->process;
    const char *fault = NULL;

    sim_begin_callback(process);
    if (request->answered)
        fault = "ends twice";
    else if (status != 0 && !may_fail(request))
        fault = "fails without cause";
    else if (status == 0 && !right)
        fault = "has a wrong result";
    if (fault != NULL)
        sim_fail(process->sim, "p%u's %s to p%u %s: %d", process->index, call,
                 request->target->index, fault, status);
    request->answered = true;
    process->app->requests--;
}

static void on_access(const rmc_access_t *access, void *arg)
{
    request_t *request = arg;
    judge_answer(request, "access", access->status,
                 memcmp(request->source, request->destination, access->size) == 0);
}

void sim_access(sim_process_t *process, sim_process_t *target, size_t size, bool is_put)
{
    sim_t *sim = process->sim;
    request_t *request = create_request(process, target);
    uint64_t state = sim_random(sim, UINT64_MAX);
    rmc_region_t *region;

    request->source = sim_allocate(sim, size);
    request->destination = sim_allocate(sim, size);
    for (size_t i = 0; i < size; i++)
        request->source[i] = (uint8_t)rmc_random(&state);

    sim_enter(target);
    int rc = rmc_region_expose(target->node, is_put ? request->destination : request->source, size,
                               is_put ? RMC_WRITE : RMC_READ, NULL, NULL, &region);
    sim_leave(target);
    if (!sim_judge_call(target, "expose", rc))
        return;

    rmc_handle_t handle = rmc_region_handle(region);
    rmc_node_t *node = process->node;
    sim_enter(process);
    rc = is_put ? rmc_put(node, &handle, 0, request->source, size, 0, on_access, request, 0)
                : rmc_get(node, &handle, 0, request->destination, size, 0, on_access, request, 0);
    sim_leave(process);
    judge_start(request, "access", rc);
}

static void on_snapshot(int status, rmc_snapshot_t *snapshot, void *arg)
{
    request_t *request = arg;
    judge_answer(request, "snapshot request", status,
                 snapshot != NULL && rmc_name_id(&snapshot->name) == request->target->id);
    rmc_snapshot_free(snapshot);
}

static void take_own_snapshot(sim_process_t *process, unsigned flags)
{
    rmc_snapshot_t *snapshot = NULL;

    sim_enter(process);
    if (sim_judge_call(process, "snapshot", rmc_node_snapshot(process->node, flags, &snapshot)) &&
        rmc_name_id(&snapshot->name) != process->id)
        sim_fail(process->sim, "p%u's snapshot has another node's name", process->index);
    rmc_snapshot_free(snapshot);
    sim_leave(process);
}

void sim_snapshot(sim_process_t *process, const sim_process_t *target, unsigned flags)
{
    if (target == process) {
        take_own_snapshot(process, flags);
        return;
    }

    request_t *request = create_request(process, target);
    rmc_name_t name = rmc_node_name(target->node);
    sim_enter(process);
    int rc = rmc_snapshot_request(process->node, &name, flags, on_snapshot, request);
    sim_leave(process);
    judge_start(request, "snapshot request", rc);
}
