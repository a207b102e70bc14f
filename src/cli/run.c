/* rmcast run: starts the ranks of a fresh job on this host, and waits for them to end.
 *
 * Each rank leads a session of its own. A signal then reaches it once, through this process, and
 * reaches whatever the rank has started too. */
#include "cli/common/client.h"
#include "cli/common/deadline.h"
#include "cli/common/interrupt.h"
#include "cli/common/json.h"
#include "cli/common/report.h"
#include "cli/common/timing.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

/* As a shell has them. */
enum { STATUS_CANNOT_RUN = 126, STATUS_NOT_FOUND = 127 };

typedef struct job {
    pid_t pids[RANKS_MAX]; /* 0 once reaped */
    size_t started, running;
    sigset_t signals, original_mask;
    int64_t kill_deadline;
    int interrupt; /* the SIGINT or SIGTERM that was passed on, or 0 */
    int status;    /* of the first rank to fail */
} job_t;

static bool set_number(const char *name, uint64_t number)
{
    char text[24];
    snprintf(text, sizeof(text), "%llu", (unsigned long long)number);
    return setenv(name, text, 1) == 0;
}

static bool set_fresh_job(void)
{
    rmc_incarnation_t random;
    char name[32];
    if (getrandom(&random, sizeof(random), 0) != sizeof(random))
        return false;
    snprintf(name, sizeof(name), "run-%.16s", incarnation_to_text(&random).text);
    return setenv("RMCAST_JOB", name, 1) == 0;
}

/* The path is made absolute, since a rank may change directory. */
static bool set_config(const char *path)
{
    char *absolute = realpath(path, NULL);
    bool is_set = setenv("RMCAST_CONFIG", absolute != NULL ? absolute : path, 1) == 0;
    free(absolute);
    return is_set;
}

/* Also checks the config, so that a bad one gives one message and not one for each rank. */
static int prepare_environment(const options_t *options)
{
    if (!set_fresh_job() || !set_number("RMCAST_SIZE", options->ranks) ||
        !set_number("RMCAST_RANK", 0) || (options->config != NULL && !set_config(options->config)))
        return report(STATUS_FAILED, "cannot prepare the environment: %s", strerror(errno));

    char *json = NULL;
    int status = config_resolve((rmc_node_opts_t)RMC_NODE_OPTS_INIT, &json);
    free(json);
    return status;
}

/* Returns only if it fails, with errno set. */
static void exec_rank(const job_t *job, pid_t parent, char **argv)
{
    if (setsid() < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
        return;
    if (job->started > 0 && dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO) < 0)
        return;
    if (set_number("RMCAST_RANK", job->started) &&
        sigprocmask(SIG_SETMASK, &job->original_mask, NULL) == 0)
        execvp(argv[0], argv);
}

/* Returns once the rank is running its command, with 0, or else with an errno. */
static int start_rank(job_t *job, char **argv)
{
    int errors[2];
    if (pipe2(errors, O_CLOEXEC) != 0)
        return errno;
    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid == 0) {
        exec_rank(job, parent, argv);
        _exit(write(errors[1], &errno, sizeof(errno)) > 0 ? STATUS_CANNOT_RUN : STATUS_FAILED);
    }

    int error = pid < 0 ? errno : 0;
    close(errors[1]);
    if (pid > 0) {
        job->pids[job->started++] = pid;
        job->running++;
        if (read(errors[0], &error, sizeof(error)) < 0)
            error = errno;
    }
    close(errors[0]);
    return error;
}

static void signal_ranks(const job_t *job, int number)
{
    for (size_t rank = 0; rank < job->started; rank++)
        if (job->pids[rank] != 0)
            kill(-job->pids[rank], number);
}

static void end_ranks(job_t *job, int number)
{
    signal_ranks(job, number);
    signal_ranks(job, SIGCONT);
    if (job->kill_deadline == DEADLINE_NEVER)
        job->kill_deadline = deadline_after(KILL_GRACE_MS);
}

