/* The job's view as a program sees it: its numbers, its members, its size and its retired ranks. */
#include "fixture.h"

#include <sys/utsname.h>

static void await_members(rmc_job_t *job, int slot, int count)
{
    RMC_JOB_UNTIL(job, rmc_node_view(job->nodes[slot]) != 0 &&
                           rmc_node_members(job->nodes[slot], NULL, 0) == count);
}

static void start_in_turn(rmc_job_t *job, int count)
{
    for (int slot = 0; slot < count; slot++) {
        start(job, slot);
        for (int each = 0; each <= slot; each++)
            await_members(job, each, slot + 1);
    }
}

/* The next change of the ranks is the same at each of the first `count` nodes. */
static void check_resized(rmc_job_t *job, int count, uint32_t size, uint32_t ranks)
{
    uint64_t view = 0;

    for (int slot = 0; slot < count; slot++) {
        const rmc_event_t *event = next_event(job, slot, RMC_EVENT_RESIZED);
        view = slot == 0 ? event->view : view;
        HOLDS(view != 0 && rmc_node_view(job->nodes[slot]) >= view);
        EQUAL(event->view, view);
        EQUAL(event->receivers, ranks);
        EQUAL(rmc_node_size(job->nodes[slot]), size);
        EQUAL(rmc_node_retired(job->nodes[slot], NULL, 0), size - ranks);
    }
}

RMC_JOB_BASIC_TEST(view, events_and_member_lists_agree_on_view_numbers, 3)
{
    rmc_member_t members[3];
    uint64_t joined[3];

    start_in_turn(job, 3);
    EQUAL(rmc_node_members(job->nodes[0], members, 3), 3);
    for (uint32_t rank = 0; rank < 3; rank++) {
        EQUAL(members[rank].name.rank, rank);
        joined[rank] = members[rank].view;
        HOLDS(joined[rank] > (rank > 0 ? joined[rank - 1] : 0));
    }
    for (int slot = 0; slot < 3; slot++) {
        EQUAL(rmc_node_members(job->nodes[slot], members, 3), 3);
        EQUAL(members[0].name.rank, slot);
        EQUAL(members[0].view, joined[slot]);
        for (int i = 1; i < 3; i++) {
            const rmc_event_t *event = next_event(job, slot, RMC_EVENT_JOINED);
            HOLDS(same_node(event->peer, members[i].name));
            EQUAL(event->view, joined[event->peer.rank]);
            EQUAL(members[i].view, event->view);
        }
    }

    OK(rmc_job_close(job, 1, PATIENCE));
    uint64_t left = next_event(job, 0, RMC_EVENT_LEFT)->view;
    HOLDS(left > joined[2] && rmc_node_view(job->nodes[0]) >= left);
    EQUAL(next_event(job, 2, RMC_EVENT_LEFT)->view, left);
}

RMC_JOB_BASIC_TEST(view, members_have_a_host_name_and_an_address, 3)
{
    struct utsname system;
    rmc_member_t members[3];

    OK(uname(&system));
    start_in_turn(job, 3);
    for (int slot = 0; slot < 3; slot++) {
        EQUAL(rmc_node_members(job->nodes[slot], members, 3), 3);
        for (int i = 0; i < 3; i++) {
            char address[RMC_ADDRESS_TEXT_MAX] = "";
            if (job->lab != NULL)
                snprintf(address, sizeof address, "10.77.0.%d",
                         rmc_job_host(job, (int)members[i].name.rank));
            SAME_TEXT(members[i].host, system.nodename);
            SAME_TEXT(members[i].address, address);
        }
    }
}

