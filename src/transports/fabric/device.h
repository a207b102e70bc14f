/* libfabric's objects that all peers share: the domain, its queues, and the endpoint at which this
 * node is reached. Calls that can fail return libfabric's negative error codes. */
#ifndef RMC_TRANSPORTS_FABRIC_DEVICE_H
#define RMC_TRANSPORTS_FABRIC_DEVICE_H

#include "core/base/list.h"
#include "transports/fabric/provider.h"

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

/* Closes a libfabric object, if there is one, and clears the pointer if that worked. */
#define RMC_FI_CLOSE(object)                                                                       \
    do {                                                                                           \
        if ((object) != NULL && fi_close(&(object)->fid) == 0)                                     \
            (object) = NULL;                                                                       \
    } while (0)

/* The most that one connection's queues hold. */
#define RMC_CONNECTION_TRANSMITS 64U
#define RMC_CONNECTION_RECEIVES 40U

#define RMC_CAUSE_MAX 200

/* What fi_getname gives. The bytes past `size` are zero. */
#define RMC_DEVICE_NAME_MAX (RMC_LOCATOR_MAX - 16)
typedef struct rmc_device_name {
    size_t size;
    uint8_t bytes[RMC_DEVICE_NAME_MAX + 1];
} rmc_device_name_t;

typedef enum rmc_wait_kind {
    RMC_WAIT_COMPLETIONS,
    RMC_WAIT_EVENTS,
    RMC_WAIT_COUNT
} rmc_wait_kind_t;

/* How to sleep until a queue has entries. */
typedef struct rmc_wait {
    struct fid *queue;
    struct fid_wait *set; /* with RMC_QUIRK_WAIT_SET */
    int fd;               /* the provider's, or -1 */
} rmc_wait_t;

typedef struct rmc_device {
    const rmc_provider_t *provider;
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_cq *cq;
    struct fid_eq *eq;        /* NULL where the provider needs none */
    struct fid_pep *listener; /* with FI_EP_MSG */
    struct fid_av *av;        /* these two with FI_EP_RDM */
    struct fid_ep *ep;
    rmc_wait_t waits[RMC_WAIT_COUNT];
    size_t max_transmits; /* posted to all peers together */
    size_t max_receives;
    int mr_mode;
    rmc_device_name_t name;
    rmc_list_t exposures;
} rmc_device_t;

/* Takes over `info`. Whatever open returns, call stop and then close, which also deregisters what
 * is left. After stop, the provider has let go of the buffers of the shared endpoint. */
int rmc_device_open(rmc_device_t *device, const rmc_provider_t *provider, struct fi_info *info);
void rmc_device_stop(rmc_device_t *device);
void rmc_device_close(rmc_device_t *device);

/* Opens an endpoint on the device's queues. Once `*ep` is set, the caller must close it, even on
 * failure. */
int rmc_device_open_endpoint(rmc_device_t *device, struct fi_info *info, void *context,
                             struct fid_ep **ep);

/* Whether the descriptor will become readable as soon as the queue has an entry. */
bool rmc_device_may_sleep(rmc_device_t *device, rmc_wait_kind_t kind);

/* Writes "<provider> cannot <action>: <cause>; <cure>". */
void rmc_device_explain(const rmc_device_t *device, const char *action, int error,
                        char cause[RMC_CAUSE_MAX]);

static inline bool rmc_device_has_quirk(const rmc_device_t *device, unsigned quirk)
{
    return device->provider->quirks & quirk;
}

static inline bool rmc_device_has_connections(const rmc_device_t *device)
{
    return device->provider->endpoint_type == FI_EP_MSG;
}

/* Such a provider pins what is registered. */
static inline bool rmc_device_needs_descriptors(const rmc_device_t *device)
{
    return device->mr_mode & FI_MR_LOCAL;
}

#endif
