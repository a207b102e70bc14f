/* Nodes that find each other through the directory in shm.path. Each test host is a network
 * namespace. */
#include "cli/shell.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

/* Gives the command its own processes and mounts, and the directory under another name. */
#define CONTAINED(command)                                                                         \
    "exec unshare --pid --mount --kill-child sh -ec '"                                             \
    "mount --bind sockets inside/sockets; mount -t tmpfs none sockets;"                            \
    "RMCAST_CONFIG=inside/c.json exec " command "'"

static void init(void)
{
    shell_init();
    succeeds("mkdir -p sockets inside/sockets;"
             "echo '{\"shm\": {\"path\": \"sockets\"}}' | tee c.json >inside/c.json");
    setenv("RMCAST_CONFIG", "c.json", 1);
}

TestSuite(containers, .init = init, .fini = shell_fini, .timeout = 120);

Test(containers, nodes_connect_across_namespaces_and_leave_no_files)
{
    succeeds("seq 100000 >in");
    pid_t contained = start_on(2, CONTAINED("rmcast sub news --until-eof >out2"));
    pid_t plain = start_on(3, "exec rmcast sub news --until-eof >out3");
    succeeds(CONTAINED("rmcast pub news --wait 2 -T 30 <in"));
    expect_exit(contained, 0);
    expect_exit(plain, 0);
    prints("cmp in out2; cmp in out3; ls sockets", "");
}

Test(containers, a_killed_node_is_noticed_and_its_socket_and_rank_are_taken_over)
{
    setenv("RMCAST_RANK", "1", 1);
    pid_t victim = start_on(2, CONTAINED("rmcast sub news >out"));
    int fd = open_fifo();
    pid_t pub = start("RMCAST_RANK=0 exec rmcast pub news --wait 1 <feed 2>err");
    feed(fd, "one\n");
    await("grep -q one out");
    kill(victim, SIGKILL);
    await("grep -q 'rank 1 on .* failed' err");
    close(fd);
    rmc_lab_wait(lab, pub);
    prints("ls sockets | wc -l", "1\n");

    pid_t sub = start_on(2, CONTAINED("rmcast sub news --count 1 >out"));
    succeeds("RMCAST_RANK=0 exec rmcast pub news --wait 1 -T 30 <<<two");
    expect_exit(sub, 0);
    prints("cat out; ls sockets", "two\n");
}

Test(containers, many_nodes_start_at_once_in_a_directory_with_a_long_path)
{
    succeeds("deep=$(printf %0200d 0); mkdir -p $deep/sockets; cp c.json $deep;"
             "rmcast run -n 17 -c $deep/c.json -- sh -c 'case $RMCAST_RANK in"
             "  0) echo hello | rmcast pub news --wait 16 -T 30;;"
             "  *) rmcast sub news --count 1;; esac' >out");
    prints("grep -c hello out", "16\n");
}

Test(containers, duplicate_rank_is_refused)
{
    setenv("RMCAST_RANK", "0", 1);
    pid_t first = start_on(2, "exec rmcast sub news >out");
    succeeds("RMCAST_RANK=1 exec rmcast pub news --wait 1 -T 30 <<<hello");
    fails("rmcast sub news", 3, "another live node holds this rank");
    kill(first, SIGTERM);
    expect_exit(first, 0);
}

Test(containers, nodes_that_also_share_a_network_connect)
{
    succeeds("sed '1a \"shm\": {\"path\": \"sockets\"}, \"dead_after\": \"1h\",' net.json >c.json");
    pid_t subs[3];
    for (int i = 0; i < 3; i++)
        subs[i] = start_on(2 + i, "exec rmcast sub news --count 1 >>out");
    succeeds("exec rmcast pub news --wait 3 -T 30 <<<hello");
    for (int i = 0; i < 3; i++)
        expect_exit(subs[i], 0);
}

Test(containers, nodes_of_one_host_with_different_directories_use_the_network)
{
    succeeds("sed '1a \"shm\": {\"path\": \"sockets\"},' net.json | tee c.json >inside/c.json;"
             "cp -p job.key inside; sed -i s/1-4/1/ c.json inside/c.json");
    pid_t sub = start("exec rmcast sub news -c inside/c.json --count 1 >out");
    succeeds("exec rmcast pub news --wait 1 -T 30 <<<hello");
    expect_exit(sub, 0);
}

Test(containers, missing_directory_is_named_in_the_error)
{
    fails("rmdir sockets; rmcast sub news", 3, "shm.path: cannot open the folder sockets: No such");
}
