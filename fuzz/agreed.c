/* Three voters and a follower, whose protocol messages the input delays, drops and damages.
 * Nothing is promised of the order then, but none may crash, leak or read out of bounds. */
#include "agreed/replica.h"

#include <stdlib.h>

enum { MEMBERS = 4, GROUP = 1, QUEUE_MAX = 64, CALM_STEPS = 200 };

typedef struct queued_msg {
    unsigned from, to;
    size_t size;
    uint8_t *bytes;
} queued_msg_t;

static rmc_replica_t replicas[MEMBERS];
static queued_msg_t queue[QUEUE_MAX];
static unsigned queued;
static rmc_presence_t presences[MEMBERS];
static uint64_t now_ns, job_view;
static volatile uint8_t sink;

static bool enqueue(rmc_replica_t *replica, uint64_t to, const uint8_t *msg, size_t size)
{
    unsigned from = (unsigned)(replica - replicas);

    if (queued + MEMBERS > QUEUE_MAX)
        return false;
    for (unsigned i = 0; i < MEMBERS; i++) {
        if (i != from && (to <= RMC_TO_JOINERS || to == replicas[i].id))
            queue[queued++] = (queued_msg_t){from, i, size, memcpy(malloc(size), msg, size)};
    }
    return true;
}

static void close_feed(rmc_replica_t *replica)
{
    (void)replica;
}

static rmc_presence_t find_opener(const rmc_replica_t *replica, uint64_t id,
                                  rmc_opener_info_t *opener)
{
    for (unsigned i = 0; i < MEMBERS; i++) {
        if (replicas[i].id == id && &replicas[i] != replica) {
            *opener = (rmc_opener_info_t){.name = replicas[i].settings.name,
                                          .note = rmc_replica_note(&replicas[i])};
            return presences[i];
        }
    }
    return RMC_PRESENCE_UNLISTED;
}

static void visit_openers(const rmc_replica_t *replica, rmc_opener_fn visit, void *arg)
{
    rmc_opener_info_t opener;

    for (unsigned i = 0; i < MEMBERS; i++) {
        if (find_opener(replica, replicas[i].id, &opener) == RMC_PRESENCE_NOTED)
            visit(&opener, arg);
    }
}

static void ignore(rmc_replica_t *replica, const rmc_event_t *event)
{
    (void)replica;
    (void)event;
}

static void run(rmc_replica_t *replica)
{
    static rmc_delivery_t delivery;
    rmc_delivery_kind_t kind;

    if (rmc_replica_state(replica) == RMC_REPLICA_JOINING)
        rmc_replica_set_group(replica, GROUP);
    rmc_replica_set_job(replica, &(rmc_replica_job_t){.view = ++job_view});
    rmc_replica_run(replica, now_ns);
    while ((kind = rmc_replica_next(replica, &delivery)) != RMC_DELIVERY_NONE) {
        if (kind == RMC_DELIVERY_MESSAGES) {
            const rmc_log_entry_t *last = &delivery.entries[delivery.count - 1];
            sink = last->bytes[last->size - 1];
            rmc_replica_on_consumed(replica, delivery.count);
        } else if (kind == RMC_DELIVERY_SAVE) {
            rmc_replica_on_state_saved(replica, 0, "state", 5);
        } else if (kind == RMC_DELIVERY_LOAD) {
            rmc_replica_on_state_loaded(replica, 0);
        }
    }
}

/* Delivers the oldest message, cut to `size` bytes and with one byte damaged. */
static void deliver_oldest(size_t size, size_t offset, uint8_t damage)
{
    if (queued == 0)
        return;
    queued_msg_t msg = queue[0];
    memmove(queue, queue + 1, --queued * sizeof *queue);
    msg.bytes[offset % msg.size] ^= damage;
    rmc_replica_on_msg(&replicas[msg.to], &replicas[msg.from].settings.name, msg.bytes,
                       rmc_min(size, msg.size));
    free(msg.bytes);
    run(&replicas[msg.to]);
}

static void step(uint8_t action, uint8_t a, uint8_t b)
{
    rmc_replica_t *replica = &replicas[a % MEMBERS];
    uint8_t *payload;

    switch (action % 8) {
    case 0:
        deliver_oldest(SIZE_MAX, a, b);
        break;
    case 1:
        deliver_oldest(a, 0, 0);
        break;
    case 2:
        now_ns += b * (4 * RMC_MS);
        break;
    case 3:
        if (b < 100)
            rmc_replica_on_gap(replica, replicas[b % MEMBERS].id);
        else
            presences[a % MEMBERS] = b % (RMC_PRESENCE_ENDED + 1);
        break;
    case 4:
        if (!rmc_replica_is_leaving(replica) && rmc_replica_window(replica) > 0 &&
            (payload = rmc_replica_compose(replica, RMC_TAG_FIRST, 0, b)) != NULL)
            memset(payload, a, b);
        break;
    default:
        for (unsigned i = 0; i <= b % 8U; i++)
            deliver_oldest(SIZE_MAX, 0, 0);
    }
    run(replica);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const rmc_replica_ops_t ops = {.send = enqueue,
                                          .close_feed = close_feed,
                                          .find_opener = find_opener,
                                          .visit_openers = visit_openers,
                                          .report = ignore};

    now_ns = RMC_SECOND;
    for (unsigned i = 0; i < MEMBERS; i++)
        rmc_replica_init(&replicas[i], &(rmc_replica_settings_t){
                                           .ops = &ops,
                                           .name = {"fuzz", i, {{(uint8_t)(i + 2), [7] = 0x80}}},
                                           .seed = i,
                                           .window = 1024,
                                           .max_size = 4096,
                                           .dead_after_ns = RMC_SECOND,
                                           .voter_count = 3,
                                           .voters = {0, 1, 2},
                                           .stall_after_ns = RMC_SECOND,
                                           .flags = RMC_ROLE_RECEIVES | RMC_ROLE_KEEPS_STATE,
                                       });
    for (unsigned i = 0; i < MEMBERS; i++) {
        presences[i] = RMC_PRESENCE_NOTED;
        run(&replicas[i]);
    }
    rmc_epoch_t *first = rmc_replica_propose_first(&replicas[0], false);
    rmc_replica_found(&replicas[0], first);
    rmc_epoch_hold(&first, NULL);
    for (unsigned i = 0; size > 0 && data[0] % 2 == 0 && i < CALM_STEPS; i++)
        step(7, (uint8_t)i, 0);
    for (size_t at = 1; at + 3 <= size; at += 3)
        step(data[at], data[at + 1], data[at + 2]);

    while (queued > 0)
        free(queue[--queued].bytes);
    for (unsigned i = 0; i < MEMBERS; i++)
        rmc_replica_fini(&replicas[i]);
    return 0;
}
