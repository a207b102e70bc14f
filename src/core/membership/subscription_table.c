/* What each member of a tree receives on. Subscriptions are flooded along the overlay. */
#include "core/base/names.h"
#include "core/membership/internal.h"

#include <stdlib.h>

/* A channel's name and number, kept once for all who receive on it. */
typedef struct topic {
    uint64_t key;
    uint32_t references;
    uint32_t number;
    char name[];
} topic_t;

typedef struct rmc_member_subscription {
    struct rmc_member_subscription *next;
    topic_t *topic;
    uint32_t id;
    unsigned flags;
    uint64_t ticket; /* the latest wave that had come by before it */
} entry_t;

static topic_t *ref_topic(rmc_tree_t *tree, const rmc_frame_t *frame)
{
    uint64_t key = rmc_hash_text(frame->name) + frame->number;
    topic_t *topic = rmc_map_get(&tree->view.topics, key);

    if (topic == NULL) {
        size_t size = strlen(frame->name) + 1;
        if ((topic = malloc(sizeof *topic + size)) == NULL ||
            rmc_map_put(&tree->view.topics, key, topic) != 0) {
            free(topic);
            return NULL;
        }
        *topic = (topic_t){.key = key, .number = frame->number};
        memcpy(topic->name, frame->name, size);
    }
    topic->references++;
    return topic;
}

static rmc_remote_subscription_t describe(const rmc_job_member_t *member, const entry_t *entry)
{
    return (rmc_remote_subscription_t){
        .member = member,
        .id = entry->id,
        .number = entry->topic->number,
        .flags = entry->flags,
        .name = entry->topic->name,
        .place = entry,
    };
}

bool rmc_member_next_subscription(const rmc_job_member_t *member,
                                  rmc_remote_subscription_t *subscription)
{
    const entry_t *last = subscription->place;
    const entry_t *next = last != NULL ? last->next : member->subscriptions;

    if (next != NULL)
        *subscription = describe(member, next);
    return next != NULL;
}

bool rmc_member_has_subscription(const rmc_job_member_t *member, uint32_t id)
{
    for (const entry_t *at = member != NULL ? member->subscriptions : NULL; at; at = at->next) {
        if (at->id == id)
            return true;
    }
    return false;
}

/* The place of that subscription, or else the end of the list. */
static entry_t **find(rmc_job_member_t *member, uint32_t id)
{
    entry_t **at = &member->subscriptions;
    while (*at != NULL && (*at)->id != id)
        at = &(*at)->next;
    return at;
}

static void remove_entry(rmc_tree_t *tree, const rmc_job_member_t *member, entry_t **at)
{
    entry_t *entry = *at;
    rmc_remote_subscription_t subscription = describe(member, entry);

    *at = entry->next;
    tree->membership->ops->on_unsubscribed(tree->membership->links, &subscription);
    if (--entry->topic->references == 0) {
        rmc_map_remove(&tree->view.topics, entry->topic->key, entry->topic);
        free(entry->topic);
    }
    free(entry);
}

static rmc_frame_t to_flooded_frame(const rmc_membership_t *membership, const rmc_frame_t *own)
{
    rmc_frame_t frame = *own;

    frame.kind = own->kind == RMC_FRAME_SUBSCRIBE ? RMC_FRAME_MEMBER_SUBSCRIBE
                                                  : RMC_FRAME_MEMBER_UNSUBSCRIBE;
    frame.member.incarnation = rmc_own_name(membership->ctx)->incarnation;
    return frame;
}

void rmc_subscription_table_publish(rmc_tree_t *tree, const rmc_frame_t *frame)
{
    rmc_frame_t flooded = to_flooded_frame(tree->membership, frame);

    rmc_overlay_flood(tree, NULL, &flooded);
    tree->waves.has_news = true;
}

