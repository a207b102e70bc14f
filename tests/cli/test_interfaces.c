/* Which interface a node uses on a host that has several, and how it finds hosts by name. */
#include "cli/shell.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Runs a command with the names in the file "hosts", and no others. */
#define NAMED                                                                                      \
    "unshare -m sh -ec 'mount --bind hosts /etc/hosts; mount --bind nss /etc/nsswitch.conf;"       \
    " exec \"$@\"' - "

/* Hosts 1 and 2 get a second network, fast0, and a docker0 that leads nowhere, has the same address
 * on both, and holds the default route. */
static void init(void)
{
    shell_init();
    rmc_lab_enter(lab, 2);
    cr_assert_eq(
        rmc_lab_shell(lab, 1, "ip link add fast0 type veth peer name fast0 netns %d", gettid()), 0);
    rmc_lab_leave(lab);
    for (int host = 1; host <= 2; host++)
        cr_assert_eq(rmc_lab_shell(lab, host,
                                   "ip -batch - <<END\n"
                                   "link add docker0 up type veth peer name inside\n"
                                   "link set inside up\n"
                                   "address add 172.17.0.1/16 dev docker0\n"
                                   "route add default dev docker0\n"
                                   "route del 224.0.0.0/4\n"
                                   "link set fast0 up\n"
                                   "address add 10.88.0.%d/25 dev fast0\n"
                                   "END\n",
                                   host),
                     0);
    succeeds("echo 'hosts: files' >nss; for i in 1 2; do echo 10.77.0.$i node0$i;"
             " echo 10.88.0.$i node0$i; echo 10.88.0.$i node0$i-fast; done >hosts");
    setenv("RMCAST_CONFIG", "c.json", 1);
}

TestSuite(interfaces, .init = init, .fini = shell_fini, .timeout = 120);

static void configure(const char *hosts, const char *interface)
{
    FILE *file = fopen("c.json", "w");
    cr_assert_not_null(file);
    fprintf(file,
            "{\"key_file\": \"job.key\", \"hosts\": \"%s\", \"udp\": {\"interface\": \"%s\"}}",
            hosts, interface);
    cr_assert_eq(fclose(file), 0);
}

/* A message crosses, and the sender says which interface and address it used. */
static void uses(const char *hosts, const char *interface, const char *expected)
{
    configure(hosts, interface);
    pid_t sub = start_on(2, NAMED "rmcast sub news --count 1 -T 30 | grep -qx hello");
    prints(NAMED "rmcast pub news --wait 1 -T 30 --verbose <<<hello 2>&1 |"
                 " sed -n 's/.*using interface \\(.*\\), address \\(.*\\), port 7470$/\\1 \\2/p'",
           expected);
    expect_exit(sub, 0);
}

Test(interfaces, the_route_to_the_hosts_decides_and_not_the_default_route)
{
    uses("10.77.0.[1-2]", "auto", "eth0 10.77.0.1\n");
    uses("10.88.0.[1-2]", "auto", "fast0 10.88.0.1\n");
    uses("fd77::[1-2]", "auto", "eth0 fd77::1\n");
    uses("node[01-02]-fast", "auto", "fast0 10.88.0.1\n");
}

Test(interfaces, a_name_or_a_subnet_overrides_the_route)
{
    uses("10.77.0.[1-2]", "fast0", "fast0 10.88.0.1\n");
    uses("node[01-02]", "10.88.0.0/25", "fast0 10.88.0.1\n");
    uses("", "10.64.0.0/12", "eth0 10.77.0.1\n");
    uses("", "fd77::/64", "eth0 fd77::1\n");
}

Test(interfaces, an_address_with_a_label_belongs_to_its_interface)
{
    for (int host = 1; host <= 2; host++)
        cr_assert_eq(rmc_lab_shell(lab, host,
                                   "ip address add 10.89.0.%d/24 dev fast0 label fast0:1\n"
                                   "ip address add 10.90.0.%d/24 dev fast0 label fast0vip",
                                   host, host),
                     0);
    uses("10.89.0.[1-2]", "fast0", "fast0 10.89.0.1\n");
    uses("10.89.0.[1-2]", "fast0:1", "fast0 10.89.0.1\n");
    uses("10.90.0.[1-2]", "auto", "fast0 10.90.0.1\n");
}

Test(interfaces, unmatched_interface_setting_lists_the_hosts_interfaces)
{
    configure("", "ib9");
    fails("rmcast sub news", 3, "\"ib9\" is no interface");
    fails("rmcast sub news", 3, "fast0 (10.88.0.1)");
    configure("", "10.88.0.128/25");
    succeeds("rmcast pub news <<<hello 2>err || test $? = 5;"
             "grep -q '128/25\" holds no address of this host.*fast0 (10.88.0.1).*waits' err");
    configure("", "10.88.0.0/33");
    fails("rmcast check", 3, "or a subnet such as");
}

Test(interfaces, named_hosts_hold_several_ranks_each_without_multicast)
{
    rmc_lab_set_multicast(lab, false);
    configure("node[01-02]", "10.77.0.0/16");
    pid_t subs[5];
    for (int rank = 1; rank <= 5; rank++) {
        setenv("RMCAST_RANK", (char[]){(char)('0' + rank), '\0'}, 1);
        subs[rank - 1] = start_on(rank < 3 ? 1 : 2,
                                  NAMED "rmcast sub news --count 100 -T 30 | cmp - <(seq 100)");
    }

    succeeds("seq 100 | RMCAST_RANK=0 " NAMED "rmcast pub news --wait 5 -T 30");
    for (size_t i = 0; i < 5; i++)
        expect_exit(subs[i], 0);
}
