/* cp and accept, and the launcher that is built on the same calls. */
#include "cli/shell.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

CLI_SUITE(copy);

#define TREE                                                                                       \
    "mkdir -p tree/a/b tree/empty 'tree/read only'; head -c 9000000 /dev/urandom >tree/a/big;"     \
    "touch tree/a/b/nothing $'tree/\\e[2J\\n\\xff' 'tree/read only/x'; cp /bin/true tree/run;"     \
    "ln -s ../../run tree/a/b/link; chmod 640 tree/a/big; chmod 555 'tree/read only';"

#define LIST "list() { (cd $1; find . -printf '%p %y %m %l\\n' | sort); };"

Test(copy, a_tree_reaches_three_hosts_with_its_modes_despite_loss)
{
    pid_t receivers[3];

    succeeds(TREE "chmod 4755 tree/run");
    rmc_lab_set_loss(lab, 20);
    for (int i = 0; i < 3; i++) {
        setenv("RMCAST_RANK", (char[]){(char)('1' + i), '\0'}, 1);
        receivers[i] =
            start_on(2 + i, "umask 77; mkdir $RMCAST_RANK;"
                            "test $(rmcast accept $RMCAST_RANK -n 1 -c net.json) = tree");
    }
    unsetenv("RMCAST_RANK");
    prints("rmcast cp tree/ --wait 3 -c net.json", "rank 1: ok\nrank 2: ok\nrank 3: ok\n");
    for (int i = 0; i < 3; i++)
        expect_exit(receivers[i], 0);
    succeeds(LIST "chmod u-s tree/run;"
                  "for i in 1 2 3; do diff -r tree $i/tree; cmp <(list tree) <(list $i/tree); done;"
                  "chmod -R u+w .");
}

Test(copy, a_full_disk_fails_one_receiver_and_leaves_nothing_on_it)
{
    succeeds("head -c 9000000 /dev/urandom >big; mkdir small roomy");
    pid_t full = start_on(2, "unshare -m bash -ec 'mount -t tmpfs -o size=1m none small;"
                             "RMCAST_RANK=1 rmcast accept small -n 1 -c net.json 2>err || s=$?;"
                             "test $s = 4; test -z \"$(ls -A small)\"'");
    pid_t roomy = start_on(3, "RMCAST_RANK=2 exec rmcast accept roomy -n 1 -c net.json >/dev/null");
    fails("rmcast cp big --wait 2 -c net.json >out", 4, "1 of 2 receivers did not get all of big");
    expect_exit(full, 0);
    expect_exit(roomy, 0);
    prints("cmp big roomy/big; cat out err",
           "rank 1: failed: big: No space left on device\nrank 2: ok\n"
           "rmcast: cannot receive big: No space left on device\n");
}

Test(copy, a_file_is_replaced_only_on_request)
{
    succeeds("mkdir kept replaced; echo new >f; echo old >kept/f; echo old >target;"
             "ln -s ../target replaced/f");
    pid_t kept = start("exec rmcast accept kept --count 1 2>/dev/null");
    pid_t replaced = start("exec rmcast accept replaced --count 1 --replace >/dev/null");
    fails("rmcast cp f --wait 2 >out", 4, "1 of 2");
    expect_exit(kept, 4);
    expect_exit(replaced, 0);
    prints("grep -c 'failed: f: File exists' out; cat kept/f replaced/f target",
           "1\nold\nnew\nold\n");
}

/* Starts a receiver, and a sender of a file that would take long. Returns in mid-file. */
static void start_endless(pid_t *sender, pid_t *receiver)
{
    succeeds("truncate -s 2G endless; mkdir -p in; rm -f pid");
    *receiver = start("echo $$ >pid; exec rmcast accept in --count 1 -c net.json 2>/dev/null");
    *sender = start_on(2, "exec rmcast cp endless --wait 1 -c net.json >out 2>/dev/null");
    await("test -s \"$(find /proc/$(cat pid)/fd -lname '*/in/#*')\"");
}

Test(copy, an_interrupted_transfer_leaves_no_file)
{
    static const int signals[] = {SIGTERM, SIGKILL};

    rmc_lab_set_bottleneck(lab, 1, 200, 250000);
    for (int i = 0; i < 4; i++) {
        pid_t ends[2];
        start_endless(&ends[0], &ends[1]);
        kill(ends[i % 2], signals[i / 2]);
        expect_exit(ends[i % 2], 128 + signals[i / 2]);
        expect_exit(ends[1 - i % 2], 4);
        prints("ls -A in", "");
    }
}

