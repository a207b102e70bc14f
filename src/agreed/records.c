/* The channel's records in the job's view: reading them, and keeping that of this node's group up
 * to date. A record lists a group's voters, so that any node can tell whether the group may still
 * be running. */
#include "agreed/endpoint.h"

const rmc_channel_record_t *rmc_endpoint_next_record(const rmc_endpoint_t *endpoint,
                                                     const rmc_channel_record_t *record)
{
    return rmc_channel_records_next_of(endpoint->replicas->membership, endpoint->key, record);
}

static bool is_own(const rmc_endpoint_t *endpoint, const rmc_channel_record_t *record)
{
    return rmc_epoch_group(record->epoch) == rmc_replica_group(&endpoint->replica);
}

const rmc_channel_record_t *rmc_endpoint_own_record(const rmc_endpoint_t *endpoint)
{
    const rmc_channel_record_t *record = NULL;

    while ((record = rmc_endpoint_next_record(endpoint, record)) != NULL &&
           !is_own(endpoint, record))
        continue;
    return record;
}

static bool holds_place(const rmc_replica_t *replica, const rmc_channel_record_t *record,
                        const rmc_recorded_voter_t *voter)
{
    return rmc_replica_state(replica) <= RMC_REPLICA_MEMBER &&
           rmc_replica_group(replica) == rmc_epoch_group(record->epoch) &&
           rmc_replica_join_id(replica) == voter->join_id;
}

unsigned rmc_endpoint_present_voters(const rmc_endpoint_t *endpoint,
                                     const rmc_channel_record_t *record)
{
    unsigned present = 0;

    for (unsigned i = 0; i < record->voter_count; i++) {
        const rmc_recorded_voter_t *voter = &record->voters[i];
        rmc_opener_info_t opener;
        if (voter->id == rmc_own_id(endpoint->replicas->ctx)
                ? holds_place(&endpoint->replica, record, voter)
                : rmc_wiring_find_opener(&endpoint->replica, voter->id, &opener) ==
                          RMC_PRESENCE_NOTED &&
                      opener.note.join_id == voter->join_id)
            present |= 1U << i;
    }
    return present & ~(unsigned)record->closed;
}

/* A firewall's refusals can pass for a death, so a voter that is there again counts again. */
bool rmc_endpoint_record_is_live(const rmc_endpoint_t *endpoint, const rmc_channel_record_t *record)
{
    rmc_channel_record_t revised = *record;

    if (record->ended != 0)
        revised.ended &= (uint16_t)~rmc_endpoint_present_voters(endpoint, record);
    return !rmc_channel_record_is_dead(&revised);
}

bool rmc_endpoint_record_can_run(const rmc_endpoint_t *endpoint, const rmc_channel_record_t *record)
{
    return 2 * __builtin_popcount(rmc_endpoint_present_voters(endpoint, record)) >
           record->voter_count;
}

/* Of two groups that were founded apart, the one with the larger view wins, and then the one with
 * more epochs. */
static bool outranks(const rmc_channel_record_t *a, const rmc_channel_record_t *b)
{
    if ((a->flags ^ b->flags) & RMC_RECORD_STARTED)
        return a->flags & RMC_RECORD_STARTED;
    if (a->member_count != b->member_count)
        return a->member_count > b->member_count;
    if (rmc_epoch_ordinal(a->epoch) != rmc_epoch_ordinal(b->epoch))
        return rmc_epoch_ordinal(a->epoch) > rmc_epoch_ordinal(b->epoch);
    return a->epoch < b->epoch;
}

const rmc_channel_record_t *rmc_endpoint_best_other_record(const rmc_endpoint_t *endpoint)
{
    const rmc_channel_record_t *best = NULL;

    for (const rmc_channel_record_t *at = NULL; (at = rmc_endpoint_next_record(endpoint, at));) {
        if (!is_own(endpoint, at) && rmc_endpoint_record_is_live(endpoint, at) &&
            (best == NULL || outranks(at, best)))
            best = at;
    }
    return best;
}

uint32_t rmc_endpoint_last_generation(const rmc_endpoint_t *endpoint)
{
    uint32_t generation = 0;

    for (const rmc_channel_record_t *at = NULL; (at = rmc_endpoint_next_record(endpoint, at));)
        generation = (uint32_t)rmc_max(generation, at->generation);
    return generation;
}

