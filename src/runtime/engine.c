#include "runtime/engine.h"

#include "core/latest/latest.h"
#include "core/membership/view.h"
#include "stats/request.h"

#include <stdlib.h>

/* The layers' states follow it in the same allocation. */
struct rmc_engine {
    rmc_context_t ctx;
    rmc_links_t *links;
    rmc_membership_t *membership;
    rmc_streams_t *streams;
    rmc_latest_channels_t latest;
    rmc_rma_t *rma;
    rmc_timed_t timed;
    rmc_replicas_t *replicas; /* NULL until an agreed channel is opened */
    rmc_snapshot_source_t snapshots;
    const rmc_stream_news_t *news;
};

static rmc_timed_t *timed_of(const rmc_link_t *link)
{
    return &RMC_OWNER(rmc_link_context(link), rmc_engine_t, ctx)->timed;
}

/* From the link layer upward. */

static void on_link_change(rmc_link_t *link, rmc_link_change_t change)
{
    rmc_membership_on_link_change(link, change);
    rmc_streams_on_link_change(link, change);
}

static int on_frame(rmc_link_t *link, const rmc_frame_t *frame)
{
    if (rmc_frame_is_about_stream(frame->kind))
        return rmc_streams_on_frame(link, frame);
    if (frame->kind == RMC_FRAME_STATS_REQUEST || frame->kind == RMC_FRAME_STATS_REPLY)
        return rmc_stats_request_on_frame(link, frame);
    if (frame->kind == RMC_FRAME_TIMED)
        return rmc_timed_on_frame(timed_of(link), link, frame);
    return rmc_membership_on_frame(link, frame);
}

static void on_packet(rmc_packet_t *packet)
{
    if (packet->prefix.type == RMC_PACKET_DATA)
        rmc_streams_on_data(packet);
    else if (packet->prefix.type == RMC_PACKET_BUNDLE)
        rmc_streams_on_bundle(packet);
    else if (packet->prefix.type == RMC_PACKET_VALUES)
        rmc_latest_on_packet(packet);
    else if (packet->prefix.type == RMC_PACKET_HELLO)
        rmc_membership_on_hello(packet);
    else
        rmc_membership_on_fence(packet);
}

static const rmc_link_ops_t link_ops = {
    .on_up = rmc_membership_on_link_up,
    .on_down = rmc_membership_on_link_down,
    .on_change = on_link_change,
    .on_moved = rmc_membership_on_moved,
    .on_frame = on_frame,
    .on_packet = on_packet,
    .read_ack = rmc_streams_read_ack,
    .write_acks = rmc_streams_write_acks,
    .write_status = rmc_membership_write_status,
    .on_status = rmc_membership_on_status,
    .find_witness = rmc_membership_find_witness,
    .find_addresses = rmc_membership_find_addresses,
    .find_opener = rmc_membership_find_opener,
};

/* From membership upward. */

static void on_peer(rmc_link_t *link, rmc_peer_change_t change)
{
    rmc_streams_on_peer(link, change);
    if (change == RMC_PEER_USABLE) {
        rmc_latest_on_usable(link);
        rmc_stats_request_on_usable(link);
        rmc_rma_on_peer_up(link);
    }
}

static void on_peer_down(rmc_link_t *link, rmc_departure_t how)
{
    rmc_streams_on_peer_down(link, how);
    rmc_rma_on_peer_down(link);
    rmc_stats_request_on_peer_down(link);
    rmc_timed_on_peer_down(timed_of(link), link);
}

static void on_peer_replaced(rmc_link_t *idle, rmc_link_t *next)
{
    rmc_stats_request_move(idle, next);
    rmc_rma_move_channel(idle, next);
}

static bool uses_peer(const rmc_link_t *link, rmc_peer_use_t use)
{
    switch (use) {
    case RMC_USE_STREAMS:
        return rmc_streams_use_peer(link, use) || rmc_rma_has_channel(link) ||
               rmc_latest_uses_peer(link);
    case RMC_USE_REQUEST:
        return rmc_stats_request_is_open(link);
    case RMC_USE_TRANSFERABLE:
        return rmc_stats_request_is_open(link) || rmc_rma_has_channel(link);
    default:
        return rmc_streams_use_peer(link, use);
    }
}

