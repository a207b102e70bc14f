/* Processes that a test drives through the public API itself, without the application of app.h. */
#ifndef TESTS_SIM_PLAIN_H
#define TESTS_SIM_PLAIN_H

#include "world.h"

#include <criterion/criterion.h>

#define PLAIN_TAG RMC_TAG_FIRST

/* A process with one channel, and what its callbacks have seen. */
typedef struct plain {
    sim_process_t *process;
    rmc_channel_t *channel;
    unsigned messages, losses, undelivered;
    unsigned errors;
    rmc_event_t last_loss, last_undelivered, last_error; /* without their text */
    unsigned successes, failures;                        /* of completions */
} plain_t;

/* `opts` may be NULL. The result lasts as long as the world. */
plain_t *plain_start(sim_t *sim, unsigned host, uint32_t rank, unsigned direction,
                     const rmc_channel_opts_t *opts);

/* Sends one message with a completion. */
int plain_send(plain_t *plain, rmc_tag_t tag, size_t size);
int plain_subscribe(plain_t *plain, rmc_tag_t tag, unsigned flags);
int plain_close(plain_t *plain);

/* Resets the link to `rank`, as a failed allocation does. */
void plain_reset_link(plain_t *plain, uint32_t rank);

/* Closes every node, checks for leaks, and destroys the world. */
void plain_end(sim_t *sim);

#endif
