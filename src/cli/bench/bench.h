/* rmcast bench: what its sender and its receivers agree on. */
#ifndef RMC_CLI_BENCH_BENCH_H
#define RMC_CLI_BENCH_BENCH_H

#include "cli/common/client.h"

#define BENCH_CHANNEL "rmcast.bench"

enum {
    TAG_LOAD = RMC_TAG_FIRST, /* starts with the low byte of its seq, unless it is empty */
    TAG_PING,                 /* each receiver answers with an empty direct message */
    TAG_END,
};

/* Receives from one sender until TAG_END. `client` must be open. */
void bench_receive(client_t *client);

#endif
