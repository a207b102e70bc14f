/* bench gives figures of the right kind. How large they are is not tested. */
#include "cli/shell.h"

#include <signal.h>

CLI_SUITE(bench);

Test(bench, measures_shared_memory_with_its_own_receiver)
{
    succeeds("rmcast bench -d 10ms >out; grep -qx '1 receiver, over shm' out;"
             "test $(grep -Ec '^ *(32|1024|65536) .*s$' out) = 3");
    fails("rmcast bench -c net.json", 2, "--wait");
    fails("rmcast bench --receive --wait 1", 2, "--wait is for the sender");
    fails("rmcast bench --wait 1 -T 1ms", 6, "timed out");
    fails("rmcast bench --receive -T 1ms", 6, "timed out");
}

Test(bench, measures_a_lossy_network)
{
    rmc_lab_split_batches(lab);
    rmc_lab_set_loss(lab, 100);
    pid_t receivers[] = {start_on(2, "exec rmcast bench -c net.json --receive"),
                         start_on(3, "exec rmcast bench -c net.json --receive")};
    succeeds("rmcast bench -c net.json --wait 2 --size 200000 -d 10ms --json >out");
    expect_exit(receivers[0], 0);
    expect_exit(receivers[1], 0);
    json_holds("out", "[(r['size'], r['receivers'], r['transport']) for r in j] == "
                      "[(200000, 2, 'udp')] and j[0]['repaired'] > 0 and j[0]['bytes_per_s'] > 0 "
                      "and 0 < j[0]['round_trip_median_s'] <= j[0]['round_trip_p99_s']");
}

Test(bench, gives_no_figure_for_a_run_that_was_cut_short)
{
    pid_t receiver = start("exec rmcast bench --receive");
    pid_t sender = start("exec rmcast bench --wait 1 -d 60 >out 2>/dev/null");
    await("rmcast stats | grep '_messages_sent_total.*bench.} [1-9]' >/dev/null");
    kill(receiver, SIGKILL);
    expect_exit(sender, 4);
    prints("cat out", "");
}
