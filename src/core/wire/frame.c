#include "core/wire/frame.h"

static void code_mark(rmc_codec_t *codec, rmc_mark_t *mark)
{
    rmc_codec_u64(codec, &mark->position);
    rmc_codec_u64(codec, &mark->seq);
    /* No stream gets this far, and refusing it here keeps later sums from overflowing. */
    rmc_codec_require(codec, mark->position % 8 == 0 && mark->position < INT64_MAX &&
                                 mark->seq < INT64_MAX);
}

static void code_offer(rmc_codec_t *codec, rmc_frame_t *frame)
{
    rmc_codec_u32(codec, &frame->session);
    rmc_codec_u32(codec, &frame->subscription);
    rmc_codec_u32(codec, &frame->stream);
    code_mark(codec, &frame->mark);
    rmc_codec_u64(codec, &frame->live_seq);
    rmc_codec_u64(codec, &frame->log_size);
    rmc_codec_u8(codec, &frame->group);
    rmc_codec_u64(codec, &frame->handle);
}

static void code_incarnation(rmc_codec_t *codec, rmc_member_record_t *record)
{
    rmc_codec_bytes(codec, record->incarnation.bytes, sizeof record->incarnation.bytes);
}

static void code_record(rmc_codec_t *codec, rmc_member_record_t *record)
{
    code_incarnation(codec, record);
    rmc_codec_u32(codec, &record->rank);
    rmc_codec_u32(codec, &record->host_index);
    rmc_codec_u64(codec, &record->host_id);
    rmc_codec_address(codec, &record->address);
    rmc_codec_u8(codec, &record->observer);
}

static void code_subscribe(rmc_codec_t *codec, rmc_frame_t *frame)
{
    rmc_codec_u32(codec, &frame->subscription);
    rmc_codec_u32(codec, &frame->number);
    rmc_codec_text(codec, frame->name);
}

static void code_receiver(rmc_codec_t *codec, rmc_frame_t *frame)
{
    rmc_codec_u32(codec, &frame->session);
    code_record(codec, &frame->member);
    rmc_codec_u32(codec, &frame->subscription);
    rmc_codec_progress(codec, &frame->progress);
    rmc_codec_require(codec, frame->progress.released < INT64_MAX);
}

static void code_tree_frame(rmc_codec_t *codec, rmc_frame_t *frame)
{
    switch (frame->kind) {
    case RMC_FRAME_MEMBER:
    case RMC_FRAME_GONE:
        code_record(codec, &frame->member);
        break;
    case RMC_FRAME_MEMBER_SUBSCRIBE:
        code_incarnation(codec, &frame->member);
        code_subscribe(codec, frame);
        break;
    case RMC_FRAME_MEMBER_UNSUBSCRIBE:
        code_incarnation(codec, &frame->member);
        rmc_codec_u32(codec, &frame->subscription);
        break;
    case RMC_FRAME_SYNC:
        rmc_codec_u64(codec, &frame->ticket);
        break;
    case RMC_FRAME_SYNCED:
        rmc_codec_u64(codec, &frame->ticket);
        rmc_codec_u64(codec, &frame->id_sum);
        break;
    case RMC_FRAME_RELAY:
    case RMC_FRAME_MISSED:
        code_offer(codec, frame);
        code_record(codec, &frame->member);
        rmc_codec_u32(codec, &frame->origin_stream);
        rmc_codec_progress(codec, &frame->progress);
        if (frame->kind == RMC_FRAME_MISSED)
            rmc_codec_u64(codec, &frame->end_seq);
        break;
    case RMC_FRAME_GRAFT:
        code_receiver(codec, frame);
        code_mark(codec, &frame->mark);
        rmc_codec_u64(codec, &frame->live_seq);
        break;
    case RMC_FRAME_PRUNE:
        code_receiver(codec, frame);
        break;
    case RMC_FRAME_TRIM:
        rmc_codec_u32(codec, &frame->session);
        rmc_codec_u64(codec, &frame->position);
        break;
    case RMC_FRAME_ORPHAN_QUERY:
    case RMC_FRAME_END_OF_STREAM:
        rmc_codec_u32(codec, &frame->subscription);
        rmc_codec_u32(codec, &frame->stream);
        if (frame->kind == RMC_FRAME_END_OF_STREAM)
            rmc_codec_u64(codec, &frame->end_seq);
        break;
    case RMC_FRAME_ATTACH:
    case RMC_FRAME_DETACH:
    case RMC_FRAME_CLOSE_IDLE:
    case RMC_FRAME_KEEP_OPEN:
        break;
    default:
        codec->failed = true;
    }
}

void rmc_codec_frame(rmc_codec_t *codec, rmc_frame_t *frame)
{
    rmc_codec_u8(codec, &frame->kind);
    rmc_codec_u8(codec, &frame->flags);
    switch (frame->kind) {
    case RMC_FRAME_SUBSCRIBE:
        code_subscribe(codec, frame);
        break;
    case RMC_FRAME_UNSUBSCRIBE:
    case RMC_FRAME_CLASH:
        rmc_codec_u32(codec, &frame->subscription);
        break;
    case RMC_FRAME_RELEASE:
        rmc_codec_u32(codec, &frame->session);
        rmc_codec_progress(codec, &frame->progress);
        break;
    case RMC_FRAME_OFFER:
        code_offer(codec, frame);
        break;
    case RMC_FRAME_END:
        rmc_codec_u32(codec, &frame->session);
        code_mark(codec, &frame->mark);
        break;
    case RMC_FRAME_MOVE:
    case RMC_FRAME_MOVED:
        rmc_codec_u32(codec, &frame->session);
        rmc_codec_u64(codec, &frame->handle);
        break;
    case RMC_FRAME_INTRODUCE:
        rmc_codec_address(codec, &frame->address);
        break;
    case RMC_FRAME_STATS_REPLY:
        rmc_codec_u8(codec, &frame->piece_size);
        rmc_codec_bytes(codec, frame->name, frame->piece_size);
        break;
    case RMC_FRAME_FABRIC:
        rmc_codec_text(codec, frame->name);
        break;
    case RMC_FRAME_STATS_REQUEST:
    case RMC_FRAME_SETUP_DONE:
    case RMC_FRAME_BYE:
        break;
    default:
        code_tree_frame(codec, frame);
    }
}
