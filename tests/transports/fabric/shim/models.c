/* efa's address vector, and psm3's wait descriptor. */
#include "transports/fabric/shim/shim.h"

#include <string.h>

static int remove_address(struct fid_av *av, fi_addr_t *addresses, size_t count, uint64_t flags)
{
    shim_t *shim = RMC_OWNER(av->ops, shim_t, av);

    fi_av_lookup(av, addresses[0], &shim->removed, &(size_t){sizeof shim->removed});
    return shim->real.av->remove(av, addresses, count, flags);
}

/* efa would number this side's messages from 0 again, and the peer would abort on them. */
static int insert_address(struct fid_av *av, const void *name, size_t count, fi_addr_t *addresses,
                          uint64_t flags, void *context)
{
    shim_t *shim = RMC_OWNER(av->ops, shim_t, av);

    shim_require(memcmp(name, &shim->removed, sizeof(struct sockaddr)) != 0,
                 "efa's address of a live peer is never removed and inserted again");
    return shim->real.av->insert(av, name, count, addresses, flags, context);
}

void shim_wrap_efa_addresses(shim_t *shim, struct fid_av *av)
{
    shim->real.av = av->ops;
    SHIM_REDIRECT(av->ops, shim->av);
    shim->av.insert = insert_address;
    shim->av.remove = remove_address;
}

static int control_queue(struct fid *fid, int command, void *argument)
{
    shim_t *shim = RMC_OWNER(fid->ops, shim_t, cq_fid);

    if (command != FI_GETWAIT)
        return shim->real.cq_fid->control(fid, command, argument);
    *(int *)argument = shim->silent_fd;
    return 0;
}

static int allow_sleep(struct fid_fabric *fabric, struct fid **fids, int count)
{
    (void)fabric;
    (void)fids;
    (void)count;
    return 0;
}

void shim_wrap_psm3_queue(shim_t *shim, struct fid_cq *cq)
{
    shim->real.cq_fid = cq->fid.ops;
    SHIM_REDIRECT(cq->fid.ops, shim->cq_fid);
    shim->cq_fid.control = control_queue;
    shim->fabric.trywait = allow_sleep;
}
