/* What closing a channel or a node needs from the files directly in src/api. */
#ifndef RMC_API_INTERNAL_H
#define RMC_API_INTERNAL_H

#include "runtime/node.h"

/* log.c */

void rmc_log_to_stderr(rmc_log_level_t level, const char *text, void *arg);
/* Inside a call. An empty text is left out. */
void rmc_node_log(rmc_node_t *node, rmc_log_level_t level, const char *text);

/* extension.c */

void rmc_node_close_extensions(rmc_node_t *node);
void rmc_node_destroy_extensions(rmc_node_t *node);

/* region.c */

/* Whether a closing node should wait for puts and gets of its own. */
bool rmc_node_awaits_accesses(rmc_node_t *node);
/* RMC_EPARTIAL: some had to be aborted. */
int rmc_node_end_accesses(rmc_node_t *node);

/* Combines two drain statuses. RMC_EPARTIAL outranks every other. */
static inline int rmc_worse_status(int a, int b)
{
    return a == RMC_EPARTIAL || b == 0 ? a : b;
}

#endif
