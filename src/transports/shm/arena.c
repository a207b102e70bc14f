#include "transports/shm/arena.h"

#include "transports/os.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define ARENA_SIZE (UINT64_C(1) << 60)
#define SLOTS_MAX 64U /* of a slab: the bits of `free_slots` */

static uint64_t file_size_limit(void)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    return limit.rlim_cur;
}

int rmc_memfd_create(const char *name, uint64_t size)
{
    /* Going past the limit would raise SIGXFSZ in the program. */
    if (size > file_size_limit()) {
        errno = EFBIG;
        return -1;
    }
    int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd >= 0 && (ftruncate(fd, (off_t)size) != 0 ||
                    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0))
        rmc_close(&fd);
    return fd;
}

uint64_t rmc_memfd_size(int fd)
{
    struct stat status;
    struct statfs system;
    int seals = fcntl(fd, F_GET_SEALS);
    bool sound = seals >= 0 && (seals & F_SEAL_SHRINK) && fstatfs(fd, &system) == 0 &&
                 system.f_type == TMPFS_MAGIC && fstat(fd, &status) == 0;
    return sound ? (uint64_t)status.st_size : 0;
}

void *rmc_memfd_map(int fd, size_t size)
{
    if (rmc_memfd_size(fd) < size)
        return NULL;
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (bytes == MAP_FAILED)
        return NULL;
    madvise(bytes, size, MADV_DONTFORK);
    return bytes;
}

int rmc_memfd_reopen(int fd)
{
    char path[48];
    snprintf(path, sizeof path, "/proc/thread-self/fd/%d", fd);
    return open(path, O_RDONLY | O_CLOEXEC);
}

int rmc_ring_map(int fd, uint64_t offset, bool writable, rmc_ring_t *ring)
{
    size_t size = ring->size;
    int rights = PROT_READ | (writable ? PROT_WRITE : 0);

    /* The first mmap reserves addresses for both copies, and the second maps the second copy. */
    uint8_t *bytes = mmap(NULL, 2 * size, rights, MAP_SHARED, fd, (off_t)offset);
    if (bytes == MAP_FAILED)
        return errno == ENOMEM || errno == EAGAIN || errno == ENFILE ? RMC_ENOMEM : RMC_EPROTO;
    if (mmap(bytes + size, size, rights, MAP_SHARED | MAP_FIXED, fd, (off_t)offset) == MAP_FAILED) {
        munmap(bytes, 2 * size);
        return RMC_ENOMEM;
    }
    madvise(bytes, 2 * size, MADV_DONTFORK);
    ring->bytes = bytes;
    return 0;
}

void rmc_ring_unmap(const rmc_ring_t *ring)
{
    munmap(ring->bytes, 2 * ring->size);
}

static const rmc_segment_t free_slot = {.read_fd = -1, .write_fd = -1};

static void close_segment(rmc_segment_t *segment)
{
    rmc_close(&segment->read_fd);
    rmc_close(&segment->write_fd);
    *segment = free_slot;
}

rmc_segment_t *rmc_segments_find(const rmc_segments_t *segments, uint64_t number)
{
    for (uint32_t slot = 0; number > 0 && slot < segments->count; slot++) {
        if (segments->slots[slot].number == number)
            return &segments->slots[slot];
    }
    return NULL;
}

rmc_segment_t *rmc_segments_clear_slot(rmc_segments_t *segments, uint64_t slot)
{
    if (slot >= segments->count) {
        rmc_segment_t *slots =
            slot < RMC_SEGMENTS_MAX ? realloc(segments->slots, (slot + 1) * sizeof *slots) : NULL;
        if (slots == NULL)
            return NULL;
        segments->slots = slots;
        while (segments->count <= slot)
            slots[segments->count++] = free_slot;
    }
    close_segment(&segments->slots[slot]);
    return &segments->slots[slot];
}

void rmc_segments_fini(rmc_segments_t *segments)
{
    for (uint32_t slot = 0; slot < segments->count; slot++)
        close_segment(&segments->slots[slot]);
    free(segments->slots);
    *segments = (rmc_segments_t){0};
}

static int create_segment_file(uint64_t size)
{
    int fd = rmc_memfd_create("rmcast-logs", size);
    /* Peers get a read-only descriptor, and this keeps other users from reopening it to write. */
    if (fd >= 0 && fchmod(fd, S_IRUSR) != 0)
        rmc_close(&fd);
    return fd;
}

static void close_if_unused(const rmc_arena_t *arena, rmc_segment_t *segment)
{
    if (segment != NULL && segment->rings == 0 && segment->number != arena->newest)
        close_segment(segment);
}

static bool add_segment(rmc_arena_t *arena)
{
    uint32_t slot = 0;
    while (slot < arena->later.count && arena->later.slots[slot].number != 0)
        slot++;

    rmc_segment_t *segment = rmc_segments_clear_slot(&arena->later, slot);
    if (segment == NULL)
        return false;
    if ((segment->write_fd = create_segment_file(arena->size)) < 0 ||
        (segment->read_fd = rmc_memfd_reopen(segment->write_fd)) < 0) {
        close_segment(segment);
        return false;
    }
    segment->number = ++arena->newest;
    arena->used = 0;
    close_if_unused(arena, rmc_segments_find(&arena->later, arena->newest - 1));
    return true;
}

