/* DSS: typed packing. A buffer holds a CBOR sequence (RFC 8742); docs/dss.md is the manual.
 *
 * Packing appends to a buffer, and unpacking moves a cursor through it. A call that fails leaves
 * the contents and the cursor as they were, and nothing to free. Reading can fail with:
 *
 *   RMC_EEND        no item is left
 *   RMC_ETYPE       the item is of another kind
 *   RMC_ERANGE      it is of the right kind, but the C type cannot hold it exactly
 *   RMC_ETRUNCATED  the buffer ends inside it
 *   RMC_ELENGTH     it declares more bytes or elements than the buffer has left
 *   RMC_EDEPTH      it nests deeper than RMC_DSS_MAX_DEPTH
 *   RMC_EMALFORMED  it is not CBOR
 *
 * Whatever allocates can fail with RMC_ENOMEM. One thread at a time may use a buffer. */
#ifndef RMCAST_DSS_H
#define RMCAST_DSS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#include <rmcast/error.h>
#include <rmcast/name.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The calls with this mark are inline in C and C++. The library exports them for other languages.
 */
#ifndef RMC_INLINE
#define RMC_INLINE static inline
#endif

struct timespec; /* strict C99 has none */

/* How many lists, maps and tags may enclose one another. A key/value or a user type takes two. */
#define RMC_DSS_MAX_DEPTH 512

/* ---- Buffers ---- */

/* The fields are private. All zeroes is an empty buffer, as after rmc_buffer_init. */
typedef struct rmc_buffer {
    uint8_t *data;
    size_t size;
    size_t capacity; /* 0 in a view */
    size_t position;
    uint32_t depth; /* of the values being packed just now */
    bool is_view;
} rmc_buffer_t;

RMC_API void rmc_buffer_init(rmc_buffer_t *buffer);

/* Frees what the buffer owns and leaves it empty and usable. Accepts NULL. */
RMC_API void rmc_buffer_fini(rmc_buffer_t *buffer);

/* Initialises `buffer` to read `data` in place. Allocates nothing, so rmc_buffer_fini is optional.
 * Packing into a view gives RMC_EINVAL. */
RMC_API void rmc_buffer_view(rmc_buffer_t *buffer, const void *data, size_t size);

/* The bytes from the cursor to the end, valid until the buffer is next changed. Never NULL. */
RMC_API const void *rmc_buffer_unread(const rmc_buffer_t *buffer, size_t *size);

/* Empties the buffer and keeps its memory for the next message. */
RMC_API void rmc_buffer_clear(rmc_buffer_t *buffer);

/* Moves the cursor back to the first item. */
RMC_API void rmc_buffer_rewind(rmc_buffer_t *buffer);

/* Makes room for `size` more bytes. Packing does this by itself. */
RMC_API int rmc_buffer_reserve(rmc_buffer_t *buffer, size_t size);

/* Replaces the contents of an initialised buffer with `data`, from malloc, which it then owns. */
RMC_API void rmc_buffer_load(rmc_buffer_t *buffer, void *data, size_t size);

/* Hands over the unread bytes, for the caller to free, and leaves the buffer empty. Gives NULL and
 * 0 if there are none. Only a view needs to allocate. */
RMC_API int rmc_buffer_unload(rmc_buffer_t *buffer, void **data, size_t *size);

/* Appends the unread bytes of `source`, whose cursor stays where it is. */
RMC_API int rmc_buffer_copy_payload(rmc_buffer_t *buffer, const rmc_buffer_t *source);

/* ---- Types ---- */

typedef uint32_t rmc_type_t;

/* Beside each type stands the C type of one value. */
enum {
    RMC_TYPE_BOOL = 1, /* bool */
    RMC_TYPE_BYTE,     /* uint8_t; an array of them is a byte string */
    RMC_TYPE_UINT8,    /* uint8_t */
    RMC_TYPE_UINT16,   /* uint16_t */
    RMC_TYPE_UINT32,   /* uint32_t */
    RMC_TYPE_UINT64,   /* uint64_t */
    RMC_TYPE_INT8,     /* int8_t */
    RMC_TYPE_INT16,    /* int16_t */
    RMC_TYPE_INT32,    /* int32_t */
    RMC_TYPE_INT64,    /* int64_t */
    RMC_TYPE_SIZE,     /* size_t */
    RMC_TYPE_FLOAT,    /* float */
    RMC_TYPE_DOUBLE,   /* double */
    RMC_TYPE_STRING,   /* char *: UTF-8, or NULL */
    RMC_TYPE_BYTES,    /* rmc_bytes_t */
    RMC_TYPE_TIME,     /* struct timespec */
    RMC_TYPE_NAME,     /* rmc_name_t */
    RMC_TYPE_KEYVAL,   /* rmc_keyval_t */
    RMC_TYPE_BUFFER,   /* rmc_buffer_t: its unread bytes */

