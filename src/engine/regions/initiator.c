/* The side that puts and gets. */
#include "engine/regions/courier.h"

#include <stdlib.h>

typedef struct grant {
    uint64_t key;
    uint64_t size;
    unsigned rights;
    rmc_remote_t remote;
    uint32_t transfers; /* under way */
    bool recalled;
} grant_t;

/* What the program hears of an access. A transport may keep the rest for longer. */
typedef struct outcome {
    rmc_queued_event_t queued_event;
    rmc_regions_t *regions;
    rmc_access_t access;
    rmc_access_fn done;
    void *arg;
} outcome_t;

typedef struct access {
    rmc_list_t in_courier;
    rmc_courier_t *courier; /* NULL once abandoned to the transport */
    outcome_t *outcome;
    rmc_errand_t errand;
    grant_t *grant; /* while its transfer is under way */
    rmc_transfer_t transfer;
} access_t;

static void tell_program(rmc_queued_event_t *queued_event, rmc_dispatcher_t *dispatcher)
{
    outcome_t *outcome = RMC_OWNER(queued_event, outcome_t, queued_event);

    outcome->regions->accesses--;
    if (dispatcher == NULL || outcome->done == NULL)
        return;
    rmc_dispatch_enter(dispatcher);
    outcome->done(&outcome->access, outcome->arg);
    rmc_dispatch_leave(dispatcher);
}

static void report(access_t *access, int status)
{
    outcome_t *outcome = access->outcome;

    if (outcome == NULL)
        return;
    access->outcome = NULL;
    outcome->access.status = status;
    rmc_engine_post(outcome->regions->engine, &(rmc_queued_event_t *){&outcome->queued_event});
}

static void forget(access_t *access)
{
    rmc_map_remove(&access->courier->accesses, access->errand.letter.access, access);
    rmc_list_remove(&access->in_courier);
    rmc_list_remove(&access->errand.in_courier);
    access->courier = NULL;
}

static void finish(access_t *access, int status)
{
    forget(access);
    report(access, status);
    free(access);
}

static void return_if_unused(rmc_courier_t *courier, grant_t *grant)
{
    if (!grant->recalled || grant->transfers > 0)
        return;
    rmc_courier_post(courier, RMC_LETTER_RETURN, &(rmc_letter_t){.key = grant->key});
    rmc_map_remove(&courier->grants, grant->key, grant);
    free(grant);
}

static void start_next(rmc_courier_t *courier);

static void on_transfer(rmc_transfer_t *transfer, int status)
{
    access_t *access = RMC_OWNER(transfer, access_t, transfer);
    rmc_courier_t *courier = access->courier;
    grant_t *grant = access->grant;

    if (courier == NULL) {
        report(access,
               status == 0 && !(access->errand.letter.flags & RMC_DOORBELL) ? 0 : RMC_EPEER);
        free(access);
        return;
    }
    access->grant = NULL;
    if (status != 0) {
        /* The fabric has failed, so the access goes by letter instead. */
        rmc_courier_add(courier, &access->errand);
    } else if (access->errand.letter.flags & RMC_DOORBELL) {
        /* A letter whose bytes are all behind it only rings. */
        access->errand.letter.at = access->errand.letter.size;
        rmc_courier_add(courier, &access->errand);
    } else {
        finish(access, 0);
    }
    grant->transfers--;
    return_if_unused(courier, grant);
    start_next(courier);
}

/* Whatever cannot go by RDMA goes by letter, and the target then gives the reason. */
static bool start_transfer(access_t *access)
{
    rmc_peer_t *peer = access->courier->peer;
    rmc_transport_t *transport = peer->data_port->transport;
    const rmc_letter_t *letter = &access->errand.letter;
    const rmc_access_t *wanted = &access->outcome->access;
    grant_t *grant = rmc_map_get(&access->courier->grants, letter->key);

    if (grant == NULL || grant->recalled || letter->size == 0 ||
        !rmc_port_allows_rma(peer->data_port) ||
        rmc_access_check(grant->size, grant->rights, letter, wanted->is_put ? RMC_WRITE : RMC_READ))
        return false;
    access->transfer = (rmc_transfer_t){
        .write = wanted->is_put,
        .bytes = wanted->data,
        .size = wanted->size,
        .remote = {grant->remote.key, grant->remote.address + letter->offset},
        .done = on_transfer,
    };
    if (transport->pull->transfer(transport, &peer->data_address, &access->transfer) != 0)
        return false;
    peer->engine->stats.accesses_by_rdma++;
    access->grant = grant;
    grant->transfers++;
    return true;
}

