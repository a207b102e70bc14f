/* Two real nodes on one host, linked and with mapped streams both ways. The input is a list of
 * steps: honest calls, forged frames and statuses, and scribbles on the cursors that the two share.
 * That can break any promise about delivery. It must not crash or hang either node, or make it
 * leak. */
#include "core/membership/internal.h"
#include "core/wire/frame.h"
#include "runtime/node.h"
#include "transports/shm/connection.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    STEP_SEND,
    STEP_FORGE,
    STEP_FORGE_STATUS,
    STEP_SCRIBBLE,
    STEP_EVICT,
    STEP_REOPEN,
    STEP_RUN,
    STEP_COUNT
};
enum { STEPS_MAX = 48, SESSIONS = 4, EDITED_BYTES = 128 };

typedef struct side {
    rmc_node_t *node;
    rmc_channel_t *channel;
    rmc_node_t *other_node;
    rmc_name_t other;
    uint8_t noise;
} side_t;

static uint8_t take(rmc_codec_t *input)
{
    uint8_t byte = 0;
    rmc_codec_u8(input, &byte);
    return byte;
}

static void ignore(const rmc_event_t *event, void *arg)
{
    (void)event;
    (void)arg;
}

static void touch(const rmc_message_t *message, void *arg)
{
    const uint8_t *bytes = message->data;
    if (message->size > 0)
        ((side_t *)arg)->noise += bytes[0] ^ bytes[message->size - 1];
}

static void open_channel(side_t *side, bool observer)
{
    rmc_channel_opts_t opts = RMC_CHANNEL_OPTS_INIT;

    opts.observer = observer;
    side->channel = NULL;
    if (rmc_channel_open(side->node, "fuzz", RMC_BIDIR, &opts, &side->channel) == 0)
        rmc_subscribe(side->channel, RMC_TAG_WILDCARD, 0, touch, side);
}

static void start(side_t *side, uint32_t rank)
{
    char job[32];
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;

    snprintf(job, sizeof job, "fuzz-%d", getpid());
    opts.job = job;
    opts.rank = rank;
    opts.on_event = ignore;
    opts.config_json = "{\"transports\": \"shm\", \"standby\": false, \"max_message_size\": \"1M\","
                       " \"channel_defaults\": {\"log_size\": \"16K\"}}";
    if (rmc_node_create(&opts, &side->node) != 0)
        abort();
    /* Now each rmc_progress looks at every descriptor. */
    rmc_node_fd(side->node);
    open_channel(side, false);
}

static void edit(uint8_t *bytes, size_t size, rmc_codec_t *input)
{
    for (unsigned edits = take(input) % 8; edits > 0; edits--) {
        size_t offset = take(input) % size;
        bytes[offset] = take(input);
    }
}

/* Random bytes would never name a member, or the change that follows the addressee's view. */
static void fit_to_view(const side_t *side, rmc_frame_t *frame, uint8_t choice)
{
    enum { NAMES_MEMBER = 1, NAMES_ADDRESSEE = 2, HAS_VIEW = 4, HAS_TERM = 8 };
    const rmc_membership_t *own = rmc_node_membership(side->node);
    const rmc_membership_t *other = rmc_node_membership(side->other_node);

    if (choice & NAMES_MEMBER)
        frame->member = rmc_view_own_record(choice & NAMES_ADDRESSEE ? other : own);
    if (choice & HAS_VIEW)
        frame->view = other->view.number + 1;
    if (choice & HAS_TERM)
        frame->term = other->view.term;
}

/* Most fields of a sound frame are 0, small or a power of two, so a few bytes are set in zeros. */
static void forge(const side_t *side, rmc_link_t *link, rmc_codec_t *input)
{
    uint8_t bytes[RMC_FRAME_MAX] = {take(input) % (RMC_FRAME_NO_RING + 2)};
    rmc_codec_t codec = rmc_codec_reader(bytes, sizeof bytes);
    rmc_frame_t frame = {0};

    bytes[1] = take(input);
    edit(bytes, EDITED_BYTES, input);
    rmc_codec_frame(&codec, &frame);
    fit_to_view(side, &frame, take(input));
    if (!codec.failed)
        rmc_link_queue_frame(link, &frame);
}

