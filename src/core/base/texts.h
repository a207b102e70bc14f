/* A list of texts, as a setting holds. */
#ifndef RMC_CORE_BASE_TEXTS_H
#define RMC_CORE_BASE_TEXTS_H

#include <stddef.h>

typedef struct rmc_texts {
    char **items;
    size_t count;
} rmc_texts_t;

#endif
