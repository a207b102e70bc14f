/* A job launcher on libevent. Rank 0 is the head, and every other rank a daemon on some host.
 *
 *   echo '/bin/uname -n' | rmcast run -n 4 -- launcher /tmp
 *
 * The head reads a job from each line of its input: a program and its arguments. It broadcasts the
 * program into each daemon's directory and asks all of them to run it, with LAUNCHER_RANK set. It
 * prints what they write and how they end. A daemon that dies is reported, and is in the next job
 * again once it has been restarted. At the end of the input the head tells the daemons to exit. */
#include "check.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TAG_READY = RMC_TAG_FIRST, TAG_LAUNCH, TAG_LINE, TAG_EXIT, TAG_QUIT };
enum { WORDS_MAX = 256, LINE_MAX_BYTES = 4096, TIMEOUT_MS = 60000 };

static struct event_base *base;
static rmc_node_t *node;
static struct evbuffer *text; /* read and not yet used: the head's input, or a program's output */
static struct event *readable;

static void *need(void *made)
{
    if (made == NULL)
        errx(1, "out of memory");
    return made;
}

/* ---- A daemon ---- */

static rmc_name_t head;
static pid_t program;
static int exit_code; /* -1 while the program runs */
static bool output_ended;

/* Returns false if the message must be tried again. A message for a head that has gone is
 * dropped. */
static bool send_to_head(rmc_tag_t tag, const void *data, size_t size)
{
    int rc = rmc_send_direct(node, &head, tag, data, size, 0);
    return rc != RMC_EAGAIN && (rc == RMC_EPEER || CHECK(rc) == 0);
}

/* Sends whole lines, and then the exit code. While the head is behind, the program's pipe is not
 * read, so the program waits for it. RMC_EVENT_WRITABLE calls forward again. */
static void forward(void)
{
    while (evbuffer_get_length(text) > 0) {
        size_t size = evbuffer_get_length(text);
        size = size < LINE_MAX_BYTES ? size : LINE_MAX_BYTES;
        const char *line = need(evbuffer_pullup(text, (ev_ssize_t)size));
        const char *newline = memchr(line, '\n', size);
        if (newline == NULL && size < LINE_MAX_BYTES && !output_ended)
            break;
        size = newline != NULL ? (size_t)(newline - line) : size;
        if (!send_to_head(TAG_LINE, line, size)) {
            event_del(readable);
            return;
        }
        evbuffer_drain(text, size + (newline != NULL));
    }
    if (!output_ended) {
        event_add(readable, NULL);
    } else if (exit_code >= 0 && send_to_head(TAG_EXIT, &(uint8_t){(uint8_t)exit_code}, 1)) {
        close(event_get_fd(readable));
        event_free(readable);
        program = 0;
    }
}

static void on_output(evutil_socket_t fd, short what, void *arg)
{
    (void)what;
    (void)arg;
    output_ended = evbuffer_read(text, fd, -1) <= 0;
    forward();
}

static void on_child(evutil_socket_t signal, short what, void *arg)
{
    int status;

    (void)signal;
    (void)what;
    (void)arg;
    if (program == 0 || waitpid(program, &status, WNOHANG) != program)
        return;
    exit_code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    forward();
}

/* The child of a process with threads may only make system calls. */
static _Noreturn void exec_program(char **words, int output, pid_t daemon)
{
    static const char failure[] = "cannot run the program\n";

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() == daemon && dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO) >= 0 &&
        dup2(output, STDOUT_FILENO) >= 0 && dup2(output, STDERR_FILENO) >= 0)
        execv(words[0], words);
    _exit(write(output, failure, sizeof failure - 1) > 0 ? 127 : 126);
}

static int launch(char **words)
{
    int ends[2];
    pid_t daemon = getpid();

    if (pipe2(ends, O_CLOEXEC) != 0)
        return RMC_ESYSTEM;
    pid_t pid = fork();
    if (pid == 0)
        exec_program(words, ends[1], daemon);
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return RMC_ESYSTEM;
    }
    program = pid;
    exit_code = -1;
    output_ended = false;
    readable = need(event_new(base, ends[0], EV_READ, on_output, NULL));
    forward();
    return 0;
}

static void on_launch(const rmc_request_t *request, void *arg)
{
    char *words[WORDS_MAX + 1] = {NULL};
    size_t count = WORDS_MAX;
    rmc_buffer_t buffer;

    (void)arg;
    rmc_buffer_view(&buffer, request->data, request->size);
    int rc = rmc_unpack_array(NULL, &buffer, RMC_TYPE_STRING, words, &count);
    if (rc == 0) {
        rc = words[0] == NULL ? RMC_EINVAL : program != 0 ? RMC_EAGAIN : 0;
        if (rc == 0) {
            head = request->sender;
            rc = launch(words);
        }
        rmc_release(NULL, RMC_TYPE_STRING, words, count);
    }
    rmc_reply(request, rc, NULL, 0);
}

