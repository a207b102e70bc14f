/* Aeron's C client, with each host's media driver on the thread of its first rank. Publications are
 * exclusive, and the slowest receiver sets the pace. compare.py sets the buffer sizes. */
#include "../race.h"

#include <aeronc.h>
#include <aeronmd.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* On one host the driver has no part in a message's path, so it runs only now and then. */
#define POLLS_PER_DRIVE 1024U

static aeron_driver_t *driver;
static aeron_exclusive_publication_t *out;
static aeron_subscription_t *in[32];
static unsigned in_count;
static aeron_fragment_assembler_t *assembler;
static bool one_host;
static unsigned polls_left;

static int check(int rc)
{
    if (rc < 0)
        errx(1, "%s", aeron_errmsg());
    return rc;
}

static int run_driver(void)
{
    polls_left = one_host ? POLLS_PER_DRIVE : 0;
    return driver != NULL ? aeron_driver_main_do_work(driver) : 0;
}

static void start_driver(void)
{
    aeron_driver_context_t *context;

    setenv("AERON_THREADING_MODE", "INVOKER", 1);
    check(aeron_driver_context_init(&context));
    check(aeron_driver_init(&driver, context));
    check(aeron_driver_start(driver, true));
    run_driver();
}

static aeron_t *start_client(const race_t *race)
{
    aeron_context_t *context;
    aeron_t *client;
    char folder[64];

    snprintf(folder, sizeof folder, "/dev/shm/aeron-%s", race_address(race, race->rank));
    setenv("AERON_DIR", folder, 1);
    if (race->rank == 0 || !race->one_host)
        start_driver();
    else
        usleep(200000);
    check(aeron_context_init(&context));
    check(aeron_init(&client, context));
    check(aeron_start(client));
    return client;
}

/* Stream 1 comes from the leader and stream 2 goes to it. All to all, each rank has its own. Aeron
 * wants odd group addresses. */
static const char *uri_of(const race_t *race, int stream)
{
    static char uri[128];

    snprintf(uri, sizeof uri, "aeron:udp?endpoint=239.77.2.%d:%d|interface=%s|fc=min",
             2 * stream + 1, 7410 + stream, race_address(race, race->rank));
    return race->one_host ? "aeron:ipc" : uri;
}

static void on_message(void *arg, const uint8_t *data, size_t size, aeron_header_t *header)
{
    (void)arg;
    (void)header;
    race_receive(data, size);
}

static void subscribe(aeron_t *client, const race_t *race, int stream)
{
    aeron_async_add_subscription_t *subscribing;

    check(aeron_async_add_subscription(&subscribing, client, uri_of(race, stream), stream, NULL,
                                       NULL, NULL, NULL));
    while (check(aeron_async_add_subscription_poll(&in[in_count], subscribing)) == 0)
        run_driver();
    in_count++;
}

void contender_open(const race_t *race)
{
    aeron_t *client = start_client(race);
    int streams = race->is_all_to_all ? (int)race->ranks : 2;
    int own = (int)race->rank < streams ? (int)race->rank + 1 : streams;
    aeron_async_add_exclusive_publication_t *publishing;

    one_host = race->one_host;
    check(aeron_fragment_assembler_create(&assembler, on_message, NULL));
    check(aeron_async_add_exclusive_publication(&publishing, client, uri_of(race, own), own));
    while (check(aeron_async_add_exclusive_publication_poll(&out, publishing)) == 0)
        run_driver();
    for (int stream = 1; stream <= streams; stream++) {
        if (stream != own)
            subscribe(client, race, stream);
    }
}

bool contender_send(const void *data, size_t size)
{
    if (aeron_exclusive_publication_offer(out, data, size, NULL, NULL) >= 0)
        return true;
    polls_left = 0;
    return false;
}

bool contender_poll(void)
{
    int work = polls_left-- == 0 ? run_driver() : 0;

    for (unsigned i = 0; i < in_count; i++)
        work += aeron_subscription_poll(in[i], aeron_fragment_assembler_handler, assembler, 1000);
    return work > 0;
}

void contender_close(void)
{
}
