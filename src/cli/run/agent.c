/* rmcast agent: runs one host's ranks for a command on another host, which has started it by ssh.
 * The key and the config exist only as this process's memory. */
#include "cli/common/command.h"
#include "cli/common/deadline.h"
#include "cli/common/display.h"
#include "cli/common/report.h"
#include "cli/common/timing.h"
#include "cli/run/frames.h"
#include "cli/run/process.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* In `fds`. Each rank's output and errors follow. */
enum { FROM_COMMAND, SIGNALS, TO_FIRST_RANK, FIRST_PIPE };

typedef struct agent {
    uint32_t first_rank, count, running;
    pid_t pids[RANKS_MAX];        /* 0 once reaped */
    int64_t lingering[RANKS_MAX]; /* if not 0, the rank has succeeded, and its output ends then */
    struct pollfd fds[FIRST_PIPE + 2 * RANKS_MAX];
    inflow_t frames;
    inflow_t input; /* that the first rank has yet to take */
    int input_pipe;
    bool is_over;
} agent_t;

static void tell(agent_t *agent, frame_t frame)
{
    agent->is_over |= !frame_write(STDOUT_FILENO, frame);
}

static void tell_exit(agent_t *agent, uint32_t index, int wait_status)
{
    char bytes[] = {(char)(wait_status >> 8), (char)wait_status};
    tell(agent, (frame_t){FRAME_EXIT, agent->first_rank + index, sizeof(bytes), bytes});
}

/* Gives a path by which this user's processes can read `text` for as long as the agent runs. */
static bool share(const char *text, char path[64])
{
    char self[24] = "";
    int fd = memfd_create("rmcast", MFD_CLOEXEC);

    if (fd < 0 || fchmod(fd, S_IRUSR) != 0 || dprintf(fd, "%s", text) < 0 ||
        readlink("/proc/self", self, sizeof(self) - 1) < 0)
        return false;
    snprintf(path, 64, "/proc/%s/fd/%d", self, fd);
    return true;
}

static bool set_environment(const char *key, const char *settings)
{
    json_t *config = json_loads(settings, 0, NULL);
    const char *job = json_string_value(json_object_get(config, "job"));
    char path[64];

    errno = EPROTO;
    bool is_set =
        job != NULL && setenv("RMCAST_JOB", job, 1) == 0 &&
        (*key == '\0' ||
         (share(key, path) && json_object_set_new(config, "key_file", json_string(path)) == 0));
    char *text = json_dumps(config, JSON_INDENT(2));
    is_set = is_set && share(text, path) && setenv("RMCAST_CONFIG", path, 1) == 0;
    process_set_number("RMCAST_SIZE",
                       (uint64_t)json_integer_value(json_object_get(config, "size")));
    unsetenv("RMCAST_BOOTSTRAP");
    free(text);
    json_decref(config);
    return is_set;
}

static int start_rank(agent_t *agent, uint32_t index, char **argv)
{
    int input[2] = {-1, -1}, output[2] = {-1, -1}, errors[2] = {-1, -1};
    int error = 0;

    if (pipe2(output, O_CLOEXEC) != 0 || pipe2(errors, O_CLOEXEC) != 0 ||
        (index == 0 && agent->first_rank == 0 &&
         (pipe2(input, O_CLOEXEC) != 0 || fcntl(input[1], F_SETFL, O_NONBLOCK) != 0)))
        error = errno;
    process_set_number("RMCAST_RANK", agent->first_rank + index);
    if (error == 0)
        error = process_start(&(process_spec_t){argv, input[0], output[1], errors[1], SIGKILL},
                              &agent->pids[index]);
    close(input[0]);
    close(output[1]);
    close(errors[1]);
    if (index == 0)
        agent->input_pipe = input[1];
    agent->fds[FIRST_PIPE + 2 * index] = (struct pollfd){output[0], POLLIN, 0};
    agent->fds[FIRST_PIPE + 2 * index + 1] = (struct pollfd){errors[0], POLLIN, 0};
    return error;
}

static void start_ranks(agent_t *agent, char **fields)
{
    char **argv = fields + START_ARGV;
    int error = set_environment(fields[START_KEY], fields[START_CONFIG]) ? 0 : errno;

    if (chdir(fields[START_DIRECTORY]) == 0)
        setenv("PWD", fields[START_DIRECTORY], 1);
    for (uint32_t i = 0; i < agent->count; i++) {
        agent->fds[FIRST_PIPE + 2 * i].fd = agent->fds[FIRST_PIPE + 2 * i + 1].fd = -1;
        if (error == 0 && (error = start_rank(agent, i, argv)) == 0) {
            agent->running++;
            continue;
        }
        char text[512];
        snprintf(text, sizeof(text), "cannot run %.400s: %s\n", argv[0], strerror(error));
        tell(agent, (frame_t){FRAME_ERRORS, agent->first_rank + i, (uint32_t)strlen(text), text});
        tell_exit(agent, i, W_EXITCODE(process_start_status(error), 0));
    }
}

