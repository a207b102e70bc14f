#include "core/stream/sender.h"

#include "core/stream/receiver.h"

#include <string.h>

#define PROBE_MIN_NS (200 * RMC_US)
#define PROBE_MIN_RELIABLE_NS (10 * RMC_MS)
#define PROBE_MAX_NS (250 * RMC_MS)

/* A receiver that was away for longer than this was not merely busy with its socket. */
#define LAG_MAX_NS (20 * RMC_MS)

/* After this long without data a receiver may have given the stream's credit to others. */
#define IDLE_NS (100 * RMC_MS)

/* Pacing lets this much time's worth go at once, since timers are no finer. */
#define BURST_NS (500 * RMC_US)

/* More in flight than this, on top of what a link of 100 Gbit/s holds, only lies in sockets and
 * falls out of the caches. */
#define BACKLOG_BYTES (1280 * RMC_KIB)
#define LINK_BYTES_PER_NS 12U

/* What the paths that a batch goes to can take. */
typedef struct allowance {
    uint64_t room;
    uint32_t datagrams;
    uint32_t window;
    uint32_t batch;
    uint64_t gap_ns;
} allowance_t;

void rmc_sender_init(rmc_sender_t *sender, uint64_t position)
{
    *sender = (rmc_sender_t){
        .sent = position,
        .number = RMC_SERIAL_FIRST,
        .asked_number = RMC_SERIAL_FIRST,
    };
    rmc_list_init(&sender->paths);
}

void rmc_sender_fini(rmc_sender_t *sender)
{
    rmc_ranges_fini(&sender->repairs.ranges);
}

/* Skips the bytes that every receiver has or never needed: they may be overwritten. */
static void settle(rmc_sender_t *sender)
{
    uint64_t least = UINT64_MAX;
    RMC_LIST_EACH (rmc_path_t, path, &sender->paths, in_sender)
        least = rmc_min(least, path->received);
    rmc_repairs_settle(&sender->repairs, least);
    if (least != UINT64_MAX)
        sender->sent = rmc_max(sender->sent, least);
}

void rmc_sender_add(rmc_sender_t *sender, rmc_path_t *path, uint64_t position, rmc_rtt_t rtt)
{
    *path = (rmc_path_t){
        .received = position,
        .room = position,
        .joined_at = sender->sent,
        .number = sender->number,
        .bytes_number = sender->number,
        .acked_number = sender->number,
        .rtt = rtt,
    };
    rmc_congestion_init(&path->congestion);
    rmc_list_append(&sender->paths, &path->in_sender);
}

void rmc_sender_remove(rmc_sender_t *sender, rmc_path_t *path)
{
    rmc_list_remove(&path->in_sender);
    rmc_repairs_forget(&sender->repairs, path);
    settle(sender);
}

static uint64_t answer_time_ns(const rmc_sender_t *sender, const rmc_path_t *path, unsigned flags)
{
    uint64_t delay_ns = (flags & RMC_DATA_ACK_NOW) ? 0
                        : (flags & RMC_DATA_BULK)  ? RMC_ACK_DELAY_BULK_NS
                                                   : RMC_ACK_DELAY_NS;
    return rmc_max(sender->reliable ? PROBE_MIN_RELIABLE_NS : PROBE_MIN_NS,
                   rmc_rtt_timeout_ns(&path->rtt) + delay_ns + 3 * path->lag_ns);
}

/* How many datagrams with bytes are in flight on the path. Probes take no room: those to a receiver
 * that lacks nothing are far apart, and while a lost one kept its window shut, nobody would get
 * anything. */
static uint32_t in_window(const rmc_path_t *path)
{
    uint32_t count = path->bytes_number - path->acked_number;

    if (count > path->number - path->acked_number)
        return 0;
    for (uint32_t i = 0; i < path->skip_count; i++) {
        const rmc_skip_t *skip = &path->skips[i];
        if (rmc_serial_after(skip->last, path->acked_number))
            count -= (uint32_t)rmc_min(skip->count, skip->last - path->acked_number);
    }
    return count;
}

