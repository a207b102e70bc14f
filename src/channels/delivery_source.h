/* A source of deliveries other than a stream reader, such as an agreed channel. It runs
 * after a round's stream readers, under the program's lock, and does not count as a callback. */
#ifndef RMC_CHANNELS_DELIVERY_SOURCE_H
#define RMC_CHANNELS_DELIVERY_SOURCE_H

#include "core/base/list.h"

typedef struct rmc_delivery_source {
    rmc_list_t in_due;
    void (*run)(struct rmc_delivery_source *delivery_source);
} rmc_delivery_source_t;

#endif
