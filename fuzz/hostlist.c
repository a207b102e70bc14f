/* Any text as a hostlist expression. Each host that comes out must expand to itself. */
#include "config/hostlist.h"

#include <rmcast/error.h>
#include <stdlib.h>
#include <string.h>

#define HOSTS_CHECKED 64

static int compare_host(const char *host, void *expected)
{
    return strcmp(host, expected) == 0 ? 0 : RMC_EEXIST;
}

static int check_host(const char *host, void *arg)
{
    size_t *count = arg;
    rmc_hostlist_t again = {.visit = compare_host, .arg = (void *)host};
    if (*host == '\0' || rmc_hostlist_expand(&again, host) != 0)
        abort();
    return ++*count < HOSTS_CHECKED ? 0 : RMC_ELIMIT;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *expression = strndup((const char *)data, size);
    rmc_hostlist_t list = {.visit = check_host, .arg = &(size_t){0}};
    if (rmc_hostlist_expand(&list, expression) == RMC_EINVAL && list.problem == NULL)
        abort();
    free(expression);
    return 0;
}
