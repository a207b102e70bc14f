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
    replica->random = settings->seed;
    replica->admission.join_id = (uint32_t)rmc_random(&replica->random);
    replica->peers.owes_hello = true;
    rmc_entry_log_init(&replica->ordering.log, block_size);
    rmc_entry_log_init(&replica->outbox.log, block_size);
}

void rmc_replica_fini(rmc_replica_t *replica)
{
    rmc_entry_log_reset(&replica->ordering.log, 0);
    rmc_entry_log_reset(&replica->outbox.log, 0);
    rmc_state_copy_drop(&replica->delivery.outgoing);
    rmc_state_copy_drop(&replica->delivery.incoming);
    while (replica->peers.count > 0)
        free(replica->peers.all[--replica->peers.count]);
}

/* These hold between any two inputs, whatever the peers have sent. */
static void assert_invariants(const rmc_replica_t *replica)
{
    assert(replica->outbox.log.first <= replica->outbox.ordered_seq);
    assert(replica->outbox.ordered_seq <= replica->outbox.submitted_seq);
    assert(replica->outbox.submitted_seq <= replica->outbox.log.end);
    assert(!replica->election.is_candidate || replica->election.candidacy != 0);
    assert(rmc_replica_state(replica) != RMC_REPLICA_JOINING ||
           (replica->view.epoch.id == 0 && !rmc_is_wedged(replica)));
    if (!rmc_replica_is_member(replica))
        return;

    assert(replica->view.own_index ==
           rmc_epoch_find(&replica->view.epoch, replica->id, replica->admission.join_id));
    assert(replica->view.reachable & rmc_bit(replica->view.own_index));
    assert((replica->view.reachable & replica->view.gone) == 0);
    assert(replica->view.has_quorum == rmc_is_majority(replica, replica->view.reachable));

    assert(replica->ordering.log.first <= replica->ordering.consumed);
    assert(replica->ordering.consumed <= replica->ordering.committed);
    assert(replica->ordering.committed <= replica->ordering.log.end);
    assert(replica->view.epoch.position <= replica->ordering.committed);
    assert(replica->ordering.acked_vote <= replica->ordering.vote);
    assert(replica->ordering.vote <= replica->ordering.log.end);

    assert(replica->change.offered_ballot <= replica->change.promised);
    assert(replica->change.accepted_ballot <= replica->change.promised);
    assert(replica->change.accepted_ballot == 0 ||
           replica->change.accepted.position <= replica->ordering.log.end);
    assert(replica->change.phase == RMC_BALLOT_IDLE ||
           rmc_ballot_proposer(replica->change.promised) == replica->view.own_index);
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
    case RMC_MSG_ACK:
        rmc_ordering_on_ack(replica, msg);
        break;
    case RMC_MSG_PREPARE:
    case RMC_MSG_PROMISE:
    case RMC_MSG_ACCEPT:
    case RMC_MSG_ACCEPTED:
        rmc_view_change_on_msg(replica, msg);
        break;
    case RMC_MSG_FETCH:
        if (rmc_replica_is_member(replica))
            rmc_repair_on_fetch(replica, msg);
        break;
    case RMC_MSG_NOT_MEMBER:
        if (rmc_replica_is_member(replica))
            rmc_repair_on_not_member(replica, msg);
        break;
    case RMC_MSG_STATE:
        rmc_delivery_on_state(replica, msg);
        break;
    default:
        msg->body.failed = true;
    }
}

void rmc_replica_on_msg(rmc_replica_t *replica, const rmc_name_t *from, const uint8_t *bytes,
                        size_t size)
{
    rmc_msg_t msg = {.bytes = bytes, .size = size, .body = rmc_codec_reader(bytes, size)};

    if (rmc_replica_state(replica) == RMC_REPLICA_LEFT)
        return;
    rmc_codec_msg_header(&msg.body, &msg.header);
    if (RMC_UNLIKELY(msg.body.failed)) {
        replica->invalid_msgs++;
        return;
    }
    if (msg.header.type == RMC_MSG_HELLO)
        rmc_replica_on_hello(replica, from, &msg.body);
    else if ((msg.from = rmc_replica_find_peer(replica, rmc_name_id(from))) != NULL)
        route_msg(replica, &msg);
    replica->invalid_msgs += msg.body.failed;
    assert_invariants(replica);
}

/* Returns false if the message is still owed. */
static bool send_owed(rmc_replica_t *replica, const rmc_replica_peer_t *peer, rmc_msg_type_t type)
{
    rmc_msg_header_t header = {.type = (uint8_t)type, .epoch = replica->view.epoch.id};
    const rmc_state_copy_t *state = &replica->delivery.outgoing;
    rmc_msg_writer_t writer;

    if (type == RMC_MSG_STATE)
        return state->msg == NULL || rmc_replica_send(replica, peer->id, state->msg, state->size);
    if (type == RMC_MSG_FETCH) {
        header.tag = replica->admission.join_id;
        header.position = replica->ordering.log.end;
        header.number = replica->ordering.committed;
        rmc_msg_writer_begin(&writer, header);
    } else if (type == RMC_MSG_NOT_MEMBER) {
        header.tag = peer->repair.refused_join_id;
        rmc_msg_writer_begin(&writer, header);
    } else if (!rmc_view_change_encode(replica, type, &writer)) {
        return true;
    }
    return rmc_replica_send_control(replica, peer->id, &writer);
}

/* A message is encoded only when it can be sent, so none is ever queued or out of date. */
static void send_all_owed(rmc_replica_t *replica)
{
    bool owes_state = false;

    for (unsigned i = 0; i < replica->peers.count; i++) {
        rmc_replica_peer_t *peer = replica->peers.all[i];
        while (peer->owed != 0 &&
               send_owed(replica, peer, (rmc_msg_type_t)__builtin_ctz(peer->owed)))
            peer->owed &= peer->owed - 1;
        owes_state |= (peer->owed & rmc_bit(RMC_MSG_STATE)) != 0;
        if (peer->repair.serving)
            rmc_repair_serve(replica, peer);
    }
    if (!owes_state && rmc_replica_is_sending_state(replica))
        rmc_state_copy_drop(&replica->delivery.outgoing);
}

uint64_t rmc_replica_run(rmc_replica_t *replica, uint64_t now_ns)
{
    uint64_t epoch;
    rmc_replica_state_t state;

    replica->now_ns = now_ns;
    do {
        epoch = replica->view.epoch.id;
        state = rmc_replica_state(replica);
        replica->deadline_ns = RMC_NEVER;
        rmc_admission_run(replica);
        rmc_replica_run_peers(replica);
        rmc_delivery_run(replica);
        rmc_outbox_run(replica);
        rmc_view_change_run(replica);
        rmc_ordering_run(replica);
        rmc_repair_run(replica);
        send_all_owed(replica);
        assert_invariants(replica);
    } while (replica->view.epoch.id != epoch || rmc_replica_state(replica) != state);
    return replica->deadline_ns;
}