static void remove_skip(rmc_path_t *path, uint32_t index)
{
    path->skip_count--;
    memmove(&path->skips[index], &path->skips[index + 1],
            (path->skip_count - index) * sizeof *path->skips);
}

/* Keeps the numbers between the path's last bytes and `next_number` out of its window. */
static void skip_to(rmc_path_t *path, uint32_t next_number)
{
    uint32_t counted_number = path->bytes_number;

    if (in_window(path) == 0) {
        counted_number = path->acked_number;
        path->skip_count = 0;
    }
    while (path->skip_count > 0 && !rmc_serial_after(path->skips[0].last, path->acked_number))
        remove_skip(path, 0);

    uint32_t count = next_number - 1 - counted_number;
    if (count == 0)
        return;
    /* The second run is moved up to the first. The total stays right, and the data between the two
     * counts as in flight until the second is acknowledged. */
    if (path->skip_count == RMC_PATH_SKIPS_MAX) {
        path->skips[0].last += path->skips[1].count;
        path->skips[0].count += path->skips[1].count;
        remove_skip(path, 1);
    }
    path->skips[path->skip_count++] = (rmc_skip_t){.last = next_number - 1, .count = count};
}

static allowance_t allowance_for(rmc_sender_t *sender, const rmc_batch_t *batch, uint32_t payload,
                                 uint64_t now_ns)
{
    const rmc_path_t *to = batch->to;
    bool fresh = !(batch->flags & RMC_DATA_REPAIR);
    allowance_t allowed = {
        .room = UINT64_MAX, .datagrams = UINT32_MAX, .window = UINT32_MAX, .batch = UINT32_MAX};
    bool idle = now_ns - sender->sent_ns > IDLE_NS;

    RMC_LIST_EACH (rmc_path_t, path, &sender->paths, in_sender) {
        if (to != NULL && to != path)
            continue;
        if (idle)
            path->window = (uint32_t)rmc_min(path->window, path->window_after_idle);
        uint64_t window = path->window;
        /* New bytes put only a header on a shadowed path. */
        if (!sender->reliable && !(fresh && path->congestion.shadowed)) {
            uint64_t useful = BACKLOG_BYTES + LINK_BYTES_PER_NS * path->rtt.smoothed_ns;
            window = rmc_min(window, useful / payload);
            window = rmc_min(window, rmc_congestion_window(&path->congestion));
            allowed.batch =
                (uint32_t)rmc_min(allowed.batch, rmc_congestion_batch(&path->congestion));
            allowed.gap_ns = rmc_max(allowed.gap_ns, rmc_congestion_gap_ns(&path->congestion));
        }
        uint64_t free = rmc_excess(window, in_window(path));
        allowed.datagrams = (uint32_t)rmc_min(allowed.datagrams, free);
        allowed.window = (uint32_t)rmc_min(allowed.window, window);
        allowed.room = rmc_min(allowed.room, path->room);
    }
    return allowed;
}

/* Shortens the batch to what is allowed. Returns false if that leaves too little to be worth it. */
static bool fit(rmc_batch_t *batch, const rmc_supply_t *supply, const allowance_t *allowed)
{
    uint64_t wanted = rmc_excess(rmc_min(batch->end, allowed->room), batch->start);
    uint64_t paced = rmc_max(2, BURST_NS / rmc_max(allowed->gap_ns, 1));
    uint64_t most = rmc_min(rmc_min(supply->datagrams, allowed->batch), paced);

    /* A window that is nearly full opens again soon; small batches would only cost more. */
    uint64_t worthwhile = rmc_min(most, allowed->window / 4) * supply->payload;
    uint64_t size = rmc_min(wanted, rmc_min(most, allowed->datagrams) * supply->payload);
    if (size < wanted && size < worthwhile)
        return false;
    if (supply->whole_only && !(batch->flags & RMC_DATA_REPAIR) && size < most * supply->payload &&
        batch->start + size == supply->tail)
        return false;

    batch->end = batch->start + size;
    batch->datagrams = (uint32_t)((size + supply->payload - 1) / supply->payload);
    return size > 0;
}

