/* An actor's messages, and the checks on each message and event that it gets:
 *
 *  - every byte of a message follows from its sender and its number;
 *  - each number comes once and in order, as a message or inside a loss event;
 *  - a stream may begin past 0 only if the message before was sent before the channel was ready;
 *  - a stream ends only with its sender leaving or with an open-ended loss;
 *  - nothing comes from a peer after its departure. */
#ifndef RMC_TESTS_FAULTS_AUDIT_H
#define RMC_TESTS_FAULTS_AUDIT_H

#include "faults/actor.h"

/* If this variable is set, actors print their events. */
#define AUDIT_TRACE_VARIABLE "RMC_TRACE"

typedef struct draft {
    uint64_t *words; /* to be freed */
    size_t size;
    uint64_t seq;
} draft_t;

/* Makes `draft`, which starts as all zeroes, the actor's next message. */
void draft_write(draft_t *draft, actor_t *actor);

/* The part of an incarnation that a node keeps when it is evicted. */
uint64_t audit_id(const rmc_name_t *name);

/* `arg` is the actor. */
void audit_message(const rmc_message_t *message, void *arg);
void audit_event(const rmc_event_t *event, void *arg);
void audit_trace(rmc_log_level_t level, const char *text, void *arg);

#endif
