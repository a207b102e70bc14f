#include "api/fixture.h"

enum { DIARY_CAPACITY = 256, KINDS = 32, PASSING_ROUNDS = 3 };

/* One node's events of one kind. Those past the capacity are only counted. */
typedef struct diary {
    _Atomic size_t count;
    size_t read;
    rmc_event_t events[DIARY_CAPACITY];
} diary_t;

static diary_t diaries[RMC_JOB_MAX_RANKS][KINDS];

void check_equal(long long actual, long long expected, const char *what, const char *file, int line)
{
    if (actual != expected)
        cr_assert_fail("%s:%d: %s is %lld, not %lld", file, line, what, actual, expected);
}

void check_text(const char *actual, const char *expected, const char *file, int line)
{
    if (actual == NULL || strcmp(actual, expected) != 0)
        cr_assert_fail("%s:%d: got \"%s\", not \"%s\"", file, line, actual ? actual : "(null)",
                       expected);
}

/* Nodes */

static void note_event(const rmc_event_t *event, void *arg)
{
    diary_t *diary = (diary_t *)arg + event->kind;

    HOLDS(event->text != NULL && event->text[0] != '\0');
    if (diary->count < DIARY_CAPACITY)
        diary->events[diary->count] = *event;
    diary->count++;
}

rmc_node_t *start_with(rmc_job_t *job, int slot, rmc_node_opts_t opts)
{
    opts.on_event = note_event;
    opts.arg = diaries[slot];
    return rmc_job_start(job, slot, &opts);
}

rmc_node_t *start_configured(rmc_job_t *job, int slot, const char *config_json)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    opts.config_json = config_json;
    return start_with(job, slot, opts);
}

rmc_node_t *start(rmc_job_t *job, int slot)
{
    return start_configured(job, slot, NULL);
}

rmc_node_t *start_threaded(rmc_job_t *job, int slot)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    opts.thread = true;
    return start_with(job, slot, opts);
}

void start_rest(rmc_job_t *job)
{
    for (int slot = 0; slot < job->slots; slot++) {
        if (job->nodes[slot] == NULL)
            start(job, slot);
    }
}

const rmc_event_t *next_event(rmc_job_t *job, int slot, rmc_event_kind_t kind)
{
    diary_t *diary = &diaries[slot][kind];
    uint64_t give_up_ms = rmc_job_now_ms() + PATIENCE;

    HOLDS(diary->read < DIARY_CAPACITY);
    while (diary->count == diary->read)
        rmc_job_step_until(job, give_up_ms, "the event", slot, rmc_event_name(kind));
    return &diary->events[diary->read++];
}

size_t count_events(int slot, rmc_event_kind_t kind)
{
    return diaries[slot][kind].count;
}

bool same_node(rmc_name_t a, rmc_name_t b)
{
    return a.rank == b.rank && memcmp(&a.incarnation, &b.incarnation, sizeof a.incarnation) == 0;
}

/* Channels */

rmc_channel_t *open_on(rmc_node_t *node, const char *name, unsigned direction,
                       const rmc_channel_opts_t *opts)
{
    rmc_channel_t *channel = NULL;
    OK(rmc_channel_open(node, name, direction, opts, &channel));
    return channel;
}

rmc_channel_info_t query(rmc_channel_t *channel)
{
    rmc_channel_info_t info;
    OK(rmc_channel_query(channel, &info));
    return info;
}

void await_receivers(rmc_job_t *job, rmc_channel_t *channel, uint32_t receivers)
{
    RMC_JOB_UNTIL(job, query(channel).ready && query(channel).receivers == receivers);
}

pair_t connect_named(rmc_job_t *job, const char *name, const rmc_channel_opts_t *opts)
{
    start_rest(job);
    pair_t pair = {.out = open_on(job->nodes[0], name, RMC_XMIT, opts),
                   .in = open_on(job->nodes[1], name, RMC_RECV, opts)};
    await_receivers(job, pair.out, 1);
    await_receivers(job, pair.in, 0);
    return pair;
}

pair_t connect_pair(rmc_job_t *job, const rmc_channel_opts_t *opts)
{
    return connect_named(job, "news", opts);
}

