/* What the scripted tests share: one sender and its receivers, each on a host of its own. */
#ifndef TESTS_SIM_FIXTURE_H
#define TESTS_SIM_FIXTURE_H

#include "promises.h"

#include <criterion/criterion.h>

/* Rank 0 sends on channel 0, and every other rank below `ranks` receives there. All are ready. */
sim_t *scene_start(const sim_opts_t *opts, unsigned ranks);

/* A process with channel 0 open, and a receive posted if it is open to receive. */
sim_process_t *scene_join(sim_t *sim, unsigned host, uint32_t rank, unsigned direction);
void scene_open(sim_process_t *process, unsigned channel, unsigned direction);

/* Both fail the test at a broken promise. */
void scene_settle(sim_t *sim, uint64_t within_ns);
void scene_end(sim_t *sim);

sim_stream_t *scene_stream(const sim_t *sim);
/* How many of the stream's messages the process has had. */
uint64_t scene_received(const sim_process_t *process, const sim_stream_t *stream);
unsigned scene_events(const sim_process_t *process, rmc_event_kind_t kind);
rmc_stats_t scene_stats(sim_process_t *process);

typedef struct scene_datagram {
    bool is_data; /* the rest is set */
    bool is_repair;
    uint64_t offset; /* from the start of the stream */
    size_t size;     /* 0: a probe */
} scene_datagram_t;

scene_datagram_t scene_inspect(const sim_packet_t *packet);

#endif
