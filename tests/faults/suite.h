#ifndef RMC_TESTS_FAULTS_SUITE_H
#define RMC_TESTS_FAULTS_SUITE_H

#include "faults/fixture.h"

#include <criterion/criterion.h>

#define FAULTS_SUITE(name) TestSuite(name, .fini = fixture_close, .timeout = 240)

/* For a test that has to sit out a timeout: one that a process on a busy machine does not reach
 * by being kept off the CPU. */
#define SHORT_TIMEOUT "\"3s\""
#define SHORT_TIMEOUT_NS (3 * RMC_LAB_SECOND)

/* A sanitized process takes several times as long to start and to run. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
enum { SLOWDOWN = 3 };
#else
enum { SLOWDOWN = 1 };
#endif

/* Criterion's own assertions take long to compile, and these tests have many. */
#define CHECK(condition) RMC_REQUIRE(condition, "%s:%d: %s", __FILE__, __LINE__, #condition)
#define CHECK_EQ(a, b) check_equal((int64_t)(a), (int64_t)(b), #a " == " #b, __FILE__, __LINE__)

static inline void check_equal(int64_t a, int64_t b, const char *text, const char *file, int line)
{
    RMC_REQUIRE(a == b, "%s:%d: %s: %jd is not %jd", file, line, text, (intmax_t)a, (intmax_t)b);
}

/* Waits until the stream from `sender` has visibly moved on. */
static inline void await_flow(const actor_t *receiver, const actor_t *sender)
{
    const track_t *track = &receiver->from[sender->role.rank];
    uint64_t goal = sender->sent + 20;
    AWAIT(sender->id != 0 && track->id == sender->id && track->next_seq >= goal);
}

#endif
