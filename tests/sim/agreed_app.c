#include "agreed_app.h"

#include "core/base/identity.h"

#include <inttypes.h>
#include <string.h>

#define TAG RMC_TAG_FIRST
#define REQUIRE(app, condition, text)                                                              \
    ((condition) ? (void)0 : sim_fail((app)->record->sim, "p%u " text, (app)->process->index))

agreed_record_t *agreed_record_create(sim_t *sim)
{
    agreed_record_t *record = sim_allocate(sim, sizeof *record);
    record->sim = sim;
    record->may_found_twice = sim->opts.size == 0;
    return record;
}

static uint64_t mix(uint64_t digest, uint64_t item)
{
    digest ^= item;
    return rmc_random(&digest);
}

static uint8_t byte_at(unsigned app, uint64_t seq, size_t offset)
{
    return offset == 0 ? (uint8_t)app : (uint8_t)(seq * 31 + offset * 7 + (offset >> 8));
}

static int index_in(const agreed_view_t *view, const agreed_app_t *app)
{
    for (uint32_t i = 0; i < view->view.count; i++) {
        if (rmc_name_id(&view->view.members[i].name) == app->process->id)
            return (int)i;
    }
    return -1;
}

static const sim_process_t *find_process(const agreed_record_t *record, const rmc_name_t *name)
{
    unsigned i = 0;
    while (record->apps[i]->process->id != rmc_name_id(name))
        i++;
    return record->apps[i]->process;
}

/* What was sent during a partition cannot have crossed it. */
static void check_majority(const agreed_app_t *app, const agreed_sent_t *sent)
{
    const agreed_record_t *record = app->record;
    const rmc_epoch_t *epoch = agreed_replica(app)->delivery.epoch;
    unsigned side = record->split_hosts >> app->process->host & 1;
    unsigned beside = 0;

    if (sent->sent_ns < record->split_from_ns || record->sim->now_ns >= record->split_until_ns)
        return;
    for (uint32_t slot = 0; slot < epoch->voter_count; slot++) {
        const sim_process_t *voter =
            find_process(record, &epoch->members[epoch->voters[slot]].name);
        beside += (record->split_hosts >> voter->host & 1) == side;
    }
    REQUIRE(app, 2 * beside > epoch->voter_count, "delivers something new in a minority");
}

static void record_message(agreed_app_t *app, agreed_app_t *sender, uint64_t seq)
{
    agreed_view_t *view = app->view;
    agreed_sent_t *sent = &sender->sent[seq];

    REQUIRE(app, !view->closed, "delivers a message that a survivor has gone past");
    REQUIRE(app, sent->view == NULL, "delivers a message that has another place in the order");
    REQUIRE(app, index_in(view, sender) >= 0, "delivers a message of no member");
    sent->view = view;
    *(view->last != NULL ? &view->last->next : &view->first) = sent;
    view->last = sent;
    app->record->messages++;
}

/* Only a sender that has rejoined may leave a gap. The sender must have been told of the gap,
 * unless the messages went to another group. */
static void check_senders_order(agreed_app_t *app, const agreed_app_t *sender, uint64_t seq)
{
    uint64_t *next_seq = &app->next_seqs[sender->index];

    REQUIRE(app, seq >= *next_seq, "delivers a sender's messages out of order");
    for (uint64_t skipped = *next_seq; *next_seq > 0 && skipped < seq; skipped++)
        REQUIRE(app,
                sender->stops > 0 && (sender->sent[skipped].undelivered ||
                                      sender->process->starved || app->record->groups > 1),
                "skips a sender's message");
    *next_seq = seq + 1;
}

static bool send_from_inside(agreed_app_t *app, size_t size);

static void on_message(const rmc_message_t *message, void *arg)
{
    agreed_app_t *app = arg;
    const uint8_t *bytes = message->data;
    agreed_app_t *sender = message->size > 0 ? app->record->apps[bytes[0] % AGREED_APPS_MAX] : NULL;

    REQUIRE(app, app->view != NULL, "gets a message outside any view");
    REQUIRE(app,
            sender != NULL && sender->process->id == rmc_name_id(&message->sender) &&
                message->seq < sender->sent_count &&
                message->size == sender->sent[message->seq].size,
            "gets a message that was never sent");
    if (sim_failed(app->record->sim) || sender == NULL)
        return;
    bool whole = true;
    for (size_t i = 0; i < message->size; i++)
        whole &= bytes[i] == byte_at(sender->index, message->seq, i);
    REQUIRE(app, whole, "gets a damaged message");

    agreed_sent_t *sent = &sender->sent[message->seq];
    if (app->last == app->view->last)
        record_message(app, sender, message->seq);
    app->last = app->last != NULL ? app->last->next : app->view->first;
    REQUIRE(app, app->last == sent, "delivers in another order");
    check_senders_order(app, sender, message->seq);
    check_majority(app, sent);
    sent->delivered_by |= UINT64_C(1) << index_in(app->view, app);
    app->digest = mix(app->digest, (uint64_t)sender->index << 32 | message->seq);
    app->delivered++;
    app->delivered_ns = app->record->sim->now_ns;
    if (app->echoes > 0 && (app->direction & RMC_XMIT))
        app->echoes -= send_from_inside(app, 8);
}

