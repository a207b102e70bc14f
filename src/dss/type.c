/* Packing and unpacking one value of a type that has been looked up. */

#include "dss/record.h"

int rmc_type_pack(const rmc_registry_t *registry, rmc_buffer_t *buffer, const rmc_type_info_t *info,
                  const void *value)
{
    if (value == NULL)
        return RMC_EINVAL;
    if (info->shape != RMC_SHAPE_RECORD)
        return info->def.pack(registry, buffer, value);

    size_t start = buffer->size;
    int rc = rmc_record_write(registry, buffer, info, value);
    if (rc != 0)
        buffer->size = start;
    return rc;
}

int rmc_type_unpack(const rmc_registry_t *registry, rmc_buffer_t *buffer,
                    const rmc_type_info_t *info, void *value)
{
    if (value == NULL)
        return RMC_EINVAL;
    if (info->shape != RMC_SHAPE_RECORD)
        return info->def.unpack(registry, buffer, value);

    size_t start = buffer->position;
    return rmc_buffer_end_read(buffer, start, rmc_record_read(registry, buffer, info, value));
}
