/* Finding out whether every receiver has this node's messages, or newer ones. Receivers confirm
 * nothing unless they are asked: see receipts.c. */
#include "core/base/identity.h"
#include "core/latest/internal.h"

#include <stdlib.h>

int rmc_drain_init(rmc_latest_t *latest, const rmc_latest_opts_t *opts)
{
    rmc_drain_t *drain = &latest->drain;

    rmc_drain_fini(latest);
    *drain = (rmc_drain_t){.unrecorded_seq = UINT64_MAX, .evict_after_ns = opts->evict_after_ns};
    rmc_list_init(&drain->undelivered);
    if (opts->expect_count == 0)
        return 0;
    if ((drain->expected = calloc(opts->expect_count, sizeof *drain->expected)) == NULL)
        return RMC_ENOMEM;
    for (size_t i = 0; i < opts->expect_count; i++) {
        if (opts->expect[i] != rmc_own_name(latest->ctx)->rank)
            drain->expected[drain->expected_count++] = opts->expect[i];
    }
    return 0;
}

static void forget_answers(rmc_drain_t *drain)
{
    rmc_map_fini(&drain->given_up, NULL);
    rmc_map_fini(&drain->receipts, NULL);
    drain->next = 0;
    drain->has_reached = false;
}

void rmc_drain_fini(rmc_latest_t *latest)
{
    RMC_LIST_EACH (rmc_undelivered_t, range, &latest->drain.undelivered, in_queue)
        free(range);
    forget_answers(&latest->drain);
    free(latest->drain.expected);
}

static bool is_running(const rmc_drain_t *drain)
{
    return drain->end_seq > drain->acked.settled_seq;
}

static bool is_other_receiver(const rmc_roster_t *roster, uint32_t index)
{
    return index != roster->self && (roster->all[index].parts & RMC_PART_RECEIVES);
}

static bool awaits(const rmc_latest_t *latest, uint32_t index)
{
    const rmc_participant_t *participant = &latest->roster.all[index];

    return is_other_receiver(&latest->roster, index) &&
           rmc_map_get(&latest->drain.receipts, participant->key) == NULL &&
           rmc_map_get(&latest->drain.given_up, rmc_incarnation_id(&participant->incarnation)) ==
               NULL;
}

void rmc_drain_give_up(rmc_latest_t *latest, const rmc_name_t *receiver, int status)
{
    rmc_drain_t *drain = &latest->drain;
    uint64_t id = rmc_name_id(receiver);

    if (!is_running(drain) || rmc_map_get(&drain->given_up, id) != NULL)
        return;
    rmc_undelivered_t *range = malloc(sizeof *range);
    if (range == NULL || (id != 0 && rmc_map_put(&drain->given_up, id, drain) != 0)) {
        free(range);
        drain->unrecorded_seq = rmc_min(drain->unrecorded_seq, drain->acked.settled_seq);
        return;
    }
    *range = (rmc_undelivered_t){
        .receiver = *receiver, .first_seq = drain->acked.settled_seq, .end_seq = drain->end_seq};
    rmc_list_append(&drain->undelivered, &range->in_queue);
    rmc_context_raise(latest->ctx, &(rmc_event_t){.kind = RMC_EVENT_UNDELIVERED,
                                                  .status = status,
                                                  .channel = rmc_shared_handle(latest->channel),
                                                  .peer = *receiver,
                                                  .first_seq = range->first_seq,
                                                  .last_seq = drain->end_seq - 1});
    rmc_latest_wake(latest);
}

void rmc_drain_visit_behind(rmc_latest_t *latest, uint64_t end_seq,
                            void (*visit)(const rmc_name_t *name, void *arg), void *arg)
{
    const rmc_drain_t *drain = &latest->drain;

    if (end_seq <= drain->acked.settled_seq)
        return;
    for (uint32_t i = 0; i < latest->roster.count; i++) {
        rmc_name_t name = rmc_participant_name(&latest->roster.all[i], latest->ctx);
        if (end_seq > drain->end_seq ? is_other_receiver(&latest->roster, i) : awaits(latest, i))
            visit(&name, arg);
    }
    for (size_t i = 0; i < drain->expected_count; i++) {
        rmc_name_t name = rmc_rank_name(latest->ctx, drain->expected[i]);
        visit(&name, arg);
    }
}

