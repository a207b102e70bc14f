/* The stream layer's state. Only this folder includes it, through internal.h. */
#ifndef RMC_CORE_STREAM_STATE_H
#define RMC_CORE_STREAM_STATE_H

#include "core/membership/view.h"
#include "core/stream/backing.h"
#include "core/stream/reassembly.h"
#include "core/stream/recv_stream.h"
#include "core/stream/send_stream.h"
#include "core/stream/sender.h"
#include "core/stream/timing.h"

#include <assert.h>

typedef struct rmc_relay rmc_relay_t;
typedef struct rmc_fanout rmc_fanout_t;
typedef struct rmc_subtree rmc_subtree_t;
typedef struct rmc_bundle rmc_bundle_t;

/* How many ended streams are remembered, of this node's and of others'. */
#define RMC_ENDED_STREAMS_KEPT 32U

/* What the layer keeps for each adapter. */
typedef struct rmc_stream_adapter {
    rmc_list_t ready_flows;   /* that may have something to send, each served in turn */
    rmc_list_t bundles;       /* that have yet to be sent, oldest first */
    rmc_list_t spare_bundles; /* kept until the next trim */
    rmc_bundle_t *group_bundles[RMC_GROUP_COUNT];
    /* The transport's receive budget is shared out among the streams that are using it. */
    uint32_t streams;
    uint32_t active_streams;
} rmc_stream_adapter_t;

struct rmc_streams {
    rmc_context_t *ctx;
    rmc_links_t *links;
    rmc_membership_t *membership;
    const rmc_stream_reader_ops_t *reader_ops;
    rmc_ring_pool_t rings;
    rmc_stream_adapter_t adapters[RMC_ADAPTER_ROLES];
    uint32_t datagram_sessions; /* in either direction */
    rmc_timer_t trim_timer;
    bool trim_due;

    /* Sending. */
    rmc_list_t sending;
    rmc_map_t by_name;
    rmc_map_t by_number;
    rmc_map_t by_target;
    uint32_t next_id;
    rmc_list_t bursting; /* streams whose latest appends have yet to be sent */
    uint64_t flush_ns;   /* when those are due to be flushed; 0: at once */
    rmc_list_t recheck;  /* see rmc_streams_flush */
    rmc_timer_t recheck_timer;
    uint64_t transmitted_ns;
    rmc_channel_stats_t closed_directs, closed_lanes; /* what their streams had counted */

    /* Fan-outs and relays. */
    rmc_map_t waiting_subtrees; /* the first that waits for a link, by member */
    rmc_list_t unassigned_fanouts;
    rmc_list_t relays;
    rmc_map_t relays_by_session; /* by sender, stream and subscription */
    rmc_map_t relays_by_stream;  /* the latest of each sender and stream */
    struct {
        uint32_t id;
        uint64_t end_seq;
    } ended[RMC_ENDED_STREAMS_KEPT]; /* this node's latest streams, for orphans that ask */
    uint64_t ended_count;
    struct {
        uint64_t key;
        uint64_t until_ns;
    } closed[RMC_ENDED_STREAMS_KEPT]; /* other nodes' streams that have just ended here */
    uint64_t closed_count;
};

/* What the layer keeps for each link. */
typedef struct rmc_peer_streams {
    rmc_streams_t *streams;

    rmc_list_t receivers; /* the peer's sessions in this node's streams */
    rmc_map_t receivers_by_session;
    rmc_map_t receivers_by_stream;
    uint32_t next_session;
    uint32_t next_mapped_session; /* none below this is free */
    bool reported_multicast;      /* the route that the program was last told of */
    rmc_bundle_t *bundles[2];     /* of data and of probes, or NULL */
    uint64_t probes_paced_ns;     /* when the probes so far should have gone */

    rmc_list_t receiving; /* this node's sessions in the peer's streams */
    rmc_map_t receiving_by_session;
    rmc_map_t receiving_by_stream; /* those that take datagrams */
} rmc_peer_streams_t;

struct rmc_send_stream {
    rmc_streams_t *streams;
    rmc_shared_channel_t *channel;
    rmc_log_t *log;
    uint32_t id;
    uint32_t number; /* the channel's */
    uint8_t group;
    bool self_delivery;
    bool unhurried;
    bool unrelayed;
    uint64_t history_size;
    rmc_list_t in_streams;
    rmc_relay_t
        *relay; /* if set, the stream is another node's, and the program has no part in it */

