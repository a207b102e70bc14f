/* How each receiver of rmcast cp has fared, over all the sources. */
#ifndef RMC_CLI_COPY_OUTCOMES_H
#define RMC_CLI_COPY_OUTCOMES_H

#include <jansson.h>
#include <rmcast/rmcast.h>

/* Starts as zeroes. */
typedef struct outcomes {
    json_t *by_receiver;
} outcomes_t;

/* Finds the receiver, or adds it. `label` names it in the report. */
json_t *outcomes_get(outcomes_t *outcomes, const char *key, const char *label, const char *host,
                     uint32_t rank);
void outcome_add_success(json_t *outcome);
/* The first cause is kept. */
void outcome_add_failure(json_t *outcome, const char *cause);
bool outcome_has_failure(const json_t *outcome);

/* Prints a line for each receiver, and returns how many lack some of the sources. */
size_t outcomes_print(const outcomes_t *outcomes, size_t sources, bool as_json);

#endif
