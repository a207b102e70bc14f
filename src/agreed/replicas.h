/* The engine's side of a node's agreed channels: their replicas, and the streams between replicas.
 * The engine runs these, so a member votes, orders and repairs while its program computes.
 *
 * Everything here needs the engine's lock. */
#ifndef RMC_AGREED_REPLICAS_H
#define RMC_AGREED_REPLICAS_H

#include "core/link/links.h"

typedef struct rmc_replicas rmc_replicas_t;

/* `log_size` is that of each stream to one other node. NULL if memory runs out. */
rmc_replicas_t *rmc_replicas_create(rmc_links_t *links, uint64_t max_message_size,
                                    uint64_t log_size);
/* Stops receiving. The agreed channels are closed by now. */
void rmc_replicas_close(rmc_replicas_t *replicas);
/* Comes after the streams have gone. Accepts NULL. */
void rmc_replicas_destroy(rmc_replicas_t *replicas);

/* Call after membership has run. */
void rmc_replicas_on_membership(rmc_replicas_t *replicas);

bool rmc_replicas_have_work(const rmc_replicas_t *replicas);
void rmc_replicas_run(rmc_replicas_t *replicas);

#endif
