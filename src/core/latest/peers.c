/* Which participants this node sends values to. Those are its neighbours in the tree and, for each
 * relay among them that is late, that relay's other neighbours too. */
#include "core/base/names.h"
#include "core/latest/internal.h"
#include "core/stream/timing.h"

#include <stdlib.h>

/* A node may bypass this many relays, and as many more for each peer that answers. One that hears
 * nobody is most likely the sick one, and must not link with the whole job. */
#define BYPASSES_PER_ANSWER 2U

void rmc_peer_restart(rmc_latest_peer_t *peer)
{
    rmc_outbox_start(&peer->outbox, peer->latest->channels->next_session++);
    peer->version = 0;
    peer->was_asked = false;
    peer->probe_ns = RMC_NEVER;
    peer->probes = 0;
}

static void place(rmc_latest_peer_t *peer, uint32_t index)
{
    peer->index = index;
    peer->branch = rmc_roster_branch_to(&peer->latest->roster, index);
}

rmc_latest_peer_t *rmc_peers_get(rmc_latest_t *latest, uint64_t key)
{
    rmc_latest_peer_t *peer = rmc_map_get(&latest->peers_by_key, key);
    if (peer != NULL)
        return peer;

    uint32_t index = rmc_roster_find(&latest->roster, key);
    if (index == RMC_ROSTER_NONE || index == latest->roster.self)
        return NULL;
    if ((peer = calloc(1, sizeof *peer)) == NULL ||
        rmc_map_put(&latest->peers_by_key, key, peer) != 0) {
        free(peer);
        rmc_latest_note_shortage(latest);
        return NULL;
    }
    peer->latest = latest;
    peer->key = key;
    rmc_list_init(&peer->receipts);
    rmc_list_append(&latest->peers, &peer->in_channel);
    place(peer, index);
    rmc_peer_restart(peer);
    return peer;
}

static void destroy(rmc_latest_peer_t *peer)
{
    RMC_LIST_EACH (rmc_source_t, source, &peer->receipts, in_peer)
        rmc_list_remove(&source->in_peer);
    rmc_map_remove(&peer->latest->peers_by_key, peer->key, peer);
    rmc_list_remove(&peer->in_channel);
    rmc_outbox_fini(&peer->outbox);
    rmc_inbox_fini(&peer->inbox);
    free(peer);
}

void rmc_peers_clear(rmc_latest_t *latest)
{
    RMC_LIST_EACH (rmc_latest_peer_t, peer, &latest->peers, in_channel)
        destroy(peer);
    rmc_map_fini(&latest->peers_by_key, NULL);
}

void rmc_peers_on_roster(rmc_latest_t *latest)
{
    uint64_t now_ns = rmc_now_ns(latest->ctx);

    RMC_LIST_EACH (rmc_latest_peer_t, peer, &latest->peers, in_channel) {
        bool is_needed = peer->role != RMC_EDGE_NONE || now_ns - peer->heard_ns < RMC_PEER_KEPT_NS;
        uint32_t index = is_needed ? rmc_roster_find(&latest->roster, peer->key) : RMC_ROSTER_NONE;
        if (index == RMC_ROSTER_NONE) {
            destroy(peer);
            continue;
        }
        place(peer, index);
        /* A relay that has stopped would keep the values from a new reader, and nobody notice. */
        if (peer->is_wanted && peer->outbox.end > 0)
            peer->probe_ns = rmc_min(peer->probe_ns, now_ns + 2 * rmc_latest_period_ns(latest));
    }
    latest->must_route = true;
}

/* When the relay will be late, unless it answers. */
static uint64_t late_ns(const rmc_latest_peer_t *peer)
{
    const rmc_latest_channels_t *channels = peer->latest->channels;
    const rmc_incarnation_t *incarnation = &rmc_peer_participant(peer)->incarnation;
    uint64_t since_ns = rmc_outbox_waiting_since_ns(&peer->outbox);

    /* A node above acknowledges with its next batch. */
    if (since_ns != RMC_NEVER && rmc_peer_is_above(peer))
        since_ns += rmc_latest_period_ns(peer->latest);
    if (peer->probes > 0)
        since_ns = rmc_min(since_ns, peer->probed_ns);
    if (since_ns == RMC_NEVER)
        return RMC_NEVER;

    const rmc_job_member_t *member = rmc_view_get(channels->membership, incarnation);
    const rmc_link_t *link = rmc_links_by_id(channels->links, rmc_incarnation_id(incarnation));
    if (member == NULL || rmc_member_has_ended(member, NULL) || rmc_member_is_unreachable(member))
        return 0;
    return since_ns + RMC_BYPASS_AFTER_NS + (link != NULL ? rmc_link_allowance_ns(link) : 0) +
           (peer->outbox.end - peer->outbox.acked) * RMC_RELAY_BYTE_NS;
}

