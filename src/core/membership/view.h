/* The view: each node's list of all the job's members, as the layers above see it. */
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

uint64_t rmc_view_term(const rmc_membership_t *membership);
rmc_member_record_t rmc_view_own_record(const rmc_membership_t *membership);

/* These give another node that has joined and not gone, or NULL. The first takes a rank, or an
 * incarnation of the member's generation or a later one; the second, exactly that generation. */
rmc_job_member_t *rmc_view_find(const rmc_membership_t *membership, const rmc_name_t *pattern);
rmc_job_member_t *rmc_view_get(const rmc_membership_t *membership,
                               const rmc_incarnation_t *incarnation);

/* The same for any generation of the node with this id. */
rmc_job_member_t *rmc_view_find_id(const rmc_membership_t *membership, uint64_t id);

/* Whether the view has proof that the node with this id has ended. */
bool rmc_view_proves_end(const rmc_membership_t *membership, uint64_t id);

/* The next such node that is no observer, in the order of joining; the first for NULL. */
rmc_job_member_t *rmc_view_next(const rmc_membership_t *membership, const rmc_job_member_t *member);

/* Finds the member, which may have gone, or notes a node whose join may be on its way. `*out` is
 * NULL if a later generation is known, or the node is this one. */
int rmc_view_learn(rmc_membership_t *membership, const rmc_member_record_t *record,
                   rmc_job_member_t **out);

/* Whether that generation is known to have gone. If so, gives the cause. */
bool rmc_view_has_departed(const rmc_membership_t *membership, const rmc_incarnation_t *incarnation,
                           rmc_departure_t *how);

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

/* Whether the node's join has taken effect here. Until then the program must not hear of the node.
 */
bool rmc_member_has_joined(const rmc_job_member_t *member);
/* Whether the program has been told of its join, or will be. */
bool rmc_member_is_announced(const rmc_job_member_t *member);
/* A member's messages wait until the program has been told of its join. */
bool rmc_member_may_deliver(const rmc_job_member_t *member);

/* Whether the member has left the view. If so, and `how` is not NULL, gives the cause. */
bool rmc_member_is_gone(const rmc_job_member_t *member, rmc_departure_t *how);

/* The same, or this node has proof that the member is about to. */
bool rmc_member_has_ended(const rmc_job_member_t *member, rmc_departure_t *how);

bool rmc_member_is_unreachable(const rmc_job_member_t *member);

/* Whether the member is on this host, and reached through the local transport. */
bool rmc_record_is_neighbour(const rmc_member_record_t *record, const rmc_membership_t *membership);

/* Whether it may have read some of this node's streams in an earlier generation of either node. */
bool rmc_member_has_returned(const rmc_job_member_t *member);

/* Rises with each join that takes effect here. */
uint32_t rmc_member_serial(const rmc_job_member_t *member);

/* A member's departure is raised, and the member freed, only once nothing refers to it. The second
 * accepts NULL. */
rmc_job_member_t *rmc_member_ref(rmc_job_member_t *member);
void rmc_member_unref(rmc_membership_t *membership, rmc_job_member_t *member);

#endif
