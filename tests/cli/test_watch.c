/* ls, top and stats, on a job that is running. */
#include "cli/shell.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

CLI_SUITE(watch);

/* Rank 0 sends without end on host 1, rank 1 keeps up on host 2, and rank 2 is stuck on host 3. */
static void start_stuck_job(void)
{
    setenv("RMCAST_CONFIG", "net.json", 1);
    open_fifo();
    start_on(2, "RMCAST_RANK=1 exec rmcast sub 'a \"b\" \\ é' >/dev/null");
    start_on(3, "RMCAST_RANK=2 exec rmcast sub 'a \"b\" \\ é' >feed");
    start("seq 3000000 >in; RMCAST_RANK=0 exec rmcast pub 'a \"b\" \\ é' --wait 2 <in 2>err");
    await("grep -q 'rank 2 on 10.77.0.3 has stalled' err");
}

Test(watch, ls_top_and_stats_describe_a_stalled_job_across_hosts)
{
    start_stuck_job();
    expect_exit(start_on(4, "rmcast ls -T 30 >ls; rmcast ls -T 30 --json >ls.json;"
                            "rmcast top -T 30 -n 2 -i 20ms >top;"
                            "rmcast top -T 30 -n 1 -i 20ms --json >top.json;"
                            "rmcast stats -T 30 --peers --json >stats.json"),
                0);
    succeeds("grep -Eq '^2 .* 10.77.0.3 .* rmcast$' ls; grep -Eq 'é .* 0 +1-2$' ls;"
             "test $(grep -Ec 'é +0@10.77.0.1 .* 100.0% .*2@10.77.0.3 +program$' top) = 2;"
             "test $(LC_ALL=C.UTF-8 wc -L <top) -le 80;"
             "test -z \"$(cat ls top | tr -dc '\\33')\"");
    json_holds("ls.json", "[m['rank'] for m in j[0]['members']] == [0, 1, 2] and "
                          "j[0]['channels'][0]['receivers'] == ['1', '2']");
    json_holds("top.json", "j[0]['channels'][0]['stalled'] and j[0]['unseen'] == 0 and "
                           "j[0]['channels'][0]['laggard'] == '2'");
    json_holds("stats.json", "len(j) == 3 and j[0]['channels'][0]['laggard']['rank'] == 2 and "
                             "{p['transport'] for p in j[0]['peers']} == {'udp'}");
    succeeds("test $(grep -c guest err) = 0");

    /* Without the config, ls sees only the members on this host. */
    succeeds("RMCAST_CONFIG= rmcast ls -T 30 | grep 'No answer from 2' >/dev/null");
}

Test(watch, top_names_the_laggard_behind_a_relay)
{
    succeeds("sed -i '1a \"topology\": \"tree\",' net.json");
    start_stuck_job();
    expect_exit(start_on(4, "rmcast top -T 30 -n 1 -i 20ms --json >top.json;"
                            "rmcast stats -T 30 --json >stats.json"),
                0);
    json_holds("top.json", "j[0]['members'] == 3 and j[0]['unseen'] == 0 and "
                           "j[0]['channels'][0]['laggard'] == '2'");
    json_holds("stats.json", "j[1]['channels'][0]['senders'] == 1 and "
                             "j[1]['channels'][0]['messages_received'] > 0");
}

Test(watch, promtool_accepts_the_metrics)
{
    if (rmc_lab_shell(lab, 1, "command -v promtool >/dev/null") != 0)
        cr_skip_test("promtool is not in the PATH");
    start_stuck_job();
    succeeds("rmcast stats -T 30 --peers >metrics; promtool check metrics <metrics;"
             "grep -q '^rmcast_receiver_stalled{.*node=\"0\".*peer=\"2\"} 1$' metrics;"
             "grep -q '^rmcast_channel_stalled{.*} 1$' metrics;"
             "test $(grep -c guest metrics) = 0; test -z \"$(sort metrics | uniq -d)\"");
}

