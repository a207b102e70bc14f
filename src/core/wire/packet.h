/* The packets that nodes exchange. docs/protocol.md gives their layout and rules. */
#ifndef RMC_CORE_WIRE_PACKET_H
#define RMC_CORE_WIRE_PACKET_H

#include "core/log/cursor.h"
#include "core/wire/codec.h"

#include <rmcast/name.h>
#include <rmcast/types.h>

#define RMC_WIRE_MAGIC 0xb7

/* The versions of the protocol that this code speaks. A hello is written in the oldest and names
 * the newest, and a link uses the newest that both of its nodes have. */
#define RMC_WIRE_VERSION 2
#define RMC_WIRE_VERSION_NEWEST 2

/* The least that a path must carry, and the most that a control packet takes, before sealing. */
#define RMC_PACKET_MIN 496U
#define RMC_CONTROL_MAX 1200U

/* Where a node can be reached. Only the transport knows what the fields mean, but two addresses
 * with the same `host` are on one machine. */
typedef struct rmc_address {
    uint8_t host[16];
    uint16_t port;
    uint16_t data_port;
} rmc_address_t;

static inline bool rmc_address_same_host(const rmc_address_t *a, const rmc_address_t *b)
{
    return memcmp(a->host, b->host, sizeof a->host) == 0;
}

/* A node that has yet to get an address has a port, and a host that is all zero. */
static inline bool rmc_address_has_host(const rmc_address_t *address)
{
    return !rmc_address_same_host(address, &(rmc_address_t){.port = 0});
}

#define RMC_NETWORKS_MAX 4U

/* A node's addresses after its first, in order of preference. They have the first one's ports. */
typedef struct rmc_alternates {
    uint8_t count;
    uint8_t hosts[RMC_NETWORKS_MAX][16];
} rmc_alternates_t;

/* Counts from `first`, which is 0, up to `alternates->count`. */
static inline rmc_address_t rmc_address_at(const rmc_address_t *first,
                                           const rmc_alternates_t *alternates, unsigned index)
{
    rmc_address_t address = *first;

    if (index > 0)
        memcpy(address.host, alternates->hosts[index - 1], sizeof address.host);
    return address;
}

/* The index of the address on `host`'s host, or -1. */
static inline int rmc_address_find(const rmc_address_t *first, const rmc_alternates_t *alternates,
                                   const rmc_address_t *host)
{
    for (unsigned i = 0; i <= alternates->count; i++) {
        if (memcmp(i > 0 ? alternates->hosts[i - 1] : first->host, host->host, sizeof host->host) ==
            0)
            return (int)i;
    }
    return -1;
}

/* What a transport that finds no peers itself needs to reach a node. */
#define RMC_LOCATOR_MAX 120U
typedef struct rmc_locator {
    uint8_t size;
    uint8_t bytes[RMC_LOCATOR_MAX];
} rmc_locator_t;

/* A byte of exposed memory, as a peer's transport names it. */
typedef struct rmc_remote {
    uint64_t key;
    uint64_t address;
} rmc_remote_t;

typedef enum rmc_packet_type {
    RMC_PACKET_DATA = 1,
    RMC_PACKET_LINK = 2,
    RMC_PACKET_HELLO = 3,
    RMC_PACKET_FENCE = 4,
    RMC_PACKET_DETOUR = 5,
    RMC_PACKET_BUNDLE = 6,
    RMC_PACKET_SIZE_PROBE = 7, /* padding, sent to the job's group; its flags are its size class */
    RMC_PACKET_VALUES = 8,     /* of a latest channel: see values.h */
    RMC_PACKET_SEALED = 0x80,  /* added to any of those */
} rmc_packet_type_t;

static inline bool rmc_packet_carries_data(unsigned type)
{
    return type == RMC_PACKET_DATA || type == RMC_PACKET_BUNDLE || type == RMC_PACKET_VALUES;
}

/* Starts every packet, in every version of the protocol, and is never encrypted. */
typedef struct rmc_prefix {
    uint8_t version;
    uint8_t type;
    uint8_t flags; /* the type gives their meaning */
    uint64_t source;
    uint32_t job_tag; /* only in a hello: lets a node ignore other jobs without opening it */
} rmc_prefix_t;

static inline uint32_t rmc_job_tag(const char *job)
{
    return (uint32_t)rmc_hash_text(job);
}

#define RMC_PREFIX_SIZE 12U /* without a hello's `job_tag` */

