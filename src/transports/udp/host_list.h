/* The entries of `hosts`, and what is known of their addresses. A name is looked up only while the
 * host is sought, and again and again for as long as it is. */
#ifndef RMC_TRANSPORTS_UDP_HOST_LIST_H
#define RMC_TRANSPORTS_UDP_HOST_LIST_H

#include "core/base/list.h"
#include "transports/poller.h"
#include "transports/udp/interfaces.h"
#include "transports/udp/lookup.h"

typedef struct rmc_host_list rmc_host_list_t;

/* A name's first look-up has ended, or a later one has brought other addresses. `fault` is NULL, or
 * why the name has none. */
typedef void (*rmc_host_news_fn)(rmc_host_list_t *hosts, uint32_t index, const char *fault);

struct rmc_host_list {
    char *const *texts;
    uint32_t count;
    rmc_host_news_fn on_news;
    rmc_poller_t *poller;

    struct rmc_host_name **names; /* by index, once sought. NULL if all entries are addresses */
    rmc_list_t queue;             /* of names that wait for a thread */
    uint32_t running;
    uint32_t pending, ended; /* first look-ups */
    rmc_watch_t results;
    int results_fd; /* the other end */
};

/* The fields before `names` are set, and the rest are zero. Call rmc_host_list_close even after an
 * error.
 */
int rmc_host_list_open(rmc_host_list_t *hosts, rmc_error_t *error);
void rmc_host_list_close(rmc_host_list_t *hosts);

/* Has the name looked up, if the entry is one and that is due. */
void rmc_host_list_seek(rmc_host_list_t *hosts, uint32_t index);

/* Returns false, and gives no address, if the entry is a name whose first look-up is under way. */
bool rmc_host_list_get(const rmc_host_list_t *hosts, uint32_t index,
                       rmc_host_addresses_t *addresses);

/* Whether some name may be about to show where the hosts are. */
bool rmc_host_list_await_names(const rmc_host_list_t *hosts);

/* Whether the entry is meant as the loopback. Debian also gives a host's own name such an address.
 */
bool rmc_host_list_means_loopback(const rmc_host_list_t *hosts, uint32_t index);

/* The first entry with one of this host's addresses or with its name, or RMC_HOST_INDEX_NONE. */
uint32_t rmc_host_list_guess_own(const rmc_host_list_t *hosts, const rmc_interfaces_t *interfaces);

#endif
