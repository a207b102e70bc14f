/* What snapshots count, in a real job. */
#include "support/job.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PATIENCE RMC_JOB_PATIENCE_MS

typedef struct answer {
    bool came;
    int status;
    rmc_snapshot_t *snapshot;
} answer_t;

static void on_answer(int status, rmc_snapshot_t *snapshot, void *arg)
{
    *(answer_t *)arg = (answer_t){true, status, snapshot};
}

static void count_message(const rmc_message_t *message, void *count)
{
    (void)message;
    ++*(int *)count;
}

static void count_event(const rmc_event_t *event, void *counts)
{
    ((int *)counts)[event->kind]++;
}

static int members_of(rmc_node_t *node)
{
    return rmc_node_members(node, NULL, 0);
}

static rmc_channel_t *open_on(rmc_node_t *node, const char *name, unsigned direction)
{
    rmc_channel_opts_t opts = RMC_CHANNEL_OPTS_INIT;
    rmc_channel_t *channel;
    opts.log_size = 16384;
    opts.stall_after_ms = 5;
    cr_assert_eq(rmc_channel_open(node, name, direction, &opts, &channel), 0);
    return channel;
}

/* Returns rank 0's end of a channel to all the other ranks. */
static rmc_channel_t *start_news(rmc_job_t *job, int *received)
{
    rmc_channel_t *out = open_on(rmc_job_start(job, 0, NULL), "news", RMC_XMIT);
    for (int slot = 1; slot < job->slots; slot++)
        rmc_subscribe(open_on(rmc_job_start(job, slot, NULL), "news", RMC_RECV), RMC_TAG_FIRST, 0,
                      count_message, received);
    cr_assert_eq(rmc_channel_wait(out, job->size - 1, PATIENCE), 0);
    return out;
}

static rmc_snapshot_t *own(rmc_node_t *node)
{
    rmc_snapshot_t *snapshot;
    cr_assert_eq(rmc_node_snapshot(node, RMC_SNAPSHOT_PEERS, &snapshot), 0);
    return snapshot;
}

static rmc_snapshot_t *ask(rmc_job_t *job, rmc_node_t *node, uint32_t rank, unsigned flags)
{
    answer_t answer = {0};
    cr_assert_eq(rmc_snapshot_request(node, &(rmc_name_t){.rank = rank}, flags, on_answer, &answer),
                 0);
    RMC_JOB_UNTIL(job, answer.came);
    cr_assert_eq(answer.status, 0);
    return answer.snapshot;
}

static const rmc_peer_stats_t *peer_in(const rmc_snapshot_t *snapshot, uint32_t rank)
{
    for (size_t i = 0; i < snapshot->peer_count; i++) {
        if (snapshot->peers[i]->name.rank == rank)
            return snapshot->peers[i];
    }
    cr_assert_fail("no peer of rank %u", rank);
    abort();
}

/* A copy of the node's only channel, without its texts. */
static rmc_channel_stats_t only_channel(rmc_node_t *node)
{
    rmc_snapshot_t *snapshot = own(node);
    cr_assert_eq(snapshot->channel_count, 1);
    rmc_channel_stats_t copy = *snapshot->channels[0];
    rmc_snapshot_free(snapshot);
    return copy;
}

RMC_JOB_TEST(counters, follow_the_traffic, 3)
{
    int received = 0;
    rmc_channel_t *out = start_news(job, &received);
    for (int i = 0; i < 100; i++)
        cr_assert_eq(rmc_send(out, RMC_TAG_FIRST, "twelve bytes", 12, 0), 0);
    RMC_JOB_UNTIL(job, received == 200 && only_channel(job->nodes[0]).lag_messages == 0);

    rmc_snapshot_t *sender = ask(job, job->nodes[1], 0, RMC_SNAPSHOT_PEERS);
    const rmc_channel_stats_t *channel = sender->channels[0];
    cr_assert_str_eq(sender->name.job, job->name);
    cr_assert_str_eq(sender->program, program_invocation_short_name);
    cr_assert(sender->members == 3 && sender->peer_count == 2 && sender->receiver_count == 2);
    cr_assert_str_eq(channel->name, "news");
    cr_assert(channel->sends && !channel->receives && channel->laggard.job == NULL);
    cr_assert(channel->messages_sent == 100 && channel->bytes_sent == 2400);
    cr_assert(channel->receivers == 2 && channel->counters.messages_delivered == 200);
    cr_assert_eq(channel->counters.datagrams_sent, sender->stats.datagrams_sent);
    cr_assert_eq(channel->counters.datagrams_sent > 0, job->transport.networked);

    const rmc_peer_stats_t *peer = peer_in(sender, 2);
    cr_assert_str_eq(peer->transport, job->transport.name);
    cr_assert_str_eq(peer->address, job->transport.networked ? "10.77.0.3" : "");
    cr_assert_str_eq(sender->interface, job->transport.networked ? "eth0" : "");
    cr_assert_eq(sender->provider[0] != '\0', strcmp(job->transport.name, "fabric") == 0);
    cr_assert(peer->reachable && peer->round_trip_ns > 0 &&
              peer->counters.messages_delivered == 100);
    rmc_snapshot_free(sender);

    /* A receiver's count outlives the sender. */
    cr_assert_eq(only_channel(job->nodes[2]).senders, 1);
    cr_assert_eq(rmc_job_close(job, 0, PATIENCE), 0);
    RMC_JOB_UNTIL(job, members_of(job->nodes[2]) == 2);
    rmc_channel_stats_t left = only_channel(job->nodes[2]);
    cr_assert(left.receives && left.senders == 0 && left.counters.messages_received == 100);
}

