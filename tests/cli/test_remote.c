/* run --hosts and cp --to. ./rsh stands for ssh: it hands its words to a shell on a test host, with
 * a bare environment. */
#include "cli/shell.h"

#include <signal.h>

#define HOSTS "--rsh ./rsh --hosts '10.77.0.[2-4]' "
#define TO "--rsh ./rsh --to '10.77.0.[2-4]' "

static void start_hosts(void)
{
    shell_init();
    for (int host = 2; host <= 4; host++)
        start_on(host,
                 "h=$(hostname -I | cut -d' ' -f1); mkdir $h; echo $$ >$h.pid; exec sleep 200");
    succeeds("cat >rsh <<'END'\n"
             "#!/bin/sh\n"
             "echo \"$*\" >>rsh.log; host=$1; shift\n"
             "pid=$(cat $host.pid 2>/dev/null) || { echo \"no route to $host\" >&2; exit 255; }\n"
             "printf 'a login message'; cd $host\n"
             "exec nsenter -n -t $pid env -i PATH=/usr/bin:/bin sh -c \"$*\"\n"
             "END\n"
             "chmod +x rsh");
    await("test $(cat *.pid | wc -l) = 3");
}

TestSuite(remote, .init = start_hosts, .fini = shell_fini, .timeout = 120);

Test(remote, ranks_meet_with_a_fresh_key_and_their_lines_are_labelled)
{
    prints("seq 2 | rmcast run " HOSTS "-- sh -c '"
           "  [ $RMCAST_RANK = 0 ] && exec rmcast pub n -w 2; exec rmcast sub n -n 2' | sort",
           "10.77.0.3: 1\n10.77.0.3: 2\n10.77.0.4: 1\n10.77.0.4: 2\n");
    prints("rmcast run -n 4 " HOSTS "-- sh -c 'printf $RMCAST_RANK/$RMCAST_SIZE >&2' 2>&1 | sort",
           "10.77.0.2[0]: 0/4\n10.77.0.2[1]: 1/4\n10.77.0.3[2]: 2/4\n10.77.0.4[3]: 3/4\n");
    succeeds(
        "for i in 1 2; do rmcast run " HOSTS "-- sh -c '"
        "  cat $(grep -o \"/proc/[0-9]*/fd/[0-9]*\" $RMCAST_CONFIG); echo; env >>env.log'; done |"
        "cut -d' ' -f2 | sort -u >keys; test $(grep -c '^[0-9a-f]\\{64\\}$' keys) = 2;"
        "test $(grep -rlFf keys .) = ./keys");
}

Test(remote, large_input_and_output_arrive_whole)
{
    succeeds("seq 300000 | rmcast run -n 1 " HOSTS "cat | cut -d' ' -f2 | cmp - <(seq 300000)");
    prints("yes | rmcast run " HOSTS "head -n 1 || test ${PIPESTATUS[1]} = 0", "10.77.0.2: y\n");
}

Test(remote, a_filter_that_outlives_its_rank_loses_no_output)
{
    prints("rmcast run -n 1 " HOSTS "bash -c 'exec > >(sort); seq 200000' | wc -l", "200000\n");
}

Test(remote, a_signal_ends_a_job_whose_output_nobody_reads)
{
    open_fifo();
    pid_t run = start("exec rmcast run -n 1 " HOSTS "sh -c 'echo $$ >pid; exec yes' >feed");
    await("test $(grep ^wchar /proc/$(cat pid)/io | cut -c8-) -gt 100000");
    kill(run, SIGTERM);
    expect_exit(run, 128 + SIGTERM);
    await("test ! -e /proc/$(cat pid)");
}

Test(remote, a_killed_cp_leaves_nothing_on_its_hosts)
{
    pid_t cp = start("mkdir t; seq 900000 >t/f; exec rmcast cp t " TO "--into in --rate 100k");
    await("test $(find */in -name f | wc -l) = 3");
    kill(cp, SIGKILL);
    expect_exit(cp, 128 + SIGKILL);
    await("test -z \"$(find */in -mindepth 1)\"");
}

