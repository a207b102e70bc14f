/* What the program gets from the committed entries: messages, views, and transfers of its state.
 *
 * A member that needs the state stops at the view that names its provider. If the state does not
 * come, a later view names another provider. The member skips the entries between the two views,
 * since the later state includes their effect. */
#include "agreed/replica_parts.h"

#include <stdlib.h>

void rmc_state_copy_drop(rmc_state_copy_t *copy)
{
    free(copy->msg);
    *copy = (rmc_state_copy_t){0};
}

static bool lacks_state(const rmc_replica_t *replica, const rmc_epoch_t *epoch)
{
    return (replica->settings.flags & RMC_ROLE_KEEPS_STATE) &&
           replica->delivery.state_epoch < epoch->state_origin;
}

bool rmc_delivery_state_timed_out(const rmc_replica_t *replica)
{
    return replica->delivery.timed_out_epoch == replica->view.epoch.id &&
           lacks_state(replica, &replica->view.epoch);
}

void rmc_delivery_on_state(rmc_replica_t *replica, rmc_msg_t *msg)
{
    rmc_replica_delivery_t *delivery = &replica->delivery;
    rmc_state_copy_t *incoming = &delivery->incoming;
    uint64_t epoch = msg->header.epoch;

    rmc_codec_require(&msg->body, msg->header.tag <= INT32_MAX);
    bool has_usable_copy = incoming->msg != NULL && rmc_same_group(incoming->epoch, epoch) &&
                           incoming->epoch > rmc_max(delivery->epoch.id, delivery->timed_out_epoch);
    if (msg->body.failed || has_usable_copy || !(replica->settings.flags & RMC_ROLE_KEEPS_STATE) ||
        epoch <= delivery->epoch.id)
        return;
    rmc_state_copy_drop(incoming);
    uint8_t *copy = malloc(msg->size);
    if (copy != NULL)
        *incoming = (rmc_state_copy_t){memcpy(copy, msg->bytes, msg->size), msg->size, epoch};
}

/* The index, in the installed epoch, of the state provider of `epoch`, or RMC_NO_INDEX. */
static uint8_t find_provider(const rmc_replica_t *replica, const rmc_epoch_t *epoch)
{
    if (epoch->state_provider == RMC_NO_INDEX)
        return RMC_NO_INDEX;
    const rmc_epoch_member_t *provider = &epoch->members[epoch->state_provider];
    return rmc_epoch_find(&replica->view.epoch, rmc_name_id(&provider->name), provider->join_id);
}

void rmc_delivery_run(rmc_replica_t *replica)
{
    const rmc_epoch_t *next = &replica->delivery.next;
    bool waiting = rmc_replica_is_member(replica) && next->id != 0 && lacks_state(replica, next);
    uint8_t provider = waiting ? find_provider(replica, next) : RMC_NO_INDEX;
    bool sent =
        provider != RMC_NO_INDEX && rmc_ordering_consumed_by(replica, provider) > next->position;

    if (rmc_replica_timer_expired(replica, &replica->timers.state, sent, next->id,
                                  RMC_AGREED_STATE_WAIT_NS))
        replica->delivery.timed_out_epoch = next->id;
}

void rmc_replica_consume(rmc_replica_t *replica)
{
    rmc_replica_ordering_t *ordering = &replica->ordering;

    assert(ordering->log.first <= ordering->consumed && ordering->consumed < ordering->committed);
    ordering->unacked_bytes +=
        rmc_entry_log_cost(rmc_entry_log_at(&ordering->log, ordering->consumed)->size);
    ordering->consumed++;
}

/* The peer at `index` of the next epoch, if it is reachable and still needs the state. */
static rmc_replica_peer_t *find_state_recipient(const rmc_replica_t *replica, unsigned index)
{
    const rmc_epoch_t *next = &replica->delivery.next;
    const rmc_epoch_member_t *member = &next->members[index];
    rmc_replica_peer_t *peer = rmc_replica_find_peer(replica, rmc_name_id(&member->name));
    bool needs = (member->flags & RMC_ROLE_NEEDS_STATE) && peer != NULL && rmc_is_reachable(peer) &&
                 peer->hello.join_id == member->join_id &&
                 peer->hello.state_epoch < next->state_origin;

    return needs ? peer : NULL;
}

