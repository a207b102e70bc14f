/* Latest channels under loss and sick hosts. A value's bytes follow from its tag and its number. */
#include "beats.h"
#include "fixture.h"

#include <stdlib.h>
#include <string.h>

#define TAGS 3U
#define RANKS_MAX 40U
#define VALUE_MAX 60000U

typedef struct heard {
    uint64_t sender; /* its process's id */
    uint64_t count;  /* the sender's count of its values, from 1 */
    uint64_t at_ns;
} heard_t;

typedef struct player {
    sim_process_t *process;
    rmc_channel_t *channel;
    unsigned direction;
    uint64_t count, last[TAGS];
    heard_t heard[RANKS_MAX][TAGS];
    bool may_repeat[RANKS_MAX][TAGS]; /* the sender has joined anew, or this node has */
    int drain_status;
} player_t;

static player_t players[RANKS_MAX];

static void on_value(const rmc_message_t *message, void *arg)
{
    player_t *player = arg;
    const uint8_t *bytes = message->data;
    unsigned tag = message->tag - RMC_TAG_FIRST;
    heard_t *heard = &player->heard[message->sender.rank][tag];
    heard_t now = {.at_ns = player->process->sim->now_ns};

    memcpy(&now, bytes, 2 * sizeof(uint64_t));
    sim_trace(player->process, "gets value %u of rank %u, tag %u", (unsigned)now.count,
              message->sender.rank, tag);
    for (size_t i = 2 * sizeof(uint64_t); i < message->size; i += 61) {
        if (bytes[i] != (uint8_t)(i + now.count + tag))
            sim_fail(player->process->sim, "a value has a wrong byte");
    }
    if (now.sender == heard->sender && now.count <= heard->count &&
        !player->may_repeat[message->sender.rank][tag])
        sim_fail(player->process->sim, "rank %u gets an old value of rank %u",
                 player->process->rank, message->sender.rank);
    player->may_repeat[message->sender.rank][tag] = false;
    *heard = now;
}

static void on_event(const rmc_event_t *event, void *arg)
{
    sim_process_t *process = arg;
    player_t *player = &players[process->rank];

    sim_trace(process, "%s", event->text);
    if (event->kind == RMC_EVENT_EVICTED)
        memset(player->may_repeat, true, sizeof player->may_repeat);
    if (event->kind == RMC_EVENT_JOINED && event->peer.rank < RANKS_MAX)
        memset(player->may_repeat[event->peer.rank], true, TAGS);
    if (event->channel != NULL &&
        (event->kind == RMC_EVENT_LOSS || event->kind == RMC_EVENT_STALLED))
        sim_fail(process->sim, "%s", event->text);
}

static void open_channel(player_t *player, unsigned direction)
{
    rmc_channel_opts_t opts = RMC_CHANNEL_OPTS_INIT;

    opts.latest = true;
    opts.log_size = RMC_MIB;
    sim_trace(player->process, "opens the channel in direction %u", direction);
    player->direction = direction;
    memset(player->last, 0, sizeof player->last);
    memset(player->heard, 0, sizeof player->heard);
    sim_enter(player->process);
    cr_assert_eq(rmc_channel_open(player->process->node, "c", direction, &opts, &player->channel),
                 0);
    if (direction & RMC_RECV)
        cr_assert_eq(rmc_subscribe(player->channel, RMC_TAG_WILDCARD, 0, on_value, player), 0);
    sim_leave(player->process);
}

static void start(sim_t *sim, uint32_t rank, unsigned direction)
{
    players[rank] =
        (player_t){.process = sim_spawn(sim, rank % sim->opts.hosts, rank, on_event, 0)};
    cr_assert_not_null(players[rank].process);
    open_channel(&players[rank], direction);
}

static void publish(player_t *player, unsigned tag, size_t size)
{
    static uint8_t bytes[VALUE_MAX];
    uint64_t header[] = {player->process->id, player->count + 1};

    if (!(player->direction & RMC_XMIT) || !sim_is_free(player->process))
        return;
    player->last[tag] = ++player->count;
    for (size_t i = sizeof header; i < size; i++)
        bytes[i] = (uint8_t)(i + player->count + tag);
    memcpy(bytes, header, sizeof header);
    sim_enter(player->process);
    int rc = rmc_send(player->channel, RMC_TAG_FIRST + tag, bytes, rmc_max(size, sizeof header), 0);
    sim_leave(player->process);
    if (rc != 0)
        sim_fail(player->process->sim, "a send gives %s", rmc_strerror(rc));
}

static bool has_newest(const player_t *receiver, const player_t *sender)
{
    for (unsigned tag = 0; tag < TAGS && receiver != sender; tag++) {
        const heard_t *heard = &receiver->heard[sender->process->rank][tag];
        if (sender->last[tag] != 0 && (receiver->direction & RMC_RECV) &&
            (heard->sender != sender->process->id || heard->count != sender->last[tag]))
            return false;
    }
    return true;
}

static void require_newest(sim_t *sim, unsigned ranks, unsigned except)
{
    for (unsigned to = 0; to < ranks; to++) {
        for (unsigned from = 0; from < ranks; from++) {
            if (to != except && from != except && !has_newest(&players[to], &players[from]))
                sim_fail(sim, "rank %u lacks a value of rank %u", to, from);
        }
    }
}

static void isolate(sim_t *sim, unsigned host, unsigned ways, uint64_t duration_ns)
{
    for (unsigned other = 0; other < sim->opts.hosts; other++) {
        if (other != host && (ways & 1))
            sim_cut(sim, other, host, duration_ns);
        if (other != host && (ways & 2))
            sim_cut(sim, host, other, duration_ns);
    }
}

