/* An edge carries values from one node to another, as a stream of bytes with go-back-N repair. The
 * sender has its outbox, and the receiver its inbox. */
#ifndef RMC_CORE_LATEST_EDGE_H
#define RMC_CORE_LATEST_EDGE_H

#include "core/latest/value.h"

typedef struct rmc_outbox_entry {
    rmc_value_t *value;
    uint64_t queued_ns;
} rmc_outbox_entry_t;

typedef struct rmc_outbox {
    uint32_t session;
    uint8_t pass;      /* counts the times that it has gone back */
    unsigned setbacks; /* how often it has done so since the last progress */
    uint64_t window_bytes;

    /* Positions in the stream. `highest` has been sent in some pass. */
    uint64_t acked, sent, highest, end;

    /* The values that are not wholly acknowledged are those from `first` to `count`. */
    rmc_outbox_entry_t *entries;
    size_t first, next, count, capacity;
    uint64_t first_position, next_position; /* where those two entries start */
} rmc_outbox_t;

/* Drops whatever the outbox holds, which may be all zero. */
void rmc_outbox_start(rmc_outbox_t *outbox, uint32_t session);
void rmc_outbox_fini(rmc_outbox_t *outbox);

/* Takes a reference. */
int rmc_outbox_add(rmc_outbox_t *outbox, rmc_value_t *value, uint64_t now_ns);

static inline bool rmc_outbox_is_settled(const rmc_outbox_t *outbox)
{
    return outbox->acked == outbox->end;
}

/* How many bytes may be sent now. */
static inline uint64_t rmc_outbox_sendable(const rmc_outbox_t *outbox)
{
    return rmc_excess(rmc_min(outbox->end, outbox->acked + outbox->window_bytes), outbox->sent);
}

/* Whether more values would go out at once. Otherwise they stay in the table, to be replaced. */
static inline bool rmc_outbox_has_room(const rmc_outbox_t *outbox)
{
    return outbox->end < outbox->acked + outbox->window_bytes;
}

/* When the oldest unacknowledged value was added, or RMC_NEVER. */
static inline uint64_t rmc_outbox_waiting_since_ns(const rmc_outbox_t *outbox)
{
    return outbox->first < outbox->count ? outbox->entries[outbox->first].queued_ns : RMC_NEVER;
}

/* Copies the next `size` sendable bytes, and counts them as sent. */
void rmc_outbox_read(rmc_outbox_t *outbox, uint8_t *bytes, size_t size);

/* Takes in an acknowledgement of the outbox's session. The window grows up to `most_bytes`. Returns
 * false if the receiver has lost its inbox, so that only a new session can go on. */
bool rmc_outbox_on_ack(rmc_outbox_t *outbox, const rmc_edge_position_t *ack, bool has_gap,
                       uint64_t most_bytes);

/* An all-zero inbox has had no packet. */
typedef struct rmc_inbox {
    bool is_open;
    bool has_gap; /* bytes have been sent that it could not take */
    rmc_edge_position_t received;

    /* The record that is arriving. */
    uint8_t header[RMC_VALUE_HEADER];
    rmc_value_t *value; /* NULL until the header is whole */
    size_t filled;
} rmc_inbox_t;

void rmc_inbox_fini(rmc_inbox_t *inbox);

/* Gets each whole value, and takes a reference to keep it. After an error the value comes again. */
typedef int (*rmc_inbox_fn)(rmc_value_t *value, void *arg);

/* Takes in a packet's bytes, which start at `start`. Gives RMC_ENOMEM, RMC_EPROTO, or the error of
 * `accept`, if it has had to leave some. */
int rmc_inbox_take(rmc_inbox_t *inbox, const rmc_edge_position_t *start, const uint8_t *bytes,
                   size_t size, rmc_inbox_fn accept, void *arg);

#endif
