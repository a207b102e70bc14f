/* Where settings come from: the file, each RMCAST_* variable, the options and config_json. Each
 * becomes a JSON object, so that one parser checks them all. */
#ifndef RMC_CONFIG_SOURCE_H
#define RMC_CONFIG_SOURCE_H

#include <jansson.h>
#include <rmcast/node.h>

#define RMC_SOURCES_MAX 7

typedef struct rmc_config_source {
    const char *name;
    json_t *root;
    const char *text; /* NULL unless `root` was parsed from text */
    size_t size;
} rmc_config_source_t;

typedef struct rmc_sources {
    rmc_config_source_t items[RMC_SOURCES_MAX]; /* the weakest first */
    size_t count;
    char *file_text;
} rmc_sources_t;

/* Needs rmc_sources_fini even if it fails. `opts` must outlive the sources. */
int rmc_sources_init(rmc_sources_t *sources, const rmc_node_opts_t *opts, rmc_error_t *error);
void rmc_sources_fini(rmc_sources_t *sources);

#endif
