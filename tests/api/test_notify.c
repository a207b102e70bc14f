/* The callback forms of the waiting calls, and interrupting the waiting forms. */
#include "api/fixture.h"

#include <event2/event.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>

typedef struct ending {
    _Atomic int count;
    int status;
    size_t completions_before;
} ending_t;

static outcome_t completions;

static void note_end(int status, void *arg)
{
    ending_t *ending = arg;

    ending->status = status;
    ending->completions_before = completions.count;
    ending->count++;
}

static int await_end(rmc_job_t *job, const ending_t *ending)
{
    RMC_JOB_UNTIL(job, ending->count > 0);
    EQUAL(ending->count, 1);
    return ending->status;
}

RMC_JOB_BASIC_TEST(notify, sync_and_wait_end_when_their_conditions_hold, 2)
{
    static ending_t synced, waited;
    rmc_channel_t *out = open_on(start(job, 0), "news", RMC_XMIT, NULL);

    OK(rmc_channel_sync_notify(out, note_end, &synced, PATIENCE));
    OK(rmc_channel_wait_notify(out, 1, note_end, &waited, RMC_FOREVER));
    EQUAL(synced.count, 0);
    OK(await_end(job, &synced));
    HOLDS(query(out).ready);
    EQUAL(waited.count, 0);
    open_on(start(job, 1), "news", RMC_RECV, NULL);
    OK(await_end(job, &waited));
    EQUAL(query(out).receivers, 1);
}

RMC_JOB_BASIC_TEST(notify, a_wait_ends_by_its_timeout_or_with_its_channel_or_node, 2)
{
    static ending_t late, with_channel, with_node;
    rmc_node_t *node = start(job, 0);
    rmc_channel_t *out = open_on(node, "news", RMC_XMIT, NULL);

    OK(rmc_channel_wait_notify(out, 1, note_end, &late, 20));
    OK(rmc_channel_wait_notify(out, 1, note_end, &with_channel, RMC_FOREVER));
    /* Only the wait's own deadline can end this call. */
    while (late.count == 0)
        HOLDS(rmc_progress(node, PATIENCE) > 0);
    EQUAL(late.status, RMC_ETIMEDOUT);
    OK(rmc_channel_close(out, 0));
    EQUAL(with_channel.count, 1);
    EQUAL(with_channel.status, RMC_ECLOSED);

    OK(rmc_channel_wait_notify(open_on(node, "more", RMC_XMIT, NULL), 1, note_end, &with_node,
                               RMC_FOREVER));
    OK(rmc_job_close(job, 0, 0));
    EQUAL(with_node.count, 1);
    EQUAL(with_node.status, RMC_ECLOSED);
}

RMC_JOB_BASIC_TEST(notify, a_channel_closes_after_its_messages_and_completions, 2)
{
    static ending_t closed;
    static inbox_t inbox;
    pair_t pair = connect_pair(job, NULL);

    OK(rmc_send_notify(pair.out, TAG_A, "last", 4, note_outcome, &completions, 0));
    OK(rmc_channel_close_notify(pair.out, note_end, &closed, RMC_FOREVER));
    EQUAL(rmc_channel_close_notify(pair.out, note_end, &closed, RMC_FOREVER), RMC_ECLOSED);
    let_traffic_pass(job);
    EQUAL(closed.count, 0);
    OK(rmc_subscribe(pair.in, TAG_A, 0, keep, &inbox));
    OK(await_end(job, &closed));
    EQUAL(closed.completions_before, 1);
    HEARS(job, &inbox, "last");
    HOLDS(rmc_channel_find(job->nodes[0], "news") == NULL);
}

RMC_JOB_BASIC_TEST(notify, a_close_that_times_out_is_partial, 2)
{
    static ending_t closed, first_of_two;
    pair_t pair = connect_pair(job, NULL);

    open_on(job->nodes[0], rmc_channel_name(pair.out), RMC_RECV, NULL);
    OK(rmc_send_notify(pair.out, TAG_A, "unread", 6, note_outcome, &completions, 0));
    OK(rmc_channel_close_notify(pair.out, note_end, &first_of_two, 10));
    EQUAL(await_end(job, &first_of_two), RMC_EPARTIAL);
    EQUAL(completions.count, 0);
    OK(rmc_channel_close_notify(pair.out, note_end, &closed, 10));
    EQUAL(await_end(job, &closed), RMC_EPARTIAL);
    EQUAL(closed.completions_before, 1);
    EQUAL(completions.last.status, RMC_EPARTIAL);
    EQUAL(next_event(job, 0, RMC_EVENT_UNDELIVERED)->peer.rank, 1);
}

static rmc_channel_t *beats;
static struct event *each_turn;
static int refused_sends;

static void beat(evutil_socket_t fd, short what, void *arg)
{
    (void)fd;
    (void)what;
    (void)arg;
    refused_sends += rmc_send(beats, TAG_A, NULL, 0, 0) == RMC_ECLOSED;
    OK(event_add(each_turn, &(struct timeval){0}));
}

static void stop_beating(int status, void *ending)
{
    note_end(status, ending);
    event_del(each_turn);
}

static void ignore(const rmc_message_t *message, void *arg)
{
    (void)message;
    (void)arg;
}

