/* After a plain close, the kernel would go on sending a write that has been reported as failed. And
 * libfabric 1.17 frees a read twice if its connection is closed when the answer has come in part,
 * but copes with an end of file there. A provider does not tell its socket, only the addresses of
 * both ends. */
#include "transports/fabric/tcp.h"

#include <dirent.h>
#include <rdma/fi_cm.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

typedef struct ends {
    struct sockaddr_storage local, remote;
} ends_t;

void rmc_tcp_abort(struct fid_ep *ep)
{
    ends_t wanted = {0};

    /* These fail on a connection that has been reset, which needs no more. */
    if (fi_getname(&ep->fid, &wanted.local, &(size_t){sizeof wanted.local}) != 0 ||
        fi_getpeer(ep, &wanted.remote, &(size_t){sizeof wanted.remote}) != 0)
        return;
    DIR *descriptors = opendir("/proc/thread-self/fd");
    if (descriptors == NULL)
        return;
    for (const struct dirent *entry; (entry = readdir(descriptors)) != NULL;) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        ends_t ends = {0};
        getsockname(fd, (struct sockaddr *)&ends.local, &(socklen_t){sizeof ends.local});
        getpeername(fd, (struct sockaddr *)&ends.remote, &(socklen_t){sizeof ends.remote});
        if (memcmp(&ends, &wanted, sizeof ends) != 0)
            continue;
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                   sizeof(struct linger));
        shutdown(fd, SHUT_RD);
    }
    closedir(descriptors);
}
