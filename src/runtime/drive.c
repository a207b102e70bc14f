/* Running the engine from the program's calls and from the standby thread. */
#include "runtime/internal.h"
#include "runtime/standby.h"

/* A program that sends this much in RMC_VOLUME_PERIOD_NS is streaming. */
#define STREAMING_BYTES (64 * RMC_KIB)

/* It is also streaming if it has sent this much just before each of so many polls in a row. */
#define STREAMING_BYTES_PER_POLL (2 * RMC_KIB)
#define STREAMING_POLLS 4U

/* What a fast link brings in a millisecond. */
#define PACKETS_PER_MS 256U

static bool peek_flag(const _Atomic bool *flag)
{
    return atomic_load_explicit(flag, memory_order_relaxed);
}

static uint64_t engine_time_ns(const rmc_node_t *node)
{
    return rmc_now_ns(rmc_node_context(node));
}

rmc_engine_t *rmc_node_lock(rmc_node_t *node)
{
    pthread_mutex_lock(&node->engine_lock);
    rmc_context_set_time(rmc_node_context(node), rmc_node_now_ns(node));
    return node->engine;
}

/* How long the standby thread should wait before taking over. A program that only receives, by
 * polling, and is briefly absent has most likely been preempted. The standby thread would compete
 * with it for the processor, so the socket buffer is left to fill first. */
static unsigned takeover_delay_ms(const rmc_node_t *node)
{
    if (!node->platform->unwatched ||
        rmc_streams_are_sending(rmc_node_streams(node), RMC_SENDING_NS))
        return 0;
    const rmc_adapter_t *network = rmc_links_adapter(rmc_node_links(node), RMC_ADAPTER_NETWORK);
    return rmc_adapter_transport(network)->receive_packets / PACKETS_PER_MS;
}

/* Copies the engine's state to `node->shared`. Returns the engine's deadline. */
static uint64_t publish(rmc_node_t *node)
{
    const rmc_engine_t *engine = node->engine;
    uint64_t deadline_ns = rmc_engine_deadline_ns(engine);

    atomic_store_explicit(&node->shared.deadline_ns, deadline_ns, memory_order_relaxed);
    atomic_store_explicit(&node->shared.takeover_delay_ms, takeover_delay_ms(node),
                          memory_order_relaxed);
    atomic_store_explicit(&node->shared.engine_due,
                          deadline_ns <= engine_time_ns(node) || rmc_engine_has_news(engine),
                          memory_order_relaxed);
    return deadline_ns;
}

RMC_NOINLINE void rmc_node_unlock(rmc_node_t *node)
{
    rmc_platform_t *platform = node->platform;
    uint64_t deadline_ns = publish(node);

    node->program.networked =
        rmc_links_adapter(rmc_node_links(node), RMC_ADAPTER_NETWORK) != NULL ||
        rmc_streams_use_datagrams(rmc_node_streams(node));
    node->program.fatal = rmc_context_fatal(rmc_node_context(node));
    if (rmc_node_uses_descriptor(node) && !node->program.in_round) {
        if (peek_flag(&node->shared.engine_due))
            platform->ops->set_signal(platform, true);
        else
            platform->ops->set_alarm(platform, deadline_ns);
    }
    if (node->standby != NULL && (deadline_ns < platform->alarm_ns || platform->unwatched))
        rmc_standby_wake(node->standby);
    pthread_mutex_unlock(&node->engine_lock);
}

static void count_progress(rmc_node_t *node)
{
    atomic_store_explicit(&node->shared.progress_count,
                          atomic_load_explicit(&node->shared.progress_count, memory_order_relaxed) +
                              1,
                          memory_order_relaxed);
}

static void poll_transports(rmc_node_t *node, bool deep)
{
    if (peek_flag(&node->shared.poll_due))
        deep = atomic_exchange(&node->shared.poll_due, false);
    if (deep)
        node->locked.polled_ns = engine_time_ns(node);
    rmc_poll_t how = !deep                            ? RMC_POLL_MEMORY
                     : rmc_node_uses_descriptor(node) ? RMC_POLL_ALL
                                                      : RMC_POLL_ACTIVE;
    node->program.arriving = node->platform->ops->poll(node->platform, how);
    /* The descriptor stays readable if there is more, but only the standby thread would notice. */
    if (node->program.arriving && !node->program.networked && !rmc_node_uses_descriptor(node))
        atomic_store(&node->shared.poll_due, true);
}