    /* Only rmc_peek uses these three. */
    RMC_TYPE_NULL = 90,
    RMC_TYPE_MAP,
    RMC_TYPE_OTHER,

    /* The ids for rmc_registry_add. */
    RMC_TYPE_USER = 100,
    RMC_TYPE_USER_MAX = 1023
};

/* A byte object. */
typedef struct rmc_bytes {
    const void *data;
    size_t size;
} rmc_bytes_t;

/* A key, and a pointer to one value of any type. The type travels with it. */
typedef struct rmc_keyval {
    const char *key;
    rmc_type_t type;
    const void *value;
} rmc_keyval_t;

/* A set of user types. Wherever one is read, NULL stands for the built-in types alone. */
typedef struct rmc_registry rmc_registry_t;

/* ---- Any type ----
 * `value` points at the type's C type. A type that the registry lacks gives RMC_ENOENT. */

/* RMC_EINVAL: a string is not UTF-8, or a time's tv_nsec is not in 0..999999999. */
RMC_API int rmc_pack(const rmc_registry_t *registry, rmc_buffer_t *buffer, rmc_type_t type,
                     const void *value);

/* Overwrites `value`. What it then points at belongs to the caller: see rmc_release. */
RMC_API int rmc_unpack(const rmc_registry_t *registry, rmc_buffer_t *buffer, rmc_type_t type,
                       void *value);

/* Packs `count` values as one item. They must not point into `buffer`, which may move. */
RMC_API int rmc_pack_array(const rmc_registry_t *registry, rmc_buffer_t *buffer, rmc_type_t type,
                           const void *values, size_t count);

/* `*count` is the room in `values` going in, and the number of values coming out. With
 * RMC_ENOSPACE it is the room needed. Other failures may have overwritten some of `values`. */
RMC_API int rmc_unpack_array(const rmc_registry_t *registry, rmc_buffer_t *buffer, rmc_type_t type,
                             void *values, size_t *count);

/* Frees what unpacking or copying allocated inside `count` values, and zeroes them. */
RMC_API void rmc_release(const rmc_registry_t *registry, rmc_type_t type, void *values,
                         size_t count);

/* Overwrites `copy` with a deep copy of `value`, to be released. */
RMC_API int rmc_copy(const rmc_registry_t *registry, rmc_type_t type, const void *value,
                     void *copy);

/* Sets `*order` to -1, 0 or 1 as `a` is less than, equal to or greater than `b`. A NULL string
 * comes first; NaN comes last and equals itself. */
RMC_API int rmc_compare(const rmc_registry_t *registry, rmc_type_t type, const void *a,
                        const void *b, int *order);

/* Makes a line such as `int32 -7`, after `prefix` (or NULL). The caller frees `*text`. */
RMC_API int rmc_print(const rmc_registry_t *registry, rmc_type_t type, const void *value,
                      const char *prefix, char **text);

/* ---- Items of unknown type ---- */

typedef struct rmc_item {
    rmc_type_t type; /* of the value, or of an array's elements; RMC_TYPE_OTHER if they differ */
    bool is_array;
    size_t count; /* an array's elements, a map's pairs, else 1 */
    size_t size;  /* of the whole item, in bytes */
} rmc_item_t;

/* Describes the next item. CBOR records an integer's width and sign, not its C type, so an int32
 * that is not negative shows as RMC_TYPE_UINT32. Either type unpacks it. */
RMC_API int rmc_peek(const rmc_registry_t *registry, const rmc_buffer_t *buffer, rmc_item_t *item);

/* Steps over the next item, and checks that all of it is well-formed. */
RMC_API int rmc_skip(rmc_buffer_t *buffer);

/* Unpacks any item as one line of valid JSON, without a newline, that is safe on a terminal. The
 * caller frees `*json`. */
