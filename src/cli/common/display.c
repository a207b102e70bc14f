#include "cli/common/display.h"

#include "cli/common/json.h"
#include "cli/common/report.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>
#include <wchar.h>

#define GAP 2
#define TEXT_WIDTH_MIN 8U

bool display_is_terminal(void)
{
    const char *term = getenv("TERM");
    return isatty(STDOUT_FILENO) && term != NULL && strcmp(term, "dumb") != 0;
}

void display_style(style_t style)
{
    static const char *const codes[] = {[STYLE_PLAIN] = "0",
                                        [STYLE_HEADING] = "1",
                                        [STYLE_GOOD] = "32",
                                        [STYLE_WARNING] = "33",
                                        [STYLE_BAD] = "31"};
    const char *refused = getenv("NO_COLOR");
    if (display_is_terminal() && (refused == NULL || *refused == '\0'))
        printf("\033[%sm", codes[style]);
}

static word_t three_digits(double amount, const char *unit)
{
    word_t word;
    int decimals = amount < 9.995 ? 2 : amount < 99.95 ? 1 : 0;
    snprintf(word.text, sizeof(word.text), "%.*f%s", decimals, amount, unit);
    return word;
}

word_t amount_word(double amount)
{
    static const char *const prefixes[] = {"k", "M", "G", "T", "P", "E"};
    word_t word;
    snprintf(word.text, sizeof(word.text), "%.*f", amount > 0 && amount < 1 ? 2 : 0, amount);
    for (size_t i = 0; amount >= 999.5 && i < sizeof(prefixes) / sizeof(*prefixes); i++)
        word = three_digits(amount /= 1000, prefixes[i]);
    return word;
}

word_t duration_word(double seconds)
{
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{" d", 86400}, {" h", 3600},  {" min", 60},
                 {" s", 1},     {" ms", 1e-3}, {" us", 1e-6}};
    size_t i = 0;
    while (seconds < units[i].seconds && i + 1 < sizeof(units) / sizeof(*units))
        i++;
    return three_digits(seconds / units[i].seconds, units[i].name);
}

word_t node_word(const rmc_name_t *name)
{
    word_t word;
    if (name->rank != RMC_RANK_NONE)
        snprintf(word.text, sizeof(word.text), "%" PRIu32, name->rank);
    else
        snprintf(word.text, sizeof(word.text), "guest-%.8s",
                 incarnation_to_text(&name->incarnation).text);
    return word;
}

/* `row` is NULL for the heading. */
static const char *cell_text(const column_t *column, const json_t *row, word_t *word)
{
    if (row == NULL)
        return column->heading;
    const json_t *value = json_object_get(row, column->key);
    if (json_string_length(value) > 0)
        return json_string_value(value);
    if (!json_is_number(value))
        return "-";

    double number = json_number_value(value);
    if (column->form == FORM_AMOUNT)
        *word = amount_word(number);
    else if (column->form == FORM_DURATION)
        *word = duration_word(number);
    else if (column->form == FORM_PERCENT)
        snprintf(word->text, sizeof(word->text), "%.1f%%", 100 * number);
    else
        snprintf(word->text, sizeof(word->text), "%.0f", number);
    return word->text;
}

/* Returns how many columns the longest start of `text` that fits in `room` takes. If `shown` is
 * set, also prints that start, with '?' for each unprintable character. */
static size_t lay_out(const char *text, size_t room, bool shown)
{
    size_t used = 0;
    for (size_t left = strlen(text), size; left > 0; text += size, left -= size) {
        wchar_t character;
        size = mbrtowc(&character, text, left, &(mbstate_t){0});
        int width = size <= left ? wcwidth(character) : -1;
        size = size <= left ? size : 1;
        if ((size_t)abs(width) > room - used)
            break;
        used += (size_t)abs(width);
        if (shown)
            fwrite(width >= 0 ? text : "?", 1, width >= 0 ? size : 1, stdout);
    }
    return used;
}

