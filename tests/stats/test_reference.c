/* The reference in docs/counters.md is made from the tables of fields. */
#include "api/snapshot/metrics.h"
#include "support/page.h"

#include <criterion/criterion.h>

static void print_field(FILE *page, rmc_row_kind_t kind, const rmc_field_t *field)
{
    fprintf(page, "| `%s` | ", field->key);
    if (field->label != NULL)
        fprintf(page, "label `%s`", field->label);
    else if (!rmc_field_is_number(field))
        fprintf(page, "label of `%s`", rmc_metric_name(kind, NULL).text);
    else if (!rmc_field_marks_observer(field))
        fprintf(page, "`%s`", rmc_metric_name(kind, field).text);
    fprintf(page, " | %s |\n", field->help);
}

static void print_reference(FILE *page)
{
    for (rmc_row_kind_t kind = 0; kind < RMC_ROW_KINDS; kind++) {
        fprintf(page, "\n### Each %s\n\n| field | in Prometheus | meaning |\n|---|---|---|\n",
                rmc_row_layouts[kind].name);
        for (const rmc_field_t *field = rmc_row_layouts[kind].fields; field->key != NULL; field++)
            print_field(page, kind, field);
    }
}

Test(reference, counters_match_the_tables)
{
    rmc_page_assert_reference(RMC_SOURCE_DIR "/docs/counters.md", print_reference);
}
