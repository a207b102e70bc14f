/* The fragments in docs/dss.md. */
#include "docs/fixture.h"

#include "dss/user-types-1.inc"

static void read_back(const rmc_message_t *message)
{
    uint32_t rank = 0;
    double loads[3] = {0};
#include "dss/dss-typed-packing-2.inc"
    check(rc);
    cr_assert(rank == 7 && count == 3 && loads[2] == 2.5);
    cr_assert(rc == 0 && host_size == 9 && memcmp(host, "node-0042", 9) == 0);
}

static void send_and_free(rmc_buffer_t *buffer)
{
    rmc_message_t message = {0};
    message.data = rmc_buffer_unread(buffer, &message.size);
    read_back(&message);
    rmc_buffer_fini(buffer);
}

Test(dss, packs_and_unpacks)
{
    uint32_t rank = 7;
    double loads[] = {0.5, 1.5, 2.5};
#define rmc_buffer_fini send_and_free
#include "dss/dss-typed-packing-1.inc"
#undef rmc_buffer_fini
    check(rc);
}

Test(dss, registers_a_type)
{
    rmc_buffer_t out = {0};
    point_t points[] = {{1, -2}, {3, -4}}, copies[2];
    size_t count = 2;
#include "dss/user-types-2.inc"
    check(rmc_unpack_array(types, &out, POINT, copies, &count));
    cr_assert_arr_eq(copies, points, sizeof points);
    rmc_registry_destroy(types);
    rmc_buffer_fini(&out);
}
