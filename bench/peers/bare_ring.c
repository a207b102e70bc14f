/* What shared memory allows: each rank writes a ring, and announces its tail every few pages. There
 * is no tag, no wake-up and no handling of a reader that dies. */
#include "core/base/base.h"
#include "race.h"

#include <err.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define RING_SIZE (UINT64_C(4) << 20)
#define LONGEST (UINT64_C(1) << 20)
#define ANNOUNCE_BYTES 8192U
#define PREFETCH_BYTES 2048U

typedef struct position {
    _Alignas(128) _Atomic uint64_t value;
} position_t;

typedef struct ring {
    position_t tail;
    position_t heads[32];
    uint8_t bytes[RING_SIZE + LONGEST]; /* a record that begins near the end runs on past it */
} ring_t;

static ring_t *rings, *own;
static unsigned rank, first_peer, end_peer;
static uint64_t tail, announced, limit, announce_bytes;

static uint64_t span_of(uint64_t size)
{
    return (size + 15) / 8 * 8;
}

void contender_open(const race_t *race)
{
    size_t size = race->ranks * sizeof *rings;
    int fd = shm_open("/bare-ring", O_CREAT | O_RDWR, 0600);

    if (fd < 0 || ftruncate(fd, (off_t)size) != 0 ||
        (rings = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0)) ==
            MAP_FAILED)
        err(1, "shared memory");
    rank = race->rank;
    own = &rings[rank];
    first_peer = rank == 0;
    end_peer = rank == 0 ? race->ranks : 1;
    announce_bytes = race->is_ping ? 0 : ANNOUNCE_BYTES;
}

static void announce(uint64_t least)
{
    if (tail - announced > least)
        atomic_store_explicit(&own->tail.value, announced = tail, memory_order_release);
}

bool contender_send(const void *data, size_t size)
{
    uint64_t end = tail + span_of(size);

    if (end > limit) {
        limit = UINT64_MAX;
        for (unsigned peer = first_peer; peer < end_peer; peer++) {
            uint64_t allowed = own->heads[peer].value + RING_SIZE;
            limit = allowed < limit ? allowed : limit;
        }
        if (end > limit)
            return false;
    }
    memcpy(mempcpy(own->bytes + tail % RING_SIZE, &size, sizeof size), data, size);
    for (uint64_t at = tail; size <= PREFETCH_BYTES && at < end; at += 64)
        rmc_prefetch_to_write(own->bytes + (at + PREFETCH_BYTES) % RING_SIZE);
    tail = end;
    announce(announce_bytes);
    return true;
}

static bool read_ring(ring_t *ring)
{
    _Atomic uint64_t *head = &ring->heads[rank].value;
    uint64_t start = *head;
    uint64_t end = ring->tail.value;
    uint64_t at = start;

    for (size_t size; at < end && at < start + RING_SIZE / 8; at += span_of(size)) {
        memcpy(&size, ring->bytes + at % RING_SIZE, sizeof size);
        race_receive(ring->bytes + at % RING_SIZE + sizeof size, size);
    }
    if (at > start)
        atomic_store_explicit(head, at, memory_order_release);
    return at > start;
}

bool contender_poll(void)
{
    bool found = false;

    announce(0);
    for (unsigned peer = first_peer; peer < end_peer; peer++)
        found |= read_ring(&rings[peer]);
    return found;
}

void contender_close(void)
{
}
