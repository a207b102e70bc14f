/* The built-in types that are not records: a table that presents the typed calls as callbacks. */
#include <stdlib.h>
#include <string.h>

#include "dss/json_text.h"
#include "dss/type.h"

/* Only records have a use for the registry. */
#define ANY_REGISTRY const rmc_registry_t *registry __attribute__((unused))

#define SCALAR_CALLBACKS(label, ctype, type)                                                       \
    static int pack_##label(ANY_REGISTRY, rmc_buffer_t *out, const void *value)                    \
    {                                                                                              \
        return rmc_pack_##label(out, *(const ctype *)value);                                       \
    }                                                                                              \
    static int unpack_##label(ANY_REGISTRY, rmc_buffer_t *in, void *value)                         \
    {                                                                                              \
        return rmc_unpack_##label(in, value);                                                      \
    }

SCALAR_CALLBACKS(bool, bool, RMC_TYPE_BOOL)
RMC_DSS_UNSIGNED(SCALAR_CALLBACKS)
RMC_DSS_SIGNED(SCALAR_CALLBACKS)
RMC_DSS_REAL(SCALAR_CALLBACKS)

static int compare_bool(ANY_REGISTRY, const void *a, const void *b, int *order)
{
    *order = *(const bool *)a - *(const bool *)b;
    return 0;
}

static const char *string_at(const void *value)
{
    return *(const char *const *)value;
}

static int pack_string(ANY_REGISTRY, rmc_buffer_t *out, const void *value)
{
    return rmc_pack_string(out, string_at(value));
}

static int unpack_string(ANY_REGISTRY, rmc_buffer_t *in, void *value)
{
    return rmc_unpack_string(in, value);
}

static void release_string(ANY_REGISTRY, void *value)
{
    free(*(char **)value);
}

/* Copying and printing also serve a string that is not UTF-8, and so cannot be packed. */
static int copy_string(ANY_REGISTRY, const void *value, void *copy)
{
    if (string_at(value) == NULL)
        return 0;
    char **string = copy;
    *string = strdup(string_at(value));
    return *string == NULL ? RMC_ENOMEM : 0;
}

static int print_string(ANY_REGISTRY, const void *value, char **text)
{
    const char *string = string_at(value);
    rmc_json_t json = {0};
    if (string == NULL)
        rmc_json_raw(&json, "null");
    else
        rmc_json_string(&json, (rmc_bytes_t){string, strlen(string)});
    return rmc_json_finish(&json, text);
}

static int compare_string(ANY_REGISTRY, const void *a, const void *b, int *order)
{
    const char *x = string_at(a);
    const char *y = string_at(b);
    *order = x != NULL && y != NULL ? strcmp(x, y) : (x != NULL) - (y != NULL);
    return 0;
}

static int pack_bytes(ANY_REGISTRY, rmc_buffer_t *out, const void *value)
{
    const rmc_bytes_t *bytes = value;
    return rmc_pack_bytes(out, bytes->data, bytes->size);
}

static int unpack_bytes(ANY_REGISTRY, rmc_buffer_t *in, void *value)
{
    rmc_bytes_t *bytes = value;
    void *data = NULL;
    int rc = rmc_unpack_bytes(in, &data, &bytes->size);
    if (rc == 0)
        bytes->data = data;
    return rc;
}

static void release_bytes(ANY_REGISTRY, void *value)
{
    const rmc_bytes_t *bytes = value;
    free(rmc_unconst(bytes->data));
}

int rmc_bytes_compare(rmc_bytes_t a, rmc_bytes_t b)
{
    size_t common = a.size < b.size ? a.size : b.size;
    int order = common == 0 ? 0 : memcmp(a.data, b.data, common);
    return order != 0 ? order : (a.size > b.size) - (a.size < b.size);
}

static int compare_bytes(ANY_REGISTRY, const void *a, const void *b, int *order)
{
    *order = rmc_bytes_compare(*(const rmc_bytes_t *)a, *(const rmc_bytes_t *)b);
    return 0;
}

static int pack_time(ANY_REGISTRY, rmc_buffer_t *out, const void *value)
{
    return rmc_pack_time(out, value);
}

