/* The subcommands, and the options that they take. */
#ifndef RMC_CLI_COMMON_COMMAND_H
#define RMC_CLI_COMMON_COMMAND_H

#include <jansson.h>
#include <rmcast/rmcast.h>

typedef enum option_id {
    OPTION_RANKS = 1 << 0,
    OPTION_WAIT = 1 << 1,
    OPTION_COUNT = 1 << 2,
    OPTION_UNTIL_EOF = 1 << 3,
    OPTION_TAG = 1 << 4,
    OPTION_JSON = 1 << 5,
    OPTION_OBSERVER = 1 << 6,
    OPTION_REPLAY = 1 << 7,
    OPTION_KEEP_GOING = 1 << 8,
    OPTION_TIMEOUT = 1 << 9,
    OPTION_CONFIG = 1 << 10,
    OPTION_JOB = 1 << 11,
    OPTION_VERBOSE = 1 << 12,
    OPTION_HELP = 1 << 13,
    OPTION_HOSTS = 1 << 14,
    OPTION_PREFIX = 1 << 15,
    OPTION_TO = 1 << 16,
    OPTION_INTO = 1 << 17,
    OPTION_RSH = 1 << 18,
    OPTION_EXCLUDE = 1 << 19,
    OPTION_TOPIC = 1 << 20,
    OPTION_REPLACE = 1 << 21,
    OPTION_RATE = 1 << 22,
    OPTION_NAME = 1 << 23,
    OPTION_RAW = 1 << 24,
    OPTION_INTERVAL = 1 << 25,
    OPTION_PEERS = 1 << 26,
    OPTION_RECEIVE = 1 << 27,
    OPTION_SIZE = 1 << 28,
    OPTION_DURATION = 1 << 29,
    OPTION_ALL = 1 << 30,
} option_id_t;

#define RANKS_MAX 4096

typedef struct options {
    unsigned given; /* OPTION_* */
    uint64_t ranks;
    uint64_t wait;
    uint64_t count;
    uint64_t senders; /* at least 1 with --until-eof */
    uint64_t size;
    int interval_ms;
    int duration_ms;
    rmc_tag_t tag;
    int timeout_ms; /* RMC_FOREVER unless given */
    const char *config;
    const char *job;
    const char *topic;
    const char *into;
    const char *rsh;
    const char *name;
    uint64_t bytes_per_second;
    const char **exclude; /* ends with NULL */
    size_t exclude_count;
    json_t *hosts;   /* of --hosts or --to: a list of names, or NULL */
    char **operands; /* ends with NULL */
} options_t;

typedef enum operands {
    OPERANDS_NONE,
    OPERANDS_CHANNEL,
    OPERANDS_FILE,
    OPERANDS_SOURCES,
    OPERANDS_DIRECTORY,
    OPERANDS_OPTIONAL_FILE,
    OPERANDS_COMMAND, /* whose own options are left alone */
} operands_t;

typedef struct command {
    const char *name;
    const char *summary;
    const char *details; /* with examples */
    operands_t operands;
    unsigned options;
    int (*run)(const options_t *options); /* returns the exit status */
} command_t;

extern const command_t command_pub, command_sub, command_run, command_keygen, command_check,
    command_dss, command_cp, command_accept, command_agent;

extern const command_t command_ls, command_top, command_stats, command_doctor, command_bench;

/* argv[0] is the command's name. Returns an exit status, having explained any but STATUS_OK.
 * `options` needs options_fini in each case. */
int options_parse(const command_t *command, int argc, char **argv, options_t *options);
void options_fini(options_t *options);

void command_print_help(const command_t *command);

#endif