/* The loop ends by itself once the node has gone. Its timer uses a channel all the while. */
RMC_JOB_BASIC_TEST(notify, a_node_closes_while_its_loop_goes_on, 2)
{
    static ending_t closed;
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;

    opts.event_base = event_base_new();
    rmc_node_t *node = start_with(job, 0, opts);
    OK(rmc_subscribe(open_on(start_threaded(job, 1), "news", RMC_RECV, NULL), TAG_A, 0, ignore,
                     NULL));
    rmc_channel_t *out = open_on(node, "news", RMC_XMIT, NULL);
    OK(rmc_channel_wait(out, 1, PATIENCE));
    OK(rmc_channel_sync(out, PATIENCE));
    OK(rmc_send_notify(out, TAG_A, "last", 4, note_outcome, &completions, 0));
    beats = open_on(node, "quiet", RMC_RECV, NULL);

    each_turn = evtimer_new(opts.event_base, beat, NULL);
    OK(event_add(each_turn, &(struct timeval){0}));
    OK(rmc_node_close_notify(node, stop_beating, &closed, PATIENCE));
    EQUAL(rmc_node_close(node, 0), RMC_ECLOSED);
    job->nodes[0] = NULL;
    EQUAL(event_base_dispatch(opts.event_base), 1);

    EQUAL(closed.count, 1);
    OK(closed.status);
    EQUAL(closed.completions_before, 1);
    HOLDS(refused_sends > 0);
    EQUAL(next_event(job, 1, RMC_EVENT_LEFT)->peer.rank, 0);
    event_free(each_turn);
    event_base_free(opts.event_base);
}

RMC_JOB_BASIC_TEST(notify, a_closed_nodes_rank_is_free_when_done_runs, 2)
{
    static ending_t closed;
    rmc_node_t *node = start_threaded(job, 0);

    start(job, 1);
    next_event(job, 0, RMC_EVENT_JOINED);
    job->nodes[0] = NULL;
    OK(rmc_node_close_notify(node, note_end, &closed, PATIENCE));
    OK(await_end(job, &closed));
    start(job, 0);
    EQUAL(next_event(job, 1, RMC_EVENT_LEFT)->peer.rank, 0);
    EQUAL(count_events(1, RMC_EVENT_FAILED), 0);
}

static int watched_fd;

static void check_descriptor(int status, void *ending)
{
    HOLDS(fcntl(watched_fd, F_GETFD) >= 0);
    note_end(status, ending);
}

RMC_JOB_BASIC_TEST(notify, a_node_whose_receiver_never_reads_closes_partial, 2)
{
    static ending_t closed;
    pair_t pair = connect_pair(job, NULL);
    rmc_node_t *node = job->nodes[0];

    watched_fd = rmc_node_fd(node);
    say(pair.out, TAG_A, "unread");
    OK(rmc_node_disable(node));
    EQUAL(rmc_node_close_notify(node, note_end, &closed, 10), RMC_EDISABLED);
    OK(rmc_node_enable(node));
    OK(rmc_node_close_notify(node, check_descriptor, &closed, 10));
    job->nodes[0] = NULL;
    while (closed.count == 0)
        HOLDS(rmc_progress(node, PATIENCE) > 0);
    EQUAL(closed.status, RMC_EPARTIAL);
}

static rmc_node_t *interrupted_node;

static void interrupt(int number)
{
    (void)number;
    /* NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): the call is documented as safe */
    rmc_node_interrupt(interrupted_node);
}

static void set_ticks(long interval_us)
{
    struct timeval interval = {.tv_usec = interval_us};

    OK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = interrupt}, NULL));
    OK(setitimer(ITIMER_REAL, &(struct itimerval){interval, interval}, NULL));
}

static void interrupt_each_wait(rmc_job_t *job)
{
    pair_t pair = connect_pair(job, OPTS(.log_size = SMALL_LOG));
    rmc_message_t *message = NULL;

    interrupted_node = job->nodes[0];
    uint64_t sent = fill(job, pair.out, TAG_A);
    set_ticks(5000);
    EQUAL(send_numbered(pair.out, TAG_A, RMC_FOREVER), RMC_EINTR);
    EQUAL(query(pair.out).next_seq, sent);
    EQUAL(rmc_channel_wait(pair.out, 2, RMC_FOREVER), RMC_EINTR);
    EQUAL(rmc_channel_drain(pair.out, RMC_FOREVER), RMC_EINTR);
    EQUAL(rmc_recv(rmc_channel_direct(job->nodes[0]), TAG_B, NULL, &message, RMC_FOREVER),
          RMC_EINTR);
    EQUAL(rmc_barrier(job->nodes[0], "never", NULL, NULL, RMC_FOREVER), RMC_EINTR);
    EQUAL(rmc_channel_close(pair.out, RMC_FOREVER), RMC_EPARTIAL);
    set_ticks(0);
}

RMC_JOB_BASIC_TEST(interrupt, a_signal_handler_ends_each_kind_of_wait, 2)
{
    interrupt_each_wait(job);
}

RMC_JOB_BASIC_TEST(interrupt, a_signal_handler_ends_waits_beside_a_library_thread, 2)
{
    start_threaded(job, 0);
    interrupt_each_wait(job);
}

RMC_JOB_BASIC_TEST(interrupt, an_early_interrupt_ends_one_wait_and_no_close, 2)
{
    static inbox_t inbox;

    start_threaded(job, 1);
    pair_t pair = connect_pair(job, NULL);
    rmc_node_interrupt(job->nodes[0]);
    EQUAL(rmc_channel_wait(pair.out, 2, 0), RMC_ETIMEDOUT);
    EQUAL(rmc_channel_wait(pair.out, 2, RMC_FOREVER), RMC_EINTR);
    EQUAL(rmc_channel_wait(pair.out, 2, 5), RMC_ETIMEDOUT);

    OK(rmc_subscribe(pair.in, TAG_A, 0, keep, &inbox));
    rmc_node_interrupt(job->nodes[0]);
    say(pair.out, TAG_A, "whole");
    OK(rmc_job_close(job, 0, PATIENCE));
}
