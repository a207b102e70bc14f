/* The UDP port of a job whose config names none. Each rank says which of some candidates are taken
 * on its host, and rank 0 picks one that is free on all. */
#ifndef RMC_BOOTSTRAP_PORTS_H
#define RMC_BOOTSTRAP_PORTS_H

#include <stdint.h>

#define RMC_PORT_CANDIDATES 128U

/* A bit for each candidate. It crosses between machines as it is. */
typedef struct rmc_port_set {
    uint8_t bits[RMC_PORT_CANDIDATES / 8];
} rmc_port_set_t;

rmc_port_set_t rmc_ports_find_taken(void);
void rmc_ports_add(rmc_port_set_t *set, const rmc_port_set_t *more);

/* 0 if all are taken. */
uint16_t rmc_ports_choose(const rmc_port_set_t *taken, uint64_t random);

#endif
