#include "core/stream/sender.h"

#include "core/stream/timing.h"

#include <assert.h>
#include <string.h>

/* A path never has more in flight than this plus what a link of 100 Gbit/s holds. The rest would
 * only wait in sockets, and fall out of the receivers' caches. */
#define QUEUED_BYTES_MAX (1280 * RMC_KIB)
#define LINK_BYTES_PER_NS 12U

/* The sender asks for this many acks per window, so that the window reopens before it is used up.
 */
#define ACKS_PER_WINDOW 4U

/* A receiver's lateness varies widely, so a probe waits for this many times the average. */
#define LATENESS_FACTOR 3U
/* A new sample has one part in this many of that average. */
#define LATENESS_SMOOTHING 4U

/* A path with more unanswered probes than this is not catching up. */
#define PROBES_WHILE_ANSWERING 4U

/* The tightest limits among the paths that a batch goes to. */
typedef struct send_limits {
    uint64_t max_position;
    uint32_t datagrams; /* the unused part of the window */
    uint32_t window;
    uint32_t batch;
    uint64_t pacing_ns;
} send_limits_t;

void rmc_sender_init(rmc_sender_t *sender, uint64_t position)
{
    *sender = (rmc_sender_t){
        .sent = position,
        .number = RMC_SERIAL_FIRST,
        .ack_requested_number = RMC_SERIAL_FIRST,
    };
    rmc_list_init(&sender->paths);
    rmc_list_init(&sender->apart);
}

void rmc_sender_fini(rmc_sender_t *sender)
{
    rmc_ranges_fini(&sender->shared.repairs.ranges);
}

static rmc_transmission_t *transmission_of(rmc_sender_t *sender, rmc_path_t *path)
{
    return path != NULL && rmc_path_is_apart(path) ? &path->own : &sender->shared;
}

static void end_apart(rmc_path_t *path)
{
    rmc_list_remove(&path->in_apart);
    rmc_ranges_fini(&path->own.repairs.ranges);
    path->own = (rmc_transmission_t){0};
}

/* Neither sends nor repairs the bytes that no receiver needs: the log may have reused them. */
static void drop_unneeded(rmc_sender_t *sender)
{
    uint64_t least = UINT64_MAX;
    RMC_LIST_EACH (rmc_path_t, path, &sender->paths, in_sender)
        least = rmc_min(least, path->received);
    rmc_repairs_drop_below(&sender->shared.repairs, least);
    if (least != UINT64_MAX)
        sender->sent = rmc_max(sender->sent, least);
}

void rmc_sender_add(rmc_sender_t *sender, rmc_path_t *path, uint64_t position, rmc_rtt_t rtt)
{
    *path = (rmc_path_t){
        .received = position,
        .max_position = position,
        .join_position = sender->sent,
        .number = sender->number,
        .data_number = sender->number,
        .acked_number = sender->number,
        .rtt = rtt,
    };
    rmc_congestion_init(&path->congestion);
    rmc_list_append(&sender->paths, &path->in_sender);
}

void rmc_sender_remove(rmc_sender_t *sender, rmc_path_t *path)
{
    assert(rmc_listed(&path->in_sender));
    rmc_list_remove(&path->in_sender);
    end_apart(path);
    rmc_repairs_drop_requester(&sender->shared.repairs, path);
    drop_unneeded(sender);
}

static uint64_t ack_timeout_ns(const rmc_sender_t *sender, const rmc_path_t *path, unsigned flags)
{
    uint64_t delay_ns = (flags & RMC_DATA_ACK_NOW)     ? 0
                        : rmc_data_is_of_series(flags) ? RMC_ACK_DELAY_SERIES_NS
                        : (flags & RMC_DATA_QUIET)     ? RMC_ACK_DELAY_QUIET_NS
                        : (flags & RMC_DATA_BULK)      ? RMC_ACK_DELAY_BULK_NS
                                                       : RMC_ACK_DELAY_NS;
    return rmc_clamp(
        rmc_rtt_timeout_ns(&path->rtt) + delay_ns + LATENESS_FACTOR * path->ack_lateness_ns,
        sender->reliable ? RMC_PROBE_MIN_RELIABLE_NS : RMC_PROBE_MIN_NS, RMC_PROBE_MAX_NS);
}

