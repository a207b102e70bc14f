/* What a program may do to its process with a node in it: fault, or end its main thread. */
#include "api/fixture.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static char *guarded;

static void lift_guard(int number)
{
    (void)number;
    mprotect(guarded, 1, PROT_READ | PROT_WRITE);
}

static void touch_and_keep(const rmc_message_t *message, void *inbox)
{
    *guarded = 1;
    keep(message, inbox);
}

/* As a garbage collector or a crash reporter would have it. */
RMC_JOB_BASIC_TEST(process, a_fault_on_the_library_thread_reaches_the_programs_handler, 2)
{
    static inbox_t inbox;

    guarded = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    HOLDS(guarded != MAP_FAILED);
    OK(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = lift_guard}, NULL));
    start_threaded(job, 1);
    pair_t pair = connect_pair(job, NULL);
    OK(rmc_subscribe(pair.in, TAG_A, 0, touch_and_keep, &inbox));
    say(pair.out, TAG_A, "touch");
    HEARS(job, &inbox, "touch");
}

/* ThreadSanitizer allows no new thread in a forked child. */
#ifndef __SANITIZE_THREAD__
static int witness;

/* /proc/self is the main thread's, and shows no descriptors once that has ended. */
static void *outlive_main_thread(void *job)
{
    char path[32];
    rmc_channel_t *out;

    snprintf(path, sizeof path, "/proc/self/fd/%d", witness);
    while (access(path, F_OK) == 0)
        sched_yield();
    rmc_node_t *node = start_configured(job, 0, "{\"standby\": false}");
    _exit(rmc_channel_open(node, "news", RMC_XMIT, NULL, &out) != 0 ||
          rmc_channel_wait(out, 1, PATIENCE) != 0 || rmc_send(out, TAG_A, "alive", 5, 0) != 0 ||
          rmc_node_close(node, PATIENCE) != 0);
}

static void end_main_thread(rmc_job_t *job)
{
    pthread_t thread;

    alarm(PATIENCE / 1000); /* a failed assertion would leave this process behind */
    witness = open("/", O_PATH | O_CLOEXEC);
    if (pthread_create(&thread, NULL, outlive_main_thread, job) != 0)
        _exit(EXIT_FAILURE);
    pthread_exit(NULL);
}

RMC_JOB_BASIC_TEST(process, a_node_needs_no_main_thread, 2)
{
    static inbox_t inbox;
    int status = 0;

    pid_t pid = fork();
    if (pid == 0)
        end_main_thread(job);
    OK(rmc_subscribe(open_on(start(job, 1), "news", RMC_RECV, NULL), TAG_A, 0, keep, &inbox));
    RMC_JOB_UNTIL(job, waitpid(pid, &status, WNOHANG) == pid);
    OK(status);
    HEARS(job, &inbox, "alive");
}
#endif
