/* A node with a library thread, which any thread may call. Rank 0 squares numbers for the threads
 * of the other ranks, by direct messages.
 *
 *   rmcast run -n 3 -- library_thread */
#include "check.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>

enum { THREADS = 4 };

static rmc_node_t *node;
static sem_t finished_clients;
static const rmc_name_t server = {.rank = 0};

/* Runs on the library thread. Each client has one request open, so the log never fills. */
static void on_request(const rmc_message_t *request, void *arg)
{
    (void)arg;
    if (request->tag == RMC_TAG_TERMINATE) {
        sem_post(&finished_clients);
        return;
    }
    uint32_t number = *(const uint32_t *)request->data;
    uint32_t square = number * number;
    CHECK(rmc_send_direct(node, &request->sender, request->tag, &square, sizeof square, 0));
}

static void serve(void)
{
    sem_init(&finished_clients, 0, 0);
    CHECK(rmc_subscribe(rmc_channel_direct(node), RMC_TAG_WILDCARD, 0, on_request, NULL));
    for (uint32_t rank = 1; rank < rmc_node_size(node); rank++)
        sem_wait(&finished_clients);
}

/* Each thread uses its own tag, and so receives only its own reply. */
static void *ask(void *arg)
{
    const uint32_t *number = arg;
    rmc_tag_t tag = RMC_TAG_FIRST + *number;
    rmc_message_t *reply = NULL;

    CHECK(rmc_send_direct(node, &server, tag, number, sizeof *number, RMC_FOREVER));
    CHECK(rmc_recv(rmc_channel_direct(node), tag, &server, &reply, RMC_FOREVER));
    printf("%u squared is %u\n", *number, *(const uint32_t *)reply->data);
    rmc_message_free(reply);
    return NULL;
}

static void run_clients(void)
{
    pthread_t threads[THREADS];
    uint32_t numbers[THREADS];

    for (uint32_t i = 0; i < THREADS; i++) {
        numbers[i] = 10 * rmc_node_name(node).rank + i;
        if (pthread_create(&threads[i], NULL, ask, &numbers[i]) != 0)
            errx(1, "cannot start a thread");
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    CHECK(rmc_send_direct(node, &server, RMC_TAG_TERMINATE, NULL, 0, RMC_FOREVER));
}

int main(void)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    opts.thread = true;
    node = join_job(&opts);

    if (rmc_node_name(node).rank == 0)
        serve();
    else
        run_clients();
    CHECK(rmc_node_close(node, RMC_FOREVER));
}
