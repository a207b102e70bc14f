/* What the calls on a channel come to when it is agreed. */
#include "agreed/inside.h"

#include <stdlib.h>

/* For the others to take a farewell in, since the carriers end with the channel. */
#define FAREWELL_NS (100 * RMC_MS)

static int create(rmc_channel_t *channel, const rmc_channel_settings_t *settings,
                  const rmc_state_ops_t *state)
{
    static const rmc_replica_ops_t ops = {.send = rmc_carriers_send, .tell = rmc_agreed_tell};
    rmc_node_t *node = channel->node;
    rmc_agreed_t *agreed = calloc(1, sizeof *agreed);
    if (agreed == NULL)
        return RMC_ENOMEM;

    agreed->delivery_source =
        (rmc_delivery_source_t){.run = rmc_agreed_run, .on_event = rmc_carriers_on_event};
    agreed->node = node;
    agreed->channel = channel;
    agreed->state = state != NULL ? *state : (rmc_state_ops_t){0};
    agreed->alarm_ns = RMC_NEVER;
    rmc_list_init(&agreed->routes);
    rmc_alarm_init(&agreed->alarm, node, rmc_agreed_on_alarm);
    rmc_replica_init(&agreed->replica, &(rmc_replica_settings_t){
                                           .ops = &ops,
                                           .name = rmc_node_name(node),
                                           .seed = rmc_random(&rmc_node_platform(node)->seed),
                                           .window = settings->log_size,
                                           .max_size = rmc_node_config(node)->max_message_size,
                                           .dead_after_ns = rmc_node_config(node)->dead_after_ns,
                                           .stall_after_ns = settings->stall_after_ns,
                                           .evict_after_ns = settings->evict_after_ns,
                                           .flags = state != NULL ? RMC_SEAT_KEEPS : 0,
                                       });
    channel->delivery_source = &agreed->delivery_source;
    channel->unready = 1;
    rmc_list_append(&rmc_node_dispatcher(node)->sources, &agreed->delivery_source.in_dispatcher);
    return rmc_carriers_open(agreed);
}

static int copy_expected(rmc_agreed_t *agreed, const rmc_channel_settings_t *settings)
{
    if (settings->expect_count == 0)
        return 0;
    agreed->expected = calloc(settings->expect_count, sizeof *agreed->expected);
    if (agreed->expected == NULL)
        return RMC_ENOMEM;
    memcpy(agreed->expected, settings->expect, settings->expect_count * sizeof *agreed->expected);
    agreed->expected_count = settings->expect_count;
    agreed->replica.holding = true;
    agreed->tended_epoch = 0;
    return 0;
}

int rmc_agreed_open(rmc_channel_t *channel, unsigned direction,
                    const rmc_channel_settings_t *settings, const rmc_state_ops_t *state)
{
    bool is_new = channel->direction == 0;

    if (settings->observer || settings->replay || settings->history_size > 0 ||
        channel->is_private ||
        rmc_node_config(channel->node)->max_message_size < RMC_AGREED_MESSAGE_SIZE_MIN)
        return RMC_EINVAL;
    if (!is_new && (channel->delivery_source == NULL || state != NULL))
        return RMC_EEXIST;
    int rc = is_new ? create(channel, settings, state) : 0;
    if (rc != 0)
        return rc;

    rmc_agreed_t *agreed = rmc_agreed_of(channel);
    rmc_replica_add_flags(&agreed->replica, (direction & RMC_RECV ? RMC_SEAT_RECEIVES : 0U) |
                                                (direction & RMC_XMIT ? RMC_SEAT_SENDS : 0U));
    rmc_agreed_wake(agreed);
    return direction & RMC_XMIT ? copy_expected(agreed, settings) : 0;
}

bool rmc_agreed_wind_down(rmc_agreed_t *agreed)
{
    rmc_replica_t *replica = &agreed->replica;
    uint64_t now_ns = rmc_node_now_ns(agreed->node);
    uint64_t end_seq = replica->outbox.end;

    if (rmc_node_dispatcher(agreed->node)->disabled)
        return true;
    if (agreed->leave_by_ns == 0) {
        /* Its own messages may lie behind one that the program is never going to take. */
        bool in_vain = (replica->blocked && agreed->has_view) ||
                       (agreed->stuck && replica->ordered_seq == end_seq &&
                        replica->committed == replica->journal.end);
        if (!rmc_channel_is_settled(agreed->channel, end_seq) && !in_vain)
            return false;
        rmc_replica_leave(replica);
        agreed->leave_by_ns = now_ns + rmc_node_config(agreed->node)->dead_after_ns;
        rmc_agreed_wake(agreed);
    }
    if (replica->state != RMC_REPLICA_LEFT || replica->owes_greeting)
        return now_ns >= agreed->leave_by_ns;
    if (!agreed->said_farewell) {
        agreed->said_farewell = true;
        agreed->leave_by_ns = now_ns + FAREWELL_NS;
        rmc_agreed_set_alarm(agreed, agreed->leave_by_ns);
    }
    return now_ns >= agreed->leave_by_ns || agreed->everyone == NULL ||
           rmc_channel_is_settled(agreed->everyone, agreed->everyone->log.next_seq);
}

void rmc_agreed_destroy(rmc_agreed_t *agreed)
{
    rmc_list_remove(&agreed->delivery_source.in_due);
    rmc_replica_fini(&agreed->replica);
    free(agreed->expected);
    free(agreed->reservation);
    free(agreed);
}

