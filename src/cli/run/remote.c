#include "cli/run/remote.h"

#include "cli/common/deadline.h"
#include "cli/common/display.h"
#include "cli/common/report.h"
#include "cli/common/timing.h"
#include "cli/run/frames.h"
#include "cli/run/process.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* What no shell treats specially. */
#define PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._+-"

typedef enum host_state { HOST_CONNECTING, HOST_RUNNING, HOST_ENDED } host_state_t;

typedef struct host {
    const char *name;
    uint32_t first, count; /* in `ranks` */
    host_state_t state;
    pid_t rsh;
    int agent, rsh_errors;
    inflow_t frames, rsh_lines;
    int64_t heard_ms;
    const char *cause; /* why it is to be given up, or NULL */
} host_t;

typedef struct rank {
    host_t *host;
    inflow_t lines[2]; /* output and errors */
    bool has_ended;
} rank_t;

struct remote {
    remote_plan_t plan;
    int epoll;
    int64_t greeted_ms; /* when an agent last began */
    int64_t check_deadline;
    bool wants_input;
    host_t *hosts;
    uint32_t host_count;
    rank_t ranks[];
};

static void give_lines(remote_t *remote, uint32_t index, inflow_t *lines, bool is_error,
                       bool is_over)
{
    const char *line;
    size_t size;

    while (inflow_take_line(lines, is_over, &line, &size))
        remote->plan.on_line(remote->plan.first_rank + index, is_error, line, size,
                             remote->plan.arg);
}

static void end_rank(remote_t *remote, uint32_t index, int wait_status, const char *cause)
{
    rank_t *rank = &remote->ranks[index];

    for (int i = 0; i < 2; i++)
        give_lines(remote, index, &rank->lines[i], i == 1, true);
    if (rank->has_ended)
        return;
    rank->has_ended = true;
    remote->plan.on_end(remote->plan.first_rank + index, wait_status, cause, remote->plan.arg);
}

static void close_descriptor(const remote_t *remote, int *fd)
{
    if (*fd < 0)
        return;
    epoll_ctl(remote->epoll, EPOLL_CTL_DEL, *fd, NULL);
    close(*fd);
    *fd = -1;
}

static void read_rsh_errors(remote_t *remote, host_t *host)
{
    if (host->rsh_errors >= 0 && !inflow_read(&host->rsh_lines, host->rsh_errors))
        close_descriptor(remote, &host->rsh_errors);
    give_lines(remote, host->first, &host->rsh_lines, true, host->rsh_errors < 0);
}

static void disconnect(const remote_t *remote, host_t *host)
{
    host->state = HOST_ENDED;
    close_descriptor(remote, &host->agent);
    close_descriptor(remote, &host->rsh_errors);
}

static void end_host(remote_t *remote, host_t *host, const char *cause)
{
    read_rsh_errors(remote, host);
    disconnect(remote, host);
    give_lines(remote, host->first, &host->rsh_lines, true, true);
    for (uint32_t i = 0; i < host->count; i++)
        end_rank(remote, host->first + i, 0, cause);
}

static void send_start(remote_t *remote, host_t *host)
{
    const remote_plan_t *plan = &remote->plan;
    char count[16], key[2 * RMC_KEY_SIZE + 1] = "";
    inflow_t start = {0};

    snprintf(count, sizeof(count), "%" PRIu32, host->count);
    for (size_t i = 0; plan->job->has_key && i < RMC_KEY_SIZE; i++)
        snprintf(key + 2 * i, 3, "%02x", plan->job->key[i]);
    const char *fields[START_ARGV] = {count, key, plan->job->config, plan->directory};
    for (size_t i = 0; i < START_ARGV; i++)
        inflow_append(&start, fields[i], strlen(fields[i]) + 1);
    for (char *const *word = plan->argv; *word != NULL; word++)
        inflow_append(&start, *word, strlen(*word) + 1);
    frame_write(host->agent, (frame_t){FRAME_START, plan->first_rank + host->first,
                                       (uint32_t)start.end, start.bytes});
    inflow_fini(&start);
    host->state = HOST_RUNNING;
    remote->greeted_ms = host->heard_ms;
    remote->wants_input |= plan->first_rank + host->first == 0;
}

static void await_greeting(remote_t *remote, host_t *host)
{
    const char *line;
    size_t size;

    while (host->state == HOST_CONNECTING && host->cause == NULL &&
           inflow_take_line(&host->frames, false, &line, &size)) {
        if (size + 1 == strlen(AGENT_GREETING) && memcmp(line, AGENT_GREETING, size) == 0)
            send_start(remote, host);
    }
}

