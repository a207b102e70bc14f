/* The one table of settings. Parsing, the defaults, rmc_config_check, the reference in
 * docs/configuration.md and conf/rmcast.schema.json all come from it. */
#ifndef RMC_CONFIG_TABLE_H
#define RMC_CONFIG_TABLE_H

#include "config/config.h"
#include "config/quantity.h"

#define RMC_CONFIG_MAX_BYTES (8 << 20)
#define RMC_CONFIG_MAX_HOSTS 65536
#define RMC_CONFIG_MAX_USERS 4096
#define RMC_CONFIG_MAX_CHANNELS 16384
#define RMC_CONFIG_MAX_RANKS (1 << 20) /* in all lists of ranks together */

/* Beside each kind stands the field that it fills. */
typedef enum rmc_setting_kind {
    RMC_SETTING_FLAG,     /* bool */
    RMC_SETTING_QUANTITY, /* uint32_t or uint64_t */
    RMC_SETTING_CHOICE,   /* an enum, or none while only one choice is available */
    RMC_SETTING_CHOICES,  /* unsigned: the values of several choices, or-ed */
    RMC_SETTING_TEXT,     /* char * */
    RMC_SETTING_TEXTS,    /* rmc_texts_t: one text, or a list of up to `max` */
    RMC_SETTING_CHANNEL,  /* char *: as text, but a number will do */
    RMC_SETTING_HOSTS,    /* the config's `hosts` and `host_count` */
    RMC_SETTING_RANKS, /* an rmc_rank_list_t of a channel's, with `max` ranks at most unless that is
                          0 */
    RMC_SETTING_USERS, /* the shm section's `users` and `user_count` */
    RMC_SETTING_SECTION,  /* a struct with settings of its own */
    RMC_SETTING_CHANNELS, /* the config's `channels`: a section for each name */
    RMC_SETTING_NOTE,     /* none: text for other tools */
} rmc_setting_kind_t;

typedef struct rmc_choice {
    const char *name;
    unsigned value;
} rmc_choice_t;

typedef struct rmc_setting {
    const char *key; /* NULL ends a section */
    rmc_setting_kind_t kind;
    bool power_of_two;
    size_t offset, width; /* of the field in its section's struct */
    const char *initial;  /* the default, as JSON; NULL leaves the field zero */
    const char *help;

    const rmc_measure_t *measure;
    uint64_t min, max;
    const char *word; /* stands for `word_value`, NULL text or no texts: "auto", "never" */
    uint64_t word_value;
    const rmc_choice_t *choices;
    const char *(*problem_with)(const char *text); /* NULL if the text is good */
    const struct rmc_setting *section;
} rmc_setting_t;

/* The top level, whose struct is rmc_config_t. */
extern const rmc_setting_t rmc_settings[];

/* The settings of a declared channel, whose struct is rmc_channel_settings_t. */
extern const rmc_setting_t rmc_channel_table[];

/* NULL if `section` has no such key. */
const rmc_setting_t *rmc_setting_find(const rmc_setting_t *section, const char *key);

/* Why `name` cannot name a channel, or NULL. */
const char *rmc_problem_with_channel(const char *name);

#endif
