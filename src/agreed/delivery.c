/* What the program gets, from the committed entries: messages, views, and its state.
 *
 * A member that needs the state waits at the view for which it was promised. If that fails, a later
 * view makes a new promise, and what lies between is skipped, since the state covers it. */
#include "agreed/parts.h"

#include <stdlib.h>

/* The donor has passed the view, so the state is on its way or was lost. */
#define STATE_NS RMC_SECOND

void rmc_state_copy_drop(rmc_state_copy_t *copy)
{
    free(copy->memo);
    *copy = (rmc_state_copy_t){0};
}

static bool lacks_state(const rmc_replica_t *replica, const rmc_epoch_t *epoch)
{
    return (replica->settings.flags & RMC_SEAT_KEEPS) && replica->state_epoch < epoch->origin;
}

bool rmc_delivery_is_needy(const rmc_replica_t *replica)
{
    return lacks_state(replica, &replica->epoch);
}

void rmc_delivery_on_state(rmc_replica_t *replica, rmc_memo_t *memo)
{
    uint64_t epoch = memo->head.epoch;
    rmc_state_copy_t *received = &replica->received;

    rmc_codec_require(&memo->body, memo->head.tag <= INT32_MAX);
    bool has_one = received->memo != NULL && rmc_same_lineage(received->epoch, epoch) &&
                   received->epoch > rmc_max(replica->shown.id, replica->despaired_epoch);
    if (memo->body.failed || has_one || !(replica->settings.flags & RMC_SEAT_KEEPS) ||
        epoch <= replica->shown.id)
        return;
    rmc_state_copy_drop(received);
    uint8_t *copy = malloc(memo->size);
    if (copy != NULL)
        *received = (rmc_state_copy_t){memcpy(copy, memo->bytes, memo->size), memo->size, epoch};
}

/* The present seat of whoever gives the state as of `epoch`, or RMC_UNSEATED. */
static uint8_t find_donor(const rmc_replica_t *replica, const rmc_epoch_t *epoch)
{
    if (epoch->donor == RMC_UNSEATED)
        return RMC_UNSEATED;
    const rmc_seat_t *donor = &epoch->seats[epoch->donor];
    return rmc_epoch_find(&replica->epoch, rmc_name_id(&donor->name), donor->session);
}

static bool is_waiting(const rmc_replica_t *replica)
{
    return replica->state == RMC_REPLICA_MEMBER && replica->next.id != 0 &&
           lacks_state(replica, &replica->next);
}

void rmc_delivery_run(rmc_replica_t *replica)
{
    const rmc_epoch_t *next = &replica->next;
    uint8_t donor = is_waiting(replica) ? find_donor(replica, next) : RMC_UNSEATED;
    bool sent = donor != RMC_UNSEATED && rmc_order_consumed_by(replica, donor) > next->position;

    if (rmc_replica_has_lasted(replica, &replica->patience.state, sent, next->id, STATE_NS))
        replica->despaired_epoch = next->id;
}

void rmc_replica_consume(rmc_replica_t *replica)
{
    replica->unacked_bytes +=
        rmc_journal_cost(rmc_journal_at(&replica->journal, replica->consumed)->size);
    replica->consumed++;
}

/* The fellow in this seat of the next epoch, if it still needs the state. */
static rmc_fellow_t *find_needy(const rmc_replica_t *replica, unsigned index)
{
    const rmc_seat_t *seat = &replica->next.seats[index];
    rmc_fellow_t *fellow = rmc_fellows_find(replica, rmc_name_id(&seat->name));

    return (seat->flags & RMC_SEAT_NEEDS) && fellow != NULL && fellow->heard &&
                   fellow->greeting.session == seat->session &&
                   fellow->greeting.state_epoch < replica->next.origin
               ? fellow
               : NULL;
}

static bool is_donor(const rmc_replica_t *replica)
{
    return replica->next.donor != RMC_UNSEATED &&
           replica->next.donor == rmc_epoch_find(&replica->next, replica->id, replica->session);
}

static bool must_save(const rmc_replica_t *replica)
{
    if (replica->saved_epoch == replica->next.id || !is_donor(replica))
        return false;
    for (unsigned i = 0; i < replica->next.count; i++) {
        if (find_needy(replica, i) != NULL)
            return true;
    }
    return false;
}

int rmc_replica_give_state(rmc_replica_t *replica, int status, const void *data, size_t size)
{
    if (status == 0 && size > replica->settings.max_size - RMC_MEMO_HEAD)
        status = RMC_EMSGSIZE;
    size = status == 0 ? size : 0;
    uint8_t *memo = malloc(RMC_MEMO_HEAD + size);
    if (memo == NULL)
        return RMC_ENOMEM;

    rmc_head_write(memo, (rmc_head_t){.type = RMC_MEMO_STATE,
                                      .tag = 0U - (uint32_t)status,
                                      .epoch = replica->next.id});
    memcpy(memo + RMC_MEMO_HEAD, data, size);
    replica->given = (rmc_state_copy_t){memo, RMC_MEMO_HEAD + size, replica->next.id};
    replica->saved_epoch = replica->next.id;
    for (unsigned i = 0; i < replica->next.count; i++) {
        rmc_fellow_t *fellow = find_needy(replica, i);
        if (fellow != NULL)
            fellow->owed |= (unsigned)rmc_bit(RMC_MEMO_STATE);
    }
    return 0;
}