RMC_API int rmc_unpack_json(rmc_buffer_t *buffer, char **json);

/* ---- Typed calls ----
 * Each X(name, C type, id) below has these four, which act as the calls for any type do:
 *
 *   int rmc_pack_int32(rmc_buffer_t *buffer, int32_t value);
 *   int rmc_unpack_int32(rmc_buffer_t *buffer, int32_t *value);
 *   int rmc_pack_int32_array(rmc_buffer_t *buffer, const int32_t *values, size_t count);
 *   int rmc_unpack_int32_array(rmc_buffer_t *buffer, int32_t *values, size_t *count); */
#define RMC_DSS_UNSIGNED(X)                                                                        \
    X(byte, uint8_t, RMC_TYPE_BYTE)                                                                \
    X(uint8, uint8_t, RMC_TYPE_UINT8)                                                              \
    X(uint16, uint16_t, RMC_TYPE_UINT16)                                                           \
    X(uint32, uint32_t, RMC_TYPE_UINT32)                                                           \
    X(uint64, uint64_t, RMC_TYPE_UINT64)                                                           \
    X(size, size_t, RMC_TYPE_SIZE)
#define RMC_DSS_SIGNED(X)                                                                          \
    X(int8, int8_t, RMC_TYPE_INT8)                                                                 \
    X(int16, int16_t, RMC_TYPE_INT16)                                                              \
    X(int32, int32_t, RMC_TYPE_INT32)                                                              \
    X(int64, int64_t, RMC_TYPE_INT64)
#define RMC_DSS_REAL(X)                                                                            \
    X(float, float, RMC_TYPE_FLOAT)                                                                \
    X(double, double, RMC_TYPE_DOUBLE)

RMC_API int rmc_pack_bool(rmc_buffer_t *buffer, bool value);
RMC_API int rmc_unpack_bool(rmc_buffer_t *buffer, bool *value);

/* The string may be NULL. The caller frees the unpacked one. RMC_ERANGE: it contains a NUL. */
RMC_INLINE int rmc_pack_string(rmc_buffer_t *buffer, const char *string);
RMC_API int rmc_unpack_string(rmc_buffer_t *buffer, char **string);

/* A string with a length, so that it may contain NULs. The unpacked one also ends in a NUL.
 * NULL with size 0 is the NULL string. */
RMC_API int rmc_pack_text(rmc_buffer_t *buffer, const char *text, size_t size);
RMC_API int rmc_unpack_text(rmc_buffer_t *buffer, char **text, size_t *size);

/* The caller frees the unpacked `*data`. */
RMC_API int rmc_pack_bytes(rmc_buffer_t *buffer, const void *data, size_t size);
RMC_API int rmc_unpack_bytes(rmc_buffer_t *buffer, void **data, size_t *size);

RMC_API int rmc_pack_time(rmc_buffer_t *buffer, const struct timespec *time);
RMC_API int rmc_unpack_time(rmc_buffer_t *buffer, struct timespec *time);

/* Free an unpacked name or key/value with rmc_release. */
RMC_API int rmc_pack_name(rmc_buffer_t *buffer, const rmc_name_t *name);
RMC_API int rmc_unpack_name(rmc_buffer_t *buffer, rmc_name_t *name);
RMC_API int rmc_pack_keyval(const rmc_registry_t *registry, rmc_buffer_t *buffer,
                            const rmc_keyval_t *keyval);
RMC_API int rmc_unpack_keyval(const rmc_registry_t *registry, rmc_buffer_t *buffer,
                              rmc_keyval_t *keyval);

/* Unpacking initialises `nested`, which then needs rmc_buffer_fini. */
RMC_API int rmc_pack_buffer(rmc_buffer_t *buffer, const rmc_buffer_t *nested);
RMC_API int rmc_unpack_buffer(rmc_buffer_t *buffer, rmc_buffer_t *nested);

/* ---- Borrowing ----
 * These unpack without allocating. The result points into the buffer's bytes, and lasts until they
 * are changed or freed. RMC_ERANGE: another encoder wrote the value in several pieces, so only the
 * matching rmc_unpack call can read it. */

/* `*text` does not end in a NUL. It is NULL for the NULL string. */
RMC_INLINE int rmc_borrow_string(rmc_buffer_t *buffer, const char **text, size_t *size);
RMC_API int rmc_borrow_bytes(rmc_buffer_t *buffer, const void **data, size_t *size);

