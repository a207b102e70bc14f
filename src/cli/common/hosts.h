/* Lists of hosts on the command line, and saying which of them have come. */
#ifndef RMC_CLI_COMMON_HOSTS_H
#define RMC_CLI_COMMON_HOSTS_H

#include <jansson.h>
#include <rmcast/rmcast.h>

/* `given` is a hostlist expression, or the path of a file of them. `*hosts` gets each host once, in
 * a list for the caller to release. Returns an exit status. */
int hosts_expand(const char *given, json_t **hosts);

/* Names with commas between them. Starts as zeroes. */
typedef struct name_list {
    size_t count, shown;
    char text[600]; /* ends in "and 12 more" if not all fit */
    size_t size;    /* without that ending */
} name_list_t;

void name_list_add(name_list_t *list, const char *name);

typedef struct attendance {
    char text[3 * sizeof(name_list_t)];
} attendance_t;

/* As in "; present: rank 1 on n1; missing: rank 2, n3". The missing are the ranks below the job's
 * size, and the hosts in `config`, that no member has. Empty if there are none of either kind. */
attendance_t hosts_attendance(rmc_node_t *node, const char *config);

#endif
