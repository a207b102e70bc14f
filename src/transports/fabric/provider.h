/* libfabric's providers in order of preference, and what is peculiar to each. */
#ifndef RMC_TRANSPORTS_FABRIC_PROVIDER_H
#define RMC_TRANSPORTS_FABRIC_PROVIDER_H

#include "transports/fabric.h"

#include <rdma/fabric.h>

enum {
    RMC_QUIRK_ON_REQUEST = 1 << 0, /* never chosen automatically */
    RMC_QUIRK_IP = 1 << 1,         /* it listens on an IP address, which must be the job's */
    RMC_QUIRK_MAYBE_IP = 1 << 2,   /* the job's address picks its device, if it has one there */
    RMC_QUIRK_ONE_HOST = 1 << 3,   /* its names mean nothing on another host */
    RMC_QUIRK_WAIT_SET = 1 << 4,   /* its fi_trywait does nothing; fi_wait on a wait set works */
    RMC_QUIRK_SILENT_FD = 1 << 5,  /* it grants a wait descriptor that nothing signals */
    /* It aborts the process on an error unless its endpoint has an event queue. */
    RMC_QUIRK_EVENT_QUEUE = 1 << 6,
    /* fi_av_remove restarts its message ids on this side alone, which the peer takes for an
     * error. */
    RMC_QUIRK_KEEP_ADDRESSES = 1 << 7,
    RMC_QUIRK_TCP = 1 << 8, /* each connection is a socket: see tcp.c */

    /* It checks the key of a read or write only as that access begins. */
    RMC_QUIRK_KEY_CHECKED_ONCE = 1 << 9,
    /* It caches registrations, and gives peers every right to each: see verbs.c. */
    RMC_QUIRK_VERBS_CACHE = 1 << 10,
    /* Peers can read whatever is registered. */
    RMC_QUIRK_ALWAYS_READABLE = 1 << 11,
    /* A key may reach pages that have been replaced, or keys are not checked at all. */
    RMC_QUIRK_UNSAFE_KEYS = 1 << 12,
};

typedef struct rmc_provider {
    const char *name; /* as libfabric reports it */
    /* FI_EP_MSG: an endpoint for each peer. FI_EP_RDM: one for all. */
    enum fi_ep_type endpoint_type;
    unsigned quirks;
    uint32_t pull_least; /* from this length, streams use reads, not messages; 0: never */
} rmc_provider_t;

/* Finds the next provider that the settings allow and libfabric offers. `*cursor` starts at 0.
 * Returns NULL after the last. The caller frees `*info` with fi_freeinfo. */
const rmc_provider_t *rmc_provider_next(const rmc_fabric_opts_t *opts, size_t *cursor,
                                        struct fi_info **info);

/* Says that there was none, and lists those that exist. Returns RMC_ECONFIG. */
int rmc_provider_fail_missing(const rmc_fabric_opts_t *opts, rmc_error_t *error);

#endif
