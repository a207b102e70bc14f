/* How one feed follows another from the same sender on a channel: after the sender reopens the
 * channel, restarts, or takes this node back after an eviction or a partition. The later feed
 * waits for the earlier, repeats nothing, and says exactly what fell between them. */
#ifndef RMC_CHANNELS_RESUMPTION_H
#define RMC_CHANNELS_RESUMPTION_H

#include "channels/stream_reader.h"

/* Lets a new feed start reading. RMC_EAGAIN: an earlier one has yet to be read to its end, or
 * this one has ended: it was overtaken, or its channel is closing. */
int rmc_resumption_begin(rmc_stream_reader_t *reader);

/* The feed has read all that it will. Raises what was lost, and lets its successor start. */
void rmc_resumption_end(rmc_stream_reader_t *reader);

/* The feed had ended, and its held messages are now given up. No later feed of the stream starts.
 */
void rmc_resumption_abandon(const rmc_stream_reader_t *reader);

/* Raises a loss event for the messages from `first_seq` up to, but not including, `end_seq`. */
void rmc_stream_reader_raise_loss(rmc_stream_reader_t *reader, uint64_t first_seq, uint64_t end_seq,
                                  int status);

#endif
