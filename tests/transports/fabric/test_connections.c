/* Connections that break, and nodes that come and go. */
#include "transports/fabric/queue_pair.h"
#include "transports/fabric/rig.h"

TestSuite(connections, .fini = rig_close, .timeout = 900);

static void force_error_state(int side)
{
    if (rig_is_real_verbs()) {
        queue_pair_force_error();
        return;
    }
    shim_break_connection(rig_shim(side));
    sides[side].transport->ops->progress(sides[side].transport, rig_now_ns());
}

Test(connections, the_error_state_in_mid_stream_loses_no_message_and_no_read)
{
    enum { ROUNDS = 10, BURST = 100, SIZE = RMC_MIB };
    static uint8_t near[SIZE];
    static uint8_t far[SIZE];
    rmc_exposure_t *exposure;
    rmc_transfer_t read = {.bytes = near, .size = SIZE};
    rig_access_t access;

    rig_open_linked(2, false);
    cr_assert_eq(
        rig_expose(1, far, SIZE, RMC_PEERS_READ | RMC_PEERS_WRITE, &exposure, &read.remote), 0);
    for (int round = 1; round <= ROUNDS; round++) {
        rig_exchange(0, 1);
        uint64_t generation = rig_peer(0, 1)->connection.generation;
        unsigned received = sides[1].received;

        memset(far, round, SIZE);
        for (size_t i = 0; i < BURST; i++) {
            rig_send(0, 1, RMC_CLASS_DATA, RMC_PACKET_MAX - i);
            rig_send(1, 0, RMC_CLASS_DATA, 8 + i);
        }
        RIG_UNTIL(sides[1].received > received);
        rig_start(&access, 1, read);
        force_error_state(round % 2);
        RIG_UNTIL(access.order != 0 && rig_peer(0, 1)->connection.generation > generation);
        cr_assert_eq(access.status, 0);
        cr_assert(memcmp(near, far, SIZE) == 0);
    }
    rig_exchange(0, 1);
    cr_assert_eq(sides[0].gaps + sides[1].gaps, 0);
}

/* Side 0 stays, while side 1 closes at every stage from unused to the middle of a read. */
Test(connections, two_hundred_nodes_start_and_close)
{
    enum { SIZE = RMC_MIB };
    static uint8_t near[SIZE];
    static uint8_t far[SIZE];
    rmc_transfer_t transfer = {.bytes = near, .size = SIZE};
    rmc_exposure_t *exposure;
    rig_access_t access;
    rmc_error_t error;

    rig_open(1, false);
    for (int round = 0; round < 200; round++) {
        int stage = round % 5;
        cr_assert_eq(rig_create(1, NULL, &error), 0, "%s", error.text);
        rig_shim(1)->errors = false;
        memset(sides[0].sent, 0, sizeof sides[0].sent);
        memset(sides[0].next, 0, sizeof sides[0].next);
        rig_locate(0, 1);
        rig_locate(1, 0);
        if (stage >= 2)
            rig_exchange(0, 1);
        for (int i = 0; i < 20 && stage % 2 == 1; i++) {
            rig_send(0, 1, RMC_CLASS_DATA, RMC_PACKET_MAX);
            rig_send(1, 0, RMC_CLASS_DATA, RMC_PACKET_MAX);
        }
        access.order = 1;
        if (stage == 4) {
            cr_assert_eq(rig_expose(1, far, SIZE, RMC_PEERS_READ | RMC_PEERS_WRITE, &exposure,
                                    &transfer.remote),
                         0);
            transfer.write = round % 2;
            rig_start(&access, 1, transfer);
        }
        for (int i = 0; i < round / 5 % 4; i++)
            rig_step(0);
        rig_destroy(1);
        for (int i = 0; i < round / 20 % 3; i++)
            rig_step(0);
        rig_disconnect(0, 1);
        RIG_UNTIL(access.order != 0 && rmc_list_empty(&sides[0].fabric->closing));
    }
    cr_assert_eq(sides[0].fabric->granted, 0);
    cr_assert_eq(sides[0].fabric->pools[RMC_POOL_RECEIVES].slab_count, 0);
}
