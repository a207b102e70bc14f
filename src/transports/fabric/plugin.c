/* The transport's table of operations, and the plug-in's entry. */
#include "transports/fabric/completions.h"
#include "transports/fabric/messages.h"
#include "transports/fabric/progress.h"
#include "transports/fabric/transfers.h"
#include "transports/os.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PROTOCOL_VERSION 2
#define BATCH_PACKETS 8
#define PULL_MOST RMC_MIB

/* A locator is an identity, a secret and, to its end, a name. */
static void codec_locator(rmc_codec_t *codec, uint64_t *identity, uint64_t *secret,
                          rmc_device_name_t *name)
{
    rmc_codec_u64(codec, identity);
    rmc_codec_u64(codec, secret);
    if (!codec->writing)
        name->size = rmc_min(rmc_codec_left(codec), RMC_DEVICE_NAME_MAX);
    rmc_codec_bytes(codec, name->bytes, name->size);
}

static int locate(rmc_transport_t *transport, uint64_t id, const rmc_locator_t *locator,
                  rmc_address_t *address)
{
    rmc_fabric_t *fabric = rmc_fabric_of(transport);
    rmc_codec_t codec = rmc_codec_reader(locator->bytes, rmc_min(locator->size, RMC_LOCATOR_MAX));
    uint64_t identity = 0;
    uint64_t secret = 0;
    rmc_device_name_t name = {0};

    codec_locator(&codec, &identity, &secret, &name);
    bool is_text = fabric->device.info->addr_format == FI_ADDR_STR;
    if (codec.failed || identity != fabric->identity ||
        (!is_text && name.size != fabric->device.name.size))
        return RMC_ENOENT;

    int rc = rmc_fabric_peer_locate(fabric, id, secret, &name);
    if (rc == 0)
        *address = rmc_fabric_peer_address(id);
    return rc;
}

static void hold(rmc_transport_t *transport, const rmc_address_t *address)
{
    rmc_fabric_peer_t *peer = rmc_fabric_peer_at(rmc_fabric_of(transport), address);
    if (peer != NULL)
        peer->holds++;
}

static void release(rmc_transport_t *transport, const rmc_address_t *address)
{
    rmc_fabric_peer_t *peer = rmc_fabric_peer_at(rmc_fabric_of(transport), address);
    if (peer != NULL)
        rmc_fabric_peer_release(peer);
}

static size_t send_batch(rmc_transport_t *transport, const rmc_packet_batch_t *batch)
{
    rmc_fabric_peer_t *peer =
        batch->to != NULL ? rmc_fabric_peer_at(rmc_fabric_of(transport), batch->to) : NULL;

    if (peer != NULL) {
        rmc_fabric_peer_activate(peer);
        rmc_messages_queue(peer, batch);
        rmc_fabric_peer_post(peer);
    }
    return batch->size;
}

static void release_all_holds(void *value)
{
    rmc_fabric_peer_t *peer = value;

    rmc_transfers_fail(peer, RMC_ECLOSED);
    peer->holds = 1;
    rmc_fabric_peer_release(peer);
}

static void destroy(rmc_transport_t *transport)
{
    rmc_fabric_t *fabric = rmc_fabric_of(transport);
    rmc_map_t peers = fabric->peers;

    fabric->peers = (rmc_map_t){0};
    rmc_map_fini(&peers, release_all_holds);
    rmc_fabric_unwatch_queues(fabric);
    rmc_device_stop(&fabric->device);
    fabric->shared.ep = NULL;
    rmc_completions_cancel(fabric, &fabric->shared);
    rmc_fabric_handle_completions(fabric, 0);
    rmc_transfers_report(fabric);
    rmc_fabric_peers_reap(fabric);
    assert(rmc_list_empty(&fabric->closing));

    for (size_t i = 0; i < RMC_POOL_COUNT; i++)
        rmc_pool_fini(&fabric->pools[i]);
    rmc_device_close(&fabric->device);
    fabric->library->poller_close(fabric->poller, &fabric->timer);
    free(fabric);
}

static const rmc_transport_ops_t ops = {
    .destroy = destroy,
    .send = send_batch,
    .connect = hold,
    .disconnect = release,
    .locate = locate,
    .progress = rmc_fabric_progress,
    .arm = rmc_fabric_arm,
};

static uint64_t identify(const rmc_device_t *device, const rmc_address_t *host)
{
    const struct fi_info *info = device->info;
    uint64_t parts[6] = {PROTOCOL_VERSION, info->addr_format, info->ep_attr->protocol,
                         info->ep_attr->protocol_version};
    uint64_t state = rmc_hash_text(info->fabric_attr->prov_name);

    if (device->provider->quirks & RMC_QUIRK_ONE_HOST)
        memcpy(&parts[4], host->host, sizeof host->host);
    for (size_t i = 0; i < RMC_COUNT(parts); i++)
        state = rmc_random(&state) ^ parts[i];
    return state;
}

