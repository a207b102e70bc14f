/* The public calls for CBOR's own shapes: null, booleans, lists, maps and tags. */
#include "dss/cbor.h"

int rmc_skip(rmc_buffer_t *buffer)
{
    size_t start = buffer->position;
    return rmc_buffer_end_read(buffer, start, rmc_cbor_skip(buffer, 0));
}

int rmc_pack_null(rmc_buffer_t *buffer)
{
    return rmc_cbor_write(buffer, RMC_CBOR_SIMPLE, RMC_CBOR_NULL);
}

int rmc_pack_bool(rmc_buffer_t *buffer, bool value)
{
    return rmc_cbor_write(buffer, RMC_CBOR_SIMPLE, value ? RMC_CBOR_TRUE : RMC_CBOR_FALSE);
}

int rmc_pack_list(rmc_buffer_t *buffer, size_t count)
{
    return rmc_cbor_write(buffer, RMC_CBOR_LIST, count);
}

int rmc_pack_map(rmc_buffer_t *buffer, size_t pairs)
{
    return rmc_cbor_write(buffer, RMC_CBOR_MAP, pairs);
}

int rmc_pack_tag(rmc_buffer_t *buffer, uint64_t tag)
{
    return rmc_cbor_write(buffer, RMC_CBOR_TAG, tag);
}

int rmc_unpack_null(rmc_buffer_t *buffer)
{
    size_t start = buffer->position;
    rmc_cbor_head_t head;
    int rc = rmc_cbor_read(buffer, &head);
    if (rc == 0 && !rmc_cbor_is_simple(head, RMC_CBOR_NULL))
        rc = RMC_ETYPE;
    return rmc_buffer_end_read(buffer, start, rc);
}

int rmc_unpack_bool(rmc_buffer_t *buffer, bool *value)
{
    size_t start = buffer->position;
    rmc_cbor_head_t head;
    int rc = rmc_cbor_read(buffer, &head);
    if (rc == 0 && !rmc_cbor_is_bool(head))
        rc = RMC_ETYPE;
    if (rc == 0)
        *value = head.argument == RMC_CBOR_TRUE;
    return rmc_buffer_end_read(buffer, start, rc);
}

int rmc_unpack_tag(rmc_buffer_t *buffer, uint64_t *tag)
{
    size_t start = buffer->position;
    rmc_cbor_head_t head;
    int rc = rmc_cbor_expect(buffer, RMC_CBOR_TAG, &head);
    if (rc == 0)
        *tag = head.argument;
    return rmc_buffer_end_read(buffer, start, rc);
}

static int borrow_container(rmc_buffer_t *buffer, unsigned major, rmc_buffer_t *items,
                            size_t *count)
{
    size_t start = buffer->position;
    rmc_cbor_head_t head;
    int rc = rmc_cbor_expect(buffer, major, &head);
    if (rc == 0)
        rc = rmc_cbor_contents(buffer, head, 0, items, count);
    return rmc_buffer_end_read(buffer, start, rc);
}

int rmc_borrow_list(rmc_buffer_t *buffer, rmc_buffer_t *items, size_t *count)
{
    return borrow_container(buffer, RMC_CBOR_LIST, items, count);
}

int rmc_borrow_map(rmc_buffer_t *buffer, rmc_buffer_t *items, size_t *pairs)
{
    return borrow_container(buffer, RMC_CBOR_MAP, items, pairs);
}
