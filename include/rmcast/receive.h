/* Receiving. One receive gets each message: an exact tag goes before the wildcard tag, then an
 * exact channel before the wildcard channel, then a named sender before any sender.
 *
 * A (channel, tag, sender) is wanted from its first receive until it is cancelled. Between
 * one-shot or blocking receives its messages are held, never dropped. */
#ifndef RMCAST_RECEIVE_H
#define RMCAST_RECEIVE_H

#include <rmcast/error.h>
#include <rmcast/name.h>
#include <rmcast/types.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

/* How the message was sent. Every kind goes to every kind of receive. */
typedef enum rmc_payload_kind {
    RMC_PAYLOAD_BYTES,
    RMC_PAYLOAD_IOVEC,  /* `data` is the parts end to end, and `iov` points into it */
    RMC_PAYLOAD_BUFFER, /* read it with rmc_buffer_view */
} rmc_payload_kind_t;

enum {
    RMC_MESSAGE_RESTART = 1,  /* the sender has started afresh: this is its message 0 */
    RMC_MESSAGE_REPLAYED = 2, /* history, sent before this node joined */
};

/* In a callback, valid until it returns. */
typedef struct rmc_message {
    const void *data; /* aligned to 8 */
    size_t size;
    uint64_t seq; /* counts the sender's messages on the channel, over all tags, from 0 */
    rmc_tag_t tag;
    rmc_payload_kind_t kind;
    unsigned flags;
    const struct iovec *iov;
    size_t iov_count;
    rmc_channel_t *channel;
    rmc_name_t sender;
} rmc_message_t;

typedef void (*rmc_message_fn)(const rmc_message_t *message, void *arg);

/* Flags for rmc_subscribe. Without any, the receive stays until it is cancelled. */
enum {
    RMC_ONCE = 1,
    /* As RMC_ONCE, but the callback only looks: the message stays for the next receive. */
    RMC_PEEK = 2,
};

/* Has `callback` run for each message with this tag, or with any for RMC_TAG_WILDCARD.
 * RMC_EEXIST: a callback is already posted for this channel, tag and sender. */
RMC_API int rmc_subscribe(rmc_channel_t *channel, rmc_tag_t tag, unsigned flags,
                          rmc_message_fn callback, void *arg);

/* Only messages of `from`, matched by incarnation, or by rank if that is all zero. NULL: any. */
RMC_API int rmc_subscribe_from(rmc_channel_t *channel, rmc_tag_t tag, const rmc_name_t *from,
                               unsigned flags, rmc_message_fn callback, void *arg);

/* Removes the receive with exactly these arguments (RMC_ENOENT if there is none), and its
 * callback does not run again. Its pending messages go to the next best receive, or else to the
 * unexpected queue (lookback_size). */
RMC_API int rmc_cancel(rmc_channel_t *channel, rmc_tag_t tag);
RMC_API int rmc_cancel_from(rmc_channel_t *channel, rmc_tag_t tag, const rmc_name_t *from);

/* Waits for one message, ahead of any callback posted for the same channel, tag and sender.
 * `*message` is NULL or an earlier result, whose memory is used again, as with getline. Free the
 * last with rmc_message_free, even after an error.
 *   RMC_ETIMEDOUT, RMC_ECANCELED, RMC_ECLOSED, RMC_EDISABLED, RMC_EINTR */
RMC_API int rmc_recv(rmc_channel_t *channel, rmc_tag_t tag, const rmc_name_t *from,
                     rmc_message_t **message, int timeout_ms);

/* Accepts NULL. */
RMC_API void rmc_message_free(rmc_message_t *message);

/* From the callback that got `message`: leaves it for later. The channel is paused, and after
 * rmc_channel_resume the message comes again, even to a one-shot receive. */
RMC_API int rmc_message_defer(const rmc_message_t *message);

#ifdef __cplusplus
}
#endif

#endif
