/* The platform that Linux provides. */
#include "runtime/platform.h"
#include "runtime/timing.h"
#include "transports/fabric.h"
#include "transports/os.h"
#include "transports/shm/shm.h"
#include "transports/udp/udp.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/timerfd.h>
#include <unistd.h>

typedef struct system {
    rmc_platform_t platform;
    rmc_poller_t poller;
    rmc_arena_t arena;
    rmc_watch_t alarm;
    rmc_watch_t signal;
    _Atomic bool raised;
    int interrupt_fd; /* apart from `signal`, which is lowered before each wait */
    rmc_shm_t *shm;
    rmc_udp_t *udp;
    rmc_transport_t *fabric;
    const rmc_config_t *config;
    rmc_links_t *links;
    const rmc_context_t *ctx;
    uint64_t busy_until_ns;
    uint64_t descriptors_polled_ns;
    bool passed_over; /* the last poll did not look at the descriptors */
} system_t;

static system_t *system_of(rmc_platform_t *platform)
{
    return RMC_OWNER(platform, system_t, platform);
}

static uint64_t now_ns(rmc_platform_t *platform)
{
    (void)platform;
    return rmc_clock_ns(CLOCK_MONOTONIC);
}

static int add(rmc_links_t *links, rmc_transport_t *transport, rmc_error_t *error)
{
    int rc = rmc_links_add_transport(links, transport);
    return rc == 0 ? 0 : rmc_fail_errno(error, "cannot start the %s transport", transport->name);
}

static int start_fabric(system_t *system, rmc_error_t *error)
{
    const rmc_udp_network_t *network = rmc_udp_first_network(system->udp);
    if (network == NULL || !(system->config->transports & RMC_USE_FABRIC))
        return 0;

    rmc_fabric_opts_t fabric_opts = {
        .settings = &system->config->fabric,
        .poller = &system->poller,
        .id = rmc_own_id(system->ctx),
        .interface = network->interface.name,
        .address = network->interface.subnet.address,
    };
    rmc_error_t why;
    int rc = rmc_fabric_create(&fabric_opts, &system->fabric, &why);
    if (rc == 0)
        return add(system->links, system->fabric, error);
    if (system->udp->transport.control_only)
        return rmc_fail(error, rc, "%s", why.text);
    rmc_context_raise_text(rmc_links_context(system->links),
                           &(rmc_event_t){.kind = RMC_EVENT_NETWORK, .status = RMC_ESYSTEM},
                           "the fabric cannot be used, so data goes over udp: %s", why.text);
    return 0;
}

static void on_bound(void *arg)
{
    system_t *system = arg;
    rmc_context_t *ctx = rmc_links_context(system->links);
    rmc_error_t error;

    int rc = start_fabric(system, &error);
    if (rc == 0)
        return;
    rmc_context_set_fatal(ctx, rc);
    rmc_context_raise_text(
        ctx, &(rmc_event_t){.kind = RMC_EVENT_ERROR, .status = rc, .peer = *rmc_own_name(ctx)},
        "%s", error.text);
}

static int start_network(system_t *system, rmc_error_t *error)
{
    const rmc_config_t *config = system->config;
    rmc_udp_opts_t udp_opts = {
        .settings = &config->udp,
        .job = config->job,
        .hosts = config->hosts,
        .host_count = (uint32_t)config->host_count,
        .poller = &system->poller,
        /* Nodes of this host that use another folder are met over the network. */
        .with_shm = (config->transports & RMC_USE_SHM) && config->shm.path == NULL,
        .neighbours = config->shm.path == NULL ? system->shm->connection_count - 1 : 0,
        .on_bound = on_bound,
        .arg = system,
    };

    /* Peers are always found, and watched, over UDP. */
    int rc = rmc_udp_create(&udp_opts, &system->udp, error);
    if (rc != 0)
        return rc;
    system->udp->transport.control_only = !(config->transports & RMC_USE_UDP);
    rc = add(system->links, &system->udp->transport, error);
    return rc != 0 ? rc : start_fabric(system, error);
}

static int start(rmc_platform_t *platform, rmc_links_t *links, const rmc_config_t *config,
                 rmc_error_t *error)
{
    system_t *system = system_of(platform);
    rmc_shm_opts_t shm_opts = {
        .poller = &system->poller,
        .arena = &system->arena,
        .settings = &config->shm,
        .job = config->job,
        .rank = config->rank,
        .observer = config->observer,
        .meets_neighbours = config->transports & RMC_USE_SHM,
    };

    int rc = rmc_shm_create(&shm_opts, &system->shm, error);
    if (rc != 0)
        return rc;
    system->config = config;
    system->links = links;
    system->ctx = rmc_links_context(links);
    platform->wake_flag = &system->shm->wake_flag->raised;
    rc = add(links, &system->shm->transport, error);
    if (rc != 0 || !(config->transports & (RMC_USE_UDP | RMC_USE_FABRIC)))
        return rc;
    return start_network(system, error);
}

/* Returns whether the descriptor covers everything again. */
static bool watch_all(system_t *system)
{
    system->busy_until_ns = 0;
    system->platform.unwatched = system->udp != NULL && !rmc_udp_watch_all(system->udp);
    return !system->platform.unwatched;
}

