/* What waits for a channel's window. The owner embeds an rmc_list_t in each entry, and flushes the
 * queue whenever the window may have opened. rmc_list_remove takes an entry out early.
 *
 * The services include this header too, so it must stay a container that needs no symbol of the
 * library. */
#ifndef RMC_CORE_BASE_WINDOW_QUEUE_H
#define RMC_CORE_BASE_WINDOW_QUEUE_H

#include "core/base/list.h"

/* An all-zero queue is empty. */
typedef struct rmc_window_queue {
    rmc_list_t entries;
} rmc_window_queue_t;

typedef enum rmc_entry_progress {
    RMC_ENTRY_DONE,    /* the entry leaves the queue */
    RMC_ENTRY_PARTIAL, /* the entry has more to write, after the other entries have had a turn */
    RMC_ENTRY_BLOCKED, /* nothing was written; the entry stays first */
} rmc_entry_progress_t;

/* Writes the entry's next message. */
typedef rmc_entry_progress_t (*rmc_entry_write_fn)(rmc_list_t *entry, void *arg);

/* Gets an entry that has left the queue, and may free it. */
typedef void (*rmc_entry_release_fn)(rmc_list_t *entry, void *arg);

static inline bool rmc_window_queue_is_empty(const rmc_window_queue_t *queue)
{
    return queue->entries.next == NULL || rmc_list_empty(&queue->entries);
}

/* Does nothing to an entry that is already queued. */
static inline void rmc_window_queue_push(rmc_window_queue_t *queue, rmc_list_t *entry)
{
    if (queue->entries.next == NULL)
        rmc_list_init(&queue->entries);
    rmc_list_append(&queue->entries, entry);
}

/* Writes entries in order, until the queue is empty or its first entry is blocked. */
static inline void rmc_window_queue_flush(rmc_window_queue_t *queue, rmc_entry_write_fn write_entry,
                                          rmc_entry_release_fn release, void *arg)
{
    while (!rmc_window_queue_is_empty(queue)) {
        rmc_entry_progress_t progress = write_entry(queue->entries.next, arg);
        if (progress == RMC_ENTRY_BLOCKED)
            return;
        rmc_list_t *entry = rmc_list_pop(&queue->entries, 0);
        if (progress == RMC_ENTRY_PARTIAL)
            rmc_list_append(&queue->entries, entry);
        else
            release(entry, arg);
    }
}

static inline void rmc_window_queue_clear(rmc_window_queue_t *queue, rmc_entry_release_fn release,
                                          void *arg)
{
    while (!rmc_window_queue_is_empty(queue))
        release(rmc_list_pop(&queue->entries, 0), arg);
}

#endif