rmc_channel_record_t rmc_endpoint_make_record(const rmc_endpoint_t *endpoint,
                                              const rmc_epoch_t *epoch, uint32_t generation)
{
    const rmc_replica_settings_t *settings = rmc_replica_settings(&endpoint->replica);
    rmc_channel_record_t record = {
        .channel = endpoint->key,
        .generation = generation,
        .size_setting = (uint32_t)rmc_random(&(uint64_t){settings->max_size}),
    };

    for (uint32_t i = 0; i < settings->voter_count; i++)
        record.voters_setting += (uint32_t)rmc_random(&(uint64_t){settings->voters[i]});
    if (epoch == NULL)
        return record;

    record.epoch = epoch->id;
    record.member_count = epoch->count;
    for (; record.voter_count < epoch->voter_count; record.voter_count++) {
        const rmc_epoch_member_t *voter = &epoch->members[epoch->voters[record.voter_count]];
        record.voters[record.voter_count] = rmc_channel_record_voter(
            endpoint->replicas->membership, rmc_member_id(voter), voter->join_id);
    }
    return record;
}

bool rmc_endpoint_publish(rmc_endpoint_t *endpoint, const rmc_channel_record_t *record)
{
    bool published = rmc_channel_records_publish(endpoint->replicas->membership, record) == 0;

    endpoint->must_retry |= !published;
    return published;
}

void rmc_endpoint_tell_job(rmc_endpoint_t *endpoint)
{
    const rmc_channel_record_t *record = rmc_endpoint_own_record(endpoint);
    const rmc_channel_t *feed = endpoint->wiring.feed_in;
    rmc_replica_job_t job = {
        .view = rmc_membership_view(endpoint->replicas->membership),
        .has_own_note = feed != NULL && rmc_subscription_is_listed(feed->shared.subscription),
    };

    if (record != NULL)
        job.record = *record;
    rmc_replica_set_job(&endpoint->replica, &job);
}

static bool has_voters_of(const rmc_channel_record_t *record, const rmc_epoch_t *epoch)
{
    for (uint32_t slot = 0; slot < epoch->voter_count && slot < record->voter_count; slot++) {
        const rmc_epoch_member_t *voter = &epoch->members[epoch->voters[slot]];
        if (record->voters[slot].id != rmc_member_id(voter) ||
            record->voters[slot].join_id != voter->join_id)
            return false;
    }
    return record->voter_count == epoch->voter_count;
}

/* Every record goes to every node, so an epoch is published only if it has other voters. */
static void publish_voters(rmc_endpoint_t *endpoint, const rmc_channel_record_t *own,
                           const rmc_epoch_t *epoch)
{
    bool ends_change = (own->flags & RMC_RECORD_CHANGING) && own->epoch < epoch->id;

    if (own->epoch > epoch->id ||
        ((own->flags & RMC_RECORD_STARTED) && has_voters_of(own, epoch) && !ends_change))
        return;

    rmc_channel_record_t record = rmc_endpoint_make_record(endpoint, epoch, own->generation);
    record.flags = RMC_RECORD_STARTED;
    /* The view may have forgotten a voter's address, which is needed to prove its end. */
    for (unsigned i = 0; i < record.voter_count; i++) {
        for (unsigned j = 0; j < own->voter_count && record.voters[i].address == 0; j++) {
            if (own->voters[j].id == record.voters[i].id)
                record.voters[i].address = own->voters[j].address;
        }
    }
    rmc_endpoint_publish(endpoint, &record);
}

/* The record must not pass for the group's last if this voter is cut off, or closes, just now. */
static void publish_acceptance(rmc_endpoint_t *endpoint, const rmc_channel_record_t *own)
{
    const rmc_epoch_t *epoch = rmc_replica_epoch(&endpoint->replica);
    const rmc_epoch_t *accepted = rmc_replica_accepted(&endpoint->replica);
    rmc_channel_record_t record = *own;

    if (accepted == NULL || own->epoch > epoch->id || !has_voters_of(own, epoch) ||
        has_voters_of(own, accepted))
        return;
    record.epoch = epoch->id;
    record.flags |= RMC_RECORD_CHANGING;
    rmc_endpoint_publish(endpoint, &record);
}

/* A node that took such a record to be running has dropped this group's as replaced. */
static bool has_dead_successor(const rmc_endpoint_t *endpoint, const rmc_channel_record_t *own)
{
    for (const rmc_channel_record_t *at = NULL; (at = rmc_endpoint_next_record(endpoint, at));) {
        if (at->generation > own->generation && (at->flags & RMC_RECORD_STARTED))
            return rmc_endpoint_record_is_live(endpoint, own);
    }
    return false;
}

/* Whether this group is to replace the others that may be running. It waits for a rival that is
 * only a claim, or that lacks its voters here: the job's sides may still be merging. */
