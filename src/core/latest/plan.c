/* Following the view: which subscriptions belong to a latest channel, and what a change of them
 * means for its roster, its table, its peers and its drain. */
#include "core/latest/internal.h"

typedef struct plan {
    rmc_latest_t *latest;
    rmc_roster_t roster;
    uint64_t own_host;
    int status;
} plan_t;

static unsigned parts_of(unsigned flags)
{
    if (flags & RMC_FLAG_SENDER)
        return RMC_PART_SENDS;
    return flags & RMC_FLAG_OBSERVER ? RMC_PART_OBSERVES : RMC_PART_RECEIVES;
}

static uint64_t host_of(const rmc_member_record_t *record)
{
    return record->host_id != 0 ? record->host_id : rmc_record_id(record);
}

static void add_member(const rmc_remote_subscription_t *subscription, void *arg)
{
    plan_t *plan = arg;
    rmc_latest_t *latest = plan->latest;
    const rmc_member_record_t *record = rmc_member_record(subscription->member);
    bool is_neighbour = rmc_record_is_neighbour(record, latest->channels->membership);

    if (plan->status != 0 || !(subscription->flags & RMC_FLAG_LATEST) ||
        rmc_subscription_clashes(subscription, latest->channel->name, latest->number))
        return;
    plan->status =
        rmc_roster_add(&plan->roster, record, is_neighbour ? plan->own_host : host_of(record),
                       subscription->id, parts_of(subscription->flags));
    if (plan->status != 0 || !(subscription->flags & RMC_FLAG_SENDER))
        return;

    rmc_source_t *source =
        rmc_table_source(latest, rmc_source_key(&record->incarnation, subscription->id));
    if (source == NULL) {
        plan->status = RMC_ENOMEM;
        return;
    }
    source->is_in_view = true;
    rmc_table_list(latest, source, subscription->member);
}

static void add_own(plan_t *plan, const rmc_member_record_t *record,
                    const rmc_subscription_t *subscription)
{
    rmc_latest_t *latest = plan->latest;

    if (subscription == NULL || plan->status != 0)
        return;
    rmc_remote_subscription_t own = rmc_subscription_describe(subscription);
    plan->status =
        rmc_roster_add(&plan->roster, record, plan->own_host, own.id, parts_of(own.flags));
    if (subscription != latest->sending)
        return;
    latest->own->is_in_view = true;
    rmc_table_list(latest, latest->own, NULL);
}

static int make_roster(plan_t *plan)
{
    rmc_latest_t *latest = plan->latest;
    rmc_membership_t *membership = latest->channels->membership;
    rmc_member_record_t record = rmc_view_own_record(membership);

    plan->own_host = host_of(&record);
    rmc_table_end_departed(latest);
    RMC_LIST_EACH (rmc_source_t, source, &latest->sources, in_channel)
        source->is_in_view = false;
    add_own(plan, &record, latest->sending);
    add_own(plan, &record, latest->receiving);
    rmc_subscribers_visit(membership, latest->channel->name, latest->number, add_member, plan);
    return plan->status != 0 ? plan->status
                             : rmc_roster_build(&plan->roster, rmc_own_id(latest->ctx));
}

void rmc_latest_replan(rmc_latest_t *latest)
{
    plan_t plan = {.latest = latest};

    if (!latest->is_stale)
        return;
    rmc_latest_wake(latest);
    if (make_roster(&plan) != 0) {
        rmc_roster_fini(&plan.roster);
        rmc_latest_note_shortage(latest);
        latest->replan_ns = latest->retry_ns;
        return;
    }
    rmc_roster_fini(&latest->roster);
    latest->roster = plan.roster;
    latest->is_stale = false;
    latest->replan_ns =
        rmc_now_ns(latest->ctx) + RMC_REPLAN_NS + plan.roster.count * RMC_REPLAN_PER_NODE_NS;

    rmc_peers_on_roster(latest);
    RMC_LIST_EACH (rmc_source_t, source, &latest->sources, in_channel) {
        if (source->is_in_view)
            rmc_receipts_check(latest, source);
        else
            rmc_table_unlist(latest, source);
    }
    rmc_drain_on_roster(latest);
    if (latest->sending != NULL)
        rmc_latest_make_news(latest);
}
