/* Settings that hold one value. */
#include "config/reader.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool is_word(const json_t *value, const char *word)
{
    return word != NULL && json_is_string(value) && strcasecmp(json_string_value(value), word) == 0;
}

static int store(const rmc_setting_t *setting, void *field, uint64_t number)
{
    if (setting->width == sizeof(uint64_t))
        *(uint64_t *)field = number;
    else if (setting->width == sizeof(uint32_t))
        *(uint32_t *)field = (uint32_t)number;
    return 0;
}

static int refuse_quantity(rmc_config_reader_t *reader, const rmc_setting_t *setting,
                           const json_t *value)
{
    const rmc_measure_t *measure = setting->measure;
    char expected[192];
    int used = snprintf(expected, sizeof(expected), "%s from %s to %s", measure->expected,
                        rmc_quantity_print(measure, setting->min).text,
                        rmc_quantity_print(measure, setting->max).text);
    if (setting->word != NULL)
        snprintf(expected + used, sizeof(expected) - (size_t)used, ", or \"%s\"", setting->word);
    return rmc_refuse_value(reader, expected, value);
}

/* A bare time is milliseconds here and seconds on the command line, so whoever writes 30 may well
 * mean 30 s. */
static void warn_of_bare_time(rmc_config_reader_t *reader, const json_t *value, uint64_t time_ns)
{
    rmc_error_t *warning = &reader->config->warning;
    double time_ms = (double)time_ns / (double)rmc_times.bare_scale;
    char message[160];

    if (time_ns == 0 || time_ms >= 1000 || *warning->text != '\0' || reader->source == NULL ||
        (json_is_string(value) &&
         !rmc_quantity_parse(&rmc_counts, json_string_value(value), &(double){0})))
        return;
    snprintf(message, sizeof message,
             "a bare number is milliseconds; write \"%s\" if you mean that, or \"%s\"",
             rmc_quantity_print(&rmc_times, time_ns).text,
             rmc_quantity_print(&rmc_times, 1000 * time_ns).text);
    rmc_report_setting(warning, reader->source, reader->path, message);
}

static int read_quantity(rmc_config_reader_t *reader, const rmc_setting_t *setting,
                         const json_t *value, void *field)
{
    if (is_word(value, setting->word))
        return store(setting, field, setting->word_value);

    const rmc_measure_t *measure = setting->measure;
    double amount = json_number_value(value) * (double)measure->bare_scale;
    if (measure->bare_scale > 1)
        amount = round(amount);
    bool is_read = json_is_string(value)
                       ? rmc_quantity_parse(measure, json_string_value(value), &amount)
                       : json_is_number(value);
    if (!is_read || amount != floor(amount) || amount < (double)setting->min ||
        amount > (double)setting->max)
        return refuse_quantity(reader, setting, value);

    uint64_t number = (uint64_t)amount;
    if (measure == &rmc_times)
        warn_of_bare_time(reader, value, number);
    if (setting->power_of_two && (number & (number - 1)) != 0) {
        uint64_t below = UINT64_C(1) << (63 - __builtin_clzll(number));
        return rmc_refuse(reader, "%s is not a power of two; the nearest are \"%s\" and \"%s\"",
                          rmc_quantity_print(measure, number).text,
                          rmc_quantity_print(measure, below).text,
                          rmc_quantity_print(measure, 2 * below).text);
    }
    return store(setting, field, number);
}

/* Adds the choice that `value` names to `*chosen`. */
static int choose(rmc_config_reader_t *reader, const rmc_choice_t *choices, const json_t *value,
                  unsigned *chosen)
{
    char expected[128] = "";
    size_t used = 0;
    for (const rmc_choice_t *choice = choices; choice->name != NULL; choice++) {
        if (is_word(value, choice->name)) {
            *chosen |= choice->value;
            return 0;
        }
        used += (size_t)snprintf(expected + used, sizeof(expected) - used, "%s\"%s\"",
                                 used > 0 ? " or " : "", choice->name);
    }
    return rmc_refuse_value(reader, expected, value);
}

static int refuse_empty_list(rmc_config_reader_t *reader)
{
    return rmc_refuse(reader, "the list is empty; name one or more, or leave the key out");
}

static int read_choices(rmc_config_reader_t *reader, const rmc_setting_t *setting,
                        const json_t *value, void *field)
{
    unsigned chosen = 0;
    bool is_list = setting->kind == RMC_SETTING_CHOICES && json_is_array(value);
    size_t count = is_list ? json_array_size(value) : 1;
    if (count == 0)
        return refuse_empty_list(reader);
    for (size_t i = 0; i < count; i++) {
        int rc =
            choose(reader, setting->choices, is_list ? json_array_get(value, i) : value, &chosen);
        if (rc != 0)
            return rc;
    }
    return store(setting, field, chosen);
}