static void on_joined(rmc_links_t *links, const rmc_job_member_t *member)
{
    rmc_streams_on_joined(links, member);
    rmc_latest_on_joined(links);
}

static void on_subscribed(rmc_links_t *links, const rmc_remote_subscription_t *subscription)
{
    rmc_streams_on_subscribed(links, subscription);
    rmc_latest_on_subscribed(links, subscription);
}

static void on_unsubscribed(rmc_links_t *links, const rmc_remote_subscription_t *subscription)
{
    rmc_streams_on_unsubscribed(links, subscription);
    rmc_latest_on_unsubscribed(links, subscription);
}

static void on_own_change(rmc_links_t *links, rmc_own_change_t change)
{
    rmc_streams_on_own_change(links, change);
    rmc_latest_on_own_change(links, change);
}

static const rmc_membership_ops_t membership_ops = {
    .on_peer = on_peer,
    .on_peer_down = on_peer_down,
    .on_peer_replaced = on_peer_replaced,
    .uses_peer = uses_peer,
    .on_joined = on_joined,
    .on_left = rmc_streams_on_left,
    .on_ended = rmc_streams_bypass,
    .awaits_member = rmc_streams_await_member,
    .on_subscribed = on_subscribed,
    .on_unsubscribed = on_unsubscribed,
    .on_own_change = on_own_change,
};

static void *take_memory(char **next, size_t size)
{
    void *memory = *next;
    *next += rmc_align_size(size);
    return memory;
}

rmc_engine_t *rmc_engine_create(const rmc_engine_settings_t *settings, uint64_t now_ns)
{
    char *next = malloc(rmc_align_size(sizeof(rmc_engine_t)) + rmc_align_size(rmc_links_size()) +
                        rmc_align_size(rmc_membership_size()) + rmc_align_size(rmc_streams_size()) +
                        rmc_align_size(rmc_rma_size()));
    if (next == NULL)
        return NULL;

    rmc_engine_t *engine = take_memory(&next, sizeof *engine);
    rmc_context_init(&engine->ctx, &settings->name, settings->observer, settings->seed, now_ns);
    engine->links = rmc_links_init(take_memory(&next, rmc_links_size()), &engine->ctx, &link_ops,
                                   settings->dead_after_ns);
    engine->membership = rmc_membership_init(take_memory(&next, rmc_membership_size()),
                                             engine->links, &membership_ops, &settings->membership);
    engine->streams =
        rmc_streams_init(take_memory(&next, rmc_streams_size()), engine->membership, engine->links,
                         settings->memory, settings->ring_budget_bytes, &rmc_news_reader_ops);
    rmc_latest_init(&engine->latest, engine->links);
    engine->rma = rmc_rma_init(take_memory(&next, rmc_rma_size()), engine->links, settings->node);
    rmc_timed_init(&engine->timed, &engine->ctx, engine->membership);
    engine->replicas = NULL;
    engine->snapshots = (rmc_snapshot_source_t){settings->process, settings->dispatcher};
    rmc_stats_init(engine->links, &engine->snapshots);
    engine->news = rmc_news_of(settings->dispatcher);
    return engine;
}

void rmc_engine_destroy(rmc_engine_t *engine)
{
    if (engine == NULL)
        return;
    rmc_membership_drop_links(engine->membership);
    rmc_timed_fini(&engine->timed);
    rmc_streams_destroy_relays(engine->streams);
    rmc_membership_fini(engine->membership);
    rmc_rma_withdraw(engine->rma);
    /* Destroying a transport ends its transfers. Those return rings to the streams' pool, and make
     * events, whose destruction in turn updates the RMA layer's counts. Hence this order. */
    rmc_links_fini(engine->links);
    rmc_streams_fini(engine->streams);
    rmc_latest_fini(&engine->latest);
    rmc_context_fini(&engine->ctx);
    rmc_rma_fini(engine->rma);
    rmc_replicas_destroy(engine->replicas);
    free(engine);
}

