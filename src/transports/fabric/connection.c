#include "transports/fabric/connection.h"

#include "transports/fabric/completions.h"
#include "transports/fabric/messages.h"
#include "transports/fabric/tcp.h"
#include "transports/fabric/timer.h"
#include "transports/fabric/timing.h"
#include "transports/os.h"

#include <assert.h>
#include <rdma/fi_cm.h>
#include <stdio.h>
#include <stdlib.h>

/* A TCP provider may take a few turns between one completion and the next. */
#define QUIET_TURNS 64

/* The data of a connection request, and of its acceptance. */
#define HANDSHAKE_SIZE 24U
typedef struct handshake {
    uint64_t secret; /* the addressee's */
    uint64_t source;
    uint64_t request; /* the number of the source's latest request, to any peer */
} handshake_t;

/* InfiniBand pads the data, to at most 196 bytes. */
typedef union event {
    struct fi_eq_cm_entry entry;
    uint8_t bytes[sizeof(struct fi_eq_cm_entry) + 256];
} event_t;

static void codec_handshake(rmc_codec_t *codec, handshake_t *handshake)
{
    rmc_codec_u64(codec, &handshake->secret);
    rmc_codec_u64(codec, &handshake->source);
    rmc_codec_u64(codec, &handshake->request);
}

static void write_handshake(const rmc_fabric_peer_t *peer, uint8_t bytes[HANDSHAKE_SIZE])
{
    rmc_codec_t codec = rmc_codec_writer(bytes, HANDSHAKE_SIZE);
    codec_handshake(
        &codec, &(handshake_t){peer->secret, peer->fabric->id, peer->fabric->connection_requests});
}

void rmc_connection_init(rmc_connection_t *connection)
{
    *connection = (rmc_connection_t){.address = FI_ADDR_NOTAVAIL};
    rmc_list_init(&connection->own.posted);
}

void rmc_connection_fini(rmc_fabric_peer_t *peer)
{
    rmc_device_t *device = &peer->fabric->device;

    assert(peer->connection.state == RMC_CONNECTION_CLOSED);
    if (peer->connection.address != FI_ADDR_NOTAVAIL &&
        !rmc_device_has_quirk(device, RMC_QUIRK_KEEP_ADDRESSES))
        fi_av_remove(device->av, &peer->connection.address, 1, 0);
}

static void read_completions_until_quiet(rmc_fabric_t *fabric, int turns)
{
    for (int quiet = 0; quiet < turns;)
        quiet = rmc_completions_read(fabric) ? 0 : quiet + 1;
}

void rmc_connection_close(rmc_fabric_peer_t *peer)
{
    rmc_fabric_t *fabric = peer->fabric;
    rmc_connection_t *connection = &peer->connection;

    connection->state = RMC_CONNECTION_CLOSED;
    connection->generation++;
    connection->accesses_number = 0;
    rmc_list_remove(&peer->in_initiators);
    if (connection->own.ep == NULL)
        return;

    if (peer->posted[RMC_OP_TRANSFER] > 0 && rmc_device_has_quirk(&fabric->device, RMC_QUIRK_TCP)) {
        rmc_tcp_abort(connection->own.ep);
        read_completions_until_quiet(fabric, QUIET_TURNS);
    }
    fi_close(&connection->own.ep->fid);
    connection->own.ep = NULL;
    connection->own.receives = 0;
    /* The queue may still name the connection's operations, which must not be reused before. */
    read_completions_until_quiet(fabric, 1);
    rmc_completions_cancel(fabric, &connection->own);
    rmc_fabric_wake_at(fabric, 0);
}

/* A lack of memory or descriptors will not pass in a moment, so the engine is told at once. */
static void fail_attempt(rmc_fabric_peer_t *peer, const char *action, int error)
{
    char cause[RMC_CAUSE_MAX];

    if (error != -FI_ENOMEM && error != -EPERM && error != -FI_EMFILE) {
        rmc_fabric_peer_reset(peer);
        return;
    }
    rmc_device_explain(&peer->fabric->device, action, error, cause);
    rmc_fabric_peer_mark_unreachable(peer, cause);
}

