/* Control frames: what one node sends another over their link, once and in order. */
#ifndef RMC_CORE_WIRE_FRAME_H
#define RMC_CORE_WIRE_FRAME_H

#include "core/log/record.h"
#include "core/wire/channel_record.h"
#include "core/wire/packet.h"

#include <rmcast/channel.h>

/* The most bytes that a frame takes. */
#define RMC_FRAME_MAX 320U

/* The most bytes of a snapshot, or of a timed message, in one frame. */
#define RMC_FRAME_PIECE_MAX 255U

/* The channel numbers of one-sided traffic, and of direct messages between extensions and between
 * the replicas of agreed channels. No program can open these. */
#define RMC_CHANNEL_RMA 2U
#define RMC_CHANNEL_LANE 3U
#define RMC_CHANNEL_REPLICAS 9U

/* Every node has these subscriptions without saying so. */
#define RMC_SUBSCRIPTION_DIRECT 0U
#define RMC_SUBSCRIPTION_RMA 1U
#define RMC_SUBSCRIPTION_LANE 2U
#define RMC_SUBSCRIPTION_REPLICAS 3U

static inline bool rmc_subscription_is_implied(uint32_t id)
{
    return id <= RMC_SUBSCRIPTION_REPLICAS;
}

static inline bool rmc_channel_is_implied(uint32_t number)
{
    return (number >= RMC_CHANNEL_DIRECT && number <= RMC_CHANNEL_LANE) ||
           number == RMC_CHANNEL_REPLICAS;
}

/* The subscription for such a channel number. */
static inline uint32_t rmc_implied_subscription(uint32_t number)
{
    if (number == RMC_CHANNEL_REPLICAS)
        return RMC_SUBSCRIPTION_REPLICAS;
    if (number == RMC_CHANNEL_LANE)
        return RMC_SUBSCRIPTION_LANE;
    return number == RMC_CHANNEL_RMA ? RMC_SUBSCRIPTION_RMA : RMC_SUBSCRIPTION_DIRECT;
}

/* A session is one receiver's place in one stream, from its OFFER to its RELEASE. */
typedef enum rmc_frame_kind {
    /* About the link. */
    RMC_FRAME_BYE = 1,
    RMC_FRAME_CLOSE_IDLE, /* the sender no longer needs this link */
    RMC_FRAME_KEEP_OPEN,  /* the sender still needs this link */
    RMC_FRAME_FABRIC,     /* flags, and the cause in `name`: whether the fabric path works */
    /* Snapshots of the counters. */
    RMC_FRAME_STATS_REQUEST, /* flags: those of rmc_snapshot_request */
    RMC_FRAME_STATS_REPLY,   /* flags, piece_size, and in `name` that many bytes of the answer */
    /* A piece of a timed message, as above, with its tag in `number` and its whole `size`. */
    RMC_FRAME_TIMED,

    /* Changes of the view. Each has `view` and the `term` that it follows on, or is a request on
     * its way to the root if `view` is 0. A bare `incarnation` is the member's. */
    RMC_FRAME_JOIN = 16,   /* member, size, its host's name in `name`, alternates */
    RMC_FRAME_GONE,        /* member, how */
    RMC_FRAME_SUBSCRIBE,   /* incarnation, subscription, flags, number, name, note */
    RMC_FRAME_UNSUBSCRIBE, /* incarnation, subscription */
    RMC_FRAME_UNREACHABLE, /* incarnation, and in a request silence_us */
    RMC_FRAME_REACHABLE,   /* incarnation */
    RMC_FRAME_GROW,        /* size */
    RMC_FRAME_RETIRE,      /* the member's rank alone */
    RMC_FRAME_ROOT,        /* incarnation, new_term */
    RMC_FRAME_RIVAL, /* member: it follows a root that outranks the sender's. Only a request */
    /* A copy of the whole view, as changes that stand between these two. */
    RMC_FRAME_COPY_BEGIN, /* attachment */
    RMC_FRAME_COPY_END,   /* view, term, size, and the root's incarnation */
    RMC_FRAME_ADDRESS,    /* member, alternates: a change that gives the member these addresses */
    RMC_FRAME_CHANNEL,    /* record: a change too */

    /* From a receiver. */
    RMC_FRAME_RELEASE = 48, /* session, flags, progress: it has stopped reading */
    RMC_FRAME_MOVED,        /* session, handle: it has let go of every earlier ring */
    /* From a sender. */
    RMC_FRAME_OFFER, /* session, flags, and the fields so marked */
    RMC_FRAME_END,   /* session, flags, mark: nothing more will be sent or repaired */
    RMC_FRAME_MOVE,  /* session, handle, ring_size: the mapped log goes on in another ring */
    RMC_FRAME_CLASH, /* subscription: its name and number belong to different channels here */
    /* About a stream's tree. */
    RMC_FRAME_RELAY, /* as OFFER, with the sender's member and stream, and progress */
    /* session, flags, member, subscription, mark, live_seq, term, progress: serve this member too
     */
    RMC_FRAME_GRAFT,
    RMC_FRAME_PRUNE,  /* session, flags, member, subscription, progress: the member has stopped */
    RMC_FRAME_TRIM,   /* session, position: nobody will need the bytes before it */
    RMC_FRAME_MISSED, /* as RELAY, and end_seq: the stream has ended, and there is no session */
    RMC_FRAME_ORPHAN_QUERY,  /* subscription, stream: no relay has offered the stream */
    RMC_FRAME_END_OF_STREAM, /* subscription, stream, end_seq: no offer will follow */
    /* From a receiver. */
    RMC_FRAME_NO_RING, /* session: it has no memory for the log, and asks to be evicted */
} rmc_frame_kind_t;

