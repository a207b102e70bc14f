/* Error messages that say where a setting was written, and are safe on a terminal. */
#ifndef RMC_CONFIG_REPORT_H
#define RMC_CONFIG_REPORT_H

#include "config/source.h"

/* The keys that lead to a setting, as in channels.orders.log_size. Unused ones are NULL. */
#define RMC_PATH_DEPTH 3
typedef struct rmc_key_path {
    const char *keys[RMC_PATH_DEPTH];
} rmc_key_path_t;

/* The path of `key` inside `parent`. */
rmc_key_path_t rmc_path_to(rmc_key_path_t parent, const char *key);

/* These write "FILE:LINE:COLUMN: message" and return RMC_ECONFIG. The place is that of the byte at
 * `offset`, or of the last key of `path` that the source has. */
int rmc_report(rmc_error_t *error, const rmc_config_source_t *source, size_t offset,
               const char *format, ...) __attribute__((format(printf, 4, 5)));
int rmc_report_setting(rmc_error_t *error, const rmc_config_source_t *source, rmc_key_path_t path,
                       const char *message);

/* The strongest of the sources that have the most of `path`. */
const rmc_config_source_t *rmc_source_of(const rmc_sources_t *sources, rmc_key_path_t path);

#define RMC_HEX_DIGITS "0123456789abcdefABCDEF"

/* Whether the text starts as a key file does, and so must not be quoted. */
bool rmc_looks_like_key(const char *text, size_t size);

#endif
