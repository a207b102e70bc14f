/* What the members of an agreed channel say to each other. A memo is a fixed head and a body. */
#ifndef RMC_AGREED_MEMO_H
#define RMC_AGREED_MEMO_H

#include "core/wire/codec.h"

#include <rmcast/agreed.h>
#include <rmcast/receive.h>

#define RMC_MEMO_HEAD 32U
#define RMC_MEMO_CONTROL_MAX 2304U /* any memo but a message or a state */

/* Members, and those that wait to become one. */
#define RMC_FELLOWS_MAX 128U
#define RMC_UNSEATED UINT8_MAX

typedef enum rmc_memo_type {
    /* The entries of the order. */
    RMC_MEMO_MESSAGE = 1, /* number: seq */
    RMC_MEMO_VIEW,        /* closes `epoch`. Body: the next */

    RMC_MEMO_SUBMIT,   /* a message; position: how many its sender submitted before in the epoch */
    RMC_MEMO_ACK,      /* tag: session; position: vote; number: consumed */
    RMC_MEMO_GREETING, /* body: a greeting */
    RMC_MEMO_PREPARE,  /* number: ballot */
    RMC_MEMO_PROMISE,  /* number: ballot; position: held. Body: the accepted ballot and view */
    RMC_MEMO_ACCEPT,   /* number: ballot. Body: a view */
    RMC_MEMO_ACCEPTED, /* number: ballot */
    RMC_MEMO_FETCH,    /* tag: session; position: held; number: committed */
    RMC_MEMO_REFUSAL,  /* tag: the session that is no member of `epoch` */
    RMC_MEMO_STATE,    /* as of the start of `epoch`; tag: why there is none, negated */
} rmc_memo_type_t;

typedef struct rmc_head {
    uint8_t type;
    uint8_t kind; /* of payload */
    uint8_t seat; /* of a message's sender */
    uint32_t tag;
    uint64_t epoch;
    uint64_t position;
    uint64_t number;
} rmc_head_t;

enum {
    RMC_SEAT_RECEIVES = 1,
    RMC_SEAT_KEEPS = 2, /* it keeps the program's state */
    RMC_SEAT_NEEDS = 4, /* and has yet to get it */
    RMC_SEAT_SENDS = 64,
};

/* A member. A node takes a new session whenever it has to join afresh. */
typedef struct rmc_seat {
    rmc_name_t name;
    uint32_t session;
    uint8_t flags;
    uint64_t since; /* the position of the view that admitted it */
} rmc_seat_t;

/* An epoch is a stretch of the order with one list of members and one orderer. The upper half of
 * its id is the lineage, drawn when the channel was founded, and the lower half counts. */
typedef struct rmc_epoch {
    uint64_t id;
    uint64_t position; /* of its entry, which is where the epoch before it ends */
    uint64_t number;   /* of the view. It stays if only the orderer has changed */
    uint64_t origin;   /* the epoch with which the program's state began */
    uint64_t parted;   /* the receivers that it leaves out have all consumed this far */
    uint8_t count;
    uint8_t orderer;
    uint8_t donor; /* gives the state to those that need it */
    rmc_seat_t seats[RMC_VIEW_MAX];
} rmc_epoch_t;

enum {
    RMC_GREETING_RECEIVES = RMC_SEAT_RECEIVES,
    RMC_GREETING_KEEPS = RMC_SEAT_KEEPS,
    RMC_GREETING_WORKING = 8, /* it hears a majority of its view */
    RMC_GREETING_LEAVING = 16,
    RMC_GREETING_GONE = 32,
    RMC_GREETING_SENDS = RMC_SEAT_SENDS,
    RMC_GREETING_STANDS = 128, /* the candidacy is its own */
};

typedef struct rmc_greeting {
    uint32_t session;
    uint8_t flags;
    uint8_t members;
    uint64_t epoch; /* 0: it seeks to join */
    uint64_t state_epoch;
    uint64_t since;
    uint64_t view_number, consumed; /* how far it has come, or came before it had to seek */
    uint64_t max_size;
    uint64_t candidacy; /* for founding the channel, that it backs; 0: none */
    uint8_t heard_count;
    uint64_t heard[RMC_FELLOWS_MAX]; /* see rmc_session_token */
} rmc_greeting_t;

static inline bool rmc_greeting_is_further(const rmc_greeting_t *a, const rmc_greeting_t *b)
{
    return a->view_number != b->view_number ? a->view_number > b->view_number
                                            : a->consumed > b->consumed;
}

static inline bool rmc_same_lineage(uint64_t a, uint64_t b)
{
    return a >> 32 == b >> 32;
}

static inline uint64_t rmc_session_token(uint64_t id, uint32_t session)
{
    return id ^ session;
}

static inline void rmc_codec_head(rmc_codec_t *codec, rmc_head_t *head)
{
    uint8_t spare = 0;

    rmc_codec_u8(codec, &head->type);
    rmc_codec_u8(codec, &head->kind);
    rmc_codec_u8(codec, &head->seat);
    rmc_codec_u8(codec, &spare);
    rmc_codec_u32(codec, &head->tag);
    rmc_codec_u64(codec, &head->epoch);
    rmc_codec_u64(codec, &head->position);
    rmc_codec_u64(codec, &head->number);
}

static inline rmc_head_t rmc_head_read(const uint8_t *memo)
{
    rmc_codec_t codec = rmc_codec_reader(memo, RMC_MEMO_HEAD);
    rmc_head_t head = {0};
    rmc_codec_head(&codec, &head);
    return head;
}

static inline void rmc_head_write(uint8_t *memo, rmc_head_t head)
{
    rmc_codec_t codec = rmc_codec_writer(memo, RMC_MEMO_HEAD);
    rmc_codec_head(&codec, &head);
}

/* A control memo in the making. */
typedef struct rmc_draft {
    rmc_codec_t codec;
    uint8_t bytes[RMC_MEMO_CONTROL_MAX];
} rmc_draft_t;

void rmc_draft_begin(rmc_draft_t *draft, rmc_head_t head);
size_t rmc_draft_size(const rmc_draft_t *draft);

/* Both fail the codec on what no member would write. Names are read with no job. */
void rmc_codec_epoch(rmc_codec_t *codec, rmc_epoch_t *epoch);
void rmc_codec_greeting(rmc_codec_t *codec, rmc_greeting_t *greeting);

#endif
