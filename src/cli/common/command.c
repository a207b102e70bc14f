#include "cli/common/command.h"

#include "cli/common/display.h"
#include "cli/common/hosts.h"
#include "cli/common/report.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct option_spec {
    option_id_t id;
    char letter;
    const char *name;
    const char *value; /* NULL for a flag */
    const char *help;
} option_spec_t;

static const option_spec_t specs[] = {
    {OPTION_RANKS, 'n', "ranks", "N", "how many ranks to start"},
    {OPTION_WAIT, 'w', "wait", "N", "wait for N receivers before sending"},
    {OPTION_COUNT, 'n', "count", "N", "exit after N messages, files or intervals"},
    {OPTION_UNTIL_EOF, 'e', "until-eof", NULL, "exit when the last sender has left"},
    {OPTION_UNTIL_EOF, 's', "senders", "N", "as --until-eof, but not before N senders have ended"},
    {OPTION_PREFIX, 'p', "prefix", NULL, "begin each line with its sender's host"},
    {OPTION_TAG, 't', "tag", "TAG", "a number, or a name such as HEARTBEAT"},
    {OPTION_JSON, 'j', "json", NULL, "each line is JSON"},
    {OPTION_RAW, 'R', "raw", NULL, "no lines: a message is its bytes and no more"},
    {OPTION_INTERVAL, 'i', "interval", "TIME", "how often to look; 1s by default"},
    {OPTION_PEERS, 'p', "peers", NULL, "add each member's peers and receivers"},
    {OPTION_ALL, 'a', "all", NULL, "fail unless a node answers on every listed host"},
    {OPTION_RECEIVE, 'r', "receive", NULL, "be a receiver, for one run"},
    {OPTION_SIZE, 's', "size", "BYTES", "measure messages of this size alone"},
    {OPTION_DURATION, 'd', "duration", "TIME", "how long to send each size; 1s by default"},
    {OPTION_OBSERVER, 'o', "observer", NULL, "never slow a sender; implies --keep-going"},
    {OPTION_REPLAY, 'r', "replay", NULL, "begin with the history that senders keep"},
    {OPTION_KEEP_GOING, 'k', "keep-going", NULL, "go on after a loss"},
    {OPTION_TO, 'o', "to", "LIST", "start the receivers on these hosts: node[1-4] or a file"},
    {OPTION_INTO, 'i', "into", "DIR", "the directory on those hosts"},
    {OPTION_RSH, 'e', "rsh", "CMD", "reach hosts with CMD, in place of ssh"},
    {OPTION_EXCLUDE, 'x', "exclude", "GLOB", "leave out what matches; may be repeated"},
    {OPTION_RATE, 'R', "rate", "BYTES", "send at most so much a second: 500k, 20MB, 1GiB"},
    {OPTION_NAME, 'N', "name", "NAME", "the name of the copy; needed for -, standard input"},
    {OPTION_TOPIC, 't', "topic", "NAME", "keep apart from transfers on other topics"},
    {OPTION_REPLACE, 'r', "replace", NULL, "replace files that exist"},
    {OPTION_TIMEOUT, 'T', "timeout", "TIME", "give up any wait after TIME: 30, 1.5s, 250ms, 2m"},
    {OPTION_HOSTS, 'H', "hosts", "LIST", "the job's hosts: node[1-4],login or a file"},
    {OPTION_CONFIG, 'c', "config", "FILE", "the JSON config, in place of RMCAST_CONFIG"},
    {OPTION_JOB, 'J', "job", "NAME", "the job to join, in place of RMCAST_JOB"},
    {OPTION_VERBOSE, 'v', "verbose", NULL, "also report who joins and leaves"},
    {OPTION_HELP, 'h', "help", NULL, "print this help"},
};

#define SPEC_COUNT (sizeof(specs) / sizeof(*specs))

static const char *const operand_names[] = {
    [OPERANDS_NONE] = "",
    [OPERANDS_CHANNEL] = "CHANNEL",
    [OPERANDS_FILE] = "FILE",
    [OPERANDS_SOURCES] = "SOURCE...",
    [OPERANDS_DIRECTORY] = "DIR",
    [OPERANDS_OPTIONAL_FILE] = "[FILE]",
    [OPERANDS_COMMAND] = "-- COMMAND [ARGUMENT...]",
};

static bool takes(const command_t *command, const option_spec_t *spec)
{
    return ((command->options | OPTION_HELP) & spec->id) != 0;
}

