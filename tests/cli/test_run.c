#include "cli/shell.h"

#include <signal.h>

CLI_SUITE(run);

Test(run, sets_rank_size_and_a_fresh_job_name)
{
    prints("rmcast run -n 3 -- sh -c 'echo $RMCAST_RANK/$RMCAST_SIZE' | sort", "0/3\n1/3\n2/3\n");
    prints(
        "export RMCAST_JOB=old RMCAST_RANK=9;"
        "for i in 1 2; do rmcast run -n 2 printenv RMCAST_JOB; done | grep -v old | uniq | wc -l",
        "2\n");
    prints("echo in | rmcast run -n 2 sh -c 'sed s/^/$RMCAST_RANK/'", "0in\n");
    prints("rmcast run -n 1 -c net.json sh -c 'cd /; rmcast check' | grep -cF 10.77.0", "4\n");
}

/* Rank 1 fails once the others have each started a child. The pipe to cat stays open for as long
 * as any of those lives. */
Test(run, a_failing_rank_ends_the_rest_and_their_children)
{
    fails("mkfifo up; rmcast run -n 3 -- sh -c '"
          "  if [ $RMCAST_RANK = 1 ]; then head -n 2 <>up >/dev/null; exit 7; fi;"
          "  sleep 200 & echo >up; wait' | cat",
          7, "rank 1 exited with status 7");
    fails("rmcast run -n 2 -- sh -c '[ $RMCAST_RANK = 0 ] || kill -KILL $$; exec sleep 200'", 137,
          "rank 1 was killed by signal 9");
}

Test(run, kills_a_rank_that_will_not_end)
{
    fails("mkfifo up; rmcast run -n 2 -- sh -c '"
          "  if [ $RMCAST_RANK = 1 ]; then read x <up; exit 1; fi;"
          "  trap \"\" TERM; echo >up; exec sleep 200'",
          1, "rank 1 exited");
}

Test(run, failure_to_start_prints_one_error)
{
    fails("rmcast run -n 4 -- no-such-program", 127, "cannot run no-such-program");
    fails("rmcast run -n 4 -- ./net.json", 126, "Permission denied");
    fails("echo '{\"x\": 1}' >bad.json; rmcast run -n 4 -c bad.json true", 3, "bad.json:1:2");
}

Test(run, passes_signals_on)
{
    pid_t run = start("exec rmcast run -n 2 -- sh -c '"
                      "  trap \"touch got$RMCAST_RANK\" USR1; touch up$RMCAST_RANK;"
                      "  while :; do sleep 200 & wait; done'");
    await("[[ -e up0 && -e up1 ]]");
    kill(run, SIGUSR1);
    await("[[ -e got0 && -e got1 ]]");
    kill(run, SIGTERM);
    expect_exit(run, 128 + SIGTERM);
}

Test(run, ranks_find_each_other)
{
    prints("seq 3 | rmcast run -n 3 -- sh -c '"
           "  [ $RMCAST_RANK = 0 ] && exec rmcast pub n -w 2; exec rmcast sub n -n 3' | sort",
           "1\n1\n2\n2\n3\n3\n");
}
