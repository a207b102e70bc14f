/* What peers can do to registered memory, and how much memory the transport holds. */
#include "transports/fabric/rig.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define SIZE (64 * RMC_KIB)
#define EVERY_RIGHT (RMC_PEERS_READ | RMC_PEERS_WRITE)

static uint8_t near[SIZE];
static uint8_t far[SIZE];

TestSuite(memory, .fini = rig_close, .timeout = 120);

static int move(bool write, rmc_remote_t remote)
{
    return rig_transfer(
        1, (rmc_transfer_t){.write = write, .bytes = near, .size = SIZE, .remote = remote});
}

static bool can_read(rmc_remote_t remote)
{
    memset(near, 1, SIZE);
    memset(far, 2, SIZE);
    bool succeeded = move(false, remote) == 0;
    cr_assert_eq(memchr(near, 2, SIZE) != NULL, succeeded);
    return succeeded;
}

static bool can_write(rmc_remote_t remote)
{
    memset(near, 1, SIZE);
    memset(far, 2, SIZE);
    bool succeeded = move(true, remote) == 0;
    cr_assert_eq(memchr(far, 1, SIZE) != NULL, succeeded);
    return succeeded;
}

static bool can_enforce(unsigned rights)
{
    shim_model_t model = rig_shim(1)->model;
    return model == SHIM_VERBS  ? rights == EVERY_RIGHT
           : model == SHIM_EFA  ? rights & RMC_PEERS_READ
           : model == SHIM_PSM3 ? !(rights & RMC_PEERS_WRITE)
                                : true;
}

Test(memory, a_key_gives_exactly_its_rights_until_the_revoke_or_expose_fails)
{
    rmc_exposure_t *exposure;
    rmc_remote_t remote;

    rig_open_linked(2, false);
    for (unsigned rights = 0; rights <= EVERY_RIGHT; rights++) {
        int rc = rig_expose(1, far, SIZE, rights, &exposure, &remote);
        cr_assert_eq(rc, can_enforce(rights) ? 0 : RMC_ESYSTEM, "rights %u: %d", rights, rc);
        if (rc != 0)
            continue;
        cr_assert_eq(can_read(remote), (rights & RMC_PEERS_READ) != 0, "rights %u", rights);
        cr_assert_eq(can_write(remote), (rights & RMC_PEERS_WRITE) != 0, "rights %u", rights);
        rig_revoke(1, exposure);
        cr_assert_not(rights & RMC_PEERS_READ && can_read(remote), "rights %u", rights);
        cr_assert_not(rights & RMC_PEERS_WRITE && can_write(remote), "rights %u", rights);
    }
}

/* As the engine does with the log of a stream that has been idle. */
Test(memory, pages_that_were_replaced_are_registered_anew)
{
    rmc_exposure_t *exposure;
    rmc_remote_t remote;
    int fd = memfd_create("log", MFD_CLOEXEC);

    cr_assert_eq(ftruncate(fd, SIZE), 0);
    uint8_t *log = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    cr_assert_neq(log, MAP_FAILED);
    rig_open_linked(2, false);
    unsigned rights = can_enforce(RMC_PEERS_READ) ? RMC_PEERS_READ : EVERY_RIGHT;
    for (int round = 1; round <= 3; round++) {
        memset(log, round, SIZE);
        cr_assert_eq(rig_expose(1, log, SIZE, rights, &exposure, &remote), 0);
        cr_assert_eq(move(false, remote), 0);
        cr_assert(memcmp(near, log, SIZE) == 0, "round %d read round %d", round, near[0]);
        rig_revoke(1, exposure);
        cr_assert_eq(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, SIZE), 0);
    }
    munmap(log, SIZE);
    close(fd);
}

/* Pinned by one node. On an RDMA device, the kernel counts all four nodes together. */
static size_t pinned_bytes(int side)
{
    char line[128];
    size_t bytes = rig_shim(side)->pinned_bytes;
    FILE *status = fopen("/proc/self/status", "re");

    cr_assert_not_null(status);
    while (fgets(line, sizeof line, status) != NULL) {
        if (strncmp(line, "VmPin:", 6) == 0)
            bytes += strtoul(line + 6, NULL, 10) * RMC_KIB / RIG_SIDES;
    }
    fclose(status);
    return bytes;
}

Test(memory, buffers_follow_the_peers_in_use)
{
    rig_open_linked(RIG_SIDES, false);
    size_t idle_slabs = rig_count_slabs(0);
    size_t idle_bytes = pinned_bytes(0);
    size_t busy_bytes = 0;

    for (int i = 0; i < RIG_SIDES * RIG_SIDES * 100; i++) {
        int from = i % RIG_SIDES;
        int to = i / RIG_SIDES % RIG_SIDES;
        if (from != to)
            rig_send(from, to, RMC_CLASS_DATA, RMC_PACKET_MAX);
    }
    for (int i = 0; i < RIG_SIDES; i++) {
        RIG_UNTIL(sides[i].received >= (RIG_SIDES - 1) * 100);
        busy_bytes = rmc_max(busy_bytes, pinned_bytes(0));
    }
    cr_log_info("pinned by a node: %zu KiB idle, %zu KiB with three peers", idle_bytes / 1024,
                busy_bytes / 1024);
    cr_assert_leq(idle_bytes, RMC_MIB);
    cr_assert_leq(busy_bytes, 3 * RMC_MIB);

    for (int i = 1; i < RIG_SIDES; i++)
        rig_disconnect(0, i);
    /* Two pools keep a slab. Receives on a shared endpoint stay posted until they are used. */
    const rmc_pool_t *receives = &sides[0].fabric->pools[RMC_POOL_RECEIVES];
    RIG_UNTIL(rig_count_slabs(0) - (rig_has_connections() ? 0 : receives->slab_count) <=
              idle_slabs + 2);
}
