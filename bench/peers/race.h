/* One workload for every library. Rank 0 leads: what it sends reaches all the others, and what they
 * send reaches it or, all to all, everyone. Each contender supplies the four calls below; hosts.sh
 * starts the ranks. */
#ifndef RMC_BENCH_RACE_H
#define RMC_BENCH_RACE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct race {
    unsigned rank, ranks;
    bool one_host;
    bool is_ping, is_all_to_all;
    size_t size;
    double seconds;
} race_t;

void contender_open(const race_t *race);
/* Returns false if it cannot take the message yet. */
bool contender_send(const void *data, size_t size);
/* Passes what has come to race_receive. Returns whether it found anything to do. */
bool contender_poll(void);
/* The process ends afterwards. */
void contender_close(void);

void race_receive(const void *data, size_t size);

/* all_to_all.c */
void race_all_to_all(const race_t *chosen, void (*poll_once)(void));
void race_receive_from_any(const void *data, size_t size);

/* common.c: what MPI, which cannot be polled, shares with the rest. */

#define RACE_TRIPS_MAX (1U << 22)

/* Reads "--ranks N rate|ping|all BYTES SECONDS" and the environment. */
race_t race_parse(int argc, char **argv);

/* The address of a rank's host. The text lasts until the next call. */
const char *race_address(const race_t *race, unsigned rank);

double race_now(void);
void *race_allocate(size_t size);

/* Reads every cache line, as a program that used the message would. */
static inline void race_touch(const void *data, size_t size)
{
    for (size_t at = 64; at < size; at += 64)
        (void)((const volatile uint8_t *)data)[at];
}

void race_print_rate(uint64_t messages, double seconds);
void race_print_trips(double *trips, size_t count);

#endif
