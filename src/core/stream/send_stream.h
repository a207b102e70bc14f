/* A stream that this node sends: its log, its receivers, and the one rule that ties them. Log bytes
 * are reused once the slowest receiver has let go of them. That rule is flow control, the repair
 * buffer, completion and drain.
 *
 * These calls are for the channel's program, under the engine's lock. */
#ifndef RMC_CORE_STREAM_SEND_STREAM_H
#define RMC_CORE_STREAM_SEND_STREAM_H

#include "core/stream/acked.h"
#include "core/stream/streams.h"

typedef struct rmc_send_stream_opts {
    uint32_t number;
    bool self_delivery;
    bool receives; /* this node has subscribed to the channel, or is about to */
    bool unhurried;
    bool unrelayed;
    uint64_t history_size;
    uint64_t stall_after_ns;
    uint64_t evict_after_ns;
    const uint32_t *expect;
    size_t expect_count;
    const rmc_name_t *target; /* NULL but for direct messages */
} rmc_send_stream_opts_t;

/* All direct messages to one node share a stream, whether it is named by rank or by identity.
 * `number` is RMC_CHANNEL_DIRECT, RMC_CHANNEL_LANE or RMC_CHANNEL_REPLICAS. */
static inline uint64_t rmc_target_key(uint32_t number, const rmc_name_t *name)
{
    return (name->rank != RMC_RANK_NONE ? name->rank : rmc_name_id(name)) ^ (uint64_t)number << 32;
}

/* Sets `channel->send_stream`. Unless the stream is direct, RMC_EVENT_READY follows. */
int rmc_send_stream_open(rmc_streams_t *streams, rmc_shared_channel_t *channel,
                         const rmc_send_stream_opts_t *opts);

/* Ends the stream where it stands, which settles every message. Take its outcome, then destroy it.
 */
void rmc_send_stream_end(rmc_send_stream_t *stream);
void rmc_send_stream_destroy(rmc_send_stream_t *stream);

/* The stream after `stream`, or the first for NULL. */
rmc_send_stream_t *rmc_send_streams_next(const rmc_streams_t *streams,
                                         const rmc_send_stream_t *stream);

rmc_shared_channel_t *rmc_send_stream_channel(const rmc_send_stream_t *stream);

/* Appending. */

/* Raises the log's limit so that `size` more bytes fit.
 *   RMC_EAGAIN  not until receivers have caught up; the stream is news when half of the log is free
 *   RMC_EPEER   the target of a direct stream has gone */
int rmc_send_stream_open_window(rmc_send_stream_t *stream, uint64_t size);

/* The program has appended. In a burst, the log calls for this again after a few batches' worth,
 * and what is left over waits for rmc_streams_flush. */
void rmc_send_stream_on_append(rmc_send_stream_t *stream, bool in_burst);

bool rmc_send_stream_is_in_burst(const rmc_send_stream_t *stream);

/* Works out what follows from the receivers' progress: the window, the next fragments of a long
 * message, and news for the program. */
void rmc_send_stream_update(rmc_send_stream_t *stream);

/* Shrinks the ring to what it has needed since the last call, and gives all its pages back if that
 * is nothing. Returns whether the stream should be looked at again. */
bool rmc_send_stream_trim(rmc_send_stream_t *stream, bool has_reservation);

/* News. */

/* The next stream with news, or NULL. */
rmc_send_stream_t *rmc_send_stream_take_news(rmc_stream_news_t *news);
void rmc_send_stream_make_news(rmc_send_stream_t *stream);

typedef struct rmc_send_status {
    uint32_t receivers; /* neither observers nor evicted */
    bool window_open;
    bool direct;
    bool target_gone;
    rmc_name_t target; /* all zero unless direct */
} rmc_send_status_t;

rmc_send_status_t rmc_send_stream_status(const rmc_send_stream_t *stream);

/* What became of the messages. */

/* Makes the stream news once the messages before `seq` are settled. 0 asks nothing. */
void rmc_send_stream_await(rmc_send_stream_t *stream, uint64_t seq);
/* The program will give its present wait up after this long, and ask who is behind. */
void rmc_send_stream_limit_wait(rmc_send_stream_t *stream, uint64_t timeout_ns);

rmc_send_outcome_t rmc_send_stream_take_outcome(rmc_send_stream_t *stream);

/* Takes in how far mapped receivers have come, which is otherwise read only when it is needed. */
void rmc_send_stream_poll_receivers(rmc_send_stream_t *stream);

/* Visits each receiver, present or expected, that has yet to confirm the messages before `seq`. */
void rmc_send_stream_visit_behind(const rmc_send_stream_t *stream, uint64_t seq,
                                  void (*visit)(const rmc_name_t *name, void *arg), void *arg);

/* Whether some observer has yet to get all the bytes. */
bool rmc_send_stream_has_observer_behind(const rmc_send_stream_t *stream);

/* Goes on without the receivers that `pattern` stands for. RMC_ENOENT: there is none. */
int rmc_send_stream_evict(rmc_send_stream_t *stream, const rmc_name_t *pattern);

/* Direct streams. */

/* The program now means `name`. If that is another incarnation, the stream's target has gone. */
void rmc_send_stream_check_target(rmc_send_stream_t *stream, const rmc_name_t *name);

/* Offers the stream to the link's peer, if the stream is still waiting for its target. That is done
 * unasked for every direct stream but the RMA channels'. */
void rmc_send_stream_connect(rmc_send_stream_t *stream, rmc_link_t *link);

#endif
