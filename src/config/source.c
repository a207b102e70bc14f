#include "config/source.h"

#include "config/report.h"
#include "config/table.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static const struct {
    const char *name, *key;
} variables[] = {
    {"RMCAST_JOB", "job"},
    {"RMCAST_RANK", "rank"},
    {"RMCAST_SIZE", "size"},
    {"RMCAST_BOOTSTRAP", "bootstrap"},
};

/* An empty variable counts as unset. */
static const char *variable(const char *name)
{
    const char *value = secure_getenv(name);
    return value != NULL && *value != '\0' ? value : NULL;
}

static int report_syntax(const rmc_config_source_t *source, const json_error_t *cause,
                         rmc_error_t *error)
{
    size_t end = (size_t)cause->position;
    switch (json_error_code(cause)) {
    case json_error_out_of_memory:
        return RMC_ENOMEM;
    case json_error_invalid_utf8:
        return rmc_report(error, source, end, "not UTF-8 text; save it as UTF-8");
    case json_error_null_character:
    case json_error_null_byte_in_key:
        return rmc_report(error, source, end - 1, "text may not contain \\u0000");
    case json_error_stack_overflow:
        return rmc_report(error, source, end, "nested too deeply; settings go four levels deep");
    case json_error_duplicate_key: {
        const char *key = memrchr(source->text, '"', end - 1);
        size_t start = (size_t)(key - source->text);
        return rmc_report(error, source, start, "duplicate key %.*s", (int)(end - start), key);
    }
    case json_error_invalid_syntax:
        return rmc_report(error, source, end - (end > 0),
                          "%s (JSON has no comments, single quotes or trailing commas)",
                          cause->text);
    default:
        return rmc_report(error, source, end - (end > 0), "%s", cause->text);
    }
}

static int add_text(rmc_sources_t *sources, const char *name, const char *text, size_t size,
                    rmc_error_t *error)
{
    rmc_config_source_t *source = &sources->items[sources->count++];
    *source = (rmc_config_source_t){.name = name};
    if (size > RMC_CONFIG_MAX_BYTES)
        return rmc_report(error, source, 0, "larger than the limit of %s",
                          rmc_quantity_print(&rmc_sizes, RMC_CONFIG_MAX_BYTES).text);
    size_t mark = size >= 3 && memcmp(text, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
    if (size == mark)
        return rmc_report(error, source, 0, "empty; the smallest config is {}");
    if (rmc_looks_like_key(text + mark, size - mark))
        return rmc_report(error, source, 0, "this is a key; a config names it as \"key_file\"");
    source->text = text + mark;
    source->size = size - mark;

    json_error_t cause = {0};
    source->root =
        json_loadb(source->text, source->size, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &cause);
    return source->root != NULL ? 0 : report_syntax(source, &cause, error);
}

/* Reads one byte past the limit at most, as the file may be a pipe or have no end. */
static int add_file(rmc_sources_t *sources, const char *path, rmc_error_t *error)
{
    sources->file_text = malloc(RMC_CONFIG_MAX_BYTES + 1);
    if (sources->file_text == NULL)
        return RMC_ENOMEM;

    FILE *file = fopen(path, "re");
    size_t size = file == NULL ? 0 : fread(sources->file_text, 1, RMC_CONFIG_MAX_BYTES + 1, file);
    int rc = 0;
    if (file == NULL || ferror(file))
        rc = rmc_report(error, &(rmc_config_source_t){.name = path}, 0,
                        "cannot read the config: %s", strerror(errno));
    if (file != NULL)
        fclose(file);
    return rc != 0 ? rc : add_text(sources, path, sources->file_text, size, error);
}

static json_t *add_object(rmc_sources_t *sources, const char *name)
{
    json_t *root = json_object();
    sources->items[sources->count++] = (rmc_config_source_t){.name = name, .root = root};
    return root;
}

static int add_variables(rmc_sources_t *sources)
{
    for (size_t i = 0; i < sizeof(variables) / sizeof(*variables); i++) {
        const char *value = variable(variables[i].name);
        if (value != NULL && json_object_set_new(add_object(sources, variables[i].name),
                                                 variables[i].key, json_string_nocheck(value)) != 0)
            return RMC_ENOMEM;
    }
    return 0;
}

static int add_options(rmc_sources_t *sources, const rmc_node_opts_t *opts)
{
    json_t *root = add_object(sources, "options");
    int failed = root == NULL;
    if (opts->job != NULL)
        failed |= json_object_set_new(root, "job", json_string_nocheck(opts->job));
    if (opts->rank != RMC_RANK_AUTO)
        failed |= json_object_set_new(root, "rank",
                                      opts->rank == RMC_RANK_NONE ? json_string("none")
                                                                  : json_integer(opts->rank));
    if (opts->size != 0)
        failed |= json_object_set_new(root, "size", json_integer(opts->size));
    return failed ? RMC_ENOMEM : 0;
}

int rmc_sources_init(rmc_sources_t *sources, const rmc_node_opts_t *opts, rmc_error_t *error)
{
    *sources = (rmc_sources_t){0};
    const char *path = opts->config_file != NULL ? opts->config_file : variable("RMCAST_CONFIG");
    int rc = path != NULL ? add_file(sources, path, error) : 0;
    if (rc == 0)
        rc = add_variables(sources);
    if (rc == 0)
        rc = add_options(sources, opts);
    if (rc == 0 && opts->config_json != NULL)
        rc = add_text(sources, "config_json", opts->config_json, strlen(opts->config_json), error);
    return rc;
}

void rmc_sources_fini(rmc_sources_t *sources)
{
    for (size_t i = 0; i < sources->count; i++)
        json_decref(sources->items[i].root);
    free(sources->file_text);
}
