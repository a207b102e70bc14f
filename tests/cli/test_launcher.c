/* examples/launcher.c, on four hosts. */
#include "cli/shell.h"

#include <signal.h>
#include <stdlib.h>

CLI_SUITE(launcher);

#define LAUNCHER RMC_EXAMPLES_DIR "/launcher"

static pid_t daemons[4];

static void start_daemon(int rank)
{
    setenv("RMCAST_CONFIG", "net.json", 1);
    setenv("RMCAST_SIZE", "4", 1);
    setenv("RMCAST_RANK", (char[]){(char)('0' + rank), '\0'}, 1);
    daemons[rank] = start_on(rank + 1, "exec " LAUNCHER " 2>/dev/null");
}

static void start_daemons(void)
{
    for (int rank = 0; rank < 4; rank++)
        start_daemon(rank);
}

/* One of the four is the head. */
Test(launcher, reports_each_daemon_that_is_killed_in_mid_job_and_takes_it_back)
{
    start_daemons();
    for (int rank = 0; rank < 4; rank++) {
        succeeds("rm -f go out; touch out");
        pid_t client =
            start("exec " LAUNCHER " 4 'echo up; until [ -e go ]; do sleep 0.01; done; printf bye'"
                  " >out 2>/dev/null");
        await("test $(grep -c up out) = 4");
        kill(daemons[rank], SIGKILL);
        expect_exit(daemons[rank], 128 + SIGKILL);
        await("grep -q lost out");
        succeeds("touch go");
        expect_exit(client, 1);
        prints("grep -c bye out; grep -c 'exited with 0' out; grep -c 'output lost' out",
               "3\n3\n1\n");
        start_daemon(rank);
    }
}

Test(launcher, passes_on_more_output_than_a_log_holds_after_a_rolling_restart)
{
    start_daemons();
    for (int rank = 0; rank < 4; rank++) {
        succeeds(LAUNCHER " 4 true >/dev/null 2>&1");
        kill(daemons[rank], SIGTERM);
        expect_exit(daemons[rank], 0);
        start_daemon(rank);
    }
    succeeds(LAUNCHER " 1 'seq -f %0100g 60000' >out 2>/dev/null;"
                      "head -n -1 out | cut -c5- | cmp - <(seq -f %0100g 60000)");
}
