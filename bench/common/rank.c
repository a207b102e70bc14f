#include "rank.h"

#include <event2/event.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define SETUP_MS 30000

int rank_must(int rc, const char *what)
{
    if (rc >= 0)
        return rc;
    fprintf(stderr, "rmcast_bench: %s: %s\n", what, rmc_strerror(rc));
    exit(1);
}

double rank_now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

void rank_sort(double *values, size_t count)
{
    qsort(values, count, sizeof *values, by_value);
}

void rank_summarise(double *times, size_t count, result_t *result)
{
    rank_sort(times, count);
    result->p50_us = times[count / 2] * 1e6;
    result->p99_us = times[count * 99 / 100] * 1e6;
}

void *rank_allocate(size_t count, size_t size)
{
    void *memory = calloc(count + 1, size);
    rank_must(memory != NULL ? 0 : RMC_ENOMEM, "calloc");
    return memory;
}

static void on_event(const rmc_event_t *event, void *arg)
{
    rank_t *rank = arg;

    if (event->kind == RMC_EVENT_LEFT)
        rank->departures++;
    if (event->kind == RMC_EVENT_FAILED || event->kind == RMC_EVENT_LOSS ||
        event->kind == RMC_EVENT_ERROR)
        rank_must(RMC_ELOST, event->text);
}

static size_t largest_size(const workload_t *workload)
{
    return workload->up_to > workload->size ? workload->up_to : workload->size;
}

static void choose_sizes(rank_t *rank)
{
    double least = (double)rank->workload->size + 1;
    double span = ((double)largest_size(rank->workload) + 1) / least;

    /* An odd step visits each index once, in an order that mixes long sizes with short. */
    for (unsigned i = 0; i < RANK_SIZES; i++)
        rank->sizes[i * 397 % RANK_SIZES] = (size_t)(least * pow(span, (double)i / RANK_SIZES)) - 1;
}

static struct event_base *create_base(const workload_t *workload)
{
    struct event_config *config = event_config_new();

    if (workload->work == WORK_PACED)
        event_config_set_flag(config, EVENT_BASE_FLAG_PRECISE_TIMER);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    return base;
}

void rank_start(rank_t *rank, const workload_t *workload, unsigned number)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    size_t size = largest_size(workload);

    *rank = (rank_t){
        .workload = workload,
        .oversubscribed = workload->ranks > sysconf(_SC_NPROCESSORS_ONLN),
        .peer = {.rank = number == 0},
        .payload = memset(rank_allocate(size, 1), 1, size),
        .out = rank_allocate(workload->channels, sizeof(void *)),
        .in = rank_allocate(workload->channels, sizeof(void *)),
    };
    choose_sizes(rank);
    opts.rank = number;
    opts.size = workload->ranks;
    opts.thread = workload->drive == DRIVE_THREAD;
    opts.event_base = rank->base = workload->drive == DRIVE_LIBEVENT ? create_base(workload) : NULL;
    opts.on_event = on_event;
    opts.arg = rank;
    rank_must(rmc_node_create(&opts, &rank->node), "create");
}

void rank_stop(rank_t *rank)
{
    rank_must(rmc_node_close(rank->node, SETUP_MS), "close");
    if (rank->base != NULL)
        event_base_free(rank->base);
    rmc_message_free(rank->message);
    free(rank->payload);
    free(rank->out);
    free(rank->in);
}

static rmc_channel_t *open_channel(rank_t *rank, const char *prefix, unsigned index,
                                   unsigned direction)
{
    rmc_channel_t *channel;
    char name[32];

    snprintf(name, sizeof name, "%s-%u", prefix, index);
    rank_must(rmc_channel_open(rank->node, name, direction, NULL, &channel), "open");
    return channel;
}