/* The node takes in its peer's latest status again, with a few bytes changed. */
static void forge_status(rmc_node_t *node, rmc_link_t *link, rmc_codec_t *input)
{
    rmc_status_t status = rmc_peer_of(link)->status;

    edit((uint8_t *)&status, sizeof status, input);
    rmc_node_lock(node);
    if (!rmc_link_is_aborting(link, NULL))
        rmc_membership_on_status(link, &status, rmc_now_ns(rmc_node_context(node)),
                                 rmc_now_ns(rmc_node_context(node)));
    rmc_node_unlock(node);
}

static void scribble(rmc_link_t *link, rmc_codec_t *input)
{
    uint8_t which = take(input);
    rmc_cursor_t *cursor = rmc_link_cursor(link, which % 2, which / 2 % SESSIONS);
    _Atomic uint64_t *words[] = {
        &cursor->released,        &cursor->consumed_seq,        &cursor->refused_seq,
        &cursor->notify_released, &cursor->notify_consumed_seq, &cursor->notify_appended};
    _Atomic uint64_t *word = words[take(input) % RMC_COUNT(words)];
    uint64_t change = (uint64_t)(int8_t)take(input);

    *word += change << take(input) % 64;
    rmc_link_notify(link, which % 2, which / 2 % SESSIONS);
}

static void step(side_t *side, unsigned kind, rmc_codec_t *input)
{
    static const uint8_t payload[UINT8_MAX * UINT8_MAX] = {1, 0, 0, 0x80, 100};
    uint64_t other_id = rmc_own_id(rmc_node_context(side->other_node));
    rmc_link_t *link = rmc_links_by_id(rmc_node_links(side->node), other_id);
    bool is_up = link != NULL && rmc_link_is_up(link);

    if (kind == STEP_SEND) {
        size_t root = take(input);
        rmc_send(side->channel, RMC_TAG_FIRST, payload, root * root, 0);
    } else if (kind == STEP_FORGE && is_up) {
        forge(side, link, input);
    } else if (kind == STEP_FORGE_STATUS && is_up) {
        forge_status(side->node, link, input);
    } else if (kind == STEP_SCRIBBLE && is_up) {
        scribble(link, input);
    } else if (kind == STEP_EVICT) {
        rmc_channel_evict(side->channel, &side->other);
    } else if (kind == STEP_REOPEN) {
        rmc_channel_close(side->channel, 0);
        open_channel(side, take(input) % 2);
    }
    rmc_progress(side->node, 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    rmc_codec_t input = rmc_codec_reader(data, size);
    side_t sides[2] = {0};

    for (uint32_t rank = 0; rank < 2; rank++) {
        start(&sides[rank], rank);
        sides[rank].other = (rmc_name_t){.rank = !rank};
    }
    sides[0].other_node = sides[1].node;
    sides[1].other_node = sides[0].node;
    while ((rmc_channel_wait(sides[0].channel, 1, 0) | rmc_channel_wait(sides[1].channel, 1, 0))) {
        rmc_progress(sides[0].node, 0);
        rmc_progress(sides[1].node, 0);
    }
    for (int i = 0; i < STEPS_MAX && rmc_codec_left(&input) > 0; i++) {
        uint8_t choice = take(&input);
        step(&sides[choice % 2], choice / 2 % STEP_COUNT, &input);
    }
    for (int i = 0; i < 4; i++)
        rmc_progress(sides[i % 2].node, 0);
    rmc_node_close(sides[0].node, 0);
    rmc_node_close(sides[1].node, 0);
    return 0;
}
