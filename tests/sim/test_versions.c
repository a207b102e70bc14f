/* Nodes whose packets are rewritten on the way, to look like those of another release. */
#include "fixture.h"
#include "inspect.h"

#include <stdio.h>

#define MESSAGES 200U
#define UNKNOWN_TYPE 200

/* Copies what follows a packet's prefix, with changes. */
typedef void (*rewrite_fn)(rmc_codec_t *in, rmc_codec_t *out);

static struct {
    rmc_packet_type_t type;
    rewrite_fn rewrite;
    unsigned count;
} rewriter;

static void copy(rmc_codec_t *in, rmc_codec_t *out)
{
    rmc_codec_bytes(out, in->at, rmc_codec_left(in));
}

/* Process N runs on host N. */
static uint64_t replace_packet(const sim_packet_t *packet, void *arg)
{
    sim_t *sim = arg;
    uint8_t bytes[2 * RMC_CONTROL_MAX];
    rmc_codec_t in = rmc_codec_reader(packet->bytes, packet->size);
    rmc_codec_t out = rmc_codec_writer(bytes, sizeof bytes);
    rmc_prefix_t prefix = {0};

    rmc_codec_prefix(&in, &prefix);
    cr_assert_eq(prefix.version, 2);
    if (prefix.type != rewriter.type || packet->host >= sim->process_count)
        return 0;
    rmc_codec_prefix(&out, &prefix);
    rewriter.rewrite(&in, &out);
    rewriter.count++;
    cr_assert(!in.failed && !out.failed);

    sim_packet_t *rewritten = sim_packet_create(SIM_BYTES, packet->from, bytes, out.at - bytes);
    rewritten->meta.from = sim_address(packet->from->host, 0);
    sim_post_later(sim->processes[packet->host], rewritten, sim->faults.delay_ns);
    return RMC_NEVER;
}

/* A sender and a receiver link, with every packet of this type rewritten. */
static sim_t *start(rmc_packet_type_t type, rewrite_fn rewrite)
{
    sim_t *sim = sim_create(&(sim_opts_t){.hosts = 2});

    rewriter.type = type;
    rewriter.rewrite = rewrite;
    sim->script = replace_packet;
    sim->script_arg = sim;
    fixture_join(sim, 0, 0, RMC_XMIT);
    fixture_join(sim, 1, 1, RMC_RECV);
    sim_run_for(sim, 100 * RMC_MS);
    return sim;
}

static rmc_link_t *link_of(const sim_t *sim, unsigned rank)
{
    rmc_link_t *link = inspect_link(sim->processes[rank]->node, !rank);

    cr_assert_not_null(link);
    return link;
}

static void assert_link_goes_on(sim_t *sim)
{
    uint64_t token = link_of(sim, 0)->own_token;

    sim_send(fixture_stream(sim), MESSAGES, 1000, 1000);
    sim_run_for(sim, 2 * sim->opts.dead_after_ms * RMC_MS);
    cr_assert_gt(rewriter.count, 0);
    cr_assert_eq(fixture_received(sim->processes[1], fixture_stream(sim)), MESSAGES);
    cr_assert_eq(link_of(sim, 0)->own_token, token);
    for (unsigned rank = 0; rank < 2; rank++) {
        sim_process_t *process = sim->processes[rank];
        cr_assert(rmc_frame_queue_is_settled(&link_of(sim, rank)->frames));
        cr_assert_eq(fixture_stats(process).packets_invalid, 0);
        cr_assert_eq(fixture_events(process, RMC_EVENT_JOINED), 1);
        cr_assert_eq(fixture_events(process, RMC_EVENT_FAILED), 0);
    }
    sim->script = NULL;
    fixture_end(sim);
}

/* A node that took these for the start of a frame would find the packet cut short. */
static void add_extra_bytes(rmc_codec_t *out)
{
    uint8_t extra[] = {RMC_FRAME_TYPE_CONTROL, 0xff, 0xff};

    rmc_codec_bytes(out, extra, sizeof extra);
}

static void copy_link_header(rmc_codec_t *in, rmc_codec_t *out)
{
    rmc_link_header_t header;

    rmc_codec_link_header(in, &header);
    rmc_codec_link_header(out, &header);
}

static void add_unknown_frame(rmc_codec_t *in, rmc_codec_t *out)
{
    copy_link_header(in, out);
    uint8_t *body = rmc_codec_begin_frame(out, UNKNOWN_TYPE);
    add_extra_bytes(out);
    rmc_codec_end_frame(out, body);
    copy(in, out);
}

