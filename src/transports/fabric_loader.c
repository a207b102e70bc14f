/* Loads the libfabric plug-in, and undoes what libfabric does to the program's signals. */
#include "transports/fabric.h"
#include "transports/os.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <unistd.h>

#define PLUGIN_FILE "librmcast-fabric.so.1"

static const rmc_fabric_library_t library = {
    .on_packet = rmc_adapter_on_packet,
    .on_unreachable = rmc_adapter_on_unreachable,
    .on_reachable = rmc_adapter_on_reachable,
    .poller_add = rmc_poller_add,
    .poller_close = rmc_poller_close,
};

/* Handlers belong to the process. Were two threads to open nodes at once, one could save those that
 * libfabric has just installed for the other, and put them back for good. */
static pthread_mutex_t signals_lock = PTHREAD_MUTEX_INITIALIZER;

typedef struct signals {
    sigset_t mask;
    struct sigaction actions[SIGSYS + 1];
} signals_t;

/* Blocking holds a signal back until its handler is the program's again, and any thread that a
 * provider starts inherits the mask. */
static void save_signals(signals_t *saved)
{
    pthread_mutex_lock(&signals_lock);
    rmc_signals_block(&saved->mask);
    for (int number = 1; number <= SIGSYS; number++)
        sigaction(number, NULL, &saved->actions[number]);
}

static void restore_signals(const signals_t *saved)
{
    for (int number = 1; number <= SIGSYS; number++) {
        struct sigaction now;
        if (sigaction(number, NULL, &now) == 0 &&
            now.sa_handler != saved->actions[number].sa_handler)
            sigaction(number, &saved->actions[number], NULL);
    }
    pthread_sigmask(SIG_SETMASK, &saved->mask, NULL);
    pthread_mutex_unlock(&signals_lock);
}

/* Looks beside the file that holds this code: the shared library, or else the program. Whoever
 * starts a set-user-ID program can choose the folder that it seems to be in. */
static bool find_beside(char path[PATH_MAX])
{
    Dl_info info;
    struct link_map *object;

    if (dladdr1(&library, &info, (void **)&object, RTLD_DL_LINKMAP) == 0)
        return false;
    bool in_program = object->l_name[0] == '\0';
    if ((in_program && getauxval(AT_SECURE) != 0) ||
        realpath(in_program ? "/proc/thread-self/exe" : object->l_name, path) == NULL)
        return false;

    char *name = strrchr(path, '/') + 1;
    size_t room = (size_t)(path + PATH_MAX - name);
    return (size_t)snprintf(name, room, PLUGIN_FILE) < room && access(path, F_OK) == 0;
}

static int load_and_create(const rmc_fabric_opts_t *opts, rmc_transport_t **out, rmc_error_t *error)
{
    char beside[PATH_MAX];
    const char *path = find_beside(beside) ? beside : PLUGIN_FILE;

    /* It is never unloaded: some of libfabric's dependencies change handlers on the way out too. */
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (handle == NULL)
        return rmc_fail(error, RMC_ECONFIG,
                        "the fabric transport needs libfabric and rmcast's plug-in for it: %s; "
                        "available transports: shm, udp",
                        dlerror());

    const rmc_fabric_plugin_t *plugin = dlsym(handle, RMC_FABRIC_ENTRY);
    int rc =
        plugin != NULL && plugin->version() == RMC_FABRIC_VERSION
            ? plugin->create(&library, opts, out, error)
            : rmc_fail(error, RMC_ECONFIG, "%s is not the plug-in of rmcast " RMC_VERSION, path);
    dlclose(handle);
    return rc;
}

int rmc_fabric_create(const rmc_fabric_opts_t *opts, rmc_transport_t **out, rmc_error_t *error)
{
    signals_t saved;

    save_signals(&saved);
    int rc = load_and_create(opts, out, error);
    restore_signals(&saved);
    return rc;
}
