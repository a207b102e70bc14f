/* Agreed channels: every member gets the same messages and views in the same order.
 *
 * A channel is agreed if the config gives it "order": "agreed", or if it is opened here. All other
 * calls are those of any channel. docs/agreed.md is the manual. */
#ifndef RMCAST_AGREED_H
#define RMCAST_AGREED_H

#include <rmcast/channel.h>
#include <rmcast/dss.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The most members that an rmc_view_t lists. A channel may have more: see rmc_channel_members. */
#define RMC_VIEW_MAX 64

/* The most voters that a config may name. */
#define RMC_VOTERS_MAX 15

typedef struct rmc_view_member {
    rmc_name_t name; /* as of when it joined */
    bool joined;     /* with this view */
    bool receives;
} rmc_view_member_t;

/* Who the members are from one place in the order on. Every member gets the same. */
typedef struct rmc_view {
    uint64_t number;
    bool fresh;     /* nobody had the state, so it starts anew from one member's */
    uint32_t count; /* of those listed here */
    rmc_view_member_t members[RMC_VIEW_MAX]; /* in the order of joining */
    uint32_t total;                          /* of all members */
} rmc_view_t;

/* The member that heads the program. It changes only with a view, when the last one has gone. */
typedef struct rmc_leader {
    rmc_name_t name;
    uint64_t term; /* higher for each new leader: what it commands should refuse a lower term */
    bool is_self;
} rmc_leader_t;

/* How a member that joins gets the state that the others have built from earlier messages. Both run
 * as callbacks, just ahead of the RMC_EVENT_VIEW that they are for. If either returns an error,
 * the joiner gets RMC_EVENT_ERROR and leaves. */
typedef struct rmc_state_ops {
    /* At one of the members: packs all of the state. */
    int (*save)(rmc_channel_t *channel, rmc_buffer_t *state, void *arg);
    /* At the joiner: replaces all of its state. `state` is valid during the call. */
    int (*load)(rmc_channel_t *channel, rmc_buffer_t *state, void *arg);
    void *arg;
} rmc_state_ops_t;

/* As rmc_channel_open. `state` is copied, and may be NULL; otherwise `direction` includes RMC_RECV.
 *   RMC_EINVAL  with `observer`, `replay` or `history_size`
 *   RMC_EEXIST  it is open already, and is not agreed or `state` is given */
RMC_API int rmc_channel_open_agreed_sized(rmc_node_t *node, const char *name, unsigned direction,
                                          const rmc_channel_opts_t *opts,
                                          const rmc_state_ops_t *state, size_t state_size,
                                          rmc_channel_t **out);
static inline int rmc_channel_open_agreed(rmc_node_t *node, const char *name, unsigned direction,
                                          const rmc_channel_opts_t *opts,
                                          const rmc_state_ops_t *state, rmc_channel_t **out)
{
    return rmc_channel_open_agreed_sized(node, name, direction, opts, state, sizeof *state, out);
}

/* The view of the latest RMC_EVENT_VIEW, and so of the message that is being delivered.
 * RMC_ENOENT: there has been none. RMC_EINVAL: the channel is not agreed. */
RMC_API int rmc_channel_view_sized(rmc_channel_t *channel, rmc_view_t *view, size_t size);
static inline int rmc_channel_view(rmc_channel_t *channel, rmc_view_t *view)
{
    return rmc_channel_view_sized(channel, view, sizeof *view);
}

/* Gives the first `capacity` members of that view, and returns how many it has. Errors as above. */
RMC_API int rmc_channel_members(rmc_channel_t *channel, rmc_view_member_t *members,
                                size_t capacity);

/* The leader of that view. Errors as above, and RMC_ENOQUORUM after RMC_EVENT_QUORUM or
 * RMC_EVENT_LOSS has said that the channel has stopped here, until it goes on. */
RMC_API int rmc_channel_leader_sized(rmc_channel_t *channel, rmc_leader_t *leader, size_t size);
static inline int rmc_channel_leader(rmc_channel_t *channel, rmc_leader_t *leader)
{
    return rmc_channel_leader_sized(channel, leader, sizeof *leader);
}

/* Gives the first `capacity` of the members that vote just now, which is no part of a view, and
 * returns how many do. RMC_ENOENT: this node is no member. */
RMC_API int rmc_channel_voters(rmc_channel_t *channel, rmc_name_t *names, size_t capacity);

/* Founds a stopped channel anew with the nodes that this one reaches, and does not wait for that.
 * The caller vouches that the missing voters are dead. If they are not, the channel has two
 * histories until the sides meet, and this one's then prevails.
 *   RMC_EEXIST  the channel is running, or being founded, in reach of this node */
RMC_API int rmc_channel_refound(rmc_channel_t *channel);

/* The member that orders messages just now, which is no part of a view. RMC_ENOQUORUM: none. */
RMC_API int rmc_channel_orderer(rmc_channel_t *channel, rmc_name_t *name);

#ifdef __cplusplus
}
#endif

#endif
