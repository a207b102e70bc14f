/* The top of the replica: routes each protocol message to its part, and runs the parts in turn. */
#include "agreed/replica_parts.h"

#include <stdlib.h>

#define BLOCK_BYTES (64 * RMC_KIB)

void rmc_replica_init(rmc_replica_t *replica, const rmc_replica_settings_t *settings)
{
    size_t block_size = rmc_min(BLOCK_BYTES, settings->window / 4);

    memset(replica, 0, sizeof *replica);
    replica->settings = *settings;
    replica->id = rmc_name_id(&settings->name);
    replica->admission.join_id = (uint32_t)settings->seed;
    replica->repair.polls = (uint32_t)(settings->seed >> 32);
    rmc_list_init(&replica->peers.all);
    rmc_list_init(&replica->peers.owed);
    rmc_list_init(&replica->peers.ahead);
    rmc_list_init(&replica->peers.awaiting);
    rmc_entry_log_init(&replica->ordering.log, block_size);
    rmc_entry_log_init(&replica->outbox.log, block_size);
}

void rmc_replica_fini(rmc_replica_t *replica)
{
    rmc_entry_log_reset(&replica->ordering.log, 0);
    rmc_entry_log_reset(&replica->outbox.log, 0);
    free(replica->outbox.expected);
    rmc_epoch_hold(&replica->view.epoch, NULL);
    rmc_epoch_hold(&replica->admission.successor, NULL);
    rmc_install_clear_change(replica);
    rmc_delivery_reset(replica);
    rmc_replica_free_peers(replica);
}

/* These hold between any two inputs, whatever the peers have sent. */
static void assert_invariants(const rmc_replica_t *replica)
{
    assert(replica->outbox.log.first <= replica->outbox.ordered_seq);
    assert(replica->outbox.ordered_seq <= replica->outbox.submitted_seq);
    assert(replica->outbox.submitted_seq <= replica->outbox.log.end);
    assert(rmc_replica_state(replica) != RMC_REPLICA_JOINING ||
           (replica->view.epoch == NULL && !rmc_is_wedged(replica)));
    if (!rmc_replica_is_member(replica))
        return;

    assert(replica->view.epoch->members[replica->view.own_index].join_id ==
           replica->admission.join_id);
    assert(rmc_replica_is_voter(replica) || !rmc_is_wedged(replica));

    assert(replica->ordering.log.first <= replica->ordering.consumed);
    assert(replica->ordering.settled <= replica->ordering.consumed);
    assert(replica->ordering.consumed <= replica->ordering.committed);
    assert(replica->ordering.committed <= replica->ordering.log.end);
    assert(replica->view.epoch->position <= replica->ordering.committed);
    assert(replica->ordering.acked_vote <= replica->ordering.vote);
    assert(replica->ordering.vote <= replica->ordering.log.end);

    assert(replica->change.offered_ballot <= replica->change.promised);
    assert(replica->change.accepted_ballot <= replica->change.promised);
    assert(replica->change.accepted_ballot == 0 ||
           replica->change.accepted->position <= replica->ordering.log.end);
    assert(replica->change.phase == RMC_BALLOT_IDLE ||
           rmc_ballot_proposer(replica->change.promised) == replica->view.own_slot);
}

static void route_msg(rmc_replica_t *replica, rmc_msg_t *msg)
{
    switch (msg->header.type) {
    case RMC_MSG_DATA:
        rmc_ordering_on_data(replica, msg);
        break;
    case RMC_MSG_VIEW:
        rmc_install_on_view(replica, msg);
        break;
    case RMC_MSG_SUBMIT:
        rmc_ordering_on_submit(replica, msg);
        break;
    case RMC_MSG_RESUBMIT:
        rmc_ordering_on_resubmit(replica, msg);
        break;
    case RMC_MSG_ACK:
        rmc_ordering_on_ack(replica, msg);
        break;
    case RMC_MSG_POLL:
        rmc_repair_on_poll(replica, msg);
        break;
    case RMC_MSG_PREPARE:
    case RMC_MSG_PROMISE:
    case RMC_MSG_ACCEPT:
    case RMC_MSG_ACCEPTED:
        rmc_view_change_on_msg(replica, msg);
        break;
    case RMC_MSG_STATE:
        rmc_delivery_on_state(replica, msg);
        break;
    case RMC_MSG_NO_STATE:
        rmc_delivery_on_no_state(replica, msg);
        break;
    default:
        msg->body.failed = true;
    }
}

