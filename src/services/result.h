/* Building a result. */
#ifndef RMC_SERVICES_RESULT_H
#define RMC_SERVICES_RESULT_H

#include <rmcast/rmcast.h>

typedef struct rmc_results {
    rmc_result_t result; /* first, so that one pointer frees both */
    rmc_answer_t *answers;
    size_t capacity;
    char text[1024];
} rmc_results_t;

rmc_results_t *rmc_results_create(void);

/* Adds an answer with no data. NULL without memory. The answer may move at the next addition. */
rmc_answer_t *rmc_results_add(rmc_results_t *results, const rmc_name_t *peer, int status);

/* Gives an answer that has none a copy of `data`. */
int rmc_answer_fill(rmc_answer_t *answer, const void *data, size_t size);

/* Frees the answer's data. */
void rmc_answer_empty(rmc_answer_t *answer);

void rmc_results_clear(rmc_results_t *results);

/* 0 if every answer's status is 0, else RMC_EPARTIAL. */
int rmc_results_status(const rmc_results_t *results);

/* Sets the status and, unless it has been written already, the text. */
void rmc_results_conclude(rmc_results_t *results, rmc_node_t *node, int status);

#endif
