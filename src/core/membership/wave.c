/* A wave runs along the overlay behind a node's news, and comes back when the last member has had
 * it. Frames keep their order, so it also brings back all the news that came before. Requests that
 * meet travel on as one. It adds up the ids of those that it reaches, which must match the view. */
#include "core/membership/internal.h"

#define EACH_OVERLAY_PEER(peer, tree)                                                              \
    RMC_LIST_EACH (rmc_peer_t, peer, &(tree)->overlay.peers, overlay.in_overlay)

static void launch(rmc_tree_t *tree)
{
    tree->waves.own_ticket = ++tree->waves.ticket;
    tree->waves.has_news = false;
    tree->membership->recheck = true;
}

static void wait_to_retry(rmc_tree_t *tree)
{
    rmc_arm_in(tree->membership->ctx, &tree->waves.timer,
               rmc_backoff_ns(RMC_WAVE_RETRY_FIRST_NS, tree->waves.tries, RMC_WAVE_RETRY_MAX_NS));
    tree->waves.joins = tree->view.joins;
}

/* While members keep arriving another wave would only miss the next, so it waits for a lull. */
static void on_timer(rmc_timer_t *timer)
{
    rmc_tree_t *tree = RMC_OWNER(timer, rmc_tree_t, waves.timer);

    if (tree->view.joins != tree->waves.joins &&
        rmc_now_ns(tree->membership->ctx) - tree->waves.back_ns < RMC_WAVE_RETRY_MAX_NS) {
        wait_to_retry(tree);
        return;
    }
    tree->waves.tries++;
    launch(tree);
}

void rmc_wave_start(rmc_tree_t *tree)
{
    /* Channels that are opened as the node starts need no wave but the one that ends its search. */
    if (rmc_wave_is_back(tree) && !tree->waves.has_news && tree->waves.joins == tree->view.joins)
        return;
    rmc_disarm(tree->membership->ctx, &tree->waves.timer);
    tree->waves.timer.fire = on_timer;
    tree->waves.tries = 0;
    launch(tree);
}

void rmc_wave_on_frame(rmc_peer_t *peer, const rmc_frame_t *frame)
{
    rmc_overlay_link_t *overlay = &peer->overlay;

    if (!rmc_listed(&overlay->in_overlay))
        return;
    peer->membership->recheck = true;
    if (frame->kind == RMC_FRAME_SYNCED) {
        overlay->done = rmc_clamp(frame->ticket, overlay->done, overlay->asked);
        overlay->id_sum = frame->id_sum;
        return;
    }
    /* A later wave answers for an earlier one. */
    overlay->wave_count += overlay->wave_count < RMC_WAVES_MAX;
    overlay->waves[overlay->wave_count - 1] =
        (rmc_wave_t){frame->ticket, ++peer->membership->tree->waves.ticket};
}

/* The newest ticket that is waited for, other than by `peer`. */
static uint64_t newest_wanted(const rmc_tree_t *tree, const rmc_peer_t *peer)
{
    uint64_t ticket = tree->waves.own_done < tree->waves.own_ticket ? tree->waves.own_ticket : 0;

    EACH_OVERLAY_PEER(other, tree)
    {
        if (other != peer && other->overlay.wave_count > 0)
            ticket = rmc_max(ticket, other->overlay.waves[other->overlay.wave_count - 1].ours);
    }
    return ticket;
}

/* The newest ticket that has come back on every overlay link but `peer`'s. */
static uint64_t newest_done(const rmc_tree_t *tree, const rmc_peer_t *peer)
{
    uint64_t ticket = tree->waves.ticket;

    EACH_OVERLAY_PEER(other, tree)
    {
        if (other != peer && !rmc_link_peer(other->link)->observer)
            ticket = rmc_min(ticket, other->overlay.done);
    }
    return ticket;
}

/* Of the members that waves have reached on every overlay link but `peer`'s. */
static uint64_t id_sum(const rmc_tree_t *tree, const rmc_peer_t *peer)
{
    uint64_t sum = 0;

    EACH_OVERLAY_PEER(other, tree)
    {
        if (other != peer && !rmc_link_peer(other->link)->observer)
            sum += other->overlay.id_sum;
    }
    return sum;
}

static void give_back(rmc_peer_t *peer)
{
    rmc_overlay_link_t *overlay = &peer->overlay;
    rmc_tree_t *tree = peer->membership->tree;
    uint64_t done = newest_done(tree, peer);
    uint64_t sum = rmc_name_summand(rmc_own_name(peer->membership->ctx)) + id_sum(tree, peer);
    unsigned count = 0;

    while (count < overlay->wave_count && overlay->waves[count].ours <= done)
        count++;
    if (count == 0)
        return;
    const rmc_wave_t *last = &overlay->waves[count - 1];
    rmc_link_queue_frame(
        peer->link,
        &(rmc_frame_t){.kind = RMC_FRAME_SYNCED, .ticket = last->theirs, .id_sum = sum});
    tree->waves.given_ticket = rmc_max(tree->waves.given_ticket, last->ours);
    overlay->wave_count -= count;
    memmove(overlay->waves, overlay->waves + count, overlay->wave_count * sizeof *overlay->waves);
}

/* While members arrive or the overlay is being mended, a wave may miss some, and must be sent
 * again. */
static void take_back(rmc_tree_t *tree)
{
    const rmc_context_t *ctx = tree->membership->ctx;
    bool rank_is_claimed = rmc_map_get(&tree->view.by_rank, rmc_own_name(ctx)->rank) != NULL;

    tree->waves.back_ns = rmc_now_ns(ctx);
    tree->waves.joins = tree->view.joins;
    if (id_sum(tree, NULL) == tree->view.id_sum && !rank_is_claimed)
        tree->waves.own_done = tree->waves.own_ticket;
    else
        wait_to_retry(tree);
}

void rmc_waves_check(rmc_tree_t *tree)
{
    rmc_waves_t *waves = &tree->waves;
    /* Until this node has met its surroundings, there may be members beyond it that nobody has
     * heard of. */
    bool whole = (waves->own_ticket != 0 || !tree->membership->discovery.under_way) &&
                 !tree->overlay.searching;

    EACH_OVERLAY_PEER(peer, tree)
    {
        if (newest_wanted(tree, peer) > peer->overlay.asked) {
            peer->overlay.asked = waves->ticket;
            rmc_link_queue_frame(peer->link,
                                 &(rmc_frame_t){.kind = RMC_FRAME_SYNC, .ticket = waves->ticket});
        }
        if (whole && peer->overlay.wave_count > 0)
            give_back(peer);
    }
    if (whole && waves->own_done < waves->own_ticket && !waves->timer.armed &&
        newest_done(tree, NULL) >= waves->own_ticket)
        take_back(tree);
}
