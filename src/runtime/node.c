/* The runtime's part of a node's life. api/node composes the node from these steps. */
#include "bootstrap/bootstrap.h"
#include "runtime/internal.h"
#include "runtime/standby.h"
#include "transports/os.h"

#include <stdlib.h>
#include <unistd.h>

static int configure(const rmc_node_opts_t *opts, rmc_config_t *config, rmc_error_t *error)
{
    int rc = rmc_config_load(opts, config, error);
    if (rc == 0 && config->bootstrap == RMC_BOOTSTRAP_LAUNCHER &&
        (rc = rmc_bootstrap(config, error)) != 0)
        rmc_config_fini(config);
    return rc;
}

int rmc_node_allocate(const rmc_node_opts_t *opts, rmc_platform_t *platform,
                      const rmc_node_hooks_t *hooks, rmc_node_t **out, rmc_error_t *error)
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
    node->hooks = hooks;
    node->program.mode = opts->thread ? RMC_DRIVE_THREAD : RMC_DRIVE_CALLS;
    pthread_mutex_init(&node->engine_lock, NULL);
    pthread_mutex_init(&node->library_thread.program_lock, NULL);
    pthread_cond_init(&node->library_thread.changed, NULL);
    rmc_channels_init(&node->program.channels);
    rmc_list_init(&node->program.directs.senders);
    rmc_list_init(&node->program.pending_calls.all);
    *out = node;
    return 0;
}

int rmc_node_take_keys(rmc_node_t *node, rmc_keys_t *keys, rmc_error_t *error)
{
    int rc = keys->count > 0 ? rmc_links_set_keys(rmc_node_links(node), keys) : 0;

    explicit_bzero(keys->items, sizeof keys->items);
    return rc == 0 ? 0
                   : rmc_fail(error, rc, "libcrypto cannot set up AES-128-GCM and HMAC-SHA-256");
}

int rmc_node_start_transports(rmc_node_t *node, rmc_error_t *error)
{
    rmc_platform_t *platform = node->platform;

    int rc = rmc_node_take_keys(node, &node->config.keys, error);
    if (rc != 0)
        return rc;
    rc = platform->ops->start(platform, rmc_node_links(node), &node->config, error);
    if (rc != 0)
        return rc;
    node->program.state = RMC_NODE_OPEN;
    return 0;
}

bool rmc_node_is_inherited(const rmc_node_t *node)
{
    return node->pid != getpid();
}

void rmc_node_begin_close(rmc_node_t *node, uint64_t deadline_ns)
{
    node->program.state = RMC_NODE_CLOSING;
    node->program.goodbye.deadline_ns = deadline_ns;
}

void rmc_node_begin_leaving(rmc_node_t *node)
{
    node->program.state = RMC_NODE_LEAVING;
    node->program.dispatcher.disabled = true;
}

void rmc_node_end_close(rmc_node_t *node)
{
    node->program.state = RMC_NODE_CLOSED;
    if (rmc_node_has_thread(node) && !rmc_node_in_callback(node)) {
        node->platform->ops->set_signal(node->platform, true);
        pthread_cond_broadcast(&node->library_thread.changed);
        while (node->program.depth > 1)
            pthread_cond_wait(&node->library_thread.changed, &node->library_thread.program_lock);
    }
}

void rmc_node_stop_drivers(rmc_node_t *node)
{
    if (node->library_thread.started && pthread_equal(node->library_thread.id, pthread_self()))
        pthread_detach(node->library_thread.id);
    else if (node->library_thread.started)
        pthread_join(node->library_thread.id, NULL);
    rmc_event_loop_detach(node);
    rmc_standby_stop(node);
}

void rmc_node_free(rmc_node_t *node)
{
    rmc_channels_fini(&node->program.channels);
    rmc_map_fini(&node->program.directs.by_target, NULL);
    node->platform->ops->destroy(node->platform);
    rmc_config_fini(&node->config);
    pthread_cond_destroy(&node->library_thread.changed);
    pthread_mutex_destroy(&node->library_thread.program_lock);
    pthread_mutex_destroy(&node->engine_lock);
    free(node);
}
