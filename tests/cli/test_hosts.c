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
    pid_t sub = start_on(3, "exec rmcast sub news >out3 2>/dev/null");
    pid_t pub = start("exec rmcast pub news --wait 2 <feed 2>err");
    feed(fd, "one\n");
    await("grep -q one out2");
    kill(victim, SIGKILL);
    expect_exit(victim, 128 + SIGKILL);
    feed(fd, "two\n");
    close(fd);
    expect_exit(pub, 4);
    succeeds("grep -q 'rank 2 did not get everything' err");

    fd = open_fifo();
    pub = start("exec rmcast pub news --wait 1 <feed");
    feed(fd, "three\n");
    await("grep -q three out3");
    kill(pub, SIGKILL);
    expect_exit(sub, 4);
    close(fd);
}
