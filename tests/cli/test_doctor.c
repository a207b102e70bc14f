/* doctor, on healthy hosts and on hosts that have been broken in one way each. */
#include "cli/shell.h"

#include <stdio.h>

CLI_SUITE(doctor);

#define TWO_HOSTS "sed -i 's/1-4/1-2/' net.json"

static void start_member(int host)
{
    start_on(host, "exec rmcast sub news -c net.json 2>/dev/null");
}

Test(doctor, passes_a_host_on_its_own)
{
    succeeds("rmcast doctor >out; grep -q '^ok    node' out; grep -q '^note  network' out");
    succeeds("(ulimit -n 50; rmcast doctor) | grep -A1 '^warn  descriptors' | grep 'ulimit -n'"
             " >/dev/null");
}

Test(doctor, passes_doctors_that_meet)
{
    pid_t doctors[4];
    for (int i = 0; i < 4; i++) {
        char line[128];
        snprintf(line, sizeof(line), "exec rmcast doctor -c net.json --all -T 60 --json >out%d",
                 i + 1);
        doctors[i] = start_on(i + 1, line);
    }
    for (int i = 0; i < 4; i++)
        expect_exit(doctors[i], 0);
    json_holds("out3", "{f['check'] for f in j} >= {'config', 'key', 'interface', 'mtu', "
                       "'buffers', 'offloads', 'fabric', 'loss'} and "
                       "[f['level'] for f in j if f['check'] == 'host'] == ['ok'] * 4 and "
                       "j[-1]['text'] == 'passes both ways with 3 other hosts' and "
                       "all(f['fix'] for f in j if f['level'] == 'warn')");
}

Test(doctor, passes_each_host_of_a_tree)
{
    succeeds("sed -i '1a \"topology\": \"tree\",' net.json");
    for (int host = 1; host <= 4; host++)
        start_member(host);
    await("rmcast doctor -c net.json -T 300ms >out && test $(grep -c '^ok    host' out) = 4 &&"
          "grep -q '^note  multicast *passes to [23] of' out");
}

Test(doctor, tells_a_dead_host_from_an_idle_one_and_from_a_black_hole)
{
    rmc_lab_cut(lab, 3);
    cr_assert_eq(rmc_lab_shell(lab, RMC_LAB_SWITCH, "ip link set p4 mtu 1400"), 0);
    expect_exit(start("exec rmcast doctor -c net.json -T 1ms >out"), 3);
    succeeds("grep -q '^note  host .*0.2 is up, but no node' out;"
             "grep -A1 '^FAIL  host .*0.3' out | grep 'UDP port 7470 and two more' >/dev/null;"
             "grep -A1 '^FAIL  mtu .*0.4, but those of 1500' out | grep udp.mtu >/dev/null;"
             "test $(grep -c ^FAIL out) = 2; grep -q '^note  multicast *not checked' out");
}

/* Nothing answers the address that the routing table would pick. */
Test(doctor, probes_from_the_nodes_own_address)
{
    succeeds(TWO_HOSTS "; sed -i '1a \"udp\": {\"interface\": \"eth0\"},' net.json;"
                       "ip address add 10.78.0.1/32 dev eth0;"
                       "ip route add 10.77.0.2 dev eth0 src 10.78.0.1");
    succeeds("rmcast doctor -c net.json -T 1ms >out; grep -q '^note  host .*0.2 is up' out");
}

Test(doctor, finds_that_multicast_does_not_pass)
{
    rmc_lab_set_multicast(lab, false);
    succeeds(TWO_HOSTS);
    start_member(2);
    await("rmcast doctor -c net.json -T 300ms | grep '^warn  multicast .*from 10.77.0.2' >out");
}

Test(doctor, finds_another_key)
{
    succeeds(TWO_HOSTS "; rmcast keygen other.key; sed s/job.key/other.key/ net.json >other.json");
    start_member(2);
    await("(rmcast doctor -c other.json -T 1500ms; test $? = 3) |"
          "grep '^FAIL  key .*10.77.0.2 and has another key' >out");
}

static void add_rule(int host, const char *rule)
{
    cr_assert_eq(rmc_lab_shell(lab, host,
                               "nft 'add table ip t; add chain ip t c { type filter hook input "
                               "priority 0; }; add rule ip t c %s'",
                               rule),
                 0);
}

/* A member runs on host 2. Returns once the doctor on host 1 has failed with a line like that. */
static void finds(const char *options, const char *pattern)
{
    char line[256];

    succeeds(TWO_HOSTS);
    start_member(2);
    snprintf(line, sizeof line,
             "{ rmcast doctor -c net.json %s >out; test $? = 3; } && grep -q '^FAIL  %s' out",
             options, pattern);
    await(line);
}

Test(doctor, finds_a_firewall_that_rejects_in_front_of_a_member)
{
    add_rule(2, "iifname eth0 udp dport 7470-7982 reject");
    finds("", "firewall .*does not hear this node.*10.77.0.2");
}

