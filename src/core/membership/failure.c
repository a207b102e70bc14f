/* What makes this node look at a peer's liveness: the heartbeat timer, a refusal, or a fence.
 * core/link/liveness.c judges each link, and membership.c acts on one that has closed.
 *
 * Silence may be this node's own fault: its host may be deaf, or mute. So while any peer is overdue
 * the node asks the others to answer. If none does, it doubts itself, and accuses nobody. */
#include "core/membership/internal.h"

/* The kernel reports a neighbour's death, so its silence only means that it is busy. */
static bool is_watched(const rmc_link_t *link)
{
    return rmc_link_is_up(link) && !rmc_link_is_local(link);
}

static bool is_connecting_to_member(const rmc_link_t *link)
{
    return !rmc_link_is_up(link) && !rmc_link_is_local(link) && rmc_peer_member(link) != NULL;
}

typedef struct survey {
    uint32_t watched;
    bool overdue; /* some peer is */
    bool expired; /* some peer has been silent for `dead_after` */
    bool witness; /* some peer is one */
} survey_t;

static survey_t survey_links(rmc_membership_t *membership, uint64_t absent_ns)
{
    survey_t survey = {0};

    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN) {
        survey.overdue |= is_connecting_to_member(link) && rmc_link_is_overdue(link);
        if (!is_watched(link))
            continue;
        if (rmc_peer_is_dormant(rmc_peer_of(link)))
            rmc_link_ignore_silence(link);
        rmc_link_excuse_absence(link, absent_ns);
        survey.watched++;
        survey.overdue |= rmc_link_is_overdue(link);
        survey.expired |= rmc_link_silence_ns(link) >= rmc_links_dead_after_ns(membership->links);
        survey.witness |= rmc_link_is_witness(link);
    }
    return survey;
}

/* Silence that the node could not tell from its own fault is not held against a peer once the node
 * is back in touch. A handshake is given up by a timer of its own, so it is excused all along. */
static void update_doubt(rmc_membership_t *membership, const survey_t *survey)
{
    const rmc_tree_t *tree = membership->tree;
    uint32_t others = tree != NULL ? tree->view.by_id.count : survey->watched;
    bool doubts = survey->overdue && survey->watched > 0 && others > 1 && !survey->witness;
    bool recovered = membership->doubts_itself && survey->witness;

    membership->doubts_itself = doubts;
    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN) {
        if (is_watched(link) ? recovered : (doubts || recovered) && is_connecting_to_member(link))
            rmc_link_excuse_silence(link);
        if (is_watched(link) && survey->overdue)
            rmc_link_ask_as_witness(link);
    }
}

/* The links go all at once, so that none is left to carry the news of another's end. */
static void drop_all_links(rmc_membership_t *membership)
{
    RMC_TRACE(membership->ctx, "closing every link to another host, and accusing nobody: no peer "
                               "answers, so the fault may be this node's");
    membership->dropping_links = true;
    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN) {
        if (is_watched(link))
            rmc_link_abort(link, RMC_DEPARTURE_SILENT);
    }
    membership->dropping_links = membership->doubts_itself = false;
}

static void on_heartbeat(rmc_timer_t *timer)
{
    rmc_membership_t *membership = RMC_OWNER(timer, rmc_membership_t, heartbeat);
    rmc_tree_t *tree = membership->tree;
    uint64_t interval_ns = rmc_links_heartbeat_interval_ns(membership->links);
    uint64_t elapsed_ns = rmc_now_ns(membership->ctx) - membership->heartbeat_ns;
    /* If this node was stopped, the silence meanwhile was its own. */
    uint64_t absent_ns = rmc_excess(elapsed_ns, 2 * interval_ns);
    bool has_view =
        tree != NULL && (tree->view.by_id.count > 0 || !rmc_list_empty(&tree->view.departed));

    if (has_view)
        rmc_view_links_on_heartbeat(tree, elapsed_ns - absent_ns);
    membership->heartbeat_ns = rmc_now_ns(membership->ctx);

    survey_t survey = survey_links(membership, absent_ns);
    update_doubt(membership, &survey);
    if (membership->doubts_itself && survey.expired)
        drop_all_links(membership);
    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN) {
        if (is_watched(link) && !rmc_peer_is_dormant(rmc_peer_of(link)))
            rmc_link_heartbeat(link);
    }
    if (has_view || survey.watched > 0)
        rmc_arm_in(membership->ctx, timer, interval_ns / (survey.overdue ? RMC_OVERDUE_ASKS : 1));
}

void rmc_heartbeat_init(rmc_membership_t *membership)
{
    membership->heartbeat.fire = on_heartbeat;
}

void rmc_membership_on_refused(rmc_adapter_t *adapter, const rmc_address_t *address)
{
    if (rmc_seeds_on_refused(adapter, address))
        rmc_overlay_on_refused(rmc_membership_at(adapter)->tree, address);
    rmc_links_on_refused(adapter, address);
}

bool rmc_membership_is_evicted(rmc_links_t *links, uint64_t id, const rmc_link_t *link)
{
    const rmc_membership_t *membership = rmc_membership_of(links);
    const rmc_peer_t *peer = rmc_peer_of(link);

    if (peer == NULL) {
        const rmc_tombstone_t *tombstone = rmc_map_get(&membership->tombstones.by_id, id);
        return tombstone != NULL && !tombstone->unwitnessed;
    }
    if (membership->dropping_links)
        return false;
    return !peer->in_view || (peer->idle != RMC_IDLE_CLOSING && peer->member != NULL &&
                              !rmc_view_is_rejoining(membership));
}

/* Unless the peer blames this node, it doubts itself, has rejoined, or found the link idle. */
static void on_fence_from_peer(rmc_link_t *link, bool evicted)
{
    rmc_membership_t *membership = rmc_peer_of(link)->membership;
    uint32_t generation = rmc_link_own_generation(link);
    rmc_departure_t how = RMC_DEPARTURE_RESET;

    RMC_TRACE(membership->ctx, "%s no longer holds its link to this node%s",
              rmc_name_text(rmc_link_name(link)).text, evicted ? ", which it has given up" : "");
    if (!rmc_peer_is_in_view(link)) {
        rmc_link_close(link, how);
        if (evicted)
            rmc_membership_on_evicted(membership, generation);
        return;
    }
    if (evicted && !rmc_link_peer(link)->observer)
        rmc_membership_on_evicted(membership, generation);
    rmc_link_is_aborting(link, &how);
    rmc_link_close(link, how);
}

void rmc_membership_on_fence(rmc_packet_t *packet)
{
    rmc_fence_t fence = {0};

    rmc_codec_fence(&packet->codec, &fence);
    RMC_LINKS_EACH (link, rmc_adapter_links(packet->adapter), RMC_LINKS_OPEN) {
        if (!rmc_link_is_up(link) || rmc_link_peer_token(link) != fence.token)
            continue;
        if (link == packet->link) {
            on_fence_from_peer(link, packet->prefix.flags & RMC_FENCE_EVICTED);
        } else if (rmc_adapter_key(packet->adapter, &fence.address) ==
                   rmc_adapter_key(rmc_link_adapter(link), rmc_link_address(link))) {
            RMC_TRACE(rmc_link_context(link), "%s has ended: another node has its address",
                      rmc_name_text(rmc_link_name(link)).text);
            rmc_link_close(link, RMC_DEPARTURE_DIED);
        }
        return;
    }
}
