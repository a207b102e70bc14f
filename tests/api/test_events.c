/* What a node hears of its peers, as events and as log lines. */
#include "api/fixture.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static inbox_t inbox;

RMC_JOB_BASIC_TEST(events, a_peer_joins_becomes_a_receiver_and_leaves, 2)
{
    pair_t pair = connect_pair(job, NULL);
    rmc_name_t peer = rmc_node_name(job->nodes[1]);
    rmc_member_t members[2];

    HOLDS(same_node(next_event(job, 0, RMC_EVENT_JOINED)->peer, peer));
    EQUAL(next_event(job, 0, RMC_EVENT_READY)->channel, pair.out);
    EQUAL(next_event(job, 0, RMC_EVENT_RECEIVERS)->receivers, 1);
    EQUAL(rmc_node_size(job->nodes[0]), 2);
    EQUAL(rmc_node_members(job->nodes[0], members, 2), 2);
    SAME_TEXT(members[0].transport, "self");
    HOLDS(same_node(members[1].name, peer) && members[1].reachable);
    EQUAL(strcmp(members[1].transport, "shm") != 0, job->transport.networked);

    OK(rmc_job_close(job, 1, PATIENCE));
    HOLDS(same_node(next_event(job, 0, RMC_EVENT_LEFT)->peer, peer));
    EQUAL(next_event(job, 0, RMC_EVENT_RECEIVERS)->receivers, 0);
    EQUAL(rmc_node_members(job->nodes[0], NULL, 0), 1);
    EQUAL(count_events(0, RMC_EVENT_FAILED), 0);
}

static void keep_before_departure(const rmc_message_t *message, void *arg)
{
    EQUAL(count_events(1, RMC_EVENT_LEFT) + count_events(1, RMC_EVENT_FAILED), 0);
    keep(message, arg);
}

RMC_JOB_BASIC_TEST(events, left_comes_after_the_last_message, 2)
{
    pair_t pair = connect_pair(job, NULL);

    OK(rmc_subscribe(pair.in, TAG_A, 0, keep_before_departure, &inbox));
    say(pair.out, TAG_A, "last words");
    EQUAL(rmc_job_close(job, 0, 50), RMC_EPARTIAL);
    next_event(job, 1, RMC_EVENT_LEFT);
    /* What did not get out before the sender's time was up is a loss. */
    EQUAL(count_events(1, RMC_EVENT_LOSS), inbox.count < 2);
}

/* Rank 0, in a process of its own, which sends two messages and dies once they have been received.
 */
static pid_t fork_victim(rmc_job_t *job)
{
    pid_t pid = fork();
    if (pid != 0)
        return pid;

    rmc_channel_t *out;
    rmc_node_t *node = start_configured(job, 0, "{\"standby\": false}");
    if (rmc_channel_open(node, "news", RMC_XMIT, NULL, &out) == 0 &&
        rmc_channel_wait(out, 1, PATIENCE) == 0 && rmc_send(out, TAG_A, "last", 4, 0) == 0 &&
        rmc_send(out, TAG_A, "words", 5, 0) == 0 && rmc_channel_drain(out, PATIENCE) == 0)
        raise(SIGKILL);
    _exit(EXIT_FAILURE);
}

RMC_JOB_TEST(events, a_death_is_an_open_ended_loss_and_then_a_failure, 2)
{
    pid_t victim = fork_victim(job);
    rmc_node_t *node = start_configured(job, 1, "{\"dead_after\": \"4s\"}");
    rmc_channel_t *in = open_on(node, "news", RMC_RECV, NULL);
    int status;

    OK(rmc_subscribe(in, TAG_A, 0, keep_before_departure, &inbox));
    EQUAL(next_event(job, 1, RMC_EVENT_FAILED)->peer.rank, 0);
    HEARS(job, &inbox, "last words");
    EQUAL(count_events(1, RMC_EVENT_LOSS), 1);
    const rmc_event_t *loss = next_event(job, 1, RMC_EVENT_LOSS);
    HOLDS(loss->channel == in && loss->first_seq == 2 && loss->last_seq == RMC_SEQ_OPEN);
    EQUAL(waitpid(victim, &status, 0), victim);
    HOLDS(WIFSIGNALED(status));
}

typedef struct journal {
    size_t lines[RMC_LOG_DEBUG + 1];
    char last_warning[256];
} journal_t;

static void write_journal(rmc_log_level_t level, const char *text, void *arg)
{
    journal_t *journal = arg;

    EQUAL(strchr(text, '\n'), NULL);
    journal->lines[level]++;
    if (level == RMC_LOG_WARNING)
        snprintf(journal->last_warning, sizeof journal->last_warning, "%s", text);
}

RMC_JOB_BASIC_TEST(events, the_log_callback_gets_the_levels_that_it_asked_for, 2)
{
    static journal_t journals[2];
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;

    opts.on_log = write_journal;
    for (int slot = 0; slot < 2; slot++) {
        opts.arg = &journals[slot];
        rmc_job_start(job, slot, &opts);
        opts.log_level = RMC_LOG_DEBUG;
    }
    pair_t pair = connect_pair(job, NULL);
    say(pair.out, TAG_A, "never read");
    EQUAL(rmc_channel_close(pair.out, 0), RMC_EPARTIAL);

    char line[256];
    rmc_label_t label = rmc_node_label(job->nodes[0], &(rmc_name_t){.rank = 1});
    snprintf(line, sizeof line, "\"news\": rank 1 on %s did not confirm messages 0 to 1",
             label.host);
    HOLDS(*label.host != '\0' && strstr(journals[0].last_warning, line));
    SAME_TEXT(rmc_node_label(job->nodes[0], &(rmc_name_t){.rank = 9}).text, "rank 9");
    EQUAL(journals[0].lines[RMC_LOG_INFO] + journals[0].lines[RMC_LOG_DEBUG], 0);
    RMC_JOB_UNTIL(job, journals[1].lines[RMC_LOG_INFO] > 0 && journals[1].lines[RMC_LOG_DEBUG] > 0);
    SAME_TEXT(rmc_event_name(RMC_EVENT_LOSS), "loss");
    SAME_TEXT(rmc_event_name((rmc_event_kind_t)1000), "unknown");
}
