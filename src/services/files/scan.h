/* Listing what is to be sent. */
#ifndef RMC_SERVICES_FILES_SCAN_H
#define RMC_SERVICES_FILES_SCAN_H

#include "services/files/manifest.h"

/* Fills the empty manifest from `top`, an open file or directory that is sent as `name`.
 * `exclude` is as in rmc_file_send_opts_t. */
int rmc_scan(rmc_manifest_t *manifest, int top, const char *name, const char *const *exclude);

#endif
