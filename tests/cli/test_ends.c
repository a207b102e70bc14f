/* The end of a stream: sub --until-eof and pub exit with 0 only if all of it got through. */
#include "cli/shell.h"

#include <signal.h>
#include <unistd.h>

CLI_SUITE(ends);

Test(ends, empty_input_is_a_whole_stream)
{
    pid_t sub = start("exec rmcast sub news --until-eof >out");
    succeeds("rmcast pub news --wait 1 </dev/null");
    expect_exit(sub, 0);
    prints("cat out", "");
}

Test(ends, a_failed_pub_fails_sub_under_any_name_of_the_channel)
{
    succeeds("echo '{\"channels\": {\"news\": {\"number\": 12}}}' >c.json");
    pid_t sub = start("exec rmcast sub 12 --until-eof -c c.json >out 2>err");
    fails("printf '1\\n{\\n3\\n' | rmcast pub news -w 1 --json -c c.json", 1, "line 2");
    expect_exit(sub, 4);
    prints("cat out; grep -c 'failed or was interrupted after 1 messages' err", "1\n1\n");
}

Test(ends, a_sub_that_joins_late_fails_even_if_no_message_follows)
{
    int fd = open_fifo();
    pid_t early = start("exec rmcast sub news --until-eof >early");
    pid_t pub = start("exec rmcast pub news --wait 1 <feed");
    feed(fd, "1\n2\n");
    await("grep -q 2 early");
    pid_t late = start("RMCAST_RANK=1 exec rmcast sub news --until-eof >late 2>late.err");
    await("rmcast stats | grep '^rmcast_channel_receivers{.*\"news\"} 2' >/dev/null");
    feed(fd, "3\n");
    await("grep -q 3 late");
    pid_t last = start("RMCAST_RANK=2 exec rmcast sub news --until-eof 2>last.err");
    await("rmcast stats | grep '^rmcast_channel_receivers{.*\"news\"} 3' >/dev/null");
    close(fd);
    expect_exit(pub, 0);
    expect_exit(early, 0);
    expect_exit(late, 4);
    expect_exit(last, 4);
    succeeds("grep -q 'too late for the first 2 ' late.err; grep -q 'the first 3 ' last.err");
}

Test(ends, pub_does_not_wait_for_a_receiver_that_it_has_evicted)
{
    succeeds("echo '{\"channel_defaults\": {\"evict_after\": \"500ms\"}}' >c.json; seq -f %0999g "
             "16000 >in");
    open_fifo();
    start("exec rmcast sub news >feed");
    pid_t healthy = start("exec rmcast sub news --count 16000 >out");
    prints("rmcast pub news --wait 2 -c c.json -T 20 <in 2>/dev/null || echo $?", "4\n");
    expect_exit(healthy, 0);
    succeeds("cmp in out");
}

Test(ends, senders_counts_streams_that_come_one_after_another)
{
    pid_t sub = start("exec rmcast sub news --senders 3 --tag 100 >out");
    succeeds("echo a | rmcast pub news -w 1; rmcast pub news -w 1 </dev/null");
    fails("echo b | rmcast pub news -w 1 --tag 101", 5, "no receivers of tag 101");
    succeeds("echo c | rmcast pub news -w 1");
    expect_exit(sub, 0);
    prints("cat out", "a\nc\n");
}

Test(ends, one_receiver_that_wants_the_tag_is_enough)
{
    start("exec rmcast sub news --tag 101");
    pid_t sub = start("exec rmcast sub news --count 1 >out");
    succeeds("echo a | rmcast pub news --wait 2");
    expect_exit(sub, 0);
}

/* The first line fits, and the rest are confirmed before sub tries to write them. */
Test(ends, a_failed_last_write_fails_pub)
{
    pid_t sub = start("trap '' XFSZ; ulimit -f 100000; truncate -s 102399000 out;"
                      "exec rmcast sub news >>out 2>/dev/null");
    expect_exit(start("seq 1000 >in; RMCAST_RANK=0 rmcast pub news --wait 1 <in 2>err"), 4);
    expect_exit(sub, 1);
    succeeds("grep -Eq 'did not (write|get) everything' err");
}

Test(ends, pub_waits_while_its_receiver_restarts)
{
    int fd = open_fifo();
    pid_t first = start("exec rmcast sub news --count 1 >out");
    pid_t pub = start("exec rmcast pub news --wait 1 --verbose <feed 2>err");
    feed(fd, "one\n");
    expect_exit(first, 0);
    await("grep -q left err");
    feed(fd, "two\n");
    close(fd);
    prints("cat out; rmcast sub news --count 1", "one\ntwo\n");
    expect_exit(pub, 0);
}

Test(ends, a_standing_sub_outlives_a_killed_pub)
{
    int fd = open_fifo();
    pid_t sub = start("exec rmcast sub news --prefix >out 2>err");
    pid_t pub = start("exec rmcast pub news --wait 1 <feed");
    feed(fd, "one\n");
    await("grep -q one out");
    kill(pub, SIGKILL);
    await("grep -q lost err");
    succeeds("printf 'two\\nthree\\n' | rmcast pub news --raw --wait 1");
    kill(sub, SIGTERM);
    expect_exit(sub, 4);
    succeeds("printf \"$(uname -n): %s\\n\" one two three | cmp - out");
    close(fd);
}

Test(ends, another_program_sees_no_mark_and_needs_to_send_none)
{
    pid_t sub = start("exec rmcast sub greetings --until-eof >out");
    pid_t hello = start("exec " RMC_EXAMPLES_DIR "/hello >heard");
    await("grep -q hello out");
    succeeds("rmcast pub greetings --wait 2 </dev/null");
    succeeds("echo hi | rmcast pub greetings --tag MSG --wait 2");
    expect_exit(hello, 0);
    expect_exit(sub, 0);
    prints("cat out heard", "hello\nhi\nheard: hi\n");
}
