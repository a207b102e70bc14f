/* Buffers: ownership, views, and borrowing from them. */
#include "support.h"

Test(buffer, a_view_reads_in_place_and_refuses_packing)
{
    static const uint8_t bytes[] = {0x01, 0x02};
    rmc_buffer_t view;
    size_t size;
    rmc_buffer_view(&view, bytes, sizeof(bytes));
    RETURNS(RMC_EINVAL, rmc_pack_int32(&view, 1));
    RETURNS(RMC_EINVAL, rmc_pack_string(&view, "a"));
    RETURNS(RMC_EINVAL, rmc_pack_name(&view, &(rmc_name_t){0}));
    OK(rmc_skip(&view));
    cr_assert_eq(rmc_buffer_unread(&view, &size), bytes + 1);
    cr_assert_eq(size, 1);
    rmc_buffer_rewind(&view);
    assert_hex(&view, "01 02");
}

Test(buffer, unload_hands_over_the_unread_part_and_load_takes_it)
{
    rmc_buffer_t buffer = from_hex("01 02 03");
    rmc_buffer_t other = from_hex("f6");
    void *data;
    size_t size;
    OK(rmc_skip(&buffer));
    OK(rmc_buffer_unload(&buffer, &data, &size));
    rmc_buffer_load(&other, data, size);
    OK(rmc_pack_bool(&other, true));
    assert_hex(&other, "02 03 f5");

    OK(rmc_buffer_unload(&buffer, &data, &size));
    cr_assert(data == NULL && size == 0);
}

Test(buffer, unloading_a_view_copies)
{
    rmc_buffer_t view;
    void *data;
    size_t size;
    rmc_buffer_view(&view, "\x07", 1);
    OK(rmc_buffer_unload(&view, &data, &size));
    rmc_buffer_load(&view, data, size);
    assert_hex(&view, "07");
}

Test(buffer, copy_payload_appends_what_is_unread_and_leaves_the_source)
{
    rmc_buffer_t source = from_hex("01 02 03");
    rmc_buffer_t buffer = from_hex("f4");
    OK(rmc_skip(&source));
    OK(rmc_buffer_copy_payload(&buffer, &source));
    assert_hex(&buffer, "f4 02 03");
    assert_hex(&source, "02 03");
}

Test(buffer, may_be_packed_into_itself_while_it_grows)
{
    rmc_buffer_t buffer = from_hex("01");
    OK(rmc_pack_buffer(&buffer, &buffer));
    for (int i = 0; i < 10; i++)
        OK(rmc_buffer_copy_payload(&buffer, &buffer));
    for (int i = 0; i < 1024; i++) {
        assert_json(&buffer, "1");
        assert_json(&buffer, "[1]");
    }
    RETURNS(RMC_EEND, rmc_skip(&buffer));
    rmc_buffer_fini(&buffer);
}

Test(buffer, clear_keeps_the_memory)
{
    rmc_buffer_t buffer = from_hex("01 02");
    size_t size;
    const void *before = rmc_buffer_unread(&buffer, &size);
    OK(rmc_skip(&buffer));
    rmc_buffer_clear(&buffer);
    OK(rmc_pack_null(&buffer));
    cr_assert_eq(rmc_buffer_unread(&buffer, &size), before);
    assert_hex(&buffer, "f6");
}

Test(buffer, a_failed_pack_adds_nothing)
{
    rmc_buffer_t buffer = {0};
    const char *strings[] = {"good", "\xff"};
    OK(rmc_pack_null(&buffer));
    RETURNS(RMC_EINVAL, rmc_pack_array(NULL, &buffer, RMC_TYPE_STRING, strings, 2));
    RETURNS(RMC_EINVAL, rmc_pack_name(&buffer, &(rmc_name_t){.job = "\xed\xa0\x80"}));
    RETURNS(RMC_EINVAL, rmc_pack_time(&buffer, &(struct timespec){.tv_nsec = 1000000000}));
    RETURNS(RMC_EINVAL, rmc_pack_bytes(&buffer, NULL, 1));
    RETURNS(RMC_EINVAL, rmc_pack_int64_array(&buffer, &(int64_t){0}, SIZE_MAX / 2));
    RETURNS(RMC_ENOMEM, rmc_pack_bytes(&buffer, "", SIZE_MAX));
    RETURNS(RMC_ENOMEM, rmc_buffer_reserve(&buffer, SIZE_MAX));
    RETURNS(RMC_ENOENT, rmc_pack_keyval(NULL, &buffer, &(rmc_keyval_t){"k", RMC_TYPE_USER, ""}));
    assert_hex(&buffer, "f6");
}

