/* Frames that wait: the latest changes of the view, for nodes that have missed them, and requests
 * that have no way to the root yet. */
#include "core/membership/internal.h"

#include "core/base/array.h"

#include <stdlib.h>

/* A node that is further behind than this gets a copy of the view. */
#define CHANGES_MAX 1024U

#define HELD_MAX 65536U

int rmc_frame_list_add(rmc_frame_list_t *list, const rmc_frame_t *frame)
{
    if (list->count >= RMC_FRAME_BACKLOG_MAX)
        return RMC_ELIMIT;
    rmc_encoded_frame_t **frames = rmc_array_reserve(
        list->frames, &list->capacity, list->count + 1U, sizeof(rmc_encoded_frame_t *));
    if (frames == NULL)
        return RMC_ENOMEM;
    list->frames = frames;
    if ((list->frames[list->count] = rmc_encoded_frame_create(frame)) == NULL)
        return RMC_ENOMEM;
    list->count++;
    return 0;
}

void rmc_frame_list_clear(rmc_frame_list_t *list)
{
    for (uint32_t i = 0; i < list->count; i++)
        rmc_encoded_frame_unref(list->frames[i]);
    free(list->frames);
    *list = (rmc_frame_list_t){0};
}

rmc_logged_change_t *rmc_logged_change_create(const rmc_frame_t *change)
{
    rmc_logged_change_t *entry = malloc(sizeof *entry);
    rmc_encoded_frame_t *frame = rmc_encoded_frame_create(change);

    if (entry == NULL || frame == NULL) {
        free(entry);
        rmc_encoded_frame_unref(frame);
        return NULL;
    }
    *entry = (rmc_logged_change_t){.term = change->term, .view = change->view, .frame = frame};
    return entry;
}

void rmc_logged_change_destroy(rmc_logged_change_t *entry)
{
    rmc_list_remove(&entry->in_log);
    rmc_encoded_frame_unref(entry->frame);
    free(entry);
}

void rmc_change_log_append(rmc_membership_t *membership, rmc_logged_change_t *entry)
{
    rmc_list_append(&membership->change_log, &entry->in_log);
    rmc_change_log_trim(membership, rmc_excess(entry->view, CHANGES_MAX));
}

void rmc_change_log_trim(rmc_membership_t *membership, uint64_t view)
{
    RMC_LIST_EACH (rmc_logged_change_t, entry, &membership->change_log, in_log) {
        if (entry->view > view)
            return;
        rmc_logged_change_destroy(entry);
    }
}

bool rmc_change_log_has(const rmc_membership_t *membership, uint64_t term, uint64_t view)
{
    if (view == 0 || view >= membership->view.number)
        return view != 0 && view == membership->view.number && term == membership->view.term;
    RMC_LIST_EACH (rmc_logged_change_t, entry, &membership->change_log, in_log) {
        if (entry->view > view)
            return entry->view == view + 1 && entry->term == term;
    }
    return false;
}

void rmc_change_log_send(const rmc_membership_t *membership, rmc_link_t *link, uint64_t view)
{
    RMC_LIST_EACH (rmc_logged_change_t, entry, &membership->change_log, in_log) {
        if (entry->view > view)
            rmc_link_queue_encoded(link, entry->frame);
    }
}

void rmc_ask_root(rmc_membership_t *membership, const rmc_frame_t *request)
{
    rmc_frame_list_t *held = &membership->requests.held;

    /* A request that is dropped here will be made again. */
    if (membership->overlay.parent != NULL)
        rmc_link_queue_frame(membership->overlay.parent->link, request);
    else if (held->count < HELD_MAX)
        rmc_frame_list_add(held, request);
    membership->recheck = true;
}
