/* The calls between the stream layer's files. The files are listed from the bottom up: each calls
 * only those before it. */
#ifndef RMC_CORE_STREAM_INTERNAL_H
#define RMC_CORE_STREAM_INTERNAL_H

#include "core/stream/state.h"

/* Small helpers. */

static inline rmc_peer_streams_t *rmc_peer_streams(const rmc_link_t *link)
{
    return rmc_link_state(link, RMC_LAYER_STREAMS);
}

static inline rmc_stream_adapter_t *rmc_stream_adapter(rmc_streams_t *streams,
                                                       const rmc_adapter_t *adapter)
{
    return &streams->adapters[rmc_adapter_role(adapter)];
}

/* Counts something for a channel and for a peer. */
#define RMC_COUNT_BOTH(channel, link, field, amount)                                               \
    ((channel)->counters.field += (amount), rmc_link_counters(link)->field += (amount))

static inline bool rmc_send_stream_is_direct(const rmc_send_stream_t *stream)
{
    return stream->target_state != RMC_TARGET_NONE;
}

/* Whether the log is being kept from its start for receivers that have yet to come. */
static inline bool rmc_send_stream_is_keeping(const rmc_send_stream_t *stream)
{
    return stream->ready != NULL || stream->awaits_self ||
           stream->target_state == RMC_TARGET_AWAITED || stream->expected_count > 0;
}

/* Whether the log is being kept for subscribers that this node may not know of yet. */
static inline bool rmc_send_stream_is_behind(const rmc_send_stream_t *stream)
{
    return !rmc_send_stream_is_direct(stream) &&
           !rmc_membership_is_current(stream->streams->membership);
}

/* Among a subscription's flags: it is this node's own, and the log has been kept for it. */
#define RMC_FLAG_SELF_AWAITED 0x100U
/* Likewise: the receiver has been evicted, and knows what it has missed. */
#define RMC_FLAG_READMITTED 0x200U

/* Where the slowest receiver must have got to for half of the ring to be free. */
static inline uint64_t rmc_send_stream_half_free_at(const rmc_send_stream_t *stream)
{
    return rmc_excess(rmc_log_tail(stream->log), stream->log->ring.size / 2);
}

static inline bool rmc_send_stream_needs_window(const rmc_send_stream_t *stream)
{
    return stream->wants_window || rmc_log_is_fragmenting(stream->log);
}

/* Whether the sender waits for this receiver. */
static inline bool rmc_receiver_state_counts(const rmc_receiver_state_t *receiver)
{
    return receiver->status == RMC_SESSION_READING && !receiver->observer;
}

static inline rmc_receiver_state_t *rmc_path_receiver(const rmc_path_t *path)
{
    return RMC_OWNER((uintptr_t)path, rmc_receiver_state_t, path);
}

/* The flow may have something to send. */
static inline void rmc_flow_wake(rmc_flow_t *flow)
{
    rmc_list_append(&rmc_stream_adapter(flow->stream->streams, flow->adapter)->ready_flows,
                    &flow->in_ready);
}

static inline void rmc_recv_stream_make_news(rmc_recv_stream_t *stream)
{
    rmc_list_append(&stream->source.channel->news->receiving, &stream->in_news);
}

static inline rmc_fanout_receiver_t *rmc_subtree_child(const rmc_subtree_t *subtree)
{
    return RMC_LIST_FIRST(&subtree->receivers, rmc_fanout_receiver_t, in_list);
}

static inline rmc_progress_t *rmc_subtree_progress(rmc_subtree_t *subtree)
{
    return subtree->session != NULL ? &subtree->session->progress : &subtree->progress;
}

static inline bool rmc_fanout_receiver_observes(const rmc_fanout_receiver_t *receiver)
{
    return receiver->flags & RMC_FLAG_OBSERVER;
}

static inline bool rmc_fanout_receiver_is_suspect(const rmc_fanout_receiver_t *receiver,
                                                  const rmc_context_t *ctx)
{
    return receiver->suspected_ns != 0 && rmc_now_ns(ctx) - receiver->suspected_ns < RMC_SUSPECT_NS;
}

