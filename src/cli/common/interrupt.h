/* Ctrl-C, SIGTERM and SIGHUP as a request to finish. A second signal ends the process at once, and
 * so does taking too long to finish. */
#ifndef RMC_CLI_COMMON_INTERRUPT_H
#define RMC_CLI_COMMON_INTERRUPT_H

#include <stdint.h>

/* Also makes a closed pipe an error and not a signal. Returns a descriptor that becomes readable
 * at the request, or -1 with errno set. */
int interrupt_catch(void);

/* The signal that made the request, or 0. */
int interrupt_signal(void);

/* When draining must end: DEADLINE_NEVER until the request. */
int64_t interrupt_deadline(void);

/* If `status` stands for a signal, raises that signal, which tells a shell to stop its script too.
 * Otherwise returns `status`. */
int interrupt_pass_on(int status);

#endif
