/* How long rmc_node_create takes, with the config in RMCAST_CONFIG. Prints the median and the worst
 * of 21 runs, and the first, which also loads libcrypto's providers. */
#include <rmcast/rmcast.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define RUNS 21

static double now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(void)
{
    double took_ms[RUNS];

    for (int run = 0; run < RUNS; run++) {
        rmc_node_t *node;
        double start_ms = now_ms();
        if (rmc_node_create(NULL, &node) != 0)
            return EXIT_FAILURE;
        took_ms[run] = now_ms() - start_ms;
        rmc_node_close(node, 0);
    }
    double first_ms = took_ms[0];
    qsort(took_ms, RUNS, sizeof *took_ms, compare);
    printf("first %.2f ms, median %.2f ms, worst %.2f ms\n", first_ms, took_ms[RUNS / 2],
           took_ms[RUNS - 1]);
    return EXIT_SUCCESS;
}
