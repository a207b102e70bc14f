/* The choice of a provider, on the shim's models. */
#include "transports/fabric/rig.h"

#include <stdlib.h>
#include <sys/resource.h>

TestSuite(providers, .fini = rig_close, .timeout = 60);

static rmc_error_t error;

static void use_shim(const char *words)
{
    unsetenv("FI_PROVIDER");
    setenv("RMC_TEST_FABRIC", words, 1);
}

static void limit_locked_memory(size_t bytes)
{
    struct rlimit limit;

    cr_assert_eq(getrlimit(RLIMIT_MEMLOCK, &limit), 0);
    limit.rlim_cur = bytes;
    if (setrlimit(RLIMIT_MEMLOCK, &limit) != 0)
        cr_skip_test("the hard limit on locked memory is below %zu bytes", bytes);
}

static void expect_text(const char *text, const char *part)
{
    cr_assert(text != NULL && strstr(text, part) != NULL, "\"%s\" lacks \"%s\"", text, part);
}

Test(providers, provider_that_cannot_be_opened_is_skipped_with_a_warning)
{
    use_shim("verbs,unopenable");
    cr_assert_eq(rig_create(0, NULL, &error), 0, "%s", error.text);
    cr_assert_str_eq(sides[0].transport->device, "tcp");
    expect_text(sides[0].transport->warning, "verbs cannot be opened: Invalid argument; check");

    cr_assert_eq(rig_create(1, "verbs", &error), RMC_ESYSTEM);
    expect_text(error.text, "verbs cannot be opened: Invalid argument; check");
}

Test(providers, provider_that_cannot_pin_is_skipped_and_the_limit_is_named)
{
    use_shim("verbs,memlock");
    limit_locked_memory(64 * RMC_KIB);
    cr_assert_eq(rig_create(0, NULL, &error), 0, "%s", error.text);
    cr_assert_str_eq(sides[0].transport->device, "tcp");
    expect_text(sides[0].transport->warning, "limited to 64 KiB; raise `ulimit -l`");

    cr_assert_eq(rig_create(1, "verbs;ofi_rxm", &error), RMC_ENOMEM);
    expect_text(error.text, "verbs cannot pin its buffers");
    expect_text(error.text, "limited to 64 KiB; raise `ulimit -l`");
}

Test(providers, a_peer_whose_buffers_cannot_be_pinned_is_unreachable_at_once)
{
    static uint8_t bytes[RMC_MIB];
    rmc_exposure_t *exposure;

    use_shim("verbs,memlock");
    limit_locked_memory(768 * RMC_KIB);
    rig_open_linked(3, false);
    rig_exchange(0, 1);
    cr_assert_eq(
        rig_expose(0, bytes, sizeof bytes, RMC_PEERS_READ | RMC_PEERS_WRITE, &exposure, NULL),
        RMC_ENOMEM);

    rig_send(0, 2, RMC_CLASS_DATA, 8);
    cr_assert(sides[0].unreachable[2]);
    expect_text(sides[0].cause, "limited to 768 KiB; raise `ulimit -l`");
    rig_exchange(0, 1);

    /* The first peer's buffers go with it. */
    rig_disconnect(0, 1);
    RIG_UNTIL(!sides[0].unreachable[2]);
    rig_exchange(0, 2);
}

Test(providers, streams_are_read_only_where_a_connection_can_be_closed)
{
    const char *const models[] = {"verbs", "efa", "psm3"};

    for (size_t i = 0; i < RMC_COUNT(models); i++) {
        use_shim(models[i]);
        cr_assert_eq(rig_create(0, models[i], &error), 0, "%s", error.text);
        cr_assert_eq(sides[0].transport->pull_least != 0, rig_has_connections(), "%s", models[i]);
        rig_destroy(0);
    }
}

Test(providers, psm3_exposes_no_region_since_it_cannot_end_an_access)
{
    static uint8_t bytes[4096];
    rmc_exposure_t *exposure;

    use_shim("psm3");
    rig_open(1, false);
    cr_assert_eq(
        rig_expose(0, bytes, sizeof bytes, RMC_PEERS_READ | RMC_EXPOSE_REGION, &exposure, NULL),
        RMC_ESYSTEM);
}

Test(providers, psm3_is_polled_since_nothing_signals_its_descriptor)
{
    use_shim("psm3");
    rig_open_linked(2, false);
    cr_assert_str_eq(sides[0].transport->device, "psm3");
    rig_exchange(0, 1);

    /* With every timer at rest, only polling can find the next message. */
    RIG_UNTIL(sides[0].fabric->timer_ns == RMC_NEVER && sides[1].fabric->timer_ns == RMC_NEVER);
    rig_send(0, 1, RMC_CLASS_DATA, 8);
    RIG_UNTIL(sides[1].received == 2);
}
