/* A snapshot as JSON. */
#include "stats/fields.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

static json_t *name_to_json(const rmc_name_t *name)
{
    if (name->job == NULL)
        return json_null();

    char digits[2 * sizeof name->incarnation + 1];
    for (size_t i = 0; i < sizeof name->incarnation; i++)
        snprintf(digits + 2 * i, 3, "%02x", name->incarnation.bytes[i]);
    return json_pack("{ss so ss}", "job", name->job, "rank",
                     name->rank != RMC_RANK_NONE ? json_integer(name->rank) : json_null(),
                     "incarnation", digits);
}

static json_t *field_to_json(const rmc_field_t *field, const void *row)
{
    switch (field->kind) {
    case RMC_FIELD_TEXT:
        return json_string(rmc_field_text(field, row));
    case RMC_FIELD_NAME:
        return name_to_json(rmc_field_at(field, row));
    case RMC_FIELD_FLAG:
        return json_boolean(rmc_field_number(field, row));
    default:
        return json_integer((json_int_t)rmc_min(rmc_field_number(field, row), INT64_MAX));
    }
}

/* jansson's setters take NULL for a failure, and let go of the value that they cannot add. */
static json_t *row_to_json(rmc_row_kind_t kind, const void *row, int *failed)
{
    json_t *object = json_object();
    for (const rmc_field_t *field = rmc_row_layouts[kind].fields; field->key != NULL; field++)
        *failed |= json_object_set_new(object, field->key, field_to_json(field, row));
    return object;
}

int rmc_snapshot_to_json(const rmc_snapshot_t *snapshot, char **json)
{
    if (snapshot == NULL || json == NULL)
        return RMC_EINVAL;

    int failed = 0;
    json_t *root = row_to_json(RMC_ROW_NODE, snapshot, &failed);
    for (rmc_row_kind_t kind = RMC_ROW_CHANNEL; kind < RMC_ROW_KINDS; kind++) {
        char plural[16];
        json_t *rows = json_array();
        for (size_t i = 0; i < rmc_snapshot_row_count(snapshot, kind); i++) {
            json_t *row = row_to_json(kind, rmc_snapshot_row(snapshot, kind, i), &failed);
            failed |= json_array_append_new(rows, row);
        }
        snprintf(plural, sizeof plural, "%ss", rmc_row_layouts[kind].name);
        failed |= json_object_set_new(root, plural, rows);
    }
    /* The program may have given jansson another allocator, and the caller uses free. */
    size_t size = failed ? 0 : json_dumpb(root, NULL, 0, JSON_COMPACT);
    char *text = size > 0 ? calloc(1, size + 1) : NULL;
    failed = text == NULL || json_dumpb(root, text, size, JSON_COMPACT) != size;
    json_decref(root);
    if (failed)
        free(text);
    else
        *json = text;
    return failed ? RMC_ENOMEM : 0;
}