static void flush(rmc_node_t *node)
{
    node->locked.flushed_ns = engine_time_ns(node);
    rmc_streams_flush(rmc_node_streams(node), true);
    count_progress(node);
}

void rmc_node_service(rmc_node_t *node)
{
    rmc_engine_t *engine = node->engine;

    rmc_engine_run(engine);
    if (engine_time_ns(node) - node->locked.polled_ns < RMC_POLL_INTERVAL_NS)
        return;
    node->locked.polled_ns = engine_time_ns(node);
    poll_transports(node, node->program.networked);
    if (engine_time_ns(node) - node->locked.flushed_ns > RMC_FLUSH_INTERVAL_NS)
        flush(node);
    rmc_engine_run(engine);
}

bool rmc_node_is_in_burst(const rmc_node_t *node)
{
    return engine_time_ns(node) - node->program.sent_ns < RMC_BURST_GAP_NS;
}

/* The library thread ends a burst as soon as it wakes. While the program streams, that would take
 * the lock from the sender and cut its batches short, so the flush is delayed. */
void rmc_node_record_volume(rmc_node_t *node, uint64_t bytes)
{
    uint64_t span_ns = engine_time_ns(node) - node->locked.volume_since_ns;

    node->locked.volume_bytes += bytes;
    if (span_ns >= RMC_VOLUME_PERIOD_NS) {
        node->locked.streaming =
            node->locked.volume_bytes / (span_ns / RMC_VOLUME_PERIOD_NS) >= STREAMING_BYTES;
        node->locked.volume_bytes = 0;
        node->locked.volume_since_ns = engine_time_ns(node);
    }
    rmc_streams_defer_flush(rmc_node_streams(node),
                            node->locked.streaming ? engine_time_ns(node) + RMC_FLUSH_INTERVAL_NS
                                                   : 0);
}

void rmc_node_record_send(rmc_node_t *node)
{
    /* Transmitting may take longer than the gap that ends a burst, so the clock is read again. */
    node->program.sent_ns = node->program.networked ? rmc_node_now_ns(node) : engine_time_ns(node);
}

void rmc_node_service_access(rmc_node_t *node)
{
    if (!rmc_node_is_in_burst(node) ||
        engine_time_ns(node) - node->locked.polled_ns >= RMC_POLL_INTERVAL_NS)
        rmc_node_service(node);
    node->program.sent_ns = engine_time_ns(node);
}

static bool is_engine_due(rmc_node_t *node)
{
    if (node->program.networked || rmc_node_uses_descriptor(node) ||
        peek_flag(&node->shared.engine_due) || peek_flag(&node->shared.poll_due) ||
        atomic_load_explicit(node->platform->wake_flag, memory_order_relaxed) != 0)
        return true;
    if (node->standby != NULL)
        return false;

    uint64_t now_ns = rmc_node_now_ns(node);
    if (now_ns - node->program.descriptor_checked_ns >= RMC_UNWATCHED_POLL_NS) {
        node->program.descriptor_checked_ns = now_ns;
        atomic_store(&node->shared.poll_due, true);
    }
    return peek_flag(&node->shared.poll_due) || now_ns >= node->shared.deadline_ns;
}

/* A program that streams may poll between its sends, as it must to get completions. Ending the
 * burst each time would cut its batches short. The first poll with nothing new ends it. */
static void plan_flush(rmc_node_t *node, bool is_poll)
{
    rmc_program_state_t *program = &node->program;
    uint64_t position = rmc_streams_sum_burst_tails(rmc_node_streams(node));
    bool streams = is_poll && position != 0 &&
                   (position < program->burst_position ||
                    position - program->burst_position >= STREAMING_BYTES_PER_POLL) &&
                   engine_time_ns(node) - program->burst_ns < RMC_STREAMING_POLL_GAP_NS;
    uint64_t flush_ns = node->locked.flushed_ns + RMC_FLUSH_INTERVAL_NS;

    program->burst_position = position;
    program->burst_ns = engine_time_ns(node);
    program->streaming_polls = streams ? program->streaming_polls + 1 : 0;
    program->keeps_bursts =
        program->streaming_polls >= STREAMING_POLLS && engine_time_ns(node) < flush_ns;
    rmc_streams_defer_flush(rmc_node_streams(node), program->keeps_bursts ? flush_ns : 0);
}

static void finish_round(rmc_node_t *node)
{
    rmc_news_report(&node->program.dispatcher);
    if (!node->program.keeps_bursts)
        flush(node);
    rmc_engine_run(node->engine);
    rmc_news_collect(rmc_node_streams(node), &node->program.dispatcher);
}

