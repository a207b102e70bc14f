#include "cli/run/process.h"

#include "cli/common/report.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

static sigset_t original_mask;
static struct rlimit original_limit;

/* Returns only if it fails, with errno set. */
static void exec_child(const process_spec_t *spec, pid_t parent)
{
    int input = spec->input >= 0 ? spec->input : open("/dev/null", O_RDONLY | O_CLOEXEC);

    if (original_limit.rlim_max != 0)
        setrlimit(RLIMIT_NOFILE, &original_limit);
    signal(SIGPIPE, SIG_DFL);
    if (setsid() >= 0 && prctl(PR_SET_PDEATHSIG, spec->death_signal) == 0 && getppid() == parent &&
        input >= 0 && dup2(input, STDIN_FILENO) >= 0 && dup2(spec->output, STDOUT_FILENO) >= 0 &&
        dup2(spec->errors, STDERR_FILENO) >= 0 &&
        sigprocmask(SIG_SETMASK, &original_mask, NULL) == 0)
        execvp(spec->argv[0], spec->argv);
}

int process_start(const process_spec_t *spec, pid_t *pid)
{
    int errors[2];
    if (pipe2(errors, O_CLOEXEC) != 0)
        return errno;
    pid_t parent = getpid();
    pid_t child = fork();
    if (child == 0) {
        exec_child(spec, parent);
        _exit(write(errors[1], &errno, sizeof(errno)) > 0 ? STATUS_CANNOT_RUN : EXIT_FAILURE);
    }

    int error = child < 0 ? errno : 0;
    close(errors[1]);
    if (child > 0 && read(errors[0], &error, sizeof(error)) > 0)
        waitpid(child, NULL, 0);
    close(errors[0]);
    *pid = error == 0 ? child : 0;
    return error;
}

int process_watch_signals(void)
{
    static const int numbers[] = {SIGCHLD, SIGINT,  SIGTERM, SIGHUP,
                                  SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP};
    sigset_t signals;

    sigemptyset(&signals);
    for (size_t i = 0; i < sizeof(numbers) / sizeof(*numbers); i++)
        sigaddset(&signals, numbers[i]);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &signals, &original_mask);
    return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

int process_take_signal(int fd)
{
    struct signalfd_siginfo info;
    return read(fd, &info, sizeof(info)) == sizeof(info) ? (int)info.ssi_signo : 0;
}

void process_unblock_signals(void)
{
    sigprocmask(SIG_SETMASK, &original_mask, NULL);
}

pid_t process_peek_ended(int *wait_status)
{
    siginfo_t end = {0};

    waitid(P_ALL, 0, &end, WEXITED | WNOHANG | WNOWAIT);
    *wait_status = end.si_code == CLD_EXITED ? W_EXITCODE(end.si_status, 0) : end.si_status;
    return end.si_pid;
}

void process_raise_descriptor_limit(void)
{
    if (getrlimit(RLIMIT_NOFILE, &original_limit) == 0)
        setrlimit(RLIMIT_NOFILE,
                  &(struct rlimit){original_limit.rlim_max, original_limit.rlim_max});
}

void process_set_number(const char *variable, uint64_t number)
{
    char text[24];

    snprintf(text, sizeof(text), "%" PRIu64, number);
    if (setenv(variable, text, 1) != 0)
        exit(report(STATUS_FAILED, "out of memory"));
}
