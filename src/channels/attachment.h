/* An extension that is attached to a node. */
#ifndef RMC_CHANNELS_ATTACHMENT_H
#define RMC_CHANNELS_ATTACHMENT_H

#include "channels/alarm.h"

#include <rmcast/extension.h>

struct rmc_attachment {
    rmc_attachment_t *next;
    const rmc_extension_t *key; /* the program's struct, whose address names the extension */
    rmc_extension_t extension;
    void *state;
    rmc_alarm_t alarm;
};

#endif
