/* A node daemon on libevent, which runs commands on a cluster.
 *
 *   launcher              on each host, with a rank: see launcher.service
 *   launcher N COMMAND    anywhere, as a guest: runs COMMAND on the N least loaded daemons
 *
 * Daemons publish their load on a latest channel. The queue of jobs is a table on an agreed
 * channel, whose leader is the head: it chooses the daemons for the first job. Their output goes
 * straight to whoever submitted that job, which learns from the table how each has ended, or that
 * its output is lost. Any process may die or restart at any time. */
#include "check.h"

#include <event2/event.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TAG_LOAD = RMC_TAG_FIRST, TAG_SUBMIT, TAG_START, TAG_DONE, TAG_OUTPUT };
enum { RANKS = 1024, JOBS = 64, COMMAND_SIZE = 1024, CHUNK_SIZE = 16384 };
enum { SILENT_BEATS = 3, PATIENT_BEATS = 30, CLOSE_MS = 10000, LOST = -1 };

static struct event_base *base;
static rmc_node_t *node;
static rmc_channel_t *beats, *jobs;
static rmc_name_t self;
static int exit_status;

/* ---- The table, which every member changes in the same way ---- */

typedef struct job {
    rmc_incarnation_t client;
    uint32_t daemons;
    char command[COMMAND_SIZE];
} job_t;

/* It is sent as it lies in memory, so all hosts must be of one kind. Otherwise pack its fields. */
static struct {
    uint32_t count;
    job_t queue[JOBS];
    uint32_t running_count; /* of the daemons that have the first job */
    bool running[RANKS];
} table;

static bool is_member[RANKS];

static void start_program(const job_t *job);
static void stop_program(void);
static void report_end(uint32_t rank, int status);
static void leave(int status);
static void lead(void);

static bool is_from(const job_t *job, const rmc_name_t *name)
{
    return memcmp(&job->client, &name->incarnation, sizeof job->client) == 0;
}

static void remove_job(uint32_t index)
{
    if (is_from(&table.queue[index], &self))
        leave(exit_status);
    memmove(&table.queue[index], &table.queue[index + 1], (--table.count - index) * sizeof(job_t));
    if (index > 0)
        return;
    memset(table.running, 0, sizeof table.running);
    table.running_count = 0;
    stop_program();
}

static void end_rank(uint32_t rank, int status)
{
    if (rank >= RANKS || !table.running[rank])
        return;
    table.running[rank] = false;
    if (is_from(&table.queue[0], &self))
        report_end(rank, status);
    if (--table.running_count == 0)
        remove_job(0);
}

static void submit(const job_t *job)
{
    if (table.count < JOBS) {
        table.queue[table.count] = *job;
        table.queue[table.count++].command[COMMAND_SIZE - 1] = '\0';
    } else if (is_from(job, &self)) {
        warnx("the queue is full");
        leave(1);
    }
}

typedef struct start {
    rmc_incarnation_t client;
    bool chosen[RANKS];
} start_t;

/* A head that was being replaced may have chosen too, or have chosen a daemon that has since gone.
 */
static void start(const start_t *order)
{
    if (table.count == 0 || table.running_count > 0 ||
        memcmp(&order->client, &table.queue[0].client, sizeof order->client) != 0)
        return;
    for (uint32_t rank = 0; rank < RANKS; rank++) {
        if (order->chosen[rank] && !is_member[rank])
            return;
    }
    for (uint32_t rank = 0; rank < RANKS; rank++)
        table.running_count += table.running[rank] = order->chosen[rank];
    if (self.rank < RANKS && table.running[self.rank])
        start_program(&table.queue[0]);
}

typedef struct done {
    rmc_incarnation_t client;
    int32_t status;
} done_t;

static void on_change(const rmc_message_t *message, void *arg)
{
    const done_t *done = message->data;

    (void)arg;
    if (message->tag == TAG_SUBMIT && message->size == sizeof(job_t))
        submit(message->data);
    else if (message->tag == TAG_START && message->size == sizeof(start_t))
        start(message->data);
    else if (message->tag == TAG_DONE && message->size == sizeof(done_t) &&
             memcmp(&done->client, &table.queue[0].client, sizeof done->client) == 0)
        end_rank(message->sender.rank, done->status);
    lead();
}

