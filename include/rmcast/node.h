/* A node is one member of a job. A process may hold several. */
#ifndef RMCAST_NODE_H
#define RMCAST_NODE_H

#include <rmcast/error.h>
#include <rmcast/event.h>
#include <rmcast/name.h>
#include <rmcast/types.h>

#ifdef __cplusplus
extern "C" {
#endif

struct event_base;

/* As `rank` in the options: take RMCAST_RANK, or be a guest without it. */
#define RMC_RANK_AUTO (UINT32_MAX - 1)

/* Start from RMC_NODE_OPTS_INIT. What is set here wins over RMCAST_*, which wins over the file. */
typedef struct rmc_node_opts {
    uint32_t struct_size;
    uint32_t rank;           /* or RMC_RANK_NONE for a guest */
    uint32_t size;           /* how many ranks the job starts with; 0: RMCAST_SIZE, or unknown */
    const char *job;         /* NULL: RMCAST_JOB, then the file, then "default" */
    const char *config_file; /* NULL: RMCAST_CONFIG, or none */
    const char *config_json; /* settings in the file's format, laid over everything else */

    const uint8_t *key; /* RMC_KEY_SIZE bytes, in place of key_file; read during the call */

    /* At most one of these. With neither, the program calls rmc_progress. */
    struct event_base *event_base; /* run callbacks from this loop, which outlives the node */
    bool thread;                   /* run callbacks on a library thread; calls are thread-safe */

    /* Every event is also a log line. With neither callback, errors and warnings (a loss is
     * one) go to stderr. */
    rmc_event_fn on_event;
    rmc_log_fn on_log;
    rmc_log_level_t log_level; /* the least severe to log; RMC_LOG_DEBUG adds a protocol trace */
    void *arg;                 /* passed to both */

    rmc_error_t *error; /* if set, a failing call explains itself here and not in the log */
} rmc_node_opts_t;

#define RMC_NODE_OPTS_INIT                                                                         \
    {                                                                                              \
        sizeof(rmc_node_opts_t), RMC_RANK_AUTO, 0, NULL, NULL, NULL, NULL, NULL, false, NULL,      \
            NULL, RMC_LOG_WARNING, NULL, NULL                                                      \
    }

/* RMC_NODE_OPTS_INIT for other languages. `size` is sizeof *opts. */
RMC_API void rmc_node_opts_init(rmc_node_opts_t *opts, size_t size);

/* Never waits for peers, unless "bootstrap" is "launcher": then it returns once every rank has
 * called it. `opts` may be NULL. A failure is explained in `opts->error`, or else in the log.
 *   RMC_ECONFIG     a setting is wrong, or names what this host lacks
 *   RMC_ERANK       another live node on this host holds the rank
 *   RMC_EADDRINUSE  another program has the UDP port */
RMC_API int rmc_node_create(const rmc_node_opts_t *opts, rmc_node_t **out);

/* Closes every channel as rmc_channel_close does, all within the one timeout, and leaves the job.
 * Returns the worst of their results, and frees the node whatever they are. From a callback, the
 * node goes when the callback returns. In a forked child it does nothing. */
RMC_API int rmc_node_close(rmc_node_t *node, int timeout_ms);

/* The same without waiting. The program goes on driving the node until `done` runs, as its last
 * callback. By then the node has left the job and its rank is free. Until then its channels'
 * handles stay valid, and calls on those that have been closed give RMC_ECLOSED. Regions may not be
 * used after this call. `done` must not use the node, but should stop watching rmc_node_fd, which
 * is closed next.
 *   RMC_ECLOSED    the node is being closed already
 *   RMC_EDISABLED  the node is disabled */
RMC_API int rmc_node_close_notify(rmc_node_t *node, rmc_done_fn done, void *arg, int timeout_ms);

/* rmc_channel_take_result for every channel that rmc_node_close would judge, and for the direct
 * messages to nodes that have gone. Returns the worst result. */
RMC_API int rmc_node_take_result(rmc_node_t *node);

/* Ends the calls that are waiting with RMC_EINTR or, if none is, the next one that has to wait.
 * A close ends as if its time had run out, and heeds only an interrupt that comes after it began.
 * A signal handler or any thread may call this, until the node's close has returned. */
RMC_API void rmc_node_interrupt(rmc_node_t *node);

/* Does what is due, waiting up to the timeout for a first callback to run. Returns how many ran.
 * With a library thread it only waits for that thread to run some. In a callback it moves data
 * but runs no callback. */
RMC_API int rmc_progress(rmc_node_t *node, int timeout_ms);

/* A descriptor for any event loop: whenever it is readable, call rmc_progress(node, 0). The node
 * owns it. RMC_EINVAL with a library thread. */
RMC_API int rmc_node_fd(rmc_node_t *node);

/* Once disable returns, no callback runs until enable, and sends and blocking receives give
 * RMC_EDISABLED. Nothing is lost: messages and events wait, and the node stays alive. */
RMC_API int rmc_node_disable(rmc_node_t *node);
RMC_API int rmc_node_enable(rmc_node_t *node);

/* Reads the config again, as rmc_node_create would with `opts`, and takes from it the keys alone:
 * those in `key_file`, or else `opts->key`. The first then seals, and only these open. A failure is
 * explained as for rmc_node_create, and leaves the node with the keys that it had.
 *   RMC_ECONFIG  the config or a key file is wrong, there is no key, or the node has never had one
 */
RMC_API int rmc_node_reload_keys(rmc_node_t *node, const rmc_node_opts_t *opts);

/* `job` in any name that a node gives out lives as long as the node. */
RMC_API rmc_name_t rmc_node_name(rmc_node_t *node);

/* The job's size: its ranks are below this. 0 if nobody said. Once the node has joined, this is the
 * same at every member, and a node that was given another size has had an RMC_EVENT_ERROR. */
RMC_API uint32_t rmc_node_size(const rmc_node_t *node);

/* "The whole job", for a barrier or an ask, is the ranks below the size that are not retired. These
 * two change that without waiting. Each member gets RMC_EVENT_RESIZED when the change reaches it.
 * The size never shrinks. A retired rank's node goes on, and a new node with the rank undoes that.
 *   RMC_EINVAL      the size is 0 or less than the present one, or the rank is not below the size
 *   RMC_EDIRECTION  the node is an observer */
RMC_API int rmc_node_grow(rmc_node_t *node, uint32_t size);
RMC_API int rmc_node_retire(rmc_node_t *node, uint32_t rank);

/* Lists the retired ranks in ascending order. Fills at most `capacity`; returns how many exist. */
RMC_API int rmc_node_retired(rmc_node_t *node, uint32_t *ranks, size_t capacity);

/* The number of the latest view that this node has, or 0 while it is not a member. Events of views
 * up to this one may have yet to be delivered. */
RMC_API uint64_t rmc_node_view(rmc_node_t *node);

/* The config's max_message_size. */
RMC_API uint64_t rmc_node_max_message_size(const rmc_node_t *node);

typedef struct rmc_member {
    rmc_name_t name;
    bool reachable;
    const char *transport; /* "self", "shm", "udp" or "fabric" */
    uint64_t view; /* the number of the view in which it joined; 0 if this node has yet to */
    char host[RMC_HOST_NAME_MAX + 1];   /* as uname gives it there */
    char address[RMC_ADDRESS_TEXT_MAX]; /* its IP address; empty if it has no network */
} rmc_member_t;

/* Lists this node, and then the other members in the order of joining, but for observers. Fills at
 * most `capacity` entries; returns how many exist. */
RMC_API int rmc_node_members_sized(rmc_node_t *node, rmc_member_t *members, size_t capacity,
                                   size_t member_size);
static inline int rmc_node_members(rmc_node_t *node, rmc_member_t *members, size_t capacity)
{
    return rmc_node_members_sized(node, members, capacity, sizeof *members);
}

/* Gives the name of the live node that `pattern` means: by incarnation or, if that is all zero, by
 * rank. The answer may be ahead of the events that have been delivered.
 *   RMC_EPEER   it has left or failed
 *   RMC_ENOENT  it has yet to join */
RMC_API int rmc_node_lookup(rmc_node_t *node, const rmc_name_t *pattern, rmc_name_t *name);

/* How messages name a node. Both texts are safe to print on a terminal. */
typedef struct rmc_label {
    /* The host's name. Its address stands in if it has none, or if it is another host with the name
     * of this one. Empty if this node has not met the other. */
    char host[RMC_HOST_NAME_MAX + 1];
    char text[RMC_HOST_NAME_MAX + 32]; /* "rank 3 on node7", or "guest 1f2e3d4c on node7" */
} rmc_label_t;

/* `name` is matched as for rmc_node_lookup. The last 4,096 members to depart are known too. */
RMC_API rmc_label_t rmc_node_label(rmc_node_t *node, const rmc_name_t *name);

/* Counts since the node was created. New ones are added at the end. */
typedef struct rmc_stats {
    uint64_t datagrams_sent;     /* first transmissions; a multicast counts once */
    uint64_t repairs_sent;       /* datagrams sent again */
    uint64_t probes_sent;        /* empty datagrams that ask for an acknowledgement */
    uint64_t acks_sent;          /* in all */
    uint64_t acks_piggybacked;   /* of those, the ones that rode on data */
    uint64_t naks_sent;          /* of those, the ones that asked for a repair */
    uint64_t datagrams_received; /* that brought something new */
    uint64_t duplicates;         /* that did not */
    uint64_t packets_invalid;    /* malformed, or of another protocol version */
    uint64_t lookback_dropped;   /* messages that nobody asked for in time */
    uint64_t events_dropped;     /* never a loss, a failure or a departure */
    uint64_t stalls;
    uint64_t evictions;
    uint64_t wakeups_sent;        /* system calls made to wake a sleeper on this host */
    uint64_t packets_unauthentic; /* not sealed with this job's key, or sealed when it has none */
    uint64_t packets_replayed;    /* sealed, but seen before */
    uint64_t bytes_pulled;        /* read from senders by RDMA */
    uint64_t accesses_by_rdma;    /* puts and gets that the transport made itself */
    uint64_t ring_bytes;          /* not a count: the memory that streams hold now */
    uint64_t ring_moves;          /* times that a log moved to another ring */
    uint64_t ring_refusals;       /* times that stream_memory kept a ring from growing */
    uint64_t datagrams_bundled;   /* datagrams and probes that went in a packet with others */
    uint64_t values_skipped;      /* on latest channels: replaced before the program got them */
} rmc_stats_t;

/* Pass sizeof *stats as `size`. */
RMC_API int rmc_node_stats(rmc_node_t *node, rmc_stats_t *stats, size_t size);

/* Works out the settings that rmc_node_create would use, and starts nothing. `*json` gets them in
 * the config file's format, for the caller to free. A doubtful setting is a warning in the log. */
RMC_API int rmc_config_check(const rmc_node_opts_t *opts, char **json);

/* The library's version, such as "0.2.0". */
RMC_API const char *rmc_version(void);

#ifdef __cplusplus
}
#endif

#endif
