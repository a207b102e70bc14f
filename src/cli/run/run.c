/* rmcast run: starts the ranks of a fresh job, here or on other hosts, and waits for them to end.
 */
#include "cli/common/client.h"
#include "cli/common/deadline.h"
#include "cli/common/interrupt.h"
#include "cli/common/report.h"
#include "cli/common/timing.h"
#include "cli/run/outflow.h"
#include "cli/run/process.h"
#include "cli/run/remote.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

/* With so much unwritten output, the hosts are not read, and so their ranks wait. */
#define UNWRITTEN_MAX (256U << 10)

typedef struct job {
    fresh_job_t fresh;
    uint32_t size, running;
    pid_t pids[RANKS_MAX]; /* on this host; 0 once reaped */
    remote_t *remote;      /* or NULL */
    bool shares_hosts;     /* some remote host has several ranks */
    outflow_t streams[2];  /* its output and errors */
    int signals;
    int64_t kill_deadline;
    bool has_killed;
    int interrupt; /* the SIGINT or SIGTERM that was passed on, or 0 */
    int status;    /* of the first rank to fail */
} job_t;

static void signal_ranks(const job_t *job, int number)
{
    if (job->remote != NULL)
        remote_signal(job->remote, number);
    for (size_t rank = 0; rank < job->size; rank++)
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

static void write_lines(job_t *job)
{
    outflow_write(&job->streams[0]);
    outflow_write(&job->streams[1]);
}

static size_t unwritten_size(const job_t *job)
{
    return outflow_size(&job->streams[0]) + outflow_size(&job->streams[1]);
}

static void record_end(uint32_t rank, int wait_status, const char *cause, void *arg)
{
    job_t *job = arg;
    const char *on = job->remote != NULL ? " on " : "";
    const char *host = job->remote != NULL ? remote_host_of(job->remote, rank) : "";

    job->running--;
    if (job->status != STATUS_OK || (cause == NULL && wait_status == 0))
        return;
    if (cause != NULL)
        job->status = job->interrupt != 0 ? STATUS_SIGNAL + job->interrupt : STATUS_SETUP;
    else
        job->status = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status)
                                             : STATUS_SIGNAL + WTERMSIG(wait_status);
    if (job->interrupt != 0)
        return;
    write_lines(job);
    if (cause != NULL)
        report(job->status, "%s: %s", host, cause);
    else if (WIFEXITED(wait_status))
        report(job->status, "rank %" PRIu32 "%s%s exited with status %d", rank, on, host,
               job->status);
    else
        report(job->status, "rank %" PRIu32 "%s%s was killed by signal %d (%s)", rank, on, host,
               WTERMSIG(wait_status), strsignal(WTERMSIG(wait_status)));
    end_ranks(job, SIGTERM);
}

static void print_line(uint32_t rank, bool is_error, const char *line, size_t size, void *arg)
{
    job_t *job = arg;
    inflow_t *pending = &job->streams[is_error].pending;
    char label[512];

    if (job->shares_hosts)
        snprintf(label, sizeof(label), "%s[%" PRIu32 "]: ", remote_host_of(job->remote, rank),
                 rank);
    else
        snprintf(label, sizeof(label), "%s: ", remote_host_of(job->remote, rank));
    inflow_append(pending, label, strlen(label));
    inflow_append(pending, line, size);
    inflow_append(pending, "\n", 1);
}

