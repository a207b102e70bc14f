#include "api/fixture.h"

#include <pthread.h>

#define MS UINT64_C(1000000)

typedef struct extension_state {
    rmc_attachment_t *attachment;
    bool rang;
    uint64_t rang_ns;
    _Atomic unsigned joined, ready, closes, destroys;
    rmc_channel_t *lane;
    unsigned unsent; /* numbered messages that go on `lane` as it has room */
    rmc_node_t *node;
} extension_state_t;

static extension_state_t extension_state;

static void send_what_fits(void)
{
    while (extension_state.unsent > 0 && send_numbered(extension_state.lane, TAG_A, 0) == 0)
        extension_state.unsent--;
}

static void on_event(const rmc_event_t *event, void *state)
{
    HOLDS(state == &extension_state);
    extension_state.joined += event->kind == RMC_EVENT_JOINED;
    extension_state.ready += event->kind == RMC_EVENT_READY;
    if (event->kind == RMC_EVENT_WRITABLE)
        send_what_fits();
}

static void on_alarm(void *state)
{
    HOLDS(state == &extension_state);
    EQUAL(rmc_node_hold(extension_state.node), 1);
    EQUAL(rmc_node_await(extension_state.node, &extension_state.rang, PATIENCE), RMC_ECALLBACK);
    rmc_node_release(extension_state.node);
    extension_state.rang = true;
    extension_state.rang_ns = rmc_node_clock_ns(extension_state.node);
}

static void on_close(void *state)
{
    ((extension_state_t *)state)->closes++;
    rmc_extension_wake(extension_state.attachment, 0);
}

static void destroy(void *state)
{
    ((extension_state_t *)state)->destroys++;
}

static const rmc_extension_t extension = {on_event, on_alarm, on_close, destroy};

static rmc_node_t *attach(rmc_node_t *node)
{
    extension_state.node = node;
    HOLDS(rmc_extension_state(node, &extension) == NULL);
    OK(rmc_extension_attach(node, &extension, &extension_state, &extension_state.attachment));
    return node;
}

static void live_and_end(rmc_job_t *job, rmc_node_t *node)
{
    attach(node);
    HOLDS(rmc_extension_state(node, &extension) == &extension_state);
    EQUAL(rmc_extension_attach(node, &extension, &extension_state, &extension_state.attachment),
          RMC_EEXIST);
    EQUAL(rmc_node_await(node, &extension_state.rang, 1), RMC_EINVAL);

    OK(rmc_node_hold(node));
    EQUAL(rmc_progress(node, 1), RMC_ECALLBACK);
    EQUAL(rmc_node_await(node, &extension_state.rang, 1), RMC_ETIMEDOUT);
    uint64_t due_ns = rmc_node_clock_ns(node) + 5 * MS;
    rmc_extension_wake(extension_state.attachment, due_ns);
    rmc_extension_wake(extension_state.attachment, due_ns + 3600000 * MS);
    OK(rmc_node_await(node, &extension_state.rang, PATIENCE));
    HOLDS(extension_state.rang_ns >= due_ns);
    extension_state.rang = false;
    rmc_node_release(node);

    start(job, 1);
    next_event(job, 0, RMC_EVENT_JOINED);
    EQUAL(extension_state.joined, 1);
    OK(rmc_job_close(job, 0, PATIENCE));
    HOLDS(extension_state.rang && extension_state.closes == 1 && extension_state.destroys == 1);
}

RMC_JOB_BASIC_TEST(extensions, hear_events_and_alarms_and_end_with_the_node, 2)
{
    live_and_end(job, start(job, 0));
}

RMC_JOB_BASIC_TEST(extensions, hear_events_and_alarms_beside_a_library_thread, 2)
{
    live_and_end(job, start_threaded(job, 0));
}

enum { HOLDERS = 3, HOLDS_EACH = 500 };

static unsigned unguarded;

static void count_unguarded(const rmc_message_t *message, void *arg)
{
    (void)message;
    (void)arg;
    unguarded++;
}

static void *hold_and_count(void *channel)
{
    for (int i = 0; i < HOLDS_EACH; i++) {
        OK(rmc_node_hold(extension_state.node));
        unsigned before = unguarded;
        OK(rmc_send(channel, TAG_A, "x", 1, 0));
        sched_yield();
        unguarded = before + 1;
        rmc_node_release(extension_state.node);
    }
    return NULL;
}

