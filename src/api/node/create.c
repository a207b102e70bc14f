/* Composing a node from the runtime, the engine and channels, and destroying it. */
#include "api/node/create.h"

#include "api/channel/channel.h"
#include "api/internal.h"
#include "channels/names.h"
#include "core/base/identity.h"
#include "runtime/standby.h"
#include "transports/os.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <unistd.h>

static void log_to_stderr(rmc_log_level_t level, const char *text, void *arg)
{
    (void)level;
    (void)arg;
    fprintf(stderr, "rmcast: %s\n", text);
}

/* A channel on which direct messages arrive. It needs close_inbox even if this fails. */
static int open_inbox(rmc_node_t *node, const char *name, uint32_t number, rmc_channel_t **out)
{
    rmc_channel_t *inbox = *out = rmc_channel_create(rmc_node_dispatcher(node), name);
    if (inbox == NULL)
        return RMC_ENOMEM;

    inbox->direction = RMC_RECV;
    inbox->is_private = number == RMC_CHANNEL_LANE;
    inbox->settings = (rmc_channel_settings_t){
        .number = number,
        .hold_size = rmc_node_config(node)->channel_defaults.hold_size,
        .lookback_size = rmc_node_config(node)->channel_defaults.lookback_size,
    };
    return rmc_channel_subscribe(rmc_node_streams(node), inbox);
}

static void close_inbox(rmc_node_t *node, rmc_channel_t *inbox)
{
    if (inbox == NULL)
        return;
    rmc_channel_shut(inbox);
    rmc_channel_unsubscribe(inbox);
    rmc_news_collect(rmc_node_streams(node), rmc_node_dispatcher(node));
    rmc_news_report(rmc_node_dispatcher(node));
}

static int start_dispatcher(rmc_node_t *node, const rmc_node_opts_t *opts)
{
    *rmc_node_dispatcher(node) = (rmc_dispatcher_t){
        .unlock = opts->thread ? rmc_library_thread_unlock : NULL,
        .lock = opts->thread ? rmc_library_thread_lock : NULL,
        .node = node,
        .label = rmc_node_label,
        .default_ops = &rmc_plain_channel_ops,
        .max_message_size = rmc_node_config(node)->max_message_size,
        .on_event = opts->on_event,
        .on_log = opts->on_log != NULL || opts->on_event != NULL ? opts->on_log : log_to_stderr,
        .log_level = opts->log_level,
        .arg = opts->arg,
    };
    if (rmc_dispatcher_init(rmc_node_dispatcher(node)) != 0 ||
        open_inbox(node, "DIRECT", RMC_CHANNEL_DIRECT, &rmc_node_directs(node)->inbox) != 0)
        return RMC_ENOMEM;
    return open_inbox(node, "LANE", RMC_CHANNEL_LANE, &rmc_node_directs(node)->lane);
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

static rmc_engine_t *create_engine(rmc_node_t *node)
{
    const rmc_config_t *config = rmc_node_config(node);
    const rmc_platform_t *platform = rmc_node_platform(node);
    rmc_engine_settings_t settings = {
        .name = {config->job, config->rank, platform->incarnation},
        .observer = config->observer,
        .seed = platform->seed,
        .dead_after_ns = config->dead_after_ns,
        .membership = {config->max_peers, config->size, config->topology, ""},
        .memory = platform->memory,
        .ring_budget_bytes = config->stream_memory,
        .node = node,
        .dispatcher = rmc_node_dispatcher(node),
    };
    settings.name.incarnation.bytes[7] |= 0x80; /* keeps the id apart from 0 and from any rank */
    describe_process(&settings.process);
    memcpy(settings.membership.host, settings.process.host, sizeof settings.membership.host);
    return rmc_engine_create(&settings, rmc_node_now_ns(node));
}

static void log_warning(rmc_queued_event_t *line, rmc_dispatcher_t *dispatcher)
{
    if (dispatcher == NULL)
        return;
    rmc_dispatch_enter(dispatcher);
    dispatcher->on_log(RMC_LOG_WARNING, line->event.text, dispatcher->arg);
    rmc_dispatch_leave(dispatcher);
}

static void warn_of_config(rmc_node_t *node)
{
    const char *text = rmc_node_config(node)->warning.text;
    if (*text == '\0' || !rmc_dispatch_logs(rmc_node_dispatcher(node), RMC_LOG_WARNING))
        return;

    rmc_queued_event_t *line = rmc_queued_event_create(&(rmc_event_t){.text = text});
    if (line != NULL) {
        line->run = log_warning;
        rmc_list_append(&rmc_node_dispatcher(node)->events, &line->in_queue);
    }
}

static int start(rmc_node_t *node, const rmc_node_opts_t *opts, rmc_error_t *error)
{
    if (start_dispatcher(node, opts) != 0 || rmc_rma_open(rmc_node_rma(node)) != 0)
        return rmc_fail(error, RMC_ENOMEM, "out of memory");
    rmc_news_start_log(rmc_node_context(node), rmc_node_dispatcher(node));
    int rc = rmc_node_start_transports(node, error);
    if (rc != 0)
        return rc;

    warn_of_config(node);
    rmc_engine_run(rmc_node_lock(node));
    rmc_node_unlock(node);
    if (rmc_node_config(node)->standby)
        rc = rmc_standby_start(node, error);
    if (rc == 0 && opts->event_base != NULL)
        rc = rmc_event_loop_attach(node, opts->event_base, error);
    return rc;
}

static void destroy(rmc_node_t *node, uint64_t deadline_ns)
{
    rmc_node_stop_drivers(node);
    rmc_node_destroy_extensions(node);

    close_inbox(node, rmc_node_directs(node)->inbox);
    close_inbox(node, rmc_node_directs(node)->lane);
    rmc_rma_close(rmc_node_rma(node));
    rmc_engine_stop_replicas(rmc_node_engine(node));
    rmc_node_say_goodbye(node, deadline_ns);
    /* Queued events refer to the engine's objects, so they are destroyed before the engine. */
    RMC_LIST_EACH (rmc_queued_event_t, queued_event, &rmc_node_dispatcher(node)->events, in_queue) {
        rmc_list_remove(&queued_event->in_queue);
        rmc_queued_event_destroy(queued_event);
    }
    rmc_engine_destroy(rmc_node_engine(node));
    rmc_channel_unref(rmc_node_directs(node)->inbox);
    rmc_channel_unref(rmc_node_directs(node)->lane);
    rmc_dispatcher_fini(rmc_node_dispatcher(node));
    rmc_node_free(node);
}

int rmc_node_create_on(const rmc_node_opts_t *opts, rmc_platform_t *platform, rmc_node_t **out,
                       rmc_error_t *error)
{
    static const rmc_node_hooks_t hooks = {.retire_directs = rmc_node_retire_directs,
                                           .destroy = destroy};
    rmc_node_t *node;

    int rc = rmc_node_allocate(opts, platform, &hooks, &node, error);
    if (rc != 0)
        return rc;
    rmc_node_set_engine(node, create_engine(node));
    if (rmc_node_engine(node) == NULL) {
        rmc_node_free(node);
        return rmc_fail(error, RMC_ENOMEM, "out of memory");
    }

    /* A callback on the library thread may come before this call has returned. */
    rmc_node_t *before = *out;
    *out = node;
    rc = start(node, opts, error);
    if (rc == 0 && opts->thread)
        rc = rmc_library_thread_start(node, error);
    if (rc != 0) {
        *out = before;
        destroy(node, 0);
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
