/* Reduce and allreduce on real transports. tests/sim has deep trees. */
#include "calls.h"

#include <math.h>

enum { RANK_COUNT = 3 };

typedef struct reduced {
    bool has_ended;
    int status;
    char text[512];
    size_t answers;
    size_t size;
    void *data;
} reduced_t;

static reduced_t reduced[RANK_COUNT];

#define HOW(operation, item_type)                                                                  \
    (&(rmc_reduction_t){.op = RMC_REDUCE_##operation, .type = RMC_TYPE_##item_type})

static void record(const rmc_result_t *result, void *arg)
{
    reduced_t *own = arg;

    free(own->data);
    *own = (reduced_t){.has_ended = true, .status = result->status, .answers = result->count};
    snprintf(own->text, sizeof own->text, "%s", result->text);
    if (result->count == 1) {
        own->size = result->answers[0].size;
        own->data = memcpy(malloc(own->size + 1), result->answers[0].data, own->size);
    }
}

static void await_all(rmc_job_t *job, int status)
{
    for (int slot = 0; slot < RANK_COUNT; slot++) {
        RMC_JOB_UNTIL(job, reduced[slot].has_ended);
        reduced[slot].has_ended = false;
        EQUAL(reduced[slot].status, status);
    }
}

static void expect_bytes(const reduced_t *own, const void *expected, size_t size)
{
    HOLDS(own->answers == 1 && own->size == size && memcmp(own->data, expected, size) == 0);
}

/* `items` has each rank's array in turn. With `expected` NULL, the sum overflows. */
static void check(rmc_job_t *job, const rmc_reduction_t *how, const void *items, size_t count,
                  size_t item_size, const void *expected)
{
    for (int slot = 0; slot < RANK_COUNT; slot++)
        OK(rmc_allreduce_notify(job->nodes[slot], "r",
                                (const char *)items + slot * count * item_size, count, how, NULL,
                                record, &reduced[slot], PATIENCE));
    await_all(job, expected != NULL ? 0 : RMC_ERANGE);
    for (int slot = 0; slot < RANK_COUNT && expected != NULL; slot++)
        expect_bytes(&reduced[slot], expected, count * item_size);
}

// NOLINTBEGIN(bugprone-macro-parentheses): a type cannot stand in parentheses
#define GIVES(how, type, a, b, c, result)                                                          \
    check(job, how, (type[]){a, b, c}, 1, sizeof(type), &(type){result})
#define OVERFLOWS(how, type, a, b, c) check(job, how, (type[]){a, b, c}, 1, sizeof(type), NULL)
// NOLINTEND(bugprone-macro-parentheses)

#define CHECK_INTEGER(name, type, least, most)                                                     \
    GIVES(HOW(SUM, name), type, 1, 20, 100, 121);                                                  \
    GIVES(HOW(MIN, name), type, most, least, 1, least);                                            \
    GIVES(HOW(MAX, name), type, least, 1, most, most);                                             \
    GIVES(HOW(AND, name), type, 7, 14, 22, 6);                                                     \
    GIVES(HOW(OR, name), type, 1, 3, 64, 67);                                                      \
    GIVES(HOW(XOR, name), type, 1, 3, 64, 66);                                                     \
    OVERFLOWS(HOW(SUM, name), type, most, 0, 1)

RMC_JOB_BASIC_TEST(allreduce, combines_every_integer_type_with_every_operation, RANK_COUNT)
{
    start_rest(job);
    CHECK_INTEGER(BYTE, uint8_t, 0, UINT8_MAX);
    CHECK_INTEGER(UINT8, uint8_t, 0, UINT8_MAX);
    CHECK_INTEGER(UINT16, uint16_t, 0, UINT16_MAX);
    CHECK_INTEGER(UINT32, uint32_t, 0, UINT32_MAX);
    CHECK_INTEGER(UINT64, uint64_t, 0, UINT64_MAX);
    CHECK_INTEGER(SIZE, size_t, 0, SIZE_MAX);
    CHECK_INTEGER(INT8, int8_t, INT8_MIN, INT8_MAX);
    CHECK_INTEGER(INT16, int16_t, INT16_MIN, INT16_MAX);
    CHECK_INTEGER(INT32, int32_t, INT32_MIN, INT32_MAX);
    CHECK_INTEGER(INT64, int64_t, INT64_MIN, INT64_MAX);
    check(job, HOW(SUM, INT64), "", 0, 8, "");
}

RMC_JOB_BASIC_TEST(allreduce, only_the_total_decides_whether_a_sum_overflows, RANK_COUNT)
{
    start_rest(job);
    GIVES(HOW(SUM, INT8), int8_t, 127, 127, -128, 126);
    GIVES(HOW(SUM, INT64), int64_t, INT64_MIN, -1, 1, INT64_MIN);
    OVERFLOWS(HOW(SUM, INT32), int32_t, INT32_MIN, 0, -1);
    OVERFLOWS(HOW(SUM, UINT8), uint8_t, 255, 255, 2);
    SAME_TEXT(reduced[2].text, "a sum does not fit its type");
    check(job, HOW(SUM, INT8), (int8_t[]){1, 127, 5, 1, 9, 5, 1, -9, 5}, 3, 1,
          (int8_t[]){3, 127, 15});
}

RMC_JOB_BASIC_TEST(allreduce, treats_nan_zero_and_infinity_as_ieee_754_does, RANK_COUNT)
{
    start_rest(job);
    GIVES(HOW(SUM, FLOAT), float, 0.5F, 0.25F, -2, -1.25F);
    GIVES(HOW(SUM, DOUBLE), double, 1e308, 1e308, 1e308, INFINITY);
    GIVES(HOW(MIN, DOUBLE), double, 0.0, -0.0, 0.0, -0.0);
    GIVES(HOW(MAX, DOUBLE), double, -0.0, 0.0, -0.0, 0.0);
    GIVES(HOW(MIN, FLOAT), float, 2, -INFINITY, -3, -INFINITY);
    GIVES(HOW(MAX, FLOAT), float, -2, -1, -3, -1);
    GIVES(HOW(MIN, DOUBLE), double, NAN, 1, 2, NAN);
    GIVES(HOW(MAX, DOUBLE), double, 1, NAN, 2, NAN);
}

typedef struct located {
    double value;
    uint64_t rank;
} located_t;

static void keep_the_least(void *into, const void *from, size_t count, void *calls)
{
    located_t *least = into;
    const located_t *other = from;

    HOLDS((uintptr_t)into % _Alignof(max_align_t) == 0 &&
          (uintptr_t)from % _Alignof(max_align_t) == 0);
    ++*(unsigned *)calls;
    for (size_t i = 0; i < count; i++)
        least[i] = other[i].value < least[i].value ? other[i] : least[i];
}

RMC_JOB_TEST(reduce, runs_a_callback_and_answers_only_the_root, RANK_COUNT)
{
    static const located_t items[RANK_COUNT][2] = {
        {{3, 0}, {1, 0}}, {{4, 1}, {2, 1}}, {{2, 2}, {3, 2}}};
    unsigned calls = 0;
    rmc_reduction_t how = {RMC_REDUCE_CALLBACK, 0, sizeof(located_t), keep_the_least, &calls};

    start_rest(job);
    for (uint32_t root = 0; root < RANK_COUNT; root++) {
        for (int slot = 0; slot < RANK_COUNT; slot++)
            OK(rmc_reduce_notify(job->nodes[slot], "r", root, items[slot], 2, &how, NULL, record,
                                 &reduced[slot], PATIENCE));
        await_all(job, 0);
        expect_bytes(&reduced[root], (located_t[]){{2, 2}, {1, 0}}, sizeof items[0]);
        EQUAL(reduced[0].answers + reduced[1].answers + reduced[2].answers, 1);
    }
    EQUAL(calls, RANK_COUNT * (RANK_COUNT - 1));
}

RMC_JOB_BASIC_TEST(allreduce, takes_the_largest_array_whose_partial_sums_wrap, RANK_COUNT)
{
    enum { COUNT = 1500000 - RMC_SERVICE_OVERHEAD };
    int8_t *items = malloc((size_t)RANK_COUNT * COUNT);

    for (int slot = 0; slot < RANK_COUNT; slot++)
        start_configured(
            job, slot,
            "{\"max_message_size\": 1500000, \"channel_defaults\": {\"log_size\": 262144}}");
    for (size_t i = 0; i < COUNT; i++) {
        items[i] = (int8_t)pattern(1, i);
        items[COUNT + i] = 100;
        items[2 * (size_t)COUNT + i] = -100;
    }
    for (int round = 0; round < 2; round++)
        check(job, HOW(SUM, INT8), items, COUNT, 1, items);
    EQUAL(rmc_allreduce(job->nodes[0], "r", items, COUNT + 1, HOW(SUM, INT8), NULL, NULL, 1),
          RMC_EMSGSIZE);
    free(items);
}

RMC_JOB_BASIC_TEST(allreduce, calls_that_differ_fail_every_rank, RANK_COUNT)
{
    static const int64_t items[2];
    const rmc_reduction_t *others[] = {HOW(SUM, INT64), HOW(MAX, INT64), HOW(SUM, UINT64)};

    start_rest(job);
    for (int round = 0; round < 3; round++) {
        for (int slot = 0; slot < RANK_COUNT; slot++)
            OK(rmc_allreduce_notify(job->nodes[slot], "r", items, slot == 2 && round == 0 ? 2 : 1,
                                    others[slot == 2 ? round : 0], NULL, record, &reduced[slot],
                                    RMC_FOREVER));
        await_all(job, RMC_EINVAL);
        SAME_TEXT(reduced[1].text,
                  "rank 0, rank 2: the calls differ in root, order, count, type or operation");
    }
    for (uint32_t slot = 0; slot < RANK_COUNT; slot++)
        OK(rmc_reduce_notify(job->nodes[slot], "r", slot / 2 * 2, items, 1, others[0], NULL, record,
                             &reduced[slot], slot == 0 ? BRIEF : RMC_FOREVER));
    await_all(job, RMC_EINVAL);
    GIVES(others[0], int64_t, 1, 2, 3, 6);
}

RMC_JOB_BASIC_TEST(allreduce, invalid_calls_are_refused, 2)
{
    rmc_node_t *node = start(job, 0);
    const rmc_reduction_t *invalid[] = {
        NULL,
        &(rmc_reduction_t){.type = RMC_TYPE_INT8},
        HOW(SUM, BOOL),
        HOW(SUM, STRING),
        HOW(OR, FLOAT),
        HOW(CALLBACK, INT8),
        &(rmc_reduction_t){.op = RMC_REDUCE_CALLBACK, .combine = keep_the_least},
        &(rmc_reduction_t){RMC_REDUCE_SUM, RMC_TYPE_INT8, .combine = keep_the_least},
    };
    rmc_result_t *result;
    int64_t item = 5;

    for (size_t i = 0; i < sizeof invalid / sizeof invalid[0]; i++)
        EQUAL(rmc_allreduce(node, "r", &item, 1, invalid[i], NULL, NULL, 1), RMC_EINVAL);
    EQUAL(rmc_allreduce(node, "r", NULL, 1, HOW(SUM, INT64), NULL, NULL, 1), RMC_EINVAL);
    EQUAL(rmc_allreduce(node, "r", &item, SIZE_MAX / 8 + 2, HOW(SUM, INT64), NULL, NULL, 1),
          RMC_EMSGSIZE);
    EQUAL(rmc_reduce(node, "r", 1, &item, 1, HOW(SUM, INT64), AMONG(0), NULL, 1), RMC_EINVAL);
    OK(rmc_reduce(node, "r", 0, &item, 1, HOW(SUM, INT64), AMONG(0), &result, PATIENCE));
    EQUAL(*(const int64_t *)result->answers[0].data, 5);
    rmc_result_free(result);
}