static bool poll_descriptors(system_t *system, bool active_only)
{
    uint64_t now_ns = rmc_now_ns(system->ctx);
    bool found = system->fabric != NULL ? system->fabric->ops->progress(system->fabric, now_ns)
                                        : system->udp == NULL && *system->platform.wake_flag != 0;

    if (!active_only) {
        watch_all(system);
    } else if (system->udp != NULL) {
        found |= rmc_udp_poll(system->udp, now_ns);
        system->platform.unwatched = system->udp->unwatched > 0;
        system->busy_until_ns = found ? now_ns + RMC_BUSY_NS : system->busy_until_ns;
    }
    if (now_ns < system->busy_until_ns &&
        now_ns < system->descriptors_polled_ns + RMC_BUSY_POLL_INTERVAL_NS)
        return found;

    /* The program gets what was found first. The descriptors are polled next time. */
    system->passed_over = found && !system->passed_over;
    if (system->passed_over)
        return true;
    system->descriptors_polled_ns = now_ns;
    return rmc_poller_run(&system->poller) || found;
}

static bool poll_once(rmc_platform_t *platform, rmc_poll_t how)
{
    system_t *system = system_of(platform);
    bool more = how != RMC_POLL_MEMORY && poll_descriptors(system, how == RMC_POLL_ACTIVE);

    bool has_packets = rmc_shm_poll_notifications(system->shm);
    return more || (has_packets && how != RMC_POLL_ALL);
}

static void wait_until(rmc_platform_t *platform, uint64_t until_ns)
{
    struct timespec left = rmc_ns_timespec(rmc_excess(until_ns, now_ns(platform)));
    struct pollfd watched[] = {{.fd = platform->fd, .events = POLLIN},
                               {.fd = system_of(platform)->interrupt_fd, .events = POLLIN}};

    if (ppoll(watched, RMC_COUNT(watched), until_ns == RMC_NEVER ? NULL : &left, NULL) > 0 &&
        watched[1].revents != 0)
        eventfd_read(watched[1].fd, &(eventfd_t){0});
}

static void interrupt(rmc_platform_t *platform)
{
    int saved = errno;

    eventfd_write(system_of(platform)->interrupt_fd, 1);
    errno = saved;
}

/* An alarm that turns out early costs one wake-up; putting it off would cost a call each time. */
static void set_alarm(rmc_platform_t *platform, uint64_t at_ns)
{
    if (at_ns >= platform->alarm_ns)
        return;
    struct itimerspec setting = {.it_value = rmc_ns_timespec(rmc_max(at_ns, 1))};
    timerfd_settime(system_of(platform)->alarm.fd, TFD_TIMER_ABSTIME, &setting, NULL);
    platform->alarm_ns = at_ns;
}

static bool prepare_wait(rmc_platform_t *platform)
{
    system_t *system = system_of(platform);
    rmc_wake_flag_t *wake_flag = system->shm->wake_flag;

    if (!watch_all(system))
        return false;
    if (system->fabric != NULL) {
        uint64_t due_ns = system->fabric->ops->arm(system->fabric, now_ns(platform));
        if (due_ns == 0)
            return false;
        set_alarm(platform, due_ns);
    }
    atomic_store(&wake_flag->asleep, 1);
    return atomic_load(&wake_flag->raised) == 0;
}

static void on_alarm(rmc_watch_t *watch, uint32_t events)
{
    uint64_t count;

    (void)events;
    if (read(watch->fd, &count, sizeof count) > 0)
        RMC_OWNER(watch, system_t, alarm)->platform.alarm_ns = RMC_NEVER;
}

static void set_signal(rmc_platform_t *platform, bool raised)
{
    system_t *system = system_of(platform);
    eventfd_t count;

    if (system->raised == raised || atomic_exchange(&system->raised, raised) == raised)
        return;
    if (raised)
        eventfd_write(system->signal.fd, 1);
    else
        eventfd_read(system->signal.fd, &count);
}

static void destroy(rmc_platform_t *platform)
{
    system_t *system = system_of(platform);

    rmc_poller_close(&system->poller, &system->alarm);
    rmc_poller_close(&system->poller, &system->signal);
    rmc_close(&system->interrupt_fd);
    rmc_poller_fini(&system->poller);
    rmc_arena_fini(&system->arena);
    free(system);
}

static const rmc_platform_ops_t ops = {
    .now_ns = now_ns,
    .start = start,
    .poll = poll_once,
    .prepare_wait = prepare_wait,
    .wait = wait_until,
    .interrupt = interrupt,
    .set_alarm = set_alarm,
    .set_signal = set_signal,
    .destroy = destroy,
};

static int open_parts(system_t *system)
{
    rmc_platform_t *platform = &system->platform;

    if (rmc_poller_init(&system->poller) != 0 || rmc_arena_init(&system->arena) != 0 ||
        getentropy(&platform->incarnation, sizeof platform->incarnation) != 0 ||
        getentropy(&platform->seed, sizeof platform->seed) != 0)
        return -1;
    platform->fd = system->poller.fd;
    system->alarm.fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    if (rmc_poller_add(&system->poller, &system->alarm) != 0)
        return -1;
    system->interrupt_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (system->interrupt_fd < 0)
        return -1;
    system->signal.fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    return rmc_poller_add(&system->poller, &system->signal);
}

int rmc_system_create(rmc_platform_t **out, rmc_error_t *error)
{
    /* libcrypto would free itself at exit, under the standby thread and before an exit handler that
     * closes the node. Its first user decides that (OPENSSL_init_crypto(3)). */
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);

    system_t *system = malloc(sizeof *system);
    if (system == NULL)
        return rmc_fail(error, RMC_ENOMEM, "out of memory");

    *system = (system_t){
        .platform = {.ops = &ops, .memory = &system->arena.memory, .alarm_ns = RMC_NEVER},
        .arena.fd = -1,
        .alarm = {-1, on_alarm},
        .signal = {-1, NULL},
        .interrupt_fd = -1,
    };
    if (open_parts(system) != 0) {
        int rc = rmc_fail_errno(error, "cannot set up a node");
        destroy(&system->platform);
        return rc;
    }
    *out = &system->platform;
    return 0;
}