/* Whether the subtree is a former suspect's, which has caught up and may go back into the tree. */
static inline bool rmc_subtree_is_cleared(const rmc_subtree_t *subtree)
{
    const rmc_fanout_receiver_t *child = rmc_subtree_child(subtree);
    const rmc_send_stream_t *stream = subtree->fanout->stream;

    return subtree->leaf && child->suspected_ns != 0 && subtree->session != NULL &&
           !rmc_fanout_receiver_is_suspect(child, stream->streams->ctx) &&
           subtree->session->progress.released >= rmc_send_stream_half_free_at(stream) &&
           subtree->session->progress.consumed_seq > child->known.consumed_seq;
}

/* Has rmc_fanout_assign called at the next run. */
static inline void rmc_fanout_plan_now(rmc_fanout_t *fanout)
{
    rmc_list_append(&fanout->stream->streams->unassigned_fanouts, &fanout->in_streams);
}

/* The same if any receiver is unassigned. Accepts NULL. */
static inline void rmc_fanout_plan(rmc_fanout_t *fanout)
{
    if (fanout != NULL && !rmc_list_empty(&fanout->unassigned))
        rmc_fanout_plan_now(fanout);
}

/* Others that were to get the stream through the receiver, or with it, are assigned again. */
static inline void rmc_fanout_suspect(rmc_fanout_receiver_t *receiver)
{
    rmc_subtree_t *subtree = receiver->subtree;

    receiver->suspected_ns = rmc_now_ns(subtree->fanout->stream->streams->ctx);
    subtree->has_suspect = !subtree->leaf;
    if (subtree->has_suspect)
        rmc_fanout_plan_now(subtree->fanout);
}

/* The first byte that an observer, or a subtree of observers, may yet have to be sent. */
static inline uint64_t rmc_observer_position(const rmc_receiver_state_t *observer)
{
    return observer->subtree != NULL ? observer->progress.released : observer->path.received;
}

/* Until the stream has had a message, a receiver costs no session and no link. Earlier messages
 * count too, since only the receiver knows whether it has lost them. */
static inline bool rmc_fanout_receiver_is_due(const rmc_fanout_receiver_t *receiver, uint64_t tail)
{
    return receiver->was_assigned || receiver->plain || receiver->start.position < tail ||
           receiver->start.seq > 0 || rmc_fanout_receiver_observes(receiver);
}

/* The same for members that meet through shared memory, and for no others. */
static inline uint64_t rmc_record_host(const rmc_member_record_t *record)
{
    return record->host_id != 0 ? record->host_id : rmc_record_id(record);
}

static inline uint64_t rmc_stream_key(uint64_t sender, uint32_t stream)
{
    uint64_t state = stream;
    return sender ^ rmc_random(&state);
}

static inline void rmc_progress_lower(rmc_progress_t *progress, const rmc_progress_t *other)
{
    progress->released = rmc_min(progress->released, other->released);
    progress->consumed_seq = rmc_min(progress->consumed_seq, other->consumed_seq);
}

static inline void rmc_progress_raise(rmc_progress_t *progress, const rmc_progress_t *other)
{
    progress->released = rmc_max(progress->released, other->released);
    progress->consumed_seq = rmc_max(progress->consumed_seq, other->consumed_seq);
}

/* fanout_progress.c. `fanout` may be NULL. */
/* Lowers `*least` to the slowest receiver's progress, and returns that receiver's id, or 0. */
uint64_t rmc_fanout_least(const rmc_fanout_t *fanout, rmc_progress_t *least);
bool rmc_fanout_is_limited(const rmc_fanout_t *fanout);
/* Lets the subtrees that have consumed up to `position` give their pages back. Returns whether all
 * have. */
bool rmc_fanout_trim(const rmc_fanout_t *fanout, uint64_t position);
rmc_fanout_receiver_t *rmc_subtree_laggard(const rmc_subtree_t *subtree);
/* The receiver itself, or the slowest in its subtree. */
rmc_name_t rmc_receiver_state_laggard(const rmc_receiver_state_t *receiver);
/* Takes in what the ack says of the subtree, and strikes out what cannot be relied on. */
void rmc_subtree_on_ack(rmc_subtree_t *subtree, rmc_ack_t *ack);

/* recv_ring.c: the ring of a rebuilt log. */
/* This node, or a receiver below it, has yet to release the bytes from here on. For a relay this
 * moves the log's checkpoint past the earlier ones, since the caller may overwrite them. */
