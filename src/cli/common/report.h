/* What the command tells its user: exit statuses, and messages on stderr. */
#ifndef RMC_CLI_COMMON_REPORT_H
#define RMC_CLI_COMMON_REPORT_H

#include <stddef.h>
#include <stdio.h>

enum {
    STATUS_OK = 0,
    STATUS_FAILED = 1, /* bad input, or a read or write that failed */
    STATUS_USAGE = 2,
    STATUS_SETUP = 3, /* the config is bad, or the node cannot start with it */
    STATUS_LOST = 4,
    STATUS_NO_RECEIVERS = 5,
    STATUS_TIMEOUT = 6,
    STATUS_SIGNAL = 128, /* plus the signal's number */
};

/* Prints one line on stderr, safely for a terminal, and returns `status`. */
int report(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Writes `text` with \xNN for each byte that is not part of a printable character or a tab. */
void print_escaped(FILE *stream, const char *text, size_t size);

#endif
