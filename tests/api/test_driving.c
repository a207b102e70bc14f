/* The same conversation under each way of driving a node, and a fork beside one. */
#include "api/fixture.h"

#include <event2/event.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MESSAGES = 3000 };

/* Node 0 does everything from callbacks: it sends many times what its log holds, and node 1, which
 * has a thread, sends each message back. */
static struct {
    rmc_channel_t *out;
    counter_t echoes;
    outcome_t drain;
    pthread_t thread;
} talk;

static void echo(const rmc_message_t *message, void *node)
{
    OK(rmc_send_direct(node, &message->sender, TAG_A, message->data, message->size, 0));
}

static void send_what_fits(const rmc_event_t *event, void *arg)
{
    (void)arg;
    if (event->kind != RMC_EVENT_WRITABLE &&
        (event->kind != RMC_EVENT_RECEIVERS || event->receivers == 0))
        return;
    talk.thread = pthread_self();
    while (query(event->channel).next_seq < MESSAGES) {
        if (send_numbered(event->channel, TAG_A, 0) != 0)
            return;
    }
    OK(rmc_channel_drain_notify(event->channel, note_outcome, &talk.drain));
}

static rmc_node_t *begin_talk(rmc_job_t *job, rmc_node_opts_t opts)
{
    rmc_node_t *peer = start_threaded(job, 1);
    OK(rmc_subscribe(open_on(peer, "news", RMC_RECV, NULL), TAG_A, 0, echo, peer));

    opts.on_event = send_what_fits;
    rmc_node_t *node = rmc_job_start(job, 0, &opts);
    OK(rmc_subscribe(rmc_channel_direct(node), TAG_A, 0, count_run, &talk.echoes));
    talk.out = open_on(node, "news", RMC_XMIT, OPTS(.log_size = SMALL_LOG));
    return node;
}

static bool is_talk_over(void)
{
    return talk.echoes.count == MESSAGES && talk.drain.count == 1;
}

static void check_talk(bool on_this_thread)
{
    OK(talk.drain.last.status);
    EQUAL(talk.echoes.skipped, 0);
    EQUAL(pthread_equal(talk.thread, pthread_self()) != 0, on_this_thread);
}

static rmc_node_opts_t with_standby(bool standby)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    opts.config_json = standby ? NULL : "{\"standby\": false}";
    return opts;
}

static void talk_by_progress(rmc_job_t *job, bool standby)
{
    rmc_node_t *node = begin_talk(job, with_standby(standby));
    long callbacks = 0;

    while (!is_talk_over()) {
        int ran = rmc_progress(node, PATIENCE);
        HOLDS(ran > 0);
        callbacks += ran;
    }
    HOLDS(callbacks > MESSAGES);
    check_talk(true);
}

RMC_JOB_BASIC_TEST(driving, by_progress, 2)
{
    talk_by_progress(job, true);
}

RMC_JOB_BASIC_TEST(driving, by_progress_with_no_thread_at_all, 2)
{
    talk_by_progress(job, false);
}

static bool is_readable(rmc_node_t *node, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = rmc_node_fd(node), .events = POLLIN}, 1, timeout_ms) == 1;
}

static void answer_descriptor(rmc_node_t *node)
{
    HOLDS(is_readable(node, PATIENCE));
    HOLDS(rmc_progress(node, 0) >= 0);
}

static void settle(rmc_node_t *node)
{
    for (int turns = 0; is_readable(node, 5); turns++) {
        HOLDS(turns < 1000);
        HOLDS(rmc_progress(node, 0) >= 0);
    }
}

static void talk_by_descriptor(rmc_job_t *job, bool standby)
{
    rmc_node_t *node = begin_talk(job, with_standby(standby));

    while (!is_talk_over())
        answer_descriptor(node);
    check_talk(true);
    settle(node);
}

RMC_JOB_BASIC_TEST(driving, by_descriptor, 2)
{
    talk_by_descriptor(job, true);
}

RMC_JOB_TEST(driving, by_descriptor_with_no_thread_at_all, 2)
{
    talk_by_descriptor(job, false);
}