uint64_t rmc_recv_stream_low_water(rmc_recv_stream_t *stream);
/* Grows the ring, if it can, to take the bytes below `end`. Returns where its room ends. */
uint64_t rmc_recv_ring_make_room(rmc_recv_stream_t *stream, uint64_t end, uint64_t low_water);
/* The same for an RDMA read. Returns whether the ring can take it. */
bool rmc_recv_ring_admits_read(rmc_recv_stream_t *stream, uint64_t end);
/* How far the sender may go, if this ring or one below it cannot grow to the log's size; else
 * UINT64_MAX. */
uint64_t rmc_recv_ring_limit(rmc_recv_stream_t *stream);
/* Whether the ring holds its oldest record, without which the stream cannot move on. The second
 * tries to make it so. */
bool rmc_recv_ring_is_enough(rmc_recv_stream_t *stream);
bool rmc_recv_ring_make_enough(rmc_recv_stream_t *stream);
/* Shrinks the ring to what it has needed since the last call. */
void rmc_recv_ring_shrink(rmc_recv_stream_t *stream);
/* Frees the ring, all of whose bytes have been released. */
void rmc_recv_ring_drop(rmc_recv_stream_t *stream);

/* ack.c */
/* Until it is due, an acknowledgement goes with whatever is sent to the peer anyway. */
void rmc_ack_plan(rmc_recv_stream_t *stream);
/* The program, or a receiver below, has consumed more. */
void rmc_ack_on_progress(rmc_recv_stream_t *stream);
/* Gives the stream a share of the receive budget, or takes it back. */
void rmc_ack_set_active(rmc_recv_stream_t *stream, bool active);
void rmc_ack_init(rmc_recv_stream_t *stream);
/* There is room for RMC_ACK_SIZE bytes at least. */
void rmc_ack_write(rmc_recv_stream_t *stream, rmc_codec_t *codec);

/* relay_progress.c */
/* Lowers this node's progress to its subtree's, and returns the slowest receiver's id. */
uint64_t rmc_relay_merge(const rmc_relay_t *relay, rmc_progress_t *progress);
/* Turns an acknowledgement of this node's own progress into its subtree's. */
void rmc_relay_merge_ack(rmc_relay_t *relay, rmc_ack_t *ack);
void rmc_relay_report_refusal(rmc_relay_t *relay, const rmc_progress_t *own);
/* Sends a PRUNE to the parent. */
void rmc_relay_prune(rmc_relay_t *relay, const rmc_member_record_t *member, uint32_t subscription,
                     const rmc_progress_t *progress, unsigned flags);
/* A relay whose reader has finished gives up its session once nobody below is left, or it would
 * hold the stream up, or nothing has happened for a while. `restart` begins that while anew. */
void rmc_relay_linger(rmc_relay_t *relay, bool restart);

/* rebuild.c and pull.c */
int rmc_rebuild_start(rmc_recv_stream_t *stream, const rmc_frame_t *offer);
void rmc_rebuild_stop(rmc_recv_stream_t *stream);
/* These stand before and after a change of the link's data adapter. */
void rmc_rebuild_leave_adapter(rmc_recv_stream_t *stream);
void rmc_rebuild_enter_adapter(rmc_recv_stream_t *stream);
/* The adapter on which the stream's multicast comes. */
rmc_adapter_t *rmc_rebuild_group_adapter(const rmc_recv_stream_t *stream);
/* Takes in as many of a datagram's bytes as the ring has room for. Returns false if they lie beyond
 * the log. */
bool rmc_rebuild_take(rmc_recv_stream_t *stream, const rmc_arrival_t *arrival);
/* Starts the read that `arrival` announces. An ordinary datagram waits here for the reads before
 * it, or they would look like a gap. Returns false if it is malformed. */
bool rmc_pulls_add(rmc_recv_stream_t *stream, const rmc_arrival_t *arrival);
/* Reads that are under way run to their end, into a ring that nobody looks at. */
void rmc_pulls_abandon(rmc_recv_stream_t *stream);

/* recv_stream.c */
bool rmc_offer_is_sound(const rmc_link_t *link, const rmc_frame_t *offer);
/* A stream that has yet to be bound to a session, or NULL. */
rmc_recv_stream_t *rmc_recv_stream_create(rmc_streams_t *streams,
                                          const rmc_subscription_t *subscription,
                                          const rmc_name_t *sender, const rmc_frame_t *offer);
