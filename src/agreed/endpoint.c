/* One run of a replica in the engine, and what the program is told of the result. */
#include "agreed/endpoint.h"

#include <stdlib.h>

static void record_undelivered(rmc_endpoint_t *endpoint, const rmc_event_t *event)
{
    rmc_endpoint_undelivered_t *entry = malloc(sizeof *entry);

    if (entry == NULL) {
        if (endpoint->unnamed_end_seq == 0 || event->first_seq < endpoint->unnamed_first_seq)
            endpoint->unnamed_first_seq = event->first_seq;
        endpoint->unnamed_end_seq = rmc_max(endpoint->unnamed_end_seq, event->last_seq + 1);
        return;
    }
    *entry = (rmc_endpoint_undelivered_t){.range = {.receiver = event->peer,
                                                    .first_seq = event->first_seq,
                                                    .end_seq = event->last_seq + 1},
                                          .status = event->status};
    rmc_list_append(&endpoint->undelivered, &entry->range.in_queue);
}

static void report(rmc_replica_t *replica, const rmc_event_t *event)
{
    rmc_endpoint_t *endpoint = rmc_endpoint_of(replica);
    rmc_event_t with_channel = *event;

    with_channel.channel = endpoint->channel;
    if (event->kind == RMC_EVENT_UNDELIVERED)
        record_undelivered(endpoint, event);
    else
        rmc_context_raise(endpoint->replicas->ctx, &with_channel);
}

static void trace(rmc_replica_t *replica, const rmc_name_t *subject, const char *text)
{
    const rmc_endpoint_t *endpoint = rmc_endpoint_of(replica);

    RMC_TRACE(endpoint->replicas->ctx, "channel \"%s\": %s: %s", endpoint->channel->name,
              rmc_name_text(subject).text, text);
}

static void on_timer(rmc_timer_t *timer)
{
    rmc_endpoint_schedule(RMC_OWNER(timer, rmc_endpoint_t, timer));
}

void rmc_endpoint_init(rmc_endpoint_t *endpoint, rmc_replicas_t *replicas, rmc_channel_t *channel,
                       rmc_replica_settings_t settings, rmc_queued_event_fn wake)
{
    static const rmc_replica_ops_t ops = {
        .send = rmc_wiring_send_msg,
        .close_feed = rmc_wiring_close_feed,
        .find_opener = rmc_wiring_find_opener,
        .visit_openers = rmc_wiring_visit_openers,
        .report = report,
        .trace = trace,
    };

    *endpoint = (rmc_endpoint_t){
        .replicas = replicas,
        .channel = channel,
        .key = rmc_hash_text(channel->name),
        .timer.fire = on_timer,
        .job_has_changed = true,
        .wake = {.run = wake, .embedded = true},
    };
    settings.ops = &ops;
    settings.name = *rmc_own_name(replicas->ctx);
    settings.seed = rmc_context_random(replicas->ctx);
    rmc_replica_init(&endpoint->replica, &settings);
    rmc_wiring_init(endpoint);
    rmc_list_init(&endpoint->undelivered);
    rmc_list_append(&replicas->endpoints, &endpoint->in_replicas);
    rmc_endpoint_schedule(endpoint);
}

static rmc_endpoint_summary_t summarise(const rmc_endpoint_t *endpoint)
{
    const rmc_replica_t *replica = &endpoint->replica;
    const rmc_epoch_t *epoch = rmc_replica_epoch(replica);

    return (rmc_endpoint_summary_t){
        .delivery_stamp = rmc_replica_delivery_stamp(replica),
        .settled_seq = rmc_replica_outbox_progress(replica).settled_seq,
        .receivers = epoch != NULL ? epoch->receivers : 0,
        .failure = rmc_replica_failure(replica),
        .loss = rmc_replica_loss(replica),
        .quorum_lost = rmc_replica_has_lost_quorum(replica),
        .has_left = rmc_replica_state(replica) == RMC_REPLICA_LEFT,
        .is_all_committed = endpoint->is_closing && rmc_replica_is_all_committed(replica),
    };
}

