/* What the TCP providers cannot do through libfabric. */
#ifndef RMC_TRANSPORTS_FABRIC_TCP_H
#define RMC_TRANSPORTS_FABRIC_TCP_H

#include <rdma/fi_endpoint.h>

/* Prepares to close `ep` in the middle of a transfer. The provider will read an end of file, and
 * closing will discard what has not been sent. */
void rmc_tcp_abort(struct fid_ep *ep);

#endif
