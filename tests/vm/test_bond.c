/* A stream between hosts with bonded interfaces, while every bond fails over and back.
 * BOND_HOSTS gives another number of hosts. */
#include "networks/traffic.h"

#include <stdlib.h>

FAULTS_SUITE(bond);

enum { FLOODED_HOSTS_MAX = 5 };

/* Both links of a host lead to one switch, and eth0 is the one that it prefers. */
static void bond_links(rmc_lab_t *lab, int host)
{
    CHECK_EQ(rmc_lab_shell(lab, RMC_LAB_SWITCH, "ip link set s%d master br0", host), 0);
    CHECK_EQ(rmc_lab_shell(lab, host,
                           "ip -batch - <<END\n"
                           "address flush dev eth0\n"
                           "address flush dev eth1\n"
                           "link set eth0 down\n"
                           "link set eth1 down\n"
                           "link add bond0 type bond mode active-backup miimon 100 primary eth0\n"
                           "link set eth0 master bond0\n"
                           "link set eth1 master bond0\n"
                           "link set bond0 address 02:00:00:00:00:%02d up\n"
                           "address add 10.77.0.%d/16 dev bond0\n"
                           "END",
                           host, host),
             0);
}

/* The guest's one emulated core takes some 1,100 packets a second, and the switch copies each
 * broadcast to both links of every host. So many hosts go without multicast and ARP. */
static void avoid_broadcasts(rmc_lab_t *lab, int hosts)
{
    for (int host = 1; host <= hosts; host++) {
        CHECK_EQ(rmc_lab_shell(lab, RMC_LAB_SWITCH,
                               "printf 'link set %%s%d type bridge_slave mcast_flood off\\n' p s |"
                               "ip -batch -",
                               host),
                 0);
        CHECK_EQ(rmc_lab_shell(lab, host,
                               "for i in $(seq %d); do printf 'neighbour add 10.77.0.%%d lladdr "
                               "02:00:00:00:00:%%02d dev bond0\\n' $i $i; done | ip -batch -",
                               hosts),
                 0);
    }
}

static void fail_over(rmc_lab_t *lab, const traffic_t *traffic, const char *state, const char *next)
{
    CHECK_EQ(rmc_lab_shell(lab, RMC_LAB_SWITCH, "seq -f 'link set p%%g %s' %d | ip -batch -", state,
                           traffic->hosts),
             0);
    for (int host = 1; host <= traffic->hosts; host++)
        AWAIT(rmc_lab_shell(lab, host, "ip -d link show bond0 | grep -q 'active_slave %s'", next) ==
              0);
    traffic_await_flow(traffic);
}

Test(bond, nothing_is_lost_when_every_bond_fails_over, .timeout = 1200)
{
    const char *setting = getenv("BOND_HOSTS");
    int hosts = setting != NULL ? (int)strtol(setting, NULL, 10) : 3;
    rmc_lab_t *lab = fixture_open(hosts, "");

    rmc_lab_add_network(lab);
    for (int host = 1; host <= hosts; host++)
        bond_links(lab, host);
    if (hosts > FLOODED_HOSTS_MAX)
        avoid_broadcasts(lab, hosts);
    fixture_seal(hosts);
    traffic_t traffic = traffic_start(hosts, hosts > FLOODED_HOSTS_MAX ? 3 : 50, NULL);
    fail_over(lab, &traffic, "down", "eth1");
    fail_over(lab, &traffic, "up", "eth0");
    cr_log_info("%ju messages", (uintmax_t)traffic.actors[0]->sent);
    traffic_end(&traffic);
}
