/* Puts together a message that came in several records. All zero when unused. */
#ifndef RMC_CHANNELS_ASSEMBLY_H
#define RMC_CHANNELS_ASSEMBLY_H

#include "core/base/base.h"

typedef struct rmc_assembly {
    uint8_t *data; /* kept for the next long message, until the stream goes idle */
    size_t capacity;
    size_t size; /* of the message under way; 0 if there is none */
    size_t filled;
    uint64_t header; /* of its first fragment */
} rmc_assembly_t;

/* Adds a fragment. A continuation whose first fragment was not seen is skipped.
 *   RMC_EMSGSIZE  the message is longer than `most`
 *   RMC_ENOMEM    nothing changed
 *   RMC_EPROTO    the records do not add up */
int rmc_assembly_add(rmc_assembly_t *assembly, uint64_t header, const uint8_t *payload,
                     uint64_t most);

static inline bool rmc_assembly_is_whole(const rmc_assembly_t *assembly)
{
    return assembly->size > 0 && assembly->filled == assembly->size;
}

void rmc_assembly_fini(rmc_assembly_t *assembly);

#endif
