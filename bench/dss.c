/* Times packing and unpacking a small record and a large array, through the public API. Built with
 * RMC_BENCH_MSGPACK, it also times msgpack-c. The contenders take turns, so that they meet the same
 * noise, and each figure is the median of the rounds. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <rmcast/dss.h>

#ifdef RMC_BENCH_MSGPACK
#include <msgpack.h>
#endif

enum { ROUNDS = 31, RECORDS = 200000, ARRAYS = 10, ITEMS = 1 << 20 };

typedef struct record {
    uint32_t id;
    int64_t offset;
    const char *host;
    size_t host_size;
    double load;
} record_t;

static record_t sent = {123456, -5000000000, "node-0042.ib", 12, 0.1234567891};
static record_t received;
static int32_t items[ITEMS], staged[ITEMS], back[ITEMS];
static rmc_buffer_t buffer;

/* Makes the compiler read the inputs afresh and store the outputs, every time round. */
static void escape(const void *pointer)
{
    __asm__ volatile("" : : "r"(pointer) : "memory");
}

static void require(bool ok)
{
    if (!ok) {
        fputs("a value did not come back as it was packed\n", stderr);
        exit(EXIT_FAILURE);
    }
}

static inline void pack_record(void)
{
    escape(&sent);
    rmc_buffer_clear(&buffer);
    require(rmc_pack_uint32(&buffer, sent.id) == 0 && rmc_pack_int64(&buffer, sent.offset) == 0 &&
            rmc_pack_string(&buffer, sent.host) == 0 && rmc_pack_double(&buffer, sent.load) == 0);
    escape(&buffer);
}

static void dss_records(void)
{
    for (int i = 0; i < RECORDS; i++) {
        pack_record();
        require(rmc_unpack_uint32(&buffer, &received.id) == 0 &&
                rmc_unpack_int64(&buffer, &received.offset) == 0 &&
                rmc_borrow_string(&buffer, &received.host, &received.host_size) == 0 &&
                rmc_unpack_double(&buffer, &received.load) == 0);
        escape(&received);
    }
}

static void dss_generic_records(void)
{
    static const rmc_type_t types[] = {RMC_TYPE_UINT32, RMC_TYPE_INT64, RMC_TYPE_STRING,
                                       RMC_TYPE_DOUBLE};
    const void *from[] = {&sent.id, &sent.offset, &sent.host, &sent.load};
    void *to[] = {&received.id, &received.offset, &received.host, &received.load};
    static char *host;
    for (int i = 0; i < RECORDS; i++) {
        rmc_buffer_clear(&buffer);
        free(host);
        for (int field = 0; field < 4; field++)
            require(rmc_pack(NULL, &buffer, types[field], from[field]) == 0);
        for (int field = 0; field < 4; field++)
            require(rmc_unpack(NULL, &buffer, types[field], to[field]) == 0);
        memcpy(&host, &received.host, sizeof(host));
    }
    received.host_size = strlen(host);
}

#ifdef RMC_BENCH_MSGPACK
static msgpack_sbuffer out;
static msgpack_zone zone;

/* Like the borrowing call above, this leaves the string in the buffer. */
static void msgpack_records(void)
{
    msgpack_packer packer;
    msgpack_object object;
    msgpack_packer_init(&packer, &out, msgpack_sbuffer_write);
    for (int i = 0; i < RECORDS; i++) {
        escape(&sent);
        msgpack_sbuffer_clear(&out);
        msgpack_zone_clear(&zone);
        msgpack_pack_array(&packer, 4);
        msgpack_pack_uint32(&packer, sent.id);
        msgpack_pack_int64(&packer, sent.offset);
        msgpack_pack_str_with_body(&packer, sent.host, strlen(sent.host));
        msgpack_pack_double(&packer, sent.load);
        require(msgpack_unpack(out.data, out.size, NULL, &zone, &object) == MSGPACK_UNPACK_SUCCESS);
        const msgpack_object *field = object.via.array.ptr;
        received = (record_t){(uint32_t)field[0].via.u64, field[1].via.i64, field[2].via.str.ptr,
                              field[2].via.str.size, field[3].via.f64};
        escape(&received);
    }
}
#endif

static void dss_arrays(void)
{
    for (int i = 0; i < ARRAYS; i++) {
        size_t count = ITEMS;
        rmc_buffer_clear(&buffer);
        require(rmc_pack_int32_array(&buffer, items, ITEMS) == 0 &&
                rmc_unpack_int32_array(&buffer, back, &count) == 0);
    }
}

static void copied_arrays(void)
{
    for (int i = 0; i < ARRAYS; i++) {
        memcpy(staged, items, sizeof(items));
        escape(staged);
        memcpy(back, staged, sizeof(items));
        escape(back);
    }
}

static bool record_arrived(void)
{
    bool same = received.id == sent.id && received.offset == sent.offset &&
                received.load == sent.load && received.host_size == sent.host_size &&
                memcmp(received.host, sent.host, sent.host_size) == 0;
    received = (record_t){0};
    return same;
}

static bool array_arrived(void)
{
    bool same = memcmp(items, back, sizeof(items)) == 0;
    memset(back, 0, sizeof(back));
    return same;
}

typedef struct contender {
    const char *name;
    void (*run)(void);
    double ns[ROUNDS];
} contender_t;

static double now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The list ends at a NULL name. Ratios are to its first entry. */
static void race(contender_t *contenders, bool (*arrived)(void), double units, const char *unit)
{
    for (int round = 0; round < ROUNDS; round++) {
        for (contender_t *c = contenders; c->name != NULL; c++) {
            double start = now_ns();
            c->run();
            c->ns[round] = (now_ns() - start) / units;
            require(arrived());
        }
    }
    for (contender_t *c = contenders; c->name != NULL; c++) {
        qsort(c->ns, ROUNDS, sizeof(c->ns[0]), ascending);
        printf("%-28s %8.3f ns/%-6s %5.2fx\n", c->name, c->ns[ROUNDS / 2], unit,
               c->ns[ROUNDS / 2] / contenders->ns[ROUNDS / 2]);
    }
}

int main(void)
{
    static contender_t records[] = {
        {.name = "record, typed calls", .run = dss_records},
        {.name = "record, generic calls", .run = dss_generic_records},
#ifdef RMC_BENCH_MSGPACK
        {.name = "record, msgpack-c", .run = msgpack_records},
#endif
        {0},
    };
    static contender_t arrays[] = {
        {.name = "int32 array, two copies", .run = copied_arrays},
        {.name = "int32 array, typed calls", .run = dss_arrays},
        {0},
    };
#ifdef RMC_BENCH_MSGPACK
    require(msgpack_zone_init(&zone, 2048));
#endif
    for (uint32_t i = 0; i < ITEMS; i++)
        items[i] = (int32_t)(i * 2654435761U);
    race(records, record_arrived, RECORDS, "record");
    race(arrays, array_arrived, (double)(ARRAYS * ITEMS), "item");
    rmc_buffer_fini(&buffer);
    return 0;
}
