#include "support/job.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* Between steps in which no callback ran, so that a waiting test leaves the CPU to others. */
#define IDLE_NS 50000

static void write_key(rmc_job_t *job)
{
    snprintf(job->key_file, sizeof job->key_file, "/tmp/rmcast-key-XXXXXX");
    int fd = mkstemp(job->key_file);
    cr_assert(fd >= 0 && dprintf(fd, "%064x\n", getpid()) == 65 && close(fd) == 0);
}

static unsigned long count_rdma_packets(void)
{
    const char *path = getenv("RMC_LAB_RDMA_PACKETS");
    FILE *counter = path != NULL ? fopen(path, "re") : NULL;
    char text[32];

    cr_assert(counter != NULL && fgets(text, sizeof text, counter) != NULL && fclose(counter) == 0);
    return strtoul(text, NULL, 10);
}

static void require_verbs(rmc_node_t *node)
{
    rmc_snapshot_t *snapshot;

    cr_assert_eq(rmc_node_snapshot(node, 0, &snapshot), 0);
    cr_assert_eq(strncmp(snapshot->provider, "verbs", strlen("verbs")), 0, "the provider is %s",
                 snapshot->provider);
    rmc_snapshot_free(snapshot);
}

static const char *find_rdma_host(const rmc_job_transport_t *transport)
{
    const char *host = getenv("RMC_LAB_RDMA_HOST");

    if (host == NULL || strcmp(transport->name, "fabric") == 0)
        return host;
    if (strstr(transport->config_json, "\"fabric\"") != NULL)
        rmc_lab_skip("test hosts cannot use the RDMA device");
    return NULL;
}

rmc_job_t *rmc_job_create(const rmc_job_transport_t *transport, int size)
{
    cr_assert(size >= 1 && size <= RMC_JOB_MAX_RANKS);
    const char *rdma_host = find_rdma_host(transport);
    rmc_lab_t *lab = transport->networked && rdma_host == NULL ? rmc_lab_create(size) : NULL;
    rmc_job_t *job = malloc(sizeof *job);
    cr_assert_not_null(job);

    *job = (rmc_job_t){.transport = *transport, .size = size, .slots = size, .lab = lab};
    job->rdma_host = rdma_host;
    job->rdma_packets_before = rdma_host != NULL ? count_rdma_packets() : 0;
    snprintf(job->name, sizeof job->name, "test-%d", getpid());
    if (transport->networked && strstr(transport->config_json, "\"security\"") == NULL)
        write_key(job);
    return job;
}

void rmc_job_destroy(rmc_job_t *job)
{
    for (int slot = 0; slot < job->slots; slot++)
        rmc_job_close(job, slot, 0);
    rmc_lab_destroy(job->lab);
    if (job->had_peers)
        cr_assert_gt(count_rdma_packets(), job->rdma_packets_before, "nothing went over verbs");
    if (job->key_file[0] != '\0')
        unlink(job->key_file);
    free(job);
}

static void lay_over(json_t *config, const char *text)
{
    json_error_t error;
    json_t *layer = json_loads(text, 0, &error);

    cr_assert_not_null(layer, "%s: %s", text, error.text);
    json_object_update_recursive(config, layer);
    json_decref(layer);
}

char *rmc_job_config(const rmc_job_t *job, const char *extra_json)
{
    json_t *config = json_pack("{ss}", "job", job->name);

    if (job->size > 0)
        json_object_set_new(config, "size", json_integer(job->size));
    if (job->rdma_host != NULL)
        json_object_set_new(config, "hosts", json_string(job->rdma_host));
    else if (job->lab != NULL)
        json_object_set_new(config, "hosts", json_sprintf("10.77.0.[1-%d]", job->slots));
    if (job->key_file[0] != '\0')
        json_object_set_new(config, "key_file", json_string(job->key_file));
    lay_over(config, job->transport.config_json);
    lay_over(config, extra_json != NULL ? extra_json : "{}");
    char *text = json_dumps(config, 0);
    json_decref(config);
    return text;
}

int rmc_job_host(const rmc_job_t *job, int slot)
{
    return job->rdma_host != NULL ? RMC_LAB_HOME : slot + 1;
}

static int create_node(rmc_job_t *job, int slot, const rmc_node_opts_t *opts)
{
    if (job->lab != NULL)
        rmc_lab_enter(job->lab, rmc_job_host(job, slot));
    int rc = rmc_node_create(opts, &job->nodes[slot]);
    if (job->lab != NULL)
        rmc_lab_leave(job->lab);
    return rc;
}

rmc_node_t *rmc_job_start(rmc_job_t *job, int slot, const rmc_node_opts_t *opts)
{
    rmc_node_opts_t own = opts != NULL ? *opts : (rmc_node_opts_t)RMC_NODE_OPTS_INIT;
    char *config = rmc_job_config(job, own.config_json);
    rmc_error_t error;

    cr_assert(slot < job->slots && job->nodes[slot] == NULL, "slot %d is not free", slot);
    own.rank = own.rank == RMC_RANK_AUTO ? (uint32_t)slot : own.rank;
    own.config_json = config;
    own.error = &error;
    /* A node that was closed from a callback on its own thread holds its rank until that has ended.
     */
    int rc;
    RMC_JOB_UNTIL(job, (rc = create_node(job, slot, &own)) != RMC_ERANK);
    free(config);
    cr_assert_eq(rc, 0, "%s", error.text);
    if (job->rdma_host != NULL)
        require_verbs(job->nodes[slot]);

    job->driven[slot] = !own.thread && own.event_base == NULL;
    return job->nodes[slot];
}

int rmc_job_close(rmc_job_t *job, int slot, int timeout_ms)
{
    rmc_node_t *node = job->nodes[slot];

    job->driven[slot] = false;
    job->had_peers |= job->rdma_host != NULL && node != NULL && rmc_node_members(node, NULL, 0) > 1;
    int rc = rmc_node_close(node, timeout_ms);
    job->nodes[slot] = NULL;
    return rc;
}

void rmc_job_step(rmc_job_t *job)
{
    bool idle = true;

    for (int slot = 0; slot < job->slots; slot++) {
        if (job->driven[slot] && job->nodes[slot] != NULL)
            idle &= rmc_progress(job->nodes[slot], 0) <= 0;
    }
    if (idle)
        nanosleep(&(struct timespec){.tv_nsec = IDLE_NS}, NULL);
}

uint64_t rmc_job_now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

void rmc_job_step_until(rmc_job_t *job, uint64_t give_up_ms, const char *file, int line,
                        const char *condition)
{
    if (rmc_job_now_ms() > give_up_ms)
        cr_assert_fail("%s:%d: gave up waiting for %s", file, line, condition);
    rmc_job_step(job);
}

void rmc_job_run(const rmc_job_transport_t *transport, int size, void (*body)(rmc_job_t *job))
{
    rmc_job_t *job = rmc_job_create(transport, size);

    body(job);
    rmc_job_destroy(job);
}