/* A member that has just joined has nothing to do with what its rank or its client did before. */
static void on_view(void)
{
    static rmc_view_member_t members[2 * RANKS];
    int count = CHECK(rmc_channel_members(jobs, members, 2 * (size_t)RANKS));
    bool has_stayed[RANKS] = {false}, has_client[JOBS] = {false};

    memset(is_member, 0, sizeof is_member);
    for (int i = 0; i < count && i < 2 * RANKS; i++) {
        const rmc_name_t *name = &members[i].name;
        if (name->rank < RANKS) {
            is_member[name->rank] = true;
            has_stayed[name->rank] |= !members[i].joined;
        }
        for (uint32_t k = 0; k < table.count; k++)
            has_client[k] |= is_from(&table.queue[k], name) && !members[i].joined;
    }
    for (uint32_t k = table.count; k-- > 0;) {
        if (!has_client[k])
            remove_job(k);
    }
    for (uint32_t rank = 0; rank < RANKS; rank++) {
        if (!has_stayed[rank])
            end_rank(rank, LOST);
    }
}

static void on_table_event(const rmc_event_t *event, void *arg)
{
    (void)arg;
    if (event->kind == RMC_EVENT_VIEW)
        on_view();
    if (event->kind == RMC_EVENT_LOSS)
        stop_program();
    if (event->kind == RMC_EVENT_ERROR || (event->kind == RMC_EVENT_LOSS && self.rank >= RANKS)) {
        warnx("the rest of the output is lost: %s", event->text);
        leave(1);
    }
}

static int save(rmc_channel_t *channel, rmc_buffer_t *state, void *arg)
{
    (void)channel, (void)arg;
    return rmc_pack_bytes(state, &table, sizeof table);
}

static int load(rmc_channel_t *channel, rmc_buffer_t *state, void *arg)
{
    void *bytes = NULL;
    size_t size = 0;

    (void)channel, (void)arg;
    int rc = rmc_unpack_bytes(state, &bytes, &size);
    if (size == sizeof table)
        memcpy(&table, bytes, size);
    free(bytes);
    return rc == 0 && size != sizeof table ? RMC_EPROTO : rc;
}

/* ---- Heartbeats, and the head ---- */

static struct {
    double load;
    unsigned beats_left; /* until it counts as silent */
} daemons[RANKS];

static bool has_chosen; /* since the last beat */

static void on_load(const rmc_message_t *message, void *arg)
{
    (void)arg;
    if (message->sender.rank < RANKS && message->size == sizeof(double)) {
        memcpy(&daemons[message->sender.rank].load, message->data, sizeof(double));
        daemons[message->sender.rank].beats_left = SILENT_BEATS;
    }
}

static uint32_t least_loaded(const start_t *order)
{
    uint32_t best = RANKS;

    for (uint32_t rank = 0; rank < RANKS; rank++) {
        if (is_member[rank] && daemons[rank].beats_left > 0 && !order->chosen[rank] &&
            (best == RANKS || daemons[rank].load < daemons[best].load))
            best = rank;
    }
    return best;
}

static void lead(void)
{
    start_t order = {.client = table.queue[0].client};
    rmc_leader_t leader;

    has_chosen &= table.count > 0 && table.running_count == 0;
    if (table.count == 0 || table.running_count > 0 || has_chosen ||
        rmc_channel_leader(jobs, &leader) != 0 || !leader.is_self)
        return;
    for (uint32_t i = 0; i < table.queue[0].daemons; i++) {
        uint32_t rank = least_loaded(&order);
        if (rank == RANKS)
            return;
        order.chosen[rank] = true;
    }
    has_chosen = rmc_send(jobs, TAG_START, &order, sizeof order, 0) == 0;
}

/* A job that lacks daemons holds up all behind it, so its client withdraws it in the end. */
static void check_own_job(void)
{
    static unsigned waited;

    if (table.count > 0 && table.running_count == 0 && is_from(&table.queue[0], &self) &&
        ++waited == PATIENT_BEATS) {
        warnx("fewer than %u daemons are up", table.queue[0].daemons);
        leave(1);
    }
}

