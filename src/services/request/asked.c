/* A server's part in an ask whose replies are merged. The server answers for its reply until a
 * reminder shows that the asker has it, and tries three ways in turn:
 *
 *   1. up the tree of the ask's ranks;
 *   2. at a reminder, up the mirrored tree, which no single sick host blocks as well;
 *   3. straight to the asker, as a timed message. That also goes out if this node's program stops
 *      running callbacks, or closes the node. */
#include "services/request/request.h"

#include <stdlib.h>

/* The most bytes that a merged reply takes besides its data. */
#define REPLY_OVERHEAD 40U

typedef enum asked_state {
    UNANSWERED,
    SENT,     /* up the first tree; the timed message is put off for as long as callbacks run */
    FINISHED, /* there is nothing more to do but cancel the timed message */
} asked_state_t;

typedef struct rmc_asked {
    uint64_t key;
    rmc_name_t asker;
    rmc_ranks_t ranks; /* those asked, and the asker's */
    uint64_t period_ns;
    asked_state_t state;
    rmc_wire_t reply;
    uint64_t sent_ns;
    uint64_t due_ns; /* to put the timed message off */
    bool has_timed;
    uint64_t timed_id;
    LIST_ENTRY(rmc_asked) in_bucket;
    LIST_ENTRY(rmc_asked) in_services;
} asked_t;

static asked_t *find(rmc_services_t *services, uint64_t key, const rmc_name_t *asker)
{
    asked_t *asked;

    LIST_FOREACH (asked, &services->asked_buckets[rmc_ask_bucket(key)], in_bucket) {
        if (asked->key == key && rmc_pattern_matches(&asked->asker, asker))
            break;
    }
    return asked;
}

static void destroy(asked_t *asked)
{
    LIST_REMOVE(asked, in_bucket);
    LIST_REMOVE(asked, in_services);
    rmc_ranks_fini(&asked->ranks);
    rmc_buffer_fini(&asked->reply.buffer);
    free(asked);
}

static void forget(rmc_services_t *services, asked_t *asked)
{
    if (asked->has_timed)
        rmc_timed_cancel(services->node, asked->timed_id);
    destroy(asked);
}

/* With the asker among them, the asks of the whole job all have one tree. */
static int read_ranks(rmc_ranks_t *ranks, rmc_wire_t runs, uint32_t asker)
{
    rmc_wire_t counted = runs;
    size_t run_count = 1;

    for (; rmc_wire_get(&counted) > 0; rmc_wire_get(&counted))
        run_count++;
    int rc = rmc_ranks_begin(ranks, run_count);
    uint64_t end = 0;
    for (uint64_t count; rc == 0 && (count = rmc_wire_get(&runs)) > 0;) {
        uint64_t first = rmc_wire_get(&runs);
        if (first < end || first >= RMC_RANK_AUTO || count > RMC_RANK_AUTO - first)
            return RMC_EPROTO;
        if (asker >= end && asker < first)
            rmc_ranks_append(ranks, asker, asker + 1);
        end = first + count;
        rmc_ranks_append(ranks, (uint32_t)first, (uint32_t)end);
    }
    if (rc == 0 && asker >= end && asker != RMC_RANK_NONE)
        rmc_ranks_append(ranks, asker, asker + 1);
    return rc != 0 ? rc : rmc_ranks_end(ranks);
}

int rmc_asked_add(rmc_services_t *services, uint64_t key, const rmc_name_t *asker,
                  uint32_t period_ms, rmc_wire_t runs)
{
    asked_t *asked = malloc(sizeof *asked);
    if (asked == NULL)
        return RMC_ENOMEM;

    *asked = (asked_t){.key = key, .asker = *asker, .period_ns = period_ms * RMC_SERVICES_MS};
    LIST_INSERT_HEAD(&services->asked_buckets[rmc_ask_bucket(key)], asked, in_bucket);
    LIST_INSERT_HEAD(&services->asked, asked, in_services);
    int rc = read_ranks(&asked->ranks, runs, asker->rank);
    if (rc != 0)
        destroy(asked);
    return rc;
}

static const rmc_wire_t *write_direct_reply(rmc_services_t *services, uint64_t key, int status,
                                            const void *data, size_t size)
{
    rmc_wire_t *draft = rmc_draft_begin(services, key);

    rmc_wire_put_status(draft, status);
    rmc_wire_put_rest(draft, data, size);
    return draft;
}

int rmc_reply_directly(rmc_services_t *services, const rmc_request_t *request, int status,
                       const void *data, size_t size)
{
    write_direct_reply(services, request->id, status, data, size);
    return rmc_draft_send_to(services, &request->sender, RMC_WIRE_REPLY,
                             RMC_DRAFT_ANSWER | RMC_DRAFT_BOUNDED);
}

/* The route ends early if it comes to the asker, so the replies from below the asker pass no node
 * above it. */
