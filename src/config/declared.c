/* The channels that a config declares, and finding them by name or number. */
#include "channels/names.h"
#include "config/reader.h"

#include <stdlib.h>
#include <string.h>

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const rmc_declared_channel_t *)a)->name,
                  ((const rmc_declared_channel_t *)b)->name);
}

static int compare_name_with(const void *name, const void *channel)
{
    return strcmp(name, ((const rmc_declared_channel_t *)channel)->name);
}

static int compare_number_with(const void *number, const void *entry)
{
    uint32_t left = *(const uint32_t *)number;
    uint32_t right = (*(const rmc_declared_channel_t *const *)entry)->settings.number;
    return (left > right) - (left < right);
}

static int compare_numbers(const void *a, const void *b)
{
    return compare_number_with(&(*(const rmc_declared_channel_t *const *)a)->settings.number, b);
}

static rmc_declared_channel_t *find(const rmc_config_t *config, const char *name)
{
    return bsearch(name, config->channels, config->channel_count, sizeof(*config->channels),
                   compare_name_with);
}

const rmc_declared_channel_t *rmc_config_channel(const rmc_config_t *config, const char *name)
{
    return find(config, name);
}

const rmc_declared_channel_t *rmc_config_channel_number(const rmc_config_t *config, uint32_t number)
{
    const rmc_declared_channel_t **entry = bsearch(
        &number, config->by_number, config->channel_count, sizeof(void *), compare_number_with);
    return entry != NULL && number != RMC_CHANNEL_UNNUMBERED ? *entry : NULL;
}

/* Makes a channel with the default settings for each key of `names`. */
static int declare(rmc_config_reader_t *reader, json_t *names)
{
    rmc_config_t *config = reader->config;
    size_t count = json_object_size(names);
    reader->path = (rmc_key_path_t){{"channels"}};
    if (count > RMC_CONFIG_MAX_CHANNELS)
        return rmc_refuse(reader, "more than the limit of %d channels", RMC_CONFIG_MAX_CHANNELS);
    config->channels = rmc_config_allocate(config, count * sizeof(*config->channels));
    config->by_number = rmc_config_allocate(config, count * sizeof(void *));
    if (config->channels == NULL || config->by_number == NULL)
        return RMC_ENOMEM;

    for (void *at = json_object_iter(names); at != NULL; at = json_object_iter_next(names, at)) {
        char *name = rmc_config_copy_text(config, json_object_iter_key(at));
        if (name == NULL)
            return RMC_ENOMEM;
        config->channels[config->channel_count++] =
            (rmc_declared_channel_t){name, config->channel_defaults};
    }
    qsort(config->channels, count, sizeof(*config->channels), compare_names);
    return 0;
}

static int read_source(rmc_config_reader_t *reader)
{
    json_t *channels = json_object_get(reader->source->root, "channels");
    const char *name;
    json_t *value;
    json_object_foreach (channels, name, value) {
        reader->path = (rmc_key_path_t){{"channels", name}};
        const char *problem = rmc_problem_with_channel(name);
        int rc = problem != NULL ? rmc_refuse(reader, "the name %s", problem)
                                 : rmc_read_section(reader, rmc_channel_table, value,
                                                    &find(reader->config, name)->settings);
        if (rc != 0)
            return rc;
    }
    return 0;
}

static int settle_number(rmc_config_reader_t *reader, rmc_declared_channel_t *channel)
{
    uint32_t written = channel->settings.number;
    uint32_t implied = RMC_CHANNEL_UNNUMBERED;
    rmc_channel_name_number(channel->name, &implied);
    reader->path = (rmc_key_path_t){{"channels", channel->name, "number"}};
    if (written == RMC_CHANNEL_UNNUMBERED || written == implied)
        channel->settings.number = implied;
    else if (implied != RMC_CHANNEL_UNNUMBERED)
        return rmc_refuse(reader, "this channel's number is always %u, not %u", implied, written);
    else if (written < RMC_CHANNEL_FIRST)
        return rmc_refuse(reader, "%u is reserved; a program's channels start at %d", written,
                          RMC_CHANNEL_FIRST);
    return 0;
}

static int index_numbers(rmc_config_reader_t *reader)
{
    rmc_config_t *config = reader->config;
    for (size_t i = 0; i < config->channel_count; i++) {
        int rc = settle_number(reader, &config->channels[i]);
        if (rc != 0)
            return rc;
        config->by_number[i] = &config->channels[i];
    }
    qsort(config->by_number, config->channel_count, sizeof(void *), compare_numbers);

    for (size_t i = 1; i < config->channel_count; i++) {
        const rmc_declared_channel_t *previous = config->by_number[i - 1];
        uint32_t number = config->by_number[i]->settings.number;
        reader->path = (rmc_key_path_t){{"channels", config->by_number[i]->name, "number"}};
        if (number != RMC_CHANNEL_UNNUMBERED && number == previous->settings.number)
            return rmc_refuse(reader, "%u is also the number of \"%.60s\"", number, previous->name);
    }
    return 0;
}

int rmc_read_channels(rmc_config_reader_t *reader)
{
    json_t *names = json_object();
    int rc = 0;
    for (size_t i = 0; i < reader->sources.count; i++) {
        json_t *channels = json_object_get(reader->sources.items[i].root, "channels");
        if (channels != NULL && json_object_update(names, channels) != 0)
            rc = RMC_ENOMEM;
    }
    reader->source = NULL;
    if (rc == 0)
        rc = declare(reader, names);
    json_decref(names);

    for (size_t i = 0; rc == 0 && i < reader->sources.count; i++) {
        reader->source = &reader->sources.items[i];
        rc = read_source(reader);
    }
    reader->source = NULL;
    return rc != 0 ? rc : index_numbers(reader);
}
