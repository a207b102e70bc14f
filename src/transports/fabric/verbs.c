/* The verbs provider lets peers read and write whatever it registers, with or without the flag that
 * bypasses its cache. Only an environment variable changes that, and for every user of libfabric in
 * the process. So the memory is registered with libibverbs, in the provider's protection domain,
 * and put in place of a registration of the provider's. The provider then uses and closes it as its
 * own.
 *
 * The provider's record is private. In libfabric 1.17 to 2.6 it is the public fid_mr, a pointer to
 * the ibv_mr, and further on a copy of the local key. Nothing is written to it unless the pointer
 * and the key are both found, with the values that the placeholder's registration must have. */
#include "transports/fabric/verbs.h"

#include "core/base/base.h"

#include <dlfcn.h>
#include <errno.h>
#include <rdma/fi_errno.h>
#include <sys/uio.h>
#include <unistd.h>

/* The ABI of libibverbs.so.1: struct ibv_mr, and enum ibv_access_flags. */
typedef struct verbs_region {
    void *context;
    void *protection_domain;
    void *address;
    size_t length;
    uint32_t handle;
    uint32_t local_key;
    uint32_t remote_key;
} verbs_region_t;

enum { VERBS_LOCAL_WRITE = 1, VERBS_REMOTE_WRITE = 2, VERBS_REMOTE_READ = 4 };

typedef verbs_region_t *verbs_register_fn(void *protection_domain, void *address, size_t length,
                                          int access);
typedef int verbs_deregister_fn(verbs_region_t *region);

/* The start of the provider's record. */
typedef struct record {
    struct fid_mr mr;
    verbs_region_t *region;
    void *domain;
    void *cache_entry;
    struct iovec range;
    /* The kind of memory, its device, and handles: all zero for the host's. Then the local key. */
    uint32_t words[64];
} record_t;

/* Copies as much as is mapped, and returns how much that was. */
static size_t read_safely(void *to, const void *from, size_t size)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t first = rmc_min(size, page - (uintptr_t)from % page);
    struct iovec pieces[] = {{(void *)from, first}, {(uint8_t *)from + first, size - first}};

    ssize_t count = process_vm_readv(gettid(), &(struct iovec){to, size}, 1, pieces, 2, 0);
    return count > 0 ? (size_t)count : 0;
}

/* Returns where the record keeps the local key, or NULL if it is not the record described above. */
static uint32_t *find_local_key(struct fid_mr *mr, const void *placeholder)
{
    record_t record = {0};
    verbs_region_t region;

    read_safely(&record, mr, sizeof record);
    if (fi_mr_desc(mr) != mr || record.range.iov_base != placeholder ||
        read_safely(&region, record.region, sizeof region) != sizeof region ||
        region.address != placeholder || region.length != 1 || region.remote_key != fi_mr_key(mr))
        return NULL;
    for (size_t i = 0; i < RMC_COUNT(record.words); i++) {
        if (record.words[i] == region.local_key && region.local_key != 0)
            return (uint32_t *)((uint8_t *)mr + offsetof(record_t, words)) + i;
    }
    return NULL;
}

static int verbs_access(uint64_t access)
{
    return (access & (FI_RECV | FI_READ | FI_REMOTE_WRITE) ? VERBS_LOCAL_WRITE : 0) |
           (access & FI_REMOTE_WRITE ? VERBS_REMOTE_WRITE : 0) |
           (access & FI_REMOTE_READ ? VERBS_REMOTE_READ : 0);
}

int rmc_verbs_replace_region(struct fid_mr *mr, const void *placeholder, void *bytes, size_t size,
                             uint64_t access)
{
    uint32_t *local_key = find_local_key(mr, placeholder);
    void *library = local_key != NULL ? dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (library == NULL)
        return -FI_EOPNOTSUPP;

    /* The provider keeps the library loaded. */
    verbs_register_fn *register_region = dlsym(library, "ibv_reg_mr");
    verbs_deregister_fn *deregister_region = dlsym(library, "ibv_dereg_mr");
    dlclose(library);
    if (register_region == NULL || deregister_region == NULL)
        return -FI_EOPNOTSUPP;

    verbs_region_t **slot = (verbs_region_t **)((uint8_t *)mr + offsetof(record_t, region));
    verbs_region_t *region =
        register_region((*slot)->protection_domain, bytes, size, verbs_access(access));
    if (region == NULL)
        return errno != 0 && errno != EOPNOTSUPP ? -errno : -FI_EIO;
    deregister_region(*slot);
    *slot = region;
    *local_key = region->local_key;
    mr->key = region->remote_key;
    return 0;
}
