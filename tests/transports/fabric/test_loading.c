#include "support/job.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

TestSuite(loading, .timeout = 60);

static rmc_error_t error;

static int open_and_close(const char *provider)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    rmc_node_t *node;
    char json[256];

    snprintf(json, sizeof json,
             "{\"hosts\": \"127.0.0.1\", \"security\": \"none\", \"transports\": [\"%s\"],"
             " \"udp\": {\"multicast\": \"off\"}%s%s%s}",
             provider != NULL ? "fabric" : "udp",
             provider != NULL ? ", \"fabric\": {\"provider\": \"" : "",
             provider != NULL ? provider : "", provider != NULL ? "\"}" : "");
    opts.config_json = json;
    opts.error = &error;
    unsetenv("FI_PROVIDER");
    int rc = rmc_node_create(&opts, &node);
    return rc != 0 ? rc : rmc_node_close(node, 0);
}

static bool is_libfabric_loaded(void)
{
    void *library = dlopen("libfabric.so.1", RTLD_LAZY | RTLD_NOLOAD);
    return library != NULL && dlclose(library) == 0;
}

Test(loading, libfabric_is_loaded_only_when_asked_for)
{
    cr_assert_eq(open_and_close(NULL), 0, "%s", error.text);
    cr_assert_not(is_libfabric_loaded());
    cr_assert_eq(open_and_close("auto"), 0, "%s", error.text);
    cr_assert(is_libfabric_loaded());
}

static void on_signal(int number)
{
    (void)number;
}

Test(loading, handlers_and_the_mask_stay_as_they_were)
{
    static const char *const providers[] = {"tcp", "shm"};
    struct sigaction before[SIGSYS + 1];
    struct sigaction after;
    sigset_t mask;

    cr_assert_neq(signal(SIGTERM, on_signal), SIG_ERR);
    for (int number = 1; number <= SIGSYS; number++)
        sigaction(number, NULL, &before[number]);
    for (size_t i = 0; i < 2; i++) {
        cr_assert_eq(open_and_close(providers[i]), 0, "%s", error.text);
        for (int number = 1; number <= SIGSYS; number++) {
            sigaction(number, NULL, &after);
            cr_assert_eq(after.sa_handler, before[number].sa_handler, "signal %d", number);
        }
        pthread_sigmask(SIG_BLOCK, NULL, &mask);
        cr_assert_not(sigismember(&mask, SIGTERM));
    }
}

Test(loading, a_missing_provider_is_named_beside_those_that_exist)
{
    cr_assert_eq(open_and_close("nonesuch"), RMC_ECONFIG);
    const char *list = strstr(error.text, "\"nonesuch\" here; available providers: ");
    cr_assert(list != NULL && strstr(list, "tcp") != NULL && strstr(list, "shm") != NULL, "%s",
              error.text);
}
