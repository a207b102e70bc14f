/* What this node and the others receive on.
 *
 * This node tells every other of each of its subscriptions. A channel is ready once they have all
 * confirmed that, since by then each sender has fixed where this node's stream starts. */
#ifndef RMC_CORE_MEMBERSHIP_SUBSCRIPTIONS_H
#define RMC_CORE_MEMBERSHIP_SUBSCRIPTIONS_H

#include "core/membership/membership.h"

typedef struct rmc_subscription rmc_subscription_t;

/* This node's own, in subscriptions.c. */

/* `flags` are a SUBSCRIBE frame's, and `name` lives as long as the subscription. RMC_EVENT_READY
 * follows, unless every node has this number by implication. */
int rmc_subscription_create(rmc_membership_t *membership, rmc_channel_t *channel, const char *name,
                            uint32_t number, unsigned flags, rmc_subscription_t **out);
void rmc_subscription_destroy(rmc_subscription_t *subscription);

/* These give NULL if there is none. The second gives the first subscription for NULL. */
rmc_subscription_t *rmc_subscriptions_find(const rmc_membership_t *membership, uint32_t id);
rmc_subscription_t *rmc_subscriptions_next(const rmc_membership_t *membership,
                                           const rmc_subscription_t *subscription);

rmc_channel_t *rmc_subscription_channel(const rmc_subscription_t *subscription);
uint32_t rmc_subscription_number(const rmc_subscription_t *subscription);

/* In a tree: whether the subscription was ready before this node had heard of `member`. */
bool rmc_subscription_predates(const rmc_subscription_t *subscription,
                               const rmc_job_member_t *member);

/* Other nodes'. Each has come either over a link or through the view. */

struct rmc_remote_subscription {
    rmc_link_t *link;
    const rmc_job_member_t *member; /* if `link` is NULL */
    uint32_t id;
    uint32_t number;
    unsigned flags;
    const char *name;
    const void *place; /* for rmc_member_next_subscription */
};

/* These give NULL if the peer has told of no such subscription over its link. */
const rmc_remote_subscription_t *rmc_peer_subscription_named(const rmc_link_t *link,
                                                             const char *name);
const rmc_remote_subscription_t *rmc_peer_subscription_numbered(const rmc_link_t *link,
                                                                uint32_t number);

/* Whether the peer still has this subscription, however this node heard of it. */
bool rmc_peer_has_subscription(const rmc_link_t *link, uint32_t id);

/* Steps through a member's subscriptions, oldest first. Start with `*subscription` all zero. */
bool rmc_member_next_subscription(const rmc_job_member_t *member,
                                  rmc_remote_subscription_t *subscription);

/* `member` may be NULL. */
bool rmc_member_has_subscription(const rmc_job_member_t *member, uint32_t id);

#endif
