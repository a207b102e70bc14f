/* Three replicas of an agreed channel, whose memos the input delays, drops and damages. Nothing is
 * promised of the order then, but none may crash, leak or read out of bounds. */
#include "agreed/replica.h"

#include <stdlib.h>

enum { MEMBERS = 3, QUEUE_MAX = 64, CALM_STEPS = 200 };

typedef struct letter {
    unsigned from, to;
    size_t size;
    uint8_t *bytes;
} letter_t;

static rmc_replica_t replicas[MEMBERS];
static letter_t queue[QUEUE_MAX];
static unsigned queued;
static uint64_t now_ns;
static volatile uint8_t sink;

static bool post(rmc_replica_t *replica, uint64_t to, const uint8_t *memo, size_t size)
{
    unsigned from = (unsigned)(replica - replicas);

    if (queued + MEMBERS > QUEUE_MAX)
        return false;
    for (unsigned i = 0; i < MEMBERS; i++) {
        if (i != from && (to == 0 || to == replicas[i].id))
            queue[queued++] = (letter_t){from, i, size, memcpy(malloc(size), memo, size)};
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

    replica->others = MEMBERS - 1;
    replica->may_found = true;
    rmc_replica_run(replica, now_ns);
    while ((kind = rmc_replica_next(replica, &delivery)) != RMC_DELIVERY_NONE) {
        if (kind == RMC_DELIVERY_MESSAGE) {
            sink = delivery.size > 0 ? delivery.data[delivery.size - 1] : 0;
            rmc_replica_consume(replica);
        } else if (kind == RMC_DELIVERY_SAVE) {
            rmc_replica_give_state(replica, 0, "state", 5);
        } else if (kind == RMC_DELIVERY_LOAD) {
            rmc_replica_took_state(replica, 0);
        }
    }
}

/* Takes the oldest letter, and hands over as much of it as `size` says. */
static void take_letter(size_t size, size_t offset, uint8_t damage)
{
    if (queued == 0)
        return;
    letter_t letter = queue[0];
    memmove(queue, queue + 1, --queued * sizeof *queue);
    letter.bytes[offset % letter.size] ^= damage;
    rmc_replica_on_memo(&replicas[letter.to], &replicas[letter.from].settings.name, letter.bytes,
                        rmc_min(size, letter.size));
    free(letter.bytes);
    run(&replicas[letter.to]);
}

static void step(uint8_t action, uint8_t a, uint8_t b)
{
    rmc_replica_t *replica = &replicas[a % MEMBERS];
    uint8_t *payload;

    switch (action % 8) {
    case 0:
        take_letter(SIZE_MAX, a, b);
        break;
    case 1:
        take_letter(a, 0, 0);
        break;
    case 2:
        now_ns += b * (4 * RMC_MS);
        break;
    case 3:
        if (b < 100)
            rmc_replica_on_gap(replica, replicas[b % MEMBERS].id);
        else
            rmc_replica_on_lost(replica, replicas[b % MEMBERS].id, b > 200);
        break;
    case 4:
        if (!replica->leaving && rmc_replica_has_room(replica) &&
            (payload = rmc_replica_compose(replica, RMC_TAG_FIRST, 0, b)) != NULL)
            memset(payload, a, b);
        break;
    default:
        for (unsigned i = 0; i <= b % 8U; i++)
            take_letter(SIZE_MAX, 0, 0);
    }
    run(replica);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const rmc_replica_ops_t ops = {.send = post, .tell = ignore};

    now_ns = RMC_SECOND;
    for (unsigned i = 0; i < MEMBERS; i++)
        rmc_replica_init(&replicas[i], &(rmc_replica_settings_t){
                                           .ops = &ops,
                                           .name = {"fuzz", i, {{(uint8_t)(i + 2), [7] = 0x80}}},
                                           .seed = i,
                                           .window = 1024,
                                           .max_size = 4096,
                                           .stall_after_ns = RMC_SECOND,
                                           .flags = RMC_SEAT_RECEIVES | RMC_SEAT_KEEPS,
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
