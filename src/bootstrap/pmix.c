/* PMIx, through a libpmix that is loaded only now. Open MPI's mpirun and srun --mpi=pmix speak it.
 * The library counts its users, so an MPI library in the same process keeps its connection. */
#include "bootstrap/launcher.h"
#include "transports/os.h"

#include <stdlib.h>

#ifdef RMC_HAVE_PMIX

#include <dlfcn.h>
#include <errno.h>
#include <pmix.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>

#define LIBRARY "libpmix.so.2"

/* libpmix has one client in a process, and may end a fence after its caller has given up. */
static struct {
    __typeof__(PMIx_Init) *init;
    __typeof__(PMIx_Finalize) *finalize;
    __typeof__(PMIx_Put) *put;
    __typeof__(PMIx_Commit) *commit;
    __typeof__(PMIx_Fence_nb) *fence;
    __typeof__(PMIx_Get) *get;
    __typeof__(PMIx_Error_string) *describe;
    pmix_info_t collect;
    sem_t fenced;
    _Atomic pmix_status_t fence_status;
} pmix = {.collect = {.key = PMIX_COLLECT_DATA, .value = {.type = PMIX_BOOL, .data.flag = true}}};

static int check(rmc_launcher_t *launcher, const char *call, pmix_status_t status)
{
    return status == PMIX_SUCCESS ? 0
                                  : rmc_fail(launcher->error, RMC_ESYSTEM, "bootstrap: %s gave %s",
                                             call, pmix.describe(status));
}

static int put(rmc_launcher_t *launcher, const char *key, const char *value)
{
    pmix_value_t text = {.type = PMIX_STRING, .data.string = (char *)(uintptr_t)value};
    pmix_key_t name = "";

    snprintf(name, sizeof name, "%s", key);
    return check(launcher, "PMIx_Put", pmix.put(PMIX_GLOBAL, name, &text));
}

static void on_fenced(pmix_status_t status, void *arg)
{
    (void)arg;
    pmix.fence_status = status;
    sem_post(&pmix.fenced);
}

/* Not every server honours PMIX_TIMEOUT, so the time is kept here. */
static int fence(rmc_launcher_t *launcher)
{
    struct timespec deadline = rmc_ns_timespec(launcher->deadline_ns);

    int rc = check(launcher, "PMIx_Commit", pmix.commit());
    if (rc != 0)
        return rc;
    pmix_status_t status = pmix.fence(NULL, 0, &pmix.collect, 1, on_fenced, NULL);
    if (status != PMIX_SUCCESS)
        return status == PMIX_OPERATION_SUCCEEDED ? 0 : check(launcher, "PMIx_Fence", status);
    if (TEMP_FAILURE_RETRY(sem_clockwait(&pmix.fenced, CLOCK_MONOTONIC, &deadline)) != 0)
        return rmc_launcher_time_out(launcher);
    return check(launcher, "PMIx_Fence", pmix.fence_status);
}

/* The caller frees what `value` points at. */
static int get_value(rmc_launcher_t *launcher, uint32_t rank, const char *key,
                     pmix_data_type_t type, pmix_value_t *value)
{
    pmix_proc_t owner = {.rank = rank};
    pmix_key_t name = "";
    pmix_value_t *found = NULL;

    snprintf(owner.nspace, sizeof owner.nspace, "%s", launcher->name);
    snprintf(name, sizeof name, "%s", key);
    pmix_status_t status = pmix.get(&owner, name, NULL, 0, &found);
    if (status == PMIX_SUCCESS && found->type != type)
        status = PMIX_ERR_TYPE_MISMATCH;
    if (status == PMIX_SUCCESS)
        *value = *found;
    free(found);
    return check(launcher, "PMIx_Get", status);
}

static int get(rmc_launcher_t *launcher, uint32_t rank, const char *key,
               char value[RMC_LAUNCHER_VALUE_MAX])
{
    pmix_value_t text = {0};

    int rc = get_value(launcher, rank, key, PMIX_STRING, &text);
    snprintf(value, RMC_LAUNCHER_VALUE_MAX, "%s", text.data.string != NULL ? text.data.string : "");
    free(text.data.string);
    return rc;
}

static int finish(rmc_launcher_t *launcher)
{
    return check(launcher, "PMIx_Finalize", pmix.finalize(NULL, 0));
}

static const rmc_launcher_ops_t ops = {.put = put, .fence = fence, .get = get, .finish = finish};

#define FIND(field, name) ((*(void **)&pmix.field = dlsym(library, name)) != NULL)

/* It is never unloaded: after a failure its thread still runs. */
static bool load(void)
{
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    return library != NULL && FIND(init, "PMIx_Init") && FIND(finalize, "PMIx_Finalize") &&
           FIND(put, "PMIx_Put") && FIND(commit, "PMIx_Commit") && FIND(fence, "PMIx_Fence_nb") &&
           FIND(get, "PMIx_Get") && FIND(describe, "PMIx_Error_string");
}

/* Its thread inherits the mask, and so takes none of the program's signals. */
static pmix_status_t start_client(pmix_proc_t *self)
{
    sigset_t saved;

    rmc_signals_block(&saved);
    pmix_status_t status = pmix.init(self, NULL, 0);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    return status;
}

int rmc_pmix_open(rmc_launcher_t *launcher)
{
    pmix_proc_t self = {0};
    pmix_value_t size = {0};

    if (!load())
        return rmc_fail(launcher->error, RMC_ECONFIG,
                        "bootstrap: this launcher needs libpmix; install it, or add its folder to "
                        "LD_LIBRARY_PATH: %s",
                        dlerror());
    sem_init(&pmix.fenced, 0, 0);
    int rc = check(launcher, "PMIx_Init", start_client(&self));
    if (rc != 0)
        return rc;

    launcher->ops = &ops;
    launcher->rank = self.rank;
    launcher->value_room = RMC_LAUNCHER_VALUE_MAX;
    snprintf(launcher->name, sizeof launcher->name, "%s", self.nspace);
    rc = get_value(launcher, PMIX_RANK_WILDCARD, PMIX_JOB_SIZE, PMIX_UINT32, &size);
    launcher->size = size.data.uint32;
    return rc;
}

#else

int rmc_pmix_open(rmc_launcher_t *launcher)
{
    if (secure_getenv("PMI_FD") != NULL)
        return rmc_pmi_open(launcher);
    return rmc_fail(launcher->error, RMC_ECONFIG,
                    "bootstrap: this launcher speaks PMIx, and rmcast was built without it; "
                    "install libpmix's headers and build again");
}

#endif
