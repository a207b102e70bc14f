/* The header of every message, and the credits that it carries.
 *
 * A message has a number, and tells the highest number that its sender has seen from the other
 * side, and how many messages beyond that it has buffers for. These are totals, so a lost message
 * loses no credit, and either side may forget the other and start afresh. */
#ifndef RMC_TRANSPORTS_FABRIC_CREDIT_H
#define RMC_TRANSPORTS_FABRIC_CREDIT_H

#include "core/wire/codec.h"

/* A message is a header and any number of packets, each behind its 16-bit length. */
#define RMC_MESSAGE_MAX 16384U
#define RMC_HEADER_SIZE 34U
#define RMC_LENGTH_SIZE 2U

enum {
    RMC_HEADER_ASK = 0x01,      /* answer at once */
    RMC_HEADER_BYE = 0x02,      /* the sender has disconnected */
    RMC_HEADER_ACCESSES = 0x04, /* the sender may write, or read regions, on this connection */
};

typedef struct rmc_header {
    uint64_t secret; /* from the addressee's locator */
    uint64_t source;
    uint64_t number;
    uint64_t seen;
    uint8_t window;
    uint8_t flags;
} rmc_header_t;

static inline void rmc_codec_header(rmc_codec_t *codec, rmc_header_t *header)
{
    rmc_codec_u64(codec, &header->secret);
    rmc_codec_u64(codec, &header->source);
    rmc_codec_u64(codec, &header->number);
    rmc_codec_u64(codec, &header->seen);
    rmc_codec_u8(codec, &header->window);
    rmc_codec_u8(codec, &header->flags);
}

/* Messages without packets may use the whole window, control packets all but the first of these,
 * and data all but the second. Credit goes back unasked once half a window is owed, so at most two
 * such empty messages, and one that asks, are ever under way. */
#define RMC_RESERVE_EMPTY 3U
#define RMC_RESERVE_CONTROL 6U

typedef struct rmc_credit {
    uint64_t first; /* the first number since the connection was last opened */
    uint64_t next;
    uint64_t acked; /* the highest number that the peer has seen */
    uint64_t limit; /* the first number that the peer has no buffer for */

    uint64_t seen;
    uint64_t told; /* `seen` as the peer last heard it */
    uint8_t window;
} rmc_credit_t;

static inline bool rmc_credit_allows(const rmc_credit_t *credit, unsigned reserve)
{
    return credit->next + reserve < credit->limit;
}

static inline bool rmc_credit_is_owed(const rmc_credit_t *credit)
{
    return credit->seen - credit->told >= credit->window / 2U;
}

/* Whether the sender of `header` has seen a message that was sent since `first`. */
static inline bool rmc_credit_is_answer(const rmc_credit_t *credit, const rmc_header_t *header)
{
    return header->seen >= credit->first && header->seen < credit->next;
}

#endif