static void start_next(rmc_courier_t *courier)
{
    RMC_LIST_EACH (access_t, access, &courier->waiting, in_courier) {
        if ((access->errand.letter.flags & RMC_ORDERED) && !rmc_list_empty(&courier->running))
            return;
        rmc_list_remove(&access->in_courier);
        rmc_list_append(&courier->running, &access->in_courier);
        if (!start_transfer(access))
            rmc_courier_add(courier, &access->errand);
    }
}

int rmc_regions_start(rmc_regions_t *regions, const rmc_access_request_t *request)
{
    rmc_handle_fields_t handle = rmc_handle_read(request->handle);
    rmc_peer_t *peer = rmc_peer_reach(regions->engine, &handle.owner);
    if (peer == NULL)
        return RMC_EPEER;

    rmc_courier_t *courier = rmc_courier_for(regions, peer);
    access_t *access = malloc(sizeof *access);
    outcome_t *outcome = malloc(sizeof *outcome);
    uint64_t id = regions->next_access++;
    if (courier == NULL || access == NULL || outcome == NULL ||
        rmc_map_put(&courier->accesses, id, access) != 0) {
        free(access);
        free(outcome);
        return RMC_ENOMEM;
    }

    const rmc_access_t *wanted = &request->access;
    *outcome = (outcome_t){{.run = tell_program}, regions, *wanted, request->done, request->arg};
    outcome->access.peer = peer->name;
    *access = (access_t){
        .courier = courier,
        .outcome = outcome,
        .errand = {.kind = wanted->is_put ? RMC_LETTER_PUT : RMC_LETTER_GET,
                   .letter = {id, handle.key, wanted->offset, wanted->size,
                              .flags = request->flags},
                   .bytes = wanted->is_put ? wanted->data : NULL},
    };
    regions->accesses++;
    rmc_list_append(&courier->waiting, &access->in_courier);
    start_next(courier);
    return 0;
}

static void on_grant(rmc_courier_t *courier, const rmc_letter_t *letter)
{
    if (!rmc_port_allows_rma(courier->peer->data_port) ||
        courier->grants.count >= RMC_REGIONS_MAX ||
        rmc_map_get(&courier->grants, letter->key) != NULL)
        return;
    grant_t *grant = malloc(sizeof *grant);
    if (grant == NULL || rmc_map_put(&courier->grants, letter->key, grant) != 0) {
        free(grant);
        return;
    }
    *grant = (grant_t){letter->key, letter->size, letter->flags, letter->remote, 0, false};
}

static void on_recall(rmc_courier_t *courier, uint64_t key)
{
    grant_t *grant = rmc_map_get(&courier->grants, key);

    if (grant == NULL) {
        rmc_courier_post(courier, RMC_LETTER_RETURN, &(rmc_letter_t){.key = key});
        return;
    }
    grant->recalled = true;
    return_if_unused(courier, grant);
}

void rmc_initiator_read(rmc_courier_t *courier, rmc_letter_kind_t kind, const rmc_letter_t *letter,
                        const uint8_t *bytes, size_t size)
{
    access_t *access = rmc_map_get(&courier->accesses, letter->access);

    if (kind == RMC_LETTER_GRANT) {
        on_grant(courier, letter);
    } else if (kind == RMC_LETTER_RECALL) {
        on_recall(courier, letter->key);
    } else if (access == NULL || access->grant != NULL) {
        return;
    } else if (kind == RMC_LETTER_DONE) {
        finish(access, -(int)rmc_min(letter->status, INT32_MAX));
        start_next(courier);
    } else {
        const rmc_access_t *wanted = &access->outcome->access;
        if (wanted->is_put || size == 0 || size > rmc_excess(wanted->size, letter->at))
            rmc_peer_break(courier->peer);
        else
            memcpy((uint8_t *)wanted->data + letter->at, bytes, size);
    }
}

void rmc_initiator_abandon(rmc_courier_t *courier, int status)
{
    rmc_list_splice(&courier->running, &courier->waiting);
    RMC_LIST_EACH (access_t, access, &courier->running, in_courier) {
        if (access->grant == NULL) {
            finish(access, status);
            continue;
        }
        /* The transport still has the caller's memory, and says when it lets go. At a close it is
         * too late to wait for that, but it is done before the close returns. */
        forget(access);
        if (status == RMC_ECLOSED)
            report(access, status);
    }
    rmc_map_fini(&courier->accesses, NULL);
    rmc_map_fini(&courier->grants, free);
}
