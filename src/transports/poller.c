#include "transports/poller.h"

#include "transports/os.h"

int rmc_poller_init(rmc_poller_t *poller)
{
    *poller = (rmc_poller_t){.fd = epoll_create1(EPOLL_CLOEXEC)};
    return poller->fd < 0 ? -1 : 0;
}

void rmc_poller_fini(rmc_poller_t *poller)
{
    rmc_close(&poller->fd);
}

int rmc_poller_add(rmc_poller_t *poller, rmc_watch_t *watch)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = watch};
    return watch->fd < 0 ? -1 : epoll_ctl(poller->fd, EPOLL_CTL_ADD, watch->fd, &event);
}

int rmc_poller_want_writable(rmc_poller_t *poller, rmc_watch_t *watch, bool wanted)
{
    struct epoll_event event = {.events = EPOLLIN | (wanted ? EPOLLOUT : 0U), .data.ptr = watch};
    return epoll_ctl(poller->fd, EPOLL_CTL_MOD, watch->fd, &event);
}

void rmc_poller_remove(rmc_poller_t *poller, rmc_watch_t *watch)
{
    for (int i = 0; i < poller->batch_size; i++) {
        if (poller->batch[i].data.ptr == watch)
            poller->batch[i].data.ptr = NULL;
    }
    epoll_ctl(poller->fd, EPOLL_CTL_DEL, watch->fd, NULL);
}

void rmc_poller_close(rmc_poller_t *poller, rmc_watch_t *watch)
{
    if (watch->fd < 0)
        return;
    /* Closing alone would leave the descriptor in the set while a forked child has a copy. */
    rmc_poller_remove(poller, watch);
    rmc_close(&watch->fd);
}

bool rmc_poller_run(rmc_poller_t *poller)
{
    bool handled = false;

    poller->batch_size = epoll_wait(poller->fd, poller->batch, RMC_COUNT(poller->batch), 0);
    for (int i = 0; i < poller->batch_size; i++) {
        rmc_watch_t *watch = poller->batch[i].data.ptr;
        if (watch != NULL && watch->ready != NULL) {
            watch->ready(watch, poller->batch[i].events);
            handled = true;
        }
    }
    poller->batch_size = 0;
    return handled;
}
