/* Every field of a snapshot, once. The wire format, the JSON, the metrics and their reference in
 * docs/counters.md all follow from these tables. */
#ifndef RMC_STATS_FIELDS_H
#define RMC_STATS_FIELDS_H

#include "core/base/base.h"

#include <rmcast/snapshot.h>

typedef enum rmc_field_kind {
    RMC_FIELD_TEXT,
    RMC_FIELD_NAME,
    /* Numbers. They follow the others, and new ones go last, where an older node skips them. */
    RMC_FIELD_FLAG,
    RMC_FIELD_GAUGE,
    RMC_FIELD_COUNTER,
} rmc_field_kind_t;

typedef struct rmc_field {
    const char *key;
    rmc_field_kind_t kind;
    size_t offset;
    const char *help;
    const char *label; /* set for a field that tells rows apart */
} rmc_field_t;

typedef enum rmc_row_kind {
    RMC_ROW_NODE,
    RMC_ROW_CHANNEL,
    RMC_ROW_PEER,
    RMC_ROW_RECEIVER,
    RMC_ROW_KINDS,
} rmc_row_kind_t;

typedef struct rmc_row_layout {
    const char *name;
    size_t size;
    const rmc_field_t *fields; /* ends with a NULL key */
} rmc_row_layout_t;

extern const rmc_row_layout_t rmc_row_layouts[RMC_ROW_KINDS];

size_t rmc_snapshot_row_count(const rmc_snapshot_t *snapshot, rmc_row_kind_t kind);
const void *rmc_snapshot_row(const rmc_snapshot_t *snapshot, rmc_row_kind_t kind, size_t index);

static inline bool rmc_field_is_number(const rmc_field_t *field)
{
    return field->kind >= RMC_FIELD_FLAG;
}

static inline const void *rmc_field_at(const rmc_field_t *field, const void *row)
{
    return (const char *)row + field->offset;
}

static inline const char *rmc_field_text(const rmc_field_t *field, const void *row)
{
    return *(const char *const *)rmc_field_at(field, row);
}

static inline uint64_t rmc_field_number(const rmc_field_t *field, const void *row)
{
    const void *at = rmc_field_at(field, row);
    return field->kind == RMC_FIELD_FLAG ? *(const bool *)at : *(const uint64_t *)at;
}

#endif
