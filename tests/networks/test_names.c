/* Hosts that are listed by name. Host 4 is the name server. */
#include "cli/shell.h"
#include "networks/name_server.h"
#include "support/lab_clock.h"

#include <rmcast/rmcast.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mount.h>

static name_server_t *server;

static void init(void)
{
    shell_init();
    rmc_lab_set_multicast(lab, false);
    server = name_server_start(lab, 4);
    succeeds("echo 'hosts: files dns' >nss; echo nameserver 10.77.0.4 >resolv; touch hosts;"
             "sed 's/10.77.0.\\[1-4]/node[1-3]/' net.json >c.json");
    setenv("RMCAST_CONFIG", "c.json", 1);
}

TestSuite(names, .init = init, .fini = shell_fini, .timeout = 120);

static unsigned count_names_asked(void)
{
    unsigned count = 0;

    for (size_t i = 0; i < NAMES_MAX; i++)
        count += server->asked[i] > 0;
    return count;
}

/* Returns once a receiver on that host is ready, with its output in "out". */
static pid_t start_ready_receiver(int host)
{
    pid_t sub = start_on(host, "exec " NAMED "rmcast sub news >out 2>err");

    succeeds(NAMED "rmcast pub news --wait 1 -T 30 <<<first 2>/dev/null");
    return sub;
}

/* Longer than a search lasts, were the names not waited for. */
Test(names, a_ready_receiver_gets_all_from_a_sender_whose_look_ups_are_slow)
{
    start_ready_receiver(2);
    server->delay_ms = 3500;
    succeeds(NAMED "rmcast pub news <<<second");
    prints("cat out err", "first\nsecond\n");
}

Test(names, a_dead_first_name_server_is_waited_for_once_and_doctor_names_it)
{
    cr_assert_eq(rmc_lab_shell(lab, 3,
                               "nft 'add table ip t; add chain ip t c { type filter hook input "
                               "priority 0; }; add rule ip t c udp dport 53 drop'"),
                 0);
    succeeds("printf 'nameserver 10.77.0.%s\\n' 3 4 >resolv; echo options timeout:2 >>resolv;"
             "sed -i s/1-3/1-16/ c.json; sed s/1-16/1-2/ c.json >two.json");
    pid_t sub = start_on(2, NAMED "rmcast sub news --count 1 | grep -qx hello");
    pid_t doctor = start_on(3, NAMED "rmcast doctor -c two.json -T 1ms >out || true");

    /* One after another, the look-ups would take 32 s. */
    succeeds(NAMED "rmcast pub news --wait 1 -T 20 <<<hello");
    expect_exit(sub, 0);
    expect_exit(doctor, 0);
    succeeds("grep -A1 '^warn  names .*took' out | grep resolv.conf >/dev/null");
}

Test(names, an_unknown_name_is_a_warning_and_is_tried_again)
{
    server->moved[2] = NAME_UNKNOWN;
    succeeds("sed s/1-3/4/ c.json >lone.json");
    pid_t sub = start_on(2, NAMED "rmcast sub news -c lone.json --count 1 2>/dev/null >out");
    pid_t pub = start(NAMED "rmcast pub news --wait 1 -T 30 <<<hello 2>err");
    await("grep -q 'no address for \"node2\".*will be tried again' err");
    server->moved[2] = 0;
    expect_exit(pub, 0);
    expect_exit(sub, 0);
    prints("cat out; wc -l <err", "hello\n1\n");

    succeeds("sed -i s/1-3/1,0/ c.json; " NAMED "rmcast doctor -T 1ms >out || test $? = 3;"
             "grep -q '^FAIL  names .*no address for \"node0\"' out");
}

Test(names, a_silent_host_is_looked_up_again)
{
    server->moved[2] = 99;
    succeeds("sed s/1-3/4/ c.json >lone.json");
    pid_t sub = start_on(2, NAMED "rmcast sub news -c lone.json --count 1 | grep -qx hello");
    pid_t pub = start(NAMED "rmcast pub news --wait 1 -T 30 <<<hello");
    while (server->asked[2] == 0)
        rmc_lab_sleep(RMC_LAB_MS);
    server->moved[2] = 0;
    expect_exit(pub, 0);
    expect_exit(sub, 0);
}

