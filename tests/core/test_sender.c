/* The sender's window, with batches and acknowledgements made by hand. */
#include "core/stream/sender.h"

#include <criterion/criterion.h>

#define WINDOW 32U
#define PAYLOAD 1000U
#define PROBES 40U

static rmc_sender_t sender;
static rmc_path_t paths[2];

static void acknowledge(uint32_t number)
{
    rmc_ack_t ack = {
        .echoes = true, .number = number, .window = WINDOW, .window_after_idle = WINDOW};

    for (size_t i = 0; i < RMC_COUNT(paths); i++)
        rmc_sender_on_ack(&sender, &paths[i], &ack, PAYLOAD, RMC_MS, RMC_MS);
}

static void set_up(void)
{
    rmc_sender_init(&sender, 0);
    sender.reliable = true; /* so that the receivers' window is the only limit */
    for (size_t i = 0; i < RMC_COUNT(paths); i++) {
        rmc_sender_add(&sender, &paths[i], 0, (rmc_rtt_t){0});
        paths[i].max_position = UINT64_MAX;
    }
    acknowledge(sender.number);
}

static void tear_down(void)
{
    rmc_sender_fini(&sender);
}

TestSuite(sender, .init = set_up, .fini = tear_down);

/* Returns how many of `wanted` datagrams the window lets out. */
static uint32_t send_up_to(uint32_t wanted)
{
    rmc_send_params_t params = {
        .tail = sender.sent + (uint64_t)wanted * PAYLOAD, .payload = PAYLOAD, .datagrams = 1};
    rmc_batch_t batch;
    uint64_t retry_ns;
    uint32_t sent = 0;

    while (rmc_sender_next(&sender, &params, RMC_MS, &batch, &retry_ns))
        sent += batch.datagrams;
    return sent;
}

static void probe_first_path(void)
{
    for (unsigned i = 0; i < PROBES; i++)
        rmc_sender_probe(&sender, &paths[0], RMC_MS);
}

Test(sender, lost_probes_before_data_take_no_room)
{
    probe_first_path();
    cr_assert_eq(send_up_to(100), WINDOW);
}

Test(sender, probes_between_data_take_no_room_on_any_path)
{
    for (unsigned i = 0; i < WINDOW - 1; i++) {
        cr_assert_eq(send_up_to(1), 1);
        probe_first_path();
    }
    cr_assert_eq(send_up_to(100), 1);
}

Test(sender, an_acknowledgement_frees_the_room_of_data_alone)
{
    cr_assert_eq(send_up_to(6), 6);
    uint32_t last_before_probes = sender.number;
    probe_first_path();
    cr_assert_eq(send_up_to(100), WINDOW - 6);

    acknowledge(last_before_probes - 2);
    cr_assert_eq(send_up_to(100), 4);
    acknowledge(last_before_probes + PROBES / 2);
    cr_assert_eq(send_up_to(100), 2);
    acknowledge(last_before_probes + PROBES + 3);
    cr_assert_eq(send_up_to(100), 3);
}