static bool is_same_view(const rmc_view_t *a, const rmc_view_t *b)
{
    bool same = a->count == b->count && a->fresh == b->fresh;

    for (uint32_t i = 0; same && i < a->count; i++) {
        const rmc_view_member_t *x = &a->members[i];
        const rmc_view_member_t *y = &b->members[i];
        same = x->name.rank == y->name.rank && x->joined == y->joined &&
               x->receives == y->receives &&
               memcmp(&x->name.incarnation, &y->name.incarnation, sizeof x->name.incarnation) == 0;
    }
    return same;
}

static agreed_view_t *find_view(agreed_app_t *app, const rmc_view_t *view)
{
    agreed_record_t *record = app->record;
    uint64_t group_id = agreed_replica(app)->delivery.epoch->id >> 32;
    bool known = false;

    for (agreed_view_t *each = record->latest; each != NULL; each = each->earlier) {
        known |= each->group_id == group_id;
        if (each->group_id == group_id && each->view.number == view->number)
            return each;
    }
    agreed_view_t *found = sim_allocate(record->sim, sizeof *found);
    *found = (agreed_view_t){.earlier = record->latest, .group_id = group_id, .view = *view};
    record->groups += !known;
    record->views++;
    return record->latest = found;
}

static bool is_in(const rmc_view_t *view, const rmc_name_t *name, bool stayed)
{
    for (uint32_t i = 0; i < view->count; i++) {
        if (rmc_name_id(&view->members[i].name) == rmc_name_id(name))
            return !(stayed && view->members[i].joined);
    }
    return false;
}

static void check_leader(agreed_app_t *app, agreed_view_t *view)
{
    const agreed_view_t *before = app->view;
    rmc_leader_t leader = {0};

    if (rmc_channel_leader(app->channel, &leader) != 0) {
        REQUIRE(app, app->blocked, "has a view without a leader");
        return;
    }
    if (view->leader.term == 0)
        view->leader = leader;
    REQUIRE(app,
            leader.term == view->leader.term &&
                rmc_name_id(&leader.name) == rmc_name_id(&view->leader.name),
            "has another leader in the same view");
    REQUIRE(app, is_in(&view->view, &leader.name, false), "has a leader that is no member");
    REQUIRE(app, leader.is_self == (rmc_name_id(&leader.name) == app->process->id),
            "is wrong about being the leader");
    REQUIRE(app,
            app->record->may_found_twice || app->record->has_forgotten || leader.term > app->term ||
                (leader.term == app->term && app->group_id == view->group_id),
            "has a term that has not grown");
    app->term = leader.term;
    app->group_id = view->group_id;
    if (before == NULL || before->leader.term == 0)
        return;
    if (is_in(&view->view, &before->leader.name, true))
        REQUIRE(app, rmc_name_id(&leader.name) == rmc_name_id(&before->leader.name),
                "changes a leader that is still a member");
    else
        REQUIRE(app, leader.term > before->leader.term, "has a new leader in an old term");
}

static void on_view(agreed_app_t *app, uint64_t number)
{
    agreed_view_t *before = app->view;
    rmc_view_t told;

    REQUIRE(app, rmc_channel_view(app->channel, &told) == 0 && told.number == number,
            "cannot see its view");
    agreed_view_t *view = find_view(app, &told);
    sim_trace(app->process, "has view %" PRIu64 " of group %" PRIx64 ", with %u members", number,
              view->group_id, told.count);
    REQUIRE(app, is_same_view(&view->view, &told), "has another view under the same number");
    REQUIRE(app, index_in(view, app) >= 0, "is not in its own view");
    check_leader(app, view);
    if (before != NULL) {
        REQUIRE(app, before->group_id == view->group_id && before->view.number + 1 == number,
                "skips a view");
        REQUIRE(app, !(app->direction & RMC_RECV) || app->last == before->last,
                "survives without a message that another member delivered");
        before->closed |= (app->direction & RMC_RECV) != 0;
    }
    if (app->keeps_state) {
        REQUIRE(app, before != NULL || app->loaded || told.fresh, "starts without the state");
        REQUIRE(app, !view->has_digest || view->digest == app->digest, "has another state");
        view->has_digest = true;
        view->digest = app->digest;
    }
    app->digest = mix(app->digest, number);
    app->loaded = false;
    app->view = view;
    app->last = NULL;
    app->views++;
}

