#include "engine/backing.h"

#include <rmcast/error.h>
#include <stdlib.h>

int rmc_backing_create(rmc_memory_t *memory, uint64_t size, rmc_backing_t **out)
{
    rmc_backing_t *backing = malloc(sizeof *backing);
    if (backing == NULL)
        return RMC_ENOMEM;

    *backing = (rmc_backing_t){.memory = memory, .references = 1};
    int rc = memory->create(memory, size, &backing->ring);
    if (rc != 0) {
        free(backing);
        return rc;
    }
    *out = backing;
    return 0;
}

rmc_backing_t *rmc_backing_ref(rmc_backing_t *backing)
{
    backing->references++;
    return backing;
}

int rmc_backing_expose(rmc_backing_t *backing, rmc_port_t *port, unsigned rights)
{
    if (backing->exposure != NULL)
        return 0;
    backing->port = port;
    return rmc_port_expose(port, backing->ring.bytes, backing->ring.size, rights,
                           &backing->exposure, &backing->remote);
}

const rmc_backing_t *rmc_backing_for_reads(rmc_backing_t *log, rmc_port_t *port)
{
    if (port->sealed && log->sealed == NULL &&
        rmc_backing_create(log->memory, log->ring.size, &log->sealed) != 0)
        return NULL;

    rmc_backing_t *source = port->sealed ? log->sealed : log;
    return rmc_backing_expose(source, port, RMC_PEERS_READ) == 0 ? source : NULL;
}

static void revoke_exposure(rmc_backing_t *backing)
{
    if (backing->exposure != NULL)
        backing->port->transport->pull->revoke(backing->port->transport, backing->exposure);
    backing->exposure = NULL;
}

void rmc_backing_end_reads(rmc_backing_t *backing)
{
    revoke_exposure(backing);
    if (backing->sealed != NULL) {
        revoke_exposure(backing->sealed);
        backing->memory->clear(backing->memory, &backing->sealed->ring);
    }
}

void rmc_backing_clear(rmc_backing_t *backing)
{
    /* A network card would go on using the old pages. */
    rmc_backing_end_reads(backing);
    backing->memory->clear(backing->memory, &backing->ring);
}

void rmc_backing_unref(rmc_backing_t *backing)
{
    while (backing != NULL && --backing->references == 0) {
        rmc_backing_t *next = backing->next;
        rmc_backing_unref(backing->sealed);
        backing->sealed = NULL;
        bool under_read = backing->late_reader == RMC_LATE_BY_RDMA && backing->port != NULL;
        if (under_read || backing->late_reader == RMC_LATE_BY_MAPPING)
            revoke_exposure(backing);
        else
            rmc_backing_clear(backing);
        /* A provider that works in software goes on serving a read that it has begun. */
        if (backing->port != NULL)
            rmc_port_retire_ring(backing->port, &backing->ring, under_read);
        else
            backing->memory->destroy(backing->memory, &backing->ring);
        free(backing);
        backing = next;
    }
}

void rmc_backing_abandon(rmc_backing_t *backing, rmc_late_reader_t how)
{
    for (; backing != NULL; backing = backing->next)
        backing->late_reader = (rmc_late_reader_t)rmc_max(backing->late_reader, how);
}
