/* Notices: what one node tells another over their link, once and in order. */
#ifndef RMC_CORE_WIRE_NOTICE_H
#define RMC_CORE_WIRE_NOTICE_H

#include "core/log/record.h"
#include "core/wire/packet.h"

/* The most bytes that a notice takes. */
#define RMC_NOTICE_MAX 288U

/* The most bytes of a snapshot in one notice. */
#define RMC_NOTICE_PIECE_MAX 255U

/* Every node has these subscriptions without saying so: for direct messages, one-sided traffic
 * and the extensions' lane. */
#define RMC_SUBSCRIPTION_DIRECT 0U
#define RMC_SUBSCRIPTION_COURIER 1U
#define RMC_SUBSCRIPTION_LANE 2U

static inline bool rmc_subscription_is_implied(uint32_t id)
{
    return id <= RMC_SUBSCRIPTION_LANE;
}

/* A lease is one receiver's place in one stream, from its OFFER to its RELEASE. */
typedef enum rmc_notice_kind {
    /* From a receiver. */
    RMC_NOTICE_SUBSCRIBE = 1, /* subscription, flags, number, name */
    RMC_NOTICE_UNSUBSCRIBE,   /* subscription */
    RMC_NOTICE_RELEASE,       /* lease, flags, progress: it has stopped reading */
    RMC_NOTICE_MOVED,         /* lease, handle: it has let go of every earlier ring */
    /* From a sender. */
    RMC_NOTICE_OFFER, /* lease, flags, and the fields so marked */
    RMC_NOTICE_END,   /* lease, flags, mark: nothing more will be sent or repaired */
    RMC_NOTICE_MOVE,  /* lease, handle: the mapped log goes on in another ring */
    RMC_NOTICE_CLASH, /* subscription: its name and number belong to different channels here */
    /* About the link. */
    RMC_NOTICE_INTRODUCE, /* address: another node on my host */
    RMC_NOTICE_GREETED,   /* you now have all my subscriptions and introductions */
    RMC_NOTICE_BYE,
    /* Snapshots. */
    RMC_NOTICE_INQUIRE, /* flags: those of rmc_snapshot_request */
    RMC_NOTICE_SHEET,   /* flags, piece_size, and in `name` that many bytes of the answer */
    /* Flooded through a large job. A bare `incarnation` is the card's. */
    RMC_NOTICE_MEMBER,      /* card */
    RMC_NOTICE_GONE,        /* card, and how it went in place of flags */
    RMC_NOTICE_INTEREST,    /* incarnation, and as SUBSCRIBE */
    RMC_NOTICE_DISINTEREST, /* incarnation, subscription */
    /* About a link in a large job. */
    RMC_NOTICE_ATTACH, /* you are my parent */
    RMC_NOTICE_DETACH,
    RMC_NOTICE_SYNC,   /* ticket: say when all beyond you have had my news */
    RMC_NOTICE_SYNCED, /* ticket, id_sum */
    RMC_NOTICE_PART,   /* I have no use for this link */
    RMC_NOTICE_STAY,   /* but I have */
    /* About a stream's tree. */
    RMC_NOTICE_RELAY, /* as OFFER, with the sender's card and stream, and progress */
    RMC_NOTICE_GRAFT, /* lease, flags, card, subscription, mark, live_seq, progress: serve it too */
    RMC_NOTICE_PRUNE, /* lease, flags, card, subscription, progress: it has stopped reading */
    RMC_NOTICE_REST,  /* lease, position: nobody will need the bytes before it */
    RMC_NOTICE_MISSED, /* as RELAY, and end_seq: the stream has ended, and there is no lease */
    RMC_NOTICE_STRAY,  /* subscription, stream: nobody has offered me your stream for a while */
    RMC_NOTICE_OVER,   /* subscription, stream, end_seq: nobody will */
    /* About the link again. */
    RMC_NOTICE_FABRIC, /* flags, and the cause in `name`: whether the fabric reaches you from here
                        */
} rmc_notice_kind_t;

enum {
    /* SUBSCRIBE */
    RMC_NOTICE_OBSERVER = 0x01,
    RMC_NOTICE_REPLAY = 0x02,
    RMC_NOTICE_SELF = 0x20, /* the node hears itself */
    /* SUBSCRIBE and OFFER: the receiver was ready before the two met, so it is owed everything. */
    RMC_NOTICE_OWED = 0x04,
    /* OFFER */
    RMC_NOTICE_MAPPED = 0x08,
    RMC_NOTICE_OVERRUN = 0x40, /* it has lost messages since the sender heard of it */
    /* END and RELEASE: the stream goes on, and a new offer follows the release. */
    RMC_NOTICE_REJOIN = 0x10,
    /* FABRIC */
    RMC_NOTICE_DOWN = 0x01,
    /* SHEET */
    RMC_NOTICE_LAST = 0x01,
    /* END and RELEASE: the stream goes on, under another relay. */
    RMC_NOTICE_HANDOVER = 0x40,
    /* END: the sender is gone. PRUNE: the listener has failed. */
    RMC_NOTICE_BEREFT = 0x80,
    /* PRUNE: it reads on, but has refused a message between `consumed_seq` and `refused_seq`. */
    RMC_NOTICE_REFUSED = 0x40,
};

/* Who a member is, and where. */
typedef struct rmc_card {
    rmc_incarnation_t incarnation;
    uint32_t rank;
    uint32_t berth; /* its host's index in the job's list of hosts */
    uint64_t place; /* the same for nodes that meet through shared memory; 0: it meets none */
    rmc_address_t address;
    uint8_t observer;
} rmc_card_t;

typedef struct rmc_notice {
    uint8_t kind;
    uint8_t flags;
    uint32_t subscription;
    uint32_t lease;
    rmc_mark_t mark; /* OFFER: where the lease starts. END: where the stream stood */
    rmc_progress_t progress;
    /* OFFER */
    uint32_t stream;
    uint8_t group; /* the multicast group that carries the stream; 0: none */
    uint64_t log_size;
    uint64_t handle;   /* of the ring, if mapped */
    uint64_t live_seq; /* earlier messages are history */
    /* SUBSCRIBE */
    uint32_t number;
    char name[RMC_NAME_MAX + 1];
    /* SHEET */
    uint8_t piece_size;
    /* INTRODUCE */
    rmc_address_t address;
    /* In a large job. */
    rmc_card_t card;
    uint32_t origin_stream;
    uint64_t position;
    uint64_t ticket;
    uint64_t id_sum;
    uint64_t end_seq;
} rmc_notice_t;

void rmc_codec_notice(rmc_codec_t *codec, rmc_notice_t *notice);

#endif
