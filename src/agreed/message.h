/* The protocol messages that the replicas of an agreed channel exchange: a fixed header and a body.
 * "msg" in a name means one of these, and never a message of the program's. */
#ifndef RMC_AGREED_MESSAGE_H
#define RMC_AGREED_MESSAGE_H

#include "core/wire/codec.h"

#include <rmcast/agreed.h>
#include <rmcast/receive.h>

#define RMC_MSG_HEADER_SIZE 32U
#define RMC_MSG_CONTROL_MAX 2304U /* the size of any type but DATA, SUBMIT and STATE */

/* Members and joiners together. */
#define RMC_REPLICA_PEERS_MAX 128U
/* In place of a member index: no member. */
#define RMC_NO_INDEX UINT8_MAX

/* The comments give the meaning of the header's fields, and the body. */
typedef enum rmc_msg_type {
    /* The entries of the replicated log. */
    RMC_MSG_DATA = 1, /* a message of the program's. number: its sender's seq */
    RMC_MSG_VIEW,     /* ends `epoch`. Body: the next epoch */

    RMC_MSG_SUBMIT,     /* DATA, to be ordered. position: its sender's earlier submits in `epoch` */
    RMC_MSG_ACK,        /* tag: join id; position: vote; number: consumed position */
    RMC_MSG_HELLO,      /* body: rmc_replica_hello_t */
    RMC_MSG_PREPARE,    /* number: ballot */
    RMC_MSG_PROMISE,    /* number: ballot; position: log end. Body: accepted ballot and epoch */
    RMC_MSG_ACCEPT,     /* number: ballot. Body: the proposed epoch */
    RMC_MSG_ACCEPTED,   /* number: ballot */
    RMC_MSG_FETCH,      /* tag: join id; position: log end; number: committed position */
    RMC_MSG_NOT_MEMBER, /* answers FETCH. tag: the join id that is not in `epoch` */
    RMC_MSG_STATE, /* the program's state at the start of `epoch`. tag: 0, or a negated error */
} rmc_msg_type_t;

typedef struct rmc_msg_header {
    uint8_t type;
    uint8_t kind;   /* rmc_payload_kind_t */
    uint8_t sender; /* the member index of a DATA message's sender */
    uint32_t tag;
    uint64_t epoch;
    uint64_t position;
    uint64_t number;
} rmc_msg_header_t;

/* A member's flags in an epoch. A hello carries all but NEEDS_STATE, beside RMC_HELLO_*. */
enum {
    RMC_ROLE_RECEIVES = 1,
    RMC_ROLE_KEEPS_STATE = 2, /* the program gave functions to save and load its state */
    RMC_ROLE_NEEDS_STATE = 4, /* it keeps state, and has yet to get a copy */
    RMC_ROLE_SENDS = 64,
};

typedef struct rmc_epoch_member {
    rmc_name_t name;
    uint32_t join_id; /* a node takes a new one whenever it rejoins */
    uint8_t flags;
    uint64_t joined_at; /* the position of the view that admitted it */
} rmc_epoch_member_t;

/* An epoch is a stretch of the log with one list of members and one orderer. */
typedef struct rmc_epoch {
    uint64_t id;               /* the group id, drawn at founding, above a 32-bit count from 1 */
    uint64_t position;         /* of its VIEW entry, where the previous epoch ends */
    uint64_t view_number;      /* unchanged if only the orderer has changed */
    uint64_t state_origin;     /* the epoch in which the program's state was last started afresh */
    uint64_t removed_consumed; /* every receiver that this epoch removes has consumed this far */
    uint8_t count;
    uint8_t orderer;
    uint8_t state_provider; /* sends the state to the members that need it, or RMC_NO_INDEX */
    rmc_epoch_member_t members[RMC_VIEW_MAX];
} rmc_epoch_t;

