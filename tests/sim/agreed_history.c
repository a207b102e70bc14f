/* One history: no group may be founded while a majority of another's voters has the channel open.
 * This goes by the processes that really run, and not by what any node believes. */
#include "agreed_app.h"

#include "runtime/node.h"

static bool is_known(const agreed_group_t *group)
{
    for (unsigned i = 0; i < SIM_PROCESSES_MAX; i++) {
        if (group->known_to[i] != NULL && group->known_to[i]->alive)
            return true;
    }
    return false;
}

bool agreed_group_is_alive(const agreed_group_t *group, const sim_process_t *lost)
{
    const agreed_group_t *known = group;
    unsigned alive = 0;

    /* An epoch that only the dead have had can begin only if the one before decides it again. */
    while (known->last_epoch != NULL && !is_known(known))
        known = known->last_epoch;
    for (unsigned i = 0; i < known->voter_count; i++) {
        const agreed_app_t *voter = known->voters[i];
        alive += agreed_is_open(voter) && !voter->lost_rank && voter->process != lost;
    }
    return !group->has_ended && 2 * alive > known->voter_count;
}

static bool holds_place(const agreed_group_t *group, unsigned slot)
{
    return agreed_is_open(group->voters[slot]) &&
           rmc_replica_join_id(agreed_replica(group->voters[slot])) == group->join_ids[slot];
}

bool agreed_any_group_can_run(const agreed_record_t *record)
{
    for (const agreed_group_t *group = record->latest_group; group != NULL;
         group = group->earlier) {
        unsigned places = 0;
        for (unsigned slot = 0; slot < group->voter_count; slot++)
            places += holds_place(group, slot) &&
                      rmc_replica_is_member(agreed_replica(group->voters[slot]));
        if (group->has_started && !group->has_ended && 2 * places > group->voter_count)
            return true;
    }
    return false;
}

bool agreed_knows_of(const sim_process_t *process, const agreed_group_t *group)
{
    const rmc_channel_record_t *at = NULL;

    while (process->node != NULL && !process->closing &&
           (at = rmc_channel_records_next(rmc_node_membership(process->node), at)) != NULL) {
        if (rmc_epoch_group(at->epoch) == rmc_epoch_group(group->epoch))
            return true;
    }
    return false;
}

static agreed_group_t *find_group(agreed_record_t *record, uint32_t id)
{
    for (agreed_group_t *group = record->latest_group; group != NULL; group = group->earlier) {
        if (rmc_epoch_group(group->epoch) == id)
            return group;
    }
    agreed_group_t *group = sim_allocate(record->sim, sizeof *group);
    *group = (agreed_group_t){.earlier = record->latest_group, .epoch = rmc_epoch_id(id, 0)};
    return record->latest_group = group;
}

/* The slot is empty if the voter has given its place up already. */
static void add_voter(const agreed_record_t *record, agreed_group_t *group, uint64_t id,
                      uint32_t join_id)
{
    unsigned slot = group->voter_count++;

    group->voters[slot] = NULL;
    group->join_ids[slot] = join_id;
    group->has_yielded[slot] = false;
    for (unsigned i = 0; i < record->app_count; i++) {
        const agreed_app_t *app = record->apps[i];
        if (agreed_is_open(app) && app->process->id == id &&
            rmc_replica_join_id(agreed_replica(app)) == join_id)
            group->voters[slot] = app;
    }
}

/* The process has had that epoch. Returns whether the epoch is new, and needs its voters. */
static bool note_epoch(const sim_process_t *process, agreed_group_t *group, uint64_t epoch)
{
    bool is_new = epoch > group->epoch;

    if (is_new) {
        if (group->has_started)
            group->last_epoch =
                memcpy(sim_allocate(process->sim, sizeof *group), group, sizeof *group);
        memset(group->known_to, 0, sizeof group->known_to);
        group->epoch = epoch;
        group->voter_count = 0;
    }
    if (epoch == group->epoch)
        group->known_to[process->index] = process;
    return is_new;
}

static void take_voters(const agreed_app_t *app, agreed_group_t *group, const rmc_epoch_t *epoch)
{
    const agreed_record_t *record = app->record;

    if (!note_epoch(app->process, group, epoch->id))
        return;
    for (uint32_t slot = 0; slot < epoch->voter_count; slot++) {
        const rmc_epoch_member_t *voter = &epoch->members[epoch->voters[slot]];
        add_voter(record, group, rmc_member_id(voter), voter->join_id);
    }
}