static void on_start(agent_t *agent, const frame_t *start)
{
    char **fields = reallocate_or_exit(NULL, start->size + 1, sizeof(*fields));
    const char *end = start->bytes + start->size;
    size_t count = 0;

    for (const char *at = start->bytes; at < end && end[-1] == '\0'; at += strlen(at) + 1)
        fields[count++] = (char *)at;
    fields[count] = NULL;
    unsigned long ranks = count > START_ARGV ? strtoul(fields[START_COUNT], NULL, 10) : 0;
    if (ranks <= RANKS_MAX) {
        agent->first_rank = start->rank;
        agent->count = (uint32_t)ranks;
    }
    if (agent->count > 0)
        start_ranks(agent, fields);
    agent->is_over |= agent->running == 0;
    free(fields);
}

static void signal_ranks(const agent_t *agent, int number)
{
    for (uint32_t i = 0; i < agent->count; i++) {
        if (agent->pids[i] != 0)
            kill(-agent->pids[i], number);
    }
}

static void end_input(agent_t *agent)
{
    close(agent->input_pipe);
    agent->input_pipe = agent->fds[TO_FIRST_RANK].fd = -1;
}

static void pass_input_on(agent_t *agent)
{
    inflow_t *input = &agent->input;
    ssize_t size = write(agent->input_pipe, input->bytes + input->start, input->end - input->start);

    if (size < 0 && errno != EAGAIN)
        end_input(agent);
    input->start += size > 0 ? (size_t)size : 0;
    if (input->start < input->end)
        return;
    agent->fds[TO_FIRST_RANK].fd = -1;
    tell(agent, (frame_t){.type = FRAME_INPUT_TAKEN});
}

static void read_frames(agent_t *agent)
{
    frame_t frame;

    agent->is_over |= !inflow_read(&agent->frames, STDIN_FILENO);
    while (inflow_take_frame(&agent->frames, &frame)) {
        if (frame.type == FRAME_START && agent->count == 0) {
            on_start(agent, &frame);
        } else if (frame.type == FRAME_SIGNAL) {
            signal_ranks(agent, (int)frame.rank);
        } else if (frame.type == FRAME_INPUT && frame.size == 0) {
            end_input(agent);
        } else if (frame.type == FRAME_INPUT) {
            inflow_append(&agent->input, frame.bytes, frame.size);
            agent->fds[TO_FIRST_RANK].fd = agent->input_pipe;
        }
    }
}

/* Passes on what the pipe holds now, and closes it at its end. */
static void pass_output_on(agent_t *agent, uint32_t pipe_index)
{
    struct pollfd *pipe = &agent->fds[FIRST_PIPE + pipe_index];
    char chunk[FRAME_CHUNK_SIZE];
    int left = 0;

    if (pipe->fd >= 0 && ioctl(pipe->fd, FIONREAD, &left) == 0 && left == 0 &&
        (pipe->revents & POLLHUP)) {
        close(pipe->fd);
        pipe->fd = -1;
    }
    for (ssize_t size; left > 0 && (size = read(pipe->fd, chunk, sizeof(chunk))) > 0;
         left -= (int)size)
        tell(agent, (frame_t){FRAME_OUTPUT + pipe_index % 2, agent->first_rank + pipe_index / 2,
                              (uint32_t)size, chunk});
}

static void end_rank(agent_t *agent, uint32_t index, int wait_status)
{
    tell_exit(agent, index, wait_status);
    agent->is_over |= --agent->running == 0;
}

/* Returns when to call again. */
static int64_t end_lingering_ranks(agent_t *agent)
{
    static const char notice[] =
        "rmcast: a process that the rank left behind has kept its output open\n";
    int64_t next = DEADLINE_NEVER;

    for (uint32_t i = 0; i < agent->count; i++) {
        const struct pollfd *pipes = &agent->fds[FIRST_PIPE + 2 * i];
        if (agent->lingering[i] == 0)
            continue;
        if (pipes[0].revents != 0 || pipes[1].revents != 0)
            agent->lingering[i] = deadline_after(AGENT_LINGER_MS);
        bool is_open = pipes[0].fd >= 0 || pipes[1].fd >= 0;
        if (is_open && deadline_left_ms(agent->lingering[i]) > 0) {
            next = MIN(next, agent->lingering[i]);
            continue;
        }
        if (is_open)
            tell(agent, (frame_t){FRAME_ERRORS, agent->first_rank + i, sizeof(notice) - 1, notice});
        agent->lingering[i] = 0;
        end_rank(agent, i, 0);
    }
    return next;
}

