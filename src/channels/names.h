/* The rules for channel names and numbers. */
#ifndef RMC_CHANNELS_NAMES_H
#define RMC_CHANNELS_NAMES_H

#include "core/base/names.h"

#include <rmcast/channel.h>

/* The number that a name implies: a well-known channel's, or the value of a name made of digits.
 * Otherwise `*number` is RMC_CHANNEL_UNNUMBERED. RMC_EINVAL for an invalid name, for digits that
 * are no usable number, and for the reserved "DIRECT", "WILDCARD", "INPUT" and "OUTPUT". */
int rmc_channel_name_number(const char *name, uint32_t *number);

/* The name of a well-known channel, or NULL. */
const char *rmc_channel_known_name(uint32_t number);

#endif
