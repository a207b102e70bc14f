/* Takes one job of any size through forming, idling and broadcasting in a large-scale simulation,
 * and counts what that costs each node. Rank 0 sends on one channel, and all the others receive. */
#ifndef TESTS_SIM_CENSUS_H
#define TESTS_SIM_CENSUS_H

#include "world.h"

#define CENSUS_SMALL_SIZE 64
#define CENSUS_STEADY_SIZE 1024
#define CENSUS_STEADY_MESSAGES 100 /* in one second */
#define CENSUS_BULK_SIZE 50000
#define CENSUS_BULK_MESSAGES 20

typedef struct census_opts {
    uint64_t seed;
    unsigned nodes; /* at least 2 more than `kills` */
    unsigned per_host;
    bool no_multicast;  /* the network drops it, and the nodes have to find that out */
    unsigned loss;      /* per thousand */
    unsigned kills;     /* during a further bulk broadcast; the busiest receivers die */
    uint64_t spread_ns; /* the nodes start in random order within this time */
    size_t log_size;
    const char *config; /* as in sim_opts_t */
} census_opts_t;

typedef struct census_figure {
    double mean, max;
    uint32_t max_rank;
} census_figure_t;

/* Packets are datagrams sent and received, by one node. */
typedef struct census {
    uint64_t form_ns; /* from the last start until every channel is ready and every list whole */
    uint64_t small_ns, bulk_ns; /* from the first send until the drain succeeds */
    uint64_t steady_ns;         /* the mean of that, for the steady messages */
    uint64_t recover_ns;        /* the same for the broadcast with kills */
    census_figure_t form_packets;
    census_figure_t idle_packets, steady_packets; /* each second */
    census_figure_t bulk_packets;
    census_figure_t heap_bytes, all_bytes; /* peaks; the second includes the whole of each ring */
    census_figure_t resident_bytes; /* the heap's peak, and the pages that rings hold in the end */
    char failure[500];              /* empty if every node got every message */
} census_t;

/* The hosts and the network of such a job, with no process yet. */
sim_t *census_create_world(const census_opts_t *opts);

census_t census_take(const census_opts_t *opts);

#endif
