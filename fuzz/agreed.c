/* Three replicas of an agreed channel, whose protocol messages the input delays, drops and damages.
 * Nothing is promised of the order then, but none may crash, leak or read out of bounds. */
#include "agreed/replica.h"

#include <stdlib.h>

enum { MEMBERS = 3, QUEUE_MAX = 64, CALM_STEPS = 200 };

typedef struct queued_msg {
    unsigned from, to;
    size_t size;
    uint8_t *bytes;
} queued_msg_t;

static rmc_replica_t replicas[MEMBERS];
static queued_msg_t queue[QUEUE_MAX];
static unsigned queued;
static uint64_t now_ns;
static volatile uint8_t sink;

static bool enqueue(rmc_replica_t *replica, uint64_t to, const uint8_t *msg, size_t size)
{
    unsigned from = (unsigned)(replica - replicas);

    if (queued + MEMBERS > QUEUE_MAX)
        return false;
    for (unsigned i = 0; i < MEMBERS; i++) {
        if (i != from && (to == 0 || to == replicas[i].id))
            queue[queued++] = (queued_msg_t){from, i, size, memcpy(malloc(size), msg, size)};
    }
    return true;
}

static void ignore(rmc_replica_t *replica, const rmc_event_t *event)
{
    (void)replica;
    (void)event;
}

static void run(rmc_replica_t *replica)
{
    rmc_delivery_t delivery;
    rmc_delivery_kind_t kind;

    rmc_replica_set_job(replica, (rmc_replica_job_t){.others = MEMBERS - 1, .may_found = true});
    rmc_replica_run(replica, now_ns);
    while ((kind = rmc_replica_next(replica, &delivery)) != RMC_DELIVERY_NONE) {
        if (kind == RMC_DELIVERY_MESSAGE) {
            sink = delivery.size > 0 ? delivery.data[delivery.size - 1] : 0;
            rmc_replica_consume(replica);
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
            rmc_replica_on_peer_lost(replica, replicas[b % MEMBERS].id, b > 200);
        break;
    case 4:
        if (!rmc_replica_is_leaving(replica) && rmc_replica_has_window(replica) &&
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
    static const rmc_replica_ops_t ops = {.send = enqueue, .report = ignore};

    now_ns = RMC_SECOND;
    for (unsigned i = 0; i < MEMBERS; i++)
        rmc_replica_init(&replicas[i], &(rmc_replica_settings_t){
                                           .ops = &ops,
                                           .name = {"fuzz", i, {{(uint8_t)(i + 2), [7] = 0x80}}},
                                           .seed = i,
                                           .window = 1024,
                                           .max_size = 4096,
                                           .stall_after_ns = RMC_SECOND,
                                           .flags = RMC_ROLE_RECEIVES | RMC_ROLE_KEEPS_STATE,
                                       });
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
