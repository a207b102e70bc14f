/* Public structs that gain fields at their ends, in the size that the program was built with. */
#ifndef RMC_CORE_BASE_SIZED_H
#define RMC_CORE_BASE_SIZED_H

#include <stdint.h>
#include <string.h>

/* Lays the program's struct over `own`, which holds the defaults. Returns NULL, or the problem. */
static inline const char *rmc_sized_read(void *own, size_t own_size, const void *given, size_t size)
{
    if (size == 0 || size % sizeof(void *) != 0)
        return "struct_size is not set: start from the options' INIT macro or init function";
    if (size > own_size)
        return "the program was built with headers that are newer than this library";
    memcpy(own, given, size);
    return NULL;
}

/* Fills the program's struct. Fields that this library lacks become zero. */
static inline void rmc_sized_write(void *out, size_t size, const void *own, size_t own_size)
{
    memcpy(memset(out, 0, size), own, size < own_size ? size : own_size);
}

/* The same two for options, whose first field is their size. `given` may be NULL. */
static inline const char *rmc_opts_read(void *own, size_t own_size, const void *given)
{
    uint32_t size;

    if (given == NULL)
        return NULL;
    memcpy(&size, given, sizeof size);
    const char *problem = rmc_sized_read(own, own_size, given, size);
    memcpy(own, &(uint32_t){(uint32_t)own_size}, sizeof size);
    return problem;
}

static inline void rmc_opts_write(void *out, size_t size, const void *own, size_t own_size)
{
    rmc_sized_write(out, size, own, own_size);
    memcpy(out, &(uint32_t){(uint32_t)size}, sizeof(uint32_t));
}

#endif
