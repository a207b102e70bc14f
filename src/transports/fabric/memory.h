/* Registered memory. A registration ends when it is closed, and gives peers only the rights that
 * were asked for, where the provider allows that. */
#ifndef RMC_TRANSPORTS_FABRIC_MEMORY_H
#define RMC_TRANSPORTS_FABRIC_MEMORY_H

#include "transports/fabric/device.h"

#define RMC_REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

struct rmc_exposure {
    rmc_list_t in_device;
    struct fid_mr *mr; /* NULL where the provider needs none */
    void *descriptor;
    uint64_t remote_access; /* what peers really can do, of RMC_REMOTE_ACCESS */
    bool ends_accesses;     /* its revoke must end the accesses that have begun */
};

/* `access` and the error are libfabric's. */
int rmc_memory_register(rmc_device_t *device, void *bytes, size_t size, uint64_t access,
                        rmc_exposure_t **out);
/* The same, but fails with -FI_EOPNOTSUPP unless the provider holds peers to `access`, and a closed
 * key lets no new access begin. */
int rmc_memory_register_exactly(rmc_device_t *device, void *bytes, size_t size, uint64_t access,
                                rmc_exposure_t **out);
/* Accepts NULL. */
void rmc_memory_deregister(rmc_exposure_t *exposure);

#endif
