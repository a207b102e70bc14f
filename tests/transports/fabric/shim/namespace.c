/* One thread drives the nodes of several test hosts, but a provider makes its sockets only when it
 * needs them. So calls that may make one run in the network namespace where the node was opened. */
#include "transports/fabric/shim/shim.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#define OWN_NAMESPACE "/proc/thread-self/ns/net"

int shim_open_namespace(void)
{
    return open(OWN_NAMESPACE, O_RDONLY | O_CLOEXEC);
}

int shim_enter_namespace(const shim_t *shim)
{
    struct stat here;
    struct stat own;

    if (stat(OWN_NAMESPACE, &here) != 0 || fstat(shim->namespace, &own) != 0 ||
        here.st_ino == own.st_ino)
        return -1;
    int previous = shim_open_namespace();
    setns(shim->namespace, CLONE_NEWNET);
    return previous;
}

int shim_leave_namespace(int previous, ssize_t result)
{
    if (previous >= 0) {
        setns(previous, CLONE_NEWNET);
        close(previous);
    }
    return (int)result;
}
