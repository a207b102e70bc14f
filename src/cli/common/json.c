#include "cli/common/json.h"

#include "cli/common/report.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

static int pack_value(rmc_buffer_t *buffer, json_t *value, unsigned depth);

static int pack_array(rmc_buffer_t *buffer, json_t *array, unsigned depth)
{
    int rc = rmc_pack_list(buffer, json_array_size(array));
    for (size_t i = 0; rc == 0 && i < json_array_size(array); i++)
        rc = pack_value(buffer, json_array_get(array, i), depth + 1);
    return rc;
}

static int pack_object(rmc_buffer_t *buffer, json_t *object, unsigned depth)
{
    int rc = rmc_pack_map(buffer, json_object_size(object));
    for (void *at = json_object_iter(object); rc == 0 && at != NULL;
         at = json_object_iter_next(object, at)) {
        rc = rmc_pack_string(buffer, json_object_iter_key(at));
        if (rc == 0)
            rc = pack_value(buffer, json_object_iter_value(at), depth + 1);
    }
    return rc;
}

static int pack_value(rmc_buffer_t *buffer, json_t *value, unsigned depth)
{
    switch (json_typeof(value)) {
    case JSON_OBJECT:
        return depth < RMC_DSS_MAX_DEPTH ? pack_object(buffer, value, depth) : RMC_EDEPTH;
    case JSON_ARRAY:
        return depth < RMC_DSS_MAX_DEPTH ? pack_array(buffer, value, depth) : RMC_EDEPTH;
    case JSON_STRING:
        return rmc_pack_text(buffer, json_string_value(value), json_string_length(value));
    case JSON_INTEGER:
        return rmc_pack_int64(buffer, json_integer_value(value));
    case JSON_REAL:
        return rmc_pack_double(buffer, json_real_value(value));
    case JSON_NULL:
        return rmc_pack_null(buffer);
    default:
        return rmc_pack_bool(buffer, json_is_true(value));
    }
}

static bool is_blank(const char *line, size_t size)
{
    while (size > 0 && (line[size - 1] == ' ' || line[size - 1] == '\t' || line[size - 1] == '\r'))
        size--;
    return size == 0;
}

int line_to_buffer(const char *line, size_t size, uint64_t number, rmc_buffer_t *buffer)
{
    size_t mark = size >= 3 && memcmp(line, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    rmc_buffer_clear(buffer);
    if (is_blank(line + mark, size - mark))
        return STATUS_OK;

    json_error_t error;
    json_t *value = json_loadb(line + mark, size - mark,
                               JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &error);
    if (value == NULL)
        return report(STATUS_FAILED,
                      "line %" PRIu64 ", column %d: %s (--json takes one JSON value a line, in "
                      "UTF-8)",
                      number, error.column, error.text);
    int rc = pack_value(buffer, value, 0);
    json_decref(value);
    return rc == 0 ? STATUS_OK
                   : report(STATUS_FAILED, "line %" PRIu64 ": %s", number, rmc_strerror(rc));
}

incarnation_text_t incarnation_to_text(const rmc_incarnation_t *incarnation)
{
    static const char digits[] = "0123456789abcdef";
    incarnation_text_t out = {""};
    for (size_t i = 0; i < sizeof(incarnation->bytes); i++) {
        out.text[2 * i] = digits[incarnation->bytes[i] >> 4];
        out.text[2 * i + 1] = digits[incarnation->bytes[i] & 0xf];
    }
    return out;
}

/* Prints the one item in `buffer`, unless packing it failed, and frees the buffer. */
static char *finish(rmc_buffer_t *buffer, int rc)
{
    char *json = NULL;
    if (rc == 0)
        rmc_unpack_json(buffer, &json);
    rmc_buffer_fini(buffer);
    return json;
}

static int pack_items(rmc_buffer_t *buffer, const rmc_message_t *message, const char **kind)
{
    rmc_buffer_t items;
    rmc_buffer_view(&items, message->data, message->size);
    size_t count = 0;
    int rc;
    while ((rc = rmc_skip(&items)) == 0)
        count++;
    if (rc != RMC_EEND)
        return rc;

    *kind = count == 1 ? "item" : "items";
    rmc_buffer_rewind(&items);
    rc = count == 1 ? 0 : rmc_pack_list(buffer, count);
    return rc != 0 ? rc : rmc_buffer_copy_payload(buffer, &items);
}

/* A payload that is not valid as CBOR or as text is shown as bytes. */
static char *describe_payload(const rmc_message_t *message, const char **kind)
{
    rmc_buffer_t buffer = {0};
    *kind = "text";
    char *json = finish(&buffer, message->kind == RMC_PAYLOAD_BUFFER
                                     ? pack_items(&buffer, message, kind)
                                     : rmc_pack_text(&buffer, message->data, message->size));
    if (json != NULL)
        return json;
    *kind = "bytes";
    return finish(&buffer, rmc_pack_bytes(&buffer, message->data, message->size));
}

char *payload_to_json(const rmc_message_t *message)
{
    return describe_payload(message, &(const char *){NULL});
}

static char *quote(const char *text)
{
    rmc_buffer_t buffer = {0};
    return finish(&buffer, rmc_pack_string(&buffer, text));
}

char *message_to_json(const rmc_message_t *message, const char *host)
{
    char rank[16] = "null";
    if (message->sender.rank != RMC_RANK_NONE)
        snprintf(rank, sizeof(rank), "%" PRIu32, message->sender.rank);
    const char *kind;
    char *payload = describe_payload(message, &kind);
    char *job = quote(message->sender.job);
    char *quoted_host = quote(host);

    char *json;
    if (payload == NULL || job == NULL || quoted_host == NULL ||
        asprintf(&json,
                 "{\"sender\":{\"job\":%s,\"rank\":%s,\"incarnation\":\"%s\",\"host\":%s}"
                 ",\"tag\":%" PRIu32 ",\"seq\":%" PRIu64
                 ",\"replayed\":%s,\"kind\":\"%s\",\"payload\":%s}",
                 job, rank, incarnation_to_text(&message->sender.incarnation).text, quoted_host,
                 message->tag, message->seq,
                 message->flags & RMC_MESSAGE_REPLAYED ? "true" : "false", kind, payload) < 0)
        json = NULL;
    free(payload);
    free(job);
    free(quoted_host);
    return json;
}