/* Leaves spare columns out, by giving them no width, and then narrows the widest text. */
static void fit(const table_t *table, size_t *widths)
{
    for (;;) {
        size_t total = 0, spare = COLUMNS_MAX, widest = COLUMNS_MAX;
        for (size_t i = 0; table->columns[i].key != NULL; i++) {
            const column_t *column = &table->columns[i];
            if (widths[i] == 0)
                continue;
            total += widths[i] + GAP;
            if (column->spare > (spare < COLUMNS_MAX ? table->columns[spare].spare : 0))
                spare = i;
            if (column->form == FORM_TEXT &&
                widths[i] > (widest < COLUMNS_MAX ? widths[widest] : TEXT_WIDTH_MIN))
                widest = i;
        }
        if (total <= table->max_width + GAP || MIN(spare, widest) == COLUMNS_MAX)
            return;
        if (spare < COLUMNS_MAX)
            widths[spare] = 0;
        else
            widths[widest]--;
    }
}

static void print_row(const table_t *table, const size_t *widths, const json_t *row, style_t style)
{
    size_t room = table->max_width != 0 ? table->max_width : SIZE_MAX;
    size_t owed = 0;

    if (style != STYLE_PLAIN)
        display_style(style);
    for (size_t i = 0; table->columns[i].key != NULL; i++) {
        if (widths[i] == 0)
            continue;
        const char *text = cell_text(&table->columns[i], row, &(word_t){0});
        size_t padding = widths[i] - lay_out(text, widths[i], false);
        bool is_right = table->columns[i].form != FORM_TEXT;
        owed += is_right ? padding : 0;
        if (owed >= room)
            break;
        printf("%*s", (int)owed, "");
        room -= owed;
        room -= lay_out(text, MIN(room, widths[i]), true);
        owed = GAP + (is_right ? 0 : padding);
    }
    if (style != STYLE_PLAIN)
        display_style(STYLE_PLAIN);
    putchar('\n');
}

void display_table(const table_t *table)
{
    size_t all = json_array_size(table->rows);
    size_t count = table->max_rows != 0 && all > table->max_rows ? table->max_rows - 1 : all;
    size_t widths[COLUMNS_MAX] = {0};

    for (size_t i = 0; table->columns[i].key != NULL; i++) {
        for (size_t k = 0; k <= count; k++) {
            const json_t *row = k < count ? json_array_get(table->rows, k) : NULL;
            const char *text = cell_text(&table->columns[i], row, &(word_t){0});
            widths[i] = MAX(widths[i], lay_out(text, SIZE_MAX, false));
        }
    }
    if (table->max_width != 0)
        fit(table, widths);
    print_row(table, widths, NULL, STYLE_HEADING);
    for (size_t k = 0; k < count; k++) {
        const json_t *row = json_array_get(table->rows, k);
        print_row(table, widths, row, table->style_of != NULL ? table->style_of(row) : STYLE_PLAIN);
    }
    if (count < all)
        printf("and %zu more\n", all - count);
}

void display_json(const json_t *value)
{
    json_dumpf(value, stdout, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));
    putchar('\n');
}

int display_flush(void)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return STATUS_OK;
    if (errno == EPIPE)
        return STATUS_SIGNAL + SIGPIPE;
    return report(STATUS_FAILED, "cannot write the output: %s", strerror(errno));
}

void *reallocate_or_exit(void *memory, size_t count, size_t size)
{
    memory = reallocarray(memory, MAX(count, 1), MAX(size, 1));
    if (memory == NULL)
        exit(report(STATUS_FAILED, "out of memory"));
    return memory;
}

static void *allocate_or_exit(size_t size)
{
    return reallocate_or_exit(NULL, 1, size);
}

void display_init(void)
{
    json_set_alloc_funcs(allocate_or_exit, free);
}
