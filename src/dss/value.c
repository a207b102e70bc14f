/* The public calls that take a type by its id. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dss/type.h"

/* The error for a call whose type or whose value is missing. */
static int argument_error(const rmc_type_info_t *info)
{
    return info == NULL ? RMC_ENOENT : RMC_EINVAL;
}

int rmc_pack(const rmc_registry_t *registry, rmc_buffer_t *buffer, rmc_type_t type,
             const void *value)
{
    const rmc_type_info_t *info = rmc_type_by_id(registry, type);
    return info == NULL ? RMC_ENOENT : rmc_type_pack(registry, buffer, info, value);
}

int rmc_unpack(const rmc_registry_t *registry, rmc_buffer_t *buffer, rmc_type_t type, void *value)
{
    const rmc_type_info_t *info = rmc_type_by_id(registry, type);
    return info == NULL ? RMC_ENOENT : rmc_type_unpack(registry, buffer, info, value);
}

void rmc_release(const rmc_registry_t *registry, rmc_type_t type, void *values, size_t count)
{
    const rmc_type_info_t *info = rmc_type_by_id(registry, type);
    if (info != NULL && values != NULL)
        rmc_type_release(registry, info, values, count);
}

int rmc_pack_array(const rmc_registry_t *registry, rmc_buffer_t *buffer, rmc_type_t type,
                   const void *values, size_t count)
{
    const rmc_type_info_t *info = rmc_type_by_id(registry, type);
    return info == NULL ? RMC_ENOENT : rmc_type_pack_array(registry, buffer, info, values, count);
}

int rmc_unpack_array(const rmc_registry_t *registry, rmc_buffer_t *buffer, rmc_type_t type,
                     void *values, size_t *count)
{
    const rmc_type_info_t *info = rmc_type_by_id(registry, type);
    return info == NULL ? RMC_ENOENT : rmc_type_unpack_array(registry, buffer, info, values, count);
}

static int copy_by_packing(const rmc_registry_t *registry, rmc_type_t type, const void *value,
                           void *copy)
{
    rmc_buffer_t packed = {0};
    int rc = rmc_pack(registry, &packed, type, value);
    if (rc == 0)
        rc = rmc_unpack(registry, &packed, type, copy);
    rmc_buffer_fini(&packed);
    return rc;
}

int rmc_copy(const rmc_registry_t *registry, rmc_type_t type, const void *value, void *copy)
{
    const rmc_type_info_t *info = rmc_type_by_id(registry, type);
    if (info == NULL || value == NULL || copy == NULL || value == copy)
        return argument_error(info);
    if (info->shape != RMC_SHAPE_RECORD && info->def.release == NULL) {
        memcpy(copy, value, info->def.size);
        return 0;
    }
    if (info->def.copy == NULL)
        return copy_by_packing(registry, type, value, copy);

    memset(copy, 0, info->def.size);
    int rc = info->def.copy(registry, value, copy);
    if (rc != 0)
        rmc_release(registry, type, copy, 1);
    return rc;
}

static int compare_by_packing(const rmc_registry_t *registry, rmc_type_t type, const void *a,
                              const void *b, int *order)
{
    rmc_buffer_t x = {0};
    rmc_buffer_t y = {0};
    int rc = rmc_pack(registry, &x, type, a);
    if (rc == 0)
        rc = rmc_pack(registry, &y, type, b);
    *order = rmc_bytes_compare(rmc_buffer_rest(&x), rmc_buffer_rest(&y));
    rmc_buffer_fini(&x);
    rmc_buffer_fini(&y);
    return rc;
}

int rmc_compare(const rmc_registry_t *registry, rmc_type_t type, const void *a, const void *b,
                int *order)
{
    const rmc_type_info_t *info = rmc_type_by_id(registry, type);
    if (info == NULL || a == NULL || b == NULL)
        return argument_error(info);

    int rc = 0;
    int raw = 0;
    if (info->shape == RMC_SHAPE_NUMBER)
        raw =
            rmc_number_compare(rmc_number_load(info->format, a), rmc_number_load(info->format, b));
    else if (info->def.compare != NULL)
        rc = info->def.compare(registry, a, b, &raw);
    else
        rc = compare_by_packing(registry, type, a, b, &raw);
    if (rc == 0)
        *order = (raw > 0) - (raw < 0);
    return rc;
}

static int print_by_packing(const rmc_registry_t *registry, rmc_type_t type, const void *value,
                            char **text)
{
    rmc_buffer_t packed = {0};
    int rc = rmc_pack(registry, &packed, type, value);
    if (rc == 0)
        rc = rmc_unpack_json(&packed, text);
    rmc_buffer_fini(&packed);
    return rc;
}

int rmc_print(const rmc_registry_t *registry, rmc_type_t type, const void *value,
              const char *prefix, char **text)
{
    const rmc_type_info_t *info = rmc_type_by_id(registry, type);
    if (info == NULL || value == NULL)
        return argument_error(info);

    char *body = NULL;
    int rc = info->def.print != NULL ? info->def.print(registry, value, &body)
                                     : print_by_packing(registry, type, value, &body);
    if (rc != 0)
        return rc;
    char *line = NULL;
    if (asprintf(&line, "%s%s %s", prefix == NULL ? "" : prefix, info->def.name, body) < 0)
        rc = RMC_ENOMEM;
    else
        *text = line;
    free(body);
    return rc;
}