rmc_endpoint_summary_t rmc_endpoint_take_summary(rmc_endpoint_t *endpoint)
{
    rmc_list_remove(&endpoint->wake.in_queue);
    endpoint->is_waking = false;
    return endpoint->summary = summarise(endpoint);
}

static void wake_if_news(rmc_endpoint_t *endpoint)
{
    const rmc_endpoint_summary_t *last = &endpoint->summary;
    rmc_endpoint_summary_t now = summarise(endpoint);

    if (endpoint->is_waking ||
        ((now.delivery_stamp == 0 || now.delivery_stamp == last->delivery_stamp) &&
         now.settled_seq == last->settled_seq && now.receivers == last->receivers &&
         now.failure == last->failure && now.loss == 0 && now.quorum_lost == last->quorum_lost &&
         now.has_left == last->has_left && now.is_all_committed == last->is_all_committed &&
         rmc_list_empty(&endpoint->undelivered) && endpoint->unnamed_end_seq == 0))
        return;
    endpoint->is_waking = true;
    rmc_context_post(endpoint->replicas->ctx, &(rmc_queued_event_t *){&endpoint->wake});
}

/* A member in the steady state has nothing to do with the job's view. */
static bool is_founding_due(const rmc_endpoint_t *endpoint, bool job_has_changed)
{
    const rmc_replica_t *replica = &endpoint->replica;

    return job_has_changed || !rmc_replica_has_quorum(replica) ||
           rmc_replica_accepted(replica) != NULL ||
           rmc_replica_epoch(replica)->id != endpoint->founding.seen_epoch ||
           rmc_now_ns(endpoint->replicas->ctx) >= endpoint->founding.deadline_ns;
}

void rmc_endpoint_run(rmc_endpoint_t *endpoint)
{
    rmc_context_t *ctx = endpoint->replicas->ctx;
    rmc_replica_t *replica = &endpoint->replica;
    bool job_has_changed = endpoint->job_has_changed;
    uint64_t deadline_ns;

    endpoint->job_has_changed = endpoint->must_retry = false;
    if (job_has_changed)
        rmc_endpoint_tell_job(endpoint);
    for (bool again = true; again;) {
        deadline_ns = rmc_replica_run(replica, rmc_now_ns(ctx));
        if (!is_founding_due(endpoint, job_has_changed))
            break;
        endpoint->founding.seen_epoch =
            rmc_replica_epoch(replica) != NULL ? rmc_replica_epoch(replica)->id : 0;
        endpoint->replicas->must_vouch = true;
        again = rmc_founding_run(endpoint);
    }
    rmc_wiring_update(endpoint);
    wake_if_news(endpoint);

    deadline_ns = rmc_min(deadline_ns, endpoint->founding.deadline_ns);
    if (endpoint->must_retry) {
        endpoint->founding.deadline_ns = rmc_now_ns(ctx) + RMC_AGREED_RETRY_NS;
        deadline_ns = rmc_min(deadline_ns, endpoint->founding.deadline_ns);
    }
    if (deadline_ns <= rmc_now_ns(ctx))
        rmc_endpoint_schedule(endpoint);
    else if (deadline_ns != RMC_NEVER)
        rmc_arm_at(ctx, &endpoint->timer, deadline_ns);
}

void rmc_endpoint_shut(rmc_endpoint_t *endpoint)
{
    rmc_replicas_t *replicas = endpoint->replicas;

    rmc_replica_leave_now(&endpoint->replica);
    rmc_endpoint_run(endpoint);
    rmc_disarm(replicas->ctx, &endpoint->timer);
    rmc_list_remove(&endpoint->in_due);
    rmc_list_remove(&endpoint->in_replicas);
    rmc_list_remove(&endpoint->wake.in_queue);
    rmc_replicas_vouch(replicas);
    if (rmc_list_empty(&replicas->endpoints))
        rmc_wires_close_routes(replicas);
}
