/* Barriers, gathers and reductions. Contributions go up a tree and are merged on their way, and the
 * release comes down, with the result if every rank gets it.
 *
 * Each call has a call id, which is its operation's id, and every message that ends a call names
 * that id. So a message for an earlier call or an earlier incarnation cannot end the call. */
#ifndef RMC_SERVICES_COLLECTIVE_COLLECTIVE_H
#define RMC_SERVICES_COLLECTIVE_COLLECTIVE_H

#include "services/collective/reduction.h"
#include "services/group.h"
#include "services/services.h"

typedef enum rmc_collective_type {
    RMC_BARRIER,
    RMC_ALLGATHER,
    RMC_GATHER,
    RMC_ALLREDUCE,
    RMC_REDUCE,
} rmc_collective_type_t;

/* Two ranks whose calls differ. Both are 0 if there are none. */
typedef struct rmc_mismatch {
    uint32_t ranks[2];
} rmc_mismatch_t;

static inline bool rmc_is_mismatch(rmc_mismatch_t mismatch)
{
    return mismatch.ranks[0] != mismatch.ranks[1];
}

typedef enum rmc_contribution_state {
    RMC_UNCLAIMED, /* this node has yet to make the call, or has another tree */
    RMC_ATTACHED,  /* to this node's call, which is gathering */
    RMC_SENT_UP,   /* as a part of this node's contribution */
    RMC_ORPHANED,  /* sent up by a call that was then cancelled; the outcome is still passed on */
} rmc_contribution_state_t;

/* A child's report that every rank of its subtree has made the call, with their data. */
typedef struct rmc_contribution {
    uint64_t key;
    uint64_t call_id;
    rmc_name_t child;
    uint64_t layout;    /* of the child's tree */
    uint64_t signature; /* of the child's call */
    rmc_mismatch_t mismatch;
    rmc_release_route_t route; /* on which the child expects its release */
    bool complete;             /* the last frame has arrived */
    rmc_wire_t data;

    rmc_contribution_state_t state;
    uint64_t owner_id; /* this node's call, unless unclaimed */
    uint32_t slot;     /* which of that call's children it is from */
    /* If orphaned, the member from which the outcome will come. */
    uint32_t parent_rank;
    uint64_t parent_identity;
    LIST_ENTRY(rmc_contribution) in_bucket;
} rmc_contribution_t;

typedef enum rmc_phase {
    RMC_GATHERING,   /* waiting for children; nobody is released yet */
    RMC_CONTRIBUTED, /* sent to the parent, which alone knows the outcome */
    RMC_RELEASING,
} rmc_phase_t;

/* As an identity: the member has left or failed, and has not been restarted yet. */
#define RMC_AWAITING_RESTART 1U

typedef struct rmc_collective {
    rmc_operation_t operation;

    /* The call. */
    rmc_collective_type_t type;
    uint64_t name_digest;
    uint64_t signature; /* a digest of the arguments that all ranks must agree on */
    uint32_t root_rank; /* of a gather or a reduce */
    rmc_order_t order;
    rmc_reducer_t reducer;
    rmc_wire_t own_data;
    bool is_whole_job;
    bool awaits_restarts;
    void (*on_answer)(const rmc_answer_t *answer, void *arg);
    void *arg;
    uint64_t deadline_ns;
    uint64_t provisional_from_ns; /* until then, it does not contribute to a provisional tree */

    /* This node's part in the tree. */
    rmc_tree_t *tree;
    uint32_t place;
    uint32_t child_count;
    uint32_t children[RMC_TREE_CHILDREN_MAX]; /* their places */
    uint64_t view;                            /* as the members were looked up */
    /* 0 for a member that has yet to join. */
    uint64_t parent_identity;
    uint64_t child_identities[RMC_TREE_CHILDREN_MAX];

    rmc_phase_t phase;
    uint64_t arrived; /* a bit for each child whose contribution is attached and complete */
    uint32_t delivered;
    /* The lane stands in for a channel that is not ready, unless the call awaits the channel. */
    rmc_release_route_t route;
    bool awaits_channel;
    bool reported_departure;
    bool asked_to_restart;
    struct rmc_absentee_search *search;
} rmc_collective_t;

