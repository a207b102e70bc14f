#include "cli/watch/rates.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* One receiver is always the slowest. It is shown as the laggard only once the sender waits for
 * this share of the time. */
#define HELD_UP 0.05

typedef struct row {
    const member_t *member;
    const rmc_channel_stats_t *now;
    const rmc_channel_stats_t *before;
    double seconds;
} row_t;

#define RATE(row, field)                                                                           \
    ((double)((row)->now->field - MIN((row)->now->field, (row)->before->field)) / (row)->seconds)

static double waiting(const row_t *row)
{
    return MIN(RATE(row, waited_ns) / 1e9, 1);
}

static bool is_held_up(const row_t *row)
{
    return row->now->laggard.job != NULL && (row->now->stalled || waiting(row) >= HELD_UP);
}

static const char *cause_of(const rmc_channel_stats_t *channel)
{
    if (memcmp(&channel->laggard.incarnation, &(rmc_incarnation_t){{0}},
               sizeof(rmc_incarnation_t)) == 0)
        return "absent";
    return channel->transit_bytes > channel->lag_bytes / 2 ? "network" : "program";
}

static json_t *integer(uint64_t value)
{
    return json_integer((json_int_t)MIN(value, INT64_MAX));
}

static json_t *describe(rmc_node_t *node, const row_t *row)
{
    const rmc_channel_stats_t *now = row->now;
    bool is_held = is_held_up(row);
    json_t *object =
        json_pack("{ss ss ss}", "channel", now->name, "node", node_word(&row->member->name).text,
                  "host", rmc_node_label(node, &row->member->name).host);

    if (now->sends)
        json_object_update_new(
            object,
            json_pack("{sf sf sf sf so so sb ss? ss? ss?}", "sent_per_s", RATE(row, messages_sent),
                      "bytes_per_s", RATE(row, bytes_sent), "repairs_per_s",
                      RATE(row, counters.repairs_sent), "waiting", waiting(row), "lag_messages",
                      integer(now->lag_messages), "lag_bytes", integer(now->lag_bytes), "stalled",
                      now->stalled, "laggard", is_held ? node_word(&now->laggard).text : NULL,
                      "laggard_host", is_held ? rmc_node_label(node, &now->laggard).host : NULL,
                      "cause", is_held ? cause_of(now) : NULL));
    if (now->receives)
        json_object_update_new(object, json_pack("{sf so}", "received_per_s",
                                                 RATE(row, counters.messages_received), "lost",
                                                 integer(now->messages_lost)));
    return object;
}

static int compare_rows(const void *a, const void *b)
{
    const row_t *x = a;
    const row_t *y = b;
    int order = (is_held_up(y) + y->now->stalled) - (is_held_up(x) + x->now->stalled);
    if (order == 0)
        order = strcmp(x->now->name, y->now->name);
    if (order == 0)
        order = y->now->sends - x->now->sends;
    if (order == 0 && x->member->name.rank != y->member->name.rank)
        order = x->member->name.rank < y->member->name.rank ? -1 : 1;
    return order != 0 ? order
                      : strcmp(node_word(&x->member->name).text, node_word(&y->member->name).text);
}

/* Channels keep their order, so the search begins where the last one ended. */
static const rmc_channel_stats_t *find_channel(const rmc_snapshot_t *snapshot, const char *name,
                                               size_t *next)
{
    static const rmc_channel_stats_t newly_opened;

    for (size_t i = 0; snapshot != NULL && i < snapshot->channel_count; i++) {
        const rmc_channel_stats_t *channel =
            snapshot->channels[(*next)++ % snapshot->channel_count];
        if (strcmp(channel->name, name) == 0)
            return channel;
    }
    return &newly_opened;
}

/* A member's first rates are those of its whole life. */
static row_t *add_rows(row_t *row, const member_t *member)
{
    const rmc_snapshot_t *now = member->latest;
    uint64_t since_ns = member->earlier != NULL ? member->earlier->uptime_ns : 0;
    size_t next = 0;

    for (size_t i = 0; i < now->channel_count; i++)
        *row++ = (row_t){member, now->channels[i],
                         find_channel(member->earlier, now->channels[i]->name, &next),
                         (double)MAX(now->uptime_ns - since_ns, 1) / 1e9};
    return row;
}

json_t *rates_of(const monitor_t *monitor)
{
    size_t count = 0;
    for (size_t i = 0; i < monitor->count; i++)
        count += monitor->members[i]->state == POLL_ANSWERED
                     ? monitor->members[i]->latest->channel_count
                     : 0;

    row_t *rows = reallocate_or_exit(NULL, count, sizeof(*rows));
    row_t *end = rows;
    for (size_t i = 0; i < monitor->count; i++) {
        if (monitor->members[i]->state == POLL_ANSWERED)
            end = add_rows(end, monitor->members[i]);
    }
    qsort(rows, count, sizeof(*rows), compare_rows);

    json_t *list = json_array();
    for (const row_t *row = rows; row < end; row++)
        json_array_append_new(list, describe(monitor->client.node, row));
    free(rows);
    return list;
}
