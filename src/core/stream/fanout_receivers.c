/* How receivers enter and leave a fan-out. */
#include "core/stream/internal.h"

#include <stdlib.h>

/* A relay takes on at most this many receivers for each node that it would allow in the job. */
#define RECEIVERS_PER_PEER 4U

static uint64_t key_of(const rmc_incarnation_t *incarnation, uint32_t subscription)
{
    uint64_t state = (uint64_t)rmc_incarnation_generation(incarnation) << 32 | subscription;
    return rmc_incarnation_id(incarnation) ^ rmc_random(&state);
}

rmc_fanout_receiver_t *rmc_fanout_find(const rmc_fanout_t *fanout,
                                       const rmc_incarnation_t *incarnation, uint32_t subscription)
{
    return fanout != NULL ? rmc_map_get(&fanout->receivers, key_of(incarnation, subscription))
                          : NULL;
}

static int add(rmc_send_stream_t *stream, const rmc_fanout_receiver_t *model)
{
    rmc_fanout_t *fanout = stream->fanout;

    if (fanout == NULL) {
        if ((fanout = malloc(sizeof *fanout)) == NULL)
            return RMC_ENOMEM;
        *fanout = (rmc_fanout_t){.stream = stream, .check_timer.fire = rmc_fanout_on_check_timer};
        rmc_list_init(&fanout->unassigned);
        rmc_list_init(&fanout->subtrees);
        stream->fanout = fanout;
    }
    rmc_fanout_receiver_t *receiver = malloc(sizeof *receiver);
    if (receiver == NULL ||
        rmc_map_put(&fanout->receivers, key_of(&model->member.incarnation, model->subscription),
                    receiver) != 0) {
        free(receiver);
        return RMC_ENOMEM;
    }
    *receiver = *model;
    rmc_fanout_unassign(fanout, receiver);
    return 0;
}

void rmc_fanout_admit(rmc_send_stream_t *stream, const rmc_job_member_t *member,
                      uint32_t subscription, unsigned flags, bool plain)
{
    const rmc_member_record_t *record = rmc_member_record(member);
    bool returned = rmc_member_has_returned(member);
    rmc_admission_t admission = rmc_send_stream_admission(stream, record->rank, flags);
    rmc_fanout_receiver_t receiver = {
        .member = *record,
        .subscription = subscription,
        .flags = (uint8_t)admission.flags,
        .plain = plain,
        .was_observer = flags & RMC_FLAG_OBSERVER,
        /* A member that returns may have to be told where it left off. */
        .was_assigned = returned && admission.start.seq > 0,
        .start = admission.start,
        .live_seq = admission.live_seq,
        .term = admission.term,
        .known = {admission.start.position, rmc_max(admission.start.seq, admission.live_seq), 0},
    };

    if (rmc_fanout_find(stream->fanout, &record->incarnation, subscription) != NULL)
        return;
    if (add(stream, &receiver) != 0) {
        rmc_view_rejoin(stream->streams->membership, "no memory for a stream's receiver");
        return;
    }
    if (!(flags & RMC_FLAG_OBSERVER))
        rmc_send_stream_count(stream, record->rank, receiver.known.consumed_seq, returned);
    if (rmc_fanout_receiver_is_due(&receiver, rmc_log_tail(stream->log)))
        rmc_fanout_plan(stream->fanout);
    rmc_send_stream_update(stream);
}

int rmc_fanout_graft(rmc_send_stream_t *stream, const rmc_frame_t *graft)
{
    const rmc_fanout_t *fanout = stream->fanout;

    if (rmc_fanout_find(fanout, &graft->member.incarnation, graft->subscription) != NULL ||
        (fanout != NULL && fanout->receivers.count / RECEIVERS_PER_PEER >
                               rmc_membership_max_peers(stream->streams->membership)))
        return RMC_EPROTO;

    int rc = add(stream, &(rmc_fanout_receiver_t){.member = graft->member,
                                                  .subscription = graft->subscription,
                                                  .flags = graft->flags & RMC_FLAG_OVERRUN,
                                                  .was_assigned = true,
                                                  .start = graft->mark,
                                                  .live_seq = graft->live_seq,
                                                  .term = graft->term,
                                                  .known = graft->progress});
    rmc_fanout_plan(stream->fanout);
    return rc;
}

