/* Each program in examples/, with a process for each rank. */
#include "support/job.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static rmc_lab_t *lab;
static char scratch[] = "/tmp/rmcast-examples-XXXXXX";

static void enter_scratch(void)
{
    char *path;

    cr_assert(mkdtemp(scratch) != NULL && chdir(scratch) == 0);
    cr_assert_gt(asprintf(&path, RMC_EXAMPLES_DIR ":" RMC_BINARY_DIR ":%s", getenv("PATH")), 0);
    setenv("PATH", path, 1);
    free(path);
}

static void succeeds(const char *line)
{
    cr_assert_eq(rmc_lab_shell(lab, 1, "%s", line), 0, "failed: %s", line);
}

static void write_config(const rmc_job_t *job)
{
    char *config = rmc_job_config(job, NULL);
    FILE *file = fopen("job.json", "w");

    cr_assert(file != NULL && fputs(config, file) >= 0 && fclose(file) == 0);
    free(config);
}

/* The rank's output goes to the file out-RANK. */
static pid_t start_rank(int host, int rank, const char *command)
{
    char line[256];

    snprintf(line, sizeof line, "export RMCAST_CONFIG=job.json RMCAST_RANK=%d; exec %s >out-%d",
             rank, command, rank);
    return rmc_lab_spawn(lab, host,
                         &(rmc_lab_command_t){.argv = (const char *[]){"sh", "-c", line, NULL}});
}

/* Waits for the ranks to succeed, and then runs `check`. */
static void finish(const pid_t *pids, int count, const char *check)
{
    for (int rank = 0; rank < count; rank++)
        cr_assert_eq(rmc_lab_wait(lab, pids[rank]), 0, "rank %d failed", rank);
    succeeds(check);
    cr_assert_eq(rmc_lab_shell(lab, 1, "rm -r %s", scratch), 0);
}

static void run_ranks(const rmc_job_t *job, const char *command, const char *check)
{
    pid_t pids[RMC_JOB_MAX_RANKS];

    lab = job->lab != NULL ? job->lab : rmc_lab_create(1);
    enter_scratch();
    write_config(job);
    succeeds("seq 1000000 >in"); /* more than a log holds */
    for (int rank = 0; rank < job->slots; rank++)
        pids[rank] = start_rank(job->lab != NULL ? rank + 1 : 1, rank, command);
    finish(pids, job->slots, check);
    if (job->lab == NULL)
        rmc_lab_destroy(lab);
}

RMC_JOB_BASIC_TEST(examples, hello, 2)
{
    run_ranks(job, "hello", "echo 'heard: hello' | cmp - out-0; cmp out-0 out-1");
}

RMC_JOB_TEST(examples, poll_loop, 3)
{
    run_ranks(job, "poll_loop <in", "cmp in out-1; cmp in out-2");
}

RMC_JOB_BASIC_TEST(examples, libevent_loop, 3)
{
    run_ranks(job, "libevent_loop",
              "printf 'rank %d: beat %d\\n' 1 1 1 2 1 3 2 1 2 2 2 3 >expected;"
              "sort -s -k2,2 out-0 | cmp - expected");
}

RMC_JOB_BASIC_TEST(examples, library_thread, 3)
{
    run_ranks(job, "library_thread",
              "for n in 10 11 12 13 20 21 22 23; do echo $n squared is $((n * n)); done >expected;"
              "sort out-1 out-2 | cmp - expected");
}

RMC_JOB_BASIC_TEST(examples, broadcast_file, 3)
{
    run_ranks(job, "broadcast_file in .", "cmp in rank-1; cmp in rank-2");
}

RMC_JOB_BASIC_TEST(examples, replicated_table, 3)
{
    /* All three race to set the same keys, and the first to finish ends the run. */
    run_ranks(job,
              "sh -c '(seq 3000 | sed \"s/.*\\(.\\)$/set key\\1 $RMCAST_RANK-&/\";"
              "echo dump end; echo stop) | replicated_table 2>/dev/null'",
              "sed -i '12,$d' out-?; grep -q '^# end' out-0; cmp out-0 out-1; cmp out-0 out-2");
}

/* The second publisher has only the new key. It runs on a third host, where it needs that key. */
Test(examples, node_daemon_takes_orders_and_changes_its_key, .timeout = 120)
{
    pid_t pids[2];

    lab = rmc_lab_create(3);
    enter_scratch();
    succeeds("rmcast keygen job.key && rmcast keygen new.key &&"
             "echo '{\"hosts\": \"10.77.0.[2-3]\", \"key_file\": \"job.key\"}' >job.json");
    for (int rank = 0; rank < 2; rank++)
        pids[rank] = start_rank(rank + 2, rank, "node_daemon");
    succeeds("echo one | rmcast pub orders --config job.json --wait 2 && mv new.key job.key");
    for (int rank = 0; rank < 2; rank++)
        kill(pids[rank], SIGHUP);
    succeeds("echo two | rmcast pub orders --config job.json --wait 2");
    for (int rank = 0; rank < 2; rank++)
        kill(pids[rank], SIGTERM);
    finish(pids, 2,
           "printf 'order: one\\nkeys reloaded\\norder: two\\n' >expected;"
           "grep -E '^(order|keys)' out-0 | cmp - expected &&"
           "grep -E '^(order|keys)' out-1 | cmp - expected");
    rmc_lab_destroy(lab);
}

Test(examples, run_as_their_comments_say, .timeout = 120)
{
    lab = rmc_lab_create(1);
    setenv("BIN", RMC_EXAMPLES_DIR, 1);
    succeeds("$BIN/hello >/dev/null & test \"$($BIN/hello)\" = 'heard: hello'; wait $!");
    succeeds("test $(" RMC_CLI " run -n 2 -- $BIN/hello | wc -l) = 2");
    succeeds("test $(date | " RMC_CLI " run -n 3 -- $BIN/poll_loop | wc -l) = 2");
    succeeds("$BIN/library_thread 2>&1 | grep -q 'rmcast run'");
    rmc_lab_destroy(lab);
}