RMC_JOB_BASIC_TEST(counters, name_a_laggard_that_never_calls_the_library, 3)
{
    int received = 0;
    rmc_channel_t *out = start_news(job, &received);
    job->driven[2] = false;
    int sent = 0;
    while (rmc_send(out, RMC_TAG_FIRST, (char[1000]){0}, 1000, 0) == 0)
        sent++;
    RMC_JOB_UNTIL(job, received == sent && only_channel(job->nodes[0]).stalled &&
                           only_channel(job->nodes[0]).laggard.rank == 2 &&
                           only_channel(job->nodes[0]).transit_bytes == 0);

    rmc_snapshot_t *sender = own(job->nodes[0]);
    const rmc_channel_stats_t *channel = sender->channels[0];
    cr_assert(channel->lag_messages == (uint64_t)sent && channel->lag_bytes == sent * 1008U);
    cr_assert(channel->waited_ns >= 5000000 && channel->counters.stalls >= 1);
    cr_assert(peer_in(sender, 2)->counters.stalls == 1 &&
              peer_in(sender, 2)->lag_bytes == channel->lag_bytes);
    rmc_snapshot_free(sender);

    rmc_snapshot_t *laggard = ask(job, job->nodes[1], 2, 0);
    cr_assert(laggard->channels[0]->counters.messages_received == 0 && laggard->peer_count == 0);
    rmc_snapshot_free(laggard);

    cr_assert_eq(rmc_channel_evict(out, &(rmc_name_t){.rank = 2}), 0);
    cr_assert_eq(only_channel(job->nodes[0]).counters.evictions, 1);
    cr_assert_eq(rmc_send(out, RMC_TAG_FIRST, "", 0, PATIENCE), 0);
    job->driven[2] = true;
    RMC_JOB_UNTIL(job, only_channel(job->nodes[2]).messages_lost > 0);
}

RMC_JOB_BASIC_TEST(counters, direct_messages_outlive_their_receiver, 2)
{
    int received = 0;
    rmc_node_t *sender = rmc_job_start(job, 0, NULL);
    rmc_subscribe(rmc_channel_direct(rmc_job_start(job, 1, NULL)), RMC_TAG_FIRST, 0, count_message,
                  &received);
    for (int i = 0; i < 3; i++)
        cr_assert_eq(rmc_send_direct(sender, &(rmc_name_t){.rank = 1}, RMC_TAG_FIRST, "", 0, 0), 0);
    RMC_JOB_UNTIL(job, received == 3);
    cr_assert_eq(only_channel(job->nodes[1]).counters.messages_received, 3);
    rmc_job_close(job, 1, PATIENCE);
    RMC_JOB_UNTIL(job, members_of(sender) == 1 && only_channel(sender).log_bytes == 0);
    cr_assert_eq(only_channel(sender).messages_sent, 3);
    cr_assert_eq(only_channel(sender).counters.messages_delivered, 3);
}

static void count_repairs(rmc_job_t *job)
{
    int received = 0;
    rmc_channel_t *out = start_news(job, &received);
    rmc_lab_set_loss(job->lab, 200);
    for (int i = 1; i <= 100; i++) {
        cr_assert_eq(rmc_send(out, RMC_TAG_FIRST, "", 0, PATIENCE), 0);
        RMC_JOB_UNTIL(job, received == i);
    }
    rmc_snapshot_t *sender = own(job->nodes[0]);
    cr_assert_gt(sender->stats.repairs_sent, 0);
    cr_assert_eq(sender->channels[0]->counters.repairs_sent, sender->stats.repairs_sent);
    cr_assert_eq(peer_in(sender, 1)->counters.repairs_sent, sender->stats.repairs_sent);
    rmc_snapshot_free(sender);

    rmc_snapshot_t *receiver = ask(job, job->nodes[0], 1, RMC_SNAPSHOT_PEERS);
    cr_assert_gt(receiver->channels[0]->counters.naks_sent, 0);
    cr_assert_eq(peer_in(receiver, 0)->counters.naks_sent, receiver->stats.naks_sent);
    rmc_snapshot_free(receiver);
}

