#include "faults/usage.h"

#include "support/lab.h"
#include "support/lab_clock.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static FILE *open_file(pid_t pid, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    FILE *file = fopen(path, "re");
    RMC_REQUIRE(file != NULL, "cannot read %s", path);
    return file;
}

static uint64_t status_field(pid_t pid, const char *key)
{
    FILE *file = open_file(pid, "status");
    char line[256];
    uint64_t value = 0;

    while (fgets(line, sizeof line, file) != NULL) {
        if (strncmp(line, key, strlen(key)) == 0)
            value = strtoull(line + strlen(key), NULL, 10);
    }
    fclose(file);
    return value;
}

static uint64_t count_mappings(pid_t pid)
{
    FILE *file = open_file(pid, "maps");
    char line[PATH_MAX];
    uint64_t count = 0;

    while (fgets(line, sizeof line, file) != NULL)
        count += strstr(line, "memfd:rmcast") != NULL;
    fclose(file);
    return count;
}

static void count_descriptors(pid_t pid, usage_t *usage)
{
    char pattern[64];
    glob_t found;

    snprintf(pattern, sizeof pattern, "/proc/%d/fd/*", pid);
    RMC_REQUIRE(glob(pattern, GLOB_NOSORT, NULL, &found) == 0, "cannot list %s", pattern);
    usage->descriptors = found.gl_pathc;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char target[64] = "";
        struct stat status;
        if (readlink(found.gl_pathv[i], target, sizeof target - 1) > 0 &&
            strstr(target, "memfd:rmcast-logs") != NULL && stat(found.gl_pathv[i], &status) == 0)
            usage->log_bytes += (uint64_t)status.st_blocks * 512;
    }
    globfree(&found);
}

static uint64_t cpu_time_ns(pid_t pid)
{
    clockid_t clock = 0;
    struct timespec used = {0};

    RMC_REQUIRE(clock_getcpuclockid(pid, &clock) == 0 && clock_gettime(clock, &used) == 0,
                "cannot read the CPU time of process %d", pid);
    return (uint64_t)used.tv_sec * RMC_LAB_SECOND + (uint64_t)used.tv_nsec;
}

usage_t usage_of(pid_t pid)
{
    usage_t usage = {
        .threads = status_field(pid, "Threads:"),
        .shared_mappings = count_mappings(pid),
        .resident_bytes = 1024 * status_field(pid, "VmRSS:"),
        .private_bytes = 1024 * status_field(pid, "RssAnon:"),
        .cpu_ns = cpu_time_ns(pid),
    };
    count_descriptors(pid, &usage);
    return usage;
}
