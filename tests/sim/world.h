/* A world of hosts and processes on a virtual clock. Each process runs the node that ships, on a
 * platform made of the parts declared here. Everything follows from the seed. */
#ifndef TESTS_SIM_WORLD_H
#define TESTS_SIM_WORLD_H

#include "core/base/base.h"
#include "core/base/list.h"
#include "core/base/map.h"
#include "core/base/timers.h"
#include "core/membership/seeds.h"
#include "runtime/platform.h"

#include <rmcast/rmcast.h>

#define SIM_PROCESSES_MAX 128 /* ever started in one world, unless it is `large_scale` */
#define SIM_HOSTS_MAX 16384
#define SIM_NETWORKS_MAX 2
#define SIM_SESSIONS_MAX 256
#define SIM_SIZE_MAX (256 * RMC_KIB)

typedef struct sim sim_t;
typedef struct sim_process sim_process_t;

/* Chances are per thousand packets. A test may change any of this at any time. */
typedef struct sim_faults {
    unsigned loss;
    unsigned duplication;
    unsigned lateness; /* such a packet takes up to `late_ns` longer */
    unsigned blockage; /* the socket takes no more data for a moment */
    uint64_t delay_ns;
    uint64_t late_ns;
    uint64_t byte_ns;       /* how long a byte takes to leave its host */
    uint64_t queue_ns;      /* a packet that would wait longer for that is dropped; 0: none is */
    uint32_t multicast_mtu; /* if not 0, larger multicasts vanish */
    uint32_t path_mtu;      /* 0: the transport's own */
    bool black_hole;        /* larger packets vanish unannounced */
    bool no_multicast;
    bool no_refusals;
} sim_faults_t;

typedef enum sim_fabric_use {
    SIM_FABRIC_NONE,
    SIM_FABRIC_AND_UDP,
    SIM_FABRIC_ALONE,
} sim_fabric_use_t;

/* A field left at zero has a default. */
typedef struct sim_opts {
    uint64_t seed;
    unsigned hosts;
    uint64_t start_ns;
    unsigned dead_after_ms;
    uint32_t mtu;
    uint32_t receive_packets;
    bool two_networks;
    bool unicast_only;
    bool sealed;
    bool tree;            /* whatever the job's size */
    bool ignore_failures; /* a broken promise does not stop the world */
    bool judge_stalls;    /* STALLED must name a receiver that holds the stream up */
    bool bound_delay; /* on a good network, messages between healthy nodes take 250 ms at most */
    bool bound_readiness; /* and a healthy node's channel is ready within 2.5 s */
    sim_fabric_use_t fabric;
    sim_faults_t faults;
    bool small_budget; /* `config` sets a stream_memory that a few logs use up */
    rmc_log_fn on_log; /* for every node; its `arg` is the process */
    rmc_log_level_t log_level;

    /* For measuring large jobs, without the checks of app.h. Processes run side by side, each on a
     * clock of its own. Heaps and rings may be of any size, and rings are not watched for misuse.
     */
    bool large_scale;
    uint64_t packet_ns; /* if `large_scale`: the processor time to send or receive a datagram */
    uint32_t size;      /* the number of ranks that nodes are told */
    const char *config; /* more settings for every node: the inside of a JSON object */
} sim_opts_t;

typedef enum sim_packet_kind {
    SIM_BYTES,
    SIM_REFUSAL,
    SIM_TOO_BIG,
    SIM_WRITABLE,
    SIM_NEIGHBOUR,
    SIM_DOORBELL,
    SIM_CALL, /* it runs `call` */
} sim_packet_kind_t;

/* Anything on its way to a process, or waiting for it. */
typedef struct sim_packet {
    rmc_timer_t arrival;
    rmc_list_t in_queue;
    sim_packet_kind_t kind;
    sim_process_t *from;
    sim_process_t *to; /* for sim_post_later */
    void (*call)(sim_process_t *process, const struct sim_packet *packet);
    unsigned host;
    rmc_address_t source, destination;
    uint16_t port; /* 0: `group` */
    unsigned group;
    bool local;
    uint32_t *queued; /* the count of the buffer that holds it, or NULL */
    rmc_packet_meta_t meta;
    rmc_side_t side; /* of a doorbell */
    uint32_t session;
    size_t size;
    size_t segment; /* not 0: it is several packets of this size, as GRO brings them */
    uint8_t bytes[];
} sim_packet_t;

typedef struct sim_route {
    uint64_t cut_until_ns;
    uint64_t scripted_until_ns; /* the script has lost its last packet, or held it for long */
} sim_route_t;

