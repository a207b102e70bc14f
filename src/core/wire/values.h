/* The packets of latest channels. docs/protocol.md gives their layout and rules. */
#ifndef RMC_CORE_WIRE_VALUES_H
#define RMC_CORE_WIRE_VALUES_H

#include "core/wire/packet.h"

enum {
    RMC_VALUES_ACK = 0x01,      /* the header's `ack` is set */
    RMC_VALUES_GAP = 0x02,      /* bytes after that position have come, and were dropped */
    RMC_VALUES_ASK = 0x04,      /* acknowledge once the values have been passed on */
    RMC_VALUES_ASK_NOW = 0x08,  /* acknowledge at once */
    RMC_VALUES_DOWNWARD = 0x10, /* it ends a batch that is going away from the root */
    RMC_VALUES_BUSY = 0x20,     /* its source has values that others have yet to acknowledge */
};

/* A place in the bytes that one node sends to another. */
typedef struct rmc_edge_position {
    uint32_t session;
    uint64_t position;
    uint8_t pass; /* how often the sender has gone back, modulo 256 */
} rmc_edge_position_t;

/* Bytes follow, which are records end to end. A record may span packets. */
typedef struct rmc_values {
    uint32_t subscription; /* the receiver's */
    uint64_t from;         /* the key of the source's subscription */
    rmc_edge_position_t start;
    rmc_edge_position_t ack; /* of the bytes that go the other way */
} rmc_values_t;

#define RMC_VALUES_HEADER (RMC_PREFIX_SIZE + 38U)

/* A record's kind is an rmc_payload_kind_t, or one of these. */
enum {
    RMC_VALUE_QUERY =
        0x10, /* the u64 end of a drain, then a u32 tag and a u64 seq for each value */
    RMC_VALUE_RECEIPTS = 0x11, /* the u64 key of each receiver that has the values of a query */
};

#define RMC_QUERY_ENTRY 12U
/* Added to a receiver's key: a value was too large for its program. */
#define RMC_RECEIPT_REFUSED UINT64_C(1)

typedef struct rmc_value_header {
    uint64_t source; /* a key that stands for the sender's subscription */
    uint64_t seq;
    uint32_t tag;
    uint32_t size;
    uint8_t kind;
} rmc_value_header_t;

#define RMC_VALUE_HEADER 25U
#define RMC_VALUE_SIZE_MAX (UINT32_C(1) << 30)

void rmc_codec_values(rmc_codec_t *codec, rmc_values_t *values);
void rmc_codec_value_header(rmc_codec_t *codec, rmc_value_header_t *header);

#endif