static void on_event(const rmc_event_t *event, void *arg)
{
    sim_process_t *process = arg;
    agreed_app_t *app = process->arg;

    sim_trace(process, "%s", event->text);
    if (app != NULL && event->kind == RMC_EVENT_ERROR && event->status == RMC_ERANK)
        app->lost_rank = true;
    if (event->channel == NULL || app == NULL)
        return;
    REQUIRE(app, event->kind != RMC_EVENT_ERROR, "gets an error");
    REQUIRE(app, strcmp(rmc_channel_name(event->channel), "table") == 0, "gets an event of a wire");
    if (event->kind == RMC_EVENT_VIEW)
        on_view(app, event->first_seq);
    if (event->kind == RMC_EVENT_QUORUM)
        app->blocked = event->status != 0;
    if (event->kind == RMC_EVENT_LOSS) {
        REQUIRE(app, !app->record->majority_survives,
                "gets a loss event although a majority survived");
        app->view = NULL;
        memset(app->next_seqs, 0, sizeof app->next_seqs);
        app->losses++;
        app->record->losses++;
    }
    for (uint64_t seq = event->first_seq;
         event->kind == RMC_EVENT_UNDELIVERED && seq <= event->last_seq; seq++)
        app->sent[seq].undelivered = true;
    app->stops +=
        event->kind == RMC_EVENT_LOSS || (event->kind == RMC_EVENT_QUORUM && app->blocked);
    app->stalls += event->kind == RMC_EVENT_STALLED;
}

static int save(rmc_channel_t *channel, rmc_buffer_t *state, void *arg)
{
    agreed_app_t *app = arg;
    sim_process_t *process = sim_heap_switch(NULL); /* so that no allocation fails */

    (void)channel;
    int rc = rmc_pack_uint64(state, app->digest);
    sim_heap_switch(process);
    return rc;
}

static int load(rmc_channel_t *channel, rmc_buffer_t *state, void *arg)
{
    agreed_app_t *app = arg;

    (void)channel;
    REQUIRE(app, app->view == NULL, "is given a state although it has lost nothing");
    app->loaded = true;
    app->record->transfers++;
    return rmc_unpack_uint64(state, &app->digest);
}

/* A member that keeps state may get a message's effect through the state, and not the message. */
static bool is_owed(const agreed_record_t *record, const rmc_view_member_t *member)
{
    for (unsigned i = 0; i < record->app_count; i++) {
        if (record->apps[i]->process->id == rmc_name_id(&member->name) &&
            record->apps[i]->keeps_state)
            return false;
    }
    return member->receives;
}

static void on_done(const rmc_completion_t *completion, void *arg)
{
    agreed_app_t *app = arg;
    const agreed_sent_t *sent = &app->sent[completion->seq];

    REQUIRE(app, completion->seq == app->completed, "gets completions out of order");
    app->completed++;
    for (uint32_t i = 0;
         completion->status == 0 && sent->view != NULL && i < sent->view->view.count; i++)
        REQUIRE(app,
                (sent->delivered_by >> i & 1) ||
                    !is_owed(app->record, &sent->view->view.members[i]),
                "is told of success for a message that a receiver lacks");
}

static bool send_from_inside(agreed_app_t *app, size_t size)
{
    static uint8_t bytes[SIM_SIZE_MAX];
    uint64_t seq = app->sent_count;

    if (seq == AGREED_SENDS_MAX || app->channel == NULL)
        return false;
    for (size_t i = 0; i < size; i++)
        bytes[i] = byte_at(app->index, seq, i);
    app->sent[seq] = (agreed_sent_t){.sent_ns = app->record->sim->now_ns, .size = size};
    bool taken = rmc_send_notify(app->channel, TAG, bytes, size, on_done, app, 0) == 0;
    app->sent_count += taken;
    return taken;
}

bool agreed_send(agreed_app_t *app, size_t size)
{
    sim_enter(app->process);
    bool taken = send_from_inside(app, size);
    sim_leave(app->process);
    return taken;
}

