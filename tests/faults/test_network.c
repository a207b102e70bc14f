/* Everything arrives, whatever the network does to packets. */
#include "faults/broadcast.h"
#include "faults/suite.h"

#include <netinet/in.h>
#include <sys/socket.h>

FAULTS_SUITE(network);

#define KIB 1024

static const role_t mixed_sizes = {.quota = 400, .size_max = 64 * KIB};

/* Returns a receiver. The sender's counters miss whatever it did while closing. */
static actor_t *broadcast_mixed_sizes(int hosts)
{
    actor_t *sender;
    return broadcast(hosts, mixed_sizes, &sender);
}

Test(network, thirty_percent_loss)
{
    rmc_lab_t *lab = fixture_open(3, "");
    rmc_lab_split_batches(lab);
    rmc_lab_set_loss(lab, 300);
    CHECK(broadcast_mixed_sizes(3)->naks > 0);
}

Test(network, duplication)
{
    actor_t *sender;
    rmc_lab_set_duplication(fixture_open(3, ""), 500);
    CHECK(broadcast(3, mixed_sizes, &sender)->duplicates > 0);
}

Test(network, reordering_with_duplication_and_loss)
{
    rmc_lab_t *lab = fixture_open(3, "");
    rmc_lab_set_delay(lab, 0, 2000);
    rmc_lab_set_duplication(lab, 100);
    rmc_lab_set_loss(lab, 50);
    broadcast_mixed_sizes(3);
}

Test(network, delay_with_jitter)
{
    actor_t *sender;
    rmc_lab_set_delay(fixture_open(3, ""), 20000, 5000);
    actor_t *receiver = broadcast(3, (role_t){.quota = 400}, &sender);
    CHECK(receiver->delay_sum_ns / sender->sent >= 20 * RMC_LAB_MS);
}

Test(network, ipv6)
{
    rmc_lab_t *lab = fixture_open(3, "");
    fixture_configure("{\"hosts\": \"fd77::[1-3]\", \"security\": \"none\"}");
    for (int host = 1; host <= 3; host++)
        CHECK_EQ(rmc_lab_shell(lab, host, "ip -4 address flush dev eth0"), 0);
    rmc_lab_split_batches(lab);
    rmc_lab_set_loss(lab, 50);
    broadcast_mixed_sizes(3);
}

Test(network, a_switch_that_drops_multicast)
{
    rmc_lab_set_multicast(fixture_open(3, ""), false);
    broadcast_mixed_sizes(3);
}

Test(network, multicast_turned_off)
{
    rmc_lab_set_loss(fixture_open(3, "\"udp\": {\"multicast\": \"off\"}"), 50);
    broadcast_mixed_sizes(3);
}

Test(network, offload_turned_off)
{
    rmc_lab_set_loss(fixture_open(3, "\"udp\": {\"offload\": false}"), 50);
    broadcast_mixed_sizes(3);
}

/* The kernel refuses GSO on a socket that sends no checksums. */
static void forbid_gso(actor_t *actor, rmc_node_t *node)
{
    (void)node;
    for (int fd = 0; fd < 64 && actor->sent == 0; fd++) {
        int protocol = 0;
        socklen_t size = sizeof protocol;
        if (getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size) == 0 &&
            protocol == IPPROTO_UDP)
            actor->cue |= setsockopt(fd, SOL_SOCKET, SO_NO_CHECK, &(int){1}, sizeof(int)) == 0;
    }
}

Test(network, a_path_that_refuses_gso)
{
    actor_t *sender;
    role_t role = mixed_sizes;

    fixture_open(3, "");
    role.each_turn = forbid_gso;
    broadcast(3, role, &sender);
    CHECK(sender->cue);
    CHECK_EQ(actor_count(sender, RMC_EVENT_NETWORK), 0);
}

/* Returns the mean payload of a first transmission. */
static uint64_t bytes_per_datagram(int hosts)
{
    enum { COUNT = 40, SIZE = 64 * KIB };
    actor_t *sender;

    broadcast(hosts, (role_t){.quota = COUNT, .size_min = SIZE, .size_max = SIZE, .drains = true},
              &sender);
    CHECK(sender->datagrams > 0);
    return COUNT * SIZE / sender->datagrams;
}

static rmc_lab_t *open_with_mtu(int hosts, int bytes)
{
    rmc_lab_t *lab = fixture_open(hosts, "");
    rmc_lab_set_mtu(lab, bytes);
    rmc_lab_split_batches(lab);
    return lab;
}