/* Takes the session in `offer`. A failure changes nothing. */
int rmc_recv_stream_bind(rmc_recv_stream_t *stream, rmc_link_t *link, const rmc_frame_t *offer);
void rmc_recv_stream_unbind(rmc_recv_stream_t *stream);
/* Nothing more will come, and nobody knows how much was sent. */
void rmc_recv_stream_cut_off(rmc_recv_stream_t *stream, bool may_resume);
/* Counts the messages that the program has consumed since the last call. */
void rmc_recv_stream_count_consumed(rmc_recv_stream_t *stream);
/* For a stream without a relay; see rmc_relay_destroy. */
void rmc_recv_stream_destroy(rmc_recv_stream_t *stream);

/* datagram.c */
/* The bytes before the log's in each of the flow's datagrams, unless it carries acknowledgements.
 */
static inline uint32_t rmc_flow_header_size(const rmc_flow_t *flow)
{
    return rmc_data_header_size(flow->to_children ? RMC_DATA_TRIM : 0);
}
/* The bytes of the log in each of the flow's datagrams. */
uint32_t rmc_flow_payload_size(const rmc_flow_t *flow);
/* Completes the header of the batch's datagram with that number, and returns its flags. */
unsigned rmc_flow_describe_datagram(const rmc_flow_t *flow, const rmc_batch_t *batch,
                                    rmc_data_t *header);
rmc_codec_t rmc_flow_begin_datagram(const rmc_flow_t *flow, const rmc_batch_t *batch,
                                    uint8_t *bytes, size_t size, rmc_data_t *header);

/* bundle.c */
/* Has a small batch or a probe go with others to the link's peer or, for NULL, to the flow's group.
 * If memory runs out it is lost, as any datagram may be. */
void rmc_bundle_add(const rmc_flow_t *flow, const rmc_batch_t *batch, rmc_link_t *link);
/* Accepts NULL. */
void rmc_bundle_drop(rmc_bundle_t *bundle);
void rmc_bundles_free_spares(rmc_stream_adapter_t *users);
/* Sends the batch that the adapter holds, and every bundle. Returns whether the transport took all.
 */
bool rmc_bundles_flush(rmc_stream_adapter_t *users, rmc_adapter_t *adapter);

/* accounting.c */
/* Notes how far the log has come, if this node is current. Comes before any bytes are given up. */
void rmc_send_stream_note_sure(rmc_send_stream_t *stream);
/* Where a subscriber that this node learns of now starts. The log is kept from there on. */
rmc_mark_t rmc_send_stream_sure_mark(rmc_send_stream_t *stream);
/* The earliest place at which a receiver may start. */
rmc_mark_t rmc_send_stream_oldest(rmc_send_stream_t *stream);
/* `flags` are the receiver's subscription's. */
rmc_admission_t rmc_send_stream_admission(rmc_send_stream_t *stream, uint32_t rank, unsigned flags);
/* Counts a receiver that has yet to consume the messages from `seq` on. */
void rmc_send_stream_count(rmc_send_stream_t *stream, uint32_t rank, uint64_t seq, bool returned);
void rmc_send_stream_uncount(rmc_send_stream_t *stream, const rmc_name_t *receiver,
                             uint64_t consumed_seq);
/* Records that `receiver` did not confirm these messages. An `end_seq` of RMC_SEQ_OPEN is for one
 * that did not choose to go, and is recorded even if it had confirmed all. Returns the record, if
 * one was made. */
rmc_undelivered_t *rmc_send_stream_undelivered(rmc_send_stream_t *stream,
                                               const rmc_name_t *receiver, uint64_t first_seq,
                                               uint64_t end_seq, int status);

/* receiver_progress.c */
uint64_t rmc_receiver_state_released(rmc_receiver_state_t *receiver);
uint64_t rmc_receiver_state_consumed_seq(rmc_receiver_state_t *receiver);
/* Takes in what the peer says. */
void rmc_receiver_state_advance(rmc_receiver_state_t *receiver, const rmc_progress_t *progress);
/* Asks to be told when the receiver has released `position` and when it has consumed up to `seq`; 0
 * asks nothing. Returns whether it has got there since it was last looked at. */
bool rmc_receiver_state_request(rmc_receiver_state_t *receiver, uint64_t position, uint64_t seq);
/* Call when a relay's node, or a receiver below it, has moved on. */
void rmc_relay_update(rmc_relay_t *relay);