static int unpack_time(ANY_REGISTRY, rmc_buffer_t *in, void *value)
{
    return rmc_unpack_time(in, value);
}

static int compare_time(ANY_REGISTRY, const void *a, const void *b, int *order)
{
    const struct timespec *x = a;
    const struct timespec *y = b;
    *order = (x->tv_sec > y->tv_sec) - (x->tv_sec < y->tv_sec);
    if (*order == 0)
        *order = (x->tv_nsec > y->tv_nsec) - (x->tv_nsec < y->tv_nsec);
    return 0;
}

static int pack_buffer(ANY_REGISTRY, rmc_buffer_t *out, const void *value)
{
    return rmc_pack_buffer(out, value);
}

static int unpack_buffer(ANY_REGISTRY, rmc_buffer_t *in, void *value)
{
    return rmc_unpack_buffer(in, value);
}

static void release_buffer(ANY_REGISTRY, void *value)
{
    rmc_buffer_fini(value);
}

static int copy_buffer(ANY_REGISTRY, const void *value, void *copy)
{
    return rmc_buffer_copy_payload(copy, value);
}

static int compare_buffer(ANY_REGISTRY, const void *a, const void *b, int *order)
{
    *order = rmc_bytes_compare(rmc_buffer_rest(a), rmc_buffer_rest(b));
    return 0;
}

#define NUMBER(label, ctype, type, how)                                                            \
    [type] = {.def = {.id = (type),                                                                \
                      .name = #label,                                                              \
                      .size = sizeof(ctype),                                                       \
                      .pack = pack_##label,                                                        \
                      .unpack = unpack_##label},                                                   \
              .shape = RMC_SHAPE_NUMBER,                                                           \
              .format = {.kind = (how), .width = sizeof(ctype)}},
#define UNSIGNED(label, ctype, type) NUMBER(label, ctype, type, RMC_FORMAT_UNSIGNED)
#define SIGNED(label, ctype, type) NUMBER(label, ctype, type, RMC_FORMAT_SIGNED)
#define REAL(label, ctype, type) NUMBER(label, ctype, type, RMC_FORMAT_REAL)
#define ITEM(type, ...) [type] = {.def = {type, __VA_ARGS__}, .shape = RMC_SHAPE_ITEM}

static const rmc_type_info_t types[] = {
    ITEM(RMC_TYPE_BOOL, "bool", sizeof(bool), pack_bool, unpack_bool, .compare = compare_bool),
    ITEM(RMC_TYPE_STRING, "string", sizeof(char *), pack_string, unpack_string, release_string,
         copy_string, compare_string, print_string),
    ITEM(RMC_TYPE_BYTES, "bytes", sizeof(rmc_bytes_t), pack_bytes, unpack_bytes, release_bytes,
         .compare = compare_bytes),
    ITEM(RMC_TYPE_TIME, "time", sizeof(struct timespec), pack_time, unpack_time,
         .compare = compare_time),
    ITEM(RMC_TYPE_BUFFER, "buffer", sizeof(rmc_buffer_t), pack_buffer, unpack_buffer,
         release_buffer, copy_buffer, .compare = compare_buffer),
    RMC_DSS_UNSIGNED(UNSIGNED) RMC_DSS_SIGNED(SIGNED) RMC_DSS_REAL(REAL)};

const rmc_type_info_t *rmc_type_basic(rmc_type_t type)
{
    bool is_record = type == RMC_TYPE_NAME || type == RMC_TYPE_KEYVAL;
    return type >= RMC_TYPE_BOOL && type <= RMC_TYPE_BUFFER && !is_record ? &types[type] : NULL;
}

int rmc_inline_unpack_any_number(rmc_buffer_t *buffer, rmc_type_t type, void *value)
{
    size_t start = buffer->position;
    rmc_number_t number;
    int rc = rmc_number_read(buffer, &number);
    if (rc == 0)
        rc = rmc_number_store(number, rmc_type_basic(type)->format, value);
    return rmc_buffer_end_read(buffer, start, rc);
}
