/* A job on many test hosts receives one stream while some of them are killed. See docs/scale.md. */
#include "common/options.h"
#include "crowd/member.h"
#include "faults/fixture.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define RECEIVE_COLUMNS 8 /* in /proc/net/dev */

typedef struct plan {
    unsigned hosts, megabytes, loss, kills, timeout_s;
    bool no_multicast, split, permanent, sealed, trace;
    const char *settings;
} plan_t;

typedef struct run {
    plan_t plan;
    crowd_t *crowd;
    uint64_t deadline_ns;
    uint64_t wanted; /* what the present wait is for */
} run_t;

typedef bool condition_fn(const run_t *run, const member_t *member);

static double seconds(uint64_t start_ns, uint64_t end_ns)
{
    return (double)(end_ns - start_ns) / RMC_LAB_SECOND;
}

/* All namespaces share the kernel's table of 1,024 learnt neighbours. Permanent ones are exempt. */
static void fill_neighbour_tables(rmc_lab_t *lab, int hosts)
{
    for (int host = 1; host <= hosts; host++)
        RMC_REQUIRE(
            rmc_lab_shell(lab, host,
                          "ip link set eth0 address 02:00:00:00:00:%02x\n"
                          "for i in $(seq %d); do printf 'neighbour replace 10.77.0.%%d "
                          "lladdr 02:00:00:00:00:%%02x dev eth0\\n' $i $i; done | ip -batch -",
                          host, hosts) == 0,
            "cannot set the neighbours of host %d", host);
}

static rmc_lab_t *build_network(const plan_t *plan)
{
    rmc_lab_t *lab = fixture_open((int)plan->hosts, plan->settings);

    if (plan->sealed)
        fixture_seal((int)plan->hosts);
    if (plan->permanent)
        fill_neighbour_tables(lab, (int)plan->hosts);
    if (plan->split)
        rmc_lab_split_batches(lab);
    if (plan->no_multicast)
        rmc_lab_set_multicast(lab, false);
    if (plan->loss > 0)
        rmc_lab_set_loss(lab, (int)plan->loss);
    return lab;
}

/* Returns the time at which the members were released to create their nodes. */
static uint64_t start_members(const rmc_lab_t *lab, crowd_t *crowd)
{
    int start_pipe[2];

    RMC_REQUIRE(pipe(start_pipe) == 0, "pipe: %s", strerror(errno));
    for (uint32_t rank = 0; rank < crowd->size; rank++) {
        pid_t pid = fork();
        RMC_REQUIRE(pid >= 0, "fork: %s", strerror(errno));
        if (pid == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            rmc_lab_enter(lab, (int)rank + 1);
            close(start_pipe[1]);
            RMC_REQUIRE(read(start_pipe[0], &(char){0}, 1) == 0, "read: %s", strerror(errno));
            member_run(crowd, rank);
        }
        crowd->members[rank].pid = pid;
    }
    uint64_t start_ns = rmc_lab_now_ns();
    close(start_pipe[0]);
    close(start_pipe[1]);
    return start_ns;
}

static void await_member(const run_t *run, uint32_t rank, condition_fn *holds, const char *what)
{
    const member_t *member = &run->crowd->members[rank];

    while (!member->killed && !holds(run, member)) {
        RMC_REQUIRE(waitpid(-1, NULL, WNOHANG) == 0, "a member has ended by itself");
        RMC_REQUIRE(rmc_lab_now_ns() < run->deadline_ns,
                    "waited in vain for rank %u to %s; it has %" PRIu64 " messages of %" PRIu64,
                    rank, what, (uint64_t)member->messages,
                    (uint64_t)run->crowd->members[0].messages);
        rmc_lab_sleep(2 * RMC_LAB_MS);
    }
}

static void await_members(const run_t *run, condition_fn *holds, const char *what)
{
    for (uint32_t rank = 0; rank < run->crowd->size; rank++)
        await_member(run, rank, holds, what);
}

static bool has_formed(const run_t *run, const member_t *member)
{
    (void)run;
    return member->formed_ns != 0;
}

static bool has_messages(const run_t *run, const member_t *member)
{
    return member->messages >= run->wanted;
}

static bool has_drained(const run_t *run, const member_t *member)
{
    (void)member;
    return run->crowd->drained_ns != 0;
}

static bool has_seen_every_death(const run_t *run, const member_t *member)
{
    return member->deaths == run->plan.kills;
}

/* The bytes that the member's host has sent, as its kernel counts them. */
static uint64_t bytes_sent(const member_t *member)
{
    char text[256];
    uint64_t bytes = 0;

    snprintf(text, sizeof text, "/proc/%d/net/dev", member->pid);
    FILE *file = fopen(text, "re");
    RMC_REQUIRE(file != NULL, "%s: %s", text, strerror(errno));
    while (fgets(text, sizeof text, file) != NULL) {
        char *at = strstr(text, "eth0:");
        if (at == NULL)
            continue;
        at += strlen("eth0:");
        for (int column = 0; column <= RECEIVE_COLUMNS; column++)
            bytes = strtoull(at, &at, 10);
    }
    fclose(file);
    return bytes;
}