/* How many data datagrams are in flight on the path. Probes do not count. Probes to a receiver that
 * lacks nothing are far apart, so a lost one would close the window, for all paths, for long. */
static uint32_t in_window(const rmc_path_t *path)
{
    uint32_t count = path->data_number - path->acked_number;

    if (count > path->number - path->acked_number)
        return 0;
    for (uint32_t i = 0; i < path->skip_count; i++) {
        const rmc_skip_t *skip = &path->skips[i];
        if (!rmc_serial_after(skip->last, path->acked_number))
            continue;
        uint32_t skipped = (uint32_t)rmc_min(skip->count, skip->last - path->acked_number);
        assert(skipped <= count);
        count -= skipped;
    }
    return count;
}

static void remove_skip(rmc_path_t *path, uint32_t index)
{
    assert(index < path->skip_count);
    path->skip_count--;
    memmove(&path->skips[index], &path->skips[index + 1],
            (path->skip_count - index) * sizeof *path->skips);
}

/* Keeps the numbers between the path's last data and `next_number` out of its window. */
static void skip_to(rmc_path_t *path, uint32_t next_number)
{
    uint32_t counted_number = path->data_number;

    if (in_window(path) == 0) {
        counted_number = path->acked_number;
        path->skip_count = 0;
    }
    while (path->skip_count > 0 && !rmc_serial_after(path->skips[0].last, path->acked_number))
        remove_skip(path, 0);

    uint32_t count = next_number - 1 - counted_number;
    if (count == 0)
        return;
    /* To free an entry, the second skip is merged into the first. The total stays right, and the
     * data between the two counts as in flight until the second is acknowledged. */
    if (path->skip_count == RMC_PATH_SKIPS_MAX) {
        path->skips[0].last += path->skips[1].count;
        path->skips[0].count += path->skips[1].count;
        remove_skip(path, 1);
    }
    assert(path->skip_count < RMC_PATH_SKIPS_MAX);
    path->skips[path->skip_count++] = (rmc_skip_t){.last = next_number - 1, .count = count};
}

static send_limits_t limits_for(rmc_sender_t *sender, const rmc_batch_t *batch, uint32_t payload,
                                uint64_t now_ns)
{
    bool is_new = !(batch->flags & RMC_DATA_REPAIR);
    send_limits_t limits = {.max_position = UINT64_MAX,
                            .datagrams = UINT32_MAX,
                            .window = UINT32_MAX,
                            .batch = UINT32_MAX};
    bool idle = now_ns - sender->sent_ns > RMC_CREDIT_IDLE_NS;

    RMC_LIST_EACH (rmc_path_t, path, &sender->paths, in_sender) {
        if (!rmc_batch_goes_to(batch, path))
            continue;
        if (idle)
            path->window = (uint32_t)rmc_min(path->window, path->window_after_idle);
        uint64_t window = path->window;
        /* On a path that only repairs, a probe stands in for each batch of new bytes. */
        if (!sender->reliable && !(is_new && path->congestion.repairs_only)) {
            uint64_t useful = QUEUED_BYTES_MAX + LINK_BYTES_PER_NS * path->rtt.smoothed_ns;
            window = rmc_min(window, useful / payload);
            window = rmc_min(window, rmc_congestion_window(&path->congestion));
            limits.batch = (uint32_t)rmc_min(limits.batch, rmc_congestion_batch(&path->congestion));
            limits.pacing_ns =
                rmc_max(limits.pacing_ns, rmc_congestion_pacing_ns(&path->congestion));
        }
        uint64_t unused = rmc_excess(window, in_window(path));
        limits.datagrams = (uint32_t)rmc_min(limits.datagrams, unused);
        limits.window = (uint32_t)rmc_min(limits.window, window);
        limits.max_position = rmc_min(limits.max_position, path->max_position);
    }
    return limits;
}

