/* Latest channels. Each node keeps a table of every sender's newest value for each tag, and sends
 * its neighbours in a tree the entries that they lack. docs/latest.md has the design. Everything
 * here needs the engine's lock. */
#ifndef RMC_CORE_LATEST_LATEST_H
#define RMC_CORE_LATEST_LATEST_H

#include "core/latest/value.h"
#include "core/membership/subscriptions.h"
#include "core/stream/acked.h"
#include "core/stream/shared.h"

#include <rmcast/receive.h>

/* One channel. */
typedef struct rmc_latest rmc_latest_t;

/* All of a node's. Use the functions below, and not the fields. */
typedef struct rmc_latest_channels {
    rmc_context_t *ctx;
    rmc_links_t *links;
    rmc_membership_t *membership;
    rmc_list_t all;
    rmc_list_t due;     /* to be run */
    rmc_list_t blocked; /* to be run once an adapter takes batches again */
    rmc_map_t by_name, by_number;
    uint32_t next_session;
} rmc_latest_channels_t;

/* For the engine. */

void rmc_latest_init(rmc_latest_channels_t *channels, rmc_links_t *links);
/* Every channel has been closed. */
void rmc_latest_fini(rmc_latest_channels_t *channels);

static inline bool rmc_latest_has_work(const rmc_latest_channels_t *channels)
{
    return !rmc_list_empty(&channels->due);
}

/* The same, or a channel waits for an adapter. */
static inline bool rmc_latest_is_pending(const rmc_latest_channels_t *channels)
{
    return rmc_latest_has_work(channels) || !rmc_list_empty(&channels->blocked);
}

void rmc_latest_run(rmc_latest_channels_t *channels);

void rmc_latest_on_packet(rmc_packet_t *packet);
void rmc_latest_on_usable(rmc_link_t *link);
bool rmc_latest_uses_peer(const rmc_link_t *link);
void rmc_latest_on_subscribed(rmc_links_t *links, const rmc_remote_subscription_t *subscription);
void rmc_latest_on_unsubscribed(rmc_links_t *links, const rmc_remote_subscription_t *subscription);
void rmc_latest_on_joined(rmc_links_t *links);
void rmc_latest_on_own_change(rmc_links_t *links, rmc_own_change_t change);

void rmc_latest_describe(rmc_links_t *links,
                         void (*visit)(const rmc_channel_stats_t *row, void *arg), void *arg);

/* For a channel's program. */

typedef struct rmc_latest_opts {
    uint32_t number;
    bool self_delivery;
    bool observer;
    uint64_t max_message_size;
    uint64_t table_bytes; /* the most that this node's own values may take */
    uint64_t evict_after_ns;
    const uint32_t *expect;
    size_t expect_count;
} rmc_latest_opts_t;

/* Opens RMC_XMIT or RMC_RECV, and sets `channel->latest`. RMC_EVENT_READY follows. */
int rmc_latest_open(rmc_links_t *links, rmc_shared_channel_t *channel, unsigned direction,
                    const rmc_latest_opts_t *opts);

/* Closes those of the directions that are open. It sends what it can at once, and with RMC_XMIT
 * settles every message, whose outcome can then be taken. */
void rmc_latest_close(rmc_latest_t *latest, unsigned directions);
/* Both directions have been closed. */
void rmc_latest_destroy(rmc_latest_t *latest);

/* Makes `value` the newest for the tag, as message `seq`, and takes a reference.
 * RMC_EMSGSIZE: the value takes more than `table_bytes`. RMC_ELIMIT: all of this node's would. */
int rmc_latest_publish(rmc_latest_t *latest, rmc_value_t *value, rmc_tag_t tag,
                       rmc_payload_kind_t kind, uint64_t seq);

typedef struct rmc_latest_status {
    uint32_t receivers, senders;
    unsigned unready; /* directions */
} rmc_latest_status_t;

rmc_latest_status_t rmc_latest_status(rmc_latest_t *latest);

/* Has the messages before `end_seq` settled. That is news. */
void rmc_latest_await(rmc_latest_t *latest, uint64_t end_seq);

/* Visits the receivers that have yet to confirm the messages before `end_seq`. */
void rmc_latest_visit_behind(rmc_latest_t *latest, uint64_t end_seq,
                             void (*visit)(const rmc_name_t *name, void *arg), void *arg);

/* Has the present drain, if any, go on without the receiver. RMC_ENOENT: there is none such. */
int rmc_latest_evict(rmc_latest_t *latest, const rmc_name_t *receiver);

rmc_send_outcome_t rmc_latest_take_outcome(rmc_latest_t *latest);

/* News. */

/* The next channel that has some, or NULL. */
rmc_shared_channel_t *rmc_latest_take_news(rmc_stream_news_t *news);
/* Makes that give the channel again. */
void rmc_latest_repeat_news(rmc_latest_t *latest);

/* A value that the program has yet to get. */
typedef struct rmc_offered_value {
    rmc_value_t *value;
    rmc_message_t message;
    bool is_last; /* its sender has gone, and that is raised only once the program has the value */
} rmc_offered_value_t;

/* Lends the next one, with a reference, which each of the next two calls gives up. Returns whether
 * there is one. */
bool rmc_latest_lend(rmc_latest_t *latest, rmc_offered_value_t *offered);
/* The program has got the value. */
void rmc_latest_consume(rmc_latest_t *latest, rmc_value_t *value);
/* The program has no receive for the value, or its successors, until rmc_latest_offer_again. */
void rmc_latest_set_aside(rmc_latest_t *latest, rmc_value_t *value);
void rmc_latest_offer_again(rmc_latest_t *latest);

/* Whether the program is not to get the message, because it is too large. Needs no lock. */
bool rmc_latest_refuses(const rmc_latest_t *latest, const rmc_message_t *message);

#endif