static void lengthen_frames(rmc_codec_t *in, rmc_codec_t *out)
{
    copy_link_header(in, out);
    while (rmc_codec_left(in) > 0 && !in->failed) {
        uint8_t type = 0;
        rmc_codec_t frame = rmc_codec_read_frame(in, &type);
        uint8_t *body = rmc_codec_begin_frame(out, type);
        copy(&frame, out);
        add_extra_bytes(out);
        rmc_codec_end_frame(out, body);
    }
}

Test(versions, a_frame_of_an_unknown_type_is_skipped)
{
    assert_link_goes_on(start(RMC_PACKET_LINK, add_unknown_frame));
}

Test(versions, extra_bytes_at_the_end_of_a_frame_are_skipped)
{
    assert_link_goes_on(start(RMC_PACKET_LINK, lengthen_frames));
}

/* The extra bytes stand for the fields of such a frame. */
Test(versions, a_control_frame_of_an_unknown_kind_is_skipped_and_gets_its_receipt)
{
    static const uint8_t kinds[] = {0, RMC_FRAME_TIMED + 1, RMC_FRAME_CHANNEL + 1,
                                    RMC_FRAME_NO_RING + 1, UINT8_MAX};
    sim_t *sim = start(RMC_PACKET_LINK, lengthen_frames);

    for (unsigned rank = 0; rank < 2; rank++) {
        sim_enter(sim->processes[rank]);
        for (size_t i = 0; i < RMC_COUNT(kinds); i++)
            rmc_link_queue_frame(link_of(sim, rank), &(rmc_frame_t){.kind = kinds[i]});
        sim_leave(sim->processes[rank]);
    }
    assert_link_goes_on(sim);
}

static void name_newer_version(rmc_codec_t *in, rmc_codec_t *out)
{
    rmc_hello_t hello;

    rmc_codec_hello(in, &hello);
    hello.newest_version = RMC_WIRE_VERSION_NEWEST + 1;
    rmc_codec_hello(out, &hello);
    add_extra_bytes(out);
}

Test(versions, a_hello_that_names_a_newer_version_links_at_version_2)
{
    sim_t *sim = start(RMC_PACKET_HELLO, name_newer_version);

    for (unsigned rank = 0; rank < 2; rank++) {
        cr_assert_eq(link_of(sim, rank)->peer.newest_version, RMC_WIRE_VERSION_NEWEST + 1);
        cr_assert_eq(link_of(sim, rank)->version, 2);
    }
    assert_link_goes_on(sim);
}

static unsigned errors, joins;

static void count_event(const rmc_event_t *event, void *arg)
{
    (void)arg;
    joins += event->kind == RMC_EVENT_JOINED;
    errors += event->kind == RMC_EVENT_ERROR;
    if (event->kind == RMC_EVENT_ERROR)
        cr_assert_eq(event->status, RMC_EVERSION, "%s", event->text);
}

Test(versions, a_version_1_hello_is_refused_and_reported_once)
{
    enum { HELLOS = 3 };
    sim_t *sim = sim_create(&(sim_opts_t){.hosts = 2});
    sim_process_t *process = sim_spawn(sim, 0, 0, count_event, 0);
    rmc_hello_t hello = {.incarnation = {{1, [7] = 0x80}}, .rank = 1, .token = 7};
    rmc_prefix_t prefix = {
        .version = 1,
        .type = RMC_PACKET_HELLO,
        .source = rmc_name_id(&(rmc_name_t){.incarnation = hello.incarnation}),
        .job_tag = rmc_node_links(process->node)->job_tag,
    };
    uint8_t bytes[RMC_PACKET_MIN];
    rmc_codec_t codec = rmc_codec_writer(bytes, sizeof bytes);

    /* But for its version, this hello would start a link. */
    hello.address = sim_address(1, 7471);
    snprintf(hello.job, sizeof hello.job, "%s", rmc_node_config(process->node)->job);
    rmc_codec_prefix(&codec, &prefix);
    rmc_codec_hello(&codec, &hello);
    for (unsigned i = 0; i < HELLOS; i++) {
        sim_packet_t *packet = sim_packet_create(SIM_BYTES, process, bytes, codec.at - bytes);
        packet->meta.from = hello.address;
        sim_post(process, packet);
        sim_run_for(sim, 10 * RMC_MS);
    }

    cr_assert(errors == 1 && joins == 0, "%u errors, %u joins", errors, joins);
    cr_assert_eq(fixture_stats(process).packets_invalid, HELLOS);
    cr_assert_null(rmc_links_by_id(rmc_node_links(process->node), prefix.source));
    sim_exit(process, 0);
    cr_assert_not(sim_failed(sim), "%s", sim->failure);
    sim_destroy(sim);
}