RMC_JOB_BASIC_TEST(view, any_member_grows_the_job, 3)
{
    rmc_name_t name;

    job->size = 2;
    start_in_turn(job, 2);
    EQUAL(rmc_node_lookup(job->nodes[0], RANK(2), &name), RMC_EINVAL);
    OK(rmc_node_grow(job->nodes[1], 3));
    check_resized(job, 2, 3, 3);
    EQUAL(rmc_node_lookup(job->nodes[0], RANK(2), &name), RMC_ENOENT);

    job->size = 3;
    start(job, 2);
    OK(rmc_node_grow(job->nodes[0], 3));
    for (int slot = 0; slot < 3; slot++)
        await_members(job, slot, 3);
    OK(rmc_node_grow(job->nodes[2], 5));
    check_resized(job, 3, 5, 5);
    EQUAL(count_events(2, RMC_EVENT_ERROR), 0);
}

RMC_JOB_BASIC_TEST(view, a_rank_is_retired_until_a_new_node_joins_with_it, 4)
{
    uint32_t retired[2] = {9, 9};

    start_in_turn(job, 3);
    OK(rmc_node_retire(job->nodes[1], 3));
    check_resized(job, 3, 4, 3);
    OK(rmc_node_retire(job->nodes[2], 3));
    OK(rmc_node_retire(job->nodes[2], 2));
    check_resized(job, 3, 4, 2);
    EQUAL(rmc_node_retired(job->nodes[0], retired, 1), 2);
    HOLDS(retired[0] == 2 && retired[1] == 9);
    EQUAL(rmc_node_members(job->nodes[0], NULL, 0), 3);

    start(job, 3);
    check_resized(job, 3, 4, 3);
    EQUAL(next_event(job, 3, RMC_EVENT_RESIZED)->receivers, 3);
    EQUAL(rmc_node_retired(job->nodes[3], retired, 2), 1);
    EQUAL(retired[0], 2);
}

RMC_JOB_BASIC_TEST(view, a_node_whose_size_disagrees_is_told_and_takes_the_jobs, 4)
{
    static const uint32_t sizes[] = {4, 2, 9, 0};

    for (int slot = 0; slot < 4; slot++) {
        job->size = sizes[slot];
        start(job, slot);
        await_members(job, slot, slot + 1);
        if (slot > 0)
            EQUAL(next_event(job, slot, RMC_EVENT_RESIZED)->receivers, 4);
    }
    EQUAL(next_event(job, 1, RMC_EVENT_ERROR)->status, RMC_ECONFIG);
    EQUAL(next_event(job, 2, RMC_EVENT_ERROR)->status, RMC_ECONFIG);
    let_traffic_pass(job);
    for (int slot = 0; slot < 4; slot++) {
        EQUAL(rmc_node_size(job->nodes[slot]), 4);
        EQUAL(count_events(slot, RMC_EVENT_ERROR), slot == 1 || slot == 2);
        EQUAL(count_events(slot, RMC_EVENT_RESIZED), slot > 0);
    }
}

RMC_JOB_BASIC_TEST(view, a_rank_beyond_the_jobs_size_is_told, 3)
{
    job->size = 2;
    start_in_turn(job, 2);
    job->size = 3;
    start(job, 2);
    EQUAL(next_event(job, 2, RMC_EVENT_ERROR)->status, RMC_ECONFIG);
    EQUAL(next_event(job, 2, RMC_EVENT_RESIZED)->receivers, 2);
    OK(rmc_node_grow(job->nodes[2], 3));
    check_resized(job, 3, 3, 3);
}

RMC_JOB_BASIC_TEST(view, invalid_changes_are_refused, 3)
{
    rmc_node_t *node = start(job, 0);

    EQUAL(rmc_node_grow(NULL, 4), RMC_EINVAL);
    EQUAL(rmc_node_grow(node, 0), RMC_EINVAL);
    EQUAL(rmc_node_grow(node, 2), RMC_EINVAL);
    EQUAL(rmc_node_retire(NULL, 0), RMC_EINVAL);
    EQUAL(rmc_node_retire(node, 3), RMC_EINVAL);
    EQUAL(rmc_node_retired(NULL, NULL, 0), RMC_EINVAL);
    EQUAL(rmc_node_retired(node, NULL, 1), RMC_EINVAL);
    EQUAL(rmc_node_view(NULL), 0);
    EQUAL(rmc_node_size(node), 3);
}
