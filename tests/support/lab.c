#include "support/lab.h"

#include "support/lab_relay.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_CHILDREN = 1024, MAX_WORDS = 256, RULE_BYTES = 128 };
enum { EXIT_NOT_RUN = 127, EXIT_SIGNAL_BASE = 128 };

struct rmc_lab {
    int hosts;
    int home_fd;
    int namespace_fds[RMC_LAB_MAX_HOSTS + 1];
    pid_t children[MAX_CHILDREN];                                    /* 0 marks a free slot */
    bool one_way_cuts[RMC_LAB_MAX_HOSTS + 1][RMC_LAB_MAX_HOSTS + 1]; /* [from][to] */
    rmc_lab_relay_t *relay;
};

#define CONFIGURE(lab, host, ...)                                                                  \
    RMC_REQUIRE(rmc_lab_shell(lab, host, __VA_ARGS__) == 0, "lab: cannot configure host %d", host)

/* Appends a list that ends with NULL, and returns the new count. */
static size_t append_words(const char **words, size_t count, const char *const *more)
{
    for (; more != NULL && *more != NULL; more++) {
        if (count == MAX_WORDS - 1) {
            fputs("lab: too many arguments\n", stderr);
            abort();
        }
        words[count++] = *more;
    }
    words[count] = NULL;
    return count;
}

/* A process with threads, a sanitizer's included, cannot enter a new user namespace. So the
 * program starts over through a script. glibc hands constructors the arguments of main. */
__attribute__((constructor)) static void isolate_program(int argc, const char *const *argv)
{
    (void)argc;
    if (getenv("RMC_LAB_ISOLATED") != NULL)
        return;

    const char *words[MAX_WORDS] = {"/bin/sh", RMC_SOURCE_DIR "/tests/lab/isolate.sh"};
    append_words(words, 2, argv);
    execv(words[0], (char *const *)words);
    perror("lab: /bin/sh");
    _exit(EXIT_NOT_RUN);
}

/* Namespaces */

static int open_current_namespace(void)
{
    int fd = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    RMC_REQUIRE(fd >= 0, "lab: cannot open the network namespace: %s", strerror(errno));
    return fd;
}

static void join_namespace(int fd)
{
    RMC_REQUIRE(setns(fd, CLONE_NEWNET) == 0, "lab: setns: %s", strerror(errno));
}

static int create_namespace(const rmc_lab_t *lab)
{
    RMC_REQUIRE(unshare(CLONE_NEWNET) == 0, "lab: unshare: %s", strerror(errno));
    int fd = open_current_namespace();
    rmc_lab_leave(lab);
    return fd;
}

static int namespace_of(const rmc_lab_t *lab, int host)
{
    if (host == RMC_LAB_HOME)
        return lab->home_fd;
    RMC_REQUIRE(host >= RMC_LAB_SWITCH && host <= lab->hosts, "lab: there is no host %d", host);
    return lab->namespace_fds[host];
}

void rmc_lab_enter(const rmc_lab_t *lab, int host)
{
    join_namespace(namespace_of(lab, host));
}

void rmc_lab_leave(const rmc_lab_t *lab)
{
    join_namespace(lab->home_fd);
}

/* Commands */

static pid_t *find_child(rmc_lab_t *lab, pid_t pid)
{
    size_t i = 0;
    while (i < MAX_CHILDREN && lab->children[i] != pid)
        i++;
    RMC_REQUIRE(i < MAX_CHILDREN, "lab: too many commands, or an unknown one (%d)", pid);
    return &lab->children[i];
}

static bool redirect(int fd, int stream)
{
    return fd == 0 || dup2(fd, stream) == stream;
}