enum {
    RMC_DATA_ACK_NOW = 0x01,
    RMC_DATA_BULK = 0x02,   /* more is on its way, so the acknowledgement can wait longer */
    RMC_DATA_REPAIR = 0x04, /* these bytes were sent before */
    RMC_DATA_ACKS = 0x08,   /* a count and that many (token, ack) pairs precede the bytes */
    RMC_DATA_PULL = 0x10,   /* in place of the bytes stands an rmc_pull_t */
    RMC_DATA_SAMPLE = 0x20, /* it is multicast only to learn whether that arrives */
    RMC_DATA_TRIM = 0x40,   /* the header ends in a position below which nobody needs the bytes */
    RMC_DATA_QUIET = 0x80,  /* a lone message in a tree, whose acknowledgement may wait long */
    /* Both together: one of a series of messages, whose answers will carry the acknowledgement. */
    RMC_DATA_SERIES = RMC_DATA_BULK | RMC_DATA_QUIET,
};

static inline bool rmc_data_is_quiet(unsigned flags)
{
    return (flags & RMC_DATA_SERIES) == RMC_DATA_QUIET;
}

static inline bool rmc_data_is_of_series(unsigned flags)
{
    return (flags & RMC_DATA_SERIES) == RMC_DATA_SERIES;
}

/* A range of a log. With no bytes it is a probe, and `position` is how far the sender has sent. */
typedef struct rmc_data {
    uint32_t stream;
    uint64_t position;
    uint32_t number; /* counts the flow's datagrams, repairs and probes included */
    uint32_t stamp;
} rmc_data_t;

#define RMC_DATA_HEADER 32U /* with the prefix */
#define RMC_DATA_TRIM_SIZE 8U

static inline uint32_t rmc_data_header_size(unsigned flags)
{
    return RMC_DATA_HEADER + (flags & RMC_DATA_TRIM ? RMC_DATA_TRIM_SIZE : 0);
}

/* How much of a packet sealing leaves readable. With a readable header, a datagram's bytes can be
 * encrypted straight from the sender's log, and decrypted straight into the receiver's. */
static inline uint32_t rmc_readable_size(const rmc_prefix_t *prefix)
{
    unsigned type = prefix->type & ~(unsigned)RMC_PACKET_SEALED;

    if (type == RMC_PACKET_DATA)
        return rmc_data_header_size(prefix->flags);
    return RMC_PREFIX_SIZE + (type == RMC_PACKET_HELLO ? sizeof prefix->job_tag : 0);
}

/* Where the receiver can read a range of the sender's log. With a key it reads the range sealed,
 * and the range's counter and tag follow this in the packet. */
typedef struct rmc_pull {
    uint32_t size;
    rmc_remote_t remote;
} rmc_pull_t;

#define RMC_ACK_GAPS_MAX 128
#define RMC_ACK_SIZE 84U /* at most, without its gaps */
#define RMC_ACK_GAP_SIZE 8U

typedef struct rmc_gap {
    uint32_t offset; /* from `received` */
    uint32_t length;
} rmc_gap_t;

enum {
    RMC_ACK_MERGED = 0x01,    /* the progress is a whole subtree's; `edits` and `laggard` follow */
    RMC_ACK_OVERHEARS = 0x02, /* the multicast of the stream's own sender arrives here */
    RMC_ACK_LIMITED = 0x04, /* it, or one below, has no memory for the whole log; `room` follows */
};

/* How many GRAFT and PRUNE frames a session has had. */
typedef struct rmc_edits {
    uint16_t grafts;
    uint16_t prunes;
} rmc_edits_t;

/* All that a receiver has to say about a stream: acknowledgement, credit and repair requests. */
typedef struct rmc_ack {
    uint32_t session;
    uint64_t received; /* it has every byte below this */
    rmc_progress_t progress;
    uint32_t arrivals; /* how many datagrams with bytes have come; 0 before the first */
    uint32_t number;   /* the highest datagram number seen */
    uint32_t stamp;    /* that datagram's stamp, */
    uint32_t delay_us; /* and how long ago it reached the host */
    uint32_t window;   /* datagrams that may be in flight */
    uint32_t window_after_idle;
    uint32_t gap_bytes; /* how much has ever gone missing, modulo 2^32 */
    uint8_t echoes;     /* whether `number`, `stamp` and `delay_us` are set */
    uint8_t flags;
    rmc_edits_t edits;
    uint64_t laggard; /* the id of the slowest in the subtree */
    uint32_t room;    /* for so many bytes from `received` on */
    uint16_t gap_count;
    rmc_gap_t gaps[RMC_ACK_GAPS_MAX];
} rmc_ack_t;