void rank_open_out(rank_t *rank, const char *prefix, unsigned receivers)
{
    for (unsigned i = 0; i < rank->workload->channels; i++)
        rank->out[i] = open_channel(rank, prefix, i, RMC_XMIT);
    for (unsigned i = 0; i < rank->workload->channels; i++)
        rank_must(rmc_channel_wait(rank->out[i], receivers, SETUP_MS),
                  "waiting for the other ranks");
    if (rank->workload->send == SEND_DIRECT)
        rank_must(rmc_channel_open_direct(rank->node, &rank->peer, &rank->out[0]), "open");
}

static void on_completion(const rmc_completion_t *completion, void *arg)
{
    (void)arg;
    rank_must(completion->status, "completion");
}

static void count_one(rank_t *rank)
{
    atomic_store_explicit(&rank->received,
                          atomic_load_explicit(&rank->received, memory_order_relaxed) + 1,
                          memory_order_release);
}

static void on_access(const rmc_access_t *access, void *arg)
{
    rank_must(access->status, "access");
    count_one(arg);
}

void rank_share_region(rank_t *rank, bool owns)
{
    rmc_channel_t *channel = open_channel(rank, "handle", 0, owns ? RMC_XMIT : RMC_RECV);
    rmc_region_t *region;

    if (!owns) {
        rank_must(rmc_recv(channel, RMC_TAG_FIRST, NULL, &rank->message, SETUP_MS), "recv");
        memcpy(&rank->handle, rank->message->data, sizeof rank->handle);
        return;
    }
    rank_must(rmc_region_expose(rank->node, rank->payload, largest_size(rank->workload) + 1,
                                RMC_READ | RMC_WRITE, NULL, NULL, &region),
              "expose");
    rank->handle = rmc_region_handle(region);
    rank_must(rmc_channel_wait(channel, 1, SETUP_MS), "waiting for the other rank");
    rank_must(rmc_send(channel, RMC_TAG_FIRST, &rank->handle, sizeof rank->handle, 0), "send");
}

/* Puts and gets use no log space, so only this check keeps long ones from piling up. */
static bool is_far_ahead(const rank_t *rank, size_t size)
{
    return size > 65536 && rank->bytes_sent > rank->received * size + (64 << 20);
}

static int try_send(rank_t *rank, rmc_channel_t *channel, rmc_tag_t tag, size_t size,
                    int timeout_ms)
{
    void *place;
    int rc;

    switch (rank->workload->send) {
    case SEND_BYTES:
        return rmc_send(channel, tag, rank->payload, size, timeout_ms);
    case SEND_IOVEC:
        return rmc_sendv(channel, tag,
                         (struct iovec[]){{rank->payload, size / 2},
                                          {rank->payload + size / 2, size - size / 2}},
                         2, timeout_ms);
    case SEND_DSS:
        rmc_buffer_view(&rank->buffer, rank->payload, size);
        return rmc_send_buffer(channel, tag, &rank->buffer, timeout_ms);
    case SEND_RESERVE:
        if ((rc = rmc_reserve(channel, size, &place, timeout_ms)) != 0)
            return rc;
        memcpy(place, rank->payload, size);
        return rmc_commit(channel, tag, size);
    case SEND_NOTIFY:
        return rmc_send_notify(channel, tag, rank->payload, size, on_completion, NULL, timeout_ms);
    case SEND_PUT:
        return is_far_ahead(rank, size) ? RMC_EAGAIN
                                        : rmc_put(rank->node, &rank->handle, 0, rank->payload, size,
                                                  0, on_access, rank, timeout_ms);
    case SEND_GET:
        return is_far_ahead(rank, size) ? RMC_EAGAIN
                                        : rmc_get(rank->node, &rank->handle, 0, rank->payload, size,
                                                  0, on_access, rank, timeout_ms);
    default:
        return rmc_send_direct(rank->node, &rank->peer, tag, rank->payload, size, timeout_ms);
    }
}

static void drive(rank_t *rank)
{
    drive_t way = rank->workload->drive;

    if (way == DRIVE_LIBEVENT)
        event_base_loop(rank->base, EVLOOP_ONCE);
    else if (way != DRIVE_POLL)
        rank_must(rmc_progress(rank->node, way == DRIVE_THREAD ? 1 : 100), "progress");
    else if (rank_must(rmc_progress(rank->node, 0), "progress") == 0 && rank->oversubscribed)
        sched_yield();
}

