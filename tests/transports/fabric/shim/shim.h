/* Stands between the plug-in and libfabric in every test program, and makes a software provider as
 * demanding as hardware. RMC_TEST_FABRIC holds any of these words, and is read as a node opens:
 *
 *   basic       FI_MR_BASIC: the provider picks the keys, and addresses are virtual
 *   strict      FI_MR_LOCAL, FI_MR_ENDPOINT and FI_CONTEXT2, short keys, and small limits
 *   again       some posts are refused with -FI_EAGAIN
 *   errors      some operations complete with an error
 *   memlock     a strict provider registers no more for a node than RLIMIT_MEMLOCK
 *
 * With one of these, the tcp provider is also offered under that name, is strict, and imitates:
 *
 *   verbs       a cache: closed keys stay valid, pages go stale, and peers have every right
 *   efa         an abort without an event queue, or if one side alone forgets an address; and peers
 *               can read whatever is registered
 *   psm3        a wait descriptor that nothing signals
 *   unopenable  (with one of those) a domain that cannot be opened
 *
 * It redirects each object's tables of operations to copies in a record of its own. A broken rule
 * aborts the test. */
#ifndef RMC_TESTS_FABRIC_SHIM_H
#define RMC_TESTS_FABRIC_SHIM_H

#include "core/base/list.h"

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <sys/socket.h>

#define SHIM_MR_MODES (FI_MR_LOCAL | FI_MR_ENDPOINT)
#define SHIM_MAX_MESSAGE (384 * RMC_KIB)
#define SHIM_TX_SIZE 24

#define SHIM_REDIRECT(table, copy) ((copy) = *(table), (table) = &(copy))

typedef enum shim_model { SHIM_REAL, SHIM_VERBS, SHIM_EFA, SHIM_PSM3, SHIM_MODELS } shim_model_t;

/* One for each node, whose calls are serialised. */
typedef struct shim {
    shim_model_t model;
    bool strict;
    bool again;
    bool errors;
    bool memlock;
    bool black_hole; /* for tests to set: sends complete and never arrive, and transfers hang */
    uint64_t random;
    size_t until_error; /* completions, the failing one included */
    int namespace;      /* of the network */
    enum fi_ep_type endpoint_type;

    struct fi_ops fabric_fid, domain_fid, cq_fid;
    struct fi_ops_fabric fabric;
    struct fi_ops_domain domain;
    struct fi_ops_mr mr;
    struct fi_ops_cq cq;
    struct fi_ops_av av;
    struct {
        struct fi_ops *fabric_fid, *domain_fid, *cq_fid;
        struct fi_ops_fabric *fabric;
        struct fi_ops_domain *domain;
        struct fi_ops_mr *mr;
        struct fi_ops_cq *cq;
        struct fi_ops_av *av;
    } real;

    size_t bound_regions;
    size_t pinned_bytes;
    bool closing;       /* the shared endpoint was asked to close */
    rmc_list_t pending; /* operations */
    rmc_list_t cached;  /* regions that were closed, but are still registered */
    void *failed;       /* the context of a made-up error that is yet to be read */
    int silent_fd;
    struct sockaddr_storage removed; /* the address that was last removed */
} shim_t;

typedef struct shim_region {
    shim_t *shim;
    rmc_list_t in_cache;
    struct fi_ops fid;
    struct fid_mr *mr;
    struct fid_mr real; /* as the provider filled it in */
    const uint8_t *bytes;
    size_t size;
    uint64_t access;
    bool cacheable;
    uint8_t *old_pages; /* in the cache: the bytes at the time of the close */
    bool bound;
    size_t users;
} shim_region_t;

bool shim_has(const char *word);
_Noreturn void shim_fail(const char *rule);

static inline void shim_require(bool condition, const char *rule)
{
    if (!condition)
        shim_fail(rule);
}

static inline shim_t *shim_of_fabric(const struct fid_fabric *fabric)
{
    return RMC_OWNER(fabric->ops, shim_t, fabric);
}

/* Puts one connection into the error state: a receive fails, and nothing posted to it later leaves.
 * No descriptor says so. */
void shim_break_connection(shim_t *shim);

int shim_open_namespace(void);
/* The first returns what the second takes as `previous`. The second passes `result` on. */
int shim_enter_namespace(const shim_t *shim);
int shim_leave_namespace(int previous, ssize_t result);

void shim_wrap_domain(shim_t *shim, struct fid_domain *domain);
void shim_wrap_queue(shim_t *shim, struct fid_cq *cq);
void shim_wrap_endpoint(shim_t *shim, struct fid_ep *ep, size_t inject_size);
void shim_wrap_efa_addresses(shim_t *shim, struct fid_av *av);
void shim_wrap_psm3_queue(shim_t *shim, struct fid_cq *cq);

#endif
