/* What a runtime does all day: barrier, allgather, request and reply, and asking everyone.
 * docs/services.md is the manual.
 *
 * Each call has a waiting form, and a _notify form that callbacks may use. If that returns 0,
 * `done` runs exactly once, later, and at the latest when the node is closed. `timeout_ms` limits
 * the whole operation in both forms, and 0 is RMC_EINVAL. Each call copies its data. */
#ifndef RMCAST_SERVICES_H
#define RMCAST_SERVICES_H

#include <rmcast/error.h>
#include <rmcast/name.h>
#include <rmcast/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The most operations that a node has under way. One more is RMC_ELIMIT. */
#define RMC_OPERATIONS_MAX 65536

/* A contribution, request or reply may be max_message_size less this. An ask needs 18 bytes more
 * for each run of consecutive ranks beyond the tenth. */
#define RMC_SERVICE_OVERHEAD 256

/* What one node gave, or why it gave nothing. */
typedef struct rmc_answer {
    rmc_name_t peer; /* the incarnation is all zero where only the rank is known */
    int status;
    const void *data; /* never NULL; aligned to 8, and followed by a NUL */
    size_t size;
} rmc_answer_t;

typedef struct rmc_result {
    int status;
    const char *text; /* one line that names the nodes at fault, safe to print on a terminal */
    const rmc_answer_t *answers;
    size_t count;
} rmc_result_t;

/* The result is valid during the callback. */
typedef void (*rmc_result_fn)(const rmc_result_t *result, void *arg);

/* A waiting form returns the result's status and, unless `result` is NULL, sets `*result`: to
 * something to free with this, or to NULL if the operation did not begin. Accepts NULL. */
RMC_API void rmc_result_free(rmc_result_t *result);

/* ---- Collectives ----
 * Calls meet if their kind, name and set of ranks are the same. A name may be used again as soon as
 * its call has returned; before that it is RMC_EEXIST. A failed result lists the ranks at fault:
 *   RMC_EPEER      they have left or failed
 *   RMC_ETIMEDOUT  they never came. Finding them takes a little longer than the timeout
 * A call for the whole job follows RMC_EVENT_RESIZED while it waits, so all ranks that it releases
 * agree on the set. It is RMC_EINVAL for a rank that is retired, even meanwhile. */

/* Start from RMC_COLLECTIVE_OPTS_INIT. */
typedef struct rmc_collective_opts {
    uint32_t version;
    const uint32_t *ranks; /* in any order, this node's among them; NULL: the whole job */
    size_t rank_count;
    bool await_restart; /* a rank that is gone counts as one that has yet to come */

    /* If set, an allgather keeps no answers, but shows each to this callback, in order of rank.
     * Here `data` is neither aligned nor followed by a NUL. The allgather may still fail. It may
     * run before a _notify call has returned. It must not disable the node. */
    void (*on_answer)(const rmc_answer_t *answer, void *arg);
    void *arg;
} rmc_collective_opts_t;

#define RMC_COLLECTIVE_OPTS_INIT                                                                   \
    {                                                                                              \
        1, NULL, 0, false, NULL, NULL                                                              \
    }

/* Succeeds only once every rank has made the call. `opts` may be NULL. */
RMC_API int rmc_barrier(rmc_node_t *node, const char *name, const rmc_collective_opts_t *opts,
                        rmc_result_t **result, int timeout_ms);
RMC_API int rmc_barrier_notify(rmc_node_t *node, const char *name,
                               const rmc_collective_opts_t *opts, rmc_result_fn done, void *arg,
                               int timeout_ms);

/* The answers are every rank's contribution, in order of rank. Sizes may differ. */
RMC_API int rmc_allgather(rmc_node_t *node, const char *name, const void *data, size_t size,
                          const rmc_collective_opts_t *opts, rmc_result_t **result, int timeout_ms);
RMC_API int rmc_allgather_notify(rmc_node_t *node, const char *name, const void *data, size_t size,
                                 const rmc_collective_opts_t *opts, rmc_result_fn done, void *arg,
                                 int timeout_ms);

/* ---- Requests ----
 * A request's tag picks its handler. These tags are apart from those of messages. An answer's
 * status is the handler's, or:
 *   RMC_ENOENT     the node does not serve that tag
 *   RMC_EPEER      it has left or failed
 *   RMC_ETIMEDOUT  it has not replied, although it may yet handle the request */

/* Valid during the handler. To reply later, copy it; only `data` is then out of date. */
typedef struct rmc_request {
    rmc_node_t *node;
    rmc_name_t sender;
    uint64_t id;
    rmc_tag_t tag;
    const void *data; /* aligned to 8 */
    size_t size;
} rmc_request_t;

typedef void (*rmc_request_fn)(const rmc_request_t *request, void *arg);

/* `handler` runs once for each request, and each ask, with this tag. RMC_EEXIST: it has one. */
RMC_API int rmc_serve(rmc_node_t *node, rmc_tag_t tag, rmc_request_fn handler, void *arg);

/* The handler does not run again. RMC_ENOENT: there is none. */
RMC_API int rmc_unserve(rmc_node_t *node, rmc_tag_t tag);

/* Never waits. `status` is 0 or negative. Only the first reply to a request counts.
 *   RMC_EPEER   the asker has left or failed
 *   RMC_ELIMIT  64 MiB are already waiting for it */
RMC_API int rmc_reply(const rmc_request_t *request, int status, const void *data, size_t size);

/* Asks one node, named as for rmc_send_direct. The result has one answer, and its status. */
RMC_API int rmc_request(rmc_node_t *node, const rmc_name_t *to, rmc_tag_t tag, const void *data,
                        size_t size, rmc_result_t **result, int timeout_ms);
RMC_API int rmc_request_notify(rmc_node_t *node, const rmc_name_t *to, rmc_tag_t tag,
                               const void *data, size_t size, rmc_result_fn done, void *arg,
                               int timeout_ms);

/* Asks many with one multicast. With `ranks` NULL that is every other rank of the whole job or, if
 * its size is unknown, of its present members. A node that has yet to join chooses them again when
 * it does. The result has an answer for each, in order of rank.
 *   RMC_EPARTIAL      some answer's status is not 0
 *   RMC_ENORECEIVERS  there is nobody to ask */
RMC_API int rmc_ask(rmc_node_t *node, const uint32_t *ranks, size_t rank_count, rmc_tag_t tag,
                    const void *data, size_t size, rmc_result_t **result, int timeout_ms);
RMC_API int rmc_ask_notify(rmc_node_t *node, const uint32_t *ranks, size_t rank_count,
                           rmc_tag_t tag, const void *data, size_t size, rmc_result_fn done,
                           void *arg, int timeout_ms);

#ifdef __cplusplus
}
#endif

#endif
