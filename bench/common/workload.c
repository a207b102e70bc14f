#include "rank.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#define TRIPS_MAX (1U << 23)

typedef struct sender {
    _Alignas(128) rank_t *rank;
    double seconds;
    uint64_t count;
    pthread_t thread;
    rank_t own; /* a thread's own position among the channels and sizes */
} sender_t;

static void *send_for(void *arg)
{
    sender_t *sender = arg;
    const workload_t *workload = sender->rank->workload;
    uint64_t stride = workload->size > 4096 ? 1 : 256;

    for (double end = rank_now() + sender->seconds; rank_now() < end; sender->count += stride) {
        for (uint64_t i = 0; i < stride; i++)
            rank_send(sender->rank);
        /* Completions run only when the node is driven. */
        if (workload->send == SEND_NOTIFY && workload->drive != DRIVE_THREAD)
            rank_must(rmc_progress(sender->rank->node, 0), "progress");
    }
    return NULL;
}

static uint64_t send_from_threads(rank_t *rank, double seconds)
{
    unsigned threads = rank->workload->threads;
    sender_t *senders = aligned_alloc(_Alignof(sender_t), threads * sizeof *senders);
    uint64_t count = 0;

    if (senders == NULL)
        abort();
    for (sender_t *sender = senders; sender < senders + threads; sender++) {
        *sender = (sender_t){.rank = &sender->own, .seconds = seconds, .own = *rank};
        if (pthread_create(&sender->thread, NULL, send_for, sender) != 0)
            rank_must(RMC_ESYSTEM, "starting a thread");
    }
    for (sender_t *sender = senders; sender < senders + threads; sender++) {
        pthread_join(sender->thread, NULL);
        count += sender->count;
        rank->bytes_sent += sender->own.bytes_sent;
    }
    free(senders);
    return count;
}

/* Returns how many messages went, once every receiver has consumed them all. */
static uint64_t send_and_drain(rank_t *rank, double seconds)
{
    const workload_t *workload = rank->workload;
    sender_t sender = {.rank = rank, .seconds = seconds};

    rank->bytes_sent = 0;
    if (workload->send >= SEND_PUT)
        rank->received = 0;
    if (workload->threads > 1)
        sender.count = send_from_threads(rank, seconds);
    else
        send_for(&sender);

    while (workload->send >= SEND_PUT && rank->received < sender.count)
        rank_step(rank);
    for (unsigned i = 0; i < workload->channels; i++)
        rank_must(rmc_channel_drain(rank->out[i], RMC_FOREVER), "drain");
    return sender.count;
}

static void measure_rate(rank_t *rank, result_t *result)
{
    send_and_drain(rank, rank->workload->warm_seconds);

    double start = rank_now();
    uint64_t count = send_and_drain(rank, rank->workload->seconds);
    double took = rank_now() - start;
    result->messages_per_s = (double)count / took;
    result->bytes_per_s = (double)rank->bytes_sent / took;
}

static void measure_trips(rank_t *rank, result_t *result)
{
    double *trips = rank_allocate(TRIPS_MAX, sizeof *trips);
    double start = rank_now();
    double sent = start;
    size_t count = 0;

    do {
        rank_send(rank);
        while (rank->received < (count + 1) * (rank->workload->ranks - 1))
            rank_step(rank);
        double answered = rank_now();
        trips[count++] = answered - sent;
        sent = answered;
        if (rank->workload->pause_seconds > 0) {
            rank_step_until(rank, answered + rank->workload->pause_seconds);
            sent = rank_now();
        }
    } while (count < TRIPS_MAX && sent - start < rank->workload->seconds);

    rank_summarise(trips, count, result);
    result->messages_per_s = (double)count / (sent - start);
    free(trips);
}

/* Each round trip is timed from when its message was due, so a stall counts against every message
 * that it delays. */