Test(buffer, invalid_utf8_is_refused_at_every_offset)
{
    rmc_buffer_t buffer = {0};
    char text[40];
    OK(rmc_buffer_reserve(&buffer, sizeof(text) + 2));
    for (size_t size = 1; size <= sizeof(text); size++) {
        for (size_t at = 0; at < size; at++) {
            memset(text, 'a', size);
            text[at] = '\xc3';
            RETURNS(RMC_EINVAL, rmc_pack_text(&buffer, text, size));
        }
    }
    assert_hex(&buffer, "");
}

Test(borrow, points_into_the_buffer)
{
    rmc_buffer_t buffer = from_hex("62 6869  f6  42 0102  d83f 41 07  d848 42 ff01");
    rmc_buffer_t nested;
    const char *text;
    const void *data;
    size_t size;
    const char *base = rmc_buffer_unread(&buffer, &size);
    OK(rmc_borrow_string(&buffer, &text, &size));
    cr_assert(text == base + 1 && size == 2);
    OK(rmc_borrow_string(&buffer, &text, &size));
    cr_assert(text == NULL && size == 0);
    OK(rmc_borrow_bytes(&buffer, &data, &size));
    cr_assert(data == base + 5 && size == 2);
    OK(rmc_borrow_buffer(&buffer, &nested));
    cr_assert(rmc_buffer_unread(&nested, &size) == base + 10 && size == 1);
    RETURNS(RMC_ETYPE, rmc_borrow_array(&buffer, RMC_TYPE_UINT8, &data, &size));
    OK(rmc_borrow_array(&buffer, RMC_TYPE_INT8, &data, &size));
    cr_assert(data == base + 14 && size == 2);
    assert_hex(&buffer, "");
}

Test(borrow, chunked_string_is_refused_but_can_be_unpacked)
{
    rmc_buffer_t buffer = from_hex("7f 60 61 61 ff  7f 61 61 62 0062 ff");
    const char *borrowed;
    char *text;
    size_t size;
    OK(rmc_borrow_string(&buffer, &borrowed, &size));
    cr_assert(size == 1 && borrowed[0] == 'a');
    RETURNS(RMC_ERANGE, rmc_borrow_string(&buffer, &borrowed, &size));
    OK(rmc_unpack_text(&buffer, &text, &size));
    cr_assert(size == 3 && memcmp(text, "a\0b", 4) == 0);
    free(text);
    assert_hex(&buffer, "");
}

Test(borrow, lists_and_maps_read_the_same_with_and_without_a_length)
{
    rmc_buffer_t buffer = from_hex("bf 61 6b 9f f6 c7 f5 ff ff");
    OK(rmc_pack_map(&buffer, 1));
    OK(rmc_pack_string(&buffer, "k"));
    OK(rmc_pack_list(&buffer, 2));
    OK(rmc_pack_null(&buffer));
    OK(rmc_pack_tag(&buffer, 7));
    OK(rmc_pack_bool(&buffer, true));
    for (int i = 0; i < 2; i++) {
        rmc_buffer_t map;
        rmc_buffer_t list;
        size_t pairs;
        size_t count;
        uint64_t tag;
        RETURNS(RMC_ETYPE, rmc_borrow_list(&buffer, &list, &count));
        OK(rmc_borrow_map(&buffer, &map, &pairs));
        assert_json(&map, "\"k\"");
        OK(rmc_borrow_list(&map, &list, &count));
        OK(rmc_unpack_null(&list));
        OK(rmc_unpack_tag(&list, &tag));
        RETURNS(RMC_ETYPE, rmc_unpack_null(&list));
        cr_assert(pairs == 1 && count == 2 && tag == 7 && unread_size(&map) == 0);
        assert_hex(&list, "f5");
    }
    assert_hex(&buffer, "");
}