pid_t rmc_lab_spawn(rmc_lab_t *lab, int host, const rmc_lab_command_t *command)
{
    const char *words[MAX_WORDS] = {"env"};
    append_words(words, append_words(words, 1, command->env), command->argv);
    int namespace_fd = namespace_of(lab, host);
    pid_t *slot = find_child(lab, 0);
    pid_t parent = getpid();

    pid_t pid = fork();
    if (pid == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent &&
            setns(namespace_fd, CLONE_NEWNET) == 0 && redirect(command->stdin_fd, STDIN_FILENO) &&
            redirect(command->stdout_fd, STDOUT_FILENO) &&
            redirect(command->stderr_fd, STDERR_FILENO))
            execv("/usr/bin/env", (char *const *)words);
        _exit(EXIT_NOT_RUN);
    }
    RMC_REQUIRE(pid > 0, "lab: fork: %s", strerror(errno));
    *slot = pid;
    return pid;
}

int rmc_lab_wait(rmc_lab_t *lab, pid_t pid)
{
    *find_child(lab, pid) = 0;
    int status = 0;
    long ended = TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    RMC_REQUIRE(ended == pid, "lab: waitpid: %s", strerror(errno));
    return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_SIGNAL_BASE + WTERMSIG(status);
}

int rmc_lab_shell(rmc_lab_t *lab, int host, const char *format, ...)
{
    char *line = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&line, format, arguments);
    va_end(arguments);
    RMC_REQUIRE(length >= 0, "lab: out of memory");

    const char *argv[] = {"sh", "-ec", line, NULL};
    pid_t pid = rmc_lab_spawn(lab, host, &(rmc_lab_command_t){.argv = argv});
    free(line);
    return rmc_lab_wait(lab, pid);
}

/* Set-up */

/* A link that goes down loses its IPv6 address and its routes, so this runs each time it rises. */
static void raise_link(rmc_lab_t *lab, int host)
{
    CONFIGURE(lab, host,
              "ip -batch - <<END\n"
              "link set lo up\n"
              "link set eth0 up\n"
              "address replace 10.77.0.%d/16 dev eth0\n"
              "address replace fd77::%d/64 dev eth0 nodad\n"
              "route replace 224.0.0.0/4 dev eth0\n"
              "END\n",
              host, host);
    /* The kernel starts to use a new carrier in the background; asking for the link hurries it. */
    CONFIGURE(lab, RMC_LAB_SWITCH,
              "timeout 10 sh -c 'until ip link show p%d | grep -q \"state UP\"; do :; done'", host);
    CONFIGURE(lab, host,
              "timeout 10 sh -c 'until ip link show eth0 | grep -q \"state UP\"; do :; done'");
}

static void add_host(rmc_lab_t *lab, int host)
{
    lab->namespace_fds[host] = create_namespace(lab);
    CONFIGURE(lab, RMC_LAB_SWITCH,
              "ip link add p%d up master br0 type veth peer name eth0 netns /proc/%d/fd/%d", host,
              getpid(), lab->namespace_fds[host]);
    /* Duplicate address detection would keep the link-local address unusable for a second. */
    CONFIGURE(lab, host, "echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad");
    raise_link(lab, host);
}

void rmc_lab_add_network(rmc_lab_t *lab)
{
    CONFIGURE(lab, RMC_LAB_SWITCH, "ip link add br1 up type bridge mcast_snooping 0");
    for (int host = 1; host <= lab->hosts; host++) {
        CONFIGURE(lab, RMC_LAB_SWITCH,
                  "ip link add s%d up master br1 type veth peer name eth1 netns /proc/%d/fd/%d",
                  host, getpid(), lab->namespace_fds[host]);
        CONFIGURE(lab, host,
                  "ip address add 10.78.0.%d/24 dev eth1; ip link set eth1 up\n"
                  "timeout 10 sh -c 'until ip link show eth1 | grep -q \"state UP\"; do :; done'",
                  host);
    }
    CONFIGURE(lab, RMC_LAB_SWITCH,
              "timeout 10 sh -c 'while ip link show master br1 | grep \" s[0-9]\" |"
              " grep -qv \"state UP\"; do :; done'");
}

static void add_switch(rmc_lab_t *lab)
{
    lab->namespace_fds[RMC_LAB_SWITCH] = create_namespace(lab);
    CONFIGURE(lab, RMC_LAB_SWITCH, "ip link add br0 up type bridge mcast_snooping 0");
}

