/* Rank 0 broadcasts FILE, and every other rank writes its copy to DIR/rank-N.
 *
 *   rmcast run -n 5 -- broadcast_file FILE DIR */
#include <errno.h>
#include <limits.h>
#include <rmcast/rmcast.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { TAG_PIECE = RMC_TAG_FIRST, TAG_END, PIECE_SIZE = 256 * 1024, TIMEOUT_MS = 30000 };

static void check(int rc, const char *what)
{
    if (rc < 0) {
        fprintf(stderr, "broadcast_file: %s: %s\n", what, rmc_strerror(rc));
        exit(1);
    }
}

static void check_file(bool good, const char *path)
{
    if (!good) {
        fprintf(stderr, "broadcast_file: %s: %s\n", path, strerror(errno));
        exit(1);
    }
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void send_file(rmc_channel_t *channel, const char *path, unsigned receivers)
{
    FILE *file = fopen(path, "rb");
    check_file(file != NULL, path);
    check(rmc_channel_wait(channel, receivers, TIMEOUT_MS), "waiting for receivers");

    double start = now();
    double total = 0;
    for (size_t size = PIECE_SIZE; size == PIECE_SIZE;) {
        void *piece; /* the file is read straight into the log */
        check(rmc_reserve(channel, PIECE_SIZE, &piece, RMC_FOREVER), "reserve");
        size = fread(piece, 1, PIECE_SIZE, file);
        check_file(!ferror(file), path);
        check(rmc_commit(channel, size == PIECE_SIZE ? TAG_PIECE : TAG_END, size), "commit");
        total += (double)size;
    }
    check(rmc_channel_drain(channel, RMC_FOREVER), "drain");
    printf("%.1f MB to each of %u ranks in %.3f s: %.0f MB/s each\n", total / 1e6, receivers,
           now() - start, total / 1e6 / (now() - start));
    fclose(file);
}

typedef struct copy {
    char path[PATH_MAX];
    FILE *file; /* NULL once it is whole */
} copy_t;

static void on_piece(const rmc_message_t *message, void *arg)
{
    copy_t *copy = arg;

    check_file(fwrite(message->data, 1, message->size, copy->file) == message->size, copy->path);
    if (message->tag == TAG_END) {
        check_file(fclose(copy->file) == 0, copy->path);
        copy->file = NULL;
    }
}

static void on_event(const rmc_event_t *event, void *arg)
{
    (void)arg;
    check(event->kind == RMC_EVENT_LOSS ? RMC_ELOST : 0, event->text);
}

int main(int argc, char **argv)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    rmc_node_t *node;
    rmc_channel_t *channel;
    copy_t copy;

    opts.on_event = on_event;
    check(rmc_node_create(&opts, &node), "create");
    unsigned rank = rmc_node_name(node).rank;
    if (argc != 3 || rank == RMC_RANK_NONE || rmc_node_size(node) < 2) {
        fputs("usage: rmcast run -n 5 -- broadcast_file FILE DIR\n", stderr);
        rmc_node_close(node, 0);
        return 2;
    }

    check(rmc_channel_open(node, "file", rank == 0 ? RMC_XMIT : RMC_RECV, NULL, &channel), "open");
    if (rank == 0) {
        send_file(channel, argv[1], rmc_node_size(node) - 1);
    } else {
        snprintf(copy.path, sizeof copy.path, "%s/rank-%u", argv[2], rank);
        check_file((copy.file = fopen(copy.path, "wb")) != NULL, copy.path);
        check(rmc_subscribe(channel, RMC_TAG_WILDCARD, 0, on_piece, &copy), "subscribe");
        while (copy.file != NULL)
            check(rmc_progress(node, RMC_FOREVER), "progress");
    }
    check(rmc_node_close(node, TIMEOUT_MS), "close");
    return 0;
}
