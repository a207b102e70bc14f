/* Addresses that come late, change, or are not the ones in `hosts`. */
#include "faults/broadcast.h"
#include "networks/traffic.h"

#include <unistd.h>

FAULTS_SUITE(addresses);

#define SHELL(...) CHECK_EQ(rmc_lab_shell(lab, __VA_ARGS__), 0)

static const role_t some_messages = {.quota = 200, .size_min = 1024, .size_max = 16384};

static void start_before_the_address(const char *hosts, const char *interface)
{
    rmc_lab_t *lab = fixture_open(2, "");

    fixture_configure(
        "{\"hosts\": \"%s\", \"security\": \"none\", \"udp\": {\"interface\": \"%s\"}}", hosts,
        interface);
    SHELL(2, "ip address flush dev eth0 scope global");
    actor_t *receiver = RECEIVER(2, 1);
    AWAIT(receiver->network_status == RMC_ESYSTEM && receiver->ready_ns != 0);
    actor_t *sender = SENDER(1, 0, .receivers = 1, .quota = 100, .leaves = true);

    SHELL(2, "ip address add 10.77.0.2/16 dev eth0");
    CHECK_EQ(actor_join(sender), 0);
    actor_await_all(receiver, sender);
    CHECK_EQ(receiver->network_status, 0);
}

/* The loopback address is what Debian gives the host's own name. */
Test(addresses, a_node_that_starts_without_an_address_follows_the_route_when_it_comes)
{
    start_before_the_address("127.0.1.1 10.77.0.1", "auto");
}

Test(addresses, a_node_waits_for_its_interface_to_get_an_address)
{
    start_before_the_address("10.77.0.[1-2]", "eth0");
}

Test(addresses, a_node_waits_for_an_address_in_its_subnet)
{
    start_before_the_address("10.77.0.[1-2]", "10.77.0.0/16");
}

Test(addresses, each_node_in_turn_changes_its_address_and_nothing_is_lost)
{
    rmc_lab_t *lab = fixture_open(3, "\"topology\": \"tree\"");
    traffic_t traffic = traffic_start(3, 50, NULL);

    for (int host = 1; host <= 3; host++) {
        SHELL(host,
              "ip address del 10.77.0.%d/16 dev eth0; ip address add 10.77.0.10%d/16 dev eth0",
              host, host);
        traffic_await_flow(&traffic);
    }
    /* A newcomer has the other members' addresses from the view. */
    fixture_configure(
        "{\"hosts\": \"10.77.0.102\", \"security\": \"none\", \"topology\": \"mesh\"}");
    await_flow(RECEIVER(3, 3), traffic.actors[0]);
    traffic_end(&traffic);
}

Test(addresses, hosts_may_name_the_management_network_under_strict_filtering)
{
    rmc_lab_t *lab = fixture_open(3, "\"udp\": {\"interface\": \"eth1\", \"multicast\": \"off\"}");
    actor_t *sender;

    rmc_lab_add_network(lab);
    for (int host = 1; host <= 3; host++)
        SHELL(host, "echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter");
    broadcast(3, some_messages, &sender);
    CHECK(traffic_bytes_in(lab, 3, "eth1") > 200000 && traffic_bytes_in(lab, 3, "eth0") < 50000);
}

/* As Docker does it: `inside` has only 172.17.0.2, behind `outside`, which publishes three ports.
 */
static void hide_behind(rmc_lab_t *lab, int inside, int outside)
{
    rmc_lab_enter(lab, inside);
    SHELL(outside,
          "ip link add docker0 up type veth peer name inner netns %d\n"
          "ip address add 172.17.0.1/16 dev docker0; echo 1 >/proc/sys/net/ipv4/ip_forward\n"
          "nft -f - <<END\n"
          "table ip nat {\n"
          " chain in { type nat hook prerouting priority -100\n"
          "  iifname eth0 udp dport 7470-7472 dnat to 172.17.0.2\n }\n"
          " chain out { type nat hook postrouting priority 100\n oifname eth0 masquerade\n }\n"
          "}\n"
          "END",
          gettid());
    rmc_lab_leave(lab);
    SHELL(inside, "ip link del eth0; ip address add 172.17.0.2/16 dev inner; ip link set inner up\n"
                  "ip route add default via 172.17.0.1");
}