rmc_context_t *rmc_engine_context(rmc_engine_t *engine)
{
    return &engine->ctx;
}

rmc_links_t *rmc_engine_links(const rmc_engine_t *engine)
{
    return engine->links;
}

rmc_membership_t *rmc_engine_membership(const rmc_engine_t *engine)
{
    return engine->membership;
}

rmc_streams_t *rmc_engine_streams(const rmc_engine_t *engine)
{
    return engine->streams;
}

rmc_rma_t *rmc_engine_rma(const rmc_engine_t *engine)
{
    return engine->rma;
}

rmc_timed_t *rmc_engine_timed(rmc_engine_t *engine)
{
    return &engine->timed;
}

rmc_replicas_t *rmc_engine_start_replicas(rmc_engine_t *engine, uint64_t max_message_size,
                                          uint64_t log_size)
{
    if (engine->replicas == NULL)
        engine->replicas = rmc_replicas_create(engine->links, max_message_size, log_size);
    return engine->replicas;
}

void rmc_engine_stop_replicas(rmc_engine_t *engine)
{
    if (engine->replicas != NULL)
        rmc_replicas_close(engine->replicas);
}

static bool have_replicas_work(const rmc_engine_t *engine)
{
    return engine->replicas != NULL && rmc_replicas_have_work(engine->replicas);
}

void rmc_engine_run(rmc_engine_t *engine)
{
    rmc_context_run_timers(&engine->ctx);
    if (rmc_membership_has_work(engine->membership)) {
        rmc_membership_run(engine->membership);
        if (engine->replicas != NULL)
            rmc_replicas_on_membership(engine->replicas);
    }
    if (have_replicas_work(engine))
        rmc_replicas_run(engine->replicas);
    rmc_streams_assign(engine->streams);
    if (RMC_UNLIKELY(rmc_rma_has_work(engine->rma)))
        rmc_rma_run(engine->rma);
    /* Data goes first, so that acknowledgements can ride on it. */
    rmc_streams_transmit(engine->streams);
    if (RMC_UNLIKELY(rmc_latest_is_pending(&engine->latest)))
        rmc_latest_run(&engine->latest);
    rmc_links_send(engine->links);
}

uint64_t rmc_engine_deadline_ns(const rmc_engine_t *engine)
{
    if (rmc_membership_has_work(engine->membership) || rmc_rma_has_work(engine->rma) ||
        have_replicas_work(engine) || rmc_latest_has_work(&engine->latest) ||
        rmc_links_have_output(engine->links))
        return 0;
    return rmc_min(rmc_streams_deadline_ns(engine->streams),
                   rmc_context_next_timer_ns(&engine->ctx));
}

bool rmc_engine_has_news(const rmc_engine_t *engine)
{
    return rmc_context_has_events(&engine->ctx) || !rmc_stream_news_is_empty(engine->news) ||
           rmc_streams_trim_is_due(engine->streams);
}

bool rmc_engine_has_handed_over(const rmc_engine_t *engine)
{
    return rmc_context_is_leaving(&engine->ctx) ||
           (!rmc_streams_are_relaying(engine->streams) && !rmc_timed_is_sending(&engine->timed) &&
            !rmc_view_has_pending_frames(engine->membership));
}

void rmc_engine_withdraw(rmc_engine_t *engine)
{
    rmc_streams_abandon_relays(engine->streams);
    rmc_membership_withdraw(engine->membership);
}

bool rmc_engine_has_withdrawn(const rmc_engine_t *engine)
{
    return rmc_membership_has_withdrawn(engine->membership);
}

void rmc_engine_leave(rmc_engine_t *engine)
{
    if (rmc_context_is_leaving(&engine->ctx))
        return;
    rmc_membership_leave(engine->membership);
}

bool rmc_engine_has_left(const rmc_engine_t *engine)
{
    return rmc_links_are_flushed(engine->links);
}
