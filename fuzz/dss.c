/* Reads arbitrary bytes in every way that DSS offers, and checks what the header promises. */
#undef NDEBUG
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include <jansson.h>
#include <rmcast/dss.h>

enum { ROOM = 8, MAX_ITEMS = 4 };

typedef union value {
    uint64_t number;
    struct timespec time;
    rmc_name_t name;
    rmc_keyval_t keyval;
    rmc_buffer_t buffer;
} value_t;

static size_t left(const rmc_buffer_t *buffer)
{
    size_t size;
    rmc_buffer_unread(buffer, &size);
    return size;
}

/* A read consumes exactly one well-formed item, or nothing. `item` is zeroed if there is none. */
static void check_cursor(const rmc_buffer_t *before, const rmc_buffer_t *after,
                         const rmc_item_t *item, int rc)
{
    assert(rc != 0 || item->size > 0);
    assert(left(before) - left(after) == (rc == 0 ? item->size : 0));
}

static void check_round_trip(rmc_type_t type, const void *value)
{
    rmc_buffer_t packed = {0};
    value_t again;
    int order = 1;
    int rc = rmc_pack(NULL, &packed, type, value);
    /* Text that is not UTF-8 can be read but not written; a time is written two levels deep. */
    assert(rc == 0 || rc == RMC_EINVAL || rc == RMC_EDEPTH);
    if (rc == 0) {
        rc = rmc_unpack(NULL, &packed, type, &again);
        assert(rc == 0 && left(&packed) == 0);
        rc = rmc_compare(NULL, type, value, &again, &order);
        assert(rc == 0 && order == 0);
        rmc_release(NULL, type, &again, 1);
    }
    rmc_buffer_fini(&packed);
}

static void read_as(const rmc_buffer_t *input, const rmc_item_t *item, rmc_type_t type)
{
    value_t values[ROOM];
    rmc_buffer_t in = *input;
    int rc = rmc_unpack(NULL, &in, type, values);
    check_cursor(input, &in, item, rc);
    if (type == item->type && !item->is_array && type <= RMC_TYPE_DOUBLE)
        assert(rc == 0);
    if (rc == 0) {
        check_round_trip(type, values);
        rmc_release(NULL, type, values, 1);
    }

    size_t count = ROOM;
    in = *input;
    rc = rmc_unpack_array(NULL, &in, type, values, &count);
    check_cursor(input, &in, item, rc);
    assert(rc != 0 || !item->is_array || count == item->count);
    if (rc == 0)
        rmc_release(NULL, type, values, count);

    const void *elements;
    in = *input;
    check_cursor(input, &in, item, rmc_borrow_array(&in, type, &elements, &count));
}

/* The inline readers must agree with the general one. */
#define CHECK_TYPED(name, ctype, id)                                                               \
    {                                                                                              \
        ctype values[2] = {0};                                                                     \
        rmc_buffer_t typed = *input;                                                               \
        rmc_buffer_t general = *input;                                                             \
        int rc = rmc_unpack_##name(&typed, &values[0]);                                            \
        int expected = rmc_unpack(NULL, &general, id, &values[1]);                                 \
        assert(rc == expected && left(&typed) == left(&general));                                  \
        assert(memcmp((uint8_t *)values, (uint8_t *)(values + 1), sizeof(ctype)) == 0);            \
    }

static void read_typed(const rmc_buffer_t *input, const rmc_item_t *item)
{
    RMC_DSS_UNSIGNED(CHECK_TYPED)
    RMC_DSS_SIGNED(CHECK_TYPED)
    RMC_DSS_REAL(CHECK_TYPED)

    const char *text;
    size_t size;
    rmc_buffer_t in = *input;
    check_cursor(input, &in, item, rmc_borrow_string(&in, &text, &size));
    rmc_buffer_t nested;
    in = *input;
    check_cursor(input, &in, item, rmc_borrow_buffer(&in, &nested));
}

static void read_json(const rmc_buffer_t *input, const rmc_item_t *item)
{
    char *text = NULL;
    rmc_buffer_t in = *input;
    int rc = rmc_unpack_json(&in, &text);
    check_cursor(input, &in, item, rc);
    assert((rc == 0) == (item->size > 0));
    if (rc != 0)
        return;
    for (const char *c = text; *c != '\0'; c++)
        assert((unsigned char)*c >= 0x20 && *c != 0x7f);

    /* jansson cannot represent a huge integer or a NUL in a key, though both are JSON. */
    json_error_t error;
    json_t *json =
        json_loads(text, JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &error);
    assert(json != NULL || json_error_code(&error) == json_error_numeric_overflow ||
           json_error_code(&error) == json_error_null_byte_in_key);
    json_decref(json);
    free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    rmc_buffer_t input;
    rmc_buffer_view(&input, data, size);
    for (int i = 0; i < MAX_ITEMS; i++) {
        rmc_item_t item = {0};
        int rc = rmc_peek(NULL, &input, &item);
        for (rmc_type_t type = RMC_TYPE_BOOL; type <= RMC_TYPE_BUFFER; type++)
            read_as(&input, &item, type);
        read_typed(&input, &item);
        read_json(&input, &item);
        int skipped = rmc_skip(&input);
        assert(skipped == rc);
        if (rc != 0)
            break;
    }
    return 0;
}