/* Hosts 1 and 2 have the same private address, and only the first is listed. */
Test(addresses, nodes_behind_nat_join_and_reach_each_other)
{
    rmc_lab_t *lab = fixture_open(5, "");

    hide_behind(lab, 1, 4);
    hide_behind(lab, 2, 5);
    fixture_configure("{\"hosts\": \"10.77.0.[3-4]\", \"security\": \"none\"}");
    traffic_t traffic = traffic_start(3, 50, NULL);

    /* Without the third host, there is no detour. That host leaves while nothing is on its way,
     * or the sender's close would report the messages that it missed. */
    actor_t *sender = traffic.actors[0], *leaver = traffic.actors[--traffic.hosts];
    actor_stop_sending(sender);
    actor_await_all(leaver, sender);
    CHECK_EQ(actor_quit(leaver), 0);
    AWAIT(actor_count(sender, RMC_EVENT_LEFT) == 1);
    sender->quota = ENDLESS;
    traffic_await_flow(&traffic);
    traffic_end(&traffic);
}

/* The stock limit on a socket's send buffer is reached by some 240 hellos that wait for ARP. */
Test(addresses, live_hosts_are_found_after_300_that_are_off)
{
    rmc_lab_t *lab = fixture_open(2, "");

    rmc_lab_set_multicast(lab, false);
    fixture_configure("{\"hosts\": \"10.77.0.2\", \"security\": \"none\"}");
    actor_t *receiver = RECEIVER(2, 1);
    AWAIT(receiver->ready_ns != 0);

    fixture_configure("{\"hosts\": \"10.77.[1-2].[1-150] 10.77.0.[1-2]\", \"security\": \"none\"}");
    actor_t *sender = SENDER(1, 0, .quota = 10, .leaves = true);
    CHECK_EQ(actor_join(sender), 0);
    actor_await_all(receiver, sender);
    CHECK_EQ(receiver->from[0].delivered, 10);
}

/* Each receiver is reached by multicast once, and for good. */
static void expect_steady_multicast(rmc_lab_t *lab, uint32_t rate)
{
    actor_t *receivers[] = {RECEIVER(2, 1), RECEIVER(3, 2), RECEIVER(4, 3)};
    actor_t *sender = SENDER(1, 0, .receivers = 3, .quota = 300, .rate = rate, .size_min = 16384,
                             .size_max = 16384, .leaves = true);

    CHECK_EQ(actor_join(sender), 0);
    for (int rank = 1; rank <= 3; rank++) {
        actor_await_all(receivers[rank - 1], sender);
        CHECK(sender->events[RMC_EVENT_ROUTE][rank] <= 1);
    }
    CHECK(traffic_bytes_in(lab, RMC_LAB_SWITCH, "p1") < 2 * 300 * 16384);
}

static void open_like_ipoib(const char *settings)
{
    rmc_lab_t *lab = fixture_open(4, settings);

    rmc_lab_set_mtu(lab, 65520);
    rmc_lab_split_batches(lab);
    SHELL(RMC_LAB_SWITCH,
          "nft 'add table bridge t; add chain bridge t c { type filter hook forward"
          " priority 0; }; add rule bridge t c ip daddr 224.0.0.0/4 ip length > 2044 drop'");
    expect_steady_multicast(lab, 200);
}

Test(addresses, multicast_keeps_to_its_own_mtu_in_a_mesh)
{
    open_like_ipoib("\"topology\": \"mesh\"");
}

Test(addresses, multicast_keeps_to_its_own_mtu_in_a_tree)
{
    open_like_ipoib("\"topology\": \"tree\"");
}

Test(addresses, multicast_does_not_flap_at_the_start_of_a_path_of_10_ms)
{
    rmc_lab_t *lab = fixture_open(4, "");

    rmc_lab_set_delay(lab, 10000, 0);
    expect_steady_multicast(lab, 0);
}
