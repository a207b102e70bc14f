/* pub and sub when something goes wrong: neither may report success. */
#include "cli/shell.h"

#include <netinet/in.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

CLI_SUITE(failures);

Test(failures, bad_set_up_prints_one_error)
{
    fails("echo '{\"hots\": 1}' >c.json; rmcast sub a -c c.json", 3, "c.json:1:2: hots: unknown");
    fails("RMCAST_RANK=x rmcast pub a", 3, "RMCAST_RANK");
    fails("echo '{\"security\": \"none\", \"udp\": {\"interface\": \"nope0\"}}' >c.json;"
          "rmcast pub a -c c.json",
          3, "nope0");
    fails("rmcast sub ''", 2, "is not a channel");
    fails("rmcast sub INPUT", 3, "group");
}

Test(failures, port_in_use_prints_one_error)
{
    rmc_lab_enter(lab, 1);
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    rmc_lab_leave(lab);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(7470)};
    cr_assert_eq(bind(fd, (struct sockaddr *)&address, sizeof(address)), 0);
    fails("rmcast sub a -c net.json --timeout 10", 3, "7470");
    close(fd);
}

Test(failures, missing_peers_give_no_receivers_or_a_timeout)
{
    fails("echo a | rmcast pub news", 5, "no receivers");
    fails("echo a | rmcast pub news --wait 2 --timeout 50ms", 6, "0 of 2 receivers");
    fails("rmcast sub news --timeout 0.05", 6, "timed out after 0 messages");
}

Test(failures, bad_input_stops_pub_after_the_good_lines)
{
    pid_t sub = start("exec rmcast sub news --count 3 >out");
    fails("printf '1\\n{2}\\n3\\n' | rmcast pub news -w 1 --json", 1, "line 2, column 2");
    succeeds("echo '{\"max_message_size\": 4}' >c.json");
    fails("printf '1234\\n12345\\n' | rmcast pub news -w 1 -c c.json", 1, "line 2 is longer");
    fails("rmcast pub news -w 1 -c c.json </dev/zero", 1, "line 1 is longer");
    fails("rmcast pub news -w 1 <.", 1, "Is a directory");
    fails("rmcast pub news -w 1 <&-", 1, "cannot read the input");
    succeeds("echo end | rmcast pub news -w 1");
    expect_exit(sub, 0);
    prints("cat out", "1\n1234\nend\n");
}

/* Returns once a first line has gone from pub to sub. */
static int start_pair(pid_t *pub, pid_t *sub)
{
    int fd = open_fifo();
    *sub = start("RMCAST_RANK=1 exec rmcast sub news --until-eof >out 2>sub.err");
    *pub = start("RMCAST_RANK=0 exec rmcast pub news --wait 1 <feed 2>pub.err");
    feed(fd, "one\n");
    await("grep -q one out");
    return fd;
}

Test(failures, a_killed_pub_fails_sub)
{
    pid_t pub;
    pid_t sub;
    int fd = start_pair(&pub, &sub);
    kill(pub, SIGKILL);
    expect_exit(sub, 4);
    succeeds("grep -q 'rank 0' sub.err");
    close(fd);
}

Test(failures, a_killed_sub_fails_pub)
{
    pid_t pub;
    pid_t sub;
    int fd = start_pair(&pub, &sub);
    kill(sub, SIGKILL);
    expect_exit(sub, 128 + SIGKILL);
    await("grep -q failed pub.err");
    feed(fd, "two\n");
    close(fd);
    prints("rmcast sub news --count 1", "two\n");
    expect_exit(pub, 4);
    succeeds("grep -q \"rank 1 on $(uname -n) did not get everything\" pub.err");
}

Test(failures, pub_names_the_receiver_that_missed_messages)
{
    int fd = open_fifo();
    pid_t whole = start("RMCAST_RANK=1 exec rmcast sub news --until-eof >whole");
    pid_t part = start("RMCAST_RANK=2 exec rmcast sub news --count 3 >part");
    pid_t pub = start("exec rmcast pub news --wait 2 <feed 2>err");
    feed(fd, "1\n");
    await("grep -q 1 part");

    /* Rank 2 must still be a receiver when the messages that it will not consume are sent. */
    kill(part, SIGSTOP);
    feed(fd, "2\n3\n4\n5\n");
    close(fd);
    await("grep -q 5 whole");
    kill(part, SIGCONT);
    expect_exit(pub, 4);
    expect_exit(whole, 0);
    expect_exit(part, 0);
    prints("seq 5 | cmp - whole; cat part; tail -n 1 err | sed \"s/ $(uname -n) / HOST /\"",
           "1\n2\n3\nrmcast: rank 2 on HOST did not get everything\n");
}

Test(failures, sub_does_not_confirm_what_it_could_not_write)
{
    pid_t pub = start("echo a | rmcast pub news --wait 1 2>/dev/null");
    fails("rmcast sub news >/dev/full", 1, "No space left");
    expect_exit(pub, 4);
}

Test(failures, a_closed_pipe_ends_sub_quietly)
{
    pid_t pub = start("echo a | rmcast pub news --wait 1");
    expect_exit(start("rmcast sub news 2>err | head -n 1 >out"), 128 + SIGPIPE);
    expect_exit(pub, 0);
    prints("cat out err", "a\n");
}

Test(failures, an_interrupted_pub_drains_and_leaves)
{
    pid_t sub = start("exec rmcast sub news --until-eof >out 2>err");
    pid_t pub = start("exec rmcast pub news --wait 1 < <(seq 200000000)");
    await("[[ -s out ]]");
    kill(pub, SIGINT);
    expect_exit(pub, 128 + SIGINT);
    expect_exit(sub, 4);
    succeeds("seq \"$(tail -n 1 out)\" | cmp - out;"
             "grep -q \"was interrupted after $(wc -l <out) messages\" err");
}

Test(failures, pub_gives_up_on_a_stuck_receiver)
{
    int unread = open_fifo();
    pid_t sub = start("RMCAST_RANK=1 exec rmcast sub news >feed 2>/dev/null");
    await_node();
    expect_exit(start("seq 3000000 >in; rmcast pub news --wait 1 --timeout 3 <in 2>err"), 6);
    succeeds("grep -q 'rank 1 on .* did not get everything' err");
    kill(sub, SIGKILL);
    close(unread);
}
