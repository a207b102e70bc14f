#ifndef RMC_TESTS_FAULTS_BROADCAST_H
#define RMC_TESTS_FAULTS_BROADCAST_H

#include "faults/actor.h"

/* Rank 0 on host 1 sends to a rank on each further host. Returns the last receiver. */
actor_t *broadcast(int hosts, role_t role, actor_t **sender);

#endif
