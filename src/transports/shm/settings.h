/* The "shm" section of the config. */
#ifndef RMC_TRANSPORTS_SHM_SETTINGS_H
#define RMC_TRANSPORTS_SHM_SETTINGS_H

#include <stddef.h>
#include <sys/types.h>

typedef struct rmc_shm_settings {
    char *path;   /* the directory for the sockets; NULL: abstract names */
    uid_t *users; /* who may connect, besides this node's own user */
    size_t user_count;
} rmc_shm_settings_t;

#endif