static void check_relay(rmc_latest_peer_t *peer)
{
    rmc_latest_t *latest = peer->latest;
    uint64_t now_ns = rmc_now_ns(latest->ctx);

    if (late_ns(peer) <= now_ns) {
        rmc_name_t name = rmc_participant_name(rmc_peer_participant(peer), latest->ctx);
        if (!rmc_peer_is_suspect(peer))
            RMC_TRACE(latest->ctx, "channel \"%s\": bypassing %s, which is late with values",
                      latest->channel->name, rmc_name_text(&name).text);
        peer->suspect_until_ns = now_ns + RMC_BYPASS_KEPT_NS;
    }
    latest->must_route |= peer->suspect_until_ns != 0;
    if (!rmc_peer_is_suspect(peer))
        peer->suspect_until_ns = 0;
}

static void set_role(rmc_latest_peer_t *peer, rmc_edge_role_t role, bool is_wanted)
{
    /* A bypass has left out values that the peer was to get by other edges. */
    if (peer->role == RMC_EDGE_BYPASS && role != RMC_EDGE_BYPASS)
        peer->version = 0;
    if (peer->is_wanted && !is_wanted && !rmc_outbox_is_settled(&peer->outbox))
        rmc_peer_restart(peer);
    peer->role = role;
    peer->is_wanted = is_wanted;
    peer->relays &= is_wanted;
}

/* Adds the neighbours of the participant at `index`, but for `nearer`, to the targets. */
static void add_neighbours(rmc_latest_t *latest, uint32_t index, uint32_t nearer,
                           rmc_list_t *targets)
{
    const rmc_roster_t *roster = &latest->roster;
    rmc_edge_role_t role = index == roster->self ? RMC_EDGE_TREE : RMC_EDGE_BYPASS;

    for (uint32_t at = RMC_ROSTER_NONE;
         (at = rmc_roster_next_neighbour(roster, index, at)) != RMC_ROSTER_NONE;) {
        uint32_t readers = rmc_roster_readers_at(roster, at, index);
        if (at == nearer || (readers == 0 && role == RMC_EDGE_BYPASS))
            continue;
        rmc_latest_peer_t *peer = rmc_peers_get(latest, roster->all[at].key);
        if (peer == NULL) {
            latest->must_route = true;
            continue;
        }
        peer->nearer = index;
        peer->relays = readers > (rmc_participant_reads(&roster->all[at]) ? 1U : 0U);
        set_role(peer, role, readers > 0 && roster->all[roster->self].parts != RMC_PART_OBSERVES);
        rmc_list_append(targets, &peer->in_targets);
    }
}

static void assign_roles(rmc_latest_t *latest)
{
    uint32_t bypasses = BYPASSES_PER_ANSWER;
    rmc_list_t targets;

    RMC_LIST_EACH (rmc_latest_peer_t, peer, &latest->peers, in_channel) {
        if (peer->role != RMC_EDGE_NONE && peer->heard_ns != 0 && peer->probes == 0)
            bypasses += BYPASSES_PER_ANSWER;
    }
    latest->must_route = false;
    rmc_list_init(&targets);
    add_neighbours(latest, latest->roster.self, RMC_ROSTER_NONE, &targets);
    for (rmc_latest_peer_t *peer = RMC_LIST_FIRST(&targets, rmc_latest_peer_t, in_targets);
         peer != NULL && bypasses > 0;
         peer = RMC_LIST_NEXT(&targets, peer, rmc_latest_peer_t, in_targets)) {
        if (peer->relays && rmc_peer_is_suspect(peer)) {
            add_neighbours(latest, peer->index, peer->nearer, &targets);
            bypasses--;
        }
    }
    RMC_LIST_EACH (rmc_latest_peer_t, peer, &latest->peers, in_channel) {
        if (!rmc_listed(&peer->in_targets))
            set_role(peer, RMC_EDGE_NONE, false);
        rmc_list_remove(&peer->in_targets);
    }
}

void rmc_peers_route(rmc_latest_t *latest)
{
    RMC_LIST_EACH (rmc_latest_peer_t, peer, &latest->peers, in_channel) {
        if (peer->relays)
            check_relay(peer);
    }
    if (latest->must_route)
        assign_roles(latest);
}

uint64_t rmc_peers_next_ns(const rmc_latest_t *latest)
{
    uint64_t next_ns = RMC_NEVER;

    RMC_LIST_EACH (rmc_latest_peer_t, peer, &latest->peers, in_channel) {
        if (peer->relays)
            next_ns = rmc_min(next_ns,
                              rmc_peer_is_suspect(peer) ? peer->suspect_until_ns : late_ns(peer));
    }
    return next_ns;
}
