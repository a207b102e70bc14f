/* An agreed channel, as the layer above uses it. The channel has no stream of its own: a replica
 * orders its messages, and reaches the other replicas over private plain channels. All of it
 * belongs to the program's thread, and every function here runs inside a public call. */
#ifndef RMC_AGREED_AGREED_H
#define RMC_AGREED_AGREED_H

#include "channels/alarm.h"
#include "channels/channel.h"

#include <rmcast/agreed.h>

typedef struct rmc_agreed rmc_agreed_t;

/* What the node knows of the job at one instant, for a joiner that might found the channel. */
typedef struct rmc_agreed_census {
    uint64_t fingerprint; /* changes whenever a peer comes or goes */
    uint32_t others;      /* nodes that have the channel open */
    bool in_minority;     /* most of the job's ranks, or hosts, are out of reach */
    bool incomplete;      /* the node may not know of every peer that has the channel open */
    bool hello_missing;   /* a peer has the channel open, and the replica has no hello from it */
} rmc_agreed_census_t;

/* What an agreed channel needs from its node. None of these waits or runs a callback. */
typedef struct rmc_agreed_node_ops {
    uint64_t (*now_ns)(const rmc_node_t *node);
    void (*init_alarm)(rmc_alarm_t *alarm, rmc_node_t *node, void (*callback)(rmc_alarm_t *alarm));
    void (*set_alarm)(rmc_alarm_t *alarm, uint64_t at_ns);
    void (*cancel_alarm)(rmc_alarm_t *alarm);

    /* Transport channels. */
    int (*open)(rmc_node_t *node, const char *name, unsigned direction,
                const rmc_channel_settings_t *settings, rmc_channel_t **out);
    int (*close)(rmc_node_t *node, rmc_channel_t *channel);
    int (*send)(rmc_channel_t *channel, rmc_tag_t tag, const void *data, size_t size);
    uint32_t (*receivers)(rmc_channel_t *channel);
    bool (*is_settled)(rmc_channel_t *channel, uint64_t end_seq);
    int (*evict)(rmc_channel_t *channel, const rmc_name_t *receiver);

    /* Sends between these two share packets. */
    void (*begin_burst)(rmc_node_t *node, uint64_t now_ns);
    void (*end_burst)(rmc_node_t *node);

    /* `broadcast` is the transport channel that every replica receives. */
    rmc_agreed_census_t (*take_census)(const rmc_agreed_t *agreed, const rmc_channel_t *broadcast);
} rmc_agreed_node_ops_t;

typedef struct rmc_agreed_node {
    const rmc_agreed_node_ops_t *ops;
    rmc_name_t name;
    uint64_t *random; /* the state of rmc_random, from which the replica is seeded */
    uint64_t dead_after_ns;
} rmc_agreed_node_t;

/* NULL unless the channel is an agreed one. Its transport channels share its delivery source. */
static inline rmc_agreed_t *rmc_agreed_of(const rmc_channel_t *channel)
{
    return channel->is_private ? NULL : (rmc_agreed_t *)channel->delivery_source;
}

/* Makes a new channel an agreed one. `state` may be NULL. Even on failure, rmc_agreed_shut must
 * follow if rmc_agreed_of no longer gives NULL. */
int rmc_agreed_create(rmc_channel_t *channel, const rmc_agreed_node_t *node,
                      const rmc_channel_settings_t *settings, const rmc_state_ops_t *state);
int rmc_agreed_add_direction(rmc_agreed_t *agreed, unsigned direction,
                             const rmc_channel_settings_t *settings);
/* Takes the next step of an orderly close. Returns whether nothing is left to wait for. */
bool rmc_agreed_prepare_close(rmc_agreed_t *agreed);
/* Leaves at once, settles the channel's completions, and frees `agreed`. */
void rmc_agreed_shut(rmc_agreed_t *agreed);

/* RMC_EAGAIN: the window is full. After a `last_try`, RMC_EVENT_WRITABLE follows. */
int rmc_agreed_check_window(rmc_agreed_t *agreed, bool last_try);
/* A send in two steps, whatever the window: the caller writes the payload to what the first
 * returns, which is NULL if memory runs out. */
uint8_t *rmc_agreed_compose(rmc_agreed_t *agreed, rmc_tag_t tag, rmc_payload_kind_t kind,
                            size_t size);
void rmc_agreed_submit(rmc_agreed_t *agreed);

/* A reservation is a buffer of its own, which the commit copies. NULL: out of memory. */
void *rmc_agreed_reserve(rmc_agreed_t *agreed, size_t size);
int rmc_agreed_commit(rmc_agreed_t *agreed, rmc_tag_t tag, size_t size);
void rmc_agreed_unreserve(rmc_agreed_t *agreed);

/* The program is waiting for its messages before `end_seq` to be settled. */
void rmc_agreed_await(rmc_agreed_t *agreed, uint64_t end_seq);
/* Adds the members, and expected ranks, that have yet to consume some of this node's messages. */
void rmc_agreed_name_behind(const rmc_agreed_t *agreed, rmc_names_t *names);
int rmc_agreed_evict(rmc_agreed_t *agreed, const rmc_name_t *member);

typedef struct rmc_agreed_status {
    uint64_t max_length; /* of a message */
    uint32_t senders, receivers;
    int failure; /* the error that made this node leave the channel, or 0 */
    bool has_window;
} rmc_agreed_status_t;

rmc_agreed_status_t rmc_agreed_status(const rmc_agreed_t *agreed);
/* RMC_ENOENT: no view has been delivered. */
int rmc_agreed_view(const rmc_agreed_t *agreed, rmc_view_t *view);
/* RMC_ENOQUORUM: this node is not a member with a quorum. */
int rmc_agreed_orderer(const rmc_agreed_t *agreed, rmc_name_t *name);
/* Whether the replica has a hello from the node, and does not suspect it. */
bool rmc_agreed_reaches(const rmc_agreed_t *agreed, uint64_t id);

#endif
