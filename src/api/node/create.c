/* A node's life, from create to close. */
#include "runtime/node.h"

#include "bootstrap/bootstrap.h"
#include "channels/names.h"
#include "core/base/identity.h"
#include "engine/program.h"
#include "engine/receiving/subscription.h"
#include "engine/regions/regions.h"
#include "runtime/standby.h"
#include "transports/os.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <unistd.h>

/* Peers that miss the goodbye take the node for failed, which is safe, so it is not worth long. */
#define GOODBYE_NS RMC_SECOND
#define GOODBYE_REPEATS 3

static void log_to_stderr(rmc_log_level_t level, const char *text, void *arg)
{
    (void)level;
    (void)arg;
    fprintf(stderr, "rmcast: %s\n", text);
}

/* A channel on which direct messages arrive. It needs close_inbox even if this fails. */
static int open_inbox(rmc_node_t *node, const char *name, uint32_t number, rmc_channel_t **out)
{
    rmc_channel_t *inbox = *out = rmc_channel_create(&node->dispatcher, name);
    if (inbox == NULL)
        return RMC_ENOMEM;

    inbox->direction = RMC_RECV;
    inbox->is_private = number == RMC_CHANNEL_LANE;
    inbox->settings = (rmc_channel_settings_t){
        .number = number,
        .hold_size = node->config.channel_defaults.hold_size,
        .lookback_size = node->config.channel_defaults.lookback_size,
    };
    return rmc_subscription_open(&node->engine, inbox);
}

static void close_inbox(rmc_node_t *node, rmc_channel_t *inbox)
{
    if (inbox == NULL)
        return;
    rmc_channel_shut(inbox);
    if (inbox->subscription != NULL)
        rmc_subscription_close(inbox->subscription);
    rmc_program_collect(&node->engine, &node->dispatcher);
    rmc_program_report(&node->dispatcher);
}

static int start_dispatcher(rmc_node_t *node, const rmc_node_opts_t *opts)
{
    node->dispatcher = (rmc_dispatcher_t){
        .unlock = opts->thread ? rmc_library_thread_unlock : NULL,
        .lock = opts->thread ? rmc_library_thread_lock : NULL,
        .node = node,
        .max_message_size = node->config.max_message_size,
        .on_event = opts->on_event,
        .on_log = opts->on_log != NULL || opts->on_event != NULL ? opts->on_log : log_to_stderr,
        .log_level = opts->log_level,
        .arg = opts->arg,
    };
    if (rmc_dispatcher_init(&node->dispatcher) != 0 ||
        open_inbox(node, "DIRECT", RMC_CHANNEL_DIRECT, &node->direct) != 0)
        return RMC_ENOMEM;
    return open_inbox(node, "LANE", RMC_CHANNEL_LANE, &node->lane);
}

static void copy_if_printable(char *text, size_t size, const char *source)
{
    snprintf(text, size, "%s", source);
    if (!rmc_name_is_valid(text))
        *text = '\0';
}

static void describe_process(rmc_process_t *process)
{
    struct utsname system = {0};

    uname(&system);
    copy_if_printable(process->host, sizeof process->host, system.nodename);
    copy_if_printable(process->program, sizeof process->program, program_invocation_short_name);
    process->pid = (uint64_t)getpid();
}

static void init_engine(rmc_node_t *node)
{
    rmc_engine_settings_t settings = {
        .name = {node->config.job, node->config.rank, node->platform->incarnation},
        .seed = node->platform->seed,
        .dead_after_ns = node->config.dead_after_ns,
        .max_peers = node->config.max_peers,
        .job_size = node->config.size,
        .topology = node->config.topology,
        .memory = node->platform->memory,
    };
    settings.name.incarnation.bytes[7] |= 0x80; /* keeps the id apart from 0 and from any rank */
    rmc_engine_init(&node->engine, &settings, rmc_node_now_ns(node));
    node->engine.observer = node->config.observer;
    describe_process(&node->engine.process);
}

static void log_network(rmc_queued_event_t *queued_event, rmc_dispatcher_t *dispatcher)
{
    if (dispatcher == NULL)
        return;
    rmc_dispatch_enter(dispatcher);
    dispatcher->on_log(RMC_LOG_INFO, queued_event->event.text, dispatcher->arg);
    rmc_dispatch_leave(dispatcher);
}

