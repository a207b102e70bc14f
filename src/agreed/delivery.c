/* What the program gets from the committed entries: messages, views, and transfers of its state.
 *
 * A member that needs the state stops at the view that names its provider. If the state does not
 * come, a later view names another provider. The member skips the entries between the two views,
 * since the later state includes their effect. */
#include "agreed/replica_parts.h"

#include <stdlib.h>

/* After a batch of this size the replica acknowledges, and other channels get their turn. */
#define BATCH_BYTES (256 * RMC_KIB)

static void drop_copy(rmc_state_copy_t *copy)
{
    free(copy->msg);
    *copy = (rmc_state_copy_t){0};
}

void rmc_delivery_reset(rmc_replica_t *replica)
{
    rmc_replica_delivery_t *delivery = &replica->delivery;

    rmc_epoch_hold(&delivery->epoch, NULL);
    rmc_epoch_hold(&delivery->next, NULL);
    drop_copy(&delivery->outgoing);
    drop_copy(&delivery->incoming);
    *delivery = (rmc_replica_delivery_t){.view_number = delivery->view_number,
                                         .is_providing = delivery->is_providing};
}

static bool lacks_state(const rmc_replica_t *replica, const rmc_epoch_t *epoch)
{
    return (replica->settings.flags & RMC_ROLE_KEEPS_STATE) &&
           (epoch == NULL || replica->delivery.state_epoch < epoch->state_origin);
}

bool rmc_replica_needs_state(const rmc_replica_t *replica)
{
    return lacks_state(replica, replica->view.epoch);
}

static uint64_t delivered_epoch(const rmc_replica_t *replica)
{
    return replica->delivery.epoch != NULL ? replica->delivery.epoch->id : 0;
}

/* States for several views go to all that need any, so a joiner may get one from before its time.
 */
static bool is_usable(const rmc_replica_t *replica, uint64_t epoch)
{
    return epoch >= replica->admission.first_epoch && epoch > delivered_epoch(replica);
}

void rmc_delivery_on_state(rmc_replica_t *replica, rmc_msg_t *msg)
{
    rmc_state_copy_t *incoming = &replica->delivery.incoming;
    bool has_usable_copy = incoming->msg != NULL && rmc_replica_is_member(replica) &&
                           is_usable(replica, incoming->epoch);

    rmc_codec_require(&msg->body, msg->header.tag <= INT32_MAX);
    if (msg->body.failed || has_usable_copy || !(replica->settings.flags & RMC_ROLE_KEEPS_STATE) ||
        !is_usable(replica, msg->header.epoch) || replica->delivery.is_busy)
        return;
    drop_copy(incoming);
    uint8_t *copy = malloc(msg->size);
    if (copy != NULL)
        *incoming =
            (rmc_state_copy_t){memcpy(copy, msg->bytes, msg->size), msg->size, msg->header.epoch};
}

/* The state provider of the view at which the program is waiting, if that is still a member. */
static const rmc_epoch_member_t *find_provider(const rmc_replica_t *replica)
{
    const rmc_epoch_t *next = replica->delivery.next;

    if (!rmc_replica_is_member(replica) || next == NULL || !lacks_state(replica, next) ||
        next->state_provider == RMC_NO_INDEX || replica->delivery.stuck_epoch >= next->id)
        return NULL;
    const rmc_epoch_member_t *provider = &next->members[next->state_provider];
    return rmc_epoch_find_same(replica->view.epoch, provider) != RMC_NO_INDEX ? provider : NULL;
}

uint64_t rmc_delivery_awaited_epoch(const rmc_replica_t *replica, uint64_t provider)
{
    const rmc_epoch_member_t *member = find_provider(replica);
    const rmc_replica_delivery_t *delivery = &replica->delivery;

    return member != NULL && rmc_member_id(member) == provider &&
                   delivery->incoming.epoch != delivery->next->id
               ? delivery->next->id
               : 0;
}

bool rmc_delivery_has_provided(const rmc_replica_t *replica, uint64_t epoch)
{
    return delivered_epoch(replica) >= epoch && replica->delivery.outgoing.msg == NULL &&
           !replica->delivery.is_providing;
}

/* The note then shows that this member needs another view. */
static void give_up_state(rmc_replica_t *replica)
{
    replica->delivery.stuck_epoch = replica->delivery.next->id;
    replica->view.check = RMC_VIEW_UNCHECKED;
}

void rmc_delivery_on_no_state(rmc_replica_t *replica, const rmc_msg_t *msg)
{
    if (msg->header.epoch == rmc_delivery_awaited_epoch(replica, msg->from->id))
        give_up_state(replica);
}

static const rmc_log_entry_t *next_entry(const rmc_replica_t *replica, uint32_t ahead)
{
    const rmc_replica_ordering_t *ordering = &replica->ordering;
    uint64_t position = ordering->consumed + ahead;

    return position < ordering->committed ? rmc_entry_log_at(&ordering->log, position) : NULL;
}