Test(remote, words_stay_text)
{
    prints("rmcast run -n 1 " HOSTS
           "printf '<%s>' 'a b' '\"' \"'\" $'x\\ny' '$(touch bad)' ''; test ! -e bad",
           "10.77.0.2: <a b><\"><'><x\n10.77.0.2: y><$(touch bad)><>\n");
    succeeds("n=$'-a \"b\\' \\n$(touch bad);`x`'; echo hi >\"./$n\";"
             "rmcast cp \"./$n\" " TO "--into \"$n\" >/dev/null; cmp \"./$n\" \"10.77.0.3/$n/$n\";"
             "test -z \"$(find . -name bad)\"; test $(grep -c touch rsh.log) = 0");
}

Test(remote, a_failure_names_its_host_and_ends_the_rest)
{
    fails("rmcast run " HOSTS "sh -c '[ $RMCAST_RANK != 1 ] || exit 7; exec sleep 200'", 7,
          "rank 1 on 10.77.0.3 exited with status 7");
    prints("rmcast run --rsh ./rsh --hosts 10.77.0.2,10.77.0.9 sleep 200 2>&1 || echo $?",
           "10.77.0.9: no route to 10.77.0.9\nrmcast: 10.77.0.9: cannot start rmcast there\n3\n");
    prints("rmcast run -n 1 " HOSTS "nothing 2>&1 || echo $?",
           "10.77.0.2: cannot run nothing: No such file or directory\n"
           "rmcast: rank 0 on 10.77.0.2 exited with status 127\n127\n");
}

Test(remote, signals_are_passed_on_and_nothing_is_left_running)
{
    static const int signals[] = {SIGTERM, SIGKILL};

    for (int i = 0; i < 2; i++) {
        succeeds("rm -f got left; touch got left");
        pid_t run = start(
            "exec rmcast run " HOSTS "-- sh -c '"
            "  trap \"echo >>got\" USR1; setsid sh -c \"echo \\$\\$ >>left; exec sleep 200\" &"
            "  while :; do sleep 200 & wait $!; done' 2>/dev/null");
        await("test $(wc -l <left) = 3");
        kill(run, SIGUSR1);
        await("test $(wc -l <got) = 3");
        kill(run, signals[i]);
        expect_exit(run, 128 + signals[i]);
        await("for pid in $(cat left); do test ! -e /proc/$pid; done");
    }
}

Test(remote, cp_reports_each_host_and_goes_on_past_failures)
{
    succeeds("mkdir -p t/a 10.77.0.4/in; seq 500000 >t/a/f; echo new >g; echo old >10.77.0.4/in/g; "
             "touch 10.77.0.3/in");
    fails("rmcast cp g t --rsh ./rsh --to '10.77.0.[2-5]' --into in --json >out", 4,
          "3 of 4 receivers");
    json_holds("out", "[(r['host'][-1], r['ok']) for r in j] == [('2', True), ('3', False), "
                      "('4', False), ('5', False)] and 'mkdir' in j[1]['error'] and "
                      "j[2]['error'] == 'g: File exists' and 'no route' in j[3]['error']");
    prints("diff -r t 10.77.0.2/in/t; diff -r t 10.77.0.4/in/t; rm 10.77.0.3/in;"
           "rmcast cp g t " TO "--into in --replace; cat */in/g",
           "10.77.0.2: ok\n10.77.0.3: ok\n10.77.0.4: ok\nnew\nnew\nnew\n");
}

Test(remote, cp_names_a_host_whose_udp_is_blocked)
{
    expect_exit(
        start_on(3, "nft 'add table ip t; add chain ip t c { type filter hook input priority 0; };"
                    "add rule ip t c ip protocol udp drop'"),
        0);
    prints("echo hi >f; rmcast cp f " TO "--into . --timeout 4s >out 2>err || echo $?", "4\n");
    succeeds("grep -q '^10.77.0.3: failed: its receiver has not joined' out; cmp f 10.77.0.4/f");
}