/* Shortens the batch to the limits. Returns false if too little is left to be worth sending. */
static bool fit_batch(rmc_batch_t *batch, const rmc_send_params_t *params,
                      const send_limits_t *limits)
{
    uint64_t wanted = rmc_excess(rmc_min(batch->end, limits->max_position), batch->start);
    uint64_t paced = rmc_max(RMC_BATCH_MIN, RMC_PACING_BURST_NS / rmc_max(limits->pacing_ns, 1));
    uint64_t most = rmc_min(rmc_min(params->datagrams, limits->batch), paced);

    /* A window that is nearly full opens again soon; small batches would only cost more. */
    uint64_t worthwhile = rmc_min(most, limits->window / ACKS_PER_WINDOW) * params->payload;
    uint64_t size = rmc_min(wanted, rmc_min(most, limits->datagrams) * params->payload);
    if (size < wanted && size < worthwhile)
        return false;
    if (params->more_coming && !(batch->flags & RMC_DATA_REPAIR) && size < most * params->payload &&
        batch->start + size == params->tail)
        return false;

    batch->end = batch->start + size;
    batch->datagrams = (uint32_t)((size + params->payload - 1) / params->payload);
    return size > 0;
}

/* Numbers the batch, and counts it as in flight on the paths that it goes to. */
static void on_batch_sent(rmc_sender_t *sender, rmc_batch_t *batch, uint64_t now_ns)
{
    batch->number = sender->number + 1;
    sender->number += batch->datagrams;
    if (batch->to == NULL && (batch->flags & RMC_DATA_ACK_NOW))
        sender->ack_requested_number = sender->number;

    RMC_LIST_EACH (rmc_path_t, path, &sender->paths, in_sender) {
        if (!rmc_batch_goes_to(batch, path))
            continue;
        /* Datagrams that went only to other paths are not in flight on this path. */
        if (path->number == path->acked_number)
            path->acked_number = path->data_number = path->number = batch->number - 1;
        skip_to(path, batch->number);
        path->number = path->data_number = sender->number;
        path->data_in_flight = true;
        path->probes = 0;
        path->ack_requested = batch->flags & RMC_DATA_ACK_NOW;
        path->quiet = rmc_data_is_quiet(batch->flags);
        path->series = rmc_data_is_of_series(batch->flags);
        path->probe_due_ns = now_ns + ack_timeout_ns(sender, path, batch->flags);
    }
}

