#include "core/random.h"

#include "core/wire/frame.h"

#include <rmcast/node.h>
#include <string.h>

typedef union fields {
    rmc_prefix_t prefix;
    rmc_data_t data;
    rmc_ack_t ack;
    rmc_link_header_t link_header;
    rmc_hello_t hello;
    rmc_status_t status;
    rmc_detour_t detour;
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
LAYOUT(status)
LAYOUT(detour)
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
        /* The first byte of a frame is its kind. */
        bytes[0] = random_below(RMC_FRAME_NO_RING + 2);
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
    check_layout(code_status);
    check_layout(code_detour);
    check_layout(code_frame);
}

Test(codec, the_stated_sizes_are_the_real_ones)
{
    uint8_t bytes[RMC_FRAME_MAX];
    rmc_codec_t codec = rmc_codec_writer(bytes, sizeof bytes);

    rmc_codec_prefix(&codec, &(rmc_prefix_t){.version = RMC_WIRE_VERSION, .type = RMC_PACKET_DATA});
    rmc_codec_data(&codec, &(rmc_data_t){0});
    cr_assert_eq(codec.at - bytes, RMC_DATA_HEADER);

    codec = rmc_codec_writer(bytes, sizeof bytes);
    rmc_codec_ack(&codec, &(rmc_ack_t){.flags = RMC_ACK_MERGED | RMC_ACK_LIMITED, .gap_count = 2});
    cr_assert_eq(codec.at - bytes, RMC_ACK_SIZE + 2 * RMC_ACK_GAP_SIZE);

    codec = rmc_codec_writer(bytes, sizeof bytes);
    rmc_codec_prefix(&codec, &(rmc_prefix_t){.type = RMC_PACKET_DETOUR});
    rmc_codec_detour(&codec, &(rmc_detour_t){0});
    cr_assert_eq(codec.at - bytes, RMC_DETOUR_HEADER);
}

Test(codec, every_frame_fits_with_the_longest_name)
{
    for (unsigned kind = 1; kind <= UINT8_MAX; kind++) {
        uint8_t bytes[RMC_FRAME_MAX];
        rmc_codec_t codec = rmc_codec_writer(bytes, sizeof bytes);
        rmc_frame_t frame = {.kind = kind, .piece_size = RMC_FRAME_PIECE_MAX};

        memset(frame.name, 'x', kind == RMC_FRAME_JOIN ? RMC_HOST_NAME_MAX : RMC_NAME_MAX);
        if (kind == RMC_FRAME_CHANNEL)
            frame.record = (rmc_channel_record_t){.voter_count = RMC_RECORD_VOTERS_MAX};
        rmc_codec_begin_frame(&codec, RMC_FRAME_TYPE_CONTROL);
        rmc_codec_u32(&codec, &(uint32_t){0});
        rmc_codec_frame(&codec, &frame);
        cr_assert_not(codec.failed, "kind %u", kind);
    }
}

Test(codec, a_frames_reader_ends_where_the_frame_does)
{
    const uint8_t bytes[] = {200, 2, 0, 0xaa, 0xbb, RMC_FRAME_TYPE_STATUS, 2, 0, 0xcc};
    rmc_codec_t codec = rmc_codec_reader(bytes, sizeof bytes);
    uint8_t type = 0;

    rmc_codec_t body = rmc_codec_read_frame(&codec, &type);
    cr_assert(type == 200 && body.at == bytes + RMC_FRAME_HEADER && rmc_codec_left(&body) == 2);
    rmc_codec_u32(&body, &(uint32_t){0});
    cr_assert(body.failed && !codec.failed);

    /* The second frame claims a byte more than the packet has. */
    body = rmc_codec_read_frame(&codec, &type);
    cr_assert(type == RMC_FRAME_TYPE_STATUS && codec.failed);
    cr_assert(body.failed && rmc_codec_left(&body) == 0);
}

Test(codec, integers_are_little_endian)
{
    uint8_t bytes[6];
    rmc_codec_t codec = rmc_codec_writer(bytes, sizeof bytes);

    rmc_codec_u16(&codec, &(uint16_t){0x0201});
    rmc_codec_u32(&codec, &(uint32_t){0x06050403});
    cr_assert_arr_eq(bytes, ((uint8_t[]){1, 2, 3, 4, 5, 6}), sizeof bytes);
}
