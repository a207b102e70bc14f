#include "api/snapshot/metrics.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Prometheus counts time in seconds. */
static bool is_time(const rmc_field_t *field)
{
    return strcmp(field->key + strlen(field->key) - strlen("_ns"), "_ns") == 0;
}

rmc_metric_name_t rmc_metric_name(rmc_row_kind_t kind, const rmc_field_t *field)
{
    rmc_metric_name_t name;
    const char *key = field != NULL ? field->key : "info";
    bool time = field != NULL && is_time(field);

    snprintf(name.text, sizeof name.text, "rmcast_%s_%.*s%s%s", rmc_row_layouts[kind].name,
             (int)(strlen(key) - (time ? strlen("ns") : 0)), key, time ? "seconds" : "",
             field != NULL && field->kind == RMC_FIELD_COUNTER ? "_total" : "");
    return name;
}

bool rmc_field_marks_observer(const rmc_field_t *field)
{
    return strcmp(field->key, "observer") == 0;
}

static bool is_observer(rmc_row_kind_t kind, const void *row)
{
    return (kind == RMC_ROW_PEER && ((const rmc_peer_stats_t *)row)->observer) ||
           (kind == RMC_ROW_RECEIVER && ((const rmc_receiver_stats_t *)row)->observer);
}

/* No text in a snapshot has a line break. */
static void write_text(FILE *out, const char *text)
{
    for (; *text != '\0'; text++) {
        if (*text == '"' || *text == '\\')
            fputc('\\', out);
        fputc(*text, out);
    }
}

static void write_name(FILE *out, const rmc_name_t *name)
{
    const uint8_t *id = name->incarnation.bytes;

    if (name->job != NULL && name->rank != RMC_RANK_NONE)
        fprintf(out, "%" PRIu32, name->rank);
    else if (name->job != NULL)
        fprintf(out, "guest-%02x%02x%02x%02x", id[0], id[1], id[2], id[3]);
}

static void write_labels(FILE *out, rmc_row_kind_t kind, const void *row, bool all)
{
    for (const rmc_field_t *field = rmc_row_layouts[kind].fields; !rmc_field_is_number(field);
         field++) {
        if (field->label == NULL && !all)
            continue;
        fprintf(out, ",%s=\"", field->label != NULL ? field->label : field->key);
        if (field->kind == RMC_FIELD_TEXT)
            write_text(out, rmc_field_text(field, row));
        else
            write_name(out, rmc_field_at(field, row));
        fputc('"', out);
    }
}

/* The label "job" is Prometheus's own. */
static void write_sample(FILE *out, const rmc_snapshot_t *snapshot, rmc_row_kind_t kind,
                         const void *row, const rmc_field_t *field)
{
    uint64_t value = field != NULL ? rmc_field_number(field, row) : 1;

    fprintf(out, "%s{rmcast_job=\"", rmc_metric_name(kind, field).text);
    write_text(out, snapshot->name.job);
    fputc('"', out);
    if (kind != RMC_ROW_NODE)
        write_labels(out, RMC_ROW_NODE, snapshot, false);
    write_labels(out, kind, row, field == NULL);
    /* No %f: the program's locale may have a decimal comma. */
    if (field != NULL && is_time(field))
        fprintf(out, "} %" PRIu64 ".%09" PRIu64 "\n", value / RMC_SECOND, value % RMC_SECOND);
    else
        fprintf(out, "} %" PRIu64 "\n", value);
}

/* All the samples of one metric must stand together. */
static void write_metric(FILE *out, const rmc_snapshot_t *const *snapshots, size_t count,
                         rmc_row_kind_t kind, const rmc_field_t *field)
{
    rmc_metric_name_t name = rmc_metric_name(kind, field);
    bool begun = false;

    for (size_t i = 0; i < count; i++) {
        for (size_t k = 0; k < rmc_snapshot_row_count(snapshots[i], kind); k++) {
            const void *row = rmc_snapshot_row(snapshots[i], kind, k);
            if (is_observer(kind, row))
                continue;
            if (!begun)
                fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name.text,
                        field != NULL ? field->help : "Always 1; the labels describe it.",
                        name.text,
                        field != NULL && field->kind == RMC_FIELD_COUNTER ? "counter" : "gauge");
            begun = true;
            write_sample(out, snapshots[i], kind, row, field);
        }
    }
}

static void write_metrics(FILE *out, const rmc_snapshot_t *const *snapshots, size_t count,
                          rmc_row_kind_t kind)
{
    bool described = false;

    for (const rmc_field_t *field = rmc_row_layouts[kind].fields; field->key != NULL; field++) {
        if (rmc_field_marks_observer(field))
            continue;
        if (rmc_field_is_number(field)) {
            write_metric(out, snapshots, count, kind, field);
        } else if (field->label == NULL && !described) {
            write_metric(out, snapshots, count, kind, NULL);
            described = true;
        }
    }
}

int rmc_snapshots_to_prometheus(const rmc_snapshot_t *const *snapshots, size_t count, char **text)
{
    if (text == NULL || (snapshots == NULL && count > 0))
        return RMC_EINVAL;
    for (size_t i = 0; i < count; i++) {
        if (snapshots[i] == NULL)
            return RMC_EINVAL;
    }

    char *written = NULL;
    FILE *out = open_memstream(&written, &(size_t){0});
    if (out == NULL)
        return RMC_ENOMEM;
    for (rmc_row_kind_t kind = 0; kind < RMC_ROW_KINDS; kind++)
        write_metrics(out, snapshots, count, kind);
    bool failed = ferror(out);
    if (fclose(out) != 0 || failed || written == NULL) {
        free(written);
        return RMC_ENOMEM;
    }
    *text = written;
    return 0;
}
