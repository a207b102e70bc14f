/* Failure detection on one link: telling a busy peer from an unreachable one, and that from a dead
 * one. A peer fails here in three ways: by `dead_after` of silence (rmc_link_heartbeat), as a
 * suspect that answers no probe (confirm_suspicion), or by a closed socket on this host
 * (rmc_links_on_refused). Membership then reports it to the program. */
#include "core/link/internal.h"

static uint64_t unreachable_after_ns(const rmc_link_t *link)
{
    return link->links->dead_after_ns / RMC_UNREACHABLE_DIVISOR;
}

static void set_unreachable(rmc_link_t *link, bool unreachable)
{
    rmc_event_t event = {.kind = unreachable ? RMC_EVENT_UNREACHABLE : RMC_EVENT_REACHABLE,
                         .peer = link->peer.name};

    link->unreachable = unreachable;
    if (!link->peer.observer)
        rmc_context_raise(link->ctx, &event);
}

bool rmc_link_is_overdue(const rmc_link_t *link)
{
    uint64_t interval_ns = rmc_links_heartbeat_interval_ns(link->links);
    return rmc_link_silence_ns(link) > interval_ns + interval_ns / 2;
}

void rmc_link_excuse_absence(rmc_link_t *link, uint64_t absent_ns)
{
    link->heard_ns = rmc_min(link->heard_ns + absent_ns, rmc_now_ns(link->ctx));
}

void rmc_link_heartbeat(rmc_link_t *link)
{
    uint64_t now_ns = rmc_now_ns(link->ctx);
    uint64_t interval_ns = rmc_links_heartbeat_interval_ns(link->links);

    assert(link->status == RMC_LINK_UP && !rmc_link_is_local(link));
    uint64_t silence_ns = now_ns - link->heard_ns;
    if (silence_ns >= link->links->dead_after_ns) {
        RMC_TRACE(link->ctx, "%s has failed: this node has not heard it for %.0f ms",
                  rmc_name_text(&link->peer.name).text, (double)silence_ns / RMC_MS);
        rmc_link_abort(link, RMC_DEPARTURE_SILENT);
        return;
    }
    if (silence_ns >= unreachable_after_ns(link) && !link->unreachable)
        set_unreachable(link, true);

    if (rmc_link_is_overdue(link))
        rmc_link_ask(link);
    else if (now_ns - link->sent_ns > interval_ns / 2)
        rmc_link_schedule_send(link);

    if (link->black_hole_ns != 0 && now_ns - link->black_hole_ns > RMC_BLACK_HOLE_NS) {
        link->black_hole_ns = 0;
        rmc_link_update_mtu(link);
    }
}

void rmc_link_ignore_silence(rmc_link_t *link)
{
    link->heard_ns = rmc_now_ns(link->ctx);
}

void rmc_link_on_heard(rmc_link_t *link)
{
    link->heard_ns = rmc_now_ns(link->ctx);
    if (!link->unreachable)
        return;
    set_unreachable(link, false);
    if (rmc_link_may_send_frames(link))
        rmc_link_schedule_send(link);
}

void rmc_link_excuse_silence(rmc_link_t *link)
{
    link->heard_ns =
        rmc_max(link->heard_ns, rmc_excess(rmc_now_ns(link->ctx), unreachable_after_ns(link)));
}

void rmc_link_ask_as_witness(rmc_link_t *link)
{
    if (rmc_now_ns(link->ctx) - link->answered_ns > rmc_links_heartbeat_interval_ns(link->links))
        rmc_link_ask(link);
}

bool rmc_link_is_witness(const rmc_link_t *link)
{
    return rmc_now_ns(link->ctx) - link->answered_ns <
           link->links->dead_after_ns / RMC_WITNESS_DIVISOR;
}

uint64_t rmc_link_silence_ns(const rmc_link_t *link)
{
    return rmc_now_ns(link->ctx) - link->heard_ns;
}

bool rmc_link_is_unreachable(const rmc_link_t *link)
{
    return link->unreachable;
}

bool rmc_link_is_suspect(const rmc_link_t *link)
{
    return link->suspicion.since_ns != 0;
}

void rmc_link_on_echo(rmc_link_t *link, uint32_t stamp, uint64_t arrived_ns)
{
    rmc_rtt_sample(&link->frames.rtt,
                   rmc_min(rmc_stamp_age_ns(stamp, arrived_ns), RMC_LINK_RTT_MAX_NS));
    link->answered_ns = rmc_now_ns(link->ctx);
    link->fabric.echoed = true;
    /* Only an answer to a later probe clears a suspect: earlier packets can outlive their sender.
     */
    if (rmc_link_is_suspect(link) &&
        !rmc_serial_after(rmc_stamp(link->suspicion.since_ns), stamp)) {
        RMC_TRACE(link->ctx, "%s is no longer suspected: it has answered a probe",
                  rmc_name_text(&link->peer.name).text);
        link->suspicion.since_ns = 0;
    }
}

bool rmc_link_hears_multicast(const rmc_link_t *link)
{
    return link->multicast_heard_ns != 0 && !link->adapter->cannot_join &&
           rmc_now_ns(link->ctx) - link->multicast_heard_ns < RMC_MULTICAST_MEMORY_NS;
}

