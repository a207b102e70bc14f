#include "runtime/internal.h"
#include "transports/os.h"

#include <signal.h>

int rmc_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg)
{
    sigset_t before;

    rmc_signals_block(&before);
    int rc = pthread_create(thread, NULL, run, arg);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (rc == 0)
        pthread_setname_np(*thread, name);
    return rc;
}
