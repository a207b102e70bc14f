/* User types, and the order of values. */
#include <math.h>
#include <stdio.h>

#include "support.h"

enum { CHAIN = RMC_TYPE_USER + 5, OTHER };

/* A linked list: a type that owns memory and contains itself. */
typedef struct chain {
    int32_t value;
    struct chain *next;
} chain_t;

static int pack_chain(const rmc_registry_t *types, rmc_buffer_t *fields, const void *value)
{
    const chain_t *chain = value;
    int rc = rmc_pack_int32(fields, chain->value);
    if (rc != 0)
        return rc;
    return chain->next == NULL ? rmc_pack_null(fields)
                               : rmc_pack(types, fields, CHAIN, chain->next);
}

static int unpack_chain(const rmc_registry_t *types, rmc_buffer_t *fields, void *value)
{
    chain_t *chain = value;
    int rc = rmc_unpack_int32(fields, &chain->value);
    if (rc != 0 || rmc_unpack_null(fields) == 0)
        return rc;
    chain->next = calloc(1, sizeof(*chain));
    return rmc_unpack(types, fields, CHAIN, chain->next);
}

static void release_chain(const rmc_registry_t *types, void *value)
{
    chain_t *chain = value;
    rmc_release(types, CHAIN, chain->next, 1);
    free(chain->next);
}

static const rmc_type_def_t chain_def = {CHAIN,      "chain",      sizeof(chain_t),
                                         pack_chain, unpack_chain, .release = release_chain};
static rmc_registry_t *registry;
static rmc_buffer_t buffer;

static void set_up(void)
{
    OK(rmc_registry_create(&registry));
    OK(rmc_registry_add(registry, &chain_def));
}

static void tear_down(void)
{
    rmc_buffer_fini(&buffer);
    rmc_registry_destroy(registry);
}

TestSuite(user_type, .init = set_up, .fini = tear_down);

static int add_as(rmc_registry_t *types, rmc_type_t id, const char *name)
{
    rmc_type_def_t def = chain_def;
    def.id = id;
    def.name = name;
    return rmc_registry_add(types, &def);
}

Test(user_type, round_trips_in_arrays_and_key_values)
{
    chain_t chains[] = {{1, &(chain_t){2, NULL}}, {3, NULL}};
    OK(rmc_pack_array(registry, &buffer, CHAIN, chains, 2));
    OK(rmc_pack_keyval(registry, &buffer, &(rmc_keyval_t){"k", CHAIN, chains}));

    rmc_item_t item;
    chain_t back[2];
    OK(rmc_peek(registry, &buffer, &item));
    cr_assert(item.type == CHAIN && item.is_array);
    OK(rmc_unpack_array(registry, &buffer, item.type, back, &item.count));
    cr_assert(back[0].next->value == 2 && back[1].value == 3 && back[1].next == NULL);
    rmc_release(registry, CHAIN, back, 2);

    rmc_keyval_t keyval;
    RETURNS(RMC_ENOENT, rmc_unpack_keyval(NULL, &buffer, &keyval));
    OK(rmc_unpack_keyval(registry, &buffer, &keyval));
    cr_assert_eq(order_of(registry, keyval.type, keyval.value, chains), 0);
    rmc_release(registry, RMC_TYPE_KEYVAL, &keyval, 1);
}

Test(user_type, copy_compare_and_print_have_defaults)
{
    chain_t chain = {1, &(chain_t){2, NULL}};
    chain_t copy;
    char *text;
    OK(rmc_copy(registry, CHAIN, &chain, &copy));
    cr_assert_eq(order_of(registry, CHAIN, &chain, &copy), 0);
    copy.next->value++;
    cr_assert_eq(order_of(registry, CHAIN, &chain, &copy), -1);
    OK(rmc_print(registry, CHAIN, copy.next, NULL, &text));
    cr_assert_str_eq(text, "chain {\"type\":\"chain\",\"fields\":[3,null]}");
    free(text);
    rmc_release(registry, CHAIN, &copy, 1);
}

static int refuse_copy(const rmc_registry_t *types, const void *value, void *copy)
{
    (void)types, (void)value;
    ((chain_t *)copy)->next = calloc(1, sizeof(chain_t));
    return RMC_ELIMIT;
}

static int compare_backwards(const rmc_registry_t *types, const void *a, const void *b, int *order)
{
    (void)types;
    *order = ((const chain_t *)b)->value - ((const chain_t *)a)->value;
    return 0;
}

static int print_head(const rmc_registry_t *types, const void *value, char **text)
{
    (void)types;
    return asprintf(text, "<%d>", ((const chain_t *)value)->value) < 0 ? RMC_ENOMEM : 0;
}

static int pack_short_map(const rmc_registry_t *types, rmc_buffer_t *fields, const void *value)
{
    (void)types, (void)value;
    return rmc_pack_map(fields, 1);
}

Test(user_type, custom_callbacks_are_used_and_their_output_is_checked)
{
    OK(rmc_registry_add(registry, &(rmc_type_def_t){OTHER, "other", sizeof(chain_t), pack_short_map,
                                                    unpack_chain, release_chain, refuse_copy,
                                                    compare_backwards, print_head}));
    chain_t chain = {1, NULL};
    chain_t copy;
    char *text;
    RETURNS(RMC_EMALFORMED, rmc_pack(registry, &buffer, OTHER, &chain));
    RETURNS(RMC_ELIMIT, rmc_copy(registry, OTHER, &chain, &copy));
    cr_assert(copy.next == NULL && unread_size(&buffer) == 0);
    cr_assert_eq(order_of(registry, OTHER, &chain, &(chain_t){9, NULL}), 1);
    OK(rmc_print(registry, OTHER, &chain, NULL, &text));
    cr_assert_str_eq(text, "other <1>");
    free(text);
}

