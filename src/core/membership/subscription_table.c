/* What each member receives on. */
#include "core/membership/internal.h"

#include <stdlib.h>

typedef enum topic_key { BY_NAME, BY_NUMBER, TOPIC_KEYS } topic_key_t;

/* A channel's name and number, kept once for all who receive on it. Members may pair a name with
 * different numbers, or a number with different names, so each key leads to a chain of topics. */
typedef struct topic {
    rmc_list_t entries;
    struct topic *next[TOPIC_KEYS];
    uint32_t number;
    char name[];
} topic_t;

typedef struct rmc_member_subscription {
    rmc_list_t in_topic;
    rmc_job_member_t *member;
    topic_t *topic;
    uint32_t id;
    uint8_t flags;
    bool marked;
    rmc_note_t note[]; /* one, with RMC_FLAG_NOTE */
} entry_t;

static rmc_map_t *map_for(rmc_view_state_t *view, topic_key_t key)
{
    return key == BY_NAME ? &view->topics_by_name : &view->topics_by_number;
}

static uint64_t value_of(const topic_t *topic, topic_key_t key)
{
    return key == BY_NAME ? rmc_hash_text(topic->name) : topic->number;
}

static topic_key_t key_count(const topic_t *topic)
{
    return topic->number == RMC_CHANNEL_UNNUMBERED ? BY_NUMBER : TOPIC_KEYS;
}

static void destroy_topic(rmc_view_state_t *view, topic_t *topic)
{
    for (topic_key_t key = BY_NAME; key < key_count(topic); key++) {
        topic_t *first = rmc_map_get(map_for(view, key), value_of(topic, key));
        topic_t **at = &first;
        while (*at != NULL && *at != topic)
            at = &(*at)->next[key];
        if (*at != NULL)
            *at = topic->next[key];
        if (first != NULL)
            rmc_map_put(map_for(view, key), value_of(topic, key), first);
        else
            rmc_map_remove(map_for(view, key), value_of(topic, key), topic);
    }
    free(topic);
}

static topic_t *find_or_create_topic(rmc_view_state_t *view, const rmc_frame_t *change)
{
    topic_t *topic = rmc_map_get(&view->topics_by_name, rmc_hash_text(change->name));
    size_t size = strlen(change->name) + 1;

    while (topic != NULL && topic->number != change->number)
        topic = topic->next[BY_NAME];
    if (topic != NULL || (topic = malloc(sizeof *topic + size)) == NULL)
        return topic;

    *topic = (topic_t){.number = change->number};
    rmc_list_init(&topic->entries);
    memcpy(topic->name, change->name, size);
    for (topic_key_t key = BY_NAME; key < key_count(topic); key++) {
        topic->next[key] = rmc_map_get(map_for(view, key), value_of(topic, key));
        if (rmc_map_put(map_for(view, key), value_of(topic, key), topic) != 0) {
            destroy_topic(view, topic);
            return NULL;
        }
    }
    return topic;
}

static rmc_remote_subscription_t describe(const entry_t *entry)
{
    return (rmc_remote_subscription_t){
        entry->member, entry->id,          entry->topic->number,
        entry->flags,  entry->topic->name, entry->flags & RMC_FLAG_NOTE ? entry->note : NULL};
}

