/* This member's own messages: what has become of them, and which members hold them up. */
#include "agreed/replica_parts.h"

#include <stdlib.h>

uint8_t *rmc_replica_compose(rmc_replica_t *replica, rmc_tag_t tag, unsigned kind, size_t size)
{
    rmc_entry_log_t *outbox = &replica->outbox.log;
    rmc_msg_header_t header = {
        .type = RMC_MSG_SUBMIT, .kind = (uint8_t)kind, .tag = tag, .number = outbox->end};
    uint8_t *msg = rmc_entry_log_append(outbox, RMC_MSG_HEADER_SIZE + size);
    if (msg == NULL)
        return NULL;
    rmc_msg_header_write(msg, header);
    return msg + RMC_MSG_HEADER_SIZE;
}

void rmc_outbox_on_ordered(rmc_replica_t *replica, uint64_t position)
{
    rmc_replica_outbox_t *outbox = &replica->outbox;
    uint8_t *msg = rmc_entry_log_at(&outbox->log, outbox->ordered_seq)->bytes;
    rmc_msg_header_t header = rmc_msg_header_read(msg);

    header.position = position;
    rmc_msg_header_write(msg, header);
    outbox->ordered_seq++;
    outbox->submitted_seq = rmc_max(outbox->submitted_seq, outbox->ordered_seq);
    if (replica->view.epoch->receivers == 0)
        return;
    if (outbox->subscribed_until != header.number)
        outbox->subscribed_from = header.number;
    outbox->subscribed_until = outbox->ordered_seq;
}

