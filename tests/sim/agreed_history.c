/* One history: no group may be founded while a majority of another's voters has the channel open.
 * This goes by the processes that really run, and not by what any node believes. */
#include "agreed_app.h"

#include "runtime/node.h"

bool agreed_group_is_alive(const agreed_group_t *group, const sim_process_t *lost)
{
    unsigned alive = 0;

    for (unsigned i = 0; i < group->voter_count; i++) {
        const agreed_app_t *voter = group->voters[i];
        alive += voter != NULL && agreed_is_open(voter) && voter->process != lost;
    }
    return !group->has_ended && 2 * alive > group->voter_count;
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

/* NULL if the voter has given its place up already. */
static const agreed_app_t *find_voter(const agreed_record_t *record,
                                      const rmc_epoch_member_t *voter)
{
    for (unsigned i = 0; i < record->app_count; i++) {
        const agreed_app_t *app = record->apps[i];
        if (agreed_is_open(app) && app->process->id == rmc_member_id(voter) &&
            rmc_replica_join_id(agreed_replica(app)) == voter->join_id)
            return app;
    }
    return NULL;
}

static void take_voters(const agreed_record_t *record, agreed_group_t *group,
                        const rmc_epoch_t *epoch)
{
    if (epoch->id <= group->epoch)
        return;
    group->epoch = epoch->id;
    group->voter_count = epoch->voter_count;
    for (uint32_t slot = 0; slot < epoch->voter_count; slot++) {
        group->voters[slot] = find_voter(record, &epoch->members[epoch->voters[slot]]);
        group->join_ids[slot] = epoch->members[epoch->voters[slot]].join_id;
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

/* A voter that finds that it cannot catch up leaves the group by itself. */
static void drop_voter(agreed_record_t *record, const agreed_app_t *app)
{
    for (agreed_group_t *group = record->latest_group; group != NULL; group = group->earlier) {
        for (unsigned i = 0; i < group->voter_count; i++)
            group->voters[i] = group->voters[i] == app ? NULL : group->voters[i];
    }
}

/* So does one that takes a new join id before it has heard that it is a member. */
static void drop_unaware_voter(agreed_record_t *record, const agreed_app_t *app)
{
    for (agreed_group_t *group = record->latest_group; group != NULL; group = group->earlier) {
        for (unsigned i = 0; i < group->voter_count && group->has_started; i++) {
            if (group->voters[i] == app && !holds_place(group, i) &&
                (int32_t)(group->join_ids[i] - app->member_join_id) > 0)
                group->voters[i] = NULL;
        }
    }
}

static void watch(agreed_record_t *record, agreed_app_t *app)
{
    const rmc_endpoint_t *endpoint = &rmc_agreed_of(app->channel)->endpoint;
    const rmc_replica_t *replica = &endpoint->replica;

    if (rmc_replica_is_member(replica))
        app->member_join_id = rmc_replica_join_id(replica);
    else
        drop_unaware_voter(record, app);
    if (endpoint->founding.claim != 0) {
        agreed_group_t *group = find_group(record, endpoint->founding.claim);
        group->has_ended = false;
        group->is_ignorant = lacks_last_group(record, app->process);
        if (group->voter_count == 0)
            group->voters[group->voter_count++] = app;
        if (endpoint->founding.first != NULL)
            take_voters(record, group, endpoint->founding.first);
    } else if (rmc_replica_is_member(replica)) {
        agreed_group_t *group = find_group(record, rmc_replica_group(replica));
        take_voters(record, group, rmc_replica_epoch(replica));
        if (!group->has_started)
            on_start(record, app, group);
    } else if (rmc_replica_state(replica) == RMC_REPLICA_REMOVED) {
        drop_voter(record, app);
    }
}

void agreed_watch_groups(agreed_record_t *record)
{
    for (agreed_group_t *group = record->latest_group; group != NULL; group = group->earlier)
        group->has_ended |= !group->has_started;
    for (unsigned i = 0; i < record->app_count; i++) {
        if (agreed_is_open(record->apps[i]))
            watch(record, record->apps[i]);
    }
}
