#include "bootstrap/bootstrap.h"

#include "bootstrap/exchange.h"
#include "transports/os.h"

#include <ctype.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/* A launcher has one connection for each process, and takes each of its keys once. */
static atomic_flag asked = ATOMIC_FLAG_INIT;

/* Asks the program's MPI library, if it has one, a question such as MPI_Initialized. */
static bool ask_mpi(const char *question, bool otherwise)
{
    int (*call)(int *answer);
    int answer = otherwise;

    *(void **)&call = dlsym(RTLD_DEFAULT, question);
    if (call != NULL)
        call(&answer);
    return answer;
}

static int open_launcher(rmc_launcher_t *launcher)
{
    bool pmix = secure_getenv("PMIX_NAMESPACE") != NULL;

    if (!pmix && secure_getenv("PMI_FD") == NULL)
        return rmc_fail(launcher->error, RMC_ECONFIG,
                        "bootstrap: no launcher has set PMIX_NAMESPACE or PMI_FD; start the "
                        "program with mpirun, mpiexec, or srun and --mpi=pmix or --mpi=pmi2");
    /* Ending the connection would leave MPI_Init without one. */
    if (!ask_mpi("MPI_Initialized", true) || ask_mpi("MPI_Finalized", false))
        return rmc_fail(launcher->error, RMC_ECONFIG,
                        "bootstrap: in an MPI program, create the node between MPI_Init and "
                        "MPI_Finalize");
    if (atomic_flag_test_and_set(&asked))
        return rmc_fail(launcher->error, RMC_ECONFIG,
                        "bootstrap: only one node in a process can ask the launcher");
    launcher->lent = ask_mpi("MPI_Initialized", false);
    return pmix ? rmc_pmix_open(launcher) : rmc_pmi_open(launcher);
}

static int take_rank(rmc_config_t *config, const rmc_launcher_t *launcher)
{
    if (launcher->rank >= launcher->size ||
        (config->rank != RMC_RANK_NONE && config->rank != launcher->rank) ||
        (config->size != 0 && config->size != launcher->size))
        return rmc_fail(launcher->error, RMC_ECONFIG,
                        "bootstrap: the launcher says that this is rank %" PRIu32 " of %" PRIu32
                        "; drop the rank or size that says otherwise",
                        launcher->rank, launcher->size);
    config->rank = config->observer ? RMC_RANK_NONE : launcher->rank;
    config->size = launcher->size;
    return rmc_config_check_ranks(config, launcher->error);
}

static bool needs_hosts(const rmc_config_t *config)
{
    return config->transports != RMC_USE_SHM && config->host_count == 0;
}

static bool needs_key(const rmc_config_t *config)
{
    return config->keys.count == 0 && config->security == RMC_SECURITY_UNSET;
}

/* Launchers reuse job names, and on one host only the name keeps jobs apart. */
static bool name_job(rmc_config_t *config, const char *given, uint64_t random)
{
    char name[RMC_NAME_MAX + 1];

    snprintf(name, sizeof name, "%.200s-%08" PRIx32, given, (uint32_t)(random >> 32));
    for (char *at = name; *at != '\0'; at++) {
        if (!isascii(*at) || !isgraph(*at))
            *at = '_';
    }
    return (config->job = rmc_config_copy_text(config, name)) != NULL;
}

static bool take_hosts(rmc_config_t *config, const rmc_agreement_t *agreement)
{
    config->hosts = rmc_config_allocate(config, agreement->host_count * sizeof *config->hosts);
    for (size_t i = 0; i < agreement->host_count && config->hosts != NULL; i++) {
        config->hosts[i] = rmc_config_copy_text(
            config, rmc_profile_print(&agreement->hosts[i], (char[INET6_ADDRSTRLEN]){0}));
        config->host_count += config->hosts[i] != NULL;
    }
    return config->host_count == agreement->host_count;
}

/* A job whose key was generated here has no guests, so its port need not be known, and on one host
 * it needs no network. */
static void close_job(rmc_config_t *config, const rmc_agreement_t *agreement)
{
    memcpy(config->keys.items[config->keys.count++], agreement->key, RMC_KEY_SIZE);
    if (config->udp.port == 0)
        config->udp.port = agreement->port;
    if (agreement->host_count == 1 && (config->transports & RMC_USE_SHM))
        config->transports = RMC_USE_SHM;
}

static int apply(rmc_config_t *config, const rmc_launcher_t *launcher,
                 const rmc_agreement_t *agreement)
{
    if (agreement->host_count > 1 && config->transports == RMC_USE_SHM && config->shm.path == NULL)
        return rmc_fail(launcher->error, RMC_ECONFIG,
                        "transports: the job spans %zu hosts, which needs \"udp\" or \"fabric\"",
                        agreement->host_count);
    if (needs_key(config))
        close_job(config, agreement);
    if (config->transports != RMC_USE_SHM && config->udp.port == 0)
        return rmc_fail(launcher->error, RMC_EADDRINUSE,
                        "bootstrap: each of %u UDP ports is taken on some host; set udp.port",
                        RMC_PORT_CANDIDATES);
    if (needs_hosts(config) && agreement->hosts == NULL)
        return rmc_fail(launcher->error, RMC_ECONFIG,
                        "bootstrap: the job's %zu hosts do not each have an address of their own, "
                        "all IPv4 or all IPv6; check udp.interface, or set hosts",
                        agreement->host_count);
    if ((needs_hosts(config) && !take_hosts(config, agreement)) ||
        (strcmp(config->job, RMC_JOB_DEFAULT) == 0 &&
         !name_job(config, launcher->name, agreement->random)))
        return rmc_fail(launcher->error, RMC_ENOMEM, "out of memory");
    return 0;
}

/* After a failure the launcher is not told that this rank has finished. It then ends the job when
 * the process exits, and the other ranks do not wait in vain. */
int rmc_bootstrap(rmc_config_t *config, rmc_error_t *error)
{
    rmc_launcher_t launcher = {
        .error = error,
        .deadline_ns = rmc_clock_ns(CLOCK_MONOTONIC) + config->bootstrap_timeout_ns,
    };
    rmc_profile_t profile = {0};
    rmc_agreement_t agreement = {0};

    int rc = open_launcher(&launcher);
    if (rc == 0)
        rc = take_rank(config, &launcher);
    if (rc == 0)
        rc = rmc_profile_find_place(&profile, error);
    if (rc == 0 && needs_hosts(config))
        rc = rmc_profile_find_addresses(&profile, &config->udp.interfaces, error);
    if (rc == 0 && config->udp.port == 0)
        profile.taken_ports = rmc_ports_find_taken();
    if (rc == 0)
        rc = rmc_exchange(&launcher, profile, needs_key(config), &agreement);
    if (rc == 0)
        rc = apply(config, &launcher, &agreement);
    rmc_agreement_fini(&agreement);
    return rc != 0 ? rc : launcher.ops->finish(&launcher);
}
