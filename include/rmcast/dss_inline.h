/* The inline half of <rmcast/dss.h>, which includes it and states the contracts. A call into a
 * shared library costs more than packing a number, so each function here handles the form that
 * rmcast itself writes and leaves the rest to the library. Names in rmc_inline_ are private. */
#ifndef RMCAST_DSS_H
#include <rmcast/dss.h>
#elif !defined(RMCAST_DSS_INLINE_H)
#define RMCAST_DSS_INLINE_H

#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The major types of RFC 8949 section 3.1, in place in an item's first byte. */
enum {
    RMC_CBOR_UNSIGNED = 0x00,
    RMC_CBOR_NEGATIVE = 0x20,
    RMC_CBOR_BYTES = 0x40,
    RMC_CBOR_TEXT = 0x60,
    RMC_CBOR_LIST = 0x80,
    RMC_CBOR_MAP = 0xa0,
    RMC_CBOR_TAG = 0xc0,
    RMC_CBOR_SIMPLE = 0xe0,
    RMC_CBOR_IMMEDIATE = 24 /* a smaller argument is part of the first byte */
};

RMC_API int rmc_inline_unpack_any_number(rmc_buffer_t *buffer, rmc_type_t type, void *value);
RMC_API int rmc_inline_borrow_any_string(rmc_buffer_t *buffer, const char **text, size_t *size);

static inline uint64_t rmc_inline_big_endian(uint64_t value)
{
    return __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? value : __builtin_bswap64(value);
}

/* The first byte of an item whose argument follows in 1, 2, 4 or 8 bytes. */
static inline uint8_t rmc_inline_initial(unsigned major, size_t width)
{
    return (uint8_t)(major + RMC_CBOR_IMMEDIATE + (unsigned)__builtin_ctzll(width));
}

static inline void rmc_inline_write(uint8_t *at, unsigned major, size_t width, uint64_t argument)
{
    uint64_t bytes = rmc_inline_big_endian(argument << (64 - 8 * width));
    at[0] = rmc_inline_initial(major, width);
    memcpy(at + 1, &bytes, width);
}

static inline int rmc_inline_pack(rmc_buffer_t *buffer, unsigned major, size_t width,
                                  uint64_t argument)
{
    size_t start = buffer->size;
    if (__builtin_expect(start + 1 + width > buffer->capacity, 0)) {
        int rc = rmc_buffer_reserve(buffer, 1 + width);
        if (rc != 0)
            return rc;
    }
    rmc_inline_write(buffer->data + start, major, width, argument);
    buffer->size = start + 1 + width;
    return 0;
}

/* Reads the next item's argument, if its head has exactly this form and it is at most `limit`. */
static inline bool rmc_inline_take(rmc_buffer_t *buffer, unsigned major, size_t width,
                                   uint64_t limit, uint64_t *argument)
{
    size_t start = buffer->position;
    if (buffer->size - start <= width || buffer->data[start] != rmc_inline_initial(major, width))
        return false;
    uint64_t bytes = 0;
    memcpy(&bytes, buffer->data + start + 1, width);
    *argument = rmc_inline_big_endian(bytes) >> (64 - 8 * width);
    if (*argument > limit)
        return false;
    buffer->position = start + 1 + width;
    return true;
}

/* Where the low `width` bytes of a uint64_t lie. */
static inline size_t rmc_inline_low(size_t width)
{
    return __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 8 - width : 0;
}

/* Unsigned integers and floats go on the wire as their bits. */
static inline int rmc_inline_pack_bits(rmc_buffer_t *buffer, unsigned major, const void *value,
                                       size_t width)
{
    uint64_t bits = 0;
    memcpy((uint8_t *)&bits + rmc_inline_low(width), value, width);
    return rmc_inline_pack(buffer, major, width, bits);
}

static inline int rmc_inline_unpack_bits(rmc_buffer_t *buffer, unsigned major, rmc_type_t type,
                                         void *value, size_t width)
{
    uint64_t bits = 0;
    if (!rmc_inline_take(buffer, major, width, UINT64_MAX, &bits))
        return rmc_inline_unpack_any_number(buffer, type, value);
    memcpy(value, (uint8_t *)&bits + rmc_inline_low(width), width);
    return 0;
}

/* A negative n goes on the wire as -1 - n, which is its complement. */
static inline int rmc_inline_pack_signed(rmc_buffer_t *buffer, int64_t value, size_t width)
{
    uint64_t sign = value < 0 ? UINT64_MAX : 0;
    return rmc_inline_pack(buffer, (unsigned)sign & RMC_CBOR_NEGATIVE, width,
                           (uint64_t)value ^ sign);
}

