/* With one host cut off, the services go on among the healthy ranks. */
#include "agreed_app.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define RANKS_MAX 24
#define TAG RMC_TAG_FIRST
#define TIMEOUT_MS 30000
#define CUT_NS (5 * RMC_SECOND)
#define FOR_GOOD_NS (600 * RMC_SECOND)
#define DELAY_MAX_NS (500 * RMC_MS)
#define FILE_SIZE 100000

static sim_t *sim;
static uint32_t ranks, victim;
static uint32_t healthy[RANKS_MAX];
static unsigned handled, done, files_received;
static int last_status, victim_status;
static size_t last_count;
static char job[80];

static void on_event(const rmc_event_t *event, void *process)
{
    sim_trace(process, "%s", event->text);
}

static void on_request(const rmc_request_t *request, void *arg)
{
    (void)arg;
    handled++;
    if (rmc_reply(request, 0, "", 0) != 0)
        sim_fail(sim, "a reply fails");
}

static void on_done(const rmc_result_t *result, void *arg)
{
    (void)arg;
    done++;
    last_status = last_status != 0 ? last_status : result->status;
    last_count = result->count;
    for (size_t i = 0; i < result->count; i++) {
        if (result->answers[i].peer.rank == victim)
            victim_status = result->answers[i].status;
    }
}

static rmc_node_t *enter(uint32_t rank)
{
    sim_enter(sim->processes[rank]);
    return sim->processes[rank]->node;
}

static void leave(uint32_t rank, int rc)
{
    sim_leave(sim->processes[rank]);
    cr_assert_eq(rc, 0, "%s: %s", job, rmc_strerror(rc));
}

static void start_services(void)
{
    for (uint32_t rank = 0; rank < ranks; rank++) {
        cr_assert_not_null(sim_spawn(sim, rank, rank, on_event, 0));
        leave(rank, rmc_serve(enter(rank), TAG, on_request, NULL));
    }
    sim_run_for(sim, 5 * RMC_SECOND);
}

static void cut_off_victim(uint64_t duration_ns)
{
    for (uint32_t i = 0; i < ranks - 1; i++) {
        sim_cut(sim, victim, healthy[i], duration_ns);
        sim_cut(sim, healthy[i], victim, duration_ns);
    }
}

static void await(const unsigned *count, unsigned wanted, uint64_t within_ns)
{
    uint64_t limit_ns = sim->now_ns + within_ns;

    while (*count < wanted && sim_step(sim, limit_ns))
        continue;
    cr_assert_not(sim_failed(sim), "%s: %s", job, sim->failure);
    cr_assert_eq(*count, wanted, "%s: %u of %u", job, *count, wanted);
}

/* The victim is the overlay's root, an inner node or a leaf. */
static void in_each_job(void (*scenario)(void))
{
    for (unsigned i = 0; i < 12; i++) {
        ranks = i < 6 ? 5 : RANKS_MAX;
        victim = (uint32_t[]){0, 2, ranks - 1}[i % 3];
        for (uint32_t rank = 0; rank < ranks - 1; rank++)
            healthy[rank] = rank + (rank >= victim);
        snprintf(job, sizeof job, "%u ranks, victim %u, %s", ranks, victim,
                 i % 2 ? "unicast" : "multicast");
        handled = done = files_received = 0;
        last_status = victim_status = 0;
        sim = sim_create(&(sim_opts_t){.seed = i,
                                       .hosts = ranks,
                                       .size = ranks,
                                       .dead_after_ms = 10000,
                                       .unicast_only = i % 2,
                                       .large_scale = true});
        scenario();
        cr_assert_not(sim_failed(sim), "%s: %s", job, sim->failure);
        sim_destroy(sim);
    }
}

static void request_of_each(void)
{
    start_services();
    cut_off_victim(CUT_NS);
    for (uint32_t rank = 0; rank < ranks; rank++) {
        if (rank != healthy[0])
            leave(healthy[0], rmc_request_notify(enter(healthy[0]), &(rmc_name_t){.rank = rank},
                                                 TAG, "", 0, on_done, NULL, TIMEOUT_MS));
    }
    await(&done, ranks - 2, DELAY_MAX_NS);
    await(&done, ranks - 1, 2 * CUT_NS);
    cr_assert_eq(last_status, 0, "%s", job);
}

Test(sick_services, requests_to_healthy_ranks_are_answered)
{
    in_each_job(request_of_each);
}

static void ask(const uint32_t *list, size_t count)
{
    leave(healthy[0],
          rmc_ask_notify(enter(healthy[0]), list, count, TAG, "", 0, on_done, NULL, TIMEOUT_MS));
}

/* An ask of the whole job reaches the healthy at once, and ends when the victim is back. */
static void ask_after_a_cut(void)
{
    cut_off_victim(CUT_NS);
    ask(healthy + 1, ranks - 2);
    await(&done, 1, DELAY_MAX_NS);
    handled = 0;
    ask(NULL, 0);
    await(&handled, ranks - 2, DELAY_MAX_NS);
    await(&done, 2, 2 * CUT_NS);
    cr_assert_eq(last_status, 0, "%s", job);
}

static void ask_for_the_first_time(void)
{
    start_services();
    ask_after_a_cut();
}

