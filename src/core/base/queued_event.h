/* Events on their way from the engine to the program. */
#ifndef RMC_CORE_BASE_QUEUED_EVENT_H
#define RMC_CORE_BASE_QUEUED_EVENT_H

#include "core/base/list.h"
#include "core/base/refcount.h"

#include <rmcast/event.h>

struct rmc_dispatcher;

typedef struct rmc_queued_event rmc_queued_event_t;
typedef void (*rmc_queued_event_fn)(rmc_queued_event_t *queued_event,
                                    struct rmc_dispatcher *dispatcher);

/* The handler that gets an event next. If a callback disables the node, the remaining handlers wait
 * until the node is enabled. */
typedef struct rmc_next_handler {
    enum { RMC_TO_FIRST, RMC_TO_EXTENSIONS, RMC_TO_PROGRAM } stage;
    struct rmc_attachment *attachment; /* among the extensions; the log callback follows the last */
} rmc_next_handler_t;

/* A queued event holds a reference to the event's channel. Until the event is raised, its `text` is
 * NULL or a static phrase that gives the cause. */
struct rmc_queued_event {
    rmc_list_t in_queue;
    /* If set, this struct starts a larger object and carries no event. `run` is called once: with
     * the dispatcher when its turn comes, or with NULL if the object is dropped. The object is then
     * freed. */
    rmc_queued_event_fn run;
    rmc_event_t event;
    bool embedded; /* it is part of another object, and is not freed */
    rmc_next_handler_t next_handler;
};

/* NULL if memory runs out. */
rmc_queued_event_t *rmc_queued_event_create(const rmc_event_t *event);
/* Accepts NULL. */
void rmc_queued_event_destroy(rmc_queued_event_t *queued_event);

#endif
