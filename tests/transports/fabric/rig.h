/* The plug-in without an engine: transports on loopback, which the test drives as the engine would.
 * A call that cannot do its job fails the test. */
#ifndef RMC_TESTS_FABRIC_RIG_H
#define RMC_TESTS_FABRIC_RIG_H

#include "transports/fabric/messages.h"
#include "transports/fabric/shim/shim.h"

#include <criterion/criterion.h>

#define RIG_SIDES 4

/* Each packet holds its number, counted for each sender and traffic class, and a pattern. */
typedef struct side {
    rmc_transport_t *transport;
    rmc_fabric_t *fabric;
    rmc_poller_t poller;
    uint64_t id;
    bool stopped; /* it gets no turn */
    uint32_t sent[RIG_SIDES][2];
    uint32_t next[RIG_SIDES][2]; /* one more than the highest number that came */
    unsigned received;
    unsigned out_of_order; /* repeated, or after a gap */
    unsigned gaps;
    bool unreachable[RIG_SIDES];
    unsigned reports; /* that a peer is unreachable */
    char cause[RMC_CAUSE_MAX];
} side_t;

extern side_t sides[RIG_SIDES];

/* Opens the first `count` sides. Only with `lossy` may the shim fail operations. */
void rig_open(int count, bool lossy);
/* Returns what the plug-in's `create` does. `provider` may be NULL. */
int rig_create(int index, const char *provider, rmc_error_t *error);
void rig_close(void);
void rig_destroy(int side);

rmc_address_t rig_locate(int from, int to);
void rig_disconnect(int from, int to);
/* Opens `count` sides, each of which has located all the others. */
void rig_open_linked(int count, bool lossy);

void rig_send(int from, int to, rmc_traffic_class_t traffic_class, size_t size);
/* Sends a packet each way, and waits for both. */
void rig_exchange(int a, int b);

rmc_fabric_peer_t *rig_peer(int from, int to);
shim_t *rig_shim(int side);
bool rig_has_connections(void);
bool rig_is_real_verbs(void);
size_t rig_count_slabs(int side);

typedef struct rig_access {
    rmc_transfer_t transfer;
    int status;
    unsigned order; /* in the order of completion, from 1 */
} rig_access_t;

extern unsigned rig_completed;

/* Returns what the plug-in's `expose` does. */
int rig_expose(int side, void *bytes, size_t size, unsigned rights, rmc_exposure_t **exposure,
               rmc_remote_t *remote);
void rig_revoke(int side, rmc_exposure_t *exposure);
/* These start a transfer from side 0. The second waits for its status. */
void rig_start(rig_access_t *access, int to, rmc_transfer_t transfer);
int rig_transfer(int to, rmc_transfer_t transfer);

/* Gives a turn to each side whose descriptor or deadline asks for one, after sleeping until one
 * does or `until_ns` comes. Returns how many did. A lost wake-up thus fails a test. */
int rig_step(uint64_t until_ns);
uint64_t rig_now_ns(void);

#define RIG_PATIENCE_NS (12 * RMC_SECOND)
#define RIG_UNTIL(condition)                                                                       \
    for (uint64_t give_up_ns = rig_now_ns() + RIG_PATIENCE_NS; !(condition); rig_step(give_up_ns)) \
    rig_check_time(give_up_ns, __LINE__, #condition)

void rig_check_time(uint64_t give_up_ns, int line, const char *condition);

/* Steps for so long, and returns how many turns were given. */
int rig_run_for(uint64_t span_ns);

#endif
