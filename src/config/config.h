/* A node's settings as plain structs, gathered from the options, the environment and JSON. */
#ifndef RMC_CONFIG_CONFIG_H
#define RMC_CONFIG_CONFIG_H

#include "channels/settings.h"
#include "core/base/texts.h"
#include "core/membership/membership.h"
#include "transports/fabric.h"
#include "transports/shm/settings.h"
#include "transports/udp/settings.h"

#include <rmcast/node.h>

enum { RMC_USE_SHM = 1, RMC_USE_UDP = 2, RMC_USE_FABRIC = 4 };

#define RMC_JOB_DEFAULT "default"

typedef enum rmc_bootstrap { RMC_BOOTSTRAP_NONE, RMC_BOOTSTRAP_LAUNCHER } rmc_bootstrap_t;

typedef enum rmc_security { RMC_SECURITY_UNSET, RMC_SECURITY_NONE } rmc_security_t;

typedef struct rmc_declared_channel {
    char *name;
    rmc_channel_settings_t settings; /* complete: the defaults fill what it leaves out */
} rmc_declared_channel_t;

typedef struct rmc_config {
    char *job;
    uint32_t rank; /* or RMC_RANK_NONE */
    uint32_t size; /* 0: unknown */
    rmc_bootstrap_t bootstrap;
    uint64_t bootstrap_timeout_ns;
    char **hosts; /* names or addresses, with hostlist expressions expanded */
    size_t host_count;
    unsigned transports; /* RMC_USE_* */
    rmc_security_t security;
    rmc_texts_t key_files; /* absolute */
    rmc_keys_t keys;       /* wiped, but for their count, as soon as the engine has them */
    bool standby;
    uint64_t spin_ns;
    bool observer;
    uint64_t dead_after_ns;
    uint64_t max_message_size;
    uint64_t stream_memory; /* 0: automatic */
    uint32_t max_channels;
    uint32_t max_peers;
    rmc_topology_t topology;
    char *group_input; /* channel names, or NULL */
    char *group_output;
    rmc_shm_settings_t shm;
    rmc_udp_settings_t udp;
    rmc_fabric_settings_t fabric;
    rmc_channel_settings_t channel_defaults;
    rmc_declared_channel_t *channels; /* sorted by name */
    size_t channel_count;
    rmc_error_t warning; /* about the first doubtful setting; or empty */

    /* Private. */
    const rmc_declared_channel_t **by_number; /* `channel_count` of them */
    struct rmc_config_block *blocks;          /* all that the pointers above point at */
} rmc_config_t;

/* `opts` is not NULL. On failure `error` says why, and there is nothing to free. */
int rmc_config_load(const rmc_node_opts_t *opts, rmc_config_t *config, rmc_error_t *error);
void rmc_config_fini(rmc_config_t *config);

/* Checks the ranks again, for a size that has only now become known. */
int rmc_config_check_ranks(rmc_config_t *config, rmc_error_t *error);

/* Tells the program why set-up failed: in `opts->error`, or else in the log, or else on stderr. */
void rmc_explain_failure(const rmc_node_opts_t *opts, const rmc_error_t *error);

/* Copies the program's options, which may be NULL, in this library's size. Explains a failure. */
int rmc_node_opts_read(const rmc_node_opts_t *given, rmc_node_opts_t *opts);

/* Zeroed memory that lasts until rmc_config_fini, or NULL. */
void *rmc_config_allocate(rmc_config_t *config, size_t size);
char *rmc_config_copy_text(rmc_config_t *config, const char *text);

/* The declared channel with this name or number, or NULL, in logarithmic time or better. */
const rmc_declared_channel_t *rmc_config_channel(const rmc_config_t *config, const char *name);
const rmc_declared_channel_t *rmc_config_channel_number(const rmc_config_t *config,
                                                        uint32_t number);

#endif
