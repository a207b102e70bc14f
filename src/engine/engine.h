/* The engine runs a node's protocol: membership, and the streams to and from its peers. Packets,
 * the time and a seed go in; packets, news for the program and the next deadline come out.
 *
 * Everything here needs the engine's lock. The program's thread and the standby thread both run it,
 * but only the program's may make the calls in engine/program.h. */
#ifndef RMC_ENGINE_ENGINE_H
#define RMC_ENGINE_ENGINE_H

#include "channels/events.h"
#include "core/base/map.h"
#include "core/base/timers.h"
#include "core/wire/seal.h"
#include "engine/port.h"

#include <rmcast/node.h>
#include <rmcast/snapshot.h>

#define RMC_PORTS_MAX 3

/* Who runs the node, for snapshots. Each text is empty or a valid name. */
typedef struct rmc_process {
    char host[65];
    char program[65];
    uint64_t pid;
} rmc_process_t;

typedef enum rmc_topology {
    RMC_TOPOLOGY_AUTO,
    RMC_TOPOLOGY_MESH, /* every two nodes have a link */
    RMC_TOPOLOGY_TREE, /* see tree/tree.h */
} rmc_topology_t;

typedef struct rmc_engine_settings {
    rmc_name_t name;
    uint64_t seed;
    uint64_t dead_after_ns;
    uint32_t max_peers;
    uint32_t job_size; /* 0: unknown */
    rmc_topology_t topology;
    rmc_memory_t *memory;
} rmc_engine_settings_t;

struct rmc_engine {
    rmc_name_t name;
    uint64_t id;
    uint64_t dead_after_ns;
    uint32_t max_peers;
    uint32_t job_size;
    rmc_topology_t topology;
    rmc_memory_t *memory;
    uint64_t random;
    uint64_t born_ns;
    uint64_t now_ns; /* the caller sets this before anything else */
    rmc_timers_t timers;
    rmc_stats_t stats;
    rmc_process_t process;
    rmc_channel_stats_t closed_directs, closed_lanes; /* what their streams had counted */
    bool observer;
    int fatal;    /* the node cannot go on */
    bool leaving; /* it has said goodbye */

    /* The local transport, then the one that links other hosts, then one that only carries data. */
    rmc_port_t ports[RMC_PORTS_MAX];
    size_t port_count;
    uint32_t job_tag;
    rmc_sealer_t *sealer;    /* NULL: the job has no key */
    uint64_t quiet_until_ns; /* when a stranger's fault may next be raised */

    /* Membership. */
    rmc_list_t peers;    /* connecting or linked */
    rmc_list_t departed; /* whose last messages are still being delivered */
    rmc_list_t talking;  /* with a control packet to send */
    rmc_map_t peers_by_id;
    rmc_map_t peers_by_rank;    /* linked */
    rmc_map_t peers_by_address; /* linked */
    uint32_t linked_count;
    struct rmc_tree *tree; /* NULL in a mesh */

    rmc_list_t tombstones;
    rmc_map_t tombstones_by_id;
    rmc_map_t tombstones_by_rank;
    uint32_t silent_tombstones; /* for nodes that fell silent */
    rmc_timer_t heartbeat;
    uint64_t heartbeat_ns; /* when it last ran */

    /* Discovery and readiness. */
    rmc_map_t contacts;
    uint32_t awaited_contacts;
    uint32_t awaited_neighbours; /* those of them that are on this host */
    bool discovering;
    bool recheck;        /* something that readiness depends on has changed */
    rmc_list_t unsynced; /* subscriptions whose round has yet to start */
    rmc_list_t syncing;  /* those that wait for every peer's receipt */
    rmc_timer_t discovery_limit;

    /* Streams. */
    rmc_list_t subscriptions;
    rmc_map_t subscriptions_by_id;
    uint32_t next_subscription;
    rmc_list_t outbounds;
    rmc_map_t outbounds_by_name;
    rmc_map_t outbounds_by_number;
    rmc_map_t outbounds_by_target;
    uint32_t next_stream;
    rmc_list_t bursting;    /* outbounds whose latest appends have yet to be sent */
    uint64_t flush_ns;      /* when those are due to be flushed; 0: at once */
    rmc_list_t second_look; /* see rmc_engine_flush */
    rmc_timer_t second_look_timer;
    uint64_t staged_ns;     /* when a batch of data last went out */
    uint32_t packet_leases; /* in either direction */

    struct rmc_regions *regions;

    /* News for the program. */
    rmc_list_t events;
    uint32_t event_count;
    rmc_list_t inbound_news;
    rmc_list_t outbound_news;
    rmc_timer_t sweep_timer;
    bool sweep_due;
};

void rmc_engine_init(rmc_engine_t *engine, const rmc_engine_settings_t *settings, uint64_t now_ns);

/* Seals everything that leaves this host. Comes before any transport is added. */
int rmc_engine_set_key(rmc_engine_t *engine, const uint8_t key[RMC_KEY_SIZE]);

/* The engine owns the transport from here on, even on failure. The first one added must be local,
 * and have this node among its contacts. */
int rmc_engine_add_transport(rmc_engine_t *engine, rmc_transport_t *transport);

/* The same for all nodes that meet through shared memory; 0 if this one does not. */
uint64_t rmc_engine_place(const rmc_engine_t *engine);

/* Goes on as the next generation, and tells the program. */
void rmc_engine_renew(rmc_engine_t *engine);

/* False while other nodes count on this one to pass a stream on, or to say how far it came. */
bool rmc_engine_has_handed_over(const rmc_engine_t *engine);

/* Says goodbye to every peer. The channels are closed by now. */
void rmc_engine_leave(rmc_engine_t *engine);

/* Whether every peer that can answer has confirmed the goodbye. */
bool rmc_engine_has_left(const rmc_engine_t *engine);

/* Sends what is unconfirmed once more, for a node that cannot stay to see it through. */
void rmc_engine_repeat_goodbye(rmc_engine_t *engine);

void rmc_engine_fini(rmc_engine_t *engine);

/* Fires timers and sends what it can, for a bounded time. */
void rmc_engine_run(rmc_engine_t *engine);

/* Ends every burst, so that the next run sends all that has been appended. */
void rmc_engine_flush(rmc_engine_t *engine, bool by_program);

/* When rmc_engine_run has work next, counting bursts as work for now. */
uint64_t rmc_engine_deadline_ns(const rmc_engine_t *engine);

bool rmc_engine_has_news(const rmc_engine_t *engine);

/* Queues an event. If the program stays away or memory runs out, it is dropped and counted. */
void rmc_engine_raise(rmc_engine_t *engine, const rmc_event_t *event);

/* The same for an event without a channel, whose cause is formatted. */
RMC_PRINTF(3, 4)
void rmc_engine_raise_text(rmc_engine_t *engine, const rmc_event_t *event, const char *format, ...);

/* Raises RMC_EVENT_ERROR about a node that could not be linked, unless one was raised lately. */
RMC_PRINTF(4, 5)
void rmc_engine_complain(rmc_engine_t *engine, const rmc_name_t *peer, int status,
                         const char *format, ...);

/* Queues one that may not: it was allocated in advance. Takes `*note`. */
void rmc_engine_post(rmc_engine_t *engine, rmc_queued_event_t **queued_event);

static inline void rmc_engine_arm(rmc_engine_t *engine, rmc_timer_t *timer, uint64_t due_ns)
{
    rmc_timer_arm(&engine->timers, timer, due_ns);
}

#endif