static int read_text(rmc_config_reader_t *reader, const rmc_setting_t *setting, const json_t *value,
                     char **field)
{
    if (is_word(value, setting->word)) {
        *field = NULL;
        return 0;
    }
    char digits[24];
    const char *text = json_string_value(value);
    if (setting->kind == RMC_SETTING_CHANNEL && json_is_integer(value) &&
        json_integer_value(value) >= 0) {
        snprintf(digits, sizeof(digits), "%" JSON_INTEGER_FORMAT, json_integer_value(value));
        text = digits;
    }
    if (text == NULL)
        return rmc_refuse_value(reader, "text in quotes", value);

    const char *problem = setting->problem_with(text);
    if (problem != NULL)
        return rmc_refuse(reader, "\"%.60s\" %s", text, problem);
    *field = rmc_config_copy_text(reader->config, text);
    return *field != NULL ? 0 : RMC_ENOMEM;
}

static int read_texts(rmc_config_reader_t *reader, const rmc_setting_t *setting,
                      const json_t *value, rmc_texts_t *field)
{
    bool is_list = json_is_array(value);
    size_t count = is_list ? json_array_size(value) : 1;
    if (count == 0)
        return refuse_empty_list(reader);
    if (count > setting->max)
        return rmc_refuse(reader, "the list has more than the limit of %u", (unsigned)setting->max);

    *field = (rmc_texts_t){.items = rmc_config_allocate(reader->config, count * sizeof(char *))};
    for (size_t i = 0; i < count && field->items != NULL; i++) {
        char **text = &field->items[i];
        int rc = read_text(reader, setting, is_list ? json_array_get(value, i) : value, text);
        if (rc != 0 || (*text == NULL && count == 1))
            return rc;
        if (*text == NULL)
            return rmc_refuse(reader, "\"%s\" cannot be one of a list", setting->word);
        field->count++;
    }
    return field->items != NULL ? 0 : RMC_ENOMEM;
}

int rmc_resolve_path(rmc_config_reader_t *reader, char **path)
{
    if (*path == NULL)
        return 0;
    const rmc_config_source_t *source = rmc_source_of(&reader->sources, reader->path);
    bool in_file = reader->sources.file_text != NULL && source == &reader->sources.items[0];
    const char *slash = in_file ? strrchr(source->name, '/') : NULL;
    int folder = slash != NULL && **path != '/' ? (int)(slash - source->name) + 1 : 0;
    char joined[PATH_MAX];
    char real[PATH_MAX];

    if (snprintf(joined, sizeof joined, "%.*s%s", folder, source->name, *path) >= PATH_MAX)
        return rmc_refuse(reader, "the path is too long");
    /* A pipe, as in /dev/fd/3, has no real path. */
    *path = rmc_config_copy_text(reader->config, realpath(joined, real) != NULL ? real : joined);
    return *path != NULL ? 0 : RMC_ENOMEM;
}

int rmc_read_value(rmc_config_reader_t *reader, const rmc_setting_t *setting, json_t *value,
                   void *base)
{
    void *field = (char *)base + setting->offset;
    switch (setting->kind) {
    case RMC_SETTING_FLAG:
        *(bool *)field = json_is_true(value);
        return json_is_boolean(value) ? 0 : rmc_refuse_value(reader, "true or false", value);
    case RMC_SETTING_QUANTITY:
        return read_quantity(reader, setting, value, field);
    case RMC_SETTING_CHOICE:
    case RMC_SETTING_CHOICES:
        return read_choices(reader, setting, value, field);
    case RMC_SETTING_TEXT:
    case RMC_SETTING_CHANNEL:
        return read_text(reader, setting, value, field);
    case RMC_SETTING_TEXTS:
        return read_texts(reader, setting, value, field);
    case RMC_SETTING_HOSTS:
        return rmc_read_hosts(reader, value);
    case RMC_SETTING_RANKS:
        return rmc_read_ranks(reader, setting, value, field);
    case RMC_SETTING_USERS:
        return rmc_read_users(reader, value, base);
    case RMC_SETTING_SECTION:
        return rmc_read_section(reader, setting->section, value, field);
    case RMC_SETTING_CHANNELS: /* rmc_read_channels comes back for its contents */
        return json_is_object(value) ? 0 : rmc_refuse_value(reader, "an object of names", value);
    case RMC_SETTING_NOTE:
        break;
    }
    return json_is_string(value) ? 0 : rmc_refuse_value(reader, "text in quotes", value);
}
