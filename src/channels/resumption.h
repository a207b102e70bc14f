/* How one stream reader follows another from the same sender on a channel: after the sender reopens
 * the channel, restarts, or takes this node back after an eviction or a partition. The later reader
 * waits for the earlier one, skips duplicates, and reports exactly the messages lost in between. */
#ifndef RMC_CHANNELS_RESUMPTION_H
#define RMC_CHANNELS_RESUMPTION_H

#include "channels/stream_reader.h"

/* Starts a new reader. RMC_EAGAIN: an earlier reader has not reached its end, or this reader has
 * ended because it was overtaken or its channel is closing. */
int rmc_resumption_begin(rmc_stream_reader_t *reader);

/* The reader has read all that it will. Raises a loss event for the rest, and lets the next reader
 * start. */
void rmc_resumption_end(rmc_stream_reader_t *reader);

/* The reader had ended, and its pending messages are now dropped. No later reader of the stream
 * starts. */
void rmc_resumption_abandon(const rmc_stream_reader_t *reader);

/* Raises a loss event for the messages from `first_seq` up to, but not including, `end_seq`. */
void rmc_stream_reader_raise_loss(rmc_stream_reader_t *reader, uint64_t first_seq, uint64_t end_seq,
                                  int status);

#endif
