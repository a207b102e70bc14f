/* The calls that open things. The program exports the first two, so the plug-in finds them here. */
#include "transports/fabric/shim/shim.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define MR_BASIC 1

bool shim_has(const char *word)
{
    const char *words = getenv("RMC_TEST_FABRIC");
    return words != NULL && strstr(words, word) != NULL;
}

void shim_fail(const char *rule)
{
    fprintf(stderr, "libfabric's rule was broken: %s\n", rule);
    abort();
}

static void *real_function(const char *name)
{
    void *library = dlopen("libfabric.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void *function = dlsym(library, name);

    dlclose(library);
    return function;
}

static const char *const model_names[SHIM_MODELS] = {"", "verbs", "efa", "psm3"};

static shim_model_t model_of(const char *provider)
{
    for (shim_model_t model = SHIM_VERBS; provider != NULL && model < SHIM_MODELS; model++) {
        if (strcmp(provider, model_names[model]) == 0 && shim_has(provider))
            return model;
    }
    return SHIM_REAL;
}

/* The provider that stands behind a model. */
static char *real_name(shim_model_t model)
{
    uint32_t (*version)(void) = real_function("fi_version");
    return (char *)(model == SHIM_VERBS || FI_MAJOR(version()) >= 2 ? "tcp" : "tcp;ofi_rxm");
}

static void demand(struct fi_info *info)
{
    info->mode |= FI_CONTEXT2;
    info->domain_attr->mr_mode |= info->ep_attr->type == FI_EP_RDM ? SHIM_MR_MODES : FI_MR_LOCAL;
    info->domain_attr->mr_key_size = sizeof(uint32_t);
    info->ep_attr->max_msg_size = SHIM_MAX_MESSAGE;
    info->tx_attr->size = SHIM_TX_SIZE;
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
               const struct fi_info *hints, struct fi_info **info)
{
    __typeof__(fi_getinfo) *real = real_function("fi_getinfo");

    /* A layered provider asks for the one below it in the same way, but offers less. */
    if (hints == NULL || hints->ep_attr == NULL || !(hints->mode & FI_CONTEXT2))
        return real(version, node, service, flags, hints, info);

    struct fi_domain_attr domain = *hints->domain_attr;
    struct fi_fabric_attr fabric = *hints->fabric_attr;
    struct fi_info asked = *hints;
    shim_model_t model = model_of(fabric.prov_name);
    bool strict = shim_has("strict") || model != SHIM_REAL;
    asked.domain_attr = &domain;
    asked.fabric_attr = &fabric;
    if (strict) {
        shim_require((domain.mr_mode & SHIM_MR_MODES) == SHIM_MR_MODES,
                     "the hints offer the modes");
        domain.mr_mode &= ~SHIM_MR_MODES;
    }
    if (shim_has("basic"))
        domain.mr_mode = MR_BASIC;
    if (model != SHIM_REAL)
        fabric.prov_name = real_name(model);

    int rc = real(version, node, service, flags, &asked, info);
    for (struct fi_info *each = rc == 0 ? *info : NULL; each != NULL; each = each->next) {
        if (strict)
            demand(each);
        if (model != SHIM_REAL && strcmp(each->fabric_attr->prov_name, real_name(model)) == 0) {
            free(each->fabric_attr->prov_name);
            each->fabric_attr->prov_name = strdup(model_names[model]);
        }
    }
    return rc;
}

/* An fi_info as the real provider knows it. */
typedef struct real_info {
    struct fi_info info;
    struct fi_domain_attr domain;
    struct fi_fabric_attr fabric;
} real_info_t;

static struct fi_info *make_real(const shim_t *shim, const struct fi_info *info, real_info_t *real)
{
    *real = (real_info_t){*info, *info->domain_attr, *info->fabric_attr};
    real->info.domain_attr = &real->domain;
    real->info.fabric_attr = &real->fabric;
    if (shim->strict)
        real->domain.mr_mode &= ~SHIM_MR_MODES;
    if (shim->model != SHIM_REAL)
        real->fabric.prov_name = real_name(shim->model);
    return &real->info;
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                         void *context)
{
    shim_t *shim = RMC_OWNER(domain->ops, shim_t, domain);
    real_info_t real;

    /* The provider may open endpoints of another type for its own use. */
    if (info->ep_attr->type != shim->endpoint_type)
        return shim->real.domain->endpoint(domain, info, ep, context);
    int previous = shim_enter_namespace(shim);
    int rc = shim_leave_namespace(
        previous, shim->real.domain->endpoint(domain, make_real(shim, info, &real), ep, context));
    if (rc == 0)
        shim_wrap_endpoint(shim, *ep, info->tx_attr->inject_size);
    return rc;
}

static int open_queue(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq,
                      void *context)
{
    shim_t *shim = RMC_OWNER(domain->ops, shim_t, domain);

    int rc = shim->real.domain->cq_open(domain, attr, cq, context);
    if (rc == 0)
        shim_wrap_queue(shim, *cq);
    if (rc == 0 && shim->model == SHIM_PSM3)
        shim_wrap_psm3_queue(shim, *cq);
    return rc;
}

static int open_addresses(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **av,
                          void *context)
{
    shim_t *shim = RMC_OWNER(domain->ops, shim_t, domain);

    int rc = shim->real.domain->av_open(domain, attr, av, context);
    if (rc == 0 && shim->model == SHIM_EFA)
        shim_wrap_efa_addresses(shim, *av);
    return rc;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                       void *context)
{
    shim_t *shim = shim_of_fabric(fabric);
    real_info_t real;

    if (shim->model != SHIM_REAL && shim_has("unopenable"))
        return -FI_EINVAL;
    int rc = shim->real.fabric->domain(fabric, make_real(shim, info, &real), domain, context);
    if (rc != 0)
        return rc;

    shim->endpoint_type = info->ep_attr->type;
    shim->real.domain = (*domain)->ops;
    SHIM_REDIRECT((*domain)->ops, shim->domain);
    shim->domain.endpoint = open_endpoint;
    shim->domain.cq_open = open_queue;
    shim->domain.av_open = open_addresses;
    if (shim->strict)
        shim_wrap_domain(shim, *domain);
    return 0;
}

static int close_fabric(struct fid *fid)
{
    shim_t *shim = RMC_OWNER(fid->ops, shim_t, fabric_fid);

    shim_require(shim->real.fabric_fid->close(fid) == 0, "all else is closed before the fabric");
    close(shim->namespace);
    close(shim->silent_fd);
    free(shim);
    return 0;
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
    static _Thread_local bool nested;
    __typeof__(fi_fabric) *real = real_function("fi_fabric");
    shim_model_t model = model_of(attr->prov_name);
    struct fi_fabric_attr asked = *attr;

    if (nested)
        return real(attr, fabric, context);
    if (model != SHIM_REAL)
        asked.prov_name = real_name(model);
    nested = true;
    int rc = real(&asked, fabric, context);
    nested = false;
    if (rc != 0)
        return rc;

    shim_t *shim = malloc(sizeof *shim);
    if (shim == NULL)
        abort();
    *shim = (shim_t){.model = model,
                     .strict = shim_has("strict") || model != SHIM_REAL,
                     .again = shim_has("again"),
                     .errors = shim_has("errors"),
                     .memlock = shim_has("memlock"),
                     .namespace = shim_open_namespace(),
                     .silent_fd = eventfd(0, EFD_CLOEXEC)};
    rmc_list_init(&shim->pending);
    rmc_list_init(&shim->cached);
    shim->real.fabric = (*fabric)->ops;
    shim->real.fabric_fid = (*fabric)->fid.ops;
    SHIM_REDIRECT((*fabric)->ops, shim->fabric);
    SHIM_REDIRECT((*fabric)->fid.ops, shim->fabric_fid);
    shim->fabric.domain = open_domain;
    shim->fabric_fid.close = close_fabric;
    return 0;
}
