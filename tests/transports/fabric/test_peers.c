#include "transports/fabric/rig.h"

TestSuite(peers, .fini = rig_close, .timeout = 60);

Test(peers, both_connect_at_once_and_queued_sends_keep_their_order)
{
    enum { COUNT = 120 };
    rig_open_linked(2, false);
    cr_assert_eq(rig_peer(0, 1)->state, RMC_FABRIC_PEER_IDLE);
    cr_assert_eq(sides[0].fabric->granted, 0);

    for (size_t i = 0; i < COUNT; i++) {
        rig_send(0, 1, RMC_CLASS_DATA, i % 3 == 0 ? RMC_PACKET_MAX : 8 + i);
        rig_send(1, 0, RMC_CLASS_DATA, RMC_PACKET_MAX - i);
    }
    cr_assert_eq(rig_peer(0, 1)->state, RMC_FABRIC_PEER_CONNECTING);
    RIG_UNTIL(sides[0].received == COUNT && sides[1].received == COUNT);
    cr_assert_eq(sides[0].out_of_order + sides[1].out_of_order, 0);
    cr_assert_eq(rig_peer(0, 1)->state, RMC_FABRIC_PEER_CONNECTED);
}

Test(peers, a_node_that_is_not_yet_located_is_answered_later)
{
    rig_open(2, false);
    rig_locate(0, 1);
    rig_send(0, 1, RMC_CLASS_DATA, 8);
    RIG_UNTIL(sides[1].fabric->early_request_count > 0 || rig_peer(0, 1)->connection.failures > 0);
    cr_assert_eq(sides[1].received, 0);

    rig_locate(1, 0);
    cr_assert(rig_has_connections() || rig_peer(1, 0)->state == RMC_FABRIC_PEER_CONNECTING);
    RIG_UNTIL(sides[1].received == 1);
}

/* The message itself must arrive too, since a disconnect drops whatever is still on its way. */
static void acknowledge_all(int from, int to)
{
    rig_send(from, to, RMC_CLASS_CONTROL, 8);
    RIG_UNTIL(sides[to].next[from][RMC_CLASS_CONTROL] == sides[from].sent[to][RMC_CLASS_CONTROL] &&
              rig_peer(to, from)->queues[RMC_QUEUE_UNACKED].count == 0);
}

Test(peers, a_disconnect_is_announced_and_both_can_start_again)
{
    rig_open_linked(2, false);
    rig_exchange(0, 1);
    size_t slabs = rig_count_slabs(0);

    for (int round = 0; round < 20; round++) {
        /* A peer with unacknowledged messages would connect again, and repeat them. */
        if (round % 2 == 0)
            acknowledge_all(0, 1);
        size_t transmits = sides[0].fabric->transmits;
        rig_disconnect(0, 1);
        cr_assert_null(rig_peer(0, 1));
        cr_assert_eq(sides[0].fabric->granted, 0);
        /* The shim may refuse a goodbye, which is tried only once. */
        if ((rig_has_connections() || sides[0].fabric->transmits > transmits) && round % 2 == 0) {
            RIG_UNTIL(rig_peer(1, 0)->state == RMC_FABRIC_PEER_IDLE);
            cr_assert_eq(sides[1].fabric->granted, 0);
        }
        rig_locate(0, 1);
        rig_send(0, 1, RMC_CLASS_DATA, 8);
        RIG_UNTIL(sides[1].next[0][RMC_CLASS_DATA] == sides[0].sent[1][RMC_CLASS_DATA]);
        rig_exchange(0, 1);
    }
    RIG_UNTIL(rmc_list_empty(&sides[0].fabric->closing));
    rig_exchange(0, 1);
    cr_assert_eq(sides[0].gaps + sides[1].gaps, 0);
    RIG_UNTIL(rig_count_slabs(0) <= slabs);
}

Test(peers, a_stopped_peer_takes_bounded_memory_and_holds_nobody_up)
{
    rig_open_linked(3, false);
    rig_exchange(0, 1);
    sides[1].stopped = true;

    for (int i = 0; i < 2000; i++)
        rig_send(0, 1, RMC_CLASS_DATA, RMC_PACKET_MAX);
    rig_send(0, 1, RMC_CLASS_CONTROL, 64);
    rig_exchange(0, 2);
    cr_assert_leq(rig_count_slabs(0) * RMC_SLAB_OPS, 320);

    /* Control overtakes the data that waits. */
    sides[1].stopped = false;
    RIG_UNTIL(sides[1].next[0][RMC_CLASS_CONTROL] == 1);
    cr_assert_lt(sides[1].received, RMC_PACKETS_AHEAD);
    RIG_UNTIL(rig_peer(0, 1)->queues[RMC_QUEUE_DATA].count == 0);
    cr_assert_eq(sides[1].out_of_order, 0);
    rig_exchange(0, 1);
}