static rmc_route_t find_route(const rmc_tree_t *tree, uint32_t rank, const rmc_name_t *asker)
{
    const rmc_place_t *places = tree->places;
    uint32_t askers_place = rmc_tree_find(tree, asker->rank);
    rmc_route_t route = {.asker = *asker};

    for (uint32_t place = rmc_tree_find(tree, rank);
         place != askers_place && route.hop_count < RMC_ROUTE_HOPS_MAX;
         place = places[place].parent) {
        uint32_t expected = places[place].size;
        if (askers_place != RMC_NOT_A_MEMBER && askers_place - place < expected)
            expected -= places[askers_place].size;
        route.hops[route.hop_count++] = (rmc_hop_t){rmc_tree_rank(tree, place), expected};
        if (place == 0)
            break;
    }
    return route;
}

/* Without memory for the tree, the reply waits for its next way. */
static void send_up(rmc_services_t *services, const asked_t *asked, bool is_mirrored)
{
    rmc_tree_shape_t shape = {
        .radix = RMC_TREE_RADIX_MAX, .local_radix = RMC_TREE_RADIX_MAX, .is_mirrored = is_mirrored};
    rmc_tree_t *tree = rmc_tree_get(&services->trees, &asked->ranks, shape);
    if (tree == NULL)
        return;

    rmc_route_t route = find_route(tree, services->self.rank, &asked->asker);
    rmc_tree_release(&services->trees, tree);
    rmc_merge_add(services, asked->key, &route, 1, rmc_wire_rest(&asked->reply));
}

static void finish(asked_t *asked)
{
    asked->state = FINISHED;
    rmc_buffer_fini(&asked->reply.buffer);
}

/* When the timed message goes out, unless a callback runs before. */
static uint64_t absence_limit_ns(const asked_t *asked, uint64_t now_ns)
{
    return now_ns + asked->period_ns * 5 / 2;
}

static bool send_merged(rmc_services_t *services, asked_t *asked, int status, const void *data,
                        size_t size)
{
    rmc_name_t self = rmc_node_name(services->node);

    if (size + REPLY_OVERHEAD > rmc_services_frame_size(services) || self.rank == asked->asker.rank)
        return false;
    rmc_wire_put_name(&asked->reply, &self);
    rmc_wire_put_status(&asked->reply, status);
    rmc_wire_put_bytes(&asked->reply, data, size);

    const rmc_wire_t *draft = write_direct_reply(services, asked->key, status, data, size);
    rmc_bytes_t direct = rmc_wire_rest(draft);
    asked->sent_ns = rmc_node_clock_ns(services->node);
    if (asked->reply.status != 0 || draft->status != 0 ||
        rmc_timed_send(services->node, &asked->asker, RMC_WIRE_REPLY, direct.data, direct.size,
                       absence_limit_ns(asked, asked->sent_ns), &asked->timed_id) != 0)
        return false;

    asked->state = SENT;
    asked->has_timed = true;
    asked->due_ns = asked->sent_ns + asked->period_ns;
    rmc_services_wake(services, asked->due_ns);
    send_up(services, asked, false);
    return true;
}

int rmc_reply_merged(rmc_services_t *services, const rmc_request_t *request, int status,
                     const void *data, size_t size)
{
    asked_t *asked = find(services, request->id, &request->sender);

    /* The ask has ended, or has had its reply. */
    if (asked == NULL || asked->state != UNANSWERED)
        return 0;
    if (send_merged(services, asked, status, data, size))
        return 0;
    rmc_buffer_fini(&asked->reply.buffer);
    asked->reply.status = 0;
    int rc = rmc_reply_directly(services, request, status, data, size);
    if (rc == 0)
        finish(asked);
    return rc;
}

void rmc_asked_on_reminder(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                           rmc_wire_t *wire)
{
    asked_t *asked = find(services, key, &message->sender);
    if (asked == NULL)
        return;

    uint64_t now_ns = rmc_node_clock_ns(services->node);
    if (!rmc_wire_get_runs_have(wire, services->self.rank)) {
        forget(services, asked);
    } else if (asked->state == SENT && now_ns - asked->sent_ns >= asked->period_ns / 2) {
        /* The next reminder comes in time to cancel the timed message. */
        if (rmc_timed_reschedule(services->node, asked->timed_id, now_ns + 2 * asked->period_ns) ==
            0)
            send_up(services, asked, true);
        finish(asked);
    }
}

void rmc_asked_on_due(rmc_services_t *services, uint64_t now_ns)
{
    asked_t *asked;

    LIST_FOREACH (asked, &services->asked, in_services) {
        if (asked->state == SENT && asked->due_ns <= now_ns) {
            asked->due_ns = now_ns + asked->period_ns;
            if (now_ns - asked->sent_ns > RMC_ASKER_PATIENCE_NS ||
                rmc_timed_reschedule(services->node, asked->timed_id,
                                     absence_limit_ns(asked, now_ns)) != 0)
                finish(asked);
        }
        if (asked->state == SENT)
            rmc_services_wake(services, asked->due_ns);
    }
}

void rmc_asked_on_departure(rmc_services_t *services, const rmc_name_t *departed)
{
    for (asked_t *next, *each = LIST_FIRST(&services->asked); each != NULL; each = next) {
        next = LIST_NEXT(each, in_services);
        if (rmc_pattern_matches(&each->asker, departed))
            forget(services, each);
    }
}

void rmc_asked_fini(rmc_services_t *services)
{
    for (asked_t *next, *each = LIST_FIRST(&services->asked); each != NULL; each = next) {
        next = LIST_NEXT(each, in_services);
        destroy(each);
    }
}
