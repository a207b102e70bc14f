#include "dss/cbor.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_HEAD_SIZE = 9, MAJOR_MASK = 0xe0, LAST_WIDTH_CODE = 27, FIRST_TWO_BYTE_SIMPLE = 32 };

static bool has_length(unsigned major)
{
    return major >= RMC_CBOR_BYTES && major <= RMC_CBOR_MAP;
}

static int read_argument(rmc_buffer_t *in, unsigned code, rmc_cbor_head_t *head)
{
    if (code < RMC_CBOR_IMMEDIATE) {
        head->argument = code;
        return 0;
    }
    if (code > LAST_WIDTH_CODE) {
        head->indefinite = true;
        return code == RMC_CBOR_INDEFINITE && has_length(head->major) ? 0 : RMC_EMALFORMED;
    }
    head->width = (uint8_t)(1U << (code - RMC_CBOR_IMMEDIATE));
    if (head->width > rmc_buffer_left(in))
        return RMC_ETRUNCATED;
    for (unsigned i = 0; i < head->width; i++)
        head->argument = head->argument << 8 | in->data[in->position++];
    return 0;
}

static int read_one_head(rmc_buffer_t *in, rmc_cbor_head_t *head)
{
    *head = (rmc_cbor_head_t){0};
    if (rmc_buffer_left(in) == 0)
        return RMC_ETRUNCATED;
    uint8_t initial = in->data[in->position++];
    head->major = initial & MAJOR_MASK;
    int rc = read_argument(in, (unsigned)(initial - head->major), head);
    if (rc != 0)
        return rc;

    if (head->major == RMC_CBOR_SIMPLE && head->width == 1 &&
        head->argument < FIRST_TWO_BYTE_SIMPLE)
        return RMC_EMALFORMED;
    /* Every element takes a byte at least, so no length that passes can exceed the input. */
    size_t most = rmc_buffer_left(in) / (head->major == RMC_CBOR_MAP ? 2 : 1);
    return has_length(head->major) && head->argument > most ? RMC_ELENGTH : 0;
}

static bool is_transparent(rmc_cbor_head_t head)
{
    return rmc_cbor_is_tag(head, RMC_CBOR_TAG_SELF_DESCRIBED) ||
           rmc_cbor_is_tag(head, RMC_CBOR_TAG_SHAREABLE) ||
           rmc_cbor_is_tag(head, RMC_CBOR_TAG_STRING_NAMESPACE);
}

int rmc_cbor_read(rmc_buffer_t *in, rmc_cbor_head_t *head)
{
    int rc;
    do
        rc = read_one_head(in, head);
    while (rc == 0 && is_transparent(*head));
    return rc;
}

int rmc_cbor_expect(rmc_buffer_t *in, unsigned major, rmc_cbor_head_t *head)
{
    int rc = rmc_cbor_read(in, head);
    return rc == 0 && head->major != major ? RMC_ETYPE : rc;
}

bool rmc_cbor_more(rmc_buffer_t *in, rmc_cbor_head_t *head)
{
    if (!head->indefinite)
        return head->argument-- > 0;
    /* At the end of the input return true, so that reading the element reports the truncation. */
    if (rmc_buffer_left(in) == 0 || in->data[in->position] != RMC_CBOR_BREAK)
        return true;
    in->position++;
    return false;
}

static void take_piece(rmc_buffer_t *in, size_t size, rmc_bytes_t *string, uint8_t *copy)
{
    const uint8_t *piece = in->data + in->position;
    if (copy != NULL)
        memcpy(copy + string->size, piece, size);
    if (size > 0)
        string->data = string->size == 0 ? piece : NULL;
    string->size += size;
    in->position += size;
}

static int scan_string(rmc_buffer_t *in, rmc_cbor_head_t head, rmc_bytes_t *string, uint8_t *copy)
{
    *string = (rmc_bytes_t){in->data + in->position, 0};
    if (!head.indefinite) {
        take_piece(in, (size_t)head.argument, string, copy);
        return 0;
    }
    while (rmc_cbor_more(in, &head)) {
        rmc_cbor_head_t piece;
        int rc = read_one_head(in, &piece);
        if (rc != 0)
            return rc;
        if (piece.major != head.major || piece.indefinite)
            return RMC_EMALFORMED;
        take_piece(in, (size_t)piece.argument, string, copy);
    }
    return 0;
}

