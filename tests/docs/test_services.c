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
