#include "cli/common/interrupt.h"

#include "cli/common/deadline.h"
#include "cli/common/report.h"
#include "cli/common/timing.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

static atomic_int first_signal;
static _Atomic int64_t first_ms;
static int wake_fd = -1;

static void die_of(int number)
{
    sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    raise(number);
}

static void on_signal(int number)
{
    int saved_errno = errno;
    if (first_signal == 0 && number != SIGALRM) {
        first_ms = now_ms();
        first_signal = number;
        alarm(INTERRUPT_LIMIT_S);
        eventfd_write(wake_fd, 1);
    } else if (now_ms() - first_ms > INTERRUPT_REPEAT_MS) {
        die_of(first_signal != 0 ? first_signal : number);
    }
    errno = saved_errno;
}

int interrupt_catch(void)
{
    if (wake_fd < 0)
        wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigfillset(&action.sa_mask);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGALRM, &action, NULL);

    struct sigaction hangup;
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) /* nohup */
        sigaction(SIGHUP, &action, NULL);
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    return wake_fd;
}

int interrupt_signal(void)
{
    return first_signal;
}

int64_t interrupt_deadline(void)
{
    return first_signal != 0 ? first_ms + INTERRUPT_DRAIN_MS : DEADLINE_NEVER;
}

int interrupt_pass_on(int status)
{
    if (status > STATUS_SIGNAL)
        die_of(status - STATUS_SIGNAL);
    return status;
}
