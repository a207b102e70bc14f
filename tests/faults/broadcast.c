#include "faults/broadcast.h"

#include "faults/suite.h"

actor_t *broadcast(int hosts, role_t role, actor_t **sender)
{
    actor_t *receivers[RANKS] = {0};

    role.host = 1;
    role.direction = RMC_XMIT;
    role.receivers = (uint32_t)hosts - 1;
    role.leaves = true;
    *sender = fixture_start(role);
    for (int host = 2; host <= hosts; host++)
        receivers[host] = RECEIVER(host, host - 1);
    CHECK_EQ(actor_join(*sender), 0);
    for (int host = 2; host <= hosts; host++) {
        actor_await_all(receivers[host], *sender);
        CHECK_EQ(actor_quit(receivers[host]), 0);
    }
    return receivers[hosts];
}
