/* One seed: a random job makes random calls under random faults, and is then healed. */
#ifndef TESTS_SIM_RANDOM_RUN_H
#define TESTS_SIM_RANDOM_RUN_H

#include "world.h"

static inline uint64_t sim_one_of(sim_t *sim, const uint64_t *choices, size_t count)
{
    return choices[sim_random(sim, count)];
}

#define ONE_OF(sim, ...)                                                                           \
    sim_one_of(sim, (uint64_t[]){__VA_ARGS__}, RMC_COUNT(((uint64_t[]){__VA_ARGS__})))

/* Returns the world as it ended, for the caller to ask about and destroy. With `tree`, streams use
 * relays and the job is larger. */
sim_t *sim_random_run(uint64_t seed, bool tree);
/* The same with a fabric beside UDP, which has faults of its own. */
sim_t *sim_random_run_on_fabric(uint64_t seed, bool tree);
/* The same on two networks, either of which may fail, among hosts whose addresses change. */
sim_t *sim_random_run_on_two_networks(uint64_t seed, bool tree);

/* Runs the seeds that the environment asks for, and fails the test if one fails. */
void sim_run_seeds(sim_t *(*run)(uint64_t seed, bool tree), bool tree, uint64_t usual_count);

#endif
