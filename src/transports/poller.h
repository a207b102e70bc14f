/* An epoll set that covers all of a node's descriptors, with a handler for each. */
#ifndef RMC_TRANSPORTS_POLLER_H
#define RMC_TRANSPORTS_POLLER_H

#include "core/base/base.h"

#include <rmcast/node.h>
#include <sys/epoll.h>

typedef struct rmc_watch rmc_watch_t;
struct rmc_watch {
    int fd;                                             /* -1: none */
    void (*ready)(rmc_watch_t *watch, uint32_t events); /* NULL: only wakes the waiter */
};

typedef struct rmc_poller {
    int fd;
    struct epoll_event batch[32]; /* being handled */
    int batch_size;
} rmc_poller_t;

/* These return 0, or -1 with errno set. */
int rmc_poller_init(rmc_poller_t *poller);
int rmc_poller_add(rmc_poller_t *poller, rmc_watch_t *watch);
int rmc_poller_want_writable(rmc_poller_t *poller, rmc_watch_t *watch, bool wanted);

void rmc_poller_remove(rmc_poller_t *poller, rmc_watch_t *watch);

/* Closes the descriptor, if any. A handler may do this to any watch, and then free it. */
void rmc_poller_close(rmc_poller_t *poller, rmc_watch_t *watch);
void rmc_poller_fini(rmc_poller_t *poller);

/* Runs the handlers of what is ready, without waiting. Returns whether there were any. */
bool rmc_poller_run(rmc_poller_t *poller);

#endif
