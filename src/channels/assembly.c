#include "channels/assembly.h"

#include "core/log/record.h"

#include <rmcast/error.h>
#include <stdlib.h>
#include <string.h>

void rmc_assembly_fini(rmc_assembly_t *assembly)
{
    free(assembly->data);
    *assembly = (rmc_assembly_t){0};
}

static int begin(rmc_assembly_t *assembly, uint64_t header, const uint8_t *payload, uint64_t most)
{
    uint64_t size;
    if (assembly->size > 0 || rmc_record_length(header) < sizeof size)
        return RMC_EPROTO;
    memcpy(&size, payload, sizeof size);
    size = le64toh(size);
    if (size == 0)
        return RMC_EPROTO;
    if (size > most)
        return RMC_EMSGSIZE;

    if (size > assembly->capacity) {
        rmc_assembly_fini(assembly);
        assembly->data = malloc(size);
        if (assembly->data == NULL)
            return RMC_ENOMEM;
        assembly->capacity = size;
    }
    assembly->size = size;
    assembly->filled = 0;
    assembly->header = header;
    return 0;
}

int rmc_assembly_add(rmc_assembly_t *assembly, uint64_t header, const uint8_t *payload,
                     uint64_t most)
{
    size_t length = rmc_record_length(header);

    if (rmc_record_flags(header) & RMC_RECORD_FIRST_FRAGMENT) {
        int rc = begin(assembly, header, payload, most);
        if (rc != 0)
            return rc;
        payload += RMC_FIRST_FRAGMENT_PREFIX;
        length -= RMC_FIRST_FRAGMENT_PREFIX;
    }
    if (assembly->size == 0)
        return 0;
    if (length > assembly->size - assembly->filled)
        return RMC_EPROTO;
    memcpy(assembly->data + assembly->filled, payload, length);
    assembly->filled += length;
    return 0;
}
