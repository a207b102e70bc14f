/* Reporting a bad setting. */
#include "config/reader.h"

#include <stdarg.h>
#include <stdio.h>

int rmc_refuse(rmc_config_reader_t *reader, const char *format, ...)
{
    char message[sizeof(reader->error->text)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    const rmc_config_source_t *source =
        reader->source != NULL ? reader->source : rmc_source_of(&reader->sources, reader->path);
    return rmc_report_setting(reader->error, source, reader->path, message);
}

int rmc_refuse_value(rmc_config_reader_t *reader, const char *expected, const json_t *value)
{
    if (rmc_looks_like_key(json_string_value(value), json_string_length(value)))
        return rmc_refuse(reader, "expected %s, not a key; name its file as \"key_file\"",
                          expected);
    if (json_is_string(value))
        return rmc_refuse(reader, "expected %s, not \"%.60s\"", expected, json_string_value(value));
    if (json_is_array(value) || json_is_object(value))
        return rmc_refuse(reader, "expected %s, not %s", expected,
                          json_is_array(value) ? "a list" : "an object");
    char scalar[32] = "";
    json_dumpb(value, scalar, sizeof(scalar) - 1, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    return rmc_refuse(reader, "expected %s, not %s", expected, scalar);
}
