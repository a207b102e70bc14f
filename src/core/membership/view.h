/* The view: in a tree, each node's list of all the job's members.
 *
 * A few links of each node form the overlay, one tree over the job, along which joins, departures
 * and subscriptions are flooded. The program's membership events then come from the view, and not
 * from links. Other links are made on demand, and closed when idle. */
#ifndef RMC_CORE_MEMBERSHIP_VIEW_H
#define RMC_CORE_MEMBERSHIP_VIEW_H

#include "core/membership/membership.h"

static inline uint64_t rmc_record_id(const rmc_member_record_t *record)
{
    return rmc_incarnation_id(&record->incarnation);
}

static inline rmc_name_t rmc_record_name(const rmc_member_record_t *record,
                                         const rmc_context_t *ctx)
{
    return (rmc_name_t){rmc_own_name(ctx)->job, record->rank, record->incarnation};
}

rmc_member_record_t rmc_view_own_record(const rmc_membership_t *membership);

/* These give NULL if there is no such member, as always in a mesh. The first takes a rank, or an
 * incarnation of the member's generation or a later one; the second, exactly that generation. */
rmc_job_member_t *rmc_view_find(const rmc_membership_t *membership, const rmc_name_t *pattern);
rmc_job_member_t *rmc_view_get(const rmc_membership_t *membership,
                               const rmc_incarnation_t *incarnation);

/* The member after `member`, in the order of joining; the first for NULL. */
rmc_job_member_t *rmc_view_next(const rmc_membership_t *membership, const rmc_job_member_t *member);

/* Finds or adds the member. `*out` is NULL if it is known to be gone. */
int rmc_view_learn(rmc_membership_t *membership, const rmc_member_record_t *record,
                   rmc_job_member_t **out);

/* Whether the node claims a rank that another holds. The program must not hear of such a node, so
 * its streams wait. */
bool rmc_view_is_second_claimant(const rmc_membership_t *membership, const rmc_name_t *name);

/* If that member is known to have gone, tells the peer so. */
void rmc_view_forward_departure(rmc_link_t *link, const rmc_member_record_t *record);

/* Has this node forget the job at the next run, and join it again as a new generation. That is for
 * a fault of its own, after which it cannot keep its promises to the other members. */
void rmc_view_rejoin(rmc_membership_t *membership, const char *reason);
bool rmc_view_is_rejoining(const rmc_membership_t *membership);

/* Links on demand, in connect.c. */

/* The member's link, which may not be usable yet, or NULL. RMC_PEER_USABLE follows when it is, or
 * else `on_left`. */
rmc_link_t *rmc_view_connect(rmc_membership_t *membership, rmc_job_member_t *member);

/* Queues the frame once there is a link to the member, memory allowing. */
void rmc_view_send(rmc_membership_t *membership, rmc_job_member_t *member,
                   const rmc_frame_t *frame);

/* Whether any such frame is still waiting for its link. */
bool rmc_view_has_pending_frames(const rmc_membership_t *membership);

/* One member. */

const rmc_member_record_t *rmc_member_record(const rmc_job_member_t *member);

/* Whether the member has left the view. If so, and `how` is not NULL, gives the cause. */
bool rmc_member_is_gone(const rmc_job_member_t *member, rmc_departure_t *how);

/* Whether it may have read some of this node's streams in an earlier generation of either node. */
bool rmc_member_has_returned(const rmc_job_member_t *member);

bool rmc_member_joined_after(const rmc_job_member_t *member, const rmc_job_member_t *other);

/* One pointer that the stream layer keeps for each member; NULL at first. */
void *rmc_member_stream_state(const rmc_job_member_t *member);
void rmc_member_set_stream_state(rmc_job_member_t *member, void *state);

/* A member's departure is raised, and the member freed, only once nothing refers to it. The second
 * accepts NULL. */
rmc_job_member_t *rmc_member_ref(rmc_job_member_t *member);
void rmc_member_unref(rmc_membership_t *membership, rmc_job_member_t *member);

#endif
