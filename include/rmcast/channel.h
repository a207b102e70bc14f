/* A channel is a named group: what one node sends on it, every node that receives on it gets. */
#ifndef RMCAST_CHANNEL_H
#define RMCAST_CHANNEL_H

#include <rmcast/error.h>
#include <rmcast/event.h>
#include <rmcast/name.h>
#include <rmcast/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Directions. */
enum {
    RMC_XMIT = 0x01,
    RMC_RECV = 0x02,
    RMC_BIDIR = RMC_XMIT | RMC_RECV,
    /* Add one of these to make the channel this node's "INPUT" or "OUTPUT". */
    RMC_GROUP_INPUT = 0x10,
    RMC_GROUP_OUTPUT = 0x20,
    /* For an extension's channel: it is not listed, the wildcard channel does not match it, only
     * its errors and stalls reach the program, and rmc_node_close's result leaves it out. */
    RMC_PRIVATE = 0x40,
    /* For a sender whose receivers answer each message. They wait a millisecond, not a tenth, for
     * their acknowledgement to ride on the answer. A lost last packet is noticed later for it. */
    RMC_UNHURRIED = 0x80,
    /* For a sender that has a link to each receiver anyway: use no relays, even in a large job. */
    RMC_UNRELAYED = 0x100,
};

/* Channel numbers. A well-known channel's name is its constant's last part, such as "SYSTEM". */
enum {
    RMC_CHANNEL_UNNUMBERED = 0,
    RMC_CHANNEL_DIRECT = 1, /* always open: see rmc_channel_direct */
    RMC_CHANNEL_SYSTEM = 4,
    RMC_CHANNEL_PUBLIC = 5,
    RMC_CHANNEL_DATA_SERVER = 6,
    RMC_CHANNEL_ERROR = 7,
    RMC_CHANNEL_HEARTBEAT = 8,
    RMC_CHANNEL_FIRST = 10, /* the first of a program's own */
};

/* For an option that may also be set to true or false. */
#define RMC_UNSET (-1)

/* Start from RMC_CHANNEL_OPTS_INIT. What is left at zero or RMC_UNSET comes from the config. */
typedef struct rmc_channel_opts {
    uint32_t struct_size;
    uint32_t number;
    int self_delivery; /* this node hears its own messages */
    int latest;        /* only each sender's newest message for a tag matters: see docs/latest.md */

    /* Sending. */
    size_t log_size;         /* bytes; a power of two from 16 KiB, or a page if more, to 1 GiB */
    size_t history_size;     /* bytes of log kept for `replay`; at most a quarter of the log */
    uint32_t stall_after_ms; /* name a receiver that holds the sender up for this long */
    uint32_t evict_after_ms; /* go on without it after this long; by default, never */
    const uint32_t *expect;  /* keep the log from its start until these ranks have joined */
    size_t expect_count;

    /* Receiving. */
    int observer;         /* never slow a sender or count as a receiver; get loss events instead */
    int replay;           /* begin with each sender's history, marked RMC_MESSAGE_REPLAYED */
    size_t hold_size;     /* bytes of wanted messages held between one-shot receives */
    size_t lookback_size; /* bytes of messages kept although nobody has asked for their tag */

    size_t send_queue_size; /* bytes of messages that may wait for room in the log */
    rmc_event_fn on_event;  /* these two as for rmc_channel_on_event */
    void *arg;
    rmc_error_t *error; /* if set, a refused open explains itself here and not in the log */
} rmc_channel_opts_t;

#define RMC_CHANNEL_OPTS_INIT                                                                      \
    {                                                                                              \
        sizeof(rmc_channel_opts_t), 0, RMC_UNSET, RMC_UNSET, 0, 0, 0, 0, NULL, 0, RMC_UNSET,       \
            RMC_UNSET, 0, 0, 0, NULL, NULL, NULL                                                   \
    }

/* RMC_CHANNEL_OPTS_INIT for other languages. `size` is sizeof *opts. */
RMC_API void rmc_channel_opts_init(rmc_channel_opts_t *opts, size_t size);

/* Never waits. `opts` may be NULL. "INPUT" and "OUTPUT" stand for the config's group channels
 * (RMC_ENOENT if it has none), and a name made of digits is that channel number.
 *
 * Opening an open channel in its other direction gives the same handle, to be closed once more.
 * RMC_EEXIST: it is open in this direction, or the name and number belong to different channels. */
RMC_API int rmc_channel_open(rmc_node_t *node, const char *name, unsigned direction,
                             const rmc_channel_opts_t *opts, rmc_channel_t **out);
RMC_API int rmc_channel_open_number(rmc_node_t *node, uint32_t number, unsigned direction,
                                    const rmc_channel_opts_t *opts, rmc_channel_t **out);

/* The channel's events go to `on_event`, if that is not NULL, and not to the node's callback. They
 * are logged as before. RMC_EVENT_UNDELIVERED may come for as long as completions do. */
RMC_API int rmc_channel_on_event(rmc_channel_t *channel, rmc_event_fn on_event, void *arg);

/* That `arg`, which is the program's own pointer for the channel, or NULL. */
RMC_API void *rmc_channel_arg(rmc_channel_t *channel);

/* Drains, cancels the channel's receives and frees it. Returns what rmc_channel_drain would, but
 * RMC_EPARTIAL for RMC_EAGAIN; RMC_EVENT_UNDELIVERED names the receivers that missed messages. Only
 * RMC_ECALLBACK and RMC_EINVAL leave the channel open. Calls that are waiting on it give
 * RMC_ECLOSED. */