static inline bool rmc_frame_is_about_view(unsigned kind)
{
    return kind >= RMC_FRAME_JOIN && kind <= RMC_FRAME_CHANNEL;
}

static inline bool rmc_frame_is_about_stream(unsigned kind)
{
    return kind >= RMC_FRAME_RELEASE && kind <= RMC_FRAME_NO_RING;
}

enum {
    /* Any change of the view: its root had no majority. */
    RMC_FLAG_CONTESTED = 0x80,
    /* SUBSCRIBE */
    RMC_FLAG_OBSERVER = 0x01,
    RMC_FLAG_REPLAY = 0x02,
    RMC_FLAG_NOTE = 0x10, /* it has a note, and so a name that leaves room for one */
    RMC_FLAG_SELF = 0x20, /* the node hears itself */
    /* SUBSCRIBE and CLASH: of a latest channel. With this, a subscription may be a sender's. */
    RMC_FLAG_LATEST = 0x08,
    RMC_FLAG_SENDER = 0x02,
    /* SUBSCRIBE and OFFER: the receiver may have lost messages since it subscribed. */
    RMC_FLAG_OVERRUN = 0x40,
    /* OFFER */
    RMC_FLAG_OWED = 0x04, /* of direct messages, or to the sender itself: earlier ones are lost */
    RMC_FLAG_MAPPED = 0x08,
    /* END and RELEASE: the stream goes on, and a new offer follows the release.
     * JOIN: the node has been a member before. */
    RMC_FLAG_REJOIN = 0x10,
    /* RELEASE and PRUNE, with REJOIN: the receiver has no memory for its relay's ring. */
    RMC_FLAG_NO_RING = 0x20,
    /* FABRIC */
    RMC_FLAG_DOWN = 0x01,
    /* STATS_REPLY */
    RMC_FLAG_LAST = 0x01,
    /* END and RELEASE: the stream goes on, under another relay. */
    RMC_FLAG_REPARENT = 0x40,
    /* PRUNE: the receiver has failed. */
    RMC_FLAG_FAILED = 0x80,
    /* PRUNE: the receiver reads on, but refused a message between `consumed_seq` and `refused_seq`.
     */
    RMC_FLAG_REFUSED = 0x40,
};

/* For a SUBSCRIBE's flags. */
static inline bool rmc_flags_are_senders(unsigned flags)
{
    return (flags & RMC_FLAG_LATEST) && (flags & RMC_FLAG_SENDER);
}

/* A member's name and address. */
typedef struct rmc_member_record {
    rmc_incarnation_t incarnation;
    uint32_t rank;
    uint64_t host_id; /* the same for nodes that meet through shared memory; 0: it meets none */
    rmc_address_t address; /* its port is 0 if the member has no network */
    uint8_t observer;
    uint8_t newest_version;
} rmc_member_record_t;

typedef struct rmc_frame {
    uint8_t kind;
    uint8_t flags;
    uint32_t subscription;
    uint32_t session;
    rmc_mark_t mark; /* OFFER: where the session starts. END: where the stream stood */
    rmc_progress_t progress;
    /* OFFER */
    uint32_t stream;
    uint8_t group; /* the multicast group that carries the stream; 0: none */
    uint64_t log_size;
    uint64_t handle; /* these two are the ring's, if mapped */
    uint32_t ring_size;
    uint64_t live_seq; /* earlier messages are history */
    /* SUBSCRIBE */
    uint32_t number;
    union {
        char name[RMC_NAME_MAX + 1];
        rmc_channel_record_t record; /* CHANNEL */
    };
    rmc_note_t note;
    /* STATS_REPLY and TIMED */
    uint8_t piece_size;
    /* About the view, or a stream's tree. */
    rmc_member_record_t member;
    rmc_alternates_t alternates;
    uint64_t view;
    uint64_t term;
    uint64_t new_term;
    uint32_t size; /* of the job */
    uint32_t attachment;
    uint32_t silence_us;
    uint8_t how; /* rmc_departure_t */
    uint32_t origin_stream;
    uint64_t position;
    uint64_t end_seq;
} rmc_frame_t;

/* Of a kind that it does not know, it reads only `kind` and `flags`. */
void rmc_codec_frame(rmc_codec_t *codec, rmc_frame_t *frame);

#endif
