/* Listeners as socket files in the directory that shm.path names, which works across namespaces.
 *
 * A listener id is random, and its file appears only once the socket is listening. So a file that
 * refuses a connection will never be used again, and any node may remove it without a lock. */
#ifndef RMC_TRANSPORTS_SHM_DIRECTORY_H
#define RMC_TRANSPORTS_SHM_DIRECTORY_H

#include "transports/shm/listener.h"

/* Opens the directory, and listens on a new socket file in it. */
int rmc_directory_listen(rmc_shm_t *shm, rmc_error_t *error);

/* Removes this node's socket file and closes the directory, if there is one. */
void rmc_directory_close(rmc_shm_t *shm);

rmc_socket_name_t rmc_directory_socket_name(const rmc_shm_t *shm, uint32_t listener_id);

/* Connects to the job's other listeners, and removes the files of nodes that were killed. */
int rmc_directory_probe_all(rmc_shm_t *shm);

#endif
