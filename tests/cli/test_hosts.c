/* pub and sub between hosts. */
#include "cli/shell.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

CLI_SUITE(hosts);

/* No two lines are alike. A few are longer than a datagram, and some end in CRLF. */
static void write_text_file(const char *path, long size)
{
    char words[8192];
    srand(7);
    for (size_t i = 0; i < sizeof(words); i++)
        words[i] = (char)(' ' + rand() % 95);

    FILE *file = fopen(path, "w");
    cr_assert_not_null(file);
    for (int line = 0; size > 0; line++)
        size -= fprintf(file, "%d %.*s%s", line, rand() % (line % 50 == 0 ? 4096 : 160),
                        words + rand() % 4096, line % 7 == 0 ? "\r\n" : "\n");
    cr_assert_eq(fclose(file), 0);
}

static void broadcast_100_mb(void)
{
    write_text_file("in", 100000000);
    pid_t subs[3];
    for (int i = 0; i < 3; i++)
        subs[i] = start_on(2 + i, "rmcast sub file -c net.json --until-eof -T 60 | cmp - in");
    succeeds("exec rmcast pub file -c net.json --wait 3 -T 60 <in");
    for (int i = 0; i < 3; i++)
        expect_exit(subs[i], 0);
}

Test(hosts, a_large_file_arrives_identical)
{
    broadcast_100_mb();
}

Test(hosts, large_file_survives_loss_of_single_packets)
{
    rmc_lab_split_batches(lab);
    rmc_lab_set_loss(lab, 50);
    broadcast_100_mb();
}

Test(hosts, large_file_survives_loss_of_whole_batches)
{
    rmc_lab_set_loss(lab, 50);
    broadcast_100_mb();
}

Test(hosts, the_example_without_multicast_works)
{
    rmc_lab_set_multicast(lab, false);
    succeeds("cp '" RMC_SOURCE_DIR "/conf/no-multicast.json' .");
    setenv("RMCAST_CONFIG", "no-multicast.json", 1);
    pid_t sub = start_on(2, "exec rmcast sub news --count 1 >out");
    succeeds("exec rmcast pub news --wait 1 <<<hello");
    expect_exit(sub, 0);
    prints("cat out", "hello\n");
}

Test(hosts, killed_node_fails_pub_and_sub_on_other_hosts)
{
    succeeds("sed -i '1a \"dead_after\": \"4s\",' net.json");
    setenv("RMCAST_CONFIG", "net.json", 1);
    int fd = open_fifo();
    pid_t victim = start_on(2, "RMCAST_RANK=2 exec rmcast sub news >out2");
    pid_t sub = start_on(3, "exec rmcast sub news --count 4 >out3 2>/dev/null");
    pid_t pub = start("exec rmcast pub news --wait 2 <feed 2>err");
    feed(fd, "one\n");
    await("grep -q one out2");
    kill(victim, SIGSTOP);
    feed(fd, "two\n");
    close(fd);
    await("grep -q two out3");
    kill(victim, SIGKILL);
    expect_exit(victim, 128 + SIGKILL);
    expect_exit(pub, 4);
    succeeds("grep -q 'rank 2 on 10.77.0.2 did not get everything' err");

    fd = open_fifo();
    pub = start("exec rmcast pub news --wait 1 <feed");
    feed(fd, "three\n");
    await("grep -q three out3");
    kill(pub, SIGKILL);
    expect_exit(sub, 4);
    close(fd);
}

Test(hosts, a_list_or_a_file_of_hosts_takes_the_place_of_the_configs)
{
    succeeds(
        "echo '{\"key_file\": \"job.key\", \"hosts\": \"10.77.0.9\"}' >key.json;"
        "printf '\\357\\273\\277# two\\r\\n\\r\\n10.77.0.1 # this\\r\\n10.77.0.[1-2]' >list;"
        "rmcast check key.json --hosts list | cmp - <(rmcast check key.json -H 10.77.0.[1,2])");
    pid_t sub = start_on(2, "exec rmcast sub news -c key.json -H ./list --prefix -n 2 >out");
    succeeds("printf 'a\\nb' | rmcast pub news -c key.json --hosts 10.77.0.2 --wait 1");
    expect_exit(sub, 0);
    prints("cat out", "10.77.0.1: a\n10.77.0.1: b\n");

    fails("rmcast sub news --hosts 10.77.0.2", 3, "rmcast: hosts: a network needs a \"key_file\"");
    fails("rmcast ls --hosts 'n[2-1]'", 2, "bad hosts in 'n[2-1]'");
    fails("rmcast ls --hosts=-oProxyCommand", 2, "is not a host name");
    fails("rmcast top --hosts ./absent", 2, "cannot read the hosts in ./absent");
    fails("rmcast stats --hosts /dev/null", 2, "there is no host");
    fails("rmcast doctor --hosts /dev/zero", 2, "is not a list of hosts");
}

Test(hosts, a_wait_says_who_is_there_and_who_is_missing)
{
    setenv("RMCAST_CONFIG", "net.json", 1);
    setenv("RMCAST_SIZE", "3", 1);
    start_on(2, "RMCAST_RANK=1 exec rmcast sub news");
    start("RMCAST_RANK=0 exec rmcast pub news --wait 2 2>err");
    await("grep -q 'waiting with 1 of 2 receivers; present: rank 1 on 10.77.0.2; "
          "missing: 10.77.0.3, 10.77.0.4, rank 2$' err");
}