void rmc_agreed_shut(rmc_agreed_t *agreed)
{
    const rmc_dispatcher_t *dispatcher = rmc_node_dispatcher(agreed->node);
    const rmc_message_t *running = dispatcher->delivery.message;

    /* As on any channel, the message whose callback is running counts as consumed. */
    if (agreed->running && running != NULL && !dispatcher->delivery.deferred)
        rmc_replica_consume(&agreed->replica);
    rmc_replica_quit(&agreed->replica);
    if (agreed->everyone != NULL)
        rmc_replica_run(&agreed->replica, rmc_node_now_ns(agreed->node));
    rmc_agreed_update_ledger(agreed);
    rmc_carriers_close(agreed);
    rmc_alarm_cancel(&agreed->alarm);
    rmc_list_remove(&agreed->delivery_source.in_dispatcher);
    agreed->channel->delivery_source = NULL;
    agreed->channel = NULL;
    /* A callback that is running may still be reading its message. */
    if (!agreed->running)
        rmc_agreed_destroy(agreed);
}

int rmc_agreed_try_for_room(rmc_agreed_t *agreed, bool last_try)
{
    const rmc_replica_t *replica = &agreed->replica;

    if (replica->leaving || replica->failure != 0)
        return replica->failure != 0 ? replica->failure : RMC_ECLOSED;
    if (rmc_replica_has_room(replica) && !agreed->channel->reserved)
        return 0;
    if (!agreed->sends_wait)
        rmc_agreed_wake(agreed);
    agreed->sends_wait = true;
    agreed->owes_writable |= last_try;
    return RMC_EAGAIN;
}

int rmc_agreed_send(rmc_agreed_t *agreed, const rmc_outgoing_t *outgoing, size_t length)
{
    uint8_t *payload = rmc_replica_compose(&agreed->replica, outgoing->tag, outgoing->kind, length);
    if (payload == NULL)
        return RMC_ENOMEM;

    rmc_outgoing_write(outgoing, NULL, payload);
    agreed->channel->log.next_seq++;
    rmc_replica_submit(&agreed->replica);
    rmc_agreed_wake(agreed);
    return 0;
}

RMC_NOINLINE rmc_agreed_status_t rmc_agreed_status(const rmc_agreed_t *agreed)
{
    const rmc_replica_t *replica = &agreed->replica;

    return (rmc_agreed_status_t){
        .max_length = replica->settings.max_size - RMC_MEMO_HEAD,
        .senders = agreed->senders,
        .receivers = rmc_replica_receivers(replica),
        .failure = replica->failure,
        .has_room = rmc_replica_has_room(replica),
    };
}

RMC_NOINLINE void *rmc_agreed_reserve(rmc_agreed_t *agreed, size_t size)
{
    return agreed->reservation = malloc(size + 1);
}

RMC_NOINLINE int rmc_agreed_commit(rmc_agreed_t *agreed, rmc_tag_t tag, size_t size)
{
    if (agreed->replica.leaving)
        return RMC_ECLOSED;
    return rmc_agreed_send(
        agreed, &(rmc_outgoing_t){.tag = tag, .data = agreed->reservation, .size = size}, size);
}

RMC_NOINLINE void rmc_agreed_unreserve(rmc_agreed_t *agreed)
{
    free(agreed->reservation);
    agreed->reservation = NULL;
    rmc_agreed_wake(agreed);
}

void rmc_agreed_await(rmc_agreed_t *agreed, uint64_t end_seq)
{
    if (end_seq <= agreed->awaited_seq)
        return;
    agreed->awaited_seq = end_seq;
    rmc_agreed_wake(agreed);
}

int rmc_agreed_judge_in_haste(const rmc_agreed_t *agreed, uint64_t end_seq)
{
    const rmc_replica_t *replica = &agreed->replica;
    rmc_names_t *names = &agreed->channel->completions.missed;
    int verdict = rmc_completion_queue_drain_status(&agreed->channel->completions, end_seq);

    for (unsigned i = 0; i < replica->epoch.count; i++) {
        if (rmc_replica_is_behind(replica, i))
            rmc_names_add(names, &replica->epoch.seats[i].name);
    }
    for (size_t i = 0; i < agreed->expected_count; i++)
        rmc_names_add(
            names, &(rmc_name_t){.job = replica->settings.name.job, .rank = agreed->expected[i]});
    return verdict;
}

int rmc_agreed_evict(rmc_agreed_t *agreed, const rmc_name_t *member)
{
    rmc_agreed_wake(agreed);
    return rmc_replica_evict(&agreed->replica, member);
}

int rmc_channel_view(rmc_channel_t *channel, rmc_view_t *view)
{
    if (channel == NULL || view == NULL)
        return RMC_EINVAL;
    int rc = rmc_channel_call_begin(channel, 0, 0);
    const rmc_agreed_t *agreed = rmc_agreed_of(channel);

    if (rc != 0 || agreed == NULL || !agreed->has_view)
        return rmc_channel_call_end(channel, rc != 0          ? rc
                                             : agreed != NULL ? RMC_ENOENT
                                                              : RMC_EINVAL);
    *view = agreed->view;
    return rmc_channel_call_end(channel, 0);
}

int rmc_channel_orderer(rmc_channel_t *channel, rmc_name_t *name)
{
    if (channel == NULL || name == NULL)
        return RMC_EINVAL;
    int rc = rmc_channel_call_begin(channel, 0, 0);
    const rmc_agreed_t *agreed = rmc_agreed_of(channel);

    if (rc != 0 || agreed == NULL)
        return rmc_channel_call_end(channel, rc != 0 ? rc : RMC_EINVAL);
    const rmc_replica_t *replica = &agreed->replica;
    if (replica->state != RMC_REPLICA_MEMBER || !replica->working)
        return rmc_channel_call_end(channel, RMC_ENOQUORUM);
    *name = replica->epoch.seats[replica->epoch.orderer].name;
    return rmc_channel_call_end(channel, 0);
}
