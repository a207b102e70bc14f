#include "networks/traffic.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

traffic_t traffic_start(int hosts, uint32_t rate, hook_fn *each_turn)
{
    traffic_t traffic = {.hosts = hosts};

    for (int rank = 1; rank < hosts; rank++)
        traffic.actors[rank] = RECEIVER(rank + 1, rank, .each_turn = each_turn, .nap_ms = 50);
    traffic.actors[0] =
        SENDER(1, 0, .receivers = hosts - 1, .quota = ENDLESS, .rate = rate, .size_min = 2048,
               .size_max = 4096, .each_turn = each_turn, .nap_ms = 20);
    traffic_await_flow(&traffic);
    return traffic;
}

void traffic_await_flow(const traffic_t *traffic)
{
    uint64_t goal = traffic->actors[0]->sent + 10;

    for (int rank = 1; rank < traffic->hosts; rank++)
        AWAIT(traffic->actors[rank]->from[0].next_seq >= goal);
}

uint64_t traffic_worst_delay_ms(const traffic_t *traffic)
{
    uint64_t worst_ns = 0;

    for (int rank = 1; rank < traffic->hosts; rank++) {
        uint64_t delay_ns = atomic_exchange(&traffic->actors[rank]->from[0].worst_delay_ns, 0);
        worst_ns = delay_ns > worst_ns ? delay_ns : worst_ns;
    }
    return worst_ns / RMC_LAB_MS;
}

void traffic_end(const traffic_t *traffic)
{
    CHECK_EQ(actor_quit(traffic->actors[0]), 0);
    for (int rank = 0; rank < traffic->hosts; rank++) {
        const actor_t *actor = traffic->actors[rank];
        if (rank > 0)
            actor_await_all(actor, traffic->actors[0]);
        CHECK_EQ(actor_count(actor, RMC_EVENT_FAILED) + actor_count(actor, RMC_EVENT_EVICTED) +
                     actor_count(actor, RMC_EVENT_ERROR),
                 0);
    }
}

uint64_t traffic_bytes_in(rmc_lab_t *lab, int host, const char *interface)
{
    char line[256], label[32];
    uint64_t bytes = 0;

    rmc_lab_enter(lab, host);
    FILE *table = fopen("/proc/thread-self/net/dev", "re");
    rmc_lab_leave(lab);
    CHECK(table != NULL);
    snprintf(label, sizeof label, " %s:", interface);
    while (fgets(line, sizeof line, table) != NULL) {
        const char *at = strstr(line, label);
        if (at != NULL)
            bytes = strtoull(at + strlen(label), NULL, 10);
    }
    fclose(table);
    return bytes;
}
