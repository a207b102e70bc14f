/* The process name, as a record of job, rank and incarnation. */
#include <string.h>

#include "dss/type.h"

static int pack(const rmc_registry_t *registry, rmc_buffer_t *fields, const void *value)
{
    (void)registry;
    const rmc_name_t *name = value;
    int rc = rmc_pack_string(fields, name->job);
    if (rc == 0)
        rc = rmc_pack_uint32(fields, name->rank);
    return rc != 0 ? rc : rmc_pack_bytes(fields, &name->incarnation, sizeof(name->incarnation));
}

static int unpack(const rmc_registry_t *registry, rmc_buffer_t *fields, void *value)
{
    rmc_name_t *name = value;
    size_t size = sizeof(name->incarnation);
    int rc = rmc_type_unpack(registry, fields, rmc_type_basic(RMC_TYPE_STRING), &name->job);
    if (rc == 0)
        rc = rmc_unpack_uint32(fields, &name->rank);
    if (rc == 0)
        rc = rmc_type_unpack_array(registry, fields, rmc_type_basic(RMC_TYPE_BYTE),
                                   name->incarnation.bytes, &size);
    return size == sizeof(name->incarnation) ? rc : RMC_ERANGE;
}

static void release(const rmc_registry_t *registry, void *value)
{
    rmc_name_t *name = value;
    rmc_type_release(registry, rmc_type_basic(RMC_TYPE_STRING), &name->job, 1);
}

static int compare(const rmc_registry_t *registry, const void *a, const void *b, int *order)
{
    const rmc_name_t *x = a;
    const rmc_name_t *y = b;
    int rc = rmc_type_basic(RMC_TYPE_STRING)->def.compare(registry, &x->job, &y->job, order);
    if (*order == 0)
        *order = (x->rank > y->rank) - (x->rank < y->rank);
    if (*order == 0)
        *order = memcmp(&x->incarnation, &y->incarnation, sizeof(x->incarnation));
    return rc;
}

const rmc_type_info_t rmc_name_type = {
    .def = {RMC_TYPE_NAME, "rmc.name", sizeof(rmc_name_t), pack, unpack, release,
            .compare = compare},
    .shape = RMC_SHAPE_RECORD,
};

int rmc_pack_name(rmc_buffer_t *buffer, const rmc_name_t *name)
{
    return rmc_type_pack(NULL, buffer, &rmc_name_type, name);
}

int rmc_unpack_name(rmc_buffer_t *buffer, rmc_name_t *name)
{
    return rmc_type_unpack(NULL, buffer, &rmc_name_type, name);
}
