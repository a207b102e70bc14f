/* The one-sided calls. */
#include "api/internal.h"

#include <stdlib.h>

typedef struct revocation {
    rmc_queued_event_t queued_event;
    rmc_region_t *region; /* with a reference */
    void (*on_revoked)(void *arg);
    void *arg;
} revocation_t;

int rmc_region_expose(rmc_node_t *node, void *data, size_t size, unsigned rights,
                      rmc_access_fn on_doorbell, void *arg, rmc_region_t **out)
{
    if (node == NULL || data == NULL || out == NULL || rights == 0 ||
        (rights & ~(unsigned)(RMC_READ | RMC_WRITE)))
        return RMC_EINVAL;
    rmc_region_t *region = rmc_region_create(data, size, rights, on_doorbell, arg);
    if (region == NULL)
        return RMC_ENOMEM;

    int rc = rmc_call_begin(node, 0);
    if (rc == 0) {
        rmc_node_lock(node);
        rc = rmc_region_add(rmc_node_rma(node), region);
        rmc_node_unlock(node);
    }
    if (rc == 0)
        *out = region;
    else
        rmc_region_unref(region);
    return rmc_call_end(node, rc);
}

rmc_handle_t rmc_region_handle(const rmc_region_t *region)
{
    return region != NULL ? rmc_region_get_handle(region) : (rmc_handle_t){0};
}

/* Frees the region if its memory is free. */
static bool try_to_finish(rmc_region_t *region)
{
    rmc_node_t *node = rmc_region_node(region);

    rmc_node_lock(node);
    bool finished = rmc_region_remove(region);
    rmc_node_unlock(node);
    return finished;
}

/* Without a callback this only wakes whoever waits in rmc_region_revoke. */
static void run_revocation(rmc_queued_event_t *queued_event, rmc_dispatcher_t *dispatcher)
{
    const revocation_t *revocation = RMC_OWNER(queued_event, revocation_t, queued_event);
    rmc_region_t *region = revocation->region;

    if (dispatcher != NULL && revocation->on_revoked != NULL && try_to_finish(region)) {
        rmc_dispatch_enter(dispatcher);
        revocation->on_revoked(revocation->arg);
        rmc_dispatch_leave(dispatcher);
    }
    rmc_region_unref(region);
}

static int begin_revoking(rmc_region_t *region, void (*on_revoked)(void *arg), void *arg)
{
    rmc_node_t *node = rmc_region_node(region);
    revocation_t *revocation = malloc(sizeof *revocation);
    if (revocation == NULL)
        return RMC_ENOMEM;

    *revocation = (revocation_t){{.run = run_revocation}, region, on_revoked, arg};
    rmc_engine_t *engine = rmc_node_lock(node);
    rmc_region_begin_revoking(region, &revocation->queued_event);
    rmc_engine_run(engine);
    rmc_node_unlock(node);
    return 0;
}

int rmc_region_revoke(rmc_region_t *region, int timeout_ms)
{
    if (region == NULL)
        return RMC_EINVAL;
    rmc_node_t *node = rmc_region_node(region);
    int rc = rmc_call_begin(node, timeout_ms);
    rmc_wait_t wait = {.deadline_ns = rmc_node_deadline_ns(node, timeout_ms)};

    if (rc == 0 && !rmc_region_is_revoking(region))
        rc = begin_revoking(region, NULL, NULL);
    while (rc == 0 && !try_to_finish(region))
        rc = rmc_node_wait(node, &wait);
    if (rc == 0)
        rmc_library_thread_await_callback(node);
    return rmc_call_end(node, rc);
}

int rmc_region_revoke_notify(rmc_region_t *region, void (*revoked)(void *arg), void *arg)
{
    if (region == NULL || revoked == NULL)
        return RMC_EINVAL;
    rmc_node_t *node = rmc_region_node(region);
    int rc = rmc_call_begin(node, 0);

    if (rc == 0)
        rc = rmc_region_is_revoking(region) ? RMC_EEXIST : begin_revoking(region, revoked, arg);
    return rmc_call_end(node, rc);
}