static void measure_paced(rank_t *rank, result_t *result)
{
    double rate = rank->workload->rate;
    size_t count = (size_t)(rate * rank->workload->seconds) + 1;
    double *trips = rank_allocate(count, sizeof *trips);

    /* A fabric connects at the first message. */
    rank_send(rank);
    while (rank->received == 0)
        rank_step(rank);
    rank->received = 0;

    double start = rank_now();
    rank->arrivals = trips;
    for (size_t i = 0; i < count; i++) {
        rank_step_until(rank, start + (double)i / rate);
        rank_send(rank);
    }
    while (rank->received < count)
        rank_step(rank);
    for (size_t i = 0; i < count; i++)
        trips[i] -= start + (double)i / rate;
    rank_summarise(trips, count, result);
    free(trips);
}

static void measure_creation(const workload_t *workload, result_t *result)
{
    double times[101];
    rank_t rank;

    for (size_t i = 0; i < sizeof times / sizeof *times; i++) {
        double start = rank_now();
        rank_start(&rank, workload, 0);
        times[i] = rank_now() - start;
        rank_stop(&rank);
    }
    rank_summarise(times, sizeof times / sizeof *times, result);
}

static void serve(rank_t *rank, unsigned senders, result_t *result)
{
    rank_open_in(rank, "down");
    while (rank->received == 0 && rank->departures < senders)
        rank_step(rank);

    clock_t start = clock();
    while (rank->departures < senders)
        rank_step(rank);
    result->cpu_us =
        (double)(clock() - start) * 1e6 / CLOCKS_PER_SEC / ((double)rank->received + 1);
}

/* A rank that left while another was sending would make that one's drain partial. */
static void exchange(rank_t *rank, result_t *result)
{
    unsigned others = rank->workload->ranks - 1;
    rmc_channel_t *done;

    rank_must(rmc_channel_open(rank->node, "done", RMC_BIDIR, NULL, &done), "open");
    rank_open_in(rank, "down");
    rank_open_out(rank, "down", others);
    rank_must(rmc_channel_wait(done, others, RMC_FOREVER), "waiting for the other ranks");
    measure_rate(rank, result);
    rank_must(rmc_send(done, RMC_TAG_FIRST, NULL, 0, RMC_FOREVER), "send");
    for (unsigned i = 0; i < others; i++)
        rank_must(rmc_recv(done, RMC_TAG_FIRST, NULL, &rank->message, RMC_FOREVER), "recv");
}

/* Returns whether this rank has something to report. */
static bool run_role(rank_t *rank, unsigned number, result_t *result)
{
    const workload_t *workload = rank->workload;
    unsigned partners = number == 0 ? workload->ranks - 1 : 1;
    bool answered = workload->work >= WORK_PING;
    bool leads = (number == 0) != (workload->work == WORK_FANIN);

    rank->echoes = answered && !leads;
    if (workload->send >= SEND_PUT)
        rank_share_region(rank, !leads);
    if (answered && leads)
        rank_open_in(rank, "up");
    if (leads || answered)
        rank_open_out(rank, leads ? "down" : "up", partners);

    if (!leads)
        serve(rank, partners, result);
    else if (workload->work == WORK_PING)
        measure_trips(rank, result);
    else if (workload->work == WORK_PACED)
        measure_paced(rank, result);
    else
        measure_rate(rank, result);
    return leads || workload->work == WORK_PACED;
}

bool workload_run(const workload_t *workload, unsigned number, result_t *result)
{
    bool reports = true;
    rmc_stats_t stats;
    rank_t rank;

    *result = (result_t){0};
    if (workload->work == WORK_CREATE) {
        if (number == 0)
            measure_creation(workload, result);
        return number == 0;
    }
    rank_start(&rank, workload, number);
    if (workload->work == WORK_ALL)
        exchange(&rank, result);
    else
        reports = run_role(&rank, number, result);
    rank_must(rmc_node_stats(rank.node, &stats, sizeof stats), "stats");
    if (stats.datagrams_sent > 0)
        result->repair_share = (double)stats.repairs_sent / (double)stats.datagrams_sent;
    rank_stop(&rank);
    return reports;
}
