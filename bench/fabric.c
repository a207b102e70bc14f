/* Measures the fabric transport beside a bare libfabric loop on the same provider: two processes
 * that poll, on loopback. See docs/fabric.md. */
#include "common/rank.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define SHORT_SIZE 32
#define LONG_SIZE (1 << 20)
#define MESSAGES_AHEAD 64
#define READS_AHEAD 4
#define TRIPS_MAX (1 << 20)
#define ROUNDS 5
#define SECONDS 0.5
#define LIMIT_SECONDS 60
#define KEY 1

/* What the two processes of one measurement share. */
typedef struct shared {
    char names[2][128];
    _Atomic int ready;
    _Atomic bool over;
    double figure;
} shared_t;

typedef struct bare {
    struct fid_cq *cq;
    struct fid_ep *ep;
    fi_addr_t peer;
    uint64_t received;
    uint64_t reads_done;
} bare_t;

static shared_t *shared;
static struct fi_info *info;
static uint8_t memory[READS_AHEAD][LONG_SIZE];

static void must(long rc, const char *what)
{
    if (rc >= 0)
        return;
    fprintf(stderr, "fabric: %s: %s\n", what, fi_strerror((int)-rc));
    exit(1);
}

static void post_receive(const bare_t *bare)
{
    must(fi_recv(bare->ep, memory, SHORT_SIZE, NULL, FI_ADDR_UNSPEC, NULL), "fi_recv");
}