/* send_ring.c: the ring of this node's own log. */
/* Makes sure that the log has a ring. */
int rmc_send_ring_make(rmc_send_stream_t *stream);
/* The first byte that a receiver, present or awaited, still needs. */
uint64_t rmc_send_stream_low_water(rmc_send_stream_t *stream);
/* Lowers `low_water` for the observers, but not below `oldest` for one that has no session yet. */
uint64_t rmc_send_stream_kept(const rmc_send_stream_t *stream, uint64_t low_water, uint64_t oldest);
/* Notes that the log is growing up to `end`. */
void rmc_send_ring_note_demand(rmc_send_stream_t *stream, uint64_t end);
/* For whoever appends. Moves the log to another ring if it must, or if a larger one is needed and
 * allowed, for a record of `size` bytes beside those from `kept` on. The record may still not fit.
 */
int rmc_send_ring_prepare(rmc_send_stream_t *stream, uint64_t kept, uint64_t size);
/* Whether the log still has its bytes from `position` on, though it was not kept for them. */
bool rmc_send_stream_still_has(const rmc_send_stream_t *stream, uint64_t position);
/* Lets go of the log's earlier rings from which the receiver has read all that it needs. */
void rmc_flow_release_old_rings(rmc_receiver_state_t *receiver);
/* Works out which bytes the flow's children may drop, for its next datagrams to say. */
void rmc_flow_update_trim(rmc_flow_t *flow);
/* The same for a probe of one receiver. A child that is short of memory keeps only what its own
 * subtree needs, or it would wait for the slowest receiver of the whole tree. */
void rmc_flow_update_trim_for(rmc_receiver_state_t *receiver);

/* flow.c */
int rmc_flow_join(rmc_receiver_state_t *receiver, uint64_t position);
void rmc_flow_leave(rmc_receiver_state_t *receiver);
/* Moves the receiver to a flow on its link's present data adapter. A failure changes nothing. */
int rmc_flow_rejoin(rmc_receiver_state_t *receiver);
/* The multicast group that would carry the receiver's stream there; RMC_GROUP_JOB for none. */
uint8_t rmc_flow_group_for(const rmc_receiver_state_t *receiver, const rmc_adapter_t *adapter);
/* The receiver's path and progress have taken in an acknowledgement. */
void rmc_flow_on_acked(rmc_receiver_state_t *receiver, bool has_progressed);
/* The receiver's link answers again, so a probe that has gone unanswered is repeated at once. */
void rmc_flow_end_backoff(rmc_receiver_state_t *receiver);
/* Plans a probe for each receiver whose last acknowledgement left no room for the new bytes. */
void rmc_flow_ask_for_room(rmc_flow_t *flow);

/* route.c */
/* Now and then, has a batch multicast to children that are not known to hear multicast. */
void rmc_route_mark_sample(rmc_flow_t *flow, rmc_batch_t *batch);
/* Gives the adapter the targets of the batch that it holds, or adds the batch to their bundles. */
void rmc_route_batch(rmc_flow_t *flow, const rmc_batch_t *batch, bool bundled);

/* receiver_state.c. These leave rmc_send_stream_update to the caller. */
/* Offers the stream to the peer. NULL, with the link reset, if memory runs out. */
rmc_receiver_state_t *rmc_receiver_state_offer(rmc_send_stream_t *stream, rmc_link_t *link,
                                               uint32_t subscription,
                                               const rmc_admission_t *admission);
/* The same for a receiver that is new to the stream, which this counts. Returns the first message
 * that it gets, or UINT64_MAX if it was not admitted. `flags` are its subscription's. */
uint64_t rmc_receiver_state_admit(rmc_send_stream_t *stream, rmc_link_t *link,
                                  uint32_t subscription, unsigned flags);
/* A session for a subtree's child, whose offer is the caller's to make. */
rmc_receiver_state_t *rmc_receiver_state_for_child(rmc_subtree_t *subtree, rmc_link_t *link,
                                                   uint64_t position);
/* Ends such a session, with the flags and the mark in `end`. */
void rmc_receiver_state_dismiss(rmc_receiver_state_t *receiver, const rmc_frame_t *end);
void rmc_receiver_state_evict(rmc_receiver_state_t *receiver);
void rmc_receiver_state_on_no_ring(rmc_receiver_state_t *receiver);
/* The stream is closing. */
void rmc_receiver_state_end(rmc_receiver_state_t *receiver);
/* The peer has gone, or has released the session with `release`, which is NULL otherwise. Frees
 * the receiver state. */
