#include "engine/port.h"

#include "engine/peers/discovery.h"
#include "engine/peers/liveness.h"
#include "engine/receiving/inbound.h"
#include "engine/sending/reader.h"

#include <stdlib.h>

/* Longer than the slowest search, so that one bad route does not raise events by turns. */
#define RECOVERY_NS (1500 * RMC_MS)

/* Pinning that fails is slow, and a busy stream would try it for every batch. */
#define EXPOSE_RETRY_NS RMC_SECOND

/* A transport ends its connection to a departed peer well within this time. */
#define LATE_READ_NS RMC_SECOND

static void clear_retired(rmc_port_t *port, rmc_retired_ring_t *retired)
{
    if (retired->has_pages)
        port->engine->memory->clear(port->engine->memory, &retired->ring);
    retired->has_pages = false;
}

static void on_clear_timer(rmc_timer_t *timer)
{
    rmc_port_t *port = RMC_OWNER(timer, rmc_port_t, clear_timer);

    for (size_t i = 0; i < RMC_RETIRED_RINGS; i++)
        clear_retired(port, &port->retired[i]);
}

int rmc_port_init(rmc_port_t *port, rmc_engine_t *engine, rmc_transport_t *transport)
{
    *port = (rmc_port_t){
        .engine = engine,
        .transport = transport,
        .sealed = engine->sealer != NULL && !transport->local,
        .clear_timer.fire = on_clear_timer,
    };
    port->mtu = rmc_port_room_in(port, transport->mtu);
    rmc_list_init(&port->ready);
    transport->port = port;
    /* The kernel copies aligned memory faster. */
    size_t lines = (size_t)transport->mtu * transport->batch_packets / RMC_LINE + 1;
    port->batch = aligned_alloc(RMC_LINE, lines * RMC_LINE);
    port->plain = port->sealed ? malloc(transport->mtu) : NULL;
    return port->batch != NULL && (port->plain != NULL || !port->sealed) ? 0 : RMC_ENOMEM;
}

void rmc_port_fini(rmc_port_t *port)
{
    port->transport->ops->destroy(port->transport);
    for (size_t i = 0; i < RMC_RETIRED_RINGS; i++)
        rmc_port_retire_ring(port, &(rmc_ring_t){0}, false);
    free(port->batch);
    free(port->plain);
    free(port->targets);
}

void rmc_port_retire_ring(rmc_port_t *port, const rmc_ring_t *ring, bool has_pages)
{
    rmc_engine_t *engine = port->engine;
    rmc_retired_ring_t *oldest = &port->retired[port->next_retired++ % RMC_RETIRED_RINGS];

    clear_retired(port, oldest);
    if (oldest->ring.bytes != NULL)
        engine->memory->destroy(engine->memory, &oldest->ring);
    *oldest = (rmc_retired_ring_t){*ring, has_pages};
    if (has_pages) {
        rmc_timer_cancel(&engine->timers, &port->clear_timer);
        rmc_engine_arm(engine, &port->clear_timer, engine->now_ns + LATE_READ_NS);
    }
}

uint32_t rmc_port_room_in(const rmc_port_t *port, uint64_t mtu)
{
    uint64_t room =
        rmc_excess(rmc_min(mtu, port->transport->mtu), port->sealed ? RMC_SEAL_OVERHEAD : 0);
    return (uint32_t)rmc_max(room, RMC_PACKET_MIN);
}

uint64_t rmc_port_key(const rmc_port_t *port, const rmc_address_t *address)
{
    uint64_t halves[2];
    memcpy(halves, address->host, sizeof halves);

    uint64_t state = (uint64_t)(port - port->engine->ports) << 16 | address->port;
    state = rmc_random(&state) ^ halves[0];
    state = rmc_random(&state) ^ halves[1];
    return rmc_random(&state);
}

rmc_codec_t rmc_port_begin(const rmc_port_t *port, uint8_t *bytes, size_t size,
                           rmc_packet_type_t type, unsigned flags)
{
    rmc_codec_t codec = rmc_codec_writer(bytes, size);
    rmc_prefix_t prefix = {
        .version = RMC_WIRE_VERSION,
        .type = (uint8_t)(type | (port->sealed ? RMC_PACKET_SEALED : 0U)),
        .flags = (uint8_t)flags,
        .source = port->engine->id,
        .job_tag = port->engine->job_tag,
    };
    rmc_codec_prefix(&codec, &prefix);
    return codec;
}

static unsigned track_of(const rmc_port_t *port, rmc_lane_t lane)
{
    return 2 * (port->transport->locator.size > 0) + (lane == RMC_LANE_DATA);
}

size_t rmc_port_seal(rmc_port_t *port, rmc_lane_t lane, uint8_t *packet, size_t size)
{
    if (!port->sealed)
        return size;

    rmc_codec_t codec = rmc_codec_reader(packet, size);
    rmc_codec_prefix(&codec, &(rmc_prefix_t){0});
    rmc_seal(port->engine->sealer, track_of(port, lane), packet, (size_t)(codec.at - packet), size);
    return size + RMC_SEAL_OVERHEAD;
}

void rmc_port_seal_range(rmc_port_t *port, const uint8_t *bytes, size_t size, uint8_t *out,
                         uint8_t trailer[RMC_SEAL_OVERHEAD])
{
    rmc_seal_range(port->engine->sealer, track_of(port, RMC_LANE_DATA), bytes, size, out, trailer);
}

