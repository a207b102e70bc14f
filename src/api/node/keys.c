/* Changing the keys of a running node. */
#include "runtime/node.h"
#include "transports/os.h"

static int reload(rmc_node_t *node, const rmc_node_opts_t *opts, rmc_error_t *error)
{
    rmc_config_t config;

    if (rmc_node_config(node)->keys.count == 0)
        return rmc_fail(error, RMC_ECONFIG,
                        "key_file: this node was created without a key, and cannot take one");
    /* The files are read without a lock, so a slow file system does not stop the node. */
    int rc = rmc_config_load(opts, &config, error);
    if (rc != 0)
        return rc;
    if (config.keys.count == 0) {
        rc = rmc_fail(error, RMC_ECONFIG, "key_file: these options and their config name no key");
    } else if ((rc = rmc_call_begin(node, 0)) != 0) {
        rc = rmc_call_end(node, rmc_fail(error, rc, "%s", rmc_strerror(rc)));
    } else {
        rmc_node_lock(node);
        rc = rmc_node_take_keys(node, &config.keys, error);
        rmc_node_unlock(node);
        rc = rmc_call_end(node, rc);
    }
    rmc_config_fini(&config);
    return rc;
}

int rmc_node_reload_keys(rmc_node_t *node, const rmc_node_opts_t *opts)
{
    rmc_node_opts_t own;
    rmc_error_t error;

    if (node == NULL || rmc_node_opts_read(opts, &own) != 0)
        return RMC_EINVAL;
    int rc = reload(node, &own, &error);
    if (rc != 0)
        rmc_explain_failure(&own, &error);
    return rc;
}
