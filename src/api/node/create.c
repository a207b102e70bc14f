/* Composing a node from the runtime, the engine and channels. */
#include "api/node/create.h"

#include "api/channel/channel.h"
#include "api/internal.h"
#include "api/node/close.h"
#include "api/pending_call.h"
#include "channels/names.h"
#include "core/base/identity.h"
#include "runtime/standby.h"
#include "transports/os.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <unistd.h>

/* A channel on which direct messages arrive. The node keeps it even if this fails. */
static int open_inbox(rmc_node_t *node, const char *name, uint32_t number, rmc_channel_t **out)
{
    rmc_channel_t *inbox = *out = rmc_channel_create(rmc_node_dispatcher(node), name);
    if (inbox == NULL)
        return RMC_ENOMEM;

    inbox->direction = RMC_RECV;
    inbox->shared.is_private = number == RMC_CHANNEL_LANE;
    inbox->settings = (rmc_channel_settings_t){
        .number = number,
        .hold_size = rmc_node_config(node)->channel_defaults.hold_size,
        .lookback_size = rmc_node_config(node)->channel_defaults.lookback_size,
    };
    return rmc_channel_subscribe(rmc_node_streams(node), inbox);
}

static bool has_failed(rmc_node_t *node, const rmc_name_t *name)
{
    rmc_node_lock_passive(node);
    bool failed = rmc_membership_has_failed(rmc_node_membership(node), name);
    rmc_node_unlock_passive(node);
    return failed;
}

static int start_dispatcher(rmc_node_t *node, const rmc_node_opts_t *opts)
{
    *rmc_node_dispatcher(node) = (rmc_dispatcher_t){
        .unlock = opts->thread ? rmc_library_thread_unlock : NULL,
        .lock = opts->thread ? rmc_library_thread_lock : NULL,
        .node = node,
        .label = rmc_node_label,
        .has_failed = has_failed,
        .default_ops = &rmc_plain_channel_ops,
        .max_message_size = rmc_node_config(node)->max_message_size,
        .on_event = opts->on_event,
        .on_log = opts->on_log != NULL || opts->on_event != NULL ? opts->on_log : rmc_log_to_stderr,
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

static int start(rmc_node_t *node, const rmc_node_opts_t *opts, rmc_error_t *error)
{
    if (start_dispatcher(node, opts) != 0 || rmc_rma_open(rmc_node_rma(node)) != 0)
        return rmc_fail(error, RMC_ENOMEM, "out of memory");
    rmc_news_start_log(rmc_node_context(node), rmc_node_dispatcher(node));
    int rc = rmc_node_start_transports(node, error);
    if (rc != 0)
        return rc;

    rmc_node_log(node, RMC_LOG_WARNING, rmc_node_config(node)->warning.text);
    rmc_engine_run(rmc_node_lock(node));
    rmc_node_unlock(node);
    if (rmc_node_config(node)->standby)
        rc = rmc_standby_start(node, error);
    if (rc == 0 && opts->event_base != NULL)
        rc = rmc_event_loop_attach(node, opts->event_base, error);
    return rc;
}

int rmc_node_create_on(const rmc_node_opts_t *opts, rmc_platform_t *platform, rmc_node_t **out,
                       rmc_error_t *error)
{
    static const rmc_node_hooks_t hooks = {.retire_directs = rmc_node_retire_directs,
                                           .check_pending_calls = rmc_pending_calls_check,
                                           .destroy = rmc_node_destroy};
    rmc_node_t *node;

    int rc = rmc_node_allocate(opts, platform, &hooks, &node, error);
    if (rc != 0)
        return rc;
    rmc_node_set_engine(node, create_engine(node));
    if (rmc_node_engine(node) == NULL) {
        rmc_node_free(node);
        return rmc_fail(error, RMC_ENOMEM, "out of memory");
    }

    rmc_pending_calls_init(node);

    /* A callback on the library thread may come before this call has returned. */
    rmc_node_t *before = *out;
    *out = node;
    rc = start(node, opts, error);
    if (rc == 0 && opts->thread)
        rc = rmc_library_thread_start(node, error);
    if (rc != 0) {
        *out = before;
        rmc_node_destroy(node);
    }
    return rc;
}

int rmc_node_create(const rmc_node_opts_t *opts, rmc_node_t **out)
{
    rmc_node_opts_t own;
    rmc_platform_t *platform;
    rmc_error_t error;

    int rc = rmc_node_opts_read(opts, &own);
    if (rc != 0)
        return rc;
    if (out == NULL)
        rc = rmc_fail(&error, RMC_EINVAL, "rmc_node_create needs somewhere to put the node");
    else if ((rc = rmc_system_create(&platform, &error)) == 0)
        rc = rmc_node_create_on(&own, platform, out, &error);
    if (rc != 0)
        rmc_explain_failure(&own, &error);
    return rc;
}
