#include "crowd/member.h"

#include "support/lab_clock.h"

#include <rmcast/rmcast.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { WORDS = MEMBER_MESSAGE_SIZE / sizeof(uint64_t), POLL_MS = 100, CLOSE_MS = 20000 };

#define ODD UINT64_C(0x9e3779b97f4a7c15)

typedef struct self {
    crowd_t *crowd;
    member_t *member;
    uint32_t rank;
    rmc_node_t *node;
    rmc_channel_t *channel;
    bool ready;
} self_t;

static _Noreturn void fail(const self_t *self, const char *what, const char *why)
{
    fprintf(stderr, "crowd: rank %u: %s: %s\n", self->rank, what, why);
    _exit(EXIT_FAILURE);
}

static void must(const self_t *self, const char *what, int rc)
{
    if (rc < 0)
        fail(self, what, rmc_strerror(rc));
}

/* A partial result is allowed here: on_event fails if a rank that was not killed missed
 * messages. */
static void must_deliver(const self_t *self, const char *what, int status)
{
    must(self, what, status == RMC_EPARTIAL && self->rank == 0 ? 0 : status);
}

/* Fletcher's sums, so that the order of the words counts. */
static void account(member_t *member, const uint64_t *words)
{
    uint64_t sum = 0, sum_of_sums = 0;

    for (size_t i = 0; i < WORDS; i++)
        sum_of_sums += sum += words[i];
    member->checksum = ((member->checksum ^ sum) * ODD ^ sum_of_sums) * ODD;
    member->messages++;
}

static void on_message(const rmc_message_t *message, void *arg)
{
    self_t *self = arg;

    if (message->seq != self->member->messages || message->size != MEMBER_MESSAGE_SIZE)
        fail(self, "a message", "has the wrong number or size");
    account(self->member, message->data);
}

static bool is_killed(const self_t *self, const rmc_name_t *name)
{
    return name->rank < self->crowd->size && self->crowd->members[name->rank].killed;
}

static void on_event(const rmc_event_t *event, void *arg)
{
    self_t *self = arg;
    rmc_event_kind_t kind = event->kind;
    bool expected = is_killed(self, &event->peer);

    if (self->crowd->trace && kind != RMC_EVENT_WRITABLE && kind != RMC_EVENT_JOINED)
        fprintf(stderr, "%.3f rank %u: %s\n", (double)rmc_lab_now_ns() / RMC_LAB_SECOND, self->rank,
                event->text);
    self->ready |= kind == RMC_EVENT_READY && event->channel == self->channel;
    self->member->deaths += kind == RMC_EVENT_FAILED && expected;
    self->member->false_suspicions += kind == RMC_EVENT_UNREACHABLE && !expected;
    if (kind == RMC_EVENT_LOSS || kind == RMC_EVENT_ERROR || kind == RMC_EVENT_EVICTED ||
        ((kind == RMC_EVENT_FAILED || kind == RMC_EVENT_UNDELIVERED) && !expected))
        fail(self, rmc_event_name(kind), event->text);
}

static void join(self_t *self)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    rmc_error_t error;

    opts.rank = self->rank;
    opts.size = self->crowd->size;
    opts.config_json = self->crowd->config;
    opts.on_event = on_event;
    opts.arg = self;
    opts.error = &error;
    if (rmc_node_create(&opts, &self->node) != 0)
        fail(self, "create", error.text);
    must(self, "open",
         rmc_channel_open(self->node, "crowd", self->rank == 0 ? RMC_XMIT : RMC_RECV, NULL,
                          &self->channel));
    if (self->rank != 0)
        must(self, "subscribe", rmc_subscribe(self->channel, RMC_TAG_FIRST, 0, on_message, self));

    while (!self->ready || rmc_node_members(self->node, NULL, 0) != (int)self->crowd->size)
        must(self, "progress", rmc_progress(self->node, POLL_MS));
    self->member->formed_ns = rmc_lab_now_ns();
}

static void serve_until(const self_t *self, const _Atomic bool *command, int poll_ms)
{
    while (!*command)
        must(self, "progress", rmc_progress(self->node, poll_ms));
}

static void send_stream(self_t *self)
{
    static uint64_t words[WORDS];
    uint64_t state = rmc_lab_now_ns();
    rmc_stats_t stats;

    serve_until(self, &self->crowd->sending, 1);
    while (self->member->messages < self->crowd->messages) {
        for (size_t i = 0; i < WORDS; i++)
            words[i] = state = (state ^ state >> 29) * ODD + 1;
        must(self, "send",
             rmc_send(self->channel, RMC_TAG_FIRST, words, sizeof words, RMC_FOREVER));
        account(self->member, words);
    }
    must_deliver(self, "drain", rmc_channel_drain(self->channel, RMC_FOREVER));
    must(self, "stats", rmc_node_stats(self->node, &stats, sizeof stats));
    self->crowd->datagrams = stats.datagrams_sent;
    self->crowd->repairs = stats.repairs_sent;
    self->crowd->drained_ns = rmc_lab_now_ns();
}

void member_run(crowd_t *crowd, uint32_t rank)
{
    self_t self = {.crowd = crowd, .member = &crowd->members[rank], .rank = rank};

    join(&self);
    if (rank == 0)
        send_stream(&self);
    serve_until(&self, &crowd->leaving, POLL_MS);
    must_deliver(&self, "close", rmc_node_close(self.node, CLOSE_MS));
    _exit(EXIT_SUCCESS);
}
