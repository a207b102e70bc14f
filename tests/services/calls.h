/* Calls in their callback form, whose results are kept for the test to look at. */
#ifndef RMC_TESTS_SERVICES_CALLS_H
#define RMC_TESTS_SERVICES_CALLS_H

#include "api/fixture.h"

/* Starts as zeroes, and must outlive the job. */
typedef struct call {
    _Atomic unsigned ends;
    int status;
    char text[512]; /* without the hosts */
    /* Each answer as its rank, then "=" and its data, or "!" and its status: "0=a 1!-32 2=" */
    char answers[4096];
} call_t;

void record_result(const rmc_result_t *result, void *arg /* call_t */);

/* Waits for the call to end, once, and compares its status and answers. `call` can then be used
 * again. */
#define ENDS(job, call, expected_status, expected_answers)                                         \
    do {                                                                                           \
        RMC_JOB_UNTIL(job, (call)->ends > 0);                                                      \
        SAME_TEXT((call)->answers, expected_answers);                                              \
        EQUAL((call)->status, expected_status);                                                    \
        EQUAL((call)->ends--, 1);                                                                  \
    } while (0)

#define RANKS(...) ((const uint32_t[]){__VA_ARGS__})
#define LIST(...) RANKS(__VA_ARGS__), sizeof RANKS(__VA_ARGS__) / sizeof(uint32_t)
#define AMONG(...)                                                                                 \
    (&(rmc_collective_opts_t){sizeof(rmc_collective_opts_t), LIST(__VA_ARGS__), .group = NULL})

/* A timeout that is meant to run out. */
#define BRIEF 50

#define SMALL_LOGS "{\"channel_defaults\": {\"log_size\": 16384}}"

/* A byte of the pattern that `seed` picks. */
static inline uint8_t pattern(size_t seed, size_t at)
{
    return (uint8_t)(seed * 31 + at + at / 251);
}

/* For the caller to free. */
uint8_t *make_pattern(size_t seed, size_t size);
bool is_pattern(const void *data, size_t seed, size_t size);

#endif
