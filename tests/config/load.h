/* Loading configs in tests. JSON is written with ' for ", which these helpers turn back. */
#ifndef RMC_TESTS_CONFIG_LOAD_H
#define RMC_TESTS_CONFIG_LOAD_H

#include "config/config.h"

#include <criterion/criterion.h>

/* The config last loaded, and the error last met. */
extern rmc_config_t config;
extern rmc_error_t error;

#define CONFIG_SUITE(name) TestSuite(name, .init = clear_environment, .fini = clean_up)
void clear_environment(void);
void clean_up(void);

/* The path of a file with exactly this text, good until the next call. */
const char *file_with(const char *text);

/* Valid until the next call. */
const char *with_double_quotes(const char *json);

int load_with(rmc_node_opts_t opts);
int load_file(const char *path);

/* These go through a file, and fail the test on any other outcome. */
void accepts(const char *json);
void refuses(const char *json, const char *message_part);

void assert_error_has(const char *part);

/* What rmc_config_check prints for a file, for the caller to free. */
char *checked(const char *path);

#endif