rmc_lab_t *rmc_lab_create(int hosts)
{
    const char *isolated = getenv("RMC_LAB_ISOLATED");
    if (isolated == NULL || strcmp(isolated, "yes") != 0)
        rmc_lab_skip("test hosts need iproute2, and root or unprivileged user namespaces");
    RMC_REQUIRE(hosts >= 1 && hosts <= RMC_LAB_MAX_HOSTS, "lab: cannot make %d hosts", hosts);

    rmc_lab_t *lab = calloc(1, sizeof(*lab));
    RMC_REQUIRE(lab != NULL, "lab: out of memory");
    lab->hosts = hosts;
    lab->home_fd = open_current_namespace();
    add_switch(lab);
    for (int host = 1; host <= hosts; host++)
        add_host(lab, host);
    return lab;
}

void rmc_lab_destroy(rmc_lab_t *lab)
{
    if (lab == NULL)
        return;

    for (size_t i = 0; i < MAX_CHILDREN; i++) {
        /* If the test reaped a child by itself, its pid may now be someone else's. */
        pid_t pid = lab->children[i];
        if (pid != 0 && waitpid(pid, NULL, WNOHANG) == 0) {
            kill(pid, SIGKILL);
            rmc_lab_wait(lab, pid);
        }
    }
    rmc_lab_relay_destroy(lab->relay);
    rmc_lab_leave(lab);
    for (int host = RMC_LAB_SWITCH; host <= lab->hosts; host++)
        close(lab->namespace_fds[host]);
    close(lab->home_fd);
    free(lab);
}

/* Faults */

/* Atomically makes `rules` the whole of an nftables table with one chain. */
static void set_rules(rmc_lab_t *lab, int host, const char *table, const char *hook,
                      const char *rules)
{
    CONFIGURE(lab, host,
              "nft -f - <<END\n"
              "table %s\n"
              "delete table %s\n"
              "table %s {\n chain faults {\n type filter hook %s\n %s\n }\n}\n"
              "END\n",
              table, table, table, hook, rules);
}

enum { EARLY = -450, LATE = -440 };

/* The same, for what the switch sends to one host. */
static void set_port_rule(rmc_lab_t *lab, int host, const char *name, int priority,
                          const char *rule)
{
    char table[RULE_BYTES];
    char hook[RULE_BYTES];
    snprintf(table, sizeof(table), "netdev %s%d", name, host);
    snprintf(hook, sizeof(hook), "egress device p%d priority %d", host, priority);
    set_rules(lab, RMC_LAB_SWITCH, table, hook, rule);
}

#define FORWARD "forward priority -450"
#define RANDOM_UDP "meta l4proto udp numgen random mod 1000 offset 1 <= %d "

void rmc_lab_set_loss(rmc_lab_t *lab, int permille)
{
    char rule[RULE_BYTES];
    snprintf(rule, sizeof(rule), RANDOM_UDP "drop", permille);
    set_rules(lab, RMC_LAB_SWITCH, "bridge loss", FORWARD, rule);
}

void rmc_lab_set_duplication(rmc_lab_t *lab, int permille)
{
    for (int host = 1; host <= lab->hosts; host++) {
        char rule[RULE_BYTES];
        /* The copy passes this hook too; the mark keeps it from being copied again. */
        snprintf(rule, sizeof(rule), "meta mark 0 " RANDOM_UDP "meta mark set 1 dup to p%d",
                 permille, host);
        set_port_rule(lab, host, "duplicate", EARLY, rule);
    }
}

static void add_relay(rmc_lab_t *lab)
{
    rmc_lab_split_batches(lab);
    for (int host = 1; host <= lab->hosts; host++)
        CONFIGURE(lab, RMC_LAB_SWITCH,
                  "ip -batch - <<END\n"
                  "link add q%d mtu 65535 type veth peer name r%d mtu 65535\n"
                  "link set q%d addrgenmode none up\n"
                  "link set r%d addrgenmode none up\n"
                  "END\n"
                  "timeout 10 sh -c 'until ip link show q%d | grep -q \"state UP\"; do :; done'",
                  host, host, host, host, host);

    int here_fd = open_current_namespace();
    rmc_lab_enter(lab, RMC_LAB_SWITCH);
    lab->relay = rmc_lab_relay_create(lab->hosts);
    join_namespace(here_fd);
    close(here_fd);
}