uint64_t rmc_outbox_seq_at(const rmc_replica_t *replica, uint64_t position)
{
    const rmc_entry_log_t *log = &replica->outbox.log;
    uint64_t first = log->first;

    for (uint64_t end = replica->outbox.ordered_seq; first < end;) {
        uint64_t middle = first + (end - first) / 2;
        if (rmc_msg_header_read(rmc_entry_log_at(log, middle)->bytes).position < position)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

static int compare_ranks(const void *a, const void *b)
{
    return (*(const uint32_t *)a > *(const uint32_t *)b) -
           (*(const uint32_t *)a < *(const uint32_t *)b);
}

static void drop_expected_members(rmc_replica_t *replica)
{
    const rmc_epoch_t *epoch = replica->view.epoch;
    rmc_replica_outbox_t *outbox = &replica->outbox;

    for (uint32_t i = 0; epoch != NULL && i < epoch->count && outbox->expected_count > 0; i++) {
        uint32_t *found;
        while ((found = bsearch(&epoch->members[i].name.rank, outbox->expected,
                                outbox->expected_count, sizeof *found, compare_ranks)) != NULL) {
            const uint32_t *end = outbox->expected + outbox->expected_count--;
            memmove(found, found + 1, (size_t)(end - found - 1) * sizeof *found);
        }
    }
}

int rmc_replica_expect(rmc_replica_t *replica, const uint32_t *ranks, size_t count)
{
    rmc_replica_outbox_t *outbox = &replica->outbox;

    if (count == 0)
        return 0;
    assert(outbox->expected == NULL);
    outbox->expected = calloc(count, sizeof *ranks);
    if (outbox->expected == NULL)
        return RMC_ENOMEM;
    memcpy(outbox->expected, ranks, count * sizeof *ranks);
    qsort(outbox->expected, count, sizeof *ranks, compare_ranks);
    outbox->expected_count = count;
    drop_expected_members(replica);
    return 0;
}

void rmc_outbox_on_epoch(rmc_replica_t *replica)
{
    replica->outbox.submitted_seq = replica->outbox.epoch_seq = replica->outbox.ordered_seq;
    drop_expected_members(replica);
}

uint64_t rmc_replica_consumed_by(const rmc_replica_t *replica, uint32_t index)
{
    const rmc_epoch_member_t *member = &replica->view.epoch->members[index];

    if (index == replica->view.own_index)
        return replica->ordering.consumed;
    const rmc_replica_peer_t *peer = rmc_replica_find_peer(replica, rmc_member_id(member));
    uint64_t consumed = rmc_max(member->joined_at, replica->ordering.settled);
    if (!(member->flags & RMC_ROLE_VOTES))
        consumed = rmc_max(consumed, replica->feed.confirmed);
    if (peer != NULL && peer->ack.join_id == member->join_id)
        consumed = rmc_max(consumed, peer->ack.consumed);
    return consumed;
}

/* The seq of the first message that the member at `index` is not known to have consumed. */
static uint64_t first_unconfirmed(const rmc_replica_t *replica, uint32_t index)
{
    if (!(replica->view.epoch->members[index].flags & RMC_ROLE_RECEIVES))
        return UINT64_MAX;
    /* Beyond `committed`, the member may have consumed a later epoch's entries instead of ours. */
    return rmc_outbox_seq_at(
        replica, rmc_min(rmc_replica_consumed_by(replica, index), replica->ordering.committed));
}

/* Voters hear from each other. Of any other member, only the orderer's word tells. */
static bool is_heard(const rmc_replica_t *replica, uint32_t index)
{
    return index == replica->view.own_index ||
           (replica->view.own_slot != RMC_NO_INDEX &&
            (replica->view.epoch->members[index].flags & RMC_ROLE_VOTES));
}

static bool is_named_laggard(const rmc_replica_t *replica, uint32_t index)
{
    const rmc_laggards_t *laggards = &replica->ordering.laggards;

    for (unsigned i = 0; i < laggards->count; i++) {
        if (laggards->ids[i] == rmc_member_id(&replica->view.epoch->members[index]))
            return true;
    }
    return false;
}

void rmc_replica_visit_behind(const rmc_replica_t *replica,
                              void (*visit)(const rmc_name_t *name, void *arg), void *arg)
{
    const rmc_epoch_t *epoch = replica->view.epoch;

    for (uint32_t i = 0; epoch != NULL && i < epoch->count; i++) {
        if (first_unconfirmed(replica, i) < replica->outbox.log.end &&
            (is_heard(replica, i) || replica->ordering.laggards.count == 0 ||
             is_named_laggard(replica, i)))
            visit(&epoch->members[i].name, arg);
    }
    for (size_t i = 0; i < replica->outbox.expected_count; i++)
        visit(&(rmc_name_t){.job = replica->settings.name.job, .rank = replica->outbox.expected[i]},
              arg);
}

static void report_undelivered(rmc_replica_t *replica, const rmc_name_t *peer, uint64_t first_seq,
                               uint64_t end_seq, int status)
{
    if (first_seq < end_seq)
        replica->settings.ops->report(replica, &(rmc_event_t){.kind = RMC_EVENT_UNDELIVERED,
                                                              .status = status,
                                                              .peer = *peer,
                                                              .first_seq = first_seq,
                                                              .last_seq = end_seq - 1});
}

void rmc_outbox_on_removal(rmc_replica_t *replica, uint32_t index, const rmc_epoch_t *next)
{
    /* The proposer may have known more of how far the member came. */
    uint64_t first_seq = rmc_max(first_unconfirmed(replica, index),
                                 rmc_outbox_seq_at(replica, next->removed_consumed));

    report_undelivered(replica, &replica->view.epoch->members[index].name, first_seq,
                       replica->outbox.ordered_seq, RMC_EPEER);
}

/* Some of the messages may have been delivered, so none can be sent again. */
void rmc_outbox_abandon(rmc_replica_t *replica)
{
    const rmc_epoch_t *epoch = replica->view.epoch;
    rmc_replica_outbox_t *outbox = &replica->outbox;
    rmc_name_t anyone = {.job = replica->settings.name.job, .rank = RMC_RANK_NONE};
    int status = replica->admission.leaving ? RMC_ECLOSED : RMC_ENOQUORUM;
    uint64_t end_seq = outbox->log.end;

    for (uint32_t i = 0; epoch != NULL && i < epoch->count; i++)
        report_undelivered(replica, &epoch->members[i].name, first_unconfirmed(replica, i), end_seq,
                           status);
    if (epoch == NULL || epoch->receivers == 0)
        report_undelivered(replica, &anyone, outbox->log.first, end_seq, status);
    rmc_entry_log_reset(&outbox->log, end_seq);
    outbox->submitted_seq = outbox->ordered_seq = end_seq;
}

static bool holds_up(const rmc_replica_t *replica, uint32_t index)
{
    return is_heard(replica, index)
               ? rmc_replica_consumed_by(replica, index) <= replica->ordering.settled
               : is_named_laggard(replica, index);
}

/* Reports, and if the settings say so evicts, the members that keep messages from being settled. */
void rmc_outbox_run(rmc_replica_t *replica)
{
    const rmc_replica_settings_t *settings = &replica->settings;
    rmc_replica_outbox_t *outbox = &replica->outbox;
    uint64_t settled = replica->ordering.settled;
    bool held_up =
        rmc_replica_is_member(replica) && outbox->awaited && settled < replica->ordering.committed;

    outbox->stall_reported &= held_up && replica->timers.stall.progress == settled;
    bool stalled = rmc_replica_timer_expired(replica, &replica->timers.stall, held_up, settled,
                                             settings->stall_after_ns) &&
                   !outbox->stall_reported;
    bool overdue = rmc_replica_timer_expired(replica, &replica->timers.evict,
                                             held_up && settings->evict_after_ns > 0, settled,
                                             settings->evict_after_ns);

    for (uint32_t i = 0; (stalled || overdue) && i < replica->view.epoch->count; i++) {
        const rmc_name_t *name = &replica->view.epoch->members[i].name;
        if (!holds_up(replica, i))
            continue;
        outbox->stall_reported |= stalled;
        if (stalled)
            settings->ops->report(replica,
                                  &(rmc_event_t){.kind = RMC_EVENT_STALLED, .peer = *name});
        if (!overdue || rmc_replica_evict(replica, name) != 0)
            continue;
        RMC_TRACE_PEER(replica, name, "is evicted: it has consumed nothing for evict_after");
        rmc_replica_run_by(replica, replica->now_ns);
    }
}
