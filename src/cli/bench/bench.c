/* rmcast bench: measures the message rate and the round trip to a set of receivers. */
#include "cli/bench/bench.h"

#include "cli/common/deadline.h"
#include "cli/common/display.h"
#include "cli/common/interrupt.h"
#include "cli/common/report.h"
#include "cli/common/timing.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define PINGS_MAX 100000

/* The clock is read once for about this many bytes. */
#define BATCH_BYTES 65536

static const uint64_t usual_sizes[] = {32, 1024, 65536};

static const column_t columns[] = {
    {"SIZE", "size", FORM_INTEGER, 0},
    {"MESSAGES/s", "messages_per_s", FORM_AMOUNT, 0},
    {"BYTES/s", "bytes_per_s", FORM_AMOUNT, 0},
    {"REPAIRED", "repaired", FORM_PERCENT, 0},
    {"ROUND TRIP", "round_trip_median_s", FORM_DURATION, 0},
    {"99%", "round_trip_p99_s", FORM_DURATION, 0},
    {0},
};

typedef struct bench {
    client_t client;
    uint32_t receivers;
    double duration_s;
    uint8_t *payload;
    size_t size;
    uint64_t sent;
    uint64_t answers;
    bool is_drained;
} bench_t;

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* Call after a wait of WAIT_SLICE_MS in which nothing happened. Returns whether to go on. */
static bool keep_waiting(bench_t *bench, int64_t *waited_ms)
{
    int timeout_ms = bench->client.options->timeout_ms;
    *waited_ms += WAIT_SLICE_MS;
    if (timeout_ms != RMC_FOREVER && *waited_ms >= timeout_ms && bench->client.status == STATUS_OK)
        client_fail(&bench->client, report(STATUS_TIMEOUT, "timed out waiting for a receiver"));
    return client_is_running(&bench->client);
}

static bool send_one(bench_t *bench, rmc_tag_t tag, size_t size)
{
    int64_t waited_ms = 0;
    int rc;

    bench->payload[0] = (uint8_t)bench->sent;
    do
        rc = rmc_send(bench->client.channel, tag, bench->payload, size, WAIT_SLICE_MS);
    while (rc == RMC_EAGAIN && keep_waiting(bench, &waited_ms));
    bench->sent += rc == 0;
    if (rc != 0 && rc != RMC_EAGAIN)
        client_fail(&bench->client, report(STATUS_FAILED, "cannot send: %s", rmc_strerror(rc)));
    return rc == 0;
}

/* Runs callbacks, or waits a while for some. Returns whether to go on. */
static bool step(bench_t *bench, int64_t *waited_ms)
{
    int rc = rmc_progress(bench->client.node, WAIT_SLICE_MS);
    if (rc < 0)
        client_fail(&bench->client, report(STATUS_SETUP, "%s", rmc_strerror(rc)));
    return rc == 0 ? keep_waiting(bench, waited_ms) : client_is_running(&bench->client);
}

static void on_drained(const rmc_completion_t *completion, void *arg)
{
    bench_t *bench = arg;
    bench->is_drained = true;
    if (completion->status != 0 && client_is_running(&bench->client))
        client_fail(&bench->client, report(STATUS_LOST, "%s", rmc_strerror(completion->status)));
}

static void drain(bench_t *bench)
{
    bench->is_drained = rmc_channel_drain_notify(bench->client.channel, on_drained, bench) != 0;
    for (int64_t waited_ms = 0; !bench->is_drained && step(bench, &waited_ms);)
        ;
}

/* The time runs until every receiver has consumed every message. */
static void measure_rate(bench_t *bench, json_t *row)
{
    rmc_stats_t before, after;
    size_t batch = BATCH_BYTES / (bench->size + 64) + 1;
    uint64_t first = bench->sent;

    rmc_node_stats(bench->client.node, &before, sizeof(before));
    double start_s = now_s();
    double at_s = 0, progress_s = 0;
    while (at_s < bench->duration_s && client_is_running(&bench->client)) {
        for (size_t i = 0; i < batch && send_one(bench, TAG_LOAD, bench->size);)
            i++;
        /* A send that need not wait runs no callback, so a receiver's death would go unnoticed. */
        if (at_s - progress_s > WAIT_SLICE_MS / 1e3 && client_progress(&bench->client))
            progress_s = at_s;
        at_s = now_s() - start_s;
    }
    drain(bench);
    double rate = (double)(bench->sent - first) / (now_s() - start_s);
    rmc_node_stats(bench->client.node, &after, sizeof(after));

    double repaired = (double)(after.repairs_sent - before.repairs_sent) /
                      (double)MAX(after.datagrams_sent - before.datagrams_sent, 1);
    json_object_update_new(row, json_pack("{sf sf sf}", "messages_per_s", rate, "bytes_per_s",
                                          rate * (double)bench->size, "repaired", repaired));
}