/* Its queue has no descriptor to sleep on, which is the fastest kind. */
static bare_t open_bare(unsigned number)
{
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_mr *mr;
    bare_t bare = {0};

    must(fi_fabric(info->fabric_attr, &fabric, NULL), "fi_fabric");
    must(fi_domain(fabric, info, &domain, NULL), "fi_domain");
    must(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &av, NULL), "fi_av_open");
    must(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_MSG}, &bare.cq, NULL),
         "fi_cq_open");
    must(fi_endpoint(domain, info, &bare.ep, NULL), "fi_endpoint");
    must(fi_ep_bind(bare.ep, &av->fid, 0), "fi_ep_bind");
    must(fi_ep_bind(bare.ep, &bare.cq->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
    must(fi_enable(bare.ep), "fi_enable");
    memset(memory, 1, sizeof memory);
    must(fi_mr_reg(domain, memory, sizeof memory, FI_REMOTE_READ, 0, KEY, 0, &mr, NULL),
         "fi_mr_reg");
    for (int i = 0; i < 2 * MESSAGES_AHEAD; i++)
        post_receive(&bare);

    must(fi_getname(&bare.ep->fid, shared->names[number], &(size_t){sizeof shared->names[0]}),
         "fi_getname");
    for (shared->ready++; shared->ready < 2;)
        usleep(100);
    must(fi_av_insert(av, shared->names[!number], 1, &bare.peer, 0, NULL), "fi_av_insert");
    return bare;
}

static void poll_bare(bare_t *bare)
{
    struct fi_cq_msg_entry entries[MESSAGES_AHEAD];
    ssize_t count = fi_cq_read(bare->cq, entries, MESSAGES_AHEAD);

    if (shared->over)
        exit(0);
    must(count == -FI_EAGAIN ? 0 : count, "fi_cq_read");
    for (ssize_t i = 0; i < count; i++) {
        bool is_message = entries[i].flags & FI_RECV;
        *(is_message ? &bare->received : &bare->reads_done) += 1;
        if (is_message)
            post_receive(bare);
    }
}

static void send_bare(bare_t *bare)
{
    ssize_t rc;
    while ((rc = fi_inject(bare->ep, memory[1], SHORT_SIZE, bare->peer)) == -FI_EAGAIN)
        poll_bare(bare);
    must(rc, "fi_inject");
}

static void await_bare(bare_t *bare, uint64_t count)
{
    while (bare->received < count)
        poll_bare(bare);
}

/* Answers the first message, and every `every` after it, until the measurement is over. */
static _Noreturn void answer_bare(bare_t *bare, uint64_t every)
{
    for (uint64_t count = 1;; count += every) {
        await_bare(bare, count);
        send_bare(bare);
    }
}

static bare_t connect_bare(unsigned number, uint64_t every)
{
    bare_t bare = open_bare(number);

    if (number == 1)
        answer_bare(&bare, every);
    send_bare(&bare);
    await_bare(&bare, 1);
    bare.received = 0;
    return bare;
}

static double bare_rate(unsigned number)
{
    enum { BURST = MESSAGES_AHEAD / 2 };
    bare_t bare = connect_bare(number, BURST);
    double start = rank_now();
    uint64_t bursts = 0;

    while (rank_now() - start < SECONDS) {
        for (int i = 0; i < BURST; i++)
            send_bare(&bare);
        await_bare(&bare, bursts++);
    }
    await_bare(&bare, bursts);
    return (double)bursts * (double)BURST / (rank_now() - start);
}

static double bare_trip(unsigned number)
{
    static double trips[TRIPS_MAX];
    bare_t bare = connect_bare(number, 1);
    double start = rank_now();
    size_t count = 0;

    double sent = start;
    while (count < TRIPS_MAX && sent - start < SECONDS) {
        send_bare(&bare);
        await_bare(&bare, count + 1);
        trips[count] = rank_now() - sent;
        sent += trips[count++];
    }
    rank_sort(trips, count);
    return trips[count / 2] * 1e6;
}

static double bare_reads(unsigned number)
{
    bare_t bare = connect_bare(number, 1);
    double start = rank_now();

    for (uint64_t posted = 0; rank_now() - start < SECONDS; poll_bare(&bare)) {
        if (posted - bare.reads_done < READS_AHEAD)
            posted += fi_read(bare.ep, memory[posted % READS_AHEAD], LONG_SIZE, NULL, bare.peer,
                              posted % READS_AHEAD * LONG_SIZE, KEY, NULL) == 0;
    }
    return (double)bare.reads_done / (rank_now() - start);
}

static result_t run_workload(work_t work, size_t size, unsigned number)
{
    workload_t workload = {.work = work,
                           .size = size,
                           .ranks = 2,
                           .channels = 1,
                           .tags = 1,
                           .seconds = SECONDS,
                           .warm_seconds = 0.1};
    result_t result;

    workload_run(&workload, number, &result);
    return result;
}

static double rmcast_rate(unsigned number)
{
    return run_workload(WORK_RATE, SHORT_SIZE, number).messages_per_s;
}

static double rmcast_trip(unsigned number)
{
    return run_workload(WORK_PING, SHORT_SIZE, number).p50_us;
}

static double rmcast_stream(unsigned number)
{
    return run_workload(WORK_RATE, LONG_SIZE, number).messages_per_s;
}

static void on_handle(const rmc_message_t *message, void *handle)
{
    memcpy(handle, message->data, sizeof(rmc_handle_t));
}

static void on_got(const rmc_access_t *access, void *count)
{
    rank_must(access->status, "get");
    ++*(uint64_t *)count;
}

static void serve_region(rank_t *rank)
{
    rmc_region_t *region;

    rank_must(rmc_region_expose(rank->node, memory, sizeof memory, RMC_READ, NULL, NULL, &region),
              "expose");
    rmc_handle_t handle = rmc_region_handle(region);
    rank_must(rmc_send_direct(rank->node, &rank->peer, RMC_TAG_FIRST, &handle, sizeof handle,
                              RMC_FOREVER),
              "send");
    while (rank->departures == 0)
        rank_step(rank);
}

static double get_from_region(rank_t *rank)
{
    rmc_handle_t handle = {0};
    uint64_t posted = 0;
    uint64_t done = 0;

    rank_must(
        rmc_subscribe(rmc_channel_direct(rank->node), RMC_TAG_FIRST, RMC_ONCE, on_handle, &handle),
        "subscribe");
    while (rmc_handle_size(&handle) == 0)
        rank_step(rank);

    double start = rank_now();
    while (rank_now() - start < SECONDS) {
        for (; posted - done < READS_AHEAD; posted++)
            rank_must(rmc_get(rank->node, &handle, posted % READS_AHEAD * LONG_SIZE,
                              memory[posted % READS_AHEAD], LONG_SIZE, 0, on_got, &done, 0),
                      "get");
        rank_step(rank);
    }
    while (done < posted)
        rank_step(rank);
    return (double)done / (rank_now() - start);
}

static double rmcast_gets(unsigned number)
{
    workload_t workload = {.ranks = 2, .channels = 1};
    double figure = 0;
    rank_t rank;

    memset(memory, 1, sizeof memory);
    rank_start(&rank, &workload, number);
    if (number == 0)
        figure = get_from_region(&rank);
    else
        serve_region(&rank);
    rank_stop(&rank);
    return figure;
}

static double measure(double (*work)(unsigned number))
{
    *shared = (shared_t){0};
    for (unsigned number = 0; number < 2; number++) {
        pid_t child = fork();
        rank_must(child < 0 ? RMC_ESYSTEM : 0, "fork");
        if (child > 0)
            continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        alarm(LIMIT_SECONDS);
        double figure = work(number);
        if (number == 0) {
            shared->figure = figure;
            shared->over = true;
        }
        exit(0);
    }
    for (int status; wait(&status) > 0;)
        rank_must(status == 0 ? 0 : RMC_EPEER, "a measurement failed");
    return shared->figure;
}

static void compare(const char *what, double (*bare)(unsigned), double (*rmcast)(unsigned))
{
    double figures[2][ROUNDS];

    for (int round = 0; round < ROUNDS; round++) {
        figures[0][round] = measure(bare);
        figures[1][round] = measure(rmcast);
    }
    rank_sort(figures[0], ROUNDS);
    rank_sort(figures[1], ROUNDS);
    printf("%-36s %12.1f %12.1f %8.2f\n", what, figures[0][ROUNDS / 2], figures[1][ROUNDS / 2],
           figures[1][ROUNDS / 2] / figures[0][ROUNDS / 2]);
}

/* libfabric also offers providers that are layered on the one named, and lists them first. */
static void choose_provider(const char *name)
{
    struct fi_info *hints = fi_allocinfo();

    if (hints == NULL)
        abort();
    hints->caps = FI_MSG | FI_RMA;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->fabric_attr->prov_name = strdup(name);
    must(fi_getinfo(FI_VERSION(1, 17), "127.0.0.1", NULL, FI_SOURCE, hints, &info), name);
    fi_freeinfo(hints);
    for (struct fi_info *each = info; each != NULL; each = each->next) {
        if (strcmp(each->fabric_attr->prov_name, name) == 0) {
            info = each;
            return;
        }
    }
}

static void configure(void)
{
    int fd = memfd_create("config", 0);
    char path[32];

    dprintf(fd,
            "{\"job\": \"bench-%d\", \"hosts\": \"127.0.0.1\", \"security\": \"none\","
            " \"transports\": [\"fabric\"], \"udp\": {\"multicast\": \"off\"},"
            " \"fabric\": {\"provider\": \"%s\"}}",
            getpid(), info->fabric_attr->prov_name);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    setenv("RMCAST_CONFIG", path, 1);
}

int main(int argc, char **argv)
{
    if (argc > 2 || (argc == 2 && argv[1][0] == '-')) {
        fputs("usage: fabric [PROVIDER]    one that runs over IP; tcp by default\n", stderr);
        return 2;
    }
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    rank_must(shared == MAP_FAILED ? RMC_ENOMEM : 0, "mmap");
    choose_provider(argc == 2 ? argv[1] : "tcp");
    configure();

    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("libfabric %u.%u, %s, medians of %d runs\n%36s %12s %12s %8s\n", FI_MAJOR(fi_version()),
           FI_MINOR(fi_version()), info->fabric_attr->prov_name, ROUNDS, "", "bare", "rmcast",
           "ratio");
    compare("32-byte messages a second", bare_rate, rmcast_rate);
    compare("32-byte round trip, microseconds", bare_trip, rmcast_trip);
    compare("1 MiB reads a second", bare_reads, rmcast_gets);
    compare("the same, beside 1 MiB messages", bare_reads, rmcast_stream);
    return 0;
}
