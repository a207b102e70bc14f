/* tshark reads captures with tools/rmcast.lua: of real jobs, and of packets from the codec. */
#include "core/wire/frame.h"
#include "core/wire/values.h"
#include "security/member.h"
#include "security/tap.h"

#include <arpa/inet.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define LINKTYPE_RAW 101

static char path[] = "/tmp/rmcast-capture-XXXXXX";
static FILE *capture;
static char output[1 << 20];

static void init(void)
{
    const uint32_t header[] = {0xa1b2c3d4, htole32(4 << 16 | 2), 0, 0, 65535, LINKTYPE_RAW};

    if (system("command -v tshark >/dev/null") != 0)
        cr_skip_test("tshark is not installed");
    capture = fdopen(mkstemp(path), "w");
    cr_assert(capture != NULL && fwrite(header, sizeof header, 1, capture) == 1);
}

static void fini(void)
{
    if (capture != NULL)
        fclose(capture);
    unlink(path);
}

TestSuite(dissector, .init = init, .fini = fini, .timeout = 120);

static void record(const datagram_t *datagram)
{
    struct {
        uint32_t time[2], stored, size;
        struct iphdr ip;
        struct udphdr udp;
    } head = {
        .ip = {.version = 4, .ihl = 5, .ttl = 1, .protocol = IPPROTO_UDP},
        .udp = {.source = htons(40000), .dest = htons(datagram->port)},
    };

    head.stored = head.size = sizeof head.ip + sizeof head.udp + datagram->size;
    head.ip.tot_len = htons(head.size);
    head.ip.saddr = htonl(0x0a4d0000 + datagram->from);
    head.ip.daddr = htonl(0x0a4d0000 + datagram->to);
    head.udp.len = htons(sizeof head.udp + datagram->size);
    fwrite(&head, sizeof head, 1, capture);
    fwrite(datagram->bytes, datagram->size, 1, capture);
}

/* Fills `output` with a line for each packet. */
static void dissect(const char *fields)
{
    char command[1024];

    fflush(capture);
    snprintf(command, sizeof command,
             "tshark -n -X lua_script:'" RMC_SOURCE_DIR "/tools/rmcast.lua' -r %s -T fields"
             " -E separator='|' %s 2>/dev/null",
             path, fields);
    FILE *tshark = popen(command, "r");
    output[fread(output, 1, sizeof output - 1, tshark)] = '\0';
    cr_assert_eq(pclose(tshark), 0);
}

static size_t count(const char *part)
{
    size_t found = 0;
    for (const char *at = output; (at = strstr(at, part)) != NULL; at++)
        found++;
    return found;
}

#define EXPECT(part) cr_assert_gt(count(part), 0, "no <%s> in:\n%.4000s", part, output)

/* Returns how many packets it has recorded. */
static size_t record_job(const char *config, const uint8_t *key)
{
    rmc_job_t *job =
        rmc_job_create(&(rmc_job_transport_t){"udp", true, "{\"security\": \"none\"}"}, 2);
    tap_t *tap = tap_create(job->lab, 1);
    member_t members[] = {{.key = key}, {.key = key}};

    job->transport.config_json = config;
    for (int slot = 0; slot < 2; slot++)
        member_start(&members[slot], job, slot,
                     "\"job\": \"caf\xc3\xa9\", \"udp\": {\"offload\": false}");
    member_meet(job, &members[0], &members[1]);
    member_pass(job, &members[0], &members[1], "hello");
    rmc_job_close(job, 1, 0);
    tap_read(tap);

    size_t packets = tap->count;
    for (size_t i = 0; i < packets; i++)
        record(&tap->datagrams[i]);
    tap_destroy(tap);
    rmc_job_destroy(job);
    return packets;
}

Test(dissector, reads_every_packet_of_real_jobs)
{
    size_t sealed = record_job("{}", (const uint8_t[RMC_KEY_SIZE]){1});
    size_t open = record_job("{\"security\": \"none\"}", NULL) +
                  record_job("{\"security\": \"none\", \"topology\": \"tree\"}", NULL);

    dissect("-e _ws.col.Protocol -e rmcast.malformed -e _ws.col.Info -e rmcast.job"
            " -e rmcast.channel -e rmcast.host -e rmcast.bytes");
    cr_assert_eq(count("rmcast||"), sealed + open, "%.4000s", output);
    cr_assert_eq(count(" sealed|"), sealed);
    EXPECT("|HELLO|caf\xc3\xa9||::ffff:10.77.0.2|");
    EXPECT("|news");
    EXPECT(" STATUS");
    EXPECT(" JOIN");
    EXPECT(" COPY_END");
    EXPECT(" OFFER");
    EXPECT(" RELAY");
    EXPECT(" BYE");
    EXPECT("|DATA stream=");
    EXPECT("68656c6c6f"); /* hello */
}