    /* The log's memory. */
    rmc_backing_t *backing; /* NULL until the first receiver or the first message */
    bool must_move;         /* see backing.h */
    bool has_pages;
    rmc_mark_t oldest;     /* the earliest place at which a receiver may start, if any is kept */
    uint64_t ring_start;   /* the ring has nothing from before this position */
    uint64_t granted_end;  /* the program may have written up to here, beyond the tail too */
    uint64_t trimmed_tail; /* the tail at the last trim */
    struct {
        uint64_t since_ns, start, end; /* what was appended in the present RMC_DEMAND_SPAN_NS */
        uint64_t peak_bytes; /* the most of that, or of the backlog, since the last trim */
    } demand;
    rmc_list_t in_bursting;
    rmc_list_t in_recheck;
    rmc_timer_t slice_timer; /* armed between two slices of a long message */

    /* The end of the log when this node was last current: `sure_mark` is a record boundary at or
     * before `sure_position`. A subscriber that the node learns of late starts there. */
    rmc_mark_t sure_mark;
    uint64_t sure_position;

    /* While any of these holds, the log is kept from its start. */
    rmc_queued_event_t *ready; /* the node has yet to join */
    bool awaits_self;
    uint32_t *expected; /* ranks that have yet to join */
    size_t expected_count;
    enum { RMC_TARGET_NONE, RMC_TARGET_AWAITED, RMC_TARGET_KNOWN } target_state;
    bool target_gone;
    rmc_name_t target;

    rmc_list_t receiver_states;
    uint32_t receiver_state_count;
    rmc_list_t flows;
    rmc_fanout_t *fanout; /* the receivers that relays serve, and those that wait for a link */
    /* Only one flow may multicast: the one that the first receiver on another host is meant for. */
    enum { RMC_MULTICAST_UNDECIDED, RMC_MULTICAST_TO_PLAIN, RMC_MULTICAST_TO_CHILDREN } multicast;
    uint32_t receivers; /* of both kinds, that are neither observers nor evicted */
    /* A receiver that has let go of the stream and is still subscribed is offered it again. It may
     * have taken this node for gone, in a view that has since lost. */
    rmc_timer_t rematch_timer;

    /* What the program is waiting for. */
    bool wants_window;
    uint64_t wanted_seq; /* 0: nothing */
    struct {
        uint64_t after_ns;
        uint64_t evict_after_ns;
        uint64_t isolate_after_ns; /* in the present wait */
        uint64_t waiting_since_ns; /* 0: the program is not waiting */
        uint64_t waited_ns;        /* in all the waits that have ended */
        bool expected_reported;
        rmc_timer_t timer;
    } stall;

    /* News for the program. */
    rmc_acked_state_t acked;
    rmc_list_t undelivered;
    uint64_t unrecorded_seq;
    rmc_list_t in_news;
};

/* A flow sends one stream in datagrams to its receivers on one transport: once by multicast to
 * those that it reaches, and a copy to each of the rest. */
typedef struct rmc_flow {
    rmc_send_stream_t *stream;
    rmc_adapter_t *adapter;
    rmc_sender_t sender;
    bool exclusive;          /* it has one receiver, such as a neighbour */
    bool to_children;        /* its receivers speak for subtrees */
    bool pulled;             /* its receivers read long ranges by RDMA */
    uint8_t group;           /* RMC_GROUP_JOB: it does not multicast */
    uint64_t sample_ns;      /* when it next multicasts to learn whether that arrives */
    uint32_t piggyback_from; /* the first path whose acknowledgements the next batch carries */
    uint64_t trim_position;  /* for children: nobody needs the bytes before it */
    rmc_timer_t timer;
    rmc_list_t in_stream;
    rmc_list_t in_ready;
} rmc_flow_t;

/* How long a receiver, or a subtree, has held the program up. */
typedef struct rmc_stall_clock {
    uint64_t progress; /* released plus consumed, when last looked at */
    uint64_t since_ns;
    bool reported;
} rmc_stall_clock_t;

