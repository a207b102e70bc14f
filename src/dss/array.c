/* Arrays: numbers go in bulk as typed arrays, and everything else as a list. */
#include <stdlib.h>
#include <string.h>

#include "dss/type.h"

static int write_list(const rmc_registry_t *registry, rmc_buffer_t *out,
                      const rmc_type_info_t *info, const uint8_t *values, size_t count)
{
    size_t start = out->size;
    int rc = rmc_pack_list(out, count);
    out->depth++;
    for (size_t i = 0; rc == 0 && i < count; i++)
        rc = rmc_type_pack(registry, out, info, values + i * info->def.size);
    out->depth--;
    if (rc != 0)
        out->size = start;
    return rc;
}

int rmc_type_pack_array(const rmc_registry_t *registry, rmc_buffer_t *buffer,
                        const rmc_type_info_t *info, const void *values, size_t count)
{
    size_t size;
    if ((values == NULL && count > 0) || __builtin_mul_overflow(count, info->def.size, &size))
        return RMC_EINVAL;
    if (info->shape != RMC_SHAPE_NUMBER)
        return write_list(registry, buffer, info, values, count);
    uint64_t tag =
        info->def.id == RMC_TYPE_BYTE ? RMC_CBOR_UNTAGGED : rmc_typed_array_tag(info->format);
    return rmc_cbor_write_string(buffer, tag, RMC_CBOR_BYTES, (rmc_bytes_t){values, size});
}

static bool is_native(const rmc_typed_array_t *array, rmc_format_t format)
{
    return array->format.kind == format.kind && array->format.width == format.width &&
           !array->format.swapped;
}

static int store_numbers(const rmc_typed_array_t *array, rmc_format_t format, uint8_t *values)
{
    if (array->count > 0 && is_native(array, format)) {
        memcpy(values, array->elements, array->count * format.width);
        return 0;
    }
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < array->count; i++)
        rc = rmc_number_store(rmc_typed_array_at(array, i), format, values + i * format.width);
    return rc;
}

static int read_typed(rmc_buffer_t *in, rmc_cbor_head_t head, rmc_format_t format, void *values,
                      size_t capacity, size_t *count)
{
    rmc_typed_array_t array;
    void *joined = NULL;
    int rc = rmc_typed_array_finish(in, head, &array, &joined);
    if (rc == 0) {
        *count = array.count;
        rc = array.count > capacity ? RMC_ENOSPACE : store_numbers(&array, format, values);
    }
    free(joined);
    return rc;
}

static int read_list(const rmc_registry_t *registry, rmc_buffer_t *in, rmc_cbor_head_t head,
                     const rmc_type_info_t *info, uint8_t *values, size_t capacity, size_t *count)
{
    rmc_buffer_t items;
    int rc = rmc_cbor_contents(in, head, 0, &items, count);
    if (rc != 0)
        return rc;
    if (*count > capacity)
        return RMC_ENOSPACE;
    for (size_t i = 0; i < *count; i++) {
        rc = rmc_type_unpack(registry, &items, info, values + i * info->def.size);
        if (rc != 0) {
            rmc_type_release(registry, info, values, i);
            return rc;
        }
    }
    return 0;
}

int rmc_type_unpack_array(const rmc_registry_t *registry, rmc_buffer_t *buffer,
                          const rmc_type_info_t *info, void *values, size_t *count)
{
    if (values == NULL && *count > 0)
        return RMC_EINVAL;

    size_t start = buffer->position;
    size_t found = 0;
    rmc_cbor_head_t head;
    int rc = rmc_cbor_read(buffer, &head);
    if (rc == 0 && head.major == RMC_CBOR_LIST)
        rc = read_list(registry, buffer, head, info, values, *count, &found);
    else if (rc == 0 && info->shape == RMC_SHAPE_NUMBER)
        rc = read_typed(buffer, head, info->format, values, *count, &found);
    else if (rc == 0)
        rc = RMC_ETYPE;
    if (rc == 0 || rc == RMC_ENOSPACE)
        *count = found;
    return rmc_buffer_end_read(buffer, start, rc);
}

int rmc_borrow_array(rmc_buffer_t *buffer, rmc_type_t type, const void **values, size_t *count)
{
    const rmc_type_info_t *info = rmc_type_basic(type);
    if (info == NULL || info->shape != RMC_SHAPE_NUMBER)
        return RMC_EINVAL;

    size_t start = buffer->position;
    rmc_cbor_head_t head;
    rmc_typed_array_t array;
    int rc = rmc_cbor_read(buffer, &head);
    if (rc == 0)
        rc = rmc_typed_array_finish(buffer, head, &array, NULL);
    if (rc == 0 && !is_native(&array, info->format))
        rc = RMC_ETYPE;
    if (rc == 0 && array.elements == NULL)
        rc = RMC_ERANGE;
    if (rc != 0)
        return rmc_buffer_end_read(buffer, start, rc);
    *values = array.elements;
    *count = array.count;
    return 0;
}
