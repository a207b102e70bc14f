/* The values that the program has yet to get. They stay in the table meanwhile, where newer ones
 * replace them. */
#include "core/latest/internal.h"
#include "core/log/parts.h"

rmc_shared_channel_t *rmc_latest_take_news(rmc_stream_news_t *news)
{
    rmc_latest_t *latest = RMC_LIST_POP(&news->latest, rmc_latest_t, in_news);
    return latest != NULL ? latest->channel : NULL;
}

void rmc_latest_repeat_news(rmc_latest_t *latest)
{
    rmc_latest_make_news(latest);
}

rmc_message_t rmc_value_message(const rmc_latest_t *latest, rmc_value_t *value)
{
    const rmc_job_member_t *member = value->source->member;

    return (rmc_message_t){
        .data = rmc_value_payload(value),
        .size = value->header.size,
        .seq = value->header.seq,
        .tag = value->header.tag,
        .kind = (rmc_payload_kind_t)value->header.kind,
        .flags = value->header.seq == 0 ? RMC_MESSAGE_RESTART : 0U,
        .channel = rmc_shared_handle(latest->channel),
        .sender = member != NULL ? rmc_record_name(rmc_member_record(member), latest->ctx)
                                 : *rmc_own_name(latest->ctx),
    };
}

bool rmc_latest_refuses(const rmc_latest_t *latest, const rmc_message_t *message)
{
    size_t parts = 0;
    bool has_table = message->kind == RMC_PAYLOAD_IOVEC &&
                     rmc_parts_count(message->data, message->size, &parts) == 0;

    return message->size - (has_table ? rmc_parts_table_size(parts) : 0) > latest->max_message_size;
}

/* Lets the departures of the sources' members be raised. */
static void release_ends(rmc_latest_t *latest)
{
    rmc_source_t *source;

    while ((source = RMC_LIST_POP(&latest->ends, rmc_source_t, in_ends)) != NULL) {
        rmc_job_member_t *member = source->member;
        source->member = NULL;
        rmc_table_plan_expiry(latest, source);
        rmc_arm_at(latest->ctx, &latest->timer, latest->expiry_ns);
        rmc_member_unref(latest->channels->membership, member);
        if (source->is_in_view) {
            latest->is_stale = true;
            rmc_latest_wake(latest);
        }
    }
}

bool rmc_latest_lend(rmc_latest_t *latest, rmc_offered_value_t *offered)
{
    rmc_value_t *value = RMC_LIST_FIRST(&latest->last, rmc_value_t, in_news);

    if (value == NULL) {
        release_ends(latest);
        value = RMC_LIST_FIRST(&latest->news, rmc_value_t, in_news);
    }
    /* An event may be the join of the value's sender. */
    if (value != NULL && rmc_context_has_events(latest->ctx)) {
        rmc_latest_make_news(latest);
        value = NULL;
    }
    latest->lent = value;
    if (value == NULL)
        return false;
    value->references++;
    *offered =
        (rmc_offered_value_t){value, rmc_value_message(latest, value), !value->source->is_listed};
    return true;
}

void rmc_latest_consume(rmc_latest_t *latest, rmc_value_t *value)
{
    latest->channel->counters.messages_received++;
    rmc_list_remove(&value->in_news);
    rmc_value_unref(value);
}

void rmc_latest_set_aside(rmc_latest_t *latest, rmc_value_t *value)
{
    if (rmc_listed(&value->in_news) && value->source->is_listed) {
        rmc_list_remove(&value->in_news);
        rmc_list_append(&latest->aside, &value->in_news);
    }
    latest->lent = NULL;
    rmc_value_unref(value);
}

void rmc_latest_offer_again(rmc_latest_t *latest)
{
    rmc_list_splice(&latest->news, &latest->aside);
}

void rmc_offers_withdraw(rmc_latest_t *latest)
{
    RMC_LIST_EACH (rmc_source_t, source, &latest->sources, in_channel) {
        source->checked = 0;
        RMC_LIST_EACH (rmc_value_t, value, &source->values, in_source) {
            value->announced = false;
            rmc_list_remove(&value->in_news);
        }
    }
    release_ends(latest);
}
