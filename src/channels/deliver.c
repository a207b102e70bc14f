/* Handing one message to one receive, when that takes more than a plain call. */
#include "channels/dispatch.h"
#include "core/base/array.h"
#include "core/base/copy.h"
#include "core/log/parts.h"

#include <assert.h>
#include <stdlib.h>

/* What rmc_recv returns. The parts' table, if any, follows the data. */
typedef struct owned_message {
    rmc_message_t message;
    size_t capacity;
    uint64_t data[];
} owned_message_t;

void rmc_message_free(rmc_message_t *message)
{
    free(message);
}

/* Turns the table at the end of an iovec message into `iov`. */
static int unpack_parts(rmc_message_t *message, size_t count, struct iovec *iov)
{
    int rc = rmc_parts_read(message->data, message->size, count, iov);
    message->size -= rmc_parts_table_size(count);
    message->iov = iov;
    message->iov_count = count;
    return rc;
}

static int count_parts(const rmc_message_t *message, size_t *count)
{
    *count = 0;
    return message->kind == RMC_PAYLOAD_IOVEC ? rmc_parts_count(message->data, message->size, count)
                                              : 0;
}

static int give_to_waiter(rmc_waiter_t *waiter, const rmc_message_t *message, size_t count)
{
    size_t words = (message->size + 7) / 8;
    size_t needed = words * 8 + count * sizeof(struct iovec);
    owned_message_t *owned = (owned_message_t *)*waiter->message;

    if (owned == NULL || owned->capacity < needed) {
        owned = malloc(sizeof *owned + needed);
        if (owned == NULL)
            return RMC_ENOMEM;
        owned->capacity = needed;
        free(*waiter->message);
        *waiter->message = &owned->message;
    }
    owned->message = *message;
    owned->message.data = owned->data;
    rmc_copy_bytes(owned->data, message->data, message->size);
    if (message->kind != RMC_PAYLOAD_IOVEC)
        return 0;
    return unpack_parts(&owned->message, count, (struct iovec *)(owned->data + words));
}

int rmc_dispatch_to_callback(rmc_dispatcher_t *dispatcher, rmc_posted_receive_t *posted,
                             rmc_message_t *message)
{
    rmc_message_fn callback = posted->callback;
    size_t count;

    if (count_parts(message, &count) != 0)
        return RMC_EPROTO;
    struct iovec *iov =
        rmc_array_reserve(dispatcher->iov, &dispatcher->iov_capacity, count, sizeof *iov);
    if (iov == NULL && count > 0)
        return RMC_ENOMEM;
    dispatcher->iov = iov;
    if (message->kind == RMC_PAYLOAD_IOVEC && unpack_parts(message, count, dispatcher->iov) != 0)
        return RMC_EPROTO;

    if (posted->once) {
        dispatcher->delivery.once = callback;
        dispatcher->delivery.arg = posted->arg;
        posted->callback = NULL;
        rmc_posted_receive_refresh(posted);
    }
    bool peeks = posted->peeks;
    bool consumed = rmc_dispatch_call(dispatcher, posted, callback, message) && !peeks;
    dispatcher->delivery.once = NULL;
    dispatcher->interrupted |= peeks;
    return consumed ? 0 : RMC_EAGAIN;
}

int rmc_dispatch_deliver(rmc_dispatcher_t *dispatcher, rmc_posted_receive_t *posted,
                         const rmc_message_t *message)
{
    assert(rmc_posted_receive_is_armed(posted));
    rmc_waiter_t *waiter = RMC_LIST_FIRST(&posted->waiters, rmc_waiter_t, in_posted);
    if (waiter == NULL) {
        rmc_message_t copy = *message;
        return rmc_dispatch_to_callback(dispatcher, posted, &copy);
    }

    size_t count;
    if (count_parts(message, &count) != 0)
        return RMC_EPROTO;
    waiter->status = give_to_waiter(waiter, message, count);
    rmc_receive_table_remove_waiter(waiter);
    /* The waiter is likely to call rmc_recv again at once, so ending the round saves queueing the
     * next message. */
    dispatcher->interrupted = dispatcher->yielding = true;
    return waiter->status;
}

int rmc_dispatch_defer(const rmc_message_t *message)
{
    rmc_dispatcher_t *dispatcher = message->channel->dispatcher;
    if (dispatcher->delivery.message != message)
        return RMC_EINVAL;

    rmc_posted_receive_t *posted = dispatcher->delivery.posted;
    dispatcher->delivery.deferred = dispatcher->interrupted = true;
    message->channel->paused = true;
    if (posted != NULL && posted->callback == NULL) {
        posted->callback = dispatcher->delivery.once;
        posted->arg = dispatcher->delivery.arg;
        rmc_posted_receive_refresh(posted);
    }
    return 0;
}
