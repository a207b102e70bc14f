#include "cli/marks.h"

#include "cli/common/report.h"

#include <inttypes.h>
#include <string.h>

/* FNV-1a, since the name itself may leave no room for a prefix. */
static uint64_t hash(const char *name)
{
    uint64_t sum = UINT64_C(14695981039346656037);
    for (; *name != '\0'; name++)
        sum = (sum ^ (uint8_t)*name) * UINT64_C(1099511628211);
    return sum;
}

rmc_channel_t *marks_open(client_t *client, const char *kind, rmc_message_fn on_message, void *arg)
{
    const char *owner =
        client->channel != NULL ? rmc_channel_name(client->channel) : client->options->operands[0];
    unsigned direction = on_message != NULL ? RMC_RECV : RMC_XMIT;
    rmc_channel_t *channel;
    char name[64];

    snprintf(name, sizeof(name), "rmcast/%s/%016" PRIx64, kind, hash(owner));
    int rc = rmc_channel_open(client->node, name, direction | RMC_PRIVATE, NULL, &channel);
    if (rc == 0 && on_message != NULL)
        rc = rmc_subscribe(channel, RMC_TAG_WILDCARD, 0, on_message, arg);
    if (rc == 0)
        return channel;
    if (!client_logs_error(client, rc))
        report(STATUS_SETUP, "cannot open a channel for the %s of '%s': %s", kind, owner,
               rmc_strerror(rc));
    client_fail(client, STATUS_SETUP);
    return NULL;
}

rmc_channel_t *marks_join(client_t *client, unsigned direction, rmc_message_fn on_message,
                          void *arg)
{
    const char *kind = direction == RMC_RECV ? MARKS_ENDS : MARKS_COMPLAINTS;
    rmc_channel_t *channel = client_join(client) ? marks_open(client, kind, on_message, arg) : NULL;

    if (channel == NULL || !client_open_channel(client, direction))
        return NULL;
    if (strcmp(rmc_channel_name(client->channel), client->options->operands[0]) == 0)
        return channel;
    /* The user gave a number or an alias. */
    rmc_channel_close(channel, 0);
    return marks_open(client, kind, on_message, arg);
}
