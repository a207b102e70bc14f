#include "core/base/array.h"
#include "core/link/internal.h"

#include <stdlib.h>

static void on_recovery(rmc_timer_t *timer)
{
    rmc_context_raise(RMC_OWNER(timer, rmc_adapter_t, recovery_timer)->links->ctx,
                      &(rmc_event_t){.kind = RMC_EVENT_NETWORK, .text = "sending works again"});
}

int rmc_adapter_init(rmc_adapter_t *adapter, rmc_links_t *links, rmc_adapter_role_t role,
                     rmc_transport_t *transport)
{
    assert(adapter->transport == NULL);
    *adapter = (rmc_adapter_t){
        .links = links,
        .transport = transport,
        .role = role,
        .sealed = links->sealer != NULL && !transport->local,
        .mtu_limit = (uint32_t)rmc_max(transport->mtu, transport->mtu_limit),
        .address = transport->address,
        .alternates = transport->alternates,
        .recovery_timer.fire = on_recovery,
    };
    adapter->mtu = rmc_adapter_fit(adapter, transport->mtu);
    transport->adapter = adapter;
    /* The kernel copies aligned memory faster. */
    size_t lines =
        rmc_max((size_t)transport->mtu * transport->batch_packets, transport->batch_limit) /
            RMC_LINE +
        1;
    adapter->batch = aligned_alloc(RMC_LINE, lines * RMC_LINE);
    adapter->plain = adapter->sealed ? malloc(adapter->mtu_limit) : NULL;
    adapter->detoured = role == RMC_ADAPTER_NETWORK ? malloc(2 * (size_t)adapter->mtu_limit) : NULL;
    bool complete = adapter->batch != NULL && (adapter->plain != NULL || !adapter->sealed) &&
                    (adapter->detoured != NULL || role != RMC_ADAPTER_NETWORK);
    return complete ? 0 : RMC_ENOMEM;
}

void rmc_adapter_fini(rmc_adapter_t *adapter)
{
    if (adapter->transport != NULL)
        adapter->transport->ops->destroy(adapter->transport);
    free(adapter->batch);
    free(adapter->plain);
    free(adapter->detoured);
    free(adapter->targets);
}

rmc_links_t *rmc_adapter_links(const rmc_adapter_t *adapter)
{
    return adapter->links;
}

rmc_adapter_role_t rmc_adapter_role(const rmc_adapter_t *adapter)
{
    return adapter->role;
}

rmc_transport_t *rmc_adapter_transport(const rmc_adapter_t *adapter)
{
    return adapter->transport;
}

bool rmc_adapter_is_sealed(const rmc_adapter_t *adapter)
{
    return adapter->sealed;
}

uint32_t rmc_adapter_mtu(const rmc_adapter_t *adapter)
{
    return adapter->mtu;
}

uint32_t rmc_adapter_fit(const rmc_adapter_t *adapter, uint64_t mtu)
{
    uint64_t size =
        rmc_excess(rmc_min(mtu, adapter->transport->mtu), adapter->sealed ? RMC_SEAL_OVERHEAD : 0);
    return (uint32_t)rmc_max(size, RMC_PACKET_MIN);
}

uint64_t rmc_adapter_key(const rmc_adapter_t *adapter, const rmc_address_t *address)
{
    uint64_t halves[2];
    memcpy(halves, address->host, sizeof halves);

    uint64_t state = (uint64_t)adapter->role << 16 | address->port;
    state = rmc_random(&state) ^ halves[0];
    state = rmc_random(&state) ^ halves[1];
    return rmc_random(&state);
}

void rmc_adapter_use_group(rmc_adapter_t *adapter, unsigned group, bool using)
{
    rmc_transport_t *transport = adapter->transport;

    if (group == RMC_GROUP_JOB || !transport->multicast)
        return;
    assert(using || adapter->group_users[group] > 0);
    uint32_t others = using ? adapter->group_users[group]++ : --adapter->group_users[group];
    if (others == 0 && transport->ops->set_member(transport, group, using) != using)
        adapter->cannot_join = true;
}

rmc_codec_t rmc_adapter_begin_packet(const rmc_adapter_t *adapter, uint8_t *bytes, size_t size,
                                     rmc_packet_type_t type, unsigned flags)
{
    rmc_codec_t codec = rmc_codec_writer(bytes, size);
    rmc_prefix_t prefix = {
        .version = RMC_WIRE_VERSION,
        .type = (uint8_t)(type | (adapter->sealed ? RMC_PACKET_SEALED : 0U)),
        .flags = (uint8_t)flags,
        .source = rmc_own_id(adapter->links->ctx),
        .job_tag = adapter->links->job_tag,
    };
    rmc_codec_prefix(&codec, &prefix);
    return codec;
}

static unsigned seal_track(const rmc_adapter_t *adapter, rmc_traffic_class_t traffic_class)
{
    return 2 * (adapter->role == RMC_ADAPTER_FABRIC) + (traffic_class == RMC_CLASS_DATA);
}