void command_print_help(const command_t *command)
{
    printf("usage: rmcast %s [OPTION...]%s%s\n\n%s\nOptions:\n", command->name,
           command->operands != OPERANDS_NONE ? " " : "", operand_names[command->operands],
           command->details);
    for (const option_spec_t *spec = specs; spec < specs + SPEC_COUNT; spec++) {
        char form[32];
        snprintf(form, sizeof(form), "%s %s", spec->name, spec->value != NULL ? spec->value : "");
        if (takes(command, spec))
            printf("  -%c, --%-14s %s\n", spec->letter, form, spec->help);
    }
}

static int parse_number(const option_spec_t *spec, const char *text, uint64_t min, uint64_t max,
                        uint64_t *number)
{
    char *end;
    errno = 0;
    *number = strtoull(text, &end, 10);
    if (isdigit((unsigned char)*text) && *end == '\0' && errno == 0 && *number >= min &&
        *number <= max)
        return STATUS_OK;
    return report(STATUS_USAGE, "--%s takes a number from %" PRIu64 " to %" PRIu64 ", not '%s'",
                  spec->name, min, max, text);
}

static int parse_tag(const option_spec_t *spec, const char *text, rmc_tag_t *tag)
{
    for (*tag = RMC_TAG_BOOTSTRAP; *tag < RMC_TAG_FIRST; ++*tag)
        if (rmc_tag_name(*tag) != NULL && strcasecmp(text, rmc_tag_name(*tag)) == 0)
            return STATUS_OK;
    if (!isdigit((unsigned char)*text))
        return report(STATUS_USAGE, "--tag takes %s, not '%s'", spec->help, text);

    uint64_t number;
    int status = parse_number(spec, text, RMC_TAG_BOOTSTRAP, UINT32_MAX, &number);
    *tag = (rmc_tag_t)number;
    return status;
}

static int parse_time(const option_spec_t *spec, const char *text, int *time_ms)
{
    static const struct {
        const char *name;
        double ms;
    } units[] = {{"", 1e3}, {"ms", 1}, {"s", 1e3}, {"m", 6e4}, {"min", 6e4}, {"h", 3.6e6}};

    char *unit;
    double amount = strtod(text, &unit);
    unit += strspn(unit, " ");
    for (size_t i = 0; i < sizeof(units) / sizeof(*units); i++) {
        double ms = ceil(amount * units[i].ms);
        if (strcasecmp(unit, units[i].name) == 0 && ms >= 1 && ms <= INT_MAX) {
            *time_ms = (int)ms;
            return STATUS_OK;
        }
    }
    return report(STATUS_USAGE,
                  "--%s takes a time from 1ms to 596h, such as 30 (seconds), not '%s'", spec->name,
                  text);
}

static int parse_rate(const char *text, uint64_t *bytes_per_second)
{
    static const char prefixes[] = "kmg";
    char *unit;
    double amount = strtod(text, &unit);

    unit += strspn(unit, " ");
    const char *prefix = *unit != '\0' ? strchr(prefixes, tolower((unsigned char)*unit)) : NULL;
    if (prefix != NULL) {
        bool is_binary = *++unit == 'i';
        unit += is_binary;
        amount *= pow(is_binary ? 1024 : 1000, (double)(prefix - prefixes + 1));
    }
    unit += *unit == 'B';
    if ((*unit != '\0' && strcmp(unit, "/s") != 0) || !(amount >= 1 && amount <= 1e15))
        return report(STATUS_USAGE, "--rate takes bytes a second, such as 20MB, not '%s'", text);
    *bytes_per_second = (uint64_t)amount;
    return STATUS_OK;
}

static void add_exclude(options_t *options, const char *pattern)
{
    options->exclude =
        reallocate_or_exit(options->exclude, options->exclude_count + 2, sizeof(char *));
    options->exclude[options->exclude_count++] = pattern;
    options->exclude[options->exclude_count] = NULL;
}