void rank_send(rank_t *rank)
{
    const workload_t *workload = rank->workload;
    bool waits = workload->drive == DRIVE_WAIT || workload->drive == DRIVE_THREAD;
    size_t size = rank->sizes[rank->next_size++ % RANK_SIZES];
    int rc;

    while ((rc = try_send(rank, rank->out[rank->next_channel], RMC_TAG_FIRST + rank->next_tag, size,
                          waits && !rank->echoes ? RMC_FOREVER : 0)) == RMC_EAGAIN &&
           !rank->echoes)
        drive(rank);
    if (rc != 0)
        rank_must(rc, "send");
    rank->bytes_sent += size;
    if (workload->spread && ++rank->next_tag == workload->tags) {
        rank->next_tag = 0;
        rank->next_channel =
            rank->next_channel + 1 < workload->channels ? rank->next_channel + 1 : 0;
    }
}

/* Reads every cache line, as a program that used the message would. */
static void on_message(const rmc_message_t *message, void *arg)
{
    rank_t *rank = arg;
    uint64_t sum = 0;

    for (size_t at = 0; at < message->size; at += 64)
        sum += ((const uint8_t *)message->data)[at];
    rank->checksum += sum;
    if (rank->arrivals != NULL)
        rank->arrivals[rank->received] = rank_now();
    count_one(rank);
    if (rank->echoes)
        rank_send(rank);
}

static void on_message_once(const rmc_message_t *message, void *arg)
{
    on_message(message, arg);
    rank_must(rmc_subscribe(message->channel, message->tag, RMC_ONCE, on_message_once, arg),
              "subscribe");
}

static void post_receives(rank_t *rank, rmc_channel_t *channel)
{
    bool once = rank->workload->receive == RECEIVE_ONCE;

    for (unsigned i = 0; i < rank->workload->tags && rank->workload->receive != RECEIVE_BLOCKING;
         i++)
        rank_must(rmc_subscribe(channel, RMC_TAG_FIRST + i, once ? RMC_ONCE : 0,
                                once ? on_message_once : on_message, rank),
                  "subscribe");
}

void rank_open_in(rank_t *rank, const char *prefix)
{
    post_receives(rank, rmc_channel_direct(rank->node));
    for (unsigned i = 0; i < rank->workload->channels; i++)
        post_receives(rank, rank->in[i] = open_channel(rank, prefix, i, RMC_RECV));
    if (rank->workload->send == SEND_DIRECT)
        rank->in[0] = rmc_channel_direct(rank->node);
}

void rank_step(rank_t *rank)
{
    if (rank->workload->receive != RECEIVE_BLOCKING) {
        drive(rank);
        return;
    }
    int rc = rmc_recv(rank->in[0], rank->workload->tags > 1 ? RMC_TAG_WILDCARD : RMC_TAG_FIRST,
                      NULL, &rank->message, rank->workload->drive == DRIVE_POLL ? 0 : 10);
    if (rc == 0)
        on_message(rank->message, rank);
    else if (rc != RMC_ETIMEDOUT)
        rank_must(rc, "recv");
    else if (rank->oversubscribed)
        sched_yield();
}

void rank_step_until(rank_t *rank, double time)
{
    for (double left; (left = time - rank_now()) > 0;) {
        struct timeval span = {(time_t)left, (suseconds_t)(fmod(left, 1) * 1e6) + 1};

        if (rank->workload->drive == DRIVE_LIBEVENT) {
            event_base_loopexit(rank->base, &span);
            event_base_dispatch(rank->base);
        } else if (rank->workload->drive == DRIVE_THREAD) {
            usleep((useconds_t)(left * 1e6));
        } else {
            /* A timeout counts whole milliseconds, so the last of them is spent polling. */
            rank_must(rmc_progress(rank->node,
                                   rank->workload->drive == DRIVE_WAIT ? (int)(left * 1e3) : 0),
                      "progress");
        }
    }
}
