/* Prints what an idle node costs, alone and in a job on four test hosts, with default settings.
 * Each node has ten channels, on each of which it has first sent a burst to all the others. */
#include "faults/fixture.h"
#include "faults/usage.h"

#include <stdio.h>
#include <stdlib.h>

enum { CHANNELS = 10, HOSTS = 4, BURST = 1000, SETTLE_S = 8, MEASURE_S = 20, TIMEOUT_MS = 30000 };

static void ignore(const rmc_message_t *message, void *arg)
{
    (void)message;
    (void)arg;
}

static bool use_channel(rmc_node_t *node, int number, uint32_t peers)
{
    static const char payload[1024];
    rmc_channel_t *channel;

    bool well = rmc_channel_open_number(node, (uint32_t)number, RMC_BIDIR, NULL, &channel) == 0 &&
                rmc_subscribe(channel, RMC_TAG_FIRST, 0, ignore, NULL) == 0 &&
                rmc_channel_wait(channel, peers, TIMEOUT_MS) == 0;
    for (int i = 0; well && i < BURST; i++)
        well = rmc_send(channel, RMC_TAG_FIRST, payload, sizeof payload, TIMEOUT_MS) == 0;
    return well;
}

static void use_channels_once(actor_t *actor, rmc_node_t *node)
{
    for (; actor->cue < CHANNELS; actor->cue++) {
        if (!use_channel(node, RMC_CHANNEL_FIRST + actor->cue, (uint32_t)actor->role.parameter))
            actor_fail(actor, "cannot use a channel");
    }
}

static void measure(int hosts)
{
    actor_t *nodes[HOSTS];
    usage_t before[HOSTS];

    fixture_open(hosts, "");
    for (int i = 0; i < hosts; i++)
        nodes[i] = RECEIVER(i + 1, (uint32_t)i, .nap_ms = RMC_FOREVER,
                            .each_turn = use_channels_once, .parameter = hosts - 1);
    for (int i = 0; i < hosts; i++)
        AWAIT(nodes[i]->cue == CHANNELS);
    rmc_lab_sleep(SETTLE_S * RMC_LAB_SECOND);

    for (int i = 0; i < hosts; i++)
        before[i] = usage_of(nodes[i]->pid);
    rmc_lab_sleep(MEASURE_S * RMC_LAB_SECOND);
    for (int i = 0; i < hosts; i++) {
        usage_t now = usage_of(nodes[i]->pid);
        printf("%5d %4d %7.4f%% %11.1f %10.1f %7.1f\n", hosts, i,
               100.0 * (double)(now.cpu_ns - before[i].cpu_ns) / ((double)MEASURE_S * 1e9),
               (double)now.resident_bytes / 1e6, (double)now.private_bytes / 1e6,
               (double)now.log_bytes / 1e6);
    }
    fixture_close();
}

int main(void)
{
    puts("hosts rank      CPU resident MB private MB logs MB");
    measure(1);
    measure(HOSTS);
    return EXIT_SUCCESS;
}
