/* Makes the JSON Schema and the reference in the docs from the table of settings, and fails if the
 * committed ones differ. With RMC_UPDATE=1 in the environment it rewrites them instead. */
#include "config/table.h"
#include "support/page.h"

#include <criterion/criterion.h>
#include <ctype.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* JSON Schema has no flag for ignoring case. */
static void print_in_any_case(FILE *pattern, const char *word)
{
    for (; *word != '\0'; word++) {
        if (isalpha((unsigned char)*word))
            fprintf(pattern, "[%c%c]", tolower(*word), toupper(*word));
        else
            fputc(*word, pattern);
    }
}

/* The text that a quantity or a choice accepts. */
static json_t *text_pattern(const rmc_setting_t *setting)
{
    char *text;
    size_t size;
    FILE *pattern = open_memstream(&text, &size);
    if (setting->measure != NULL) {
        fputs("|\\s*[0-9]*\\.?[0-9]+\\s*(", pattern);
        for (const rmc_unit_t *unit = setting->measure->units; unit->name != NULL; unit++) {
            print_in_any_case(pattern, unit->name);
            fputc('|', pattern);
        }
        fputs(")\\s*", pattern);
    }
    if (setting->word != NULL) {
        fputc('|', pattern);
        print_in_any_case(pattern, setting->word);
    }
    for (const rmc_choice_t *choice = setting->choices; choice && choice->name; choice++) {
        fputc('|', pattern);
        print_in_any_case(pattern, choice->name);
    }
    fclose(pattern);
    json_t *value = json_sprintf("^(%s)$", text + 1);
    free(text);
    return value;
}

static json_t *quantity_schema(const rmc_setting_t *setting)
{
    uint64_t scale = setting->measure->bare_scale;
    return json_pack("{s[ss] sI sI so}", "type", scale == 1 ? "integer" : "number", "string",
                     "minimum", (json_int_t)(setting->min / scale), "maximum",
                     (json_int_t)(setting->max / scale), "pattern", text_pattern(setting));
}

static json_t *choice_schema(const rmc_setting_t *setting)
{
    return json_pack("{ss so}", "type", "string", "pattern", text_pattern(setting));
}

static json_t *one_or_many(json_t *item, int least)
{
    return json_pack("{s[O {ss so si}]}", "anyOf", item, "type", "array", "items", item, "minItems",
                     least);
}

static json_t *section_schema(const rmc_setting_t *section);

static json_t *value_schema(const rmc_setting_t *setting)
{
    switch (setting->kind) {
    case RMC_SETTING_FLAG:
        return json_pack("{ss}", "type", "boolean");
    case RMC_SETTING_QUANTITY:
        return quantity_schema(setting);
    case RMC_SETTING_CHOICE:
        return choice_schema(setting);
    case RMC_SETTING_CHOICES:
        return one_or_many(choice_schema(setting), 1);
    case RMC_SETTING_CHANNEL:
        return json_pack("{s[ss]}", "type", "string", "integer");
    case RMC_SETTING_TEXTS:
        return one_or_many(json_pack("{ss}", "type", "string"), 1);
    case RMC_SETTING_HOSTS:
        return one_or_many(json_pack("{ss}", "type", "string"), 0);
    case RMC_SETTING_RANKS:
    case RMC_SETTING_USERS:
        return one_or_many(json_pack("{s[ss] si}", "type", "integer", "string", "minimum", 0), 0);
    case RMC_SETTING_SECTION:
        return section_schema(setting->section);
    case RMC_SETTING_CHANNELS:
        return json_pack("{ss so}", "type", "object", "additionalProperties",
                         section_schema(setting->section));
    default:
        return json_pack("{ss}", "type", "string");
    }
}

static json_t *section_schema(const rmc_setting_t *section)
{
    json_t *properties = json_object();
    for (const rmc_setting_t *setting = section; setting->key != NULL; setting++) {

        json_t *schema = json_pack("{ss}", "description", setting->help);
        if (setting->initial != NULL)
            json_object_set_new(schema, "default",
                                json_loads(setting->initial, JSON_DECODE_ANY, NULL));
        cr_assert_eq(json_object_update_new(schema, value_schema(setting)), 0);
        json_object_set_new(properties, setting->key, schema);
    }
    return json_pack("{ss sb so}", "type", "object", "additionalProperties", false, "properties",
                     properties);
}

Test(reference, schema_matches_the_table)
{
    json_t *schema = json_pack("{ss ss}", "$schema", "http://json-schema.org/draft-07/schema#",
                               "title", "rmcast configuration");
    json_object_update_new(schema, section_schema(rmc_settings));
    char *json = json_dumps(schema, JSON_INDENT(2));
    char *text;
    cr_assert_gt(asprintf(&text, "%s\n", json), 0);
    rmc_page_assert_current(RMC_SOURCE_DIR "/conf/rmcast.schema.json", text);
    free(text);
    free(json);
    json_decref(schema);
}

static void print_values(FILE *page, const rmc_setting_t *setting)
{
    static const char *const kinds[RMC_SETTING_NOTE + 1] = {
        [RMC_SETTING_FLAG] = "`true`, `false`",
        [RMC_SETTING_CHOICES] = "a list of ",
        [RMC_SETTING_TEXT] = "text",
        [RMC_SETTING_CHANNEL] = "a name or number",
        [RMC_SETTING_HOSTS] = "hosts",
        [RMC_SETTING_RANKS] = "ranks",
        [RMC_SETTING_USERS] = "users",
        [RMC_SETTING_SECTION] = "an object",
        [RMC_SETTING_CHANNELS] = "an object",
        [RMC_SETTING_NOTE] = "text",
    };
    fputs(kinds[setting->kind] != NULL ? kinds[setting->kind] : "", page);
    if (setting->kind == RMC_SETTING_TEXTS)
        fprintf(page, "text, a list of up to %u", (unsigned)setting->max);
    if (setting->measure != NULL)
        fprintf(page, "%s to %s", rmc_quantity_print(setting->measure, setting->min).text,
                rmc_quantity_print(setting->measure, setting->max).text);
    if (setting->word != NULL)
        fprintf(page, ", `\"%s\"`", setting->word);
    for (const rmc_choice_t *choice = setting->choices; choice && choice->name; choice++)
        fprintf(page, "%s`\"%s\"`", choice == setting->choices ? "" : ", ", choice->name);
}

static void print_section(FILE *page, const char *title, const rmc_setting_t *section)
{
    fprintf(page, "\n### %s\n\n| key | values | default | meaning |\n|---|---|---|---|\n", title);
    for (const rmc_setting_t *setting = section; setting->key != NULL; setting++) {

        fprintf(page, "| `%s` | ", setting->key);
        print_values(page, setting);
        if (setting->initial != NULL)
            fprintf(page, " | `%s` | %s |\n", setting->initial, setting->help);
        else
            fprintf(page, " | | %s |\n", setting->help);
    }
}

static void print_reference(FILE *page)
{
    print_section(page, "Top level", rmc_settings);
    for (const rmc_setting_t *setting = rmc_settings; setting->key != NULL; setting++)
        if (setting->kind == RMC_SETTING_SECTION && setting->section != rmc_channel_table + 1)
            print_section(page, setting->key, setting->section);
    print_section(page, "channels.NAME, and channel_defaults but for number", rmc_channel_table);
}

Test(reference, docs_match_the_table)
{
    rmc_page_assert_reference(RMC_SOURCE_DIR "/docs/configuration.md", print_reference);
}
