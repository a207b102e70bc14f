/* One link: how it closes, its queue of control frames, and its paths to the peer. */
#include "core/link/internal.h"

#include <stdlib.h>

const char *rmc_departure_cause(rmc_departure_t how)
{
    switch (how) {
    case RMC_DEPARTURE_DIED:
        return "it ended without closing its node";
    case RMC_DEPARTURE_SILENT:
        return "it was silent for too long";
    case RMC_DEPARTURE_RESET:
        return "the link to it was reset";
    default:
        return NULL;
    }
}

void rmc_link_release_fabric(rmc_link_t *link)
{
    rmc_fabric_path_t *path = &link->fabric;
    if (path->adapter == NULL)
        return;

    rmc_transport_t *transport = path->adapter->transport;
    rmc_map_remove(&link->links->by_address, rmc_adapter_key(path->adapter, &path->address), link);
    rmc_disarm(link->ctx, &path->timer);
    transport->ops->disconnect(transport, &path->address);
    free(path->cause);
    *path = (rmc_fabric_path_t){0};
}

void rmc_link_close(rmc_link_t *link, rmc_departure_t how)
{
    rmc_links_t *links = link->links;
    bool was_up = link->status == RMC_LINK_UP;

    assert(link->status != RMC_LINK_CLOSED);
    link->status = RMC_LINK_CLOSED;
    rmc_map_remove(&links->by_id, link->id, link);
    rmc_map_remove(&links->by_address, rmc_adapter_key(link->adapter, &link->address), link);
    rmc_disarm(link->ctx, &link->timer);
    rmc_list_remove(&link->in_sending);
    rmc_list_remove(&link->in_links);
    if (was_up) {
        rmc_list_append(&links->sets[RMC_LINKS_CLOSED], &link->in_links);
        rmc_path_count(link, -1);
    }
    rmc_frame_queue_fini(&link->frames);
    rmc_link_release_fabric(link);
    links->ops->on_down(link, how, was_up);
}

void rmc_link_abort(rmc_link_t *link, rmc_departure_t how)
{
    rmc_target_t to = rmc_link_target(link, &link->route.via, RMC_CLASS_SEARCH);

    rmc_adapter_send_fence(link->adapter, &to, link->own_token);
    rmc_link_close(link, how);
}

static bool is_ending(const rmc_link_t *link)
{
    return link->status == RMC_LINK_CLOSED || link->aborting;
}

void rmc_link_abort_later(rmc_link_t *link, rmc_departure_t how)
{
    if (is_ending(link))
        return;
    link->aborting = true;
    link->abort_cause = how;
    rmc_arm_in(link->ctx, &link->timer, 0);
}

void rmc_link_reject(rmc_link_t *link, const char *reason)
{
    if (is_ending(link))
        return;
    RMC_TRACE(link->ctx, "resetting the link to %s, which is at fault: %s",
              rmc_name_text(&link->peer.name).text, reason);
    link->links->ops->on_change(link, RMC_LINK_REJECTING);
    rmc_link_abort_later(link, RMC_DEPARTURE_RESET);
}

void rmc_link_reset(rmc_link_t *link, const char *reason)
{
    if (is_ending(link))
        return;
    RMC_TRACE(link->ctx, "resetting the link to %s, for a fault of this node's: %s",
              rmc_name_text(&link->peer.name).text, reason);
    link->links->ops->on_change(link, RMC_LINK_RESETTING);
    rmc_link_abort_later(link, RMC_DEPARTURE_RESET);
}

bool rmc_link_is_aborting(const rmc_link_t *link, rmc_departure_t *how)
{
    if (link->aborting && how != NULL)
        *how = link->abort_cause;
    return link->aborting;
}

rmc_link_status_t rmc_link_status(const rmc_link_t *link)
{
    return link->status;
}

void *rmc_link_state(const rmc_link_t *link, rmc_layer_t layer)
{
    assert(link->links->state_offsets[layer] != 0);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a layer's state is not the link's to keep const
    return (void *)((uintptr_t)link + link->links->state_offsets[layer]);
}

rmc_links_t *rmc_link_links(const rmc_link_t *link)
{
    return link->links;
}

rmc_context_t *rmc_link_context(const rmc_link_t *link)
{
    return link->ctx;
}

const rmc_link_peer_t *rmc_link_peer(const rmc_link_t *link)
{
    return &link->peer;
}

const rmc_name_t *rmc_link_name(const rmc_link_t *link)
{
    return &link->peer.name;
}

uint64_t rmc_link_id(const rmc_link_t *link)
{
    return link->id;
}

bool rmc_link_is_self(const rmc_link_t *link)
{
    return link->id == rmc_own_id(link->ctx);
}

bool rmc_link_is_local(const rmc_link_t *link)
{
    return link->adapter->role == RMC_ADAPTER_LOCAL;
}

bool rmc_link_claims_own_rank(const rmc_link_t *link)
{
    uint32_t rank = link->peer.name.rank;
    return rank != RMC_RANK_NONE && rank == rmc_own_name(link->ctx)->rank &&
           !rmc_link_is_self(link);
}

rmc_counters_t *rmc_link_counters(rmc_link_t *link)
{
    return &link->counters;
}