Test(peers, credit_outlasts_lost_messages)
{
    rig_open_linked(2, true);
    for (int i = 0; i < 3000; i++) {
        rig_send(0, 1, RMC_CLASS_DATA, 9000);
        RIG_UNTIL(rig_peer(0, 1)->queues[RMC_QUEUE_DATA].count < 8);
    }
    RIG_UNTIL(sides[1].received > 2800);
    if (rig_has_connections()) {
        RIG_UNTIL(sides[1].next[0][RMC_CLASS_DATA] == 3000);
        cr_assert_eq(sides[1].gaps, 0);
    }
}

Test(peers, a_stranger_changes_nothing)
{
    rig_open(3, false);
    rig_locate(0, 1);
    rig_locate(1, 0);
    rig_exchange(0, 1);

    /* It knows where side 1 listens and who side 0 is, but not the secret. */
    sides[2].fabric->id = sides[0].id;
    rig_locate(2, 1);
    rig_peer(2, 1)->secret++;
    rig_send(2, 1, RMC_CLASS_DATA, 8);
    rig_peer(2, 1)->credit.next = 1000000;
    rig_peer(2, 1)->credit.limit = UINT64_MAX;
    RIG_UNTIL(rig_peer(2, 1)->queues[RMC_QUEUE_DATA].count == 0 ||
              rig_peer(2, 1)->connection.failures > 0);
    rig_run_for(50 * RMC_MS);

    cr_assert_eq(sides[1].received, 1);
    cr_assert_lt(rig_peer(1, 0)->credit.seen, 1000000);
    rig_exchange(0, 1);
}

Test(peers, a_foreign_or_damaged_locator_is_refused)
{
    rig_open(1, false);
    rmc_transport_t *transport = sides[0].transport;
    rmc_locator_t other_provider = transport->locator;
    rmc_locator_t cut_short = transport->locator;
    rmc_address_t address;

    other_provider.bytes[0] ^= 1;
    cut_short.size = 12;
    cr_assert_eq(transport->ops->locate(transport, 7, &other_provider, &address), RMC_ENOENT);
    cr_assert_eq(transport->ops->locate(transport, 7, &cut_short, &address), RMC_ENOENT);
    cr_assert_eq(transport->ops->locate(transport, 7, &(rmc_locator_t){0}, &address), RMC_ENOENT);
}

/* Until a quarter of a second passes with next to no wake-up. A provider without a descriptor is
 * polled a hundred times a second. */
static void settle(void)
{
    int allowed = sides[0].fabric->device.waits[RMC_WAIT_COMPLETIONS].fd >= 0 ? 10 : 60;

    for (int tries = 0; rig_run_for(250 * RMC_MS) > allowed; tries++)
        cr_assert_lt(tries, 12, "the transport does not come to rest");
}

Test(peers, transport_sleeps_when_idle_and_when_its_peer_is_gone)
{
    rig_open_linked(2, false);
    rig_exchange(0, 1);
    settle();
    rig_exchange(0, 1);

    rig_destroy(1);
    for (int i = 0; i < 100; i++)
        rig_send(0, 1, RMC_CLASS_DATA, RMC_PACKET_MAX);
    settle();
}

/* The standby thread goes on for as long as the poller finds something, without calling `arm`. */
Test(peers, no_descriptor_stays_readable_without_work)
{
    rig_open_linked(2, false);

    rmc_transport_t *transport = sides[1].transport;
    uint64_t give_up_ns = rig_now_ns() + RIG_PATIENCE_NS;
    rig_send(0, 1, RMC_CLASS_DATA, 8);
    for (bool more = true; more || sides[1].received == 0;) {
        rig_check_time(give_up_ns, __LINE__, "a round with nothing to do");
        rmc_poller_run(&sides[0].poller);
        sides[0].transport->ops->progress(sides[0].transport, rig_now_ns());
        more = transport->ops->progress(transport, rig_now_ns());
        more |= rmc_poller_run(&sides[1].poller);
    }
}
