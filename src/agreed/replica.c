/* The replica's life, and the order in which its parts get their turn. */
#include "agreed/parts.h"

#include <stdlib.h>

#define BLOCK_BYTES (64 * RMC_KIB)
#define DOUBLINGS_MAX 6U

void rmc_replica_init(rmc_replica_t *replica, const rmc_replica_settings_t *settings)
{
    size_t block_size = rmc_min(BLOCK_BYTES, settings->window / 4);

    memset(replica, 0, sizeof *replica);
    replica->settings = *settings;
    replica->id = rmc_name_id(&settings->name);
    replica->random = settings->seed;
    replica->session = (uint32_t)rmc_random(&replica->random);
    replica->owes_greeting = true;
    rmc_journal_init(&replica->journal, block_size);
    rmc_journal_init(&replica->outbox, block_size);
}

void rmc_replica_fini(rmc_replica_t *replica)
{
    rmc_journal_reset(&replica->journal, 0);
    rmc_journal_reset(&replica->outbox, 0);
    rmc_state_copy_drop(&replica->given);
    rmc_state_copy_drop(&replica->received);
    while (replica->fellow_count > 0)
        free(replica->fellows[--replica->fellow_count]);
}

bool rmc_replica_has_lasted(rmc_replica_t *replica, rmc_patience_t *patience, bool condition,
                            uint64_t mark, uint64_t delay_ns)
{
    if (!condition) {
        patience->running = false;
        return false;
    }
    if (!patience->running || patience->mark != mark)
        *patience = (rmc_patience_t){.since_ns = replica->now_ns, .mark = mark, .running = true};

    bool lapsed = replica->now_ns - patience->since_ns >= delay_ns << patience->lapses;
    if (lapsed) {
        patience->since_ns = replica->now_ns;
        patience->lapses += patience->lapses < DOUBLINGS_MAX;
    }
    replica->deadline_ns =
        rmc_min(replica->deadline_ns, patience->since_ns + (delay_ns << patience->lapses));
    return lapsed;
}

bool rmc_replica_post(rmc_replica_t *replica, uint64_t to, const rmc_draft_t *draft)
{
    assert(!draft->codec.failed);
    return replica->settings.ops->send(replica, to, draft->bytes, rmc_draft_size(draft));
}

void rmc_replica_complain(rmc_replica_t *replica, const rmc_name_t *peer, int status,
                          const char *text)
{
    replica->settings.ops->tell(
        replica,
        &(rmc_event_t){.kind = RMC_EVENT_ERROR, .status = status, .peer = *peer, .text = text});
}

static void take_memo(rmc_replica_t *replica, rmc_memo_t *memo)
{
    bool member = replica->state == RMC_REPLICA_MEMBER;

    switch (memo->head.type) {
    case RMC_MEMO_MESSAGE:
        rmc_order_on_message(replica, memo);
        break;
    case RMC_MEMO_VIEW:
        rmc_install_on_view(replica, memo);
        break;
    case RMC_MEMO_SUBMIT:
        rmc_order_on_submit(replica, memo);
        break;
    case RMC_MEMO_ACK:
        rmc_order_on_ack(memo);
        break;
    case RMC_MEMO_PREPARE:
    case RMC_MEMO_PROMISE:
    case RMC_MEMO_ACCEPT:
    case RMC_MEMO_ACCEPTED:
        rmc_change_on_memo(replica, memo);
        break;
    case RMC_MEMO_FETCH:
        if (member)
            rmc_repair_on_fetch(replica, memo);
        break;
    case RMC_MEMO_REFUSAL:
        if (member)
            rmc_repair_on_refusal(replica, memo);
        break;
    case RMC_MEMO_STATE:
        rmc_delivery_on_state(replica, memo);
        break;
    default:
        memo->body.failed = true;
    }
}

void rmc_replica_on_memo(rmc_replica_t *replica, const rmc_name_t *from, const uint8_t *bytes,
                         size_t size)
{
    rmc_memo_t memo = {.bytes = bytes, .size = size, .body = rmc_codec_reader(bytes, size)};

    if (replica->state == RMC_REPLICA_LEFT)
        return;
    rmc_codec_head(&memo.body, &memo.head);
    if (RMC_UNLIKELY(memo.body.failed)) {
        replica->memos_invalid++;
        return;
    }
    if (memo.head.type == RMC_MEMO_GREETING)
        rmc_fellows_on_greeting(replica, from, &memo.body);
    else if ((memo.from = rmc_fellows_find(replica, rmc_name_id(from))) != NULL)
        take_memo(replica, &memo);
    replica->memos_invalid += memo.body.failed;
}

static bool send_owed(rmc_replica_t *replica, const rmc_fellow_t *fellow, rmc_memo_type_t type)
{
    rmc_head_t head = {.type = (uint8_t)type, .epoch = replica->epoch.id};
    rmc_draft_t draft;

    if (type == RMC_MEMO_STATE)
        return replica->given.memo == NULL ||
               replica->settings.ops->send(replica, fellow->id, replica->given.memo,
                                           replica->given.size);
    if (type == RMC_MEMO_FETCH) {
        head.tag = replica->session;
        head.position = replica->journal.end;
        head.number = replica->committed;
        rmc_draft_begin(&draft, head);
    } else if (type == RMC_MEMO_REFUSAL) {
        head.tag = fellow->refused;
        rmc_draft_begin(&draft, head);
    } else if (!rmc_change_draft(replica, type, &draft)) {
        return true;
    }
    return rmc_replica_post(replica, fellow->id, &draft);
}

/* Memos are written when they can be sent, so none is ever queued or out of date. */
static void pay_debts(rmc_replica_t *replica)
{
    bool owes_state = false;

    for (unsigned i = 0; i < replica->fellow_count; i++) {
        rmc_fellow_t *fellow = replica->fellows[i];
        while (fellow->owed != 0 &&
               send_owed(replica, fellow, (rmc_memo_type_t)__builtin_ctz(fellow->owed)))
            fellow->owed &= fellow->owed - 1;
        owes_state |= (fellow->owed & rmc_bit(RMC_MEMO_STATE)) != 0;
        if (fellow->repairing)
            rmc_repair_serve(replica, fellow);
    }
    if (!owes_state && replica->given.memo != NULL)
        rmc_state_copy_drop(&replica->given);
}

uint64_t rmc_replica_run(rmc_replica_t *replica, uint64_t now_ns)
{
    uint64_t epoch;
    rmc_replica_state_t state;

    replica->now_ns = now_ns;
    do {
        epoch = replica->epoch.id;
        state = replica->state;
        replica->deadline_ns = RMC_NEVER;
        rmc_admission_run(replica);
        rmc_fellows_run(replica);
        rmc_delivery_run(replica);
        rmc_tally_run(replica);
        rmc_change_run(replica);
        rmc_order_run(replica);
        rmc_repair_run(replica);
        pay_debts(replica);
    } while (replica->epoch.id != epoch || replica->state != state);
    return replica->deadline_ns;
}
