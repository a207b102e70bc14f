/* UDP through the kernel's own emulation of a bad network, and with its default socket buffers. */
#include "faults/broadcast.h"
#include "faults/suite.h"

FAULTS_SUITE(netem);

enum { HOSTS = 3 };

static const role_t mixed_sizes = {.quota = 200, .size_max = 64 << 10};

/* Applies `options` to what reaches each host. */
static void open_with_netem(const char *settings, const char *options)
{
    rmc_lab_t *lab = fixture_open(HOSTS, settings);

    rmc_lab_split_batches(lab);
    for (int host = 1; host <= HOSTS; host++)
        CHECK_EQ(
            rmc_lab_shell(lab, RMC_LAB_SWITCH, "tc qdisc add dev p%d root netem %s", host, options),
            0);
}

/* Returns a receiver. */
static actor_t *broadcast_mixed_sizes(void)
{
    actor_t *sender;
    return broadcast(HOSTS, mixed_sizes, &sender);
}

Test(netem, delay_with_jitter)
{
    actor_t *sender;

    open_with_netem("", "delay 30ms 10ms");
    actor_t *receiver = broadcast(HOSTS, mixed_sizes, &sender);
    CHECK(receiver->delay_sum_ns / sender->sent >= 20 * RMC_LAB_MS);
}

Test(netem, reordering_and_duplication)
{
    open_with_netem("", "delay 10ms reorder 25% duplicate 20%");
    CHECK(broadcast_mixed_sizes()->duplicates > 0);
}

Test(netem, loss_in_bursts_without_multicast)
{
    open_with_netem("\"udp\": {\"multicast\": \"off\"}", "delay 2ms loss gemodel 3% 25%");
    CHECK(broadcast_mixed_sizes()->naks > 0);
}

Test(netem, every_fault_at_once_with_a_key)
{
    open_with_netem("", "delay 5ms 3ms reorder 10% duplicate 5% loss 5% corrupt 2% rate 50mbit");
    fixture_seal(HOSTS);
    CHECK(broadcast_mixed_sizes()->naks > 0);
}

Test(netem, messages_far_larger_than_the_default_socket_buffer)
{
    actor_t *sender;

    open_with_netem("", "delay 1ms");
    broadcast(HOSTS, (role_t){.quota = 2, .size_min = 4 << 20, .size_max = 4 << 20}, &sender);
}
