#include "core/wire/notice.h"

static void code_mark(rmc_codec_t *codec, rmc_mark_t *mark)
{
    rmc_codec_u64(codec, &mark->position);
    rmc_codec_u64(codec, &mark->seq);
    /* No stream gets this far, and refusing it here keeps later sums from overflowing. */
    rmc_codec_require(codec, mark->position % 8 == 0 && mark->position < INT64_MAX &&
                                 mark->seq < INT64_MAX);
}

static void code_offer(rmc_codec_t *codec, rmc_notice_t *notice)
{
    rmc_codec_u32(codec, &notice->lease);
    rmc_codec_u32(codec, &notice->subscription);
    rmc_codec_u32(codec, &notice->stream);
    code_mark(codec, &notice->mark);
    rmc_codec_u64(codec, &notice->live_seq);
    rmc_codec_u64(codec, &notice->log_size);
    rmc_codec_u8(codec, &notice->group);
    rmc_codec_u64(codec, &notice->handle);
}

static void code_incarnation(rmc_codec_t *codec, rmc_card_t *card)
{
    rmc_codec_bytes(codec, card->incarnation.bytes, sizeof card->incarnation.bytes);
}

static void code_card(rmc_codec_t *codec, rmc_card_t *card)
{
    code_incarnation(codec, card);
    rmc_codec_u32(codec, &card->rank);
    rmc_codec_u32(codec, &card->berth);
    rmc_codec_u64(codec, &card->place);
    rmc_codec_address(codec, &card->address);
    rmc_codec_u8(codec, &card->observer);
}

static void code_subscribe(rmc_codec_t *codec, rmc_notice_t *notice)
{
    rmc_codec_u32(codec, &notice->subscription);
    rmc_codec_u32(codec, &notice->number);
    rmc_codec_text(codec, notice->name);
}

static void code_listener(rmc_codec_t *codec, rmc_notice_t *notice)
{
    rmc_codec_u32(codec, &notice->lease);
    code_card(codec, &notice->card);
    rmc_codec_u32(codec, &notice->subscription);
    rmc_codec_progress(codec, &notice->progress);
    rmc_codec_require(codec, notice->progress.released < INT64_MAX);
}

static void code_tree_notice(rmc_codec_t *codec, rmc_notice_t *notice)
{
    switch (notice->kind) {
    case RMC_NOTICE_MEMBER:
    case RMC_NOTICE_GONE:
        code_card(codec, &notice->card);
        break;
    case RMC_NOTICE_INTEREST:
        code_incarnation(codec, &notice->card);
        code_subscribe(codec, notice);
        break;
    case RMC_NOTICE_DISINTEREST:
        code_incarnation(codec, &notice->card);
        rmc_codec_u32(codec, &notice->subscription);
        break;
    case RMC_NOTICE_SYNC:
        rmc_codec_u64(codec, &notice->ticket);
        break;
    case RMC_NOTICE_SYNCED:
        rmc_codec_u64(codec, &notice->ticket);
        rmc_codec_u64(codec, &notice->id_sum);
        break;
    case RMC_NOTICE_RELAY:
    case RMC_NOTICE_MISSED:
        code_offer(codec, notice);
        code_card(codec, &notice->card);
        rmc_codec_u32(codec, &notice->origin_stream);
        rmc_codec_progress(codec, &notice->progress);
        if (notice->kind == RMC_NOTICE_MISSED)
            rmc_codec_u64(codec, &notice->end_seq);
        break;
    case RMC_NOTICE_GRAFT:
        code_listener(codec, notice);
        code_mark(codec, &notice->mark);
        rmc_codec_u64(codec, &notice->live_seq);
        break;
    case RMC_NOTICE_PRUNE:
        code_listener(codec, notice);
        break;
    case RMC_NOTICE_REST:
        rmc_codec_u32(codec, &notice->lease);
        rmc_codec_u64(codec, &notice->position);
        break;
    case RMC_NOTICE_STRAY:
    case RMC_NOTICE_OVER:
        rmc_codec_u32(codec, &notice->subscription);
        rmc_codec_u32(codec, &notice->stream);
        if (notice->kind == RMC_NOTICE_OVER)
            rmc_codec_u64(codec, &notice->end_seq);
        break;
    case RMC_NOTICE_ATTACH:
    case RMC_NOTICE_DETACH:
    case RMC_NOTICE_PART:
    case RMC_NOTICE_STAY:
        break;
    default:
        codec->failed = true;
    }
}

void rmc_codec_notice(rmc_codec_t *codec, rmc_notice_t *notice)
{
    rmc_codec_u8(codec, &notice->kind);
    rmc_codec_u8(codec, &notice->flags);
    switch (notice->kind) {
    case RMC_NOTICE_SUBSCRIBE:
        code_subscribe(codec, notice);
        break;
    case RMC_NOTICE_UNSUBSCRIBE:
    case RMC_NOTICE_CLASH:
        rmc_codec_u32(codec, &notice->subscription);
        break;
    case RMC_NOTICE_RELEASE:
        rmc_codec_u32(codec, &notice->lease);
        rmc_codec_progress(codec, &notice->progress);
        break;
    case RMC_NOTICE_OFFER:
        code_offer(codec, notice);
        break;
    case RMC_NOTICE_END:
        rmc_codec_u32(codec, &notice->lease);
        code_mark(codec, &notice->mark);
        break;
    case RMC_NOTICE_MOVE:
    case RMC_NOTICE_MOVED:
        rmc_codec_u32(codec, &notice->lease);
        rmc_codec_u64(codec, &notice->handle);
        break;
    case RMC_NOTICE_INTRODUCE:
        rmc_codec_address(codec, &notice->address);
        break;
    case RMC_NOTICE_SHEET:
        rmc_codec_u8(codec, &notice->piece_size);
        rmc_codec_bytes(codec, notice->name, notice->piece_size);
        break;
    case RMC_NOTICE_FABRIC:
        rmc_codec_text(codec, notice->name);
        break;
    case RMC_NOTICE_INQUIRE:
    case RMC_NOTICE_GREETED:
    case RMC_NOTICE_BYE:
        break;
    default:
        code_tree_notice(codec, notice);
    }
}