static void on_ready_request(const rmc_message_t *message, void *arg)
{
    (void)arg;
    rmc_send_direct(node, &message->sender, TAG_READY, NULL, 0, 0);
}

static void on_quit(const rmc_request_t *request, void *arg)
{
    (void)arg;
    rmc_reply(request, 0, NULL, 0);
    event_base_loopbreak(base);
}

static void on_daemon_event(const rmc_event_t *event)
{
    bool departure = event->kind == RMC_EVENT_LEFT || event->kind == RMC_EVENT_FAILED;

    if (departure && event->peer.rank == 0 && program != 0 && exit_code < 0)
        kill(program, SIGKILL);
    if ((departure || event->kind == RMC_EVENT_WRITABLE) && program != 0)
        forward();
}

static struct event *start_daemon(const char *directory)
{
    static const char *const own[] = {"RMCAST_RANK", "RMCAST_SIZE", "RMCAST_JOB", "RMCAST_CONFIG"};
    rmc_file_accept_opts_t opts = RMC_FILE_ACCEPT_OPTS_INIT;
    char rank[16];
    char home[32];
    struct stat status;

    /* Any user who can write to the daemon's directory could replace the programs that run. */
    snprintf(rank, sizeof rank, "%u", rmc_node_name(node).rank);
    snprintf(home, sizeof home, "launcher-%s", rank);
    if (chdir(directory) != 0 || (mkdir(home, 0700) != 0 && errno != EEXIST) ||
        lstat(home, &status) != 0 || chdir(home) != 0)
        err(1, "%s/%s", directory, home);
    if (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0)
        errx(1, "%s/%s is open to other users", directory, home);
    for (size_t i = 0; i < sizeof own / sizeof *own; i++)
        unsetenv(own[i]);
    setenv("LAUNCHER_RANK", rank, 1);

    opts.topic = "launcher";
    opts.replace = true;
    CHECK(rmc_file_accept(node, ".", &opts, NULL));
    CHECK(rmc_serve(node, TAG_LAUNCH, on_launch, NULL));
    CHECK(rmc_serve(node, TAG_QUIT, on_quit, NULL));
    CHECK(rmc_subscribe(rmc_channel_direct(node), TAG_READY, 0, on_ready_request, NULL));
    struct event *children = need(evsignal_new(base, SIGCHLD, on_child, NULL));
    event_add(children, NULL);
    return children;
}

/* ---- The head ---- */

typedef enum state { ABSENT, IDLE, RUNNING, DEAD } state_t;

static state_t *daemons; /* by rank */
static rmc_buffer_t launch_request;
static bool call_pending; /* a broadcast or an ask is under way */
static bool input_ended, any_failed;

static void next_job(void);

static uint32_t count(state_t state)
{
    uint32_t found = 0;
    for (uint32_t rank = 1; rank < rmc_node_size(node); rank++)
        found += daemons[rank] == state;
    return found;
}

static void on_launched(const rmc_result_t *result, void *arg)
{
    (void)arg;
    for (size_t i = 0; i < result->count; i++) {
        const rmc_answer_t *answer = &result->answers[i];
        if (answer->status != 0 && daemons[answer->peer.rank] == RUNNING)
            daemons[answer->peer.rank] = IDLE;
    }
    if (result->status != 0)
        printf("cannot launch: %s\n", result->text);
    any_failed |= result->status != 0;
    call_pending = false;
    next_job();
}

static void on_copied(const rmc_result_t *result, void *arg)
{
    uint32_t *ranks = need(calloc(rmc_node_size(node), sizeof *ranks));
    size_t used = 0;
    size_t size;
    const void *request = rmc_buffer_unread(&launch_request, &size);

    (void)arg;
    for (size_t i = 0; i < result->count; i++) {
        uint32_t rank = result->answers[i].peer.rank;
        if (result->answers[i].status == 0 && rank < rmc_node_size(node) && daemons[rank] == IDLE)
            daemons[ranks[used++] = rank] = RUNNING;
    }
    if (result->status != 0)
        printf("cannot copy: %s\n", result->text);
    any_failed |= result->status != 0;
    call_pending = used > 0;
    if (call_pending)
        CHECK(rmc_ask_notify(node, ranks, used, TAG_LAUNCH, request, size, on_launched, NULL,
                             TIMEOUT_MS));
    free(ranks);
    next_job();
}