enum {
    RMC_LINK_ASK = 0x01,        /* answer at once */
    RMC_LINK_ECHO = 0x02,       /* `echo` is the stamp of such a packet */
    RMC_LINK_MULTICAST = 0x04,  /* the addressee's multicast reaches the sender */
    RMC_LINK_TRIAL = 0x08,      /* it tests a route that the link does not use, and has no frames */
    RMC_LINK_SIZE_CLASS = 0x70, /* of the addressee's largest size probe that has arrived */
};

#define RMC_LINK_SIZE_CLASS_SHIFT 4U

/* In a trial's `stamp`, and in its answer's `echo`: which of the addressee's addresses it tests. */
enum {
    RMC_TRIAL_PATH = 0x0f,
    RMC_TRIAL_SURVEY = 0x10, /* both packets go to data ports, and change no route */
};

/* Starts every control packet between two linked nodes. Frames follow. */
typedef struct rmc_link_header {
    uint64_t token;   /* the addressee's */
    uint32_t receipt; /* the number of the next frame that the sender expects */
    uint32_t stamp;
    uint32_t echo;
    uint16_t port; /* where the sender receives fences */
} rmc_link_header_t;

/* Each frame of such a packet, or of a bundle, has a type and a length, so a node skips those that
 * it does not know. */
typedef enum rmc_frame_type {
    RMC_FRAME_TYPE_PADDING = 0,
    RMC_FRAME_TYPE_ACK = 1,
    RMC_FRAME_TYPE_CONTROL = 2,
    RMC_FRAME_TYPE_STATUS = 3,
    RMC_FRAME_TYPE_DATA = 4, /* only in a bundle */
} rmc_frame_type_t;

#define RMC_FRAME_HEADER 3U

/* Writes a frame's header, and returns where its body begins, for rmc_codec_end_frame. */
uint8_t *rmc_codec_begin_frame(rmc_codec_t *codec, rmc_frame_type_t type);
void rmc_codec_end_frame(const rmc_codec_t *codec, uint8_t *body);

/* Steps over the next frame, and returns a reader for its body. */
rmc_codec_t rmc_codec_read_frame(rmc_codec_t *codec, uint8_t *type);

enum {
    /* To its parent in the overlay. */
    RMC_STATUS_CHILD = 0x0001,   /* the addressee is the sender's parent */
    RMC_STATUS_AHEAD = 0x0002,   /* the sender has changes that the addressee lacks */
    RMC_STATUS_WAITING = 0x0004, /* it, or a node below it, waits for `stable` or for a lease */
    RMC_STATUS_PLACED = 0x0008,  /* it has no better parent to move to */
    RMC_STATUS_YIELDED = 0x2000, /* its view has lost, and it wants a copy of the addressee's */
    /* To a child. */
    RMC_STATUS_PARENT = 0x0010,  /* the sender passes changes on to this attachment */
    RMC_STATUS_CROWDED = 0x0020, /* it has too many children */
    /* About the sender's side of the job, as its root says. */
    RMC_STATUS_MAJORITY = 0x0040,  /* no other root can have most of the members */
    RMC_STATUS_PARTIAL = 0x0080,   /* the root has stopped waiting for some members */
    RMC_STATUS_ROLL_CALL = 0x0100, /* members are missing, and the root does not know which */
    RMC_STATUS_SIDE_FLAGS = RMC_STATUS_MAJORITY | RMC_STATUS_PARTIAL | RMC_STATUS_ROLL_CALL,
    /* About the sender. */
    RMC_STATUS_DOUBT = 0x0200,     /* its parent does not answer, or it has none */
    RMC_STATUS_CONTESTED = 0x0400, /* its view has recent changes that a minority made */
    RMC_STATUS_SEARCHING = 0x0800, /* it has no view, and may yet find a running job */
    RMC_STATUS_DISPUTED = 0x1000,  /* a contested change has removed a member for silence */
};

/* Where a node stands in the view and in the overlay. The latest replaces all earlier ones. */
typedef struct rmc_status {
    uint16_t flags;
    uint8_t root_role; /* rmc_role_t */
    uint8_t depth;     /* of the sender below the root */
    uint64_t root;     /* the id of the root that the sender follows; 0: it has no view */
    uint32_t weight;   /* how many members follow that root */
    uint32_t lease_us; /* for how much longer those hold */
    uint64_t term;     /* the position of the sender's view */
    uint64_t view;
    uint32_t attachment; /* counts the times that the child has taken a parent */
    uint32_t below;      /* from a child: the members in its subtree, */
    uint64_t stable;     /* and the view that they all have. From a parent: that all members have */
} rmc_status_t;