static void on_answer(const rmc_message_t *message, void *arg)
{
    (void)message;
    ((bench_t *)arg)->answers++;
}

static int compare_times(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* A round trip ends when the last receiver has answered. */
static void measure_round_trip(bench_t *bench, json_t *row)
{
    double *times = reallocate_or_exit(NULL, PINGS_MAX, sizeof(*times));
    double end_s = now_s() + bench->duration_s / 2;
    size_t count = 0;

    do {
        double start_s = now_s();
        int64_t waited_ms = 0;
        bench->answers = 0;
        for (bool ok = send_one(bench, TAG_PING, bench->size);
             ok && bench->answers < bench->receivers;)
            ok = step(bench, &waited_ms);
        times[count++] = now_s() - start_s;
    } while (count < PINGS_MAX && now_s() < end_s && client_is_running(&bench->client));

    qsort(times, count, sizeof(*times), compare_times);
    json_object_update_new(row, json_pack("{sf sf}", "round_trip_median_s", times[count / 2],
                                          "round_trip_p99_s", times[count * 99 / 100]));
    free(times);
}

static void on_event(const rmc_event_t *event, void *arg)
{
    bench_t *bench = arg;
    if (event->kind == RMC_EVENT_RECEIVERS && bench->receivers != 0 &&
        event->receivers != bench->receivers && bench->client.status == STATUS_OK)
        client_fail(&bench->client,
                    report(STATUS_LOST, "the receivers went from %" PRIu32 " to %" PRIu32 " midway",
                           bench->receivers, event->receivers));
}

/* The transports that reach the receivers, each named once and joined by '+'. */
static json_t *describe_paths(const bench_t *bench)
{
    char paths[64] = "";
    rmc_snapshot_t *snapshot = NULL;

    rmc_node_snapshot(bench->client.node, RMC_SNAPSHOT_PEERS, &snapshot);
    for (size_t i = 0; snapshot != NULL && i < snapshot->peer_count; i++) {
        const rmc_peer_stats_t *peer = snapshot->peers[i];
        size_t used = strlen(paths);
        if (peer->counters.messages_delivered > 0 && strstr(paths, peer->transport) == NULL)
            snprintf(paths + used, sizeof(paths) - used, "%s%s", used > 0 ? "+" : "",
                     peer->transport);
    }
    rmc_snapshot_free(snapshot);
    return json_string(paths);
}

static json_t *measure(bench_t *bench, size_t size)
{
    json_t *row =
        json_pack("{sI sI}", "size", (json_int_t)size, "receivers", (json_int_t)bench->receivers);
    bench->size = size;
    bench->payload = memset(reallocate_or_exit(bench->payload, size + 1, 1), 0, size + 1);
    measure_rate(bench, row);
    if (client_is_running(&bench->client))
        measure_round_trip(bench, row);
    json_object_set_new(row, "transport", describe_paths(bench));
    return row;
}

static void print_rows(const bench_t *bench, const json_t *rows)
{
    if (bench->client.options->given & OPTION_JSON) {
        for (size_t i = 0; i < json_array_size(rows); i++)
            display_json(json_array_get(rows, i));
    } else if (json_array_size(rows) > 0) {
        printf("%" PRIu32 " receiver%s, over %s\n\n", bench->receivers,
               bench->receivers == 1 ? "" : "s",
               json_string_value(json_object_get(json_array_get(rows, 0), "transport")));
        display_table(&(table_t){.columns = columns, .rows = rows});
    }
}

static void measure_all(bench_t *bench, uint32_t wanted)
{
    client_t *client = &bench->client;
    const options_t *options = client->options;
    bool has_size = options->given & OPTION_SIZE;
    size_t count = has_size ? 1 : sizeof(usual_sizes) / sizeof(*usual_sizes);
    rmc_channel_info_t info = {0};

    rmc_subscribe(rmc_channel_direct(client->node), TAG_PING, 0, on_answer, bench);
    for (int64_t waited_ms = 0; !(info.ready && info.receivers >= wanted);) {
        if (!step(bench, &waited_ms))
            return;
        rmc_channel_query(client->channel, &info);
    }
    rmc_progress(client->node, 0);
    rmc_channel_query(client->channel, &info);
    bench->receivers = info.receivers;

    json_t *rows = json_array();
    for (size_t i = 0; i < count && client_is_running(client); i++) {
        json_t *row = measure(bench, has_size ? options->size : usual_sizes[i]);
        if (client_is_running(client))
            json_array_append(rows, row);
        json_decref(row);
    }
    print_rows(bench, rows);
    json_decref(rows);
    client_fail(client, display_flush());
    bench->receivers = 0;
    rmc_send(client->channel, TAG_END, NULL, 0, BENCH_END_TIMEOUT_MS);
}

static int finish(client_t *client)
{
    if (interrupt_signal() != 0)
        client_fail(client, STATUS_SIGNAL + interrupt_signal());
    return client_close(client);
}

static int receive(const options_t *options, const char *job)
{
    client_t client = {.options = options, .channel_name = BENCH_CHANNEL, .job = job};
    if (client_open(&client, RMC_RECV))
        bench_receive(&client);
    return finish(&client);
}

/* Ctrl-C reaches the sender alone, which then ends the receiver in good order. */
static pid_t start_own_receiver(const options_t *options, const char *job)
{
    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid != 0)
        return pid;
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    exit(getppid() == parent ? receive(options, job) : STATUS_FAILED);
}

