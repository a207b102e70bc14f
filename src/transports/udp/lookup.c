#include "transports/udp/lookup.h"

#include "transports/os.h"
#include "transports/udp/address.h"

#include <fcntl.h>
#include <netdb.h>
#include <stdlib.h>

typedef struct request {
    int fd; /* its own copy */
    uint32_t index;
    char name[];
} request_t;

static int compare(const void *a, const void *b)
{
    int families = rmc_address_family(a) - rmc_address_family(b);
    return families != 0 ? families : memcmp(a, b, sizeof(rmc_address_t));
}

/* Name servers rotate a name's addresses, which is no change. */
static void collect(const struct addrinfo *found, rmc_host_addresses_t *addresses)
{
    for (; found != NULL && addresses->count < RMC_HOST_ADDRESSES_MAX; found = found->ai_next) {
        rmc_address_t address = rmc_address_from_socket(found->ai_addr);
        if (bsearch(&address, addresses->items, addresses->count, sizeof address, compare) != NULL)
            continue;
        if (found->ai_family == AF_INET6 && addresses->zone == 0)
            addresses->zone = ((const rmc_sockaddr_t *)(void *)found->ai_addr)->v6.sin6_scope_id;
        addresses->items[addresses->count++] = address;
        qsort(addresses->items, addresses->count, sizeof address, compare);
    }
}

static void *run(void *arg)
{
    request_t *request = arg;
    rmc_lookup_result_t result = {.index = request->index};
    struct addrinfo *found;

    result.error =
        getaddrinfo(request->name, NULL, &(struct addrinfo){.ai_socktype = SOCK_DGRAM}, &found);
    if (result.error == 0) {
        collect(found, &result.addresses);
        freeaddrinfo(found);
    }
    send(request->fd, &result, sizeof result, MSG_NOSIGNAL);
    rmc_close(&request->fd);
    free(request);
    return NULL;
}

void rmc_lookup_start(int fd, uint32_t index, const char *name)
{
    size_t size = strlen(name) + 1;
    request_t *request = malloc(sizeof *request + size);
    pthread_t thread;

    if (request != NULL) {
        *request = (request_t){.fd = fcntl(fd, F_DUPFD_CLOEXEC, 0), .index = index};
        memcpy(request->name, name, size);
        if (request->fd >= 0 && rmc_thread_start(&thread, "rmcast-lookup", run, request) == 0) {
            pthread_detach(thread);
            return;
        }
        rmc_close(&request->fd);
        free(request);
    }
    send(fd, &(rmc_lookup_result_t){.index = index, .error = EAI_MEMORY},
         sizeof(rmc_lookup_result_t), MSG_NOSIGNAL | MSG_DONTWAIT);
}
