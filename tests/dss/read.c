/* What is read, what is refused, and with which error. */
#include <math.h>

#include "support.h"

Test(read, scalars_are_written_at_their_declared_width)
{
    rmc_buffer_t buffer = {0};
    OK(rmc_pack_uint8(&buffer, 1));
    OK(rmc_pack_int16(&buffer, -2));
    OK(rmc_pack_uint32(&buffer, 3));
    OK(rmc_pack_int64(&buffer, INT64_MIN));
    OK(rmc_pack_float(&buffer, 2));
    OK(rmc_pack_double(&buffer, -0.0));
    assert_hex(&buffer, "1801 390001 1a00000003 3b7fffffffffffffff fa40000000 fb8000000000000000");
}

Test(read, every_form_of_a_value_is_accepted)
{
    const struct {
        const char *hex;
        rmc_type_t type;
        const void *value;
    } cases[] = {
        {"07", RMC_TYPE_INT64, &(int64_t){7}},
        {"1b 0000000000000007", RMC_TYPE_BYTE, &(uint8_t){7}},
        {"3b 000000000000007f", RMC_TYPE_INT8, &(int8_t){-128}},
        {"c3 5f 41 00 42 0100 ff", RMC_TYPE_INT16, &(int16_t){-257}},
        {"d9d9f7 d81c f5", RMC_TYPE_BOOL, &(bool){true}},
        {"f9 c100", RMC_TYPE_FLOAT, &(float){-2.5F}},
        {"f9 0003", RMC_TYPE_DOUBLE, &(double){0x3p-24}},
        {"f9 fc00", RMC_TYPE_DOUBLE, &(double){-INFINITY}},
        {"f9 7e01", RMC_TYPE_FLOAT, &(float){NAN}},
        {"fb 3fd0000000000000", RMC_TYPE_FLOAT, &(float){0.25F}},
        {"22", RMC_TYPE_DOUBLE, &(double){-3}},
        {"3b ffffffffffffffff", RMC_TYPE_FLOAT, &(float){-0x1p64F}},
        {"7f 61 61 60 78 01 62 ff", RMC_TYPE_STRING, &(const char *){"ab"}},
        {"5f ff", RMC_TYPE_BYTES, &(rmc_bytes_t){"", 0}},
        {"c1 24", RMC_TYPE_TIME, &(struct timespec){-5, 0}},
        {"c1 f9 bd00", RMC_TYPE_TIME, &(struct timespec){-2, 750000000}},
        {"d903e9 bf 22 05 01 09 ff", RMC_TYPE_TIME, &(struct timespec){9, 5000000}},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        rmc_buffer_t buffer = from_hex(cases[i].hex);
        assert_next(&buffer, cases[i].type, cases[i].value);
        assert_hex(&buffer, "");
    }
}

Test(read, rfc_3339_dates_are_parsed_and_validated)
{
    static const struct {
        const char *text;
        int rc;
        struct timespec time;
    } cases[] = {
        {"1970-01-02T00:00:00Z", 0, {86400, 0}},
        {"1970-01-01T05:30:01.000000002000+05:30", 0, {1, 2}},
        {"1969-12-31T23:59:60.5-01:00", 0, {3600, 500000000}},
        {"1970-02-30T00:00:00Z", RMC_ERANGE, {0}},
        {"1970-01-01T00:00:00", RMC_ERANGE, {0}},
        {"1970-01-01T00:00:00.0000000001Z", RMC_ERANGE, {0}},
        {NULL, RMC_ETYPE, {0}},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        rmc_buffer_t buffer = from_hex("c0");
        struct timespec time = {0};
        OK(rmc_pack_string(&buffer, cases[i].text));
        RETURNS(cases[i].rc, rmc_unpack_time(&buffer, &time));
        cr_assert_eq(order_of(NULL, RMC_TYPE_TIME, &time, &cases[i].time), 0, "case %zu", i);
        rmc_buffer_fini(&buffer);
    }
}

