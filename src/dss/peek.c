/* Working out which type unpacks an item. Apart from rmc_peek itself, the functions here see only
 * items that are known to be well-formed. */
#include "dss/record.h"

static rmc_type_t type_of_format(rmc_format_t format)
{
    if (format.kind == RMC_FORMAT_REAL)
        return format.width == sizeof(double) ? RMC_TYPE_DOUBLE : RMC_TYPE_FLOAT;
    rmc_type_t narrowest = format.kind == RMC_FORMAT_SIGNED ? RMC_TYPE_INT8 : RMC_TYPE_UINT8;
    return narrowest + (rmc_type_t)__builtin_ctz(format.width);
}

static rmc_type_t type_of_number(rmc_number_t number)
{
    rmc_format_t format = {RMC_FORMAT_UNSIGNED, number.width, false};
    if (number.kind == RMC_NUMBER_REAL)
        format.kind = RMC_FORMAT_REAL;
    if (number.kind == RMC_NUMBER_NEGATIVE) {
        /* One byte of CBOR reaches down to -256, so the C type may have to be wider. */
        format.kind = RMC_FORMAT_SIGNED;
        format.width *= number.bits >> (8 * number.width - 1) != 0 ? 2 : 1;
    }
    return format.width > sizeof(uint64_t) ? RMC_TYPE_OTHER : type_of_format(format);
}

static rmc_type_t type_of_tagged(const rmc_registry_t *registry, const rmc_buffer_t *item)
{
    rmc_buffer_t in = *item;
    struct timespec time;
    if (rmc_unpack_time(&in, &time) == 0)
        return RMC_TYPE_TIME;

    rmc_cbor_head_t head;
    if (rmc_cbor_read(&in, &head) == 0 && rmc_cbor_is_nested_buffer(head))
        return rmc_cbor_expect(&in, RMC_CBOR_BYTES, &head) == 0 ? RMC_TYPE_BUFFER : RMC_TYPE_OTHER;

    const rmc_type_info_t *info = NULL;
    rmc_buffer_t fields;
    in = *item;
    bool is_record = rmc_record_open(&in, &fields) == 0 &&
                     rmc_type_read(registry, &fields, &info) == 0 &&
                     info->shape == RMC_SHAPE_RECORD;
    return is_record ? info->def.id : RMC_TYPE_OTHER;
}

/* An array has no type here: it is RMC_TYPE_OTHER. */
static rmc_type_t type_of_value(const rmc_registry_t *registry, const rmc_buffer_t *item)
{
    rmc_buffer_t in = *item;
    rmc_cbor_head_t head;
    rmc_number_t number;
    (void)rmc_cbor_read(&in, &head);
    if (rmc_number_finish(&in, head, &number) == 0)
        return type_of_number(number);
    if (rmc_cbor_is_bool(head))
        return RMC_TYPE_BOOL;
    switch (head.major) {
    case RMC_CBOR_BYTES:
        return RMC_TYPE_BYTES;
    case RMC_CBOR_TEXT:
        return RMC_TYPE_STRING;
    case RMC_CBOR_MAP:
        return RMC_TYPE_MAP;
    case RMC_CBOR_TAG:
        return type_of_tagged(registry, item);
    default:
        return rmc_cbor_is_simple(head, RMC_CBOR_NULL) ? RMC_TYPE_NULL : RMC_TYPE_OTHER;
    }
}

static bool is_number(rmc_type_t type)
{
    return type >= RMC_TYPE_UINT8 && type <= RMC_TYPE_DOUBLE;
}

/* The type for a list that holds both. Other encoders pick each number's width by its value. */
static rmc_type_t common_type(rmc_type_t a, rmc_type_t b)
{
    rmc_type_t low = a < b ? a : b;
    rmc_type_t high = a < b ? b : a;
    if (low == high || (low == RMC_TYPE_STRING && high == RMC_TYPE_NULL))
        return low;
    if (!is_number(low) || !is_number(high))
        return RMC_TYPE_OTHER;
    if (high >= RMC_TYPE_FLOAT)
        return RMC_TYPE_DOUBLE;
    return low <= RMC_TYPE_UINT64 && high >= RMC_TYPE_INT8 ? RMC_TYPE_INT64 : high;
}

static rmc_type_t type_of_elements(const rmc_registry_t *registry, rmc_buffer_t *items)
{
    if (rmc_buffer_left(items) == 0)
        return RMC_TYPE_OTHER;
    rmc_type_t type = type_of_value(registry, items);
    while (type != RMC_TYPE_OTHER && rmc_skip(items) == 0 && rmc_buffer_left(items) > 0)
        type = common_type(type, type_of_value(registry, items));
    return type;
}

static void describe(const rmc_registry_t *registry, const rmc_buffer_t *buffer, rmc_item_t *item)
{
    rmc_buffer_t in = *buffer;
    rmc_buffer_t items;
    rmc_cbor_head_t head;
    rmc_typed_array_t array;
    if (rmc_borrow_list(&in, &items, &item->count) == 0) {
        item->is_array = true;
        item->type = type_of_elements(registry, &items);
    } else if (rmc_borrow_map(&in, &items, &item->count) == 0) {
        item->type = RMC_TYPE_MAP;
    } else if (rmc_cbor_expect(&in, RMC_CBOR_TAG, &head) == 0 &&
               rmc_typed_array_finish(&in, head, &array, NULL) == 0) {
        item->is_array = true;
        item->type = type_of_format(array.format);
        item->count = array.count;
    } else {
        item->type = type_of_value(registry, buffer);
    }
}

int rmc_peek(const rmc_registry_t *registry, const rmc_buffer_t *buffer, rmc_item_t *item)
{
    rmc_buffer_t in = *buffer;
    int rc = rmc_skip(&in);
    if (rc != 0)
        return rc;
    *item = (rmc_item_t){.count = 1, .size = in.position - buffer->position};
    describe(registry, buffer, item);
    return 0;
}
