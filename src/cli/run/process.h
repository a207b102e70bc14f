/* Starting and watching processes. Each leads a session of its own. A signal then reaches it once,
 * through this process, and reaches whatever it has started too. */
#ifndef RMC_CLI_RUN_PROCESS_H
#define RMC_CLI_RUN_PROCESS_H

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

/* As a shell has them. */
enum { STATUS_CANNOT_RUN = 126, STATUS_NOT_FOUND = 127 };

typedef struct process_spec {
    char *const *argv;
    int input, output, errors; /* the input is /dev/null if it is negative */
    int death_signal;          /* what the process gets if this one ends first */
} process_spec_t;

/* Returns once the process is running its command, with 0, or else with an errno. */
int process_start(const process_spec_t *spec, pid_t *pid);

static inline int process_start_status(int error)
{
    return error == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
}

/* Blocks SIGCHLD and the signals that are passed on to ranks, and gives a signalfd for them. */
int process_watch_signals(void);
/* The next of those, or 0. */
int process_take_signal(int fd);
void process_unblock_signals(void);

/* Gives a child that has ended, or 0, and its status as waitpid would. The child is not reaped, so
 * until the caller does that its pid cannot pass to another process group. */
pid_t process_peek_ended(int *wait_status);

/* Allows as many descriptors as the system does. Processes start with the original limit. */
void process_raise_descriptor_limit(void);

void process_set_number(const char *variable, uint64_t number);

#endif