/* These two return whether they worked, and have dealt with the failure if not. */
static bool post_first_receives(rmc_fabric_peer_t *peer)
{
    int rc = rmc_messages_post_receives(peer->fabric, peer);

    if (rc == 0 || rc == -FI_EAGAIN)
        return true;
    fail_attempt(peer, "pin buffers for this peer", rc);
    return false;
}

static bool open_endpoint(rmc_fabric_peer_t *peer, struct fi_info *info)
{
    rmc_fabric_t *fabric = peer->fabric;
    rmc_device_t *device = &fabric->device;
    size_t receives = fabric->pools[RMC_POOL_RECEIVES].slab_count * RMC_SLAB_OPS;
    uint64_t start_ns = rmc_clock_ns(CLOCK_MONOTONIC);

    if (receives + RMC_CONNECTION_RECEIVES > device->max_receives) {
        rmc_fabric_peer_mark_unreachable(
            peer, "the fabric's completion queue has no room for another peer; raise `ulimit -l`, "
                  "or use \"topology\": \"tree\"");
        return false;
    }
    info->tx_attr->size = device->info->tx_attr->size;
    info->rx_attr->size = peer->credit.window + RMC_SPARE_RECEIVES;
    int rc = rmc_device_open_endpoint(device, info, peer, &peer->connection.own.ep);
    if (rc == 0)
        return post_first_receives(peer);

    uint64_t now_ns = rmc_clock_ns(CLOCK_MONOTONIC);
    peer->connection.reconnect_ns = now_ns + (now_ns - start_ns) * RMC_BLOCKED_CONNECT_FACTOR;
    fail_attempt(peer, "open a connection", rc);
    return false;
}

static void request_connection(rmc_fabric_peer_t *peer)
{
    struct fi_info *info = fi_dupinfo(peer->fabric->device.info);
    void *destination = malloc(peer->name.size);
    uint8_t handshake[HANDSHAKE_SIZE];

    if (info == NULL || destination == NULL) {
        free(destination);
        fail_attempt(peer, "open a connection", -FI_ENOMEM);
    } else {
        free(info->dest_addr);
        info->dest_addr = memcpy(destination, peer->name.bytes, peer->name.size);
        info->dest_addrlen = peer->name.size;
        if (open_endpoint(peer, info)) {
            peer->fabric->connection_requests++;
            peer->connection.state = RMC_CONNECTION_REQUESTED;
            write_handshake(peer, handshake);
            int rc = fi_connect(peer->connection.own.ep, destination, handshake, sizeof handshake);
            if (rc != 0)
                fail_attempt(peer, "connect", rc);
        }
    }
    fi_freeinfo(info);
}

/* A peer that comes back has the name of one that may still be closing, and not every provider
 * counts how often a name was inserted. */
static bool insert_address(rmc_fabric_peer_t *peer)
{
    rmc_fabric_t *fabric = peer->fabric;
    fi_addr_t *address = &peer->connection.address;

    RMC_LIST_EACH (rmc_fabric_peer_t, old, &fabric->closing, in_waiting) {
        if (old->connection.address != FI_ADDR_NOTAVAIL &&
            memcmp(old->name.bytes, peer->name.bytes, sizeof old->name.bytes) == 0) {
            *address = old->connection.address;
            old->connection.address = FI_ADDR_NOTAVAIL;
            return true;
        }
    }
    if (fi_av_insert(fabric->device.av, peer->name.bytes, 1, address, 0, NULL) != 1)
        *address = FI_ADDR_NOTAVAIL;
    return *address != FI_ADDR_NOTAVAIL;
}

void rmc_connection_open(rmc_fabric_peer_t *peer)
{
    assert(peer->connection.state == RMC_CONNECTION_CLOSED);
    if (rmc_device_has_connections(&peer->fabric->device))
        request_connection(peer);
    else if (peer->connection.address == FI_ADDR_NOTAVAIL && !insert_address(peer))
        rmc_fabric_peer_reset(peer);
    else if (post_first_receives(peer))
        peer->connection.state = RMC_CONNECTION_OPEN;
}

