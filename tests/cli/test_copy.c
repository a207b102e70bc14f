/* cp and accept. test_remote.c has cp --to. */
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
    prints("rmcast cp tree/ --wait 3 -c net.json",
           "rank 1 on 10.77.0.2: ok\nrank 2 on 10.77.0.3: ok\nrank 3 on 10.77.0.4: ok\n");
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
    succeeds(
        "cmp big roomy/big; grep -q '^rank 2 on 10.77.0.3: ok$' out;"
        "grep -q '^rank 1 on 10.77.0.2: failed: big: No space left on device: it needs' out;"
        "grep -q '^rmcast: cannot receive big: No space left.*from guest .* on 10.77.0.1' err");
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
    succeeds("mkdir -p in; rm -f pid");
    *receiver = start("echo $$ >pid; exec rmcast accept in --count 1 -c net.json 2>/dev/null");
    *sender =
        start_on(2, "exec rmcast cp - -N endless -w 1 -c net.json </dev/zero >out 2>/dev/null");
    await("test -s \"$(find /proc/$(cat pid)/fd -lname '*/in/#*' | head -1)\"");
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
    succeeds("mkdir b; mkfifo b/pipe; touch f b/f");
    fails("rmcast cp missing", 1, "missing: No such file");
    fails("rmcast cp f b/f", 2, "two sources have the name f");
    fails("rmcast cp -", 2, "needs a --name");
    fails("rmcast cp f --to a", 2, "needs --into");
    fails("rmcast cp f --into a", 2, "need --to");
    fails("rmcast cp f --rate 5Mb", 2, "--rate takes bytes");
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

/* Sends `source` from the scratch directory into in/, with these options of cp and of accept. */
#define COPY(source, accept_options)                                                               \
    "mkdir -p in; rmcast accept in -n 1 " accept_options " >/dev/null & rmcast cp " source         \
    " -w 1 >/dev/null; wait $!;"

Test(copy, links_times_and_holes_are_kept)
{
    succeeds("mkdir -p t/drop; ln -s /usr/bin/env t/abs; ln -s ../../x t/up; chmod 1777 t/drop;"
             "seq 1000 >t/a; ln t/a t/drop/b; truncate -s 300M t/holes; echo end >>t/holes;"
             "touch -h -d 2020-01-01 t/a t/up t/drop;"
             "list() { (cd $1; find . -printf '%p %y %m %l %n %T@\\n' | sort); };" COPY(
                 "t", "") "cmp <(list t) <(list in/t); diff -r --no-dereference t in/t;"
                          "test $(du -sm in | cut -f1) -lt 5;" COPY(
                              "t", "") "cmp <(list t) <(list in/t)");
}

Test(copy, permissions_never_widen)
{
    /* The list gives the owner and user 12345 rw-, and the group nothing. The mode then reads 0660.
     */
    prints("mkdir -m 700 t; mkdir -p -m 755 in/t; echo secret >t/f; chmod 600 t/f;"
           "python3 -c \"import os, struct; os.setxattr('t/f', 'system.posix_acl_access',"
           "  struct.pack('<I' + 'HHi' * 5, 2, 1,6,-1, 2,6,os.getuid(), 4,0,-1, 16,6,-1, "
           "32,0,-1))\";" COPY("t", "") "stat -c %a t/f in/t in/t/f",
           "660\n700\n600\n");
}

Test(copy, a_directory_with_other_files_is_not_opened_to_those_whom_its_acl_kept_out)
{
    prints("mkdir -m 755 t; touch t/f; mkdir -p -m 700 in/t; touch in/t/own;"
           "python3 -c \"import os, struct; os.setxattr('in/t', 'system.posix_acl_access',"
           "  struct.pack('<I' + 'HHi' * 5, 2, 1,7,-1, 2,7,os.getuid(), 4,0,-1, 16,7,-1, "
           "32,0,-1))\";" COPY("t", "") "stat -c %a in/t",
           "700\n");
}

Test(copy, exclude_and_standard_input)
{
    prints("mkdir -p t/.git t/src/build t/build; touch t/src/{a.c,a.o,build/x} t/build/y; mkfifo "
           "t/pipe;" COPY("t -x '*.o' -x .git/ -x /build -x pipe", "") COPY(
               "- --name n < <(seq 100000)", "") "cmp in/n <(seq 100000); find in -type f | sort",
           "in/n\nin/t/src/a.c\nin/t/src/build/x\n");
}

Test(copy, a_killed_end_leaves_the_old_tree_and_a_second_try_the_new)
{
    succeeds("mkdir -p t in/t; for i in $(seq 50); do seq 9000 >t/$i; echo old >in/t/$i; done; cp "
             "-a in/t old");
    for (int i = 0; i < 2; i++) {
        pid_t ends[] = {start("exec rmcast accept in --replace -n 1 2>/dev/null"),
                        start("exec rmcast cp t -w 1 --rate 100k &>/dev/null")};
        await("test $(find in/.rmcast-* -type f -size +1 | wc -l) -gt 1");
        kill(ends[1 - i], SIGKILL);
        expect_exit(ends[1 - i], 128 + SIGKILL);
        expect_exit(ends[i], 4);
        succeeds("diff -r old in/t");
    }
    prints(COPY("t", "--replace") "diff -r t in/t; ls -A in", "t\n");
}
