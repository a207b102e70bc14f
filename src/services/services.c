#include "services/services.h"

#include <stdio.h>

#define FRAME_BYTES (64U << 10)

int rmc_services_listen(rmc_services_t *services, const char *name, const rmc_channel_opts_t *opts,
                        rmc_channel_t **out)
{
    rmc_channel_t *channel;

    int rc = rmc_channel_open(services->node, name, RMC_RECV | RMC_PRIVATE, opts, &channel);
    if (rc != 0)
        return rc;
    rc = rmc_subscribe(channel, RMC_TAG_WILDCARD, 0, services->on_message, services);
    if (rc == 0)
        *out = channel;
    else
        rmc_channel_close(channel, 0);
    return rc;
}

void rmc_services_wake(rmc_services_t *services, uint64_t at_ns)
{
    if (at_ns >= services->alarm_ns)
        return;
    services->alarm_ns = at_ns;
    rmc_extension_wake(services->attachment, at_ns);
}

int rmc_services_refuse(rmc_services_t *services, rmc_error_t *error, const char *call,
                        const char *problem)
{
    rmc_error_t own;

    snprintf(own.text, sizeof own.text, "%s: %s", call, problem);
    return rmc_node_explain(services->node, error, RMC_EINVAL, own.text);
}

int rmc_services_check_data(const rmc_services_t *services, const void *data, size_t size)
{
    uint64_t most = rmc_node_max_message_size(services->node);

    if (data == NULL && size > 0)
        return RMC_EINVAL;
    return most >= RMC_SERVICE_OVERHEAD && size <= most - RMC_SERVICE_OVERHEAD ? 0 : RMC_EMSGSIZE;
}

size_t rmc_services_frame_size(const rmc_services_t *services)
{
    uint64_t most = rmc_node_max_message_size(services->node);

    if (most <= RMC_SERVICE_OVERHEAD)
        return 1;
    return most - RMC_SERVICE_OVERHEAD < FRAME_BYTES ? most - RMC_SERVICE_OVERHEAD : FRAME_BYTES;
}
