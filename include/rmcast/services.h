/* What a runtime does all day: barriers, gathers and reductions, request and reply, and asking
 * everyone. docs/services.md is the manual.
 *
 * Each call has a waiting form, and a _notify form that callbacks may use. If that returns 0,
 * `done` runs exactly once, later, and at the latest when the node is closed. `timeout_ms` limits
 * the whole operation in both forms, and 0 is RMC_EINVAL. Each call copies its data. */
#ifndef RMCAST_SERVICES_H
#define RMCAST_SERVICES_H

#include <rmcast/dss.h>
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

/* Ends the operations under way that were started with this `done` and `arg`. With `done` NULL, it
 * ends the waiting calls that were given `arg` as their `result`. Each ends with RMC_ECANCELED, and
 * its callback runs later, as always. RMC_ENOENT: there is none, or its result is decided. */
RMC_API int rmc_operation_cancel(rmc_node_t *node, rmc_result_fn done, const void *arg);

/* ---- Groups ----
 * A group is an ordered set of ranks. It never changes and belongs to no node, so any thread may
 * use it. Answers come in its order. */

typedef struct rmc_group rmc_group_t;

/* RMC_EINVAL: the list is empty, or has a rank twice or one that cannot exist. */
RMC_API int rmc_group_create(const uint32_t *ranks, size_t count, rmc_group_t **out);

/* Operations under way do not need the group. Accepts NULL. */
RMC_API void rmc_group_free(rmc_group_t *group);

/* The ranks in the group's order, for as long as the group lasts. */
RMC_API const uint32_t *rmc_group_ranks(const rmc_group_t *group);
RMC_API size_t rmc_group_size(const rmc_group_t *group);

/* Where the rank stands in that order, or RMC_ENOENT. */
RMC_API int rmc_group_position(const rmc_group_t *group, uint32_t rank);

/* ---- Collectives ----
 * Calls meet if their kind, name and set of ranks are the same. A name may be used again as soon as
 * its call has ended; before that it is RMC_EEXIST. A failed result lists the ranks at fault:
 *   RMC_EPEER      they have left or failed
 *   RMC_ETIMEDOUT  they never came. Finding them takes a little longer than the timeout
 *   RMC_EINVAL     these two differ in root, in the order of the answers, or in their reduction
 * A call for the whole job follows RMC_EVENT_RESIZED while it waits, so all ranks that it releases
 * agree on the set. It is RMC_EINVAL for a rank that is retired, even meanwhile. */

/* Start from RMC_COLLECTIVE_OPTS_INIT. */
typedef struct rmc_collective_opts {
    uint32_t struct_size;
    const uint32_t *ranks; /* in any order, this node's among them; NULL: the whole job */
    size_t rank_count;
    bool await_restart; /* a rank that is gone counts as one that has yet to come */

    /* If set, the result keeps no answers, but each is shown to this callback in turn. Here `data`
     * is neither aligned nor followed by a NUL. The call may still fail. The callback may run
     * before a _notify call has returned. It must not disable the node. */
    void (*on_answer)(const rmc_answer_t *answer, void *arg);
    void *arg;

    const rmc_group_t *group; /* in place of `ranks` */
    rmc_error_t *error;       /* if set, a wrong argument is explained here and not in the log */
} rmc_collective_opts_t;

#define RMC_COLLECTIVE_OPTS_INIT                                                                   \
    {                                                                                              \
        sizeof(rmc_collective_opts_t), NULL, 0, false, NULL, NULL, NULL, NULL                      \
    }

/* RMC_COLLECTIVE_OPTS_INIT for other languages. `size` is sizeof *opts. */
RMC_API void rmc_collective_opts_init(rmc_collective_opts_t *opts, size_t size);

/* As rmc_operation_cancel, for this node's collectives of that name, which is free on return. The
 * other ranks go on waiting, as if this one had not made the call, unless their release has already
 * gone out. */
RMC_API int rmc_collective_cancel(rmc_node_t *node, const char *name);

/* Succeeds only once every rank has made the call. `opts` may be NULL. */
RMC_API int rmc_barrier(rmc_node_t *node, const char *name, const rmc_collective_opts_t *opts,
                        rmc_result_t **result, int timeout_ms);