static int run_bench(const options_t *options)
{
    bool is_alone = !(options->given & OPTION_WAIT);
    if ((options->given & OPTION_RECEIVE) && !is_alone)
        return report(STATUS_USAGE, "--wait is for the sender, and --receive for the others");
    if (options->given & OPTION_RECEIVE)
        return receive(options, NULL);
    if (is_alone && (options->given & (OPTION_CONFIG | OPTION_HOSTS)))
        return report(STATUS_USAGE,
                      "with --config or --hosts, say how many receivers to --wait for");

    char job[32];
    snprintf(job, sizeof(job), "bench-%ld", (long)getpid());
    bench_t bench = {
        .client = {.options = options,
                   .channel_name = BENCH_CHANNEL,
                   .job = is_alone ? job : NULL,
                   .on_event = on_event,
                   .arg = &bench},
        .duration_s =
            (options->given & OPTION_DURATION ? options->duration_ms : BENCH_DURATION_MS) / 1e3,
    };
    pid_t receiver = 0;
    if (is_alone) {
        unsetenv("RMCAST_CONFIG");
        unsetenv("RMCAST_RANK");
        unsetenv("RMCAST_BOOTSTRAP");
        if ((receiver = start_own_receiver(options, job)) < 0)
            return report(STATUS_SETUP, "cannot start a receiver: %s", strerror(errno));
    }
    display_init();
    if (client_open(&bench.client, RMC_XMIT))
        measure_all(&bench, (uint32_t)MAX(options->wait, 1));
    client_leave(&bench.client);
    if (receiver > 0) {
        kill(receiver, SIGKILL);
        waitpid(receiver, NULL, 0);
    }
    free(bench.payload);
    return finish(&bench.client);
}

const command_t command_bench = {
    .name = "bench",
    .summary = "measure the message rate and the round trip",
    .details = "Sends to all receivers at once as fast as they consume, for 1 s or --duration,\n"
               "and then times round trips, each to the last receiver's answer. It does so for\n"
               "32 B, 1 KiB and 64 KiB, or for --size. To measure a network, start --receive on\n"
               "each of the other hosts and --wait N on this one. With neither, it measures\n"
               "shared memory, to a receiver of its own.\n"
               "With --json, each line is an object for one size.\n\n"
               "Examples:\n"
               "  rmcast bench\n"
               "  rmcast bench --config cluster.json --receive\n"
               "  rmcast bench --config cluster.json --wait 3 --size 4096\n",
    .operands = OPERANDS_NONE,
    .options = OPTION_WAIT | OPTION_RECEIVE | OPTION_SIZE | OPTION_DURATION | OPTION_JSON |
               OPTION_TIMEOUT | JOB_OPTIONS,
    .run = run_bench,
};
