/* Names of jobs, channels and nodes, as text. */
#ifndef RMC_CORE_BASE_NAMES_H
#define RMC_CORE_BASE_NAMES_H

#include "core/base/identity.h"

#include <rmcast/node.h>

/* True for 1 to RMC_NAME_MAX bytes of UTF-8 with no control characters: a name that is safe to
 * print. */
bool rmc_name_is_valid(const char *name);

/* A channel that is opened by number alone is named by its digits. */
bool rmc_channel_name_is_digits(const char *name);

typedef struct rmc_name_text {
    char text[16];
} rmc_name_text_t;

/* How events and the trace name a node: "rank 3", "guest 1f2e3d4c" or "some node". */
rmc_name_text_t rmc_name_text(const rmc_name_t *name);

/* The same with " on " and the host, unless that is NULL or empty. */
rmc_label_t rmc_name_label(const rmc_name_t *name, const char *host);

#endif
