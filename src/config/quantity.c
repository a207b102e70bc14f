#include "config/quantity.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define KIB UINT64_C(1024)
#define MS UINT64_C(1000000)

static const rmc_unit_t no_units[] = {{0}};

static const rmc_unit_t size_units[] = {
    {"B", 1, true},
    {"KiB", KIB, true},
    {"MiB", KIB << 10, true},
    {"GiB", KIB << 20, true},
    {"TiB", KIB << 30, true},
    {"K", KIB, false},
    {"M", KIB << 10, false},
    {"G", KIB << 20, false},
    {"T", KIB << 30, false},
    {"kB", 1000, false},
    {"MB", 1000000, false},
    {"GB", 1000000000, false},
    {"TB", 1000000000000, false},
    {"bytes", 1, false},
    {0},
};

static const rmc_unit_t time_units[] = {
    {"ns", 1, true},
    {"us", 1000, true},
    {"ms", MS, true},
    {"s", 1000 * MS, true},
    {"min", 60000 * MS, true},
    {"h", 3600000 * MS, true},
    {"\u00b5s", 1000, false},
    {"sec", 1000 * MS, false},
    {"seconds", 1000 * MS, false},
    {"m", 60000 * MS, false},
    {"minutes", 60000 * MS, false},
    {0},
};

const rmc_measure_t rmc_counts = {"a whole number", 1, "", no_units};
const rmc_measure_t rmc_sizes = {"a size (bytes, or text such as \"4 MiB\")", 1, " ", size_units};
const rmc_measure_t rmc_times = {"a time (milliseconds, or text such as \"10s\")", MS, "",
                                 time_units};

static const char *skip_spaces(const char *text)
{
    static const char no_break_space[] = "\u00a0"; /* as in "4 MiB" copied from a web page */
    text += strspn(text, " \t\r\n");
    return strncmp(text, no_break_space, 2) == 0 ? text + 2 : text;
}

/* The scale of the unit that makes up all of `text`, or 0. */
static uint64_t scale_of(const rmc_measure_t *measure, const char *text)
{
    if (*text == '\0')
        return measure->bare_scale;
    for (const rmc_unit_t *unit = measure->units; unit->name != NULL; unit++) {
        size_t length = strlen(unit->name);
        if (strncasecmp(text, unit->name, length) == 0 && *skip_spaces(text + length) == '\0')
            return unit->scale;
    }
    return 0;
}

bool rmc_quantity_parse(const rmc_measure_t *measure, const char *text, double *value)
{
    const char *at = skip_spaces(text);
    double digits = 0;
    double divisor = 1;
    if (!isdigit((unsigned char)at[*at == '.']))
        return false;
    for (; isdigit((unsigned char)*at); at++)
        digits = digits * 10 + (*at - '0');
    if (*at == '.') {
        for (at++; isdigit((unsigned char)*at); at++) {
            digits = digits * 10 + (*at - '0');
            divisor *= 10;
        }
    }

    uint64_t scale = scale_of(measure, skip_spaces(at));
    *value = digits * (double)scale / divisor;
    /* "1.3 MiB" has an evident meaning, which "1.3 B" lacks. */
    if (scale > 1)
        *value = round(*value);
    return scale != 0;
}

rmc_quantity_text_t rmc_quantity_print(const rmc_measure_t *measure, uint64_t value)
{
    const rmc_unit_t *best = &(rmc_unit_t){"", 1, true};
    for (const rmc_unit_t *unit = measure->units; unit->printed; unit++)
        if (unit->scale == 1 || (value != 0 && value % unit->scale == 0))
            best = unit;

    rmc_quantity_text_t out;
    snprintf(out.text, sizeof(out.text), "%" PRIu64 "%s%s", value / best->scale, measure->gap,
             best->name);
    return out;
}
