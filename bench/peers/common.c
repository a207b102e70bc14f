#include "race.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

race_t race_parse(int argc, char **argv)
{
    const char *rank = getenv("RMCAST_RANK");

    if (argc != 6 || rank == NULL)
        errx(2, "run this through bench/compare.py");
    race_t race = {
        .rank = (unsigned)strtoul(rank, NULL, 10),
        .ranks = (unsigned)strtoul(argv[2], NULL, 10),
        .one_host = getenv("ONE_HOST") != NULL,
        .is_ping = strcmp(argv[3], "ping") == 0,
        .is_all_to_all = strcmp(argv[3], "all") == 0,
        .size = strtoul(argv[4], NULL, 10),
        .seconds = strtod(argv[5], NULL),
    };
    if (race.ranks < 2 || race.ranks > 32 || race.size < 16 || race.size > 1000000)
        errx(2, "it takes 2 to 32 ranks, and messages of 16 to 1,000,000 bytes");
    return race;
}

const char *race_address(const race_t *race, unsigned rank)
{
    static char text[32];
    snprintf(text, sizeof text, "10.77.0.%u", race->one_host ? 1 : rank + 1);
    return text;
}

double race_now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

void *race_allocate(size_t size)
{
    void *memory = aligned_alloc(64, (size + 63) / 64 * 64);
    if (memory == NULL)
        errx(1, "out of memory");
    return memset(memory, 0, size);
}

void race_print_rate(uint64_t messages, double seconds)
{
    printf("{\"messages_per_s\": %.1f}\n", (double)messages / seconds);
    fflush(stdout);
}

static int compare(const void *a, const void *b)
{
    double difference = *(const double *)a - *(const double *)b;
    return (difference > 0) - (difference < 0);
}

void race_print_trips(double *trips, size_t count)
{
    qsort(trips, count, sizeof *trips, compare);
    printf("{\"p50_us\": %.3f}\n", trips[count / 2] * 1e6);
    fflush(stdout);
}
