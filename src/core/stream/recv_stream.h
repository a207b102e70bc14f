/* A stream that comes to this node. The engine maps or rebuilds the sender's log, and the channel
 * layer's reader turns its records into deliveries.
 *
 * These calls are for the channel's program, under the engine's lock and between rounds of
 * callbacks. While it reads, the program shares only the ring and the cursor with the engine. */
#ifndef RMC_CORE_STREAM_RECV_STREAM_H
#define RMC_CORE_STREAM_RECV_STREAM_H

#include "core/log/cursor.h"
#include "core/stream/streams.h"

/* Sets `channel->subscription`. `flags` are a SUBSCRIBE frame's. */
int rmc_streams_subscribe(rmc_streams_t *streams, rmc_shared_channel_t *channel, uint32_t number,
                          unsigned flags);
void rmc_streams_unsubscribe(rmc_shared_channel_t *channel);

/* How many of the channel's directions have yet to raise RMC_EVENT_READY. */
unsigned rmc_streams_count_unready(const rmc_shared_channel_t *channel);

/* Where a stream comes from, and where this node's share of it starts. */
typedef struct rmc_stream_source {
    rmc_shared_channel_t *channel;
    rmc_name_t sender;
    uint32_t number; /* the sender's for the stream */
    rmc_mark_t start;
    uint64_t live_seq; /* earlier messages are replayed history */
    uint64_t log_size;
    bool owed;      /* whatever came before the start is a loss */
    bool overtaken; /* a later stream came first, so all of this one is a loss */
} rmc_stream_source_t;

/* What the reader may read. */
typedef struct rmc_readable {
    rmc_ring_t ring;
    rmc_cursor_t *cursor;
    uint64_t available; /* the bytes below this; UINT64_MAX while a mapped log grows */
    rmc_end_of_stream_t end;
} rmc_readable_t;

/* The next stream with news, or NULL. */
rmc_recv_stream_t *rmc_recv_stream_take_news(rmc_stream_news_t *news);

/* The memory for the stream's reader, and the way back. */
void *rmc_recv_stream_reader(rmc_recv_stream_t *stream);
rmc_recv_stream_t *rmc_recv_stream_of(void *reader);

/* The first call gives the source, from which the caller sets the reader up; later ones give NULL.
 */
const rmc_stream_source_t *rmc_recv_stream_attach(rmc_recv_stream_t *stream);

/* Whether the program must not hear of the stream yet, as its sender has yet to join.
 * The stream is news again if that changes. */
bool rmc_recv_stream_must_wait(const rmc_recv_stream_t *stream);

rmc_readable_t rmc_recv_stream_readable(rmc_recv_stream_t *stream);

/* The engine's time. */
uint64_t rmc_recv_stream_now_ns(const rmc_recv_stream_t *stream);

/* The reader has moved the cursor. `boundary` is where the reader stands and the number of the next
 * message that starts there, or NULL if the reader has stopped. A rebuilt log may be moved back to
 * the start of its memory, so the reader needs its ring anew. */
void rmc_recv_stream_on_progress(rmc_recv_stream_t *stream, const rmc_mark_t *boundary);

/* The reader has done with the stream, at `position`. The stream may be freed on return. */
void rmc_recv_stream_finish(rmc_recv_stream_t *stream, uint64_t position);

/* The stream after `stream` among those of open links, or the first for NULL. */
rmc_recv_stream_t *rmc_recv_streams_next(const rmc_streams_t *streams,
                                         const rmc_recv_stream_t *stream);

/* Whether the stream has a reader that is still the program's. */
bool rmc_recv_stream_is_being_read(const rmc_recv_stream_t *stream);

/* The ring for the reader to go on in. It has let go of any earlier one. */
rmc_ring_t rmc_recv_stream_lend_ring(rmc_recv_stream_t *stream);

/* Shrinks the ring to what it has needed since the last call, and frees it if the reader has not
 * moved. `at` is the reader's position, or NULL unless the stream is being read. */
typedef enum rmc_trim_result {
    RMC_TRIM_BUSY,  /* the stream is in use */
    RMC_TRIM_LATER, /* it is idle, but holds memory that cannot go yet */
    RMC_TRIM_DONE,
} rmc_trim_result_t;

rmc_trim_result_t rmc_recv_stream_trim(rmc_recv_stream_t *stream, const uint64_t *at,
                                       bool in_message);

#endif