typedef enum rmc_session_status {
    RMC_SESSION_READING,
    RMC_SESSION_EVICTED, /* the receiver rejoins once it has released the session */
    RMC_SESSION_ENDED,   /* the stream is closed, but the peer may still have the ring mapped */
} rmc_session_status_t;

/* The sender's half of a session. The receiver maps the log, or is a path of a flow. */
typedef struct rmc_receiver_state {
    rmc_link_t *link;
    rmc_send_stream_t *stream; /* NULL once ended */
    rmc_session_status_t status;
    uint32_t session;
    uint32_t subscription;
    bool observer;
    rmc_progress_t progress;
    uint64_t replaced_seq; /* the peer has reopened the channel; a new session starts here */
    rmc_list_t in_peer;
    rmc_list_t in_stream;

    rmc_cursor_t *cursor; /* NULL unless mapped */
    rmc_backing_span_t rings;
    rmc_flow_t *flow; /* NULL if mapped */
    rmc_path_t path;
    bool traced_apart;
    rmc_subtree_t *subtree; /* if set, the peer speaks for it, and its receivers count instead */

    rmc_stall_clock_t stall; /* unless it has a subtree */

    /* Allocated in advance, so that reporting a loss cannot fail. */
    rmc_undelivered_t *undelivered;
    rmc_queued_event_t *undelivered_event;
    rmc_undelivered_t *open_range; /* the program's record, from an eviction until the rejoin */
} rmc_receiver_state_t;

/* Where a new receiver starts. */
typedef struct rmc_admission {
    unsigned flags; /* RMC_FLAG_OBSERVER, and an OFFER's */
    rmc_mark_t start;
    uint64_t live_seq;   /* earlier messages are history */
    uint64_t term;       /* of the view that has brought the subscription; 0: it is not new */
    bool is_overwritten; /* the log may no longer have the bytes at `start` */
} rmc_admission_t;

typedef enum rmc_reader_status {
    RMC_READER_UNATTACHED, /* the program has yet to hear of the stream */
    RMC_READER_ATTACHED,
    RMC_READER_FINISHED, /* the reader has done, or there will be none */
} rmc_reader_status_t;

/* The receiver's half of a session. The reader's memory follows it. */
struct rmc_recv_stream {
    rmc_cursor_t own_cursor; /* unless mapped */
    rmc_streams_t *streams;
    rmc_stream_source_t source;
    rmc_link_t *link;   /* NULL while a relay is between two sessions */
    rmc_relay_t *relay; /* if the stream comes down a tree */
    uint32_t session;
    uint32_t subscription;
    uint32_t id; /* by which the link's peer sends it */
    bool direct;
    bool mapped;
    rmc_cursor_t *cursor;
    uint64_t log_size;
    rmc_ring_t ring;      /* all zero while a rebuilt log needs none */
    rmc_ring_t next_ring; /* a mapped log has moved here; without bytes until it can be mapped */
    rmc_list_t in_peer;
    rmc_list_t in_news;

    rmc_reader_status_t reader;
    uint64_t final_position;   /* the reader's, unless it is attached */
    uint64_t trimmed_position; /* the reader's, at the last trim */
    uint64_t counted_seq;      /* the consumed messages before this are in the counters */

    rmc_end_of_stream_t end;
    uint64_t end_position; /* UINT64_MAX unless the sender said */
    bool rejoin;

    /* See ring_shortage.c. */
    enum { RMC_RING_OK, RMC_RING_AWAITED, RMC_RING_GIVEN_UP } ring_status;
    rmc_shortage_t shortage;
    rmc_timer_t ring_timer;

    /* Unless mapped. */
    rmc_backing_t *backing;      /* of `ring` */
    rmc_backing_t *read_backing; /* of the ring that the reader was last given */
    uint64_t peak_bytes;         /* that the ring had to hold, since the last trim */
    uint64_t grow_after_ns;      /* an allocation has failed, and none is tried until then */
    rmc_reassembly_t reassembly;
    bool receiving;
    uint8_t group;
    uint64_t bytes_ns; /* when new bytes last came */
    rmc_list_t pulls;
    uint32_t pull_count;
    uint32_t reads; /* that have started and are not taken in; they keep the log in its ring */
    uint64_t pulled_end;