typedef struct sim_host {
    sim_route_t *routes;  /* to each host; NULL until one is cut. See sim_route */
    rmc_list_t processes; /* the living, oldest first */
    uint64_t free_ns;     /* when all that it has sent will have left */
    bool had_fault;       /* one of its processes has been stopped or starved */
    uint8_t renumbered;   /* how many times its addresses have changed */
    bool behind_nat;      /* its processes have a private address, the same on all such hosts */
    uint64_t unplugged_until_ns[SIM_NETWORKS_MAX];
    uint64_t rejecting_until_ns;
    bool rejects_both_ways;
    uint64_t crawling_until_ns;
    uint64_t crawl_ns; /* the most that a packet then takes; 0: most packets are lost instead */
} sim_host_t;

/* What a process shares with one other process on its host. */
typedef struct sim_control_block {
    struct sim_control_block *next;
    const sim_process_t *other;
    rmc_cursor_t **cursors; /* of the sessions in which it sends */
    uint32_t queued;        /* packets that the other has yet to read */
} sim_control_block_t;

/* A test may set any of these back to zero. */
typedef struct sim_usage {
    uint64_t packets_in;  /* datagrams handed to the node */
    uint64_t packets_out; /* a multicast counts once */
    uint64_t bytes_in, bytes_out;
    size_t peak_heap_bytes;
    size_t peak_bytes; /* of heap and rings together */
} sim_usage_t;

typedef struct sim_fabric_peer {
    unsigned holds;
    bool checking; /* whether the peer answers */
    bool reported; /* as unreachable */
    bool failed;   /* the peer was unreachable while it ran, or has another provider */
} sim_fabric_peer_t;

typedef struct sim_fabric {
    rmc_transport_t transport;
    sim_fabric_peer_t *peers; /* by index */
    rmc_list_t reads;
    uint64_t free_ns; /* when its last message left */
    size_t pinned_bytes;
    bool failed_to_pin;
    uint64_t bytes_in; /* in messages */

    /* Faults, for a test to set. */
    uint64_t deaf_until_ns, mute_until_ns;
    bool cannot_pin;
    unsigned reads_to_damage;
} sim_fabric_t;

/* What holds of a process at one moment. See health.h. */
typedef struct sim_condition {
    bool unhealthy;
    bool stopped;
    bool unheard;    /* unhealthy, and not merely deaf */
    bool apart;      /* it has had no way to find an older process */
    bool unlisted;   /* not even a working network would give it one */
    bool claimant;   /* an older live process has its rank, or it has lost its rank */
    bool challenged; /* a younger live process has its rank */
} sim_condition_t;

typedef struct sim_health {
    uint64_t born_ns, ended_ns; /* both 0 before it can be reached; then `ended_ns` is RMC_NEVER */
    sim_condition_t is;
    /* The lengths of the present outages. A process is split off while it is unhealthy and no
     * claimant. */
    struct {
        uint64_t unhealthy_ns, unheard_ns, apart_ns, split_ns;
    } sum;
    /* When each last held; 0: never. */
    struct {
        uint64_t unhealthy_ns, disturbed_ns, removable_ns;
        uint64_t apart_ns, split_ns; /* for long enough to have a view of its own */
        uint64_t refused_ns;         /* a refusal for its port reached someone */
        uint64_t misled_ns;          /* it got a refusal for a live process */
        uint64_t starved_ns;
    } last;
    /* Those that it has been out of touch with ever since it was unhealthy and they were not. */
    bool cut_from[SIM_PROCESSES_MAX];
    bool holding;
    uint64_t held_from_ns, held_until_ns;
} sim_health_t;

typedef enum sim_name_state {
    SIM_NAME_UNSOUGHT,
    SIM_NAME_PENDING,
    SIM_NAME_KNOWN
} sim_name_state_t;

typedef enum sim_activity { SIM_IDLE, SIM_CALLING, SIM_COMPUTING, SIM_WAITING } sim_activity_t;

struct sim_process {
    sim_t *sim;
    unsigned index;
    unsigned host;
    uint32_t rank;
    uint64_t id;
    rmc_node_t *node; /* NULL once it has ended */
    bool alive;
    bool closing;
    bool lost_rank;
    sim_health_t health;
    size_t max_message_size;
    struct sim_app *app;
    void *arg; /* for a test that has no `app` */
    rmc_list_t in_host;
    sim_usage_t usage;

