#include "transports/fabric/device.h"

#include "transports/fabric/memory.h"

#include <rdma/fi_cm.h>
#include <stdio.h>
#include <sys/resource.h>

/* libfabric 2 deprecates wait sets and FI_MR_BASIC, which providers of libfabric 1 still need. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#define MR_BASIC 1

/* A card's completion queue must hold all that is posted, and is pinned, at 64 bytes an entry. It
 * gets a sixteenth of the limit on locked memory. A software provider's grows as needed. */
#define QUEUE_ENTRIES_MIN 1024U
#define QUEUE_ENTRIES_MAX 32768U
#define LOCKED_BYTES_PER_ENTRY (16U * 64U)
#define SOFTWARE_QUEUE_ENTRIES 4096U

static uint64_t locked_memory_limit(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_MEMLOCK, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

static enum fi_wait_obj choose_wait_object(rmc_device_t *device, rmc_wait_t *wait)
{
    if (rmc_device_has_quirk(device, RMC_QUIRK_SILENT_FD))
        return FI_WAIT_NONE;
    if (rmc_device_has_quirk(device, RMC_QUIRK_WAIT_SET) &&
        fi_wait_open(device->fabric, &(struct fi_wait_attr){.wait_obj = FI_WAIT_FD}, &wait->set) ==
            0)
        return FI_WAIT_SET;
    return FI_WAIT_FD;
}

static void find_descriptor(rmc_wait_t *wait, struct fid *queue)
{
    wait->queue = queue;
    if (fi_control(wait->set != NULL ? &wait->set->fid : queue, FI_GETWAIT, &wait->fd) != 0)
        wait->fd = -1;
}

static int open_completion_queue(rmc_device_t *device, size_t size, enum fi_wait_obj wait_object)
{
    rmc_wait_t *wait = &device->waits[RMC_WAIT_COMPLETIONS];
    struct fi_cq_attr attr = {
        .size = size, .format = FI_CQ_FORMAT_MSG, .wait_obj = wait_object, .wait_set = wait->set};
    struct fid_cq *cq;

    int rc = fi_cq_open(device->domain, &attr, &cq, NULL);
    if (rc != 0)
        return rc;
    device->cq = cq;
    if (wait_object != FI_WAIT_NONE)
        find_descriptor(wait, &cq->fid);
    return 0;
}

/* Only connections are worth waking for. Other events are read and discarded now and then. */
static int open_event_queue(rmc_device_t *device)
{
    rmc_wait_t *wait = &device->waits[RMC_WAIT_EVENTS];
    struct fi_eq_attr attr = {.wait_obj = FI_WAIT_NONE};
    struct fid_eq *eq;

    if (rmc_device_has_connections(device))
        attr.wait_obj = choose_wait_object(device, wait);
    attr.wait_set = wait->set;
    int rc = fi_eq_open(device->fabric, &attr, &eq, NULL);
    if (rc != 0)
        return rc;
    device->eq = eq;
    if (attr.wait_obj != FI_WAIT_NONE)
        find_descriptor(wait, &eq->fid);
    return 0;
}

int rmc_device_open_endpoint(rmc_device_t *device, struct fi_info *info, void *context,
                             struct fid_ep **ep)
{
    struct fid_ep *opened;
    int rc = fi_endpoint(device->domain, info, &opened, context);
    if (rc != 0)
        return rc;

    *ep = opened;
    if ((device->av != NULL && (rc = fi_ep_bind(opened, &device->av->fid, 0)) != 0) ||
        (device->eq != NULL && (rc = fi_ep_bind(opened, &device->eq->fid, 0)) != 0) ||
        (rc = fi_ep_bind(opened, &device->cq->fid, FI_TRANSMIT | FI_RECV)) != 0)
        return rc;
    return fi_enable(opened);
}

static int open_shared_endpoint(rmc_device_t *device)
{
    struct fi_av_attr av_attr = {.type = device->info->domain_attr->av_type};
    enum fi_wait_obj wait_object = choose_wait_object(device, &device->waits[RMC_WAIT_COMPLETIONS]);

    device->max_transmits = device->info->tx_attr->size;
    device->max_receives = device->info->rx_attr->size;
    size_t size = device->max_transmits + device->max_receives;
    int rc = open_completion_queue(device, size, wait_object);
    if (rc != 0)
        rc = open_completion_queue(device, size, FI_WAIT_NONE);
    if (rc == 0 && rmc_device_has_quirk(device, RMC_QUIRK_EVENT_QUEUE))
        rc = open_event_queue(device);
    if (rc != 0 || (rc = fi_av_open(device->domain, &av_attr, &device->av, NULL)) != 0 ||
        (rc = rmc_device_open_endpoint(device, device->info, NULL, &device->ep)) != 0)
        return rc;
    return fi_getname(&device->ep->fid, device->name.bytes, &device->name.size);
}

/* libfabric does not tell the longest queue that a card has, so shorter ones are tried in turn. */
static int open_queue_for_connections(rmc_device_t *device)
{
    enum fi_wait_obj wait_object = choose_wait_object(device, &device->waits[RMC_WAIT_COMPLETIONS]);
    bool is_card = rmc_device_needs_descriptors(device);
    size_t size = is_card ? rmc_clamp(locked_memory_limit() / LOCKED_BYTES_PER_ENTRY,
                                      QUEUE_ENTRIES_MIN, QUEUE_ENTRIES_MAX)
                          : SOFTWARE_QUEUE_ENTRIES;
    int rc;

    /* A card keeps one entry empty, and rounds up to a power of two. */
    while ((rc = open_completion_queue(device, size - 1, wait_object)) != 0 &&
           size > QUEUE_ENTRIES_MIN)
        size /= 2;
    /* Injected messages take entries too, about as many as the receives. */
    device->max_transmits = size / 4;
    device->max_receives = is_card ? size * 3 / 8 : SIZE_MAX;
    return rc;
}

static int open_listener(rmc_device_t *device)
{
    struct fi_info *info = device->info;
    struct fid_pep *listener;
    int rc;

    info->tx_attr->size = rmc_min(info->tx_attr->size, RMC_CONNECTION_TRANSMITS);
    info->rx_attr->size = RMC_CONNECTION_RECEIVES;
    if ((rc = open_queue_for_connections(device)) != 0 || (rc = open_event_queue(device)) != 0 ||
        (rc = fi_passive_ep(device->fabric, info, &listener, NULL)) != 0)
        return rc;
    device->listener = listener;
    if ((rc = fi_pep_bind(listener, &device->eq->fid, 0)) != 0 || (rc = fi_listen(listener)) != 0)
        return rc;
    return fi_getname(&listener->fid, device->name.bytes, &device->name.size);
}

int rmc_device_open(rmc_device_t *device, const rmc_provider_t *provider, struct fi_info *info)
{
    struct fid_fabric *fabric;
    struct fid_domain *domain;

    *device = (rmc_device_t){
        .provider = provider,
        .info = info,
        .waits = {{.fd = -1}, {.fd = -1}},
        .mr_mode = info->domain_attr->mr_mode,
        .name.size = RMC_DEVICE_NAME_MAX,
    };
    rmc_list_init(&device->exposures);
    if (device->mr_mode & MR_BASIC)
        device->mr_mode |= FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

    int rc = fi_fabric(info->fabric_attr, &fabric, NULL);
    if (rc != 0)
        return rc;
    device->fabric = fabric;
    if ((rc = fi_domain(fabric, info, &domain, NULL)) != 0)
        return rc;
    device->domain = domain;
    return rmc_device_has_connections(device) ? open_listener(device)
                                              : open_shared_endpoint(device);
}

void rmc_device_stop(rmc_device_t *device)
{
    RMC_FI_CLOSE(device->listener);
    RMC_FI_CLOSE(device->ep);
    if (device->ep != NULL) {
        /* With FI_MR_ENDPOINT, it may refuse to close before the regions that are bound to it. */
        RMC_LIST_EACH (rmc_exposure_t, exposure, &device->exposures, in_device)
            RMC_FI_CLOSE(exposure->mr);
        RMC_FI_CLOSE(device->ep);
    }
}

void rmc_device_close(rmc_device_t *device)
{
    RMC_LIST_EACH (rmc_exposure_t, exposure, &device->exposures, in_device)
        rmc_memory_deregister(exposure);
    RMC_FI_CLOSE(device->cq);
    RMC_FI_CLOSE(device->av);
    RMC_FI_CLOSE(device->domain);
    RMC_FI_CLOSE(device->eq);
    for (size_t i = 0; i < RMC_WAIT_COUNT; i++)
        RMC_FI_CLOSE(device->waits[i].set);
    RMC_FI_CLOSE(device->fabric);
    fi_freeinfo(device->info);
}

bool rmc_device_may_sleep(rmc_device_t *device, rmc_wait_kind_t kind)
{
    rmc_wait_t *wait = &device->waits[kind];

    if (wait->fd < 0)
        return true;
    if (wait->set != NULL)
        return fi_wait(wait->set, 0) == -FI_ETIMEDOUT;
    return fi_trywait(device->fabric, &wait->queue, 1) == 0;
}

void rmc_device_explain(const rmc_device_t *device, const char *action, int error,
                        char cause[RMC_CAUSE_MAX])
{
    const char *name = device->info->fabric_attr->prov_name;
    uint64_t limit = locked_memory_limit();
    bool lacks_memory = error == -FI_ENOMEM || error == -EPERM;

    if (lacks_memory && rmc_device_needs_descriptors(device) && limit != RLIM_INFINITY)
        snprintf(
            cause, RMC_CAUSE_MAX,
            "provider %.32s cannot %s: locked memory is limited to %llu KiB; raise `ulimit -l`",
            name, action, (unsigned long long)(limit / RMC_KIB));
    else
        snprintf(cause, RMC_CAUSE_MAX, "provider %.32s cannot %s: %s; %s", name, action,
                 fi_strerror(-error),
                 error == -FI_ENOMEM   ? "free some memory"
                 : error == -FI_EMFILE ? "raise `ulimit -n`"
                                       : "check the device, and run with FI_LOG_LEVEL=warn");
}
