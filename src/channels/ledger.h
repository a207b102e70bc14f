/* What became of a channel's sent messages: completions, and the verdicts of drains. The engine
 * keeps the standing up to date, and the rest follows from it. */
#ifndef RMC_CHANNELS_LEDGER_H
#define RMC_CHANNELS_LEDGER_H

#include "core/base/list.h"

#include <rmcast/send.h>
#include <stdatomic.h>

/* Messages that one receiver did not confirm. The range is empty for one that failed with nothing
 * outstanding; a drain still counts later messages against it, once. */
typedef struct rmc_miss {
    rmc_list_t in_ledger;
    rmc_name_t receiver;
    uint64_t first_seq;
    _Atomic uint64_t end_seq; /* UINT64_MAX until the engine knows, and lets go of the miss */
    bool heard;               /* no miss, but an earlier run of messages that had a receiver */
    bool reported;            /* by a drain */
} rmc_miss_t;

typedef struct rmc_standing {
    uint64_t settled_seq; /* the fate of every earlier message is known */
    uint64_t heard_from;  /* the latest run of messages that had a receiver */
    uint64_t heard_until;
} rmc_standing_t;

/* A completion that has yet to run. */
typedef struct rmc_pending {
    uint64_t end_seq; /* it runs when the messages before this one are settled */
    rmc_tag_t tag;    /* RMC_TAG_WILDCARD: it is a drain */
    rmc_completion_fn done;
    void *arg;
} rmc_pending_t;

typedef struct rmc_names {
    rmc_name_t *items;
    size_t count;
    size_t capacity;
} rmc_names_t;

typedef struct rmc_ledger {
    rmc_standing_t standing;
    rmc_list_t misses;
    size_t miss_count;
    rmc_miss_t unnamed;    /* spans the misses that there was no memory or no room for */
    rmc_list_t heard_runs; /* before the standing's, for as long as a completion needs them */
    uint64_t judged_seq;   /* where the last drain that reached a verdict ended */
    rmc_names_t missed;    /* at the last drain */

    rmc_pending_t *pending; /* a ring */
    size_t first, count, capacity;
    rmc_list_t in_completing;
} rmc_ledger_t;

/* For the engine: the messages from `seq` on have a receiver. A run that this ends goes on
 * `misses`. */
void rmc_standing_hear(rmc_standing_t *standing, uint64_t seq, rmc_list_t *misses);

/* Adds the name unless it is there already. */
int rmc_names_add(rmc_names_t *names, const rmc_name_t *name);

void rmc_ledger_init(rmc_ledger_t *ledger);
void rmc_ledger_fini(rmc_ledger_t *ledger);

/* Takes the engine's news, and every miss on `misses`. */
void rmc_ledger_update(rmc_channel_t *channel, const rmc_standing_t *standing, rmc_list_t *misses);

/* Records that some receiver missed these messages. It needs no memory. */
void rmc_ledger_add_unnamed(rmc_ledger_t *ledger, uint64_t first_seq, uint64_t end_seq);

/* Makes sure that the next rmc_ledger_push has room. */
int rmc_ledger_prepare(rmc_ledger_t *ledger);
void rmc_ledger_push(rmc_channel_t *channel, rmc_pending_t pending);

/* Whether some completion is not yet settled. */
bool rmc_ledger_is_waiting(const rmc_ledger_t *ledger);

/* The end_seq of the oldest completion that is not yet settled, or 0. */
uint64_t rmc_ledger_awaited_seq(const rmc_ledger_t *ledger);

/* The verdict on the messages before `end_seq`. Fills `missed`. */
int rmc_ledger_judge(rmc_ledger_t *ledger, uint64_t end_seq);

/* Runs the oldest completion if it is settled. Returns whether it did. */
bool rmc_ledger_complete(rmc_channel_t *channel);

#endif
