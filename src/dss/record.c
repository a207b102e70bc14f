#include "dss/record.h"

#include <stdlib.h>
#include <string.h>

enum { RECORD_DEPTH = 2 }; /* the tag and the list */

static int write_fields(const rmc_registry_t *registry, rmc_buffer_t *out,
                        const rmc_type_info_t *info, const void *value)
{
    /* The list has no stated length, so that a type need not declare how many fields it has. */
    static const uint8_t begin[] = {RMC_CBOR_TAG + RMC_CBOR_IMMEDIATE, RMC_CBOR_TAG_OBJECT,
                                    RMC_CBOR_LIST + RMC_CBOR_INDEFINITE};
    static const uint8_t end[] = {RMC_CBOR_BREAK};
    int rc = rmc_buffer_append(out, begin, sizeof(begin));
    if (rc == 0)
        rc = rmc_pack_string(out, info->def.name);
    if (rc == 0)
        rc = info->def.pack(registry, out, value);
    return rc != 0 ? rc : rmc_buffer_append(out, end, sizeof(end));
}

/* A callback may leave a list short of items, or nest too deeply. The sender should learn that,
 * and not each receiver. */
static int check_readable(const rmc_buffer_t *out, size_t start)
{
    rmc_buffer_t record = *out;
    record.position = start;
    int rc = rmc_cbor_skip(&record, out->depth);
    if (rc == RMC_EDEPTH)
        return rc;
    return rc == 0 && rmc_buffer_left(&record) == 0 ? 0 : RMC_EMALFORMED;
}

int rmc_record_write(const rmc_registry_t *registry, rmc_buffer_t *out, const rmc_type_info_t *info,
                     const void *value)
{
    /* This also stops a value that refers to itself. */
    if (out->depth + RECORD_DEPTH > RMC_DSS_MAX_DEPTH)
        return RMC_EDEPTH;
    size_t start = out->size;
    out->depth += RECORD_DEPTH;
    int rc = write_fields(registry, out, info, value);
    out->depth -= RECORD_DEPTH;
    bool outermost = out->depth < RECORD_DEPTH;
    return rc == 0 && outermost ? check_readable(out, start) : rc;
}

int rmc_record_open(rmc_buffer_t *in, rmc_buffer_t *fields)
{
    rmc_cbor_head_t head;
    size_t count;
    int rc = rmc_cbor_read(in, &head);
    if (rc != 0)
        return rc;
    if (!rmc_cbor_is_tag(head, RMC_CBOR_TAG_OBJECT))
        return RMC_ETYPE;

    /* Checking the whole record here also bounds how deeply callbacks can recurse into it. */
    rc = rmc_cbor_expect(in, RMC_CBOR_LIST, &head);
    return rc != 0 ? rc : rmc_cbor_contents(in, head, 1, fields, &count);
}

static int expect_type_name(rmc_buffer_t *fields, const char *expected)
{
    rmc_bytes_t name;
    void *joined;
    int rc = rmc_cbor_text(fields, &name, &joined);
    if (rc != 0)
        return rc == RMC_ENOMEM ? rc : RMC_ETYPE;

    int order = rmc_bytes_compare(name, (rmc_bytes_t){expected, strlen(expected)});
    free(joined);
    return order == 0 ? 0 : RMC_ETYPE;
}

int rmc_record_read(const rmc_registry_t *registry, rmc_buffer_t *in, const rmc_type_info_t *info,
                    void *value)
{
    rmc_buffer_t fields;
    int rc = rmc_record_open(in, &fields);
    if (rc == 0)
        rc = expect_type_name(&fields, info->def.name);
    if (rc != 0)
        return rc;

    memset(value, 0, info->def.size);
    rc = info->def.unpack(registry, &fields, value);
    if (rc == RMC_EEND || (rc == 0 && rmc_buffer_left(&fields) > 0))
        rc = RMC_ETYPE;
    if (rc != 0)
        rmc_type_release(registry, info, value, 1);
    return rc;
}