/* Returns whether the frame makes sense. */
static bool on_frame(remote_t *remote, const host_t *host, const frame_t *frame)
{
    uint32_t index = frame->rank - remote->plan.first_rank;
    const unsigned char *bytes = (const unsigned char *)frame->bytes;

    remote->wants_input |= frame->type == FRAME_INPUT_TAKEN;
    if (frame->type == FRAME_INPUT_TAKEN || frame->type == FRAME_PING)
        return true;
    if (index - host->first >= host->count)
        return false;
    if (frame->type == FRAME_EXIT && frame->size == 2) {
        end_rank(remote, index, bytes[0] << 8 | bytes[1], NULL);
        return true;
    }
    if (frame->type != FRAME_OUTPUT && frame->type != FRAME_ERRORS)
        return false;
    inflow_t *lines = &remote->ranks[index].lines[frame->type == FRAME_ERRORS];
    inflow_append(lines, frame->bytes, frame->size);
    give_lines(remote, index, lines, frame->type == FRAME_ERRORS, false);
    return true;
}

static void read_host(remote_t *remote, host_t *host)
{
    frame_t frame;

    if (host->state == HOST_ENDED)
        return;
    read_rsh_errors(remote, host);
    bool is_open = inflow_read(&host->frames, host->agent);
    host->heard_ms = now_ms();
    await_greeting(remote, host);
    bool is_sound = true;
    while (is_sound && host->state == HOST_RUNNING && inflow_take_frame(&host->frames, &frame))
        is_sound = on_frame(remote, host, &frame);
    if (!is_sound || (host->state == HOST_RUNNING &&
                      host->frames.end - host->frames.start > 2 * FRAME_CHUNK_SIZE))
        end_host(remote, host, "something other than its agent writes to the connection");
    else if (!is_open)
        end_host(remote, host,
                 host->state == HOST_RUNNING ? "the connection has ended"
                                             : "cannot start rmcast there");
}

static void check_hosts(remote_t *remote)
{
    int64_t now = now_ms();

    remote->check_deadline = deadline_after(AGENT_PING_MS);
    for (host_t *host = remote->hosts; host < remote->hosts + remote->host_count; host++) {
        bool is_late = host->state == HOST_CONNECTING
                           ? now - remote->greeted_ms > HOST_START_PATIENCE_MS
                           : now - host->heard_ms > AGENT_SILENCE_MS;
        /* This process may have been stopped, or held up by its own output. */
        if (is_late && host->cause == NULL &&
            poll(&(struct pollfd){host->agent, POLLIN, 0}, 1, 0) == 0)
            host->cause = "it does not answer";
        if (host->cause == NULL || host->state == HOST_ENDED)
            continue;
        if (host->rsh != 0)
            kill(-host->rsh, SIGHUP);
        end_host(remote, host, host->cause);
    }
}

void remote_run(remote_t *remote)
{
    struct epoll_event events[64];
    int count = epoll_wait(remote->epoll, events, sizeof(events) / sizeof(*events), 0);

    for (int i = 0; i < count; i++)
        read_host(remote, events[i].data.ptr);
    if (deadline_left_ms(remote->check_deadline) == 0)
        check_hosts(remote);
}

void remote_signal(remote_t *remote, int number)
{
    for (host_t *host = remote->hosts; host < remote->hosts + remote->host_count; host++) {
        if (host->state == HOST_RUNNING) {
            frame_write(host->agent, (frame_t){.type = FRAME_SIGNAL, .rank = (uint32_t)number});
        } else if (number == SIGINT || number == SIGTERM || number == SIGHUP || number == SIGQUIT) {
            host->cause = "it had yet to answer";
            remote->check_deadline = now_ms();
        }
    }
}

bool remote_wants_input(const remote_t *remote)
{
    return remote->wants_input && remote->hosts[0].state == HOST_RUNNING;
}

void remote_pass_input_on(remote_t *remote, int fd)
{
    char chunk[FRAME_CHUNK_SIZE];
    ssize_t size = read(fd, chunk, sizeof(chunk));

    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    remote->wants_input = false;
    frame_write(remote->hosts[0].agent, (frame_t){FRAME_INPUT, 0, (uint32_t)MAX(size, 0), chunk});
}

int remote_fd(const remote_t *remote)
{
    return remote->epoll;
}

int64_t remote_deadline(const remote_t *remote)
{
    return remote->check_deadline;
}

const char *remote_host_of(const remote_t *remote, uint32_t rank)
{
    return remote->ranks[rank - remote->plan.first_rank].host->name;
}

/* A login without a terminal often has a short PATH, so this program's directory is added. */
static void write_path_setting(char setting[PATH_MAX + 16])
{
    char path[PATH_MAX] = "";
    bool is_plain = readlink("/proc/self/exe", path, sizeof(path) - 1) > 0 &&
                    path[strspn(path, PLAIN_CHARACTERS)] == '\0';

    snprintf(setting, PATH_MAX + 16, "PATH=\"$PATH\"%s%s", is_plain ? ":" : "",
             is_plain ? dirname(path) : "");
}

