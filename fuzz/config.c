/* Any text as a config. A refusal must be printable, and what is accepted must print as a config
 * that means the same. Random bytes seldom spell a key, so each input is also tried as the value
 * of the setting that its first bytes pick from the table. */
#include "channels/names.h"
#include "config/table.h"
#include "dss/utf8.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_printable(const char *text)
{
    for (size_t left = strlen(text), length; left > 0; left -= length, text += length) {
        uint32_t character;
        length = rmc_utf8_decode((const uint8_t *)text, left, &character);
        if (length == 0 || rmc_character_is_control(character))
            return false;
    }
    return true;
}

/* NULL if the config is refused. */
static char *check(const char *text)
{
    rmc_error_t error = {""};
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    opts.config_json = text;
    opts.error = &error;
    opts.log_level = RMC_LOG_ERROR;
    char *json = NULL;
    int rc = rmc_config_check(&opts, &json);
    if (rc != 0 && (rc != RMC_ECONFIG || error.text[0] == '\0' || !is_printable(error.text)))
        abort();
    return json;
}

static void try_config(const char *text)
{
    char *first = check(text);
    if (first == NULL)
        return;
    char *second = check(first);
    if (second == NULL || strcmp(first, second) != 0)
        abort();
    free(first);
    free(second);
}

static const rmc_setting_t *pick(const rmc_setting_t *section, uint8_t choice)
{
    size_t count = 1;
    while (section[count].key != NULL)
        count++;
    return &section[choice % count];
}

static void try_value(const uint8_t choices[2], const char *value)
{
    const rmc_setting_t *outer = pick(rmc_settings, choices[0]);
    const char *inner = outer->section != NULL ? pick(outer->section, choices[1])->key : NULL;
    const char *start = "{\"transports\":\"shm\",";
    char *text;
    int size;
    if (inner == NULL)
        size = asprintf(&text, "%s\"%s\":%s}", start, outer->key, value);
    else if (outer->kind == RMC_SETTING_SECTION)
        size = asprintf(&text, "%s\"%s\":{\"%s\":%s}}", start, outer->key, inner, value);
    else
        size = asprintf(&text, "%s\"%s\":{\"a\":{\"%s\":%s}}}", start, outer->key, inner, value);
    if (size < 0)
        abort();
    try_config(text);
    free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    try_config(text);
    if (strlen(text) > 2)
        try_value(data, text + 2);
    free(text);
    return 0;
}
