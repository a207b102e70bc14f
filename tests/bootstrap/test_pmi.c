/* A node asks a PMI-1 server that follows a script. */
#include "bootstrap/ports.h"
#include "runtime/node.h"
#include "support/lab.h"

#include <criterion/criterion.h>
#include <link.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define OPENING                                                                                    \
    "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0\n",                                  \
        "cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=1024\n",                               \
        "cmd=my_kvsname  kvsname=kvs\x1b_7 rc=0\n"
#define FENCE "cmd=barrier_out\n"
#define PUT "cmd=put_result rc=0 msg=success\n"
#define ALONE OPENING, FENCE, PUT, PUT, FENCE, "cmd=finalize_ack\n"

static int ends[2];
static pthread_t server;
static const char *isolated;
static rmc_lab_t *lab;
static rmc_node_t *node;
static rmc_error_t error;

/* Answers each line with the next reply, a byte at a time, and hangs up after the last. */
static void *serve(void *replies)
{
    for (const char **reply = replies; *reply != NULL; reply++) {
        for (char byte = 0; byte != '\n';) {
            if (read(ends[1], &byte, 1) != 1)
                return NULL;
        }
        for (const char *at = *reply; *at != '\0'; at++)
            send(ends[1], at, 1, MSG_NOSIGNAL);
    }
    shutdown(ends[1], SHUT_RDWR);
    return NULL;
}

static int create(const char *json)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    opts.config_json = json;
    opts.error = &error;
    return rmc_node_create(&opts, &node);
}

static int create_with(const char *json, const char **replies)
{
    char fd[16];

    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    snprintf(fd, sizeof fd, "%d", ends[0]);
    setenv("PMI_FD", fd, 1);
    cr_assert_eq(pthread_create(&server, NULL, serve, replies), 0);
    int rc = create(json);
    shutdown(ends[0], SHUT_RDWR);
    pthread_join(server, NULL);
    return rc;
}

#define CREATE(json, ...) create_with(json, (const char *[]){__VA_ARGS__, NULL})

static void expect(int rc, int status, const char *part)
{
    cr_assert_eq(rc, status, "%d: %s", rc, error.text);
    cr_assert_not_null(strstr(error.text, part), "%s", error.text);
}

static void init(void)
{
    isolated = getenv("RMC_LAB_ISOLATED");
    clearenv();
    setenv("RMCAST_BOOTSTRAP", "launcher", 1);
    setenv("PMI_RANK", "0", 1);
    setenv("PMI_SIZE", "1", 1);
}

static void fini(void)
{
    rmc_node_close(node, 0);
    rmc_lab_destroy(lab);
}

TestSuite(pmi, .init = init, .fini = fini, .timeout = 60);

static int is_libpmix(struct dl_phdr_info *library, size_t size, void *arg)
{
    (void)size;
    (void)arg;
    return strstr(library->dlpi_name, "libpmix") != NULL;
}

/* Another program has every port that a launched job may take, but for `spared`. */
static void take_ports(unsigned spared)
{
    static const rmc_port_set_t none;

    for (uint64_t i = 0; i < RMC_PORT_CANDIDATES; i++) {
        struct sockaddr_in any = {.sin_family = AF_INET,
                                  .sin_port = htons(rmc_ports_choose(&none, i))};
        if (ntohs(any.sin_port) != spared)
            cr_assert_eq(bind(socket(AF_INET, SOCK_DGRAM, 0), (void *)&any, sizeof any), 0);
    }
}

static void enter_test_host(void)
{
    setenv("RMC_LAB_ISOLATED", isolated, 1);
    setenv("PATH", "/usr/bin:/usr/sbin:/bin:/sbin", 1);
    lab = rmc_lab_create(1);
    rmc_lab_enter(lab, 1);
}

#define ON_UDP "{\"transports\": \"udp\"}"

Test(pmi, a_job_takes_a_port_that_is_free)
{
    enter_test_host();
    take_ports(10171);
    cr_assert_eq(CREATE(ON_UDP, ALONE), 0, "%s", error.text);
    cr_assert_eq(rmc_node_config(node)->udp.port, 10171);
}

