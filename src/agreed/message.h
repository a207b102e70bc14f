/* The protocol messages that the replicas of an agreed channel exchange: a fixed header and a body.
 * "msg" in a name means one of these, and never a message of the program's. */
#ifndef RMC_AGREED_MESSAGE_H
#define RMC_AGREED_MESSAGE_H

#include "core/wire/channel_record.h"
#include "core/wire/codec.h"

#include <rmcast/receive.h>

#define RMC_MSG_HEADER_SIZE 32U

/* An acknowledgement names at most this many members that hold the channel up. */
#define RMC_LAGGARDS_MAX 16U

/* The size of any message without an epoch, a payload or a state. */
#define RMC_MSG_CONTROL_MAX (RMC_MSG_HEADER_SIZE + 17U + 8U * RMC_LAGGARDS_MAX)

/* The comments give the meaning of the header's fields, and the body. In the types from ACK to
 * ACCEPTED, `tag` is the sender's join id. */
typedef enum rmc_msg_type {
    /* The entries of the replicated log. */
    RMC_MSG_DATA = 1, /* a message of the program's. number: its sender's seq */
    RMC_MSG_VIEW,     /* ends `epoch`. Body: the next epoch */

    RMC_MSG_SUBMIT,   /* DATA, to be ordered. position: its sender's earlier submits in `epoch` */
    RMC_MSG_ACK,      /* position: vote; number: consumed position. Body: rmc_ack_body_t */
    RMC_MSG_POLL,     /* position: log end; number: committed position. Body: rmc_poll_body_t */
    RMC_MSG_RESUBMIT, /* answers POLL. position: the submits that the orderer has taken */
    RMC_MSG_NO_STATE, /* answers POLL: the state for `epoch` has been sent, or never will be */
    RMC_MSG_PREPARE,  /* number: ballot */
    RMC_MSG_PROMISE,  /* number: ballot; position: log end. Body: accepted ballot and epoch */
    RMC_MSG_ACCEPT,   /* number: ballot. Body: the proposed epoch */
    RMC_MSG_ACCEPTED, /* number: ballot */
    RMC_MSG_STATE,    /* the program's state at the start of `epoch`. tag: 0, or a negated error */
} rmc_msg_type_t;

typedef struct rmc_msg_header {
    uint8_t type;
    uint8_t kind;    /* rmc_payload_kind_t */
    uint32_t sender; /* the member index of a DATA message's sender; 24 bits */
    uint32_t tag;
    uint64_t epoch;
    uint64_t position;
    uint64_t number;
} rmc_msg_header_t;

typedef struct rmc_laggards {
    uint8_t count;
    uint64_t ids[RMC_LAGGARDS_MAX];
} rmc_laggards_t;

typedef struct rmc_ack_body {
    uint64_t log_first;
    uint64_t settled;        /* every member has consumed the entries before this position */
    rmc_laggards_t laggards; /* from the orderer: members that have long been at `settled` */
} rmc_ack_body_t;

/* A poll asks for the entries that its sender lacks, and for an acknowledgement. */
typedef struct rmc_poll_body {
    uint8_t suspects_orderer;
    uint8_t is_unsettled; /* the sender wants to hear when its ordered messages are settled */
    uint64_t submits;     /* that the sender has made in the epoch */
    uint64_t evicted;     /* the id of a member that the sender wants removed, or 0 */
    uint64_t state_epoch; /* whose state the sender is waiting for, or 0 */
} rmc_poll_body_t;

/* A member's flags. The first three are its own choice, and the last two are only in its note. */
enum {
    RMC_ROLE_RECEIVES = 0x01,
    RMC_ROLE_SENDS = 0x02,
    RMC_ROLE_KEEPS_STATE = 0x04, /* the program gave functions to save and load its state */
    RMC_ROLE_NEEDS_STATE = 0x08, /* it keeps state, and has yet to get a copy */
    RMC_ROLE_VOTES = 0x10,
    RMC_ROLE_LEAVING = 0x20,
    RMC_ROLE_WAS_CUT_OFF = 0x40, /* as a member, so it may have been removed without knowing */
};

#define RMC_OWN_ROLES (RMC_ROLE_RECEIVES | RMC_ROLE_SENDS | RMC_ROLE_KEEPS_STATE)

/* What a node that has the channel open says of itself in the job's view. Epochs are ordinals. */
typedef struct rmc_member_note {
    uint32_t join_id; /* a node takes a new one whenever it rejoins */
    uint32_t group;   /* that it is in, or asks to join; 0: it knows of none */
    uint32_t flags;
    uint32_t state_epoch; /* at which its program got the state; 0: it has none */
    uint32_t stuck_epoch; /* the latest whose state it needs and will not get */
    /* Its progress: a joiner's in its last membership, and a leaving member's in this one. */
    uint64_t view_number, consumed;
} rmc_member_note_t;

static inline bool rmc_note_is_further(const rmc_member_note_t *a, const rmc_member_note_t *b)
{
    return a->view_number != b->view_number ? a->view_number > b->view_number
                                            : a->consumed > b->consumed;
}

/* A group is all that descends from one founding. Its id is the upper half of its epochs' ids. */
static inline uint32_t rmc_epoch_group(uint64_t epoch)
{
    return (uint32_t)(epoch >> 32);
}

/* 1 for the first epoch of a group. */
static inline uint32_t rmc_epoch_ordinal(uint64_t epoch)
{
    return (uint32_t)epoch;
}

static inline uint64_t rmc_epoch_id(uint32_t group, uint32_t ordinal)
{
    return (uint64_t)group << 32 | ordinal;
}

static inline void rmc_codec_msg_header(rmc_codec_t *codec, rmc_msg_header_t *header)
{
    uint32_t packed = header->type | (uint32_t)header->kind << 6 | header->sender << 8;

    rmc_codec_u32(codec, &packed);
    header->type = packed & 0x3f;
    header->kind = packed >> 6 & 0x03;
    header->sender = packed >> 8;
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

void rmc_codec_ack_body(rmc_codec_t *codec, rmc_ack_body_t *body);
void rmc_codec_poll_body(rmc_codec_t *codec, rmc_poll_body_t *body);
void rmc_codec_member_note(rmc_codec_t *codec, rmc_member_note_t *note);

#endif