static void reap(job_t *job)
{
    int wait_status;

    for (pid_t pid; job->remote == NULL && (pid = process_peek_ended(&wait_status)) != 0;) {
        for (uint32_t rank = 0; rank < job->size; rank++) {
            if (job->pids[rank] != pid)
                continue;
            record_end(rank, wait_status, NULL, job);
            if (job->status != STATUS_OK && job->interrupt == 0)
                kill(-pid, SIGKILL);
            job->pids[rank] = 0;
        }
        waitpid(pid, NULL, 0);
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

static void serve_hosts(job_t *job, bool has_input)
{
    if (has_input)
        remote_pass_input_on(job->remote, STDIN_FILENO);
    if (unwritten_size(job) < UNWRITTEN_MAX)
        remote_run(job->remote);
    write_lines(job);

    int error = job->streams[0].error;
    if (job->status != STATUS_OK || error == 0)
        return;
    job->status = error == EPIPE
                      ? STATUS_SIGNAL + SIGPIPE
                      : report(STATUS_FAILED, "cannot write the output: %s", strerror(error));
    end_ranks(job, SIGTERM);
}

/* Sleeps until something may be done. Returns whether there is input for rank 0. */
static bool await_work(const job_t *job)
{
    const remote_t *remote = job->remote;
    bool reads = remote != NULL && unwritten_size(job) < UNWRITTEN_MAX;
    struct pollfd fds[] = {
        {remote != NULL && remote_wants_input(remote) ? STDIN_FILENO : -1, POLLIN, 0},
        {job->signals, POLLIN, 0},
        {reads ? remote_fd(remote) : -1, POLLIN, 0},
        {outflow_size(&job->streams[0]) > 0 ? STDOUT_FILENO : -1, POLLOUT, 0},
        {outflow_size(&job->streams[1]) > 0 ? STDERR_FILENO : -1, POLLOUT, 0},
    };
    int64_t deadline = reads ? remote_deadline(remote) : DEADLINE_NEVER;

    poll(fds, sizeof(fds) / sizeof(*fds), deadline_left_ms(MIN(deadline, job->kill_deadline)));
    return fds[0].revents != 0;
}

static void supervise(job_t *job)
{
    remote_t *remote = job->remote;

    while (job->running > 0 || unwritten_size(job) > 0) {
        bool has_input = await_work(job);
        for (int number; (number = process_take_signal(job->signals)) != 0;)
            handle_signal(job, number);
        if (remote != NULL)
            serve_hosts(job, has_input);
        if (deadline_left_ms(job->kill_deadline) != 0)
            continue;
        if (job->has_killed) {
            /* A host has not said how its ranks ended, or nobody reads the output. */
            job->status = job->status != STATUS_OK ? job->status : STATUS_SIGNAL + job->interrupt;
            return;
        }
        signal_ranks(job, SIGKILL);
        job->has_killed = remote != NULL;
        job->kill_deadline = remote != NULL ? deadline_after(AGENT_EXIT_MS) : DEADLINE_NEVER;
    }
}

/* Also checks the config, so that a bad one gives one message and not one for each rank. Its path
 * is made absolute, since a rank may change directory. */
static int prepare_environment(job_t *job, const char *config)
{
    char path[PATH_MAX];
    char *json = NULL;

    int status = fresh_job_name(&job->fresh);
    if (status != STATUS_OK)
        return status;
    process_set_number("RMCAST_SIZE", job->size);
    process_set_number("RMCAST_RANK", 0);
    if (setenv("RMCAST_JOB", job->fresh.name, 1) != 0 ||
        (config != NULL &&
         setenv("RMCAST_CONFIG", realpath(config, path) != NULL ? path : config, 1) != 0))
        return report(STATUS_FAILED, "cannot prepare the environment: %s", strerror(errno));
    status = config_resolve((rmc_node_opts_t)RMC_NODE_OPTS_INIT, &json);
    free(json);
    return status;
}

static void run_here(job_t *job, const options_t *options)
{
    process_spec_t spec = {options->operands, STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, SIGKILL};

    job->status = prepare_environment(job, options->config);
    for (uint32_t rank = 0; job->status == STATUS_OK && rank < job->size; rank++) {
        process_set_number("RMCAST_RANK", rank);
        int error = process_start(&spec, &job->pids[rank]);
        spec.input = -1;
        job->running += error == 0;
        if (error != 0) {
            job->status = report(process_start_status(error), "cannot run %s: %s",
                                 options->operands[0], strerror(error));
            end_ranks(job, SIGTERM);
        }
    }
    supervise(job);
}

static void run_on_hosts(job_t *job, const options_t *options)
{
    char directory[PATH_MAX];
    remote_plan_t plan = {
        .job = &job->fresh,
        .hosts = options->hosts,
        .rsh = options->rsh,
        .count = job->size,
        .argv = options->operands,
        .directory = getcwd(directory, sizeof(directory)) != NULL ? directory : "",
        .on_line = print_line,
        .on_end = record_end,
        .arg = job,
    };

    job->streams[0].fd = STDOUT_FILENO;
    job->streams[1].fd = STDERR_FILENO;
    job->shares_hosts = job->size > json_array_size(options->hosts);
    job->status = fresh_job_across_hosts(&job->fresh, options, job->size);
    if (job->status == STATUS_OK && (job->remote = remote_start(&plan)) == NULL)
        job->status = STATUS_SETUP;
    job->running = job->remote != NULL ? job->size : 0;
    supervise(job);
    remote_close(job->remote);
    inflow_fini(&job->streams[0].pending);
    inflow_fini(&job->streams[1].pending);
    free(job->fresh.config);
}

static int run(const options_t *options)
{
    uint64_t size =
        options->given & OPTION_RANKS ? options->ranks : json_array_size(options->hosts);

    if (size == 0)
        return report(STATUS_USAGE, "say how many ranks to start, as in: rmcast run -n 4 -- %s",
                      options->operands[0]);
    if (size > RANKS_MAX)
        return report(STATUS_USAGE, "run takes %d hosts at most", RANKS_MAX);
    if (options->rsh != NULL && options->hosts == NULL)
        return report(STATUS_USAGE, "--rsh needs --hosts");

    job_t job = {.size = (uint32_t)size,
                 .signals = process_watch_signals(),
                 .kill_deadline = DEADLINE_NEVER};
    if (job.signals < 0)
        return report(STATUS_FAILED, "cannot watch signals: %s", strerror(errno));
    if (options->hosts != NULL)
        run_on_hosts(&job, options);
    else
        run_here(&job, options);
    if (job.status != STATUS_SIGNAL + job.interrupt)
        return job.status;
    process_unblock_signals();
    return interrupt_pass_on(job.status);
}

const command_t command_run = {
    .name = "run",
    .summary = "start the ranks of a fresh job, here or on other hosts",
    .details =
        "Starts N copies of COMMAND, each with its RMCAST_RANK, with RMCAST_SIZE and with a\n"
        "fresh RMCAST_JOB. Rank 0 gets standard input, and signals are passed on. If a rank\n"
        "fails, the others are ended and its status is the exit status.\n\n"
        "With --hosts the ranks start there, over ssh: one on each host, or N in all. They\n"
        "share a fresh key, and each line of their output begins with its host.\n\n"
        "Examples:\n"
        "  rmcast run -n 4 -- ./my_program\n"
        "  rmcast run -n 2 -- sh -c 'echo rank $RMCAST_RANK of $RMCAST_SIZE'\n"
        "  rmcast run --hosts node[1-4] -- ./my_program\n",
    .operands = OPERANDS_COMMAND,
    .options = OPTION_RANKS | OPTION_HOSTS | OPTION_RSH | OPTION_CONFIG,
    .run = run,
};