/* The receiver that has sent most is a relay, and the one that has sent least is a leaf. */
static void kill_receiver(crowd_t *crowd, bool busiest)
{
    uint32_t victim = 0;
    uint64_t victim_bytes = 0;

    for (uint32_t rank = 1; rank < crowd->size; rank++) {
        if (crowd->members[rank].killed)
            continue;
        uint64_t bytes = bytes_sent(&crowd->members[rank]);
        if (victim == 0 || (bytes > victim_bytes) == busiest) {
            victim = rank;
            victim_bytes = bytes;
        }
    }
    member_t *member = &crowd->members[victim];
    member->killed = true;
    kill(member->pid, SIGKILL);
    waitpid(member->pid, NULL, 0);
    printf("killed rank %u, which had received %.1f MB and sent %.1f MB\n", victim,
           (double)member->messages * MEMBER_MESSAGE_SIZE / 1e6, (double)victim_bytes / 1e6);
}

static void form(run_t *run, const rmc_lab_t *lab)
{
    uint64_t start_ns = start_members(lab, run->crowd);
    uint64_t formed_ns = 0;

    run->deadline_ns = start_ns + run->plan.timeout_s * RMC_LAB_SECOND;
    await_members(run, has_formed, "join the job");
    for (uint32_t rank = 0; rank < run->crowd->size; rank++) {
        if (run->crowd->members[rank].formed_ns > formed_ns)
            formed_ns = run->crowd->members[rank].formed_ns;
    }
    printf("%u hosts formed the job in %.3f s\n", run->crowd->size, seconds(start_ns, formed_ns));
}

static void stream(run_t *run)
{
    crowd_t *crowd = run->crowd;
    uint64_t start_ns = rmc_lab_now_ns();
    unsigned false_suspicions = 0;

    crowd->sending = true;
    for (unsigned i = 0; i < run->plan.kills; i++) {
        run->wanted = crowd->messages * (i + 1) / (run->plan.kills + 1);
        await_member(run, 0, has_messages, "send");
        kill_receiver(crowd, i % 2 == 0);
    }
    run->wanted = crowd->messages;
    await_members(run, has_messages, "get the stream");
    await_member(run, 0, has_drained, "drain");
    await_members(run, has_seen_every_death, "hear of every death");

    for (uint32_t rank = 0; rank < crowd->size; rank++) {
        const member_t *member = &crowd->members[rank];
        RMC_REQUIRE(member->killed || member->checksum == crowd->members[0].checksum,
                    "rank %u has a wrong checksum", rank);
        false_suspicions += member->false_suspicions;
    }
    printf("%u receivers had %u MB with the right checksum in %.2f s\n",
           crowd->size - 1 - run->plan.kills, run->plan.megabytes,
           seconds(start_ns, crowd->drained_ns));
    printf("the sender sent %.1f MB, with %" PRIu64 " repairs to %" PRIu64 " datagrams\n"
           "a living node was called unreachable %u times\n",
           (double)bytes_sent(&crowd->members[0]) / 1e6, (uint64_t)crowd->repairs,
           (uint64_t)crowd->datagrams, false_suspicions);
}

static void stop_members(crowd_t *crowd)
{
    uint64_t start_ns = rmc_lab_now_ns();

    crowd->leaving = true;
    for (int status; wait(&status) > 0;)
        RMC_REQUIRE(status == 0, "a member did not leave in good order");
    printf("all had left after %.2f s\n", seconds(start_ns, rmc_lab_now_ns()));
}

static plan_t read_plan(int argc, char **argv)
{
    plan_t plan = {
        .hosts = 128, .megabytes = 100, .loss = 10, .kills = 5, .timeout_s = 100, .settings = ""};

    options_read(
        argc, argv, "Rank 0 sends a stream to all the others, each on a test host of its own.",
        (const option_row_t[]){
            {"--hosts", "in the job", &plan.hosts, .least = 2, .most = RMC_LAB_MAX_HOSTS},
            {"--megabytes", "in the stream", &plan.megabytes, .least = 1, .most = 100000},
            {"--loss", "per thousand packets", &plan.loss, .most = 500},
            {"--kills", "relays and leaves in turn", &plan.kills, .most = RMC_LAB_MAX_HOSTS},
            {"--patience", "seconds until it gives up", &plan.timeout_s, .least = 1, .most = 3600},
            {"--nomcast", "the switch drops multicast", .flag = &plan.no_multicast},
            {"--split", "cut GSO batches into packets, as a real link does", .flag = &plan.split},
            {"--permanent", "fill the neighbour tables beforehand", .flag = &plan.permanent},
            {"--sealed", "use a job key", .flag = &plan.sealed},
            {"--config", "more settings, as JSON members", .text = &plan.settings},
            {"--trace", "print events", .flag = &plan.trace},
            {0},
        });
    RMC_REQUIRE(plan.kills + 2 <= plan.hosts, "--kills must leave the sender and a receiver");
    RMC_REQUIRE(!plan.sealed || plan.settings[0] == '\0', "--sealed does not go with --config");
    return plan;
}

int main(int argc, char **argv)
{
    run_t run = {.plan = read_plan(argc, argv)};
    rmc_lab_t *lab = build_network(&run.plan);

    run.crowd = mmap(NULL, sizeof(crowd_t) + run.plan.hosts * sizeof(member_t),
                     PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    RMC_REQUIRE(run.crowd != MAP_FAILED, "mmap: %s", strerror(errno));
    run.crowd->size = run.plan.hosts;
    run.crowd->messages = run.plan.megabytes * UINT64_C(1000000) / MEMBER_MESSAGE_SIZE;
    run.crowd->config = fixture_config();
    run.crowd->trace = run.plan.trace;

    setvbuf(stdout, NULL, _IOLBF, 0);
    form(&run, lab);
    stream(&run);
    stop_members(run.crowd);
    fixture_close();
    return EXIT_SUCCESS;
}
