/* rmc_config_check: the settings written back in the config file's format. */
#include "config/table.h"
#include "core/base/sized.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

/* Each of these gives NULL for want of memory, and JSON's null for a setting to leave out. */
static json_t *write_section(const rmc_config_t *config, const rmc_setting_t *section,
                             const void *base);

/* These two take over `value`, and free the container if they fail. */
static json_t *append(json_t *list, json_t *value)
{
    if (json_array_append_new(list, value) == 0)
        return list;
    json_decref(list);
    return NULL;
}

static json_t *put(json_t *object, const char *key, json_t *value)
{
    if (json_is_null(value) || json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static uint64_t load(const rmc_setting_t *setting, const void *field)
{
    if (setting->width == sizeof(uint64_t))
        return *(const uint64_t *)field;
    return setting->width == sizeof(uint32_t) ? *(const uint32_t *)field : 0;
}

static json_t *write_quantity(const rmc_setting_t *setting, uint64_t number)
{
    if (setting->word != NULL && number == setting->word_value)
        return json_string(setting->word);
    if (setting->measure == &rmc_counts)
        return json_integer((json_int_t)number);
    return json_string(rmc_quantity_print(setting->measure, number).text);
}

static json_t *write_choice(const rmc_choice_t *choice, uint64_t chosen)
{
    for (; choice->name != NULL; choice++)
        if (choice->value == chosen)
            return json_string(choice->name);
    return json_null();
}

static json_t *write_choices(const rmc_choice_t *choice, uint64_t chosen)
{
    json_t *list = json_array();
    for (; choice->name != NULL; choice++)
        if (choice->value & chosen)
            list = append(list, json_string(choice->name));
    return list;
}

static json_t *write_text(const rmc_setting_t *setting, const char *text)
{
    if (text == NULL)
        text = setting->word;
    return text != NULL ? json_string(text) : json_null();
}

static json_t *write_texts(const rmc_setting_t *setting, const rmc_texts_t *texts)
{
    if (texts->count < 2)
        return write_text(setting, texts->count == 1 ? texts->items[0] : NULL);

    json_t *list = json_array();
    for (size_t i = 0; i < texts->count; i++)
        list = append(list, json_string(texts->items[i]));
    return list;
}

static json_t *write_hosts(const rmc_config_t *config)
{
    json_t *list = json_array();
    for (size_t i = 0; i < config->host_count; i++)
        list = append(list, json_string(config->hosts[i]));
    return list;
}

static json_t *write_ranks(const rmc_config_t *config, const rmc_rank_list_t *field)
{
    /* Repeating a long default list for every channel would multiply its size. */
    const rmc_rank_list_t *expected = &config->channel_defaults.expect;
    if (field != expected && field->count > 0 && field->ranks == expected->ranks)
        return json_null();

    json_t *list = json_array();
    const uint32_t *ranks = field->ranks;
    for (size_t first = 0, last = 0; first < field->count; first = ++last) {
        while (last + 1 < field->count && ranks[last + 1] == ranks[last] + 1)
            last++;
        list = append(list, first == last ? json_integer(ranks[first])
                                          : json_sprintf("%u-%u", ranks[first], ranks[last]));
    }
    return list;
}

static json_t *write_users(const rmc_shm_settings_t *settings)
{
    json_t *list = json_array();
    for (size_t i = 0; i < settings->user_count; i++)
        list = append(list, json_integer(settings->users[i]));
    return list;
}

static json_t *write_channels(const rmc_config_t *config)
{
    json_t *object = json_object();
    for (size_t i = 0; i < config->channel_count; i++)
        object = put(object, config->channels[i].name,
                     write_section(config, rmc_channel_table, &config->channels[i].settings));
    return object;
}

static json_t *write_value(const rmc_config_t *config, const rmc_setting_t *setting,
                           const void *base)
{
    const void *field = (const char *)base + setting->offset;
    switch (setting->kind) {
    case RMC_SETTING_FLAG:
        return json_boolean(*(const bool *)field);
    case RMC_SETTING_QUANTITY:
        return write_quantity(setting, load(setting, field));
    case RMC_SETTING_CHOICE:
        return write_choice(setting->choices, load(setting, field));
    case RMC_SETTING_CHOICES:
        return write_choices(setting->choices, load(setting, field));
    case RMC_SETTING_TEXT:
    case RMC_SETTING_CHANNEL:
        return write_text(setting, *(char *const *)field);
    case RMC_SETTING_TEXTS:
        return write_texts(setting, field);
    case RMC_SETTING_HOSTS:
        return write_hosts(config);
    case RMC_SETTING_RANKS:
        return write_ranks(config, field);
    case RMC_SETTING_USERS:
        return write_users(base);
    case RMC_SETTING_SECTION:
        return write_section(config, setting->section, field);
    case RMC_SETTING_CHANNELS:
        return write_channels(config);
    case RMC_SETTING_NOTE:
        break;
    }
    return json_null();
}

static json_t *write_section(const rmc_config_t *config, const rmc_setting_t *section,
                             const void *base)
{
    json_t *object = json_object();
    for (; section->key != NULL; section++)
        object = put(object, section->key, write_value(config, section, base));
    return object;
}

/* The text comes from malloc, even if the program has given jansson another allocator. */
static int write_config(const rmc_config_t *config, char **json)
{
    json_t *root = write_section(config, rmc_settings, config);
    size_t size = json_dumpb(root, NULL, 0, JSON_INDENT(2));
    char *text = size > 0 ? calloc(1, size + 1) : NULL;
    bool is_written = text != NULL && json_dumpb(root, text, size, JSON_INDENT(2)) == size;
    json_decref(root);
    if (!is_written) {
        free(text);
        return RMC_ENOMEM;
    }
    *json = text;
    return 0;
}

void rmc_explain_failure(const rmc_node_opts_t *opts, const rmc_error_t *error)
{
    if (opts->error != NULL)
        *opts->error = *error;
    else if (opts->on_log != NULL)
        opts->on_log(RMC_LOG_ERROR, error->text, opts->arg);
    else
        fprintf(stderr, "rmcast: %s\n", error->text);
}

void rmc_node_opts_init(rmc_node_opts_t *opts, size_t size)
{
    rmc_opts_write(opts, size, &(rmc_node_opts_t)RMC_NODE_OPTS_INIT, sizeof *opts);
}

int rmc_node_opts_read(const rmc_node_opts_t *given, rmc_node_opts_t *opts)
{
    rmc_error_t error;

    *opts = (rmc_node_opts_t)RMC_NODE_OPTS_INIT;
    const char *problem = rmc_opts_read(opts, sizeof *opts, given);
    if (problem == NULL && opts->thread && opts->event_base != NULL)
        problem = "a node takes an event_base or a thread, not both";
    if (problem == NULL && (unsigned)opts->log_level > RMC_LOG_DEBUG)
        problem = "log_level is not one of RMC_LOG_ERROR to RMC_LOG_DEBUG";
    if (problem == NULL)
        return 0;
    snprintf(error.text, sizeof error.text, "rmc_node_opts_t: %s", problem);
    rmc_explain_failure(opts, &error);
    return RMC_EINVAL;
}

int rmc_config_check(const rmc_node_opts_t *given, char **json)
{
    rmc_node_opts_t own;
    const rmc_node_opts_t *opts = &own;

    if (json == NULL || rmc_node_opts_read(given, &own) != 0)
        return RMC_EINVAL;

    rmc_config_t config;
    rmc_error_t error = {"out of memory"};
    int rc = rmc_config_load(opts, &config, &error);
    if (rc == 0)
        rc = write_config(&config, json);
    if (rc == 0 && *config.warning.text != '\0' && opts->log_level >= RMC_LOG_WARNING) {
        if (opts->on_log != NULL)
            opts->on_log(RMC_LOG_WARNING, config.warning.text, opts->arg);
        else if (opts->on_event == NULL)
            fprintf(stderr, "rmcast: %s\n", config.warning.text);
    }
    rmc_config_fini(&config);
    if (rc != 0)
        rmc_explain_failure(opts, &error);
    return rc;
}
