/* What can be set per channel, in the config or at open. */
#ifndef RMC_CHANNELS_SETTINGS_H
#define RMC_CHANNELS_SETTINGS_H

#include "core/log/ring.h"

#include <rmcast/types.h>

/* An agreed channel's own frames must fit in a message. */
#define RMC_AGREED_MESSAGE_SIZE_MIN (UINT64_C(4) << 10)

typedef enum rmc_order { RMC_ORDER_SENDER, RMC_ORDER_AGREED } rmc_order_t;

typedef enum rmc_delivery_mode { RMC_DELIVER_ALL, RMC_DELIVER_LATEST } rmc_delivery_mode_t;

typedef struct rmc_rank_list {
    const uint32_t *ranks; /* ascending */
    size_t count;
} rmc_rank_list_t;

/* The fields mean what they do in rmc_channel_opts_t. */
typedef struct rmc_channel_settings {
    uint32_t number;
    rmc_order_t order;
    rmc_delivery_mode_t delivery;
    bool self_delivery;
    bool observer;
    bool replay;
    bool has_note;  /* see rmc_subscription_set_note */
    bool unhurried; /* see RMC_UNHURRIED */
    bool unrelayed; /* and RMC_UNRELAYED */
    uint64_t log_size;
    uint64_t history_size;
    uint64_t send_queue_size;
    uint64_t hold_size;
    uint64_t lookback_size;
    uint64_t stall_after_ns;
    uint64_t evict_after_ns; /* 0: never */
    rmc_rank_list_t expect;
    rmc_rank_list_t voters; /* only the config sets these */
} rmc_channel_settings_t;

#endif