/* What `start` of rmc_collective_kind takes. */
typedef struct rmc_collective_args {
    rmc_collective_type_t type;
    const char *name;
    const rmc_collective_opts_t *opts;
    uint32_t root;
    const void *data;
    size_t count; /* of bytes, or of a reduction's items */
    const rmc_reduction_t *reduction;
} rmc_collective_args_t;

extern const rmc_operation_kind_t rmc_collective_kind;

static inline const char *rmc_release_channel_name(rmc_release_route_t route)
{
    return route == RMC_BY_SHORT_CHANNEL ? "rmcast/releases" : "rmcast/long-releases";
}

static inline bool rmc_collective_gathers(const rmc_collective_t *collective)
{
    return collective->type == RMC_ALLGATHER || collective->type == RMC_GATHER;
}

static inline bool rmc_collective_reduces(const rmc_collective_t *collective)
{
    return collective->type == RMC_ALLREDUCE || collective->type == RMC_REDUCE;
}

/* Whether only the root gets the result. */
static inline bool rmc_collective_is_rooted(const rmc_collective_t *collective)
{
    return collective->type == RMC_GATHER || collective->type == RMC_REDUCE;
}

static inline rmc_name_t rmc_collective_member(const rmc_collective_t *collective, uint32_t place)
{
    return (rmc_name_t){.job = collective->operation.services->self.job,
                        .rank = rmc_tree_rank(collective->tree, place)};
}

static inline uint32_t rmc_collective_parent_place(const rmc_collective_t *collective)
{
    return collective->tree->places[collective->place].parent;
}

static inline rmc_name_t rmc_collective_parent(const rmc_collective_t *collective)
{
    return rmc_collective_member(collective, rmc_collective_parent_place(collective));
}

/* collective.c */

/* For rmc_operations_cancel. */
bool rmc_collective_has_name(const rmc_operation_t *operation, const void *name);

/* These two come before and after the operations have had the event. */
void rmc_release_channels_on_event(rmc_services_t *services, const rmc_event_t *event);
void rmc_collectives_on_event(rmc_services_t *services, const rmc_event_t *event);
void rmc_collectives_fini(rmc_services_t *services);

/* begin.c */

/* Gives a reference to the tree that the call would have among `ranks`. */
int rmc_collective_find_tree(const rmc_collective_t *collective, const rmc_ranks_t *ranks,
                             rmc_tree_t **out);

/* Takes this node's place in the collective's tree, and contributes if it can. May finish the
 * collective. */
int rmc_collective_begin(rmc_collective_t *collective);

/* members.c: which members have gone, and the incarnations of the parent and the children. */

/* Returns RMC_EPEER if it has blamed members that are gone. */
int rmc_collective_look_up_members(rmc_collective_t *collective);

/* NULL unless the member is the parent or a child. */
uint64_t *rmc_collective_identity(rmc_collective_t *collective, uint32_t place);

/* Whether the event is of a member's incarnation that the collective counts on. */
bool rmc_collective_counts_on(rmc_collective_t *collective, uint32_t place,
                              const rmc_event_t *departure);
void rmc_collectives_note_departure(rmc_services_t *services, uint32_t rank);

/* restart.c */

/* The whole job's ranks, or the members' hosts, may have changed. */
void rmc_collective_check_tree(rmc_collective_t *collective);

/* Takes a cancelled call back, so that the other ranks go on waiting. */
void rmc_collective_withdraw(rmc_collective_t *collective);

void rmc_collective_on_restart(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                               rmc_wire_t *wire);

/* contribution.c */

/* The child's contribution with this call id, or NULL. */
rmc_contribution_t *rmc_contribution_find(rmc_services_t *services, uint64_t key, uint64_t call_id,
                                          const rmc_name_t *child);