RMC_API int rmc_barrier_notify(rmc_node_t *node, const char *name,
                               const rmc_collective_opts_t *opts, rmc_result_fn done, void *arg,
                               int timeout_ms);

/* The answers are every rank's contribution, in order of rank or of the group. Sizes may differ. */
RMC_API int rmc_allgather(rmc_node_t *node, const char *name, const void *data, size_t size,
                          const rmc_collective_opts_t *opts, rmc_result_t **result, int timeout_ms);
RMC_API int rmc_allgather_notify(rmc_node_t *node, const char *name, const void *data, size_t size,
                                 const rmc_collective_opts_t *opts, rmc_result_fn done, void *arg,
                                 int timeout_ms);

/* As an allgather, but only the rank `root` gets the answers. */
RMC_API int rmc_gather(rmc_node_t *node, const char *name, uint32_t root, const void *data,
                       size_t size, const rmc_collective_opts_t *opts, rmc_result_t **result,
                       int timeout_ms);
RMC_API int rmc_gather_notify(rmc_node_t *node, const char *name, uint32_t root, const void *data,
                              size_t size, const rmc_collective_opts_t *opts, rmc_result_fn done,
                              void *arg, int timeout_ms);

typedef enum rmc_reduce_op {
    RMC_REDUCE_SUM = 1,
    RMC_REDUCE_MIN, /* these two give NaN if any item is NaN, and put -0 below +0 */
    RMC_REDUCE_MAX,
    RMC_REDUCE_AND, /* these three are bitwise, and need an integer type */
    RMC_REDUCE_OR,
    RMC_REDUCE_XOR,
    RMC_REDUCE_CALLBACK,
} rmc_reduce_op_t;

/* How the ranks' items are combined. */
typedef struct rmc_reduction {
    rmc_reduce_op_t op;
    rmc_type_t type; /* RMC_TYPE_BYTE to RMC_TYPE_DOUBLE; not for RMC_REDUCE_CALLBACK */

    /* For RMC_REDUCE_CALLBACK. `combine` merges each item of `from` into that of `into`, and must
     * be associative and commutative. Both arrays are aligned as by malloc. It runs on some ranks
     * only, under the rules for `on_answer`. */
    size_t item_size;
    void (*combine)(void *into, const void *from, size_t count, void *arg);
    void *arg;
} rmc_reduction_t;

/* Combines the ranks' arrays of `count` items, item by item. The one answer is the combined array,
 * which has the same bits on every rank.
 *   RMC_ERANGE  on every rank: a sum of integers does not fit its type */
RMC_API int rmc_allreduce(rmc_node_t *node, const char *name, const void *items, size_t count,
                          const rmc_reduction_t *reduction, const rmc_collective_opts_t *opts,
                          rmc_result_t **result, int timeout_ms);
RMC_API int rmc_allreduce_notify(rmc_node_t *node, const char *name, const void *items,
                                 size_t count, const rmc_reduction_t *reduction,
                                 const rmc_collective_opts_t *opts, rmc_result_fn done, void *arg,
                                 int timeout_ms);

/* As an allreduce, but only the rank `root` gets the answer. */
RMC_API int rmc_reduce(rmc_node_t *node, const char *name, uint32_t root, const void *items,
                       size_t count, const rmc_reduction_t *reduction,
                       const rmc_collective_opts_t *opts, rmc_result_t **result, int timeout_ms);
RMC_API int rmc_reduce_notify(rmc_node_t *node, const char *name, uint32_t root, const void *items,
                              size_t count, const rmc_reduction_t *reduction,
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

/* The same for a group's ranks, with the answers in its order. */
RMC_API int rmc_ask_group(rmc_node_t *node, const rmc_group_t *group, rmc_tag_t tag,
                          const void *data, size_t size, rmc_result_t **result, int timeout_ms);
RMC_API int rmc_ask_group_notify(rmc_node_t *node, const rmc_group_t *group, rmc_tag_t tag,
                                 const void *data, size_t size, rmc_result_fn done, void *arg,
                                 int timeout_ms);

#ifdef __cplusplus
}
#endif

#endif
