/* The fragments in docs/services.md. */
#include "docs/fixture.h"

enum { TAG_LOAD = RMC_TAG_FIRST };

static char stored[16];

static void store(uint32_t rank, const void *data, size_t size)
{
    memcpy(stored + rank, data, size);
}

PAGE_TEST(services, stores_what_it_gathers, 1)
{
    rmc_node_t *node = rmc_job_start(job, 0, NULL);
    const char address[] = "here";
    size_t size = sizeof address;
#include "services/results-1.inc"
    cr_assert_str_eq(stored, "here");
}

static double measure(void)
{
    return 0.5;
}

#include "services/requests-1.inc"

PAGE_TEST(services, asks_for_the_load, 2)
{
    rmc_node_t *head = rmc_job_start(job, 0, NULL);
    rmc_node_t *daemon = start_threaded(job, 1);
    rmc_result_t *one;
    rmc_result_t *all;
#include "services/requests-2.inc"
    cr_assert_eq(*(const double *)one->answers[0].data, 0.5);
    cr_assert(all->count == 1 && all->answers[0].size == sizeof(double));
    rmc_result_free(one);
    rmc_result_free(all);
}

static int last_code;

static void keep_last_code(const rmc_result_t *result, void *arg)
{
    (void)arg;
    if (result->count == 3)
        memcpy(&last_code, result->answers[2].data, sizeof last_code);
}

PAGE_TEST(services, gathers_in_a_groups_order, 3)
{
    rmc_node_t *node = rmc_job_start(job, 2, NULL);
    rmc_group_t *group;
    rmc_result_t *result;
    int code = 2;

    check(rmc_group_create((uint32_t[]){2, 0, 1}, 3, &group));
    for (int rank = 0; rank < 2; rank++)
        check(rmc_gather_notify(
            start_threaded(job, rank), "exit codes", 2, &rank, sizeof rank,
            &(rmc_collective_opts_t){.struct_size = sizeof(rmc_collective_opts_t), .group = group},
            keep_last_code, NULL, 30000));
    rmc_group_free(group);
#include "services/groups-1.inc"
    keep_last_code(result, NULL);
    cr_assert_eq(last_code, 1);
    rmc_result_free(result);
}

PAGE_TEST(services, sums_an_array, 1)
{
    rmc_node_t *node = rmc_job_start(job, 0, NULL);
    rmc_result_t *result;
    int64_t cores = 8;
    int64_t free_bytes = 1000;
#include "services/reductions-1.inc"
    cr_assert(totals[0] == 8 && totals[1] == 1000);
    rmc_result_free(result);
}