Test(read, every_form_of_an_array_is_accepted)
{
    static const char *const forms[] = {
        "82 01 18 c8",                 /* a list */
        "9f 01 19 00c8 ff",            /* one without a length */
        "42 01 c8",                    /* bytes */
        "d844 42 01 c8",               /* clamped uint8 */
        "d849 44 0001 00c8",           /* big-endian int16 */
        "d846 48 01000000 c8000000",   /* little-endian uint32 */
        "d84d 5f 41 01 43 00 c800 ff", /* in pieces that split an element */
    };
    for (size_t i = 0; i < COUNT(forms); i++) {
        rmc_buffer_t buffer = from_hex(forms[i]);
        int16_t integers[2];
        double reals[2];
        size_t count = 1;
        RETURNS(RMC_ENOSPACE, rmc_unpack_int16_array(&buffer, integers, &count));
        cr_assert_eq(count, 2);
        RETURNS(RMC_ERANGE, rmc_unpack_int8_array(&buffer, (int8_t[2]){0}, &count));
        OK(rmc_unpack_int16_array(&buffer, integers, &count));
        rmc_buffer_rewind(&buffer);
        OK(rmc_unpack_double_array(&buffer, reals, &count));
        cr_assert(integers[0] == 1 && integers[1] == 200 && reals[0] == 1 && reals[1] == 200);
        assert_hex(&buffer, "");
    }
}

Test(read, each_fault_has_its_error_and_leaves_the_cursor)
{
    static const struct {
        const char *hex;
        rmc_type_t type;
        int rc;
    } cases[] = {
        {"", RMC_TYPE_INT32, RMC_EEND},
        {"", RMC_TYPE_NAME, RMC_EEND},
        {"61 31", RMC_TYPE_INT32, RMC_ETYPE},
        {"f9 3c00", RMC_TYPE_INT32, RMC_ETYPE},
        {"01", RMC_TYPE_BOOL, RMC_ETYPE},
        {"f9 0015", RMC_TYPE_BOOL, RMC_ETYPE},
        {"41 61", RMC_TYPE_STRING, RMC_ETYPE},
        {"f6", RMC_TYPE_BYTES, RMC_ETYPE},
        {"41 01", RMC_TYPE_BUFFER, RMC_ETYPE},
        {"d903e9 a0", RMC_TYPE_TIME, RMC_ETYPE},
        {"d81b 82 68 726d632e6e616d65 f6", RMC_TYPE_NAME, RMC_ETYPE},
        {"d81b 84 68 726d632e6e616d65 61 6a 01 41 00", RMC_TYPE_NAME, RMC_ERANGE},
        {"19 0100", RMC_TYPE_UINT8, RMC_ERANGE},
        {"20", RMC_TYPE_SIZE, RMC_ERANGE},
        {"18 80", RMC_TYPE_INT8, RMC_ERANGE},
        {"3b 8000000000000000", RMC_TYPE_INT64, RMC_ERANGE},
        {"c2 49 010000000000000000", RMC_TYPE_UINT64, RMC_ERANGE},
        {"fb 3fb999999999999a", RMC_TYPE_FLOAT, RMC_ERANGE},
        {"fb 7fe0000000000000", RMC_TYPE_FLOAT, RMC_ERANGE},
        {"1b 0020000000000001", RMC_TYPE_DOUBLE, RMC_ERANGE},
        {"62 6100", RMC_TYPE_STRING, RMC_ERANGE},
        {"c1 f9 7e00", RMC_TYPE_TIME, RMC_ERANGE},
        {"d903e9 a2 01 00 22 19 03e8", RMC_TYPE_TIME, RMC_ERANGE},
        {"1a 000000", RMC_TYPE_UINT32, RMC_ETRUNCATED},
        {"7f 61 61", RMC_TYPE_STRING, RMC_ETRUNCATED},
        {"c0", RMC_TYPE_TIME, RMC_ETRUNCATED},
        {"62 61", RMC_TYPE_STRING, RMC_ELENGTH},
        {"5b ffffffffffffffff 00", RMC_TYPE_BYTES, RMC_ELENGTH},
        {"d81b 9b 7fffffffffffffff", RMC_TYPE_KEYVAL, RMC_ELENGTH},
        {"d903e9 a2 01 00", RMC_TYPE_TIME, RMC_ELENGTH},
        {"1c", RMC_TYPE_INT32, RMC_EMALFORMED},
        {"1f", RMC_TYPE_INT32, RMC_EMALFORMED},
        {"ff", RMC_TYPE_INT32, RMC_EMALFORMED},
        {"f8 15", RMC_TYPE_BOOL, RMC_EMALFORMED},
        {"7f 41 61 ff", RMC_TYPE_STRING, RMC_EMALFORMED},
        {"5f 5f ff ff", RMC_TYPE_BYTES, RMC_EMALFORMED},
        {"d81b 9f bf 01 ff ff", RMC_TYPE_NAME, RMC_EMALFORMED},
        {"01", RMC_TYPE_MAP, RMC_ENOENT},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        rmc_buffer_t buffer = from_hex(cases[i].hex);
        any_value_t value;
        int rc = rmc_unpack(NULL, &buffer, cases[i].type, &value);
        cr_assert_eq(rc, cases[i].rc, "%s gave %d", cases[i].hex, rc);
        assert_hex(&buffer, cases[i].hex);
    }
}

