/* The fields of a node, grouped by owner. Only src/runtime uses them; other folders use the
 * functions of node.h.
 *
 * The "program's thread" is the caller's or, with a library thread, whichever thread holds
 * `library_thread.program_lock`. `engine_lock` is taken after that lock, and is never held across a
 * callback. */
#ifndef RMC_RUNTIME_STATE_H
#define RMC_RUNTIME_STATE_H

#include "channels/alarm.h"
#include "channels/dispatch.h"
#include "channels/registry.h"
#include "runtime/engine.h"
#include "runtime/platform.h"
#include "runtime/spin.h"

#include <pthread.h>

typedef enum rmc_node_state {
    RMC_NODE_STARTING, /* the transports have not started */
    RMC_NODE_OPEN,
    RMC_NODE_CLOSING, /* no more channels may be opened */
    RMC_NODE_LEAVING, /* the channels are closed, and no callback runs */
    RMC_NODE_CLOSED,  /* the node is freed when the last call returns */
} rmc_node_state_t;

typedef enum rmc_drive_mode {
    RMC_DRIVE_CALLS,      /* the program sleeps only inside calls */
    RMC_DRIVE_DESCRIPTOR, /* the program may sleep on the descriptor after any call */
    RMC_DRIVE_THREAD,     /* the library thread sleeps on the descriptor; fixed at creation */
} rmc_drive_mode_t;

/* The runtime's calls to the layer that composed the node. */
typedef struct rmc_node_hooks {
    /* Closes the channels on the dispatcher's `target_lost` list. */
    void (*retire_directs)(rmc_node_t *node);
    /* After each round, while there are any. */
    void (*check_pending_calls)(rmc_node_t *node);
    /* Leaves the job, if the node has yet to, and frees the node. */
    void (*destroy)(rmc_node_t *node);
} rmc_node_hooks_t;

/* The calls that go on after they have returned: see api/pending_call.h. */
typedef struct rmc_pending_calls {
    rmc_list_t all;
    rmc_alarm_t alarm; /* causes a round */
    uint64_t alarm_ns;
    struct rmc_node_closing *closing; /* by rmc_node_close_notify */
} rmc_pending_calls_t;

typedef enum rmc_goodbye_step {
    RMC_GOODBYE_UNSAID,
    RMC_GOODBYE_HANDING_OVER, /* of relayed streams and timed messages */
    RMC_GOODBYE_WITHDRAWING,  /* from the view */
    RMC_GOODBYE_LEAVING,
    RMC_GOODBYE_SAID,
} rmc_goodbye_step_t;

typedef struct rmc_goodbye {
    rmc_goodbye_step_t step;
    uint64_t step_deadline_ns;
    uint64_t deadline_ns; /* of the close */
} rmc_goodbye_t;

/* A hold gives one thread the rights of a callback: see rmc_node_hold. */
typedef struct rmc_hold_state {
    bool active;
    pthread_t holder;
    unsigned nested;
    unsigned waiters;
    unsigned yield_backoff; /* grows while yielding the processor fails to end an await */
    unsigned yield_skips;   /* awaits left before yielding is tried again */
} rmc_hold_state_t;

/* Owned by the program's thread. */
typedef struct rmc_program_state {
    rmc_dispatcher_t dispatcher;
    rmc_drive_mode_t mode;
    rmc_node_state_t state;
    unsigned depth;    /* public calls under way */
    int fatal;         /* a copy of the engine's fatal error */
    bool networked;    /* packets may come at any time, so every round polls for them */
    bool arriving;     /* the last poll found packets */
    bool in_round;     /* a round is running, and will run the engine when it ends */
    uint64_t sent_ns;  /* when the engine was last told of an append; 0: not since the last round */
    bool keeps_bursts; /* this round does not end them */
    unsigned streaming_polls;          /* in a row */
    uint64_t burst_position, burst_ns; /* at the last round */
    uint64_t descriptor_checked_ns;    /* used only without a standby thread */
    uint64_t interrupts_heeded;
    rmc_pending_calls_t pending_calls;
    rmc_goodbye_t goodbye;
    rmc_spin_t spin;
    uint64_t spin_calls; /* the dispatcher's `calls` when an event_base began to wait */
    struct event *event;
    rmc_hold_state_t hold;
    rmc_channels_t channels;
    rmc_directs_t directs;
} rmc_program_state_t;

/* Owned by the thread that holds `engine_lock`. */
typedef struct rmc_locked_state {
    bool program_asleep; /* pending work must raise the signal */
    uint64_t polled_ns;  /* when the program last polled the descriptors */
    uint64_t flushed_ns; /* when the program last ended all bursts */

    /* The program's send rate, measured only with a library thread. */
    uint64_t volume_bytes;
    uint64_t volume_since_ns;
    bool streaming;
} rmc_locked_state_t;

/* Shared by the program's thread and the standby thread, without a lock. */
typedef struct rmc_shared_state {
    _Atomic uint64_t progress_count;    /* how often the program has done the engine's work */
    _Atomic uint64_t interrupts;        /* calls of rmc_node_interrupt, from any thread */
    _Atomic bool engine_due;            /* the engine has work for itself or for the dispatcher */
    _Atomic bool poll_due;              /* the descriptor is readable */
    _Atomic uint64_t deadline_ns;       /* the engine's next deadline */
    _Atomic unsigned takeover_delay_ms; /* how long the program may stay away without harm */
} rmc_shared_state_t;

/* Used only in RMC_DRIVE_THREAD. `program_lock` guards the other fields. */
typedef struct rmc_library_thread {
    pthread_mutex_t program_lock;
    pthread_cond_t changed; /* a round or a callback has ended */
    pthread_t id;
    bool started;
    unsigned callback_waiters;
} rmc_library_thread_t;

typedef struct rmc_standby rmc_standby_t;

struct rmc_node {
    rmc_program_state_t program;
    rmc_shared_state_t shared;
    rmc_library_thread_t library_thread;

    pthread_mutex_t engine_lock;
    rmc_locked_state_t locked;
    rmc_engine_t *engine;

    /* Fixed from creation to destruction, so any thread may read them. */
    rmc_platform_t *platform;
    rmc_standby_t *standby; /* or NULL */
    const rmc_node_hooks_t *hooks;
    pid_t pid;
    rmc_config_t config;
};

#endif