Test(copy, a_terminal_gets_a_bar_with_the_rate_and_the_time_left)
{
    succeeds("mkdir in; head -c 9000000 /dev/zero >f");
    pid_t receiver = start("exec rmcast accept in --count 1 2>err >/dev/null");
    succeeds(
        "script -qec 'rmcast cp f --wait 1' /dev/null >screen;"
        "grep -qE '\\[#* *\\] +[0-9]+% of 9.00MB, .*B/s, .* left' screen; grep -q ': ok' screen");
    expect_exit(receiver, 0);
    prints("cat err", "");
}

Test(copy, invalid_arguments_print_one_error)
{
    succeeds("mkdir a b c; ln -s /etc a/out; mkfifo b/pipe; ln -s x/../.. c/up; touch f");
    fails("rmcast cp missing", 1, "missing: No such file");
    fails("rmcast cp a", 1, "a/out: the link may lead outside");
    fails("rmcast cp c", 1, "c/up: the link may lead outside");
    fails("rmcast cp b", 1, "b/pipe: not a file");
    fails("rmcast cp b/pipe", 1, "not a file");
    fails("rmcast cp /", 1, "the root has no name");
    fails("rmcast cp f", 5, "no receivers");
    fails("rmcast cp f --wait 1 --timeout 50ms", 6, "waiting for receivers");
    fails("rmcast cp f --topic $'\\n'", 2, "is not a topic");
    fails("rmcast accept f", 1, "cannot write into f: Not a directory");
    fails("rmcast accept . --timeout 50ms", 6, "after 0 transfers");
    fails("rmcast accept", 2, "DIR");
}

static pid_t start_daemon(int rank)
{
    setenv("RMCAST_RANK", (char[]){(char)('0' + rank), '\0'}, 1);
    return start_on(rank + 1, "exec " RMC_EXAMPLES_DIR "/launcher .");
}

Test(copy, the_launcher_reports_a_daemon_killed_in_mid_job_and_takes_it_back)
{
    pid_t daemons[4];

    succeeds("printf '%s\\n' '#!/bin/sh' 'echo $1 on $(hostname -I | cut -d\" \" -f1)'"
             " 'until [ -e ../go ]; do sleep 0.01; done; printf bye >&2; exit $2' >job;"
             "chmod +x job");
    setenv("RMCAST_CONFIG", "net.json", 1);
    setenv("RMCAST_SIZE", "4", 1);
    int input = open_fifo();
    pid_t head = start("RMCAST_RANK=0 exec " RMC_EXAMPLES_DIR "/launcher . <feed >out");
    feed(input, "job first 0\n");
    for (int rank = 1; rank < 4; rank++)
        daemons[rank] = start_daemon(rank);

    await("test $(grep -c first out) = 3");
    kill(daemons[2], SIGKILL);
    expect_exit(daemons[2], 128 + SIGKILL);
    await("grep -q died out");
    succeeds("touch go");
    daemons[2] = start_daemon(2);
    await("grep -q back out");
    feed(input, "job second 7\n");
    close(input);
    expect_exit(head, 1);
    for (int rank = 1; rank < 4; rank++)
        expect_exit(daemons[rank], 0);
    prints("LC_ALL=C sort out",
           "[1] bye\n[1] bye\n[1] first on 10.77.0.2\n[1] second on 10.77.0.2\n"
           "[2] bye\n[2] first on 10.77.0.3\n[2] second on 10.77.0.3\n"
           "[3] bye\n[3] bye\n[3] first on 10.77.0.4\n[3] second on 10.77.0.4\n"
           "daemon 2 died in mid-job\ndaemon 2 is back\n"
           "rank 1 exited with 0\nrank 1 exited with 7\nrank 2 exited with 7\n"
           "rank 3 exited with 0\nrank 3 exited with 7\n");
}

Test(copy, the_launcher_passes_on_more_output_than_a_log_holds)
{
    prints("echo $(which seq) -f %0100g 60000 |"
           "rmcast run -n 3 -- " RMC_EXAMPLES_DIR "/launcher . >out;"
           "grep -F '[2]' out | cut -c5- | cmp - <(seq -f %0100g 60000); wc -l <out",
           "120002\n");
}
