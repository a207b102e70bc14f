/* For tests of delay: a stream with a chosen log, fed at a steady rate while its receivers are
 * watched. */
#ifndef TESTS_SIM_STEADY_H
#define TESTS_SIM_STEADY_H

#include "fixture.h"

/* The most that a sick host may delay the others, on a network that is otherwise perfect. */
#define STEADY_DELAY_MAX_NS (250 * RMC_MS)
#define STEADY_INTERVAL_NS (20 * RMC_MS)

/* As fixture_start with one rank on each host, but rank 0's stream has these options. Every
 * receiver has had one message. */
sim_t *steady_start(sim_opts_t opts, size_t log_size, unsigned evict_after_ms);

/* Sends 1,000 bytes each interval. Returns the longest that a message took to reach a receiver
 * other than `except`, which may be NULL. A message that has yet to arrive counts with its age. */
uint64_t steady_send(sim_t *sim, uint64_t duration_ns, const sim_process_t *except);

/* Fails the test unless each receiver but `except` has all of the stream, and no loss event. */
void steady_expect_all(const sim_t *sim, const sim_process_t *except);

/* The receiver that relays to the most others. */
sim_process_t *steady_busiest_relay(const sim_t *sim);
/* A receiver that relays to nobody, and gets the stream from a relay. */
sim_process_t *steady_relayed_leaf(const sim_t *sim);

#endif
