/* A job in a large-scale simulation in which every node sends to all the others once a second, and
 * what that costs each of them. */
#ifndef TESTS_SIM_BEATS_H
#define TESTS_SIM_BEATS_H

#include "census.h"

#define BEATS_SIZE 256

typedef struct beats {
    census_figure_t packets_sent; /* each second */
    census_figure_t wire_share; /* the bytes that a node receives, over the payloads that it gets */
    /* The peak of heap and rings, less what the node held before anyone sent, for each sender. */
    census_figure_t bytes_per_sender;
    uint64_t worst_delay_ns;
    char failure[500]; /* empty if every node got every message */
} beats_t;

/* Uses `seed`, `nodes`, `per_host`, `no_multicast`, `loss` and `config`. */
beats_t beats_measure(const census_opts_t *opts);

#endif