/* Counts the drain's messages as having had a receiver. */
static void extend_subscribed(rmc_drain_t *drain)
{
    rmc_acked_state_t *acked = &drain->acked;

    if (acked->subscribed_until < acked->settled_seq) {
        /* Without memory the last run counts as having had no receiver, which claims no success. */
        rmc_undelivered_t *run = malloc(sizeof *run);
        if (run != NULL) {
            *run = (rmc_undelivered_t){.first_seq = acked->subscribed_from,
                                       .end_seq = acked->subscribed_until,
                                       .state = RMC_RANGE_SUBSCRIBED};
            rmc_list_append(&drain->undelivered, &run->in_queue);
        }
        acked->subscribed_from = acked->settled_seq;
    }
    acked->subscribed_until = drain->end_seq;
}

static void settle(rmc_latest_t *latest)
{
    rmc_drain_t *drain = &latest->drain;

    if (drain->has_reached || drain->closed_seq >= drain->end_seq ||
        (rmc_latest_hears_itself(latest) && !latest->observer))
        extend_subscribed(drain);
    drain->acked.settled_seq = drain->end_seq;
    forget_answers(drain);
    rmc_latest_make_news(latest);
}

static void time_out(const rmc_name_t *receiver, void *latest)
{
    rmc_drain_give_up(latest, receiver, RMC_ETIMEDOUT);
}

static void settle_without_the_rest(rmc_latest_t *latest)
{
    rmc_drain_t *drain = &latest->drain;

    /* A stale roster may lack a receiver. */
    if (latest->is_stale)
        drain->unrecorded_seq = rmc_min(drain->unrecorded_seq, drain->acked.settled_seq);
    rmc_drain_visit_behind(latest, drain->end_seq, time_out, latest);
    drain->expected_count = 0;
    settle(latest);
}

void rmc_drain_end(rmc_latest_t *latest)
{
    rmc_drain_t *drain = &latest->drain;

    if (drain->end_seq < latest->next_seq)
        forget_answers(drain);
    drain->end_seq = latest->next_seq;
    if (is_running(drain))
        settle_without_the_rest(latest);
}

/* The query lists the present value of each tag that has changed since the last drain. */
static int send_query(rmc_latest_t *latest)
{
    rmc_drain_t *drain = &latest->drain;
    rmc_source_t *own = latest->own;
    const rmc_value_t *last = rmc_map_get(&own->by_tag, RMC_TAG_WILDCARD);
    size_t size = sizeof drain->end_seq;

    RMC_LIST_EACH (rmc_value_t, value, &own->values, in_source)
        size +=
            value != last && value->header.seq >= drain->acked.settled_seq ? RMC_QUERY_ENTRY : 0;
    rmc_value_t *query = rmc_value_create(size);
    if (query == NULL)
        return RMC_ENOMEM;

    rmc_codec_t codec = rmc_codec_writer(rmc_value_payload(query), size);
    rmc_codec_u64(&codec, &drain->end_seq);
    RMC_LIST_EACH (rmc_value_t, value, &own->values, in_source) {
        if (value == last || value->header.seq < drain->acked.settled_seq)
            continue;
        rmc_codec_u32(&codec, &value->header.tag);
        rmc_codec_u64(&codec, &value->header.seq);
    }
    rmc_value_set_header(query, (rmc_value_header_t){.source = own->key,
                                                     .seq = last != NULL ? last->header.seq + 1 : 0,
                                                     .tag = RMC_TAG_WILDCARD,
                                                     .kind = RMC_VALUE_QUERY});
    int rc = rmc_table_put(latest, own, query);
    rmc_value_unref(query);
    return rc;
}

static uint64_t query_wait_ns(const rmc_latest_t *latest)
{
    return rmc_backoff_ns(RMC_QUERY_MIN_NS + RMC_QUERY_PERIODS * rmc_latest_period_ns(latest),
                          latest->drain.queries, RMC_QUERY_MAX_NS);
}

/* Whether the view has every receiver whose channel was ready when the drain began. */
static bool knows_receivers(const rmc_latest_t *latest)
{
    rmc_membership_t *membership = latest->channels->membership;

    return !rmc_membership_is_discovering(membership) && rmc_membership_view(membership) != 0 &&
           (rmc_membership_stay_current(membership) ||
            rmc_now_ns(latest->ctx) - latest->drain.began_ns >= RMC_CURRENT_PATIENCE_NS);
}

