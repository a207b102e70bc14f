/* An actor is a process with one node, which sends checksummed messages on one channel and checks
 * the promises on all that it receives. The test controls and watches the actor through shared
 * memory. The actor's program is the test program, started again. */
#ifndef RMC_TESTS_FAULTS_ACTOR_H
#define RMC_TESTS_FAULTS_ACTOR_H

#include <rmcast/rmcast.h>
#include <sys/types.h>

#define ACTOR_CHANNEL "faults"
#define ACTOR_VARIABLE "RMC_ACTOR"
#define ENDLESS UINT64_MAX

enum { RANKS = 64, EVENT_KINDS = RMC_EVENT_RESIZED + 1 };

typedef struct actor actor_t;

/* Runs in the actor's process. `node` is NULL before it is made. */
typedef void hook_fn(actor_t *actor, rmc_node_t *node);

typedef struct role {
    int host;
    uint32_t rank;
    unsigned direction;

    uint32_t receivers; /* to wait for before sending */
    uint64_t quota;     /* messages to send */
    uint32_t rate;      /* a second; 0: as fast as they are taken */
    size_t size_min;    /* sizes are spread over the powers of two between these; */
    size_t size_max;    /* 0: 32 B and 4 KiB */
    bool leaves;        /* it closes its node once the quota is sent */
    bool drains;        /* it drains before closing, so that its counters cover all that it sent */

    uint32_t read_us;  /* spent on each message */
    uint64_t stops_at; /* it gets SIGSTOP inside the callback for this message, unless that is 0 */

    bool thread;          /* the node has a library thread */
    bool traced;          /* it follows the protocol trace, for `root_since_ns` */
    int nap_ms;           /* how often it checks for commands; 0: every 2 ms */
    int close_timeout_ms; /* 0: 30 s */
    hook_fn *before;      /* runs before the node is created */
    hook_fn *each_turn;
    int parameter; /* for the hooks */
} role_t;

/* What came from one rank. */
typedef struct track {
    _Atomic uint64_t id;        /* of the process that has the rank now, or last had it */
    _Atomic uint64_t next_seq;  /* all before it was delivered or declared lost */
    _Atomic uint64_t delivered; /* these three add up over the rank's processes */
    _Atomic uint64_t lost;
    _Atomic uint64_t skipped;        /* sent before this node was ready */
    _Atomic uint64_t worst_delay_ns; /* since the test last cleared it */
    _Atomic bool open;               /* the last event was an open-ended loss */
    bool departed, left;
} track_t;

struct actor {
    role_t role;
    char config[1024];
    uintptr_t anchor; /* the starter's address of actor_main, which relocates the hooks */
    pid_t pid;

    /* Commands. */
    _Atomic uint64_t quota;
    _Atomic bool computing; /* make no call to the library */
    _Atomic bool quit;
    _Atomic int cue; /* for hooks */

    /* Reports. */
    _Atomic uint64_t id;
    _Atomic uint64_t ready_ns;
    _Atomic bool away; /* it has obeyed `computing` */
    _Atomic uint64_t sent;
    _Atomic uint64_t refused;       /* sends that found the log full */
    _Atomic uint64_t root_since_ns; /* when it last became the root */
    _Atomic uint32_t receivers;
    track_t from[RANKS];
    _Atomic uint32_t events[EVENT_KINDS][RANKS]; /* by the peer's rank, or 0 for no peer */
    _Atomic uint64_t unconfirmed_from[RANKS];    /* in the last "undelivered" event */
    _Atomic int network_status;
    _Atomic uint64_t delay_sum_ns;
    _Atomic uint64_t datagrams, repairs, naks, duplicates, heap_bytes;
    _Atomic uint64_t close_ns; /* how long closing took */
    _Atomic int result;        /* of creating or running the node if that failed, else of closing */
    _Atomic bool broken;       /* a promise was broken; standard error says which */
};

/* Runs the actor whose shared memory is standard input, and returns an exit code. */
int actor_main(void);

/* Marks a promise as broken and ends the process. */
_Noreturn void actor_fail(actor_t *actor, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
