/* Starting and ending, opening and closing, receiving, and events. */
#include "app.h"

#include "promises.h"

#include <inttypes.h>

#define COMPUTE_MAX_NS (30 * RMC_MS)

static const char *const channel_names[SIM_CHANNELS] = {"a", "b", "c"};

static void on_message(const rmc_message_t *message, void *arg);

static void note_holding(sim_process_t *process)
{
    const sim_app_t *app = process->app;
    bool holding = app->disabled;

    for (size_t i = 0; i < RMC_COUNT(app->subscribers); i++) {
        const sim_subscriber_t *subscriber = app->subscribers[i];
        holding |= subscriber != NULL && (subscriber->paused || !subscriber->posted);
    }
    sim_hold(process, holding);
}

/* rmc_recv may run callbacks after it has taken its message, which then counts as earlier. */
static void judge_received(sim_app_t *app)
{
    if (app->receiving != NULL && app->received != NULL) {
        sim_judge_message(app->receiving, app->received);
        app->receiving = NULL;
    }
}

void sim_begin_callback(sim_process_t *process)
{
    if (process->app->disabled)
        sim_fail(process->sim, "p%u runs a callback while it is disabled", process->index);
    judge_received(process->app);
}

static void post(sim_subscriber_t *subscriber)
{
    if (!subscriber->posted)
        subscriber->posted =
            rmc_subscribe(subscriber->handle, RMC_TAG_WILDCARD, subscriber->one_shot ? RMC_ONCE : 0,
                          on_message, subscriber) == 0;
}

static void on_message(const rmc_message_t *message, void *arg)
{
    sim_subscriber_t *subscriber = arg;
    sim_process_t *process = subscriber->process;
    sim_t *sim = process->sim;

    sim_begin_callback(process);
    if (sim_chance(sim, subscriber->delay_chance / 8)) {
        sim_trace(process, "defers a message on %u", subscriber->channel);
        rmc_message_defer(message);
        subscriber->paused = true;
        note_holding(process);
        return;
    }
    /* The message is judged afterwards, so it must have stayed intact all the while. */
    if (!sim->nested && !process->closing && sim_chance(sim, subscriber->delay_chance / 8))
        sim_compute(process, sim_random(sim, COMPUTE_MAX_NS));
    sim_judge_message(subscriber, message);

    subscriber->posted = !subscriber->one_shot;
    if (!sim_chance(sim, subscriber->delay_chance))
        post(subscriber);
    note_holding(process);
}

static sim_stream_t *stream_on(const sim_app_t *app, const rmc_channel_t *handle)
{
    for (size_t i = 0; i < RMC_COUNT(app->streams); i++) {
        if (app->streams[i] != NULL && app->streams[i]->handle == handle)
            return app->streams[i];
    }
    return NULL;
}

static sim_subscriber_t *subscriber_on(const sim_app_t *app, const rmc_channel_t *handle)
{
    for (size_t i = 0; i < RMC_COUNT(app->subscribers); i++) {
        if (app->subscribers[i] != NULL && app->subscribers[i]->handle == handle)
            return app->subscribers[i];
    }
    return NULL;
}

static void on_event(const rmc_event_t *event, void *arg)
{
    sim_process_t *process = arg;
    sim_stream_t *stream = stream_on(process->app, event->channel);
    sim_subscriber_t *subscriber = subscriber_on(process->app, event->channel);

    sim_begin_callback(process);
    sim_trace(process, "event: %s", event->text);
    process->app->events[event->kind]++;
    process->app->last_peer[event->kind] = event->peer.rank;
    sim_judge_event(process, event, stream, subscriber);
    if (event->kind == RMC_EVENT_WRITABLE && stream != NULL) {
        stream->blocked = false;
        stream->last_full_ns = process->sim->now_ns;
        sim_send_backlog(stream);
    }
}