Test(doctor, finds_a_firewall_that_rejects_on_its_own_host)
{
    add_rule(1, "udp dport 7470-7982 reject");
    finds("-T 1ms", "firewall .*is this host, and rejects");
}

Test(doctor, finds_a_firewall_that_drops_only_data)
{
    add_rule(2, "udp dport 7472 drop");
    finds("", "firewall .*10.77.0.2 is linked, but");
}

Test(doctor, finds_loss_in_one_direction)
{
    add_rule(2, "iifname eth0 ip protocol udp numgen random mod 10 < 3 drop");
    finds("", "loss .*packets to 10.77.0.2");
    succeeds("test $(grep -c 'packets from' out) = 0");
}

Test(doctor, finds_a_wrong_job_name)
{
    finds("--job demi -T 100ms", "job .*10.77.0.2 is up.*no node of job \"demi\"");
}

Test(doctor, finds_a_second_network_that_is_down)
{
    rmc_lab_add_network(lab);
    rmc_lab_shell(lab, RMC_LAB_SWITCH, "ip link set s2 nomaster");
    succeeds("sed -i '1a \"udp\": {\"interface\": [\"eth0\", \"eth1\"]},' net.json");
    finds("", "networks .*10.77.0.2 answers on only 1 of 2");
}

Test(doctor, finds_an_interface_without_an_address)
{
    succeeds("sed -i '1a \"udp\": {\"interface\": \"10.99.0.0/16\"},' net.json");
    finds("", "interface .*holds no address");
}

Test(doctor, requires_every_host_to_answer_when_asked)
{
    succeeds(TWO_HOSTS "; rmcast doctor -c net.json -T 1ms >/dev/null");
    expect_exit(start("exec rmcast doctor -c net.json -T 1ms --all >out"), 3);
    succeeds("grep -q '^FAIL  host .*10.77.0.2 refuses UDP port 7470' out");
}

Test(doctor, passes_management_names_under_strict_filtering)
{
    rmc_lab_add_network(lab);
    for (int host = 1; host <= 2; host++)
        cr_assert_eq(rmc_lab_shell(lab, host, "echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter"), 0);
    succeeds(TWO_HOSTS "; sed -i '1a \"udp\": {\"interface\": \"eth1\"},' net.json");
    start_member(2);
    succeeds("rmcast doctor -c net.json --all -T 30 >out;"
             "grep -q '^ok    host .*10.77.0.2: a node' out; grep -q '^ok    loss' out");
}

Test(doctor, warns_of_what_costs_speed_or_safety)
{
    succeeds("ip link set eth0 multicast off;"
             "echo '{\"hosts\": \"10.77.0.1\", \"security\": \"none\", \"udp\": {\"mtu\": 9000,"
             "\"interface\": \"eth0\", \"offload\": false, \"receive_buffer\": \"1 GiB\"}}' >a;"
             "rmcast doctor -c a >out; for check in key multicast mtu buffers offloads; do"
             "  grep -A1 \"^warn  $check\" out | grep fix: >/dev/null; done;"
             "grep -q 'sysctl -w net.core.rmem_max=' out");
}

Test(doctor, explains_why_a_node_cannot_start)
{
    succeeds("refuses() { rmcast doctor -c $1 >out && exit 1; test $? = 3;"
             "  grep -A1 \"^FAIL  $2\" out | grep fix: >/dev/null; };"
             "refuses $'missing\\e[2J' 'config.*missing.x1b.2J';"
             "sed '1a \"udp\": {\"interface\": \"ib9\"},' net.json >a; refuses a interface;"
             "sed '1a \"fabric\": {\"provider\": \"nil\"},' net.json >a; refuses a fabric;"
             "chmod 644 job.key; refuses net.json key");
}

#ifdef RMC_HAVE_FABRIC
static void run_two_doctors_on_the_fabric(int status)
{
    succeeds(TWO_HOSTS "; sed -i '1a \"transports\": [\"udp\", \"fabric\"],' net.json");
    pid_t first = start_on(1, "exec rmcast doctor -c net.json -T 60 >out1");
    pid_t second = start_on(2, "exec rmcast doctor -c net.json -T 60 >out2");
    expect_exit(first, status);
    expect_exit(second, status);
}

Test(doctor, sends_data_over_the_fabric_before_it_says_ok)
{
    run_two_doctors_on_the_fabric(0);
    succeeds("grep -q '^ok    fabric .*RDMA reads on this host and to 1 other doctor$' out1");
}

Test(doctor, finds_a_fabric_that_a_firewall_blocks)
{
    succeeds("nft 'add table ip t; add chain ip t c { type filter hook input priority 0; };"
             "add rule ip t c iifname eth0 ip protocol tcp drop'");
    run_two_doctors_on_the_fabric(3);
    succeeds("for out in out1 out2; do grep -q '^FAIL  fabric .*does not reach' $out;"
             "test $(grep -c '^ok    fabric' $out) = 0; done");
}
#endif
