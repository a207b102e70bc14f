/* The structure of CBOR (RFC 8949): heads (section 3), strings and containers, with no meaning
 * attached. The readers leave the cursor anywhere when they fail; see rmc_buffer_end_read. */
#ifndef RMC_DSS_CBOR_H
#define RMC_DSS_CBOR_H

#include "dss/buffer.h"

enum { RMC_CBOR_FALSE = 20, RMC_CBOR_TRUE = 21, RMC_CBOR_NULL = 22 };
enum { RMC_CBOR_INDEFINITE = 31, RMC_CBOR_BREAK = 0xff };

/* From IANA's registry of CBOR tags. */
enum {
    RMC_CBOR_TAG_DATE_TEXT = 0,
    RMC_CBOR_TAG_EPOCH = 1,
    RMC_CBOR_TAG_BIGNUM = 2,
    RMC_CBOR_TAG_NEGATIVE_BIGNUM = 3,
    RMC_CBOR_TAG_ENCODED_ITEM = 24,
    RMC_CBOR_TAG_OBJECT = 27,
    RMC_CBOR_TAG_SHAREABLE = 28,
    RMC_CBOR_TAG_ENCODED_SEQUENCE = 63,
    RMC_CBOR_TAG_STRING_NAMESPACE = 256,
    RMC_CBOR_TAG_EXTENDED_TIME = 1001,
    RMC_CBOR_TAG_SELF_DESCRIBED = 55799
};

typedef struct rmc_cbor_head {
    uint64_t argument; /* a value, length, count or tag number, or a float's bits */
    uint8_t major;     /* RMC_CBOR_UNSIGNED and so on */
    uint8_t width;     /* bytes of argument after the first byte: 0, 1, 2, 4 or 8 */
    bool indefinite;
} rmc_cbor_head_t;

/* Reads a head, and checks a length in it against what is left. Passes over tags that say nothing
 * about the value. */
int rmc_cbor_read(rmc_buffer_t *in, rmc_cbor_head_t *head);

/* The same, but RMC_ETYPE unless the head is of type `major`. */
int rmc_cbor_expect(rmc_buffer_t *in, unsigned major, rmc_cbor_head_t *head);

/* Whether another element or pair follows in the container that `head` began. Counts `head` down,
 * or consumes the break at the end. */
bool rmc_cbor_more(rmc_buffer_t *in, rmc_cbor_head_t *head);

/* Steps over an item that lies inside `depth` containers and tags. */
int rmc_cbor_skip(rmc_buffer_t *in, unsigned depth);

/* Steps over the rest of the list or map that `head` began, and gives a view of its items. */
int rmc_cbor_contents(rmc_buffer_t *in, rmc_cbor_head_t head, unsigned depth, rmc_buffer_t *items,
                      size_t *count);

/* Reads the rest of the string that `head` began. `string->data` is NULL if it is in pieces. */
int rmc_cbor_string(rmc_buffer_t *in, rmc_cbor_head_t head, rmc_bytes_t *string);

/* The same, joining any pieces. Free `*joined` afterwards. */
int rmc_cbor_join(rmc_buffer_t *in, rmc_cbor_head_t head, rmc_bytes_t *string, void **joined);

/* The same, always into memory from malloc, with a NUL added. */
int rmc_cbor_duplicate(rmc_buffer_t *in, rmc_cbor_head_t head, void **data, size_t *size);

/* Reads a whole text string, joining any pieces. After success, free `*joined`. */
int rmc_cbor_text(rmc_buffer_t *in, rmc_bytes_t *text, void **joined);

/* Appends a head in its shortest form. */
int rmc_cbor_write(rmc_buffer_t *out, unsigned major, uint64_t argument);

/* Appends a string under `tag`, or bare for RMC_CBOR_UNTAGGED. */
#define RMC_CBOR_UNTAGGED UINT64_MAX
int rmc_cbor_write_string(rmc_buffer_t *out, uint64_t tag, unsigned major, rmc_bytes_t string);

static inline bool rmc_cbor_is_simple(rmc_cbor_head_t head, unsigned value)
{
    return head.major == RMC_CBOR_SIMPLE && head.width == 0 && head.argument == value;
}

static inline bool rmc_cbor_is_bool(rmc_cbor_head_t head)
{
    return rmc_cbor_is_simple(head, RMC_CBOR_FALSE) || rmc_cbor_is_simple(head, RMC_CBOR_TRUE);
}

static inline bool rmc_cbor_is_tag(rmc_cbor_head_t head, uint64_t tag)
{
    return head.major == RMC_CBOR_TAG && head.argument == tag;
}

static inline bool rmc_cbor_is_bignum(rmc_cbor_head_t head)
{
    return rmc_cbor_is_tag(head, RMC_CBOR_TAG_BIGNUM) ||
           rmc_cbor_is_tag(head, RMC_CBOR_TAG_NEGATIVE_BIGNUM);
}

static inline bool rmc_cbor_is_nested_buffer(rmc_cbor_head_t head)
{
    return rmc_cbor_is_tag(head, RMC_CBOR_TAG_ENCODED_SEQUENCE) ||
           rmc_cbor_is_tag(head, RMC_CBOR_TAG_ENCODED_ITEM);
}

#endif
