/* Counts, sizes and times as text, such as "7470", "4 MiB" and "250ms". */
#ifndef RMC_CONFIG_QUANTITY_H
#define RMC_CONFIG_QUANTITY_H

#include <stdbool.h>
#include <stdint.h>

typedef struct rmc_unit {
    const char *name;
    uint64_t scale;
    bool printed; /* the printed units come in rising order */
} rmc_unit_t;

typedef struct rmc_measure {
    const char *expected; /* for messages: "a size such as ..." */
    uint64_t bare_scale;  /* of a number without a unit */
    const char *gap;      /* printed between number and unit */
    const rmc_unit_t *units;
} rmc_measure_t;

/* Sizes come out in bytes and times in nanoseconds. */
extern const rmc_measure_t rmc_counts, rmc_sizes, rmc_times;

/* Reads a decimal number and an optional unit in any case, whatever the locale. */
bool rmc_quantity_parse(const rmc_measure_t *measure, const char *text, double *value);

typedef struct rmc_quantity_text {
    char text[32];
} rmc_quantity_text_t;

/* Uses the largest unit that is exact, so the text reads back as the same value. */
rmc_quantity_text_t rmc_quantity_print(const rmc_measure_t *measure, uint64_t value);

#endif
