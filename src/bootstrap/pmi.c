/* The PMI-1 wire protocol (Flux RFC 13): a line for each request and reply, on an inherited socket.
 * MPICH's mpiexec, Flux and srun --mpi=pmi2 speak it. */
#include "bootstrap/launcher.h"
#include "transports/os.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define LINE_SIZE (RMC_LAUNCHER_VALUE_MAX + 512)

/* Smaller than any server's limit on a value. */
#define VALUE_ROOM_MIN 32U

typedef struct reply {
    char line[LINE_SIZE];
} reply_t;

static bool parse_number(const char *text, uint32_t *number)
{
    size_t digits = text != NULL ? strspn(text, "0123456789") : 0;
    if (digits == 0 || digits > 9 || text[digits] != '\0')
        return false;
    *number = (uint32_t)strtoul(text, NULL, 10);
    return true;
}

/* A line is words of the form key=value. Returns `value`, or NULL if it is missing or too long. */
static const char *find_field(const reply_t *reply, const char *key, char *value, size_t size)
{
    size_t key_length = strlen(key);

    for (const char *word = reply->line; *word != '\0'; word += strspn(word, " ")) {
        size_t length = strcspn(word, " ");
        if (strncmp(word, key, key_length) == 0 && word[key_length] == '=') {
            int rest = (int)(length - key_length - 1);
            return (size_t)snprintf(value, size, "%.*s", rest, word + key_length + 1) < size ? value
                                                                                             : NULL;
        }
        word += length;
    }
    return NULL;
}

static int refuse_reply(rmc_launcher_t *launcher, const reply_t *reply)
{
    return rmc_fail(launcher->error, RMC_EPROTO, "bootstrap: the launcher answered \"%.200s\"",
                    reply->line);
}

static int report_hang_up(rmc_launcher_t *launcher)
{
    return rmc_fail(launcher->error, RMC_ECLOSED,
                    "bootstrap: the launcher has closed PMI_FD; it answers only the first program "
                    "in each rank that asks");
}

static int await(rmc_launcher_t *launcher, short events)
{
    struct pollfd watched = {.fd = launcher->fd, .events = events};
    int ready;

    do {
        struct timespec left =
            rmc_ns_timespec(rmc_excess(launcher->deadline_ns, rmc_clock_ns(CLOCK_MONOTONIC)));
        ready = ppoll(&watched, 1, &left, NULL);
    } while (ready < 0 && errno == EINTR);
    return ready != 0 ? 0 : rmc_launcher_time_out(launcher);
}

static int send_line(rmc_launcher_t *launcher, const char *line)
{
    for (size_t left = strlen(line); left > 0;) {
        int rc = await(launcher, POLLOUT);
        if (rc != 0)
            return rc;
        ssize_t size = send(launcher->fd, line, left, MSG_NOSIGNAL | MSG_DONTWAIT);
        if (size < 0 && errno != EAGAIN)
            return errno == EPIPE ? report_hang_up(launcher)
                                  : rmc_fail_errno(launcher->error, "bootstrap: PMI_FD");
        line += size > 0 ? size : 0;
        left -= size > 0 ? (size_t)size : 0;
    }
    return 0;
}

/* The server sends nothing unasked, so nothing follows the line. */
static int receive_line(rmc_launcher_t *launcher, reply_t *reply)
{
    *reply = (reply_t){""};
    for (size_t used = 0; used < sizeof reply->line - 1;) {
        int rc = await(launcher, POLLIN);
        if (rc != 0)
            return rc;
        ssize_t size =
            recv(launcher->fd, reply->line + used, sizeof reply->line - 1 - used, MSG_DONTWAIT);
        if (size == 0 || (size < 0 && errno != EAGAIN))
            return report_hang_up(launcher);
        used += size > 0 ? (size_t)size : 0;

        char *end = memchr(reply->line, '\n', used);
        if (end != NULL) {
            *end = '\0';
            return 0;
        }
    }
    return refuse_reply(launcher, reply);
}

