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
    rmc_codec_u64(codec, &frame->term);
    rmc_codec_u64(codec, &frame->log_size);
    rmc_codec_u8(codec, &frame->group);
    rmc_codec_u64(codec, &frame->handle);
    if (frame->flags & RMC_FLAG_MAPPED)
        rmc_codec_u32(codec, &frame->ring_size);
}

static void code_incarnation(rmc_codec_t *codec, rmc_member_record_t *record)
{
    rmc_codec_bytes(codec, record->incarnation.bytes, sizeof record->incarnation.bytes);
}

static void code_record(rmc_codec_t *codec, rmc_member_record_t *record)
{
    code_incarnation(codec, record);
    rmc_codec_u32(codec, &record->rank);
    rmc_codec_u64(codec, &record->host_id);
    rmc_codec_address(codec, &record->address);
    rmc_codec_u8(codec, &record->observer);
    rmc_codec_u8(codec, &record->newest_version);
}

static void code_receiver(rmc_codec_t *codec, rmc_frame_t *frame)
{
    rmc_codec_u32(codec, &frame->session);
    code_record(codec, &frame->member);
    rmc_codec_u32(codec, &frame->subscription);
    rmc_codec_progress(codec, &frame->progress);
    rmc_codec_require(codec, frame->progress.released < INT64_MAX);
}

static void code_note(rmc_codec_t *codec, rmc_frame_t *frame)
{
    rmc_codec_u32(codec, &frame->note.version);
    rmc_codec_bytes(codec, frame->note.bytes, sizeof frame->note.bytes);
    rmc_codec_require(codec, strlen(frame->name) + sizeof frame->note <= RMC_NAME_MAX);
}

static void code_channel_record(rmc_codec_t *codec, rmc_channel_record_t *record)
{
    rmc_codec_u64(codec, &record->channel);
    rmc_codec_u64(codec, &record->epoch);
    rmc_codec_u32(codec, &record->generation);
    rmc_codec_u32(codec, &record->revision);
    rmc_codec_u32(codec, &record->member_count);
    rmc_codec_u32(codec, &record->size_setting);
    rmc_codec_u32(codec, &record->voters_setting);
    rmc_codec_u16(codec, &record->closed);
    rmc_codec_u16(codec, &record->ended);
    rmc_codec_u8(codec, &record->flags);
    rmc_codec_u8(codec, &record->voter_count);
    rmc_codec_require(codec, record->voter_count <= RMC_RECORD_VOTERS_MAX);
    for (unsigned i = 0; i < record->voter_count && !codec->failed; i++) {
        rmc_codec_u64(codec, &record->voters[i].id);
        rmc_codec_u32(codec, &record->voters[i].join_id);
        rmc_codec_u32(codec, &record->voters[i].address);
    }
}

static void code_view_frame(rmc_codec_t *codec, rmc_frame_t *frame)
{
    rmc_codec_u64(codec, &frame->view);
    rmc_codec_u64(codec, &frame->term);
    rmc_codec_require(codec, frame->view < INT64_MAX);
    switch (frame->kind) {
    case RMC_FRAME_JOIN:
        code_record(codec, &frame->member);
        rmc_codec_u32(codec, &frame->size);
        rmc_codec_text(codec, frame->name);
        rmc_codec_alternates(codec, &frame->alternates);
        break;
    case RMC_FRAME_ADDRESS:
        code_record(codec, &frame->member);
        rmc_codec_alternates(codec, &frame->alternates);
        break;
    case RMC_FRAME_GONE:
        code_record(codec, &frame->member);
        rmc_codec_u8(codec, &frame->how);
        break;
    case RMC_FRAME_SUBSCRIBE:
        code_incarnation(codec, &frame->member);
        rmc_codec_u32(codec, &frame->subscription);
        rmc_codec_u32(codec, &frame->number);
        rmc_codec_text(codec, frame->name);
        if (frame->flags & RMC_FLAG_NOTE)
            code_note(codec, frame);
        break;
    case RMC_FRAME_CHANNEL:
        code_channel_record(codec, &frame->record);
        break;
    case RMC_FRAME_UNSUBSCRIBE:
        code_incarnation(codec, &frame->member);
        rmc_codec_u32(codec, &frame->subscription);
        break;
    case RMC_FRAME_UNREACHABLE:
    case RMC_FRAME_REACHABLE:
        code_incarnation(codec, &frame->member);
        rmc_codec_u32(codec, &frame->silence_us);
        break;
    case RMC_FRAME_GROW:
        rmc_codec_u32(codec, &frame->size);
        break;
    case RMC_FRAME_RETIRE:
        rmc_codec_u32(codec, &frame->member.rank);
        break;
    case RMC_FRAME_ROOT:
        code_incarnation(codec, &frame->member);
        rmc_codec_u64(codec, &frame->new_term);
        break;
    case RMC_FRAME_RIVAL:
        code_record(codec, &frame->member);
        break;
    case RMC_FRAME_COPY_BEGIN:
        rmc_codec_u32(codec, &frame->attachment);
        break;
    default:
        code_incarnation(codec, &frame->member);
        rmc_codec_u32(codec, &frame->size);
    }
}

static void code_stream_frame(rmc_codec_t *codec, rmc_frame_t *frame)
{
    switch (frame->kind) {
    case RMC_FRAME_CLASH:
        rmc_codec_u32(codec, &frame->subscription);
        break;
    case RMC_FRAME_NO_RING:
        rmc_codec_u32(codec, &frame->session);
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
        if (frame->kind == RMC_FRAME_MOVE)
            rmc_codec_u32(codec, &frame->ring_size);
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
        rmc_codec_u64(codec, &frame->term);
        break;
    case RMC_FRAME_PRUNE:
        code_receiver(codec, frame);
        break;
    case RMC_FRAME_TRIM:
        rmc_codec_u32(codec, &frame->session);
        rmc_codec_u64(codec, &frame->position);
        break;
    default:
        rmc_codec_u32(codec, &frame->subscription);
        rmc_codec_u32(codec, &frame->stream);
        if (frame->kind == RMC_FRAME_END_OF_STREAM)
            rmc_codec_u64(codec, &frame->end_seq);
    }
}

static void code_piece(rmc_codec_t *codec, rmc_frame_t *frame)
{
    rmc_codec_u8(codec, &frame->piece_size);
    rmc_codec_bytes(codec, frame->name, frame->piece_size);
}

void rmc_codec_frame(rmc_codec_t *codec, rmc_frame_t *frame)
{
    rmc_codec_u8(codec, &frame->kind);
    rmc_codec_u8(codec, &frame->flags);
    if (rmc_frame_is_about_view(frame->kind)) {
        code_view_frame(codec, frame);
    } else if (rmc_frame_is_about_stream(frame->kind)) {
        code_stream_frame(codec, frame);
    } else if (frame->kind == RMC_FRAME_STATS_REPLY) {
        code_piece(codec, frame);
    } else if (frame->kind == RMC_FRAME_TIMED) {
        rmc_codec_u32(codec, &frame->number);
        rmc_codec_u32(codec, &frame->size);
        code_piece(codec, frame);
    } else if (frame->kind == RMC_FRAME_FABRIC) {
        rmc_codec_text(codec, frame->name);
    }
}
