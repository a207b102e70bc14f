/* Arrays that grow by doubling. */
#ifndef RMC_CORE_BASE_ARRAY_H
#define RMC_CORE_BASE_ARRAY_H

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

/* Returns `items` with room for `count` of them, which is at least 1, and updates `*capacity`.
 * Returns NULL if there is no memory, and then changes nothing. */
static inline void *rmc_array_reserve(void *items, size_t *capacity, size_t count, size_t item_size)
{
    if (count <= *capacity)
        return items;

    size_t grown = *capacity + count;
    items = count <= PTRDIFF_MAX / 2 / item_size ? realloc(items, grown * item_size) : NULL;
    if (items != NULL)
        *capacity = grown;
    return items;
}

#endif