void rmc_link_on_multicast(rmc_link_t *link)
{
    if (!rmc_link_hears_multicast(link) && !link->adapter->cannot_join &&
        link->status == RMC_LINK_UP)
        rmc_link_schedule_send(link);
    link->multicast_heard_ns = rmc_now_ns(link->ctx);
}

bool rmc_link_multicast_reaches(const rmc_link_t *link)
{
    return link->multicast_reaches;
}

static void suspect(rmc_link_t *link, uint64_t grace_ns, rmc_departure_t how, const char *reason)
{
    rmc_suspicion_t *suspicion = &link->suspicion;
    uint64_t now_ns = rmc_now_ns(link->ctx);
    uint64_t deadline_ns = now_ns + grace_ns + 2 * rmc_rtt_timeout_ns(&link->frames.rtt);

    if (suspicion->since_ns != 0 && suspicion->deadline_ns <= deadline_ns)
        return;
    RMC_TRACE(link->ctx, "suspecting %s, which has %.0f ms to answer: %s",
              rmc_name_text(&link->peer.name).text, (double)(deadline_ns - now_ns) / RMC_MS,
              reason);
    if (suspicion->since_ns == 0)
        suspicion->since_ns = now_ns;
    suspicion->deadline_ns = deadline_ns;
    suspicion->how = how;
    link->tries = 0;
    rmc_arm_in(link->ctx, &link->timer, 0);
}

/* The time to answer is up. A peer that is still being heard may only be behind a long queue, and a
 * claim to its rank that was not kept up came from a predecessor. In both cases the suspicion is
 * dropped: if it was right, its cause will raise it again. */
static void confirm_suspicion(rmc_link_t *link)
{
    rmc_suspicion_t *suspicion = &link->suspicion;
    uint64_t halfway_ns = suspicion->since_ns + (suspicion->deadline_ns - suspicion->since_ns) / 2;
    bool lapsed = suspicion->how == RMC_DEPARTURE_SILENT && suspicion->claimed_ns < halfway_ns;

    suspicion->since_ns = 0;
    if (link->heard_ns >= halfway_ns || lapsed) {
        RMC_TRACE(link->ctx, "%s is no longer suspected: %s", rmc_name_text(&link->peer.name).text,
                  lapsed ? "the claim to its rank has ceased" : "it is still being heard");
        return;
    }
    RMC_TRACE(link->ctx, "%s has failed: as a suspect, it answered none of %u probes",
              rmc_name_text(&link->peer.name).text, link->tries);
    rmc_link_abort(link, suspicion->how);
}

void rmc_link_probe_suspect(rmc_link_t *link)
{
    const rmc_suspicion_t *suspicion = &link->suspicion;

    if (!rmc_link_is_suspect(link))
        return;
    /* All the probes are sent, even if this timer has run late. */
    if (rmc_now_ns(link->ctx) >= suspicion->deadline_ns && link->tries >= RMC_SUSPECT_PROBES) {
        confirm_suspicion(link);
        return;
    }
    link->tries++;
    rmc_link_ask(link);
    rmc_arm_in(link->ctx, &link->timer,
               (suspicion->deadline_ns - suspicion->since_ns) / RMC_SUSPECT_PROBES + 1);
}

void rmc_link_challenge(rmc_link_t *link)
{
    link->suspicion.claimed_ns = rmc_now_ns(link->ctx);
    if (!rmc_link_is_local(link))
        suspect(link, unreachable_after_ns(link) / 2, RMC_DEPARTURE_SILENT,
                "another node claims its rank");
}

void rmc_links_on_refused(rmc_adapter_t *adapter, const rmc_address_t *address)
{
    uint64_t now_ns = rmc_now_ns(adapter->links->ctx);

    RMC_LINKS_EACH (link, adapter->links, RMC_LINKS_OPEN) {
        if (link->adapter != adapter || !rmc_address_same_host(&link->address, address) ||
            (link->address.port != address->port && link->address.data_port != address->port))
            continue;
        bool is_new = now_ns - link->hello_sent_ns < RMC_NEW_PEER_GRACE_NS;
        if (rmc_link_is_local(link) || (link->status == RMC_LINK_CONNECTING &&
                                        now_ns - link->heard_ns > RMC_NEW_PEER_GRACE_NS)) {
            RMC_TRACE(link->ctx, "%s has ended: its socket is closed",
                      rmc_name_text(&link->peer.name).text);
            rmc_link_close(link, RMC_DEPARTURE_DIED);
        } else if (link->status == RMC_LINK_UP) {
            suspect(link, is_new ? RMC_NEW_PEER_GRACE_NS : RMC_REFUSAL_GRACE_NS, RMC_DEPARTURE_DIED,
                    "its host has refused a packet");
        }
    }
}

void rmc_link_describe(const rmc_link_t *link, rmc_peer_stats_t *row, char *address)
{
    *row = (rmc_peer_stats_t){
        .name = link->peer.name,
        .transport = link->data_adapter->transport->name,
        .address = rmc_transport_print(link->adapter->transport, &link->address, address),
        .reachable = !link->unreachable,
        .observer = link->peer.observer,
        .multicast_out = link->multicast_reaches,
        .multicast_in = rmc_link_hears_multicast(link),
        .round_trip_ns = link->frames.rtt.smoothed_ns,
        .mtu_bytes = link->mtu,
        .counters = link->counters,
    };
}