/* Finds `size` unused bytes in the newest segment, at a multiple of `alignment`. They start at
 * `arena->used`. Returns the segment's descriptor, or -1. */
static int find_space(rmc_arena_t *arena, uint64_t size, uint64_t alignment)
{
    arena->used = (arena->used + alignment - 1) / alignment * alignment;
    if (size > arena->size || (size > rmc_excess(arena->size, arena->used) && !add_segment(arena)))
        return -1;

    const rmc_segment_t *segment = rmc_segments_find(&arena->later, arena->newest);
    return segment != NULL ? segment->write_fd : arena->fd;
}

static uint64_t next_handle(const rmc_arena_t *arena)
{
    return arena->newest * arena->size + arena->used;
}

static void take_space(rmc_arena_t *arena, uint64_t size)
{
    rmc_segment_t *segment = rmc_segments_find(&arena->later, arena->newest);

    if (segment != NULL)
        segment->rings++;
    arena->used += size;
}

static rmc_slab_t *find_slab(rmc_arena_t *arena, uint64_t slot_size)
{
    rmc_slab_t *slab;

    RMC_LIST_EACH (rmc_slab_t, unfilled, &arena->unfilled_slabs, in_unfilled) {
        if (unfilled->slot_size == slot_size)
            return unfilled;
    }
    int fd = find_space(arena, RMC_SLAB_SIZE, RMC_SLAB_SIZE);
    if (fd < 0 ||
        rmc_slab_map(&arena->slabs, fd, arena->used, next_handle(arena), true, &slab) != 0)
        return NULL;
    take_space(arena, RMC_SLAB_SIZE);
    slab->slot_size = slot_size;
    slab->free_slots = UINT64_MAX >> (SLOTS_MAX - RMC_SLAB_SIZE / slot_size);
    rmc_list_append(&arena->unfilled_slabs, &slab->in_unfilled);
    return slab;
}

static int create_small(rmc_arena_t *arena, uint64_t size, rmc_ring_t *ring)
{
    rmc_slab_t *slab =
        find_slab(arena, rmc_max(rmc_ring_footprint(size), RMC_SLAB_SIZE / SLOTS_MAX));
    if (slab == NULL)
        return RMC_ENOMEM;

    uint64_t offset = (uint64_t)__builtin_ctzll(slab->free_slots) * slab->slot_size;
    slab->free_slots &= slab->free_slots - 1;
    slab->rings++;
    if (slab->free_slots == 0)
        rmc_list_remove(&slab->in_unfilled);
    *ring =
        (rmc_ring_t){.bytes = slab->bytes + offset, .size = size, .handle = slab->handle + offset};
    return 0;
}

static int create(rmc_memory_t *memory, uint64_t size, rmc_ring_t *ring)
{
    rmc_arena_t *arena = RMC_OWNER(memory, rmc_arena_t, memory);
    if (rmc_ring_is_small(size))
        return create_small(arena, size, ring);

    int fd = find_space(arena, size, 1);
    rmc_ring_t fresh = {.size = size, .handle = next_handle(arena)};
    if (fd < 0 || rmc_ring_map(fd, arena->used, true, &fresh) != 0)
        return RMC_ENOMEM;
    take_space(arena, size);
    *ring = fresh;
    return 0;
}

static void clear(rmc_memory_t *memory, const rmc_ring_t *ring)
{
    const rmc_arena_t *arena = RMC_OWNER(memory, rmc_arena_t, memory);
    const rmc_segment_t *segment = rmc_segments_find(&arena->later, ring->handle / arena->size);

    fallocate(segment != NULL ? segment->write_fd : arena->fd,
              FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)(ring->handle % arena->size),
              (off_t)rmc_ring_footprint(ring->size));
}

/* Returns whether the ring's slab has gone with it. */
static bool destroy_small(rmc_arena_t *arena, const rmc_ring_t *ring, bool abandoned)
{
    rmc_slab_t *slab = rmc_map_get(&arena->slabs, rmc_slab_handle_of(ring, arena->size));

    if (!abandoned) {
        slab->free_slots |= UINT64_C(1) << (ring->handle - slab->handle) / slab->slot_size;
        rmc_list_append(&arena->unfilled_slabs, &slab->in_unfilled);
    }
    return rmc_slab_release(&arena->slabs, slab);
}

static void destroy(rmc_memory_t *memory, const rmc_ring_t *ring, bool abandoned)
{
    rmc_arena_t *arena = RMC_OWNER(memory, rmc_arena_t, memory);
    rmc_segment_t *segment = rmc_segments_find(&arena->later, ring->handle / arena->size);

    if (!rmc_ring_is_small(ring->size))
        rmc_ring_unmap(ring);
    else if (!destroy_small(arena, ring, abandoned))
        return;
    if (segment != NULL)
        segment->rings--;
    close_if_unused(arena, segment);
}

int rmc_arena_init(rmc_arena_t *arena)
{
    *arena = (rmc_arena_t){
        .memory = {.create = create, .clear = clear, .destroy = destroy},
        .size = rmc_min(ARENA_SIZE, file_size_limit()),
    };
    rmc_list_init(&arena->unfilled_slabs);
    arena->fd = create_segment_file(arena->size);
    return arena->fd < 0 ? -1 : 0;
}

void rmc_arena_fini(rmc_arena_t *arena)
{
    rmc_slabs_fini(&arena->slabs);
    rmc_close(&arena->fd);
    rmc_segments_fini(&arena->later);
}
