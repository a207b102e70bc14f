#include "channels/resumption.h"

#include "channels/dispatch.h"
#include "core/base/identity.h"

#include <assert.h>
#include <stdlib.h>

/* Senders that vanished without proof of death are remembered, up to this many a channel. */
#define RESUME_POINTS_MAX 65536U

typedef enum resume_state {
    RESUME_UNSET,     /* no reader has ended yet */
    RESUME_POSSIBLE,  /* a later reader of `stream` starts at `next_seq` */
    RESUME_ABANDONED, /* some messages before `next_seq` will never be consumed */
} resume_state_t;

typedef struct resume_point {
    uint32_t stream;
    uint64_t next_seq;
    int status; /* why the last reader ended */
    resume_state_t state;
} resume_point_t;

void rmc_stream_reader_raise_loss(rmc_stream_reader_t *reader, uint64_t first_seq, uint64_t end_seq,
                                  int status)
{
    rmc_channel_t *channel = reader->message.channel;

    if (first_seq >= end_seq)
        return;
    rmc_event_t loss = {
        .kind = RMC_EVENT_LOSS,
        .status = status,
        .channel = channel,
        .peer = reader->message.sender,
        .first_seq = first_seq,
        .last_seq = end_seq == RMC_SEQ_OPEN ? RMC_SEQ_OPEN : end_seq - 1,
    };
    channel->shared.messages_lost += end_seq != RMC_SEQ_OPEN ? end_seq - first_seq : 1;
    channel->dispatcher->interrupted = true;
    rmc_dispatch_event(channel->dispatcher, &loss);
}

static resume_point_t *find_resume_point(const rmc_channel_t *channel, const rmc_name_t *sender,
                                         uint32_t stream)
{
    resume_point_t *resume_point = rmc_map_get(&channel->resume_points, rmc_name_id(sender));
    return resume_point != NULL && resume_point->state != RESUME_UNSET &&
                   resume_point->stream == stream
               ? resume_point
               : NULL;
}

static uint64_t first_lacking(const rmc_channel_t *channel, const rmc_name_t *sender,
                              uint32_t stream, uint64_t offered_seq)
{
    const resume_point_t *resume_point = find_resume_point(channel, sender, stream);
    return rmc_max(offered_seq, resume_point != NULL ? resume_point->next_seq : 0);
}

static bool is_same_sender(const rmc_name_t *a, const rmc_name_t *b)
{
    return a->rank != RMC_RANK_NONE ? a->rank == b->rank : rmc_name_id(a) == rmc_name_id(b);
}

/* In a tree, the sender's next stream may have come first, by another path, and may never end. */
static bool has_overtaken(const rmc_stream_reader_t *earlier, const rmc_stream_reader_t *reader)
{
    return !earlier->ending.known && rmc_serial_after(earlier->stream, reader->stream) &&
           rmc_name_id(&earlier->message.sender) == rmc_name_id(&reader->message.sender);
}

static void give_up(rmc_stream_reader_t *reader)
{
    const rmc_message_t *message = &reader->message;

    reader->state = RMC_STREAM_READER_EXHAUSTED;
    rmc_list_remove(&reader->in_turn);
    rmc_channel_unblock(message->channel);
    rmc_stream_reader_raise_loss(
        reader, first_lacking(message->channel, &message->sender, reader->stream, reader->at.seq),
        reader->ending.known ? reader->ending.end_seq : RMC_SEQ_OPEN, RMC_ECLOSED);
}

int rmc_resumption_begin(rmc_stream_reader_t *reader)
{
    assert(reader->state == RMC_STREAM_READER_NEW);
    rmc_channel_t *channel = reader->message.channel;
    const rmc_name_t *sender = &reader->message.sender;

    if (reader->overtaken) {
        give_up(reader);
        return RMC_EAGAIN;
    }
    RMC_LIST_EACH (rmc_stream_reader_t, earlier, &channel->readers, in_channel) {
        if (earlier == reader)
            break;
        if (earlier->state >= RMC_STREAM_READER_EXHAUSTED ||
            !is_same_sender(sender, &earlier->message.sender))
            continue;
        if (has_overtaken(earlier, reader))
            give_up(reader);
        return RMC_EAGAIN;
    }

    /* The resume point is allocated now, since rmc_resumption_end must not fail. */
    resume_point_t *resume_point = rmc_map_get(&channel->resume_points, rmc_name_id(sender));
    if (resume_point == NULL) {
        resume_point = calloc(1, sizeof *resume_point);
        if (resume_point == NULL ||
            rmc_map_put(&channel->resume_points, rmc_name_id(sender), resume_point)) {
            free(resume_point);
            return RMC_ENOMEM;
        }
    }

    bool resumed = find_resume_point(channel, sender, reader->stream) != NULL;
    if (resumed && resume_point->state == RESUME_ABANDONED) {
        rmc_stream_reader_abandon(reader);
        return RMC_EAGAIN;
    }
    reader->fresh_seq = resumed ? resume_point->next_seq : 0;
    reader->repeats = reader->at.seq < reader->fresh_seq;
    reader->plain_seq = rmc_max(1, rmc_max(reader->fresh_seq, reader->live_seq));
    if (channel->confirms)
        reader->plain_seq = UINT64_MAX;
    reader->state = RMC_STREAM_READER_READING;
    if (resumed || reader->owed)
        rmc_stream_reader_raise_loss(reader, reader->fresh_seq, reader->at.seq,
                                     resumed ? resume_point->status : RMC_ELOST);
    return 0;
}

void rmc_resumption_end(rmc_stream_reader_t *reader)
{
    assert(reader->state == RMC_STREAM_READER_READING && reader->ending.known);
    rmc_channel_t *channel = reader->message.channel;
    uint64_t id = rmc_name_id(&reader->message.sender);
    uint64_t next_seq = rmc_min(rmc_max(reader->at.seq, reader->fresh_seq), reader->stuck_seq);

    resume_point_t *resume_point = rmc_map_get(&channel->resume_points, id);
    if (reader->ending.may_resume && channel->resume_points.count <= RESUME_POINTS_MAX) {
        *resume_point = (resume_point_t){.stream = reader->stream,
                                         .next_seq = next_seq,
                                         .status = reader->ending.status,
                                         .state = RESUME_POSSIBLE};
    } else {
        rmc_map_remove(&channel->resume_points, id, resume_point);
        free(resume_point);
    }
    reader->state = RMC_STREAM_READER_EXHAUSTED;
    rmc_channel_unblock(channel);
    rmc_stream_reader_raise_loss(reader, next_seq, reader->ending.end_seq, reader->ending.status);
}

void rmc_resumption_abandon(const rmc_stream_reader_t *reader)
{
    resume_point_t *resume_point =
        find_resume_point(reader->message.channel, &reader->message.sender, reader->stream);
    if (resume_point != NULL)
        resume_point->state = RESUME_ABANDONED;
}
