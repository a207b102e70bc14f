/* The services' messages are DSS buffers. The first error sticks, so that a message is written or
 * read field by field and checked once. docs/protocol.md lists the fields. */
#ifndef RMC_SERVICES_WIRE_H
#define RMC_SERVICES_WIRE_H

#include <rmcast/rmcast.h>
#include <string.h>

/* The tags of those messages. */
enum {
    RMC_WIRE_CONTRIBUTE = 20,
    RMC_WIRE_RELEASE,
    RMC_WIRE_FAIL,
    RMC_WIRE_DEPARTED,
    RMC_WIRE_SEARCH,
    RMC_WIRE_PRESENT,
    RMC_WIRE_REQUEST,
    RMC_WIRE_ASK,
    RMC_WIRE_REPLY,
    RMC_WIRE_ACCEPT,
    RMC_WIRE_FILE_RESULT,
    RMC_WIRE_RESTART,
    RMC_WIRE_REPLIES,
    RMC_WIRE_REMIND,
    RMC_WIRE_FILE_NEEDS,
    RMC_WIRE_END,
};

typedef struct rmc_wire {
    rmc_buffer_t buffer;
    int status;
} rmc_wire_t;

static inline void rmc_wire_keep_error(rmc_wire_t *wire, int rc)
{
    if (wire->status == 0)
        wire->status = rc;
}

static inline void rmc_wire_put(rmc_wire_t *wire, uint64_t number)
{
    rmc_wire_keep_error(wire, rmc_pack_uint64(&wire->buffer, number));
}

static inline void rmc_wire_put_status(rmc_wire_t *wire, int status)
{
    rmc_wire_keep_error(wire, rmc_pack_int32(&wire->buffer, status));
}

static inline void rmc_wire_put_bytes(rmc_wire_t *wire, const void *data, size_t size)
{
    rmc_wire_keep_error(wire, rmc_pack_bytes(&wire->buffer, data, size));
}

/* Appends bytes as they are: packed items, or a tail that lasts to the end of the message. */
static inline void rmc_wire_put_rest(rmc_wire_t *wire, const void *data, size_t size)
{
    rmc_buffer_t rest;
    rmc_buffer_view(&rest, data, size);
    rmc_wire_keep_error(wire, rmc_buffer_copy_payload(&wire->buffer, &rest));
}

static inline rmc_wire_t rmc_wire_view(rmc_bytes_t bytes)
{
    rmc_wire_t wire = {.status = 0};
    rmc_buffer_view(&wire.buffer, bytes.data, bytes.size);
    return wire;
}

static inline uint64_t rmc_wire_get(rmc_wire_t *wire)
{
    uint64_t number = 0;
    rmc_wire_keep_error(wire, rmc_unpack_uint64(&wire->buffer, &number));
    return number;
}

static inline int rmc_wire_get_status(rmc_wire_t *wire)
{
    int32_t status = 0;
    rmc_wire_keep_error(wire, rmc_unpack_int32(&wire->buffer, &status));
    return status <= 0 ? status : RMC_EPROTO;
}

static inline rmc_bytes_t rmc_wire_get_bytes(rmc_wire_t *wire)
{
    rmc_bytes_t bytes = {"", 0};
    rmc_wire_keep_error(wire, rmc_borrow_bytes(&wire->buffer, &bytes.data, &bytes.size));
    return bytes;
}

static inline void rmc_wire_put_name(rmc_wire_t *wire, const rmc_name_t *name)
{
    rmc_wire_put(wire, name->rank);
    rmc_wire_put_bytes(wire, &name->incarnation, sizeof name->incarnation);
}

static inline rmc_name_t rmc_wire_get_name(rmc_wire_t *wire, const char *job)
{
    rmc_name_t name = {.job = job, .rank = (uint32_t)rmc_wire_get(wire)};
    rmc_bytes_t incarnation = rmc_wire_get_bytes(wire);

    if (incarnation.size == sizeof name.incarnation)
        memcpy(&name.incarnation, incarnation.data, incarnation.size);
    else
        rmc_wire_keep_error(wire, RMC_EPROTO);
    return name;
}

static inline rmc_bytes_t rmc_wire_rest(const rmc_wire_t *wire)
{
    rmc_bytes_t rest;
    rest.data = rmc_buffer_unread(&wire->buffer, &rest.size);
    return rest;
}

#endif
