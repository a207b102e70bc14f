/* How the nodes of a job find each other on one host. The job has a numbered series of abstract
 * socket names. Each node listens on the lowest free name, whose number is its listener id, and
 * then tries all the other names. So of any two nodes, the later finds the earlier. The names
 * vanish with their processes, and each network namespace has its own. With shm.path, files take
 * the place of these names: see directory.h. */
#ifndef RMC_TRANSPORTS_SHM_LISTENER_H
#define RMC_TRANSPORTS_SHM_LISTENER_H

#include "transports/shm/shm.h"

#include <sys/socket.h>
#include <sys/un.h>

typedef struct rmc_socket_name {
    struct sockaddr_un address;
    socklen_t size;
} rmc_socket_name_t;

int rmc_shm_socket(void);

/* Claims the node's rank, and listens on the lowest free name. */
int rmc_listener_open(rmc_shm_t *shm, const rmc_shm_opts_t *opts, rmc_error_t *error);

/* Connects to every other listener of the job. */
int rmc_listeners_probe_all(rmc_shm_t *shm);

/* If a node is listening there, a new connection takes `*fd`, which is set to -1. */
int rmc_listener_probe(rmc_shm_t *shm, uint32_t listener_id, int *fd);

/* These return 0, or -1 with errno set. */
int rmc_shm_listen(int fd, const rmc_socket_name_t *name);
int rmc_listener_connect(const rmc_shm_t *shm, int fd, uint32_t listener_id);

/* Checks that a connected socket's peer has not ended, and that its user may join (else EACCES).
 * `*pidfd` is -1 if the peer is in another PID namespace. Returns 0, or -1 with errno set. */
int rmc_shm_check_peer(const rmc_shm_t *shm, int fd, uid_t *user, int *pidfd);

#endif