/* The next batch for the path that is `apart`, or with NULL for the others. */
static bool next_batch(rmc_sender_t *sender, rmc_path_t *apart, const rmc_send_params_t *params,
                       uint64_t now_ns, rmc_batch_t *batch, uint64_t *retry_ns)
{
    rmc_transmission_t *transmission = transmission_of(sender, apart);
    const rmc_range_t *repair = rmc_repairs_next(&transmission->repairs);

    *batch = (rmc_batch_t){.start = sender->sent, .end = apart == NULL ? params->tail : 0};
    if (repair != NULL)
        *batch = (rmc_batch_t){.start = repair->start,
                               .end = repair->end,
                               .flags = RMC_DATA_REPAIR,
                               .to = repair->requester};
    if (batch->start >= batch->end)
        return false;
    assert(params->payload > 0 && (repair == NULL || repair->end <= sender->sent));

    send_limits_t limits = limits_for(sender, batch, params->payload, now_ns);
    rmc_send_params_t sizes = *params;
    if (repair == NULL && params->pull_least != 0 &&
        (params->more_coming || rmc_excess(rmc_min(batch->end, limits.max_position),
                                           batch->start) >= params->pull_least)) {
        batch->flags = RMC_DATA_PULL;
        sizes.payload = params->pull_most;
        sizes.datagrams = 1;
    }
    if (!fit_batch(batch, &sizes, &limits))
        return false;
    assert(batch->datagrams > 0 && batch->datagrams <= limits.datagrams);
    assert(batch->end <= limits.max_position);
    if (transmission->paced_ns > now_ns + RMC_PACING_BURST_NS) {
        *retry_ns = rmc_min(*retry_ns, transmission->paced_ns - RMC_PACING_BURST_NS / 2);
        return false;
    }
    transmission->paced_ns =
        rmc_max(transmission->paced_ns, now_ns) + batch->datagrams * limits.pacing_ns;
    sender->sent_ns = now_ns;

    if (repair != NULL) {
        rmc_repairs_sent(&transmission->repairs, batch->start, batch->end,
                         sender->number + batch->datagrams);
    } else {
        sender->sent = batch->end;
    }
    bool more = sender->sent < params->tail || params->more_coming;
    uint32_t since_request = sender->number + batch->datagrams - sender->ack_requested_number;
    uint32_t in_flight = limits.window - limits.datagrams + batch->datagrams;
    if (more || params->unhurried)
        batch->flags |= RMC_DATA_BULK;
    bool must_ask =
        batch->end == limits.max_position || (!more && (params->urgent || repair != NULL));
    /* A series uses more of its window, but leaves enough that the next batch is not held back. */
    bool has_room =
        limits.window - in_flight >= rmc_max(limits.window / ACKS_PER_WINDOW, batch->datagrams);
    if (params->quiet && !more && repair == NULL)
        batch->flags = (batch->flags & ~(unsigned)RMC_DATA_BULK) | RMC_DATA_QUIET;
    else if (params->in_series && has_room && !more && !must_ask)
        batch->flags |= RMC_DATA_SERIES;
    else if (must_ask || rmc_min(since_request, in_flight) >= limits.window / ACKS_PER_WINDOW)
        batch->flags |= RMC_DATA_ACK_NOW;
    on_batch_sent(sender, batch, now_ns);
    return true;
}

/* Serving paths apart. */

/* Behind a queue at the sender a path's window is always full, so the other paths are the measure.
 */
static bool is_level_with_shared(const rmc_sender_t *sender, const rmc_path_t *path)
{
    RMC_LIST_EACH (rmc_path_t, other, &sender->paths, in_sender) {
        if (!rmc_path_is_apart(other) && other->received < sender->sent &&
            other->received <= path->received)
            return true;
    }
    return false;
}

static bool has_caught_up(const rmc_sender_t *sender, rmc_path_t *path)
{
    if (path->unanswered != 0 || path->max_position <= sender->sent)
        return false;
    return is_level_with_shared(sender, path) ||
           (rmc_repairs_next(&path->own.repairs) == NULL &&
            2 * in_window(path) < rmc_min(path->window, rmc_congestion_window(&path->congestion)));
}

static bool next_apart(rmc_sender_t *sender, const rmc_send_params_t *params, uint64_t now_ns,
                       rmc_batch_t *batch, uint64_t *retry_ns)
{
    RMC_LIST_EACH (rmc_path_t, path, &sender->apart, in_apart) {
        rmc_repairs_t *repairs = &path->own.repairs;
        rmc_repairs_drop_below(repairs, path->received);
        if (rmc_repairs_next(repairs) == NULL) {
            rmc_repairs_request(repairs, path, rmc_max(path->queued, path->received), sender->sent,
                                path->acked_number);
            /* The gaps that multicast shows the receiver meanwhile are no sign of congestion. */
            path->queued = path->join_position = sender->sent;
        }
        if (next_batch(sender, path, params, now_ns, batch, retry_ns)) {
            rmc_list_remove(&path->in_apart);
            rmc_list_append(&sender->apart, &path->in_apart);
            return true;
        }
        if (has_caught_up(sender, path)) {
            path->join_position = sender->sent;
            end_apart(path);
            sender->paused_ns = 0;
        }
    }
    return false;
}