static sim_subscriber_t *add_subscriber(sim_process_t *process, unsigned channel,
                                        rmc_channel_t *handle)
{
    sim_subscriber_t *subscriber = sim_allocate(process->sim, sizeof *subscriber);
    subscriber->process = process;
    subscriber->channel = channel;
    subscriber->handle = handle;
    subscriber->opened_ns = process->sim->now_ns;
    subscriber->ready_tick = subscriber->end_tick = SIM_NOT_YET;
    rmc_list_append(&process->sim->subscribers, &subscriber->in_sim);
    return process->app->subscribers[channel] = subscriber;
}

static sim_stream_t *add_stream(sim_process_t *process, unsigned slot, rmc_channel_t *handle)
{
    sim_stream_t *stream = sim_allocate(process->sim, sizeof *stream);
    stream->index = process->sim->stream_count++;
    stream->process = process;
    stream->channel = rmc_min(slot, SIM_DIRECT);
    stream->handle = handle;
    stream->opened_ns = process->sim->now_ns;
    stream->expected = RMC_RANK_NONE;
    stream->ready_tick = SIM_NOT_YET;
    rmc_list_append(&process->sim->streams, &stream->in_sim);
    return process->app->streams[slot] = stream;
}

sim_process_t *sim_start(sim_t *sim, unsigned host, uint32_t rank, unsigned fail_countdown)
{
    sim_process_t *process = sim_spawn(sim, host, rank, on_event, fail_countdown);
    if (process == NULL)
        return NULL;

    process->app = sim_allocate(sim, sizeof *process->app);
    sim_subscriber_t *direct =
        add_subscriber(process, SIM_DIRECT, rmc_channel_direct(process->node));
    direct->ready_tick = 0;
    sim_receive(direct);
    return process;
}

static void begin_to_close(sim_stream_t *stream, sim_subscriber_t *subscriber)
{
    if (stream != NULL) {
        stream->closing = true;
        stream->backlog = 0;
        stream->reservation = NULL;
    }
    if (subscriber != NULL)
        subscriber->end_tick = ++subscriber->process->sim->tick;
}

static void begin_to_end(sim_app_t *app)
{
    for (size_t i = 0; i < RMC_COUNT(app->streams); i++)
        begin_to_close(app->streams[i],
                       i < RMC_COUNT(app->subscribers) ? app->subscribers[i] : NULL);
}

void sim_crash(sim_process_t *process)
{
    begin_to_end(process->app);
    sim_kill(process);
}

int sim_quit(sim_process_t *process, int timeout_ms)
{
    begin_to_end(process->app);
    int result = sim_exit(process, timeout_ms);

    for (size_t i = 0; i < RMC_COUNT(process->app->streams); i++) {
        sim_stream_t *stream = process->app->streams[i];
        if (stream != NULL)
            sim_judge_close(stream, result != 0 ? RMC_EPARTIAL : 0);
    }
    return result;
}

void sim_open(sim_process_t *process, unsigned channel, unsigned direction,
              const rmc_channel_opts_t *opts)
{
    rmc_channel_opts_t own = opts != NULL ? *opts : (rmc_channel_opts_t)RMC_CHANNEL_OPTS_INIT;
    rmc_channel_t *handle;

    /* The checks take these for plain flags. */
    own.self_delivery = own.self_delivery > 0;
    own.observer = own.observer > 0;
    own.replay = own.replay > 0;
    opts = &own;
    sim_trace(process,
              "opens %u direction %u as stream %u: observer %d replay %d self %d expect %d "
              "history %zu evict_after %u",
              channel, direction, process->sim->stream_count, opts->observer, opts->replay,
              opts->self_delivery, opts->expect_count > 0 ? (int)opts->expect[0] : -1,
              opts->history_size, opts->evict_after_ms);
    sim_enter(process);
    int rc = rmc_channel_open(process->node, channel_names[channel], direction, opts, &handle);
    sim_leave(process);
    process->app->may_have_offered[channel] |= rc == RMC_ENOMEM && (direction & RMC_XMIT);
    if (!sim_judge_call(process, "open", rc))
        return;

    if (direction & RMC_RECV)
        add_subscriber(process, channel, handle)->opts = *opts;
    note_holding(process);
    if (direction & RMC_XMIT) {
        sim_stream_t *stream = add_stream(process, channel, handle);
        stream->opts = *opts;
        stream->evicts = opts->evict_after_ms != 0;
        if (opts->expect_count > 0 && opts->expect[0] != process->rank)
            stream->expected = opts->expect[0];
    }
}

