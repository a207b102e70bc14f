/* Test hosts: network namespaces on a private bridge with no route out.
 *
 * Hosts count from 1. Host I has the interface eth0, with 10.77.0.I and fd77::I (I written in
 * decimal in both). The namespaces have no names and vanish with the test's process.
 * A call that cannot do its job fails the test.
 *
 * A program linked with the lab restarts itself, before main, in a network namespace that has
 * only loopback. An ordinary user becomes root of a user namespace on the way. */
#ifndef RMC_TESTS_LAB_H
#define RMC_TESTS_LAB_H

#include <stdbool.h>
#include <sys/types.h>

enum {
    RMC_LAB_HOME = -1,  /* In place of a host: the test's own namespace. */
    RMC_LAB_SWITCH = 0, /* In place of a host. It has the bridge br0, and host I's port pI. */
    RMC_LAB_MAX_HOSTS = 250,
};

typedef struct rmc_lab rmc_lab_t;

typedef struct {
    const char *const *argv; /* Ends with NULL. argv[0] is looked up in PATH. */
    const char *const *env;  /* "NAME=value" on top of the test's own. Ends with NULL; optional. */
    /* Descriptors for the standard streams, which stay the caller's. 0 keeps the test's own. */
    int stdin_fd;
    int stdout_fd;
    int stderr_fd;
} rmc_lab_command_t;

/* Skips the test where the system allows no namespaces. */
rmc_lab_t *rmc_lab_create(int hosts);
/* Also leaves the current host, and kills what was spawned and not waited for. Accepts NULL. */
void rmc_lab_destroy(rmc_lab_t *lab);

/* Moves the calling thread to a host, and back. Sockets and threads stay where they were made. */
void rmc_lab_enter(const rmc_lab_t *lab, int host);
void rmc_lab_leave(const rmc_lab_t *lab);

/* Starts a command on a host. It is killed if the calling thread ends first. */
pid_t rmc_lab_spawn(rmc_lab_t *lab, int host, const rmc_lab_command_t *command);
/* Waits for a spawned command. Returns its exit code, or 128 plus the signal that ended it. */
int rmc_lab_wait(rmc_lab_t *lab, pid_t pid);
/* Runs a line of `sh -e` on a host, and returns as rmc_lab_wait does. */
int rmc_lab_shell(rmc_lab_t *lab, int host, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Each host loses this share of the UDP packets that reach it. 0 ends the loss. */
void rmc_lab_set_loss(rmc_lab_t *lab, int permille);
/* Each host gets this share of its UDP packets twice. 0 ends the duplication. */
void rmc_lab_set_duplication(rmc_lab_t *lab, int permille);
/* Holds each UDP packet for the delay plus a random part of the jitter, which reorders them. Both 0
 * end that. The first call also splits batches, and starts a thread. */
void rmc_lab_set_delay(rmc_lab_t *lab, int delay_us, int jitter_us);
/* Splits GSO batches at the sender, as a real link does. Otherwise a fault takes a whole batch. */
void rmc_lab_split_batches(rmc_lab_t *lab);
/* Whether the switch forwards multicast. IPv6 neighbour discovery passes either way. */
void rmc_lab_set_multicast(rmc_lab_t *lab, bool forwarded);
/* For every link; 1500 at first. Below 1280 the hosts lose their IPv6 addresses for good. */
void rmc_lab_set_mtu(rmc_lab_t *lab, int bytes);

/* Gives each host I the interface eth1, with 10.78.0.I/24, on the bridge br1 by its port sI. */
void rmc_lab_add_network(rmc_lab_t *lab);

/* Silently drops everything to and from a host. Its link stays up. */
void rmc_lab_cut(rmc_lab_t *lab, int host);
/* Silently drops the UDP packets that go from one host to another. */
void rmc_lab_cut_one_way(rmc_lab_t *lab, int from, int to);
/* Ends the host's cut, and the one-way cuts from it and to it. */
void rmc_lab_heal(rmc_lab_t *lab, int host);
/* Takes a host's eth0 down, so that sending fails, or brings it back with its addresses. */
void rmc_lab_set_link(rmc_lab_t *lab, int host, bool up);
/* Limits the traffic towards a host, dropping what overflows the queue. Rate 0 lifts the limit. */
void rmc_lab_set_bottleneck(rmc_lab_t *lab, int host, int megabits_per_s, int queue_bytes);

/* How the lab gives up. lab_criterion.c has these for tests; any other program brings its own. */
_Noreturn void rmc_lab_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void rmc_lab_skip(const char *reason);

#define RMC_REQUIRE(condition, ...) ((condition) ? (void)0 : rmc_lab_fail(__VA_ARGS__))

#endif
