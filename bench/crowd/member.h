/* One process of the job. Rank 0 sends the stream, and the others receive it. */
#ifndef RMC_BENCH_CROWD_MEMBER_H
#define RMC_BENCH_CROWD_MEMBER_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define MEMBER_MESSAGE_SIZE 50000

/* In memory that the member shares with its parent. A time is 0 until its event has happened. */
typedef struct member {
    pid_t pid;
    _Atomic bool killed;
    _Atomic uint64_t formed_ns;        /* its channel is ready and it lists every rank */
    _Atomic uint64_t checksum;         /* of all that it has sent or received, */
    _Atomic uint64_t messages;         /* which is this many */
    _Atomic uint32_t deaths;           /* "failed" events about killed ranks */
    _Atomic uint32_t false_suspicions; /* "unreachable" events about live ranks */
} member_t;

typedef struct crowd {
    unsigned size;
    uint64_t messages;
    const char *config;
    bool trace;
    _Atomic bool sending, leaving; /* commands from the parent */
    _Atomic uint64_t drained_ns;
    _Atomic uint64_t datagrams, repairs; /* of the sender, by then */
    member_t members[];
} crowd_t;

/* Exits with a failure, and says why, at any broken promise. */
_Noreturn void member_run(crowd_t *crowd, uint32_t rank);

#endif
