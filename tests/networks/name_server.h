/* A name server on a test host, which runs on threads of the test's process. nodeN has the
 * addresses of host N, unless `moved` says otherwise. Every other name is unknown. */
#ifndef RMC_TESTS_NETWORKS_NAME_SERVER_H
#define RMC_TESTS_NETWORKS_NAME_SERVER_H

#include "support/lab.h"

enum { NAME_UNKNOWN = -1, NAMES_MAX = 4097 };

typedef struct name_server {
    _Atomic int delay_ms;
    _Atomic bool has_ipv6;
    _Atomic int moved[NAMES_MAX]; /* 0, another last byte for the address, or NAME_UNKNOWN */
    _Atomic unsigned asked[NAMES_MAX];
} name_server_t;

/* One for the life of the process. */
name_server_t *name_server_start(rmc_lab_t *lab, int host);

/* Runs a command that knows only of the files "hosts", "nss" and "resolv" for looking names up. */
#define NAMED                                                                                      \
    "unshare -m sh -ec 'mount --bind ${HOSTS:-hosts} /etc/hosts;"                                  \
    " mount --bind nss /etc/nsswitch.conf; mount --bind resolv /etc/resolv.conf; exec \"$@\"' - "

#endif