int rmc_port_expose(rmc_port_t *port, void *bytes, size_t size, unsigned rights,
                    rmc_exposure_t **exposure, rmc_remote_t *remote)
{
    rmc_engine_t *engine = port->engine;

    if (engine->now_ns < port->refused.retry_ns && size >= port->refused.size &&
        rights == port->refused.rights)
        return RMC_EAGAIN;
    int rc = port->transport->pull->expose(port->transport, bytes, size, rights, exposure, remote);
    if (rc == 0)
        return 0;

    port->refused.size = size;
    port->refused.rights = rights;
    port->refused.retry_ns = engine->now_ns + EXPOSE_RETRY_NS;
    if (rc == RMC_ENOMEM && !port->pin_failure_raised)
        rmc_engine_raise_text(engine,
                              &(rmc_event_t){.kind = RMC_EVENT_NETWORK, .status = RMC_ESYSTEM},
                              "the fabric cannot pin %zu KiB more, so messages take the place of "
                              "RDMA; raise the limit on locked memory (ulimit -l)",
                              size / 1024);
    port->pin_failure_raised |= rc == RMC_ENOMEM;
    return rc;
}

bool rmc_port_send(rmc_port_t *port, const rmc_address_t *to, rmc_lane_t lane, const uint8_t *bytes,
                   size_t size)
{
    uint8_t sealed[RMC_CONTROL_MAX + RMC_SEAL_OVERHEAD];

    if (port->sealed) {
        bytes = memcpy(sealed, bytes, size);
        size = rmc_port_seal(port, lane, sealed, size);
    }
    rmc_parcel_t parcel = {.to = to, .lane = lane, .bytes = bytes, .size = size, .segment = size};
    return port->transport->ops->send(port->transport, &parcel) == size;
}

int rmc_port_reserve_targets(rmc_port_t *port, size_t count)
{
    if (count <= port->target_capacity)
        return 0;
    rmc_target_t *targets = realloc(port->targets, 2 * count * sizeof *targets);
    if (targets == NULL)
        return RMC_ENOMEM;
    port->targets = targets;
    port->target_capacity = 2 * count;
    return 0;
}

bool rmc_port_drain(rmc_port_t *port)
{
    while (port->target_count > 0 && !port->blocked) {
        const rmc_target_t *target = &port->targets[port->target_count - 1];
        rmc_parcel_t parcel = {
            .to = target->is_group ? NULL : &target->address,
            .group = target->group,
            .lane = target->lane,
            .bytes = port->batch + port->taken,
            .size = port->batch_size - port->taken,
            .segment = port->segment,
        };
        size_t taken = port->transport->ops->send(port->transport, &parcel);
        /* One stuck peer of a local transport must not hold up the rest: it loses the batch. */
        if (taken < parcel.size && target->lane == RMC_LANE_DATA && !port->transport->local) {
            port->taken += taken;
            port->blocked = true;
        } else {
            port->taken = 0;
            port->target_count--;
        }
    }
    return !port->blocked;
}

void rmc_port_use_group(rmc_port_t *port, unsigned group, bool using)
{
    if (group == RMC_GROUP_JOB || !port->transport->multicast)
        return;
    uint32_t users = using ? port->group_users[group]++ : --port->group_users[group];
    if (users == 0 && port->transport->ops->set_member(port->transport, group, using) != using)
        port->deaf = true;
}

void rmc_port_on_writable(rmc_port_t *port)
{
    port->blocked = false;
}

void rmc_port_set_time(rmc_port_t *port, uint64_t now_ns)
{
    port->engine->now_ns = now_ns;
}

void rmc_port_on_failure(rmc_port_t *port, const char *cause)
{
    port->failed_ns = port->engine->now_ns;
    if (!port->failing)
        rmc_engine_raise(
            port->engine,
            &(rmc_event_t){.kind = RMC_EVENT_NETWORK, .status = RMC_ESYSTEM, .text = cause});
    port->failing = true;
    rmc_liveness_start(port->engine);
}

void rmc_port_check_recovery(rmc_port_t *port)
{
    if (!port->failing || port->engine->now_ns - port->failed_ns < RECOVERY_NS)
        return;
    port->failing = false;
    rmc_engine_raise(port->engine,
                     &(rmc_event_t){.kind = RMC_EVENT_NETWORK, .text = "sending works again"});
}

void rmc_port_on_refused(rmc_port_t *port, const rmc_address_t *address)
{
    rmc_discovery_on_refused(port, address);
    rmc_liveness_on_refused(port, address);
}

void rmc_port_on_too_big(rmc_port_t *port)
{
    RMC_LIST_EACH (rmc_peer_t, peer, &port->engine->peers, in_engine) {
        if (peer->port == port)
            rmc_peer_update_mtu(peer);
    }
}

void rmc_port_on_ring(rmc_port_t *port, const rmc_address_t *peer, rmc_side_t side, uint32_t lease)
{
    rmc_peer_t *from = rmc_map_get(&port->engine->peers_by_address, rmc_port_key(port, peer));
    if (from == NULL)
        return;
    if (side == RMC_SIDE_SENDER)
        rmc_reader_on_ring(from, lease);
    else
        rmc_inbound_on_ring(from, lease);
}