static void show_network(rmc_node_t *node)
{
    const char *text = node->platform->network;
    if (*text == '\0' || node->dispatcher.on_log == NULL ||
        node->dispatcher.log_level < RMC_LOG_INFO)
        return;

    rmc_queued_event_t *queued_event = rmc_queued_event_create(&(rmc_event_t){.text = text});
    if (queued_event != NULL) {
        queued_event->run = log_network;
        rmc_list_append(&node->dispatcher.events, &queued_event->in_queue);
    }
}

static int start(rmc_node_t *node, const rmc_node_opts_t *opts, rmc_error_t *error)
{
    rmc_platform_t *platform = node->platform;

    if (start_dispatcher(node, opts) != 0 || rmc_regions_create(&node->engine, node) != 0)
        return rmc_fail(error, RMC_ENOMEM, "out of memory");
    int rc = node->config.has_key ? rmc_engine_set_key(&node->engine, node->config.key) : 0;
    explicit_bzero(node->config.key, sizeof node->config.key);
    if (rc != 0)
        return rmc_fail(error, rc, "libcrypto cannot set up AES-128-GCM and HMAC-SHA-256");
    rc = platform->ops->start(platform, &node->engine, &node->config, error);
    if (rc != 0)
        return rc;

    node->started = true;
    show_network(node);
    rmc_engine_run(rmc_node_lock(node));
    rmc_node_unlock(node);
    if (node->config.standby)
        rc = rmc_standby_start(node, error);
    if (rc == 0 && opts->event_base != NULL)
        rc = rmc_event_loop_attach(node, opts->event_base, error);
    return rc;
}

static int configure(const rmc_node_opts_t *opts, rmc_config_t *config, rmc_error_t *error)
{
    int rc = rmc_config_load(opts, config, error);
    if (rc == 0 && config->bootstrap == RMC_BOOTSTRAP_LAUNCHER &&
        (rc = rmc_bootstrap(config, error)) != 0)
        rmc_config_fini(config);
    return rc;
}

int rmc_node_create_on(const rmc_node_opts_t *opts, rmc_platform_t *platform, rmc_node_t **out,
                       rmc_error_t *error)
{
    rmc_node_t *node = calloc(1, sizeof *node);
    int rc = node == NULL ? rmc_fail(error, RMC_ENOMEM, "out of memory")
                          : configure(opts, &node->config, error);
    if (rc != 0 || node == NULL) {
        platform->ops->destroy(platform);
        free(node);
        return rc;
    }

    node->platform = platform;
    node->pid = getpid();
    node->threaded = node->fd_driven = opts->thread;
    pthread_mutex_init(&node->engine_lock, NULL);
    pthread_mutex_init(&node->program_lock, NULL);
    pthread_cond_init(&node->changed, NULL);
    rmc_channels_init(&node->channels);
    rmc_list_init(&node->directs);
    init_engine(node);

    /* A callback on the library thread may come before this call has returned. */
    rmc_node_t *before = *out;
    *out = node;
    rc = start(node, opts, error);
    if (rc == 0 && opts->thread)
        rc = rmc_library_thread_start(node, error);
    if (rc != 0) {
        *out = before;
        rmc_node_destroy(node, 0);
    }
    return rc;
}

int rmc_node_create(const rmc_node_opts_t *opts, rmc_node_t **out)
{
    const rmc_node_opts_t defaults = RMC_NODE_OPTS_INIT;
    rmc_platform_t *platform;
    rmc_error_t error;
    int rc;

    opts = opts != NULL ? opts : &defaults;
    if (out == NULL)
        rc = rmc_fail(&error, RMC_EINVAL, "rmc_node_create needs somewhere to put the node");
    else if (opts->thread && opts->event_base != NULL)
        rc = rmc_fail(&error, RMC_EINVAL, "a node takes an event_base or a thread, not both");
    else if ((rc = rmc_system_create(&platform, &error)) == 0)
        rc = rmc_node_create_on(opts, platform, out, &error);
    if (rc != 0)
        rmc_explain_failure(opts, &error);
    return rc;
}

static void run_until(rmc_node_t *node, bool (*done)(const rmc_engine_t *), uint64_t deadline_ns)
{
    rmc_platform_t *platform = node->platform;
    rmc_engine_t *engine = &node->engine;

    engine->now_ns = rmc_node_now_ns(node);
    deadline_ns = rmc_min(deadline_ns, engine->now_ns + GOODBYE_NS);
    if (platform->unwatched)
        platform->ops->poll(platform, RMC_POLL_ALL);
    for (;;) {
        rmc_engine_run(engine);
        if (done(engine) || engine->now_ns >= deadline_ns)
            break;
        platform->ops->wait(platform, rmc_min(deadline_ns, rmc_engine_deadline_ns(engine)));
        engine->now_ns = rmc_node_now_ns(node);
        platform->ops->poll(platform, RMC_POLL_ALL);
    }
}

