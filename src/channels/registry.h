/* The channels that a node has open, by name and by number. */
#ifndef RMC_CHANNELS_REGISTRY_H
#define RMC_CHANNELS_REGISTRY_H

#include "channels/channel.h"

typedef struct rmc_channels {
    rmc_list_t channels; /* oldest first */
    rmc_map_t by_name;
    rmc_map_t by_number;
    rmc_channel_t *input; /* the group aliases, or NULL */
    rmc_channel_t *output;
} rmc_channels_t;

/* The channels for direct messages, which have no entry in the registry. */
typedef struct rmc_directs {
    rmc_channel_t *inbox; /* receives the program's direct messages */
    rmc_channel_t *lane;  /* receives the extensions' direct messages */
    rmc_list_t senders;   /* one sending channel for each inbox and target */
    rmc_map_t by_target;
    int retired_status; /* the worst unreported drain status of the channels whose target is gone */
} rmc_directs_t;

void rmc_channels_init(rmc_channels_t *registry);
void rmc_channels_fini(rmc_channels_t *registry);

/* RMC_EEXIST if another channel has its name or number. */
int rmc_channels_add(rmc_channels_t *registry, rmc_channel_t *channel);
void rmc_channels_remove(rmc_channels_t *registry, rmc_channel_t *channel);

rmc_channel_t *rmc_channels_find(const rmc_channels_t *registry, const char *name);
rmc_channel_t *rmc_channels_find_number(const rmc_channels_t *registry, uint32_t number);

static inline uint32_t rmc_channels_count(const rmc_channels_t *registry)
{
    return registry->by_name.count;
}

#endif
