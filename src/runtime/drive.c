/* Who does the engine's work, and when. */
#include "engine/program.h"
#include "runtime/node.h"
#include "runtime/standby.h"

/* A program that only sends still polls this often, for acknowledgements, */
#define POLL_INTERVAL_NS (40 * RMC_US)
/* and this often sends the short ends of its bursts. */
#define FLUSH_INTERVAL_NS (500 * RMC_US)

/* With no standby thread to watch the descriptor, a polling program looks at it this often. */
#define UNWATCHED_POLL_NS RMC_MS

#define STARVED_RETRY_NS (10 * RMC_MS)
#define ALARM_NEAR_NS (250 * RMC_US)

/* A message that follows another this closely is part of a burst: sending it alone would take
 * about as long as waiting for the next. */
#define BURST_GAP_NS (10 * RMC_US)

/* A program that sends this much in a millisecond is streaming. */
#define STREAMING_BYTES (64 * RMC_KIB)

/* A node that has sent nothing for this long is only receiving. */
#define SENDING_NS (50 * RMC_MS)

/* What a fast link brings in a millisecond. */
#define PACKETS_PER_MS 256U

/* How many rounds a call that may not wait goes on taking in a long message. */
#define INTAKE_ROUNDS 16U

static bool peek_flag(const _Atomic bool *flag)
{
    return atomic_load_explicit(flag, memory_order_relaxed);
}

uint64_t rmc_node_deadline_ns(const rmc_node_t *node, int timeout_ms)
{
    if (timeout_ms <= 0)
        return timeout_ms == 0 ? 0 : RMC_NEVER;
    return rmc_node_now_ns(node) + (uint64_t)timeout_ms * RMC_MS;
}

rmc_engine_t *rmc_node_lock(rmc_node_t *node)
{
    pthread_mutex_lock(&node->engine_lock);
    node->engine.now_ns = rmc_node_now_ns(node);
    return &node->engine;
}

/* A program that polls a stream in, and stays away for a moment, has most likely been preempted.
 * The standby thread would only compete with it, so the socket is left to fill first. */
static unsigned takeover_delay_ms(const rmc_node_t *node)
{
    const rmc_engine_t *engine = &node->engine;
    bool sending =
        !rmc_list_empty(&engine->bursting) || engine->now_ns - engine->staged_ns < SENDING_NS;

    return node->platform->unwatched && !sending
               ? engine->ports[1].transport->receive_packets / PACKETS_PER_MS
               : 0;
}

/* Tells the threads that take no lock how the engine stands. Returns its deadline. */
static uint64_t publish(rmc_node_t *node)
{
    const rmc_engine_t *engine = &node->engine;
    uint64_t deadline_ns = rmc_engine_deadline_ns(engine);

    atomic_store_explicit(&node->deadline_ns, deadline_ns, memory_order_relaxed);
    atomic_store_explicit(&node->takeover_delay_ms, takeover_delay_ms(node), memory_order_relaxed);
    atomic_store_explicit(&node->engine_due,
                          deadline_ns <= engine->now_ns || rmc_engine_has_news(engine),
                          memory_order_relaxed);
    return deadline_ns;
}

