#include "faults/syscalls.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct {
    syscall_fn *watcher;
    void *arg;
    /* No field is atomic, since ThreadSanitizer may make a system call to lock an atomic. None is a
     * bool, since gcc's UBSan reads a bool only once. */
    volatile int running;
    volatile long listener_fd; /* 0 until it exists */
} watch;

/* A watched thread may be waiting with a sanitizer's lock held, so this goes past their wrappers.
 */
SYSCALLS_UNSEEN static void *run(void *arg)
{
    watch.running = 1;
    while (watch.listener_fd == 0)
        syscall(SYS_sched_yield);
    while (watch.listener_fd > 0) {
        long fd = watch.listener_fd;
        struct seccomp_notif call = {0};
        if (syscall(SYS_ioctl, fd, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0)
            continue;
        watch.watcher(call.data.nr, watch.arg);
        struct seccomp_notif_resp answer = {call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        syscall(SYS_ioctl, fd, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    }
    return arg;
}

SYSCALLS_UNSEEN bool syscalls_watch(int ignored, syscall_fn *watcher, void *arg)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (unsigned)ignored, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
    };
    struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
    pthread_t thread;

    watch.watcher = watcher;
    watch.arg = arg;
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        pthread_create(&thread, NULL, run, NULL) != 0)
        return false;
    pthread_detach(thread);
    while (!watch.running)
        sched_yield();
    watch.listener_fd =
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter);
    return watch.listener_fd > 0;
}
