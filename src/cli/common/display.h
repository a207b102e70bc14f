/* Output for people: tables, amounts and colour. Colour goes only to a terminal. */
#ifndef RMC_CLI_COMMON_DISPLAY_H
#define RMC_CLI_COMMON_DISPLAY_H

#include <jansson.h>
#include <rmcast/rmcast.h>

typedef enum style { STYLE_PLAIN, STYLE_HEADING, STYLE_GOOD, STYLE_WARNING, STYLE_BAD } style_t;

/* Whether standard output is a terminal that takes escape sequences. */
bool display_is_terminal(void);

/* Sets the style of what is printed next. Does nothing unless the output is a terminal and NO_COLOR
 * is unset. */
void display_style(style_t style);

typedef struct word {
    char text[32];
} word_t;

/* Three digits and a prefix: "950", "12.3k", "1.05G". */
word_t amount_word(double amount);
/* "850 us", "12.3 ms", "4.00 min". */
word_t duration_word(double seconds);
/* The rank, or "guest-" and the start of the incarnation. */
word_t node_word(const rmc_name_t *name);

typedef enum form { FORM_TEXT, FORM_INTEGER, FORM_AMOUNT, FORM_PERCENT, FORM_DURATION } form_t;

typedef struct column {
    const char *heading;
    const char *key; /* NULL ends a list of columns */
    form_t form;
    unsigned spare; /* if the table is too wide, columns are left out from the highest down to 1 */
} column_t;

#define COLUMNS_MAX 12

typedef struct table {
    const column_t *columns;
    const json_t *rows;                     /* objects; a null or missing value shows as "-" */
    style_t (*style_of)(const json_t *row); /* optional */
    size_t max_rows, max_width;             /* 0: no limit */
} table_t;

void display_table(const table_t *table);

/* Prints one line, which is safe on a terminal. */
void display_json(const json_t *value);

/* Returns an exit status, having explained a failure. A closed pipe stands for SIGPIPE. */
int display_flush(void);

/* Makes jansson end the process when memory runs out, so that no report has parts missing. */
void display_init(void);

/* As reallocarray, but ends the process when memory runs out. */
void *reallocate_or_exit(void *memory, size_t count, size_t size);

#endif
