#include "transports/fabric/rig.h"

#include <stdlib.h>

#define SIZE (3 * RMC_MIB)

static uint8_t near[SIZE];
static uint8_t far[SIZE];

TestSuite(transfers, .fini = rig_close, .timeout = 60);

static void fill(uint8_t *bytes, uint64_t seed)
{
    for (size_t i = 0; i < SIZE; i += sizeof seed)
        memcpy(bytes + i, &(uint64_t){rmc_random(&seed)}, sizeof seed);
}

/* With every right, on a provider that cannot hold peers to fewer. */
static rmc_exposure_t *expose(int side, uint8_t *bytes, unsigned rights, rmc_remote_t *remote)
{
    rmc_exposure_t *exposure;

    if (rig_expose(side, bytes, SIZE, rights, &exposure, remote) == 0)
        return exposure;
    cr_assert_neq(rig_shim(side)->model, SHIM_REAL);
    cr_assert_eq(rig_expose(side, bytes, SIZE, RMC_PEERS_READ | RMC_PEERS_WRITE, &exposure, remote),
                 0);
    return exposure;
}

/* At the same offset on both sides. */
static rmc_transfer_t at_offset(rmc_transfer_t transfer, size_t offset)
{
    transfer.bytes = near + offset;
    transfer.remote.address += offset;
    return transfer;
}

static void start(rig_access_t *access, int to, rmc_transfer_t transfer, size_t offset)
{
    rig_start(access, to, at_offset(transfer, offset));
}

static int run(int to, rmc_transfer_t transfer, size_t offset)
{
    return rig_transfer(to, at_offset(transfer, offset));
}

Test(transfers, reads_and_writes_of_every_size_move_their_bytes_and_no_others)
{
    const size_t sizes[] = {0, 1, 100, RMC_MESSAGE_MAX, RMC_MESSAGE_MAX + 1, SIZE - 8};
    rmc_remote_t remote;

    rig_open_linked(2, true);
    rmc_exposure_t *own = expose(0, near, 0, &remote);
    expose(1, far, RMC_PEERS_READ | RMC_PEERS_WRITE, &remote);
    fill(far, 0);
    for (size_t i = 0; i < 4 * RMC_COUNT(sizes); i++) {
        rmc_transfer_t transfer = {
            .write = i & 1, .exposure = i & 2 ? own : NULL, .size = sizes[i / 4], .remote = remote};
        size_t end = 3 + transfer.size;
        fill(near, i + 1);
        near[2] = (uint8_t)~far[2];
        near[end] = (uint8_t)~far[end];

        cr_assert_eq(run(1, transfer, 3), 0);
        cr_assert(memcmp(near + 3, far + 3, transfer.size) == 0, "case %zu", i);
        cr_assert(near[2] != far[2] && near[end] != far[end], "case %zu", i);
    }
}

Test(transfers, an_ordered_transfer_ends_after_all_before_it)
{
    enum { COUNT = 600, PIECE = SIZE / COUNT, EVERY = 50 };
    static rig_access_t accesses[COUNT];
    rmc_remote_t remote;

    rig_open_linked(2, true);
    expose(1, far, RMC_PEERS_READ | RMC_PEERS_WRITE, &remote);
    fill(near, 1);
    for (size_t i = 0; i < COUNT; i++)
        start(&accesses[i], 1,
              (rmc_transfer_t){
                  .write = i & 1, .ordered = i % EVERY == 0, .size = PIECE, .remote = remote},
              i * PIECE);
    RIG_UNTIL(rig_completed == COUNT);

    for (size_t i = 0; i < COUNT; i++) {
        cr_assert_eq(accesses[i].status, 0);
        for (size_t earlier = 0; i % EVERY == 0 && earlier < i; earlier++)
            cr_assert_lt(accesses[earlier].order, accesses[i].order);
    }
    cr_assert(memcmp(near, far, (size_t)COUNT * PIECE) == 0);
}

Test(transfers, a_refused_transfer_fails_alone)
{
    rig_access_t accesses[4];
    rmc_remote_t readable;
    rmc_remote_t revoked;

    rig_open_linked(2, false);
    bool read_only = !(expose(1, far, RMC_PEERS_READ, &readable)->remote_access & FI_REMOTE_WRITE);
    rig_revoke(1, expose(1, far, RMC_PEERS_READ, &revoked));
    fill(far, 1);
    start(&accesses[0], 1, (rmc_transfer_t){.size = 4096, .remote = revoked}, 0);
    start(&accesses[1], 1, (rmc_transfer_t){.size = 4096, .remote = readable}, 4096);
    start(&accesses[2], 1,
          (rmc_transfer_t){.write = true, .size = 4096, .remote = read_only ? readable : revoked},
          8192);
    start(&accesses[3], 1, (rmc_transfer_t){.size = 4096, .remote = readable}, 12288);
    RIG_UNTIL(rig_completed == 4);

    for (size_t i = 0; i < 4; i++) {
        cr_assert_eq(accesses[i].status, i % 2 == 0 ? RMC_ESYSTEM : 0, "transfer %zu", i);
        cr_assert_eq(memcmp(near + i * 4096, far + i * 4096, 4096) == 0, i % 2 == 1);
    }
}

static void start_many_at_stopped_peer(rig_access_t *accesses, size_t count)
{
    rmc_remote_t remote;

    expose(1, far, RMC_PEERS_READ, &remote);
    cr_assert_eq(run(1, (rmc_transfer_t){.size = 8, .remote = remote}, 0), 0);
    rig_completed = 0;
    fill(far, 1);
    sides[1].stopped = true;
    for (size_t i = 0; i < count; i++)
        start(&accesses[i], 1, (rmc_transfer_t){.size = SIZE, .remote = remote}, 0);
}