static size_t seal(rmc_adapter_t *adapter, rmc_traffic_class_t traffic_class, uint8_t *packet,
                   size_t size)
{
    rmc_codec_t codec = rmc_codec_reader(packet, size);
    rmc_prefix_t prefix = {0};

    rmc_codec_prefix(&codec, &prefix);
    size_t clear = rmc_readable_size(&prefix);
    rmc_seal(adapter->links->sealer, seal_track(adapter, traffic_class), packet, clear,
             packet + clear, size);
    return size + RMC_SEAL_OVERHEAD;
}

size_t rmc_adapter_finish_datagram(rmc_adapter_t *adapter, uint8_t *packet, size_t header_size,
                                   const uint8_t *bytes, size_t size)
{
    if (!adapter->sealed) {
        memcpy(packet + header_size, bytes, size);
        return header_size + size;
    }
    rmc_seal(adapter->links->sealer, seal_track(adapter, RMC_CLASS_DATA), packet, header_size,
             bytes, header_size + size);
    return header_size + size + RMC_SEAL_OVERHEAD;
}

size_t rmc_adapter_seal_data(rmc_adapter_t *adapter, uint8_t *packet, size_t size)
{
    return adapter->sealed ? seal(adapter, RMC_CLASS_DATA, packet, size) : size;
}

void rmc_adapter_seal_range(rmc_adapter_t *adapter, const uint8_t *bytes, size_t size, uint8_t *out,
                            uint8_t trailer[RMC_SEAL_OVERHEAD])
{
    rmc_seal_range(adapter->links->sealer, seal_track(adapter, RMC_CLASS_DATA), bytes, size, out,
                   trailer);
}

static size_t send_directly(rmc_adapter_t *adapter, const rmc_target_t *to, const uint8_t *bytes,
                            size_t size, size_t segment)
{
    rmc_packet_batch_t batch = {
        .to = to->is_group ? NULL : &to->address,
        .group = to->group,
        .network = to->traffic_class == RMC_CLASS_DATA ? adapter->group_network : to->network,
        .traffic_class = to->traffic_class,
        .bytes = bytes,
        .size = size,
        .segment = segment,
    };
    return adapter->transport->ops->send(adapter->transport, &batch);
}

bool rmc_adapter_send_leg(rmc_adapter_t *adapter, const rmc_target_t *to, unsigned flags,
                          const uint8_t *bytes, size_t size)
{
    uint8_t *packet = adapter->detoured;

    /* A packet that is too large is lost, as it would be on any path. */
    if (RMC_DETOUR_HEADER + size + (adapter->sealed ? RMC_SEAL_OVERHEAD : 0) >
        adapter->transport->mtu)
        return true;
    flags |= to->traffic_class == RMC_CLASS_DATA ? RMC_DETOUR_DATA : 0U;
    rmc_codec_t codec =
        rmc_adapter_begin_packet(adapter, packet, RMC_DETOUR_HEADER, RMC_PACKET_DETOUR, flags);
    rmc_codec_detour(&codec, &(rmc_detour_t){to->beyond, adapter->address});
    memcpy(codec.at, bytes, size);
    size += RMC_DETOUR_HEADER;
    if (adapter->sealed)
        size = seal(adapter, to->traffic_class, packet, size);
    return send_directly(adapter, to, packet, size, size) == size;
}

/* Returns how many bytes the transport took. */
static size_t transmit(rmc_adapter_t *adapter, const rmc_target_t *to, const uint8_t *bytes,
                       size_t size, size_t segment)
{
    size_t taken = 0;

    if (to->beyond == 0)
        return send_directly(adapter, to, bytes, size, segment);
    while (taken < size &&
           rmc_adapter_send_leg(adapter, to, 0, bytes + taken, rmc_min(segment, size - taken)))
        taken += rmc_min(segment, size - taken);
    return taken;
}

bool rmc_adapter_send(rmc_adapter_t *adapter, const rmc_target_t *to, const uint8_t *bytes,
                      size_t size)
{
    uint8_t sealed[RMC_CONTROL_MAX + RMC_SEAL_OVERHEAD];

    assert(size <= RMC_CONTROL_MAX);
    if (adapter->sealed) {
        bytes = memcpy(sealed, bytes, size);
        size = seal(adapter, to->traffic_class, sealed, size);
    }
    return transmit(adapter, to, bytes, size, size) == size;
}

void rmc_adapter_send_fence(rmc_adapter_t *adapter, const rmc_target_t *to, uint64_t token)
{
    uint8_t bytes[64];
    rmc_codec_t codec = rmc_adapter_begin_packet(adapter, bytes, sizeof bytes, RMC_PACKET_FENCE, 0);

    rmc_codec_fence(&codec, &(rmc_fence_t){token, adapter->address});
    rmc_adapter_send(adapter, to, bytes, (size_t)(codec.at - bytes));
}

