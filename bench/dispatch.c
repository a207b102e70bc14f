/* What registered channels and tags cost: small messages between two nodes on one thread, in that
 * thread's CPU time. Takes no arguments. */
#include <err.h>
#include <rmcast/rmcast.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { CHANNELS = 1000, TAGS_EACH = 10, BATCH = 10000, BATCHES = 100, RUNS = 9 };

typedef struct setup {
    const char *name;
    int channels, tags_each; /* registered */
    int busy_channels, busy_tags;
    int run_length; /* messages in a row on one channel */
} setup_t;

static const setup_t setups[] = {
    {"1 channel, 1 tag", 1, 1, 1, 1, BATCH},
    {"1,000 channels, 10,000 tags; one of each busy", CHANNELS, TAGS_EACH, 1, 1, BATCH},
    {"  the tag changes with each message", CHANNELS, TAGS_EACH, 1, TAGS_EACH, BATCH},
    {"  and the channel after 1,000 messages", CHANNELS, TAGS_EACH, CHANNELS, TAGS_EACH, 1000},
    {"  and the channel after each message", CHANNELS, TAGS_EACH, CHANNELS, TAGS_EACH, 1},
};
enum { SETUPS = sizeof setups / sizeof *setups };

typedef struct fixture {
    rmc_node_t *sender, *receiver;
    rmc_channel_t *outs[CHANNELS];
    long sent, received;
} fixture_t;

static void check(int rc)
{
    if (rc < 0)
        errx(1, "%s", rmc_strerror(rc));
}

static void count(const rmc_message_t *message, void *fixture)
{
    (void)message;
    ((fixture_t *)fixture)->received++;
}

static void build(fixture_t *fixture, const setup_t *setup)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    char job[64];

    snprintf(job, sizeof job, "dispatch-%d-%td", getpid(), setup - setups);
    opts.job = job;
    opts.config_json = "{\"channel_defaults\": {\"log_size\": \"64 KiB\"}}";
    check(rmc_node_create(&opts, &fixture->sender));
    check(rmc_node_create(&opts, &fixture->receiver));
    for (int c = 0; c < setup->channels; c++) {
        rmc_channel_t *in;
        uint32_t number = RMC_CHANNEL_FIRST + c;
        check(rmc_channel_open_number(fixture->sender, number, RMC_XMIT, NULL, &fixture->outs[c]));
        check(rmc_channel_open_number(fixture->receiver, number, RMC_RECV, NULL, &in));
        for (int t = 0; t < setup->tags_each; t++)
            check(rmc_subscribe(in, RMC_TAG_FIRST + c * TAGS_EACH + t, 0, count, fixture));
    }
    for (int c = 0; c < setup->channels; c++)
        check(rmc_channel_wait(fixture->outs[c], 1, RMC_FOREVER));
}

static void catch_up(fixture_t *fixture)
{
    do {
        check(rmc_progress(fixture->receiver, 0));
        check(rmc_progress(fixture->sender, 0));
    } while (fixture->received < fixture->sent);
}

static double cpu_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static double measure(fixture_t *fixture, const setup_t *setup)
{
    double start = cpu_seconds();
    int c = 0, t = 0, in_row = 0;

    for (long i = 0; i < (long)BATCH * BATCHES; i++, fixture->sent++) {
        rmc_tag_t tag = RMC_TAG_FIRST + c * TAGS_EACH + t;
        int rc;
        while ((rc = rmc_send(fixture->outs[c], tag, &i, sizeof i, 0)) == RMC_EAGAIN)
            catch_up(fixture);
        check(rc);
        t = t + 1 < setup->busy_tags ? t + 1 : 0;
        if (++in_row == setup->run_length) {
            c = c + 1 < setup->busy_channels ? c + 1 : 0;
            in_row = 0;
        }
    }
    catch_up(fixture);
    return BATCH * BATCHES / (cpu_seconds() - start);
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(void)
{
    static fixture_t fixtures[SETUPS];
    double rates[SETUPS][RUNS];

    for (int s = 0; s < SETUPS; s++)
        build(&fixtures[s], &setups[s]);
    for (int run = 0; run < RUNS; run++) {
        for (int s = 0; s < SETUPS; s++)
            rates[s][run] = measure(&fixtures[s], &setups[s]);
    }
    for (int s = 0; s < SETUPS; s++) {
        qsort(rates[s], RUNS, sizeof(double), compare);
        printf("%-48s %6.1f M/s %4.0f%%\n", setups[s].name, rates[s][RUNS / 2] / 1e6,
               100 * rates[s][RUNS / 2] / rates[0][RUNS / 2]);
        check(rmc_node_close(fixtures[s].sender, RMC_FOREVER));
        check(rmc_node_close(fixtures[s].receiver, RMC_FOREVER));
    }
}
