/* Running the real command as a user would: lines of bash on test hosts, in a scratch directory,
 * with rmcast in the PATH. A call that does not get what it expects fails the test. */
#ifndef RMC_TESTS_CLI_SHELL_H
#define RMC_TESTS_CLI_SHELL_H

#include "support/lab.h"

#include <criterion/criterion.h>

/* The directory holds net.json, a config for the four hosts, and job.key, its key. */
extern rmc_lab_t *lab;

#define CLI_SUITE(name) TestSuite(name, .init = shell_init, .fini = shell_fini, .timeout = 120)
void shell_init(void);
void shell_fini(void);

/* A line fails if any command in it does. One that starts with `exec` can be signalled. */
pid_t start_on(int host, const char *line);
void expect_exit(pid_t pid, int status);

/* The rest run on host 1. */
pid_t start(const char *line);
void succeeds(const char *line);
void prints(const char *line, const char *expected);

/* Expects the status, and exactly one line on stderr. */
void fails(const char *line, int status, const char *message_part);

/* `condition` is Python, in which `j` is the list of the JSON values on the file's lines. */
void json_holds(const char *file, const char *condition);

/* Returns once `condition` succeeds. */
void await(const char *condition);

/* Returns once a node is listening on host 1. */
void await_node(void);

/* Makes the named pipe "feed" and returns its writing end, for a slow producer. */
int open_fifo(void);
void feed(int fd, const char *text);

#endif
