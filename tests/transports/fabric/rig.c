#include "transports/fabric/rig.h"

#include "transports/os.h"
#include "transports/udp/address.h"

#include <dlfcn.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

side_t sides[RIG_SIDES];
unsigned rig_completed;

#define FIRST_ID 1000U

typedef struct label {
    uint32_t number;
    uint8_t from;
    uint8_t traffic_class;
} label_t;

static void on_packet(rmc_adapter_t *adapter, const rmc_packet_meta_t *meta, const uint8_t *bytes,
                      size_t size)
{
    side_t *side = (side_t *)adapter;
    label_t label;
    bool intact = true;

    memcpy(&label, bytes, sizeof label);
    for (size_t i = sizeof label; i < size; i++)
        intact &= bytes[i] == (uint8_t)(label.number + i);
    if (!intact || memcmp(meta->from.host, &sides[label.from].id, sizeof side->id) != 0)
        cr_assert_fail("packet %u is damaged, or from the wrong address", label.number);

    uint32_t *next = &side->next[label.from][label.traffic_class];
    side->out_of_order += label.number != *next;
    side->gaps += label.number > *next;
    *next = (uint32_t)rmc_max(*next, label.number + 1);
    side->received++;
}

static bool *unreachable(side_t *side, const rmc_address_t *address)
{
    uint64_t id;

    memcpy(&id, address->host, sizeof id);
    return &side->unreachable[id - FIRST_ID];
}

static void on_unreachable(rmc_adapter_t *adapter, const rmc_address_t *address, const char *cause)
{
    side_t *side = (side_t *)adapter;

    *unreachable(side, address) = true;
    side->reports++;
    snprintf(side->cause, sizeof side->cause, "%s", cause);
}

static void on_reachable(rmc_adapter_t *adapter, const rmc_address_t *address)
{
    cr_assert(*unreachable((side_t *)adapter, address), "a peer is reachable twice");
    *unreachable((side_t *)adapter, address) = false;
}

static const rmc_fabric_library_t library = {on_packet, on_unreachable, on_reachable,
                                             rmc_poller_add, rmc_poller_close};

int rig_create(int index, const char *provider, rmc_error_t *error)
{
    side_t *side = &sides[index];
    rmc_fabric_settings_t settings = {(char *)provider};
    rmc_fabric_opts_t opts = {&settings, &side->poller, FIRST_ID + index, "lo", {{0}, 0, 0}};

    /* The library's loader would undo these handlers. */
    setenv("IPATH_NO_BACKTRACE", "1", 1);
    void *handle = dlopen(RMC_BINARY_DIR "/librmcast-fabric.so.1", RTLD_NOW | RTLD_NODELETE);
    cr_assert_not_null(handle, "%s", dlerror());
    const rmc_fabric_plugin_t *plugin = dlsym(handle, RMC_FABRIC_ENTRY);
    dlclose(handle);

    *side = (side_t){.id = opts.id};
    cr_assert(rmc_address_parse("127.0.0.1", &opts.address));
    cr_assert_eq(rmc_poller_init(&side->poller), 0);
    int rc = plugin->create(&library, &opts, &side->transport, error);
    if (rc != 0) {
        rmc_poller_fini(&side->poller);
        return rc;
    }
    side->transport->adapter = (rmc_adapter_t *)side;
    side->fabric = rmc_fabric_of(side->transport);
    return 0;
}

void rig_open(int count, bool lossy)
{
    rmc_error_t error;

    for (int i = 0; i < count; i++) {
        cr_assert_eq(rig_create(i, shim_has("psm3") ? "psm3" : NULL, &error), 0, "%s", error.text);
        cr_assert_null(sides[i].transport->warning, "%s", sides[i].transport->warning);
        rig_shim(i)->errors &= lossy;
    }
}

void rig_destroy(int side)
{
    if (sides[side].transport == NULL)
        return;
    sides[side].transport->ops->destroy(sides[side].transport);
    sides[side].transport = NULL;
    rmc_poller_fini(&sides[side].poller);
}

void rig_close(void)
{
    for (int i = 0; i < RIG_SIDES; i++)
        rig_destroy(i);
}

rmc_address_t rig_locate(int from, int to)
{
    rmc_transport_t *transport = sides[from].transport;
    rmc_address_t address;

    cr_assert_eq(
        transport->ops->locate(transport, sides[to].id, &sides[to].transport->locator, &address),
        0);
    return address;
}

void rig_disconnect(int from, int to)
{
    rmc_address_t address = rmc_fabric_peer_address(sides[to].id);
    sides[from].transport->ops->disconnect(sides[from].transport, &address);
}

void rig_open_linked(int count, bool lossy)
{
    rig_open(count, lossy);
    for (int i = 0; i < count * count; i++) {
        if (i / count != i % count)
            rig_locate(i / count, i % count);
    }
}

