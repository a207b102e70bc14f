/* Registered memory. With FI_MR_ENDPOINT, a region has neither key nor descriptor until it is bound
 * and enabled. The verbs model caches regions, and the limit on locked memory applies. */
#include "transports/fabric/shim/shim.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

/* OFI_MR_NOCACHE, in libfabric's ofi_util.h. */
#define NO_CACHE (1ULL << 60)

static shim_region_t *region_of(const struct fid *fid)
{
    return RMC_OWNER(fid->ops, shim_region_t, fid);
}

static int bind_region(struct fid *fid, struct fid *to, uint64_t flags)
{
    shim_region_t *region = region_of(fid);

    shim_require(to->fclass == FI_CLASS_EP && flags == 0 && !region->bound,
                 "a region is bound once, to an endpoint");
    region->bound = true;
    region->shim->bound_regions++;
    return 0;
}

static int control_region(struct fid *fid, int command, void *argument)
{
    shim_region_t *region = region_of(fid);
    struct fid_mr *mr = RMC_OWNER(fid, struct fid_mr, fid);

    (void)argument;
    shim_require(command == FI_ENABLE && region->bound, "a region is bound before it is enabled");
    mr->key = region->real.key;
    mr->mem_desc = region;
    return 0;
}

static int destroy_region(shim_region_t *region)
{
    *region->mr = region->real;
    int rc = fi_close(&region->mr->fid);
    region->shim->pinned_bytes -= region->size;
    rmc_list_remove(&region->in_cache);
    free(region->old_pages);
    free(region);
    return rc;
}

static int close_region(struct fid *fid)
{
    shim_region_t *region = region_of(fid);
    shim_t *shim = region->shim;

    shim_require(region->users == 0 || shim->closing, "a region outlives its operations");
    shim->bound_regions -= region->bound;
    if (!region->cacheable)
        return destroy_region(region);
    if ((region->old_pages = malloc(region->size)) == NULL)
        abort();
    memcpy(region->old_pages, region->bytes, region->size);
    rmc_list_append(&shim->cached, &region->in_cache);
    return 0;
}

/* The cache takes the pages under a known address for those that it has registered. */
static const void *cached_pages(const shim_t *shim, const void *bytes, size_t size)
{
    RMC_LIST_EACH (shim_region_t, region, &shim->cached, in_cache) {
        if (region->bytes == bytes && region->size == size)
            return region->old_pages;
    }
    return bytes;
}

static bool may_pin(const shim_t *shim, size_t size)
{
    struct rlimit limit;
    return !shim->memlock ||
           (getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && shim->pinned_bytes + size <= limit.rlim_cur);
}

static int open_region(struct fid *fid, const void *bytes, size_t size, uint64_t access,
                       uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr,
                       void *context)
{
    shim_t *shim = RMC_OWNER(fid->ops, shim_t, domain_fid);
    bool cacheable = shim->model == SHIM_VERBS && !(flags & NO_CACHE);
    uint64_t extra_access = shim->model == SHIM_VERBS ? FI_REMOTE_READ | FI_REMOTE_WRITE
                            : shim->model == SHIM_EFA ? FI_REMOTE_READ
                                                      : 0;

    shim_require(size > 0 && offset == 0, "a region has bytes, and no offset");
    shim_require(key <= UINT32_MAX, "a key fits mr_key_size");
    shim_require(flags == 0 || shim->model == SHIM_VERBS, "only verbs is given a private flag");
    if (!may_pin(shim, size))
        return -FI_ENOMEM;
    int rc = shim->real.mr->reg(fid, cacheable ? cached_pages(shim, bytes, size) : bytes, size,
                                access | extra_access, offset, key, 0, mr, context);
    if (rc != 0)
        return rc;

    shim_region_t *region = malloc(sizeof *region);
    if (region == NULL)
        abort();
    *region = (shim_region_t){.shim = shim,
                              .mr = *mr,
                              .real = **mr,
                              .bytes = bytes,
                              .size = size,
                              .access = access,
                              .cacheable = cacheable};
    shim->pinned_bytes += size;
    SHIM_REDIRECT((*mr)->fid.ops, region->fid);
    region->fid.bind = bind_region;
    region->fid.control = control_region;
    region->fid.close = close_region;
    (*mr)->mem_desc = region;
    if (shim->endpoint_type == FI_EP_RDM) {
        (*mr)->key = FI_KEY_NOTAVAIL;
        (*mr)->mem_desc = NULL;
    }
    return 0;
}

static int close_domain(struct fid *fid)
{
    shim_t *shim = RMC_OWNER(fid->ops, shim_t, domain_fid);

    RMC_LIST_EACH (shim_region_t, region, &shim->cached, in_cache)
        destroy_region(region);
    return shim->real.domain_fid->close(fid);
}

void shim_wrap_domain(shim_t *shim, struct fid_domain *domain)
{
    shim->real.mr = domain->mr;
    shim->real.domain_fid = domain->fid.ops;
    SHIM_REDIRECT(domain->mr, shim->mr);
    SHIM_REDIRECT(domain->fid.ops, shim->domain_fid);
    shim->mr.reg = open_region;
    shim->domain_fid.close = close_domain;
}
