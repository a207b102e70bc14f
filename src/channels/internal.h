/* What the files of src/channels share. */
#ifndef RMC_CHANNELS_INTERNAL_H
#define RMC_CHANNELS_INTERNAL_H

#include "channels/dispatch.h"
#include "channels/stream_reader.h"
#include "core/base/identity.h"

/* Runs the queued events until none is left or a callback disables the node. */
void rmc_dispatch_run_events(rmc_dispatcher_t *dispatcher);

static inline rmc_dispatcher_t *dispatcher_of(const rmc_stream_reader_t *reader)
{
    return reader->message.channel->dispatcher;
}

/* Queues the reader, so that the engine is told of its progress. */
static inline void rmc_stream_reader_report(rmc_stream_reader_t *reader)
{
    rmc_list_append(&dispatcher_of(reader)->reports, &reader->in_reports);
}

/* Writes the reader's progress to its cursor, and reports the reader if the sender has asked. */
void rmc_stream_reader_publish(rmc_stream_reader_t *reader);

/* The keys of a receive table's maps. For RMC_RANK_NONE the key is the bare tag, which the fast
 * path relies on. */
static inline uint64_t rmc_receive_rank_key(rmc_tag_t tag, uint32_t rank)
{
    return (uint64_t)~rank << 32 | tag;
}

static inline uint64_t rmc_receive_key(rmc_tag_t tag, const rmc_name_t *from)
{
    uint64_t id = rmc_name_id(from);
    return id != 0 ? id + tag : rmc_receive_rank_key(tag, from->rank);
}

#endif
