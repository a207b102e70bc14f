#include "race.h"

#include <err.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WARM_SECONDS 0.05

/* SYNC is answered with the number of LOAD messages received. The leader repeats SYNC until every
 * rank has answered, since some libraries drop what is sent before a receiver has joined. */
typedef enum kind { LOAD, PING, SYNC, STOP } kind_t;

typedef struct header {
    uint32_t kind;
    uint32_t rank;
    uint64_t serial;
} header_t;

static race_t race;
static bool yields;
static header_t *outgoing;
static uint64_t loads;    /* sent, or received in order */
static header_t question; /* the leader's latest */
static bool is_asked;     /* it has yet to be answered */
static uint64_t answered; /* a bit for each rank */
static uint64_t round_serial;

static void poll_once(void)
{
    if (!contender_poll() && yields)
        sched_yield();
}

static void send_message(kind_t kind, uint64_t serial)
{
    *outgoing = (header_t){kind, race.rank, serial};
    while (!contender_send(outgoing, kind <= PING ? race.size : sizeof *outgoing))
        poll_once();
}

void race_receive(const void *data, size_t size)
{
    header_t header;

    memcpy(&header, data, sizeof header);
    race_touch(data, size);
    if (race.is_all_to_all) {
        race_receive_from_any(data, size);
    } else if (header.kind == LOAD) {
        if (header.serial != loads++ || size != race.size)
            errx(1, "a message was lost");
    } else if (race.rank != 0) {
        question = header;
        is_asked = true;
    } else if (header.serial == round_serial) {
        answered |= UINT64_C(1) << header.rank;
    }
}

static void follow(void)
{
    while (question.kind != STOP) {
        poll_once();
        if (!is_asked || question.kind == STOP)
            continue;
        is_asked = false;
        send_message(question.kind, question.kind == SYNC ? loads : question.serial);
    }
}

static bool have_all_answered(void)
{
    return answered == (UINT64_C(1) << race.ranks) - 2;
}

static void synchronise(double repeat_seconds)
{
    round_serial = loads;
    answered = 0;
    while (!have_all_answered()) {
        send_message(SYNC, 0);
        for (double again = race_now() + repeat_seconds;
             !have_all_answered() && race_now() < again;)
            poll_once();
    }
}

/* Returns how long it took until every receiver had everything. */
static double load_for(double seconds)
{
    unsigned stride = race.size > 4096 ? 1 : 256;
    double start = race_now();

    while (race_now() - start < seconds) {
        for (unsigned i = 0; i < stride; i++)
            send_message(LOAD, loads++);
    }
    synchronise(1);
    return race_now() - start;
}

static void lead_rate(void)
{
    load_for(WARM_SECONDS);
    uint64_t before = loads;
    double took = load_for(race.seconds);
    race_print_rate(loads - before, took);
}

static void lead_pings(void)
{
    double *trips = race_allocate(RACE_TRIPS_MAX * sizeof *trips);
    double sent = race_now();
    size_t count = 0;

    for (double end = sent + race.seconds; sent < end && count < RACE_TRIPS_MAX; count++) {
        answered = 0;
        send_message(PING, ++round_serial);
        while (!have_all_answered())
            poll_once();
        trips[count] = race_now() - sent;
        sent += trips[count];
    }
    race_print_trips(trips, count);
    free(trips);
}

/* Pins only this thread. Threads that the library has started stay unpinned. */
static void pin(void)
{
    cpu_set_t processors;
    CPU_ZERO(&processors);
    CPU_SET(race.rank, &processors);
    sched_setaffinity(0, sizeof processors, &processors);
}

int main(int argc, char **argv)
{
    race = race_parse(argc, argv);
    yields = race.ranks > sysconf(_SC_NPROCESSORS_ONLN) || getenv("YIELD") != NULL;
    outgoing = race_allocate(race.size);
    alarm((unsigned)race.seconds + 10);
    contender_open(&race);
    if (!yields)
        pin();

    if (race.is_all_to_all) {
        race_all_to_all(&race, poll_once);
    } else if (race.rank != 0) {
        follow();
    } else {
        synchronise(0.02);
        (race.is_ping ? lead_pings : lead_rate)();
        send_message(STOP, 0);
        for (double end = race_now() + 0.05; race_now() < end;)
            poll_once();
    }
    contender_close();
    _exit(0);
}
