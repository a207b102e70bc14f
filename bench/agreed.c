/* examples/replicated_table on five test hosts, with default settings.
 *
 *   agreed table SECONDS [SEED]   three writers, 2% loss, and random kill -9 and restart
 *   agreed failover KILLS         how long delivery stops when the orderer is killed */
#include "support/lab.h"
#include "support/lab_clock.h"

#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { RANKS = 5, WRITERS = 3, KEYS = 500, DUMPS_MAX = 4096, KILLS_MAX = 1000 };
#define MS RMC_LAB_MS
#define TIMEOUT_NS (60000 * MS)

typedef struct rank {
    pid_t pid; /* 0 while it is down */
    int input, output;
    uint64_t restart_ns;
    char line[256];
    size_t length;
    uint64_t hash; /* of the dump that it is printing */
    int dumped;    /* the latest dump that it has finished, or -1 */
    int orderer;
} rank_t;

static rmc_lab_t *lab;
static rank_t ranks[RANKS];
static uint64_t hashes[DUMPS_MAX];
static unsigned comparisons, losses;
static int dumps;
static char last_dump[256];
static char config[32];

static void start(int index, bool rejoin)
{
    rank_t *rank = &ranks[index];
    char rank_variable[32];
    char config_variable[64];
    int in[2];
    int out[2];

    RMC_REQUIRE(pipe2(in, O_CLOEXEC) == 0 && pipe2(out, O_CLOEXEC) == 0, "no pipes");
    snprintf(rank_variable, sizeof rank_variable, "RMCAST_RANK=%d", index);
    snprintf(config_variable, sizeof config_variable, "RMCAST_CONFIG=%s", config);
    *rank = (rank_t){.input = in[1], .output = out[0], .dumped = -1};
    rank->pid =
        rmc_lab_spawn(lab, index + 1,
                      &(rmc_lab_command_t){
                          .argv = (const char *[]){RMC_TABLE, rejoin ? "--rejoin" : NULL, NULL},
                          .env = (const char *[]){rank_variable, config_variable, NULL},
                          .stdin_fd = in[0],
                          .stdout_fd = out[1],
                          .stderr_fd = out[1],
                      });
    fcntl(in[1], F_SETFL, O_NONBLOCK);
    close(in[0]);
    close(out[1]);
}

static void kill_rank(rank_t *rank)
{
    kill(rank->pid, SIGKILL);
    RMC_REQUIRE(rmc_lab_wait(lab, rank->pid) == 128 + SIGKILL, "a rank had ended by itself");
    close(rank->input);
    close(rank->output);
    rank->pid = 0;
}

/* A line that finds the pipe full is dropped whole. */
__attribute__((format(printf, 2, 3))) static void write_input(const rank_t *rank,
                                                              const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (rank->pid != 0)
        vdprintf(rank->input, format, arguments);
    va_end(arguments);
}

static void parse_line(rank_t *rank)
{
    const char *line = rank->line;

    if (strncmp(line, "replicated_table: ", 18) == 0) {
        losses += strstr(line, "lost its") != NULL;
        if (strstr(line, ": view ") == NULL || getenv("RMC_TRACE") != NULL)
            printf("rank %d: %s\n", (int)(rank - ranks), line + 18);
        return;
    }
    if (strncmp(line, "# orderer: ", 11) == 0) {
        rank->orderer = (int)strtol(line + 11, NULL, 10);
        return;
    }
    for (size_t i = 0; i <= rank->length; i++)
        rank->hash = (rank->hash ^ (uint8_t)line[i]) * 1099511628211U;
    if (line[0] != '#')
        return;

    int dump = rank->dumped = (int)strtol(line + 2, NULL, 10);
    RMC_REQUIRE(dump >= 0 && dump < dumps, "a dump that nobody asked for");
    RMC_REQUIRE(hashes[dump] == 0 || hashes[dump] == rank->hash, "rank %d has another table: %s",
                (int)(rank - ranks), line);
    comparisons += hashes[dump] != 0;
    hashes[dump] = rank->hash;
    rank->hash = 0;
    strcpy(last_dump, line); // NOLINT(clang-analyzer-security.insecureAPI.strcpy): same size
}

/* Reads what the ranks have printed, waiting a millisecond at most. */
static void read_output(void)
{
    struct pollfd ready[RANKS];
    char bytes[65536];

    for (int i = 0; i < RANKS; i++)
        ready[i] =
            (struct pollfd){.fd = ranks[i].pid != 0 ? ranks[i].output : -1, .events = POLLIN};
    poll(ready, RANKS, 1);
    for (int i = 0; i < RANKS; i++) {
        rank_t *rank = &ranks[i];
        ssize_t size = ready[i].revents != 0 ? read(rank->output, bytes, sizeof bytes) : 0;
        RMC_REQUIRE(size > 0 || ready[i].revents == 0, "rank %d has ended by itself", i);
        for (ssize_t at = 0; at < size; at++) {
            if (bytes[at] != '\n' && rank->length < sizeof rank->line - 1) {
                rank->line[rank->length++] = bytes[at];
            } else if (bytes[at] == '\n') {
                rank->line[rank->length] = '\0';
                parse_line(rank);
                rank->length = 0;
            }
        }
    }
}

static int ask_for_dump(const rank_t *rank)
{
    RMC_REQUIRE(dumps < DUMPS_MAX, "too many dumps");
    write_input(rank, "dump %d\n", dumps);
    return dumps++;
}

static bool all_have(int dump)
{
    for (int i = 0; i < RANKS; i++) {
        if (ranks[i].pid != 0 && ranks[i].dumped < dump)
            return false;
    }
    return true;
}

