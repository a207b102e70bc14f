/* Items as JSON, and values as text. */
#include "support.h"

Test(json, every_kind_of_item_has_a_json_form)
{
    static const char *const cases[][2] = {
        {"00", "0"},
        {"1b ffffffffffffffff", "18446744073709551615"},
        {"3b ffffffffffffffff", "-18446744073709551616"},
        {"3a 3b9ac9ff", "-1000000000"},
        {"c2 49 020000000000000001", "36893488147419103233"},
        {"c3 40", "-1"},
        {"fb 3fb999999999999a", "0.1"},
        {"fb 3fd3333333333334", "0.30000000000000004"},
        {"fa 3dcccccd", "0.10000000149011612"},
        {"83 f98000 f94200 fb7fefffffffffffff", "[-0.0,3.0,1.7976931348623157e+308]"},
        {"83 f97e00 f97c00 f9fc00", "[\"NaN\",\"Infinity\",\"-Infinity\"]"},
        {"9f f4 f5 f6 f7 f8ff ff", "[false,true,null,{\"simple\":23},{\"simple\":255}]"},
        {"66 00 0a 1b 22 5c 7f", "\"\\u0000\\n\\u001b\\\"\\\\\\u007f\""},
        {"6a c29b e280a8 e280ae c3a9", "\"\\u009b\\u2028\\u202e\xc3\xa9\""},
        {"66 61 ff c080 e282", "\"a\\ufffd\\ufffd\\ufffd\\ufffd\\ufffd\""},
        {"5f 41 00 41 fe ff", "{\"bytes\":\"00fe\"}"},
        {"a4 60 a0 20 80 f6 01 81 61 22 02", "{\"\":{},\"-1\":[],\"null\":1,\"cbor:816122\":2}"},
        {"d84d 44 ffff 0200", "[-1,2]"},
        {"d850 42 3e00", "[1.5]"},
        {"d84d 41 01", "{\"tag\":77,\"value\":{\"bytes\":\"01\"}}"},
        {"d83f 43 01 61 61", "[1,\"a\"]"},
        {"d83f 41 18", "{\"tag\":63,\"value\":{\"bytes\":\"18\"}}"},
        {"d903e9 a2 01 183c 28 07", "\"1970-01-01T00:01:00.000000007Z\""},
        {"c1 1b 7fffffffffffffff", "{\"tag\":1,\"value\":9223372036854775807}"},
        {"d81b 83 61 70 01 02", "{\"type\":\"p\",\"fields\":[1,2]}"},
        {"d81b 80", "{\"tag\":27,\"value\":[]}"},
        {"d9d9f7 c2 01", "{\"tag\":2,\"value\":1}"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        rmc_buffer_t buffer = from_hex(cases[i][0]);
        assert_json(&buffer, cases[i][1]);
        assert_hex(&buffer, "");
    }
}

static size_t json_size(rmc_buffer_t *buffer)
{
    char *json = NULL;
    OK(rmc_unpack_json(buffer, &json));
    size_t size = strlen(json);
    free(json);
    rmc_buffer_fini(buffer);
    return size;
}

Test(json, nested_map_keys_do_not_grow_exponentially)
{
    rmc_buffer_t buffer = {0};
    for (int i = 0; i < 100; i++)
        OK(rmc_pack_map(&buffer, 1));
    for (int i = 0; i <= 100; i++)
        OK(rmc_pack_string(&buffer, "\""));
    cr_assert_lt(json_size(&buffer), 1000);
}

Test(json, buffers_within_buffers_are_opened_only_to_the_nesting_limit)
{
    rmc_buffer_t buffer = {0};
    for (int i = 0; i < 2 * RMC_DSS_MAX_DEPTH; i++) {
        rmc_buffer_t outer = {0};
        OK(rmc_pack_buffer(&outer, &buffer));
        rmc_buffer_fini(&buffer);
        buffer = outer;
    }
    char *json = NULL;
    OK(rmc_unpack_json(&buffer, &json));
    cr_assert_eq(strspn(json, "["), RMC_DSS_MAX_DEPTH - 1);
    free(json);
    rmc_buffer_fini(&buffer);
}

Test(json, a_bignum_is_decimal_up_to_1024_bytes)
{
    uint8_t ones[1025];
    memset(ones, 0xff, sizeof(ones));
    rmc_buffer_t buffer = from_hex("c2");
    OK(rmc_pack_bytes(&buffer, ones, 1024));
    cr_assert_eq(json_size(&buffer), 2467);
    buffer = from_hex("c2");
    OK(rmc_pack_bytes(&buffer, ones, 1025));
    cr_assert_eq(json_size(&buffer), strlen("{\"tag\":2,\"value\":{\"bytes\":\"\"}}") + 2050);
}

Test(json, print_gives_the_type_and_the_value)
{
    const struct {
        rmc_type_t type;
        const void *value;
        const char *text;
    } cases[] = {
        {RMC_TYPE_INT32, &(int32_t){-7}, "> int32 -7"},
        {RMC_TYPE_STRING, &(const char *){NULL}, "> string null"},
        {RMC_TYPE_STRING, &(const char *){"\x1b\xff"}, "> string \"\\u001b\\ufffd\""},
        {RMC_TYPE_TIME, &(struct timespec){-1, 0}, "> time \"1969-12-31T23:59:59Z\""},
        {RMC_TYPE_KEYVAL, &(rmc_keyval_t){"up", RMC_TYPE_BOOL, &(bool){true}},
         "> rmc.keyval {\"type\":\"rmc.keyval\",\"fields\":[\"up\",\"bool\",true]}"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        char *text = NULL;
        OK(rmc_print(NULL, cases[i].type, cases[i].value, "> ", &text));
        cr_assert_str_eq(text, cases[i].text);
        free(text);
    }
}
