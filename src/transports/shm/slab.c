#include "transports/shm/slab.h"

#include <errno.h>
#include <rmcast/error.h>
#include <stdlib.h>
#include <sys/mman.h>

static void destroy(void *value)
{
    rmc_slab_t *slab = value;

    munmap(slab->bytes, RMC_SLAB_SIZE);
    free(slab);
}

int rmc_slab_map(rmc_map_t *slabs, int fd, uint64_t offset, uint64_t handle, bool writable,
                 rmc_slab_t **out)
{
    uint8_t *bytes = mmap(NULL, RMC_SLAB_SIZE, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED,
                          fd, (off_t)offset);
    if (bytes == MAP_FAILED)
        return errno == ENOMEM ? RMC_ENOMEM : RMC_EPROTO;

    rmc_slab_t *slab = malloc(sizeof *slab);
    if (slab == NULL || rmc_map_put(slabs, handle, slab) != 0) {
        munmap(bytes, RMC_SLAB_SIZE);
        free(slab);
        return RMC_ENOMEM;
    }
    madvise(bytes, RMC_SLAB_SIZE, MADV_DONTFORK);
    *slab = (rmc_slab_t){.bytes = bytes, .handle = handle};
    *out = slab;
    return 0;
}

bool rmc_slab_release(rmc_map_t *slabs, rmc_slab_t *slab)
{
    if (--slab->rings > 0)
        return false;
    rmc_list_remove(&slab->in_unfilled);
    rmc_map_remove(slabs, slab->handle, slab);
    destroy(slab);
    return true;
}

void rmc_slabs_fini(rmc_map_t *slabs)
{
    rmc_map_fini(slabs, destroy);
}
