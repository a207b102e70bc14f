/* Any CBOR item as JSON. The item is checked first, so the walk meets only well-formed input of
 * bounded depth, and can fail only for lack of memory. */
#include <stdlib.h>

#include "dss/json_text.h"

static void write_item(rmc_json_t *json, rmc_buffer_t *in, unsigned depth);

/* Whether `rc`, the result of decoding an item, is success. Records a lack of memory in `json`. */
static bool succeeded(rmc_json_t *json, int rc)
{
    if (rc == RMC_ENOMEM)
        json->error = rc;
    return rc == 0;
}

static void write_unsigned(rmc_json_t *json, uint64_t value)
{
    rmc_json_number(json, (rmc_number_t){RMC_NUMBER_UNSIGNED, sizeof(value), value});
}

static void write_string(rmc_json_t *json, rmc_buffer_t *in, rmc_cbor_head_t head)
{
    rmc_bytes_t string;
    void *joined;
    if (!succeeded(json, rmc_cbor_join(in, head, &string, &joined)))
        return;
    if (head.major == RMC_CBOR_TEXT) {
        rmc_json_string(json, string);
    } else {
        rmc_json_raw(json, "{\"bytes\":\"");
        rmc_json_hex(json, string);
        rmc_json_raw(json, "\"}");
    }
    free(joined);
}

/* Quoting a container's JSON would double its backslashes at each level of keys within keys, so
 * only scalars are quoted, and the rest are shown by their encoding. */
static void write_key(rmc_json_t *json, rmc_buffer_t *in, unsigned depth)
{
    rmc_buffer_t lookahead = *in;
    rmc_cbor_head_t head;
    (void)rmc_cbor_read(&lookahead, &head);
    if (head.major == RMC_CBOR_TEXT) {
        write_item(json, in, depth);
    } else if (head.major <= RMC_CBOR_NEGATIVE || rmc_cbor_is_bool(head) ||
               rmc_cbor_is_simple(head, RMC_CBOR_NULL)) {
        rmc_json_raw(json, "\"");
        write_item(json, in, depth);
        rmc_json_raw(json, "\"");
    } else {
        size_t start = in->position;
        (void)rmc_cbor_skip(in, depth);
        rmc_json_raw(json, "\"cbor:");
        rmc_json_hex(json, (rmc_bytes_t){in->data + start, in->position - start});
        rmc_json_raw(json, "\"");
    }
}

static void write_container(rmc_json_t *json, rmc_buffer_t *in, rmc_cbor_head_t head,
                            unsigned depth)
{
    bool is_map = head.major == RMC_CBOR_MAP;
    rmc_json_raw(json, is_map ? "{" : "[");
    for (const char *comma = ""; json->error == 0 && rmc_cbor_more(in, &head); comma = ",") {
        rmc_json_raw(json, comma);
        if (is_map) {
            write_key(json, in, depth + 1);
            rmc_json_raw(json, ":");
        }
        write_item(json, in, depth + 1);
    }
    rmc_json_raw(json, is_map ? "}" : "]");
}

static bool write_typed_array(rmc_json_t *json, rmc_buffer_t *in, rmc_cbor_head_t tag)
{
    rmc_typed_array_t array;
    void *joined = NULL;
    bool ok = succeeded(json, rmc_typed_array_finish(in, tag, &array, &joined));
    if (ok) {
        rmc_json_raw(json, "[");
        for (size_t i = 0; i < array.count; i++) {
            rmc_json_raw(json, i == 0 ? "" : ",");
            rmc_json_number(json, rmc_typed_array_at(&array, i));
        }
        rmc_json_raw(json, "]");
    }
    free(joined);
    return ok;
}

static bool write_bignum(rmc_json_t *json, rmc_buffer_t *in, bool negative)
{
    rmc_bytes_t magnitude;
    void *data = NULL;
    if (!succeeded(json, rmc_unpack_bytes(in, &data, &magnitude.size)))
        return false;
    magnitude.data = data;
    bool ok = magnitude.size <= RMC_JSON_MAX_INTEGER_BYTES;
    if (ok)
        rmc_json_integer(json, negative, magnitude);
    free(data);
    return ok;
}

