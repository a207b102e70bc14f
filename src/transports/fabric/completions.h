/* Posted operations and their completions. Completions are read first and handled later, since
 * closing a connection has to empty the queue at times when the engine must not be called. */
#ifndef RMC_TRANSPORTS_FABRIC_COMPLETIONS_H
#define RMC_TRANSPORTS_FABRIC_COMPLETIONS_H

#include "transports/fabric/state.h"

void rmc_completions_expect(rmc_endpoint_t *endpoint, rmc_op_t *op);

/* Moves one batch from the provider's queue to `fabric->completed`. Returns whether it had any. */
bool rmc_completions_read(rmc_fabric_t *fabric);

/* Stops counting a completed operation as posted. */
void rmc_completions_finish(rmc_fabric_t *fabric, rmc_op_t *op);

/* Completes with FI_ECANCELED what is left on an endpoint that has been closed. */
void rmc_completions_cancel(rmc_fabric_t *fabric, rmc_endpoint_t *endpoint);

#endif