static datagram_t built;

static rmc_codec_t begin(rmc_packet_type_t type, uint8_t flags)
{
    rmc_codec_t codec = rmc_codec_writer(built.bytes, sizeof built.bytes);

    rmc_codec_prefix(&codec, &(rmc_prefix_t){RMC_WIRE_VERSION, type, flags, 0x1122, 0});
    if (type == RMC_PACKET_LINK)
        rmc_codec_link_header(&codec, &(rmc_link_header_t){0});
    return codec;
}

static void finish(const rmc_codec_t *codec, size_t cut)
{
    built.port = 23456;
    built.size = (size_t)(codec->at - built.bytes) - cut;
    record(&built);
}

static void add_frame(rmc_codec_t *codec, uint32_t number, uint8_t kind)
{
    uint8_t *body = rmc_codec_begin_frame(codec, RMC_FRAME_TYPE_CONTROL);

    rmc_codec_u32(codec, &number);
    rmc_codec_frame(codec, &(rmc_frame_t){.kind = kind, .name = "name", .piece_size = 3});
    rmc_codec_end_frame(codec, body);
}

/* A layout that is too long in the script is malformed, and one that is too short skips bytes. */
Test(dissector, knows_every_frame_that_the_codec_does)
{
    static char expected[8192];
    size_t unknown = 0;

    for (unsigned kind = 1; kind <= UINT8_MAX; kind++) {
        rmc_codec_t codec = begin(RMC_PACKET_LINK, 0);
        add_frame(&codec, 7, kind);
        add_frame(&codec, 8, RMC_FRAME_BYE);
        finish(&codec, 0);
        sprintf(expected + strlen(expected), "%u,%u|7,8||\n", kind, RMC_FRAME_BYE);
        unknown += kind > RMC_FRAME_TIMED && !rmc_frame_is_about_view(kind) &&
                   !rmc_frame_is_about_stream(kind);
    }
    dissect("-e rmcast.frame.kind -e rmcast.frame.number -e rmcast.malformed -e rmcast.skipped");
    cr_assert_str_eq(output, expected, "%s", output);
    dissect("-e _ws.col.Info");
    cr_assert_eq(count("[unknown kind "), unknown);
}

Test(dissector, skips_unknown_frames_and_extra_bytes)
{
    rmc_codec_t codec = begin(RMC_PACKET_LINK, 0);
    uint8_t *body = rmc_codec_begin_frame(&codec, 200);

    rmc_codec_u16(&codec, &(uint16_t){0xbbaa});
    rmc_codec_end_frame(&codec, body);
    body = rmc_codec_begin_frame(&codec, RMC_FRAME_TYPE_ACK);
    rmc_codec_ack(&codec, &(rmc_ack_t){0});
    rmc_codec_u8(&codec, &(uint8_t){0xcc});
    rmc_codec_end_frame(&codec, body);
    add_frame(&codec, 7, UINT8_MAX);
    add_frame(&codec, 8, RMC_FRAME_BYE);
    finish(&codec, 0);
    finish(&codec, 1);

    dissect("-e _ws.col.Info -e rmcast.skipped");
    EXPECT("LINK [unknown type 200] ACK [unknown kind 255] BYE|aabb,cc\n");
    EXPECT("LINK [unknown type 200] ACK [unknown kind 255] [cut short]|aabb,cc\n");
}

static void add_detour(rmc_codec_t *codec, rmc_packet_type_t inside)
{
    rmc_codec_detour(codec, &(rmc_detour_t){.target = 0x33});
    rmc_codec_prefix(codec, &(rmc_prefix_t){RMC_WIRE_VERSION, inside, 0, 0x44, 0});
}