void agreed_pause(agreed_app_t *app, bool paused)
{
    sim_enter(app->process);
    app->paused = paused;
    (paused ? rmc_channel_pause : rmc_channel_resume)(app->channel);
    sim_leave(app->process);
}

sim_process_t *agreed_spawn(agreed_record_t *record, unsigned host, uint32_t rank)
{
    return sim_spawn(record->sim, host, rank, on_event, 0);
}

agreed_app_t *agreed_open(agreed_record_t *record, sim_process_t *process, unsigned direction,
                          bool keeps_state)
{
    agreed_app_t *app = sim_allocate(record->sim, sizeof *app);

    app->record = record;
    app->process = process;
    app->index = record->app_count;
    app->direction = direction;
    app->keeps_state = keeps_state;
    record->apps[record->app_count++] = process->arg = app;

    sim_trace(process, "opens the channel in direction %u%s", direction,
              keeps_state ? ", with state" : "");
    sim_enter(process);
    rmc_state_ops_t state = {save, load, app};
    int rc = rmc_channel_open_agreed(process->node, "table", direction, NULL,
                                     keeps_state ? &state : NULL, &app->channel);
    if (rc == 0 && (direction & RMC_RECV) &&
        (rc = rmc_subscribe(app->channel, TAG, 0, on_message, app)) != 0) {
        rmc_channel_close(app->channel, 0);
        app->channel = NULL;
    }
    sim_leave(process);
    app->lost_rank = rc == RMC_ERANK;
    REQUIRE(app, rc == 0 || process->starved || rc == RMC_ERANK, "cannot open the channel");
    return app;
}

void agreed_close(agreed_app_t *app, int timeout_ms)
{
    sim_trace(app->process, "closes the channel within %d ms", timeout_ms);
    app->echoes = 0;
    app->process->closing = true;
    sim_enter(app->process);
    rmc_channel_close(app->channel, timeout_ms);
    sim_leave(app->process);
    app->process->closing = false;
    app->channel = NULL;
    REQUIRE(app, app->completed == app->sent_count, "closes with completions outstanding");
}

void agreed_split(agreed_record_t *record, uint32_t hosts, uint64_t duration_ns)
{
    sim_t *sim = record->sim;

    for (unsigned from = 0; from < sim->opts.hosts; from++) {
        for (unsigned to = 0; to < sim->opts.hosts; to++) {
            if ((hosts >> from ^ hosts >> to) & 1)
                sim_cut(sim, from, to, duration_ns);
        }
    }
    record->split_hosts = hosts;
    record->split_from_ns = sim->now_ns + 1;
    record->split_until_ns = sim->now_ns + duration_ns;
}

/* Says what keeps `*who` from being settled, or returns NULL. */
static const char *find_unsettled(const agreed_record_t *record, const agreed_app_t **who)
{
    const agreed_view_t *view = NULL;
    unsigned open = 0;

    for (unsigned i = 0; i < record->app_count; i++) {
        const agreed_app_t *app = record->apps[i];
        if (!agreed_is_open(app))
            continue;
        *who = app;
        open++;
        view = view != NULL ? view : app->view;
        if (app->view == NULL || app->view != view || app->blocked ||
            !rmc_replica_has_quorum(agreed_replica(app)) ||
            agreed_replica(app)->view.epoch->view_number != view->view.number)
            return "is not in the common view";
        if ((app->direction & RMC_RECV) && app->last != view->last)
            return "lacks a message";
        if (app->completed != app->sent_count)
            return "has unsettled messages";
    }
    return view != NULL && view->view.count != open ? "is in a view with absent members" : NULL;
}

bool agreed_is_settled(const agreed_record_t *record)
{
    return find_unsettled(record, &(const agreed_app_t *){NULL}) == NULL;
}

int agreed_refound(agreed_app_t *app)
{
    sim_trace(app->process, "refounds the channel");
    sim_enter(app->process);
    int rc = rmc_channel_refound(app->channel);
    sim_leave(app->process);
    for (agreed_group_t *group = app->record->latest_group; rc == 0 && group != NULL;
         group = group->earlier)
        group->has_ended = true;
    return rc;
}

void agreed_settle(agreed_record_t *record, uint64_t within_ns)
{
    sim_t *sim = record->sim;
    uint64_t end_ns = sim->now_ns + within_ns;
    const agreed_app_t *app = NULL;
    const char *problem;

    while ((problem = find_unsettled(record, &app)) != NULL && sim_step(sim, end_ns))
        agreed_watch_groups(record);
    if (problem != NULL && app != NULL)
        sim_fail(sim, "p%u %s", app->process->index, problem);
}
