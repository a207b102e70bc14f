/* Barrier and allgather. Contributions go up a tree, and the release comes down. A barrier is an
 * allgather whose contributions carry no data.
 *
 * Each call has a call id, which is its operation's id, and every message that ends a call names
 * that id. So a message for an earlier call or an earlier incarnation cannot end the call. */
#ifndef RMC_SERVICES_COLLECTIVE_COLLECTIVE_H
#define RMC_SERVICES_COLLECTIVE_COLLECTIVE_H

#include "services/collective/tree.h"
#include "services/services.h"

/* A child's report that every rank of its subtree has made the call, with their data. A
 * contribution may arrive before this node makes its own call. */
typedef struct rmc_contribution {
    uint64_t key;
    uint64_t call_id;
    rmc_name_t child;
    bool by_channel; /* the child expects its release on the RMC_RELEASES channel */
    bool complete;   /* the last frame has arrived */
    rmc_wire_t parts;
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
    uint64_t name_hash;
    rmc_ranks_t ranks;
    uint64_t view; /* as the members were looked up */
    /* 0 for a member that has yet to join. */
    uint64_t parent_identity;
    uint64_t child_identities[RMC_TREE_RADIX_MAX];
    rmc_subtree_t subtree;
    rmc_phase_t phase;
    bool is_allgather;
    bool is_whole_job;
    bool awaits_restarts;
    bool awaits_join; /* the job may be larger than this node alone */
    bool by_channel;
    bool reported_departure;
    bool asked_to_restart;
    rmc_contribution_t *children[RMC_TREE_RADIX_MAX];

    rmc_wire_t own_part;
    uint32_t delivered;
    void (*on_answer)(const rmc_answer_t *answer, void *arg);
    void *arg;

    struct rmc_absentee_search *search;
} rmc_collective_t;

/* What `start` of rmc_collective_kind takes. */
typedef struct rmc_collective_args {
    const char *name;
    bool is_allgather;
    const void *data;
    size_t size;
    const rmc_collective_opts_t *opts;
} rmc_collective_args_t;

extern const rmc_operation_kind_t rmc_collective_kind;

static inline rmc_name_t rmc_collective_member(const rmc_collective_t *collective, uint32_t index)
{
    return (rmc_name_t){.job = collective->operation.services->self.job,
                        .rank = rmc_ranks_at(&collective->ranks, index)};
}

static inline bool rmc_collective_has_child(const rmc_collective_t *collective, uint32_t child)
{
    return collective->children[child] != NULL && collective->children[child]->complete;
}

/* collective.c */

/* Takes this node's place among `ranks`, and contributes if it can. May finish the collective. */
int rmc_collective_begin(rmc_collective_t *collective);
void rmc_collectives_on_event(rmc_services_t *services, const rmc_event_t *event);
void rmc_collectives_fini(rmc_services_t *services);

/* members.c: which members have gone, and the incarnations of the parent and the children. */

/* Returns RMC_EPEER if it has blamed members that are gone. */
int rmc_collective_look_up_members(rmc_collective_t *collective);

/* NULL unless the member is the parent or a child. */
uint64_t *rmc_collective_identity(rmc_collective_t *collective, uint32_t index);

/* Whether the event is of a member's incarnation that the collective counts on. */
bool rmc_collective_counts_on(rmc_collective_t *collective, uint32_t index,
                              const rmc_event_t *departure);
void rmc_collectives_note_departure(rmc_services_t *services, uint32_t rank);

/* resize.c */

void rmc_collective_on_resized(rmc_collective_t *collective);
void rmc_collective_on_restart(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                               rmc_wire_t *wire);

/* contribution.c */

/* Attaches the contributions that arrived before the call. */
void rmc_collective_attach_all(rmc_collective_t *collective);

rmc_contribution_t *rmc_contribution_find(rmc_services_t *services, uint64_t key,
                                          const rmc_name_t *child);

/* Returns the collective to which the contribution was attached, or NULL. */
rmc_collective_t *rmc_contribution_drop(rmc_services_t *services, rmc_contribution_t *contribution);
/* Drops the contributions of `child`, or of every child if `child` is NULL. */
void rmc_contributions_drop_all(rmc_services_t *services, const rmc_name_t *child);
void rmc_contribution_destroy(rmc_contribution_t *contribution);

/* Finds the child's contribution to this call, or makes it in place of one to an earlier call. NULL
 * without memory. */
rmc_contribution_t *rmc_contribution_get(rmc_services_t *services, uint64_t key, uint64_t call_id,
                                         const rmc_name_t *child);
/* Does nothing unless the contribution is from the current incarnation of one of the children. */
void rmc_collective_attach(rmc_collective_t *collective, rmc_contribution_t *contribution);

/* exchange.c: gathering and release. */

/* Once every child has contributed, sends to the parent or, at the root, releases. */
void rmc_collective_advance(rmc_collective_t *collective);

void rmc_collective_on_contribute(rmc_services_t *services, const rmc_message_t *message,
                                  uint64_t key, rmc_wire_t *wire);
void rmc_collective_on_release(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                               rmc_wire_t *wire);

/* failure.c */

/* Adds a rank that is at fault to the result. Call it in ascending order of rank. */
void rmc_collective_blame(rmc_collective_t *collective, uint32_t rank, int status);

/* Sends the failure of a finished collective to the call with this id. */
void rmc_collective_send_failure(rmc_collective_t *collective, const rmc_name_t *to,
                                 uint64_t call_id);

/* Sends the failure to the parent and the children that are waiting for this node. */
void rmc_collective_propagate_failure(rmc_collective_t *collective);

void rmc_collective_on_departure(rmc_collective_t *collective, uint32_t index);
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

/* The channel on which the root of a small job releases all ranks with one message. */
#define RMC_RELEASES "rmcast/releases"

#endif
