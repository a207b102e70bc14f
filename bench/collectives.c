/* Times back-to-back barriers, allgathers of BYTES from each rank, and sums of ITEMS 8-byte
 * integers. Every rank of a job runs it, and rank 0 prints the microseconds for each:
 *   collectives [COUNT [BYTES [ITEMS]]]
 * Compiled with RMC_BENCH_MPI, it does the same on MPI. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static int rank, ranks;
static char *mine;
static size_t contribution_size;
static int64_t *terms;
static size_t term_count;

static void require(int holds, const char *what)
{
    if (!holds) {
        fprintf(stderr, "collectives: rank %d: %s\n", rank, what);
        exit(1);
    }
}

static void check(const char *contribution, int from)
{
    require(contribution[0] == (char)(mine[0] - rank + from), "a contribution is wrong");
}

static void check_sum(const int64_t *sums)
{
    require(sums[0] == (terms[0] - rank) * ranks + (int64_t)ranks * (ranks - 1) / 2,
            "a sum is wrong");
}

#ifdef RMC_BENCH_MPI
#include <mpi.h>

static char *all;
static int64_t *sums;

static void join(void)
{
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    require((all = malloc(contribution_size * ranks)) != NULL, "out of memory");
    require((sums = calloc(term_count, sizeof *sums)) != NULL, "out of memory");
}

static void barrier(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
}

static void allgather(void)
{
    MPI_Allgather(mine, (int)contribution_size, MPI_BYTE, all, (int)contribution_size, MPI_BYTE,
                  MPI_COMM_WORLD);
    for (int i = 0; i < ranks; i++)
        check(all + i * contribution_size, i);
}

static void allreduce(void)
{
    MPI_Allreduce(terms, sums, (int)term_count, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    check_sum(sums);
}

static void leave(void)
{
    MPI_Finalize();
}
#else
#include <rmcast/rmcast.h>

#define TIMEOUT_MS 30000

static rmc_node_t *node;

static void join(void)
{
    require(rmc_node_create(NULL, &node) == 0, "cannot create a node");
    rank = (int)rmc_node_name(node).rank;
    ranks = (int)rmc_node_size(node);
}

static void barrier(void)
{
    int rc = rmc_barrier(node, "bench", NULL, NULL, TIMEOUT_MS);
    require(rc == 0, rmc_strerror(rc));
}

static void allgather(void)
{
    rmc_result_t *result;
    int rc = rmc_allgather(node, "bench", mine, contribution_size, NULL, &result, TIMEOUT_MS);
    require(rc == 0, rmc_strerror(rc));
    for (int i = 0; i < ranks; i++)
        check(result->answers[i].data, i);
    rmc_result_free(result);
}

static void allreduce(void)
{
    static const rmc_reduction_t sum = {.op = RMC_REDUCE_SUM, .type = RMC_TYPE_INT64};
    rmc_result_t *result;
    int rc = rmc_allreduce(node, "bench", terms, term_count, &sum, NULL, &result, TIMEOUT_MS);
    require(rc == 0, rmc_strerror(rc));
    check_sum(result->answers[0].data);
    rmc_result_free(result);
}

static void leave(void)
{
    rmc_node_close(node, TIMEOUT_MS);
}
#endif

static double now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static double time_each(void (*collective)(void), long count)
{
    barrier();
    double start_us = now_us();
    for (long i = 0; i < count; i++) {
        mine[0] = (char)(i + rank);
        terms[0] = i + rank;
        collective();
    }
    return (now_us() - start_us) / (double)count;
}

int main(int argc, char **argv)
{
    long count = argc > 1 ? strtol(argv[1], NULL, 10) : 5000;
    contribution_size = argc > 2 ? strtoul(argv[2], NULL, 10) : 256;
    term_count = argc > 3 ? strtoul(argv[3], NULL, 10) : 1;
    require(count > 0 && contribution_size > 0 && term_count > 0,
            "usage: collectives [COUNT [BYTES [ITEMS]]]");
    mine = calloc(1, contribution_size);
    terms = calloc(term_count, sizeof *terms);
    require(mine != NULL && terms != NULL, "out of memory");

    join();
    time_each(allgather, count / 4 + 1);
    double barrier_us = time_each(barrier, count);
    double allgather_us = time_each(allgather, count);
    double allreduce_us = time_each(allreduce, count);
    if (rank == 0)
        printf("%.1f %.1f %.1f\n", barrier_us, allgather_us, allreduce_us);
    leave();
    free(mine);
    free(terms);
    return 0;
}
