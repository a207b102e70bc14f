/* A key/value table that is the same on every rank. Each line of stdin is a command:
 *
 *   set KEY VALUE    changes every copy
 *   del KEY
 *   dump LABEL       makes every rank print its copy, all as of the same point
 *   orderer          prints the rank that orders commands just now
 *   leader           prints the rank that leads, and its term
 *   refound          starts a stopped table again: the ranks that are missing must be dead
 *   stop             ends every rank
 *
 * It begins when all ranks are there. Then any ranks may be killed, short of half the voters at
 * once, and restarted with --rejoin.
 *
 *   printf 'set colour blue\ndump now\nstop\n' | rmcast run -n 3 -- replicated_table */
#include "check.h"

#include <inttypes.h>
#include <poll.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { COMMAND_MAX = 4096 };

/* The rows are strings, "KEY VALUE", in a tree. */
static struct {
    void *rows;
    uint64_t changes;
    uint64_t digest; /* of every change so far, in order */
} table;

static bool blocked; /* too many of this rank's commands are under way */
static bool stopped;

static int by_key(const void *a, const void *b)
{
    size_t a_length = strcspn(a, " ");
    size_t b_length = strcspn(b, " ");
    int order = memcmp(a, b, a_length < b_length ? a_length : b_length);
    return order != 0 ? order : (a_length > b_length) - (a_length < b_length);
}

static void delete_row(const char *key)
{
    char **found = tfind(key, &table.rows, by_key);
    if (found != NULL) {
        char *row = *found;
        tdelete(key, &table.rows, by_key);
        free(row);
    }
}

/* Takes `row`. */
static void insert_row(char *row)
{
    if (row != NULL)
        delete_row(row);
    if (row == NULL || tsearch(row, &table.rows, by_key) == NULL)
        errx(1, "out of memory");
}

static void print_row(const void *node, VISIT visit, void *arg)
{
    (void)arg;
    if (visit == postorder || visit == leaf)
        puts(*(char *const *)node);
}

static void pack_row(const void *node, VISIT visit, void *state)
{
    if (visit == postorder || visit == leaf)
        CHECK(rmc_pack_bytes(state, *(char *const *)node, strlen(*(char *const *)node) + 1));
}

/* Runs on one member when another joins. */
static int save(rmc_channel_t *channel, rmc_buffer_t *state, void *arg)
{
    (void)channel;
    (void)arg;
    CHECK(rmc_pack_uint64(state, table.changes));
    CHECK(rmc_pack_uint64(state, table.digest));
    twalk_r(table.rows, pack_row, state);
    return 0;
}

/* Runs on the joiner, and again if it has to rejoin after a partition. */
static int load(rmc_channel_t *channel, rmc_buffer_t *state, void *arg)
{
    void *row;
    size_t size;
    int rc;

    (void)channel;
    (void)arg;
    tdestroy(table.rows, free);
    table.rows = NULL;
    CHECK(rmc_unpack_uint64(state, &table.changes));
    CHECK(rmc_unpack_uint64(state, &table.digest));
    while ((rc = rmc_unpack_bytes(state, &row, &size)) == 0) {
        insert_row(strndup(row != NULL ? row : "", size));
        free(row);
    }
    return rc == RMC_EEND ? 0 : rc;
}

static void record_change(const char *command)
{
    table.changes++;
    for (; *command != '\0'; command++)
        table.digest = (table.digest ^ (uint8_t)*command) * 1099511628211U;
}

/* Every rank gets the same commands in the same order, its own included. */
static void on_command(const rmc_message_t *message, void *arg)
{
    char command[COMMAND_MAX];

    snprintf(command, sizeof command, "%.*s", (int)message->size, (const char *)message->data);
    if (strncmp(command, "set ", 4) == 0) {
        record_change(command);
        insert_row(strdup(command + 4));
    } else if (strncmp(command, "del ", 4) == 0) {
        record_change(command);
        delete_row(command + 4);
    } else if (strncmp(command, "dump ", 5) == 0) {
        twalk_r(table.rows, print_row, NULL);
        printf("# %s: %" PRIu64 " changes, digest %016" PRIx64 "\n", command + 5, table.changes,
               table.digest);
        fflush(stdout);
    } else if (strcmp(command, "stop") == 0) {
        stopped = true;
    } else if (message->sender.rank == rmc_node_name(arg).rank) {
        warnx("a line of input is no command");
    }
}

