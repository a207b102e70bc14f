/* The engine runs a node's protocol: links, membership, streams, agreed channels, RMA and
 * snapshots. Packets, the time and a seed go in; packets, news for the program and the next
 * deadline come out. It touches no socket, clock or thread, so the simulator runs the code that
 * ships.
 *
 * This file joins the layers: it fills in the tables through which they call upward. Everything
 * here needs the engine's lock, which the program's thread and the standby thread both take. */
#ifndef RMC_RUNTIME_ENGINE_H
#define RMC_RUNTIME_ENGINE_H

#include "agreed/replicas.h"
#include "channels/stream_news.h"
#include "channels/timed.h"
#include "rma/rma.h"
#include "stats/snapshot.h"

typedef struct rmc_engine rmc_engine_t;

typedef struct rmc_engine_settings {
    rmc_name_t name;
    bool observer;
    uint64_t seed;
    uint64_t dead_after_ns;
    rmc_membership_settings_t membership;
    rmc_memory_t *memory;
    uint64_t ring_budget_bytes; /* 0: the default */
    rmc_node_t *node;           /* for the program's regions */
    rmc_process_t process;
    rmc_dispatcher_t *dispatcher; /* the program's */
} rmc_engine_settings_t;

/* Makes an engine without transports; add them to its links. NULL if memory runs out. */
rmc_engine_t *rmc_engine_create(const rmc_engine_settings_t *settings, uint64_t now_ns);

/* The program's channels are closed by now. Accepts NULL. */
void rmc_engine_destroy(rmc_engine_t *engine);

rmc_context_t *rmc_engine_context(rmc_engine_t *engine);
rmc_links_t *rmc_engine_links(const rmc_engine_t *engine);
rmc_membership_t *rmc_engine_membership(const rmc_engine_t *engine);
rmc_streams_t *rmc_engine_streams(const rmc_engine_t *engine);
rmc_rma_t *rmc_engine_rma(const rmc_engine_t *engine);
rmc_timed_t *rmc_engine_timed(rmc_engine_t *engine);

/* The replicas of agreed channels, which the first call makes. NULL if memory runs out. */
rmc_replicas_t *rmc_engine_start_replicas(rmc_engine_t *engine, uint64_t max_message_size,
                                          uint64_t log_size);
/* For a node that is closing, once its channels are closed. */
void rmc_engine_stop_replicas(rmc_engine_t *engine);

/* Fires timers and sends what it can, for a bounded time. */
void rmc_engine_run(rmc_engine_t *engine);

/* When rmc_engine_run has work next. */
uint64_t rmc_engine_deadline_ns(const rmc_engine_t *engine);

/* Whether rmc_news_collect would find something for the program. */
bool rmc_engine_has_news(const rmc_engine_t *engine);

/* False while other nodes count on this one to pass a stream on, or to say how far it came, or
 * a timed message is on its way. */
bool rmc_engine_has_handed_over(const rmc_engine_t *engine);

/* Gives up what the node relays, and asks for its departure to be numbered. */
void rmc_engine_withdraw(rmc_engine_t *engine);
bool rmc_engine_has_withdrawn(const rmc_engine_t *engine);

/* Says goodbye to every peer, unless the node has already. */
void rmc_engine_leave(rmc_engine_t *engine);

/* Whether every peer that can answer has confirmed the goodbye. */
bool rmc_engine_has_left(const rmc_engine_t *engine);

#endif
