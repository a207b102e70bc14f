/* Tests whose bodies pass. check.sh runs them one by one, to see which of them fail the run. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <unistd.h>

static void crash(void)
{
    abort();
}

static void exit_with_error(void)
{
    _exit(3);
}

static void exit_with_success(void)
{
    _exit(0);
}

static void fail_assertion(void)
{
    cr_assert_fail("in teardown");
}

static void do_nothing(void)
{
}

Test(good, fini_returns, .fini = do_nothing)
{
    cr_assert_eq(atexit(do_nothing), 0);
}

Test(good, skipped, .fini = do_nothing)
{
    cr_skip_test("on purpose");
}

Test(bad, fini_crashes, .fini = crash)
{
}

Test(bad, fini_exits_with_error, .fini = exit_with_error)
{
}

Test(bad, fini_exits_with_success, .fini = exit_with_success)
{
}

Test(bad, fini_fails_assertion, .fini = fail_assertion)
{
}

Test(bad, exit_handler_crashes)
{
    cr_assert_eq(atexit(crash), 0);
}

Test(bad, exit_handler_exits_with_error)
{
    cr_assert_eq(atexit(exit_with_error), 0);
}
