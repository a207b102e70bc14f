#include "core/random.h"

#include "core/link/frame_queue.h"

#include <rmcast/error.h>

#define FRAMES 3000U
#define UNDER_WAY 8U

typedef struct packet {
    uint8_t bytes[200];
    size_t size;
} packet_t;

static int queue(rmc_frame_queue_t *link, uint32_t subscription)
{
    rmc_encoded_frame_t *frame = rmc_encoded_frame_create(
        &(rmc_frame_t){.kind = RMC_FRAME_UNSUBSCRIBE, .subscription = subscription});
    int rc = rmc_frame_queue_add(link, frame);

    rmc_encoded_frame_unref(frame);
    return rc;
}

static void read_packet(rmc_frame_queue_t *link, const packet_t *packet, uint32_t *handled)
{
    rmc_codec_t codec = rmc_codec_reader(packet->bytes, packet->size);

    while (rmc_codec_left(&codec) > 0) {
        rmc_frame_t frame = {0};
        uint8_t type = 0;
        rmc_codec_t body = rmc_codec_read_frame(&codec, &type);
        if (rmc_frame_queue_read(link, &body, &frame)) {
            CHECK(frame.subscription == (*handled)++);
            link->expected++;
        }
        CHECK(type == RMC_FRAME_TYPE_CONTROL && !body.failed && rmc_codec_left(&body) == 0);
    }
}

/* Writing over a random slot loses packets, and reading one repeats and reorders them. */
Test(link, delivers_once_and_in_order)
{
    packet_t packets[UNDER_WAY] = {0};
    uint32_t receipts[UNDER_WAY] = {0};
    rmc_frame_queue_t near, far;
    uint32_t queued = 0, handled = 0;

    rmc_frame_queue_init(&near, RMC_SERIAL_FIRST);
    rmc_frame_queue_init(&far, 0);
    far.expected = RMC_SERIAL_FIRST;
    for (size_t i = 0; i < UNDER_WAY; i++)
        receipts[i] = far.expected;
    for (uint64_t now_ns = 1; queued < FRAMES || !rmc_frame_queue_is_settled(&near);
         now_ns += RMC_MS) {
        CHECK(now_ns < 1000 * RMC_SECOND);
        if (queued < FRAMES)
            CHECK(queue(&near, queued++) == 0);
        if (near.resend_ns <= now_ns)
            rmc_frame_queue_on_timeout(&near);
        if (rmc_frame_queue_has_output(&near)) {
            packet_t *packet = &packets[random_below(UNDER_WAY)];
            rmc_codec_t codec = rmc_codec_writer(packet->bytes, sizeof packet->bytes);
            rmc_frame_queue_write(&near, &codec, now_ns);
            packet->size = codec.at - packet->bytes;
        }
        read_packet(&far, &packets[random_below(UNDER_WAY)], &handled);
        receipts[random_below(UNDER_WAY)] = far.expected;
        rmc_frame_queue_on_receipt(&near, receipts[random_below(UNDER_WAY)], now_ns);
    }
    cr_assert(handled == FRAMES && near.resend_ns == RMC_NEVER);
    rmc_frame_queue_fini(&near);
}

/* Returns how many frames one round trip carries. */
static uint32_t send_window(rmc_frame_queue_t *link)
{
    while (rmc_frame_queue_has_output(link)) {
        packet_t packet;
        rmc_codec_t codec = rmc_codec_writer(packet.bytes, sizeof packet.bytes);
        rmc_frame_queue_write(link, &codec, 1);
    }
    return link->sent - link->confirmed;
}

Test(link, doubles_its_window_up_to_a_limit_until_a_timeout)
{
    rmc_frame_queue_t link;

    rmc_frame_queue_init(&link, 0);
    for (uint32_t i = 0; i < 20 * FRAMES; i++)
        CHECK(queue(&link, i) == 0);
    uint32_t first = send_window(&link);
    for (unsigned round = 1; round < 6; round++) {
        CHECK(rmc_frame_queue_on_receipt(&link, link.sent, 1));
        CHECK((send_window(&link) + first / 2) / first == rmc_min(1U << round, 8));
    }
    rmc_frame_queue_on_timeout(&link);
    CHECK(send_window(&link) == first);
    rmc_frame_queue_fini(&link);
}

Test(link, bounds_its_backlog_and_ignores_receipts_for_what_it_never_queued)
{
    rmc_frame_queue_t link;

    rmc_frame_queue_init(&link, RMC_SERIAL_FIRST);
    for (uint32_t i = 0; i < RMC_FRAME_BACKLOG_MAX; i++)
        CHECK(queue(&link, i) == 0);
    cr_assert_eq(queue(&link, 0), RMC_ELIMIT);
    cr_assert_not(rmc_frame_queue_on_receipt(&link, link.next_number + 1, 1));
    cr_assert(rmc_frame_queue_on_receipt(&link, link.confirmed + 1, 1));
    cr_assert_eq(queue(&link, 0), 0);
    rmc_frame_queue_fini(&link);
}