Test(read, a_failed_array_leaves_nothing_to_free)
{
    rmc_buffer_t buffer = from_hex("82 61 61 01  d84e 43 000000");
    char *strings[2] = {NULL};
    size_t count = 2;
    RETURNS(RMC_ETYPE, rmc_unpack_array(NULL, &buffer, RMC_TYPE_STRING, strings, &count));
    cr_assert_null(strings[0]);
    OK(rmc_skip(&buffer));
    RETURNS(RMC_ETYPE, rmc_unpack_int32_array(&buffer, (int32_t[2]){0}, &count));
    assert_hex(&buffer, "d84e 43 000000");
}

Test(read, nesting_stops_at_the_stated_limit)
{
    static const char *const openers[] = {"81", "c6", "a1 00"};
    for (size_t i = 0; i < COUNT(openers) * 2; i++) {
        bool too_deep = i % 2 == 1;
        rmc_buffer_t opener = from_hex(openers[i / 2]);
        rmc_buffer_t buffer = {0};
        rmc_item_t item;
        char *json = NULL;
        for (int level = 0; level < RMC_DSS_MAX_DEPTH + too_deep; level++)
            OK(rmc_buffer_copy_payload(&buffer, &opener));
        OK(rmc_pack_null(&buffer));
        size_t size = unread_size(&buffer);
        RETURNS(too_deep ? RMC_EDEPTH : 0, rmc_peek(NULL, &buffer, &item));
        RETURNS(too_deep ? RMC_EDEPTH : 0, rmc_unpack_json(&buffer, &json));
        cr_assert_eq(unread_size(&buffer), too_deep ? size : 0);
        free(json);
        rmc_buffer_fini(&buffer);
        rmc_buffer_fini(&opener);
    }
}

Test(read, peek_names_a_type_that_unpacks)
{
    static const struct {
        const char *hex;
        rmc_item_t item;
    } cases[] = {
        {"05", {RMC_TYPE_UINT8, false, 1, 1}},
        {"1a 00000005", {RMC_TYPE_UINT32, false, 1, 5}},
        {"38 7f", {RMC_TYPE_INT8, false, 1, 2}},
        {"38 80", {RMC_TYPE_INT16, false, 1, 2}},
        {"3b 8000000000000000", {RMC_TYPE_OTHER, false, 1, 9}},
        {"f9 3c00", {RMC_TYPE_FLOAT, false, 1, 3}},
        {"f6", {RMC_TYPE_NULL, false, 1, 1}},
        {"f7", {RMC_TYPE_OTHER, false, 1, 1}},
        {"42 0102", {RMC_TYPE_BYTES, false, 1, 3}},
        {"bf 01 02 ff", {RMC_TYPE_MAP, false, 1, 4}},
        {"d849 44 00010002", {RMC_TYPE_INT16, true, 2, 7}},
        {"80", {RMC_TYPE_OTHER, true, 0, 1}},
        {"82 f6 60", {RMC_TYPE_STRING, true, 2, 3}},
        {"82 01 19 0100", {RMC_TYPE_UINT16, true, 2, 5}},
        {"9f 01 20 ff", {RMC_TYPE_INT64, true, 2, 4}},
        {"82 01 f9 3c00", {RMC_TYPE_DOUBLE, true, 2, 5}},
        {"82 01 60", {RMC_TYPE_OTHER, true, 2, 3}},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        rmc_buffer_t buffer = from_hex(cases[i].hex);
        rmc_item_t item;
        OK(rmc_peek(NULL, &buffer, &item));
        cr_assert(item.type == cases[i].item.type && item.is_array == cases[i].item.is_array &&
                      item.count == cases[i].item.count && item.size == cases[i].item.size,
                  "%s", cases[i].hex);
        assert_hex(&buffer, cases[i].hex);
    }
}