void rmc_link_queue_frame(rmc_link_t *link, const rmc_frame_t *frame)
{
    rmc_encoded_frame_t *encoded = rmc_encoded_frame_create(frame);

    rmc_link_queue_encoded(link, encoded);
    rmc_encoded_frame_unref(encoded);
}

void rmc_link_queue_encoded(rmc_link_t *link, rmc_encoded_frame_t *frame)
{
    if (is_ending(link))
        return;
    if (rmc_frame_queue_add(&link->frames, frame) == 0)
        rmc_link_schedule_send(link);
    else
        rmc_link_reset(link, "a control frame cannot be queued");
}

const rmc_frame_queue_t *rmc_link_frames(const rmc_link_t *link)
{
    return &link->frames;
}

void rmc_link_schedule_send(rmc_link_t *link)
{
    assert(link->status != RMC_LINK_CLOSED);
    rmc_list_append(&link->links->sending, &link->in_sending);
}

void rmc_link_send_status(rmc_link_t *link)
{
    link->owes_status = true;
    rmc_link_schedule_send(link);
}

void rmc_link_put_off_answer(rmc_link_t *link)
{
    uint64_t due_ns = link->heard_ns + RMC_ANSWER_DELAY_NS;

    if (!link->must_echo || link->must_ask || link->owes_status || link->has_put_off ||
        rmc_frame_queue_has_output(&link->frames) || !rmc_list_empty(&link->pending_acks) ||
        !rmc_listed(&link->in_sending))
        return;
    link->has_put_off = true;
    rmc_list_remove(&link->in_sending);
    rmc_arm_at(link->ctx, &link->timer, due_ns);
}

rmc_list_t *rmc_link_pending_acks(rmc_link_t *link)
{
    return &link->pending_acks;
}

rmc_adapter_t *rmc_link_adapter(const rmc_link_t *link)
{
    return link->adapter;
}

const rmc_address_t *rmc_link_address(const rmc_link_t *link)
{
    return &link->address;
}

rmc_adapter_t *rmc_link_data_adapter(const rmc_link_t *link)
{
    return link->data_adapter;
}

int rmc_link_transfer(rmc_link_t *link, rmc_transfer_t *transfer)
{
    assert(link->fabric.adapter != NULL);
    rmc_transport_t *transport = link->fabric.adapter->transport;
    return transport->pull->transfer(transport, &link->fabric.address, transfer);
}

bool rmc_link_open_range(rmc_link_t *link, uint8_t *bytes, size_t size, const uint8_t *trailer)
{
    if (link->links->sealer == NULL)
        return true;
    int rc = rmc_unseal_range(link->links->sealer, &link->opener, link->id, bytes, size, trailer);
    rmc_context_stats(link->ctx)->packets_unauthentic += rc == RMC_EAUTH;
    return rc == 0;
}

uint32_t rmc_link_mtu(const rmc_link_t *link)
{
    uint32_t overhead = RMC_DETOUR_HEADER + (link->adapter->sealed ? RMC_SEAL_OVERHEAD : 0);

    return (uint32_t)rmc_max(link->mtu, RMC_PACKET_MIN) -
           (rmc_link_is_detoured(link) ? overhead : 0);
}

void rmc_link_update_mtu(rmc_link_t *link)
{
    rmc_transport_t *transport = link->adapter->transport;
    uint64_t mtu = link->offered_mtu;

    if (transport->ops->path_mtu != NULL)
        mtu = rmc_min(mtu, transport->ops->path_mtu(transport, &link->route.address));
    mtu = rmc_adapter_fit(link->adapter, mtu);
    link->mtu = (uint32_t)(link->black_hole_ns != 0 ? rmc_min(mtu, link->mtu) : mtu);
}

void rmc_link_on_black_hole(rmc_link_t *link)
{
    link->mtu = link->mtu > RMC_CONTROL_MAX ? RMC_CONTROL_MAX : RMC_PACKET_MIN;
    link->black_hole_ns = rmc_now_ns(link->ctx);
    RMC_TRACE(link->ctx, "probes reach %s and data does not, so its packets shrink to %u bytes",
              rmc_name_text(&link->peer.name).text, link->mtu);
}

bool rmc_link_can_map(const rmc_link_t *link)
{
    return link->adapter->transport->map != NULL;
}

rmc_cursor_t *rmc_link_cursor(const rmc_link_t *link, rmc_side_t own_side, uint32_t session)
{
    rmc_transport_t *transport = link->adapter->transport;
    return transport->map->cursor(transport, &link->address, own_side, session);
}

int rmc_link_map(const rmc_link_t *link, rmc_ring_t *ring)
{
    rmc_transport_t *transport = link->adapter->transport;
    return transport->map->map(transport, &link->address, ring);
}

void rmc_link_unmap(const rmc_link_t *link, const rmc_ring_t *ring)
{
    rmc_transport_t *transport = link->adapter->transport;
    transport->map->unmap(transport, &link->address, ring);
}

void rmc_link_notify(const rmc_link_t *link, rmc_side_t peer_side, uint32_t session)
{
    rmc_transport_t *transport = link->adapter->transport;
    rmc_context_stats(link->ctx)->wakeups_sent +=
        transport->map->notify(transport, &link->address, peer_side, session);
}
