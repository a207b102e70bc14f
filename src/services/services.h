/* The state that a node's services share, and the operations under way. Only callbacks and threads
 * that hold the node touch this state, so it needs no lock. */
#ifndef RMC_SERVICES_SERVICES_H
#define RMC_SERVICES_SERVICES_H

#include "services/messaging.h"
#include "services/ranks.h"
#include "services/result.h"
#include "services/timing.h"
#include "services/tree.h"

#define RMC_OPERATION_BUCKETS 256
#define RMC_ASK_BUCKETS 128

typedef struct rmc_operation rmc_operation_t;

typedef enum rmc_operation_type {
    RMC_OPERATION_COLLECTIVE,
    RMC_OPERATION_REQUEST,
    RMC_OPERATION_FILE_SEND,
    RMC_OPERATION_FILE_ACCEPT,
} rmc_operation_type_t;

typedef struct rmc_operation_kind {
    rmc_operation_type_t type;
    size_t size; /* of a struct that begins with an rmc_operation_t, and starts as zeroes */
    /* May finish the operation. After an error, only `destroy` follows. */
    int (*start)(rmc_operation_t *operation, const void *arguments);
    /* `due_ns` has passed. This must finish the operation, or set a new due time. */
    void (*on_due)(rmc_operation_t *operation);
    void (*on_event)(rmc_operation_t *operation, const rmc_event_t *event);
    /* Optional. The status has been set; this is the last chance to use the node. */
    void (*on_finish)(rmc_operation_t *operation);
    /* Optional. */
    void (*destroy)(rmc_operation_t *operation);
} rmc_operation_kind_t;

struct rmc_operation {
    const rmc_operation_kind_t *kind;
    rmc_services_t *services;
    uint64_t id;  /* unique across this node's incarnations */
    uint64_t key; /* names the operation in messages: `id`, or as rmc_operation_set_key set it */
    uint64_t due_ns;
    int timeout_ms;
    rmc_results_t *results;
    /* A finished operation stays in memory until its caller has the result, which is never
     * delivered from inside another callback. */
    bool finished;

    rmc_result_fn done; /* NULL: a caller is waiting */
    void *arg;          /* then where it wants the result */
    TAILQ_ENTRY(rmc_operation) in_services;
    LIST_ENTRY(rmc_operation) in_bucket;
    STAILQ_ENTRY(rmc_operation) in_finished;
};

/* How a release comes. The root of a flat tree releases its children with one message on a channel.
 * That is quickest without relays, which a long release needs where there is no multicast. */
typedef enum rmc_release_route {
    RMC_BY_SHORT_CHANNEL,
    RMC_BY_LONG_CHANNEL,
    RMC_BY_LANE,
} rmc_release_route_t;

#define RMC_RELEASE_CHANNELS RMC_BY_LANE

typedef struct rmc_release_channel {
    rmc_send_queue_t out;
    rmc_channel_t *in;
    bool is_ready;
} rmc_release_channel_t;

struct rmc_services {
    rmc_node_t *node;
    rmc_attachment_t *attachment;
    rmc_message_fn on_message; /* passes a message to the service that owns its tag */
    rmc_name_t self;           /* its job and rank; the incarnation may since have changed */
    bool closing;
    uint64_t next_id;
    uint64_t alarm_ns;

    TAILQ_HEAD(, rmc_operation) operations;
    size_t operation_count;
    LIST_HEAD(, rmc_operation) buckets[RMC_OPERATION_BUCKETS];
    STAILQ_HEAD(, rmc_operation) finished; /* whose callbacks have yet to run */

    rmc_messaging_t messaging;
    rmc_trees_t trees;

    /* Collectives. */
    LIST_HEAD(, rmc_contribution) contributions[RMC_OPERATION_BUCKETS]; /* by key */
    rmc_release_channel_t releases[RMC_RELEASE_CHANNELS];
    uint64_t active_ns;     /* when a collective last began, or a contribution came */
    unsigned backlog_turns; /* alarms to go until what came during a pause has been read */
    uint64_t *departed;     /* a bit for each rank that has gone, and may have been restarted */
    uint32_t departed_end;  /* the ranks from here on have never been looked up, and have no bit */

    /* Requests. */
    LIST_HEAD(, rmc_handler) handlers;
    rmc_send_queue_t asks;
    uint64_t asks_sent; /* queued ones included */
    rmc_channel_t *asks_in;
    /* The merged asks that this node serves, and the replies that it merges, also by key. */
    LIST_HEAD(, rmc_asked) asked, asked_buckets[RMC_ASK_BUCKETS];
    LIST_HEAD(, rmc_batch) batches, batch_buckets[RMC_ASK_BUCKETS];

    /* Files. */
    LIST_HEAD(, rmc_topic) topics;
};

/* How a caller gets the result: by waiting, or by a callback. */
typedef struct rmc_service_caller {
    bool waits;
    rmc_result_t **result;
    rmc_result_fn done;
    void *arg;
    int timeout_ms;
} rmc_service_caller_t;

#define RMC_WAITING(result, timeout_ms)                                                            \
    (&(rmc_service_caller_t){true, (result), NULL, (result), (timeout_ms)})
#define RMC_NOTIFYING(done, arg, timeout_ms)                                                       \
    (&(rmc_service_caller_t){false, NULL, (done), (arg), (timeout_ms)})

/* Opens a private channel whose messages are handled as the lane's are. */
int rmc_services_listen(rmc_services_t *services, const char *name, const rmc_channel_opts_t *opts,
                        rmc_channel_t **out);

void rmc_services_wake(rmc_services_t *services, uint64_t at_ns);

/* Whether a contribution, request or reply may be sent: 0, or why not. */
int rmc_services_check_data(const rmc_services_t *services, const void *data, size_t size);

/* Says what is wrong with a call's arguments, in `error` or the log, and returns RMC_EINVAL. */
int rmc_services_refuse(rmc_services_t *services, rmc_error_t *error, const char *call,
                        const char *problem);

/* How much data goes in one message, where more may follow. */
size_t rmc_services_frame_size(const rmc_services_t *services);

/* Starts an operation and, if the caller waits, runs it to its end. The node must be held. */
int rmc_operation_run(rmc_services_t *services, const rmc_operation_kind_t *kind,
                      const void *arguments, const rmc_service_caller_t *caller);

/* The unfinished operation of this type with this key, or NULL. */
void *rmc_operation_find(rmc_services_t *services, rmc_operation_type_t type, uint64_t key);
void rmc_operation_set_key(rmc_operation_t *operation, uint64_t key);

/* Makes the operation due this long from now, or never for RMC_FOREVER. */
void rmc_operation_set_timer(rmc_operation_t *operation, int after_ms);
void rmc_operation_set_due(rmc_operation_t *operation, uint64_t at_ns);

/* Does nothing if the operation has already finished. */
void rmc_operation_finish(rmc_operation_t *operation, int status);

/* Finishes the operations that `matches` picks, with RMC_ECANCELED. RMC_ENOENT: there is none. */
int rmc_operations_cancel(rmc_services_t *services,
                          bool (*matches)(const rmc_operation_t *operation, const void *wanted),
                          const void *wanted);

/* For the services' alarm. The second runs the callback of one finished operation. */
void rmc_operations_on_due(rmc_services_t *services, uint64_t now_ns);
void rmc_operations_notify(rmc_services_t *services);
void rmc_operations_destroy(rmc_services_t *services);

#endif
