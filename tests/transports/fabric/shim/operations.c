/* Posts and completions: FI_MR_LOCAL, FI_CONTEXT2, and the faults. */
#include "transports/fabric/shim/shim.h"

#include <stdlib.h>
#include <string.h>

#define AGAIN_ONE_IN 8
#define ERROR_ONE_IN 64
#define CONNECTION_ERROR_ONE_IN 512 /* each costs the connection */
#define SCRIBBLE 0xa5

typedef struct endpoint {
    shim_t *shim;
    struct fi_ops fid;
    struct fi_ops_msg msg;
    struct fi_ops_rma rma;
    struct fid_ep real; /* as the provider filled it in */
    size_t inject_size;
    size_t transmits; /* pending operations that are not receives */
    bool has_event_queue;
    bool broken;
} endpoint_t;

typedef struct operation {
    rmc_list_t in_shim;
    endpoint_t *endpoint;
    void *context;
    uint64_t access; /* FI_SEND, FI_RECV, FI_READ or FI_WRITE */
    struct iovec buffer;
    shim_region_t *region;
} operation_t;

static endpoint_t *endpoint_of(const struct fid *fid)
{
    return RMC_OWNER(fid->ops, endpoint_t, fid);
}

static operation_t *find(const shim_t *shim, const void *context)
{
    RMC_LIST_EACH (operation_t, operation, &shim->pending, in_shim) {
        if (operation->context == context)
            return operation;
    }
    return NULL;
}

static bool is_refused(shim_t *shim)
{
    return shim->again && rmc_random(&shim->random) % AGAIN_ONE_IN == 0;
}

static void check(const shim_t *shim, const operation_t *operation)
{
    const shim_region_t *region = operation->region;
    const uint8_t *bytes = operation->buffer.iov_base;
    size_t size = operation->buffer.iov_len;

    shim_require(operation->context != NULL && find(shim, operation->context) == NULL,
                 "each operation has a context of its own");
    shim_require(region != NULL && bytes >= region->bytes &&
                     bytes + size <= region->bytes + region->size,
                 "a descriptor covers the buffer");
    shim_require(region->access & operation->access, "a region allows the operation");
    shim_require(size <= SHIM_MAX_MESSAGE, "an operation fits max_msg_size");
    shim_require(operation->access == FI_RECV || operation->endpoint->transmits < SHIM_TX_SIZE,
                 "the operations in flight fit the transmit queue");
}

/* Returns NULL to have the post refused. */
static operation_t *begin(endpoint_t *endpoint, uint64_t access, struct iovec buffer,
                          void *descriptor, void *context)
{
    shim_t *shim = endpoint->shim;
    operation_t wanted = {
        .endpoint = endpoint, .context = context, .access = access, .buffer = buffer};

    if (shim->strict) {
        wanted.region = descriptor;
        check(shim, &wanted);
    }
    operation_t *operation = is_refused(shim) ? NULL : malloc(sizeof *operation);
    if (operation == NULL)
        return NULL;
    *operation = wanted;
    rmc_list_append(&shim->pending, &operation->in_shim);
    endpoint->transmits += access != FI_RECV;
    if (shim->strict) {
        operation->region->users++;
        memset(context, SCRIBBLE, sizeof(struct fi_context2));
    }
    return operation;
}

static void end(shim_t *shim, operation_t *operation)
{
    if (shim->strict && !shim->closing) {
        const uint8_t *context = operation->context;
        shim_require(context[0] == SCRIBBLE &&
                         memcmp(context, context + 1, sizeof(struct fi_context2) - 1) == 0,
                     "a context is the provider's until its operation completes");
        operation->region->users--;
    }
    operation->endpoint->transmits -= operation->access != FI_RECV;
    rmc_list_remove(&operation->in_shim);
    free(operation);
}

static ssize_t settle(shim_t *shim, operation_t *operation, ssize_t rc)
{
    if (rc != 0)
        end(shim, operation);
    return rc;
}

/* A strict provider's descriptors are the shim's own. */
static void *real_descriptor(const shim_t *shim, void *descriptor)
{
    return shim->strict ? NULL : descriptor;
}

/* Only a provider without connections makes sockets as it posts. */
static int enter_to_post(const shim_t *shim)
{
    return shim->endpoint_type == FI_EP_RDM ? shim_enter_namespace(shim) : -1;
}

