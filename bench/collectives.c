/* Times back-to-back barriers and allgathers. Every rank of a job runs it, and rank 0 prints the
 * microseconds for each:  collectives [COUNT [BYTES]]
 * Compiled with RMC_BENCH_MPI, it does the same on MPI. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static int rank, ranks;
static char *mine;
static size_t contribution_size;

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

#ifdef RMC_BENCH_MPI
#include <mpi.h>

static char *all;

static void join(void)
{
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    require((all = malloc(contribution_size * ranks)) != NULL, "out of memory");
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
        collective();
    }
    return (now_us() - start_us) / (double)count;
}

int main(int argc, char **argv)
{
    long count = argc > 1 ? strtol(argv[1], NULL, 10) : 5000;
    contribution_size = argc > 2 ? strtoul(argv[2], NULL, 10) : 256;
    require(count > 0 && contribution_size > 0 && (mine = calloc(1, contribution_size)) != NULL,
            "usage: collectives [COUNT [BYTES]]");

    join();
    time_each(allgather, count / 4 + 1);
    double barrier_us = time_each(barrier, count);
    double allgather_us = time_each(allgather, count);
    if (rank == 0)
        printf("%.1f %.1f\n", barrier_us, allgather_us);
    leave();
    free(mine);
    return 0;
}
