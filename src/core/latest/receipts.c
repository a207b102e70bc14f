/* A sender that drains sends a query, which spreads as any value does. It lists the tags and the
 * numbers of the messages to confirm. A receiver that has those, or newer ones, answers with a
 * receipt. Receipts go back the way that the query came, and are merged at each node. */
#include "core/latest/internal.h"

#include "core/base/array.h"

#include <stdlib.h>

static rmc_value_t *query_of(const rmc_source_t *source)
{
    return rmc_map_get(&source->by_tag, RMC_TAG_WILDCARD);
}

static uint64_t end_seq_of(rmc_value_t *query)
{
    rmc_codec_t codec = rmc_codec_reader(rmc_value_payload(query), query->header.size);
    uint64_t end_seq = 0;

    rmc_codec_u64(&codec, &end_seq);
    return end_seq;
}

/* A receipt that finds no way or no room is dropped. The sender then repeats its query. */
static void add_receipt(rmc_latest_t *latest, rmc_source_t *source, uint64_t end_seq,
                        uint64_t receipt)
{
    rmc_value_t *query = query_of(source);
    rmc_latest_peer_t *peer =
        query != NULL ? rmc_map_get(&latest->peers_by_key, query->from) : NULL;

    if (peer == NULL || end_seq != end_seq_of(query))
        return;
    if (source->receipts_seq != end_seq)
        source->receipt_count = 0;
    source->receipts_seq = end_seq;
    rmc_list_remove(&source->in_peer);
    rmc_list_append(&peer->receipts, &source->in_peer);
    if (source->receipt_count >= 2 * latest->roster.count)
        return;
    uint64_t *receipts = rmc_array_reserve(source->receipts, &source->receipt_capacity,
                                           source->receipt_count + 1U, sizeof *receipts);
    if (receipts == NULL)
        return;
    source->receipts = receipts;
    source->receipts[source->receipt_count++] = receipt;
}

void rmc_receipts_check(rmc_latest_t *latest, rmc_source_t *source)
{
    rmc_value_t *query = query_of(source);

    if (query == NULL || source->checked == SIZE_MAX || source == latest->own || latest->observer ||
        latest->roster.count == 0 || !rmc_source_may_deliver(latest, source))
        return;
    for (source->checked = rmc_max(source->checked, sizeof(uint64_t));
         source->checked + RMC_QUERY_ENTRY <= query->header.size;
         source->checked += RMC_QUERY_ENTRY) {
        rmc_codec_t codec =
            rmc_codec_reader(rmc_value_payload(query) + source->checked, RMC_QUERY_ENTRY);
        uint32_t tag = 0;
        uint64_t seq = 0;
        rmc_codec_u32(&codec, &tag);
        rmc_codec_u64(&codec, &seq);

        rmc_value_t *value = rmc_map_get(&source->by_tag, tag);
        if (value == NULL || value->header.seq < seq)
            return;
        rmc_message_t message = rmc_value_message(latest, value);
        source->refused |= rmc_latest_refuses(latest, &message);
    }
    source->checked = SIZE_MAX;
    add_receipt(latest, source, end_seq_of(query),
                latest->roster.all[latest->roster.self].key |
                    (source->refused ? RMC_RECEIPT_REFUSED : 0));
}

void rmc_receipts_pass_on(rmc_latest_t *latest, rmc_source_t *source, rmc_value_t *receipts)
{
    rmc_codec_t codec = rmc_codec_reader(rmc_value_payload(receipts), receipts->header.size);

    for (uint64_t receipt = 0; rmc_codec_left(&codec) >= sizeof receipt;) {
        rmc_codec_u64(&codec, &receipt);
        add_receipt(latest, source, receipts->header.seq, receipt);
    }
}

int rmc_receipts_queue(rmc_latest_peer_t *peer)
{
    RMC_LIST_EACH (rmc_source_t, source, &peer->receipts, in_peer) {
        size_t size = source->receipt_count * sizeof *source->receipts;
        rmc_value_t *value = rmc_value_create(size);
        if (value == NULL)
            return RMC_ENOMEM;

        rmc_codec_t codec = rmc_codec_writer(rmc_value_payload(value), size);
        for (uint32_t i = 0; i < source->receipt_count; i++)
            rmc_codec_u64(&codec, &source->receipts[i]);
        rmc_value_set_header(value, (rmc_value_header_t){.source = source->key,
                                                         .seq = source->receipts_seq,
                                                         .kind = RMC_VALUE_RECEIPTS});
        int rc = rmc_outbox_add(&peer->outbox, value, rmc_now_ns(peer->latest->ctx));
        rmc_value_unref(value);
        if (rc != 0)
            return rc;
        free(source->receipts);
        source->receipts = NULL;
        source->receipt_count = 0;
        source->receipt_capacity = 0;
        rmc_list_remove(&source->in_peer);
    }
    return 0;
}