static void ask_again(void)
{
    start_services();
    ask(NULL, 0);
    await(&done, 1, DELAY_MAX_NS);
    done = 0;
    sim_run_for(sim, 3 * RMC_SECOND);
    ask_after_a_cut();
}

Test(sick_services, a_nodes_first_ask_is_answered_by_the_healthy)
{
    in_each_job(ask_for_the_first_time);
}

Test(sick_services, a_later_ask_is_answered_by_the_healthy)
{
    in_each_job(ask_again);
}

static void meet_without_the_victim(void)
{
    rmc_collective_opts_t opts = {
        .struct_size = sizeof(rmc_collective_opts_t), .ranks = healthy, .rank_count = ranks - 1};

    start_services();
    cut_off_victim(CUT_NS);
    for (uint32_t i = 0; i < ranks - 1; i++) {
        uint32_t rank = healthy[i];
        leave(rank, rmc_barrier_notify(enter(rank), "b", &opts, on_done, NULL, TIMEOUT_MS));
        leave(rank, rmc_allgather_notify(enter(rank), "g", &rank, sizeof rank, &opts, on_done, NULL,
                                         TIMEOUT_MS));
    }
    await(&done, 2 * (ranks - 1), DELAY_MAX_NS);
    cr_assert_eq(last_status, 0, "%s", job);
}

Test(sick_services, collectives_over_the_healthy_ranks_end)
{
    in_each_job(meet_without_the_victim);
}

static char directory[] = "/tmp/rmcast-sim-XXXXXX";
static char source[sizeof directory + 8], copy[sizeof directory + 8];

static void make_file(void)
{
    cr_assert_not_null(mkdtemp(directory));
    snprintf(source, sizeof source, "%s/source", directory);
    snprintf(copy, sizeof copy, "%s/copy", directory);
    FILE *file = fopen(source, "w");
    cr_assert(file != NULL && ftruncate(fileno(file), FILE_SIZE) == 0 && fclose(file) == 0);
}

static void remove_file(void)
{
    unlink(source);
    unlink(copy);
    rmdir(directory);
}

static void on_file_end(const rmc_file_transfer_t *transfer, void *arg)
{
    (void)arg;
    files_received += transfer->status == 0 && transfer->bytes == FILE_SIZE;
}

static void send_file_after_a_cut(uint64_t cut_ns)
{
    rmc_file_accept_opts_t opts = {
        .struct_size = sizeof opts, .replace = true, .on_end = on_file_end};

    start_services();
    for (uint32_t rank = 0; rank < ranks; rank++) {
        if (rank != healthy[0])
            leave(rank, rmc_file_accept(enter(rank), directory, &opts, NULL));
    }
    sim_run_for(sim, 3 * RMC_SECOND);
    cut_off_victim(cut_ns);
    leave(healthy[0],
          rmc_file_send_notify(
              enter(healthy[0]), source,
              &(rmc_file_send_opts_t){.struct_size = sizeof(rmc_file_send_opts_t), .name = "copy"},
              on_done, NULL, TIMEOUT_MS));
    await(&files_received, ranks - 2, DELAY_MAX_NS);
    cr_assert_eq(done, 0, "%s", job);
    await(&done, 1, 20 * RMC_SECOND);
    cr_assert_eq(last_count, ranks - 1, "%s", job);
}

static void send_file_during_a_short_cut(void)
{
    send_file_after_a_cut(CUT_NS);
    cr_assert(last_status == 0 && files_received == ranks - 1, "%s", job);
}

static void send_file_during_a_lasting_cut(void)
{
    send_file_after_a_cut(FOR_GOOD_NS);
    cr_assert(last_status == RMC_EPARTIAL && victim_status == RMC_EPEER, "%s", job);
}

Test(sick_services, a_file_reaches_the_healthy_first_and_the_victim_when_it_returns,
     .init = make_file, .fini = remove_file)
{
    in_each_job(send_file_during_a_short_cut);
}

Test(sick_services, a_file_reaches_the_healthy_and_the_result_names_a_victim_that_fails,
     .init = make_file, .fini = remove_file)
{
    in_each_job(send_file_during_a_lasting_cut);
}

static void agree_without_the_victim(void)
{
    agreed_record_t *record = agreed_record_create(sim);
    agreed_app_t *apps[RANKS_MAX];

    for (uint32_t rank = 0; rank < ranks; rank++)
        apps[rank] = agreed_open(record, agreed_spawn(record, rank, rank), RMC_BIDIR, true);
    agreed_settle(record, 30 * RMC_SECOND);
    sim_run_for(sim, 3 * RMC_SECOND);
    cut_off_victim(CUT_NS);
    for (unsigned sent = 1; sent <= 8; sent++) {
        cr_assert(agreed_send(apps[healthy[sent % 4]], 100));
        sim_run_for(sim, DELAY_MAX_NS);
        for (uint32_t i = 0; i < ranks - 1; i++)
            cr_assert_eq(apps[healthy[i]]->delivered, sent, "%s: rank %u lacks message %u", job,
                         healthy[i], sent);
    }
    agreed_settle(record, 30 * RMC_SECOND);
    cr_assert_eq(apps[victim]->delivered, 8, "%s", job);
}

Test(sick_services, an_agreed_channel_delivers_at_the_healthy)
{
    in_each_job(agree_without_the_victim);
}