/* Initialises `nested` as a view. */
RMC_API int rmc_borrow_buffer(rmc_buffer_t *buffer, rmc_buffer_t *nested);

/* A numeric array that was packed as exactly `type`, in this host's byte order, or else RMC_ETYPE.
 * `*values` need not be aligned: read it with memcpy. */
RMC_API int rmc_borrow_array(rmc_buffer_t *buffer, rmc_type_t type, const void **values,
                             size_t *count);

/* ---- Plain CBOR: null, lists of mixed types, maps and tags ---- */

RMC_API int rmc_pack_null(rmc_buffer_t *buffer);
RMC_API int rmc_unpack_null(rmc_buffer_t *buffer);

/* These start a list, a map or a tag. The caller goes on to pack `count` items, `pairs` times a key
 * and its value, or the one item that is tagged. */
RMC_API int rmc_pack_list(rmc_buffer_t *buffer, size_t count);
RMC_API int rmc_pack_map(rmc_buffer_t *buffer, size_t pairs);
RMC_API int rmc_pack_tag(rmc_buffer_t *buffer, uint64_t tag);

/* These step over a whole list or map and initialise `items` as a view of what it holds. In a map,
 * keys and values alternate. */
RMC_API int rmc_borrow_list(rmc_buffer_t *buffer, rmc_buffer_t *items, size_t *count);
RMC_API int rmc_borrow_map(rmc_buffer_t *buffer, rmc_buffer_t *items, size_t *pairs);

/* Reads a tag's number and stops at the item that is tagged. */
RMC_API int rmc_unpack_tag(rmc_buffer_t *buffer, uint64_t *tag);

/* ---- User types ---- */

/* The callbacks return 0, or an error that is passed on. */
typedef struct rmc_type_def {
    rmc_type_t id;    /* RMC_TYPE_USER to RMC_TYPE_USER_MAX; means nothing to other processes */
    const char *name; /* UTF-8; identifies the type on the wire */
    size_t size;      /* of one value */

    /* Packs the fields, in any number. */
    int (*pack)(const rmc_registry_t *registry, rmc_buffer_t *fields, const void *value);
    /* Unpacks them into a zeroed value, which is released if this fails. Reading too many fields or
     * too few is reported as RMC_ETYPE. */
    int (*unpack)(const rmc_registry_t *registry, rmc_buffer_t *fields, void *value);

    /* The rest are optional. Frees what a value points at; must accept a partly filled one. */
    void (*release)(const rmc_registry_t *registry, void *value);
    /* Fills a zeroed value, which is released if this fails. Default: pack, then unpack. */
    int (*copy)(const rmc_registry_t *registry, const void *value, void *copy);
    /* Only the sign of `*order` counts. Default: the order of the packed bytes. */
    int (*compare)(const rmc_registry_t *registry, const void *a, const void *b, int *order);
    /* Gives text from malloc. Default: JSON. */
    int (*print)(const rmc_registry_t *registry, const void *value, char **text);
} rmc_type_def_t;

/* Threads may share a registry while none adds to it. Destroying accepts NULL. */
RMC_API int rmc_registry_create(rmc_registry_t **out);
RMC_API void rmc_registry_destroy(rmc_registry_t *registry);

/* Copies `def` and its name. RMC_EEXIST: the id or the name is taken. */
RMC_API int rmc_registry_add_sized(rmc_registry_t *registry, const rmc_type_def_t *def,
                                   size_t size);
static inline int rmc_registry_add(rmc_registry_t *registry, const rmc_type_def_t *def)
{
    return rmc_registry_add_sized(registry, def, sizeof *def);
}

/* The id of the type called `name`, or RMC_ENOENT. */
RMC_API int rmc_type_find(const rmc_registry_t *registry, const char *name, rmc_type_t *type);

/* NULL and 0 for an id that is not in use, so a loop up to RMC_TYPE_USER_MAX lists all types. */
RMC_API const char *rmc_type_name(const rmc_registry_t *registry, rmc_type_t type);
RMC_API size_t rmc_type_size(const rmc_registry_t *registry, rmc_type_t type);

#ifdef __cplusplus
}
#endif

#include <rmcast/dss_inline.h>

#endif
