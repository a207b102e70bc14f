/* The addresses of the listed hosts, looked up side by side while the doctor's node runs. */
#ifndef RMC_CLI_DOCTOR_NAMES_H
#define RMC_CLI_DOCTOR_NAMES_H

#include "cli/doctor/doctor.h"

#include <netdb.h>

typedef struct host_name {
    char *text;
    struct addrinfo *found; /* NULL: `error`, from getaddrinfo, says why */
    int error;
    int64_t took_ms;
} host_name_t;

/* Returns one for each of `hosts`, and reports those that are unknown or slow. NULL if the doctor
 * was stopped.
 */
host_name_t *names_look_up(doctor_t *doctor);
void names_free(host_name_t *names, size_t count);

#endif
