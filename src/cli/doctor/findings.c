/* What every check uses: printing a finding, and reading the settings in effect. */

#include "cli/common/report.h"
#include "cli/doctor/doctor.h"

#include <stdarg.h>
#include <string.h>

static const struct {
    const char *name;
    style_t style;
} levels[] = {
    [LEVEL_OK] = {"ok", STYLE_GOOD},
    [LEVEL_NOTE] = {"note", STYLE_PLAIN},
    [LEVEL_WARNING] = {"warn", STYLE_WARNING},
    [LEVEL_FAILURE] = {"FAIL", STYLE_BAD},
};

void report_finding(doctor_t *doctor, level_t level, const char *check, const char *fix,
                    const char *format, ...)
{
    char raw[1024];
    char text[4 * sizeof(raw)] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof(raw), format, arguments);
    va_end(arguments);
    FILE *stream = fmemopen(text, sizeof(text), "w");
    if (stream != NULL) {
        print_escaped(stream, raw, strlen(raw));
        fclose(stream);
    }

    doctor->counts[level]++;
    if (doctor->client.options->given & OPTION_JSON) {
        json_t *finding = json_pack("{ss ss ss ss?}", "check", check, "level",
                                    level == LEVEL_FAILURE ? "fail" : levels[level].name, "text",
                                    text, "fix", fix);
        display_json(finding);
        json_decref(finding);
    } else {
        display_style(levels[level].style);
        printf("%-4s", levels[level].name);
        display_style(STYLE_PLAIN);
        printf("  %-11s %s\n", check, text);
        if (fix != NULL)
            printf("%18sfix: %s\n", "", fix);
    }
    if (doctor->client.status == STATUS_OK)
        client_fail(&doctor->client, display_flush());
}

const json_t *setting(const doctor_t *doctor, const char *section, const char *key)
{
    return json_object_get(
        section != NULL ? json_object_get(doctor->config, section) : doctor->config, key);
}

const char *text_at(const json_t *texts, size_t index)
{
    return json_string_value(json_is_array(texts) || index > 0 ? json_array_get(texts, index)
                                                               : texts);
}

bool setting_is(const doctor_t *doctor, const char *section, const char *key, const char *word)
{
    const char *value = json_string_value(setting(doctor, section, key));
    return value != NULL && strcmp(value, word) == 0;
}

bool uses_transport(const doctor_t *doctor, const char *name)
{
    const json_t *transports = setting(doctor, NULL, "transports");
    for (size_t i = 0; i < json_array_size(transports); i++) {
        if (strcmp(json_string_value(json_array_get(transports, i)), name) == 0)
            return true;
    }
    return false;
}