static bool is_data(const rmc_log_entry_t *entry)
{
    return entry != NULL && rmc_msg_header_read(entry->bytes).type == RMC_MSG_DATA;
}

static void consume(rmc_replica_t *replica)
{
    replica->ordering.unacked_bytes += rmc_entry_log_cost(next_entry(replica, 0)->size);
    replica->ordering.consumed++;
}

/* Messages that the program is not to get need not wait for it. */
static void skip_unwanted(rmc_replica_t *replica)
{
    if (replica->delivery.is_busy ||
        (replica->delivery.in_sync && (replica->settings.flags & RMC_ROLE_RECEIVES)))
        return;
    while (is_data(next_entry(replica, 0)))
        consume(replica);
}

void rmc_delivery_run(rmc_replica_t *replica)
{
    rmc_replica_delivery_t *delivery = &replica->delivery;
    const rmc_epoch_member_t *provider = find_provider(replica);
    rmc_replica_peer_t *peer;

    skip_unwanted(replica);
    if (delivery->outgoing.msg != NULL &&
        rmc_replica_send(replica, RMC_TO_JOINERS, delivery->outgoing.msg,
                         delivery->outgoing.size)) {
        drop_copy(&delivery->outgoing);
        delivery->is_providing = true;
    }
    if (rmc_replica_timer_expired(replica, &replica->timers.state, provider != NULL,
                                  replica->ordering.consumed, RMC_AGREED_STATE_WAIT_NS) &&
        provider != NULL && rmc_member_id(provider) != replica->id &&
        (peer = rmc_replica_get_peer(replica, &provider->name)) != NULL)
        rmc_owe_msg(replica, peer, RMC_MSG_POLL);
}

void rmc_replica_on_consumed(rmc_replica_t *replica, uint32_t count)
{
    assert(replica->delivery.is_busy);
    replica->delivery.is_busy = false;
    for (; count > 0; count--)
        consume(replica);
}

static bool is_provider(const rmc_replica_t *replica)
{
    const rmc_epoch_t *next = replica->delivery.next;

    return next->state_provider != RMC_NO_INDEX &&
           rmc_member_id(&next->members[next->state_provider]) == replica->id;
}

static bool must_save(const rmc_replica_t *replica)
{
    const rmc_epoch_t *next = replica->delivery.next;

    if (replica->delivery.saved_epoch == next->id || !is_provider(replica))
        return false;
    for (uint32_t i = 0; i < next->count; i++) {
        if (i != next->state_provider && (next->members[i].flags & RMC_ROLE_NEEDS_STATE))
            return true;
    }
    return false;
}

int rmc_replica_on_state_saved(rmc_replica_t *replica, int status, const void *data, size_t size)
{
    rmc_replica_delivery_t *delivery = &replica->delivery;

    assert(delivery->is_busy && delivery->outgoing.msg == NULL);
    delivery->is_busy = false;
    if (status == 0 && size > replica->settings.max_size - RMC_MSG_HEADER_SIZE)
        status = RMC_EMSGSIZE;
    size = status == 0 ? size : 0;
    uint8_t *msg = malloc(RMC_MSG_HEADER_SIZE + size);
    if (msg == NULL)
        return RMC_ENOMEM;

    rmc_msg_header_write(msg, (rmc_msg_header_t){.type = RMC_MSG_STATE,
                                                 .tag = 0U - (uint32_t)status,
                                                 .epoch = delivery->next->id});
    if (size > 0)
        memcpy(msg + RMC_MSG_HEADER_SIZE, data, size);
    delivery->outgoing = (rmc_state_copy_t){msg, RMC_MSG_HEADER_SIZE + size, delivery->next->id};
    delivery->saved_epoch = delivery->next->id;
    return 0;
}

static void mark_state_current(rmc_replica_t *replica)
{
    replica->delivery.state_epoch = replica->delivery.next->id;
    replica->view.check = RMC_VIEW_UNCHECKED;
}

void rmc_replica_on_state_loaded(rmc_replica_t *replica, int status)
{
    assert(replica->delivery.is_busy);
    replica->delivery.is_busy = false;
    drop_copy(&replica->delivery.incoming);
    if (status == 0)
        mark_state_current(replica);
    else
        rmc_replica_fail(replica, &replica->settings.name, status,
                         "it could not load the state, and leaves the channel");
}

static void consume_view(rmc_replica_t *replica)
{
    rmc_replica_delivery_t *delivery = &replica->delivery;

    rmc_epoch_hold(&delivery->epoch, delivery->next);
    rmc_epoch_hold(&delivery->next, NULL);
    if (delivery->incoming.epoch <= delivery->epoch->id)
        drop_copy(&delivery->incoming);
    consume(replica);
}

/* Whether the view at `consumed` is the last, or its state is still worth waiting for. */
static bool must_wait_for_state(rmc_replica_t *replica)
{
    const rmc_replica_delivery_t *delivery = &replica->delivery;
    uint64_t awaited = delivery->next->id;

    if (delivery->next->state_provider == RMC_NO_INDEX && awaited == replica->view.id)
        give_up_state(replica);
    bool has_later_state =
        delivery->incoming.epoch > awaited && delivery->incoming.epoch <= replica->view.id;
    return awaited == replica->view.id || (!has_later_state && find_provider(replica) != NULL);
}