/* Each of these calls makes work for a program that has seen the descriptor go quiet. */
RMC_JOB_BASIC_TEST(driving, the_descriptor_answers_to_calls_made_outside_the_loop, 2)
{
    static inbox_t inbox;
    static counter_t counter;
    rmc_node_t *node = start_with(job, 1, with_standby(false));
    start_threaded(job, 0);
    pair_t pair = connect_pair(job, NULL);
    rmc_channel_t *out = open_on(node, "back", RMC_XMIT, NULL);

    for (size_t round = 0; round < 3; round++) {
        OK(round == 0 ? 0 : round == 1 ? rmc_channel_pause(pair.in) : rmc_node_disable(node));
        say(pair.out, TAG_A, "x");
        settle(node);
        EQUAL(inbox.count, round);
        OK(round == 0   ? rmc_subscribe(pair.in, TAG_A, 0, keep, &inbox)
           : round == 1 ? rmc_channel_resume(pair.in)
                        : rmc_node_enable(node));
        while (inbox.count == round)
            answer_descriptor(node);
    }

    OK(rmc_subscribe(open_on(job->nodes[0], "back", RMC_RECV, NULL), TAG_A, 0, count_run,
                     &counter));
    OK(rmc_channel_wait(out, 1, PATIENCE));
    settle(node);
    send_run(job, out, TAG_A, 100);
    job->driven[1] = false;
    RMC_JOB_UNTIL(job, (settle(node), counter.count == 100));
}

static void close_from_loop(const rmc_message_t *message, void *node)
{
    (void)message;
    OK(rmc_node_close(node, 0));
}

RMC_JOB_BASIC_TEST(driving, by_libevent_whose_loop_ends_with_the_node, 2)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    opts.event_base = event_base_new();
    rmc_node_t *node = begin_talk(job, opts);

    while (!is_talk_over())
        OK(event_base_loop(opts.event_base, EVLOOP_ONCE));
    check_talk(true);

    OK(rmc_subscribe(rmc_channel_direct(node), TAG_B, 0, close_from_loop, node));
    OK(rmc_send_direct(job->nodes[1], RANK(0), TAG_B, NULL, 0, 0));
    job->nodes[0] = NULL;
    EQUAL(event_base_dispatch(opts.event_base), 1); /* no event is left */
    event_base_free(opts.event_base);
}

RMC_JOB_BASIC_TEST(driving, by_the_library_thread, 2)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    opts.thread = true;
    rmc_node_t *node = begin_talk(job, opts);

    RMC_JOB_UNTIL(job, is_talk_over());
    check_talk(false);
    EQUAL(rmc_node_fd(node), RMC_EINVAL);
    HOLDS(rmc_progress(node, 1) >= 0);
}

static int count_inheritable_descriptors(void)
{
    int count = 0;
    for (int fd = 0; fd < 1024; fd++)
        count += fcntl(fd, F_GETFD) == 0;
    return count;
}

RMC_JOB_BASIC_TEST(driving, a_forked_child_leaves_the_node_alone, 2)
{
    int inheritable = count_inheritable_descriptors();
    start_threaded(job, 0);
    pair_t pair = connect_pair(job, NULL);
    int status;

    say(pair.out, TAG_A, "before");
    let_traffic_pass(job);
    if (strcmp(job->transport.name, "fabric") != 0) /* a provider opens its own */
        EQUAL(count_inheritable_descriptors(), inheritable);
    pid_t child = fork();
    if (child == 0)
        _exit(rmc_node_close(job->nodes[0], RMC_FOREVER) != RMC_ECLOSED ||
              rmc_node_close(job->nodes[1], RMC_FOREVER) != RMC_ECLOSED);
    EQUAL(waitpid(child, &status, 0), child);
    OK(status);
    say(pair.out, TAG_A, "after");
    SAME_TEXT(take_word(pair.in, TAG_A), "before");
    SAME_TEXT(take_word(pair.in, TAG_A), "after");
    OK(drained(job, pair.out));
    EQUAL(count_events(1, RMC_EVENT_LEFT) + count_events(1, RMC_EVENT_FAILED), 0);
}