static int watch(const remote_t *remote, host_t *host, int fd)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = host};
    return fcntl(fd, F_SETFL, O_NONBLOCK) | epoll_ctl(remote->epoll, EPOLL_CTL_ADD, fd, &event);
}

static int connect_host(const remote_t *remote, host_t *host, char *script, char *path_setting)
{
    char *argv[] = {(char *)"/bin/sh",  (char *)"-c",  script,       (char *)"rsh",
                    (char *)host->name, (char *)"env", path_setting, (char *)"rmcast",
                    (char *)"agent",    NULL};
    int sockets[2] = {-1, -1}, errors[2] = {-1, -1};
    int error = 0;

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0 ||
        pipe2(errors, O_CLOEXEC) != 0 || watch(remote, host, sockets[0]) != 0 ||
        watch(remote, host, errors[0]) != 0)
        error = errno;
    else
        error = process_start(&(process_spec_t){argv, sockets[1], sockets[1], errors[1], SIGHUP},
                              &host->rsh);
    close(sockets[1]);
    close(errors[1]);
    host->agent = sockets[0];
    host->rsh_errors = errors[0];
    return error;
}

static void place_ranks(remote_t *remote)
{
    uint32_t count = remote->plan.count, next = 0;

    remote->host_count = (uint32_t)MIN(json_array_size(remote->plan.hosts), count);
    remote->hosts = reallocate_or_exit(NULL, remote->host_count, sizeof(host_t));
    for (uint32_t i = 0; i < remote->host_count; i++) {
        host_t *host = &remote->hosts[i];
        *host = (host_t){.name = json_string_value(json_array_get(remote->plan.hosts, i)),
                         .first = next,
                         .count = count / remote->host_count + (i < count % remote->host_count),
                         .agent = -1,
                         .rsh_errors = -1};
        while (next < host->first + host->count)
            remote->ranks[next++] = (rank_t){.host = host};
    }
}

remote_t *remote_start(const remote_plan_t *plan)
{
    remote_t *remote = reallocate_or_exit(NULL, 1, sizeof(*remote) + plan->count * sizeof(rank_t));
    char path_setting[PATH_MAX + 16];
    const char *rsh = plan->rsh != NULL ? plan->rsh : "ssh";
    char *script = reallocate_or_exit(NULL, strlen(rsh) + 16, 1);
    int error = 0;

    *remote = (remote_t){.plan = *plan, .epoll = epoll_create1(EPOLL_CLOEXEC)};
    place_ranks(remote);
    write_path_setting(path_setting);
    signal(SIGPIPE, SIG_IGN);
    process_raise_descriptor_limit();
    snprintf(script, strlen(rsh) + 16, "exec %s \"$@\"", rsh);
    for (uint32_t i = 0; error == 0 && i < remote->host_count; i++)
        error = connect_host(remote, &remote->hosts[i], script, path_setting);
    free(script);
    remote->check_deadline = remote->greeted_ms = now_ms();
    if (error == 0)
        return remote;
    report(STATUS_SETUP, "cannot start a process for each host: %s", strerror(error));
    remote_close(remote);
    return NULL;
}

/* An agent kills its ranks when its input ends, and then closes its output. */
static void await_agent(const host_t *host, int64_t deadline)
{
    char chunk[FRAME_CHUNK_SIZE];

    while (host->state == HOST_RUNNING && deadline_left_ms(deadline) > 0 &&
           poll(&(struct pollfd){host->agent, POLLIN, 0}, 1, deadline_left_ms(deadline)) > 0 &&
           read(host->agent, chunk, sizeof(chunk)) > 0)
        continue;
}

void remote_close(remote_t *remote)
{
    int64_t deadline = deadline_after(AGENT_EXIT_MS);

    if (remote == NULL)
        return;
    for (uint32_t i = 0; i < remote->host_count; i++)
        shutdown(remote->hosts[i].agent, SHUT_WR);
    for (host_t *host = remote->hosts; host < remote->hosts + remote->host_count; host++) {
        await_agent(host, deadline);
        disconnect(remote, host);
        if (host->rsh != 0 && kill(-host->rsh, SIGKILL) == 0)
            waitpid(host->rsh, NULL, 0);
        inflow_fini(&host->frames);
        inflow_fini(&host->rsh_lines);
    }
    for (uint32_t i = 0; i < 2 * remote->plan.count; i++)
        inflow_fini(&remote->ranks[i / 2].lines[i % 2]);
    close(remote->epoll);
    free(remote->hosts);
    free(remote);
}