/* The alerts of docs/operations.md. */
Test(watch, each_alert_fires_at_its_fault)
{
    setenv("RMCAST_CONFIG", "net.json", 1);
    feed(open_fifo(), "one\n");
    pid_t sub = start_on(2, "RMCAST_RANK=1 exec rmcast sub logs >out 2>/dev/null");
    pid_t pub = start("RMCAST_RANK=0 exec rmcast pub logs --wait 1 <feed");
    await("test -s out");
    succeeds("rmcast stats -T 30 >m; grep -q '^rmcast_job_members_answering{.*} 2$' m;"
             "test $(grep -Ec '^rmcast_.*(lost_total|unauthentic_total|stalled){.*} [1-9]' m) = 0");

    kill(pub, SIGKILL);
    expect_exit(pub, 128 + SIGKILL);
    await("rmcast stats >m; grep -q '^rmcast_channel_messages_lost_total{.*} [1-9]' m;"
          "grep -q '^rmcast_job_members_answering{.*} 1$' m");

    succeeds("mkdir other; cp net.json other; rmcast keygen other/job.key");
    start_on(3, "exec rmcast sub logs -c other/net.json 2>/dev/null");
    await("rmcast stats >m 2>/dev/null; grep -q '^rmcast_node_packets_unauthentic_total{.*} [1-9]' "
          "m");

    kill(sub, SIGKILL);
    expect_exit(sub, 128 + SIGKILL);
    succeeds("rmcast stats >m 2>/dev/null || test $? = 5; grep -q "
             "'^rmcast_job_members_answering{.*} 0$' m");
}

Test(watch, top_blames_the_network_for_a_host_that_is_cut_off)
{
    setenv("RMCAST_CONFIG", "net.json", 1);
    int fd = open_fifo();
    start_on(2, "RMCAST_RANK=1 exec rmcast sub news >out 2>/dev/null");
    start("RMCAST_RANK=0 exec rmcast pub news --wait 1 <feed 2>/dev/null");
    feed(fd, "one\n");
    await("grep -q one out");
    rmc_lab_cut(lab, 2);
    feed(fd, "two\n");
    close(fd);
    await("rmcast top -n 1 -i 20ms | grep -E ' 1@.* network$' >/dev/null");
}

Test(watch, top_names_an_expected_rank_that_is_absent)
{
    succeeds("echo '{\"channels\": {\"news\": {\"expect\": [5]}}}' >expect.json");
    start("exec rmcast pub news -c expect.json <<<hello 2>/dev/null");
    await("rmcast top -n 1 -i 20ms | grep -E ' 5 +absent$' >/dev/null");
}

Test(watch, ls_finds_the_jobs_on_this_host)
{
    fails("rmcast ls", 0, "no job");
    prints("rmcast ls --json", "");
    fails("rmcast ls --job gone", 5, "no member of job \"gone\"");
    fails("rmcast stats", 5, "no member of job \"default\"");

    start("exec rmcast sub news --job 'two words'");
    start("exec rmcast sub news --job watched --observer");
    start_on(2, "exec rmcast sub news --job elsewhere");
    await("rmcast top -n 1 -i 1ms | grep 'job two words: 1 member' >/dev/null");
    start("exec rmcast run -n 3 -- rmcast sub news");
    await("rmcast ls | grep -E '^news +0 +- +0-2$' >/dev/null");
    succeeds("rmcast ls --json >jobs");
    json_holds("jobs", "[job['job'][:4] for job in j] == ['run-', 'two ']");
    fails("rmcast top", 2, "2 jobs run on this host");
}

Test(watch, top_handles_pipes_colour_and_suspension)
{
    start("exec rmcast sub news");
    await_node();
    fails("rmcast top -i 1ms >/dev/full", 1, "No space left");
    prints("{ rmcast top -i 1ms 2>&1 || echo $? >status; } | head -c 3; cat status", "job141\n");
    succeeds("export TERM=xterm; script -qec 'rmcast top -n 1 -i 1ms' /dev/null >colour;"
             "NO_COLOR=1 script -qec 'rmcast top -n 1 -i 1ms' /dev/null >plain;"
             "grep -q $'\\e.1mCHANNEL' colour; grep -q '^CHANNEL' plain");

    /* While top is stopped it is no part of the job, so a new node is ready well within
     * dead_after. */
    pid_t top = start("echo $$ >pid; exec rmcast top -i 10ms >out");
    await("grep -q news out && grep -q rmcast-door /proc/$(cat pid)/maps");
    kill(top, SIGTSTP);
    await("grep -q '^State:.T' /proc/$(cat pid)/status");
    succeeds("! grep -q rmcast-door /proc/$(cat pid)/maps");
    succeeds("rmcast pub news -w 1 -T 8 </dev/null");
    succeeds("grep -c news out >before");
    kill(top, SIGCONT);
    await("test $(grep -c news out) -gt $(cat before)");
    kill(top, SIGINT);
    expect_exit(top, 0);
}
