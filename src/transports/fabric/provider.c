#include "transports/fabric/provider.h"

#include "transports/os.h"
#include "transports/udp/address.h"

#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>

#define HARDWARE_PULL (32 * RMC_KIB)
#define SOFTWARE_PULL (64 * RMC_KIB)
/* With FI_EP_RDM a posted read cannot be ended, and a stuck one would hold its stream up even after
 * a move to UDP. */
#define NO_PULL 0

#define TCP_QUIRKS (RMC_QUIRK_IP | RMC_QUIRK_KEY_CHECKED_ONCE | RMC_QUIRK_TCP)
#define SLOW_QUIRKS (RMC_QUIRK_ON_REQUEST | RMC_QUIRK_IP | RMC_QUIRK_KEY_CHECKED_ONCE)

/* Best first. Providers that have connections are used without the ofi_rxm layer, which pins 34 MB,
 * never replaces a failed queue pair, and cannot close one peer's connection. */
static const rmc_provider_t providers[] = {
    /* Its registration cache does not notice a hole punched in a file, and cannot be bypassed. */
    {"cxi", FI_EP_RDM, RMC_QUIRK_UNSAFE_KEYS, NO_PULL},
    {"efa", FI_EP_RDM, RMC_QUIRK_EVENT_QUEUE | RMC_QUIRK_KEEP_ADDRESSES | RMC_QUIRK_ALWAYS_READABLE,
     NO_PULL},
    {"verbs", FI_EP_MSG, RMC_QUIRK_MAYBE_IP | RMC_QUIRK_VERBS_CACHE, HARDWARE_PULL},
    {"tcp", FI_EP_MSG, TCP_QUIRKS, SOFTWARE_PULL},
    {"net", FI_EP_MSG, TCP_QUIRKS | RMC_QUIRK_WAIT_SET, SOFTWARE_PULL},
    /* It also offers itself on plain Ethernet, where tcp is the better choice. */
    {"psm3", FI_EP_RDM, RMC_QUIRK_ON_REQUEST | RMC_QUIRK_SILENT_FD | RMC_QUIRK_KEY_CHECKED_ONCE,
     NO_PULL},
    /* In libfabric 1, a sender that is killed can leave the receiver's lock held. Peers copy with
     * process_vm_readv, which knows no keys. */
    {"shm", FI_EP_RDM, RMC_QUIRK_ON_REQUEST | RMC_QUIRK_ONE_HOST | RMC_QUIRK_UNSAFE_KEYS, NO_PULL},
    /* Slow, and deprecated. */
    {"sockets", FI_EP_RDM, SLOW_QUIRKS, NO_PULL},
    /* It reports no failure of any kind. */
    {"udp;ofi_rxd", FI_EP_RDM, SLOW_QUIRKS, NO_PULL},
};

static const rmc_provider_t unlisted = {NULL, FI_EP_RDM, RMC_QUIRK_UNSAFE_KEYS, NO_PULL};

/* Every provider that has what the transport needs, or those called `name`. The modes are all that
 * the transport can obey. */
static struct fi_info *query(const char *name, enum fi_ep_type type, const char *source)
{
    struct fi_info *hints = fi_allocinfo();
    struct fi_info *found = NULL;
    if (hints == NULL)
        return NULL;

    hints->caps = FI_MSG | FI_RMA;
    hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA;
    hints->ep_attr->type = type;
    hints->tx_attr->msg_order = FI_ORDER_SAS;
    hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->mr_mode =
        FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
    hints->fabric_attr->prov_name = name != NULL ? strdup(name) : NULL;

    uint32_t version =
        (uint32_t)rmc_min(fi_version(), FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION));
    int rc = fi_getinfo(version, source, NULL, source != NULL ? FI_SOURCE : 0, hints, &found);
    fi_freeinfo(hints);
    return rc == 0 ? found : NULL;
}

/* Asked for one provider, libfabric also answers with others layered on it. */
static struct fi_info *query_exactly(const char *name, enum fi_ep_type type, const char *source)
{
    struct fi_info *found = query(name, type, source);
    struct fi_info *match = found;