static void record_exit(job_t *job, size_t rank, const siginfo_t *end)
{
    bool has_exited = end->si_code == CLD_EXITED;
    if (job->status != STATUS_OK || (has_exited && end->si_status == 0))
        return;
    job->status = has_exited ? end->si_status : STATUS_SIGNAL + end->si_status;
    if (job->interrupt != 0)
        return;
    if (has_exited)
        report(job->status, "rank %zu exited with status %d", rank, end->si_status);
    else
        report(job->status, "rank %zu was killed by signal %d (%s)", rank, end->si_status,
               strsignal(end->si_status));
    end_ranks(job, SIGTERM);
}

/* A rank is reaped only after its process group has been signalled. Until then its pid cannot pass
 * to another group. */
static void reap(job_t *job)
{
    siginfo_t end = {0};
    while (waitid(P_ALL, 0, &end, WEXITED | WNOHANG | WNOWAIT) == 0 && end.si_pid != 0) {
        for (size_t rank = 0; rank < job->started; rank++) {
            if (job->pids[rank] != end.si_pid)
                continue;
            record_exit(job, rank, &end);
            if (job->status != STATUS_OK && job->interrupt == 0)
                kill(-end.si_pid, SIGKILL);
            job->pids[rank] = 0;
            job->running--;
        }
        waitpid(end.si_pid, NULL, 0);
        end.si_pid = 0;
    }
}

static void handle_signal(job_t *job, int number)
{
    if (number == SIGCHLD) {
        reap(job);
    } else if (number == SIGINT || number == SIGTERM) {
        job->interrupt = number;
        end_ranks(job, number);
    } else if (number == SIGTSTP) { /* ranks have no terminal, and would ignore it */
        signal_ranks(job, SIGSTOP);
        raise(SIGSTOP);
        signal_ranks(job, SIGCONT);
    } else {
        signal_ranks(job, number);
    }
}

static void supervise(job_t *job)
{
    while (job->running > 0) {
        int left_ms = deadline_left_ms(job->kill_deadline);
        struct timespec left = {left_ms / 1000, left_ms % 1000 * 1000000L};
        int number = sigtimedwait(&job->signals, NULL, left_ms == RMC_FOREVER ? NULL : &left);
        if (number > 0) {
            handle_signal(job, number);
        } else if (errno == EAGAIN) {
            signal_ranks(job, SIGKILL);
            job->kill_deadline = DEADLINE_NEVER;
        }
    }
}

static void block_signals(job_t *job)
{
    static const int numbers[] = {SIGCHLD, SIGINT,  SIGTERM, SIGHUP,
                                  SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP};
    sigemptyset(&job->signals);
    for (size_t i = 0; i < sizeof(numbers) / sizeof(*numbers); i++)
        sigaddset(&job->signals, numbers[i]);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    sigprocmask(SIG_BLOCK, &job->signals, &job->original_mask);
}

static int run(const options_t *options)
{
    if ((options->given & OPTION_RANKS) == 0)
        return report(STATUS_USAGE, "say how many ranks to start, as in: rmcast run -n 4 -- %s",
                      options->operands[0]);
    job_t job = {.kill_deadline = DEADLINE_NEVER, .status = prepare_environment(options)};
    block_signals(&job);
    while (job.status == STATUS_OK && job.started < options->ranks) {
        int error = start_rank(&job, options->operands);
        if (error != 0) {
            job.status = report(error == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN,
                                "cannot run %s: %s", options->operands[0], strerror(error));
            end_ranks(&job, SIGTERM);
        }
    }
    supervise(&job);

    if (job.status != STATUS_SIGNAL + job.interrupt)
        return job.status;
    sigprocmask(SIG_SETMASK, &job.original_mask, NULL);
    return interrupt_pass_on(job.status);
}

const command_t command_run = {
    .name = "run",
    .summary = "start N ranks of a fresh job on this host",
    .details =
        "Starts N copies of COMMAND, each with its RMCAST_RANK, with RMCAST_SIZE and with a\n"
        "fresh RMCAST_JOB. Rank 0 gets standard input, and signals are passed on. If a rank\n"
        "fails, the others are ended and its status is the exit status.\n\n"
        "Examples:\n"
        "  rmcast run -n 4 -- ./my_program\n"
        "  rmcast run -n 2 -- sh -c 'echo rank $RMCAST_RANK of $RMCAST_SIZE'\n",
    .operands = OPERANDS_COMMAND,
    .options = OPTION_RANKS | OPTION_CONFIG,
    .run = run,
};
