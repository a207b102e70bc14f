/* ZeroMQ: XPUB, told not to drop, to SUB. Unix sockets on one host, and TCP between hosts. */
#include "../race.h"

#include <err.h>
#include <stdio.h>
#include <zmq.h>

static void *out, *in;

static void attach(int (*how)(void *, const char *), void *socket, const race_t *race,
                   unsigned rank)
{
    char endpoint[64];

    if (race->one_host)
        snprintf(endpoint, sizeof endpoint, "ipc://@race-%u", rank);
    else
        snprintf(endpoint, sizeof endpoint, "tcp://%s:7403", race_address(race, rank));
    if (how(socket, endpoint) != 0)
        err(1, "%s", endpoint);
}

void contender_open(const race_t *race)
{
    void *context = zmq_ctx_new();

    out = zmq_socket(context, ZMQ_XPUB);
    in = zmq_socket(context, ZMQ_SUB);
    zmq_setsockopt(out, ZMQ_XPUB_NODROP, &(int){1}, sizeof(int));
    zmq_setsockopt(in, ZMQ_SUBSCRIBE, "", 0);
    attach(zmq_bind, out, race, race->rank);
    for (unsigned rank = 0; rank < race->ranks; rank++) {
        if (race->is_all_to_all ? rank != race->rank : (rank == 0) != (race->rank == 0))
            attach(zmq_connect, in, race, rank);
    }
}

bool contender_send(const void *data, size_t size)
{
    return zmq_send(out, data, size, ZMQ_DONTWAIT) != -1;
}

bool contender_poll(void)
{
    unsigned count = 0;
    zmq_msg_t message;

    zmq_msg_init(&message);
    while (count < 1000 && zmq_msg_recv(&message, in, ZMQ_DONTWAIT) != -1) {
        race_receive(zmq_msg_data(&message), zmq_msg_size(&message));
        count++;
    }
    zmq_msg_close(&message);
    return count > 0;
}

void contender_close(void)
{
}