enum {
    RMC_HELLO_LINKED = 0x01,       /* the sender needs no answer */
    RMC_HELLO_FOUND = 0x02,        /* it only says who has answered the search for `host_entry` */
    RMC_HELLO_MULTICAST = 0x04,    /* it was sent to the job's group */
    RMC_HELLO_FULL = 0x10,         /* it has no room for the node whose id stands in `token` */
    RMC_HELLO_OBSERVER = 0x20,     /* it sends no messages, and nobody waits for it */
    RMC_HELLO_CONTROL_ONLY = 0x40, /* it takes no data over this transport */
};

/* Finds peers and opens a link. Each side picks a token, and is linked once it hears it back. */
typedef struct rmc_hello {
    rmc_incarnation_t incarnation;
    uint32_t rank;
    uint64_t token; /* 0 while the sender only looks for peers */
    uint64_t your_token;
    uint64_t age_ns;
    uint8_t newest_version;
    uint32_t mtu;
    uint64_t host_id; /* the same for nodes that meet through shared memory; 0: it meets none */
    rmc_address_t address;
    rmc_locator_t locator;
    char job[RMC_NAME_MAX + 1];
    rmc_alternates_t alternates;
    uint8_t your_host[16]; /* where it was sent to */
    uint8_t path;          /* the sender's number for that address */
    uint8_t your_path;     /* `path` in the hello that it answers */
    uint32_t host_entry;   /* of a search: the place in the sender's `hosts`, from 1; 0: none */
    uint32_t claim;        /* to the sender's rank; the higher of two prevails */
} rmc_hello_t;

/* "The node at this address holds no link under this token." */
typedef struct rmc_fence {
    uint64_t token;
    rmc_address_t address;
} rmc_fence_t;

enum {
    RMC_DETOUR_FORWARDED = 0x01, /* it is on its second leg */
    RMC_DETOUR_DATA = 0x02,      /* the packet inside goes where data does */
};

/* Precedes a whole packet, which a third node passes on. */
typedef struct rmc_detour {
    uint64_t target;       /* the id of the node that the packet is for */
    rmc_address_t address; /* of the node that sends this leg */
} rmc_detour_t;

#define RMC_DETOUR_HEADER 40U /* with the prefix */

/* These two are in every datagram. */
RMC_ALWAYS_INLINE static inline void rmc_codec_prefix(rmc_codec_t *codec, rmc_prefix_t *prefix)
{
    uint8_t magic = RMC_WIRE_MAGIC;

    rmc_codec_u8(codec, &magic);
    rmc_codec_u8(codec, &prefix->version);
    rmc_codec_u8(codec, &prefix->type);
    rmc_codec_u8(codec, &prefix->flags);
    rmc_codec_u64(codec, &prefix->source);
    if ((prefix->type & ~RMC_PACKET_SEALED) == RMC_PACKET_HELLO)
        rmc_codec_u32(codec, &prefix->job_tag);
    rmc_codec_require(codec, magic == RMC_WIRE_MAGIC);
}

RMC_ALWAYS_INLINE static inline void rmc_codec_data(rmc_codec_t *codec, rmc_data_t *data)
{
    rmc_codec_u32(codec, &data->stream);
    rmc_codec_u64(codec, &data->position);
    rmc_codec_u32(codec, &data->number);
    rmc_codec_u32(codec, &data->stamp);
}

void rmc_codec_ack(rmc_codec_t *codec, rmc_ack_t *ack);
void rmc_codec_link_header(rmc_codec_t *codec, rmc_link_header_t *header);
void rmc_codec_hello(rmc_codec_t *codec, rmc_hello_t *hello);
void rmc_codec_status(rmc_codec_t *codec, rmc_status_t *status);
void rmc_codec_detour(rmc_codec_t *codec, rmc_detour_t *detour);
void rmc_codec_pull(rmc_codec_t *codec, rmc_pull_t *pull);
void rmc_codec_fence(rmc_codec_t *codec, rmc_fence_t *fence);
void rmc_codec_address(rmc_codec_t *codec, rmc_address_t *address);
void rmc_codec_alternates(rmc_codec_t *codec, rmc_alternates_t *alternates);
void rmc_codec_progress(rmc_codec_t *codec, rmc_progress_t *progress);

#endif
