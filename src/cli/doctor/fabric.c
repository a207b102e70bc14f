/* The fabric, with real data. Each doctor runs a sender and a receiver that have no other
 * transport, in a job of their own. Its sender's messages go to every doctor's receiver, its own
 * included. */
#include "cli/common/report.h"
#include "cli/doctor/doctor.h"
#include "cli/doctor/timing.h"

#include <stdlib.h>
#include <string.h>

#define CHANNEL "check"
#define TAG 100

/* Long enough to be read by RDMA, on every provider. */
#define LONG_SIZE 100000

/* The check's nodes must not take hellos meant for the job, so they use another shared port. That
 * port is inside the job's range, which firewalls pass, and so high that the job's own nodes use it
 * only on a nearly full host. */
#define PORT_OFFSET 490
#define PORT_MAX 65000

struct fabric_check {
    rmc_node_t *sender, *receiver;
    rmc_channel_t *channel;
    rmc_error_t error; /* the first fault */
    size_t departed;   /* receivers whose doctor ended before they had the data */
    _Atomic bool damaged;
    /* The receiver's first fault, which its thread writes once before it sets the flag. */
    rmc_error_t receiver_error;
    _Atomic bool has_receiver_error;
    uint8_t pattern[LONG_SIZE];
};

static void on_message(const rmc_message_t *message, void *arg)
{
    fabric_check_t *check = arg;

    if (message->size > LONG_SIZE || memcmp(message->data, check->pattern, message->size) != 0)
        check->damaged = true;
}

static bool is_fault(const rmc_event_t *event)
{
    return event->kind == RMC_EVENT_ERROR ||
           (event->kind == RMC_EVENT_NETWORK && event->status != 0);
}

static void on_sender_event(const rmc_event_t *event, void *arg)
{
    fabric_check_t *check = arg;

    check->departed += event->kind == RMC_EVENT_UNDELIVERED && event->status == RMC_EPEER;
    if (is_fault(event) && *check->error.text == '\0')
        snprintf(check->error.text, sizeof(check->error.text), "%s", event->text);
}

static char *make_config(const doctor_t *doctor)
{
    json_t *config = json_deep_copy(doctor->config);
    json_int_t port = json_integer_value(setting(doctor, "udp", "port"));
    char job[RMC_NAME_MAX + 1];

    snprintf(job, sizeof(job), "doctor of %s", json_string_value(setting(doctor, NULL, "job")));
    json_object_set_new(
        json_object_get(config, "udp"), "port",
        json_integer(port + PORT_OFFSET <= PORT_MAX ? port + PORT_OFFSET : port - PORT_OFFSET));
    json_object_update_new(config, json_pack("{s[s] sb so*}", "transports", "fabric", "observer",
                                             false, "job", json_string(job)));
    char *text = json_dumps(config, 0);
    json_decref(config);
    return text;
}

static void on_receiver_event(const rmc_event_t *event, void *arg)
{
    fabric_check_t *check = arg;

    if (!is_fault(event) || check->has_receiver_error)
        return;
    snprintf(check->receiver_error.text, sizeof(check->receiver_error.text), "%s", event->text);
    check->has_receiver_error = true;
}

static int start_nodes(fabric_check_t *check, const char *config)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    rmc_channel_t *in;

    opts.rank = RMC_RANK_NONE;
    opts.config_json = config;
    opts.error = &check->error;
    opts.on_event = on_sender_event;
    opts.arg = check;
    int rc = rmc_node_create(&opts, &check->sender);
    if (rc != 0 || (rc = rmc_channel_open(check->sender, CHANNEL, RMC_XMIT, NULL, &check->channel)))
        return rc;

    opts.on_event = on_receiver_event;
    opts.thread = true;
    if ((rc = rmc_node_create(&opts, &check->receiver)) != 0 ||
        (rc = rmc_channel_open(check->receiver, CHANNEL, RMC_RECV, NULL, &in)) != 0)
        return rc;
    return rmc_subscribe(in, TAG, 0, on_message, check);
}

