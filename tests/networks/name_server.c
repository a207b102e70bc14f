#include "networks/name_server.h"

#include "support/lab_clock.h"

#include <arpa/nameser.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef struct query {
    struct sockaddr_in from;
    size_t size;
    uint8_t bytes[NS_PACKETSZ + 32];
} query_t;

static name_server_t server;
static int server_fd;

/* Turns the query into its answer (RFC 1035, section 4.1). */
static void answer(query_t *query)
{
    uint8_t *bytes = query->bytes;
    const char *name = (const char *)bytes + NS_HFIXEDSZ;
    uint8_t *end = bytes + NS_HFIXEDSZ + strlen(name) + 1 + NS_QFIXEDSZ;
    long number = strncmp(name + 1, "node", 4) == 0 ? strtol(name + 5, NULL, 10) % NAMES_MAX : 0;
    int host = server.moved[number] != 0 ? server.moved[number] : (int)number;
    uint8_t type = end[-3];

    server.asked[number] += type == ns_t_a;
    bytes[2] = 0x81;
    bytes[3] = 0x80 | (host > 0 ? ns_r_noerror : ns_r_nxdomain);
    memset(bytes + 6, 0, 6);
    if (host > 0 && (type == ns_t_a || server.has_ipv6)) {
        const uint8_t v4[] = {10, 77, host >> 8, host};
        const uint8_t v6[] = {0xfd, 0x77, [15] = host};
        uint8_t size = type == ns_t_a ? sizeof v4 : sizeof v6;
        const uint8_t record[] = {0xc0, NS_HFIXEDSZ, 0, type, 0, ns_c_in, 0, 0, 0, 0, 0, size};
        bytes[7] = 1;
        end = mempcpy(mempcpy(end, record, sizeof record), type == ns_t_a ? v4 : v6, size);
    }
    query->size = end - bytes;
}

static void *reply(void *arg)
{
    query_t *query = arg;

    answer(query);
    rmc_lab_sleep(server.delay_ms * RMC_LAB_MS);
    sendto(server_fd, query->bytes, query->size, 0, (void *)&query->from, sizeof query->from);
    free(query);
    return NULL;
}

static void start_thread(void *(*run)(void *), void *arg)
{
    pthread_t thread;

    RMC_REQUIRE(pthread_create(&thread, NULL, run, arg) == 0, "name server: no thread");
    pthread_detach(thread);
}

static void *serve(void *unused)
{
    query_t query = {0};

    while (recvfrom(server_fd, query.bytes, NS_PACKETSZ - 1, 0, (void *)&query.from,
                    &(socklen_t){sizeof query.from}) > NS_HFIXEDSZ) {
        query_t *copy = malloc(sizeof query);
        RMC_REQUIRE(copy != NULL, "name server: out of memory");
        start_thread(reply, memcpy(copy, &query, sizeof query));
    }
    return unused;
}

name_server_t *name_server_start(rmc_lab_t *lab, int host)
{
    struct sockaddr_in any = {.sin_family = AF_INET, .sin_port = htons(NS_DEFAULTPORT)};

    rmc_lab_enter(lab, host);
    server_fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    rmc_lab_leave(lab);
    RMC_REQUIRE(bind(server_fd, (void *)&any, sizeof any) == 0, "name server: cannot bind");
    start_thread(serve, NULL);
    return &server;
}