static int set_option(const option_spec_t *spec, const char *text, options_t *options)
{
    options->given |= spec->id;
    switch (spec->id) {
    case OPTION_RANKS:
        return parse_number(spec, text, 1, RANKS_MAX, &options->ranks);
    case OPTION_WAIT:
        return parse_number(spec, text, 0, UINT32_MAX, &options->wait);
    case OPTION_COUNT:
        return parse_number(spec, text, 0, INT64_MAX, &options->count);
    case OPTION_UNTIL_EOF:
        return spec->value != NULL ? parse_number(spec, text, 1, UINT32_MAX, &options->senders)
                                   : STATUS_OK;
    case OPTION_HOSTS:
    case OPTION_TO:
        json_decref(options->hosts);
        options->hosts = NULL;
        return options->given & OPTION_HELP ? STATUS_OK : hosts_expand(text, &options->hosts);
    case OPTION_TAG:
        return parse_tag(spec, text, &options->tag);
    case OPTION_TIMEOUT:
        return parse_time(spec, text, &options->timeout_ms);
    case OPTION_INTERVAL:
        return parse_time(spec, text, &options->interval_ms);
    case OPTION_DURATION:
        return parse_time(spec, text, &options->duration_ms);
    case OPTION_SIZE:
        return parse_number(spec, text, 0, 1 << 30, &options->size);
    case OPTION_RATE:
        return parse_rate(text, &options->bytes_per_second);
    case OPTION_EXCLUDE:
        add_exclude(options, text);
        return STATUS_OK;
    case OPTION_INTO:
        options->into = text;
        return STATUS_OK;
    case OPTION_RSH:
        options->rsh = text;
        return STATUS_OK;
    case OPTION_NAME:
        options->name = text;
        return STATUS_OK;
    case OPTION_CONFIG:
        options->config = text;
        return STATUS_OK;
    case OPTION_TOPIC:
        options->topic = text;
        return STATUS_OK;
    case OPTION_JOB:
        options->job = text;
        return STATUS_OK;
    default:
        return STATUS_OK;
    }
}

static int refuse(const command_t *command, const char *problem, const char *word)
{
    return report(STATUS_USAGE, "%s '%s'; see 'rmcast %s --help'", problem, word, command->name);
}

static int check_operands(const command_t *command, char **operands)
{
    if (command->operands == OPERANDS_NONE)
        return operands[0] != NULL ? refuse(command, "unexpected argument", operands[0])
                                   : STATUS_OK;
    if (operands[0] == NULL && command->operands != OPERANDS_OPTIONAL_FILE)
        return refuse(command, "expected", operand_names[command->operands]);
    if (operands[0] != NULL && operands[1] != NULL && command->operands != OPERANDS_COMMAND &&
        command->operands != OPERANDS_SOURCES)
        return refuse(command, "unexpected argument", operands[1]);
    return STATUS_OK;
}

/* A command's options in getopt_long's forms. */
typedef struct getopt_tables {
    char letters[2 * SPEC_COUNT + 3];
    struct option names[SPEC_COUNT + 1];
    const option_spec_t *by_letter[UCHAR_MAX + 1];
} getopt_tables_t;

static void fill_tables(const command_t *command, getopt_tables_t *tables)
{
    char *letter = tables->letters;
    struct option *name = tables->names;
    if (command->operands == OPERANDS_COMMAND)
        *letter++ = '+';
    *letter++ = ':';
    for (const option_spec_t *spec = specs; spec < specs + SPEC_COUNT; spec++) {
        if (!takes(command, spec))
            continue;
        *letter++ = spec->letter;
        if (spec->value != NULL)
            *letter++ = ':';
        *name++ = (struct option){spec->name, spec->value != NULL, NULL, spec->letter};
        tables->by_letter[(unsigned char)spec->letter] = spec;
    }
}

int options_parse(const command_t *command, int argc, char **argv, options_t *options)
{
    getopt_tables_t tables = {0};
    fill_tables(command, &tables);
    *options = (options_t){.timeout_ms = RMC_FOREVER, .senders = 1};

    for (int letter; (letter = getopt_long(argc, argv, tables.letters, tables.names, NULL)) > 0;) {
        if (letter == ':')
            return refuse(command, "a value must follow", argv[optind - 1]);
        if (letter == '?' && optopt != 0 && tables.by_letter[(unsigned char)optopt] == NULL)
            return refuse(command, "unknown option", (char[]){'-', (char)optopt, '\0'});
        if (letter == '?')
            return refuse(command, "unknown option", argv[optind - 1]);
        int status = set_option(tables.by_letter[letter], optarg, options);
        if (status != STATUS_OK)
            return status;
    }
    if ((options->given & OPTION_RAW) && (options->given & OPTION_JSON))
        return refuse(command, "--raw does not go with", "--json");
    if ((options->given & OPTION_PREFIX) && (options->given & (OPTION_RAW | OPTION_JSON)))
        return refuse(command, "--prefix does not go with",
                      options->given & OPTION_RAW ? "--raw" : "--json");
    options->operands = argv + optind;
    return options->given & OPTION_HELP ? STATUS_OK : check_operands(command, options->operands);
}

void options_fini(options_t *options)
{
    free(options->exclude);
    json_decref(options->hosts);
}
