/* pub and sub on one host, when all goes well. */
#include "cli/shell.h"

#include <signal.h>
#include <unistd.h>

CLI_SUITE(pubsub);

Test(pubsub, delivers_when_sub_starts_first)
{
    pid_t sub = start("exec rmcast sub news >out 2>err");
    await_node();
    succeeds("printf 'one\\ntwo\\n' | rmcast pub news --wait 1 2>>err");
    await("grep -q two out");
    kill(sub, SIGINT);
    expect_exit(sub, 0);
    prints("cat out err", "one\ntwo\n");
}

Test(pubsub, delivers_when_pub_starts_first)
{
    pid_t pub = start("exec rmcast pub news --wait 1 <<<hello");
    await_node();
    prints("rmcast sub news --count 1 2>&1", "hello\n");
    expect_exit(pub, 0);
}

Test(pubsub, pub_finds_a_running_sub_without_being_told_to_wait)
{
    pid_t sub = start("exec rmcast sub news --count 2 >out");
    succeeds("echo one | rmcast pub news --wait 1; echo two | rmcast pub news");
    expect_exit(sub, 0);
    prints("cat out", "one\ntwo\n");
}

static void assert_copied(const char *make_input)
{
    succeeds(make_input);
    pid_t sub = start("exec rmcast sub copy --until-eof >out");
    succeeds("cat in | rmcast pub copy --wait 1");
    expect_exit(sub, 0);
    succeeds("cmp in out");
}

Test(pubsub, any_file_comes_out_identical)
{
    assert_copied("printf '\\357\\273\\277a\\r\\n\\n\\r\\n\\0\\377\\nno newline' >in");
    assert_copied("head -c 3000000 \"$(command -v bash)\" >in");
    assert_copied("{ echo a; head -c 20000000 /dev/zero; echo; echo b; } >in");
}

Test(pubsub, a_line_without_newline_never_runs_into_the_next)
{
    pid_t sub = start("exec rmcast sub news --count 2 >out");
    succeeds("printf a | rmcast pub news -w 1; echo b | rmcast pub news -w 1");
    expect_exit(sub, 0);
    prints("cat out", "a\nb\n");
}

Test(pubsub, each_line_is_sent_without_waiting_for_more_input)
{
    int fd = open_fifo();
    pid_t sub = start("exec rmcast sub news --until-eof >out");
    pid_t pub = start("exec rmcast pub news --wait 1 <feed");
    feed(fd, "one\ntw");
    await("grep -q one out");
    feed(fd, "o\nthree\n");
    await("grep -q three out");
    close(fd);
    expect_exit(pub, 0);
    expect_exit(sub, 0);
    prints("cat out", "one\ntwo\nthree\n");
}

Test(pubsub, sub_receives_only_its_tag_and_job)
{
    pid_t sub = start("exec rmcast sub news --job mine --tag heartbeat --count 1 >out");
    fails("echo no | rmcast pub news --job mine --wait 1", 5, "no receivers of tag 100");
    fails("echo no | rmcast pub news --tag 11", 5, "no receivers");
    succeeds("echo yes | rmcast pub news --job mine --wait 1 --tag 11");
    expect_exit(sub, 0);
    prints("cat out", "yes\n");
}

Test(pubsub, json_round_trips_through_dss)
{
    pid_t json = start("exec rmcast sub s --json --count 4 >json");
    pid_t plain = start("exec rmcast sub s --count 2 >plain");
    succeeds("printf '\\357\\273\\277{\"a\": [1, -2.5, null]}\\r\\n\\r\\n\"\\\\u001b\"' |"
             "  RMCAST_RANK=3 rmcast pub s --json --tag 101 --wait 2");
    expect_exit(plain, 0);
    succeeds("printf 'hi\\n\\377\\n' | rmcast pub s --wait 1");
    expect_exit(json, 0);

    prints("cat plain", "{\"a\":[1,-2.5,null]}\n\"\\u001b\"\n");
    prints("sed -E 's/\"job\":\"default\",|,\"incarnation\":\"[0-9a-f]{32}\",\"host\":\"'$(uname "
           "-n)'\"//g"
           "; s/\"//g' json",
           "{sender:{rank:3},tag:101,seq:0,replayed:false,kind:item,payload:{a:[1,-2.5,null]}}\n"
           "{sender:{rank:3},tag:101,seq:1,replayed:false,kind:item,payload:\\u001b}\n"
           "{sender:{rank:null},tag:100,seq:0,replayed:false,kind:text,payload:hi}\n"
           "{sender:{rank:null},tag:100,seq:1,replayed:false,kind:bytes,payload:{bytes:ff}}\n");
}

Test(pubsub, a_late_observer_replays_history)
{
    int fd = open_fifo();
    pid_t sub = start("exec rmcast sub news --until-eof >out");
    pid_t pub = start("exec rmcast pub news --wait 1 <feed"
                      "  --config <(echo '{\"channel_defaults\": {\"history_size\": \"4K\"}}')");
    feed(fd, "early\n");
    await("grep -q early out");
    prints("rmcast sub news --observer --replay --count 1", "early\n");
    close(fd);
    expect_exit(pub, 0);
    expect_exit(sub, 0);
}

Test(pubsub, a_terminal_gets_no_control_characters)
{
    pid_t pub = start("printf 'caf\\303\\251\\t\\033[2J\\377\\r\\n' | rmcast pub news --wait 1");
    prints("script -qec 'rmcast sub news --count 1' /dev/null", "caf\xc3\xa9\t\\x1b[2J\\xff\r\n");
    expect_exit(pub, 0);
}

Test(pubsub, raw_keeps_a_binary_message_whole)
{
    succeeds("{ printf '\\n\\0\\377\\n'; head -c 3000000 /dev/urandom; } >in");
    pid_t sub = start("exec rmcast sub blob --raw --count 2 >out");
    succeeds("rmcast pub blob --raw --wait 1 <in; rmcast pub blob --raw --wait 1 </dev/null");
    expect_exit(sub, 0);
    succeeds("cmp in out; echo '{\"max_message_size\": 1000}' >small.json");
    fails("rmcast pub blob --raw -c small.json <in", 1, "longer than max_message_size");
}

Test(pubsub, subs_of_an_agreed_channel_print_the_same)
{
    succeeds("echo '{\"channels\": {\"news\": {\"order\": \"agreed\"}}}' >agreed.json");
    pid_t first = start("RMCAST_CONFIG=agreed.json exec rmcast sub news --count 4000 >out1");
    pid_t second = start("RMCAST_CONFIG=agreed.json exec rmcast sub news --count 4000 >out2");
    pid_t pub = start("seq 2000 | RMCAST_CONFIG=agreed.json rmcast pub news --wait 2");
    succeeds("seq 2001 4000 | RMCAST_CONFIG=agreed.json rmcast pub news --wait 2");
    expect_exit(pub, 0);
    expect_exit(first, 0);
    expect_exit(second, 0);
    succeeds("cmp out1 out2; sort -n out1 | cmp - <(seq 4000)");
}

Test(pubsub, an_agreed_channel_ends_with_the_view_that_has_no_sender)
{
    succeeds("echo '{\"channel_defaults\": {\"order\": \"agreed\"}}' >agreed.json");
    pid_t sub = start("RMCAST_CONFIG=agreed.json exec rmcast sub news --until-eof >out");
    succeeds("seq 100 | RMCAST_CONFIG=agreed.json rmcast pub news --wait 1");
    expect_exit(sub, 0);
    succeeds("seq 100 | cmp - out");
}
