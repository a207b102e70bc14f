#include "runtime/standby.h"

#include "runtime/internal.h"
#include "transports/os.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

struct rmc_standby {
    rmc_node_t *node;
    pthread_t thread;
    int epoll_fd;
    int wake_fd;
    _Atomic bool parked;
    _Atomic bool stopping;
};

void rmc_standby_park(rmc_standby_t *standby)
{
    standby->parked = true;
}

void rmc_standby_wake(rmc_standby_t *standby)
{
    if (atomic_load_explicit(&standby->parked, memory_order_relaxed) &&
        atomic_exchange(&standby->parked, false))
        eventfd_write(standby->wake_fd, 1);
}

static uint64_t progress_count_of(const rmc_standby_t *standby)
{
    return atomic_load_explicit(&standby->node->shared.progress_count, memory_order_relaxed);
}

/* A program that polls shared memory makes no system call, so this thread looks on its behalf. */
static void keep_watch(rmc_standby_t *standby)
{
    rmc_node_t *node = standby->node;
    struct pollfd watched = {.fd = node->platform->fd, .events = POLLIN};

    if (poll(&watched, 1, 0) > 0)
        node->shared.poll_due = true;
    if (node->shared.deadline_ns <= rmc_node_now_ns(node))
        node->shared.engine_due = true;
}

/* Returns whether the program stayed away. */
static bool give_program_a_chance(rmc_standby_t *standby, uint64_t progress_count)
{
    struct timespec patience = rmc_ns_timespec(RMC_TAKEOVER_DELAY_NS);

    keep_watch(standby);
    for (unsigned ms = 1;; ms++) {
        nanosleep(&patience, NULL);
        if (progress_count_of(standby) != progress_count ||
            ms >= rmc_min(standby->node->shared.takeover_delay_ms, RMC_TAKEOVER_DELAY_MAX_MS))
            break;
    }
    return progress_count_of(standby) == progress_count;
}

static void sleep_until_news(rmc_standby_t *standby)
{
    struct epoll_event events[2];

    epoll_wait(standby->epoll_fd, events, RMC_COUNT(events), -1);
    standby->parked = false;
}

static void *run(void *arg)
{
    rmc_standby_t *standby = arg;

    while (!standby->stopping) {
        uint64_t progress_count = progress_count_of(standby);
        /* The program may just be asleep on the descriptor, so it gets time to handle the first
         * wake-up. If it does not, this thread responds at once until the program returns. */
        for (unsigned turn = 0; !standby->stopping && progress_count_of(standby) == progress_count;
             turn++) {
            if (turn < 2 && !give_program_a_chance(standby, progress_count))
                break;
            bool more = true;
            while (more && !standby->stopping && progress_count_of(standby) == progress_count)
                more = rmc_node_run_standby(standby->node);
            if (!more)
                sleep_until_news(standby);
        }
    }
    return NULL;
}

static void destroy(rmc_standby_t *standby)
{
    rmc_close(&standby->epoll_fd);
    rmc_close(&standby->wake_fd);
    free(standby);
}

/* Edge-triggered, since the node's descriptor stays readable until the program handles it. */
static int watch(const rmc_standby_t *standby, int fd)
{
    return epoll_ctl(standby->epoll_fd, EPOLL_CTL_ADD, fd,
                     &(struct epoll_event){.events = EPOLLIN | EPOLLET});
}

int rmc_standby_start(rmc_node_t *node, rmc_error_t *error)
{
    rmc_standby_t *standby = malloc(sizeof *standby);
    if (standby == NULL)
        return rmc_fail(error, RMC_ENOMEM, "out of memory");

    *standby = (rmc_standby_t){
        .node = node,
        .epoll_fd = epoll_create1(EPOLL_CLOEXEC),
        .wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC),
    };
    node->standby = standby;
    if (standby->epoll_fd >= 0 && standby->wake_fd >= 0 && watch(standby, standby->wake_fd) == 0 &&
        watch(standby, node->platform->fd) == 0 &&
        (errno = rmc_thread_start(&standby->thread, "rmcast-standby", run, standby)) == 0)
        return 0;

    int rc = rmc_fail_errno(error, "cannot start the standby thread");
    node->standby = NULL;
    destroy(standby);
    return rc;
}

void rmc_standby_stop(rmc_node_t *node)
{
    rmc_standby_t *standby = node->standby;
    if (standby == NULL)
        return;

    standby->stopping = true;
    eventfd_write(standby->wake_fd, 1);
    pthread_join(standby->thread, NULL);
    node->standby = NULL;
    destroy(standby);
}