Test(pmi, a_job_says_so_if_no_port_is_free)
{
    enter_test_host();
    take_ports(0);
    expect(CREATE(ON_UDP, ALONE), RMC_EADDRINUSE, "set udp.port");
}

Test(pmi, a_job_on_one_host_gets_a_fresh_name_and_no_network)
{
    cr_assert_eq(CREATE("{}", ALONE), 0, "%s", error.text);
    cr_assert(rmc_node_name(node).rank == 0 && rmc_node_size(node) == 1);
    cr_assert(strncmp(rmc_node_name(node).job, "kvs__7-", 7) == 0);
    cr_assert_eq(rmc_node_config(node)->transports, RMC_USE_SHM);
    cr_assert(rmc_node_config(node)->udp.port >= 10000 && rmc_node_config(node)->udp.port < 32000);
    cr_assert_eq(dl_iterate_phdr(is_libpmix, NULL), 0);
    expect(create("{}"), RMC_ECONFIG, "only one node in a process");
}

Test(pmi, what_the_config_gives_is_kept_so_that_guests_can_join)
{
    cr_assert_eq(CREATE("{\"job\": \"mine\", \"security\": \"none\"}", ALONE), 0, "%s", error.text);
    cr_assert_str_eq(rmc_node_name(node).job, "mine");
    cr_assert(
        !rmc_adapter_is_sealed(rmc_links_adapter(rmc_node_links(node), RMC_ADAPTER_NETWORK)) &&
        rmc_node_config(node)->udp.port == 7470);
    cr_assert(rmc_node_config(node)->transports == (RMC_USE_SHM | RMC_USE_UDP));
    cr_assert_str_eq(rmc_node_config(node)->hosts[0], "127.0.0.1");
}

Test(pmi, the_launcher_is_not_asked_unless_the_config_says_so)
{
    setenv("PMI_FD", "nonsense", 1);
    cr_assert_eq(create("{\"bootstrap\": \"none\"}"), 0);
    cr_assert_eq(rmc_node_name(node).rank, RMC_RANK_NONE);
}

Test(pmi, a_missing_launcher_is_named)
{
    expect(create("{}"), RMC_ECONFIG, "no launcher has set");
    setenv("PMI_FD", "-1", 1);
    expect(create("{}"), RMC_ECONFIG, "must each be a number");
}

Test(pmi, a_rank_that_contradicts_the_launcher_is_refused)
{
    expect(CREATE("{\"rank\": 3}", OPENING), RMC_ECONFIG, "rank 0 of 1");
}

Test(pmi, an_expected_rank_must_exist)
{
    expect(CREATE("{\"channels\": {\"a\": {\"expect\": [1]}}}", OPENING), RMC_ECONFIG,
           "channels.a.expect: there is no rank 1");
}

Test(pmi, a_refusal_is_quoted)
{
    expect(CREATE("{}", OPENING, FENCE, "cmd=put_result rc=-1 msg=full\n"), RMC_EPROTO, "msg=full");
}

Test(pmi, a_line_with_no_end_is_refused)
{
    static char endless[4096];
    memset(endless, 'x', sizeof endless - 1);
    expect(CREATE("{}", OPENING, endless), RMC_EPROTO, "answered \"xxx");
}

Test(pmi, a_garbled_value_is_refused)
{
    setenv("PMI_SIZE", "2", 1);
    expect(CREATE("{}", OPENING, FENCE, "cmd=get_result rc=0 value=AB\n"), RMC_EPROTO, "garbled");
}

Test(pmi, a_hang_up_is_named)
{
    expect(CREATE("{}", OPENING), RMC_ECLOSED, "closed PMI_FD");
}

Test(pmi, silence_ends_in_time)
{
    expect(CREATE("{\"bootstrap_timeout\": \"10ms\"}", "", ""), RMC_ETIMEDOUT, "bootstrap_timeout");
}
