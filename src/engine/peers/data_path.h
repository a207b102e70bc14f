/* Which transport carries a link's streams. Where both nodes have the fabric, the fabric does. When
 * either node finds that the fabric does not reach the other, both move their streams to the link's
 * own transport, and they move them back once the fabric has carried a round trip again. */
#ifndef RMC_ENGINE_PEERS_DATA_PATH_H
#define RMC_ENGINE_PEERS_DATA_PATH_H

#include "core/base/timers.h"
#include "core/wire/notice.h"
#include "engine/port.h"

typedef struct rmc_peer rmc_peer_t;

typedef enum rmc_fabric_state {
    RMC_FABRIC_UP,
    RMC_FABRIC_SUSPECT,    /* the peer does not answer there, but may not answer anywhere */
    RMC_FABRIC_DOWN,       /* the peer answers on the link alone */
    RMC_FABRIC_RECOVERING, /* the peer answers there again, and the hold-down is running */
} rmc_fabric_state_t;

typedef struct rmc_data_path {
    rmc_port_t *fabric; /* NULL: the two nodes share none, and the rest is not used */
    rmc_address_t address;
    rmc_fabric_state_t state; /* as this node sees it */
    bool down_at_peer;
    bool can_fall_back; /* both nodes allow data on the link's transport */
    unsigned answers;   /* on the link, in a row, while the fabric is suspect */
    bool echoed;        /* the link has answered since the last check */
    unsigned failures;
    rmc_timer_t timer;
    char *cause; /* as the transport gave it, or NULL */
} rmc_data_path_t;

/* The port of the transport that only carries data, if the node has one. */
rmc_port_t *rmc_data_path_fabric(rmc_engine_t *engine);

/* Picks the transport for a peer that is about to be linked. Returns false if there is none. */
bool rmc_data_path_choose(rmc_peer_t *peer, const rmc_locator_t *locator, bool control_only);

int rmc_data_path_on_notice(rmc_peer_t *peer, const rmc_notice_t *notice);

/* Lets go of the peer on the fabric. May be called twice. */
void rmc_data_path_fini(rmc_peer_t *peer);

#endif