uint8_t *rmc_adapter_batch_buffer(const rmc_adapter_t *adapter)
{
    assert(adapter->target_count == 0);
    return adapter->batch;
}

void rmc_adapter_set_batch(rmc_adapter_t *adapter, size_t size, size_t segment)
{
    assert(size <= (size_t)adapter->transport->mtu * adapter->transport->batch_packets);
    adapter->batch_size = size;
    adapter->segment = segment;
}

int rmc_adapter_reserve_targets(rmc_adapter_t *adapter, size_t count)
{
    rmc_target_t *targets =
        rmc_array_reserve(adapter->targets, &adapter->target_capacity, count, sizeof *targets);

    if (targets == NULL && count > 0)
        return RMC_ENOMEM;
    adapter->targets = targets;
    return 0;
}

static void add_target(rmc_adapter_t *adapter, rmc_target_t target)
{
    assert(adapter->target_count < adapter->target_capacity);
    adapter->targets[adapter->target_count++] = target;
}

void rmc_adapter_add_target(rmc_adapter_t *adapter, const rmc_link_t *link)
{
    add_target(adapter, rmc_link_data_target(link, RMC_CLASS_DATA));
}

void rmc_adapter_add_group_target(rmc_adapter_t *adapter, uint8_t group)
{
    add_target(adapter, (rmc_target_t){.is_group = true, .group = group});
}

bool rmc_adapter_flush(rmc_adapter_t *adapter)
{
    rmc_transport_t *transport = adapter->transport;

    while (adapter->target_count > 0 && !adapter->blocked) {
        const rmc_target_t *target = &adapter->targets[adapter->target_count - 1];
        size_t left = adapter->batch_size - adapter->taken;
        size_t taken =
            transmit(adapter, target, adapter->batch + adapter->taken, left, adapter->segment);
        /* One stuck peer of a local transport must not hold up the rest, so it loses the batch. */
        if (taken < left && target->traffic_class == RMC_CLASS_DATA && !transport->local) {
            adapter->taken += taken;
            adapter->blocked = true;
        } else {
            adapter->taken = 0;
            adapter->target_count--;
        }
    }
    return !adapter->blocked;
}

bool rmc_adapter_holds_batch(const rmc_adapter_t *adapter)
{
    return adapter->target_count > 0;
}

bool rmc_adapter_is_blocked(const rmc_adapter_t *adapter)
{
    return adapter->blocked;
}

bool rmc_adapter_allows_rma(const rmc_adapter_t *adapter)
{
    return adapter->transport->pull != NULL && !adapter->sealed;
}

int rmc_adapter_expose(rmc_adapter_t *adapter, void *bytes, size_t size, unsigned rights,
                       rmc_exposure_t **exposure, rmc_remote_t *remote)
{
    rmc_context_t *ctx = adapter->links->ctx;
    rmc_transport_t *transport = adapter->transport;

    if (rmc_now_ns(ctx) < adapter->refused.retry_ns && size >= adapter->refused.size &&
        rights == adapter->refused.rights)
        return RMC_EAGAIN;
    int rc = transport->pull->expose(transport, bytes, size, rights, exposure, remote);
    if (rc == 0)
        return 0;

    adapter->refused.size = size;
    adapter->refused.rights = rights;
    adapter->refused.retry_ns = rmc_now_ns(ctx) + RMC_EXPOSE_RETRY_NS;
    if (rc == RMC_ENOMEM && !adapter->pin_failure_raised)
        rmc_context_raise_text(ctx,
                               &(rmc_event_t){.kind = RMC_EVENT_NETWORK, .status = RMC_ESYSTEM},
                               "the fabric cannot pin %zu KiB more, so messages take the place of "
                               "RDMA; raise the limit on locked memory (ulimit -l)",
                               size / 1024);
    adapter->pin_failure_raised |= rc == RMC_ENOMEM;
    return rc;
}

void rmc_adapter_revoke(rmc_adapter_t *adapter, rmc_exposure_t **exposure)
{
    if (*exposure != NULL)
        adapter->transport->pull->revoke(adapter->transport, *exposure);
    *exposure = NULL;
}

void rmc_adapter_on_writable(rmc_adapter_t *adapter)
{
    adapter->blocked = false;
}

void rmc_adapter_set_time(rmc_adapter_t *adapter, uint64_t now_ns)
{
    rmc_context_set_time(adapter->links->ctx, now_ns);
}

void rmc_adapter_on_failure(rmc_adapter_t *adapter, const char *cause)
{
    rmc_context_t *ctx = adapter->links->ctx;

    if (!adapter->recovery_timer.armed)
        rmc_context_raise(
            ctx, &(rmc_event_t){.kind = RMC_EVENT_NETWORK, .status = RMC_ESYSTEM, .text = cause});
    rmc_rearm_in(ctx, &adapter->recovery_timer, RMC_SEND_RECOVERY_NS);
}