/* Returns once every rank that is up has printed one and the same dump. */
static void await_everyone(void)
{
    uint64_t end_ns = rmc_lab_now_ns() + TIMEOUT_NS;

    for (bool done = false; !done;) {
        int dump = ask_for_dump(&ranks[0]);
        uint64_t again_ns = rmc_lab_now_ns() + 500 * MS;
        while (!(done = all_have(dump)) && rmc_lab_now_ns() < again_ns)
            read_output();
        RMC_REQUIRE(done || rmc_lab_now_ns() < end_ns, "the ranks do not come together");
    }
}

static void write_something(int writers)
{
    const rank_t *writer = &ranks[random() % writers];
    long key = random() % KEYS;

    if (random() % 10 == 0)
        write_input(writer, "del key%ld\n", key);
    else
        write_input(writer, "set key%ld %ld\n", key, random());
}

/* Kills one or two ranks, provided that three others have shown that they hold the table. */
static unsigned kill_some(uint64_t now_ns)
{
    unsigned kills = 0;

    for (long tries = 1 + random() % 2; tries > 0; tries--) {
        rank_t *victim = &ranks[random() % RANKS];
        int healthy = 0;
        for (rank_t *rank = ranks; rank < ranks + RANKS; rank++)
            healthy += rank != victim && rank->pid != 0 && rank->dumped >= 0;
        if (victim->pid == 0 || healthy < 3)
            continue;
        kill_rank(victim);
        victim->restart_ns = now_ns + (uint64_t)(random() % 2000) * MS;
        kills++;
    }
    return kills;
}

static void restart_killed(uint64_t now_ns)
{
    for (int i = 0; i < RANKS; i++) {
        if (ranks[i].pid == 0 && now_ns >= ranks[i].restart_ns)
            start(i, true);
    }
}

static void run_table(long seconds)
{
    uint64_t now_ns = rmc_lab_now_ns();
    uint64_t end_ns = now_ns + (uint64_t)seconds * 1000 * MS;
    uint64_t kill_ns = now_ns;
    uint64_t dump_ns = now_ns;
    unsigned kills = 0;

    rmc_lab_split_batches(lab);
    rmc_lab_set_loss(lab, 20);
    for (; now_ns < end_ns; now_ns = rmc_lab_now_ns()) {
        write_something(WRITERS);
        read_output();
        restart_killed(now_ns);
        if (now_ns >= dump_ns) {
            ask_for_dump(&ranks[random() % WRITERS]);
            dump_ns = now_ns + 250 * MS + (uint64_t)seconds * MS / 2;
        }
        if (now_ns >= kill_ns) {
            kills += kill_some(now_ns);
            kill_ns = now_ns + (uint64_t)(random() % 3000) * MS;
        }
    }
    restart_killed(UINT64_MAX);
    await_everyone();
    printf("%u kills, %u loss events, %u tables equal to another's, and all five at the end\n%s\n",
           kills, losses, comparisons, last_dump);
    RMC_REQUIRE(losses == 0, "a survivor had a loss event");
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* From just before the kill until every survivor has a command that was sent just after it. */
static double fail_over(void)
{
    ranks[0].orderer = -1;
    write_input(&ranks[0], "orderer\n");
    for (uint64_t end_ns = rmc_lab_now_ns() + TIMEOUT_NS; ranks[0].orderer < 0;) {
        read_output();
        RMC_REQUIRE(rmc_lab_now_ns() < end_ns, "there is no orderer");
    }
    int orderer = ranks[0].orderer;
    uint64_t killed_ns = rmc_lab_now_ns();
    kill_rank(&ranks[orderer]);
    int dump = ask_for_dump(&ranks[(orderer + 1 + random() % (RANKS - 1)) % RANKS]);
    while (!all_have(dump)) {
        read_output();
        RMC_REQUIRE(rmc_lab_now_ns() - killed_ns < TIMEOUT_NS, "delivery does not resume");
    }
    return (double)(rmc_lab_now_ns() - killed_ns) / MS;
}

static void run_failover(long kills)
{
    static double gaps_ms[KILLS_MAX];

    for (long i = 0; i < kills; i++) {
        for (uint64_t end_ns = rmc_lab_now_ns() + 200 * MS; rmc_lab_now_ns() < end_ns;) {
            write_something(RANKS);
            read_output();
        }
        gaps_ms[i] = fail_over();
        restart_killed(0);
        await_everyone();
    }
    qsort(gaps_ms, (size_t)kills, sizeof *gaps_ms, by_value);
    printf("delivery resumed after %.0f ms at least, %.0f ms in the median and %.0f ms at most\n",
           gaps_ms[0], gaps_ms[kills / 2], gaps_ms[kills - 1]);
}

int main(int argc, char **argv)
{
    bool table = argc >= 3 && strcmp(argv[1], "table") == 0;
    long amount = argc >= 3 ? strtol(argv[2], NULL, 10) : 0;

    if (amount < 1 || (!table && (strcmp(argv[1], "failover") != 0 || amount > KILLS_MAX)))
        errx(2, "usage: agreed table SECONDS [SEED] | agreed failover KILLS (up to %d)", KILLS_MAX);
    srandom(argc > 3 ? (unsigned)strtoul(argv[3], NULL, 10) : 1);
    signal(SIGPIPE, SIG_IGN);
    setvbuf(stdout, NULL, _IOLBF, 0);

    int file = memfd_create("config", 0);
    snprintf(config, sizeof config, "/proc/self/fd/%d", file);
    dprintf(file, "{\"size\": %d, \"hosts\": \"10.77.0.[1-%d]\", \"security\": \"none\"}", RANKS,
            RANKS);
    lab = rmc_lab_create(RANKS);
    for (int i = 0; i < RANKS; i++)
        start(i, false);
    await_everyone();
    (table ? run_table : run_failover)(amount);
    rmc_lab_destroy(lab);
    return 0;
}