RMC_NOINLINE void rmc_node_report(rmc_node_t *node)
{
    rmc_node_lock(node);
    finish_round(node);
    rmc_node_unlock(node);
}

void rmc_node_round(rmc_node_t *node, bool is_poll)
{
    rmc_dispatcher_t *dispatcher = &node->program.dispatcher;
    bool nested = dispatcher->running;
    bool unfinished = false;

    count_progress(node);
    node->program.sent_ns = 0;
    node->program.in_round |= !nested;
    if (is_engine_due(node)) {
        rmc_node_lock(node);
        node->locked.program_asleep = rmc_node_uses_descriptor(node);
        if (node->program.networked && node->standby != NULL && !rmc_node_has_thread(node))
            plan_flush(node, is_poll && !nested && !rmc_node_uses_descriptor(node));
        poll_transports(node, node->program.networked || rmc_node_uses_descriptor(node));
        rmc_news_collect(rmc_node_streams(node), dispatcher);
        /* Acknowledgements wait for the callbacks, to cover what they consume or ride on what
         * they send. */
        unfinished = !nested && rmc_dispatch_is_busy(dispatcher);
        if (!unfinished)
            finish_round(node);
        rmc_node_unlock(node);
    }
    if (nested)
        return;

    if (rmc_dispatch_is_busy(dispatcher))
        rmc_dispatch_run(dispatcher);
    if (RMC_UNLIKELY(!rmc_list_empty(&dispatcher->target_lost)))
        node->hooks->retire_directs(node);
    if (unfinished || peek_flag(&node->shared.engine_due) ||
        !rmc_list_empty(&dispatcher->reports) || dispatcher->out_of_memory)
        rmc_node_report(node);
    if (RMC_UNLIKELY(!rmc_list_empty(&node->program.pending_calls.all)))
        node->hooks->check_pending_calls(node);
    node->program.in_round = node->program.keeps_bursts = false;
    node->program.sent_ns = 0;
}

/* In request-reply traffic each reply makes the last timer obsolete. Setting the alarm again costs
 * a fifth as much as being woken by it, so that is done once the alarm is near. */
static void release_alarm(rmc_node_t *node, uint64_t deadline_ns)
{
    uint64_t left_ns = rmc_excess(node->platform->alarm_ns, engine_time_ns(node));

    if (left_ns < RMC_ALARM_NEAR_NS && deadline_ns > engine_time_ns(node) + 2 * left_ns)
        node->platform->alarm_ns = RMC_NEVER;
}

bool rmc_node_prepare_sleep(rmc_node_t *node)
{
    rmc_platform_t *platform = node->platform;
    bool out_of_memory = node->program.dispatcher.out_of_memory;
    bool idle = rmc_dispatch_prepare_sleep(&node->program.dispatcher) &&
                rmc_list_empty(&node->program.dispatcher.reports);

    pthread_mutex_lock(&node->engine_lock);
    uint64_t deadline_ns = publish(node);
    if (out_of_memory)
        deadline_ns = rmc_min(deadline_ns, rmc_node_now_ns(node) + RMC_MEMORY_RETRY_NS);
    release_alarm(node, deadline_ns);
    idle = (out_of_memory || (idle && !peek_flag(&node->shared.engine_due))) &&
           platform->ops->prepare_wait(platform);
    if (idle)
        platform->ops->set_alarm(platform, deadline_ns);
    node->locked.program_asleep = idle || rmc_node_uses_descriptor(node);
    platform->ops->set_signal(platform, !idle && rmc_node_uses_descriptor(node));
    pthread_mutex_unlock(&node->engine_lock);
    return idle;
}

bool rmc_node_run_standby(rmc_node_t *node)
{
    rmc_platform_t *platform = node->platform;
    rmc_engine_t *engine = rmc_node_lock(node);

    bool more = platform->ops->poll(platform, RMC_POLL_ALL);
    rmc_streams_flush(rmc_node_streams(node), false);
    rmc_engine_run(engine);

    uint64_t deadline_ns = publish(node);
    if (node->locked.program_asleep && rmc_engine_has_news(engine))
        platform->ops->set_signal(platform, true);
    more = more || deadline_ns <= engine_time_ns(node) || !platform->ops->prepare_wait(platform);
    if (!more) {
        platform->ops->set_alarm(platform, deadline_ns);
        if (node->standby != NULL)
            rmc_standby_park(node->standby);
    }
    pthread_mutex_unlock(&node->engine_lock);
    return more;
}