static bool prevails(rmc_endpoint_t *endpoint, const rmc_channel_record_t *own,
                     const rmc_channel_record_t *rival)
{
    rmc_founding_t *founding = &endpoint->founding;

    if (rival == NULL || founding->rival_ns == 0)
        founding->rival_ns = rival != NULL ? rmc_now_ns(endpoint->replicas->ctx) : 0;
    if (rival == NULL)
        return false;
    if ((rival->flags & RMC_RECORD_STARTED) &&
        (outranks(own, rival) || rmc_endpoint_record_can_run(endpoint, rival)))
        return rmc_founding_is_due(endpoint, founding->rival_ns + 2 * RMC_AGREED_REVISE_NS) &&
               outranks(own, rival);
    return rmc_founding_is_due(
        endpoint, founding->rival_ns + rmc_replica_settings(&endpoint->replica)->dead_after_ns);
}

/* An orderer that has all its voters shows that the record is the latest, and none of them dead. */
static void revise(rmc_endpoint_t *endpoint, const rmc_channel_record_t *own)
{
    const rmc_epoch_t *epoch = rmc_replica_epoch(&endpoint->replica);
    const rmc_channel_record_t *rival = rmc_endpoint_best_other_record(endpoint);
    bool replaces =
        prevails(endpoint, own, rival) || (rival == NULL && has_dead_successor(endpoint, own));
    bool is_stale = (own->flags & RMC_RECORD_DOUBTED) || own->ended != 0 ||
                    (rival != NULL && own->member_count != epoch->count);

    if (!(replaces || is_stale) || !rmc_replica_has_all_voters(&endpoint->replica) ||
        !has_voters_of(own, epoch) ||
        !rmc_founding_is_due(endpoint, endpoint->founding.revised_ns + RMC_AGREED_REVISE_NS))
        return;

    rmc_channel_record_t record = rmc_endpoint_make_record(
        endpoint, epoch, replaces ? rmc_endpoint_last_generation(endpoint) + 1 : own->generation);
    record.flags = RMC_RECORD_STARTED;
    record.revision = own->revision + 1;
    record.epoch = own->epoch;
    endpoint->founding.revised_ns = rmc_now_ns(endpoint->replicas->ctx);
    rmc_endpoint_publish(endpoint, &record);
}

static bool lists(const rmc_channel_record_t *record, uint64_t id)
{
    for (unsigned i = 0; i < record->voter_count; i++) {
        if (record->voters[i].id == id)
            return true;
    }
    return false;
}

void rmc_endpoint_keep_record(rmc_endpoint_t *endpoint)
{
    rmc_replica_t *replica = &endpoint->replica;
    rmc_epoch_t *successor = rmc_replica_take_successor(replica);
    const rmc_channel_record_t *own = NULL;

    /* A voter that was removed must not leave behind a record in which it merely seems gone. */
    while (successor != NULL && (own = rmc_endpoint_next_record(endpoint, own)) != NULL) {
        if (rmc_epoch_group(own->epoch) == rmc_epoch_group(successor->id) &&
            lists(own, rmc_own_id(endpoint->replicas->ctx)))
            publish_voters(endpoint, own, successor);
    }
    rmc_epoch_hold(&successor, NULL);

    if (!rmc_replica_is_voter(replica) || (own = rmc_endpoint_own_record(endpoint)) == NULL)
        return;
    publish_voters(endpoint, own, rmc_replica_epoch(replica));
    publish_acceptance(endpoint, own);
    if (rmc_replica_is_orderer(replica))
        revise(endpoint, own);
}

static bool is_held(const rmc_replicas_t *replicas, const rmc_channel_record_t *record,
                    const rmc_recorded_voter_t *voter)
{
    RMC_LIST_EACH (rmc_endpoint_t, endpoint, &replicas->endpoints, in_replicas) {
        if (endpoint->key == record->channel && holds_place(&endpoint->replica, record, voter))
            return true;
    }
    return false;
}

/* Publishing a record that is known already needs no memory. */
void rmc_replicas_vouch(rmc_replicas_t *replicas)
{
    for (const rmc_channel_record_t *at = NULL;
         (at = rmc_channel_records_next(replicas->membership, at)) != NULL;) {
        for (unsigned i = 0; i < at->voter_count; i++) {
            if (at->voters[i].id != rmc_own_id(replicas->ctx) || (at->closed >> i & 1) ||
                is_held(replicas, at, &at->voters[i]))
                continue;
            rmc_channel_record_t record = *at;
            record.closed |= (uint16_t)(1U << i);
            rmc_channel_records_publish(replicas->membership, &record);
        }
    }
}