RMC_JOB_BASIC_TEST(extensions, a_hold_keeps_callbacks_and_other_holders_out, 1)
{
    pthread_t threads[HOLDERS];
    rmc_node_t *node = attach(start_threaded(job, 0));
    rmc_channel_t *channel = open_on(node, "own", RMC_BIDIR, OPTS(.self_delivery = true));

    OK(rmc_subscribe(channel, TAG_A, 0, count_unguarded, NULL));
    for (int i = 0; i < HOLDERS; i++)
        OK(pthread_create(&threads[i], NULL, hold_and_count, channel));
    for (int i = 0; i < HOLDERS; i++)
        OK(pthread_join(threads[i], NULL));
    OK(rmc_channel_drain(channel, PATIENCE));
    EQUAL(unguarded, 2 * HOLDERS * HOLDS_EACH);
}

RMC_JOB_BASIC_TEST(extensions, a_holder_may_close_the_node, 2)
{
    static outcome_t outcomes[2];

    for (int slot = 0; slot < 2; slot++) {
        rmc_node_t *node = slot == 0 ? start(job, slot) : start_threaded(job, slot);
        rmc_channel_t *channel = open_on(node, "out", RMC_XMIT, NULL);
        OK(rmc_node_hold(node));
        OK(rmc_send_notify(channel, TAG_A, "x", 1, note_outcome, &outcomes[slot], 0));
        rmc_job_close(job, slot, 0);
        rmc_node_release(node);
        RMC_JOB_UNTIL(job, outcomes[slot].count == 1);
    }
}

RMC_JOB_BASIC_TEST(extensions, the_program_sees_nothing_of_a_private_channel, 2)
{
    static inbox_t everything;
    static inbox_t own;
    rmc_node_t *node = attach(start(job, 0));
    rmc_channel_t *in = open_on(node, "private", RMC_RECV | RMC_PRIVATE, NULL);
    rmc_channel_t *out = open_on(start(job, 1), "private", RMC_XMIT | RMC_PRIVATE, NULL);

    OK(rmc_subscribe(rmc_channel_any(node), RMC_TAG_WILDCARD, 0, keep, &everything));
    await_receivers(job, out, 1);
    say(out, TAG_A, "a");
    let_traffic_pass(job);
    OK(rmc_subscribe(in, RMC_TAG_WILDCARD, 0, keep, &own));
    HEARS(job, &own, "a");
    EQUAL(everything.count, 0);
    RMC_JOB_UNTIL(job, extension_state.ready > 0);
    EQUAL(rmc_channel_list(job->nodes[1], NULL, 0), 0);

    OK(rmc_channel_pause(in));
    say(out, TAG_A, "unconsumed");
    OK(rmc_job_close(job, 1, 0));
    EQUAL(count_events(1, RMC_EVENT_UNDELIVERED), 0);
}

RMC_JOB_BASIC_TEST(extensions, the_lane_passes_direct_messages_that_wait, 2)
{
    static inbox_t lane;
    static inbox_t direct;
    rmc_node_t *node = start(job, 0);
    rmc_channel_t *out;

    OK(rmc_send_direct(node, RANK(1), TAG_A, "host", 5, 0));
    OK(rmc_channel_open_lane(node, RANK(1), &out));
    say(out, TAG_A, "extension");
    OK(rmc_subscribe(rmc_channel_lane(start(job, 1)), TAG_A, 0, keep, &lane));
    HEARS(job, &lane, "extension");
    OK(rmc_subscribe(rmc_channel_direct(job->nodes[1]), TAG_A, 0, keep, &direct));
    HEARS(job, &direct, "host");

    OK(drained(job, out));
    OK(rmc_channel_close(out, 0));
    OK(rmc_channel_open_lane(node, RANK(1), &out));
    say(out, TAG_A, "again");
    HEARS(job, &lane, "extension again");
    EQUAL(rmc_channel_close(rmc_channel_lane(node), 0), RMC_EINVAL);
}

RMC_JOB_BASIC_TEST(extensions, a_close_waits_for_what_an_extension_has_yet_to_send, 2)
{
    static counter_t counter;
    rmc_node_t *node =
        attach(start_configured(job, 0, "{\"channel_defaults\": {\"log_size\": 16384}}"));

    OK(rmc_subscribe(rmc_channel_lane(start_threaded(job, 1)), TAG_A, 0, count_run, &counter));
    OK(rmc_channel_open_lane(node, RANK(1), &extension_state.lane));
    extension_state.unsent = 2000;
    send_what_fits();
    OK(rmc_job_close(job, 0, PATIENCE));
    EQUAL(counter.count, 2000);
}