static void on_event(const rmc_event_t *event, void *arg)
{
    (void)arg;
    if (event->kind == RMC_EVENT_WRITABLE)
        blocked = false;
    if (event->kind == RMC_EVENT_ERROR)
        errx(1, "%s", event->text);
    if (event->kind == RMC_EVENT_VIEW || event->kind == RMC_EVENT_QUORUM ||
        event->kind == RMC_EVENT_LOSS)
        warnx("%s", event->text);
}

/* Returns false if the command must be tried again. */
static bool submit(rmc_channel_t *channel, const char *line, size_t size)
{
    rmc_name_t orderer = {.rank = RMC_RANK_NONE};
    rmc_leader_t leader = {.name.rank = RMC_RANK_NONE};

    if (size == 7 && memcmp(line, "orderer", size) == 0) {
        rmc_channel_orderer(channel, &orderer);
        printf("# orderer: %" PRId32 "\n", (int32_t)orderer.rank);
        return fflush(stdout) == 0;
    }
    if (size == 6 && memcmp(line, "leader", size) == 0) {
        rmc_channel_leader(channel, &leader);
        printf("# leader: %" PRId32 ", term %" PRIu64 "\n", (int32_t)leader.name.rank, leader.term);
        return fflush(stdout) == 0;
    }
    if (size == 7 && memcmp(line, "refound", size) == 0) {
        int refusal = rmc_channel_refound(channel);
        if (refusal != 0)
            warnx("cannot refound: %s", refusal == RMC_EEXIST ? "it runs" : rmc_strerror(refusal));
        return true;
    }
    int rc = rmc_send(channel, RMC_TAG_COMMAND, line, size, 0);
    blocked = rc == RMC_EAGAIN;
    return !blocked && CHECK(rc) == 0;
}

/* Submits the whole lines at the start of `input`, and returns how many bytes are left. */
static size_t submit_lines(rmc_channel_t *channel, char *input, size_t size)
{
    char *line = input;

    for (char *end; !blocked && (end = memchr(line, '\n', size)) != NULL; line = end + 1) {
        if (!submit(channel, line, (size_t)(end - line)))
            break;
        size -= (size_t)(end + 1 - line);
    }
    if (size == COMMAND_MAX && !blocked)
        errx(1, "a line of input is longer than %d bytes", COMMAND_MAX - 1);
    memmove(input, line, size);
    return size;
}

int main(int argc, char **argv)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    opts.on_event = on_event;
    rmc_node_t *node = join_job(&opts);
    rmc_state_ops_t state = {.save = save, .load = load};
    rmc_channel_t *channel;

    CHECK(rmc_channel_open_agreed(node, "table", RMC_BIDIR, NULL, &state, &channel));
    CHECK(rmc_subscribe(channel, RMC_TAG_COMMAND, 0, on_command, node));
    CHECK(rmc_channel_sync(channel, RMC_FOREVER));
    /* A rank that restarts must not wait for others that may be down. */
    if (argc < 2 || strcmp(argv[1], "--rejoin") != 0)
        CHECK(rmc_channel_wait(channel, rmc_node_size(node), RMC_FOREVER));

    char input[COMMAND_MAX];
    size_t size = 0;
    for (bool more = true; !stopped;) {
        struct pollfd ready[] = {
            {.fd = rmc_node_fd(node), .events = POLLIN},
            {.fd = more && !blocked ? STDIN_FILENO : -1, .events = POLLIN},
        };
        if (poll(ready, 2, -1) < 0)
            err(1, "poll");
        if (ready[1].revents != 0) {
            ssize_t got = read(STDIN_FILENO, input + size, sizeof input - size);
            more = got > 0;
            size += more ? (size_t)got : 0;
        }
        CHECK(rmc_progress(node, 0));
        size = submit_lines(channel, input, size);
    }
    rmc_node_close(node, 10000);
    tdestroy(table.rows, free);
    return 0;
}