static bool is_provider(const rmc_replica_t *replica)
{
    const rmc_epoch_t *next = &replica->delivery.next;

    return next->state_provider != RMC_NO_INDEX &&
           next->state_provider == rmc_epoch_find(next, replica->id, replica->admission.join_id);
}

static bool must_save(const rmc_replica_t *replica)
{
    if (replica->delivery.saved_epoch == replica->delivery.next.id || !is_provider(replica))
        return false;
    for (unsigned i = 0; i < replica->delivery.next.count; i++) {
        if (find_state_recipient(replica, i) != NULL)
            return true;
    }
    return false;
}

int rmc_replica_on_state_saved(rmc_replica_t *replica, int status, const void *data, size_t size)
{
    rmc_replica_delivery_t *delivery = &replica->delivery;

    if (status == 0 && size > replica->settings.max_size - RMC_MSG_HEADER_SIZE)
        status = RMC_EMSGSIZE;
    size = status == 0 ? size : 0;
    uint8_t *msg = malloc(RMC_MSG_HEADER_SIZE + size);
    if (msg == NULL)
        return RMC_ENOMEM;

    rmc_msg_header_write(msg, (rmc_msg_header_t){.type = RMC_MSG_STATE,
                                                 .tag = 0U - (uint32_t)status,
                                                 .epoch = delivery->next.id});
    memcpy(msg + RMC_MSG_HEADER_SIZE, data, size);
    assert(delivery->outgoing.msg == NULL);
    delivery->outgoing = (rmc_state_copy_t){msg, RMC_MSG_HEADER_SIZE + size, delivery->next.id};
    delivery->saved_epoch = delivery->next.id;
    for (unsigned i = 0; i < delivery->next.count; i++) {
        rmc_replica_peer_t *peer = find_state_recipient(replica, i);
        if (peer != NULL)
            rmc_owe_msg(peer, RMC_MSG_STATE);
    }
    return 0;
}

static void mark_state_current(rmc_replica_t *replica)
{
    replica->delivery.state_epoch = replica->delivery.next.id;
    replica->view.check = RMC_VIEW_UNCHECKED;
    rmc_replica_schedule_hello(replica);
}

void rmc_replica_on_state_loaded(rmc_replica_t *replica, int status)
{
    rmc_state_copy_drop(&replica->delivery.incoming);
    if (status == 0)
        mark_state_current(replica);
    else
        rmc_replica_fail(replica, &replica->settings.name, status,
                         "it could not load the state, and leaves the channel");
}

static void consume_view(rmc_replica_t *replica)
{
    rmc_replica_delivery_t *delivery = &replica->delivery;

    delivery->epoch = delivery->next;
    delivery->next.id = 0;
    if (delivery->incoming.epoch <= delivery->epoch.id)
        rmc_state_copy_drop(&delivery->incoming);
    rmc_replica_consume(replica);
}

/* Whether the state for the next epoch is still worth waiting for. */
static bool is_state_coming(const rmc_replica_t *replica)
{
    const rmc_replica_delivery_t *delivery = &replica->delivery;
    const rmc_epoch_t *next = &delivery->next;
    uint64_t installed = replica->view.epoch.id;

    if (next->id == installed)
        return true;
    bool has_later_state =
        delivery->incoming.epoch > next->id && delivery->incoming.epoch <= installed;
    return !has_later_state && next->id > delivery->timed_out_epoch &&
           find_provider(replica, next) != RMC_NO_INDEX;
}