void rmc_receiver_state_close(rmc_receiver_state_t *receiver, const rmc_frame_t *release,
                              rmc_departure_t how);
/* The peer has followed the log to the ring with `handle`. */
void rmc_receiver_state_on_moved(rmc_receiver_state_t *receiver, uint64_t handle);

/* window.c and stall.c */
void rmc_send_stream_on_slice_timer(rmc_timer_t *timer);
/* Gets the receivers going on what has been appended. */
void rmc_send_stream_publish(rmc_send_stream_t *stream);
/* Sets the timer for the next check of the receivers that the program waits for. */
void rmc_stall_arm(rmc_send_stream_t *stream);
void rmc_stall_on_timer(rmc_timer_t *timer);

/* fanout_receivers.c */
rmc_fanout_receiver_t *rmc_fanout_find(const rmc_fanout_t *fanout,
                                       const rmc_incarnation_t *incarnation, uint32_t subscription);
/* At the sender: the member's stream starts now, though nothing is sent until there is a message.
 */
void rmc_fanout_admit(rmc_send_stream_t *stream, const rmc_job_member_t *member,
                      uint32_t subscription, unsigned flags, bool plain);
void rmc_fanout_withdraw(rmc_send_stream_t *stream, const rmc_job_member_t *member,
                         uint32_t subscription);
/* At a relay: takes on the receiver in a GRAFT. */
int rmc_fanout_graft(rmc_send_stream_t *stream, const rmc_frame_t *graft);
/* Frees a receiver, and passes word of it to the sender. `flags` are a PRUNE's. */
void rmc_fanout_prune(rmc_fanout_t *fanout, rmc_fanout_receiver_t *receiver,
                      const rmc_progress_t *progress, unsigned flags);
/* Frees a receiver, and tells nobody. */
void rmc_fanout_forget(rmc_fanout_t *fanout, rmc_fanout_receiver_t *receiver);
/* At the sender: stops counting the receiver, and records what it had not confirmed. */
rmc_undelivered_t *rmc_fanout_settle(rmc_send_stream_t *stream,
                                     const rmc_fanout_receiver_t *receiver, int status,
                                     bool unwilling);

/* bypass.c */
/* The link's peer does not answer, or the link is down. */
void rmc_subtrees_on_silence(const rmc_link_t *link);
/* For a subtree whose child is bypassed. The same fault may have struck those below the child, so
 * they are all asked at once. Otherwise each would first be tried as a relay, one after another. */
void rmc_subtree_check_receivers(rmc_subtree_t *subtree);
void rmc_fanout_on_check_timer(rmc_timer_t *timer);

/* subtree_end.c */
/* Puts a receiver that is on no list with the unassigned. */
void rmc_fanout_unassign(rmc_fanout_t *fanout, rmc_fanout_receiver_t *receiver);
/* The subtree no longer waits for a link to its child. */
void rmc_subtree_stop_waiting(rmc_subtree_t *subtree);
/* No further receiver joins the subtree for being on one of its hosts. */
void rmc_subtree_forget_hosts(const rmc_subtree_t *subtree);
/* The log is about to overtake the subtree, which is of observers. */
void rmc_subtree_evict_observers(rmc_subtree_t *subtree);
/* Sends the child `end`, unassigns every receiver and frees the subtree. */
void rmc_subtree_dissolve(rmc_subtree_t *subtree, const rmc_frame_t *end);

/* subtree.c */
/* Gives the receivers that are due a place in a subtree. */
void rmc_fanout_assign(rmc_fanout_t *fanout);
/* Offers the streams that have waited for a link to this peer. */
void rmc_subtrees_on_usable(rmc_link_t *link);
void rmc_subtrees_on_gone(rmc_streams_t *streams, const rmc_job_member_t *member);
void rmc_subtree_on_release(rmc_subtree_t *subtree, const rmc_frame_t *release);
void rmc_subtree_on_departure(rmc_subtree_t *subtree, rmc_departure_t how);
/* Tells a receiver that no END will reach where the stream ended. */
void rmc_fanout_send_missed(const rmc_send_stream_t *stream, const rmc_fanout_receiver_t *receiver,
                            uint64_t end_seq);

