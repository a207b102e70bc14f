/* Snapshots in Prometheus's text format. */
#ifndef RMC_API_SNAPSHOT_METRICS_H
#define RMC_API_SNAPSHOT_METRICS_H

#include "stats/fields.h"

typedef struct rmc_metric_name {
    char text[96];
} rmc_metric_name_t;

/* For a number, or for NULL: the metric whose labels carry the row's texts. */
rmc_metric_name_t rmc_metric_name(rmc_row_kind_t kind, const rmc_field_t *field);

/* Observers' rows are left out, since each run of a tool would otherwise start new series. */
bool rmc_field_marks_observer(const rmc_field_t *field);

#endif
