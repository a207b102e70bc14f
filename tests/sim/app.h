/* The application that each process runs. It uses the public API alone, and keeps a record of all
 * that it sends, gets and is told, which promises.h judges. */
#ifndef TESTS_SIM_APP_H
#define TESTS_SIM_APP_H

#include "world.h"

#define SIM_CHANNELS 3
#define SIM_DIRECT SIM_CHANNELS /* as a channel */
#define SIM_TARGETS 8           /* direct messages go to ranks below this */
#define SIM_MESSAGES_MAX 4096U  /* in a stream */
#define SIM_STREAMS_MAX 256U
#define SIM_NOT_YET UINT64_MAX /* as a tick */

typedef struct sim_message {
    uint64_t tick;
    uint64_t sent_ns;
    uint32_t size;
} sim_message_t;

/* One opening of a channel for sending. Its messages carry its index in their tag. */
typedef struct sim_stream {
    rmc_list_t in_sim;
    unsigned index;
    sim_process_t *process;
    unsigned channel;
    rmc_channel_t *handle; /* NULL once closed */
    rmc_channel_opts_t opts;
    uint32_t expected;     /* a rank, or RMC_RANK_NONE */
    sim_process_t *target; /* of direct messages, once known */
    uint32_t target_rank;
    bool target_unknown; /* it names an incarnation that its node has not met, and may never wait
                            for */
    uint64_t opened_ns;
    uint64_t ready_tick;
    bool closing;
    bool evicts;

    sim_message_t *messages;
    uint64_t count;
    uint64_t capacity;
    uint64_t bytes;
    uint64_t judged; /* messages that drains have covered */
    int result;      /* of the last drain */
    uint64_t completed;
    unsigned pending;                    /* completions that have yet to run */
    bool named[SIM_PROCESSES_MAX];       /* as having missed something */
    bool owes_report[SIM_PROCESSES_MAX]; /* an event has said that the receiver is short */

    /* What is left to send. */
    uint64_t backlog;
    size_t least_size, most_size;
    bool varied; /* by any of the calls that send */
    bool blocked;
    uint64_t last_full_ns; /* when it last stopped being blocked */
    void *reservation;     /* one that is kept open, or NULL */
    size_t reserved_size;
} sim_stream_t;

/* What one subscriber has received of one stream. */
typedef struct sim_progress {
    uint64_t next_seq;
    uint64_t first_live_seq; /* UINT64_MAX: it has had only history */
    uint64_t count;
    uint64_t delivered[SIM_MESSAGES_MAX / 64];
} sim_progress_t;

typedef struct sim_loss {
    struct sim_loss *next;
    const sim_process_t *sender;
    unsigned streams; /* how many the world had by then */
    uint64_t first_seq, last_seq;
} sim_loss_t;

/* One opening of a channel for receiving. */
typedef struct sim_subscriber {
    rmc_list_t in_sim;
    sim_process_t *process;
    unsigned channel;
    rmc_channel_t *handle;
    rmc_channel_opts_t opts;
    uint64_t opened_ns;
    uint64_t ready_tick;
    bool ready_while_disturbed;
    uint64_t end_tick;
    sim_progress_t *progress[SIM_STREAMS_MAX];
    sim_loss_t *losses;

    bool one_shot;
    bool posted;
    bool paused;
    unsigned
        delay_chance; /* the chance that a callback defers, computes or posts no next receive */
} sim_subscriber_t;

/* What a process has been told about another. */
typedef struct sim_known_peer {
    unsigned joins;
    unsigned repeats; /* joins under a generation that had already departed */
    uint32_t generation, first_generation;
    bool member;
    bool met_cleanly; /* nothing had kept the two from finding each other */
    bool overtaken;   /* its departure came after a later change */
} sim_known_peer_t;

/* The view numbers that a process has been told since `since_ns`. */
typedef struct sim_views_seen {
    uint64_t first_event_ns; /* of its whole life */
    uint64_t since_ns;
    uint64_t highest;
    uint64_t first_live; /* the first that was surely after its own join */
} sim_views_seen_t;

typedef struct sim_app {
    sim_stream_t *streams[SIM_CHANNELS + SIM_TARGETS];
    sim_subscriber_t *subscribers[SIM_CHANNELS + 1];
    sim_known_peer_t known_peers[SIM_PROCESSES_MAX];
    unsigned events[RMC_EVENT_RESIZED + 1];
    bool may_have_offered[SIM_CHANNELS]; /* a stream, in an open that then ran out of memory */
    uint32_t last_peer[RMC_EVENT_RESIZED + 1]; /* its rank */
    sim_views_seen_t views;
    unsigned requests; /* puts, gets and snapshot requests that have yet to end */
    bool disabled;

    /* During rmc_recv. */
    sim_subscriber_t *receiving;
    rmc_message_t *received;
} sim_app_t;

/* The calls below are for a process that sim_is_free. Where an allocation fails they do nothing,
 * and those that return a pointer give NULL. */

sim_process_t *sim_start(sim_t *sim, unsigned host, uint32_t rank, unsigned fail_countdown);
void sim_crash(sim_process_t *process);
int sim_quit(sim_process_t *process, int timeout_ms);

/* Sets the app's stream, its subscriber, or both. A subscriber has no receive until sim_receive. */
void sim_open(sim_process_t *process, unsigned channel, unsigned direction,
              const rmc_channel_opts_t *opts);
/* Closes whatever is open of the channel, or of SIM_DIRECT plus a rank. */
int sim_close(sim_process_t *process, unsigned channel, int timeout_ms);
sim_stream_t *sim_open_direct(sim_process_t *process, const rmc_name_t *to);

/* Sends as the log has room, and goes on when told that it is writable. */
void sim_send(sim_stream_t *stream, uint64_t count, size_t least_size, size_t most_size);
/* Opens a reservation, which holds the stream's other sends up until sim_end_reservation. */
void sim_reserve(sim_stream_t *stream, size_t size);
void sim_end_reservation(sim_stream_t *stream, bool commit);
/* Tries again after a failed allocation. */
void sim_retry_send(sim_stream_t *stream);
void sim_drain_later(sim_stream_t *stream);
int sim_drain(sim_stream_t *stream, int timeout_ms);
void sim_evict(sim_stream_t *stream, uint32_t rank);

/* Posts a receive if there is none, and resumes the channel. */
void sim_receive(sim_subscriber_t *subscriber);
void sim_pause(sim_subscriber_t *subscriber);
/* Takes one message with rmc_recv, if one comes in time. */
void sim_receive_one(sim_subscriber_t *subscriber, int timeout_ms);

/* A disabled process makes no other call of this file but sim_crash. */
void sim_disable(sim_process_t *process);
void sim_enable(sim_process_t *process);

/* A put to, or a get from, a new region of `target`, which must be free too. */
void sim_access(sim_process_t *process, sim_process_t *target, size_t size, bool is_put);
/* Takes the process's own snapshot, or asks another live process for one. */
void sim_snapshot(sim_process_t *process, const sim_process_t *target, unsigned flags);

size_t sim_log_size(const sim_stream_t *stream);

/* The bytes of a message. */
const uint8_t *sim_payload(const sim_stream_t *stream, uint64_t seq);

/* For the application's own files. */
void sim_begin_callback(sim_process_t *process);
void sim_send_backlog(sim_stream_t *stream);

#endif