int rmc_cbor_string(rmc_buffer_t *in, rmc_cbor_head_t head, rmc_bytes_t *string)
{
    return scan_string(in, head, string, NULL);
}

int rmc_cbor_duplicate(rmc_buffer_t *in, rmc_cbor_head_t head, void **data, size_t *size)
{
    size_t start = in->position;
    rmc_bytes_t string;
    int rc = rmc_cbor_string(in, head, &string);
    if (rc != 0)
        return rc;
    uint8_t *copy = malloc(string.size + 1);
    if (copy == NULL)
        return RMC_ENOMEM;
    in->position = start;
    (void)scan_string(in, head, &string, copy);
    copy[string.size] = 0;
    *data = copy;
    *size = string.size;
    return 0;
}

int rmc_cbor_join(rmc_buffer_t *in, rmc_cbor_head_t head, rmc_bytes_t *string, void **joined)
{
    *joined = NULL;
    if (!head.indefinite)
        return rmc_cbor_string(in, head, string);
    int rc = rmc_cbor_duplicate(in, head, joined, &string->size);
    string->data = *joined;
    return rc;
}

int rmc_cbor_text(rmc_buffer_t *in, rmc_bytes_t *text, void **joined)
{
    rmc_cbor_head_t head;
    int rc = rmc_cbor_expect(in, RMC_CBOR_TEXT, &head);
    return rc != 0 ? rc : rmc_cbor_join(in, head, text, joined);
}

int rmc_cbor_contents(rmc_buffer_t *in, rmc_cbor_head_t head, unsigned depth, rmc_buffer_t *items,
                      size_t *count)
{
    if (depth >= RMC_DSS_MAX_DEPTH)
        return RMC_EDEPTH;
    size_t start = in->position;
    size_t seen = 0;
    for (; rmc_cbor_more(in, &head); seen++) {
        int rc = rmc_cbor_skip(in, depth + 1);
        if (rc == 0 && head.major == RMC_CBOR_MAP)
            rc = rmc_cbor_skip(in, depth + 1);
        if (rc != 0)
            return rc;
    }
    rmc_buffer_view(items, in->data + start, in->position - start - (head.indefinite ? 1 : 0));
    *count = seen;
    return 0;
}

int rmc_cbor_skip(rmc_buffer_t *in, unsigned depth)
{
    rmc_cbor_head_t head;
    rmc_bytes_t string;
    rmc_buffer_t items;
    size_t count;
    int rc = rmc_cbor_read(in, &head);
    if (rc != 0)
        return rc;
    switch (head.major) {
    case RMC_CBOR_BYTES:
    case RMC_CBOR_TEXT:
        return rmc_cbor_string(in, head, &string);
    case RMC_CBOR_LIST:
    case RMC_CBOR_MAP:
        return rmc_cbor_contents(in, head, depth, &items, &count);
    case RMC_CBOR_TAG:
        return depth >= RMC_DSS_MAX_DEPTH ? RMC_EDEPTH : rmc_cbor_skip(in, depth + 1);
    default:
        return 0;
    }
}

/* Returns the size of the head. */
static size_t encode(uint8_t *at, unsigned major, uint64_t argument)
{
    if (argument < RMC_CBOR_IMMEDIATE) {
        at[0] = (uint8_t)(major + argument);
        return 1;
    }
    size_t width = 1;
    while (width < sizeof(argument) && argument >> (8 * width) != 0)
        width *= 2;
    rmc_inline_write(at, major, width, argument);
    return 1 + width;
}

int rmc_cbor_write(rmc_buffer_t *out, unsigned major, uint64_t argument)
{
    uint8_t head[MAX_HEAD_SIZE];
    return rmc_buffer_append(out, head, encode(head, major, argument));
}

int rmc_cbor_write_string(rmc_buffer_t *out, uint64_t tag, unsigned major, rmc_bytes_t string)
{
    uint8_t heads[2 * MAX_HEAD_SIZE];
    size_t size = tag == RMC_CBOR_UNTAGGED ? 0 : encode(heads, RMC_CBOR_TAG, tag);
    size += encode(heads + size, major, string.size);
    return rmc_buffer_append_parts(out, (rmc_bytes_t){heads, size}, string);
}