static void on_start(agreed_record_t *record, const agreed_app_t *founder, agreed_group_t *group)
{
    for (agreed_group_t *old = record->latest_group; old != NULL; old = old->earlier) {
        if (!old->has_started)
            continue;
        if (!record->may_found_twice && !old->is_ignorant && agreed_group_is_alive(old, NULL))
            sim_fail(record->sim, "p%u founds a second history", founder->process->index);
        old->has_ended |= !record->may_found_twice;
    }
    group->has_started = true;
    group->has_ended = false;
    record->foundings++;
    record->has_forgotten |= group->is_ignorant;
}

static bool lacks_last_group(const agreed_record_t *record, const sim_process_t *process)
{
    for (const agreed_group_t *old = record->latest_group; old != NULL; old = old->earlier) {
        if (old->has_started)
            return !agreed_knows_of(process, old);
    }
    return false;
}

/* A group may pass through an epoch within one step, which then only its record shows. */
static void take_recorded_voters(agreed_record_t *record, const sim_process_t *process)
{
    const rmc_channel_record_t *at = NULL;

    while ((at = rmc_channel_records_next(rmc_node_membership(process->node), at)) != NULL) {
        agreed_group_t *group = find_group(record, rmc_epoch_group(at->epoch));
        if (!(at->flags & RMC_RECORD_STARTED) || !note_epoch(process, group, at->epoch))
            continue;
        for (unsigned slot = 0; slot < at->voter_count; slot++)
            add_voter(record, group, at->voters[slot].id, at->voters[slot].join_id);
    }
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
void __real_rmc_replica_yield(rmc_replica_t *replica, const char *why);
void __wrap_rmc_replica_yield(rmc_replica_t *replica, const char *why);
void __wrap_rmc_replica_yield(rmc_replica_t *replica, const char *why)
{
    sim_process_t *process = sim_heap_switch(NULL);

    process->yielded_join_id = rmc_replica_join_id(replica);
    sim_heap_switch(process);
    __real_rmc_replica_yield(replica, why);
}
// NOLINTEND(bugprone-reserved-identifier)

/* A voter that was removed, or never heard of its admission, has left its group. One that has
 * merely taken the group to be dead still counts, since it may be wrong. */
static void drop_voters(agreed_group_t *group)
{
    for (unsigned slot = 0; slot < group->voter_count && group->has_started; slot++) {
        const agreed_app_t *voter = group->voters[slot];
        if (!agreed_is_open(voter) || group->has_yielded[slot])
            continue;
        group->has_yielded[slot] = voter->process->yielded_join_id == group->join_ids[slot];
        if (!group->has_yielded[slot] &&
            (!holds_place(group, slot) ||
             rmc_replica_state(agreed_replica(voter)) == RMC_REPLICA_REMOVED))
            group->voters[slot] = NULL;
    }
}

static void watch(agreed_record_t *record, agreed_app_t *app)
{
    const rmc_endpoint_t *endpoint = &rmc_agreed_of(app->channel)->endpoint;
    const rmc_replica_t *replica = &endpoint->replica;

    take_recorded_voters(record, app->process);
    if (endpoint->founding.claim != 0) {
        agreed_group_t *group = find_group(record, endpoint->founding.claim);
        group->has_ended = false;
        group->is_ignorant = lacks_last_group(record, app->process);
        if (group->voter_count == 0)
            group->voters[group->voter_count++] = app;
        if (endpoint->founding.first != NULL)
            take_voters(app, group, endpoint->founding.first);
    } else if (rmc_replica_is_member(replica)) {
        agreed_group_t *group = find_group(record, rmc_replica_group(replica));
        take_voters(app, group, rmc_replica_epoch(replica));
        if (!group->has_started)
            on_start(record, app, group);
    }
}

void agreed_watch_groups(agreed_record_t *record)
{
    for (agreed_group_t *group = record->latest_group; group != NULL; group = group->earlier) {
        group->has_ended |= !group->has_started;
        drop_voters(group);
    }
    for (unsigned i = 0; i < record->app_count; i++) {
        if (agreed_is_open(record->apps[i]))
            watch(record, record->apps[i]);
    }
}