static void account(rmc_sender_t *sender, rmc_batch_t *batch, uint64_t now_ns)
{
    batch->number = sender->number + 1;
    sender->number += batch->datagrams;
    if (batch->to == NULL && (batch->flags & RMC_DATA_ACK_NOW))
        sender->asked_number = sender->number;

    RMC_LIST_EACH (rmc_path_t, path, &sender->paths, in_sender) {
        if (batch->to != NULL && batch->to != path)
            continue;
        /* Datagrams that went to others alone are not in flight on this path. */
        if (path->number == path->acked_number)
            path->acked_number = path->bytes_number = path->number = batch->number - 1;
        skip_to(path, batch->number);
        path->number = path->bytes_number = sender->number;
        path->sent_bytes = true;
        path->probes = 0;
        path->hurried = batch->flags & RMC_DATA_ACK_NOW;
        path->expect_ns = now_ns + answer_time_ns(sender, path, batch->flags);
    }
}

bool rmc_sender_next(rmc_sender_t *sender, const rmc_supply_t *supply, uint64_t now_ns,
                     rmc_batch_t *batch, uint64_t *retry_ns)
{
    const rmc_range_t *repair = rmc_repairs_next(&sender->repairs);
    *retry_ns = RMC_NEVER;
    *batch = (rmc_batch_t){.start = sender->sent, .end = supply->tail};
    if (repair != NULL)
        *batch = (rmc_batch_t){.start = repair->start,
                               .end = repair->end,
                               .flags = RMC_DATA_REPAIR,
                               .to = repair->asker};
    if (batch->start >= batch->end)
        return false;

    allowance_t allowed = allowance_for(sender, batch, supply->payload, now_ns);
    rmc_supply_t pieces = *supply;
    if (repair == NULL && supply->pull_least != 0 &&
        (supply->whole_only ||
         rmc_excess(rmc_min(batch->end, allowed.room), batch->start) >= supply->pull_least)) {
        batch->flags = RMC_DATA_PULL;
        pieces.payload = supply->pull_most;
        pieces.datagrams = 1;
    }
    if (!fit(batch, &pieces, &allowed))
        return false;
    if (sender->paced_ns > now_ns + BURST_NS) {
        *retry_ns = sender->paced_ns - BURST_NS / 2;
        return false;
    }
    sender->paced_ns = rmc_max(sender->paced_ns, now_ns) + batch->datagrams * allowed.gap_ns;
    sender->sent_ns = now_ns;

    if (repair != NULL) {
        rmc_repairs_sent(&sender->repairs, batch->start, batch->end,
                         sender->number + batch->datagrams);
    } else {
        sender->sent = batch->end;
    }
    bool more = sender->sent < supply->tail || supply->whole_only;
    uint32_t unasked = sender->number + batch->datagrams - sender->asked_number;
    uint32_t in_flight = allowed.window - allowed.datagrams + batch->datagrams;
    if (more || supply->unhurried)
        batch->flags |= RMC_DATA_BULK;
    if (rmc_min(unasked, in_flight) >= allowed.window / 4 || batch->end == allowed.room ||
        (!more && (supply->urgent || repair != NULL)))
        batch->flags |= RMC_DATA_ACK_NOW;
    account(sender, batch, now_ns);
    return true;
}

/* The round trip leaves out the time that datagrams lie in the receiver's socket. Probes must allow
 * for it, or many senders bury a busy receiver in them. */
static void sample_lag(rmc_path_t *path, const rmc_ack_t *ack)
{
    bool was_hurried = path->hurried && ack->number == path->number;
    uint64_t lag_ns = rmc_excess(ack->delay_us * RMC_US, was_hurried ? 0 : RMC_ACK_DELAY_BULK_NS);

    path->lag_ns = (3 * path->lag_ns + rmc_min(lag_ns, LAG_MAX_NS)) / 4;
}

