/* A benchmark's node, and the ways to send, receive and drive it. */
#ifndef RMC_BENCH_RANK_H
#define RMC_BENCH_RANK_H

#include "workload.h"

#include <stdatomic.h>

#define RANK_SIZES 1024U

typedef struct rank {
    const workload_t *workload;
    rmc_node_t *node;
    struct event_base *base;
    bool oversubscribed; /* there are more ranks than processors */
    bool echoes;         /* the rank answers each message */
    rmc_name_t peer;     /* for direct messages */

    rmc_channel_t **out, **in;
    unsigned next_channel, next_tag, next_size;
    size_t sizes[RANK_SIZES]; /* taken in turn */
    uint64_t bytes_sent;
    rmc_handle_t handle; /* for puts and gets, whose completions count as `received` */
    uint8_t *payload;
    rmc_buffer_t buffer;
    rmc_message_t *message;

    _Atomic uint64_t received;
    _Atomic unsigned departures;
    uint64_t checksum;
    double *arrivals; /* if set, gets the time of each message */
} rank_t;

int rank_must(int rc, const char *what);

/* In seconds. */
double rank_now(void);
void rank_sort(double *values, size_t count);

/* Sorts the times, in seconds, and fills in the percentiles. */
void rank_summarise(double *times, size_t count, result_t *result);

/* As calloc, but ends the process when memory runs out. */
void *rank_allocate(size_t count, size_t size);

void rank_start(rank_t *rank, const workload_t *workload, unsigned number);
void rank_open_out(rank_t *rank, const char *prefix, unsigned receivers);
void rank_open_in(rank_t *rank, const char *prefix);
void rank_share_region(rank_t *rank, bool owns);
void rank_stop(rank_t *rank);

void rank_send(rank_t *rank);

/* Receives some messages, or waits a little for them. */
void rank_step(rank_t *rank);

/* Receives until rank_now() has reached `time`. */
void rank_step_until(rank_t *rank, double time);

#endif
