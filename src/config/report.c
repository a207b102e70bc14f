#include "config/report.h"

#include "channels/names.h"
#include "dss/utf8.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* A long file name loses its start, to leave room for the message. */
#define NAME_SHOWN 160

rmc_key_path_t rmc_path_to(rmc_key_path_t parent, const char *key)
{
    size_t depth = 0;
    while (depth < RMC_PATH_DEPTH - 1 && parent.keys[depth] != NULL)
        depth++;
    parent.keys[depth] = key;
    return parent;
}

/* Control characters and bytes that are not UTF-8 become \xNN. */
static void set_text(rmc_error_t *error, const char *text)
{
    size_t used = 0;
    for (size_t left = strlen(text); left > 0 && used + 4 < sizeof(error->text);) {
        uint32_t character;
        size_t length = rmc_utf8_decode((const uint8_t *)text, left, &character);
        if (length == 0 || rmc_character_is_control(character)) {
            used += (size_t)snprintf(error->text + used, 5, "\\x%02x", (unsigned char)*text);
            length = 1;
        } else {
            memcpy(error->text + used, text, length);
            used += length;
        }
        text += length;
        left -= length;
    }
    error->text[used] = '\0';
}

static void print_place(char *place, size_t size, const char *text, size_t offset)
{
    size_t line = 1;
    size_t column = 1;
    for (size_t i = 0; i < offset; i++) {
        line += text[i] == '\n';
        column = text[i] == '\n' ? 1 : column + ((text[i] & 0xc0) != 0x80);
    }
    snprintf(place, size, ":%zu:%zu", line, column);
}

int rmc_report(rmc_error_t *error, const rmc_config_source_t *source, size_t offset,
               const char *format, ...)
{
    char place[48] = "";
    if (source->text != NULL)
        print_place(place, sizeof(place), source->text, offset);
    size_t name_size = strlen(source->name);
    size_t cut = name_size > NAME_SHOWN ? name_size - NAME_SHOWN : 0;

    char text[sizeof(error->text)];
    size_t used = (size_t)snprintf(text, sizeof(text), "%s%.*s%s: ", cut > 0 ? "..." : "",
                                   NAME_SHOWN, source->name + cut, place);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + used, sizeof(text) - used, format, arguments);
    va_end(arguments);
    set_text(error, text);
    return RMC_ECONFIG;
}

static size_t skip_punctuation(const rmc_config_source_t *source, size_t offset)
{
    while (offset < source->size && strchr(" \t\r\n,:", source->text[offset]) != NULL)
        offset++;
    return offset;
}

/* Reads the key or value at `*offset` and moves to the next. NULL at the end of an object. */
static json_t *next_value(const rmc_config_source_t *source, size_t *offset)
{
    json_error_t end;
    json_t *value = json_loadb(source->text + *offset, source->size - *offset,
                               JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &end);
    if (value != NULL)
        *offset = skip_punctuation(source, *offset + (size_t)end.position);
    return value;
}

/* Looks in the object at `*offset`, and on success moves there to the key's value. */
static bool find_key(const rmc_config_source_t *source, const char *key, size_t *offset,
                     size_t *found)
{
    if (*offset >= source->size || source->text[*offset] != '{')
        return false;
    for (size_t at = skip_punctuation(source, *offset + 1);;) {
        size_t start = at;
        json_t *name = next_value(source, &at);
        if (name == NULL)
            return false;
        bool matches = json_is_string(name) && strcmp(json_string_value(name), key) == 0;
        json_decref(name);
        if (matches) {
            *found = start;
            *offset = at;
            return true;
        }
        json_decref(next_value(source, &at));
    }
}

/* jansson keeps no positions, so this walks the text again. */
static size_t offset_of(const rmc_config_source_t *source, rmc_key_path_t path)
{
    size_t value = skip_punctuation(source, 0);
    size_t found = value;
    for (size_t i = 0; i < RMC_PATH_DEPTH && path.keys[i] != NULL; i++)
        if (!find_key(source, path.keys[i], &value, &found))
            break;
    return found;
}

int rmc_report_setting(rmc_error_t *error, const rmc_config_source_t *source, rmc_key_path_t path,
                       const char *message)
{
    char keys[RMC_PATH_DEPTH * 64] = "";
    size_t used = 0;
    for (size_t i = 0; i < RMC_PATH_DEPTH && path.keys[i] != NULL; i++)
        used += (size_t)snprintf(keys + used, sizeof(keys) - used, "%s%.60s", i > 0 ? "." : "",
                                 path.keys[i]);
    return rmc_report(error, source, offset_of(source, path), "%s%s%s", keys, used > 0 ? ": " : "",
                      message);
}

static size_t depth_in(const rmc_config_source_t *source, rmc_key_path_t path)
{
    const json_t *value = source->root;
    size_t depth = 0;
    while (depth < RMC_PATH_DEPTH && path.keys[depth] != NULL &&
           (value = json_object_get(value, path.keys[depth])) != NULL)
        depth++;
    return depth;
}

const rmc_config_source_t *rmc_source_of(const rmc_sources_t *sources, rmc_key_path_t path)
{
    const rmc_config_source_t *best = &sources->items[0];
    for (size_t i = 1; i < sources->count; i++)
        if (depth_in(&sources->items[i], path) >= depth_in(best, path))
            best = &sources->items[i];
    return best;
}

bool rmc_looks_like_key(const char *text, size_t size)
{
    char start[2 * RMC_KEY_SIZE + 1] = "";
    return size >= sizeof(start) - 1 &&
           strspn(memcpy(start, text, sizeof(start) - 1), RMC_HEX_DIGITS) == sizeof(start) - 1;
}
