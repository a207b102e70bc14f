/* From one epoch to the next. A VIEW entry is a decision of Paxos, so it commits all before it. */
#include "agreed/replica_parts.h"

unsigned rmc_install_recent_takeovers(const rmc_replica_t *replica)
{
    const rmc_replica_takeovers_t *takeovers = &replica->takeovers;

    return replica->now_ns - takeovers->latest_ns < RMC_AGREED_TAKEOVER_MEMORY_NS ? takeovers->count
                                                                                  : 0;
}

static void count_takeover(rmc_replica_t *replica, const rmc_epoch_t *next)
{
    rmc_replica_takeovers_t *takeovers = &replica->takeovers;

    /* If the members have changed, the last orderer may really have died: no reason to back off. */
    if (next->view_number != replica->view.epoch.view_number) {
        takeovers->count = 0;
        return;
    }
    takeovers->count =
        (unsigned)rmc_min(rmc_install_recent_takeovers(replica) + 1, RMC_AGREED_DOUBLINGS_MAX);
    takeovers->latest_ns = replica->now_ns;
}

static void remove_members(rmc_replica_t *replica, const rmc_epoch_t *next)
{
    for (unsigned i = 0; i < replica->view.epoch.count; i++) {
        const rmc_epoch_member_t *member = &replica->view.epoch.members[i];
        rmc_replica_peer_t *peer = replica->view.peers[i];
        if (rmc_epoch_find(next, rmc_name_id(&member->name), member->join_id) != RMC_NO_INDEX)
            continue;
        RMC_TRACE_PEER(replica, &member->name, "is removed by view %" PRIu64, next->view_number);
        rmc_outbox_on_removal(replica, i, next);
        if (peer != NULL) {
            peer->newly_removed = peer->removed_since_hello = true;
            peer->evicted = false;
        }
    }
}

/* Nobody has delivered the entries beyond the end, so this member submits its own ones again. */
static void close_epoch(rmc_replica_t *replica, const rmc_epoch_t *next)
{
    rmc_replica_ordering_t *ordering = &replica->ordering;
    rmc_replica_outbox_t *outbox = &replica->outbox;

    assert(next->id == replica->view.epoch.id + 1);
    assert(ordering->committed <= next->position && next->position <= ordering->log.end);
    outbox->ordered_seq = rmc_outbox_seq_at(replica, next->position);
    outbox->subscribed_until = rmc_min(outbox->subscribed_until, outbox->ordered_seq);
    rmc_entry_log_truncate(&ordering->log, next->position);
    ordering->committed = next->position;
    remove_members(replica, next);
    count_takeover(replica, next);
}

static void open_epoch(rmc_replica_t *replica, const rmc_epoch_t *next, uint8_t own_index)
{
    rmc_replica_view_t *view = &replica->view;
    rmc_replica_ordering_t *ordering = &replica->ordering;

    replica->admission.state = RMC_REPLICA_MEMBER;
    replica->election = (rmc_replica_election_t){0};
    view->epoch = *next;
    view->own_index = own_index;
    view->receivers = 0;
    for (unsigned i = 0; i < next->count; i++) {
        view->epoch.members[i].name.job = replica->settings.name.job;
        view->receivers |= next->members[i].flags & RMC_ROLE_RECEIVES ? rmc_bit(i) : 0;
    }
    RMC_TRACE_PEER(replica, &view->epoch.members[next->orderer].name,
                   "orders epoch %" PRIu32 ", which has view %" PRIu64 " and %u members",
                   rmc_epoch_ordinal(next->id), next->view_number, next->count);
    ordering->broadcast = next->position;
    ordering->vote = ordering->log.end;
    /* No Paxos has decided a group's first view, so its entry needs votes like any message. */
    ordering->committed = next->position + (rmc_epoch_ordinal(next->id) != 1);
    ordering->acked_vote = ordering->urgent_vote = 0;
    memset(ordering->submissions, 0, sizeof ordering->submissions);
    replica->outbox.submitted_seq = replica->outbox.ordered_seq;
    memset(&replica->change, 0, sizeof replica->change);
    rmc_replica_schedule_hello(replica);
    /* A repair may have got beyond the position at which the log has just been truncated. */
    for (unsigned i = 0; i < replica->peers.count; i++) {
        rmc_replica_peer_t *peer = replica->peers.all[i];
        peer->repair.next = rmc_min(peer->repair.next, next->position);
    }
    rmc_replica_update_view(replica);
}

bool rmc_install_epoch(rmc_replica_t *replica, const rmc_epoch_t *decided)
{
    rmc_replica_ordering_t *ordering = &replica->ordering;
    rmc_epoch_t next = *decided; /* which may lie in `change`, and that is about to be cleared */
    uint8_t own_index = rmc_epoch_find(&next, replica->id, replica->admission.join_id);
    bool joining = rmc_replica_state(replica) == RMC_REPLICA_JOINING;
    rmc_msg_writer_t entry;

    rmc_msg_writer_begin(
        &entry,
        (rmc_msg_header_t){.type = RMC_MSG_VIEW, .epoch = next.id - 1, .position = next.position});
    rmc_codec_epoch(&entry.codec, &next);
    /* Only a peer that broke the protocol can cause this. */
    if (!joining && next.position < ordering->committed) {
        replica->invalid_msgs++;
        rmc_replica_lose_membership(replica, "the decided view would drop committed entries");
        return true;
    }
    if (own_index == RMC_NO_INDEX) {
        /* The remaining members may depend on this one to learn of the decision. */
        rmc_replica_send_control(replica, 0, &entry);
        rmc_replica_lose_membership(replica, "the next view does not include it");
        return true;
    }

    size_t size = rmc_msg_writer_size(&entry);
    if (joining)
        rmc_entry_log_reset(&ordering->log, next.position);
    if (!rmc_entry_log_prepare(&ordering->log, size))
        return false;
    if (joining)
        ordering->consumed = ordering->acked_consumed = next.position;
    else
        close_epoch(replica, &next);
    memcpy(rmc_entry_log_append(&ordering->log, size, false), entry.bytes, size);
    open_epoch(replica, &next, own_index);
    return true;
}

void rmc_install_on_view(rmc_replica_t *replica, rmc_msg_t *msg)
{
    rmc_epoch_t next = {0};

    rmc_codec_epoch(&msg->body, &next);
    rmc_codec_require(&msg->body,
                      next.id == msg->header.epoch + 1 && next.position == msg->header.position);
    if (msg->body.failed)
        return;
    rmc_replica_peer_note_log(msg->from, next.id, next.position + 1);

    uint8_t own_index = rmc_epoch_find(&next, replica->id, replica->admission.join_id);
    if (rmc_replica_state(replica) == RMC_REPLICA_JOINING) {
        /* A joiner starts only at the view that admitted it, or it would miss messages. */
        if (own_index != RMC_NO_INDEX && next.members[own_index].joined_at == next.position)
            rmc_install_epoch(replica, &next);
    } else if (rmc_replica_is_member(replica) && msg->header.epoch == replica->view.epoch.id) {
        rmc_codec_require(&msg->body, next.position >= replica->ordering.committed);
        if (!msg->body.failed &&
            (own_index == RMC_NO_INDEX || next.position <= replica->ordering.log.end))
            rmc_install_epoch(replica, &next);
    }
}
