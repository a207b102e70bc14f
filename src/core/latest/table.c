/* The table: each source's newest value for each tag. */
#include "core/latest/internal.h"

#include <stdlib.h>

void rmc_table_plan_expiry(rmc_latest_t *latest, rmc_source_t *source)
{
    uint64_t kept_ns = RMC_UNLISTED_DEAD_AFTERS * rmc_links_dead_after_ns(latest->channels->links);

    source->expires_ns = rmc_now_ns(latest->ctx) + kept_ns;
    latest->expiry_ns = rmc_min(latest->expiry_ns, source->expires_ns);
}

rmc_source_t *rmc_table_source(rmc_latest_t *latest, uint64_t key)
{
    rmc_source_t *source = rmc_map_get(&latest->sources_by_key, key);

    if (source != NULL || (source = calloc(1, sizeof *source)) == NULL)
        return source;
    if (rmc_map_put(&latest->sources_by_key, key, source) != 0) {
        free(source);
        return NULL;
    }
    source->key = key;
    rmc_list_init(&source->values);
    rmc_list_append(&latest->sources, &source->in_channel);
    rmc_table_plan_expiry(latest, source);
    return source;
}

static void drop_value(rmc_value_t *value)
{
    rmc_list_remove(&value->in_source);
    rmc_list_remove(&value->in_order);
    rmc_list_remove(&value->in_news);
    rmc_value_unref(value);
}

void rmc_table_destroy_source(rmc_latest_t *latest, rmc_source_t *source)
{
    RMC_LIST_EACH (rmc_value_t, value, &source->values, in_source)
        drop_value(value);
    rmc_map_fini(&source->by_tag, NULL);
    rmc_map_remove(&latest->sources_by_key, source->key, source);
    rmc_list_remove(&source->in_channel);
    rmc_list_remove(&source->in_ends);
    rmc_list_remove(&source->in_peer);
    rmc_member_unref(latest->channels->membership, source->member);
    free(source->receipts);
    free(source);
}

void rmc_table_fini(rmc_latest_t *latest)
{
    RMC_LIST_EACH (rmc_source_t, source, &latest->sources, in_channel)
        rmc_table_destroy_source(latest, source);
    rmc_map_fini(&latest->sources_by_key, NULL);
}

bool rmc_source_may_deliver(const rmc_latest_t *latest, const rmc_source_t *source)
{
    if (source == latest->own)
        return rmc_latest_hears_itself(latest);
    return source->is_listed && latest->receiving != NULL && rmc_member_may_deliver(source->member);
}

/* Offers a value of a listed source to the edges and to the program, unless that has been done. */
static void offer(rmc_latest_t *latest, rmc_value_t *value)
{
    if (!rmc_listed(&value->in_order)) {
        value->version = ++latest->version;
        rmc_list_append(&latest->order, &value->in_order);
    }
    if (value->announced || value->header.kind == RMC_VALUE_QUERY ||
        !rmc_source_may_deliver(latest, value->source))
        return;
    value->announced = true;
    rmc_list_append(&latest->news, &value->in_news);
    rmc_latest_make_news(latest);
}

int rmc_table_put(rmc_latest_t *latest, rmc_source_t *source, rmc_value_t *value)
{
    rmc_value_t *old = rmc_map_get(&source->by_tag, value->header.tag);

    if (old != NULL && old->header.seq >= value->header.seq) {
        latest->channel->counters.duplicates++;
        return 0;
    }
    if (rmc_map_put(&source->by_tag, value->header.tag, value) != 0)
        return RMC_ENOMEM;
    value->references++;
    value->source = source;
    rmc_list_append(&source->values, &value->in_source);
    if (value->header.kind == RMC_VALUE_QUERY) {
        source->checked = 0;
        source->refused = false;
    }
    /* The value keeps the old one's turn, so that a fast sender is not always last. */
    if (old != NULL && rmc_listed(&old->in_news)) {
        value->announced = true;
        rmc_list_insert_before(&old->in_news, &value->in_news);
        rmc_context_stats(latest->ctx)->values_skipped += old != latest->lent;
    }
    if (old != NULL)
        drop_value(old);
    if (source->is_listed)
        offer(latest, value);
    return 0;
}

void rmc_table_list(rmc_latest_t *latest, rmc_source_t *source, rmc_job_member_t *member)
{
    /* A sender that has rejoined waits until its earlier departure can be raised. */
    if (source->member != NULL && source->member != member)
        return;
    if (source->member == NULL && member != NULL) {
        /* The program may have dropped the values at that departure. */
        RMC_LIST_EACH (rmc_value_t, value, &source->values, in_source)
            value->announced &= source->member_serial == rmc_member_serial(member);
        source->member = rmc_member_ref(member);
        source->member_serial = rmc_member_serial(member);
    }
    source->is_listed = true;
    rmc_list_remove(&source->in_ends);
    RMC_LIST_EACH (rmc_value_t, value, &source->values, in_source)
        offer(latest, value);
}

/* The values stay for a while, since a new root may drop a subscription and then list it again. */
void rmc_table_unlist(rmc_latest_t *latest, rmc_source_t *source)
{
    if (!source->is_listed)
        return;
    source->is_listed = false;
    RMC_LIST_EACH (rmc_value_t, value, &source->values, in_source) {
        rmc_list_remove(&value->in_order);
        if (!rmc_listed(&value->in_news))
            continue;
        rmc_list_remove(&value->in_news);
        rmc_list_append(&latest->last, &value->in_news);
    }
    rmc_list_append(&latest->ends, &source->in_ends);
    rmc_latest_make_news(latest);
}

void rmc_table_end_departed(rmc_latest_t *latest)
{
    RMC_LIST_EACH (rmc_source_t, source, &latest->sources, in_channel) {
        if (source->member != NULL && rmc_member_is_gone(source->member, NULL))
            rmc_table_unlist(latest, source);
    }
}

void rmc_table_expire(rmc_latest_t *latest)
{
    latest->expiry_ns = RMC_NEVER;
    RMC_LIST_EACH (rmc_source_t, source, &latest->sources, in_channel) {
        if (source->is_listed || source->member != NULL)
            continue;
        if (source->expires_ns <= rmc_now_ns(latest->ctx))
            rmc_table_destroy_source(latest, source);
        else
            latest->expiry_ns = rmc_min(latest->expiry_ns, source->expires_ns);
    }
}
