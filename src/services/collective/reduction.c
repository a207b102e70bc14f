#include "services/collective/reduction.h"

#include "services/ranks.h"

#include <math.h>
#include <stdlib.h>

/* Combines the items from `first` on. Returns `count`, or else the first item whose sum has wrapped
 * round, and then sets `*wrap` to 1 or -1. That item is the last that it has changed. */
typedef size_t (*combine_fn)(rmc_reduce_op_t op, void *into, const void *from, size_t first,
                             size_t count, int32_t *wrap);

// NOLINTBEGIN(bugprone-macro-parentheses): `type` is a type

#define FOR_EACH_ITEM(type, value)                                                                 \
    for (size_t i = first; i < count; i++) {                                                       \
        type a = ((type *)into)[i];                                                                \
        type b = ((const type *)from)[i];                                                          \
        ((type *)into)[i] = (type)(value);                                                         \
    }                                                                                              \
    return count

#define DEFINE_INTEGER(type)                                                                       \
    static size_t combine_##type(rmc_reduce_op_t op, void *into, const void *from, size_t first,   \
                                 size_t count, int32_t *wrap)                                      \
    {                                                                                              \
        switch (op) {                                                                              \
        case RMC_REDUCE_MIN:                                                                       \
            FOR_EACH_ITEM(type, b < a ? b : a);                                                    \
        case RMC_REDUCE_MAX:                                                                       \
            FOR_EACH_ITEM(type, b > a ? b : a);                                                    \
        case RMC_REDUCE_AND:                                                                       \
            FOR_EACH_ITEM(type, (a & b));                                                          \
        case RMC_REDUCE_OR:                                                                        \
            FOR_EACH_ITEM(type, a | b);                                                            \
        case RMC_REDUCE_XOR:                                                                       \
            FOR_EACH_ITEM(type, a ^ b);                                                            \
        default:                                                                                   \
            for (size_t i = first; i < count; i++) {                                               \
                type b = ((const type *)from)[i];                                                  \
                if (__builtin_add_overflow(((type *)into)[i], b, (type *)into + i)) {              \
                    *wrap = b > 0 ? 1 : -1;                                                        \
                    return i;                                                                      \
                }                                                                                  \
            }                                                                                      \
            return count;                                                                          \
        }                                                                                          \
    }

/* Minimum and maximum as in IEEE 754-2019, whose results do not depend on the order. */
#define DEFINE_FLOATING(type)                                                                      \
    static size_t combine_##type(rmc_reduce_op_t op, void *into, const void *from, size_t first,   \
                                 size_t count, int32_t *wrap)                                      \
    {                                                                                              \
        *wrap = 0;                                                                                 \
        switch (op) {                                                                              \
        case RMC_REDUCE_MIN:                                                                       \
            FOR_EACH_ITEM(type, isnan(b) || b < a || (b <= a && signbit(b)) ? b : a);              \
        case RMC_REDUCE_MAX:                                                                       \
            FOR_EACH_ITEM(type, isnan(b) || b > a || (b >= a && !signbit(b)) ? b : a);             \
        default:                                                                                   \
            FOR_EACH_ITEM(type, a + b);                                                            \
        }                                                                                          \
    }

// NOLINTEND(bugprone-macro-parentheses)

DEFINE_INTEGER(uint8_t)
DEFINE_INTEGER(uint16_t)
DEFINE_INTEGER(uint32_t)
DEFINE_INTEGER(uint64_t)
DEFINE_INTEGER(int8_t)
DEFINE_INTEGER(int16_t)
DEFINE_INTEGER(int32_t)
DEFINE_INTEGER(int64_t)
DEFINE_INTEGER(size_t)
DEFINE_FLOATING(float)
DEFINE_FLOATING(double)

static const struct {
    size_t size;
    combine_fn combine;
} types[RMC_TYPE_DOUBLE + 1] = {
    [RMC_TYPE_BYTE] = {sizeof(uint8_t), combine_uint8_t},
    [RMC_TYPE_UINT8] = {sizeof(uint8_t), combine_uint8_t},
    [RMC_TYPE_UINT16] = {sizeof(uint16_t), combine_uint16_t},
    [RMC_TYPE_UINT32] = {sizeof(uint32_t), combine_uint32_t},
    [RMC_TYPE_UINT64] = {sizeof(uint64_t), combine_uint64_t},
    [RMC_TYPE_INT8] = {sizeof(int8_t), combine_int8_t},
    [RMC_TYPE_INT16] = {sizeof(int16_t), combine_int16_t},
    [RMC_TYPE_INT32] = {sizeof(int32_t), combine_int32_t},
    [RMC_TYPE_INT64] = {sizeof(int64_t), combine_int64_t},
    [RMC_TYPE_SIZE] = {sizeof(size_t), combine_size_t},
    [RMC_TYPE_FLOAT] = {sizeof(float), combine_float},
    [RMC_TYPE_DOUBLE] = {sizeof(double), combine_double},
};

