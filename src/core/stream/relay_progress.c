/* What a relay reports to its parent: the progress of its whole subtree as one, and each receiver
 * that has stopped reading. */
#include "core/stream/internal.h"

/* Datagrams that a relay always has credit for, so that small messages never wait. */
#define CREDIT_MIN 8U

void rmc_relay_linger(rmc_relay_t *relay, bool restart)
{
    const rmc_recv_stream_t *in = relay->in;
    const rmc_fanout_t *fanout = relay->out.fanout;

    if (in->reader != RMC_READER_FINISHED || relay->status == RMC_RELAY_RELEASED ||
        in->link == NULL)
        return;
    if (fanout == NULL || fanout->receivers.count == 0 ||
        in->final_position < in->reassembly.received)
        rmc_rearm_in(in->streams->ctx, &relay->timer, 0);
    else if (restart)
        rmc_rearm_in(in->streams->ctx, &relay->timer, RMC_RELAY_LINGER_NS);
}

void rmc_relay_prune(rmc_relay_t *relay, const rmc_member_record_t *member, uint32_t subscription,
                     const rmc_progress_t *progress, unsigned flags)
{
    rmc_recv_stream_t *in = relay->in;

    relay->edits.prunes++;
    rmc_link_queue_frame(in->link, &(rmc_frame_t){.kind = RMC_FRAME_PRUNE,
                                                  .flags = (uint8_t)flags,
                                                  .session = in->session,
                                                  .member = *member,
                                                  .subscription = subscription,
                                                  .progress = *progress});
    rmc_relay_linger(relay, true);
    rmc_ack_on_progress(in);
}

/* A refused message must reach the sender under this node's own name, and not its subtree's. */
void rmc_relay_report_refusal(rmc_relay_t *relay, const rmc_progress_t *own)
{
    rmc_progress_t refusal = {.consumed_seq =
                                  rmc_max(relay->own_acked_seq, relay->acked.refused_seq),
                              .refused_seq = own->refused_seq};

    if (refusal.refused_seq <= refusal.consumed_seq)
        return;
    rmc_member_record_t self = rmc_view_own_record(relay->in->streams->membership);
    relay->acked.refused_seq = own->refused_seq;
    rmc_relay_prune(relay, &self, relay->in->subscription, &refusal, RMC_FLAG_REFUSED);
}

uint64_t rmc_relay_merge(const rmc_relay_t *relay, rmc_progress_t *progress)
{
    /* Nobody waits for history. */
    progress->consumed_seq = rmc_max(progress->consumed_seq, relay->in->source.live_seq);
    uint64_t laggard = rmc_fanout_least(relay->out.fanout, progress);
    return laggard != 0 ? laggard : rmc_own_id(relay->in->streams->ctx);
}

/* The sender's multicast does not wait for this relay, and would overrun a congested network below
 * it. So the relay gives no more credit than its fastest child has left. One slow child is no sign
 * of congestion, and must not hold this node up. */
static uint32_t credit_below(const rmc_relay_t *relay)
{
    uint64_t most = CREDIT_MIN;
    unsigned children = 0;

    RMC_LIST_EACH (rmc_receiver_state_t, child, &relay->out.receiver_states, in_stream) {
        const rmc_path_t *path = &child->path;
        if (path->window == 0 || rmc_subtree_child(child->subtree)->suspected_ns != 0)
            continue;
        uint64_t lacking = rmc_excess(relay->in->reassembly.received, path->received);
        /* One window's worth is merely in flight. */
        most = rmc_max(most,
                       rmc_excess(path->window,
                                  rmc_excess(lacking / rmc_link_mtu(child->link), path->window)));
        children++;
    }
    return children >= 2 ? (uint32_t)most : UINT32_MAX;
}

void rmc_relay_merge_ack(rmc_relay_t *relay, rmc_ack_t *ack)
{
    rmc_relay_report_refusal(relay, &ack->progress);
    relay->own_acked_seq = rmc_max(relay->own_acked_seq, ack->progress.consumed_seq);
    ack->laggard = rmc_relay_merge(relay, &ack->progress);
    ack->edits = relay->edits;
    if (relay->multicast_ns != 0)
        ack->window = (uint32_t)rmc_min(ack->window, credit_below(relay));
    /* Once the relay has let go of those below it, it speaks for none of them. */
    ack->flags = relay->status == RMC_RELAY_RELEASED ? 0 : RMC_ACK_MERGED;
    if (relay->multicast_ns != 0 &&
        relay->multicast_ns + RMC_MULTICAST_LAG_NS > relay->in->bytes_ns)
        ack->flags |= RMC_ACK_OVERHEARS;
    relay->acked.released = ack->progress.released;
    relay->acked.consumed_seq = ack->progress.consumed_seq;
}