Test(transfers, memory_is_left_alone_once_a_stopped_peer_is_given_up)
{
    rig_access_t accesses[40];

    rig_open_linked(3, false);
    rig_send(2, 0, RMC_CLASS_DATA, 8);
    RIG_UNTIL(sides[0].received == 1);
    uint64_t generation = rig_peer(0, 2)->connection.generation;
    start_many_at_stopped_peer(accesses, RMC_COUNT(accesses));
    rig_disconnect(0, 1);

    /* Without a connection to close, a transfer has to end by itself. */
    sides[1].stopped = rig_has_connections();
    RIG_UNTIL(rig_completed == RMC_COUNT(accesses));
    cr_assert_eq(accesses[RMC_COUNT(accesses) - 1].status, RMC_EPEER);
    memset(near, 0, SIZE);
    sides[1].stopped = false;

    rig_exchange(0, 2);
    rig_run_for(50 * RMC_MS);
    cr_assert_eq(rig_peer(0, 2)->connection.generation, generation);
    cr_assert(near[0] == 0 && memcmp(near, near + 1, SIZE - 1) == 0);
    RIG_UNTIL(rmc_list_empty(&sides[0].fabric->closing));
}

static void revoke_during_writes(bool writer_failed)
{
    static rig_access_t accesses[8];
    rmc_remote_t remote;

    rig_open_linked(2, false);
    /* An RDMA device checks the key of every packet, which a model on top of TCP cannot imitate. */
    if (rig_shim(0)->model != SHIM_REAL)
        return;
    rmc_exposure_t *exposure = expose(1, far, RMC_PEERS_WRITE, &remote);
    memset(near, 1, SIZE);
    for (size_t i = 0; i < RMC_COUNT(accesses); i++)
        start(&accesses[i], 1, (rmc_transfer_t){.write = true, .size = SIZE, .remote = remote}, 0);
    RIG_UNTIL(far[0] == 1);
    sides[0].stopped = true;
    rig_run_for(50 * RMC_MS);

    if (writer_failed)
        rig_disconnect(1, 0);
    rig_revoke(1, exposure);
    memset(far, 0, SIZE);
    sides[0].stopped = false;
    RIG_UNTIL(rig_completed == RMC_COUNT(accesses));
    cr_assert(memchr(far, 1, SIZE) == NULL);
    if (!writer_failed)
        rig_exchange(0, 1);
}

Test(transfers, a_write_that_is_halfway_ends_at_a_revoke)
{
    revoke_during_writes(false);
}

Test(transfers, a_failed_peer_cannot_finish_a_write_after_a_revoke)
{
    revoke_during_writes(true);
}

Test(transfers, a_read_of_a_region_that_is_halfway_ends_at_a_revoke)
{
    static rig_access_t accesses[8];
    rmc_remote_t remote;

    rig_open_linked(2, false);
    /* As for writes, a model on top of TCP cannot imitate an RDMA device. */
    if (rig_shim(0)->model != SHIM_REAL)
        return;
    rmc_exposure_t *ring = expose(1, far, RMC_PEERS_READ, &remote);
    rmc_exposure_t *region = expose(1, far, RMC_PEERS_READ | RMC_EXPOSE_REGION, &remote);
    memset(far, 1, SIZE);
    for (size_t i = 0; i < RMC_COUNT(accesses); i++)
        start(&accesses[i], 1, (rmc_transfer_t){.region = true, .size = SIZE, .remote = remote}, 0);
    RIG_UNTIL(near[0] == 1);
    sides[0].stopped = true;
    rig_run_for(50 * RMC_MS);

    uint64_t generation = rig_peer(1, 0)->connection.generation;
    rig_revoke(1, ring);
    cr_assert_eq(rig_peer(1, 0)->connection.generation, generation);

    rig_revoke(1, region);
    memset(far, 2, SIZE);
    sides[0].stopped = false;
    RIG_UNTIL(rig_completed == RMC_COUNT(accesses));
    cr_assert(memchr(near, 2, SIZE) == NULL);
    rig_exchange(0, 1);
}

/* An RDMA device serves reads while its program is stopped, so there the first may have succeeded.
 */
static void expect_status(const rig_access_t *accesses, size_t count, int status, bool on_hardware)
{
    for (size_t i = 0; i < count; i++) {
        bool may_succeed = on_hardware && i < count / 2;
        cr_assert(accesses[i].status == status || (may_succeed && accesses[i].status == 0),
                  "transfer %zu: %d", i, accesses[i].status);
    }
}

Test(transfers, all_end_when_the_peer_dies)
{
    rig_access_t accesses[40];

    rig_open_linked(2, false);
    start_many_at_stopped_peer(accesses, RMC_COUNT(accesses));
    rig_destroy(1);
    rig_disconnect(0, 1);
    RIG_UNTIL(rig_completed == RMC_COUNT(accesses));
    expect_status(accesses, RMC_COUNT(accesses), RMC_EPEER, rig_is_real_verbs());
}

Test(transfers, all_end_when_the_transport_does)
{
    rig_access_t accesses[40];

    rig_open_linked(2, false);
    start_many_at_stopped_peer(accesses, RMC_COUNT(accesses));
    bool on_hardware = rig_is_real_verbs();
    rig_destroy(0);
    cr_assert_eq(rig_completed, RMC_COUNT(accesses));
    expect_status(accesses, RMC_COUNT(accesses), RMC_ECLOSED, on_hardware);
}