static void come_by_state(rmc_replica_t *replica)
{
    replica->state_epoch = replica->next.id;
    replica->reviewed = false;
    rmc_replica_greet(replica);
}

static void fail(rmc_replica_t *replica, const rmc_name_t *peer, int status, const char *text)
{
    replica->failure = status;
    rmc_replica_complain(replica, peer, status, text);
}

void rmc_replica_took_state(rmc_replica_t *replica, int status)
{
    rmc_state_copy_drop(&replica->received);
    if (status == 0)
        come_by_state(replica);
    else
        fail(replica, &replica->settings.name, status,
             "it could not load the state, and leaves the channel");
}

static void pass_view(rmc_replica_t *replica)
{
    replica->shown = replica->next;
    replica->next.id = 0;
    if (replica->received.epoch <= replica->shown.id)
        rmc_state_copy_drop(&replica->received);
    rmc_replica_consume(replica);
}

/* Whether the state as of the next epoch is still worth waiting for. */
static bool is_state_coming(const rmc_replica_t *replica)
{
    const rmc_epoch_t *next = &replica->next;
    uint64_t received = replica->received.epoch;

    if (next->id == replica->epoch.id)
        return true;
    return !(received > next->id && received <= replica->epoch.id) &&
           next->id > replica->despaired_epoch && find_donor(replica, next) != RMC_UNSEATED;
}

static rmc_delivery_kind_t await_state(rmc_replica_t *replica, rmc_delivery_t *delivery)
{
    const rmc_state_copy_t *received = &replica->received;

    /* The others took the state for lost, and start from another's. */
    if (replica->in_step)
        replica->loss = RMC_ELOST;
    replica->in_step = false;
    if (received->memo == NULL || received->epoch != replica->next.id) {
        if (!is_state_coming(replica)) {
            pass_view(replica);
            replica->reviewed = false;
            rmc_replica_greet(replica);
        }
        return RMC_DELIVERY_NONE;
    }

    int status = -(int)rmc_head_read(received->memo).tag;
    if (status != 0) {
        fail(replica, &replica->settings.name, status,
             "no state could be saved for it, so it leaves the channel");
        return RMC_DELIVERY_NONE;
    }
    delivery->data = received->memo + RMC_MEMO_HEAD;
    delivery->size = received->size - RMC_MEMO_HEAD;
    return RMC_DELIVERY_LOAD;
}

static void read_view(rmc_replica_t *replica, const rmc_page_t *page)
{
    rmc_codec_t body = rmc_codec_reader(page->bytes + RMC_MEMO_HEAD, page->size - RMC_MEMO_HEAD);

    rmc_codec_epoch(&body, &replica->next);
    for (unsigned i = 0; i < replica->next.count; i++)
        replica->next.seats[i].name.job = replica->settings.name.job;
}

static rmc_delivery_kind_t take_view(rmc_replica_t *replica, rmc_delivery_t *delivery)
{
    if (lacks_state(replica, &replica->next) && replica->next.origin == replica->next.id &&
        is_donor(replica))
        come_by_state(replica);
    if (lacks_state(replica, &replica->next))
        return await_state(replica, delivery);
    if (must_save(replica))
        return replica->given.memo == NULL ? RMC_DELIVERY_SAVE : RMC_DELIVERY_NONE;

    bool news = !replica->in_step || replica->next.number != replica->view_number;
    replica->view_number = replica->next.number;
    replica->in_step = true;
    pass_view(replica);
    return news ? RMC_DELIVERY_VIEW : RMC_DELIVERY_NONE;
}

rmc_delivery_kind_t rmc_replica_next(rmc_replica_t *replica, rmc_delivery_t *delivery)
{
    while (replica->consumed < replica->committed && replica->failure == 0) {
        uint64_t position = replica->consumed;
        const rmc_page_t *page = rmc_journal_at(&replica->journal, position);

        delivery->head = rmc_head_read(page->bytes);
        if (RMC_UNLIKELY(delivery->head.type == RMC_MEMO_VIEW)) {
            if (replica->next.id == 0)
                read_view(replica, page);
            rmc_delivery_kind_t kind = take_view(replica, delivery);
            if (kind != RMC_DELIVERY_NONE || replica->consumed == position)
                return kind;
        } else if (replica->in_step && (replica->settings.flags & RMC_SEAT_RECEIVES)) {
            delivery->sender = &replica->shown.seats[delivery->head.seat].name;
            delivery->data = page->bytes + RMC_MEMO_HEAD;
            delivery->size = page->size - RMC_MEMO_HEAD;
            return RMC_DELIVERY_MESSAGE;
        } else {
            rmc_replica_consume(replica);
        }
    }
    return RMC_DELIVERY_NONE;
}