fabric_check_t *fabric_check_start(const doctor_t *doctor)
{
    if (!uses_transport(doctor, "fabric"))
        return NULL;

    fabric_check_t *check = memset(reallocate_or_exit(NULL, 1, sizeof(*check)), 0, sizeof(*check));
    char *config = make_config(doctor);
    for (size_t i = 0; i < LONG_SIZE; i++)
        check->pattern[i] = (uint8_t)(i % 251);
    int rc = start_nodes(check, config);
    free(config);
    if (rc != 0 && *check->error.text == '\0')
        snprintf(check->error.text, sizeof(check->error.text), "%s", rmc_strerror(rc));
    if (rc != 0)
        check->channel = NULL;
    return check;
}

/* Returns how many receivers have confirmed a short and a long message, or 0 if a receiver that is
 * still running has not. */
static size_t exchange(fabric_check_t *check, size_t other_doctors)
{
    rmc_channel_info_t info;

    rmc_channel_wait(check->channel, 1, FABRIC_DELIVERY_MS);
    rmc_channel_wait(check->channel, 1 + (uint32_t)other_doctors, FABRIC_JOIN_MS);
    if (rmc_channel_query(check->channel, &info) != 0 ||
        rmc_send(check->channel, TAG, check->pattern, 32, FABRIC_DELIVERY_MS) != 0 ||
        rmc_send(check->channel, TAG, check->pattern, LONG_SIZE, FABRIC_DELIVERY_MS) != 0)
        return 0;
    if (rmc_channel_drain(check->channel, FABRIC_DELIVERY_MS) == 0)
        return info.receivers;

    size_t missed = (size_t)rmc_channel_missed(check->channel, NULL, 0);
    rmc_progress(check->sender, 0);
    return missed > 0 && missed <= check->departed && missed < info.receivers
               ? info.receivers - missed
               : 0;
}

void fabric_check_run(doctor_t *doctor, fabric_check_t *check, size_t other_doctors)
{
    const char *fix = "do as the cause says, or name another provider in fabric.provider, or take "
                      "fabric out of transports";
    size_t confirmed = check->channel != NULL ? exchange(check, other_doctors) : 0;
    rmc_stats_t stats = {0};

    if (*check->error.text == '\0' && check->has_receiver_error)
        check->error = check->receiver_error;
    if (confirmed == 0 || check->damaged) {
        report_finding(doctor, LEVEL_FAILURE, "fabric", fix, "%s",
                       check->damaged               ? "data arrives damaged"
                       : *check->error.text != '\0' ? check->error.text
                                                    : "data does not arrive");
        return;
    }
    if (*check->error.text != '\0')
        report_finding(doctor, LEVEL_WARNING, "fabric", fix, "%s", check->error.text);
    else if (confirmed + check->departed <= other_doctors)
        report_finding(
            doctor, LEVEL_WARNING, "fabric", "see what the other doctors say of their fabrics",
            "only %zu of %zu other doctors took part in its check", confirmed - 1, other_doctors);
    rmc_node_stats(check->receiver, &stats, sizeof(stats));
    report_finding(
        doctor, LEVEL_OK, "fabric",
        confirmed == 1 ? "to check other hosts, run 'rmcast doctor' there meanwhile" : NULL,
        "%s carries %s on this host and to %zu other doctor%s", doctor->snapshot->provider,
        stats.bytes_pulled > 0 ? "messages and RDMA reads" : "messages", confirmed - 1,
        confirmed == 2 ? "" : "s");
}

void fabric_check_stop(fabric_check_t *check)
{
    if (check == NULL)
        return;
    rmc_node_close(check->sender, FABRIC_CLOSE_MS);
    rmc_node_close(check->receiver, FABRIC_CLOSE_MS);
    free(check);
}
