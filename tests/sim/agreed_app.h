/* A program that uses an agreed channel, and the history against which its deliveries are checked.
 */
#ifndef TESTS_SIM_AGREED_APP_H
#define TESTS_SIM_AGREED_APP_H

#include "agreed/internal.h"
#include "world.h"

#define AGREED_SENDS_MAX 512 /* by one application */
#define AGREED_APPS_MAX 128

typedef struct agreed_app agreed_app_t;

typedef struct agreed_sent {
    struct agreed_sent *next; /* in its view */
    uint64_t sent_ns;
    size_t size;
    struct agreed_view *view; /* NULL until someone has delivered it */
    uint64_t delivered_by;    /* a bit for each member of that view */
    bool undelivered;         /* an UNDELIVERED event has covered it */
} agreed_sent_t;

/* A view and its messages, as the first member delivered them. The others must deliver the same. */
typedef struct agreed_view {
    struct agreed_view *earlier; /* of any group */
    uint64_t group_id;
    rmc_view_t view;
    rmc_leader_t leader;
    agreed_sent_t *first, *last;
    bool closed; /* a member has delivered the next view */
    bool has_digest;
    uint64_t digest; /* of the state at the start of the view */
} agreed_view_t;

/* All that descends from one founding, with the voters of the latest epoch that any node has had.
 */
typedef struct agreed_group {
    struct agreed_group *earlier;
    uint64_t epoch;
    const sim_process_t *known_to[SIM_PROCESSES_MAX]; /* those that have had that epoch */
    const struct agreed_group *last_epoch;            /* the group as it was before */
    const agreed_app_t *voters[RMC_VOTERS_MAX];
    uint32_t join_ids[RMC_VOTERS_MAX];
    bool has_yielded[RMC_VOTERS_MAX];
    unsigned voter_count;
    bool has_started; /* without this, it is a founder's claim */
    bool is_ignorant; /* its founder had no record of the group before it, which had died */
    bool has_ended;   /* the claim was withdrawn, or another group has rightly taken its place */
} agreed_group_t;

typedef struct agreed_record {
    sim_t *sim;
    agreed_view_t *latest;
    agreed_group_t *latest_group;
    agreed_app_t *apps[AGREED_APPS_MAX];
    unsigned app_count;

    bool majority_survives; /* no majority is ever lost, so nobody may get a loss event */
    bool may_found_twice;   /* neither size nor voters are known, or most ranks ran twice */
    bool has_forgotten;     /* some group is ignorant, so terms have begun anew */
    uint64_t split_from_ns, split_until_ns;
    uint64_t split_hosts; /* a bit for each host on one side */

    unsigned foundings; /* `groups` counts those that some program has had a view of */
    unsigned groups, views, messages, losses, transfers;
} agreed_record_t;

/* One opening of the channel. */
struct agreed_app {
    agreed_record_t *record;
    sim_process_t *process;
    rmc_channel_t *channel; /* NULL once it is closed */
    unsigned index;
    unsigned direction;
    bool keeps_state;
    bool paused;
    unsigned echoes; /* how many more messages it sends from its callback */

    agreed_view_t *view; /* NULL at first, and after a loss */
    agreed_sent_t *last;
    uint64_t next_seqs[AGREED_APPS_MAX]; /* of each sender; 0 until it has been heard */
    uint64_t digest;
    bool loaded;
    bool blocked;
    bool lost_rank;
    uint64_t term, group_id; /* of the last leader that it has seen */
    unsigned views, losses, stops, stalls, delivered;
    uint64_t delivered_ns;

    agreed_sent_t sent[AGREED_SENDS_MAX];
    uint64_t sent_count, completed;
};

agreed_record_t *agreed_record_create(sim_t *sim);

/* NULL if it ran out of memory. */
sim_process_t *agreed_spawn(agreed_record_t *record, unsigned host, uint32_t rank);
agreed_app_t *agreed_open(agreed_record_t *record, sim_process_t *process, unsigned direction,
                          bool keeps_state);
void agreed_close(agreed_app_t *app, int timeout_ms);
/* Returns whether the message was taken. */
bool agreed_send(agreed_app_t *app, size_t size);
void agreed_pause(agreed_app_t *app, bool paused);

static inline bool agreed_is_open(const agreed_app_t *app)
{
    return app != NULL && app->process->alive && !app->process->closing && app->channel != NULL;
}

static inline const rmc_replica_t *agreed_replica(const agreed_app_t *app)
{
    return &rmc_agreed_of(app->channel)->endpoint.replica;
}

/* Cuts the hosts with a bit in `hosts` off from the rest. */
void agreed_split(agreed_record_t *record, uint32_t hosts, uint64_t duration_ns);

/* Calls rmc_channel_refound, and so takes every group so far to have ended. */
int agreed_refound(agreed_app_t *app);

/* Whether the open applications share one view with no other member, and all their messages are
 * settled. */
bool agreed_is_settled(const agreed_record_t *record);

/* Runs until the open applications share one view with no other member, and all their messages are
 * settled. Fails the simulation if that takes longer. */
void agreed_settle(agreed_record_t *record, uint64_t within_ns);

/* agreed_history.c */

/* Call after each step. Fails the simulation if a group has been founded beside one whose voters
 * can still meet. */
void agreed_watch_groups(agreed_record_t *record);
/* Whether a majority of the group's voters has the channel open, even without `lost`, which may be
 * NULL. */
bool agreed_group_is_alive(const agreed_group_t *group, const sim_process_t *lost);
/* Whether a majority of some group's voters has neither ended nor given its places up. */
bool agreed_any_group_can_run(const agreed_record_t *record);
/* Whether the process holds the group's record. */
bool agreed_knows_of(const sim_process_t *process, const agreed_group_t *group);

/* Runs one seed: starts a job, injects faults, heals them, and checks that the job settles. */
sim_t *agreed_random_run(uint64_t seed, bool tree);

/* What the random runs so far have covered. */
typedef struct agreed_coverage {
    uint64_t groups, views, messages, losses, transfers;
    uint64_t crashes, crashes_in_view_change, partitions, partitions_in_view_change;
    uint64_t runs_with_one_history, moved_ranks, doubled_ranks, forced_foundings;
} agreed_coverage_t;

extern agreed_coverage_t agreed_coverage;

#endif