    rmc_platform_t platform;
    uint64_t busy_until_ns; /* its own clock, if the world is `large_scale` */
    rmc_timer_t turn;
    sim_activity_t activity;
    uint64_t away_until_ns;
    uint64_t standby_from_ns; /* 0 once the standby thread has taken over */
    uint64_t stopped_until_ns;
    bool signalled;
    bool sleeping;
    bool woken;
    _Atomic uint32_t wake_flag;
    rmc_list_t inbox;
    rmc_list_t doorbells;

    rmc_transport_t local;
    sim_control_block_t *control_blocks;
    rmc_transport_t network;
    const unsigned *seed_hosts; /* its hosts list; NULL: every host in order */
    unsigned seed_host_count;
    uint64_t lookup_ns;
    sim_name_state_t *names; /* of its hosts, if `lookup_ns` is not 0 */
    uint32_t groups;
    uint32_t queued_data;
    uint32_t known_mtu;
    sim_fabric_t fabric;

    rmc_memory_t memory;
    rmc_map_t blocks;
    size_t heap_bytes;
    size_t ring_bytes; /* the whole size of those that it has made and not destroyed */
    rmc_list_t rings, mappings;
    uint64_t starved_until_ns; /* until then, some allocations fail */
    uint32_t yielded_join_id;  /* see agreed_history.c */
    unsigned fail_countdown;   /* so does the one that brings this to 0 */
    bool stays_starved;        /* and all after that one, until `fail_countdown` is set to 0 */
    size_t largest_block;      /* if not 0, larger blocks, rings and mappings fail */
    bool starved;              /* an allocation has failed */
};

struct sim {
    sim_opts_t opts;
    sim_faults_t faults;
    uint64_t random;
    uint64_t now_ns;
    uint64_t steps;
    rmc_timers_t timers;
    bool tracing;
    char failure[400]; /* the first; empty if there is none */

    sim_host_t *hosts;
    sim_process_t **processes;
    unsigned process_count, process_capacity;

    uint64_t bytes_on[SIM_NETWORKS_MAX]; /* that have been sent */
    unsigned lookups;

    /* Of the processes that start from now on. `seed_hosts` must outlive them. */
    size_t max_message_size;
    const unsigned *seed_hosts;
    unsigned seed_host_count;
    uint64_t lookup_ns; /* how long a listed host's name takes to look up; 0: it is an address */
    uint8_t provider;   /* of the fabric */
    uint64_t create_ns; /* how long their transports take to start; 0 while `nested` */

    /* For health.h. */
    uint64_t assessed_ns; /* the record is complete up to here */
    uint64_t reassess_ns; /* until then, each process's condition stays as it is */
    uint64_t last_apart_ns, last_rough_ns;

    bool nested; /* the simulation is stepping inside one process's call */

    /* Sees each packet on its way to a host. Returns how much later than usual it arrives, or
     * RMC_NEVER to lose it. */
    uint64_t (*script)(const sim_packet_t *packet, void *arg);
    void *script_arg;
    void (*after_step)(void *arg); /* also while some process waits inside a call */
    void *after_step_arg;

    rmc_list_t flying;
    uint64_t overflows; /* packets that found a receive buffer full */
    rmc_list_t rings;
    rmc_map_t rings_by_handle;
    uint64_t next_handle;
    struct sim_block *blocks;

    rmc_list_t streams;
    rmc_list_t subscribers;
    unsigned stream_count;
    struct sim_change *changes;
    uint64_t tick; /* orders what the applications do */
};

/* world.c */

sim_t *sim_create(const sim_opts_t *opts);
void sim_destroy(sim_t *sim);

/* Zeroed memory that lasts as long as the world. */
void *sim_allocate(sim_t *sim, size_t size);

/* Below `bound`, which is not 0. */
uint64_t sim_random(sim_t *sim, uint64_t bound);
bool sim_chance(sim_t *sim, unsigned per_thousand);

/* Records a broken promise, which stops the world. */
RMC_PRINTF(2, 3) void sim_fail(sim_t *sim, const char *format, ...);
/* With RMC_SIM_TRACE set, prints a line about the process. */
RMC_PRINTF(2, 3) void sim_trace(const sim_process_t *process, const char *format, ...);

static inline bool sim_failed(const sim_t *sim)
{
    return sim->failure[0] != '\0';
}

/* Runs the next event, unless it comes after `limit_ns`. Returns whether it did. */
bool sim_step(sim_t *sim, uint64_t limit_ns);
void sim_run_for(sim_t *sim, uint64_t duration_ns);

/* process.c */

/* A process with a node that reports to `on_event`, or NULL if the node could not be created.
 * The `fail_countdown`th allocation fails, unless that is 0. */
