#include "runtime/node.h"

static void run(rmc_queued_event_t *queued_event, rmc_dispatcher_t *dispatcher)
{
    rmc_alarm_t *alarm = RMC_OWNER(queued_event, rmc_alarm_t, queued_event);
    if (dispatcher == NULL)
        return;

    pthread_mutex_lock(&alarm->node->engine_lock);
    alarm->queued = false;
    pthread_mutex_unlock(&alarm->node->engine_lock);
    alarm->callback(alarm);
}

static void fire(rmc_timer_t *timer)
{
    rmc_alarm_t *alarm = RMC_OWNER(timer, rmc_alarm_t, timer);

    if (!alarm->queued)
        rmc_context_post(rmc_node_context(alarm->node),
                         &(rmc_queued_event_t *){&alarm->queued_event});
    alarm->queued = true;
}

void rmc_alarm_init(rmc_alarm_t *alarm, rmc_node_t *node, void (*callback)(rmc_alarm_t *alarm))
{
    *alarm = (rmc_alarm_t){.node = node,
                           .callback = callback,
                           .timer.fire = fire,
                           .queued_event = {.run = run, .embedded = true}};
}

void rmc_alarm_set(rmc_alarm_t *alarm, uint64_t at_ns)
{
    rmc_context_t *ctx = rmc_engine_context(rmc_node_lock(alarm->node));

    if (at_ns <= rmc_now_ns(ctx))
        fire(&alarm->timer);
    else
        rmc_arm_at(ctx, &alarm->timer, at_ns);
    /* A closing node may run no further round, but only what is queued. */
    if (rmc_node_is_closing(alarm->node))
        rmc_news_collect(rmc_node_streams(alarm->node), &alarm->node->program.dispatcher);
    rmc_node_unlock(alarm->node);
}

void rmc_alarm_cancel(rmc_alarm_t *alarm)
{
    pthread_mutex_lock(&alarm->node->engine_lock);
    rmc_disarm(rmc_node_context(alarm->node), &alarm->timer);
    rmc_list_remove(&alarm->queued_event.in_queue);
    alarm->queued = false;
    pthread_mutex_unlock(&alarm->node->engine_lock);
}
