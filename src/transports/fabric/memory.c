#include "transports/fabric/memory.h"

#include "transports/fabric/verbs.h"

#include <stdlib.h>
#include <unistd.h>

/* Tries at a key that is not taken. It matters only where keys are short. */
#define KEY_TRIES 8

/* Where the key is ours to choose, it is all that keeps a stranger out of the memory. */
static int register_with_key(rmc_device_t *device, void *bytes, size_t size, uint64_t access,
                             struct fid_mr **mr)
{
    size_t key_size = rmc_clamp(device->info->domain_attr->mr_key_size, 1, sizeof(uint64_t));
    uint64_t flags = rmc_device_has_quirk(device, RMC_QUIRK_VERBS_CACHE) ? RMC_VERBS_NO_CACHE : 0;
    int rc = -FI_ENOKEY;

    for (int tries = 0; tries < KEY_TRIES && rc == -FI_ENOKEY; tries++) {
        uint64_t key = 0;
        if (!(device->mr_mode & FI_MR_PROV_KEY) && getentropy(&key, key_size) != 0)
            return -FI_EIO;
        rc = fi_mr_reg(device->domain, bytes, size, access, 0, le64toh(key), flags, mr, NULL);
    }
    return rc;
}

/* Returns -FI_EOPNOTSUPP, with nothing registered, if the rights cannot be set. */
static int register_on_verbs(rmc_device_t *device, void *bytes, size_t size, uint64_t access,
                             struct fid_mr **mr)
{
    uint8_t *placeholder = malloc(1);
    if (placeholder == NULL)
        return -FI_ENOMEM;

    *placeholder = 0;
    int rc = register_with_key(device, placeholder, 1, FI_RECV, mr);
    if (rc == 0 && (rc = rmc_verbs_replace_region(*mr, placeholder, bytes, size, access)) != 0)
        fi_close(&(*mr)->fid);
    free(placeholder);
    return rc;
}

static int open_region(rmc_device_t *device, void *bytes, size_t size, uint64_t access,
                       uint64_t allowed, rmc_exposure_t *exposure)
{
    struct fid_mr *mr = NULL;
    int rc = -FI_EOPNOTSUPP;

    exposure->remote_access = access & RMC_REMOTE_ACCESS;
    if (rmc_device_has_quirk(device, RMC_QUIRK_ALWAYS_READABLE))
        exposure->remote_access |= FI_REMOTE_READ;
    if (rmc_device_has_quirk(device, RMC_QUIRK_VERBS_CACHE)) {
        /* On iWARP, the destination of a read has to be writable by peers. */
        if (device->info->ep_attr->protocol != FI_PROTO_IWARP)
            rc = register_on_verbs(device, bytes, size, access, &mr);
        if (rc == -FI_EOPNOTSUPP)
            exposure->remote_access = RMC_REMOTE_ACCESS;
    }
    if (rc == -FI_EOPNOTSUPP && (exposure->remote_access & ~allowed) == 0)
        rc = register_with_key(device, bytes, size, access, &mr);
    if (rc != 0)
        return rc;

    exposure->mr = mr;
    if (device->mr_mode & FI_MR_ENDPOINT &&
        ((rc = fi_mr_bind(mr, &device->ep->fid, 0)) != 0 || (rc = fi_mr_enable(mr)) != 0))
        return rc;
    exposure->descriptor = rmc_device_needs_descriptors(device) ? fi_mr_desc(mr) : NULL;
    return 0;
}

/* `allowed` is the most remote access that the registration may end up with. */
static int create(rmc_device_t *device, void *bytes, size_t size, uint64_t access, uint64_t allowed,
                  rmc_exposure_t **out)
{
    rmc_exposure_t *exposure = calloc(1, sizeof *exposure);
    if (exposure == NULL)
        return -FI_ENOMEM;
    rmc_list_append(&device->exposures, &exposure->in_device);

    if (!rmc_device_needs_descriptors(device))
        access &= RMC_REMOTE_ACCESS;
    int rc =
        access != 0 && size > 0 ? open_region(device, bytes, size, access, allowed, exposure) : 0;
    if (rc != 0) {
        rmc_memory_deregister(exposure);
        return rc;
    }
    *out = exposure;
    return 0;
}

int rmc_memory_register(rmc_device_t *device, void *bytes, size_t size, uint64_t access,
                        rmc_exposure_t **out)
{
    return create(device, bytes, size, access, RMC_REMOTE_ACCESS, out);
}

int rmc_memory_register_exactly(rmc_device_t *device, void *bytes, size_t size, uint64_t access,
                                rmc_exposure_t **out)
{
    if (rmc_device_has_quirk(device, RMC_QUIRK_UNSAFE_KEYS))
        return -FI_EOPNOTSUPP;
    return create(device, bytes, size, access, access, out);
}

void rmc_memory_deregister(rmc_exposure_t *exposure)
{
    if (exposure == NULL)
        return;
    RMC_FI_CLOSE(exposure->mr);
    rmc_list_remove(&exposure->in_device);
    free(exposure);
}
