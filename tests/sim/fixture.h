/* What the scripted tests share: one sender and its receivers, each on a host of its own. */
#ifndef TESTS_SIM_FIXTURE_H
#define TESTS_SIM_FIXTURE_H

#include "promises.h"

#include <criterion/criterion.h>

/* Rank 0 sends on channel 0, and every other rank below `ranks` receives there. All are ready. */
sim_t *fixture_start(const sim_opts_t *opts, unsigned ranks);

typedef enum fixture_shape {
    FIXTURE_FLAT,  /* 8 hosts, and an overlay of depth one */
    FIXTURE_DEEP,  /* 8 hosts with relays, and an overlay of depth three */
    FIXTURE_LARGE, /* 40 hosts that start together */
    FIXTURE_SHAPES
} fixture_shape_t;

/* As fixture_start, with one rank on each host, and rank 0 as the root. `opts.hosts` is the number
 * of further hosts, which are empty and which no list names. Later processes list the job's hosts.
 */
sim_t *fixture_start_shape(fixture_shape_t shape, sim_opts_t opts);

/* Sets the list of hosts for the processes that start from now on. */
void fixture_list_hosts(sim_t *sim, unsigned first, unsigned count);

/* A process with channel 0 open, and a receive posted if it is open to receive. */
sim_process_t *fixture_join(sim_t *sim, unsigned host, uint32_t rank, unsigned direction);
void fixture_open(sim_process_t *process, unsigned channel, unsigned direction);

/* Rank 0 sends so many messages of 1,000 bytes, and the job settles. */
void fixture_flow(sim_t *sim, uint64_t count);

/* Sends one direct message to the process with that rank and index. */
sim_stream_t *fixture_write_to(sim_process_t *process, uint32_t rank);

/* Both fail the test at a broken promise. */
void fixture_settle(sim_t *sim, uint64_t within_ns);
void fixture_end(sim_t *sim);

sim_stream_t *fixture_stream(const sim_t *sim);
/* How many of the stream's messages the process has received. */
uint64_t fixture_received(const sim_process_t *process, const sim_stream_t *stream);
unsigned fixture_events(const sim_process_t *process, rmc_event_kind_t kind);
rmc_stats_t fixture_stats(sim_process_t *process);

/* For `on_log` in sim_opts_t: keeps the debug lines of each process. */
void fixture_keep_trace(rmc_log_level_t level, const char *text, void *process);
/* The lines kept for the process, each ended by a newline. */
const char *fixture_trace(const sim_process_t *process);
unsigned fixture_count_in_trace(const sim_process_t *process, const char *text);
/* Fails the test unless those lines contain the text. */
RMC_PRINTF(2, 3) void fixture_expect_trace(const sim_process_t *process, const char *format, ...);

typedef struct fixture_datagram {
    bool is_data; /* the rest is set */
    bool is_repair;
    uint64_t offset; /* from the start of the stream */
    size_t size;     /* 0: a probe */
} fixture_datagram_t;

/* A bundle counts as one datagram, with the first offset and the sum of the sizes. */
fixture_datagram_t fixture_inspect(const sim_packet_t *packet);

#endif
