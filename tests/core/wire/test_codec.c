#include "core/random.h"

#include "core/wire/frame.h"

#include <string.h>

typedef union fields {
    rmc_prefix_t prefix;
    rmc_data_t data;
    rmc_ack_t ack;
    rmc_link_header_t link_header;
    rmc_hello_t hello;
    rmc_frame_t frame;
} fields_t;

#define LAYOUT(name)                                                                               \
    static void code_##name(rmc_codec_t *codec, fields_t *fields)                                  \
    {                                                                                              \
        rmc_codec_##name(codec, &fields->name);                                                    \
    }
LAYOUT(data)
LAYOUT(ack)
LAYOUT(link_header)
LAYOUT(hello)
LAYOUT(frame)

/* Whatever can be read is written back as it was, and no shorter part of it can be read. */
static void check_layout(void (*code)(rmc_codec_t *codec, fields_t *fields))
{
    unsigned accepted = 0;

    for (int round = 0; round < 3000; round++) {
        uint8_t bytes[400], copy[400];
        fields_t fields = {0};

        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i] = random_below(2) == 0 ? 0 : random_below(16);
        rmc_codec_t reader = rmc_codec_reader(bytes, sizeof bytes);
        code(&reader, &fields);
        if (reader.failed)
            continue;
        accepted++;

        size_t size = reader.at - bytes;
        rmc_codec_t writer = rmc_codec_writer(copy, size);
        code(&writer, &fields);
        CHECK(!writer.failed && rmc_codec_left(&writer) == 0 && memcmp(bytes, copy, size) == 0);

        writer = rmc_codec_writer(copy, random_below(size));
        code(&writer, &fields);
        reader = rmc_codec_reader(bytes, random_below(size));
        code(&reader, &fields);
        CHECK(writer.failed && reader.failed);
    }
    cr_assert_gt(accepted, 100);
}

Test(codec, every_layout_reads_what_it_writes)
{
    check_layout(code_data);
    check_layout(code_ack);
    check_layout(code_link_header);
    check_layout(code_hello);
    check_layout(code_frame);
}

Test(codec, the_stated_sizes_are_the_real_ones)
{
    uint8_t bytes[RMC_FRAME_MAX];
    rmc_codec_t codec = rmc_codec_writer(bytes, sizeof bytes);
    rmc_frame_t longest = {.kind = RMC_FRAME_MEMBER_SUBSCRIBE};

    rmc_codec_prefix(&codec, &(rmc_prefix_t){.version = RMC_WIRE_VERSION, .type = RMC_PACKET_DATA});
    rmc_codec_data(&codec, &(rmc_data_t){0});
    cr_assert_eq(codec.at - bytes, RMC_DATA_HEADER);

    codec = rmc_codec_writer(bytes, sizeof bytes);
    rmc_codec_ack(&codec, &(rmc_ack_t){.flags = RMC_ACK_MERGED, .gap_count = 2});
    cr_assert_eq(codec.at - bytes, RMC_ACK_SIZE + 2 * RMC_ACK_GAP_SIZE);

    /* A frame's type and number come first. */
    codec = rmc_codec_writer(bytes + 5, sizeof bytes - 5);
    memset(longest.name, 'x', RMC_NAME_MAX);
    rmc_codec_frame(&codec, &longest);
    cr_assert_not(codec.failed);
}

Test(codec, integers_are_little_endian)
{
    uint8_t bytes[6];
    rmc_codec_t codec = rmc_codec_writer(bytes, sizeof bytes);

    rmc_codec_u16(&codec, &(uint16_t){0x0201});
    rmc_codec_u32(&codec, &(uint32_t){0x06050403});
    cr_assert_arr_eq(bytes, ((uint8_t[]){1, 2, 3, 4, 5, 6}), sizeof bytes);
}
