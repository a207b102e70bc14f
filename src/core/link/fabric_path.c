/* Which transport carries a link's streams. Where both nodes have the fabric, the fabric does. When
 * either node finds that the fabric does not reach the other, both move their streams to the link's
 * own transport. They move them back once the fabric has carried a round trip again. */
#include "core/base/names.h"
#include "core/link/internal.h"

#include <stdio.h>
#include <stdlib.h>

static void report_fallback(rmc_link_t *link, const char *cause)
{
    rmc_context_raise_text(
        link->ctx,
        &(rmc_event_t){.kind = RMC_EVENT_NETWORK, .status = RMC_ESYSTEM, .peer = link->peer.name},
        "the fabric does not reach it, so its data goes over %s: %s",
        link->adapter->transport->name, cause);
}

static void report_recovery(rmc_link_t *link)
{
    rmc_context_raise(link->ctx, &(rmc_event_t){.kind = RMC_EVENT_NETWORK,
                                                .peer = link->peer.name,
                                                .text = "the fabric works again"});
}

static void move_streams(rmc_link_t *link, rmc_adapter_t *adapter)
{
    link->links->ops->on_change(link, RMC_LINK_DATA_LEAVING);
    link->data_adapter = adapter;
    link->links->ops->on_change(link, RMC_LINK_DATA_MOVED);
}

/* Moves the streams if the state here, or the one that the peer has reported, calls for that. */
static void update_data_adapter(rmc_link_t *link, const char *cause)
{
    const rmc_fabric_path_t *path = &link->fabric;
    bool down = path->state == RMC_FABRIC_DOWN || path->state == RMC_FABRIC_RECOVERING ||
                path->down_at_peer;

    if (down && link->data_adapter == path->adapter) {
        move_streams(link, link->adapter);
        report_fallback(link, cause);
    } else if (!down && link->data_adapter != path->adapter) {
        move_streams(link, path->adapter);
        report_recovery(link);
    }
}

/* `state` is RMC_FABRIC_UP or RMC_FABRIC_DOWN. */
static void declare(rmc_link_t *link, rmc_fabric_state_t state)
{
    rmc_fabric_path_t *path = &link->fabric;
    const char *cause = path->cause != NULL ? path->cause : "no answer";
    bool down = state == RMC_FABRIC_DOWN;

    if (down && rmc_now_ns(link->ctx) - path->declared_ns >= RMC_FABRIC_HEALTHY_NS)
        path->failures = 0;
    path->declared_ns = rmc_now_ns(link->ctx);
    path->state = state;
    path->failures += down;
    if (path->can_fall_back) {
        rmc_frame_t frame = {.kind = RMC_FRAME_FABRIC, .flags = down ? RMC_FLAG_DOWN : 0};
        snprintf(frame.name, sizeof frame.name, "%s", down ? cause : "");
        rmc_link_queue_frame(link, &frame);
        update_data_adapter(link, cause);
    } else if (down) {
        rmc_context_raise_text(
            link->ctx,
            &(rmc_event_t){.kind = RMC_EVENT_ERROR, .status = RMC_ESYSTEM, .peer = link->peer.name},
            "the fabric does not reach it, so its data waits: %s; with \"udp\" in both nodes' "
            "transports, the data would go over UDP meanwhile",
            cause);
    } else {
        report_recovery(link);
    }
}

static void check_link(rmc_link_t *link)
{
    rmc_fabric_path_t *path = &link->fabric;

    path->answers = path->echoed ? path->answers + 1 : 0;
    /* A peer that answers only by a detour is not merely stopped. */
    if (path->answers >= RMC_FABRIC_CHECK_ANSWERS ||
        (rmc_link_is_detoured(link) && path->can_fall_back)) {
        declare(link, RMC_FABRIC_DOWN);
        return;
    }
    path->echoed = false;
    rmc_link_ask(link);
    rmc_arm_in(link->ctx, &path->timer, RMC_FABRIC_CHECK_NS);
}

