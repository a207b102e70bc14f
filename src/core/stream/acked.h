/* What became of a stream's messages. The engine works this out, and the channel's completion queue
 * turns it into completions and the status of drains. */
#ifndef RMC_CORE_STREAM_ACKED_H
#define RMC_CORE_STREAM_ACKED_H

#include "core/base/list.h"

#include <rmcast/name.h>
#include <stdatomic.h>

/* Messages that one receiver did not confirm. The range is empty for one that failed with nothing
 * outstanding; a drain still counts later messages against it, once. */
typedef struct rmc_undelivered {
    rmc_list_t in_queue;
    rmc_name_t receiver;
    uint64_t first_seq;
    _Atomic uint64_t end_seq; /* UINT64_MAX while the engine may still extend the range */
    enum {
        RMC_RANGE_UNREPORTED,
        RMC_RANGE_REPORTED,   /* a drain has reported the range */
        RMC_RANGE_SUBSCRIBED, /* not a loss: an earlier run of messages that had a receiver */
    } state;
} rmc_undelivered_t;

typedef struct rmc_acked_state {
    uint64_t settled_seq;     /* the fate of every earlier message is known */
    uint64_t subscribed_from; /* the latest run of messages that had a receiver */
    uint64_t subscribed_until;
} rmc_acked_state_t;

typedef struct rmc_send_outcome {
    const rmc_acked_state_t *acked;
    rmc_list_t *undelivered; /* of rmc_undelivered_t; the caller takes them all */
    /* From here on, some receiver missed messages for which there was no memory to make a record.
     * UINT64_MAX if there is none. Each such place is given once. */
    uint64_t unrecorded_seq;
    rmc_name_t unnamed; /* stands for that receiver */
} rmc_send_outcome_t;

#endif