void rmc_lab_set_delay(rmc_lab_t *lab, int delay_us, int jitter_us)
{
    if (lab->relay == NULL)
        add_relay(lab);
    rmc_lab_relay_set_delay(lab->relay, delay_us, jitter_us);

    for (int host = 1; host <= lab->hosts; host++) {
        char rule[RULE_BYTES];
        snprintf(rule, sizeof(rule), "meta l4proto udp meta mark != %d fwd to q%d", RMC_RELAY_MARK,
                 host);
        set_port_rule(lab, host, "delay", LATE, delay_us + jitter_us > 0 ? rule : "");
    }
}

void rmc_lab_split_batches(rmc_lab_t *lab)
{
    for (int host = 1; host <= lab->hosts; host++)
        CONFIGURE(lab, host, "ip link set eth0 gso_max_segs 1");
}

void rmc_lab_set_multicast(rmc_lab_t *lab, bool forwarded)
{
    set_rules(lab, RMC_LAB_SWITCH, "bridge multicast", FORWARD,
              forwarded ? ""
                        : "ip daddr 224.0.0.0/4 drop\n"
                          "ip6 daddr ff00::/8 meta l4proto != icmpv6 drop");
}

void rmc_lab_set_mtu(rmc_lab_t *lab, int bytes)
{
    for (int host = 1; host <= lab->hosts; host++) {
        CONFIGURE(lab, RMC_LAB_SWITCH, "ip link set p%d mtu %d", host, bytes);
        CONFIGURE(lab, host, "ip link set eth0 mtu %d", bytes);
    }
}

static void apply_one_way_cuts(rmc_lab_t *lab)
{
    char *rules = NULL;
    size_t size = 0;
    FILE *text = open_memstream(&rules, &size);
    RMC_REQUIRE(text != NULL, "lab: out of memory");
    for (int from = 1; from <= lab->hosts; from++)
        for (int to = 1; to <= lab->hosts; to++)
            if (lab->one_way_cuts[from][to])
                fprintf(text, "iifname p%d oifname p%d meta l4proto udp drop\n", from, to);
    fclose(text);
    set_rules(lab, RMC_LAB_SWITCH, "bridge cuts", FORWARD, rules);
    free(rules);
}

void rmc_lab_cut_one_way(rmc_lab_t *lab, int from, int to)
{
    lab->one_way_cuts[from][to] = true;
    apply_one_way_cuts(lab);
}

void rmc_lab_cut(rmc_lab_t *lab, int host)
{
    CONFIGURE(lab, RMC_LAB_SWITCH, "ip link set p%d nomaster", host);
}

void rmc_lab_heal(rmc_lab_t *lab, int host)
{
    for (int other = 1; other <= lab->hosts; other++)
        lab->one_way_cuts[host][other] = lab->one_way_cuts[other][host] = false;
    apply_one_way_cuts(lab);
    CONFIGURE(lab, RMC_LAB_SWITCH, "ip link set p%d master br0", host);
}

void rmc_lab_set_link(rmc_lab_t *lab, int host, bool up)
{
    if (up)
        raise_link(lab, host);
    else
        CONFIGURE(lab, host, "ip link set eth0 down");
}

void rmc_lab_set_bottleneck(rmc_lab_t *lab, int host, int megabits_per_s, int queue_bytes)
{
    if (megabits_per_s == 0)
        CONFIGURE(lab, RMC_LAB_SWITCH, "tc qdisc replace dev p%d root noqueue", host);
    else
        CONFIGURE(lab, RMC_LAB_SWITCH,
                  "tc qdisc replace dev p%d root tbf rate %dmbit burst 16kb limit %d", host,
                  megabits_per_s, queue_bytes);
}
