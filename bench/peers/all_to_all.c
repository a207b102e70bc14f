/* Every rank sends the same number of messages to all the others. */
#include "race.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>

/* No rank sends more than this ahead of what it has from the slowest. Libraries whose send blocks
 * would otherwise deadlock. */
#define WINDOW_BYTES (256U << 10)
#define WINDOW_MOST 1024U

#define WARM_SECONDS 0.1
#define GREET_SECONDS 0.02
#define LINGER_SECONDS 0.3

/* A GREETING's value has a bit for each rank that its sender hears. A LOAD's is its number. The
 * leader's LIMIT says how many LOADs each rank sends in all, and DONE that a rank has them all. */
typedef enum kind { GREETING, LOAD, LIMIT, DONE } kind_t;

typedef struct header {
    uint32_t kind;
    uint32_t rank;
    uint64_t value;
} header_t;

static const race_t *race;
static void (*poll_contender)(void);
static header_t *outgoing;
static uint64_t loads[32];             /* received from each rank, or sent by this one */
static uint64_t heard, hear_all, done; /* a bit for each rank */
static uint64_t limit = UINT64_MAX;

static uint64_t everyone(void)
{
    return (UINT64_C(1) << race->ranks) - 1;
}

void race_receive_from_any(const void *data, size_t size)
{
    header_t header;

    memcpy(&header, data, sizeof header);
    if (race == NULL)
        return;
    uint64_t bit = UINT64_C(1) << header.rank;
    heard |= bit;
    if (header.kind != GREETING || header.value == everyone())
        hear_all |= bit;
    if (header.kind == LOAD && (header.value != loads[header.rank]++ || size != race->size))
        errx(1, "a message was lost");
    if (header.kind == LIMIT)
        limit = header.value;
    if (header.kind == DONE)
        done |= bit;
}

static void send_message(kind_t kind, uint64_t value)
{
    *outgoing = (header_t){kind, race->rank, value};
    while (!contender_send(outgoing, kind == LOAD ? race->size : sizeof *outgoing))
        poll_contender();
}

static void poll_for(double seconds)
{
    for (double end = race_now() + seconds; race_now() < end;)
        poll_contender();
}

/* Some libraries drop what is sent before a receiver has joined. */
static void greet(void)
{
    heard = hear_all = done = UINT64_C(1) << race->rank;
    while (heard != everyone() || hear_all != everyone()) {
        send_message(GREETING, heard);
        poll_for(GREET_SECONDS);
    }
}

static uint64_t least_loads(void)
{
    uint64_t least = UINT64_MAX;

    for (unsigned rank = 0; rank < race->ranks; rank++)
        least = loads[rank] < least ? loads[rank] : least;
    return least;
}

static void take_turn(uint64_t window)
{
    uint64_t *sent = &loads[race->rank];

    for (uint64_t end = least_loads() + window; *sent < end && *sent < limit; ++*sent)
        send_message(LOAD, *sent);
    poll_contender();
}

static void lead_for(double seconds, uint64_t window)
{
    for (double end = race_now() + seconds; race_now() < end;)
        take_turn(window);
}

void race_all_to_all(const race_t *chosen, void (*poll_once)(void))
{
    uint64_t window = WINDOW_BYTES / chosen->size + 1;
    uint64_t before = 0;
    double start = 0;

    window = window < WINDOW_MOST ? window : WINDOW_MOST;
    race = chosen;
    poll_contender = poll_once;
    outgoing = race_allocate(race->size);
    greet();
    if (race->rank == 0) {
        lead_for(WARM_SECONDS, window);
        /* Nobody has sent more than this yet, so all that is counted happens after the start. */
        before = loads[0] + window;
        start = race_now();
        lead_for(race->seconds, window);
        limit = loads[0] + window;
        send_message(LIMIT, limit);
    }
    while (least_loads() < limit)
        take_turn(window);
    send_message(DONE, 0);
    while (done != everyone())
        poll_contender();
    if (race->rank == 0)
        race_print_rate((limit - before) * race->ranks, race_now() - start);
    poll_for(LINGER_SECONDS);
    free(outgoing);
}