/* A new node may be given a handle before it has met the region's owner. */
static int try_to_start(rmc_node_t *node, const rmc_access_request_t *request)
{
    if (rmc_node_is_closing(node) || rmc_dispatch_is_disabled(rmc_node_dispatcher(node)))
        return rmc_node_is_closing(node) ? RMC_ECLOSED : RMC_EDISABLED;

    rmc_node_lock(node);
    int rc = rmc_rma_open_accesses(rmc_node_rma(node)) < RMC_ACCESSES_MAX
                 ? rmc_rma_start(rmc_node_rma(node), request)
                 : RMC_EAGAIN;
    if (rc == 0)
        rmc_node_service_access(node);
    else if (rc == RMC_EPEER && rmc_membership_is_discovering(rmc_node_membership(node)))
        rc = RMC_EAGAIN;
    rmc_node_unlock(node);
    return rc;
}

static int start(rmc_node_t *node, const rmc_access_request_t *request, int timeout_ms)
{
    if (node == NULL || request->handle == NULL ||
        (request->access.data == NULL && request->access.size > 0) ||
        (request->flags & ~(unsigned)(RMC_ORDERED | RMC_DOORBELL)))
        return RMC_EINVAL;
    int rc = rmc_call_begin(node, timeout_ms);
    rmc_wait_t wait = {.deadline_ns = rmc_node_deadline_ns(node, timeout_ms)};

    while (rc == 0 && (rc = try_to_start(node, request)) == RMC_EAGAIN && timeout_ms != 0)
        rc = rmc_node_wait(node, &wait);
    return rmc_call_end(node, rc == RMC_ETIMEDOUT ? RMC_EAGAIN : rc);
}

int rmc_put(rmc_node_t *node, const rmc_handle_t *to, uint64_t offset, const void *data,
            size_t size, unsigned flags, rmc_access_fn done, void *arg, int timeout_ms)
{
    rmc_access_t access = {
        .is_put = true, .data = (void *)(uintptr_t)data, .offset = offset, .size = size};
    return start(node, &(rmc_access_request_t){to, access, flags, done, arg}, timeout_ms);
}

int rmc_get(rmc_node_t *node, const rmc_handle_t *from, uint64_t offset, void *data, size_t size,
            unsigned flags, rmc_access_fn done, void *arg, int timeout_ms)
{
    rmc_access_t access = {.data = data, .offset = offset, .size = size};
    return start(node, &(rmc_access_request_t){from, access, flags, done, arg}, timeout_ms);
}

bool rmc_node_awaits_accesses(rmc_node_t *node)
{
    return rmc_rma_open_accesses(rmc_node_rma(node)) > 0 &&
           !rmc_dispatch_is_disabled(rmc_node_dispatcher(node));
}

int rmc_node_end_accesses(rmc_node_t *node)
{
    rmc_rma_t *rma = rmc_node_rma(node);
    int status = rmc_rma_open_accesses(rma) > 0 ? RMC_EPARTIAL : 0;
    rmc_node_lock(node);
    rmc_rma_close(rma);
    rmc_news_collect(rmc_node_streams(node), rmc_node_dispatcher(node));
    rmc_node_unlock(node);
    return status;
}

uint64_t rmc_handle_size(const rmc_handle_t *handle)
{
    return handle != NULL ? rmc_handle_read(handle).size : 0;
}

int rmc_pack_handle(rmc_buffer_t *buffer, const rmc_handle_t *handle)
{
    return handle != NULL ? rmc_pack_bytes(buffer, handle->bytes, sizeof handle->bytes)
                          : RMC_EINVAL;
}

int rmc_unpack_handle(rmc_buffer_t *buffer, rmc_handle_t *handle)
{
    const void *bytes;
    size_t size;
    rmc_buffer_t view;

    if (buffer == NULL || handle == NULL)
        return RMC_EINVAL;
    bytes = rmc_buffer_unread(buffer, &size);
    rmc_buffer_view(&view, bytes, size);
    int rc = rmc_borrow_bytes(&view, &bytes, &size);
    if (rc != 0 || size != sizeof handle->bytes)
        return rc != 0 ? rc : RMC_ETYPE;
    memcpy(handle->bytes, bytes, size);
    return rmc_skip(buffer);
}