static void on_beat(evutil_socket_t fd, short what, void *arg)
{
    double load_now = 0;

    (void)fd, (void)what, (void)arg;
    if (self.rank < RANKS && getloadavg(&load_now, 1) == 1)
        rmc_send(beats, TAG_LOAD, &load_now, sizeof load_now, 0);
    for (uint32_t rank = 0; rank < RANKS; rank++)
        daemons[rank].beats_left -= daemons[rank].beats_left > 0;
    has_chosen = false;
    lead();
    check_own_job();
}

/* ---- A daemon's program ---- */

static struct {
    pid_t pid; /* 0: none */
    rmc_incarnation_t client;
    rmc_channel_t *output; /* to the client */
    struct event *readable;
} program;

static void send_done(int status, void *done)
{
    if (status != 0)
        ((done_t *)done)->status = LOST;
    rmc_send(jobs, TAG_DONE, done, sizeof(done_t), 0);
    free(done);
}

/* The close confirms that the client has all of the output, and only then is the table told. */
static void finish_program(int status)
{
    done_t *done = malloc(sizeof *done);

    if (done == NULL)
        errx(1, "out of memory");
    *done = (done_t){program.client, status};
    if (program.output == NULL ||
        rmc_channel_close_notify(program.output, send_done, done, CLOSE_MS) != 0)
        send_done(RMC_ECLOSED, done);
    program.output = NULL;
    program.pid = 0;
}

static void close_pipe(void)
{
    if (program.readable == NULL)
        return;
    int fd = event_get_fd(program.readable);
    event_free(program.readable);
    close(fd);
    program.readable = NULL;
}

/* With whatever it has started. */
static void kill_program(void)
{
    kill(-program.pid, SIGKILL);
    waitpid(program.pid, NULL, 0);
}

static void stop_program(void)
{
    if (program.pid == 0)
        return;
    close_pipe();
    kill_program();
    finish_program(LOST);
}

static void on_child(evutil_socket_t signal, short what, void *arg)
{
    siginfo_t end = {0};

    (void)signal, (void)what, (void)arg;
    if (program.pid == 0 || program.readable != NULL ||
        waitid(P_PID, (id_t)program.pid, &end, WEXITED | WNOHANG | WNOWAIT) != 0 || end.si_pid == 0)
        return;
    kill_program();
    finish_program(end.si_code == CLD_EXITED ? end.si_status : 128 + end.si_status);
}

/* While the client is behind, the pipe is not read, and so the program waits. */
static void on_readable(evutil_socket_t fd, short what, void *arg)
{
    void *room;

    int rc = rmc_reserve(program.output, CHUNK_SIZE, &room, 0);
    ssize_t size = rc == 0 ? read(fd, room, CHUNK_SIZE) : 0;
    if (size > 0) {
        rmc_commit(program.output, TAG_OUTPUT, (size_t)size);
        event_add(program.readable, NULL);
    } else if (rc == 0) {
        rmc_unreserve(program.output);
        close_pipe();
        on_child(SIGCHLD, what, arg);
    } else if (rc != RMC_EAGAIN) {
        stop_program();
    }
}

static void on_output_event(const rmc_event_t *event, void *arg)
{
    (void)arg;
    if (event->channel == program.output && program.readable != NULL)
        event_add(program.readable, NULL);
}

static void start_program(const job_t *job)
{
    rmc_name_t client = {self.job, RMC_RANK_NONE, job->client};
    int ends[2];

    program.client = job->client;
    if (rmc_channel_open_direct(node, &client, &program.output) != 0) {
        finish_program(LOST);
        return;
    }
    CHECK(rmc_channel_on_event(program.output, on_output_event, NULL));
    if (pipe2(ends, O_CLOEXEC) != 0 || (program.pid = fork()) < 0)
        err(1, "cannot start a program");
    /* The child of a process with threads may only make system calls. */
    if (program.pid == 0) {
        if (setpgid(0, 0) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 &&
            dup2(ends[1], STDOUT_FILENO) >= 0 && dup2(ends[1], STDERR_FILENO) >= 0)
            execl("/bin/sh", "sh", "-c", job->command, NULL);
        _exit(127);
    }
    setpgid(program.pid, program.pid);
    close(ends[1]);
    program.readable = event_new(base, ends[0], EV_READ, on_readable, NULL);
    event_add(program.readable, NULL);
}

/* ---- A client ---- */

static uint32_t open_line = RANKS; /* the rank whose line has yet to end */