static void send_subscriptions_of(rmc_peer_t *peer, const rmc_job_member_t *member)
{
    for (const entry_t *at = member->subscriptions; at != NULL; at = at->next) {
        /* Once a later wave has been given back, the subscription may have become ready. */
        bool may_be_ready = at->ticket < peer->membership->tree->waves.given_ticket;
        rmc_frame_t frame = {
            .kind = RMC_FRAME_MEMBER_SUBSCRIBE,
            .flags = (uint8_t)(at->flags | (may_be_ready ? RMC_FLAG_OWED : 0U)),
            .member = member->record,
            .subscription = at->id,
            .number = at->topic->number,
        };
        memcpy(frame.name, at->topic->name, strlen(at->topic->name) + 1);
        rmc_link_queue_frame(peer->link, &frame);
    }
}

void rmc_subscription_table_send_all(rmc_peer_t *peer)
{
    rmc_membership_t *membership = peer->membership;

    RMC_LIST_EACH (rmc_subscription_t, own, &membership->subscriptions.all, in_membership) {
        rmc_frame_t frame;
        if (!rmc_subscription_describe(own, &frame))
            continue;
        frame = to_flooded_frame(membership, &frame);
        rmc_link_queue_frame(peer->link, &frame);
    }
    RMC_LIST_EACH (rmc_job_member_t, member, &membership->tree->view.members, in_view) {
        if (member != peer->member)
            rmc_link_queue_frame(
                peer->link, &(rmc_frame_t){.kind = RMC_FRAME_MEMBER, .member = member->record});
        /* The peer's own subscriptions go too, in case the news of their end was lost. */
        send_subscriptions_of(peer, member);
    }
}

/* The peer has passed on a subscription that has since been closed. */
static void correct(rmc_peer_t *peer, const rmc_frame_t *stale)
{
    rmc_frame_t frame = *stale;

    frame.kind = RMC_FRAME_MEMBER_UNSUBSCRIBE;
    rmc_link_queue_frame(peer->link, &frame);
}

int rmc_subscription_table_on_subscribe(rmc_peer_t *peer, const rmc_frame_t *frame)
{
    rmc_membership_t *membership = peer->membership;
    rmc_tree_t *tree = membership->tree;
    rmc_job_member_t *member = rmc_view_get(membership, &frame->member.incarnation);
    rmc_frame_t news = *frame;

    if (!rmc_name_is_valid(frame->name))
        return RMC_EPROTO;
    if (rmc_record_id(&frame->member) == rmc_own_id(membership->ctx) &&
        rmc_map_get(&membership->subscriptions.by_id, frame->subscription) == NULL)
        correct(peer, frame);
    entry_t **at = member != NULL ? find(member, frame->subscription) : NULL;
    if (at == NULL || *at != NULL)
        return 0;
    /* Every path brings a member's subscriptions in order, so an older one has been closed. */
    if (member->has_subscribed &&
        !rmc_serial_after(frame->subscription, member->last_subscription)) {
        correct(peer, frame);
        return 0;
    }

    entry_t *entry = malloc(sizeof *entry);
    topic_t *topic = entry != NULL ? ref_topic(tree, frame) : NULL;
    if (topic == NULL) {
        free(entry);
        return RMC_ENOMEM;
    }
    *entry = (entry_t){NULL, topic, frame->subscription, frame->flags & ~(unsigned)RMC_FLAG_OVERRUN,
                       tree->waves.ticket};
    *at = entry;
    member->has_subscribed = true;
    member->last_subscription = frame->subscription;
    rmc_overlay_flood(tree, peer, &news);

    rmc_remote_subscription_t subscription = describe(member, entry);
    membership->ops->on_subscribed(membership->links, &subscription);
    return 0;
}

void rmc_subscription_table_on_unsubscribe(rmc_peer_t *peer, const rmc_frame_t *frame)
{
    rmc_tree_t *tree = peer->membership->tree;
    rmc_job_member_t *member = rmc_view_get(peer->membership, &frame->member.incarnation);
    entry_t **at = member != NULL ? find(member, frame->subscription) : NULL;
    rmc_frame_t news = *frame;

    if (at == NULL || *at == NULL)
        return;
    rmc_overlay_flood(tree, peer, &news);
    remove_entry(tree, member, at);
}

void rmc_subscription_table_forget(rmc_tree_t *tree, rmc_job_member_t *member)
{
    while (member->subscriptions != NULL)
        remove_entry(tree, member, &member->subscriptions);
}