Test(dissector, shows_a_status_inside_a_detour)
{
    rmc_status_t status = {.flags = RMC_STATUS_DOUBT, .weight = 5, .view = 12, .stable = 11};
    rmc_codec_t codec = begin(RMC_PACKET_DETOUR, RMC_DETOUR_FORWARDED);

    add_detour(&codec, RMC_PACKET_LINK);
    rmc_codec_link_header(&codec, &(rmc_link_header_t){0});
    uint8_t *body = rmc_codec_begin_frame(&codec, RMC_FRAME_TYPE_STATUS);
    rmc_codec_status(&codec, &status);
    rmc_codec_end_frame(&codec, body);
    finish(&codec, 0);
    codec = begin(RMC_PACKET_DETOUR, 0);
    add_detour(&codec, RMC_PACKET_DETOUR);
    add_detour(&codec, RMC_PACKET_LINK);
    finish(&codec, 0);
    codec = begin(RMC_PACKET_DETOUR, 0);
    add_detour(&codec, 99);
    finish(&codec, 0);

    dissect("-Y 'rmcast.flags.forwarded && rmcast.status.flags.doubt && rmcast.target == 0x33'"
            " -e _ws.col.Info -e rmcast.weight -e rmcast.view -e rmcast.stable -e rmcast.skipped");
    cr_assert_str_eq(output, "DETOUR LINK STATUS|5|12|11|\n", "%s", output);
    dissect("-Y rmcast.malformed -e _ws.col.Info");
    cr_assert_str_eq(output, "DETOUR DETOUR [detour inside a detour]\nDETOUR [unknown packet]\n",
                     "%s", output);
}

Test(dissector, shows_repairs_gaps_and_faults)
{
    rmc_ack_t ack = {.flags = RMC_ACK_MERGED, .laggard = 9, .gap_count = 2};
    ack.gaps[1].length = 1400;

    rmc_codec_t codec = begin(RMC_PACKET_DATA, RMC_DATA_REPAIR | RMC_DATA_ACKS);
    rmc_codec_data(&codec, &(rmc_data_t){.stream = 3, .position = UINT64_C(1) << 60});
    rmc_codec_u8(&codec, &(uint8_t){1});
    rmc_codec_u64(&codec, &(uint64_t){0});
    rmc_codec_ack(&codec, &ack);
    rmc_codec_u16(&codec, &(uint16_t){0});
    finish(&codec, 0);
    finish(&codec, 3);
    codec = begin(RMC_PACKET_FENCE, 0);
    rmc_codec_fence(&codec, &(rmc_fence_t){.address.data_port = 7472});
    finish(&codec, 0);
    built.bytes[1] = RMC_WIRE_VERSION + 1;
    finish(&codec, 0);

    dissect("-e _ws.col.Info -e rmcast.gap.length -e rmcast.data_port");
    EXPECT("DATA repair NAK stream=3 position=1152921504606846976 size=2|0,1400|\n");
    EXPECT("DATA repair [cut short]|0|\n");
    EXPECT("FENCE||7472\n");
    EXPECT("FENCE of version 3||\n");
}

Test(dissector, shows_each_stream_of_a_bundle)
{
    rmc_codec_t codec = begin(RMC_PACKET_BUNDLE, 0);

    rmc_codec_u64(&codec, &(uint64_t){5});
    for (uint32_t stream = 1; stream <= 2; stream++) {
        uint8_t *body = rmc_codec_begin_frame(&codec, RMC_FRAME_TYPE_DATA);
        rmc_codec_u8(&codec, &(uint8_t){stream == 1 ? RMC_DATA_TRIM : 0});
        rmc_codec_data(&codec, &(rmc_data_t){.stream = stream, .position = 64});
        rmc_codec_u64(&codec, &(uint64_t){32});
        rmc_codec_end_frame(&codec, body);
    }
    uint8_t *body = rmc_codec_begin_frame(&codec, RMC_FRAME_TYPE_ACK);
    rmc_codec_ack(&codec, &(rmc_ack_t){.flags = RMC_ACK_LIMITED, .room = 512});
    rmc_codec_end_frame(&codec, body);
    rmc_codec_u16(&codec, &(uint16_t){0});
    finish(&codec, 0);

    dissect("-e _ws.col.Info -e rmcast.trim_position -e rmcast.room");
    EXPECT("BUNDLE stream=1 position=64 probe stream=2 position=64 size=8 ACK|32|512\n");
}

Test(dissector, shows_the_header_of_latest_values)
{
    rmc_codec_t codec = begin(RMC_PACKET_VALUES, RMC_VALUES_ACK);

    rmc_codec_values(&codec, &(rmc_values_t){.start = {7, 64, 1}, .ack = {8, 32, 0}});
    rmc_codec_u16(&codec, &(uint16_t){0xffff});
    finish(&codec, 0);
    dissect("-e rmcast.session -e rmcast.position -e rmcast.ack_position -e rmcast.records");
    EXPECT("7|64|32|ffff\n");
}