void rig_send(int from, int to, rmc_traffic_class_t traffic_class, size_t size)
{
    static uint8_t bytes[RMC_MESSAGE_MAX];
    label_t label = {sides[from].sent[to][traffic_class]++, (uint8_t)from, (uint8_t)traffic_class};
    rmc_address_t address = rmc_fabric_peer_address(sides[to].id);
    rmc_packet_batch_t batch = {.to = &address,
                                .traffic_class = traffic_class,
                                .bytes = bytes,
                                .size = size,
                                .segment = size};

    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)(label.number + i);
    memcpy(bytes, &label, sizeof label);
    if (sides[from].transport->ops->send(sides[from].transport, &batch) != size)
        cr_assert_fail("send left some of a batch");
}

void rig_exchange(int a, int b)
{
    rig_send(a, b, RMC_CLASS_DATA, 100);
    rig_send(b, a, RMC_CLASS_DATA, 100);
    RIG_UNTIL(sides[b].next[a][RMC_CLASS_DATA] == sides[a].sent[b][RMC_CLASS_DATA] &&
              sides[a].next[b][RMC_CLASS_DATA] == sides[b].sent[a][RMC_CLASS_DATA]);
}

rmc_fabric_peer_t *rig_peer(int from, int to)
{
    return rmc_map_get(&sides[from].fabric->peers, sides[to].id);
}

shim_t *rig_shim(int side)
{
    return shim_of_fabric(sides[side].fabric->device.fabric);
}

bool rig_has_connections(void)
{
    return rmc_device_has_connections(&sides[0].fabric->device);
}

bool rig_is_real_verbs(void)
{
    return strcmp(sides[0].transport->device, "verbs") == 0 && rig_shim(0)->model == SHIM_REAL;
}

size_t rig_count_slabs(int side)
{
    size_t count = 0;

    for (size_t i = 0; i < RMC_POOL_COUNT; i++)
        count += sides[side].fabric->pools[i].slab_count;
    return count;
}

int rig_expose(int side, void *bytes, size_t size, unsigned rights, rmc_exposure_t **exposure,
               rmc_remote_t *remote)
{
    rmc_transport_t *transport = sides[side].transport;
    return transport->pull->expose(transport, bytes, size, rights, exposure, remote);
}

void rig_revoke(int side, rmc_exposure_t *exposure)
{
    sides[side].transport->pull->revoke(sides[side].transport, exposure);
}

static void on_done(rmc_transfer_t *transfer, int status)
{
    rig_access_t *access = RMC_OWNER(transfer, rig_access_t, transfer);

    cr_assert_eq(access->order, 0, "done ran twice");
    access->status = status;
    access->order = ++rig_completed;
}

void rig_start(rig_access_t *access, int to, rmc_transfer_t transfer)
{
    rmc_transport_t *transport = sides[0].transport;
    rmc_address_t peer = rmc_fabric_peer_address(sides[to].id);

    *access = (rig_access_t){.transfer = transfer};
    access->transfer.done = on_done;
    cr_assert_eq(transport->pull->transfer(transport, &peer, &access->transfer), 0);
    cr_assert_eq(access->order, 0, "done ran inside the call");
}

int rig_transfer(int to, rmc_transfer_t transfer)
{
    rig_access_t access;

    rig_start(&access, to, transfer);
    RIG_UNTIL(access.order != 0);
    return access.status;
}

uint64_t rig_now_ns(void)
{
    return rmc_clock_ns(CLOCK_MONOTONIC);
}

int rig_step(uint64_t until_ns)
{
    struct pollfd watched[RIG_SIDES];
    uint64_t due_ns[RIG_SIDES];
    int turns = 0;

    for (int i = 0; i < RIG_SIDES; i++) {
        rmc_transport_t *transport = sides[i].stopped ? NULL : sides[i].transport;
        watched[i] = (struct pollfd){transport != NULL ? sides[i].poller.fd : -1, POLLIN, 0};
        due_ns[i] = transport != NULL ? transport->ops->arm(transport, rig_now_ns()) : RMC_NEVER;
        until_ns = rmc_min(until_ns, due_ns[i]);
    }
    struct timespec left = rmc_ns_timespec(rmc_excess(until_ns, rig_now_ns()));
    ppoll(watched, RIG_SIDES, &left, NULL);
    for (int i = 0; i < RIG_SIDES; i++) {
        if (watched[i].revents == 0 && due_ns[i] > rig_now_ns())
            continue;
        rmc_poller_run(&sides[i].poller);
        sides[i].transport->ops->progress(sides[i].transport, rig_now_ns());
        turns++;
    }
    return turns;
}

void rig_check_time(uint64_t give_up_ns, int line, const char *condition)
{
    if (rig_now_ns() >= give_up_ns)
        cr_assert_fail("line %d: gave up waiting for %s", line, condition);
}

int rig_run_for(uint64_t span_ns)
{
    int turns = 0;

    for (uint64_t until_ns = rig_now_ns() + span_ns; rig_now_ns() < until_ns;)
        turns += rig_step(until_ns);
    return turns;
}
