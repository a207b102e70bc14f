/* Watches system calls from inside the process, through seccomp's notifications. */
#ifndef RMC_TESTS_WEATHER_SYSCALLS_H
#define RMC_TESTS_WEATHER_SYSCALLS_H

#include <stdbool.h>

/* For a watcher, which must need no lock of ThreadSanitizer's: the waiting thread may hold it. */
#define SYSCALLS_UNSEEN __attribute__((no_sanitize("thread")))

typedef void syscall_fn(int number, void *arg);

/* From now on, each system call of this thread, and of the threads that it starts, waits until
 * `watcher` has run on another thread. Calls with the number `ignored` pass unseen. There is no way
 * back, and the process must end by _exit or a signal. Returns false if the kernel refuses. */
bool syscalls_watch(int ignored, syscall_fn *watcher, void *arg);

#endif
