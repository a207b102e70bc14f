/* Registrations on the verbs provider that end when they are closed, and have exact rights. */
#ifndef RMC_TRANSPORTS_FABRIC_VERBS_H
#define RMC_TRANSPORTS_FABRIC_VERBS_H

#include <rdma/fi_domain.h>

/* The flag of fi_mr_reg with which libfabric's own layers bypass the registration cache. A cached
 * registration keeps its key and its pages after fi_close. */
#define RMC_VERBS_NO_CACHE (1ULL << 60)

/* Makes `mr`, an uncached registration of the one byte at `placeholder`, stand for `bytes` with
 * exactly libfabric's `access`. On failure `mr` is unchanged. -FI_EOPNOTSUPP: this libfabric keeps
 * its registrations in a form that is not known here. */
int rmc_verbs_replace_region(struct fid_mr *mr, const void *placeholder, void *bytes, size_t size,
                             uint64_t access);

#endif