    while (match != NULL && strcmp(match->fabric_attr->prov_name, name) != 0)
        match = match->next;
    match = match != NULL ? fi_dupinfo(match) : NULL;
    fi_freeinfo(found);
    return match;
}

static struct fi_info *query_provider(const rmc_provider_t *provider, const rmc_fabric_opts_t *opts)
{
    char address[INET6_ADDRSTRLEN];
    char source[INET6_ADDRSTRLEN + 1 + IF_NAMESIZE];
    bool scoped = opts->address.host[0] == 0xfe && (opts->address.host[1] & 0xc0) == 0x80;
    struct fi_info *info = NULL;

    snprintf(source, sizeof source, "%s%s%s", rmc_address_print(&opts->address, address),
             scoped ? "%" : "", scoped ? opts->interface : "");
    if (provider->quirks & (RMC_QUIRK_IP | RMC_QUIRK_MAYBE_IP))
        info = query_exactly(provider->name, provider->endpoint_type, source);
    if (info == NULL && !(provider->quirks & RMC_QUIRK_IP))
        info = query_exactly(provider->name, provider->endpoint_type, NULL);
    return info;
}

/* Only the core provider's name counts: "verbs;ofi_rxm" means "verbs". */
static bool has_name(const rmc_provider_t *provider, const char *wanted)
{
    size_t length = strcspn(provider->name, ";");
    return strcspn(wanted, ";") == length && strncasecmp(provider->name, wanted, length) == 0;
}

static bool is_first_of_its_name(const struct fi_info *list, const struct fi_info *info)
{
    while (strcmp(list->fabric_attr->prov_name, info->fabric_attr->prov_name) != 0)
        list = list->next;
    return list == info;
}

int rmc_provider_fail_missing(const rmc_fabric_opts_t *opts, rmc_error_t *error)
{
    const char *wanted = opts->settings->provider;
    struct fi_info *all = query(NULL, FI_EP_RDM, NULL);
    char names[256] = "none";
    size_t used = 0;

    for (const struct fi_info *info = all; info != NULL && used < sizeof names; info = info->next) {
        if (is_first_of_its_name(all, info))
            used += (size_t)snprintf(names + used, sizeof names - used, "%s%s",
                                     used > 0 ? ", " : "", info->fabric_attr->prov_name);
    }
    fi_freeinfo(all);

    unsigned major = FI_MAJOR(fi_version());
    unsigned minor = FI_MINOR(fi_version());
    if (wanted == NULL)
        return rmc_fail(
            error, RMC_ECONFIG,
            "libfabric %u.%u has no provider for %s that rmcast picks by itself, so set "
            "fabric.provider; available providers: %s",
            major, minor, opts->interface, names);
    return rmc_fail(error, RMC_ECONFIG,
                    "fabric.provider: libfabric %u.%u cannot use \"%.64s\" here; available "
                    "providers: %s",
                    major, minor, wanted, names);
}

static bool is_listed(const char *wanted)
{
    for (size_t i = 0; i < RMC_COUNT(providers); i++) {
        if (has_name(&providers[i], wanted))
            return true;
    }
    return false;
}

const rmc_provider_t *rmc_provider_next(const rmc_fabric_opts_t *opts, size_t *cursor,
                                        struct fi_info **info)
{
    const char *wanted = opts->settings->provider;

    if (wanted != NULL && !is_listed(wanted)) {
        *info = (*cursor)++ == 0 ? query_exactly(wanted, unlisted.endpoint_type, NULL) : NULL;
        return *info != NULL ? &unlisted : NULL;
    }
    while (*cursor < RMC_COUNT(providers)) {
        const rmc_provider_t *provider = &providers[(*cursor)++];
        bool allowed = wanted != NULL ? has_name(provider, wanted)
                                      : !(provider->quirks & RMC_QUIRK_ON_REQUEST);
        if (allowed && (*info = query_provider(provider, opts)) != NULL)
            return provider;
    }
    return NULL;
}