Test(user_type, is_known_by_its_name_and_only_in_its_registry)
{
    rmc_registry_t *second;
    chain_t chain = {4, NULL};
    OK(rmc_registry_create(&second));
    OK(rmc_pack(registry, &buffer, CHAIN, &chain));
    RETURNS(RMC_ENOENT, rmc_unpack(second, &buffer, CHAIN, &chain));
    OK(add_as(second, CHAIN, "rope"));
    RETURNS(RMC_ETYPE, rmc_unpack(second, &buffer, CHAIN, &chain));
    OK(add_as(second, OTHER, "chain"));
    OK(rmc_unpack(second, &buffer, OTHER, &chain));
    cr_assert_eq(chain.value, 4);
    rmc_registry_destroy(second);
}

Test(user_type, clashes_and_bad_definitions_are_refused)
{
    RETURNS(RMC_EEXIST, add_as(registry, CHAIN, "new"));
    RETURNS(RMC_EEXIST, add_as(registry, OTHER, "chain"));
    RETURNS(RMC_EEXIST, add_as(registry, OTHER, "int32"));
    RETURNS(RMC_EINVAL, add_as(registry, RMC_TYPE_USER - 1, "new"));
    RETURNS(RMC_EINVAL, add_as(registry, RMC_TYPE_USER_MAX + 1, "new"));
    RETURNS(RMC_EINVAL, add_as(registry, OTHER, "\xff"));
    RETURNS(RMC_EINVAL, rmc_registry_add(registry, &(rmc_type_def_t){OTHER, "new", .size = 1}));
    cr_assert_null(rmc_type_name(registry, OTHER));
}

Test(user_type, every_id_can_be_used_and_found_by_name)
{
    for (rmc_type_t id = RMC_TYPE_USER; id <= RMC_TYPE_USER_MAX; id++) {
        char name[16];
        snprintf(name, sizeof(name), "t%u", id * 7919 % 1024);
        RETURNS(id == CHAIN ? RMC_EEXIST : 0, add_as(registry, id, name));
    }
    size_t found = 0;
    for (rmc_type_t id = 0; id <= RMC_TYPE_USER_MAX; id++) {
        const char *name = rmc_type_name(registry, id);
        rmc_type_t named = 0;
        found += name != NULL && rmc_type_find(registry, name, &named) == 0 && named == id;
    }
    cr_assert_eq(found, RMC_TYPE_BUFFER + RMC_TYPE_USER_MAX - RMC_TYPE_USER + 1);
}

Test(user_type, missing_or_surplus_fields_give_a_type_error)
{
    static const char *const records[] = {"d81b 82 65 636861696e 01",
                                          "d81b 84 65 636861696e 01 f6 f6"};
    for (size_t i = 0; i < COUNT(records); i++) {
        chain_t chain;
        buffer = from_hex(records[i]);
        RETURNS(RMC_ETYPE, rmc_unpack(registry, &buffer, CHAIN, &chain));
        assert_hex(&buffer, records[i]);
    }
}

Test(user_type, value_nested_beyond_the_limit_is_not_packed)
{
    chain_t links[RMC_DSS_MAX_DEPTH / 2 + 1] = {0};
    chain_t back;
    for (size_t i = 1; i < COUNT(links); i++)
        links[i - 1].next = &links[i];
    RETURNS(RMC_EDEPTH, rmc_pack(registry, &buffer, CHAIN, &links[0]));
    RETURNS(RMC_EDEPTH, rmc_pack_array(registry, &buffer, CHAIN, &links[1], 1));
    OK(rmc_pack(registry, &buffer, CHAIN, &links[1]));
    OK(rmc_unpack(registry, &buffer, CHAIN, &back));
    rmc_release(registry, CHAIN, &back, 1);

    links[0].next = &links[0];
    RETURNS(RMC_EDEPTH, rmc_pack(registry, &buffer, CHAIN, &links[0]));
    cr_assert_eq(unread_size(&buffer), 0);
}

Test(compare, orders_the_values_of_each_type)
{
    const struct {
        rmc_type_t type;
        const void *rising; /* three values */
    } cases[] = {
        {RMC_TYPE_INT8, (int8_t[]){-128, -1, 0}},
        {RMC_TYPE_UINT64, (uint64_t[]){0, INT64_MAX, UINT64_MAX}},
        {RMC_TYPE_FLOAT, (float[]){-1, INFINITY, NAN}},
        {RMC_TYPE_STRING, (const char *[]){NULL, "", "\xff"}},
        {RMC_TYPE_BYTES, (rmc_bytes_t[]){{NULL, 0}, {"ab", 2}, {"b", 1}}},
        {RMC_TYPE_TIME, (struct timespec[]){{-1, 5}, {0, 1}, {0, 2}}},
        {RMC_TYPE_NAME, (rmc_name_t[]){{"a", 2, {{1}}}, {"a", 2, {{2}}}, {"a", 256, {{0}}}}},
        {RMC_TYPE_KEYVAL, (rmc_keyval_t[]){{"a", RMC_TYPE_BOOL, &(bool){false}},
                                           {"a", RMC_TYPE_BOOL, &(bool){true}},
                                           {"a", RMC_TYPE_INT8, &(int8_t){-1}}}},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        const uint8_t *values = cases[i].rising;
        size_t size = rmc_type_size(NULL, cases[i].type);
        for (int pair = 0; pair < 9; pair++) {
            int a = pair / 3;
            int b = pair % 3;
            cr_assert_eq(order_of(NULL, cases[i].type, values + a * size, values + b * size),
                         (a > b) - (a < b), "case %zu: %d and %d", i, a, b);
        }
    }
}
