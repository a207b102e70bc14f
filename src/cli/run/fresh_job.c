#include "cli/run/fresh_job.h"

#include "cli/common/json.h"
#include "cli/common/report.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int fresh_job_name(fresh_job_t *job)
{
    rmc_incarnation_t random;

    if (getentropy(&random, sizeof(random)) != 0 || getentropy(job->key, sizeof(job->key)) != 0)
        return report(STATUS_FAILED, "cannot get random bytes: %s", strerror(errno));
    snprintf(job->name, sizeof(job->name), "run-%.16s", incarnation_to_text(&random).text);
    return STATUS_OK;
}

/* A key contradicts "security": "none", so a config that fails with one is tried without. */
static json_t *resolve(fresh_job_t *job, rmc_node_opts_t opts, rmc_error_t *error)
{
    char *text = NULL;

    opts.key = job->key;
    opts.error = error;
    job->has_key = rmc_config_check(&opts, &text) == 0;
    opts.key = NULL;
    opts.error = &(rmc_error_t){0};
    json_t *config =
        job->has_key || rmc_config_check(&opts, &text) == 0 ? json_loads(text, 0, NULL) : NULL;
    free(text);
    return config;
}

int fresh_job_across_hosts(fresh_job_t *job, const options_t *options, uint32_t size)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    rmc_error_t error;

    int status = fresh_job_name(job);
    if (status != STATUS_OK)
        return status;
    json_t *overrides = json_pack("{sO ss}", "hosts", options->hosts, "bootstrap", "none");
    char *text = json_dumps(overrides, 0);
    opts.config_file = options->config;
    opts.config_json = text;
    opts.job = job->name;
    opts.rank = 0;
    opts.size = size;
    json_t *config = resolve(job, opts, &error);
    json_object_del(config, "key_file");
    job->config = json_dumps(config, 0);
    json_decref(config);
    json_decref(overrides);
    free(text);
    return job->config != NULL ? STATUS_OK : report(STATUS_SETUP, "%s", error.text);
}
