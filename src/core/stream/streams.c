/* The stream layer's life cycle, and the work that is not any one stream's. */
#include "core/stream/internal.h"

static void on_trim_timer(rmc_timer_t *timer)
{
    RMC_OWNER(timer, rmc_streams_t, trim_timer)->trim_due = true;
}

static void on_recheck(rmc_timer_t *timer)
{
    rmc_streams_t *streams = RMC_OWNER(timer, rmc_streams_t, recheck_timer);
    rmc_send_stream_t *stream;

    while ((stream = RMC_LIST_POP(&streams->recheck, rmc_send_stream_t, in_recheck)) != NULL)
        rmc_send_stream_publish(stream);
}

size_t rmc_streams_size(void)
{
    return sizeof(rmc_streams_t);
}

rmc_streams_t *rmc_streams_init(void *memory, rmc_membership_t *membership, rmc_links_t *links,
                                rmc_memory_t *rings, uint64_t ring_budget_bytes,
                                const rmc_stream_reader_ops_t *reader_ops)
{
    rmc_streams_t *streams = memory;

    *streams = (rmc_streams_t){
        .ctx = rmc_links_context(links),
        .links = links,
        .membership = membership,
        .reader_ops = reader_ops,
        .next_id = RMC_SERIAL_FIRST,
        .trim_timer.fire = on_trim_timer,
        .recheck_timer.fire = on_recheck,
    };
    rmc_ring_pool_init(&streams->rings, streams->ctx, rings, ring_budget_bytes);
    for (size_t role = 0; role < RMC_ADAPTER_ROLES; role++) {
        rmc_list_init(&streams->adapters[role].ready_flows);
        rmc_list_init(&streams->adapters[role].bundles);
        rmc_list_init(&streams->adapters[role].spare_bundles);
    }
    rmc_list_init(&streams->sending);
    rmc_list_init(&streams->bursting);
    rmc_list_init(&streams->recheck);
    rmc_list_init(&streams->unassigned_fanouts);
    rmc_list_init(&streams->relays);
    rmc_links_add_layer(links, RMC_LAYER_STREAMS, streams, sizeof(rmc_peer_streams_t));
    return streams;
}

void rmc_streams_fini(rmc_streams_t *streams)
{
    assert(rmc_list_empty(&streams->sending) && streams->datagram_sessions == 0);
    for (size_t role = 0; role < RMC_ADAPTER_ROLES; role++) {
        for (size_t group = 0; group < RMC_GROUP_COUNT; group++)
            rmc_bundle_drop(streams->adapters[role].group_bundles[group]);
        rmc_bundles_free_spares(&streams->adapters[role]);
    }
    rmc_ring_pool_fini(&streams->rings);
    rmc_map_fini(&streams->by_name, NULL);
    rmc_map_fini(&streams->by_number, NULL);
    rmc_map_fini(&streams->by_target, NULL);
    rmc_map_fini(&streams->waiting_subtrees, NULL);
    rmc_map_fini(&streams->relays_by_session, NULL);
    rmc_map_fini(&streams->relays_by_stream, NULL);
}

rmc_context_t *rmc_streams_context(const rmc_streams_t *streams)
{
    return streams->ctx;
}

void rmc_streams_assign(rmc_streams_t *streams)
{
    rmc_fanout_t *fanout;

    while ((fanout = RMC_LIST_POP(&streams->unassigned_fanouts, rmc_fanout_t, in_streams)) != NULL)
        rmc_fanout_assign(fanout);
}

uint64_t rmc_streams_deadline_ns(const rmc_streams_t *streams)
{
    if (!rmc_list_empty(&streams->unassigned_fanouts) || rmc_streams_can_transmit(streams))
        return 0;
    return rmc_list_empty(&streams->bursting) ? RMC_NEVER : streams->flush_ns;
}

void rmc_streams_flush(rmc_streams_t *streams, bool by_program)
{
    rmc_send_stream_t *stream;

    while ((stream = RMC_LIST_POP(&streams->bursting, rmc_send_stream_t, in_bursting)) != NULL) {
        atomic_store(&stream->log->notify_at, 0);
        rmc_send_stream_publish(stream);
        /* The program appends with no fence. An append that crosses with this flush may have read
         * the old `notify_at` while its new tail was not yet visible here. */
        if (!by_program) {
            rmc_list_append(&streams->recheck, &stream->in_recheck);
            rmc_rearm_in(streams->ctx, &streams->recheck_timer, RMC_FLUSH_RECHECK_NS);
        }
    }
}

uint64_t rmc_streams_sum_burst_tails(const rmc_streams_t *streams)
{
    uint64_t sum = 0;

    RMC_LIST_EACH (rmc_send_stream_t, stream, &streams->bursting, in_bursting)
        sum += rmc_log_tail(stream->log);
    return sum;
}

void rmc_streams_defer_flush(rmc_streams_t *streams, uint64_t flush_ns)
{
    streams->flush_ns = flush_ns;
}

bool rmc_streams_are_sending(const rmc_streams_t *streams, uint64_t span_ns)
{
    return !rmc_list_empty(&streams->bursting) ||
           rmc_now_ns(streams->ctx) - streams->transmitted_ns < span_ns;
}

bool rmc_streams_use_datagrams(const rmc_streams_t *streams)
{
    return streams->datagram_sessions > 0;
}

bool rmc_streams_are_relaying(const rmc_streams_t *streams)
{
    return !rmc_list_empty(&streams->relays);
}

bool rmc_streams_trim_is_due(const rmc_streams_t *streams)
{
    return streams->trim_due;
}

void rmc_streams_begin_trim(rmc_streams_t *streams)
{
    streams->trim_due = false;
    for (size_t role = 0; role < RMC_ADAPTER_ROLES; role++)
        rmc_bundles_free_spares(&streams->adapters[role]);
}
