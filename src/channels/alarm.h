/* A timer for the program's thread. The engine times the alarm, and the dispatcher runs its
 * callback among the events. runtime/node.h has the functions. */
#ifndef RMC_CHANNELS_ALARM_H
#define RMC_CHANNELS_ALARM_H

#include "channels/events.h"
#include "core/base/timers.h"

typedef struct rmc_alarm {
    rmc_node_t *node;
    void (*callback)(struct rmc_alarm *alarm); /* under the program's lock */

    /* Under the engine's lock. */
    rmc_timer_t timer;
    rmc_queued_event_t queued_event;
    bool queued; /* `queued_event` is on a queue */
} rmc_alarm_t;

#endif