/* Host 3 has IPv6 alone. */
Test(names, dual_stack_hosts_that_call_themselves_127_0_1_1_meet)
{
    server->has_ipv6 = true;
    succeeds("for i in 1 2 3; do echo 127.0.1.1 node$i >hosts$i; done;"
             "echo fd77::1 node1 >>hosts3; echo fd77::2 node2 >>hosts3");
    cr_assert_eq(rmc_lab_shell(lab, 3, "ip -4 address flush dev eth0"), 0);
    pid_t second = start_on(2, "HOSTS=hosts2 " NAMED "rmcast sub news --count 1 | grep -qx hello");
    pid_t third = start_on(3, "HOSTS=hosts3 " NAMED "rmcast sub news --count 1 | grep -qx hello");
    prints("HOSTS=hosts1 " NAMED "rmcast pub news --wait 2 -T 30 <<<hello 2>&1", "");
    expect_exit(second, 0);
    expect_exit(third, 0);
}

Test(names, a_host_that_lists_only_its_own_name_is_not_left_on_the_loopback)
{
    succeeds("echo 127.0.1.1 node2 >hosts2; sed -i s/1-3/2/ c.json");
    pid_t sub = start_on(2, "HOSTS=hosts2 " NAMED "rmcast sub news --count 1 | grep -qx hello");
    succeeds(NAMED "rmcast pub news --wait 1 -T 30 <<<hello");
    expect_exit(sub, 0);
}

Test(names, a_zone_picks_the_interface)
{
    rmc_lab_add_network(lab);
    for (int host = 1; host <= 2; host++)
        cr_assert_eq(rmc_lab_shell(lab, host, "ip address add fe80::%d/64 dev eth1 nodad", host),
                     0);
    succeeds("sed -i 's/node.1-3./fe80::[1-2]%eth1/' c.json");
    pid_t sub = start_on(2, "rmcast sub news --count 1 | grep -qx hello");
    succeeds("rmcast pub news --wait 1 -T 30 -v <<<hello 2>&1 | grep 'interface eth1' >/dev/null");
    expect_exit(sub, 0);
}

Test(names, a_node_looks_up_few_of_4096_names)
{
    succeeds("sed s/1-3/2/ c.json >lone.json; sed -i s/1-3/2-4096,1/ c.json");
    pid_t sub = start_on(2, NAMED "rmcast sub news -c lone.json --count 2 >out");
    succeeds(NAMED "rmcast pub news -c lone.json --wait 1 -T 30 <<<first");
    succeeds("unshare -u sh -ec 'hostname node1.site; exec \"$@\"' - " NAMED
             "rmcast pub news <<<second");
    expect_exit(sub, 0);
    cr_assert_leq(count_names_asked(), 20);
}

/* The mounts are this thread's, and those of the threads that it starts. */
static void use_test_resolver(void)
{
    cr_assert(unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
              mount("nss", "/etc/nsswitch.conf", NULL, MS_BIND, NULL) == 0 &&
              mount("hosts", "/etc/hosts", NULL, MS_BIND, NULL) == 0 &&
              mount("resolv", "/etc/resolv.conf", NULL, MS_BIND, NULL) == 0);
}

Test(names, neither_create_nor_close_waits_for_a_look_up)
{
    rmc_node_t *node;

    server->delay_ms = 60000;
    succeeds("echo options timeout:30 >>resolv");
    use_test_resolver();
    rmc_lab_enter(lab, 1);
    uint64_t start_ns = rmc_lab_now_ns();
    cr_assert_eq(rmc_node_create(NULL, &node), 0);
    while (count_names_asked() < 3)
        rmc_progress(node, 1);
    cr_assert_eq(rmc_node_view(node), 0);
    cr_assert_eq(rmc_node_close(node, RMC_FOREVER), 0);
    cr_assert_lt(rmc_lab_now_ns() - start_ns, 30 * RMC_LAB_SECOND);
}

#ifdef RMC_HAVE_FABRIC
Test(names, the_fabric_starts_once_the_names_have_shown_the_interface)
{
    succeeds("sed -i '1a \"transports\": [\"fabric\"],' c.json");
    pid_t sub = start_on(2, NAMED "rmcast sub news --count 1 | grep -qx hello");
    succeeds(NAMED "rmcast pub news --wait 1 -T 60 <<<hello");
    expect_exit(sub, 0);
}
#endif