RMC_PRINTF(4, 5)
static int ask(rmc_launcher_t *launcher, const char *expected, reply_t *reply, const char *format,
               ...)
{
    char line[LINE_SIZE];
    char word[32];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    int rc = send_line(launcher, line);
    if (rc == 0)
        rc = receive_line(launcher, reply);
    if (rc != 0)
        return rc;
    if (find_field(reply, "cmd", word, sizeof word) == NULL || strcmp(word, expected) != 0 ||
        (find_field(reply, "rc", word, sizeof word) != NULL && strcmp(word, "0") != 0))
        return refuse_reply(launcher, reply);
    return 0;
}

static int put(rmc_launcher_t *launcher, const char *key, const char *value)
{
    return ask(launcher, "put_result", &(reply_t){""}, "cmd=put kvsname=%s key=%s value=%s\n",
               launcher->name, key, value);
}

static int fence(rmc_launcher_t *launcher)
{
    return ask(launcher, "barrier_out", &(reply_t){""}, "cmd=barrier_in\n");
}

static int get(rmc_launcher_t *launcher, uint32_t rank, const char *key,
               char value[RMC_LAUNCHER_VALUE_MAX])
{
    reply_t reply;

    (void)rank;
    int rc =
        ask(launcher, "get_result", &reply, "cmd=get kvsname=%s key=%s\n", launcher->name, key);
    if (rc == 0 && find_field(&reply, "value", value, RMC_LAUNCHER_VALUE_MAX) == NULL)
        return refuse_reply(launcher, &reply);
    return rc;
}

/* The descriptor stays open, so that a child that inherits PMI_FD never takes another for it. */
static int finish(rmc_launcher_t *launcher)
{
    return launcher->lent ? 0 : ask(launcher, "finalize_ack", &(reply_t){""}, "cmd=finalize\n");
}

static const rmc_launcher_ops_t ops = {.put = put, .fence = fence, .get = get, .finish = finish};

static int ask_value_room(rmc_launcher_t *launcher)
{
    reply_t reply;
    char word[16];
    uint32_t room;

    int rc = ask(launcher, "maxes", &reply, "cmd=get_maxes\n");
    if (rc != 0)
        return rc;
    if (!parse_number(find_field(&reply, "vallen_max", word, sizeof word), &room) ||
        room < VALUE_ROOM_MIN)
        return refuse_reply(launcher, &reply);
    /* Half, as a server may hold a whole line to the 1,024 bytes that it states for a value. */
    launcher->value_room = rmc_min(room, RMC_LAUNCHER_VALUE_MAX / 2);
    return 0;
}

static int ask_name(rmc_launcher_t *launcher)
{
    reply_t reply;

    int rc = ask(launcher, "my_kvsname", &reply, "cmd=get_my_kvsname\n");
    if (rc == 0 && find_field(&reply, "kvsname", launcher->name, sizeof launcher->name) == NULL)
        return refuse_reply(launcher, &reply);
    return rc;
}

int rmc_pmi_open(rmc_launcher_t *launcher)
{
    uint32_t fd;

    if (!parse_number(secure_getenv("PMI_FD"), &fd) ||
        !parse_number(secure_getenv("PMI_RANK"), &launcher->rank) ||
        !parse_number(secure_getenv("PMI_SIZE"), &launcher->size))
        return rmc_fail(launcher->error, RMC_ECONFIG,
                        "bootstrap: PMI_FD, PMI_RANK and PMI_SIZE must each be a number");
    launcher->fd = (int)fd;
    launcher->ops = &ops;

    int rc = launcher->lent ? 0
                            : ask(launcher, "response_to_init", &(reply_t){""},
                                  "cmd=init pmi_version=1 pmi_subversion=1\n");
    if (rc == 0)
        rc = ask_value_room(launcher);
    return rc != 0 ? rc : ask_name(launcher);
}
