/* The outcome of a channel's sent messages: completions, and the status of drains. Both follow from
 * the acknowledged state and the undelivered ranges, which the engine supplies. */
#ifndef RMC_CHANNELS_COMPLETION_QUEUE_H
#define RMC_CHANNELS_COMPLETION_QUEUE_H

#include "core/stream/acked.h"

#include <rmcast/send.h>

/* A completion that has yet to run. */
typedef struct rmc_queued_completion {
    uint64_t end_seq; /* it runs when the messages before this one are settled */
    rmc_tag_t tag;    /* RMC_TAG_WILDCARD: it is a drain */
    rmc_completion_fn done;
    void *arg;
    bool unsent; /* its message never left the send queue */
} rmc_queued_completion_t;

typedef struct rmc_names {
    rmc_name_t *items;
    size_t count;
    size_t capacity;
} rmc_names_t;

typedef struct rmc_completion_queue {
    rmc_acked_state_t acked;
    rmc_list_t undelivered_ranges;
    size_t undelivered_count;
    rmc_undelivered_t unnamed; /* covers the ranges that could not be stored */
    rmc_list_t
        subscribed_runs;   /* earlier than the run in `acked`; kept while a completion needs them */
    uint64_t drained_from; /* where the last settled drain began */
    uint64_t drained_seq;  /* and where it ended */
    bool result_taken;     /* that drain's result is not to be given again */
    bool has_unsent;       /* messages have been dropped from the send queue, and not yet taken */
    rmc_names_t missed;    /* at the last drain; sorted only when the program asks */

    rmc_queued_completion_t *entries; /* a ring */
    size_t first, count, capacity;
    rmc_list_t in_completing;
} rmc_completion_queue_t;

int rmc_names_add(rmc_names_t *names, const rmc_name_t *name);
/* The same, as a visitor. */
void rmc_names_visit(const rmc_name_t *name, void *names);
/* Sorts the names by rank, and drops repeats. */
void rmc_names_sort(rmc_names_t *names);

void rmc_completion_queue_init(rmc_completion_queue_t *completions);
void rmc_completion_queue_fini(rmc_completion_queue_t *completions);

/* Copies `acked`, and takes over every entry of `undelivered_ranges`. */
void rmc_completion_queue_update(rmc_channel_t *channel, const rmc_acked_state_t *acked,
                                 rmc_list_t *undelivered_ranges);

/* Records that some receiver missed these messages. It needs no memory. */
void rmc_completion_queue_add_unnamed(rmc_completion_queue_t *completions, uint64_t first_seq,
                                      uint64_t end_seq);

/* Makes sure that the next `count` calls of rmc_completion_queue_push have room. */
int rmc_completion_queue_reserve(rmc_completion_queue_t *completions, size_t count);
void rmc_completion_queue_push(rmc_channel_t *channel, rmc_queued_completion_t entry);

/* Whether some completion is not yet settled. */
bool rmc_completion_queue_is_waiting(const rmc_completion_queue_t *completions);

/* The end_seq of the oldest completion that is not yet settled, or 0. */
uint64_t rmc_completion_queue_awaited_seq(const rmc_completion_queue_t *completions);

/* The status of a drain of the messages before `end_seq`. Fills `missed`. */
int rmc_completion_queue_drain_status(rmc_completion_queue_t *completions, uint64_t end_seq);

/* The same for the settled messages, whose result is then never given again. */
int rmc_completion_queue_take_result(rmc_completion_queue_t *completions);

/* Forgets all of a stream that has ended, for the channel's next. No completion is left. */
void rmc_completion_queue_restart(rmc_completion_queue_t *completions);

/* Runs the oldest completion if it is settled. Returns whether it did. */
bool rmc_completion_queue_run_next(rmc_channel_t *channel);

#endif