/* fanout.c */
/* Sends every child `end`, and frees the stream's fan-out, if it has one. */
void rmc_fanout_close(rmc_send_stream_t *stream, const rmc_frame_t *end);
/* This node has forgotten the job, so the stream's receivers are all lost to it. */
void rmc_fanout_lose_all(rmc_send_stream_t *stream);
void rmc_fanout_evict_receiver(rmc_fanout_t *fanout, rmc_fanout_receiver_t *receiver);
/* Returns whether any receiver has that name. */
bool rmc_fanout_evict(rmc_send_stream_t *stream, const rmc_name_t *pattern);
void rmc_fanout_on_prune(rmc_link_t *link, const rmc_frame_t *prune);
void rmc_fanout_on_orphan_query(rmc_link_t *link, const rmc_frame_t *query);

/* late_offers.c */
/* Until then, an offer of the stream is out of date and makes no relay. */
void rmc_recv_stream_remember_end(const rmc_recv_stream_t *stream, uint64_t until_ns);
bool rmc_offer_is_for_closed(const rmc_streams_t *streams, const rmc_frame_t *offer);
/* Keeps a new relay's messages from the program if a later stream of its sender's has come first.
 */
void rmc_relay_check_overtaken(rmc_relay_t *relay);

/* relay.c */
int rmc_relay_on_offer(rmc_link_t *link, const rmc_frame_t *offer);
int rmc_relay_on_graft(rmc_link_t *link, const rmc_frame_t *graft);
void rmc_relay_on_child_taken(rmc_relay_t *relay);
void rmc_relay_on_trim(rmc_link_t *link, const rmc_frame_t *trim);
void rmc_relay_on_end_of_stream(rmc_link_t *link, const rmc_frame_t *frame);
/* The sender offers a plain session: it has evicted this node from the tree, if it was in it. */
void rmc_relay_on_plain_offer(rmc_link_t *link, const rmc_frame_t *offer);
/* These return whether that was all there is to do. If not, the receive stream ends as any other.
 */
bool rmc_relay_on_end(rmc_relay_t *relay, const rmc_frame_t *end);
bool rmc_relay_on_departure(rmc_relay_t *relay);
/* The relay has no memory for its ring, and asks for a plain session in its place. */
void rmc_relay_give_up(rmc_relay_t *relay);
void rmc_relays_on_gone(rmc_streams_t *streams, const rmc_job_member_t *member);
/* Destroys the relay's receive stream too. */
void rmc_relay_destroy(rmc_relay_t *relay);

/* ring_shortage.c */
/* The stream's ring could not be made or mapped. */
void rmc_ring_shortage_begin(rmc_recv_stream_t *stream);
void rmc_ring_shortage_on_cut_off(rmc_recv_stream_t *stream);
/* Whether a finished stream's RELEASE has to wait. `ring_timer` then runs `retry`. */
bool rmc_ring_shortage_delays_release(rmc_recv_stream_t *stream, void (*retry)(rmc_timer_t *timer));

/* recv_session.c */
int rmc_recv_session_on_offer(rmc_link_t *link, const rmc_frame_t *offer);
void rmc_recv_session_on_end(rmc_recv_stream_t *stream, const rmc_frame_t *end);
int rmc_recv_session_on_move(rmc_recv_stream_t *stream, const rmc_frame_t *move);
void rmc_recv_session_on_departure(rmc_recv_stream_t *stream, rmc_departure_t how);
void rmc_recv_session_destroy(rmc_recv_stream_t *stream);
/* The streams of a node that has gone without ever joining are never given to the program. */
void rmc_recv_sessions_drop_waiting(rmc_links_t *links, const rmc_job_member_t *member);

/* matching.c */
void rmc_match_on_timer(rmc_timer_t *timer);
/* Admits every node that wants a new stream. */
void rmc_match_stream(rmc_send_stream_t *stream);
/* Gives a peer the direct messages that were kept for it, and this node its own channels. */
void rmc_match_peer(rmc_link_t *link);
/* Direct messages for a rank wait until it starts. Those for an incarnation stop waiting once
 * discovery is over and no handshake with it is under way. These two see to that. */
void rmc_match_check_target(rmc_send_stream_t *stream);
void rmc_match_on_left(rmc_streams_t *streams, const rmc_name_t *name);
/* The peer says that this subscription's name and number belong to different channels there. */

/* describe.c */
/* Keeps the counts of a direct stream that is about to be destroyed. */
void rmc_describe_closing(rmc_send_stream_t *stream);

/* send_stream.c */
void rmc_send_stream_on_joined(rmc_send_stream_t *stream);

#endif
