/* Objects of settings, and what to say about a key that is not one. */
#include "config/reader.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

/* Only this much of a key is compared, which is more than any known key has. */
#define KEY_COMPARED 32

/* The number of edits between two keys, ignoring case. Swapping neighbours is one edit. */
static size_t distance(const char *a, const char *b)
{
    size_t a_size = strnlen(a, KEY_COMPARED);
    size_t b_size = strnlen(b, KEY_COMPARED);
    size_t cost[KEY_COMPARED + 1][KEY_COMPARED + 1];
    for (size_t i = 0; i <= KEY_COMPARED; i++)
        cost[i][0] = cost[0][i] = i;
    for (size_t i = 1; i <= a_size; i++) {
        for (size_t j = 1; j <= b_size; j++) {
            bool differ = tolower((unsigned char)a[i - 1]) != tolower((unsigned char)b[j - 1]);
            cost[i][j] = MIN(cost[i - 1][j - 1] + differ, MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                cost[i][j] = MIN(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[a_size][b_size];
}

static const char *nearest_key(const rmc_setting_t *section, const char *key)
{
    const rmc_setting_t *nearest = section;
    for (; section->key != NULL; section++)
        if (distance(key, section->key) < distance(key, nearest->key))
            nearest = section;
    return nearest->key;
}

static int refuse_key(rmc_config_reader_t *reader, const rmc_setting_t *section, const char *key)
{
    for (const rmc_setting_t *other = rmc_settings; other->key != NULL; other++) {
        if (other->section != NULL && rmc_setting_find(other->section, key) != NULL)
            return rmc_refuse(reader, "unknown key here; it belongs in \"%s\"%s", other->key,
                              other->kind == RMC_SETTING_CHANNELS ? ", under a name" : "");
    }
    if (rmc_setting_find(rmc_settings, key) != NULL)
        return rmc_refuse(reader, "unknown key here; it belongs at the top level");
    return rmc_refuse(reader, "unknown key; the nearest known one is \"%s\"",
                      nearest_key(section, key));
}

int rmc_read_section(rmc_config_reader_t *reader, const rmc_setting_t *section, json_t *object,
                     void *base)
{
    if (!json_is_object(object))
        return rmc_refuse_value(reader, "an object of settings, in braces", object);

    rmc_key_path_t parent = reader->path;
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        reader->path = rmc_path_to(parent, key);
        const rmc_setting_t *setting = rmc_setting_find(section, key);
        int rc = setting != NULL ? rmc_read_value(reader, setting, value, base)
                                 : refuse_key(reader, section, key);
        if (rc != 0)
            return rc;
    }
    return 0;
}
