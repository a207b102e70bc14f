/* rmcast doctor: checks the config and the key, and runs the other checks. */
#include "cli/doctor/doctor.h"

#include "cli/common/deadline.h"
#include "cli/common/interrupt.h"
#include "cli/common/report.h"
#include "cli/doctor/names.h"
#include "cli/doctor/timing.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

/* The library's message names the setting that is at fault. */
static void explain_refusal(doctor_t *doctor, const char *message)
{
    static const struct {
        const char *keyword, *check, *fix;
    } causes[] = {
        {"key_file", "key",
         "make a key with 'rmcast keygen FILE', copy it to each host with mode 600, and name it "
         "in key_file"},
        {"udp.interface", "interface",
         "bring the interface up with an address and a route, and name it in udp.interface"},
        {"UDP port", "port", "see who has it with 'ss -ulpn', or set udp.port on every host"},
        {"libfabric", "fabric",
         "install libfabric and the plug-in, set fabric.provider to one that is available, or "
         "take fabric out of transports"},
        {"", "config", "correct that; 'man 5 rmcast.json' describes every setting"},
    };
    size_t i = 0;
    while (strstr(message, causes[i].keyword) == NULL)
        i++;
    report_finding(doctor, LEVEL_FAILURE, causes[i].check, causes[i].fix, "%s", message);
}

static bool check_config(doctor_t *doctor)
{
    rmc_error_t error;
    rmc_node_opts_t opts = client_node_opts(&doctor->client);
    opts.error = &error;
    if (rmc_config_check(&opts, &doctor->client.config) != 0) {
        explain_refusal(doctor, error.text);
        return false;
    }
    /* A doctor links with every host, even in a job whose members link with only a few. */
    doctor->config = json_loads(doctor->client.config, 0, NULL);
    json_object_set_new(doctor->config, "topology", json_string("mesh"));
    free(doctor->client.config);
    doctor->client.config = json_dumps(doctor->config, 0);
    report_finding(doctor, LEVEL_OK, "config", NULL, "job \"%s\"",
                   json_string_value(setting(doctor, NULL, "job")));
    return true;
}

static void check_key(doctor_t *doctor)
{
    const json_t *files = setting(doctor, NULL, "key_file");
    const char *file;

    for (size_t i = 0; (file = text_at(files, i)) != NULL; i++)
        report_finding(doctor, LEVEL_OK, "key", NULL, "%s is a key, and only its owner can read it",
                       file);
    if (files == NULL)
        report_finding(
            doctor, LEVEL_WARNING, "key",
            "make a key with 'rmcast keygen FILE', and put key_file in place of security",
            "none: anyone on the network can read and forge messages");
}

static void on_event(const rmc_event_t *event, void *arg)
{
    if (event->kind == RMC_EVENT_ERROR && event->status == RMC_EAUTH)
        report_finding(arg, LEVEL_FAILURE, "key",
                       "give every node a copy of the same key and config", "%s", event->text);
    else if (event->kind == RMC_EVENT_ERROR && event->status == RMC_EVERSION)
        report_finding(arg, LEVEL_FAILURE, "version", "install the same release on every host",
                       "%s", event->text);
    else if (event->kind == RMC_EVENT_ERROR)
        report_finding(arg, LEVEL_FAILURE, "peers", "give every node the same config", "%s",
                       event->text);
    else if (event->kind == RMC_EVENT_NETWORK && event->status == RMC_ETIMEDOUT)
        report_finding(arg, LEVEL_FAILURE, "firewall",
                       "let udp.port through on that host, and two more ports for each node", "%s",
                       event->text);
    /* Names and the fabric have checks of their own. */
    else if (event->kind == RMC_EVENT_NETWORK && event->status == RMC_ESYSTEM &&
             strstr(event->text, "fabric") == NULL)
        report_finding(arg, LEVEL_FAILURE, "interface",
                       "check the link, the routes and the firewall", "%s", event->text);
}

static bool start_node(doctor_t *doctor)
{
    rmc_error_t error;
    client_t *client = &doctor->client;
    if (client_create_node(client, &error) != 0) {
        explain_refusal(doctor, error.text);
        return false;
    }
    return true;
}

/* A node takes its address once the names show the way to the hosts. */
static bool has_address(void *arg)
{
    doctor_t *doctor = arg;

    rmc_snapshot_free(doctor->snapshot);
    doctor->snapshot = NULL;
    if (rmc_node_snapshot(doctor->client.node, 0, &doctor->snapshot) != 0)
        client_fail(&doctor->client, report(STATUS_FAILED, "out of memory"));
    return doctor->snapshot != NULL && *doctor->snapshot->address != '\0';
}

