/* The handshake is the first message on a connection, each way. It has the sender's listener id,
 * and the descriptors of the sender's arena, wake flag and control block for this peer. In every
 * version of the protocol, the message starts with the version number. */
#ifndef RMC_TRANSPORTS_SHM_HANDSHAKE_H
#define RMC_TRANSPORTS_SHM_HANDSHAKE_H

#include "transports/shm/connection.h"

/* These return 0, or -1 with errno set: EAGAIN if it is worth trying again. */
int rmc_handshake_send(rmc_connection_t *connection);
int rmc_handshake_receive(rmc_connection_t *connection);

/* Reports the peer with rmc_adapter_on_stranger, and sends the peer a refusal. Always returns -1.
 */
int rmc_handshake_refuse(rmc_connection_t *connection, int status, const char *fault);

#endif