RMC_NOINLINE void rmc_node_unlock(rmc_node_t *node)
{
    rmc_platform_t *platform = node->platform;
    uint64_t deadline_ns = publish(node);

    node->networked = node->engine.port_count > 1 || node->engine.packet_leases > 0;
    node->fatal = node->engine.fatal;
    if (node->fd_driven && !node->in_round) {
        if (peek_flag(&node->engine_due))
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
    atomic_store_explicit(&node->progress_count,
                          atomic_load_explicit(&node->progress_count, memory_order_relaxed) + 1,
                          memory_order_relaxed);
}

static void poll_transports(rmc_node_t *node, bool deep)
{
    if (peek_flag(&node->poll_due))
        deep = atomic_exchange(&node->poll_due, false);
    if (deep)
        node->polled_ns = node->engine.now_ns;
    rmc_poll_t how = !deep ? RMC_POLL_MEMORY : node->fd_driven ? RMC_POLL_ALL : RMC_POLL_ACTIVE;
    node->arriving = node->platform->ops->poll(node->platform, how);
    /* The descriptor stays readable if there is more, but only the standby thread would notice. */
    if (node->arriving && !node->networked && !node->fd_driven)
        atomic_store(&node->poll_due, true);
}

static void flush(rmc_node_t *node)
{
    node->flushed_ns = node->engine.now_ns;
    rmc_engine_flush(&node->engine, true);
    count_progress(node);
}

void rmc_node_service(rmc_node_t *node)
{
    rmc_engine_t *engine = &node->engine;

    rmc_engine_run(engine);
    if (engine->now_ns - node->polled_ns < POLL_INTERVAL_NS)
        return;
    node->polled_ns = engine->now_ns;
    poll_transports(node, node->networked);
    if (engine->now_ns - node->flushed_ns > FLUSH_INTERVAL_NS)
        flush(node);
    rmc_engine_run(engine);
}

bool rmc_node_is_in_burst(const rmc_node_t *node)
{
    return node->engine.now_ns - node->sent_ns < BURST_GAP_NS;
}

/* The library thread ends a burst as soon as it wakes. In a stream that would only take the lock
 * from the sender and cut its batches short, so then it is woken later. */
void rmc_node_record_volume(rmc_node_t *node, uint64_t bytes)
{
    rmc_engine_t *engine = &node->engine;
    uint64_t span_ns = engine->now_ns - node->volume_since_ns;

    node->volume_bytes += bytes;
    if (span_ns >= RMC_MS) {
        node->streaming = node->volume_bytes / (span_ns / RMC_MS) >= STREAMING_BYTES;
        node->volume_bytes = 0;
        node->volume_since_ns = engine->now_ns;
    }
    engine->flush_ns = node->streaming ? engine->now_ns + FLUSH_INTERVAL_NS : 0;
}

void rmc_node_service_access(rmc_node_t *node)
{
    if (!rmc_node_is_in_burst(node) || node->engine.now_ns - node->polled_ns >= POLL_INTERVAL_NS)
        rmc_node_service(node);
    node->sent_ns = node->engine.now_ns;
}

static bool is_engine_due(rmc_node_t *node)
{
    if (node->networked || node->fd_driven || peek_flag(&node->engine_due) ||
        peek_flag(&node->poll_due) ||
        atomic_load_explicit(node->platform->wake_flag, memory_order_relaxed) != 0)
        return true;
    if (node->standby != NULL)
        return false;

    uint64_t now_ns = rmc_node_now_ns(node);
    if (now_ns - node->unwatched_poll_ns >= UNWATCHED_POLL_NS) {
        node->unwatched_poll_ns = now_ns;
        atomic_store(&node->poll_due, true);
    }
    return peek_flag(&node->poll_due) || now_ns >= node->deadline_ns;
}

static void finish_round(rmc_node_t *node)
{
    rmc_program_report(&node->dispatcher);
    flush(node);
    rmc_engine_run(&node->engine);
    rmc_program_collect(&node->engine, &node->dispatcher);
}

RMC_NOINLINE void rmc_node_report(rmc_node_t *node)
{
    rmc_node_lock(node);
    finish_round(node);
    rmc_node_unlock(node);
}

void rmc_node_round(rmc_node_t *node)
{
    rmc_dispatcher_t *dispatcher = &node->dispatcher;
    bool nested = dispatcher->running;
    bool unfinished = false;

    count_progress(node);
    node->sent_ns = 0;
    node->in_round |= !nested;
    if (is_engine_due(node)) {
        rmc_node_lock(node);
        node->program_asleep = node->fd_driven;
        poll_transports(node, node->networked || node->fd_driven);
        rmc_program_collect(&node->engine, dispatcher);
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
        rmc_node_retire_directs(node);
    if (unfinished || peek_flag(&node->engine_due) || !rmc_list_empty(&dispatcher->reports))
        rmc_node_report(node);
    node->in_round = false;
    node->sent_ns = 0;
}

/* In a conversation each answer makes the last timer needless. Setting the alarm anew costs a fifth
 * as much as being woken by it, so that is done once it is near. */
static void release_alarm(rmc_node_t *node, uint64_t deadline_ns)
{
    uint64_t left_ns = rmc_excess(node->platform->alarm_ns, node->engine.now_ns);

    if (left_ns < ALARM_NEAR_NS && deadline_ns > node->engine.now_ns + 2 * left_ns)
        node->platform->alarm_ns = RMC_NEVER;
}

bool rmc_node_prepare_sleep(rmc_node_t *node)
{
    rmc_platform_t *platform = node->platform;
    bool out_of_memory = node->dispatcher.out_of_memory;
    bool idle =
        rmc_dispatch_prepare_sleep(&node->dispatcher) && rmc_list_empty(&node->dispatcher.reports);

    pthread_mutex_lock(&node->engine_lock);
    uint64_t deadline_ns = publish(node);
    if (out_of_memory)
        deadline_ns = rmc_min(deadline_ns, rmc_node_now_ns(node) + STARVED_RETRY_NS);
    release_alarm(node, deadline_ns);
    idle = (out_of_memory || (idle && !peek_flag(&node->engine_due))) &&
           platform->ops->prepare_wait(platform);
    if (idle)
        platform->ops->set_alarm(platform, deadline_ns);
    node->program_asleep = idle || node->fd_driven;
    platform->ops->set_signal(platform, !idle && node->fd_driven);
    pthread_mutex_unlock(&node->engine_lock);
    return idle;
}

/* Waiting on the caller's own thread. */
static void sleep_or_spin(rmc_node_t *node, const rmc_wait_t *wait, uint64_t now_ns)
{
    if (wait->turns == 2)
        rmc_spin_begin(&node->spin, node->config.spin_ns, now_ns);
    if (rmc_spin_goes_on(&node->spin, now_ns) || !rmc_node_prepare_sleep(node))
        return;
    node->platform->ops->wait(node->platform, wait->deadline_ns);
    rmc_spin_goes_on(&node->spin, rmc_node_now_ns(node));
    atomic_store(&node->poll_due, true);
}

/* An event_base polls by keeping the descriptor readable, so its other events are not held up. */
static bool keep_loop_turning(rmc_node_t *node)
{
    uint64_t now_ns = rmc_node_now_ns(node);
    bool goes_on = rmc_spin_goes_on(&node->spin, now_ns);

    if (node->spin_calls != node->dispatcher.calls) {
        node->spin_calls = node->dispatcher.calls;
        rmc_spin_begin(&node->spin, node->config.spin_ns, now_ns);
        goes_on = rmc_spin_goes_on(&node->spin, now_ns);
    }
    if (goes_on)
        node->platform->ops->set_signal(node->platform, true);
    return goes_on;
}

RMC_NOINLINE int rmc_node_wait(rmc_node_t *node, rmc_wait_t *wait)
{
    bool first = wait->turns++ == 0;

    if (node->closed)
        return RMC_ECLOSED;
    if (node->fatal != 0 && (!first || node->threaded))
        return node->fatal;
    if (node->threaded && !rmc_node_in_callback(node)) {
        if (rmc_node_now_ns(node) >= wait->deadline_ns)
            return RMC_ETIMEDOUT;
        rmc_library_thread_sleep(node, wait->deadline_ns);
        return 0;
    }
    if (!first) {
        uint64_t now_ns = wait->deadline_ns == 0 ? 0 : rmc_node_now_ns(node);
        if (now_ns >= wait->deadline_ns)
            return RMC_ETIMEDOUT;
        sleep_or_spin(node, wait, now_ns);
    }
    rmc_node_round(node);
    /* The program may go back to sleep on the descriptor without having rested. */
    if (node->fd_driven && !node->dispatcher.running &&
        !(node->event != NULL && wait->deadline_ns == 0 && keep_loop_turning(node)))
        rmc_node_prepare_sleep(node);
    return 0;
}

bool rmc_node_run_standby(rmc_node_t *node)
{
    rmc_platform_t *platform = node->platform;
    rmc_engine_t *engine = rmc_node_lock(node);

    bool more = platform->ops->poll(platform, RMC_POLL_ALL);
    rmc_engine_flush(engine, false);
    rmc_engine_run(engine);

    uint64_t deadline_ns = publish(node);
    if (node->program_asleep && rmc_engine_has_news(engine))
        platform->ops->set_signal(platform, true);
    more = more || deadline_ns <= engine->now_ns || !platform->ops->prepare_wait(platform);
    if (!more) {
        platform->ops->set_alarm(platform, deadline_ns);
        if (node->standby != NULL)
            rmc_standby_park(node->standby);
    }
    pthread_mutex_unlock(&node->engine_lock);
    return more;
}

int rmc_progress(rmc_node_t *node, int timeout_ms)
{
    if (node == NULL)
        return RMC_EINVAL;
    int rc = rmc_call_begin(node, timeout_ms);
    uint64_t calls = node->dispatcher.calls;
    rmc_wait_t wait = {.deadline_ns = rmc_node_deadline_ns(node, timeout_ms)};

    for (unsigned rounds = 1; rc == 0 && node->dispatcher.calls == calls; rounds++) {
        rc = rmc_node_wait(node, &wait);
        if (timeout_ms == 0 && node->arriving && node->networked && !node->fd_driven &&
            rounds < INTAKE_ROUNDS)
            wait.turns = 0;
    }
    if (rc == 0 || rc == RMC_ETIMEDOUT)
        rc = (int)rmc_min(node->dispatcher.calls - calls, INT32_MAX);
    return rmc_call_end(node, rc);
}

int rmc_node_fd(rmc_node_t *node)
{
    if (node == NULL)
        return RMC_EINVAL;
    int rc = rmc_call_begin(node, 0);
    if (rc != 0 || node->threaded)
        return rmc_call_end(node, rc != 0 ? rc : RMC_EINVAL);

    if (!node->fd_driven)
        node->platform->ops->set_signal(node->platform, true);
    node->fd_driven = true;
    return rmc_call_end(node, node->platform->fd);
}
