/* A stream that rank 0, on host 1, keeps sending to a rank on each further host. */
#ifndef RMC_TESTS_NETWORKS_TRAFFIC_H
#define RMC_TESTS_NETWORKS_TRAFFIC_H

#include "faults/suite.h"

typedef struct traffic {
    int hosts;
    actor_t *actors[RANKS]; /* by rank */
} traffic_t;

/* Returns once the stream flows, with `rate` messages a second. Every actor has the hook, which may
 * be NULL. */
traffic_t traffic_start(int hosts, uint32_t rate, hook_fn *each_turn);

/* Waits until every receiver has had some more. */
void traffic_await_flow(const traffic_t *traffic);

/* The longest that a message has taken to any receiver since the last call. */
uint64_t traffic_worst_delay_ms(const traffic_t *traffic);

/* Requires that every receiver has had every message, and that no node has been given up. */
void traffic_end(const traffic_t *traffic);

/* The bytes that the host has received on the interface. */
uint64_t traffic_bytes_in(rmc_lab_t *lab, int host, const char *interface);

#endif
