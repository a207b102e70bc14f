/* Sending. Every send copies the message, so its memory is the caller's again on return.
 *
 * A send takes all of the message or none. RMC_EAGAIN means that the log was still full when the
 * timeout ran out; RMC_EVENT_WRITABLE follows. There is nothing to flush.
 *
 * With a send queue (send_queue_size), a message that finds the log full waits in the queue, and
 * RMC_EAGAIN means that the queue is full too. The queue moves on while the node is driven. */
#ifndef RMCAST_SEND_H
#define RMCAST_SEND_H

#include <rmcast/dss.h>
#include <rmcast/error.h>
#include <rmcast/name.h>
#include <rmcast/types.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The most parts in one rmc_sendv. */
#define RMC_IOV_MAX 65536

/* Sends `size` bytes to every receiver of the channel. 0 means that they are on their way:
 * rmc_channel_drain says what became of them.
 *   RMC_EAGAIN      the log is full, and nothing was sent
 *   RMC_EMSGSIZE    `size` is above max_message_size
 *   RMC_EDIRECTION  the channel is not open with RMC_XMIT
 *   RMC_EINVAL      the tag is RMC_TAG_WILDCARD or RMC_TAG_INVALID */
RMC_API int rmc_send(rmc_channel_t *channel, rmc_tag_t tag, const void *data, size_t size,
                     int timeout_ms);

/* The parts arrive with their boundaries, empty ones included. */
RMC_API int rmc_sendv(rmc_channel_t *channel, rmc_tag_t tag, const struct iovec *iov, size_t count,
                      int timeout_ms);

/* Sends the unread part of `buffer` and leaves the buffer as it is. */
RMC_API int rmc_send_buffer(rmc_channel_t *channel, rmc_tag_t tag, const rmc_buffer_t *buffer,
                            int timeout_ms);

/* What became of a message. Valid during the callback. */
typedef struct rmc_completion {
    int status; /* 0: every receiver consumed it. Else RMC_EPARTIAL or RMC_ENORECEIVERS */
    rmc_channel_t *channel;
    rmc_tag_t tag;
    uint64_t seq;             /* RMC_SEQ_OPEN if it never left the send queue */
    const rmc_name_t *missed; /* the receivers that did not confirm it, sorted by rank */
    size_t missed_count;
} rmc_completion_t;

typedef void (*rmc_completion_fn)(const rmc_completion_t *completion, void *arg);

/* As above, and if the send returns 0, `done` runs exactly once: in the order of sending, and at
 * the latest when the channel is closed, unless the node is disabled and stays so. Only a library
 * thread may run it before the send has returned. */
RMC_API int rmc_send_notify(rmc_channel_t *channel, rmc_tag_t tag, const void *data, size_t size,
                            rmc_completion_fn done, void *arg, int timeout_ms);
RMC_API int rmc_sendv_notify(rmc_channel_t *channel, rmc_tag_t tag, const struct iovec *iov,
                             size_t count, rmc_completion_fn done, void *arg, int timeout_ms);
RMC_API int rmc_send_buffer_notify(rmc_channel_t *channel, rmc_tag_t tag,
                                   const rmc_buffer_t *buffer, rmc_completion_fn done, void *arg,
                                   int timeout_ms);

/* The callback form of rmc_channel_drain. `seq` is that of the first message not covered. */
RMC_API int rmc_channel_drain_notify(rmc_channel_t *channel, rmc_completion_fn done, void *arg);

/* Lends `size` bytes of the log, aligned to 8, to write a message into. Until rmc_commit or
 * rmc_unreserve, other sends on the channel give RMC_EBUSY; with a library thread, those of other
 * threads wait instead. RMC_EMSGSIZE above half the log, or 16 MiB, less 16 bytes. */
RMC_API int rmc_reserve(rmc_channel_t *channel, size_t size, void **data, int timeout_ms);

/* Sends the first `size` bytes of the reservation, or gives it up. */
RMC_API int rmc_commit(rmc_channel_t *channel, rmc_tag_t tag, size_t size);
RMC_API int rmc_unreserve(rmc_channel_t *channel);

/* Sends to one node, where the message arrives on rmc_channel_direct. `to` is matched by
 * incarnation, so a message's `sender` will do; if that is all zero, by rank. Messages for a bare
 * rank that has yet to join are kept for it.
 *   RMC_EPEER   the node has left or failed
 *   RMC_ENOENT  this node has not met that incarnation; RMC_EVENT_JOINED says when it does */
RMC_API int rmc_send_direct(rmc_node_t *node, const rmc_name_t *to, rmc_tag_t tag, const void *data,
                            size_t size, int timeout_ms);

/* The channel that rmc_send_direct uses for `to`, for every other kind of send and for draining.
 * Close it once per open. Once the node is gone, its sends give RMC_EPEER. */
RMC_API int rmc_channel_open_direct(rmc_node_t *node, const rmc_name_t *to, rmc_channel_t **out);

#ifdef __cplusplus
}
#endif

#endif