static ssize_t post_receive(struct fid_ep *ep, void *bytes, size_t size, void *descriptor,
                            fi_addr_t from, void *context)
{
    endpoint_t *endpoint = endpoint_of(&ep->fid);
    shim_t *shim = endpoint->shim;
    operation_t *operation =
        begin(endpoint, FI_RECV, (struct iovec){bytes, size}, descriptor, context);

    if (operation == NULL)
        return -FI_EAGAIN;
    descriptor = real_descriptor(shim, descriptor);
    return settle(shim, operation,
                  endpoint->real.msg->recv(ep, bytes, size, descriptor, from, context));
}

static ssize_t post_send(struct fid_ep *ep, const void *bytes, size_t size, void *descriptor,
                         fi_addr_t to, void *context)
{
    endpoint_t *endpoint = endpoint_of(&ep->fid);
    shim_t *shim = endpoint->shim;
    struct iovec buffer = {(void *)bytes, size};
    operation_t *operation = begin(endpoint, FI_SEND, buffer, descriptor, context);

    if (operation == NULL)
        return -FI_EAGAIN;
    if (endpoint->broken)
        return 0;
    /* An empty message completes as any other, and the receiver drops it. */
    size = shim->black_hole ? 0 : size;
    descriptor = real_descriptor(shim, descriptor);
    int previous = enter_to_post(shim);
    ssize_t rc = endpoint->real.msg->send(ep, bytes, size, descriptor, to, context);
    return settle(shim, operation, shim_leave_namespace(previous, rc));
}

static ssize_t post_inject(struct fid_ep *ep, const void *bytes, size_t size, fi_addr_t to)
{
    endpoint_t *endpoint = endpoint_of(&ep->fid);
    shim_t *shim = endpoint->shim;

    shim_require(size <= endpoint->inject_size, "an injected message fits inject_size");
    if (is_refused(shim))
        return -FI_EAGAIN;
    if (endpoint->broken || shim->black_hole)
        return 0;
    int previous = enter_to_post(shim);
    return shim_leave_namespace(previous, endpoint->real.msg->inject(ep, bytes, size, to));
}

static ssize_t post_transfer(struct fid_ep *ep, uint64_t access, struct fi_msg_rma message,
                             uint64_t flags)
{
    endpoint_t *endpoint = endpoint_of(&ep->fid);
    shim_t *shim = endpoint->shim;
    void *descriptor = real_descriptor(shim, message.desc[0]);
    operation_t *operation =
        begin(endpoint, access, message.msg_iov[0], message.desc[0], message.context);

    if (operation == NULL)
        return -FI_EAGAIN;
    if (endpoint->broken || shim->black_hole)
        return 0;
    message.desc = &descriptor;
    int previous = enter_to_post(shim);
    ssize_t rc = (access == FI_READ ? endpoint->real.rma->readmsg
                                    : endpoint->real.rma->writemsg)(ep, &message, flags);
    return settle(shim, operation, shim_leave_namespace(previous, rc));
}

static ssize_t post_read(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags)
{
    return post_transfer(ep, FI_READ, *message, flags);
}

static ssize_t post_write(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags)
{
    return post_transfer(ep, FI_WRITE, *message, flags);
}

void shim_break_connection(shim_t *shim)
{
    RMC_LIST_EACH (operation_t, operation, &shim->pending, in_shim) {
        if (operation->access == FI_RECV) {
            operation->endpoint->broken = true;
            shim->failed = operation->context;
            return;
        }
    }
}

static void spoil(const operation_t *operation)
{
    if (operation->access & (FI_RECV | FI_READ))
        memset(operation->buffer.iov_base, SCRIBBLE, operation->buffer.iov_len);
}

static int close_endpoint(struct fid *fid)
{
    endpoint_t *endpoint = endpoint_of(fid);
    shim_t *shim = endpoint->shim;
    struct fid_ep *ep = RMC_OWNER(fid, struct fid_ep, fid);

    shim->closing = shim->endpoint_type == FI_EP_RDM;
    if (shim->bound_regions > 0)
        return -FI_EBUSY;
    *ep = endpoint->real;
    int rc = fi_close(fid);
    RMC_LIST_EACH (operation_t, operation, &shim->pending, in_shim) {
        if (operation->endpoint != endpoint)
            continue;
        if (endpoint->broken && operation->access == FI_RECV)
            spoil(operation);
        end(shim, operation);
    }
    free(endpoint);
    return rc;
}

