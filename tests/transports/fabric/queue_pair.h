/* Breaks connections of the real verbs provider. */
#ifndef RMC_TESTS_FABRIC_QUEUE_PAIR_H
#define RMC_TESTS_FABRIC_QUEUE_PAIR_H

#include <stdbool.h>

/* Whether the queue pair that this process connected last has been neither broken nor destroyed. */
bool queue_pair_is_connected(void);

/* Moves that queue pair to the error state. No other thread may be driving its node. */
void queue_pair_force_error(void);

#endif
