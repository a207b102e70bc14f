#include "transports/udp/host_list.h"

#include "core/base/rtt.h"
#include "transports/os.h"
#include "transports/udp/timing.h"

#include <ctype.h>
#include <netdb.h>
#include <stdlib.h>
#include <sys/utsname.h>

/* Enough for a list that is asked all at once, and for the root's sweep of a longer one. */
#define LOOKUPS_AT_ONCE 32U

typedef struct rmc_host_name {
    uint32_t index;
    rmc_list_t in_queue;
    bool has_ended;   /* its first look-up */
    unsigned repeats; /* look-ups since its addresses last changed */
    uint64_t due_ns;  /* of the next; RMC_NEVER while one is under way */
    rmc_host_addresses_t addresses;
} name_t;

static bool parse(const char *text, rmc_host_addresses_t *addresses)
{
    const char *zone = rmc_address_parse_zoned(text, addresses->items);

    addresses->zone = zone != NULL ? rmc_zone_index(zone) : 0;
    addresses->count = zone != NULL || rmc_address_parse(text, addresses->items);
    return addresses->count > 0;
}

static void start_lookups(rmc_host_list_t *hosts)
{
    name_t *name;

    for (; hosts->running < LOOKUPS_AT_ONCE &&
           (name = RMC_LIST_POP(&hosts->queue, name_t, in_queue)) != NULL;
         hosts->running++)
        rmc_lookup_start(hosts->results_fd, name->index, hosts->texts[name->index]);
}

/* A name that can no longer be looked up keeps its addresses: the fault may be the name server's.
 */
static void take_result(rmc_host_list_t *hosts, const rmc_lookup_result_t *result)
{
    name_t *name = hosts->names[result->index];
    bool is_first = !name->has_ended;
    bool changes = result->error == 0 &&
                   memcmp(&name->addresses, &result->addresses, sizeof name->addresses) != 0;

    hosts->running--;
    hosts->pending -= is_first;
    hosts->ended += is_first;
    name->has_ended = true;
    if (changes) {
        name->addresses = result->addresses;
        name->repeats = 0;
    }
    name->due_ns = rmc_clock_ns(CLOCK_MONOTONIC) +
                   rmc_backoff_ns(RMC_UDP_LOOKUP_FIRST_NS, name->repeats++, RMC_UDP_LOOKUP_SLOW_NS);
    if (is_first || changes)
        hosts->on_news(hosts, name->index, result->error != 0 ? gai_strerror(result->error) : NULL);
}

static void on_results(rmc_watch_t *watch, uint32_t events)
{
    rmc_host_list_t *hosts = RMC_OWNER(watch, rmc_host_list_t, results);
    rmc_lookup_result_t result;

    (void)events;
    while (recv(watch->fd, &result, sizeof result, MSG_DONTWAIT) == sizeof result)
        take_result(hosts, &result);
    start_lookups(hosts);
}

int rmc_host_list_open(rmc_host_list_t *hosts, rmc_error_t *error)
{
    rmc_host_addresses_t addresses;
    uint32_t numeric = 0;
    int ends[2];

    hosts->results = (rmc_watch_t){-1, on_results};
    hosts->results_fd = -1;
    rmc_list_init(&hosts->queue);
    while (numeric < hosts->count && parse(hosts->texts[numeric], &addresses))
        numeric++;
    if (numeric == hosts->count)
        return 0;

    if ((hosts->names = calloc(hosts->count, sizeof(name_t *))) == NULL)
        return rmc_fail(error, RMC_ENOMEM, "out of memory");
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0) {
        hosts->results.fd = ends[0];
        hosts->results_fd = ends[1];
    }
    return rmc_poller_add(hosts->poller, &hosts->results) == 0
               ? 0
               : rmc_fail_errno(error, "cannot make a socket for looking names up");
}

void rmc_host_list_close(rmc_host_list_t *hosts)
{
    rmc_poller_close(hosts->poller, &hosts->results);
    rmc_close(&hosts->results_fd);
    for (uint32_t i = 0; hosts->names != NULL && i < hosts->count; i++)
        free(hosts->names[i]);
    free(hosts->names);
}

void rmc_host_list_seek(rmc_host_list_t *hosts, uint32_t index)
{
    rmc_host_addresses_t addresses;

    if (hosts->names == NULL || parse(hosts->texts[index], &addresses))
        return;
    name_t *name = hosts->names[index];
    if (name == NULL && (name = hosts->names[index] = calloc(1, sizeof *name)) != NULL) {
        name->index = index;
        hosts->pending++;
    }
    if (name == NULL || rmc_clock_ns(CLOCK_MONOTONIC) < name->due_ns)
        return;
    name->due_ns = RMC_NEVER;
    rmc_list_append(&hosts->queue, &name->in_queue);
    start_lookups(hosts);
}

bool rmc_host_list_get(const rmc_host_list_t *hosts, uint32_t index,
                       rmc_host_addresses_t *addresses)
{
    const name_t *name = hosts->names != NULL ? hosts->names[index] : NULL;

    /* A name that there was no memory to look up counts as one without addresses. */
    if (name == NULL) {
        parse(hosts->texts[index], addresses);
        return true;
    }
    *addresses = name->addresses;
    return name->has_ended;
}

bool rmc_host_list_await_names(const rmc_host_list_t *hosts)
{
    return hosts->names != NULL && (hosts->pending > 0 || hosts->ended == 0);
}

bool rmc_host_list_means_loopback(const rmc_host_list_t *hosts, uint32_t index)
{
    return hosts->names == NULL || hosts->names[index] == NULL ||
           strcasestr(hosts->texts[index], "localhost") != NULL;
}

/* "node7" is listed as such, or as "node7.site" or "node7-ib". */
static bool starts_with_name(const char *text, const char *own)
{
    size_t length = strcspn(own, ".");
    return length > 0 && strncasecmp(text, own, length) == 0 &&
           !isalnum((unsigned char)text[length]);
}

uint32_t rmc_host_list_guess_own(const rmc_host_list_t *hosts, const rmc_interfaces_t *interfaces)
{
    struct utsname system = {0};
    rmc_host_addresses_t addresses;

    uname(&system);
    for (uint32_t i = 0; i < hosts->count; i++) {
        if (parse(hosts->texts[i], &addresses)
                ? rmc_interfaces_find(interfaces, addresses.items) != NULL
                : starts_with_name(hosts->texts[i], system.nodename))
            return i;
    }
    return RMC_HOST_INDEX_NONE;
}