static int bind_endpoint(struct fid *fid, struct fid *to, uint64_t flags)
{
    endpoint_t *endpoint = endpoint_of(fid);

    if (endpoint->shim->model != SHIM_EFA || to->fclass != FI_CLASS_EQ)
        return endpoint->real.fid.ops->bind(fid, to, flags);
    endpoint->has_event_queue = true;
    return 0;
}

static int control_endpoint(struct fid *fid, int command, void *argument)
{
    endpoint_t *endpoint = endpoint_of(fid);

    shim_require(endpoint->shim->model != SHIM_EFA || endpoint->has_event_queue,
                 "efa's endpoint has an event queue, without which its first error aborts");
    int previous = shim_enter_namespace(endpoint->shim);
    return shim_leave_namespace(previous, endpoint->real.fid.ops->control(fid, command, argument));
}

void shim_wrap_endpoint(shim_t *shim, struct fid_ep *ep, size_t inject_size)
{
    endpoint_t *endpoint = malloc(sizeof *endpoint);
    if (endpoint == NULL)
        abort();

    *endpoint = (endpoint_t){.shim = shim, .real = *ep, .inject_size = inject_size};
    SHIM_REDIRECT(ep->fid.ops, endpoint->fid);
    SHIM_REDIRECT(ep->msg, endpoint->msg);
    SHIM_REDIRECT(ep->rma, endpoint->rma);
    endpoint->fid.close = close_endpoint;
    endpoint->fid.bind = bind_endpoint;
    endpoint->fid.control = control_endpoint;
    endpoint->msg.recv = post_receive;
    endpoint->msg.send = post_send;
    endpoint->msg.inject = post_inject;
    endpoint->rma.readmsg = post_read;
    endpoint->rma.writemsg = post_write;
}

/* A success that is reported as a failure spoils what came in. */
static void complete(shim_t *shim, void *context, bool fails)
{
    operation_t *operation = find(shim, context);
    if (operation == NULL)
        return;

    /* A connection receives nothing after its first error. */
    if (fails || (operation->endpoint->broken && operation->access == FI_RECV))
        spoil(operation);
    if (fails) {
        operation->endpoint->broken = shim->endpoint_type == FI_EP_MSG;
        shim->failed = context;
    }
    end(shim, operation);
}

/* The completion that is to fail is read alone. */
static ssize_t read_queue(struct fid_cq *cq, void *buffer, size_t capacity)
{
    shim_t *shim = RMC_OWNER(cq->ops, shim_t, cq);
    struct fi_cq_msg_entry *entries = buffer;
    size_t one_in = shim->endpoint_type == FI_EP_MSG ? CONNECTION_ERROR_ONE_IN : ERROR_ONE_IN;

    if (shim->failed != NULL)
        return -FI_EAVAIL;
    if (shim->until_error == 0)
        shim->until_error = 1 + rmc_random(&shim->random) % (2 * one_in);
    bool fails = shim->errors && shim->until_error == 1;
    if (shim->errors)
        capacity = rmc_min(capacity, fails ? 1 : shim->until_error - 1);

    ssize_t count = shim->real.cq->read(cq, entries, capacity);
    for (ssize_t i = 0; i < count; i++) {
        shim->until_error -= shim->errors;
        complete(shim, entries[i].op_context, fails);
    }
    return shim->failed != NULL ? -FI_EAVAIL : count;
}

static ssize_t read_error(struct fid_cq *cq, struct fi_cq_err_entry *entry, uint64_t flags)
{
    shim_t *shim = RMC_OWNER(cq->ops, shim_t, cq);

    if (shim->failed != NULL) {
        *entry = (struct fi_cq_err_entry){.op_context = shim->failed, .err = FI_EIO};
        shim->failed = NULL;
        return 1;
    }
    ssize_t count = shim->real.cq->readerr(cq, entry, flags);
    operation_t *operation = count == 1 ? find(shim, entry->op_context) : NULL;
    if (operation != NULL)
        end(shim, operation);
    return count;
}

void shim_wrap_queue(shim_t *shim, struct fid_cq *cq)
{
    shim->real.cq = cq->ops;
    SHIM_REDIRECT(cq->ops, shim->cq);
    shim->cq.read = read_queue;
    shim->cq.readerr = read_error;
}
