/* Events and log lines: what a node tells its program besides messages. */
#ifndef RMCAST_EVENT_H
#define RMCAST_EVENT_H

#include <rmcast/error.h>
#include <rmcast/name.h>
#include <rmcast/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* As `last_seq`: the range has no known end. */
#define RMC_SEQ_OPEN UINT64_MAX

/* Each kind lists the fields that it sets. */
typedef enum rmc_event_kind {
    RMC_EVENT_READY,       /* channel: this node gets all that is sent from now on */
    RMC_EVENT_WRITABLE,    /* channel, and peer if direct: try again what gave RMC_EAGAIN */
    RMC_EVENT_RECEIVERS,   /* channel, receivers: the number of receivers has changed */
    RMC_EVENT_JOINED,      /* peer, view */
    RMC_EVENT_LEFT,        /* peer, view: it closed its node. Comes after its last message */
    RMC_EVENT_FAILED,      /* peer, view: it died, or was silent for dead_after. Likewise */
    RMC_EVENT_UNREACHABLE, /* peer, view: it is silent, and its data is being kept */
    RMC_EVENT_REACHABLE,   /* peer, view: it is heard again, and nothing was lost */
    RMC_EVENT_STALLED,     /* channel, peer: this receiver holds the sender up */
    /* channel, peer, first_seq, last_seq, tag, status: this node will not get these messages of
     * `peer`. `tag` is RMC_TAG_WILDCARD unless only one tag's messages in the range are meant. An
     * open-ended range is followed by the exact one if the stream resumes. */
    RMC_EVENT_LOSS,
    /* channel, peer, first_seq, last_seq, status: `peer` did not confirm these messages of ours */
    RMC_EVENT_UNDELIVERED,
    RMC_EVENT_EVICTED, /* peer: the job declared this node failed; this is its new name */
    /* status, and peer if only one is meant: sends fail, or the fabric does and another way takes
     * its place (RMC_ESYSTEM); or they work again (0). Likewise for one of several networks, or an
     * address that the node waits for. RMC_ENOENT: a name in `hosts` is unknown. RMC_ETIMEDOUT: the
     * peer does not hear this node. Nothing is lost either way */
    RMC_EVENT_NETWORK,
    /* peer, status: data goes to it by multicast from now on (0), or in copies, as multicast has
     * stopped reaching it (RMC_ETIMEDOUT). Nothing is lost either way */
    RMC_EVENT_ROUTE,
    /* status, and channel and peer where known: something to put right, such as a channel number
     * that two nodes name differently (RMC_EEXIST) or a rank that is taken (RMC_ERANK). RMC_ENOMEM:
     * this node has lacked memory, mappings or descriptors for 2 s */
    RMC_EVENT_ERROR,
    /* channel, first_seq, receivers, peer: an agreed channel has a view with this number, this many
     * members and this leader. See rmc_channel_view */
    RMC_EVENT_VIEW,
    /* channel, status: an agreed channel has stopped here (RMC_ENOQUORUM), or goes on (0) */
    RMC_EVENT_QUORUM,
    /* view, receivers: the whole job now has this many ranks. See rmc_node_grow. It also comes as
     * a node joins, unless the whole job is all the ranks below the size that the node was given */
    RMC_EVENT_RESIZED,
} rmc_event_kind_t;

/* Valid during the callback. */
typedef struct rmc_event {
    rmc_event_kind_t kind;
    int status;
    rmc_channel_t *channel;
    rmc_name_t peer; /* if there is none, its `job` is NULL and its rank RMC_RANK_NONE */
    uint64_t first_seq, last_seq; /* inclusive */
    rmc_tag_t tag;
    uint32_t receivers;
    const char *text; /* the event as one line, safe to print on a terminal */
    /* The number of the job's view that made the change. Members that are in touch with most of the
     * job agree on it. 0: this node has forgotten the job, and will get RMC_EVENT_EVICTED. */
    uint64_t view;
    const char *host; /* of `peer`, as rmc_node_label gives it; "" if there is none */
} rmc_event_t;

typedef void (*rmc_event_fn)(const rmc_event_t *event, void *arg);

typedef enum rmc_log_level {
    RMC_LOG_ERROR,
    RMC_LOG_WARNING,
    RMC_LOG_INFO,
    RMC_LOG_DEBUG,
} rmc_log_level_t;

/* `text` is one line without its newline. Called wherever other callbacks are. */
typedef void (*rmc_log_fn)(rmc_log_level_t level, const char *text, void *arg);

/* "ready", "loss" and so on. Never NULL. */
RMC_API const char *rmc_event_name(rmc_event_kind_t kind);

#ifdef __cplusplus
}
#endif

#endif