static bool await_address(doctor_t *doctor)
{
    int64_t deadline = deadline_after(HOSTS_TIMEOUT_MS);

    while (!has_address(doctor) && client_is_running(&doctor->client) &&
           deadline_left_ms(deadline) > 0)
        client_await(&doctor->client, NULL, NULL, deadline_after(PROBE_STEP_MS));
    if (!has_address(doctor) && client_is_running(&doctor->client))
        report_finding(doctor, LEVEL_FAILURE, "interface",
                       "bring the interface up with an address and a route, and name it in "
                       "udp.interface",
                       "the node has no address, and would wait for one");
    return has_address(doctor);
}

/* Asked for a provider that cannot exist, the library says which ones it has. */
static void list_providers(doctor_t *doctor)
{
    json_t *config = json_deep_copy(doctor->config);
    json_object_update_new(
        config, json_pack("{s[s] s{ss}}", "transports", "fabric", "fabric", "provider", "none"));
    char *text = json_dumps(config, 0);
    rmc_error_t error = {""};
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    rmc_node_t *node = NULL;
    opts.config_json = text;
    opts.error = &error;
    rmc_node_create(&opts, &node);
    rmc_node_close(node, 0);

    const char *list = strstr(error.text, "available providers");
    report_finding(doctor, LEVEL_NOTE, "fabric", NULL, "%s%s",
                   uses_transport(doctor, "fabric") ? "" : "not in transports; ",
                   list != NULL ? list : "libfabric or its plug-in is not installed");
    free(text);
    json_decref(config);
}

static size_t count_other_doctors(const rmc_snapshot_t *snapshot)
{
    size_t count = 0;
    for (size_t i = 0; i < snapshot->peer_count; i++)
        count += snapshot->peers[i]->observer;
    return count;
}

static void check_network(doctor_t *doctor, const host_name_t *names)
{
    check_interface(doctor);
    list_providers(doctor);

    fabric_check_t *fabric = fabric_check_start(doctor);
    check_hosts(doctor, names);
    size_t others = count_other_doctors(doctor->snapshot);
    if (fabric != NULL && client_is_running(&doctor->client))
        fabric_check_run(doctor, fabric, others);
    if (others > 0 || doctor->is_awaited)
        client_await(&doctor->client, NULL, NULL, deadline_after(LINGER_MS));
    fabric_check_stop(fabric);
}

static void run_checks(doctor_t *doctor)
{
    if (!check_config(doctor) || !start_node(doctor))
        return;
    report_finding(doctor, LEVEL_OK, "node", NULL, "starts, and can share memory on this host");
    check_descriptors(doctor);
    if (!uses_transport(doctor, "udp") && !uses_transport(doctor, "fabric")) {
        report_finding(doctor, LEVEL_NOTE, "network",
                       "to span hosts, give --config with hosts and key_file",
                       "none is configured, so the job stays on this host");
        return;
    }
    check_key(doctor);
    host_name_t *names = names_look_up(doctor);
    if (names != NULL && await_address(doctor))
        check_network(doctor, names);
    names_free(names, json_array_size(setting(doctor, NULL, "hosts")));
}

static int run_doctor(const options_t *options)
{
    doctor_t doctor = {
        .client = {.options = options,
                   .is_observer = true,
                   .is_quiet = true,
                   .on_event = on_event,
                   .arg = &doctor},
    };
    display_init();
    if (client_catch_interrupts(&doctor.client))
        run_checks(&doctor);
    if (interrupt_signal() != 0)
        client_fail(&doctor.client, STATUS_SIGNAL + interrupt_signal());
    client_leave(&doctor.client);
    if (doctor.counts[LEVEL_FAILURE] > 0)
        client_fail(&doctor.client, STATUS_SETUP);
    rmc_snapshot_free(doctor.snapshot);
    free(doctor.batches);
    json_decref(doctor.config);
    return client_close(&doctor.client);
}

const command_t command_doctor = {
    .name = "doctor",
    .summary = "check this host and the network, and say how to fix what is wrong",
    .details = "Checks the config, key, names, interface, MTU, socket buffers, offloads and each\n"
               "configured host, and sends data over the fabric. The job's name, keys, firewalls,\n"
               "loss and multicast are checked against hosts that run the job or another doctor,\n"
               "and the fabric against other doctors, so start it on all hosts at once, with\n"
               "--all. It waits 3 s for them, or --timeout.\n"
               "Exits with 3 if a check fails, and with 0 after mere warnings.\n"
               "With --json, each line is an object for one finding.\n\n"
               "Examples:\n"
               "  rmcast doctor\n"
               "  rmcast doctor --config cluster.json --all --timeout 30\n",
    .operands = OPERANDS_NONE,
    .options = OPTION_ALL | OPTION_JSON | OPTION_TIMEOUT | JOB_OPTIONS,
    .run = run_doctor,
};
