/* rmcast check: prints the settings that a node would use. */
#include "cli/common/client.h"
#include "cli/common/report.h"

static int check(const options_t *options)
{
    client_t client = {.options = options};
    rmc_node_opts_t opts = client_node_opts(&client);

    opts.config_file = options->operands[0] != NULL ? options->operands[0] : options->config;
    client_fail(&client, config_resolve(opts, &client.config));
    if (client.status == STATUS_OK)
        puts(client.config);
    return client_close(&client);
}

const command_t command_check = {
    .name = "check",
    .summary = "check a config and print the settings in effect",
    .details = "Checks FILE, or else RMCAST_CONFIG, and prints every setting in effect as JSON,\n"
               "with the RMCAST_* variables applied. The output is itself a valid config.\n\n"
               "Examples:\n"
               "  rmcast check cluster.json\n"
               "  rmcast check > defaults.json\n",
    .operands = OPERANDS_OPTIONAL_FILE,
    .options = OPTION_CONFIG | OPTION_HOSTS,
    .run = check,
};