static bool is_valid(const rmc_reduction_t *how)
{
    if (how->op == RMC_REDUCE_CALLBACK)
        return how->combine != NULL && how->item_size > 0;
    return how->combine == NULL && how->type >= RMC_TYPE_BYTE && how->type <= RMC_TYPE_DOUBLE &&
           how->op >= RMC_REDUCE_SUM &&
           how->op <= (how->type >= RMC_TYPE_FLOAT ? RMC_REDUCE_MAX : RMC_REDUCE_XOR);
}

int rmc_reducer_init(rmc_reducer_t *reducer, const rmc_reduction_t *how, size_t count)
{
    if (how == NULL || !is_valid(how))
        return RMC_EINVAL;
    *reducer = (rmc_reducer_t){.how = *how, .count = count};
    if (how->op == RMC_REDUCE_CALLBACK)
        reducer->how.type = 0;
    else
        reducer->how.item_size = types[how->type].size;
    return __builtin_mul_overflow(count, reducer->how.item_size, &reducer->size) ? RMC_EMSGSIZE : 0;
}

uint64_t rmc_reducer_digest(const rmc_reducer_t *reducer)
{
    uint64_t digest = rmc_digest(RMC_DIGEST_START, __BYTE_ORDER__);

    digest = rmc_digest(rmc_digest(digest, reducer->how.op), reducer->how.type);
    return rmc_digest_wide(rmc_digest_wide(digest, reducer->how.item_size), reducer->count);
}

static bool has_wraps(const rmc_reducer_t *reducer, rmc_bytes_t partial)
{
    return partial.size > reducer->size;
}

static int32_t wraps_at(const rmc_reducer_t *reducer, rmc_bytes_t partial, size_t item)
{
    int32_t wraps;

    memcpy(&wraps, (const char *)partial.data + reducer->size + item * sizeof wraps, sizeof wraps);
    return wraps;
}

/* The bytes of a buffer that this node owns. */
static char *bytes_of(const rmc_wire_t *partial)
{
    return (char *)rmc_wire_rest(partial).data;
}

static int add_wraps(const rmc_reducer_t *reducer, rmc_wire_t *into, size_t item, int32_t more)
{
    if (!has_wraps(reducer, rmc_wire_rest(into))) {
        int32_t *zeroes = calloc(reducer->count, sizeof *zeroes);
        if (zeroes == NULL)
            return RMC_ENOMEM;
        rmc_wire_put_rest(into, zeroes, reducer->count * sizeof *zeroes);
        free(zeroes);
        if (into->status != 0)
            return into->status;
    }
    int32_t wraps;
    if (__builtin_add_overflow(wraps_at(reducer, rmc_wire_rest(into), item), more, &wraps))
        return RMC_EPROTO;
    memcpy(bytes_of(into) + reducer->size + item * sizeof wraps, &wraps, sizeof wraps);
    return 0;
}

int rmc_reducer_combine(const rmc_reducer_t *reducer, rmc_wire_t *into, rmc_bytes_t from)
{
    const rmc_reduction_t *how = &reducer->how;
    size_t count = reducer->count;
    int32_t wrap = 0;
    int rc = 0;

    if (from.size != reducer->size && from.size != reducer->size + count * sizeof wrap)
        return RMC_EPROTO;
    if (how->op == RMC_REDUCE_CALLBACK) {
        if (count > 0)
            how->combine(bytes_of(into), from.data, count, how->arg);
        return 0;
    }
    for (size_t item = 0; rc == 0 && item < count; item++) {
        item = types[how->type].combine(how->op, bytes_of(into), from.data, item, count, &wrap);
        if (item < count)
            rc = add_wraps(reducer, into, item, wrap);
    }
    for (size_t item = 0; rc == 0 && has_wraps(reducer, from) && item < count; item++)
        rc = add_wraps(reducer, into, item, wraps_at(reducer, from, item));
    return rc;
}

bool rmc_reducer_fits(const rmc_reducer_t *reducer, rmc_bytes_t partial)
{
    for (size_t item = 0; has_wraps(reducer, partial) && item < reducer->count; item++) {
        if (wraps_at(reducer, partial, item) != 0)
            return false;
    }
    return true;
}
