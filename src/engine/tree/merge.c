/* A relay at work: bytes go down, and the progress of all below goes up as one. */
#include "engine/peers/tombstone.h"
#include "engine/sending/flow.h"
#include "engine/tree/relay.h"

/* The sender's multicast counts as arriving while it is no further than this behind the rest. */
#define OVERHEARD_NS (100 * RMC_MS)

uint64_t rmc_relay_floor(rmc_relay_t *relay)
{
    rmc_progress_t least = {.released = relay->inbound->cursor->released};

    rmc_canopy_least(relay->outbound.canopy, &least);
    rmc_log_advance(&relay->log, &relay->log.checkpoint, least.released);
    return least.released;
}

void rmc_relay_checkpoint(rmc_relay_t *relay)
{
    const rmc_stream_reader_t *stream_reader = &relay->inbound->stream_reader;

    /* The feed counts a long message at its last record, and a mark at its first. */
    if (stream_reader->state == RMC_STREAM_READER_READING &&
        stream_reader->stuck_seq == UINT64_MAX &&
        stream_reader->at.position > relay->log.checkpoint.position)
        relay->log.checkpoint = (rmc_mark_t){
            stream_reader->at.position, stream_reader->at.seq + (stream_reader->assembly.size > 0)};
}

void rmc_relay_on_bytes(rmc_relay_t *relay)
{
    atomic_store_explicit(&relay->log.tail, relay->inbound->receiver.received,
                          memory_order_relaxed);
    RMC_LIST_EACH (rmc_flow_t, flow, &relay->outbound.flows, in_outbound)
        rmc_flow_wake(flow);
    rmc_relay_linger(relay, false);
}

/* The flood may not get out of this node. The listener would then stay a member, and never hear
 * that the sender has struck it off. */
static void pass_verdict_up(const rmc_inbound_t *inbound, const rmc_card_t *card)
{
    rmc_name_t name = rmc_card_name(card, inbound->engine);
    const rmc_tombstone_t *tombstone = rmc_tombstone_find(inbound->engine, &name);

    if (tombstone != NULL &&
        !rmc_serial_after(rmc_name_generation(&name), rmc_name_generation(&tombstone->name)))
        rmc_peer_tell(inbound->peer, &(rmc_notice_t){.kind = RMC_NOTICE_GONE,
                                                     .flags = (uint8_t)tombstone->how,
                                                     .card = *card});
}

void rmc_relay_report(rmc_relay_t *relay, const rmc_card_t *card, uint32_t subscription,
                      const rmc_progress_t *progress, unsigned flags)
{
    rmc_inbound_t *inbound = relay->inbound;

    if (flags & RMC_NOTICE_BEREFT)
        pass_verdict_up(inbound, card);
    relay->edits.prunes++;
    rmc_peer_tell(inbound->peer, &(rmc_notice_t){.kind = RMC_NOTICE_PRUNE,
                                                 .flags = (uint8_t)flags,
                                                 .lease = inbound->lease,
                                                 .card = *card,
                                                 .subscription = subscription,
                                                 .progress = *progress});
    rmc_relay_linger(relay, true);
    rmc_intake_on_progress(inbound);
}

/* A refusal must reach the sender under this node's own name. */
static void report_refusal(rmc_relay_t *relay, const rmc_progress_t *own)
{
    rmc_progress_t refusal = {.consumed_seq = rmc_max(relay->own_told_seq, relay->told.refused_seq),
                              .refused_seq = own->refused_seq};

    if (refusal.refused_seq <= refusal.consumed_seq)
        return;
    rmc_card_t card = rmc_own_card(relay->outbound.engine->tree);
    relay->told.refused_seq = own->refused_seq;
    rmc_relay_report(relay, &card, relay->subscription, &refusal, RMC_NOTICE_REFUSED);
}

/* Lowers this node's progress to the branch's, and returns whose it is. */
static uint64_t merge(const rmc_relay_t *relay, rmc_progress_t *progress)
{
    /* Nobody waits for history. */
    progress->consumed_seq =
        rmc_max(progress->consumed_seq, relay->inbound->stream_reader.live_seq);
    uint64_t laggard = rmc_canopy_least(relay->outbound.canopy, progress);
    return laggard != 0 ? laggard : relay->outbound.engine->id;
}

void rmc_relay_review(rmc_relay_t *relay)
{
    rmc_inbound_t *inbound = relay->inbound;
    rmc_progress_t progress = rmc_cursor_read(inbound->cursor);

    if (!inbound->receiving)
        return;
    report_refusal(relay, &progress);
    /* Those that are behind this node are asked now and then, in case their word was lost. */
    relay->outbound.wanted_seq = progress.consumed_seq;
    RMC_LIST_EACH (rmc_reader_t, reader, &relay->outbound.readers, in_outbound)
        rmc_reader_request(reader, progress.released, progress.consumed_seq);

    merge(relay, &progress);
    if (progress.released != relay->told.released ||
        progress.consumed_seq != relay->told.consumed_seq)
        rmc_intake_on_progress(inbound);
}

void rmc_relay_merge(rmc_relay_t *relay, rmc_ack_t *ack)
{
    const rmc_inbound_t *inbound = relay->inbound;

    report_refusal(relay, &ack->progress);
    relay->own_told_seq = rmc_max(relay->own_told_seq, ack->progress.consumed_seq);
    ack->laggard = merge(relay, &ack->progress);
    ack->edits = relay->edits;
    /* Once it has let go of those below, it speaks for none of them. */
    ack->flags = relay->released ? 0 : RMC_ACK_MERGED;
    if (relay->overheard_ns != 0 && relay->overheard_ns + OVERHEARD_NS > inbound->bytes_ns)
        ack->flags |= RMC_ACK_OVERHEARS;
    relay->told.released = ack->progress.released;
    relay->told.consumed_seq = ack->progress.consumed_seq;
}
