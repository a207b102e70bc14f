/* Building a config: the defaults, then each source in turn, then the rules. */
#include "config/reader.h"

#include <stdio.h>

static int set_defaults(rmc_config_reader_t *reader, const rmc_setting_t *section, void *base)
{
    int rc = 0;
    for (const rmc_setting_t *setting = section; rc == 0 && setting->key != NULL; setting++) {
        if (setting->kind == RMC_SETTING_SECTION) {
            rc = set_defaults(reader, setting->section, (char *)base + setting->offset);
        } else if (setting->initial != NULL) {
            json_t *value = json_loads(setting->initial, JSON_DECODE_ANY, NULL);
            rc = value != NULL ? rmc_read_value(reader, setting, value, base) : RMC_ENOMEM;
            json_decref(value);
        }
    }
    return rc;
}

static int read_all(rmc_config_reader_t *reader)
{
    int rc = set_defaults(reader, rmc_settings, reader->config);
    for (size_t i = 0; rc == 0 && i < reader->sources.count; i++) {
        reader->source = &reader->sources.items[i];
        reader->path = (rmc_key_path_t){0};
        rc = rmc_read_section(reader, rmc_settings, reader->source->root, reader->config);
    }
    if (rc == 0)
        rc = rmc_read_channels(reader);
    if (rc == 0)
        rc = rmc_read_keys(reader);
    reader->path = (rmc_key_path_t){{"shm", "path"}};
    if (rc == 0)
        rc = rmc_resolve_path(reader, &reader->config->shm.path);
    return rc != 0 ? rc : rmc_apply_rules(reader);
}

int rmc_config_load(const rmc_node_opts_t *opts, rmc_config_t *config, rmc_error_t *error)
{
    *config = (rmc_config_t){0};
    rmc_config_reader_t reader = {.config = config, .error = error, .key = opts->key};
    int rc = rmc_sources_init(&reader.sources, opts, error);
    if (rc == 0)
        rc = read_all(&reader);
    rmc_sources_fini(&reader.sources);

    if (rc == RMC_ENOMEM)
        snprintf(error->text, sizeof(error->text), "out of memory while reading the config");
    if (rc != 0)
        rmc_config_fini(config);
    return rc;
}
