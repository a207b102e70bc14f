/* Where the stream layer meets the program's channels. These calls need the engine's lock, and must
 * come from the thread that owns the dispatcher, since they touch both sides. */
#ifndef RMC_CHANNELS_STREAM_NEWS_H
#define RMC_CHANNELS_STREAM_NEWS_H

#include "channels/dispatch.h"
#include "core/stream/recv_stream.h"
#include "core/stream/send_stream.h"

extern const rmc_stream_reader_ops_t rmc_news_reader_ops;

static inline const rmc_stream_news_t *rmc_news_of(const rmc_dispatcher_t *dispatcher)
{
    return &dispatcher->stream_news;
}

/* `direction` has RMC_XMIT, RMC_RECV or both. If one of two fails, the caller closes the channel.
 */
int rmc_channel_open_directions(rmc_streams_t *streams, rmc_channel_t *channel,
                                const rmc_channel_settings_t *settings, unsigned direction);

/* These two open one direction, with the channel's own settings. */
int rmc_channel_subscribe(rmc_streams_t *streams, rmc_channel_t *channel);
int rmc_channel_open_direct_stream(rmc_streams_t *streams, rmc_channel_t *channel,
                                   const rmc_name_t *target);

/* Does nothing unless the channel has subscribed. */
void rmc_channel_unsubscribe(rmc_channel_t *channel);
/* After one direction has been closed, which may not have been ready. */
void rmc_channel_recount_unready(rmc_streams_t *streams, rmc_channel_t *channel);

/* Ends the stream where it stands, and settles the channel's completions. */
void rmc_channel_close_stream(rmc_channel_t *channel);

/* Brings the channel's completion queue up to date with its send stream, or its latest values. */
void rmc_channel_update_completions(rmc_channel_t *channel);

/* Hands the engine's events and the streams' news to the dispatcher. During a round of callbacks,
 * news for readers waits. */
void rmc_news_collect(rmc_streams_t *streams, rmc_dispatcher_t *dispatcher);

/* The part of that which is for readers. */
void rmc_news_collect_readable(rmc_streams_t *streams, rmc_dispatcher_t *dispatcher);

/* Tells the streams how far their readers have come. Does nothing during a round. */
void rmc_news_report(rmc_dispatcher_t *dispatcher);

/* Has the engine's lines, and the protocol trace, logged if the dispatcher logs at their levels. */
void rmc_news_start_log(rmc_context_t *ctx, const rmc_dispatcher_t *dispatcher);

#endif
