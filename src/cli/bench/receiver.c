/* The receiving side of rmcast bench. It waits inside the library, as a program would. */
#include "cli/bench/bench.h"
#include "cli/common/deadline.h"
#include "cli/common/report.h"
#include "cli/common/timing.h"

#include <inttypes.h>

typedef struct receiver {
    client_t *client;
    bool is_finished;
} receiver_t;

static void on_load(const rmc_message_t *message, void *arg)
{
    client_t *client = ((receiver_t *)arg)->client;
    if (message->size > 0 && *(const uint8_t *)message->data != (uint8_t)message->seq &&
        client->status == STATUS_OK)
        client_fail(client, report(STATUS_FAILED, "message %" PRIu64 " is not a benchmark's",
                                   message->seq));
}

static void on_ping(const rmc_message_t *message, void *arg)
{
    client_t *client = ((receiver_t *)arg)->client;
    int rc = rmc_send_direct(client->node, &message->sender, TAG_PING, NULL, 0, 0);
    if (rc != 0 && client->status == STATUS_OK)
        client_fail(client, report(STATUS_LOST, "cannot answer: %s", rmc_strerror(rc)));
}

static void on_end(const rmc_message_t *message, void *arg)
{
    (void)message;
    ((receiver_t *)arg)->is_finished = true;
}

static void on_event(const rmc_event_t *event, void *arg)
{
    receiver_t *receiver = arg;
    if (event->kind == RMC_EVENT_LOSS && !receiver->is_finished)
        client_fail(receiver->client, STATUS_LOST);
}

void bench_receive(client_t *client)
{
    receiver_t receiver = {.client = client};
    int timeout_ms = client->options->timeout_ms;

    client->on_event = on_event;
    client->arg = &receiver;
    if (rmc_subscribe(client->channel, TAG_LOAD, 0, on_load, &receiver) != 0 ||
        rmc_subscribe(client->channel, TAG_PING, 0, on_ping, &receiver) != 0 ||
        rmc_subscribe(client->channel, TAG_END, 0, on_end, &receiver) != 0)
        client_fail(client, report(STATUS_FAILED, "out of memory"));

    for (int64_t idle_ms = 0; !receiver.is_finished && client_is_running(client);) {
        int rc = rmc_progress(client->node, WAIT_SLICE_MS);
        idle_ms = rc > 0 ? 0 : idle_ms + WAIT_SLICE_MS;
        if (rc < 0)
            client_fail(client, report(STATUS_SETUP, "%s", rmc_strerror(rc)));
        else if (timeout_ms != RMC_FOREVER && idle_ms >= timeout_ms)
            client_fail(client, report(STATUS_TIMEOUT, "timed out waiting for the sender"));
    }
    rmc_channel_close(client->channel, 0);
    client->on_event = NULL;
}