int sim_close(sim_process_t *process, unsigned channel, int timeout_ms)
{
    sim_app_t *app = process->app;
    sim_stream_t *stream = app->streams[channel];
    sim_subscriber_t *subscriber = channel < SIM_CHANNELS ? app->subscribers[channel] : NULL;

    if (stream == NULL && subscriber == NULL)
        return 0;
    sim_trace(process, "closes %u within %d ms", channel, timeout_ms);
    begin_to_close(stream, subscriber);
    sim_enter(process);
    int result =
        rmc_channel_close(stream != NULL ? stream->handle : subscriber->handle, timeout_ms);
    sim_leave(process);
    sim_trace(process, "closed %u: %d", channel, result);

    if (stream != NULL)
        sim_judge_close(stream, result);
    app->streams[channel] = NULL;
    if (subscriber != NULL)
        app->subscribers[channel] = NULL;
    note_holding(process);
    return result;
}

sim_stream_t *sim_open_direct(sim_process_t *process, const rmc_name_t *to)
{
    unsigned slot = SIM_DIRECT + to->rank;
    rmc_channel_t *handle;

    sim_enter(process);
    int rc = rmc_channel_open_direct(process->node, to, &handle);
    sim_leave(process);
    sim_trace(process, "opens stream %u to rank %" PRIu32 ": %d", process->sim->stream_count,
              to->rank, rc);
    if (rc == RMC_EPEER || rc == RMC_ENOENT || !sim_judge_call(process, "open_direct", rc))
        return NULL;

    sim_stream_t *stream = add_stream(process, slot, handle);
    stream->target_rank = to->rank;
    stream->target = sim_process_named(process->sim, to);
    stream->target_unknown = stream->target != NULL && stream->target != process &&
                             !process->app->known_peers[stream->target->index].member;
    return stream;
}

void sim_receive(sim_subscriber_t *subscriber)
{
    sim_enter(subscriber->process);
    post(subscriber);
    rmc_channel_resume(subscriber->handle);
    sim_leave(subscriber->process);
    subscriber->paused = false;
    note_holding(subscriber->process);
}

void sim_pause(sim_subscriber_t *subscriber)
{
    sim_trace(subscriber->process, "pauses %u", subscriber->channel);
    sim_enter(subscriber->process);
    rmc_channel_pause(subscriber->handle);
    sim_leave(subscriber->process);
    subscriber->paused = true;
    note_holding(subscriber->process);
}

void sim_receive_one(sim_subscriber_t *subscriber, int timeout_ms)
{
    sim_process_t *process = subscriber->process;
    sim_app_t *app = process->app;

    sim_trace(process, "receives on %u within %d ms", subscriber->channel, timeout_ms);
    app->receiving = subscriber;
    sim_enter(process);
    int rc = rmc_recv(subscriber->handle, RMC_TAG_WILDCARD, NULL, &app->received, timeout_ms);
    if (rc != RMC_ETIMEDOUT && sim_judge_call(process, "recv", rc))
        judge_received(app);
    rmc_message_free(app->received);
    sim_leave(process);
    app->receiving = NULL;
    app->received = NULL;
}

static void set_disabled(sim_process_t *process, bool disabled)
{
    sim_trace(process, "%s its node", disabled ? "disables" : "enables");
    process->app->disabled = disabled;
    note_holding(process);
    sim_enter(process);
    int rc = disabled ? rmc_node_disable(process->node) : rmc_node_enable(process->node);
    sim_leave(process);
    sim_judge_call(process, disabled ? "disable" : "enable", rc);
}

void sim_disable(sim_process_t *process)
{
    set_disabled(process, true);
}

void sim_enable(sim_process_t *process)
{
    set_disabled(process, false);
}
