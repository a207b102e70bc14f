/* The types that are a run of bytes: strings, byte objects and nested buffers. */
#include <stdlib.h>
#include <string.h>

#include "dss/cbor.h"
#include "dss/utf8.h"

/* Copies `width` bytes, and returns them as a word. */
static inline uint64_t move_word(uint8_t *to, const char *from, size_t width)
{
    uint64_t word = 0;
    memcpy(&word, from, width);
    memcpy(to, &word, width);
    return word;
}

/* Copies from `width` to three times `width` bytes, as words that may overlap. */
static inline uint64_t move_words(uint8_t *to, const char *from, size_t size, size_t width)
{
    size_t last = size - width;
    return move_word(to, from, width) | move_word(to + last / 2, from + last / 2, width) |
           move_word(to + last, from + last, width);
}

/* Most strings are short names in ASCII. Those are copied and checked in one pass, with no loop
 * and no call. */
static bool pack_short_ascii(rmc_buffer_t *buffer, const char *text, size_t size)
{
    size_t start = buffer->size;
    if (size >= RMC_CBOR_IMMEDIATE || start + 1 + size > buffer->capacity)
        return false;
    uint8_t *at = buffer->data + start;
    uint64_t seen = 0;
    if (size >= 8)
        seen = move_words(at + 1, text, size, 8);
    else if (size >= 4)
        seen = move_words(at + 1, text, size, 4);
    else if (size >= 1)
        seen = move_words(at + 1, text, size, 1);
    if ((seen & 0x8080808080808080U) != 0)
        return false;
    at[0] = (uint8_t)(RMC_CBOR_TEXT + size);
    buffer->size = start + 1 + size;
    return true;
}

/* Kept out of line, so that the short path needs no stack frame. */
__attribute__((noinline)) static int pack_any_text(rmc_buffer_t *buffer, rmc_bytes_t text)
{
    /* A stock decoder would refuse the whole message over one bad string. */
    if (!rmc_utf8_is_valid(text.data, text.size))
        return RMC_EINVAL;
    return rmc_cbor_write_string(buffer, RMC_CBOR_UNTAGGED, RMC_CBOR_TEXT, text);
}

int rmc_pack_text(rmc_buffer_t *buffer, const char *text, size_t size)
{
    if (text == NULL)
        return size == 0 ? rmc_pack_null(buffer) : RMC_EINVAL;
    if (pack_short_ascii(buffer, text, size))
        return 0;
    return pack_any_text(buffer, (rmc_bytes_t){text, size});
}

int rmc_pack_bytes(rmc_buffer_t *buffer, const void *data, size_t size)
{
    return rmc_cbor_write_string(buffer, RMC_CBOR_UNTAGGED, RMC_CBOR_BYTES,
                                 (rmc_bytes_t){data, size});
}

int rmc_pack_buffer(rmc_buffer_t *buffer, const rmc_buffer_t *nested)
{
    return rmc_cbor_write_string(buffer, RMC_CBOR_TAG_ENCODED_SEQUENCE, RMC_CBOR_BYTES,
                                 rmc_buffer_rest(nested));
}

/* Reads up to the bytes of a value of `type`. For a string, `head` may also be that of null. */
static int read_start(rmc_buffer_t *in, rmc_type_t type, rmc_cbor_head_t *head)
{
    int rc = rmc_cbor_read(in, head);
    if (rc != 0)
        return rc;
    if (type == RMC_TYPE_BUFFER)
        return rmc_cbor_is_nested_buffer(*head) ? rmc_cbor_expect(in, RMC_CBOR_BYTES, head)
                                                : RMC_ETYPE;
    if (type == RMC_TYPE_BYTES)
        return head->major == RMC_CBOR_BYTES ? 0 : RMC_ETYPE;
    return head->major == RMC_CBOR_TEXT || rmc_cbor_is_simple(*head, RMC_CBOR_NULL) ? 0 : RMC_ETYPE;
}

static int borrow(rmc_buffer_t *in, rmc_type_t type, const void **data, size_t *size)
{
    size_t start = in->position;
    rmc_cbor_head_t head;
    rmc_bytes_t string = {0};
    int rc = read_start(in, type, &head);
    if (rc == 0 && head.major != RMC_CBOR_SIMPLE)
        rc = rmc_cbor_string(in, head, &string);
    if (rc == 0 && string.data == NULL && string.size > 0)
        rc = RMC_ERANGE;
    if (rc != 0)
        return rmc_buffer_end_read(in, start, rc);
    *data = string.data;
    *size = string.size;
    return 0;
}

static int duplicate(rmc_buffer_t *in, rmc_type_t type, void **data, size_t *size)
{
    size_t start = in->position;
    rmc_cbor_head_t head;
    int rc = read_start(in, type, &head);
    if (rc == 0 && head.major == RMC_CBOR_SIMPLE) {
        *data = NULL;
        *size = 0;
    } else if (rc == 0) {
        rc = rmc_cbor_duplicate(in, head, data, size);
    }
    return rmc_buffer_end_read(in, start, rc);
}

int rmc_inline_borrow_any_string(rmc_buffer_t *buffer, const char **text, size_t *size)
{
    const void *data = NULL;
    int rc = borrow(buffer, RMC_TYPE_STRING, &data, size);
    if (rc == 0)
        *text = data;
    return rc;
}

int rmc_borrow_bytes(rmc_buffer_t *buffer, const void **data, size_t *size)
{
    return borrow(buffer, RMC_TYPE_BYTES, data, size);
}

int rmc_borrow_buffer(rmc_buffer_t *buffer, rmc_buffer_t *nested)
{
    rmc_bytes_t bytes = {0};
    int rc = borrow(buffer, RMC_TYPE_BUFFER, &bytes.data, &bytes.size);
    if (rc == 0)
        rmc_buffer_view(nested, bytes.data, bytes.size);
    return rc;
}

int rmc_unpack_text(rmc_buffer_t *buffer, char **text, size_t *size)
{
    void *data = NULL;
    int rc = duplicate(buffer, RMC_TYPE_STRING, &data, size);
    if (rc == 0)
        *text = data;
    return rc;
}

int rmc_unpack_string(rmc_buffer_t *buffer, char **string)
{
    size_t start = buffer->position;
    char *text = NULL;
    size_t size = 0;
    int rc = rmc_unpack_text(buffer, &text, &size);
    if (rc != 0)
        return rc;
    if (text != NULL && strlen(text) != size) {
        free(text);
        return rmc_buffer_end_read(buffer, start, RMC_ERANGE);
    }
    *string = text;
    return 0;
}

int rmc_unpack_bytes(rmc_buffer_t *buffer, void **data, size_t *size)
{
    return duplicate(buffer, RMC_TYPE_BYTES, data, size);
}

int rmc_unpack_buffer(rmc_buffer_t *buffer, rmc_buffer_t *nested)
{
    void *data = NULL;
    size_t size = 0;
    int rc = duplicate(buffer, RMC_TYPE_BUFFER, &data, &size);
    if (rc != 0)
        return rc;
    rmc_buffer_init(nested);
    rmc_buffer_load(nested, data, size);
    return 0;
}
