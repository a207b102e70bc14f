/* Fails the run if a test's process goes wrong after the test's body has passed. Criterion counts
 * such a test as passed: its .fini function may fail an assertion or exit, and an exit handler may
 * crash or change the exit status. All of this file runs in Criterion's own process. */
#include <criterion/hooks.h>
#include <criterion/stats.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static bool is_runner;
static _Atomic bool saw_bad_exit;
static bool saw_failed_assertion;
static int unfinished_teardowns;

/* Criterion learns here how each test's process ended, and has no hook that passes it on.
 * NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int waitid(idtype_t type, id_t id, siginfo_t *info, int options)
{
    int rc = (int)syscall(SYS_waitid, type, id, info, options, NULL);

    if (is_runner && rc == 0 && info->si_pid != 0 && info->si_code != CLD_STOPPED &&
        info->si_code != CLD_CONTINUED && (info->si_code != CLD_EXITED || info->si_status != 0))
        saw_bad_exit = true;
    return rc;
}

ReportHook(PRE_ALL)(struct criterion_test_set *tests)
{
    (void)tests;
    is_runner = true;
}

ReportHook(ASSERT)(struct criterion_assert_stats *assertion)
{
    saw_failed_assertion |= !assertion->passed;
}

ReportHook(POST_TEST)(struct criterion_test_stats *test)
{
    unfinished_teardowns += test->test_status == CR_STATUS_PASSED;
}

ReportHook(POST_FINI)(struct criterion_test_stats *test)
{
    unfinished_teardowns -= test->test_status == CR_STATUS_PASSED;
}

ReportHook(POST_ALL)(struct criterion_global_stats *run)
{
    const char *fault = saw_bad_exit               ? "crashed or exited with an error"
                        : saw_failed_assertion     ? "failed an assertion"
                        : unfinished_teardowns > 0 ? "exited"
                                                   : NULL;

    if (run->tests_failed == 0 && fault != NULL) {
        fprintf(stderr, "[FAIL] A test %s in its teardown.\n", fault);
        run->tests_failed++;
    }
}
