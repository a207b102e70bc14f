/* Turns the last two snapshots of each member into what top shows. */
#ifndef RMC_CLI_WATCH_RATES_H
#define RMC_CLI_WATCH_RATES_H

#include "cli/watch/monitor.h"

/* An object for each channel of each member, those in most trouble first. */
json_t *rates_of(const monitor_t *monitor);

#endif