uint64_t rmc_drain_run(rmc_latest_t *latest)
{
    rmc_drain_t *drain = &latest->drain;
    uint64_t now_ns = rmc_now_ns(latest->ctx);

    if (!is_running(drain)) {
        if (drain->wanted_seq <= drain->end_seq)
            return RMC_NEVER;
        drain->end_seq = latest->next_seq;
        drain->began_ns = drain->query_ns = now_ns;
        drain->queries = 0;
    }
    while (drain->next < latest->roster.count && !awaits(latest, drain->next))
        drain->next++;

    bool awaits_any = drain->next < latest->roster.count;
    uint64_t limit_ns =
        drain->evict_after_ns != 0 ? drain->began_ns + drain->evict_after_ns : RMC_NEVER;
    bool is_late = now_ns >= limit_ns && (awaits_any || drain->expected_count > 0);
    if (is_late || (!awaits_any && drain->expected_count == 0 && knows_receivers(latest))) {
        settle_without_the_rest(latest);
        return drain->wanted_seq > drain->end_seq ? now_ns : RMC_NEVER;
    }
    if (now_ns >= drain->query_ns) {
        if (awaits_any && send_query(latest) != 0)
            rmc_latest_note_shortage(latest);
        drain->query_ns = now_ns + query_wait_ns(latest);
        drain->queries++;
    }
    return limit_ns > now_ns ? rmc_min(drain->query_ns, limit_ns) : drain->query_ns;
}

int rmc_drain_on_receipts(rmc_latest_t *latest, rmc_value_t *receipts)
{
    rmc_drain_t *drain = &latest->drain;
    rmc_codec_t codec = rmc_codec_reader(rmc_value_payload(receipts), receipts->header.size);

    if (!is_running(drain) || receipts->header.seq != drain->end_seq)
        return 0;
    for (uint64_t key = 0; rmc_codec_left(&codec) >= sizeof key;) {
        rmc_codec_u64(&codec, &key);
        if (key & RMC_RECEIPT_REFUSED) {
            uint32_t index = rmc_roster_find(&latest->roster, key ^ RMC_RECEIPT_REFUSED);
            if (index == RMC_ROSTER_NONE)
                continue;
            rmc_name_t name = rmc_participant_name(&latest->roster.all[index], latest->ctx);
            rmc_drain_give_up(latest, &name, RMC_EMSGSIZE);
        } else if (rmc_map_get(&drain->receipts, key) == NULL) {
            if (rmc_map_put(&drain->receipts, key, drain) != 0)
                return RMC_ENOMEM;
            drain->has_reached = true;
            latest->channel->counters.messages_delivered +=
                drain->end_seq - drain->acked.settled_seq;
        }
    }
    return 0;
}

void rmc_drain_on_roster(rmc_latest_t *latest)
{
    rmc_drain_t *drain = &latest->drain;

    drain->next = drain->queries = 0;
    drain->query_ns = rmc_min(drain->query_ns, rmc_now_ns(latest->ctx) + query_wait_ns(latest));
    for (uint32_t i = 0; i < latest->roster.count; i++) {
        for (size_t at = drain->expected_count; at-- > 0;) {
            if (is_other_receiver(&latest->roster, i) &&
                drain->expected[at] == latest->roster.all[i].rank)
                drain->expected[at] = drain->expected[--drain->expected_count];
        }
    }
}

/* A receiver that closes the channel needs no value any more. One that fails has missed some. */
void rmc_drain_on_receiver_gone(rmc_latest_t *latest, const rmc_job_member_t *member)
{
    const rmc_member_record_t *record = rmc_member_record(member);
    rmc_name_t name = rmc_record_name(record, latest->ctx);
    rmc_departure_t how = RMC_DEPARTURE_LEFT;

    if (!rmc_member_is_gone(member, &how) || how == RMC_DEPARTURE_LEFT) {
        latest->drain.closed_seq = latest->next_seq;
        return;
    }
    if (!is_running(&latest->drain))
        return;
    for (uint32_t i = 0; i < latest->roster.count; i++) {
        if (rmc_incarnation_id(&latest->roster.all[i].incarnation) == rmc_record_id(record) &&
            rmc_map_get(&latest->drain.receipts, latest->roster.all[i].key) != NULL)
            return;
    }
    rmc_drain_give_up(latest, &name, RMC_EPEER);
}

rmc_send_outcome_t rmc_latest_take_outcome(rmc_latest_t *latest)
{
    rmc_drain_t *drain = &latest->drain;
    rmc_send_outcome_t outcome = {&drain->acked, &drain->undelivered, drain->unrecorded_seq,
                                  rmc_rank_name(latest->ctx, RMC_RANK_NONE)};

    drain->unrecorded_seq = UINT64_MAX;
    return outcome;
}