/* At full speed a path that is no faster than the others would never catch up, and every byte would
 * go twice. So a busy shared transmission pauses for such paths now and then. */
static bool pauses(rmc_sender_t *sender, const rmc_send_params_t *params, uint64_t now_ns,
                   uint64_t *retry_ns)
{
    bool is_catching_up = false;

    if (params->tail - sender->sent < (uint64_t)params->payload * params->datagrams)
        return false;
    RMC_LIST_EACH (rmc_path_t, path, &sender->apart, in_apart)
        is_catching_up |= !path->unawaited && path->unanswered <= PROBES_WHILE_ANSWERING &&
                          path->max_position >= sender->sent &&
                          rmc_repairs_next(&path->own.repairs) != NULL;
    if (is_catching_up && now_ns - sender->paused_ns > RMC_PAUSE_INTERVAL_NS)
        sender->paused_ns = now_ns;
    if (!is_catching_up || now_ns - sender->paused_ns >= RMC_PATH_PATIENCE_NS)
        return false;
    *retry_ns = rmc_min(*retry_ns, sender->paused_ns + RMC_PATH_PATIENCE_NS);
    return true;
}

/* Whether the path waits only for others. `pacing_ns` is a pace that it would accept. */
static bool is_waiting(const rmc_sender_t *sender, const rmc_path_t *path, uint64_t pacing_ns)
{
    return in_window(path) == 0 && path->window > 0 && path->max_position > sender->sent &&
           rmc_congestion_pacing_ns(&path->congestion) <= pacing_ns;
}

/* The shared transmission cannot go on. If no path is idle, the cause may be a queue that all of
 * them share, and sending more would make it worse. Returns whether a path has been set apart. */
static bool blame_paths(rmc_sender_t *sender, uint64_t now_ns, uint64_t *retry_ns)
{
    uint64_t pacing_ns = UINT64_MAX;
    uint32_t sharing = 0, waiting = 0, awaited = 0;

    RMC_LIST_EACH (rmc_path_t, path, &sender->paths, in_sender) {
        if (!rmc_path_is_apart(path) && sender->shared.paced_ns > now_ns + RMC_PACING_BURST_NS)
            pacing_ns = rmc_min(pacing_ns, 2 * rmc_congestion_pacing_ns(&path->congestion));
    }
    RMC_LIST_EACH (rmc_path_t, path, &sender->paths, in_sender) {
        sharing += !rmc_path_is_apart(path);
        waiting += !rmc_path_is_apart(path) && is_waiting(sender, path, pacing_ns);
        awaited +=
            !rmc_path_is_apart(path) && !path->unawaited && !is_waiting(sender, path, pacing_ns);
    }
    if (waiting == 0 || waiting == sharing)
        return false;
    if (sender->waiting_since_ns == 0)
        sender->waiting_since_ns = now_ns;
    uint64_t due_ns =
        sender->waiting_since_ns + rmc_excess(RMC_PATH_PATIENCE_NS, sender->waited_ns);
    if (now_ns < due_ns && awaited > 0) {
        *retry_ns = rmc_min(*retry_ns, due_ns);
        return false;
    }
    RMC_LIST_EACH (rmc_path_t, path, &sender->paths, in_sender) {
        if (rmc_path_is_apart(path) || is_waiting(sender, path, pacing_ns))
            continue;
        rmc_repairs_drop_requester(&sender->shared.repairs, path);
        rmc_list_append(&sender->apart, &path->in_apart);
        path->own.paced_ns = sender->shared.paced_ns;
        path->queued = sender->sent;
    }
    sender->shared.paced_ns = sender->waited_ns = sender->waiting_since_ns = 0;
    return true;
}

static bool has_shared_paths(const rmc_sender_t *sender)
{
    RMC_LIST_EACH (rmc_path_t, path, &sender->paths, in_sender) {
        if (!rmc_path_is_apart(path))
            return true;
    }
    return false;
}