/* The check of the outer item treated these bytes as opaque, so they are checked here. */
static bool write_nested_buffer(rmc_json_t *json, rmc_buffer_t *in, unsigned depth)
{
    rmc_buffer_t nested;
    if (rmc_borrow_buffer(in, &nested) != 0)
        return false;
    while (rmc_buffer_left(&nested) > 0) {
        if (rmc_cbor_skip(&nested, depth + 1) != 0)
            return false;
    }
    rmc_buffer_rewind(&nested);
    rmc_json_raw(json, "[");
    while (json->error == 0 && rmc_buffer_left(&nested) > 0) {
        rmc_json_raw(json, nested.position == 0 ? "" : ",");
        write_item(json, &nested, depth + 1);
    }
    rmc_json_raw(json, "]");
    return true;
}

static bool write_record(rmc_json_t *json, rmc_buffer_t *in, unsigned depth)
{
    rmc_cbor_head_t list;
    rmc_cbor_head_t name;
    if (rmc_cbor_expect(in, RMC_CBOR_LIST, &list) != 0 || !rmc_cbor_more(in, &list) ||
        rmc_cbor_expect(in, RMC_CBOR_TEXT, &name) != 0)
        return false;
    rmc_json_raw(json, "{\"type\":");
    write_string(json, in, name);
    rmc_json_raw(json, ",\"fields\":");
    write_container(json, in, list, depth + 1);
    rmc_json_raw(json, "}");
    return true;
}

/* `start` is where the tag began. Writes nothing, and returns false, if the tag is unknown or its
 * content is not what it should be. */
static bool write_known_tag(rmc_json_t *json, rmc_buffer_t *in, rmc_cbor_head_t tag, size_t start,
                            unsigned depth)
{
    if (rmc_cbor_is_bignum(tag))
        return write_bignum(json, in, tag.argument == RMC_CBOR_TAG_NEGATIVE_BIGNUM);
    if (tag.argument == RMC_CBOR_TAG_OBJECT)
        return write_record(json, in, depth);
    if (write_typed_array(json, in, tag))
        return true;
    in->position = start;
    if (rmc_cbor_is_nested_buffer(tag))
        return write_nested_buffer(json, in, depth);
    struct timespec time;
    return succeeded(json, rmc_unpack_time(in, &time)) && rmc_json_time(json, time);
}

static void write_tagged(rmc_json_t *json, rmc_buffer_t *in, rmc_cbor_head_t tag, size_t start,
                         unsigned depth)
{
    size_t content = in->position;
    if (write_known_tag(json, in, tag, start, depth))
        return;
    in->position = content;
    rmc_json_raw(json, "{\"tag\":");
    write_unsigned(json, tag.argument);
    rmc_json_raw(json, ",\"value\":");
    write_item(json, in, depth + 1);
    rmc_json_raw(json, "}");
}

static void write_scalar(rmc_json_t *json, rmc_buffer_t *in, rmc_cbor_head_t head)
{
    rmc_number_t number;
    if (rmc_number_finish(in, head, &number) == 0) {
        rmc_json_number(json, number);
    } else if (rmc_cbor_is_bool(head)) {
        rmc_json_raw(json, head.argument == RMC_CBOR_TRUE ? "true" : "false");
    } else if (rmc_cbor_is_simple(head, RMC_CBOR_NULL)) {
        rmc_json_raw(json, "null");
    } else {
        rmc_json_raw(json, "{\"simple\":");
        write_unsigned(json, head.argument);
        rmc_json_raw(json, "}");
    }
}

static void write_item(rmc_json_t *json, rmc_buffer_t *in, unsigned depth)
{
    size_t start = in->position;
    rmc_cbor_head_t head;
    if (json->error != 0 || rmc_cbor_read(in, &head) != 0)
        return;
    if (head.major == RMC_CBOR_BYTES || head.major == RMC_CBOR_TEXT)
        write_string(json, in, head);
    else if (head.major == RMC_CBOR_LIST || head.major == RMC_CBOR_MAP)
        write_container(json, in, head, depth);
    else if (head.major == RMC_CBOR_TAG)
        write_tagged(json, in, head, start, depth);
    else
        write_scalar(json, in, head);
}

int rmc_unpack_json(rmc_buffer_t *buffer, char **json)
{
    rmc_buffer_t in = *buffer;
    int rc = rmc_skip(buffer);
    if (rc != 0)
        return rc;
    size_t start = in.position;
    rmc_json_t writer = {0};
    write_item(&writer, &in, 0);
    return rmc_buffer_end_read(buffer, start, rmc_json_finish(&writer, json));
}