static void on_timer(rmc_timer_t *timer)
{
    rmc_link_t *link = RMC_OWNER(timer, rmc_link_t, fabric.timer);

    assert(link->status == RMC_LINK_UP);
    if (link->fabric.state == RMC_FABRIC_SUSPECT)
        check_link(link);
    else if (link->fabric.state == RMC_FABRIC_RECOVERING)
        declare(link, RMC_FABRIC_UP);
}

void rmc_adapter_on_unreachable(rmc_adapter_t *adapter, const rmc_address_t *address,
                                const char *cause)
{
    rmc_link_t *link = rmc_links_by_address(adapter, address);
    if (link == NULL)
        return;

    rmc_fabric_path_t *path = &link->fabric;
    size_t size = strlen(cause) + 1;
    free(path->cause);
    if ((path->cause = malloc(size)) != NULL)
        memcpy(path->cause, cause, size);
    if (path->state == RMC_FABRIC_RECOVERING) {
        path->state = RMC_FABRIC_DOWN;
    } else if (path->state == RMC_FABRIC_UP) {
        RMC_TRACE(link->ctx, "suspecting the fabric to %s, and checking the link: %s",
                  rmc_name_text(&link->peer.name).text, cause);
        path->state = RMC_FABRIC_SUSPECT;
        path->echoed = false;
        path->answers = 0;
        rmc_rearm_in(link->ctx, &path->timer, 0);
    }
}

void rmc_adapter_on_reachable(rmc_adapter_t *adapter, const rmc_address_t *address)
{
    rmc_link_t *link = rmc_links_by_address(adapter, address);
    if (link == NULL)
        return;

    rmc_fabric_path_t *path = &link->fabric;
    if (path->state == RMC_FABRIC_SUSPECT) {
        path->state = RMC_FABRIC_UP;
    } else if (path->state == RMC_FABRIC_DOWN) {
        uint64_t hold_down_ns = rmc_backoff_ns(RMC_FABRIC_HOLD_DOWN_MIN_NS, path->failures,
                                               RMC_FABRIC_HOLD_DOWN_MAX_NS);
        path->state = RMC_FABRIC_RECOVERING;
        rmc_rearm_in(link->ctx, &path->timer, path->can_fall_back ? hold_down_ns : 0);
    }
}

int rmc_link_on_fabric_frame(rmc_link_t *link, const rmc_frame_t *frame)
{
    char cause[RMC_NAME_MAX + 32];

    if (!link->fabric.can_fall_back)
        return RMC_EPROTO;
    snprintf(cause, sizeof cause, "that node reports: %s",
             rmc_name_is_valid(frame->name) ? frame->name : "no answer");
    link->fabric.down_at_peer = frame->flags & RMC_FLAG_DOWN;
    update_data_adapter(link, cause);
    return 0;
}

bool rmc_link_choose_data_path(rmc_link_t *link, const rmc_locator_t *locator, bool control_only)
{
    rmc_adapter_t *fabric = rmc_links_adapter(link->links, RMC_ADAPTER_FABRIC);
    if (fabric == NULL || rmc_link_is_local(link))
        return true;

    rmc_transport_t *transport = fabric->transport;
    rmc_fabric_path_t *path = &link->fabric;
    bool needs_fabric = link->adapter->transport->control_only;
    int rc = locator->size == 0
                 ? RMC_ENOENT
                 : transport->ops->locate(transport, link->id, locator, &path->address);
    if (rc == 0) {
        link->data_adapter = path->adapter = fabric;
        path->can_fall_back = !control_only && !needs_fabric;
        path->timer.fire = on_timer;
        if (rmc_map_put(&link->links->by_address, rmc_adapter_key(fabric, &path->address), link))
            rmc_link_reset(link, "no memory to index the link");
    }
    if (rc != RMC_ENOENT)
        return rc == 0;

    if (needs_fabric) {
        rmc_context_complain(link->ctx, &link->peer.name, RMC_ECONFIG,
                             "the %s transport cannot reach it; give both nodes the same "
                             "transports and provider",
                             transport->name);
        return false;
    }
    if (locator->size > 0 && !control_only)
        report_fallback(link, "the two nodes have different providers; set fabric.provider");
    return true;
}
