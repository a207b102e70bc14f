#include "core/latest/value.h"

#include <assert.h>
#include <stdlib.h>

rmc_value_t *rmc_value_create(size_t size)
{
    assert(size <= RMC_VALUE_SIZE_MAX);
    rmc_value_t *value = malloc(sizeof *value + RMC_VALUE_HEADER + size);

    if (value != NULL)
        *value = (rmc_value_t){.header.size = (uint32_t)size, .references = 1};
    return value;
}

void rmc_value_set_header(rmc_value_t *value, rmc_value_header_t header)
{
    rmc_codec_t codec = rmc_codec_writer(value->bytes, RMC_VALUE_HEADER);

    header.size = value->header.size;
    value->header = header;
    rmc_codec_value_header(&codec, &header);
}

void rmc_value_unref(rmc_value_t *value)
{
    if (value != NULL && --value->references == 0)
        free(value);
}