static void say_goodbye(rmc_node_t *node, uint64_t deadline_ns)
{
    rmc_engine_t *engine = &node->engine;

    node->platform->ops->set_signal(node->platform, false);
    if (!rmc_engine_has_handed_over(engine))
        run_until(node, rmc_engine_has_handed_over, deadline_ns);
    if (!engine->leaving)
        rmc_engine_leave(engine);
    run_until(node, rmc_engine_has_left, deadline_ns);
    for (int i = 0; i < GOODBYE_REPEATS; i++)
        rmc_engine_repeat_goodbye(engine);
}

RMC_NOINLINE void rmc_node_destroy(rmc_node_t *node, uint64_t deadline_ns)
{
    if (node->thread_running && pthread_equal(node->thread, pthread_self()))
        pthread_detach(node->thread);
    else if (node->thread_running)
        pthread_join(node->thread, NULL);
    rmc_event_loop_detach(node);
    rmc_standby_stop(node);
    rmc_node_destroy_extensions(node);

    close_inbox(node, node->direct);
    close_inbox(node, node->lane);
    if (node->engine.regions != NULL)
        rmc_regions_close(node->engine.regions);
    if (node->started)
        say_goodbye(node, deadline_ns);
    /* Callbacks that never ran let go of the engine's objects before those go. */
    RMC_LIST_EACH (rmc_queued_event_t, queued_event, &node->dispatcher.events, in_queue) {
        rmc_list_remove(&queued_event->in_queue);
        rmc_queued_event_destroy(queued_event);
    }
    rmc_engine_fini(&node->engine);
    rmc_channel_unref(node->direct);
    rmc_channel_unref(node->lane);
    rmc_dispatcher_fini(&node->dispatcher);
    rmc_channels_fini(&node->channels);
    rmc_map_fini(&node->directs_by_target, NULL);
    node->platform->ops->destroy(node->platform);
    rmc_config_fini(&node->config);
    pthread_cond_destroy(&node->changed);
    pthread_mutex_destroy(&node->program_lock);
    pthread_mutex_destroy(&node->engine_lock);
    free(node);
}

static int shut_all(rmc_node_t *node, rmc_list_t *channels, int status)
{
    rmc_channel_t *channel;
    while ((channel = RMC_LIST_FIRST(channels, rmc_channel_t, in_registry)) != NULL) {
        bool counts = !channel->is_private;
        int own = rmc_node_shut_channel(node, channel);
        status = counts ? rmc_worse_status(status, own) : status;
    }
    return status;
}

int rmc_node_close(rmc_node_t *node, int timeout_ms)
{
    if (node == NULL)
        return 0;
    /* A forked child shares the sockets, and anything it said on them would be in our name. */
    if (node->pid != getpid())
        return RMC_ECLOSED;

    int rc = rmc_call_begin(node, timeout_ms < 0 ? RMC_FOREVER : timeout_ms);
    if (rc != 0 || node->closing)
        return rmc_call_end(node, rc != 0 ? rc : RMC_ECLOSED);

    node->closing = true;
    node->goodbye_deadline_ns = rmc_node_deadline_ns(node, timeout_ms);
    rmc_node_close_extensions(node);
    rmc_node_drain_for_close(node, NULL, node->goodbye_deadline_ns);
    rc = rmc_node_end_accesses(node, node->goodbye_deadline_ns);
    rc = shut_all(node, &node->channels.channels, rmc_worse_status(rc, node->direct_status));
    rc = shut_all(node, &node->directs, rc);
    rmc_channel_shut(node->direct);
    rmc_channel_shut(node->lane);
    rmc_channel_shut(node->dispatcher.any);
    rmc_node_flush_events(node);

    node->closed = true;
    if (node->threaded && !rmc_node_in_callback(node)) {
        node->platform->ops->set_signal(node->platform, true);
        pthread_cond_broadcast(&node->changed);
        while (node->depth > 1)
            pthread_cond_wait(&node->changed, &node->program_lock);
    }
    return rmc_call_end(node, rc);
}
