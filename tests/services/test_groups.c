/* Groups, and gathers. */
#include "calls.h"

static call_t calls[RMC_JOB_MAX_RANKS];

static rmc_group_t *create(const uint32_t *ranks, size_t count)
{
    rmc_group_t *group;

    OK(rmc_group_create(ranks, count, &group));
    return group;
}

#define IN(ranks)                                                                                  \
    (&(rmc_collective_opts_t){.struct_size = sizeof(rmc_collective_opts_t), .group = (ranks)})

Test(group, keeps_its_order_and_refuses_what_is_no_set)
{
    rmc_group_t *group = create(LIST(7, 2, 1000000, 3));

    EQUAL(rmc_group_size(group), 4);
    EQUAL(memcmp(rmc_group_ranks(group), RANKS(7, 2, 1000000, 3), 4 * sizeof(uint32_t)), 0);
    for (int position = 0; position < 4; position++)
        EQUAL(rmc_group_position(group, rmc_group_ranks(group)[position]), position);
    EQUAL(rmc_group_position(group, 4), RMC_ENOENT);
    rmc_group_free(group);
    group = create(LIST(1, 5));
    EQUAL(rmc_group_position(group, 5), 1);
    rmc_group_free(group);

    EQUAL(rmc_group_create(LIST(1, 2, 1), &group), RMC_EINVAL);
    EQUAL(rmc_group_create(LIST(RMC_RANK_NONE), &group), RMC_EINVAL);
    EQUAL(rmc_group_create(RANKS(1), 0, &group), RMC_EINVAL);
    EQUAL(rmc_group_create(NULL, 1, &group), RMC_EINVAL);
    rmc_group_free(NULL);
}

static void contribute(rmc_job_t *job, int slot, const rmc_collective_opts_t *opts)
{
    OK(rmc_allgather_notify(job->nodes[slot], "a", &"abcd"[slot], 1, opts, record_result,
                            &calls[slot], PATIENCE));
}

RMC_JOB_BASIC_TEST(group, orders_an_allgather_and_meets_a_list_in_the_same_order, 4)
{
    rmc_group_t *group = create(LIST(3, 0, 2));
    rmc_group_t *ascending = create(LIST(0, 2, 3));

    start_rest(job);
    for (int i = 0; i < 3; i++)
        contribute(job, (int)rmc_group_ranks(group)[i], IN(group));
    for (int i = 0; i < 3; i++)
        ENDS(job, &calls[rmc_group_ranks(group)[i]], 0, "3=d 0=a 2=c");

    contribute(job, 0, IN(ascending));
    contribute(job, 2, AMONG(3, 0, 2));
    contribute(job, 3, IN(ascending));
    for (int i = 0; i < 3; i++)
        ENDS(job, &calls[rmc_group_ranks(group)[i]], 0, "0=a 2=c 3=d");

    contribute(job, 0, IN(ascending));
    contribute(job, 2, IN(ascending));
    contribute(job, 3, IN(group));
    rmc_group_free(group);
    rmc_group_free(ascending);
    ENDS(job, &calls[0], RMC_EINVAL, "0!-10 3!-10");
    ENDS(job, &calls[2], RMC_EINVAL, "0!-10 3!-10");
    ENDS(job, &calls[3], RMC_EINVAL, "0!-10 3!-10");
}

RMC_JOB_BASIC_TEST(group, must_fit_the_job_and_the_call, 2)
{
    rmc_node_t *node = start(job, 0);
    rmc_group_t *too_large = create(LIST(0, 2));
    rmc_group_t *others = create(LIST(1));
    rmc_group_t *alone = create(LIST(0));

    EQUAL(rmc_barrier(node, "b", IN(too_large), NULL, 1), RMC_EINVAL);
    EQUAL(rmc_ask_group(node, too_large, TAG_A, NULL, 0, NULL, 1), RMC_EINVAL);
    EQUAL(rmc_ask_group(node, NULL, TAG_A, NULL, 0, NULL, 1), RMC_EINVAL);
    EQUAL(rmc_barrier(node, "b", IN(others), NULL, 1), RMC_EINVAL);
    EQUAL(rmc_barrier(
              node, "b",
              &(rmc_collective_opts_t){sizeof(rmc_collective_opts_t), LIST(0), .group = alone},
              NULL, 1),
          RMC_EINVAL);
    OK(rmc_barrier(node, "b", IN(alone), NULL, PATIENCE));
    rmc_group_free(too_large);
    rmc_group_free(others);
    rmc_group_free(alone);
}

static void reply_with_a_letter(const rmc_request_t *request, void *arg)
{
    (void)arg;
    OK(rmc_reply(request, 0, &"abcdefghijkl"[rmc_node_name(request->node).rank], 1));
}

/* Over UDP these are enough ranks for the replies to be merged. */
RMC_JOB_BASIC_TEST(group, orders_the_answers_of_an_ask, 12)
{
    rmc_group_t *group = create(LIST(11, 3, 4, 0, 9, 1, 2, 10, 8, 7, 6));

    for (int slot = 0; slot < job->slots; slot++)
        OK(rmc_serve(start(job, slot), TAG_A, reply_with_a_letter, NULL));
    for (int asker = 0; asker < job->slots; asker += 5) {
        OK(rmc_ask_group_notify(job->nodes[asker], group, TAG_A, NULL, 0, record_result, calls,
                                PATIENCE));
        ENDS(job, calls, 0, "11=l 3=d 4=e 0=a 9=j 1=b 2=c 10=k 8=i 7=h 6=g");
    }
    rmc_group_free(group);
}

RMC_JOB_TEST(gather, answers_only_the_root, 4)
{
    static const char *const words[] = {"zero", "", "two", "three"};

    start_rest(job);
    for (int root = 0; root < 4; root++) {
        for (int slot = 0; slot < 4; slot++)
            OK(rmc_gather_notify(job->nodes[slot], "g", root, words[slot], strlen(words[slot]),
                                 NULL, record_result, &calls[slot], PATIENCE));
        for (int slot = 0; slot < 4; slot++)
            ENDS(job, &calls[slot], 0, slot == root ? "0=zero 1= 2=two 3=three" : "");
    }
    EQUAL(rmc_gather(job->nodes[0], "g", 4, "", 0, NULL, NULL, 1), RMC_EINVAL);
}

RMC_JOB_BASIC_TEST(gather, takes_large_contributions_and_names_a_root_that_has_left, 3)
{
    enum { SIZE = 5 << 20 };
    uint8_t *data = make_pattern(1, SIZE);
    rmc_result_t *result;

    start_threaded(job, 0);
    start_threaded(job, 1);
    start(job, 2);
    for (int slot = 0; slot < 2; slot++)
        OK(rmc_gather_notify(job->nodes[slot], "g", 2, data, SIZE - slot, NULL, record_result,
                             &calls[slot], PATIENCE));
    OK(rmc_gather(job->nodes[2], "g", 2, data, SIZE - 2, NULL, &result, PATIENCE));
    for (size_t i = 0; i < 3; i++)
        HOLDS(result->answers[i].size == SIZE - i &&
              is_pattern(result->answers[i].data, 1, SIZE - i));
    rmc_result_free(result);
    free(data);
    ENDS(job, &calls[0], 0, "");
    ENDS(job, &calls[1], 0, "");

    OK(rmc_gather_notify(job->nodes[0], "g", 2, "", 0, NULL, record_result, calls, RMC_FOREVER));
    rmc_job_close(job, 2, PATIENCE);
    ENDS(job, calls, RMC_EPEER, "2!-32");
}
