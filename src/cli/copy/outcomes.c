#include "cli/copy/outcomes.h"

#include "cli/common/display.h"
#include "cli/common/report.h"

#include <stdlib.h>
#include <string.h>

json_t *outcomes_get(outcomes_t *outcomes, const char *key, const char *label, const char *host,
                     uint32_t rank)
{
    if (outcomes->by_receiver == NULL)
        outcomes->by_receiver = json_object();
    if (json_object_get(outcomes->by_receiver, key) == NULL)
        json_object_set_new(outcomes->by_receiver, key,
                            json_pack("{ss so ss si}", "host", host, "rank",
                                      rank != RMC_RANK_NONE ? json_integer(rank) : json_null(),
                                      "label", label, "copied", 0));
    return json_object_get(outcomes->by_receiver, key);
}

void outcome_add_success(json_t *outcome)
{
    json_t *copied = json_object_get(outcome, "copied");
    json_integer_set(copied, json_integer_value(copied) + 1);
}

bool outcome_has_failure(const json_t *outcome)
{
    return json_object_get(outcome, "error") != NULL;
}

/* A cause may hold a file's name, which may be any bytes. */
void outcome_add_failure(json_t *outcome, const char *cause)
{
    char *text = NULL;
    size_t size = 0;
    FILE *stream = outcome_has_failure(outcome) ? NULL : open_memstream(&text, &size);

    if (stream == NULL)
        return;
    print_escaped(stream, cause, strlen(cause));
    fclose(stream);
    json_object_set_new(outcome, "error", json_stringn(text, size));
    free(text);
}

static void print_outcome(json_t *outcome, bool is_whole, bool as_json)
{
    const char *error = json_string_value(json_object_get(outcome, "error"));

    if (!is_whole && error == NULL)
        error = "not every source was sent to it";
    if (!as_json) {
        printf("%s: %s%s\n", json_string_value(json_object_get(outcome, "label")),
               is_whole ? "ok" : "failed: ", is_whole ? "" : error);
        return;
    }
    json_t *line = json_pack("{sO sO sb ss?}", "host", json_object_get(outcome, "host"), "rank",
                             json_object_get(outcome, "rank"), "ok", is_whole, "error",
                             is_whole ? NULL : error);
    display_json(line);
    json_decref(line);
}

size_t outcomes_print(const outcomes_t *outcomes, size_t sources, bool as_json)
{
    size_t failed = 0;

    for (void *at = json_object_iter(outcomes->by_receiver); at != NULL;
         at = json_object_iter_next(outcomes->by_receiver, at)) {
        json_t *outcome = json_object_iter_value(at);
        bool is_whole = (size_t)json_integer_value(json_object_get(outcome, "copied")) == sources;
        print_outcome(outcome, is_whole, as_json);
        failed += !is_whole;
    }
    fflush(stdout);
    return failed;
}
