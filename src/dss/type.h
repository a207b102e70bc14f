/* What DSS knows about a type, whether built in or a user's. */
#ifndef RMC_DSS_TYPE_H
#define RMC_DSS_TYPE_H

#include "dss/number.h"

#include <string.h>

typedef struct rmc_type_info {
    rmc_type_def_t def;
    enum {
        RMC_SHAPE_ITEM,   /* the callbacks pack and unpack one whole item */
        RMC_SHAPE_NUMBER, /* the same, and the type has a `format` */
        RMC_SHAPE_RECORD  /* they pack and unpack fields; see record.h */
    } shape;
    rmc_format_t format;
} rmc_type_info_t;

/* These give NULL if there is no such type. A basic type is built in, and is not a record. */
const rmc_type_info_t *rmc_type_basic(rmc_type_t type);
const rmc_type_info_t *rmc_type_by_id(const rmc_registry_t *registry, rmc_type_t type);
const rmc_type_info_t *rmc_type_by_name(const rmc_registry_t *registry, rmc_bytes_t name);

/* Reads a string that names a type. RMC_ENOENT: there is no such type. */
int rmc_type_read(const rmc_registry_t *registry, rmc_buffer_t *in, const rmc_type_info_t **info);

/* As rmc_pack, rmc_unpack and so on, for a type that has been looked up. */
int rmc_type_pack(const rmc_registry_t *registry, rmc_buffer_t *buffer, const rmc_type_info_t *info,
                  const void *value);
int rmc_type_unpack(const rmc_registry_t *registry, rmc_buffer_t *buffer,
                    const rmc_type_info_t *info, void *value);
int rmc_type_pack_array(const rmc_registry_t *registry, rmc_buffer_t *buffer,
                        const rmc_type_info_t *info, const void *values, size_t count);
int rmc_type_unpack_array(const rmc_registry_t *registry, rmc_buffer_t *buffer,
                          const rmc_type_info_t *info, void *values, size_t *count);

static inline void rmc_type_release(const rmc_registry_t *registry, const rmc_type_info_t *info,
                                    void *values, size_t count)
{
    for (size_t i = 0; info->def.release != NULL && i < count; i++)
        info->def.release(registry, (uint8_t *)values + i * info->def.size);
    memset(values, 0, count * info->def.size);
}

/* The built-in records. */
extern const rmc_type_info_t rmc_name_type;
extern const rmc_type_info_t rmc_keyval_type;

/* As memcmp. If one is a prefix of the other, the shorter comes first. */
int rmc_bytes_compare(rmc_bytes_t a, rmc_bytes_t b);

#endif