bool rmc_sender_next(rmc_sender_t *sender, const rmc_send_params_t *params, uint64_t now_ns,
                     rmc_batch_t *batch, uint64_t *retry_ns)
{
    *retry_ns = RMC_NEVER;
    if (RMC_UNLIKELY(!rmc_list_empty(&sender->apart))) {
        if (!has_shared_paths(sender))
            sender->sent = rmc_max(sender->sent, params->tail);
        if (next_apart(sender, params, now_ns, batch, retry_ns))
            return true;
        if (!has_shared_paths(sender) || pauses(sender, params, now_ns, retry_ns))
            return false;
    }
    bool found = next_batch(sender, NULL, params, now_ns, batch, retry_ns);
    if (!found && batch->start >= params->tail)
        sender->waited_ns = sender->waiting_since_ns = 0;
    else if (!found && blame_paths(sender, now_ns, retry_ns))
        found = next_batch(sender, NULL, params, now_ns, batch, retry_ns);
    if (found && sender->waiting_since_ns != 0) {
        sender->waited_ns += now_ns - sender->waiting_since_ns;
        sender->waiting_since_ns = 0;
    }
    return found;
}

/* Acknowledgements and probes. */

bool rmc_sender_withhold(rmc_sender_t *sender, rmc_path_t *path, const rmc_batch_t *batch,
                         bool has_them)
{
    if (path->acked_number != batch->number - 1)
        return false;
    path->acked_number = path->number;
    if (has_them) {
        path->received = rmc_max(path->received, batch->end);
        drop_unneeded(sender);
    }
    return true;
}

/* The round trip leaves out the time that datagrams wait in the receiver's socket. The probe timer
 * must allow for that time, or many senders would flood a busy receiver with probes. */
static void sample_lateness(rmc_path_t *path, const rmc_ack_t *ack)
{
    bool was_requested = path->ack_requested && ack->number == path->number;
    uint64_t allowed_ns = path->quiet    ? RMC_ACK_DELAY_QUIET_NS
                          : path->series ? RMC_ACK_DELAY_SERIES_NS
                                         : RMC_ACK_DELAY_BULK_NS;
    uint64_t lateness_ns = rmc_excess(ack->delay_us * RMC_US, was_requested ? 0 : allowed_ns);

    path->ack_lateness_ns = ((LATENESS_SMOOTHING - 1) * path->ack_lateness_ns +
                             rmc_min(lateness_ns, RMC_ACK_LATENESS_MAX_NS)) /
                            LATENESS_SMOOTHING;
}

/* Updates the round trip, the datagrams in flight and congestion control from an ack. */
static void measure_path(rmc_path_t *path, const rmc_ack_t *ack, uint32_t payload,
                         uint64_t lost_bytes, uint64_t arrived_ns, uint64_t now_ns)
{
    rmc_feedback_t feedback = {.now_ns = now_ns, .in_flight = path->number - path->acked_number};

    if (rmc_serial_after(ack->gap_bytes, path->gap_bytes)) {
        if (path->received >= path->join_position)
            lost_bytes += ack->gap_bytes - path->gap_bytes;
        path->gap_bytes = ack->gap_bytes;
    }
    feedback.lost = (uint32_t)((lost_bytes + payload - 1) / payload);
    if (feedback.lost > 0)
        path->lossy_until_ns = now_ns + RMC_PATH_LOSSY_NS;
    if (rmc_serial_after(ack->number, path->acked_number)) {
        uint64_t elapsed_ns = rmc_stamp_age_ns(ack->stamp, arrived_ns);
        feedback.rtt_ns = rmc_max(rmc_excess(elapsed_ns, ack->delay_us * RMC_US), RMC_US);
        rmc_rtt_sample(&path->rtt, feedback.rtt_ns);
        sample_lateness(path, ack);

        feedback.acked = (uint32_t)rmc_min(ack->number - path->acked_number, feedback.in_flight);
        path->acked_number += feedback.acked;
        /* The answers to probes that were in flight together make one round. */
        if (ack->arrivals != path->arrivals) {
            path->probe_only_rounds = 0;
        } else if (path->data_in_flight && (path->probe_only_rounds == 0 ||
                                            rmc_serial_after(ack->number, path->round_number))) {
            path->probe_only_rounds++;
            path->round_number = path->number;
        }
        path->arrivals = ack->arrivals;
        path->data_in_flight &= in_window(path) > 0;
    }
    rmc_congestion_on_ack(&path->congestion, &feedback);
}