static void end_line(void)
{
    if (open_line != RANKS)
        putchar('\n');
    open_line = RANKS;
}

static void on_output(const rmc_message_t *message, void *arg)
{
    const char *end = (const char *)message->data + message->size;

    (void)arg;
    for (const char *line = message->data, *newline; line < end; line = newline + 1) {
        if (open_line != message->sender.rank) {
            end_line();
            printf("[%u] ", open_line = message->sender.rank);
        }
        newline = memchr(line, '\n', (size_t)(end - line));
        fwrite(line, 1, (size_t)((newline != NULL ? newline : end) - line), stdout);
        if (newline == NULL)
            break;
        end_line();
    }
    if (fflush(stdout) != 0 || ferror(stdout))
        err(1, "cannot write the output");
}

static void report_end(uint32_t rank, int status)
{
    end_line();
    if (status == LOST)
        printf("rank %u: output lost\n", rank);
    else
        printf("rank %u exited with %d\n", rank, status);
    fflush(stdout);
    exit_status |= status != 0;
}

static void submit_job(const char *daemon_count, const char *command)
{
    job_t job = {.client = self.incarnation, .daemons = (uint32_t)strtoul(daemon_count, NULL, 10)};

    if (job.daemons == 0 || job.daemons > RANKS || strlen(command) >= COMMAND_SIZE)
        errx(2, "a job has 1 to %d daemons, and a command of under %d bytes", RANKS, COMMAND_SIZE);
    memcpy(job.command, command, strlen(command));
    CHECK(rmc_subscribe(rmc_channel_direct(node), TAG_OUTPUT, 0, on_output, NULL));
    CHECK(rmc_send(jobs, TAG_SUBMIT, &job, sizeof job, 0));
}

/* ---- Starting and ending ---- */

static void on_closed(int status, void *arg)
{
    (void)status, (void)arg;
    event_base_loopbreak(base);
}

static void leave(int status)
{
    exit_status = status;
    rmc_node_close_notify(node, on_closed, NULL, CLOSE_MS);
}

static void on_terminate(evutil_socket_t signal, short what, void *arg)
{
    (void)signal, (void)what, (void)arg;
    stop_program();
    leave(self.rank >= RANKS);
}

static void open_channels(void)
{
    rmc_channel_opts_t opts = RMC_CHANNEL_OPTS_INIT;

    opts.latest = opts.self_delivery = true;
    CHECK(rmc_channel_open(node, "beats", self.rank < RANKS ? RMC_BIDIR : RMC_RECV, &opts, &beats));
    CHECK(rmc_subscribe(beats, TAG_LOAD, 0, on_load, NULL));

    opts = (rmc_channel_opts_t)RMC_CHANNEL_OPTS_INIT;
    opts.on_event = on_table_event;
    opts.send_queue_size = 1 << 20;
    CHECK(rmc_channel_open_agreed(node, "jobs", RMC_BIDIR, &opts,
                                  &(rmc_state_ops_t){.save = save, .load = load}, &jobs));
    CHECK(rmc_subscribe(jobs, RMC_TAG_WILDCARD, 0, on_change, NULL));
}

int main(int argc, char **argv)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;

    if (argc != 1 && argc != 3)
        errx(2, "usage: launcher [N COMMAND]");
    opts.event_base = base = event_base_new();
    opts.rank = argc == 1 ? RMC_RANK_AUTO : RMC_RANK_NONE;
    CHECK(rmc_node_create(&opts, &node));
    self = rmc_node_name(node);
    if (argc == 1 && self.rank >= RANKS)
        errx(2, "a daemon needs an RMCAST_RANK below %d", RANKS);
    open_channels();
    if (argc == 3)
        submit_job(argv[1], argv[2]);

    struct event *events[] = {event_new(base, -1, EV_PERSIST, on_beat, NULL),
                              evsignal_new(base, SIGCHLD, on_child, NULL),
                              evsignal_new(base, SIGTERM, on_terminate, NULL)};
    for (size_t i = 0; i < 3; i++)
        event_add(events[i], i == 0 ? &(struct timeval){.tv_sec = 1} : NULL);
    event_active(events[0], EV_TIMEOUT, 0);
    event_base_dispatch(base);
    for (size_t i = 0; i < 3; i++)
        event_free(events[i]);
    event_base_free(base);
    return exit_status;
}
