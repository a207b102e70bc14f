/* What the tests of the public API share: nodes that note their events, and receives and
 * completions that note what they get. What callbacks write to must outlive the job, so tests make
 * it static; each test has a process of its own. */
#ifndef RMC_TESTS_API_FIXTURE_H
#define RMC_TESTS_API_FIXTURE_H

#include "support/job.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TAG_A = RMC_TAG_FIRST, TAG_B, TAG_C };
enum { SMALL_LOG = 16 * 1024, PATIENCE = RMC_JOB_PATIENCE_MS };

/* Assertions as functions, since Criterion's are slow to compile. */
#define EQUAL(actual, expected)                                                                    \
    check_equal((long long)(actual), (long long)(expected), #actual, __FILE__, __LINE__)
#define OK(call) EQUAL(call, 0)
#define HOLDS(condition) EQUAL(!!(condition), true)
#define SAME_TEXT(actual, expected) check_text(actual, expected, __FILE__, __LINE__)

void check_equal(long long actual, long long expected, const char *what, const char *file,
                 int line);
void check_text(const char *actual, const char *expected, const char *file, int line);

/* Unlike RMC_CHANNEL_OPTS_INIT, this sets the flags that it does not name to false. */
#define OPTS(...) (&(rmc_channel_opts_t){.struct_size = sizeof(rmc_channel_opts_t), __VA_ARGS__})
#define RANK(number) (&(rmc_name_t){.rank = (number)})

/* Nodes */

/* Starts a node whose events are noted. Its `arg` is taken for that. */
rmc_node_t *start_with(rmc_job_t *job, int slot, rmc_node_opts_t opts);
rmc_node_t *start(rmc_job_t *job, int slot);
rmc_node_t *start_configured(rmc_job_t *job, int slot, const char *config_json);
rmc_node_t *start_threaded(rmc_job_t *job, int slot);
/* Starts a node in each slot that has none. */
void start_rest(rmc_job_t *job);

/* Waits for the node's next event of this kind. */
const rmc_event_t *next_event(rmc_job_t *job, int slot, rmc_event_kind_t kind);
size_t count_events(int slot, rmc_event_kind_t kind);

bool same_node(rmc_name_t a, rmc_name_t b);

/* Channels */

rmc_channel_t *open_on(rmc_node_t *node, const char *name, unsigned direction,
                       const rmc_channel_opts_t *opts);
rmc_channel_info_t query(rmc_channel_t *channel);
/* Waits until the channel is ready and has exactly this many receivers. */
void await_receivers(rmc_job_t *job, rmc_channel_t *channel, uint32_t receivers);

typedef struct pair {
    rmc_channel_t *out; /* on node 0 */
    rmc_channel_t *in;  /* on node 1 */
} pair_t;

/* Starts the missing nodes, and joins 0 to 1 by a ready channel. */
pair_t connect_named(rmc_job_t *job, const char *name, const rmc_channel_opts_t *opts);
pair_t connect_pair(rmc_job_t *job, const rmc_channel_opts_t *opts);

/* Drives the job until a drain has a result, and returns that. */
int drained(rmc_job_t *job, rmc_channel_t *channel);

/* Drives the job for a few round trips between node 1 and its peers, so that what has been sent
 * gets a chance to arrive. For showing that something does not happen. */
void let_traffic_pass(rmc_job_t *job);

/* Words: messages that are short strings */

/* Sends each word of `words` as a message. */
void say(rmc_channel_t *channel, rmc_tag_t tag, const char *words);

enum { INBOX_CAPACITY = 32 };

typedef struct inbox {
    _Atomic size_t count;
    rmc_message_t messages[INBOX_CAPACITY]; /* without their data */
    char words[512];
} inbox_t;

/* A receive's callback. */
void keep(const rmc_message_t *message, void *arg /* inbox_t */);

/* Waits for as many messages as there are words, and compares all that the inbox has got. */
#define HEARS(job, inbox, expected) SAME_TEXT(await_words(job, inbox, expected), expected)
const char *await_words(rmc_job_t *job, const inbox_t *inbox, const char *words);

/* A blocking receive of one word, which lasts until the next call. */
const char *take_word(rmc_channel_t *channel, rmc_tag_t tag);

/* Runs: messages that begin with their own sequence number */

enum { NUMBERED_SIZE = 200 };

int send_numbered(rmc_channel_t *channel, rmc_tag_t tag, int timeout_ms);
/* Sends `count` of them, driving the job whenever the log is full. */
void send_run(rmc_job_t *job, rmc_channel_t *channel, rmc_tag_t tag, size_t count);
/* Sends until the sender stays blocked. Returns how many it has sent on the channel in all. */
uint64_t fill(rmc_job_t *job, rmc_channel_t *channel, rmc_tag_t tag);

typedef struct counter {
    _Atomic uint64_t count;
    uint64_t first_seq;
    uint64_t next_seq;
    uint64_t skipped; /* sequence numbers between those that came */
    uint64_t replayed;
} counter_t;

/* A receive's callback, which fails the test at a repeat, a reversal or a wrong payload. */
void count_run(const rmc_message_t *message, void *arg /* counter_t */);

/* Completions */

typedef struct outcome {
    _Atomic size_t count;
    rmc_completion_t last;
    rmc_name_t missed; /* the first receiver that the last completion named */
} outcome_t;

void note_outcome(const rmc_completion_t *completion, void *arg /* outcome_t */);

#endif