Test(network, mtu_1280)
{
    open_with_mtu(2, 1280);
    uint64_t bytes = bytes_per_datagram(2);
    CHECK(bytes > 1000 && bytes < 1280);
}

Test(network, mtu_9000)
{
    open_with_mtu(2, 9000);
    CHECK(bytes_per_datagram(2) > 6000);
}

Test(network, hosts_with_different_mtus)
{
    rmc_lab_t *lab = open_with_mtu(3, 9000);
    CHECK_EQ(rmc_lab_shell(lab, 3, "ip link set eth0 mtu 1280"), 0);
    broadcast_mixed_sizes(3);
}

/* Host 3 routes to host 2, in packets of up to 1100 bytes. */
static rmc_lab_t *open_with_router(void)
{
    rmc_lab_t *lab = open_with_mtu(3, 1500);
    fixture_configure("{\"hosts\": \"10.77.0.[1-2]\", \"security\": \"none\","
                      " \"udp\": {\"interface\": \"eth0\"}}");
    rmc_lab_set_multicast(lab, false);
    CHECK_EQ(rmc_lab_shell(lab, 3,
                           "cd /proc/sys/net/ipv4; echo 1 >ip_forward\n"
                           "echo 0 >conf/all/send_redirects; echo 0 >conf/eth0/send_redirects\n"
                           "ip route add 10.77.0.2 dev eth0 mtu lock 1100"),
             0);
    return lab;
}

Test(network, a_router_that_reports_a_smaller_mtu)
{
    rmc_lab_t *lab = open_with_router();
    CHECK_EQ(rmc_lab_shell(lab, 1, "ip route add 10.77.0.2 via 10.77.0.3"), 0);

    broadcast_mixed_sizes(2);
    CHECK_EQ(rmc_lab_shell(lab, 1, "ip route get 10.77.0.2 | grep -q 'mtu 1100'"), 0);
}

/* A host with several networks often picks the route by the source address. */
Test(network, the_mtu_is_that_of_the_route_from_the_nodes_own_address)
{
    rmc_lab_t *lab = open_with_router();
    CHECK_EQ(rmc_lab_shell(lab, 1,
                           "ip address add 10.77.0.101/32 dev eth0\n"
                           "ip route add 10.77.0.2 dev eth0 src 10.77.0.101\n"
                           "ip rule add from 10.77.0.1 table 7\n"
                           "ip route add 10.77.0.2 via 10.77.0.3 dev eth0 onlink mtu 1100 table 7"),
             0);

    uint64_t bytes = bytes_per_datagram(2);
    CHECK(bytes > 950 && bytes < 1100);
}

Test(network, a_switch_that_silently_drops_large_packets)
{
    rmc_lab_t *lab = open_with_mtu(3, 9000);
    CHECK_EQ(rmc_lab_shell(lab, RMC_LAB_SWITCH, "ip link set p3 mtu 1400"), 0);
    CHECK(broadcast_mixed_sizes(3)->naks > 0);
}

Test(network, an_mtu_that_shrinks_in_mid_stream)
{
    rmc_lab_t *lab = open_with_mtu(2, 9000);
    actor_t *receiver = RECEIVER(2, 1);
    actor_t *sender = SENDER(1, 0, .receivers = 1, .quota = ENDLESS, .rate = 500,
                             .size_min = 16 * KIB, .size_max = 16 * KIB);
    await_flow(receiver, sender);

    rmc_lab_set_mtu(lab, 1280);
    await_flow(receiver, sender);
    CHECK_EQ(actor_quit(sender), 0);
    actor_await_all(receiver, sender);
}

/* As when /etc/hosts gives the host's own name. */
Test(network, a_loopback_address_among_the_hosts_stands_for_this_host)
{
    rmc_lab_t *lab = fixture_open(2, "");
    fixture_configure("{\"hosts\": \"127.0.1.1 10.77.0.[1-2]\", \"security\": \"none\"}");
    broadcast_mixed_sizes(2);
    CHECK_EQ(rmc_lab_shell(lab, 1, "grep -Eq 'lo: +0 ' /proc/net/dev"), 0);
}

/* The kernel grants twice what is asked for. */
Test(network, sixty_four_megabytes_through_a_208_kib_buffer)
{
    actor_t *sender;
    rmc_lab_set_loss(fixture_open(2, "\"udp\": {\"receive_buffer\": \"104 KiB\"}"), 10);
    broadcast(2, (role_t){.quota = 8, .size_min = 8 << 20, .size_max = 8 << 20}, &sender);
}
