/* Properties that hold for random values of every built-in type. A failure names its seed. */
#include <math.h>

#include "support.h"

enum { SEEDS = 200, MAX_COUNT = 4, MAX_LENGTH = 300 };

static unsigned seed;
static unsigned short state[3];

#define HOLDS(condition) RETURNS(true, holds(condition))

static bool holds(bool condition)
{
    if (!condition)
        cr_log_error("seed %u", seed);
    return condition;
}

static size_t below(size_t bound)
{
    return (size_t)nrand48(state) % bound;
}

/* Favours the ends of each range. */
static void fill(void *data, size_t size)
{
    static const uint8_t edges[] = {0x00, 0x00, 0xff, 0xff, 0x7f, 0x80};
    bool edgy = below(2) == 0;
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)data)[i] = edgy ? edges[below(COUNT(edges))] : (uint8_t)below(256);
}

static size_t random_length(void)
{
    return below(below(4) == 0 ? MAX_LENGTH : 30);
}

static char *random_string(void)
{
    static const char *const letters[] = {
        "a", "Z", "7", "\n", "\"", "\xc3\xa9", "\xe2\x82\xac", "\xf4\x8f\xbf\xbf"};
    if (below(10) == 0)
        return NULL;
    size_t alphabet = below(2) == 0 ? 5 : COUNT(letters);
    char *string = calloc(4, MAX_LENGTH);
    char *end = string;
    for (size_t left = random_length(); left > 0; left--)
        end = stpcpy(end, letters[below(alphabet)]);
    return string;
}

static void *random_bytes(size_t *size)
{
    *size = random_length();
    void *data = malloc(*size + 1);
    fill(data, *size);
    return data;
}

static void *random_values(rmc_type_t type, size_t count);

static void randomise(rmc_type_t type, void *value)
{
    rmc_bytes_t *bytes = value;
    rmc_keyval_t *keyval = value;
    size_t size = rmc_type_size(NULL, type);
    fill(value, size);
    if (type == RMC_TYPE_BOOL) {
        *(bool *)value = below(2) == 0;
    } else if (type == RMC_TYPE_STRING) {
        *(char **)value = random_string();
    } else if (type == RMC_TYPE_BYTES) {
        bytes->data = random_bytes(&bytes->size);
    } else if (type == RMC_TYPE_TIME) {
        ((struct timespec *)value)->tv_nsec = (long)below(1000000000);
    } else if (type == RMC_TYPE_NAME) {
        ((rmc_name_t *)value)->job = random_string();
    } else if (type == RMC_TYPE_KEYVAL) {
        keyval->key = random_string();
        keyval->type = RMC_TYPE_BOOL + (rmc_type_t)below(RMC_TYPE_BUFFER);
        keyval->value = random_values(keyval->type, 1);
    } else if (type == RMC_TYPE_BUFFER) {
        void *data = random_bytes(&size);
        rmc_buffer_init(value);
        rmc_buffer_load(value, data, size);
    }
}

static void *random_values(rmc_type_t type, size_t count)
{
    uint8_t *values = calloc(MAX_COUNT, rmc_type_size(NULL, type));
    for (size_t i = 0; i < count; i++)
        randomise(type, values + i * rmc_type_size(NULL, type));
    return values;
}

/* One value or an array, and its packed form. */
typedef struct sample {
    rmc_type_t type;
    bool is_array;
    size_t count;
    uint8_t *values;
    rmc_buffer_t packed;
} sample_t;

static void for_all_samples(void (*check)(sample_t *sample))
{
    for (seed = 1; seed <= SEEDS; seed++) {
        memcpy(state, (unsigned short[]){1, (unsigned short)seed, 1}, sizeof(state));
        for (rmc_type_t type = RMC_TYPE_BOOL; type <= RMC_TYPE_BUFFER; type++) {
            sample_t s = {.type = type, .is_array = seed % 2 == 0};
            s.count = s.is_array ? below(MAX_COUNT + 1) : 1;
            s.values = random_values(type, s.count);
            OK(rmc_buffer_reserve(&s.packed, below(2)));
            HOLDS((s.is_array ? rmc_pack_array(NULL, &s.packed, type, s.values, s.count)
                              : rmc_pack(NULL, &s.packed, type, s.values)) == 0);
            check(&s);
            rmc_buffer_fini(&s.packed);
            rmc_release(NULL, type, s.values, s.count);
            free(s.values);
        }
    }
}