/* Takes in what the ack says about the datagrams in flight. */
static void measure(rmc_path_t *path, const rmc_ack_t *ack, uint32_t payload, uint64_t lost_bytes,
                    uint64_t arrived_ns, uint64_t now_ns)
{
    rmc_feedback_t feedback = {.now_ns = now_ns, .in_flight = path->number - path->acked_number};

    if (rmc_serial_after(ack->gap_bytes, path->gap_bytes)) {
        if (path->received >= path->joined_at)
            lost_bytes += ack->gap_bytes - path->gap_bytes;
        path->gap_bytes = ack->gap_bytes;
    }
    feedback.lost = (uint32_t)((lost_bytes + payload - 1) / payload);
    if (rmc_serial_after(ack->number, path->acked_number)) {
        uint64_t whole_ns = rmc_stamp_age_ns(ack->stamp, arrived_ns);
        feedback.rtt_ns = rmc_max(rmc_excess(whole_ns, ack->delay_us * RMC_US), RMC_US);
        rmc_rtt_sample(&path->rtt, feedback.rtt_ns);
        sample_lag(path, ack);

        feedback.acked = (uint32_t)rmc_min(ack->number - path->acked_number, feedback.in_flight);
        path->acked_number += feedback.acked;
        if (ack->arrivals != path->arrivals)
            path->dry_rounds = 0;
        else if (path->sent_bytes)
            path->dry_rounds++;
        path->arrivals = ack->arrivals;
        path->sent_bytes &= in_window(path) > 0;
    }
    rmc_congestion_on_ack(&path->congestion, &feedback);
}

void rmc_sender_on_ack(rmc_sender_t *sender, rmc_path_t *path, const rmc_ack_t *ack,
                       uint32_t payload, uint64_t arrived_ns, uint64_t now_ns)
{
    bool numbered = ack->echoes && !rmc_serial_after(ack->number, sender->number);
    bool stale = numbered && rmc_serial_after(path->acked_number, ack->number);

    uint64_t lost_bytes = 0;

    if (!stale || path->window == 0) {
        path->window = (uint32_t)rmc_max(ack->window, 1);
        path->window_after_idle = (uint32_t)rmc_max(ack->window_after_idle, 1);
    }

    if (ack->received > path->received && ack->received <= sender->sent) {
        path->received = ack->received;
        path->probes = 0;
        settle(sender);
    }
    for (size_t i = 0; numbered && !stale && i < ack->gap_count; i++) {
        uint64_t start = ack->received + ack->gaps[i].offset;
        lost_bytes +=
            rmc_repairs_request(&sender->repairs, path, rmc_max(start, path->received),
                                rmc_min(start + ack->gaps[i].length, sender->sent), ack->number);
    }
    if (numbered)
        measure(path, ack, payload, lost_bytes, arrived_ns, now_ns);
}

bool rmc_path_is_behind(const rmc_sender_t *sender, const rmc_path_t *path)
{
    return path->received < sender->sent || path->number != path->acked_number;
}

/* Doubling a long round trip would let a few lost probes stop a lossy path for seconds. */
static uint64_t probe_wait_ns(const rmc_sender_t *sender, const rmc_path_t *path)
{
    uint64_t answer_ns = answer_time_ns(sender, path, RMC_DATA_ACK_NOW);

    return rmc_min(rmc_backoff_ns(answer_ns, path->probes, PROBE_MAX_NS),
                   answer_ns + rmc_backoff_ns(RMC_MS, path->probes, PROBE_MAX_NS));
}

rmc_batch_t rmc_sender_probe(rmc_sender_t *sender, rmc_path_t *path, uint64_t now_ns)
{
    if (path->number == path->acked_number)
        path->acked_number = sender->number;
    path->number = ++sender->number;
    path->probes++;
    path->hurried = true;
    path->expect_ns = now_ns + probe_wait_ns(sender, path);
    return (rmc_batch_t){
        .start = sender->sent,
        .end = sender->sent,
        .number = sender->number,
        .datagrams = 1,
        .flags = RMC_DATA_ACK_NOW,
        .to = path,
    };
}