/* Of two requests that cross, the one from the higher id is accepted. Any other new request means
 * that the peer has given up the connection that this side has. */
static bool should_accept(const rmc_fabric_peer_t *peer, const handshake_t *handshake)
{
    return handshake->request > peer->connection.last_request &&
           (peer->connection.state != RMC_CONNECTION_REQUESTED || peer->id > peer->fabric->id);
}

/* A node that the engine has not yet located is rejected too, and tries again. */
static void on_request(rmc_fabric_t *fabric, struct fi_info *info, const handshake_t *handshake)
{
    rmc_fabric_peer_t *peer = rmc_map_get(&fabric->peers, handshake->source);
    uint8_t reply[HANDSHAKE_SIZE];

    if (handshake->secret != fabric->secret || peer == NULL || !should_accept(peer, handshake)) {
        fi_reject(fabric->device.listener, info->handle, NULL, 0);
        return;
    }
    peer->connection.last_request = handshake->request;
    if (peer->connection.state != RMC_CONNECTION_CLOSED)
        rmc_fabric_peer_reset(peer);
    rmc_fabric_peer_activate(peer);
    if (!open_endpoint(peer, info)) {
        fi_reject(fabric->device.listener, info->handle, NULL, 0);
        return;
    }
    peer->connection.state = RMC_CONNECTION_ACCEPTED;
    write_handshake(peer, reply);
    int rc = fi_accept(peer->connection.own.ep, reply, sizeof reply);
    if (rc != 0)
        fail_attempt(peer, "accept a connection", rc);
}

/* Closing an endpoint removes its events from the queue. */
static rmc_fabric_peer_t *peer_of(const rmc_fabric_t *fabric, const struct fid *fid)
{
    bool is_connection =
        rmc_device_has_connections(&fabric->device) && fid != NULL && fid->fclass == FI_CLASS_EP;
    return is_connection ? fid->context : NULL;
}

static void on_event(rmc_fabric_t *fabric, uint32_t kind, const event_t *event, size_t size)
{
    rmc_codec_t codec = rmc_codec_reader(event->entry.data, rmc_excess(size, sizeof event->entry));
    handshake_t handshake = {0};

    codec_handshake(&codec, &handshake);
    if (kind == FI_CONNREQ) {
        on_request(fabric, event->entry.info, &handshake);
        fi_freeinfo(event->entry.info);
        return;
    }
    rmc_fabric_peer_t *peer = peer_of(fabric, event->entry.fid);
    if (peer != NULL && kind == FI_SHUTDOWN)
        rmc_fabric_peer_reset(peer);
    if (peer == NULL || kind != FI_CONNECTED)
        return;

    /* A request that the peer made before it accepted this one may still be on its way. */
    if (peer->connection.state == RMC_CONNECTION_REQUESTED && handshake.secret == fabric->secret)
        peer->connection.last_request = handshake.request;
    peer->connection.state = RMC_CONNECTION_OPEN;
    rmc_fabric_peer_schedule(peer);
}

bool rmc_connections_read_events(rmc_fabric_t *fabric)
{
    struct fid_eq *eq = fabric->device.eq;
    bool found = false;

    for (; eq != NULL; found = true) {
        struct fi_eq_err_entry failure = {0};
        event_t event;
        uint32_t kind;

        ssize_t size = fi_eq_read(eq, &kind, &event, sizeof event, 0);
        if (size > 0) {
            on_event(fabric, kind, &event, (size_t)size);
            continue;
        }
        if (size != -FI_EAVAIL || fi_eq_readerr(eq, &failure, 0) <= 0)
            break;
        rmc_fabric_peer_t *peer = peer_of(fabric, failure.fid);
        if (peer != NULL)
            rmc_fabric_peer_reset(peer);
    }
    return found;
}