sim_process_t *sim_spawn(sim_t *sim, unsigned host, uint32_t rank, rmc_event_fn on_event,
                         unsigned fail_countdown);

/* Uses up some of the process's time, if the world is `large_scale`. Returns the time on its clock.
 */
uint64_t sim_spend(sim_process_t *process, uint64_t duration_ns);

/* Ends the process as SIGKILL does. */
void sim_kill(sim_process_t *process);
/* Closes its node, and checks that nothing is left. */
int sim_exit(sim_process_t *process, int timeout_ms);

/* The program computes while the standby thread runs. */
void sim_keep_away(sim_process_t *process, uint64_t duration_ns);
/* The same from inside a callback: returns when the time has passed. Only if not `nested`. */
void sim_compute(sim_process_t *process, uint64_t duration_ns);
/* Nothing in the process runs. */
void sim_stop(sim_process_t *process, uint64_t duration_ns);

/* Whether the process's program can make a call now. */
bool sim_is_free(const sim_process_t *process);

/* Calls on a node go between these two, unless they are made from its callbacks. */
void sim_enter(sim_process_t *process);
void sim_leave(sim_process_t *process);

sim_packet_t *sim_packet_create(sim_packet_kind_t kind, sim_process_t *from, const uint8_t *bytes,
                                size_t size);
/* Makes the packet wait for the process, which takes it. */
void sim_post(sim_process_t *process, sim_packet_t *packet);
void sim_wake(sim_process_t *process);

/* heap.c: the library's calls to malloc, free and the like are linked to this. */

/* Charges allocations to `process`, or to nobody if that is NULL. Returns the previous process. */
sim_process_t *sim_heap_switch(sim_process_t *process);
/* Whether the process's next allocation is to fail. */
bool sim_heap_refuses(sim_process_t *process);
/* The same for an allocation of a known size. */
bool sim_heap_refuses_size(sim_process_t *process, size_t size);
/* Brings the peaks in `usage` up to date. */
void sim_heap_note_peaks(sim_process_t *process);
void sim_heap_release(sim_process_t *process);
/* For the simulator's own use: uncharged, and never NULL. */
void *sim_malloc(size_t size);

/* rings.c */

void sim_rings_init(sim_process_t *process);
int sim_ring_map(sim_process_t *process, rmc_ring_t *mapped);
void sim_ring_unmap(sim_process_t *process, const rmc_ring_t *mapped);
/* How many rings the process has made or mapped and not let go of. */
unsigned sim_rings_held(const sim_process_t *process);
/* How many of the process's own rings have resident pages. */
unsigned sim_rings_warm(const sim_process_t *process);
/* The size of those pages, if the world is `large_scale`. */
size_t sim_rings_resident_bytes(const sim_process_t *process);
void sim_rings_release(sim_process_t *process);
void sim_rings_fini(sim_t *sim);

/* local.c, network.c and fabric.c: the transports. */

void sim_local_init(sim_process_t *process);
/* Tells its neighbours that the process has ended. */
void sim_local_hang_up(sim_process_t *process);

void sim_network_init(sim_process_t *process);
void sim_fabric_init(sim_process_t *process);
/* Whether the fabric has ever failed between the two while they could have used it. */
bool sim_fabric_has_failed(const sim_process_t *a, const sim_process_t *b);
/* As sim_post, after a delay. */
void sim_post_later(sim_process_t *process, sim_packet_t *packet, uint64_t delay_ns);
rmc_address_t sim_address(unsigned host, uint16_t port);
unsigned sim_host_at(const rmc_address_t *address);
sim_route_t sim_route(const sim_t *sim, unsigned from, unsigned to);
/* Loses all that one host sends to another. */
void sim_cut(sim_t *sim, unsigned from, unsigned to, uint64_t duration_ns);
/* Cuts the host off one of two networks, without its knowing. */
void sim_unplug(sim_t *sim, unsigned host, unsigned network, uint64_t duration_ns);
/* Gives the host new addresses, and its name with them. */
void sim_renumber(sim_t *sim, unsigned host);
/* A firewall answers every unicast to the host with a refusal, and drops every multicast. With
 * `both_ways` it also drops all that the host sends. */
void sim_reject(sim_t *sim, unsigned host, bool both_ways, uint64_t duration_ns);
/* Packets to and from the host take up to `crawl_ns`. If that is 0, 95% of them are lost. */
void sim_crawl(sim_t *sim, unsigned host, uint64_t crawl_ns, uint64_t duration_ns);

#endif
