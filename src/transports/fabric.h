/* The libfabric transport is a plug-in, so that only a node that asks for it loads libfabric. This
 * is all that the library and the plug-in know of each other. */
#ifndef RMC_TRANSPORTS_FABRIC_H
#define RMC_TRANSPORTS_FABRIC_H

#include "core/link/transport.h"
#include "transports/poller.h"

/* The "fabric" section of the config. */
typedef struct rmc_fabric_settings {
    char *provider; /* NULL: the best that is available */
} rmc_fabric_settings_t;

typedef struct rmc_fabric_opts {
    const rmc_fabric_settings_t *settings;
    rmc_poller_t *poller;
    uint64_t id;           /* this node's */
    const char *interface; /* that its job's traffic uses, */
    rmc_address_t address; /* and its IP address there */
} rmc_fabric_opts_t;

/* Loads the plug-in and opens the best provider that works. */
int rmc_fabric_create(const rmc_fabric_opts_t *opts, rmc_transport_t **out, rmc_error_t *error);

/* The library's names are hidden, so it hands the plug-in the calls that it needs. */
typedef struct rmc_fabric_library {
    void (*on_packet)(rmc_adapter_t *adapter, const rmc_packet_meta_t *meta, const uint8_t *bytes,
                      size_t size);
    void (*on_unreachable)(rmc_adapter_t *adapter, const rmc_address_t *address, const char *cause);
    void (*on_reachable)(rmc_adapter_t *adapter, const rmc_address_t *address);
    int (*poller_add)(rmc_poller_t *poller, rmc_watch_t *watch);
    void (*poller_close)(rmc_poller_t *poller, rmc_watch_t *watch);
} rmc_fabric_library_t;

/* The two share private structs, so a library takes only the plug-in that was built with it. */
#define RMC_FABRIC_VERSION                                                                         \
    (rmc_hash_text(RMC_VERSION) ^ sizeof(rmc_transport_t) ^ sizeof(rmc_transport_ops_t) << 12 ^    \
     sizeof(rmc_transfer_t) << 24 ^ sizeof(rmc_fabric_opts_t) << 36 ^                              \
     sizeof(rmc_fabric_library_t) << 48)

typedef struct rmc_fabric_plugin {
    uint64_t (*version)(void); /* RMC_FABRIC_VERSION */
    int (*create)(const rmc_fabric_library_t *library, const rmc_fabric_opts_t *opts,
                  rmc_transport_t **out, rmc_error_t *error);
} rmc_fabric_plugin_t;

/* The one name that the plug-in exports. */
#define RMC_FABRIC_ENTRY "rmc_fabric_plugin"

#endif