static void start_job(char *line)
{
    rmc_file_send_opts_t opts = RMC_FILE_SEND_OPTS_INIT;
    char *words[WORDS_MAX];
    size_t used = 0;

    for (char *word = strtok(line, " \t"); word != NULL; word = strtok(NULL, " \t")) {
        if (used == WORDS_MAX)
            errx(1, "a job has more than %d words", WORDS_MAX);
        words[used++] = word;
    }
    if (used == 0)
        return;
    opts.topic = "launcher";
    opts.receivers = count(IDLE);
    CHECK(rmc_file_send_notify(node, words[0], &opts, on_copied, NULL, TIMEOUT_MS));
    call_pending = true;
    words[0] = basename(words[0]);
    rmc_buffer_clear(&launch_request);
    CHECK(rmc_pack_array(NULL, &launch_request, RMC_TYPE_STRING, words, used));
}

static void on_quit_done(const rmc_result_t *result, void *arg)
{
    (void)result;
    (void)arg;
    event_base_loopbreak(base);
}

/* Jobs run one at a time, and the first waits until every daemon has been seen. */
static void next_job(void)
{
    while (!call_pending && count(RUNNING) == 0 && count(ABSENT) == 0) {
        char *line = evbuffer_readln(text, NULL, EVBUFFER_EOL_LF);
        if (line == NULL && !input_ended) {
            event_add(readable, NULL);
            return;
        }
        call_pending = line == NULL;
        if (line != NULL)
            start_job(line);
        else
            CHECK(rmc_ask_notify(node, NULL, 0, TAG_QUIT, NULL, 0, on_quit_done, NULL, TIMEOUT_MS));
        free(line);
    }
}

static void on_input(evutil_socket_t fd, short what, void *arg)
{
    (void)what;
    (void)arg;
    input_ended = evbuffer_read(text, fd, -1) <= 0;
    if (input_ended)
        evbuffer_add(text, "\n", 1);
    next_job();
}

static void on_daemon_message(const rmc_message_t *message, void *arg)
{
    uint32_t rank = message->sender.rank;

    (void)arg;
    if (rank >= rmc_node_size(node))
        return;
    if (message->tag == TAG_LINE) {
        printf("[%u] %.*s\n", rank, (int)message->size, (const char *)message->data);
        return;
    }
    if (message->tag == TAG_EXIT && message->size == 1) {
        printf("rank %u exited with %u\n", rank, *(const uint8_t *)message->data);
        any_failed |= *(const uint8_t *)message->data != 0;
    } else if (daemons[rank] == DEAD) {
        printf("daemon %u is back\n", rank);
    }
    daemons[rank] = IDLE;
    next_job();
}

static void on_head_event(const rmc_event_t *event)
{
    uint32_t rank = event->peer.rank;

    if (rank >= rmc_node_size(node))
        return;
    /* A daemon reports ready only when asked. Otherwise its report could arrive before the event
     * for the end of its previous incarnation. */
    if (event->kind == RMC_EVENT_JOINED)
        rmc_send_direct(node, &event->peer, TAG_READY, NULL, 0, 0);
    if (event->kind != RMC_EVENT_FAILED && event->kind != RMC_EVENT_LEFT)
        return;
    if (event->kind == RMC_EVENT_FAILED)
        printf("daemon %u died%s\n", rank, daemons[rank] == RUNNING ? " in mid-job" : "");
    any_failed |= daemons[rank] == RUNNING;
    daemons[rank] = DEAD;
    next_job();
}

static struct event *start_head(void)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    daemons = need(calloc(rmc_node_size(node), sizeof *daemons));
    CHECK(rmc_subscribe(rmc_channel_direct(node), RMC_TAG_WILDCARD, 0, on_daemon_message, NULL));
    return readable = need(event_new(base, STDIN_FILENO, EV_READ, on_input, NULL));
}

static void on_event(const rmc_event_t *event, void *arg)
{
    (void)arg;
    if (event->kind == RMC_EVENT_ERROR)
        warnx("%s", event->text);
    if (daemons != NULL)
        on_head_event(event);
    else
        on_daemon_event(event);
}

int main(int argc, char **argv)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    struct event_config *config = need(event_config_new());

    if (argc != 2)
        errx(2, "usage: launcher DIRECTORY, in which daemons keep programs");
    /* The input may be a file, which epoll does not watch. */
    event_config_require_features(config, EV_FEATURE_FDS);
    opts.event_base = base = need(event_base_new_with_config(config));
    opts.on_event = on_event;
    event_config_free(config);
    text = need(evbuffer_new());
    node = join_job(&opts);

    struct event *own = rmc_node_name(node).rank == 0 ? start_head() : start_daemon(argv[1]);
    event_base_dispatch(base);
    rmc_node_close(node, TIMEOUT_MS);
    event_free(own);
    event_base_free(base);
    return any_failed;
}