void rmc_replica_on_msg(rmc_replica_t *replica, const rmc_name_t *from, const uint8_t *bytes,
                        size_t size)
{
    rmc_msg_t msg = {.bytes = bytes, .size = size, .body = rmc_codec_reader(bytes, size)};

    rmc_codec_msg_header(&msg.body, &msg.header);
    rmc_codec_require(&msg.body,
                      rmc_name_id(from) != replica->id && msg.header.position < INT64_MAX);
    bool is_wanted = rmc_replica_state(replica) <= RMC_REPLICA_MEMBER &&
                     replica->admission.group != 0 &&
                     rmc_epoch_group(msg.header.epoch) == replica->admission.group;
    if (!msg.body.failed && is_wanted && (msg.from = rmc_replica_get_peer(replica, from)) != NULL)
        route_msg(replica, &msg);
    if (msg.body.failed)
        RMC_TRACE_PEER(replica, from, "has sent a malformed message, which is dropped");
    assert_invariants(replica);
}

/* Returns false if the message is still owed. */
static bool send_owed(rmc_replica_t *replica, const rmc_replica_peer_t *peer, rmc_msg_type_t type)
{
    const rmc_epoch_t *epoch = replica->view.epoch;
    rmc_msg_header_t header = rmc_own_header(replica, type, peer->submits, 0);

    switch (type) {
    case RMC_MSG_VIEW:
        return epoch == NULL ||
               rmc_replica_send_control(replica, peer->id, rmc_view_header(epoch), NULL, epoch);
    case RMC_MSG_ACK:
        return rmc_ordering_send_ack(replica, peer->id);
    case RMC_MSG_POLL:
        return rmc_repair_send_poll(replica, peer);
    case RMC_MSG_NO_STATE:
        header.epoch = peer->repair.state_epoch;
        return rmc_replica_send_control(replica, peer->id, header, NULL, NULL);
    case RMC_MSG_RESUBMIT:
        return rmc_replica_send_control(replica, peer->id, header, NULL, NULL);
    default:
        return rmc_view_change_send(replica, peer->id, type);
    }
}

/* A message is encoded only when it can be sent, so none is ever queued or out of date. */
static void send_all_owed(rmc_replica_t *replica)
{
    RMC_LIST_EACH (rmc_replica_peer_t, peer, &replica->peers.owed, in_owed) {
        if (peer->repair.serving)
            rmc_repair_serve(replica, peer);
        while (peer->owed != 0 &&
               send_owed(replica, peer, (rmc_msg_type_t)__builtin_ctz(peer->owed)))
            peer->owed &= peer->owed - 1;
        if (peer->owed == 0 && !peer->repair.serving)
            rmc_list_remove(&peer->in_owed);
    }
}

uint64_t rmc_replica_run(rmc_replica_t *replica, uint64_t now_ns)
{
    uint64_t epoch;
    uint64_t consumed;
    rmc_replica_state_t state;

    replica->now_ns = now_ns;
    do {
        epoch = replica->view.id;
        consumed = replica->ordering.consumed;
        state = rmc_replica_state(replica);
        replica->deadline_ns = RMC_NEVER;
        rmc_admission_run(replica);
        rmc_view_change_run(replica);
        rmc_ordering_run(replica);
        rmc_delivery_run(replica);
        rmc_outbox_run(replica);
        rmc_repair_run(replica);
        send_all_owed(replica);
        assert_invariants(replica);
    } while (replica->view.id != epoch || replica->ordering.consumed != consumed ||
             rmc_replica_state(replica) != state);
    return replica->deadline_ns;
}
