/* User types, and finding any type by id or by name. */
#include <stdlib.h>
#include <string.h>

#include "dss/type.h"
#include "dss/utf8.h"

enum { USER_TYPES = RMC_TYPE_USER_MAX - RMC_TYPE_USER + 1 };

typedef struct entry {
    rmc_type_info_t info;
    char name[];
} entry_t;

struct rmc_registry {
    entry_t *by_id[USER_TYPES];
    entry_t *by_name[USER_TYPES]; /* the first `count`, sorted */
    size_t count;
};

int rmc_registry_create(rmc_registry_t **out)
{
    rmc_registry_t *registry = calloc(1, sizeof(*registry));
    if (registry == NULL)
        return RMC_ENOMEM;
    *out = registry;
    return 0;
}

void rmc_registry_destroy(rmc_registry_t *registry)
{
    for (size_t i = 0; registry != NULL && i < registry->count; i++)
        free(registry->by_name[i]);
    free(registry);
}

static bool is_user_id(rmc_type_t type)
{
    return type >= RMC_TYPE_USER && type <= RMC_TYPE_USER_MAX;
}

static rmc_bytes_t bytes_of(const char *name)
{
    return (rmc_bytes_t){name, strlen(name)};
}

static int compare_with_entry(const void *name, const void *slot)
{
    const entry_t *entry = *(entry_t *const *)slot;
    return rmc_bytes_compare(*(const rmc_bytes_t *)name, bytes_of(entry->name));
}

static void insert(rmc_registry_t *registry, entry_t *entry)
{
    size_t at = registry->count++;
    for (; at > 0 && strcmp(entry->name, registry->by_name[at - 1]->name) < 0; at--)
        registry->by_name[at] = registry->by_name[at - 1];
    registry->by_name[at] = entry;
    registry->by_id[entry->info.def.id - RMC_TYPE_USER] = entry;
}

int rmc_registry_add_sized(rmc_registry_t *registry, const rmc_type_def_t *given, size_t size)
{
    rmc_type_def_t own = {0};
    const rmc_type_def_t *def = &own;

    if (given == NULL || size > sizeof own)
        return RMC_EINVAL;
    memcpy(&own, given, size);
    if (registry == NULL || !is_user_id(def->id) || def->name == NULL || def->size == 0 ||
        def->pack == NULL || def->unpack == NULL)
        return RMC_EINVAL;
    rmc_bytes_t name = bytes_of(def->name);
    if (name.size == 0 || !rmc_utf8_is_valid(name.data, name.size))
        return RMC_EINVAL;
    if (rmc_type_by_id(registry, def->id) != NULL || rmc_type_by_name(registry, name) != NULL)
        return RMC_EEXIST;

    entry_t *entry = malloc(sizeof(*entry) + name.size + 1);
    if (entry == NULL)
        return RMC_ENOMEM;
    entry->info = (rmc_type_info_t){.def = *def, .shape = RMC_SHAPE_RECORD};
    entry->info.def.name = memcpy(entry->name, name.data, name.size + 1);
    insert(registry, entry);
    return 0;
}

static const rmc_type_info_t *builtin(rmc_type_t type)
{
    if (type == RMC_TYPE_NAME)
        return &rmc_name_type;
    return type == RMC_TYPE_KEYVAL ? &rmc_keyval_type : rmc_type_basic(type);
}

const rmc_type_info_t *rmc_type_by_id(const rmc_registry_t *registry, rmc_type_t type)
{
    if (registry == NULL || !is_user_id(type))
        return builtin(type);
    const entry_t *entry = registry->by_id[type - RMC_TYPE_USER];
    return entry == NULL ? NULL : &entry->info;
}

const rmc_type_info_t *rmc_type_by_name(const rmc_registry_t *registry, rmc_bytes_t name)
{
    if (registry != NULL) {
        entry_t *const *slot = bsearch(&name, registry->by_name, registry->count, sizeof(entry_t *),
                                       compare_with_entry);
        if (slot != NULL)
            return &(*slot)->info;
    }
    /* Backwards, because the records come last and are looked up most. */
    for (rmc_type_t type = RMC_TYPE_BUFFER; type >= RMC_TYPE_BOOL; type--) {
        const rmc_type_info_t *info = builtin(type);
        if (rmc_bytes_compare(name, bytes_of(info->def.name)) == 0)
            return info;
    }
    return NULL;
}

int rmc_type_read(const rmc_registry_t *registry, rmc_buffer_t *in, const rmc_type_info_t **info)
{
    size_t start = in->position;
    rmc_bytes_t name;
    void *joined = NULL;
    int rc = rmc_cbor_text(in, &name, &joined);
    if (rc != 0)
        return rmc_buffer_end_read(in, start, rc);
    *info = rmc_type_by_name(registry, name);
    free(joined);
    return *info == NULL ? RMC_ENOENT : 0;
}

int rmc_type_find(const rmc_registry_t *registry, const char *name, rmc_type_t *type)
{
    const rmc_type_info_t *info = rmc_type_by_name(registry, bytes_of(name));
    if (info == NULL)
        return RMC_ENOENT;
    *type = info->def.id;
    return 0;
}

const char *rmc_type_name(const rmc_registry_t *registry, rmc_type_t type)
{
    const rmc_type_info_t *info = rmc_type_by_id(registry, type);
    return info == NULL ? NULL : info->def.name;
}

size_t rmc_type_size(const rmc_registry_t *registry, rmc_type_t type)
{
    const rmc_type_info_t *info = rmc_type_by_id(registry, type);
    return info == NULL ? 0 : info->def.size;
}