static unsigned random_direction(sim_t *sim)
{
    return sim_chance(sim, 600) ? RMC_BIDIR : 1 + (unsigned)sim_random(sim, 2);
}

static void disturb(sim_t *sim, player_t *player)
{
    sim_process_t *process = player->process;
    uint64_t duration_ns = sim_random(sim, sim_chance(sim, 700) ? RMC_SECOND : 4 * RMC_SECOND);

    switch (sim_is_free(process) ? sim_random(sim, 6) : 0) {
    case 0:
        isolate(sim, process->host, 1 + (unsigned)sim_random(sim, 3), duration_ns);
        break;
    case 1:
        sim_stop(process, duration_ns);
        break;
    case 2:
        sim_keep_away(process, duration_ns);
        break;
    case 3:
        sim_cut(sim, process->host, (unsigned)sim_random(sim, sim->opts.hosts), duration_ns);
        break;
    case 4:
        sim_enter(process);
        rmc_channel_close(player->channel, 0);
        sim_leave(process);
        open_channel(player, random_direction(sim));
        break;
    default:
        if (sim_chance(sim, 500))
            sim_kill(process);
        else
            sim_exit(process, 0);
        start(sim, process->rank, random_direction(sim));
    }
}

static void on_drained(const rmc_completion_t *completion, void *player)
{
    ((player_t *)player)->drain_status = completion->status;
}

/* A drain must end, and only once every receiver has the values. */
static void drain(sim_t *sim, player_t *sender, unsigned ranks)
{
    uint64_t limit_ns = sim->now_ns + 20 * RMC_SECOND;

    if (!(sender->direction & RMC_XMIT))
        return;
    publish(sender, 0, 3000);
    sender->drain_status = 1;
    sim_enter(sender->process);
    cr_assert_eq(rmc_channel_drain_notify(sender->channel, on_drained, sender), 0);
    sim_leave(sender->process);
    while (sender->drain_status == 1 && sim_step(sim, limit_ns))
        continue;
    if (sender->drain_status != 0 && sender->drain_status != RMC_ENORECEIVERS)
        sim_fail(sim, "a drain gives %d", sender->drain_status);
    require_newest(sim, ranks, RANKS_MAX);
}

static void storm(uint64_t seed)
{
    unsigned ranks = 2 + (unsigned)(seed % (seed % 7 == 0 ? RANKS_MAX - 1 : 11));
    sim_t *sim = sim_create(&(sim_opts_t){
        .seed = seed,
        .hosts = seed % 4 == 0 ? (ranks + 2) / 3 : ranks,
        .sealed = seed % 5 == 0,
        .dead_after_ms = 2000,
        .faults = {.loss = seed % 3 == 0 ? 0 : 30,
                   .duplication = 10,
                   .lateness = 20,
                   .late_ns = 20 * RMC_MS},
    });

    sim->max_message_size = VALUE_MAX;
    for (uint32_t rank = 0; rank < ranks; rank++)
        start(sim, rank, random_direction(sim));
    for (unsigned step = 0; step < 200 && !sim_failed(sim); step++) {
        player_t *player = &players[sim_random(sim, ranks)];
        if (sim_chance(sim, 60))
            disturb(sim, player);
        else
            publish(player, (unsigned)sim_random(sim, TAGS),
                    sim_random(sim, sim_chance(sim, 30) ? VALUE_MAX : 400));
        sim_run_for(sim, sim_random(sim, 40 * RMC_MS));
    }
    sim_run_for(sim, 15 * RMC_SECOND);
    require_newest(sim, ranks, RANKS_MAX);
    drain(sim, &players[sim_random(sim, ranks)], ranks);
    cr_expect_not(sim_failed(sim), "seed %llu: %s", (unsigned long long)seed, sim->failure);
    sim_destroy(sim);
}

static uint64_t setting(const char *name, uint64_t usual)
{
    const char *text = getenv(name);
    return text != NULL ? strtoull(text, NULL, 10) : usual;
}

Test(latest_seeds, every_receiver_ends_up_with_the_newest_values)
{
    uint64_t first = setting("RMC_SIM_SEED", 1);

    for (uint64_t seed = first; seed < first + setting("RMC_SIM_SEEDS", 60); seed++)
        storm(seed);
}

/* Some of the victims are relays, and one is the root. */
Test(latest, a_sick_host_delays_the_others_values_by_under_half_a_second)
{
    enum { RANKS = 24 };

    for (unsigned victim = 0; victim < RANKS; victim++) {
        sim_t *sim = sim_create(&(sim_opts_t){.seed = 1, .hosts = RANKS});
        for (uint32_t rank = 0; rank < RANKS; rank++)
            start(sim, rank, RMC_BIDIR);
        for (unsigned round = 0; round < 8; round++) {
            if (round == 4)
                isolate(sim, victim, 1 + victim % 3, 10 * RMC_SECOND);
            for (uint32_t rank = 0; rank < RANKS; rank++)
                publish(&players[rank], 0, 256);
            sim_run_for(sim, round == 0 ? 2 * RMC_SECOND : 450 * RMC_MS);
            require_newest(sim, RANKS, victim);
        }
        cr_expect_not(sim_failed(sim), "victim %u: %s", victim, sim->failure);
        sim_destroy(sim);
    }
}

Test(latest, heartbeats_cost_packets_by_their_bytes)
{
    beats_t beats = beats_measure(
        &(census_opts_t){.seed = 1,
                         .nodes = 64,
                         .per_host = 1,
                         .config = "\"channels\": {\"beats\": {\"delivery\": \"latest\"}}"});

    cr_assert_str_empty(beats.failure);
    cr_assert_leq(beats.packets_sent.mean, 35);
    cr_assert_leq(beats.wire_share.max, 2);
}