static int unpack_sample(const sample_t *s, rmc_buffer_t *in, rmc_type_t type, void *values)
{
    size_t count = MAX_COUNT;
    int rc = s->is_array ? rmc_unpack_array(NULL, in, type, values, &count)
                         : rmc_unpack(NULL, in, type, values);
    HOLDS(rc != 0 || !s->is_array || count == s->count);
    return rc;
}

/* Numbers must keep every bit, even of a NaN. Releases `back`. */
static void check_same(const sample_t *s, void *back)
{
    size_t size = rmc_type_size(NULL, s->type);
    if (s->type <= RMC_TYPE_DOUBLE)
        HOLDS(memcmp(s->values, back, s->count * size) == 0);
    for (size_t i = 0; i < s->count; i++)
        HOLDS(order_of(NULL, s->type, s->values + i * size, (uint8_t *)back + i * size) == 0);
    rmc_release(NULL, s->type, back, s->count);
}

static void check_round_trip(sample_t *s)
{
    any_value_t back[MAX_COUNT];
    HOLDS(unpack_sample(s, &s->packed, s->type, back) == 0 && unread_size(&s->packed) == 0);
    check_same(s, back);
}

Test(property, packed_values_unpack_unchanged)
{
    for_all_samples(check_round_trip);
}

static void check_copy(sample_t *s)
{
    any_value_t copies[MAX_COUNT];
    size_t size = rmc_type_size(NULL, s->type);
    for (size_t i = 0; i < s->count; i++)
        HOLDS(rmc_copy(NULL, s->type, s->values + i * size, (uint8_t *)copies + i * size) == 0);
    check_same(s, copies);
}

Test(property, a_copy_is_equal_and_owns_its_memory)
{
    for_all_samples(check_copy);
}

static void check_peek(sample_t *s)
{
    rmc_item_t item;
    any_value_t back[MAX_COUNT];
    HOLDS(rmc_peek(NULL, &s->packed, &item) == 0 && item.size == unread_size(&s->packed));
    bool is_byte_string = s->is_array && s->type == RMC_TYPE_BYTE;
    if (is_byte_string || item.type == RMC_TYPE_NULL || s->count == 0)
        return;
    HOLDS(item.is_array == s->is_array && item.count == s->count);
    HOLDS(unpack_sample(s, &s->packed, item.type, back) == 0);
    rmc_release(NULL, item.type, back, s->count);
}

Test(property, the_type_that_peek_gives_unpacks)
{
    for_all_samples(check_peek);
}

static void check_prefixes(sample_t *s)
{
    size_t size;
    const void *data = rmc_buffer_unread(&s->packed, &size);
    for (size_t cut = 1; cut < size; cut += 1 + cut / 40) {
        any_value_t back[MAX_COUNT];
        rmc_buffer_t prefix = {0};
        rmc_buffer_load(&prefix, memcpy(malloc(cut), data, cut), cut);
        int rc = unpack_sample(s, &prefix, s->type, back);
        HOLDS(rc == RMC_ETRUNCATED || rc == RMC_ELENGTH);
        HOLDS(rmc_skip(&prefix) == rc && unread_size(&prefix) == cut);
        rmc_buffer_fini(&prefix);
    }
}

Test(property, truncated_item_is_refused_and_leaves_the_cursor)
{
    for_all_samples(check_prefixes);
}

static void check_damage(sample_t *s)
{
    void *data;
    size_t size;
    OK(rmc_buffer_unload(&s->packed, &data, &size));
    fill((uint8_t *)data + below(size), 1);
    rmc_buffer_load(&s->packed, data, size);

    any_value_t value;
    rmc_item_t item = {0};
    char *json = NULL;
    int rc = rmc_peek(NULL, &s->packed, &item);
    HOLDS(rmc_unpack_json(&s->packed, &json) == rc);
    free(json);
    rmc_buffer_rewind(&s->packed);
    rc = rmc_unpack(NULL, &s->packed, s->type, &value);
    HOLDS(unread_size(&s->packed) == size - (rc == 0 ? item.size : 0));
    rmc_release(NULL, s->type, &value, rc == 0);
}

Test(property, a_damaged_item_is_read_whole_or_not_at_all)
{
    for_all_samples(check_damage);
}

static void check_json_number(sample_t *s)
{
    double value;
    char *json = NULL;
    if (s->is_array || rmc_unpack_double(&s->packed, &value) != 0 || !isfinite(value))
        return;
    rmc_buffer_rewind(&s->packed);
    OK(rmc_unpack_json(&s->packed, &json));
    HOLDS(strtod(json, NULL) == value);
    free(json);
}

Test(property, numbers_in_json_are_exact)
{
    for_all_samples(check_json_number);
}