int drained(rmc_job_t *job, rmc_channel_t *channel)
{
    int result;
    RMC_JOB_UNTIL(job, (result = rmc_channel_drain(channel, 0)) != RMC_EAGAIN);
    return result;
}

void let_traffic_pass(rmc_job_t *job)
{
    /* Subscribing is answered even by a node that is disabled or busy. */
    for (int round = 0; round < PASSING_ROUNDS; round++) {
        rmc_channel_t *aside = open_on(job->nodes[1], "aside", RMC_RECV, NULL);
        do
            rmc_job_step(job);
        while (rmc_channel_sync(aside, 0) == RMC_ETIMEDOUT);
        OK(rmc_channel_close(aside, 0));
    }
}

/* Words */

void say(rmc_channel_t *channel, rmc_tag_t tag, const char *words)
{
    while (*words != '\0') {
        size_t length = strcspn(words, " ");
        OK(rmc_send(channel, tag, words, length, 0));
        words += length + (words[length] == ' ');
    }
}

void keep(const rmc_message_t *message, void *arg)
{
    inbox_t *inbox = arg;
    size_t used = strlen(inbox->words);

    HOLDS(inbox->count < INBOX_CAPACITY);
    snprintf(inbox->words + used, sizeof inbox->words - used, "%s%.*s", used > 0 ? " " : "",
             (int)message->size, (const char *)message->data);
    inbox->messages[inbox->count] = *message;
    inbox->count++;
}

const char *await_words(rmc_job_t *job, const inbox_t *inbox, const char *words)
{
    uint64_t give_up_ms = rmc_job_now_ms() + PATIENCE;
    size_t count = words[0] != '\0';

    for (const char *at = words; *at != '\0'; at++)
        count += *at == ' ';
    while (inbox->count < count && rmc_job_now_ms() < give_up_ms)
        rmc_job_step(job);
    return inbox->words;
}

const char *take_word(rmc_channel_t *channel, rmc_tag_t tag)
{
    static char word[64];
    rmc_message_t *message = NULL;

    OK(rmc_recv(channel, tag, NULL, &message, PATIENCE));
    snprintf(word, sizeof word, "%.*s", (int)message->size, (const char *)message->data);
    rmc_message_free(message);
    return word;
}

/* Runs */

int send_numbered(rmc_channel_t *channel, rmc_tag_t tag, int timeout_ms)
{
    uint64_t payload[NUMBERED_SIZE / sizeof(uint64_t)] = {query(channel).next_seq};
    return rmc_send(channel, tag, payload, sizeof payload, timeout_ms);
}

void send_run(rmc_job_t *job, rmc_channel_t *channel, rmc_tag_t tag, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        int rc;
        RMC_JOB_UNTIL(job, (rc = send_numbered(channel, tag, 0)) != RMC_EAGAIN);
        OK(rc);
    }
}

uint64_t fill(rmc_job_t *job, rmc_channel_t *channel, rmc_tag_t tag)
{
    enum { TOO_MANY = 100000 };
    uint64_t before;

    do {
        before = query(channel).next_seq;
        while (send_numbered(channel, tag, 0) == 0)
            HOLDS(query(channel).next_seq < TOO_MANY);
        let_traffic_pass(job);
    } while (query(channel).next_seq != before);
    return before;
}

void count_run(const rmc_message_t *message, void *arg)
{
    counter_t *counter = arg;

    EQUAL(message->size, NUMBERED_SIZE);
    EQUAL(*(const uint64_t *)message->data, message->seq);
    if (counter->count == 0)
        counter->first_seq = counter->next_seq = message->seq;
    HOLDS(message->seq >= counter->next_seq);
    counter->skipped += message->seq - counter->next_seq;
    counter->next_seq = message->seq + 1;
    counter->replayed += (message->flags & RMC_MESSAGE_REPLAYED) != 0;
    counter->count++;
}

/* Completions */

void note_outcome(const rmc_completion_t *completion, void *arg)
{
    outcome_t *outcome = arg;

    HOLDS(outcome->count == 0 || completion->seq >= outcome->last.seq);
    outcome->last = *completion;
    if (completion->missed_count > 0)
        outcome->missed = completion->missed[0];
    outcome->count++;
}
