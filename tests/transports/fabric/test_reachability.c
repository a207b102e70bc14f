/* What the engine is told about peers that do not answer. */
#include "transports/fabric/rig.h"

TestSuite(reachability, .fini = rig_close, .timeout = 60);

Test(reachability, one_message_into_a_black_hole_is_noticed_and_so_is_the_repair)
{
    rig_open_linked(2, false);
    rig_exchange(0, 1);
    rig_shim(0)->black_hole = true;
    rig_send(0, 1, RMC_CLASS_DATA, 1000);
    RIG_UNTIL(sides[0].unreachable[1]);
    cr_assert_not_null(strstr(sides[0].cause, "no answer over provider "), "%s", sides[0].cause);

    /* The peer's messages still arrive, but no round trip is made. */
    uint64_t first = rig_peer(0, 1)->credit.first;
    rig_send(1, 0, RMC_CLASS_DATA, 8);
    RIG_UNTIL(rig_peer(0, 1)->credit.next > first && rig_peer(0, 1)->silent_checks > 0);
    cr_assert(sides[0].unreachable[1]);

    rig_shim(0)->black_hole = false;
    RIG_UNTIL(!sides[0].unreachable[1]);
    cr_assert_eq(sides[0].reports, 1);
    rig_exchange(0, 1);
}

/* The engine sends nothing during its hold-down, and then declares that the fabric works. */
Test(reachability, a_recovered_peer_that_fails_again_while_idle_is_reported)
{
    rig_open_linked(2, false);
    rig_exchange(0, 1);
    sides[1].stopped = true;
    rig_send(0, 1, RMC_CLASS_DATA, 8);
    RIG_UNTIL(sides[0].unreachable[1]);
    sides[1].stopped = false;
    RIG_UNTIL(!sides[0].unreachable[1]);

    /* The probes outlast a connection, and deliver no packet. */
    unsigned received = sides[1].received;
    rmc_fabric_peer_t *peer = rig_peer(0, 1);
    uint64_t acked = peer->credit.acked;
    rig_disconnect(1, 0);
    rig_locate(1, 0);
    RIG_UNTIL(peer->credit.acked > acked + 2 && peer->queues[RMC_QUEUE_UNACKED].count == 0);
    cr_assert(sides[0].reports == 1 && sides[1].received == received);

    sides[1].stopped = true;
    RIG_UNTIL(sides[0].reports == 2);
}

Test(reachability, an_idle_peer_is_not_reported_and_a_silent_one_disturbs_no_other)
{
    rig_open_linked(4, false);
    rig_exchange(0, 2);
    rig_exchange(0, 3);
    RIG_UNTIL(rig_peer(0, 3)->queues[RMC_QUEUE_UNACKED].count == 0);
    uint64_t generation = rig_peer(0, 2)->connection.generation;

    sides[1].stopped = sides[3].stopped = true;
    rig_send(0, 1, RMC_CLASS_DATA, 8);
    RIG_UNTIL(sides[0].unreachable[1]);
    rig_exchange(0, 2);
    cr_assert_eq(rig_peer(0, 2)->connection.generation, generation);
    cr_assert_eq(sides[0].reports, 1);

    /* A new link to the same peer has to learn of it too. */
    rig_locate(0, 1);
    RIG_UNTIL(sides[0].reports == 2);
    sides[1].stopped = false;
    RIG_UNTIL(!sides[0].unreachable[1]);
}

Test(reachability, transfers_to_an_unreachable_peer_end)
{
    static uint8_t bytes[4096];
    rig_access_t accesses[40];
    rmc_transfer_t transfer = {.bytes = bytes, .size = sizeof bytes};

    rig_open_linked(2, false);
    /* Without a connection to close, only those that are not yet posted can be ended. */
    if (rig_has_connections())
        rig_exchange(0, 1);
    rig_shim(0)->black_hole = true;
    for (size_t i = 0; i < RMC_COUNT(accesses); i++)
        rig_start(&accesses[i], 1, transfer);
    RIG_UNTIL(sides[0].unreachable[1]);
    RIG_UNTIL(rig_completed == RMC_COUNT(accesses));
    for (size_t i = 0; i < RMC_COUNT(accesses); i++)
        cr_assert_eq(accesses[i].status, RMC_ETIMEDOUT);

    rmc_address_t address = rmc_fabric_peer_address(sides[1].id);
    cr_assert_eq(sides[0].transport->pull->transfer(sides[0].transport, &address, &transfer),
                 RMC_ETIMEDOUT);
}
