/* For code that builds on a node which belongs to someone else, as the services do. An extension
 * hears the node's events beside its program, has an alarm on the node's clock, and ends with the
 * node. It needs no lock and no event loop of its own, however the node is driven. */
#ifndef RMCAST_EXTENSION_H
#define RMCAST_EXTENSION_H

#include <rmcast/error.h>
#include <rmcast/event.h>
#include <rmcast/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Until the matching release, the caller counts as a callback: no other callback or holder runs,
 * so it may touch what they touch, and its calls take timeout 0. Holds nest.
 * Returns 1 if the caller was a callback or a holder already, else 0. After RMC_ECLOSED there is
 * nothing to release. */
RMC_API int rmc_node_hold(rmc_node_t *node);
RMC_API void rmc_node_release(rmc_node_t *node);

/* For a caller whose hold returned 0: lets callbacks run until one has set `*flag`. The node is
 * held again on return, whatever the result.
 *   RMC_ETIMEDOUT, RMC_EDISABLED, RMC_ECLOSED, RMC_EINTR */
RMC_API int rmc_node_await(rmc_node_t *node, const bool *flag, int timeout_ms);

/* Says why a call is refused, as the library does: in `error` or, if that is NULL, in the node's
 * log. Returns `code`. */
RMC_API int rmc_node_explain(rmc_node_t *node, rmc_error_t *error, int code, const char *text);

/* The node's monotonic clock. */
RMC_API uint64_t rmc_node_clock_ns(const rmc_node_t *node);

/* Gives a number for the host of the rank's member, which is the same at every node. Members with
 * the same number meet through shared memory.
 *   RMC_ENOENT  the view has no member of that rank */
RMC_API int rmc_node_locate(rmc_node_t *node, uint32_t rank, uint64_t *host);

/* Its address names the extension, so it must outlast the node. Every field is needed. */
typedef struct rmc_extension {
    /* These two run as callbacks. An event comes here before it goes to the program, and has no
     * `text` or `host`. */
    rmc_event_fn on_event;
    void (*on_alarm)(void *state);
    /* The node is about to drain and close every channel, and opens no more. An alarm that is set
     * here for a time that has passed still runs, unless the node is disabled. */
    void (*on_close)(void *state);
    /* Comes last, and must not use the node. */
    void (*destroy)(void *state);
} rmc_extension_t;

typedef struct rmc_attachment rmc_attachment_t;

/* `state` is not NULL, and is passed to each function. RMC_EEXIST: the node has this extension. */
RMC_API int rmc_extension_attach_sized(rmc_node_t *node, const rmc_extension_t *extension,
                                       size_t size, void *state, rmc_attachment_t **out);
static inline int rmc_extension_attach(rmc_node_t *node, const rmc_extension_t *extension,
                                       void *state, rmc_attachment_t **out)
{
    return rmc_extension_attach_sized(node, extension, sizeof *extension, state, out);
}

/* What the extension was attached with, or NULL. */
RMC_API void *rmc_extension_state(rmc_node_t *node, const rmc_extension_t *extension);

/* Makes `on_alarm` run no later than `at_ns`. An alarm is never put off, so `on_alarm` looks at
 * what is due and sets the next. */
RMC_API void rmc_extension_wake(rmc_attachment_t *attachment, uint64_t at_ns);

/* The lane carries direct messages between extensions. It is RMC_PRIVATE and RMC_UNHURRIED,
 * and apart from the program's direct messages, so neither holds the other up. Tags below
 * RMC_TAG_FIRST belong to the services. This is the channel on which its messages arrive. */
RMC_API rmc_channel_t *rmc_channel_lane(rmc_node_t *node);

/* As rmc_channel_open_direct, but the last close ends the stream. */
RMC_API int rmc_channel_open_lane(rmc_node_t *node, const rmc_name_t *to, rmc_channel_t **out);

/* Says whether the next messages on this channel or lane are rounds of a series, as a collective's
 * are. While they follow each other within 16 ms and none has been lost for a second, receivers may
 * wait that long for a later round to carry their acknowledgement. A loss is noticed as late. */
RMC_API int rmc_channel_set_series(rmc_channel_t *channel, bool in_series);

/* ---- Timed messages ----
 * A node sends a timed message when its time comes, even while the program computes, and at the
 * latest when it closes. So an extension can leave a message that goes out only if its callbacks do
 * not run in time to cancel it. No link is made until then.
 *
 * The message goes to the receiver's persistent callback for its tag on the lane, or is dropped if
 * there is none. It has no order among other messages, `seq` is 0, and it may arrive twice. */

#define RMC_TIMED_SIZE_MAX (128 << 10)

/* `to` gives an incarnation. `at_ns` is on the node's clock.
 *   RMC_EMSGSIZE  `size` is above RMC_TIMED_SIZE_MAX
 *   RMC_ELIMIT    the node's timed messages take 64 MiB */
RMC_API int rmc_timed_send(rmc_node_t *node, const rmc_name_t *to, rmc_tag_t tag, const void *data,
                           size_t size, uint64_t at_ns, uint64_t *id);

/* RMC_ENOENT: the message's time has come, or it has been cancelled. */
RMC_API int rmc_timed_reschedule(rmc_node_t *node, uint64_t id, uint64_t at_ns);
RMC_API int rmc_timed_cancel(rmc_node_t *node, uint64_t id);

#ifdef __cplusplus
}
#endif

#endif
