/* Finds the jobs on this host. Each node names a memfd after its job, which costs it nothing and
 * shows in /proc to its own user alone. */
#include "channels/names.h"
#include "transports/shm/shm.h"

#include <glob.h>
#include <limits.h>
#include <rmcast/snapshot.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define LINK_PREFIX "/memfd:" RMC_WAKE_FLAG_PREFIX
#define LINK_SUFFIX " (deleted)"

typedef struct jobs {
    char (*names)[RMC_NAME_MAX + 1];
    size_t count;
} jobs_t;

static int add_job(jobs_t *jobs, char *name)
{
    /* A name that was cut short may end inside a character. */
    for (size_t size = strlen(name), cut = 0; !rmc_name_is_valid(name); name[--size] = '\0') {
        if (size == 0 || ++cut > 3)
            return 0;
    }
    for (size_t i = 0; i < jobs->count; i++) {
        if (strcmp(jobs->names[i], name) == 0)
            return 0;
    }
    void *grown = reallocarray(jobs->names, jobs->count + 1, sizeof *jobs->names);
    if (grown == NULL)
        return RMC_ENOMEM;
    jobs->names = grown;
    memcpy(jobs->names[jobs->count++], name, strlen(name) + 1);
    return 0;
}

static int find(const char *pattern, glob_t *found)
{
    return glob(pattern, GLOB_NOSORT, NULL, found) == GLOB_NOSPACE ? RMC_ENOMEM : 0;
}

static int search_process(jobs_t *jobs, const char *folder, const struct stat *own_network)
{
    char path[PATH_MAX];
    struct stat process;
    struct stat network;

    snprintf(path, sizeof path, "%s/ns/net", folder);
    if (stat(folder, &process) != 0 || process.st_uid != geteuid() || stat(path, &network) != 0 ||
        network.st_ino != own_network->st_ino)
        return 0;

    glob_t fds = {0};
    snprintf(path, sizeof path, "%s/fd/*", folder);
    int rc = find(path, &fds);
    for (size_t i = 0; i < fds.gl_pathc && rc == 0; i++) {
        ssize_t size = readlink(fds.gl_pathv[i], path, sizeof path);
        if (size <= (ssize_t)strlen(LINK_PREFIX LINK_SUFFIX) ||
            memcmp(path, LINK_PREFIX, strlen(LINK_PREFIX)) != 0)
            continue;
        path[(size_t)size - strlen(LINK_SUFFIX)] = '\0';
        rc = add_job(jobs, path + strlen(LINK_PREFIX));
    }
    globfree(&fds);
    return rc;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

int rmc_jobs_list(void (*found)(const char *job, void *arg), void *arg)
{
    struct stat own_network;
    if (found == NULL)
        return RMC_EINVAL;
    if (stat("/proc/thread-self/ns/net", &own_network) != 0)
        return RMC_ESYSTEM;

    jobs_t jobs = {0};
    glob_t processes = {0};
    int rc = find("/proc/[1-9]*", &processes);
    for (size_t i = 0; i < processes.gl_pathc && rc == 0; i++)
        rc = search_process(&jobs, processes.gl_pathv[i], &own_network);
    globfree(&processes);

    if (jobs.count > 0)
        qsort(jobs.names, jobs.count, sizeof *jobs.names, compare_names);
    for (size_t i = 0; i < jobs.count && rc == 0; i++)
        found(jobs.names[i], arg);
    free(jobs.names);
    return rc != 0 ? rc : (int)jobs.count;
}