/* Pins the buffers that sending cannot do without, and tries whether a first peer's would fit. */
static int pin_first_buffers(rmc_fabric_t *fabric)
{
    rmc_op_t *buffers[1 + RMC_CONNECTION_RECEIVES] = {0};
    int rc = 0;

    for (size_t i = 0; i < RMC_COUNT(buffers) && rc == 0; i++) {
        rmc_pool_t *pool = &fabric->pools[i == 0 ? RMC_POOL_BOUNCES : RMC_POOL_RECEIVES];
        if (rmc_device_needs_descriptors(&fabric->device) &&
            (buffers[i] = rmc_pool_take(pool, RMC_OP_RECEIVE)) == NULL)
            rc = pool->error;
    }
    for (size_t i = 0; i < RMC_COUNT(buffers); i++)
        rmc_pool_give(buffers[i]);
    return rc;
}

/* Returns libfabric's error, and explains it in `cause`. */
static int open_parts(rmc_fabric_t *fabric, const rmc_fabric_opts_t *opts,
                      const rmc_provider_t *provider, struct fi_info *info,
                      char cause[RMC_CAUSE_MAX])
{
    rmc_transport_t *transport = &fabric->transport;
    rmc_device_t *device = &fabric->device;

    int rc = rmc_device_open(device, provider, info);
    if (rc == 0 &&
        (getentropy(&fabric->secret, sizeof fabric->secret) != 0 || rmc_fabric_watch(fabric) != 0))
        rc = -errno;
    if (rc != 0) {
        rmc_device_explain(device, "be opened", rc, cause);
        return rc;
    }
    if ((rc = pin_first_buffers(fabric)) != 0) {
        rmc_device_explain(device, "pin its buffers", rc, cause);
        return rc;
    }

    rmc_codec_t codec = rmc_codec_writer(transport->locator.bytes, RMC_LOCATOR_MAX);
    fabric->identity = identify(device, &opts->address);
    codec_locator(&codec, &fabric->identity, &fabric->secret, &device->name);
    transport->locator.size = (uint8_t)(codec.at - transport->locator.bytes);
    transport->pull_least = provider->pull_least;
    transport->device = info->fabric_attr->prov_name;
    fabric->shared.ep = device->ep;
    rmc_messages_post_receives(fabric, NULL);
    return 0;
}

static rmc_fabric_t *allocate(const rmc_fabric_library_t *library, const rmc_fabric_opts_t *opts)
{
    rmc_fabric_t *fabric = malloc(sizeof *fabric);
    if (fabric == NULL)
        return NULL;

    *fabric = (rmc_fabric_t){
        .transport =
            {
                .ops = &ops,
                .pull = &rmc_transfers_ops,
                .name = "fabric",
                .address = rmc_fabric_peer_address(opts->id),
                .mtu = RMC_PACKET_MAX,
                .batch_packets = BATCH_PACKETS,
                .receive_packets = RMC_PACKETS_AHEAD,
                .pull_most = PULL_MOST,
                .reliable = true,
            },
        .library = library,
        .poller = opts->poller,
        .id = opts->id,
        .watches = {{.fd = -1}, {.fd = -1}},
        .timer.fd = -1,
        .timer_ns = RMC_NEVER,
        .check_ns = RMC_NEVER,
    };
    rmc_list_t *lists[] = {&fabric->shared.posted, &fabric->completed, &fabric->finished,
                           &fabric->due,           &fabric->waiting,   &fabric->checked,
                           &fabric->initiators,    &fabric->closing};
    for (size_t i = 0; i < RMC_COUNT(lists); i++)
        rmc_list_init(lists[i]);
    for (rmc_pool_kind_t kind = 0; kind < RMC_POOL_COUNT; kind++)
        rmc_pool_init(&fabric->pools[kind], &fabric->device, kind);
    return fabric;
}

/* A provider that fails gives way to the next. The fault that is reported is the best one's. */
static int create(const rmc_fabric_library_t *library, const rmc_fabric_opts_t *opts,
                  rmc_transport_t **out, rmc_error_t *error)
{
    const rmc_provider_t *provider;
    struct fi_info *info;
    char first_cause[RMC_CAUSE_MAX];
    char later_cause[RMC_CAUSE_MAX];
    int first_error = 0;

    for (size_t cursor = 0; (provider = rmc_provider_next(opts, &cursor, &info)) != NULL;) {
        rmc_fabric_t *fabric = allocate(library, opts);
        if (fabric == NULL) {
            fi_freeinfo(info);
            return rmc_fail(error, RMC_ENOMEM, "out of memory");
        }
        int rc =
            open_parts(fabric, opts, provider, info, first_error == 0 ? first_cause : later_cause);
        if (rc != 0) {
            destroy(&fabric->transport);
            first_error = first_error != 0 ? first_error : rc;
            continue;
        }
        if (first_error != 0) {
            snprintf(fabric->warning, sizeof fabric->warning, "the fabric uses %.32s, since %s",
                     fabric->transport.device, first_cause);
            fabric->transport.warning = fabric->warning;
        }
        *out = &fabric->transport;
        return 0;
    }
    if (first_error == 0)
        return rmc_provider_fail_missing(opts, error);
    return rmc_fail(error, first_error == -FI_ENOMEM ? RMC_ENOMEM : RMC_ESYSTEM, "libfabric's %s",
                    first_cause);
}

static uint64_t version(void)
{
    return RMC_FABRIC_VERSION;
}

RMC_API const rmc_fabric_plugin_t rmc_fabric_plugin = {.version = version, .create = create};
