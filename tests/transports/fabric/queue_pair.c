#include "transports/fabric/queue_pair.h"

#include <criterion/criterion.h>
#include <dlfcn.h>
#include <stdatomic.h>

/* The program exports these two calls of libibverbs, and so learns which queue pairs librdmacm has
 * connected. The state is the first field of struct ibv_qp_attr. */
enum { QP_MASK_STATE = 1, QP_READY_TO_SEND = 3, QP_ERROR = 6 };
int ibv_modify_qp(void *queue_pair, int *attributes, int mask);
int ibv_destroy_qp(void *queue_pair);

static void *_Atomic newest_queue_pair;

static void *verbs_function(const char *name)
{
    void *library = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void *function = dlsym(library, name);

    dlclose(library);
    return function;
}

int ibv_modify_qp(void *queue_pair, int *attributes, int mask)
{
    __typeof__(ibv_modify_qp) *real = verbs_function("ibv_modify_qp");

    if (mask & QP_MASK_STATE && attributes[0] == QP_READY_TO_SEND)
        newest_queue_pair = queue_pair;
    return real(queue_pair, attributes, mask);
}

int ibv_destroy_qp(void *queue_pair)
{
    __typeof__(ibv_destroy_qp) *real = verbs_function("ibv_destroy_qp");

    if (queue_pair == newest_queue_pair)
        newest_queue_pair = NULL;
    return real(queue_pair);
}

bool queue_pair_is_connected(void)
{
    return newest_queue_pair != NULL;
}

void queue_pair_force_error(void)
{
    void *queue_pair = atomic_exchange(&newest_queue_pair, NULL);

    cr_assert_not_null(queue_pair);
    cr_assert_eq(ibv_modify_qp(queue_pair, (int[64]){QP_ERROR}, QP_MASK_STATE), 0);
}
