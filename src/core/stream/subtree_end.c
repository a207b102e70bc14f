/* Taking a subtree apart, so that its receivers can be assigned again. */
#include "core/stream/internal.h"

#include <stdlib.h>

void rmc_fanout_unassign(rmc_fanout_t *fanout, rmc_fanout_receiver_t *receiver)
{
    if (rmc_list_empty(&fanout->unassigned))
        fanout->unassigned_least = receiver->known;
    rmc_progress_lower(&fanout->unassigned_least, &receiver->known);
    receiver->subtree = NULL;
    rmc_list_append(&fanout->unassigned, &receiver->in_list);
}

/* The subtrees that wait for a link to a member form a list. */
void rmc_subtree_stop_waiting(rmc_subtree_t *subtree)
{
    if (subtree->awaited == NULL)
        return;

    rmc_map_t *waiting = &subtree->fanout->stream->streams->waiting_subtrees;
    rmc_subtree_t *first = rmc_map_get(waiting, (uintptr_t)subtree->awaited);
    rmc_subtree_t **at = &first;
    while (*at != NULL && *at != subtree)
        at = &(*at)->next_waiting;
    *at = subtree->next_waiting;
    if (first != NULL)
        rmc_map_put(waiting, (uintptr_t)subtree->awaited, first);
    else
        rmc_map_remove(waiting, (uintptr_t)subtree->awaited, subtree);
    subtree->awaited = NULL;
}

void rmc_subtree_forget_hosts(const rmc_subtree_t *subtree)
{
    rmc_map_t *hosts = &subtree->fanout->subtrees_by_host;

    /* A removal may pull a later entry into its place. */
    for (uint32_t i = 0; i < hosts->capacity; i++) {
        while (hosts->entries[i].value == subtree)
            rmc_map_remove(hosts, hosts->entries[i].key, subtree);
    }
}

/* The observer gets a session of its own, and a loss event. */
static void give_up_observer(const rmc_fanout_t *fanout, rmc_fanout_receiver_t *observer)
{
    observer->evicted |= !observer->plain && observer->was_offered;
    observer->plain = true;
    observer->known.released = rmc_log_tail(fanout->stream->log);
}

void rmc_subtree_evict_observers(rmc_subtree_t *subtree)
{
    RMC_LIST_EACH (rmc_fanout_receiver_t, observer, &subtree->receivers, in_list)
        give_up_observer(subtree->fanout, observer);
    rmc_subtree_dissolve(subtree, &(rmc_frame_t){.flags = RMC_FLAG_REPARENT});
}

void rmc_subtree_dissolve(rmc_subtree_t *subtree, const rmc_frame_t *end)
{
    rmc_fanout_t *fanout = subtree->fanout;
    rmc_fanout_receiver_t *receiver;

    while ((receiver = RMC_LIST_POP(&subtree->receivers, rmc_fanout_receiver_t, in_list)) != NULL) {
        rmc_progress_raise(&receiver->known, rmc_subtree_progress(subtree));
        /* The log may have overtaken an observer that was waiting for its link. */
        if (rmc_fanout_receiver_observes(receiver) &&
            !rmc_send_stream_still_has(fanout->stream, receiver->known.released))
            give_up_observer(fanout, receiver);
        rmc_fanout_unassign(fanout, receiver);
    }
    if (!subtree->leaf)
        rmc_subtree_forget_hosts(subtree);
    if (subtree->session != NULL)
        rmc_receiver_state_dismiss(subtree->session, end);
    rmc_subtree_stop_waiting(subtree);
    rmc_list_remove(&subtree->in_fanout);
    free(subtree);
    rmc_fanout_plan(fanout);
}