static rmc_delivery_kind_t await_state(rmc_replica_t *replica, rmc_delivery_t *out)
{
    rmc_replica_delivery_t *delivery = &replica->delivery;
    const rmc_state_copy_t *incoming = &delivery->incoming;

    /* This member had a state, but the others thought all copies lost and chose a new origin. */
    if (delivery->in_sync)
        replica->admission.loss = RMC_ELOST;
    delivery->in_sync = false;
    if (incoming->msg == NULL || incoming->epoch != delivery->next.id) {
        if (is_state_coming(replica)) {
            rmc_replica_trace_wait(replica, "the state has yet to arrive");
        } else {
            consume_view(replica);
            replica->view.check = RMC_VIEW_UNCHECKED;
            rmc_replica_schedule_hello(replica);
        }
        return RMC_DELIVERY_NONE;
    }

    int status = -(int)rmc_msg_header_read(incoming->msg).tag;
    if (status != 0) {
        rmc_replica_fail(replica, &replica->settings.name, status,
                         "no state could be saved for it, so it leaves the channel");
        return RMC_DELIVERY_NONE;
    }
    out->data = incoming->msg + RMC_MSG_HEADER_SIZE;
    out->size = incoming->size - RMC_MSG_HEADER_SIZE;
    return RMC_DELIVERY_LOAD;
}

static void decode_view(rmc_replica_t *replica, const rmc_log_entry_t *entry)
{
    rmc_epoch_t *next = &replica->delivery.next;
    rmc_codec_t body =
        rmc_codec_reader(entry->bytes + RMC_MSG_HEADER_SIZE, entry->size - RMC_MSG_HEADER_SIZE);

    rmc_codec_epoch(&body, next);
    for (unsigned i = 0; i < next->count; i++)
        next->members[i].name.job = replica->settings.name.job;
}

static rmc_delivery_kind_t deliver_view(rmc_replica_t *replica, rmc_delivery_t *out)
{
    rmc_replica_delivery_t *delivery = &replica->delivery;
    const rmc_epoch_t *next = &delivery->next;

    /* In a fresh view, whatever state the provider has becomes the channel's. */
    if (lacks_state(replica, next) && next->state_origin == next->id && is_provider(replica))
        mark_state_current(replica);
    if (lacks_state(replica, next))
        return await_state(replica, out);
    if (must_save(replica))
        return rmc_replica_is_sending_state(replica) ? RMC_DELIVERY_NONE : RMC_DELIVERY_SAVE;

    bool is_new = !delivery->in_sync || next->view_number != delivery->view_number;
    delivery->view_number = next->view_number;
    delivery->in_sync = true;
    consume_view(replica);
    return is_new ? RMC_DELIVERY_VIEW : RMC_DELIVERY_NONE;
}

rmc_delivery_kind_t rmc_replica_next(rmc_replica_t *replica, rmc_delivery_t *delivery)
{
    const rmc_replica_ordering_t *ordering = &replica->ordering;

    while (ordering->consumed < ordering->committed && replica->admission.failure == 0) {
        uint64_t position = ordering->consumed;
        const rmc_log_entry_t *entry = rmc_entry_log_at(&ordering->log, position);

        delivery->header = rmc_msg_header_read(entry->bytes);
        assert(delivery->header.position == position);
        if (RMC_UNLIKELY(delivery->header.type == RMC_MSG_VIEW)) {
            if (replica->delivery.next.id == 0)
                decode_view(replica, entry);
            rmc_delivery_kind_t kind = deliver_view(replica, delivery);
            if (kind != RMC_DELIVERY_NONE || ordering->consumed == position)
                return kind;
        } else if (replica->delivery.in_sync && (replica->settings.flags & RMC_ROLE_RECEIVES)) {
            assert(delivery->header.epoch == replica->delivery.epoch.id);
            delivery->sender = &replica->delivery.epoch.members[delivery->header.sender].name;
            delivery->data = entry->bytes + RMC_MSG_HEADER_SIZE;
            delivery->size = entry->size - RMC_MSG_HEADER_SIZE;
            return RMC_DELIVERY_MESSAGE;
        } else {
            rmc_replica_consume(replica);
        }
    }
    return RMC_DELIVERY_NONE;
}
