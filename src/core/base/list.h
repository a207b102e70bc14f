/* Intrusive circular lists. An all-zero entry is on no list. */
#ifndef RMC_CORE_BASE_LIST_H
#define RMC_CORE_BASE_LIST_H

#include "core/base/base.h"

typedef struct rmc_list {
    struct rmc_list *next, *prev;
} rmc_list_t;

static inline void rmc_list_init(rmc_list_t *list)
{
    list->next = list->prev = list;
}

static inline bool rmc_list_empty(const rmc_list_t *list)
{
    return list->next == list;
}

static inline bool rmc_listed(const rmc_list_t *entry)
{
    return entry->next != NULL;
}

/* Does nothing to an entry that is already on a list. */
static inline void rmc_list_append(rmc_list_t *list, rmc_list_t *entry)
{
    if (rmc_listed(entry))
        return;
    *entry = (rmc_list_t){.next = list, .prev = list->prev};
    list->prev->next = entry;
    list->prev = entry;
}

/* `next` is an entry, or the list itself to insert at the end. */
static inline void rmc_list_insert_before(rmc_list_t *next, rmc_list_t *entry)
{
    rmc_list_append(next, entry);
}

/* Does nothing to an entry that is on no list. */
static inline void rmc_list_remove(rmc_list_t *entry)
{
    if (!rmc_listed(entry))
        return;
    entry->prev->next = entry->next;
    entry->next->prev = entry->prev;
    *entry = (rmc_list_t){0};
}

/* Moves every entry of `from` to the end of `list`. */
static inline void rmc_list_splice(rmc_list_t *list, rmc_list_t *from)
{
    if (rmc_list_empty(from))
        return;
    from->next->prev = list->prev;
    from->prev->next = list;
    list->prev->next = from->next;
    list->prev = from->prev;
    rmc_list_init(from);
}

/* clang's analyzer cannot know that an entry's neighbours point back at it, and would report a
 * removed and freed entry as still on its list. So the analyzer sees only a declaration. */
#ifdef __clang_analyzer__
void *rmc_list_owner(const rmc_list_t *list, rmc_list_t *entry, size_t offset);
#else
static inline void *rmc_list_owner(const rmc_list_t *list, rmc_list_t *entry, size_t offset)
{
    return entry == list ? NULL : (char *)entry - offset;
}
#endif

static inline void *rmc_list_pop(rmc_list_t *list, size_t offset)
{
    rmc_list_t *first = list->next;
    if (first == list)
        return NULL;
    list->next = first->next;
    list->next->prev = list;
    *first = (rmc_list_t){0};
    return (char *)first - offset;
}

/* These give NULL at the end of the list. */
#define RMC_LIST_FIRST(list, type, member)                                                         \
    ((type *)rmc_list_owner((list), (list)->next, offsetof(type, member)))
#define RMC_LIST_NEXT(list, item, type, member)                                                    \
    ((type *)rmc_list_owner((list), (item)->member.next, offsetof(type, member)))
#define RMC_LIST_POP(list, type, member) ((type *)rmc_list_pop((list), offsetof(type, member)))

/* Returns the struct that holds the entry `*ahead`, and advances `*ahead`. */
static inline void *rmc_list_step(const rmc_list_t *list, void **ahead, size_t offset)
{
    rmc_list_t *entry = *ahead;
    *ahead = entry->next;
    return rmc_list_owner(list, entry, offset);
}

/* The body may remove or free `item`, but no other entry. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define RMC_LIST_EACH(type, item, list, member)                                                    \
    for (type * item, **item##_ahead = (type **)(void *[]){(list)->next};                          \
         (item = rmc_list_step((list), (void **)item##_ahead, offsetof(type, member))) != NULL;)
// NOLINTEND(bugprone-macro-parentheses)

#endif