    /* Acknowledgements and credit. */
    bool active; /* it has a share of the receive budget */
    uint32_t arrivals_seen;
    uint64_t report_position; /* the sender hears at once when this has been released */
    rmc_timer_t ack_timer;
    rmc_timer_t idle_timer;
    rmc_list_t in_acks;
};

/* One member's subscription to a stream. */
typedef struct rmc_fanout_receiver {
    rmc_list_t in_list; /* its subtree's, or the fan-out's unassigned */
    rmc_subtree_t *subtree;
    rmc_member_record_t member;
    uint32_t subscription;
    uint8_t flags;
    bool plain; /* it only waits here for a link, and then gets a session of its own */
    bool was_assigned;
    bool was_offered;
    bool was_observer;             /* by its subscription. An eviction makes any receiver one */
    bool is_checked;               /* see rmc_subtree_check_receivers */
    bool evicted;                  /* it no longer counts, and has yet to be told */
    rmc_undelivered_t *open_range; /* what it misses until it is told */
    uint64_t suspected_ns;         /* when it last was silent, or held the sender up; 0: never */
    rmc_mark_t start;
    uint64_t live_seq;
    uint64_t term;
    rmc_progress_t known; /* it had come this far at least when it was last assigned */
} rmc_fanout_receiver_t;

/* A child of this node in a stream's tree, and the receivers that the child serves. */
struct rmc_subtree {
    rmc_fanout_t *fanout;
    rmc_list_t in_fanout;
    rmc_list_t receivers; /* the child first */
    uint32_t size;
    bool leaf; /* the child relays to nobody */
    bool has_suspect;
    uint64_t start; /* the child has no bytes before this */

    rmc_job_member_t *awaited; /* the child, until there is a link to it */
    rmc_subtree_t *next_waiting;
    rmc_progress_t progress; /* until there is a session */
    rmc_receiver_state_t *session;

    rmc_stall_clock_t stall;
    uint64_t trimmed_at;
    rmc_edits_t edits;
    uint64_t laggard;
    /* By the child's last report, which is ahead of this node if the sender's multicast was. */
    uint64_t reported_released;
    bool limited;            /* one of its receivers has no memory for the whole log */
    bool hears_multicast;    /* the child, from the stream's own sender */
    bool reported_multicast; /* the same, at the last batch */
};

/* The receivers that a node serves with one stream, directly or through others. The sender's
 * fan-out holds them all. It divides them among a few subtrees, offers the stream to the child at
 * the top of each, and hands that child the rest of the subtree for a fan-out of its own.
 *
 * A child reports how far the slowest receiver of its subtree has come. If the child goes, that
 * report stands and keeps the bytes in every ring above, while the others are assigned again. A
 * receiver is removed only by a PRUNE from below, so no report can overtake the news of a loss. */
struct rmc_fanout {
    rmc_send_stream_t *stream;
    rmc_map_t receivers;
    rmc_list_t unassigned;
    rmc_progress_t unassigned_least;
    rmc_list_t subtrees;
    rmc_map_t subtrees_by_host;
    rmc_list_t in_streams; /* while there are receivers to assign */
    rmc_timer_t check_timer;
};

typedef enum rmc_relay_status {
    RMC_RELAY_SERVING,
    RMC_RELAY_RELEASED, /* it has told its parent that it has let go of the session */
} rmc_relay_status_t;

/* A receive stream in a stream's tree. It outlives its session: when the parent goes, another node
 * offers the same stream, and reading goes on in the same ring.
 *
 * That ring keeps each byte until the sender says that no receiver needs it. So it holds whatever a
 * receiver that is assigned here still lacks, and serves as the log of a send stream. */
struct rmc_relay {
    rmc_recv_stream_t *in;
    rmc_send_stream_t out;
    rmc_log_t log;
    rmc_list_t in_streams;
    rmc_job_member_t *sender;
    rmc_relay_status_t status;

    uint64_t ring_start;    /* the ring has nothing from before this position */
    uint64_t trim_position; /* the sender has said that nobody needs the bytes before it */
    rmc_edits_t edits;
    rmc_progress_t acked; /* for the subtree, in the last acknowledgement */
    uint64_t own_acked_seq;
    uint64_t multicast_ns; /* when the sender's multicast last came; 0: never */
    rmc_timer_t timer;
};

#endif
