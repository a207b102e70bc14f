/* A job on 20 hosts keeps its stream going while its first network fails, or its key is changed.
 * With --verbose, the tests print the longest delay of a message. */
#include "networks/traffic.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

FAULTS_SUITE(redundancy);

#define SHELL(...) CHECK_EQ(rmc_lab_shell(lab, __VA_ARGS__), 0)
#define TWO_NETWORKS "\"udp\": {\"interface\": [\"eth0\", \"eth1\"]}"

enum { HOSTS = 20 };

/* Whether every receiver gets the next messages by that interface, and next to nothing by the
 * other.
 */
static bool flows_by(rmc_lab_t *lab, const traffic_t *traffic, const char *used, const char *other)
{
    int64_t lead[RANKS] = {0};

    for (int sign = -1; sign <= 1; sign += 2) {
        for (int host = 2; host <= traffic->hosts; host++)
            lead[host] += sign * (int64_t)(traffic_bytes_in(lab, host, used) -
                                           2 * traffic_bytes_in(lab, host, other));
        if (sign < 0)
            traffic_await_flow(traffic);
    }
    for (int host = 2; host <= traffic->hosts; host++) {
        if (lead[host] < 10000)
            return false;
    }
    return true;
}

static void fail_and_mend(int hosts, int where, const char *fault, const char *repair)
{
    rmc_lab_t *lab = fixture_open(hosts, TWO_NETWORKS);

    rmc_lab_add_network(lab);
    traffic_t traffic = traffic_start(hosts, 50, NULL);
    AWAIT(flows_by(lab, &traffic, "eth0", "eth1"));
    traffic_worst_delay_ms(&traffic);

    SHELL(where, "%s", fault);
    AWAIT(flows_by(lab, &traffic, "eth1", "eth0"));
    CHECK(actor_count(traffic.actors[0], RMC_EVENT_NETWORK) > 0);
    cr_log_info("failing: %ju ms", (uintmax_t)traffic_worst_delay_ms(&traffic));

    SHELL(where, "%s", repair);
    AWAIT(flows_by(lab, &traffic, "eth0", "eth1"));
    cr_log_info("returning: %ju ms", (uintmax_t)traffic_worst_delay_ms(&traffic));
    traffic_end(&traffic);
}

/* No host loses its carrier. */
Test(redundancy, the_first_switch_fails_under_20_hosts)
{
    fail_and_mend(HOSTS, RMC_LAB_SWITCH, "ip link set br0 down", "ip link set br0 up");
}

Test(redundancy, the_senders_first_cable_is_pulled)
{
    fail_and_mend(3, RMC_LAB_SWITCH, "ip link set p1 down", "ip link set p1 up");
}

Test(redundancy, the_senders_first_interface_loses_its_address)
{
    fail_and_mend(3, 1, "ip -4 address flush dev eth0", "ip address add 10.77.0.1/16 dev eth0");
}

/* `hosts` has only the addresses of the network that is down. */
Test(redundancy, a_job_starts_on_the_second_network_and_takes_the_first_when_it_comes)
{
    rmc_lab_t *lab = fixture_open(3, TWO_NETWORKS);

    rmc_lab_add_network(lab);
    SHELL(RMC_LAB_SWITCH, "ip link set br0 down");
    SHELL(2, "ip -4 address flush dev eth0");
    traffic_t traffic = traffic_start(3, 50, NULL);

    SHELL(2, "ip address add 10.77.0.2/16 dev eth0");
    SHELL(RMC_LAB_SWITCH, "ip link set br0 up");
    AWAIT(flows_by(lab, &traffic, "eth0", "eth1"));
    traffic_end(&traffic);
}

/* Keys. */

enum { RELOAD = 1, RELOADED, REFUSED };

static void reload_on_cue(actor_t *actor, rmc_node_t *node)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;

    opts.config_json = actor->config;
    opts.error = &(rmc_error_t){""};
    if (actor->cue == RELOAD)
        actor->cue = rmc_node_reload_keys(node, &opts) == 0 ? RELOADED : REFUSED;
}

static char folder[] = "/tmp/rmcast-keys-XXXXXX";

static void list_keys(const char *list)
{
    fixture_configure("{\"hosts\": \"10.77.0.[1-%d]\", \"key_file\": %s}", HOSTS, list);
}

/* One node after another, so that the job runs on different lists for a while. */
static void reload_all(const traffic_t *traffic, const char *list, int outcome)
{
    list_keys(list);
    for (int rank = 0; rank < HOSTS; rank++) {
        actor_t *actor = traffic->actors[rank];
        snprintf(actor->config, sizeof actor->config, "%s", fixture_config());
        actor->cue = RELOAD;
        AWAIT(actor->cue != RELOAD);
        CHECK_EQ(actor->cue, outcome);
    }
    traffic_await_flow(traffic);
}

Test(redundancy, the_key_is_changed_under_20_hosts)
{
    rmc_lab_t *lab = fixture_open(HOSTS + 1, "");

    CHECK(mkdtemp(folder) != NULL && chdir(folder) == 0);
    SHELL(1, "for key in old new; do '" RMC_CLI "' keygen $key; done");
    list_keys("\"old\"");
    traffic_t traffic = traffic_start(HOSTS, 50, reload_on_cue);
    traffic_worst_delay_ms(&traffic);

    reload_all(&traffic, "[\"new\", \"missing\"]", REFUSED);
    reload_all(&traffic, "[\"old\", \"new\"]", RELOADED);
    reload_all(&traffic, "[\"new\", \"old\"]", RELOADED);
    reload_all(&traffic, "\"new\"", RELOADED);
    cr_log_info("changing: %ju ms", (uintmax_t)traffic_worst_delay_ms(&traffic));
    await_flow(RECEIVER(2, HOSTS), traffic.actors[0]);
    traffic_end(&traffic);

    list_keys("\"old\"");
    actor_t *outsider = RECEIVER(HOSTS + 1, HOSTS + 1);
    AWAIT(outsider->ready_ns != 0);
    CHECK_EQ(actor_count(outsider, RMC_EVENT_JOINED), 0);
    SHELL(1, "rm -r %s", folder);
}
