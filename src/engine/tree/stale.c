/* Offers that come too late. Each takes its own path down a tree, so one may overtake another. */
#include "engine/tree/relay.h"

static uint64_t closed_key(uint64_t origin, uint32_t stream, uint32_t subscription)
{
    return rmc_stream_key(origin, stream) + subscription;
}

void rmc_relay_note_closed(const rmc_relay_t *relay)
{
    rmc_tree_t *tree = relay->outbound.engine->tree;

    tree->closed[tree->closed_count++ % RMC_ENDINGS_KEPT] =
        closed_key(rmc_card_id(&relay->origin->card), relay->origin_stream, relay->subscription);
}

bool rmc_offer_is_for_closed(const rmc_tree_t *tree, const rmc_notice_t *offer)
{
    uint64_t key = closed_key(rmc_card_id(&offer->card), offer->origin_stream, offer->subscription);

    for (size_t i = 0; i < RMC_ENDINGS_KEPT; i++) {
        if (tree->closed[i] == key)
            return true;
    }
    return false;
}

/* Whether `other`, a stream from `sender`, comes after the relay's on the same channel. */
static bool succeeds(const rmc_inbound_t *other, const rmc_entry_t *sender,
                     const rmc_relay_t *relay)
{
    const rmc_entry_t *origin = relay->origin;

    if (other == relay->inbound || other->ending.known ||
        other->stream_reader.message.channel != relay->inbound->stream_reader.message.channel)
        return false;
    if (sender == origin)
        return !rmc_serial_after(relay->origin_stream, other->stream_reader.stream);
    return origin->card.rank != RMC_RANK_NONE && sender->card.rank == origin->card.rank &&
           sender->serial > origin->serial && !sender->gone;
}

/* An offer may arrive after that of the sender's next stream, of the next node with its rank, or of
 * the plain lease that replaced it. */
static const rmc_inbound_t *find_successor(const rmc_relay_t *relay)
{
    const rmc_engine_t *engine = relay->outbound.engine;
    const rmc_card_t *card = &relay->origin->card;
    const rmc_peer_t *sender = card->rank != RMC_RANK_NONE
                                   ? rmc_map_get(&engine->peers_by_rank, card->rank)
                                   : rmc_map_get(&engine->peers_by_id, rmc_card_id(card));

    RMC_LIST_EACH (rmc_relay_t, other, &engine->tree->relays, in_tree) {
        if (succeeds(other->inbound, other->origin, relay))
            return other->inbound;
    }
    if (sender == NULL || sender->entry == NULL)
        return NULL;
    RMC_LIST_EACH (rmc_inbound_t, other, &sender->inbounds, in_peer) {
        if (other->relay == NULL && succeeds(other, sender->entry, relay))
            return other;
    }
    return NULL;
}

/* Its messages could only come out of order, so such a relay serves those below it alone. */
void rmc_relay_check_overtaken(rmc_relay_t *relay)
{
    const rmc_inbound_t *successor = find_successor(relay);
    rmc_stream_reader_t *stream_reader = &relay->inbound->stream_reader;

    if (successor == NULL)
        return;
    bool same_sender = rmc_name_id(&successor->stream_reader.message.sender) ==
                       rmc_name_id(&stream_reader->message.sender);
    if (same_sender && successor->stream_reader.stream == stream_reader->stream) {
        /* The lease that replaced it reports whatever is lost. */
        relay->finished = relay->inbound->attached = true;
        stream_reader->state = RMC_STREAM_READER_FINISHED;
        return;
    }
    stream_reader->overtaken = true;
    if (same_sender)
        rmc_relay_note_closed(relay);
}