void rmc_sender_on_ack(rmc_sender_t *sender, rmc_path_t *path, const rmc_ack_t *ack,
                       uint32_t payload, uint64_t arrived_ns, uint64_t now_ns)
{
    path->unanswered = 0;

    /* Any peer can send any ack. A number or a position that was never sent is ignored. */
    bool numbered = ack->echoes && !rmc_serial_after(ack->number, sender->number);
    bool stale = numbered && rmc_serial_after(path->acked_number, ack->number);
    uint64_t lost_bytes = 0;

    assert(rmc_listed(&path->in_sender) && payload > 0);
    if (!stale || path->window == 0) {
        path->window = (uint32_t)rmc_max(ack->window, 1);
        path->window_after_idle = (uint32_t)rmc_max(ack->window_after_idle, 1);
    }

    if (ack->received > path->received && ack->received <= sender->sent) {
        path->received = ack->received;
        path->probes = 0;
        drop_unneeded(sender);
    }
    for (size_t i = 0; numbered && !stale && i < ack->gap_count; i++) {
        uint64_t start = ack->received + ack->gaps[i].offset;
        lost_bytes += rmc_repairs_request(
            &transmission_of(sender, path)->repairs, path, rmc_max(start, path->received),
            rmc_min(start + ack->gaps[i].length, sender->sent), ack->number);
    }
    uint64_t rtt_ns = path->congestion.rtt_ns;
    if (numbered)
        measure_path(path, ack, payload, lost_bytes, arrived_ns, now_ns);
    if (rmc_rtt_has_recovered(rtt_ns, path->congestion.rtt_ns))
        transmission_of(sender, path)->paced_ns = 0;
    assert(!rmc_serial_after(path->acked_number, path->number));
}

bool rmc_path_is_behind(const rmc_sender_t *sender, const rmc_path_t *path)
{
    return path->received < sender->sent || path->number != path->acked_number;
}

static uint64_t probe_wait_ns(const rmc_sender_t *sender, const rmc_path_t *path, uint64_t now_ns)
{
    uint64_t timeout_ns = ack_timeout_ns(sender, path, RMC_DATA_ACK_NOW);
    unsigned tries = now_ns < path->lossy_until_ns ? path->probes / 2 : path->probes;

    return rmc_min(rmc_backoff_ns(timeout_ns, tries, RMC_PROBE_MAX_NS),
                   timeout_ns + rmc_backoff_ns(RMC_PROBE_BACKOFF_BASE_NS, tries, RMC_PROBE_MAX_NS));
}

rmc_batch_t rmc_sender_probe(rmc_sender_t *sender, rmc_path_t *path, uint64_t now_ns)
{
    assert(rmc_listed(&path->in_sender));
    if (path->number == path->acked_number)
        path->acked_number = sender->number;
    path->number = ++sender->number;
    path->probes++;
    if (path->unanswered++ == 0)
        path->unanswered_ns = now_ns;
    path->ack_requested = true;
    path->series = false;
    path->probe_due_ns = now_ns + probe_wait_ns(sender, path, now_ns);
    /* A path that is served apart may have no room yet for all that the others were sent. */
    uint64_t position = rmc_path_is_apart(path)
                            ? rmc_min(sender->sent, rmc_max(path->max_position, path->received))
                            : sender->sent;
    return (rmc_batch_t){
        .start = position,
        .end = position,
        .number = sender->number,
        .datagrams = 1,
        .flags = RMC_DATA_ACK_NOW,
        .to = path,
    };
}
