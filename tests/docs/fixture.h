/* The manual's fragments are included from its pages, each in a test that sets up its variables and
 * checks its effects. tools/snippets.py says how they are named. */
#ifndef RMC_TESTS_DOCS_FIXTURE_H
#define RMC_TESTS_DOCS_FIXTURE_H

#include "support/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PATIENCE RMC_JOB_PATIENCE_MS

#define ON_ONE_HOST(X, ...) X(shm, "shm", false, "{}", __VA_ARGS__)
#define PAGE_TEST(page, name, size) RMC_JOB_TEST_OVER(ON_ONE_HOST, page, name, size)

static inline void check(int rc)
{
    cr_assert_geq(rc, 0, "%s", rmc_strerror(rc));
}

/* Starts a node that needs no driving. */
static inline rmc_node_t *start_threaded(rmc_job_t *job, int slot)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    opts.thread = true;
    return rmc_job_start(job, slot, &opts);
}

static inline rmc_channel_t *open_ready(rmc_node_t *node, const char *name, unsigned direction)
{
    rmc_channel_t *channel;
    check(rmc_channel_open(node, name, direction, NULL, &channel));
    check(rmc_channel_sync(channel, PATIENCE));
    return channel;
}

#endif