enum {
    RMC_HELLO_HAS_QUORUM = 8, /* the sender reaches a majority of a committed view */
    RMC_HELLO_LEAVING = 16,
    RMC_HELLO_GOODBYE = 32,    /* the sender has left */
    RMC_HELLO_CANDIDATE = 128, /* `candidacy` is the sender's own */
};

/* What a replica tells all others about itself. As in OSPF, a hello lists the peers that its sender
 * hears, so that each of them can tell that messages pass both ways. */
typedef struct rmc_replica_hello {
    uint32_t join_id;
    uint8_t flags;
    uint8_t member_count;
    uint64_t epoch; /* 0: the sender is a joiner */
    uint64_t state_epoch;
    uint64_t joined_at;
    uint64_t view_number, consumed; /* its progress; a joiner's is from its last membership */
    uint64_t max_size;
    uint64_t candidacy; /* the one that it backs in the election of a founder; 0: none */
    uint8_t heard_count;
    uint64_t heard[RMC_REPLICA_PEERS_MAX]; /* see rmc_join_token */
} rmc_replica_hello_t;

static inline uint64_t rmc_join_token(uint64_t id, uint32_t join_id)
{
    return id ^ join_id;
}

bool rmc_hello_lists(const rmc_replica_hello_t *hello, uint64_t id, uint32_t join_id);

static inline bool rmc_hello_is_further(const rmc_replica_hello_t *a, const rmc_replica_hello_t *b)
{
    return a->view_number != b->view_number ? a->view_number > b->view_number
                                            : a->consumed > b->consumed;
}

/* Whether two epochs descend from one founding of the channel. */
static inline bool rmc_same_group(uint64_t epoch_a, uint64_t epoch_b)
{
    return epoch_a >> 32 == epoch_b >> 32;
}

/* 1 for the first epoch of a group. */
static inline uint32_t rmc_epoch_ordinal(uint64_t epoch)
{
    return (uint32_t)epoch;
}

/* The index of the member with this node id and join id, or RMC_NO_INDEX. */
uint8_t rmc_epoch_find(const rmc_epoch_t *epoch, uint64_t id, uint32_t join_id);

static inline void rmc_codec_msg_header(rmc_codec_t *codec, rmc_msg_header_t *header)
{
    uint8_t spare = 0;

    rmc_codec_u8(codec, &header->type);
    rmc_codec_u8(codec, &header->kind);
    rmc_codec_u8(codec, &header->sender);
    rmc_codec_u8(codec, &spare);
    rmc_codec_u32(codec, &header->tag);
    rmc_codec_u64(codec, &header->epoch);
    rmc_codec_u64(codec, &header->position);
    rmc_codec_u64(codec, &header->number);
}

static inline rmc_msg_header_t rmc_msg_header_read(const uint8_t *msg)
{
    rmc_codec_t codec = rmc_codec_reader(msg, RMC_MSG_HEADER_SIZE);
    rmc_msg_header_t header = {0};
    rmc_codec_msg_header(&codec, &header);
    return header;
}

static inline void rmc_msg_header_write(uint8_t *msg, rmc_msg_header_t header)
{
    rmc_codec_t codec = rmc_codec_writer(msg, RMC_MSG_HEADER_SIZE);
    rmc_codec_msg_header(&codec, &header);
}

/* A buffer in which a control message is encoded. */
typedef struct rmc_msg_writer {
    rmc_codec_t codec;
    uint8_t bytes[RMC_MSG_CONTROL_MAX];
} rmc_msg_writer_t;

void rmc_msg_writer_begin(rmc_msg_writer_t *writer, rmc_msg_header_t header);
size_t rmc_msg_writer_size(const rmc_msg_writer_t *writer);

/* Both fail the codec on values that no replica would write. Decoded names have no job. */
void rmc_codec_epoch(rmc_codec_t *codec, rmc_epoch_t *epoch);
void rmc_codec_replica_hello(rmc_codec_t *codec, rmc_replica_hello_t *hello);

#endif
