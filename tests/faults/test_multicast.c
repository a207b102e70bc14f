/* Multicast that stops in mid-run, as it does behind a snooping switch with no querier. */
#include "faults/suite.h"

FAULTS_SUITE(multicast);

#define HOSTS 7

/* The route events about one peer alternate between multicast and unicast, starting with multicast.
 */
static unsigned count_reached(const actor_t *sender)
{
    unsigned count = 0;

    for (int rank = 1; rank < HOSTS; rank++)
        count += sender->events[RMC_EVENT_ROUTE][rank] % 2;
    return count;
}

static void cut_and_restore(const char *settings)
{
    rmc_lab_t *lab = fixture_open(HOSTS, settings);
    actor_t *receivers[HOSTS];

    for (int rank = 1; rank < HOSTS; rank++)
        receivers[rank] = RECEIVER(rank + 1, rank);
    actor_t *sender = SENDER(1, 0, .receivers = HOSTS - 1, .quota = ENDLESS, .rate = 500);
    for (int phase = 0; phase < 3; phase++) {
        bool passes = phase != 1;
        rmc_lab_set_multicast(lab, passes);
        AWAIT((count_reached(sender) > 0) == passes);
        for (int rank = 1; rank < HOSTS; rank++)
            await_flow(receivers[rank], sender);
    }
    CHECK_EQ(actor_quit(sender), 0);
    for (int rank = 1; rank < HOSTS; rank++)
        actor_await_all(receivers[rank], sender);
}

Test(multicast, a_mesh_falls_back_to_unicast_and_returns)
{
    cut_and_restore("\"topology\": \"mesh\"");
}

Test(multicast, a_tree_falls_back_to_unicast_and_returns)
{
    cut_and_restore("\"topology\": \"tree\"");
}
