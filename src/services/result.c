#include "services/result.h"

#include "core/base/array.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Room for the last name, the count of the rest, and the cause. */
#define TEXT_RESERVE (96 + (int)sizeof(rmc_label_t){0}.text)

static const uint64_t no_data;

rmc_results_t *rmc_results_create(void)
{
    return calloc(1, sizeof(rmc_results_t));
}

rmc_answer_t *rmc_results_add(rmc_results_t *results, const rmc_name_t *peer, int status)
{
    rmc_answer_t *answers = rmc_array_reserve(results->answers, &results->capacity,
                                              results->result.count + 1, sizeof *answers);
    if (answers == NULL)
        return NULL;
    results->result.answers = results->answers = answers;
    rmc_answer_t *answer = &results->answers[results->result.count++];
    *answer = (rmc_answer_t){.peer = *peer, .status = status, .data = &no_data};
    return answer;
}

int rmc_answer_fill(rmc_answer_t *answer, const void *data, size_t size)
{
    if (size == 0)
        return 0;
    char *copy = malloc(size + 1);
    if (copy == NULL)
        return RMC_ENOMEM;
    copy[size] = '\0';
    answer->data = memcpy(copy, data, size);
    answer->size = size;
    return 0;
}

void rmc_answer_empty(rmc_answer_t *answer)
{
    if (answer->data != &no_data)
        free((void *)answer->data);
    answer->data = &no_data;
    answer->size = 0;
}

void rmc_results_clear(rmc_results_t *results)
{
    for (size_t i = 0; i < results->result.count; i++)
        rmc_answer_empty(&results->answers[i]);
    results->result.count = 0;
}

void rmc_result_free(rmc_result_t *result)
{
    rmc_results_t *results = (rmc_results_t *)result;

    if (results == NULL)
        return;
    rmc_results_clear(results);
    free(results->answers);
    free(results);
}

int rmc_results_status(const rmc_results_t *results)
{
    for (size_t i = 0; i < results->result.count; i++) {
        if (results->answers[i].status != 0)
            return RMC_EPARTIAL;
    }
    return 0;
}

/* As in "rank 1, rank 4 on n4: timed out; rank 6 on n6: the peer has left or failed". */
static void name_the_failed(rmc_results_t *results, rmc_node_t *node)
{
    char *at = results->text;
    const char *end = at + sizeof results->text;
    size_t unnamed = 0;
    int cause = 0;

    for (size_t i = 0; i < results->result.count; i++) {
        const rmc_answer_t *answer = &results->answers[i];
        if (answer->status == 0)
            continue;
        bool same = cause == 0 || cause == answer->status;
        if (unnamed > 0 || end - at < (same ? 1 : 2) * TEXT_RESERVE) {
            unnamed++;
            continue;
        }
        if (cause != 0)
            at += snprintf(at, end - at, same ? ", %s" : ": %s; ", same ? "" : rmc_strerror(cause));
        at += snprintf(at, end - at, "%s", rmc_node_label(node, &answer->peer).text);
        cause = answer->status;
    }
    if (cause != 0)
        at += snprintf(at, end - at, ": %s", rmc_strerror(cause));
    if (unnamed > 0)
        snprintf(at, end - at, "; and %zu more", unnamed);
}

void rmc_results_conclude(rmc_results_t *results, rmc_node_t *node, int status)
{
    if (status != 0 && results->text[0] == '\0')
        name_the_failed(results, node);
    results->result.status = status;
    results->result.text = results->text[0] != '\0' ? results->text : rmc_strerror(status);
}
