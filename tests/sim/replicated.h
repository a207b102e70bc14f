/* A job in a large-scale simulation in which every node keeps a copy of some state on one agreed
 * channel. The job forms and makes updates; then the leader and others are killed, and restarted.
 */
#ifndef TESTS_SIM_REPLICATED_H
#define TESTS_SIM_REPLICATED_H

#include "census.h"

/* Packets are the datagrams that all nodes have sent, for each member. A multicast counts once. */
typedef struct replicated {
    uint64_t form_ns; /* until every node has a view of all */
    double form_packets;
    uint64_t update_ns;    /* the mean, from a follower's send until every member has the update */
    double update_packets; /* for one update that shares none with another, less the idle rate */
    uint64_t leader_ns;    /* from the kills until every survivor has the next leader */
    uint64_t rejoin_ns;    /* from the restarts until every node has a view of all */
    char failure[500];     /* empty if the copies were equal at each stage, and nothing was lost */
} replicated_t;

/* Uses all but `spread_ns` and `log_size`. The leader is killed, and `kills` more, of which one
 * votes. There are 6 nodes at least beside those. */
replicated_t replicated_measure(const census_opts_t *opts);

#endif
