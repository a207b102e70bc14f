/* Reading JSON into the config's fields, as the table directs. */
#ifndef RMC_CONFIG_READER_H
#define RMC_CONFIG_READER_H

#include "config/report.h"
#include "config/table.h"

typedef struct rmc_config_reader {
    rmc_config_t *config;
    rmc_error_t *error;
    const uint8_t *key; /* from the options, or NULL */
    rmc_sources_t sources;
    const rmc_config_source_t
        *source;         /* being read; NULL once settings are compared with each other */
    rmc_key_path_t path; /* being read or compared */
    size_t ranks_read;
} rmc_config_reader_t;

/* These report a fault in the setting at the reader's path, and return RMC_ECONFIG. */
int rmc_refuse(rmc_config_reader_t *reader, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
int rmc_refuse_value(rmc_config_reader_t *reader, const char *expected, const json_t *value);

/* In each of these, `base` is the struct that holds the field or fields. */
int rmc_read_value(rmc_config_reader_t *reader, const rmc_setting_t *setting, json_t *value,
                   void *base);
int rmc_read_section(rmc_config_reader_t *reader, const rmc_setting_t *section, json_t *object,
                     void *base);
int rmc_read_hosts(rmc_config_reader_t *reader, json_t *value);
int rmc_read_users(rmc_config_reader_t *reader, json_t *value, rmc_shm_settings_t *settings);
int rmc_read_ranks(rmc_config_reader_t *reader, const rmc_setting_t *setting, json_t *value,
                   rmc_rank_list_t *out);

/* Reads "channels" from every source. channel_defaults must be complete. */
int rmc_read_channels(rmc_config_reader_t *reader);

/* Makes the setting at the reader's path absolute, unless it is NULL. A relative path starts at the
 * config file's folder, if that is where it was written. */
int rmc_resolve_path(rmc_config_reader_t *reader, char **path);

/* Takes the key from the options, or else those in `key_file`. */
int rmc_read_keys(rmc_config_reader_t *reader);

/* Checks the rules that span settings, and fills in what follows from them. */
int rmc_apply_rules(rmc_config_reader_t *reader);

#endif
