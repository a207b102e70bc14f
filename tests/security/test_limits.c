/* The stated limits, from both sides. tests/config has those of a config's size and nesting. */
#include "security/member.h"

#include <stdio.h>

static member_t alice, bob, carol;

RMC_JOB_BASIC_TEST(limits, a_sender_refuses_a_message_that_is_too_large, 2)
{
    char text[102] = "";
    member_start(&alice, job, 0, "\"max_message_size\": 100");
    member_start(&bob, job, 1, NULL);
    member_meet(job, &alice, &bob);

    /* Nothing is read of a message that is refused, and there is no wait. */
    cr_assert_eq(rmc_send(bob.news, RMC_TAG_FIRST, text, (1U << 30) + 1, RMC_FOREVER),
                 RMC_EMSGSIZE);
    cr_assert_eq(rmc_send(alice.news, RMC_TAG_FIRST, text, 101, RMC_FOREVER), RMC_EMSGSIZE);
    member_pass(job, &alice, &bob, memset(text, 'x', 100));
}

RMC_JOB_BASIC_TEST(limits, a_receiver_refuses_a_message_that_is_too_large, 2)
{
    static const char zeros[100000];
    char text[101] = "";
    member_start(&alice, job, 0, "\"channel_defaults\": {\"log_size\": \"16 KiB\"}");
    member_start(&bob, job, 1, "\"max_message_size\": 100");
    member_meet(job, &alice, &bob);

    /* One that fits in a record, and one that streams through the log. */
    const size_t sizes[] = {101, sizeof zeros};
    for (unsigned seq = 0; seq < 2; seq++) {
        int result;
        cr_assert_eq(rmc_send(alice.news, RMC_TAG_FIRST, zeros, sizes[seq], 0), 0);
        RMC_JOB_UNTIL(job, (result = rmc_channel_drain(alice.news, 0)) != RMC_EAGAIN);
        cr_assert_eq(result, RMC_EPARTIAL);
        RMC_JOB_UNTIL(job, alice.troubles > seq && bob.troubles > seq);
        cr_assert(bob.trouble.kind == RMC_EVENT_LOSS && bob.trouble.status == RMC_EMSGSIZE);
        cr_assert(bob.trouble.first_seq == seq && bob.trouble.last_seq == seq);
        cr_assert(alice.trouble.kind == RMC_EVENT_UNDELIVERED &&
                  alice.trouble.status == RMC_EMSGSIZE);
    }
    member_pass(job, &alice, &bob, memset(text, 'x', 100));
}

RMC_JOB_BASIC_TEST(limits, the_parts_of_a_message_count_but_their_table_does_not, 2)
{
    char text[100] = "";
    struct iovec parts[] = {{text, sizeof text}, {text, 1}};
    member_start(&alice, job, 0, NULL);
    member_start(&bob, job, 1, "\"max_message_size\": 100");
    member_meet(job, &alice, &bob);

    cr_assert_eq(rmc_sendv(bob.news, RMC_TAG_FIRST, parts, 2, 0), RMC_EMSGSIZE);
    cr_assert_eq(rmc_sendv(alice.news, RMC_TAG_FIRST, parts, 2, 0), 0);
    cr_assert_eq(rmc_sendv(alice.news, RMC_TAG_FIRST, parts, 1, 0), 0);
    RMC_JOB_UNTIL(job, bob.received > 0);
    cr_assert(bob.received == 1 && bob.trouble.status == RMC_EMSGSIZE);
}

Test(limits, one_channel_too_many_is_refused_in_either_direction)
{
    rmc_job_t *job = rmc_job_create(&(rmc_job_transport_t){"shm", false, "{}"}, 1);
    rmc_channel_t *channel;
    member_start(&alice, job, 0, "\"max_channels\": 2");

    cr_assert_eq(rmc_channel_open(alice.node, "second", RMC_XMIT, NULL, &channel), 0);
    cr_assert_eq(rmc_channel_open(alice.node, "third", RMC_XMIT, NULL, &channel), RMC_ELIMIT);
    cr_assert_eq(rmc_channel_open(alice.node, "third", RMC_RECV, NULL, &channel), RMC_ELIMIT);
    rmc_channel_close(channel, 0);
    cr_assert_eq(rmc_channel_open(alice.node, "third", RMC_RECV, NULL, &channel), 0);
    rmc_job_destroy(job);
}

RMC_JOB_BASIC_TEST(limits, one_peer_too_many_is_turned_away_and_told, 3)
{
    job->size = 0;
    member_start(&alice, job, 0, "\"max_peers\": 1");
    member_start(&bob, job, 1, NULL);
    member_meet(job, &alice, &bob);
    member_start(&carol, job, 2, NULL);

    RMC_JOB_UNTIL(job, alice.errors > 0 && carol.errors > 0);
    cr_assert(alice.error_status == RMC_ELIMIT && carol.error_status == RMC_ELIMIT);
    cr_assert_str_eq(alice.error_text, "rank 2: it was turned away, as max_peers is 1");
    cr_assert_str_eq(carol.error_text, "rank 0: it turned this node away, as it is at max_peers");
    member_pass(job, &alice, &bob, "still here");
    cr_assert(alice.joins == 1 && carol.received == 0);
}

RMC_JOB_BASIC_TEST(limits, the_longest_names_work_and_longer_ones_are_refused, 2)
{
    char name[RMC_NAME_MAX + 2] = "";
    char json[RMC_NAME_MAX + 32];
    rmc_channel_t *channel;

    memset(name, 'n', RMC_NAME_MAX);
    snprintf(json, sizeof json, "\"job\": \"%s\"", name);
    member_start(&alice, job, 0, json);
    member_start(&bob, job, 1, json);
    cr_assert_eq(rmc_channel_open(bob.node, name, RMC_RECV, NULL, &channel), 0);
    cr_assert_eq(rmc_channel_open(alice.node, name, RMC_XMIT, NULL, &channel), 0);
    RMC_JOB_UNTIL(job, rmc_channel_wait(channel, 1, 0) == 0);

    name[RMC_NAME_MAX] = 'n';
    cr_assert_eq(rmc_channel_open(alice.node, name, RMC_XMIT, NULL, &channel), RMC_EINVAL);
    cr_assert_eq(rmc_channel_open(bob.node, name, RMC_RECV, NULL, &channel), RMC_EINVAL);

    rmc_node_t *node;
    rmc_error_t error;
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    opts.job = name;
    opts.error = &error;
    cr_assert_eq(rmc_node_create(&opts, &node), RMC_ECONFIG);
    cr_assert_not_null(strstr(error.text, "must be 1 to 255 bytes"), "%s", error.text);
}