Test(counters, repairs_are_counted_by_channel_and_peer, .timeout = 120)
{
    rmc_job_run(&(rmc_job_transport_t){"udp", true, "{\"security\": \"none\"}"}, 2, count_repairs);
}

static void truncate_and_refuse(rmc_job_t *job)
{
    rmc_node_t *asker = rmc_job_start(job, 0, NULL);
    rmc_node_t *big = rmc_job_start(job, 1, NULL);
    for (int i = 0; i < 2500; i++) {
        char name[RMC_NAME_MAX + 1];
        snprintf(name, sizeof name, "c%0254d", i);
        open_on(big, name, RMC_XMIT);
    }
    RMC_JOB_UNTIL(job, members_of(asker) == 2);
    rmc_snapshot_t *whole = own(big);
    rmc_snapshot_t *part = ask(job, asker, 1, 0);
    cr_assert(!whole->truncated && whole->channel_count == 2500);
    cr_assert(part->truncated && part->channel_count > 2000 && part->channel_count < 2500);
    rmc_snapshot_free(whole);
    rmc_snapshot_free(part);

    answer_t answer = {0};
    const rmc_name_t one = {.rank = 1};
    cr_assert_eq(rmc_snapshot_request(asker, &(rmc_name_t){.rank = 7}, 0, on_answer, NULL),
                 RMC_ENOENT);
    cr_assert_eq(rmc_snapshot_request(asker, &one, 2, on_answer, NULL), RMC_EINVAL);
    cr_assert_eq(rmc_snapshot_request(asker, &one, 0, NULL, NULL), RMC_EINVAL);
    cr_assert_eq(rmc_node_snapshot(asker, 0, NULL), RMC_EINVAL);
    rmc_job_close(job, 1, 0);

    /* Without a standby thread, it cannot answer while it is not driven. */
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    opts.config_json = "{\"standby\": false}";
    RMC_JOB_UNTIL(job, members_of(asker) == 1);
    rmc_job_start(job, 1, &opts);
    RMC_JOB_UNTIL(job, members_of(asker) == 2);
    cr_assert_eq(rmc_snapshot_request(asker, &one, 0, on_answer, &answer), 0);
    cr_assert_eq(rmc_snapshot_request(asker, &one, 0, on_answer, &answer), RMC_EAGAIN);
    rmc_job_close(job, 1, 0);
    RMC_JOB_UNTIL(job, answer.came);
    cr_assert(answer.status == RMC_EPEER && answer.snapshot == NULL);
}

Test(requests, are_bounded_and_always_end, .timeout = 120)
{
    rmc_job_run(&(rmc_job_transport_t){"shm", false, "{}"}, 2, truncate_and_refuse);
}

RMC_JOB_BASIC_TEST(observers, go_unnoticed_and_hold_nobody_up, 2)
{
    int events[64] = {0};
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    opts.on_event = count_event;
    opts.arg = events;
    rmc_node_t *member = rmc_job_start(job, 0, &opts);
    rmc_channel_t *out = open_on(member, "news", RMC_XMIT);
    cr_assert_eq(rmc_channel_sync(out, PATIENCE), 0);

    opts = (rmc_node_opts_t)RMC_NODE_OPTS_INIT;
    opts.config_json = "{\"observer\": true, \"standby\": false}";
    rmc_node_t *observer = rmc_job_start(job, 1, &opts);
    rmc_channel_t *refused;
    cr_assert_eq(rmc_node_name(observer).rank, RMC_RANK_NONE);
    cr_assert_eq(rmc_channel_open(observer, "news", RMC_XMIT, NULL, &refused), RMC_EDIRECTION);
    cr_assert_eq(rmc_send_direct(observer, &(rmc_name_t){0}, RMC_TAG_FIRST, "", 0, 0),
                 RMC_EDIRECTION);
    cr_assert_eq(rmc_channel_sync(open_on(observer, "news", RMC_RECV), PATIENCE), 0);

    rmc_snapshot_t *seen = ask(job, observer, 0, RMC_SNAPSHOT_PEERS);
    cr_assert(seen->members == 1 && seen->peers[0]->observer && seen->receivers[0]->observer);
    cr_assert(seen->channels[0]->receivers == 0 && members_of(member) == 1);
    rmc_snapshot_free(seen);

    /* From here on it answers nothing. The patience is less than dead_after. */
    cr_assert_eq(rmc_channel_sync(open_on(member, "more", RMC_RECV), 8000), 0);
    rmc_job_close(job, 1, PATIENCE);
    for (size_t peers = 1; peers > 0; rmc_snapshot_free(seen)) {
        rmc_job_step(job);
        seen = own(member);
        peers = seen->peer_count;
    }
    rmc_job_step(job);
    cr_assert_eq(events[RMC_EVENT_JOINED] + events[RMC_EVENT_LEFT] + events[RMC_EVENT_FAILED], 0);
}
