/* The wording and the log level of events. */
#ifndef RMC_CHANNELS_EVENTS_H
#define RMC_CHANNELS_EVENTS_H

#include "core/base/queued_event.h"

#define RMC_EVENT_TEXT_MAX 768

rmc_log_level_t rmc_event_level(const rmc_event_t *event);
void rmc_event_describe(const rmc_event_t *event, char text[RMC_EVENT_TEXT_MAX]);

#endif