/* Where the subscription is among the member's, or would be. */
static uint32_t index_of(const rmc_job_member_t *member, uint32_t id)
{
    uint32_t first = 0;

    for (uint32_t end = member->subscription_count; first < end;) {
        uint32_t middle = first + (end - first) / 2;
        if (rmc_serial_after(id, member->subscriptions[middle]->id))
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

static entry_t *find(const rmc_job_member_t *member, uint32_t id)
{
    uint32_t index = index_of(member, id);
    bool found = index < member->subscription_count && member->subscriptions[index]->id == id;
    return found ? member->subscriptions[index] : NULL;
}

static void tell(rmc_membership_t *membership, const entry_t *entry, unsigned flags)
{
    rmc_remote_subscription_t subscription = describe(entry);

    subscription.flags |= flags;
    if (entry->member->introduced)
        membership->ops->on_subscribed(membership->links, &subscription);
}

bool rmc_subscription_table_lacks_note(const rmc_job_member_t *member, const rmc_frame_t *frame)
{
    const entry_t *entry = find(member, frame->subscription);

    return entry != NULL && (entry->flags & RMC_FLAG_NOTE) &&
           rmc_serial_after(frame->note.version, entry->note->version);
}

int rmc_subscription_table_add(rmc_membership_t *membership, rmc_job_member_t *member,
                               const rmc_frame_t *change, unsigned flags)
{
    uint32_t count = member->subscription_count;
    uint32_t index = index_of(member, change->subscription);
    size_t note_size = change->flags & RMC_FLAG_NOTE ? sizeof change->note : 0;
    entry_t *entry = find(member, change->subscription);

    if (entry != NULL && (entry->flags & RMC_FLAG_NOTE))
        memcpy(entry->note, &change->note, note_size);
    if (entry != NULL)
        return 0;
    /* The array doubles whenever the count is a power of two. */
    if ((count & (count - 1)) == 0) {
        entry_t **grown =
            realloc(member->subscriptions, rmc_max(1, 2 * (uint64_t)count) * sizeof(entry_t *));
        if (grown == NULL)
            return RMC_ENOMEM;
        member->subscriptions = grown;
    }
    entry = malloc(sizeof *entry + note_size);
    topic_t *topic = entry != NULL ? find_or_create_topic(&membership->view, change) : NULL;
    if (topic == NULL) {
        free(entry);
        return RMC_ENOMEM;
    }
    *entry = (entry_t){.member = member,
                       .topic = topic,
                       .id = change->subscription,
                       .flags = change->flags & (uint8_t)~RMC_FLAG_CONTESTED};
    memcpy(entry->note, &change->note, note_size);
    rmc_list_append(&topic->entries, &entry->in_topic);
    memmove(&member->subscriptions[index + 1], &member->subscriptions[index],
            (member->subscription_count++ - index) * sizeof(entry_t *));
    member->subscriptions[index] = entry;
    tell(membership, entry, flags);
    return 0;
}

void rmc_subscription_table_remove(rmc_membership_t *membership, rmc_job_member_t *member,
                                   uint32_t id)
{
    entry_t *entry = find(member, id);
    if (entry == NULL)
        return;

    rmc_remote_subscription_t subscription = describe(entry);
    uint32_t index = index_of(member, id);
    memmove(&member->subscriptions[index], &member->subscriptions[index + 1],
            (--member->subscription_count - index) * sizeof(entry_t *));
    rmc_list_remove(&entry->in_topic);
    if (member->introduced)
        membership->ops->on_unsubscribed(membership->links, &subscription);
    if (rmc_list_empty(&entry->topic->entries))
        destroy_topic(&membership->view, entry->topic);
    free(entry);
}

void rmc_subscription_table_introduce(rmc_membership_t *membership, rmc_job_member_t *member,
                                      unsigned flags)
{
    for (uint32_t i = 0; i < member->subscription_count; i++)
        tell(membership, member->subscriptions[i], flags);
}

void rmc_subscription_table_mark(rmc_job_member_t *member, uint32_t id)
{
    entry_t *entry = find(member, id);
    if (entry != NULL)
        entry->marked = true;
}

void rmc_subscription_table_sweep(rmc_membership_t *membership, rmc_job_member_t *member)
{
    for (uint32_t i = member->subscription_count; i-- > 0;) {
        entry_t *entry = member->subscriptions[i];
        if (entry->marked)
            entry->marked = false;
        else
            rmc_subscription_table_remove(membership, member, entry->id);
    }
    if (member->subscription_count == 0) {
        free(member->subscriptions);
        member->subscriptions = NULL;
    }
}

rmc_frame_t rmc_subscription_frame(const rmc_incarnation_t *member,
                                   const rmc_remote_subscription_t *subscription)
{
    rmc_frame_t frame = {
        .kind = RMC_FRAME_SUBSCRIBE,
        .flags = (uint8_t)subscription->flags,
        .member.incarnation = *member,
        .subscription = subscription->id,
        .number = subscription->number,
    };
    memcpy(frame.name, subscription->name, strlen(subscription->name) + 1);
    if (subscription->note != NULL)
        frame.note = *subscription->note;
    return frame;
}

void rmc_subscribers_visit(const rmc_membership_t *membership, const char *name, uint32_t number,
                           void (*visit)(const rmc_remote_subscription_t *subscription, void *arg),
                           void *arg)
{
    const topic_t *first[TOPIC_KEYS] = {
        rmc_map_get(&membership->view.topics_by_name, rmc_hash_text(name)),
        rmc_map_get(&membership->view.topics_by_number, number)};

    for (topic_key_t key = BY_NAME; key < TOPIC_KEYS; key++) {
        for (const topic_t *topic = first[key]; topic != NULL; topic = topic->next[key]) {
            if (key == BY_NUMBER && strcmp(topic->name, name) == 0)
                continue;
            RMC_LIST_EACH (entry_t, entry, &topic->entries, in_topic) {
                rmc_remote_subscription_t subscription = describe(entry);
                if (entry->member->introduced)
                    visit(&subscription, arg);
            }
        }
    }
}

bool rmc_member_subscription_at(const rmc_job_member_t *member, uint32_t index,
                                rmc_remote_subscription_t *subscription)
{
    if (index < member->subscription_count)
        *subscription = describe(member->subscriptions[index]);
    return index < member->subscription_count;
}

/* A member may have thousands of channels, or a channel thousands of members. The search goes
 * through both lists at once, and ends with the shorter. */
const rmc_note_t *rmc_member_find_note(const rmc_membership_t *membership,
                                       const rmc_job_member_t *member, const char *name)
{
    const topic_t *topic = rmc_map_get(&membership->view.topics_by_name, rmc_hash_text(name));

    for (; topic != NULL; topic = topic->next[BY_NAME]) {
        uint32_t index = 0;
        RMC_LIST_EACH (entry_t, entry, &topic->entries, in_topic) {
            if (index == member->subscription_count)
                break;
            const entry_t *own = member->subscriptions[index++];
            const entry_t *found = entry->member == member ? entry
                                   : own->topic == topic   ? own
                                                           : NULL;
            if (found != NULL && (found->flags & RMC_FLAG_NOTE))
                return found->note;
        }
    }
    return NULL;
}

bool rmc_member_has_subscription(const rmc_job_member_t *member, uint32_t id)
{
    return member != NULL && find(member, id) != NULL;
}

bool rmc_member_has_like(const rmc_job_member_t *member, const rmc_frame_t *request)
{
    for (uint32_t i = 0; i < member->subscription_count; i++) {
        const entry_t *entry = member->subscriptions[i];
        if (strcmp(entry->topic->name, request->name) == 0 &&
            rmc_flags_are_senders(entry->flags) == rmc_flags_are_senders(request->flags))
            return true;
    }
    return false;
}
