#include "core/base/queued_event.h"

#include <stdlib.h>

/* Every channel starts with its reference count. */
static rmc_refcount_t *refcount_of(rmc_channel_t *channel)
{
    return (rmc_refcount_t *)(void *)channel;
}

rmc_queued_event_t *rmc_queued_event_create(const rmc_event_t *event)
{
    rmc_queued_event_t *queued_event = malloc(sizeof *queued_event);
    if (queued_event == NULL)
        return NULL;

    *queued_event = (rmc_queued_event_t){.event = *event};
    if (event->channel != NULL)
        rmc_refcount_ref(refcount_of(event->channel));
    return queued_event;
}

void rmc_queued_event_destroy(rmc_queued_event_t *queued_event)
{
    if (queued_event == NULL)
        return;
    if (queued_event->run != NULL)
        queued_event->run(queued_event, NULL);

    rmc_channel_t *channel = queued_event->event.channel; /* may contain `queued_event` */
    if (!queued_event->embedded)
        free(queued_event);
    if (channel != NULL)
        rmc_refcount_unref(refcount_of(channel));
}