RMC_API int rmc_channel_close(rmc_channel_t *channel, int timeout_ms);

/* Closes RMC_XMIT or RMC_RECV as rmc_channel_close does, and leaves the other direction open. This
 * counts as a close if the channel was opened twice. For its only direction, this is
 * rmc_channel_close. The direction may be opened again, but RMC_XMIT only after its completions.
 *   RMC_EDIRECTION  the channel is not open in that direction
 *   RMC_EINVAL      the channel is agreed: a member closes both directions together */
RMC_API int rmc_channel_close_direction(rmc_channel_t *channel, unsigned direction, int timeout_ms);

/* Waits until the channel is ready (RMC_EVENT_READY): every sender in the job knows of it.
 * RMC_ETIMEDOUT if not. */
RMC_API int rmc_channel_sync(rmc_channel_t *channel, int timeout_ms);

/* Waits until at least `receivers` nodes will get the next message (RMC_EVENT_RECEIVERS).
 * RMC_ETIMEDOUT if not. */
RMC_API int rmc_channel_wait(rmc_channel_t *channel, uint32_t receivers, int timeout_ms);

/* The callback forms of close, sync and wait. If they return 0, `done` runs exactly once, later,
 * and at the latest when the node is closed. A closed channel's handle stays valid until its `done`
 * has run, after its completions. */
RMC_API int rmc_channel_close_notify(rmc_channel_t *channel, rmc_done_fn done, void *arg,
                                     int timeout_ms);
RMC_API int rmc_channel_sync_notify(rmc_channel_t *channel, rmc_done_fn done, void *arg,
                                    int timeout_ms);
RMC_API int rmc_channel_wait_notify(rmc_channel_t *channel, uint32_t receivers, rmc_done_fn done,
                                    void *arg, int timeout_ms);

/* Waits until every receiver has consumed what was sent before the call. The result covers all
 * messages since the last drain that gave a final result.
 *   RMC_EPARTIAL      a receiver left before the end, failed or was evicted, or time ran out
 *   RMC_ENORECEIVERS  some message reached nobody
 *   RMC_EAGAIN        the timeout was 0 and it is too early to tell */
RMC_API int rmc_channel_drain(rmc_channel_t *channel, int timeout_ms);

/* Never waits, and judges only the messages whose fate is known: 0, RMC_EPARTIAL or
 * RMC_ENORECEIVERS, as for a drain. No later drain, close or call of this counts them again. */
RMC_API int rmc_channel_take_result(rmc_channel_t *channel);

/* The receivers that had missed messages at the last drain. Fills at most `capacity` names; returns
 * how many exist. The names are sorted by rank. An expected rank that never joined has an all-zero
 * incarnation. */
RMC_API int rmc_channel_missed(rmc_channel_t *channel, rmc_name_t *names, size_t capacity);

/* Goes on without one receiver, which gets a loss event and then rejoins at the newest message.
 * `receiver` is matched by incarnation, or by rank if that is all zero. */
RMC_API int rmc_channel_evict(rmc_channel_t *channel, const rmc_name_t *receiver);

/* A paused channel runs no receive. Nothing is lost: senders wait once their logs are full. */
RMC_API int rmc_channel_pause(rmc_channel_t *channel);
RMC_API int rmc_channel_resume(rmc_channel_t *channel);

/* The open channel with this name, alias or number, or NULL. */
RMC_API rmc_channel_t *rmc_channel_find(rmc_node_t *node, const char *name);
RMC_API rmc_channel_t *rmc_channel_find_number(rmc_node_t *node, uint32_t number);

/* The channels that the program opened, oldest first. Fills at most `capacity` entries; returns how
 * many exist. */
RMC_API int rmc_channel_list(rmc_node_t *node, rmc_channel_t **channels, size_t capacity);

/* The wildcard channel: a receive posted here matches on every channel. It cannot be closed. */
RMC_API rmc_channel_t *rmc_channel_any(rmc_node_t *node);

/* The channel on which direct messages arrive. It cannot be closed. */
RMC_API rmc_channel_t *rmc_channel_direct(rmc_node_t *node);

typedef struct rmc_channel_info {
    rmc_node_t *node;
    const char *name;
    uint32_t number;
    unsigned direction;
    bool ready;
    bool paused;
    uint32_t receivers;    /* of this node's messages; observers do not count */
    uint32_t senders;      /* whose messages this node gets */
    uint64_t next_seq;     /* of the next message that this node sends */
    uint64_t queued_bytes; /* in the send queue */
} rmc_channel_info_t;

/* How the channel stands just now. */
RMC_API int rmc_channel_query_sized(rmc_channel_t *channel, rmc_channel_info_t *info, size_t size);
static inline int rmc_channel_query(rmc_channel_t *channel, rmc_channel_info_t *info)
{
    return rmc_channel_query_sized(channel, info, sizeof *info);
}

/* Lives as long as the channel. Names are UTF-8 with no control characters. */
RMC_API const char *rmc_channel_name(const rmc_channel_t *channel);

/* "HEARTBEAT" for RMC_TAG_HEARTBEAT and so on; NULL for a tag that has no name. */
RMC_API const char *rmc_tag_name(rmc_tag_t tag);

#ifdef __cplusplus
}
#endif

#endif