static void detach(rmc_fanout_t *fanout, rmc_fanout_receiver_t *receiver)
{
    rmc_list_remove(&receiver->in_list);
    if (receiver->subtree != NULL) {
        assert(receiver->subtree->size > 1);
        receiver->subtree->size--;
        /* A host with shared memory keeps its subtree, since it may have other receivers there. */
        if (receiver->member.host_id == 0)
            rmc_map_remove(&fanout->subtrees_by_host, rmc_record_host(&receiver->member),
                           receiver->subtree);
    }
}

void rmc_fanout_forget(rmc_fanout_t *fanout, rmc_fanout_receiver_t *receiver)
{
    if (receiver->open_range != NULL)
        receiver->open_range->end_seq = rmc_log_end(fanout->stream->log).seq;
    detach(fanout, receiver);
    rmc_map_remove(&fanout->receivers,
                   key_of(&receiver->member.incarnation, receiver->subscription), receiver);
    free(receiver);
}

rmc_undelivered_t *rmc_fanout_settle(rmc_send_stream_t *stream,
                                     const rmc_fanout_receiver_t *receiver, int status,
                                     bool unwilling)
{
    rmc_name_t name = rmc_record_name(&receiver->member, stream->streams->ctx);

    if (receiver->flags & RMC_FLAG_OBSERVER)
        return NULL;
    rmc_send_stream_uncount(stream, &name, receiver->known.consumed_seq);
    return rmc_send_stream_undelivered(stream, &name, receiver->known.consumed_seq,
                                       unwilling ? RMC_SEQ_OPEN : rmc_log_end(stream->log).seq,
                                       status);
}

void rmc_fanout_prune(rmc_fanout_t *fanout, rmc_fanout_receiver_t *receiver,
                      const rmc_progress_t *progress, unsigned flags)
{
    rmc_send_stream_t *stream = fanout->stream;
    rmc_fanout_receiver_t pruned = *receiver;

    const rmc_job_member_t *member =
        rmc_view_get(stream->streams->membership, &pruned.member.incarnation);

    rmc_progress_raise(&pruned.known, progress);
    /* A relay may be the one that is cut off, so the sender goes by its own view. */
    if (stream->relay == NULL && (flags & RMC_FLAG_FAILED) && member != NULL &&
        !rmc_member_has_ended(member, NULL) &&
        !rmc_view_is_rejoining(stream->streams->membership)) {
        detach(fanout, receiver);
        receiver->known = pruned.known;
        rmc_fanout_unassign(fanout, receiver);
        rmc_fanout_plan(fanout);
        return;
    }
    rmc_fanout_forget(fanout, receiver);
    if (stream->relay != NULL) {
        rmc_relay_prune(stream->relay, &pruned.member, pruned.subscription, &pruned.known, flags);
        return;
    }
    rmc_fanout_settle(stream, &pruned, (flags & RMC_FLAG_NO_RING) ? RMC_ENOMEM : RMC_EPEER,
                      flags & RMC_FLAG_FAILED);
    /* A member that has lost its place, but still receives on the channel, starts anew. */
    if ((flags & RMC_FLAG_REJOIN) && rmc_member_has_subscription(member, pruned.subscription))
        rmc_fanout_admit(stream, member, pruned.subscription,
                         RMC_FLAG_OVERRUN | (pruned.was_observer ? RMC_FLAG_OBSERVER : 0U),
                         pruned.plain || (flags & RMC_FLAG_NO_RING));
    else if (rmc_member_has_subscription(member, pruned.subscription))
        rmc_rearm_in(stream->streams->ctx, &stream->rematch_timer, RMC_REMATCH_NS);
}

void rmc_fanout_withdraw(rmc_send_stream_t *stream, const rmc_job_member_t *member,
                         uint32_t subscription)
{
    rmc_fanout_receiver_t *receiver =
        rmc_fanout_find(stream->fanout, &rmc_member_record(member)->incarnation, subscription);
    rmc_departure_t how;
    bool failed = rmc_member_is_gone(member, &how) && how != RMC_DEPARTURE_LEFT;

    /* A receiver that has been assigned may have more to report, and its parent prunes it. */
    if (receiver == NULL || receiver->was_assigned)
        return;
    rmc_fanout_prune(stream->fanout, receiver, &receiver->known, failed ? RMC_FLAG_FAILED : 0);
    rmc_send_stream_update(stream);
}