static void reap(agent_t *agent)
{
    int wait_status;

    for (pid_t pid; (pid = waitpid(-1, &wait_status, WNOHANG)) > 0;) {
        for (uint32_t i = 0; i < agent->count; i++) {
            if (agent->pids[i] != pid)
                continue;
            agent->pids[i] = 0;
            pass_output_on(agent, 2 * i);
            pass_output_on(agent, 2 * i + 1);
            if (wait_status == 0)
                agent->lingering[i] = deadline_after(AGENT_LINGER_MS);
            else
                end_rank(agent, i, wait_status);
        }
    }
}

static void serve(agent_t *agent)
{
    int64_t ping_deadline = deadline_after(AGENT_PING_MS);
    int64_t linger_deadline = DEADLINE_NEVER;

    while (!agent->is_over) {
        uint32_t pipes = 2 * agent->count;
        poll(agent->fds, FIRST_PIPE + pipes, deadline_left_ms(MIN(ping_deadline, linger_deadline)));
        for (uint32_t i = 0; i < pipes; i++) {
            if (agent->fds[FIRST_PIPE + i].revents != 0)
                pass_output_on(agent, i);
        }
        if (agent->fds[TO_FIRST_RANK].revents != 0)
            pass_input_on(agent);
        if (agent->fds[FROM_COMMAND].revents != 0)
            read_frames(agent);
        for (int number; (number = process_take_signal(agent->fds[SIGNALS].fd)) != 0;) {
            reap(agent);
            agent->is_over |= number == SIGHUP || number == SIGINT || number == SIGTERM;
        }
        linger_deadline = end_lingering_ranks(agent);
        if (deadline_left_ms(ping_deadline) == 0) {
            tell(agent, (frame_t){.type = FRAME_PING});
            ping_deadline = deadline_after(AGENT_PING_MS);
        }
    }
}

/* A receiver of files then removes its unfinished copy. */
static void terminate_ranks(agent_t *agent)
{
    int64_t deadline = deadline_after(AGENT_GRACE_MS);

    signal_ranks(agent, SIGTERM);
    signal_ranks(agent, SIGCONT);
    for (uint32_t i = 0; i < agent->count; i++) {
        while (agent->pids[i] != 0 &&
               poll(&agent->fds[SIGNALS], 1, deadline_left_ms(deadline)) > 0) {
            process_take_signal(agent->fds[SIGNALS].fd);
            reap(agent);
        }
    }
}

/* Whatever a rank leaves behind becomes this process's child, even in a session of its own. */
static void kill_descendants(const agent_t *agent)
{
    char *word = NULL;
    size_t capacity = 0;

    signal_ranks(agent, SIGKILL);
    for (bool has_killed = true; has_killed;) {
        FILE *children = fopen("/proc/thread-self/children", "re");
        has_killed = false;
        while (children != NULL && getdelim(&word, &capacity, ' ', children) > 0) {
            pid_t pid = (pid_t)strtol(word, NULL, 10);
            /* Only a child's pid is certain, as /proc may be another pid namespace's. */
            pid_t ended = pid > 0 ? waitpid(pid, NULL, WNOHANG) : -1;
            has_killed |=
                ended > 0 || (ended == 0 && kill(pid, SIGKILL) == 0 && waitpid(pid, NULL, 0) > 0);
        }
        if (children != NULL)
            fclose(children);
    }
    free(word);
}

static int run_agent(const options_t *options)
{
    static agent_t agent = {.input_pipe = -1};

    (void)options;
    if (isatty(STDIN_FILENO))
        return report(STATUS_USAGE, "run --hosts and cp --to start the agent, without a terminal");
    display_init();
    signal(SIGPIPE, SIG_IGN);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    process_raise_descriptor_limit();
    agent.fds[FROM_COMMAND] = (struct pollfd){STDIN_FILENO, POLLIN, 0};
    agent.fds[SIGNALS] = (struct pollfd){process_watch_signals(), POLLIN, 0};
    agent.fds[TO_FIRST_RANK] = (struct pollfd){-1, POLLOUT, 0};
    if (agent.fds[SIGNALS].fd < 0 || dprintf(STDOUT_FILENO, "\n" AGENT_GREETING) < 0)
        return report(STATUS_FAILED, "cannot begin: %s", strerror(errno));
    serve(&agent);
    terminate_ranks(&agent);
    kill_descendants(&agent);
    inflow_fini(&agent.frames);
    inflow_fini(&agent.input);
    return STATUS_OK;
}

const command_t command_agent = {
    .name = "agent",
    .summary = "what run --hosts and cp --to start on each host",
    .details = "Runs this host's ranks for the command that has started it by ssh, and kills\n"
               "them when that command ends. Nobody needs to type it.\n\n"
               "Examples:\n"
               "  rmcast run --hosts node[1-4] -- hostname\n",
    .operands = OPERANDS_NONE,
    .run = run_agent,
};
