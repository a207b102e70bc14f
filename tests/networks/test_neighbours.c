/* Jobs that share hosts and ports, and nodes that share a host but not its memory. */
#include "cli/shell.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void init(void)
{
    shell_init();
    rmc_lab_set_multicast(lab, false);
    succeeds("sed -i s/1-4/1-2/ net.json");
    setenv("RMCAST_CONFIG", "net.json", 1);
}

TestSuite(neighbours, .init = init, .fini = shell_fini, .timeout = 120);

static void await_sockets(int host, int count)
{
    char line[160];

    snprintf(line, sizeof line,
             "until (($(grep -c ' 00000000:1D2E ' /proc/net/udp) == %d)); do sleep 0.01; done",
             count);
    expect_exit(start_on(host, line), 0);
}

/* The kernel gives a unicast to the socket that was bound last, which is the other job's. The
 * receiver lists only its own host, so the sender must find it. */
Test(neighbours, two_jobs_share_the_default_port_without_multicast)
{
    succeeds("rmcast keygen other.key; sed s/job.key/other.key/ net.json >other.json;"
             "sed s/1-2/2/ net.json >lone.json");
    pid_t sub = start_on(2, "exec rmcast sub news -c lone.json --count 1 >out");
    await_sockets(2, 1);
    pid_t other = start_on(2, "exec rmcast sub news -c other.json --job other --count 1 >other");
    await_sockets(2, 2);

    succeeds("rmcast pub news --wait 1 -T 30 <<<one");
    succeeds("rmcast pub news -c other.json --job other --wait 1 -T 30 <<<two");
    expect_exit(sub, 0);
    expect_exit(other, 0);
    prints("cat out other", "one\ntwo\n");
}

Test(neighbours, a_host_with_one_node_needs_three_ports)
{
    for (int host = 1; host <= 2; host++)
        cr_assert_eq(rmc_lab_shell(lab, host,
                                   "nft 'add table ip t; add chain ip t c { type filter hook input "
                                   "priority 0; }; add rule ip t c udp dport != 7470-7472 drop'"),
                     0);
    succeeds("seq 100000 >in");
    pid_t sub = start_on(2, "rmcast sub news --until-eof | cmp - in");
    succeeds("rmcast pub news --wait 1 -T 30 <in");
    expect_exit(sub, 0);
    succeeds("rmcast doctor -T 1ms >out; grep -q '^note  host .*0.2 is up, but no node' out");
}

/* The receiver's command begins with `prefix`. A megabyte shows whether data takes the loopback. */
static void meet_on_one_host(const char *prefix, bool over_network)
{
    char line[512];

    succeeds("sed -i s/1-2/1/ net.json; seq 200000 >in");
    snprintf(line, sizeof line, "%s rmcast sub news --until-eof | cmp - in", prefix);
    pid_t sub = start(line);
    succeeds("rmcast pub news --wait 1 -T 30 <in");
    expect_exit(sub, 0);
    prints("awk '/lo:/ {print ($2 > 1000000)}' /proc/net/dev", over_network ? "1\n" : "0\n");
}

static void let_another_user_in(void)
{
    if (seteuid(4321) != 0 || seteuid(0) != 0)
        cr_skip_test("only root can act as two users");
    succeeds("chmod 755 . bin; chown 4321 job.key; cp --remove-destination " RMC_CLI
             " " RMC_BINARY_DIR "/librmcast.so.* bin");
}

#define AS_ANOTHER_USER "env LD_LIBRARY_PATH=bin setpriv --reuid 4321 --regid 4321 --clear-groups"

Test(neighbours, another_user_with_the_key_is_met_over_the_network)
{
    let_another_user_in();
    meet_on_one_host(AS_ANOTHER_USER, true);
}

Test(neighbours, root_of_another_users_namespace_is_met_over_the_network)
{
    let_another_user_in();
    meet_on_one_host(AS_ANOTHER_USER " unshare --map-root-user", true);
}

Test(neighbours, the_same_user_under_another_number_shares_memory)
{
    meet_on_one_host("unshare --map-user 1000", false);
}

Test(neighbours, a_node_that_lists_users_meets_one_that_does_not_over_the_network)
{
    succeeds("sed '1a \"shm\": {\"users\": 4321},' net.json | sed s/1-2/1/ >users.json");
    meet_on_one_host("env RMCAST_CONFIG=users.json", true);
}

/* A sanitizer's runtime must be the first library. */
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
Test(neighbours, a_node_with_another_page_size_is_met_over_the_network)
{
    succeeds("cc -shared -o pages.so -x c - <<<'int getpagesize(void) { return 1 << 17; }'");
    meet_on_one_host("env LD_PRELOAD=./pages.so", true);
}
#endif
