/* What this node and the others receive on.
 *
 * Each subscription is a change of the view. A channel is ready once every member has that change,
 * since by then each sender has fixed where this node's stream starts. A member that lacks it knows
 * that it is behind, and keeps its logs. */
#ifndef RMC_CORE_MEMBERSHIP_SUBSCRIPTIONS_H
#define RMC_CORE_MEMBERSHIP_SUBSCRIPTIONS_H

#include "core/membership/membership.h"

typedef struct rmc_subscription rmc_subscription_t;

/* A subscription, as a sender sees it. */
struct rmc_remote_subscription {
    rmc_job_member_t *member; /* NULL: it is this node's own */
    uint32_t id;
    uint32_t number;
    unsigned flags;
    const char *name;
    const rmc_note_t *note; /* NULL: it has none */
};

/* This node's own, in subscriptions.c. */

/* `flags` are a SUBSCRIBE frame's, and `name` lives as long as the subscription. RMC_EVENT_READY
 * follows, unless every node has this number by implication. */
int rmc_subscription_create(rmc_membership_t *membership, rmc_channel_t *channel, const char *name,
                            uint32_t number, unsigned flags, rmc_subscription_t **out);
void rmc_subscription_destroy(rmc_subscription_t *subscription);

/* For a subscription with RMC_FLAG_NOTE, which needs a first call at once: puts RMC_NOTE_SIZE bytes
 * in every node's view, in place of the last. */
void rmc_subscription_set_note(rmc_subscription_t *subscription, const uint8_t *bytes);

/* These give NULL if there is none. The second gives the first subscription for NULL. */
rmc_subscription_t *rmc_subscriptions_find(const rmc_membership_t *membership, uint32_t id);
rmc_subscription_t *rmc_subscriptions_next(const rmc_membership_t *membership,
                                           const rmc_subscription_t *subscription);

/* Whether this node's view has the subscription yet. */
bool rmc_subscription_is_listed(const rmc_subscription_t *subscription);
bool rmc_subscription_is_ready(const rmc_subscription_t *subscription);
rmc_channel_t *rmc_subscription_channel(const rmc_subscription_t *subscription);
rmc_remote_subscription_t rmc_subscription_describe(const rmc_subscription_t *subscription);

/* Whether the messages before the start of the offer count as lost. A subscription becomes ready
 * only once the senders that it knows have heard of it, or are keeping their logs. That does not
 * hold for a sender that has heard of it from another root. */
bool rmc_subscription_is_owed(const rmc_subscription_t *subscription,
                              const rmc_job_member_t *sender, const rmc_frame_t *offer);

/* Other members', in subscription_table.c. */

/* Visits each that has the name, or the number unless that is RMC_CHANNEL_UNNUMBERED. */
void rmc_subscribers_visit(const rmc_membership_t *membership, const char *name, uint32_t number,
                           void (*visit)(const rmc_remote_subscription_t *subscription, void *arg),
                           void *arg);

/* Gives the member's `index`th subscription, oldest first. Returns whether it has that many. */
bool rmc_member_subscription_at(const rmc_job_member_t *member, uint32_t index,
                                rmc_remote_subscription_t *subscription);

/* The note on the member's subscription to that channel, or NULL. */
const rmc_note_t *rmc_member_find_note(const rmc_membership_t *membership,
                                       const rmc_job_member_t *member, const char *name);

/* `member` may be NULL. */
bool rmc_member_has_subscription(const rmc_job_member_t *member, uint32_t id);
/* Whether the member has a subscription of the request's name and direction. */
bool rmc_member_has_like(const rmc_job_member_t *member, const rmc_frame_t *request);

/* Whether the peer, which may be this node, still has the subscription. */
bool rmc_peer_has_subscription(const rmc_link_t *link, uint32_t id);

/* Subscriptions that a sender cannot serve, in clash.c. */

/* Whether a subscription that has this name or this number differs in the other. A name of digits
 * agrees with any name. */
bool rmc_subscription_clashes(const rmc_remote_subscription_t *subscription, const char *name,
                              uint32_t number);

/* Raises an error on the sender's `channel`, and has the member raise one. With `in_delivery`, only
 * one of the two channels is a latest channel. */
void rmc_subscription_report_clash(rmc_membership_t *membership,
                                   const rmc_remote_subscription_t *subscription,
                                   rmc_channel_t *channel, bool in_delivery);
void rmc_subscriptions_on_clash(const rmc_link_t *link, const rmc_frame_t *clash);

#endif
