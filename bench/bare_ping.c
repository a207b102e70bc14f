/* The least that a round trip costs when both sides sleep in libevent. On one host it passes a
 * count through two eventfds. Otherwise, under hosts.sh, it passes a datagram between the first two
 * hosts. The arguments may end in `--pause S`, as for rmcast_bench. */
#include "common/rank.h"

#include <arpa/inet.h>
#include <err.h>
#include <event2/event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define SECONDS 0.3
#define TRIPS_MAX (1U << 20)

enum { PING = 1, STOP, PORT = 7401 };

static void send_word(int fd, uint64_t word)
{
    if (write(fd, &word, sizeof word) < 0)
        err(1, "write");
}

static void on_readable(evutil_socket_t fd, short what, void *word)
{
    (void)what;
    if (read(fd, word, sizeof(uint64_t)) < 0)
        err(1, "read");
}

static void lead(struct event_base *base, int out, double pause_seconds)
{
    double *trips = rank_allocate(TRIPS_MAX, sizeof *trips);
    size_t count = 0;
    result_t result;

    for (double start = rank_now(), sent = start; count < TRIPS_MAX && sent - start < SECONDS;) {
        send_word(out, PING);
        event_base_loop(base, EVLOOP_ONCE);
        double answered = rank_now();
        trips[count++] = answered - sent;
        sent = answered;
        if (pause_seconds > 0) {
            event_base_loopexit(base, &(struct timeval){0, (suseconds_t)(pause_seconds * 1e6)});
            event_base_dispatch(base);
            sent = rank_now();
        }
    }
    send_word(out, STOP);
    rank_summarise(trips, count, &result);
    printf("{\"p50_us\": %.2f, \"p99_us\": %.2f}\n", result.p50_us, result.p99_us);
    free(trips);
}

static int connect_hosts(bool leads)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(PORT)};
    int fd = socket(AF_INET, SOCK_DGRAM, 0);

    inet_pton(AF_INET, leads ? "10.77.0.1" : "10.77.0.2", &address.sin_addr);
    if (bind(fd, (struct sockaddr *)&address, sizeof address) != 0)
        err(1, "bind");
    inet_pton(AF_INET, leads ? "10.77.0.2" : "10.77.0.1", &address.sin_addr);
    if (connect(fd, (struct sockaddr *)&address, sizeof address) != 0)
        err(1, "connect");
    /* Nothing repairs a loss, so the other side gets time to bind its port. */
    if (leads)
        usleep(200000);
    return fd;
}

int main(int argc, char **argv)
{
    bool pauses = argc > 2 && strcmp(argv[argc - 2], "--pause") == 0;
    const char *rank = getenv("RMCAST_RANK");
    if (rank != NULL && getenv("ONE_HOST") != NULL) {
        if (rank[0] != '0')
            return 0;
        rank = NULL;
    }
    int fds[2] = {eventfd(0, 0), eventfd(0, 0)};
    bool leads = rank != NULL ? rank[0] == '0' : fork() != 0;
    uint64_t word = 0;

    alarm(5);
    if (rank != NULL)
        fds[0] = fds[1] = connect_hosts(leads);
    struct event_base *base = event_base_new();
    struct event *event = event_new(base, fds[leads], EV_READ | EV_PERSIST, on_readable, &word);
    if (event == NULL || event_add(event, NULL) != 0)
        errx(1, "cannot set up libevent");

    if (leads)
        lead(base, fds[0], pauses ? strtod(argv[argc - 1], NULL) : 0);
    while (!leads && event_base_loop(base, EVLOOP_ONCE) == 0 && word != STOP)
        send_word(fds[1], word);
    event_free(event);
    event_base_free(base);
    return 0;
}