RMC_JOB_BASIC_TEST(extensions, a_lookup_distinguishes_live_departed_and_unknown_nodes, 2)
{
    rmc_node_t *node = start(job, 0);
    rmc_name_t name;

    EQUAL(rmc_node_lookup(node, RANK(1), &name), RMC_ENOENT);
    start(job, 1);
    next_event(job, 0, RMC_EVENT_JOINED);
    OK(rmc_node_lookup(node, RANK(1), &name));
    HOLDS(same_node(name, rmc_node_name(job->nodes[1])));
    rmc_job_close(job, 1, PATIENCE);
    next_event(job, 0, RMC_EVENT_LEFT);
    EQUAL(rmc_node_lookup(node, RANK(1), &name), RMC_EPEER);
}

static uint64_t send_timed(rmc_job_t *job, const char *word, uint64_t after_ns)
{
    rmc_name_t to = rmc_node_name(job->nodes[1]);
    uint64_t id;

    OK(rmc_timed_send(job->nodes[0], &to, TAG_A, word, strlen(word),
                      rmc_node_clock_ns(job->nodes[0]) + after_ns, &id));
    return id;
}

RMC_JOB_BASIC_TEST(timed_message, goes_out_while_the_program_computes_and_when_it_closes, 2)
{
    static inbox_t inbox;

    start_rest(job);
    OK(rmc_subscribe(rmc_channel_lane(job->nodes[1]), TAG_A, 0, keep, &inbox));
    next_event(job, 0, RMC_EVENT_JOINED);
    uint64_t cancelled = send_timed(job, "never", PATIENCE * MS);
    uint64_t hastened = send_timed(job, "first", PATIENCE * MS);
    send_timed(job, "last", 1000 * MS * PATIENCE);
    OK(rmc_timed_cancel(job->nodes[0], cancelled));
    EQUAL(rmc_timed_reschedule(job->nodes[0], cancelled, 0), RMC_ENOENT);
    OK(rmc_timed_reschedule(job->nodes[0], hastened, rmc_node_clock_ns(job->nodes[0]) + 5 * MS));
    job->driven[0] = false;
    HEARS(job, &inbox, "first");
    HOLDS(same_node(inbox.messages[0].sender, rmc_node_name(job->nodes[0])));
    EQUAL(rmc_timed_cancel(job->nodes[0], hastened), RMC_ENOENT);
    OK(rmc_job_close(job, 0, PATIENCE));
    HEARS(job, &inbox, "first last");
}

static void check_longest(const rmc_message_t *message, void *expected)
{
    HOLDS(message->size == RMC_TIMED_SIZE_MAX &&
          memcmp(message->data, expected, message->size) == 0);
    extension_state.rang = true;
}

RMC_JOB_BASIC_TEST(timed_message, arrives_whole_up_to_its_limit, 2)
{
    static char data[RMC_TIMED_SIZE_MAX + 1];
    uint64_t id;
    int rc;

    for (size_t i = 0; i < sizeof data; i++)
        data[i] = (char)(i % 251);
    start_rest(job);
    OK(rmc_subscribe(rmc_channel_lane(job->nodes[1]), TAG_A, 0, check_longest, data));
    rmc_name_t to = next_event(job, 0, RMC_EVENT_JOINED)->peer;
    EQUAL(rmc_timed_send(job->nodes[0], RANK(1), TAG_A, data, 1, 0, &id), RMC_EINVAL);
    EQUAL(rmc_timed_send(job->nodes[0], &to, TAG_A, data, sizeof data, 0, &id), RMC_EMSGSIZE);
    OK(rmc_timed_send(job->nodes[0], &to, TAG_A, data, RMC_TIMED_SIZE_MAX, 0, &id));
    RMC_JOB_UNTIL(job, extension_state.rang);

    uint64_t first = id + 1;
    while ((rc = rmc_timed_send(job->nodes[0], &to, TAG_A, data, RMC_TIMED_SIZE_MAX, UINT64_MAX,
                                &id)) == 0)
        continue;
    EQUAL(rc, RMC_ELIMIT);
    while (id >= first)
        OK(rmc_timed_cancel(job->nodes[0], id--));
}

RMC_JOB_BASIC_TEST(extension, learns_which_ranks_share_a_host, 3)
{
    uint64_t hosts[2][2];

    start(job, 0);
    start(job, 1);
    for (int slot = 0; slot < 2; slot++) {
        next_event(job, slot, RMC_EVENT_JOINED);
        for (uint32_t rank = 0; rank < 2; rank++)
            OK(rmc_node_locate(job->nodes[slot], rank, &hosts[slot][rank]));
    }
    HOLDS(hosts[0][0] == hosts[1][0] && hosts[0][1] == hosts[1][1]);
    EQUAL(hosts[0][0] != hosts[0][1], job->transport.networked);
    EQUAL(rmc_node_locate(job->nodes[0], 2, &hosts[0][0]), RMC_ENOENT);
}
