/* An agreed channel, as the layer above uses it. The channel has no stream of its own: the engine
 * runs a replica that orders its messages. Every function here runs inside a public call, and takes
 * the engine's lock by itself. */
#ifndef RMC_AGREED_AGREED_H
#define RMC_AGREED_AGREED_H

#include "agreed/replicas.h"
#include "channels/channel.h"

#include <rmcast/agreed.h>

typedef struct rmc_agreed rmc_agreed_t;

/* How an agreed channel takes the engine's lock. None of these waits or runs a callback. */
typedef struct rmc_agreed_node_ops {
    /* With these two the engine's time is set, and the engine may be given work. */
    void (*lock)(rmc_node_t *node);
    void (*unlock)(rmc_node_t *node);
    /* With these two neither holds. */
    void (*lock_passive)(rmc_node_t *node);
    void (*unlock_passive)(rmc_node_t *node);
    /* Under `lock`, after a send: runs the engine, unless more sends are likely to follow at once
     * and the send is not `urgent`. Returns whether it did. */
    bool (*transmit)(rmc_node_t *node, bool urgent);
} rmc_agreed_node_ops_t;

typedef struct rmc_agreed_node {
    const rmc_agreed_node_ops_t *ops;
    rmc_replicas_t *replicas;
    uint64_t dead_after_ns;
} rmc_agreed_node_t;

/* NULL unless the channel is an agreed one. */
static inline rmc_agreed_t *rmc_agreed_of(const rmc_channel_t *channel)
{
    return rmc_channel_is_agreed(channel) ? (rmc_agreed_t *)channel->delivery_source : NULL;
}

/* Makes a new channel an agreed one. `state` may be NULL. */
int rmc_agreed_create(rmc_channel_t *channel, const rmc_agreed_node_t *node,
                      const rmc_channel_settings_t *settings, const rmc_state_ops_t *state,
                      unsigned direction);
int rmc_agreed_add_direction(rmc_agreed_t *agreed, unsigned direction,
                             const rmc_channel_settings_t *settings);
/* Takes the next step of an orderly close. Returns whether nothing is left to wait for. */
bool rmc_agreed_prepare_close(rmc_agreed_t *agreed);
/* Leaves at once, settles the channel's completions, and frees `agreed`. */
void rmc_agreed_shut(rmc_agreed_t *agreed);

/* RMC_EAGAIN: the window is full. After a `last_try`, RMC_EVENT_WRITABLE follows. */
int rmc_agreed_check_window(rmc_agreed_t *agreed, bool last_try);

/* Sends `size` bytes, whatever the window. `write` is called with the place for them, under the
 * engine's lock. */
typedef void (*rmc_agreed_write_fn)(const void *source, uint8_t *payload, size_t size);
int rmc_agreed_send(rmc_agreed_t *agreed, rmc_tag_t tag, rmc_payload_kind_t kind, size_t size,
                    rmc_agreed_write_fn write, const void *source);

/* The program is waiting for its messages before `end_seq` to be settled. */
void rmc_agreed_await(rmc_agreed_t *agreed, uint64_t end_seq);
/* Adds the members, and expected ranks, that have yet to consume some of this node's messages. */
void rmc_agreed_name_behind(const rmc_agreed_t *agreed, rmc_names_t *names);
int rmc_agreed_evict(rmc_agreed_t *agreed, const rmc_name_t *member);
int rmc_agreed_refound(rmc_agreed_t *agreed);

/* As of the last round. */
typedef struct rmc_agreed_status {
    uint64_t max_length; /* of a message */
    uint32_t senders, receivers;
    int failure; /* the error that made this node leave the channel, or 0 */
    bool has_window;
} rmc_agreed_status_t;

rmc_agreed_status_t rmc_agreed_status(const rmc_agreed_t *agreed);

/* These answer the public calls of the same names. */
int rmc_agreed_view(const rmc_agreed_t *agreed, rmc_view_t *view);
int rmc_agreed_members(const rmc_agreed_t *agreed, rmc_view_member_t *members, size_t capacity);
int rmc_agreed_leader(const rmc_agreed_t *agreed, rmc_leader_t *leader);
int rmc_agreed_voters(const rmc_agreed_t *agreed, rmc_name_t *names, size_t capacity);
int rmc_agreed_orderer(const rmc_agreed_t *agreed, rmc_name_t *name);

#endif