static rmc_delivery_kind_t await_state(rmc_replica_t *replica, rmc_delivery_t *out)
{
    rmc_replica_delivery_t *delivery = &replica->delivery;
    const rmc_state_copy_t *incoming = &delivery->incoming;

    /* This member had a state, but the others thought all copies lost and chose a new origin. */
    if (delivery->in_sync)
        replica->admission.loss = RMC_ELOST;
    delivery->in_sync = false;
    if (incoming->msg == NULL || incoming->epoch != delivery->next->id) {
        if (must_wait_for_state(replica))
            rmc_replica_trace_wait(replica, "the state has yet to arrive");
        else
            consume_view(replica);
        return RMC_DELIVERY_NONE;
    }

    int status = -(int)rmc_msg_header_read(incoming->msg).tag;
    if (status != 0) {
        rmc_replica_fail(replica, &replica->settings.name, status,
                         "no state could be saved for it, so it leaves the channel");
        return RMC_DELIVERY_NONE;
    }
    out->entries[0] = (rmc_log_entry_t){incoming->msg, incoming->size};
    return RMC_DELIVERY_LOAD;
}

static bool decode_view(rmc_replica_t *replica, const rmc_log_entry_t *entry)
{
    rmc_codec_t body =
        rmc_codec_reader(entry->bytes + RMC_MSG_HEADER_SIZE, entry->size - RMC_MSG_HEADER_SIZE);

    if (replica->ordering.consumed == replica->view.epoch->position)
        rmc_epoch_hold(&replica->delivery.next, replica->view.epoch);
    else
        replica->delivery.next = rmc_epoch_decode(&body, replica->settings.name.job);
    return replica->delivery.next != NULL;
}

static rmc_delivery_kind_t deliver_view(rmc_replica_t *replica, rmc_delivery_t *out)
{
    rmc_replica_delivery_t *delivery = &replica->delivery;

    if (delivery->next == NULL && !decode_view(replica, next_entry(replica, 0)))
        return RMC_DELIVERY_NO_MEMORY;

    const rmc_epoch_t *next = delivery->next;
    /* In a fresh view, whatever state the provider has becomes the channel's. */
    if (lacks_state(replica, next) && next->state_origin == next->id && is_provider(replica))
        mark_state_current(replica);
    if (lacks_state(replica, next))
        return await_state(replica, out);
    if (must_save(replica))
        return delivery->outgoing.msg != NULL ? RMC_DELIVERY_NONE : RMC_DELIVERY_SAVE;

    bool is_new = !delivery->in_sync || next->view_number != delivery->view_number;
    delivery->view_number = next->view_number;
    delivery->in_sync = true;
    consume_view(replica);
    return is_new ? RMC_DELIVERY_VIEW : RMC_DELIVERY_NONE;
}

static rmc_delivery_kind_t deliver_messages(const rmc_replica_t *replica, rmc_delivery_t *out)
{
    uint64_t bytes = 0;

    for (const rmc_log_entry_t *entry; out->count < RMC_DELIVERY_BATCH_MAX && bytes < BATCH_BYTES &&
                                       is_data(entry = next_entry(replica, out->count));) {
        out->entries[out->count++] = *entry;
        bytes += entry->size;
    }
    return RMC_DELIVERY_MESSAGES;
}

rmc_delivery_kind_t rmc_replica_next(rmc_replica_t *replica, rmc_delivery_t *delivery)
{
    rmc_delivery_kind_t kind = RMC_DELIVERY_NONE;

    assert(!replica->delivery.is_busy);
    delivery->count = 0;
    for (uint64_t tried = UINT64_MAX; kind == RMC_DELIVERY_NONE;) {
        skip_unwanted(replica);
        if (rmc_replica_delivery_stamp(replica) == 0 || replica->ordering.consumed == tried)
            return RMC_DELIVERY_NONE;
        tried = replica->ordering.consumed;
        kind = is_data(next_entry(replica, 0)) ? deliver_messages(replica, delivery)
                                               : deliver_view(replica, delivery);
    }
    delivery->epoch = replica->delivery.epoch;
    replica->delivery.is_busy = kind != RMC_DELIVERY_VIEW && kind != RMC_DELIVERY_NO_MEMORY;
    return kind;
}

uint64_t rmc_replica_delivery_stamp(const rmc_replica_t *replica)
{
    const rmc_replica_delivery_t *delivery = &replica->delivery;

    if (replica->ordering.consumed >= replica->ordering.committed ||
        replica->admission.failure != 0)
        return 0;
    uint64_t sum = replica->ordering.committed + replica->admission.join_id +
                   delivery->incoming.epoch + delivery->stuck_epoch;
    return sum << 2 | (uint64_t)(delivery->outgoing.msg != NULL) << 1 | 1;
}