/* The same, but makes it if need be, in place of one that this node has not sent up. NULL without
 * memory. */
rmc_contribution_t *rmc_contribution_get(rmc_services_t *services, uint64_t key, uint64_t call_id,
                                         const rmc_name_t *child);

/* Lists the contributions that this node's call has claimed, and returns how many there are. */
uint32_t rmc_contributions_of(rmc_services_t *services, uint64_t key, uint64_t owner_id,
                              rmc_contribution_t *list[RMC_TREE_CHILDREN_MAX]);

/* The unfinished call that has claimed the contribution, or NULL. */
rmc_collective_t *rmc_contribution_owner(rmc_services_t *services,
                                         const rmc_contribution_t *contribution);

void rmc_contribution_drop(rmc_services_t *services, rmc_contribution_t *contribution);

/* Visits every contribution. `visit` may drop the one that it is given. */
void rmc_contributions_visit(rmc_services_t *services,
                             void (*visit)(rmc_services_t *, rmc_contribution_t *, const void *),
                             const void *arg);

/* Does nothing unless the contribution is complete, was made for the same tree, and is from the
 * current incarnation of one of the children. */
void rmc_collective_attach(rmc_collective_t *collective, rmc_contribution_t *contribution);
void rmc_collective_attach_all(rmc_collective_t *collective);

/* Leaves the contributions of a call that is gathering for a later call. */
void rmc_collective_detach_all(rmc_collective_t *collective);

/* contribute.c: the way up. */

/* Notes that a call begins or a contribution has come. If that ends a pause, no contribution is
 * sent on until the node has read its backlog, which takes some alarms. */
void rmc_collectives_note_activity(rmc_services_t *services);
void rmc_collectives_on_alarm(rmc_services_t *services);

/* Once every child has contributed, sends to the parent or, at the root, releases. */
void rmc_collective_advance(rmc_collective_t *collective);

void rmc_collective_on_contribute(rmc_services_t *services, const rmc_message_t *message,
                                  uint64_t key, rmc_wire_t *wire);

/* release.c: the way down. */

/* For the root. `merged` is a partial result, or each rank's data in the order of the places. */
int rmc_collective_release(rmc_collective_t *collective, rmc_bytes_t merged);

void rmc_collective_on_release(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                               rmc_wire_t *wire);

/* failure.c */

/* Adds a rank that is at fault to the result. Call it in ascending order of rank. */
void rmc_collective_blame(rmc_collective_t *collective, uint32_t rank, int status);

void rmc_collective_fail_mismatch(rmc_collective_t *collective, rmc_mismatch_t mismatch);

/* Sends the failure of a finished collective to the call with this id. */
void rmc_collective_send_failure(rmc_collective_t *collective, const rmc_name_t *to,
                                 uint64_t call_id);

/* Sends the failure to the parent and the children that are waiting for this node. */
void rmc_collective_propagate_failure(rmc_collective_t *collective);

void rmc_collective_on_departure(rmc_collective_t *collective, uint32_t place);

/* Fails the children of a cancelled call, which see `rank` as gone. */
void rmc_orphans_fail(rmc_services_t *services, uint64_t key, uint64_t owner_id, uint32_t rank);

/* Drops the contributions of a node that is gone, and fails the orphans that wait for it. */
void rmc_contributions_on_departure(rmc_services_t *services, const rmc_name_t *departed);

void rmc_collective_on_fail(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                            rmc_wire_t *wire);
void rmc_collective_on_departed_report(rmc_services_t *services, const rmc_message_t *message,
                                       uint64_t key, rmc_wire_t *wire);

/* absentee_search.c: which ranks never made the call? */

/* Begins the search or, on a later timeout, marks the ranks that have not answered as absent. */
void rmc_absentee_search_on_due(rmc_collective_t *collective);
void rmc_collective_on_search(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                              rmc_wire_t *wire);
void rmc_collective_on_present(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                               rmc_wire_t *wire);

#endif