static inline int rmc_inline_unpack_signed(rmc_buffer_t *buffer, rmc_type_t type, void *value,
                                           size_t width)
{
    size_t at = buffer->position;
    unsigned major = at < buffer->size ? buffer->data[at] & (unsigned)RMC_CBOR_NEGATIVE : 0;
    uint64_t bits = 0;
    if (!rmc_inline_take(buffer, major, width, UINT64_MAX >> (65 - 8 * width), &bits))
        return rmc_inline_unpack_any_number(buffer, type, value);
    bits ^= major == RMC_CBOR_NEGATIVE ? UINT64_MAX : 0;
    memcpy(value, (uint8_t *)&bits + rmc_inline_low(width), width);
    return 0;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): a type cannot be put in parentheses */
#define RMC_INLINE_ARRAYS(name, ctype, id)                                                         \
    RMC_INLINE int rmc_pack_##name##_array(rmc_buffer_t *buffer, const ctype *values,              \
                                           size_t count)                                           \
    {                                                                                              \
        return rmc_pack_array(NULL, buffer, id, values, count);                                    \
    }                                                                                              \
    RMC_INLINE int rmc_unpack_##name##_array(rmc_buffer_t *buffer, ctype *values, size_t *count)   \
    {                                                                                              \
        return rmc_unpack_array(NULL, buffer, id, values, count);                                  \
    }

#define RMC_INLINE_BITS(name, ctype, id, major)                                                    \
    RMC_INLINE int rmc_pack_##name(rmc_buffer_t *buffer, ctype value)                              \
    {                                                                                              \
        return rmc_inline_pack_bits(buffer, major, &value, sizeof(value));                         \
    }                                                                                              \
    RMC_INLINE int rmc_unpack_##name(rmc_buffer_t *buffer, ctype *value)                           \
    {                                                                                              \
        return rmc_inline_unpack_bits(buffer, major, id, value, sizeof(*value));                   \
    }                                                                                              \
    RMC_INLINE_ARRAYS(name, ctype, id)

#define RMC_INLINE_UNSIGNED(name, ctype, id) RMC_INLINE_BITS(name, ctype, id, RMC_CBOR_UNSIGNED)
#define RMC_INLINE_REAL(name, ctype, id) RMC_INLINE_BITS(name, ctype, id, RMC_CBOR_SIMPLE)

#define RMC_INLINE_SIGNED(name, ctype, id)                                                         \
    RMC_INLINE int rmc_pack_##name(rmc_buffer_t *buffer, ctype value)                              \
    {                                                                                              \
        return rmc_inline_pack_signed(buffer, value, sizeof(value));                               \
    }                                                                                              \
    RMC_INLINE int rmc_unpack_##name(rmc_buffer_t *buffer, ctype *value)                           \
    {                                                                                              \
        return rmc_inline_unpack_signed(buffer, id, value, sizeof(*value));                        \
    }                                                                                              \
    RMC_INLINE_ARRAYS(name, ctype, id)
/* NOLINTEND(bugprone-macro-parentheses) */

RMC_DSS_UNSIGNED(RMC_INLINE_UNSIGNED)
RMC_DSS_SIGNED(RMC_INLINE_SIGNED)
RMC_DSS_REAL(RMC_INLINE_REAL)

#undef RMC_INLINE_ARRAYS
#undef RMC_INLINE_BITS
#undef RMC_INLINE_UNSIGNED
#undef RMC_INLINE_REAL
#undef RMC_INLINE_SIGNED

RMC_INLINE int rmc_pack_string(rmc_buffer_t *buffer, const char *string)
{
    return string == NULL ? rmc_pack_null(buffer) : rmc_pack_text(buffer, string, strlen(string));
}

RMC_INLINE int rmc_borrow_string(rmc_buffer_t *buffer, const char **text, size_t *size)
{
    size_t start = buffer->position;
    size_t left = buffer->size - start;
    size_t length = left > 0 ? buffer->data[start] ^ (size_t)RMC_CBOR_TEXT : 0;
    if (length >= RMC_CBOR_IMMEDIATE || length >= left)
        return rmc_inline_borrow_any_string(buffer, text, size);
    *text = (const char *)buffer->data + start + 1;
    *size = length;
    buffer->position = start + 1 + length;
    return 0;
}

#ifdef __cplusplus
}
#endif

#endif
