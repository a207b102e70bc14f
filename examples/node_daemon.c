/* The frame of a daemon that runs on every host: see docs/node-daemon.md. It prints each message
 * of the channel "orders" and each change of the members, and publishes its host's load.
 * SIGHUP makes it read its keys again, and SIGTERM makes it leave the job. With --trace it
 * writes the protocol trace to standard error. */
#include "check.h"

#include <event2/event.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CLOSE_MS = 5000 };

static rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
static rmc_node_t *node; /* NULL once it is closing */
static rmc_channel_t *loads;
static int exit_status;

static void on_closed(int status, void *arg)
{
    (void)arg;
    if (status == RMC_EPARTIAL)
        warnx("some receivers have not confirmed the last messages");
    event_base_loopbreak(opts.event_base);
}

static void leave(int status)
{
    rmc_node_t *closing = node;

    if (closing == NULL)
        return;
    node = NULL;
    exit_status = status;
    CHECK(rmc_node_close_notify(closing, on_closed, NULL, CLOSE_MS));
}

static void on_order(const rmc_message_t *message, void *arg)
{
    (void)arg;
    printf("order: %.*s\n", (int)message->size, (const char *)message->data);
}

static void on_event(const rmc_event_t *event, void *arg)
{
    (void)arg;
    switch (event->kind) {
    case RMC_EVENT_READY:
    case RMC_EVENT_WRITABLE:
    case RMC_EVENT_RECEIVERS:
    case RMC_EVENT_ROUTE:
        break;
    default:
        puts(event->text);
    }
    if (event->kind == RMC_EVENT_ERROR && event->status == RMC_ERANK)
        leave(1);
}

static void on_log(rmc_log_level_t level, const char *text, void *arg)
{
    (void)level, (void)arg;
    warnx("%s", text);
}

static void on_timer(evutil_socket_t fd, short what, void *arg)
{
    double load;
    char text[32];

    (void)fd, (void)what, (void)arg;
    if (node == NULL || getloadavg(&load, 1) != 1)
        return;
    int size = snprintf(text, sizeof text, "%.2f", load);
    int rc = rmc_send(loads, RMC_TAG_FIRST, text, (size_t)size, 0);
    if (rc != 0)
        warnx("cannot publish the load: %s", rmc_strerror(rc));
    rmc_node_take_result(node);
}

static void on_signal(evutil_socket_t signal, short what, void *arg)
{
    (void)what, (void)arg;
    if (signal != SIGHUP)
        leave(0);
    else if (node != NULL)
        puts(rmc_node_reload_keys(node, &opts) == 0 ? "keys reloaded" : opts.error->text);
}

static void open_channels(void)
{
    rmc_channel_opts_t latest = RMC_CHANNEL_OPTS_INIT;
    rmc_channel_t *orders;

    CHECK(rmc_channel_open(node, "orders", RMC_RECV, NULL, &orders));
    CHECK(rmc_subscribe(orders, RMC_TAG_WILDCARD, 0, on_order, NULL));
    latest.latest = true;
    CHECK(rmc_channel_open(node, "load", RMC_XMIT, &latest, &loads));
}

int main(int argc, char **argv)
{
    static rmc_error_t error;
    struct event_base *base = event_base_new();

    if (base == NULL)
        errx(1, "cannot make an event loop");
    setvbuf(stdout, NULL, _IOLBF, 0);
    struct event *events[] = {event_new(base, -1, EV_PERSIST, on_timer, NULL),
                              evsignal_new(base, SIGHUP, on_signal, NULL),
                              evsignal_new(base, SIGINT, on_signal, NULL),
                              evsignal_new(base, SIGTERM, on_signal, NULL)};
    enum { EVENTS = 4 };
    for (size_t i = 0; i < EVENTS; i++) {
        if (events[i] == NULL || event_add(events[i], i == 0 ? &(struct timeval){1, 0} : NULL) != 0)
            errx(1, "cannot add an event");
    }

    opts.event_base = base;
    opts.on_event = on_event;
    opts.error = &error;
    if (argc > 1 && strcmp(argv[1], "--trace") == 0) {
        opts.on_log = on_log;
        opts.log_level = RMC_LOG_DEBUG;
    }
    if (rmc_node_create(&opts, &node) != 0)
        errx(1, "%s", error.text);
    open_channels();
    event_base_dispatch(base);

    for (size_t i = 0; i < EVENTS; i++)
        event_free(events[i]);
    event_base_free(base);
    return exit_status;
}
