#include "config/config.h"

#include <stdlib.h>
#include <string.h>

struct rmc_config_block {
    struct rmc_config_block *next;
    max_align_t data[];
};

void *rmc_config_allocate(rmc_config_t *config, size_t size)
{
    struct rmc_config_block *block = calloc(1, sizeof(*block) + size);
    if (block == NULL)
        return NULL;
    block->next = config->blocks;
    config->blocks = block;
    return block->data;
}

char *rmc_config_copy_text(rmc_config_t *config, const char *text)
{
    size_t size = strlen(text) + 1;
    char *copy = rmc_config_allocate(config, size);
    return copy != NULL ? memcpy(copy, text, size) : NULL;
}

void rmc_config_fini(rmc_config_t *config)
{
    while (config->blocks != NULL) {
        struct rmc_config_block *block = config->blocks;
        config->blocks = block->next;
        free(block);
    }
    explicit_bzero(config, sizeof *config);
}
